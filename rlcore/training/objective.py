"""What a trainer minimises: its hooks' loss, and the terms of its regularizers."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from itertools import takewhile
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from rlcore.batch import Batch
from rlcore.errors import ConfigError
from rlcore.networks.q_function import QFunction
from rlcore.networks.q_network import QNetwork
from rlcore.networks.regularizer import Regularizer, TrainingContext
from rlcore.networks.reuse import reusing
from rlcore.training.randomness import seeded_by_step
from rlcore.training.task import Task
from rlcore.training.watching import Watch

logger = logging.getLogger(__name__)
_NOT_COMPILED = (
    "run.compile is ignored, because a network that adds its own terms to the objective, as the default ensemble does, "
    "takes longer to compile than to train. It applies to network.type: mlp."
)


class Hooks(Protocol):
    """The part of a trainer that defines its loss."""

    modules: nn.ModuleDict
    steps_done: int

    @property
    def loss_unit(self) -> float: ...
    def compute_target(self, batch: Batch) -> Tensor: ...
    def compute_loss(self, batch: Batch, target: Tensor) -> Tensor: ...
    def mean_of_target(self, target: Tensor) -> Tensor | None: ...
    def log(self, name: str, value: Tensor | float) -> None: ...
    def evaluating(self) -> AbstractContextManager[None]: ...


def overrides_after(cls: type, method: str, *hooks: str) -> bool:
    """Whether a subclass of the class that gives `cls` its `method` overrides any of `hooks`."""
    later = takewhile(lambda base: method not in vars(base), cls.__mro__)
    return any(hook in vars(base) for base in later for hook in hooks)


def _compiled(loss: Callable[[Batch], Tensor], device: torch.device) -> Callable[[Batch], Tensor]:
    try:
        torch.compile(torch.sin)(torch.zeros(2, device=device))
    except Exception as error:  # its backends share no class of error
        raise ConfigError(
            "run.compile: torch.compile does not work here; on a CPU it needs a C++ compiler. Install one, or turn "
            f"run.compile off. ({str(error).splitlines()[0][:200]})"
        ) from None
    return torch.compile(loss)


class Objective:
    def __init__(
        self, hooks: Hooks, task: Task, regularizers: list[Regularizer], watch: Watch, learns_returns: bool
    ) -> None:
        """`regularizers` are those of the trainer's options. Each trained network may add one.

        With `learns_returns`, the hooks' `mean_of_target` holds for their loss.
        """
        self._hooks, self._task, self.watch = hooks, task, watch
        self._networks = [module for module in hooks.modules.modules() if isinstance(module, QNetwork)]
        for network in self._networks:
            network.low_precision = task.low_precision
        of_networks = list(self._networks_regularizers())
        self.regularizers = [*regularizers, *of_networks]
        if task.compile and of_networks:
            logger.warning(_NOT_COMPILED)
        self._compiled = _compiled(self.loss, task.device) if task.compile and not of_networks else None
        self.learns_returns = learns_returns

    def _networks_regularizers(self) -> Iterator[Regularizer]:
        task = self._task
        for name, module in self._hooks.modules.named_modules():
            if isinstance(module, QFunction) and any(parameter.requires_grad for parameter in module.parameters()):
                log = partial(self._log_for_network, name)
                context = TrainingContext(name, task.sample, task.steps, log, self.held_out, task.workers.broadcast)
                if regularizer := module.build_regularizer(context):
                    yield regularizer

    def _log_for_network(self, network: str, name: str, value: Tensor) -> None:
        self._hooks.log(f"{network}/{name}", value)

    def training_loss(self, batch: Batch) -> Tensor:
        """The `loss` of one micro-batch, ready for its backward pass."""
        with ExitStack() as blocks:
            blocks.enter_context(reusing(() if self._compiled else self._networks))
            for regularizer in self.regularizers:
                blocks.enter_context(regularizer.around_loss())
            return (self._compiled or self.loss)(batch)

    def loss(self, batch: Batch) -> Tensor:
        """In loss units."""
        hooks = self._hooks
        target, losses = self.target_and_losses(batch)
        self.watch.note_losses(batch, losses)
        hooks.log("loss", batch.weight * losses)
        target_mean = hooks.mean_of_target(target) if self.learns_returns else None
        weights = batch.weight
        for regularizer in self.regularizers:
            factor = regularizer.row_weights(batch, target_mean)
            weights = weights if factor is None else weights * factor
        total = (weights * losses).mean() / hooks.loss_unit
        if weights is not batch.weight:
            hooks.log("weighted_loss", total)
        for regularizer in self.regularizers:
            term = regularizer.penalty(batch, target_mean)
            total = total if term is None else total + term
        return total

    def target_and_losses(self, batch: Batch) -> tuple[Any, Tensor]:
        hooks = self._hooks
        with torch.no_grad():
            target = hooks.compute_target(batch)
        losses = hooks.compute_loss(batch, target)
        if not isinstance(losses, Tensor) or losses.shape != batch.reward.shape:
            found = f"shape {list(losses.shape)}" if isinstance(losses, Tensor) else f"a {type(losses).__name__}"
            raise ConfigError(
                f"{type(hooks).__name__}.compute_loss returned {found}, but it must return one loss for each "
                f"row: shape {list(batch.reward.shape)}."
            )
        if batch.weight.shape != losses.shape:
            raise ConfigError(f"batch.weight has shape {list(batch.weight.shape)}, not {list(losses.shape)}.")
        return target, losses

    @contextmanager
    def held_out(self) -> Iterator[Callable[[Batch], Tensor]]:
        """Every call of the function that it gives makes the same random draws."""

        def loss(batch: Batch) -> Tensor:
            with self.seeded():
                return self.loss(batch)

        with self._hooks.evaluating(), reusing(self._networks):
            yield loss

    def seeded(self) -> AbstractContextManager[None]:
        return seeded_by_step(self._task.seed, self._hooks.steps_done, self._task.device)

    def state(self) -> dict[str, Tensor]:
        return {name: tensor for regularizer in self.regularizers for name, tensor in regularizer.state().items()}
