"""Step 3, widen: from scores and diagnoses to intervals. Nothing here knows which verdict they will give."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from math import prod

import numpy as np

from rlcore.evaluation import thresholds
from rlcore.evaluation.estimators import estimators
from rlcore.evaluation.estimators.estimators import Estimator, Terms
from rlcore.evaluation.estimators.weights import CumulativeWeights
from rlcore.evaluation.nuisance.estimation import Estimation, Models
from rlcore.evaluation.result import Estimate
from rlcore.evaluation.scores import Scores
from rlcore.evaluation.verdict.intervals import interval


class Doubt(IntEnum):
    """What is in doubt. Each level takes in those before it."""

    NONE = 0
    MARKOV = 1  # that steps may be joined: the intervals also hold WDR's
    SIGN = 2  # the lift's interval also holds 0
    VALUE = 3  # the intervals hold all that is possible


@dataclass(frozen=True)
class Diagnosis:
    code: str
    message: str
    doubt: Doubt = Doubt.NONE
    error_factor: float = 1.0  # on the standard errors
    allowance: float = 0.0  # on either side, for a bias that the logs cannot show
    later_lift: float = 0.0  # what may yet be added to the lift; it counts where it works against the lift
    is_biased_upward: bool = False  # the estimate is too high by an unknown amount


@dataclass(frozen=True)
class Valuation:
    """A policy's value, with all that its interval must allow for."""

    scores: Sequence[Scores]  # the first gives the estimate, and the interval holds each one's
    possible: tuple[float, float]
    unsupported: tuple[float, float] = (0.0, 0.0)  # the allowance below and above, for such choices
    diagnoses: Sequence[Diagnosis] = ()
    comparisons: int = 1  # how many like it are shown, whose intervals must hold together
    is_logged: bool = False  # whether it is the logs' own mean, which is a fact however few they are

    @property
    def doubt(self) -> Doubt:
        return max((diagnosis.doubt for diagnosis in self.diagnoses), default=Doubt.NONE)

    @property
    def error_factor(self) -> float:
        return prod(diagnosis.error_factor for diagnosis in self.diagnoses)

    @property
    def allowance(self) -> tuple[float, float]:
        either_side = sum(diagnosis.allowance for diagnosis in self.diagnoses)
        return self.unsupported[0] + either_side, self.unsupported[1] + either_side

    def without(self, code: str) -> "Valuation":
        return replace(self, diagnoses=[diagnosis for diagnosis in self.diagnoses if diagnosis.code != code])


def headline(terms: Terms) -> tuple[str, Scores]:
    """The estimator that the verdict rests on: the one that assumes least, of those that are about the sharpest."""
    if not terms.logged.step.any():
        return "dr", estimators.doubly_robust(terms)
    marginalised = estimators.marginalised_dr(terms)
    if terms.cumulative.effective_sample_size >= thresholds.ENOUGH_FOR_WDR:
        whole = estimators.wdr(terms)
        if _width(whole) <= thresholds.WDR_PREMIUM * _width(marginalised):
            return "wdr", whole
    return "fqe", marginalised


def _width(scores: Scores) -> float:
    estimate = interval(scores)
    return estimate.high - estimate.low


def capped_wdr(terms: Terms) -> Scores:
    if terms.cumulative.effective_sample_size >= thresholds.ENOUGH_FOR_WDR:
        return estimators.wdr(terms)
    capped = CumulativeWeights(terms.logged, terms.rho, cap=np.sqrt(len(terms.logged.first)))
    scores = estimators.wdr(replace(terms, cumulative=capped))
    size = max(scores.size, thresholds.FEWEST_EFFECTIVE_EPISODES)  # most weight lies on early steps
    return replace(scores, size=size)


def allowance(found: Estimation) -> tuple[float, float]:
    least, most = found.possible
    return found.unsupported * max(found.assumed - least, 0), found.unsupported * max(most - found.assumed, 0)


def policy_valuation(found: Estimation, diagnoses: Sequence[Diagnosis]) -> Valuation:
    valuation = Valuation([headline(found.terms)[1]], found.possible, allowance(found), diagnoses)
    if valuation.doubt < Doubt.MARKOV or not found.terms.logged.is_sequential:
        return valuation
    others = [capped_wdr(found.terms), estimators.marginalised_dr(found.terms)]
    return replace(valuation, scores=[*valuation.scores, *others])


def logged_valuation(models: Models, outcome: int) -> Valuation:
    least, most = models.logged.bounds[:, outcome].tolist()
    return Valuation([models.logged_returns[outcome]], (least, most), is_logged=True)


def value_of(policy: Valuation) -> Estimate:
    found = _holding_all(policy.scores, policy.error_factor, policy.comparisons).widened(*policy.allowance)
    if policy.doubt == Doubt.VALUE:
        found = found.holding(*policy.possible)
    return found.within(*policy.possible)


def lift_of(policy: Valuation, other: Valuation) -> Estimate:
    """The policy's value less the other's, episode by episode."""
    differences = [ours - theirs for ours in policy.scores for theirs in other.scores]
    lift = _holding_all(differences, max(policy.error_factor, other.error_factor), policy.comparisons)
    lift = lift.widened(policy.allowance[0] + other.allowance[1], policy.allowance[1] + other.allowance[0])
    ours, theirs = value_of(policy), value_of(other)
    least, most = policy.possible
    lift = replace(lift, value=ours.value - theirs.value).within(least - theirs.high, most - theirs.low)
    lift = lift.holding(lift.value)

    doubt = max(policy.doubt, other.doubt)
    if doubt == Doubt.VALUE:
        lift = lift.holding(ours.low - theirs.high, ours.high - theirs.low)
    if doubt >= Doubt.SIGN:
        lift = lift.holding(0)
    for diagnosis in policy.diagnoses:
        if diagnosis.later_lift * lift.value < 0:
            lift = lift.holding(lift.low + diagnosis.later_lift, lift.high + diagnosis.later_lift)
        if diagnosis.is_biased_upward:
            lift = replace(lift, low=min(lift.low, 0.0))
    return lift


def is_informative(estimate: Estimate, possible: tuple[float, float]) -> bool:
    """Whether its interval rules out anything. Where only one value is possible, it needs to rule out nothing."""
    least, most = possible
    return estimate.low > least or estimate.high < most or most - least <= 4 * thresholds.ROUNDING * abs(most)


def shown_value(policy: Valuation) -> Estimate | None:
    """None where the interval holds all that is possible, since the point within it would then mislead."""
    value = value_of(policy)
    return value if is_informative(value, policy.possible) else None


def shown_lift(policy: Valuation, other: Valuation) -> Estimate | None:
    is_known = shown_value(policy) and (other.is_logged or shown_value(other))
    return lift_of(policy, other) if is_known else None


def _holding_all(scores: Sequence[Scores], error_factor: float, comparisons: int) -> Estimate:
    first, *others = (interval(estimate, error_factor, comparisons) for estimate in scores)
    return first.holding(first.value, *(end for other in others for end in (other.low, other.high)))


def cross_check(estimator: Estimator, terms: Terms, found: Estimation, error_factor: float) -> Estimate | None:
    """One estimator's own interval; None where its value is not finite, is impossible, or could be anything."""
    with np.errstate(over="ignore", invalid="ignore"):
        scores = estimator.scores(terms)
        estimate = scores and interval(scores, error_factor)
    if not (estimate and np.isfinite([estimate.low, estimate.high]).all()):
        return None
    least, most = (float(terms.r.min()), float(terms.r.max())) if estimator.is_one_step else found.possible
    if not estimator.has_model:
        missing = terms.cumulative.missing_share
        estimate = estimate.widened(missing * max(estimate.value - least, 0), missing * max(most - estimate.value, 0))
    elif not estimator.is_one_step:
        estimate = estimate.widened(*allowance(found))
    slack = thresholds.BEYOND_POSSIBLE * max(most - least, abs(least), abs(most))
    has_telling_bounds = terms.logged.groups >= thresholds.FEWEST_GROUPS
    # Only products of ratios explode. A single step's estimate out of range shows what is wrong with the propensities.
    if has_telling_bounds and not estimator.is_one_step and not least - slack <= estimate.value <= most + slack:
        return None
    if has_telling_bounds and not is_informative(estimate, (least, most)):
        return None
    return estimate.within(least, most) if has_telling_bounds and not estimator.is_unbiased else estimate
