"""The interface of a nuisance model: what the estimators need to know of the logs, for any policy `pi`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from rlcore.evaluation.arrays import Floats
from rlcore.evaluation.sample.probabilities import ActionProbabilities, Preferences


@dataclass(frozen=True)
class Predictions:
    """Each is [rows, K]."""

    q: Floats  # for the logged action
    v: Floats  # the mean over the policy's actions
    later: Floats  # the part of q that comes after the row's own reward


@dataclass(frozen=True)
class MarginalFit:
    mu: Floats  # [rows]: how much more often the policy would make that decision than the logs did, discounted
    start: Floats  # [episodes, K]: v(s_0)
    delta: Floats  # [rows, K]: the TD errors
    unsupported: float  # the share of the policy's episodes that make a choice of which the logs say nothing
    assumed: Floats  # [K]: the value that the estimate takes to follow such a choice
    is_approximate: bool = False  # whether mu is, so that errors in the model bias the estimate


@dataclass(frozen=True)
class Occupancy:
    """Where the policy's episodes would go, undiscounted."""

    visits: Floats  # [rows]: for how many of its decisions each row's state stands
    totals: Callable[[Floats], Floats]  # from f(s) [rows], scores [episodes] for its sum over one of those episodes
    is_approximate: bool = False


class Model(Protocol):
    """`TabularModel` and `LinearModel` are the two. A `ratio` is each row's pi(a | s) over its propensity."""

    def propensities(self) -> Floats:
        """The logged ones, or else estimates."""

    def expected_log_propensities(self) -> Floats:
        """Given the covariates and the action."""

    def rewards(self, pi: ActionProbabilities) -> Predictions:
        """Of a single step."""

    def values(self, pi: ActionProbabilities | None) -> Predictions:
        """None stands for the logging policy."""

    def fit(self, pi: ActionProbabilities, ratio: Floats) -> tuple[Predictions, MarginalFit]: ...

    def occupancy(self, pi: ActionProbabilities, ratio: Floats) -> Occupancy: ...

    def lift_beyond(self, pi: ActionProbabilities, ratio: Floats) -> float | None:
        """What the policy gains on the logs after the horizon, if the world goes on as before; None if unknown."""

    def myopic_preferences(self) -> Preferences:
        """Each action's predicted reward."""
