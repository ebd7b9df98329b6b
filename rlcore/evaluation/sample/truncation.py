"""Truncation that depends on the state, the action or the reward, as when ill patients drop out.

Each row's chance of being followed by another is fitted, and later rows count as 1 over it (Robins and Finkelstein,
2000). What was never logged, such as an outcome that made the patient leave, cannot be allowed for.
"""

from dataclasses import replace

import numpy as np

from rlcore.data.store.store import Store
from rlcore.evaluation.arrays import Floats, means_by
from rlcore.evaluation.sample.censoring import Uncut
from rlcore.evaluation.scores import z_score
from rlcore.evaluation.thresholds import FEWEST_TRUNCATIONS, TRUNCATION_ERRORS
from rlcore.inspection.regression import held_out_predictions, known_before


def with_stay_chances(store: Store, logs: Uncut) -> Uncut:
    """Unchanged, unless held-out predictions of truncation are clearly better than those from the step alone."""
    weight = logs.weight * (logs.decided & ~logs.terminal & ~logs.is_near_the_end_date)
    by_step = means_by(logs.step, logs.truncated, weight)[logs.step]
    varies = (by_step > 0) & (by_step < 1)
    weight = weight * varies
    if np.count_nonzero(weight * logs.truncated) < FEWEST_TRUNCATIONS:
        return logs

    excess = logs.truncated - by_step
    inputs = known_before(store, logs.rows, store.action[logs.rows], logs.outcomes[:, 0], logs.step, by_step)
    predicted = held_out_predictions(inputs, excess, logs.group, weight)
    if z_score(weight * predicted * excess, logs.group) < TRUNCATION_ERRORS:
        return logs
    return replace(logs, stay=1 - varies * (by_step + predicted).clip(0, 1))


def describe_truncation(stay: Floats) -> str:
    least, most = np.quantile(1 - stay, [0.05, 0.95])
    return (
        "Whether an episode stays in the logs depends on its states, actions or rewards: its chance of being truncated "
        f"after a step runs from {least:.0%} to {most:.0%}. The verdict weights for that, as far as the logged columns "
        "explain it. If leaving is itself an outcome, mark those rows terminal."
    )
