"""What the estimators need from a model of the logs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from rlcore.evaluation.arrays import Floats
from rlcore.evaluation.sample.probabilities import ActionProbabilities, Preferences


@dataclass(frozen=True)
class Predictions:
    """Cross-fitted, [rows, K]: no row's values come from a model that saw its group."""

    q: Floats  # for the logged action
    v: Floats  # the mean over the policy's actions


@dataclass(frozen=True)
class MarginalFit:
    mu: Floats  # [rows]: how much more often the policy would make that decision than the logs did, discounted
    start: Floats  # [episodes, K]
    delta: Floats  # [rows, K]
    is_approximate: bool = False  # whether mu is, so that errors in the model bias the estimate
    # Only counts can tell: the share of the policy's episodes that make a choice of which the logs say nothing, and
    # what the estimate takes to follow such a choice, [K].
    unsupported: tuple[float, Floats] | None = None


@dataclass(frozen=True)
class Occupancy:
    """Where the policy's episodes would go, undiscounted."""

    visits: Floats  # [rows]: for how many of its decisions each row's state stands
    totals: Callable[[Floats], Floats]  # from f(s) [rows], scores [episodes] for its sum over one of those episodes
    is_approximate: bool = False


class Model(Protocol):
    def rewards(self, pi: ActionProbabilities) -> Predictions: ...

    def values(self, pi: ActionProbabilities) -> Predictions: ...

    def marginal_fit(self, pi: ActionProbabilities, ratio: Floats, values: Predictions) -> MarginalFit: ...

    def lift_beyond(self, pi: ActionProbabilities) -> float | None:
        """What the policy gains on the logs after the horizon, if the world goes on as before; None if unknown."""

    def myopic_preferences(self) -> Preferences:
        """Each action's predicted reward."""
