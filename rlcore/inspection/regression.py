"""The one regression behind the tests of logs: a ridge regression, then boosted trees on what that leaves."""

from collections.abc import Callable

import numpy as np
from threadpoolctl import threadpool_limits

from rlcore.data.hashing import mix
from rlcore.data.store.store import Store, chunks
from rlcore.inspection.variables import Floats, Indices

Inputs = Callable[[Indices], np.ndarray]  # a matrix for some places among the rows, so that not all are in memory
_MOST_INPUTS, _MOST_VALUES, _MOST_ROWS, _FEWEST_ROWS = 500, 2**20, 25_000, 10  # in one fit


def predictions_by_half(inputs: Inputs, target: Floats, half: Indices, weight: Floats | None = None) -> Floats:
    """[2, rows]: for every row, the predictions of a model that was fitted on each `half` of those with any weight."""
    # Imported here, since that takes as long as checking small logs does.
    from sklearn.ensemble import HistGradientBoostingRegressor
    from sklearn.linear_model import Ridge

    weight = np.ones(len(target)) if weight is None else weight
    everything = np.arange(len(target))
    at_once = min(_MOST_ROWS, _MOST_VALUES // inputs(everything[:1]).shape[1])

    def fitted_on(rows: Indices) -> Floats:
        if len(rows) < _FEWEST_ROWS:
            return np.full(len(target), np.average(target, weights=weight))
        rows = np.sort(np.random.default_rng(0).permutation(rows)[:at_once])
        matrix = inputs(rows).astype(np.float64)
        ridge = Ridge().fit(matrix, target[rows], weight[rows])
        trees = HistGradientBoostingRegressor(
            learning_rate=0.3, max_iter=60, max_leaf_nodes=16, early_stopping=True, n_iter_no_change=4, random_state=0
        )
        unequal = weight[rows] if np.ptp(weight[rows]) else None  # any weights make the trees' binning far slower
        trees.fit(matrix, target[rows] - ridge.predict(matrix), unequal)
        parts = (inputs(everything[part]) for part in chunks(len(target), at_once))
        return np.concatenate([ridge.predict(part) + trees.predict(part) for part in parts])

    with threadpool_limits(1):  # on busy cores, threads that wait for each other take many times as long
        return np.stack([fitted_on(np.flatnonzero((half == at) & (weight > 0))) for at in (0, 1)])


def held_out_predictions(inputs: Inputs, target: Floats, group: np.ndarray, weight: Floats | None = None) -> Floats:
    """Each row's, by the half of the groups that it is not in."""
    half = (mix(group) & np.uint64(1)).astype(np.int64)
    first, second = predictions_by_half(inputs, target, half, weight)
    return np.where(half == 0, second, first)


def r_squared(predicted: Floats, target: Floats) -> float:
    return float(1 - np.mean(np.square(target - predicted)) / (target.var() or np.inf)) * bool(np.ptp(target))


def known_before(store: Store, rows: Indices, *more: np.ndarray) -> Inputs:
    """These rows' features and `data.adjust_for`, and `more` columns."""
    encoded = [store.state] if store.adjustments is None else [store.adjustments, store.state]

    def inputs(places: Indices) -> np.ndarray:
        known = np.hstack([array[rows[places]] for array in encoded])[:, :_MOST_INPUTS]
        return np.column_stack([known, *(column[places] for column in more)])

    return inputs
