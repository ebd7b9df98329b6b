"""How small a lift some logs could show, before any policy is trained."""

import numpy as np

from rlcore.data.store.discounting import Discounting
from rlcore.data.store.store import Store
from rlcore.evaluation.arrays import weighted_mean
from rlcore.evaluation.estimators.estimators import logged_return
from rlcore.evaluation.sample.loading import Sample, load_sample
from rlcore.evaluation.thresholds import FOLD_DEPENDENCE, POWER_ERRORS
from rlcore.inspection.exploration import is_unexplored

_MOST_ROWS = 200_000


def training_sample(store: Store, discounting: Discounting) -> Sample | None:
    return load_sample(store, "train", discounting, _MOST_ROWS)


def detectable_lift(store: Store, sample: Sample, has_folds: bool) -> float | None:
    """For a policy with one choice in each state, unrelated to the logged ones; None where nothing is held out.

    The lift's variance is about (E[rho^2] - 1) times that of the logged return, if no model explains any of it. Where
    the policy departs from an unexplored row, the verdict assumes the worst, and the lift must make up for that.
    """
    logged, by_split = sample.episodes, np.bincount(store.episode_split, minlength=3)
    judged = (by_split.sum() if has_folds else by_split[2]) * sample.available / by_split[0]
    if not judged:
        return None
    if logged.is_serial:
        judged = sample.available * len(store.test) // len(store.train) or 1
    offered = store.actions.offer_sizes(logged.rows)
    propensity = 1 / offered if store.propensity is None else store.propensity[logged.rows].astype(float)
    is_certain = is_unexplored(store, logged.rows)
    squared_ratio = float(logged.mean(np.where(is_certain, 1, 1 / (offered * propensity**2))))
    returns = logged_return(logged, 0)
    error = returns.standard_error * np.sqrt(len(logged.first) / judged * max(squared_ratio - 1, 1))
    supported = np.exp(logged.episode_sums(is_certain * -np.log(offered)))
    at_worst = (1 - weighted_mean(supported, logged.episode_weight)) * (returns.mean - logged.bounds[0, 0])
    return float(POWER_ERRORS * error * (FOLD_DEPENDENCE if has_folds else 1) + at_worst)
