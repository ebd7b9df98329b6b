"""A quick model of the reward: a ridge regression, then boosted trees on what that leaves."""

import numpy as np
from numpy.typing import NDArray

from rlcore.inspection.variables import CELLS, Floats, Indices, Variable

Mask = NDArray[np.bool_]
_ROUNDS, _PATIENCE, _DEPTH, _RATE = 60, 4, 5, 0.5
_PRIOR_ROWS = 5  # that a cell's mean is shrunk by


def predictions(inputs: list[Variable], target: Floats, is_fitted: Mask) -> Floats:
    """For every row, by a model of those in `is_fitted`. The others only say when to stop."""
    predicted = _ridge(inputs, target, is_fitted)
    cells = np.stack([variable.cell for variable in inputs])
    fitted_cells = cells[:, is_fitted] + CELLS * np.arange(len(inputs))[:, None]
    best, least, stale = predicted, np.square(target - predicted)[~is_fitted].sum(), 0
    for _ in range(_ROUNDS):
        errors = (target - predicted)[is_fitted]
        leaf = np.zeros(len(target), np.int64)
        for depth in range(_DEPTH):
            column, threshold = _best_split(fitted_cells, leaf[is_fitted], 2**depth, errors)
            leaf = 2 * leaf + (cells[column] > threshold)
        predicted = predicted + _RATE * cell_means(leaf[is_fitted], errors, 2**_DEPTH)[leaf]
        loss = np.square(target - predicted)[~is_fitted].sum()
        stale = 0 if loss < 0.999 * least else stale + 1
        if loss < least:
            best, least = predicted, loss
        if stale == _PATIENCE:
            break
    return best


def cell_means(cell: Indices, target: Floats, cells: int) -> Floats:
    return np.bincount(cell, target, cells) / (np.bincount(cell, minlength=cells) + _PRIOR_ROWS)


def _ridge(inputs: list[Variable], target: Floats, is_fitted: Mask) -> Floats:
    columns = [np.nan_to_num(variable.numbers) for variable in inputs if variable.numbers is not None]
    design = np.column_stack([np.ones(len(target)), *columns])
    fitted = design[is_fitted]
    return design @ np.linalg.solve(fitted.T @ fitted + np.eye(design.shape[1]), fitted.T @ target[is_fitted])


def _best_split(cells: Indices, leaf: Indices, leaves: int, errors: Floats) -> tuple[int, int]:
    """The one column and threshold that best split all the leaves: the trees are oblivious, as CatBoost's are."""
    shape = (leaves, len(cells), CELLS)
    places = (cells + leaf * (len(cells) * CELLS)).ravel()
    sums = np.bincount(places, np.tile(errors, len(cells)), np.prod(shape)).reshape(shape).cumsum(2)
    sizes = np.bincount(places, minlength=np.prod(shape)).reshape(shape).cumsum(2)
    below = sums**2 / (sizes + _PRIOR_ROWS)
    above = (sums[..., -1:] - sums) ** 2 / (sizes[..., -1:] - sizes + _PRIOR_ROWS)
    return divmod(int((below + above).sum(0).argmax()), CELLS)
