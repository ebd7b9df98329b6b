"""The base trainer: it owns the mechanics, and a subclass supplies the target and the loss."""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from rlcore.batch import Batch, State
from rlcore.errors import ConfigError
from rlcore.functional import best_action, cql_penalty, likely_actions
from rlcore.networks.heads import Head, ValueScale
from rlcore.networks.q_network import Blueprint, QNetwork
from rlcore.training.config import TrainerConfig
from rlcore.training.optimizer import Optimizer, flatten
from rlcore.training.outskirts import Outskirts
from rlcore.training.workers import Workers

# As a share of the returns' spread. A sharp soft maximum bears only on actions that are close to being chosen.
_CQL_TEMPERATURE = 0.03


@dataclass(frozen=True)
class Task:
    """What a trainer is told about the logs and the run."""

    blueprint: Blueprint
    scale: ValueScale = field(default_factory=ValueScale)
    steps: int = 10_000
    untried_share: float = 0.0  # of the allowed actions in the logged states
    outskirts: Outskirts | None = None
    seed: int = 0
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    low_precision: bool = False
    compile: bool = False
    workers: Workers = field(default_factory=Workers)


class Trainer:
    """Subclasses write `compute_target` and `compute_loss`, and annotate `config` with their config class."""

    config: TrainerConfig
    parametric: ClassVar[bool] = False  # whether actions are described by features

    def __init__(self, config: Any, task: Task) -> None:
        self.config, self.task, self.scale = config, task, task.scale
        self.steps_done, self._cql_weight = 0, config.cql_weight_for(task.untried_share)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(task.seed)
            self.network = self.new_network(self.build_head())
            self.extras = nn.ModuleDict(self.build_extras())
            self.imitator = QNetwork(task.blueprint, Head(), ValueScale()) if config.bcq_threshold else None
        self.target_network = copy.deepcopy(self.network).eval()
        parts = {"network": self.network, "target_network": self.target_network, "extras": self.extras}
        self.modules = nn.ModuleDict(parts | ({"imitator": self.imitator} if self.imitator else {})).to(task.device)

        self._target_weights, _ = flatten(_trainable(self.target_network), with_gradients=False)
        self.target_network.requires_grad_(False)
        self.optimizer = Optimizer(_trainable(self.modules), config)  # the network's parameters come first
        self._online_weights = self.optimizer.weights[: len(self._target_weights)]
        saved = self.network.state_dict()
        self._buffer_names = [name for name, _ in self.network.named_buffers() if name in saved]
        self._networks = [module for module in self.modules.modules() if isinstance(module, QNetwork)]
        for network in self._networks:
            network.low_precision = task.low_precision
        self._unprecedented = torch.zeros(())  # a share of the Q-values, kept on the host so that no step waits
        self._metrics: dict[str, Tensor] = {}
        self._objective: Callable[[Batch], Tensor] = torch.compile(self._losses) if task.compile else self._losses

    # What a subclass writes.

    def compute_target(self, batch: Batch) -> Tensor:
        """What the network should predict for the logged actions. Runs without gradients."""
        raise ConfigError(f"{type(self).__name__} must define compute_target.")

    def compute_loss(self, batch: Batch, target: Tensor) -> Tensor:
        """One loss for each row, shape [B]."""
        raise ConfigError(f"{type(self).__name__} must define compute_loss.")

    def build_head(self) -> Head:
        """What the network outputs for each action; by default, one value."""
        return Head()

    def build_extras(self) -> Mapping[str, nn.Module]:
        """More networks, by name. They are optimised and checkpointed, and found in `self.extras`."""
        return {}

    @property
    def loss_unit(self) -> float:
        """The loss of an error as large as the returns' spread. Losses are divided by it before any are added."""
        return self.scale.spread**2

    def stiffness(self, batch: Batch) -> Tensor | float:
        """How firmly a row's loss holds its Q-value, a squared error being 1. The CQL penalty is scaled to match."""
        return 1.0

    # What a subclass calls.

    def new_network(self, head: Head | None = None) -> QNetwork:
        """A fresh Q-network of the configured type."""
        return QNetwork(self.task.blueprint, head or Head(), self.scale)

    def choosable(self, state: State, allowed: Tensor) -> Tensor:
        """The actions that the policy may take, [B, A]: the allowed ones, narrowed by BCQ."""
        if self.imitator is None:
            return allowed
        with torch.no_grad():
            return likely_actions(self.imitator.values(state), allowed, self.config.bcq_threshold)

    def next_action(self, batch: Batch) -> Tensor:
        """The action to bootstrap from. SARSA, double Q, masks and BCQ all live here."""
        if self.config.target == "sarsa":
            return batch.next_action
        chooser = self.network if self.config.double else self.target_network
        with torch.no_grad():
            return best_action(chooser.values(batch.next_state), self.choosable(batch.next_state, batch.next_allowed))

    def log(self, name: str, value: Tensor | float) -> None:
        """Record the mean of `value` for this step; it reaches observers, and TensorBoard as train/<name>."""
        value = value.detach() if isinstance(value, Tensor) else torch.full((), value, device=self.task.device)
        self._metrics[name] = value.float().mean() if value.dim() or value.dtype != torch.float32 else value

    # What a loop calls.

    def step(self, batch: Batch, total_rows: int | None = None) -> dict[str, Tensor]:
        """One optimizer step, in `config.accumulate` micro-batches. The metrics stay on the device.

        `total_rows` is the size of the batch over all workers, where `batch` is one worker's share.
        """
        rows, parts = len(batch), min(self.config.accumulate, len(batch))
        metrics: dict[str, Tensor] = {}
        for part in range(parts):
            self._seed_step()
            micro = batch if parts == 1 else batch[rows * part // parts : rows * (part + 1) // parts]
            share = len(micro) / (total_rows or rows)
            with self._remembering():
                objective = self._objective(micro)
            (objective if share == 1 else objective * share).backward()
            for name, value in self._metrics.items():
                metrics[name] = value if share == 1 else metrics.get(name, 0) + value * share
        if self._unprecedented:
            metrics |= self._hold_down_outskirts()
        self.task.workers.sum(self.optimizer.gradient)
        norm = self.optimizer.step(self.learning_rate)
        metrics["grad_norm"] = norm if self.task.workers.leads else norm * 0  # metrics add up over workers
        self._update_target()
        self.steps_done += 1
        if self.steps_done % 100 == 0:
            self.optimizer.forget_tiny_moments()
            if self.task.outskirts and self.config.extrapolation_weight:
                with self.evaluating():
                    self._unprecedented.copy_(self.task.outskirts.unprecedented_share(self.network))
        return metrics

    @property
    def learning_rate(self) -> float:
        """The rate of the coming step."""
        return self.config.learning_rate(self.steps_done, self.task.steps)

    def measure(self, batch: Batch) -> dict[str, Tensor]:
        """A step's metrics, without the step."""
        with self.evaluating():
            self._losses(batch)
        return self._metrics

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """No gradients, and no dropout."""
        self.modules.eval()
        try:
            with torch.no_grad():
                yield
        finally:
            self.modules.train()
            self.target_network.eval()

    def state_dict(self) -> dict[str, Tensor]:
        """A copy of everything that training changes."""
        return {name: tensor.detach().cpu().clone() for name, tensor in self._state().items()}

    def load_state_dict(self, saved: Mapping[str, Tensor]) -> None:
        state = self._state()
        if different := [
            name
            for name in {*state, *saved}
            if name not in state or name not in saved or state[name].shape != saved[name].shape
        ]:
            raise ConfigError(
                f"The saved trainer has other networks than {type(self).__name__}: {min(different)} differs."
            )
        for name, tensor in state.items():
            tensor.copy_(saved[name])
        self.steps_done = int(saved["steps_done"])

    def _state(self) -> dict[str, Tensor]:
        optimizer = {f"optimizer.{name}": tensor for name, tensor in self.optimizer.state.items()}
        return (
            self.modules.state_dict()
            | optimizer
            | {"steps_done": torch.tensor(self.steps_done), "unprecedented": self._unprecedented}
        )

    def _losses(self, batch: Batch) -> Tensor:
        self._metrics = {}
        with torch.no_grad():
            target = self.compute_target(batch)
        # First, so that the loss finds the logged action's output already computed.
        values = self.network.values(batch.state) if self._cql_weight else None
        losses = self.compute_loss(batch, target)
        if not isinstance(losses, Tensor) or losses.shape != batch.reward.shape:
            found = f"shape {list(losses.shape)}" if isinstance(losses, Tensor) else f"a {type(losses).__name__}"
            raise ConfigError(
                f"{type(self).__name__}.compute_loss returned {found}, but it must return one loss for each "
                f"row: shape {list(batch.reward.shape)}."
            )
        loss = losses.mean()
        self.log("loss", loss)
        total = loss / self.loss_unit
        if values is not None:
            values = values / (_CQL_TEMPERATURE * self.scale.spread)
            penalty = cql_penalty(values, batch.action, batch.allowed) * (_CQL_TEMPERATURE * self.stiffness(batch))
            self.log("cql_penalty", penalty := penalty.mean())
            total = total + self._cql_weight * penalty
        if self.imitator is not None:
            # On logits, the same formula is the cross-entropy of the logged action among the allowed ones.
            imitation = cql_penalty(self.imitator.values(batch.state), batch.action, batch.allowed).mean()
            self.log("imitator_loss", imitation)
            total = total + imitation
        return total

    def _hold_down_outskirts(self) -> dict[str, Tensor]:
        assert self.task.outskirts
        self.network.eval()  # made-up states must not reach a batch normalisation's statistics
        penalty = self.task.outskirts.penalty(self.network, self.steps_done) / self.task.workers.count
        self.network.train()
        (penalty * (self.config.extrapolation_weight * self._unprecedented.item())).backward()
        return {"extrapolation_penalty": penalty.detach()}

    @contextmanager
    def _remembering(self) -> Iterator[None]:
        # Written past nn.Module's __setattr__, which is slow enough to show in a small step.
        for network in () if self.task.compile else self._networks:
            vars(network)["memory"] = {}
        try:
            yield
        finally:
            for network in self._networks:
                vars(network)["memory"] = None

    def _seed_step(self) -> None:
        """Hooks draw by the step alone: the same after a resume, and in each micro-batch and worker."""
        seed = (self.task.seed * 0x9E3779B1 + self.steps_done + 1) % 2**32
        torch.default_generator.manual_seed(seed)
        if self.task.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def _update_target(self) -> None:
        self._target_weights.lerp_(self._online_weights, self.config.tau)
        for name in self._buffer_names:
            self.target_network.get_buffer(name).copy_(self.network.get_buffer(name))


def _trainable(module: nn.Module) -> list[nn.Parameter]:
    return [parameter for parameter in module.parameters() if parameter.requires_grad]
