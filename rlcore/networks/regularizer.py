"""How a network, or an option of the trainer, adds terms of its own to the loss that the hooks define."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from torch import Tensor

from rlcore.batch import Batch


@dataclass(frozen=True)
class LogSample:
    """Training rows that initialise a network, and validation batches that tune it.

    Attributes:
        features: `[N, W]`, the encoded states of some training rows, on the CPU.
        returns: Some of the logged returns, on the CPU.
        batches: Validation rows, or training rows where there is no validation split.
        is_held_out: Whether `batches` are validation rows.
        training_rows: How many rows are trained on; infinite where their own averages are all that can be asked for.
        mean_actions: The mean number of allowed actions in a row.
        id_columns: The label features that only name an episode.
        bootstraps: Whether any row has a discount above 0.
        action_features: `[A, D]`, what named actions have in common: their parts, and smooth functions of any numbers.
            None where they have nothing.
    """

    features: Tensor
    returns: Tensor
    batches: Sequence[Batch]
    is_held_out: bool
    training_rows: float
    mean_actions: float
    id_columns: Sequence[int] = ()
    bootstraps: bool = False
    action_features: Tensor | None = None


@dataclass(frozen=True)
class TrainingContext:
    """What a network's `Regularizer` is told about the run.

    Attributes:
        name: The network's name in `Trainer.modules`, such as `network` or `extras.actor`.
        sample: A `LogSample`.
        steps: The length of the run, which ends there or at a multiple of it.
        log: As `Trainer.log`, under the tag `train/<network's name>/<name>`.
        held_out: Opens a block in eval mode, and gives the function from a batch to its whole objective. Within the
            block, the networks' weights must not change.
        broadcast: Replaces a tensor by the first worker's, in place.
    """

    name: str
    sample: LogSample
    steps: int
    log: Callable[[str, Tensor], None]
    held_out: Callable[[], AbstractContextManager[Callable[[Batch], Tensor]]]
    broadcast: Callable[[Tensor], None]


class Regularizer:
    """Terms that join the objective, in units of `Trainer.loss_unit`. A subclass overrides the methods that it needs.

    A network returns one from `QFunction.build_regularizer`. Each term should be logged, so that none is hidden.
    """

    def row_weights(self, batch: Batch, target_mean: Tensor | None) -> Tensor | None:
        """A factor `[B]` for each row's loss in `batch`. It changes what most losses learn, so give one only where
        there is a `target_mean`, which is as for `penalty`.
        """
        return None

    def penalty(self, batch: Batch, target_mean: Tensor | None) -> Tensor | None:
        """A mean over the rows of a micro-batch, to add to the objective.

        Args:
            batch: The micro-batch. A term should count each row by `batch.weight`.
            target_mean: `[B]`, from `Trainer.mean_of_target`; None unless the trainer has opted in.
        """
        return None

    def around_loss(self) -> AbstractContextManager[None]:
        """A block that a training step opens around each micro-batch's forward pass."""
        return nullcontext()

    def add_gradients(self, steps_done: int) -> None:
        """Add the gradient of a term that depends on no rows. It is called once before each optimizer step."""

    def after_step(self, steps_done: int) -> None:
        """Called after each optimizer step."""

    def state(self) -> dict[str, Tensor]:
        """The live tensors that a checkpoint must hold, by names that no other regularizer uses."""
        return {}

    def curves(self) -> dict[str, float]:
        """More points to draw at each validation, by TensorBoard tag."""
        return {}

    def warnings(self, chosen: Mapping[str, float], allowed: Mapping[str, float]) -> list[str]:
        """Sentences for `run.warnings`, at the end of training.

        Args:
            chosen: By action, the share of some logged states in which the policy takes it.
            allowed: By action, the share of those states that allow it.
        """
        return []
