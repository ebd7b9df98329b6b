"""The base trainer: it owns the mechanics, and a subclass supplies the target and the loss."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor, nn

from rlcore.batch import Batch, Layout, State
from rlcore.errors import ConfigError
from rlcore.functional import best_action
from rlcore.networks.building import for_states_alone
from rlcore.networks.heads import Head, ValueScale
from rlcore.networks.masks import choosable
from rlcore.networks.q_function import QFunction, StateValue
from rlcore.networks.q_network import QNetwork
from rlcore.networks.regularizer import Regularizer
from rlcore.training import optimizers
from rlcore.training.config import TrainerConfig
from rlcore.training.conservatism import ConservativePenalty, Imitation
from rlcore.training.objective import Objective, overrides_after
from rlcore.training.out_of_distribution import OutOfDistributionPenalty
from rlcore.training.randomness import seeded_by_step
from rlcore.training.targets import TargetCopy
from rlcore.training.task import Task
from rlcore.training.watching import Watch

Module = TypeVar("Module", bound=nn.Module)
_MODULE_NAMES = ("network", "target_network", "extras", "imitator", "policy")


class Trainer:
    """Subclasses write `compute_target` and `compute_loss`, and annotate `config` with their config class.

    They have no `__init__`, and never call `backward`. `Experiment.trainer` makes one.

    Attributes:
        config: The `trainer` section.
        network: The Q-function that is trained, from `build_network`.
        target_network: Its target copy.
        extras: The modules from `build_extras`, by name.
        policy_network: The Q-function that ships, from `build_policy`.
        modules: All of the above, and BCQ's imitator, as one `ModuleDict`.
        optimizer: From `build_optimizer`.
        scale: The size of the logged returns, a `ValueScale`.
        steps_done: The optimizer steps so far.
        parametric: Set to true in a class whose actions are described by features.

    Example:
        >>> class Myopic(rlcore.Trainer):
        ...     def compute_target(self, batch):
        ...         return batch.reward
        ...
        ...     def compute_loss(self, batch, target):
        ...         return (self.network.at(batch.state, batch.action) - target).square()
    """

    config: TrainerConfig
    parametric: ClassVar[bool] = False

    def __init__(self, config: Any, task: Task) -> None:
        self.config, self.task, self.scale = config, task, task.scale
        self.steps_done = 0
        self._targets: list[TargetCopy] = []
        self._metrics: dict[str, Tensor] = {}
        self._first_row, self._rows_in_step = 0, 0  # the micro-batch's place among the step's rows, over all workers
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(task.seed)
            self.network = _q_function(self.build_network(), "build_network")
            self.target_network = self.target_copy(self.network)
            self.extras = nn.ModuleDict(self.build_extras())
            self.imitator = task.new_network(Head(), ValueScale()) if config.bcq_threshold else None
            self.policy_network = _q_function(self.build_policy(), "build_policy")

        self.modules = nn.ModuleDict({"network": self.network, "target_network": self.target_network})
        self.modules["extras"] = self.extras
        for name, module in {"imitator": self.imitator, "policy": self.policy_network}.items():
            if module is not None and module not in self.modules.modules():
                self.modules[name] = module
        self._init_own_networks()
        self.modules.to(task.device)
        self.optimizer = self.build_optimizer()
        self._descent = optimizers.OptimizerStep(self.optimizer, _trainable(self.modules), config)
        watch = Watch(self.policy_network, task.holds_test_rows)
        self.full_objective = Objective(self, task, list(self._option_regularizers()), watch, self._learns_returns())

    @classmethod
    def _learns_returns(cls) -> bool:
        """What a class says of its own target and loss need not hold for a subclass's."""
        changes = ("compute_target", "compute_loss", "build_head", "build_network")
        return cls.mean_of_target is not Trainer.mean_of_target and not overrides_after(cls, "mean_of_target", *changes)

    def _init_own_networks(self) -> None:
        """Those from `new_network` are ready. The same seed for each of the others keeps copies alike."""
        for module in self.modules.modules():
            if isinstance(module, QFunction) and not isinstance(module, QNetwork):
                with seeded_by_step(self.task.seed, 0, torch.device("cpu")), torch.no_grad():
                    module.init_from_data(self.task.sample)

    def _option_regularizers(self) -> Iterator[Regularizer]:
        network, config, task = self.network, self.config, self.task
        if config.extrapolation_weight and (states := task.out_of_distribution):
            yield OutOfDistributionPenalty(network, config.extrapolation_weight, self.scale, states, self.log)
        if weight := config.cql_weight_for(task.untried_share):
            yield ConservativePenalty(network, weight, self.scale.spread, self.stiffness, self.log)
        if self.imitator:
            yield Imitation(self.imitator, self.log)

    # What a subclass writes.

    def compute_target(self, batch: Batch) -> Tensor:
        """What the network should predict for the logged actions, such as `[B]`. It runs without gradients."""
        raise ConfigError(f"{type(self).__name__} must define compute_target.")

    def compute_loss(self, batch: Batch, target: Tensor) -> Tensor:
        """One loss for each row, `[B]`. `batch.weight` and the penalties are applied outside it."""
        raise ConfigError(f"{type(self).__name__} must define compute_loss.")

    def mean_of_target(self, target: Tensor) -> Tensor | None:
        """The mean return `[B]` that `target` stands for. Defining it opts into more of the ensemble's terms.

        It declares that each row's loss only fits the logged action's value, or its distribution, to the target. Then
        noisy states count for less, rows are weighted by their propensities, a distribution's mean gets a squared
        error of its own, and the run may go on while its held-out error falls. A subclass that overrides
        `compute_target`, `compute_loss`, `build_head` or `build_network` does not inherit it.
        """
        return None

    def build_head(self) -> Head:
        """What the default network outputs for each action; by default, one value."""
        return Head()

    def build_network(self) -> QFunction:
        """`self.network`; by default the configured body, with `build_head()`."""
        return self.new_network(self.build_head())

    def build_extras(self) -> Mapping[str, nn.Module]:
        """More modules, by name. They are optimised and checkpointed, and found in `self.extras`."""
        return {}

    def build_policy(self) -> QFunction:
        """The Q-function whose choices are validated, judged, saved and exported; by default `self.network`."""
        return self.network

    def build_optimizer(self) -> torch.optim.Optimizer:
        """An optimizer over the parameters in `self.modules` that require gradients.

        The schedule scales each group's own rate. Clipping and `weight_decay` are applied around it.
        """
        return optimizers.configured_optimizer(_trainable(self.modules), self.config)

    def update_target(self) -> None:
        """Called after every `target_update_every` steps. By default each target copy follows by the share `tau`."""
        for target in self._targets:
            target.follow(self.config.tau)

    @property
    def learning_rate(self) -> float:
        """The rate of the coming step, for a parameter group that began at `config.lr`."""
        return self.config.learning_rate(self.steps_done, self.task.length_after(self.steps_done))

    @property
    def loss_unit(self) -> float:
        """The loss of an error as large as the returns' spread. Losses are divided by it before any are added."""
        return self.scale.spread**2

    def stiffness(self, batch: Batch) -> Tensor | float:
        """How firmly each row's loss holds its Q-value, a squared error being 1. CQL's penalty is scaled to match."""
        return 1.0

    # What a subclass calls.

    @property
    def layout(self) -> Layout:
        """Of a state's features."""
        return self.task.blueprint.layout

    @property
    def actions(self) -> Any:
        """How many actions there are; for a parametric trainer, the `Layout` of their features."""
        return self.task.blueprint.actions

    def new_network(self, head: Head | None = None, scale: ValueScale | float | str | None = None) -> QNetwork:
        """A fresh Q-network of the configured type, with `head` or else one value for each action.

        Args:
            head: What it outputs for each action.
            scale: The size of its values, if they are in other units than the reward's: a `ValueScale`, a number for
                their spread around 0, or a column of `data.extras` whose discounted sums they are.
        """
        return self.task.new_network(head or Head(), self._as_scale(scale))

    def new_value_network(self, scale: ValueScale | float | str | None = None) -> StateValue:
        """A fresh state-value function, with a `scale` as in `new_network`. Called with a state, it returns `[B]`."""
        return StateValue(self.task.new_network(Head(), self._as_scale(scale), for_states_alone(self.task.blueprint)))

    def _as_scale(self, scale: ValueScale | float | str | None) -> ValueScale:
        if isinstance(scale, str):
            return self.task.scale_of_extra(scale) if self.task.scale_of_extra else ValueScale()
        if isinstance(scale, int | float) and 0 < scale < math.inf:
            return ValueScale(spread=scale, low=-10 * scale, high=10 * scale)
        if scale is None or (isinstance(scale, ValueScale) and scale.spread > 0):
            return scale or self.scale
        raise ConfigError(f"A scale is a ValueScale, a spread above 0 or a column of data.extras, not {scale!r}.")

    def target_copy(self, module: Module) -> Module:
        """A frozen copy of `module`, which `update_target` keeps following it. Return it from `build_extras`."""
        self._targets.append(TargetCopy(module))
        return self._targets[-1].module  # type: ignore[return-value]

    def choosable(self, state: State, allowed: Tensor) -> Tensor:
        """The actions that the policy may take, `[B, A]`: the `allowed` ones, narrowed by BCQ."""
        return choosable(state, allowed, self.imitator, self.config.bcq_threshold)

    def next_action(self, batch: Batch) -> Tensor:
        """The action to bootstrap from, `[B]`. SARSA, double Q, masks and BCQ all live here."""
        if self.config.target == "sarsa" or _ends_everywhere(batch):
            return batch.next_action
        chooser = self.network if self.config.double else self.target_network
        with torch.no_grad():
            values = chooser.values_for_choosing(batch.next_state)
            return best_action(values, self.choosable(batch.next_state, batch.next_allowed))

    def rand_rows(self, batch: Batch, columns: int) -> Tensor:
        """`[B, columns]`, uniform from 0 to 1, and independent for each row of `batch` and of the whole step.

        A row gets the same numbers however the step is shared among micro-batches and workers.
        """
        end = self._first_row + len(batch)
        drawn = torch.rand(max(self._rows_in_step, end), columns, device=batch.reward.device)
        return drawn[self._first_row : end]

    def log(self, name: str, value: Tensor | float) -> None:
        """Record the mean of `value` for this step. It reaches observers and TensorBoard as `train/<name>`."""
        value = value.detach() if isinstance(value, Tensor) else torch.full((), value, device=self.task.device)
        self._metrics[name] = value.float().mean() if value.dim() or value.dtype != torch.float32 else value

    # What a loop calls.

    @torch.inference_mode(False)  # which also turns gradients on
    def step(self, batch: Batch, total_rows: int | None = None) -> dict[str, Tensor]:
        """One optimizer step, in `config.accumulate` micro-batches.

        Args:
            batch: The step's rows.
            total_rows: Their number over all workers, where `batch` is one worker's share.

        Returns:
            `loss`, `grad_norm` and whatever was logged, as tensors that stay on the device.
        """
        objective, workers = self.full_objective, self.task.workers
        if total_rows is None:  # a loop of one's own may have drawn any rows
            objective.watch.note_rows(batch)
        metrics = self._accumulate_gradients(batch, total_rows)
        workers.sum_all(self._descent.gradients())
        with objective.seeded():
            for regularizer in objective.regularizers:
                regularizer.add_gradients(self.steps_done)
            self.log("grad_norm", self._descent.step(self.learning_rate))
            self._move_metrics(metrics, 1 / workers.count)  # metrics add up over workers

            self.steps_done += 1
            if self.steps_done % self.config.target_update_every == 0:
                with torch.no_grad():
                    self.update_target()
            if self.steps_done % 100 == 0:
                self._descent.forget_tiny_moments()
            for regularizer in objective.regularizers:
                regularizer.after_step(self.steps_done)
        return metrics

    def _accumulate_gradients(self, batch: Batch, total_rows: int | None) -> dict[str, Tensor]:
        rows, parts = len(batch), min(self.config.accumulate, len(batch))
        first_row = self.task.workers.share(total_rows).start if total_rows else 0
        metrics: dict[str, Tensor] = {}
        self._metrics = {}
        for part in range(parts):
            start, end = rows * part // parts, rows * (part + 1) // parts
            share = (end - start) / (total_rows or rows)
            self._first_row, self._rows_in_step = first_row + start, total_rows or rows
            with self.full_objective.seeded():
                loss = self.full_objective.training_loss(batch if parts == 1 else batch[start:end])
            self._move_metrics(metrics, share)
            if loss.requires_grad:
                (loss if share == 1 else loss * share).backward()
            self._move_metrics(metrics, 1)  # what the backward pass logs is already scaled by the share
        self._first_row, self._rows_in_step = 0, 0
        return metrics

    def measure(self, batch: Batch) -> dict[str, Tensor]:
        """The losses that `step` would give for `batch`, without the step."""
        self._metrics = {}
        with self.full_objective.held_out() as loss:
            loss(batch)
        return self._metrics

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """A block with no gradients and no dropout."""
        was_training = self.modules.training
        self.modules.eval()
        try:
            with torch.no_grad():
                yield
        finally:
            self.modules.train(was_training)
            for target in self._targets:
                target.module.eval()

    def state_dict(self) -> dict[str, Tensor]:
        """A copy of everything that training changes."""
        state = self.modules.state_dict() | self.full_objective.state() | self._descent.state_dict()
        state["steps_done"] = torch.tensor(self.steps_done)
        return {name: tensor.detach().cpu().contiguous().clone() for name, tensor in state.items()}

    def load_state_dict(self, saved: Mapping[str, Tensor]) -> None:
        """Go on from a `state_dict`, of this release or an earlier one."""
        state = self.modules.state_dict()
        ours = {(name, tensor.shape) for name, tensor in state.items()}
        theirs = {(name, tensor.shape) for name, tensor in saved.items() if name.partition(".")[0] in _MODULE_NAMES}
        if ours != theirs:
            name = min(ours ^ theirs)[0]
            raise ConfigError(f"The saved trainer has other networks than {type(self).__name__}: {name} differs.")
        # A regularizer's estimate that an earlier release did not keep stays at its first value.
        state |= {name: tensor for name, tensor in self.full_objective.state().items() if name in saved}
        for name, tensor in state.items():
            tensor.copy_(saved[name])
        self._descent.load_state_dict(saved)
        self.steps_done = int(saved["steps_done"])

    def start_from(self, policy_network: QFunction, imitator: QFunction | None = None) -> None:
        """Copy the weights of an earlier `policy_network`, and of any `imitator`, as `run.init_from` does."""
        self.policy_network.load_state_dict(policy_network.state_dict())
        for target in self._targets:
            target.follow(1.0)
        if imitator and self.imitator:
            self.imitator.load_state_dict(imitator.state_dict())

    def _move_metrics(self, totals: dict[str, Tensor], share: float) -> None:
        for name, value in self._metrics.items():
            value = value if share == 1 else value * share
            totals[name] = totals[name] + value if name in totals else value
        self._metrics = {}


def _q_function(built: Any, hook: str) -> QFunction:
    if not isinstance(built, QFunction):
        raise ConfigError(f"{hook} must return an rlcore.QFunction, not a {type(built).__name__}.")
    return built


def _trainable(module: nn.Module) -> list[nn.Parameter]:
    return [parameter for parameter in module.parameters() if parameter.requires_grad]


def _ends_everywhere(batch: Batch) -> bool:
    """Then no next action matters, as in one-step logs. Only a CPU can tell it without a wait."""
    return batch.discount.is_cpu and not torch.compiler.is_compiling() and not batch.discount.any()
