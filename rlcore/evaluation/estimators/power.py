"""How small a lift some logs could show, before any policy is trained."""

import numpy as np

from rlcore.data.store.discounting import Discounting
from rlcore.data.store.store import Store
from rlcore.evaluation.estimators.estimators import logged_return
from rlcore.evaluation.sample.loading import load_sample
from rlcore.evaluation.thresholds import FOLD_DEPENDENCE

_MOST_ROWS = 200_000
_ERRORS = 2.8  # 1.96 for the interval, and 0.84 for a chance of 80%


def detectable_lift(store: Store, discounting: Discounting, has_folds: bool) -> float | None:
    """For a policy with one choice in each state, unrelated to the logged ones; None where nothing is held out.

    The lift's variance is about (E[rho^2] - 1) times that of the logged return, if no model explains any of it.
    """
    judged = len(store.episode_split) if has_folds else int((store.episode_split == 2).sum())
    sample = load_sample(store, "train", discounting, _MOST_ROWS)
    if not (judged and sample):
        return None
    logged = sample.episodes
    if logged.is_serial:
        judged = len(store.test) * len(logged.first) // len(logged) or 1
    offered = store.actions.offer_sizes(logged.rows)
    propensity = 1 / offered if store.propensity is None else store.propensity[logged.rows].astype(float)
    squared_ratio = float(logged.mean(1 / (offered * propensity**2)))
    error = logged_return(logged, 0).standard_error * np.sqrt(len(logged.first) / judged)
    return float(_ERRORS * error * np.sqrt(max(squared_ratio - 1, 1)) * (FOLD_DEPENDENCE if has_folds else 1))
