"""Features that were recorded after the decision. A model of the reward then explains away what the action did."""

import numpy as np

from rlcore.data.store.store import Store
from rlcore.evaluation.arrays import weighted_variance
from rlcore.evaluation.estimators.estimators import Terms, doubly_robust, logged_return, snips
from rlcore.evaluation.result import Estimate
from rlcore.evaluation.thresholds import LEAK_ERRORS, SUSPICIOUS_FIT
from rlcore.evaluation.verdict.intervals import interval
from rlcore.evaluation.verdict.widening import Diagnosis
from rlcore.inspection.leaks import NEGLIGIBLE_EFFECT, features_give_away_reward

_DISAGREEMENT = (
    "The model of the reward moves the estimate by more than chance allows, so the features differ between the actions "
    "by more than the propensities explain. Remove any that was not known before the decision, or correct those."
)


def leak(store: Store, lift: Estimate, ours: Terms, theirs: Terms | None) -> tuple[Diagnosis, Estimate] | None:
    """With the lift by importance weights alone. It is for single steps, where those are steady enough."""
    logged = ours.logged
    policy, other = snips(ours), snips(theirs) if theirs else logged_return(logged, 0)
    if logged.step.any() or not (policy and other):
        return None
    unmodelled, variance = interval(policy - other), weighted_variance(ours.r, logged.weight)
    shift = policy - doubly_robust(ours)
    disagrees = abs(shift.mean) > LEAK_ERRORS * shift.standard_error and not lift.low <= unmodelled.value <= lift.high
    # A clear lift shows that the action was not explained away, and a poor fit that the reward was not given away.
    is_clear = max(lift.low, -lift.high) > NEGLIGIBLE_EFFECT * np.sqrt(variance)
    fits_well = logged.mean(np.square(ours.r - ours.q)) < (1 - SUSPICIOUS_FIT) * variance
    message = features_give_away_reward(store, logged.rows) if fits_well and not is_clear else None
    if not (message or (disagrees and store.propensity is not None)):
        return None
    remedy = "Until then, the lift's interval also holds the one that needs no model."
    return Diagnosis("leaking_features", f"{message or _DISAGREEMENT} {remedy}"), unmodelled
