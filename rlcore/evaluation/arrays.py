"""Flat arrays that hold many episodes, one after another."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]


def running_sums(values: Floats, step: Indices) -> Floats:
    """Each row's sum from its episode's first row. Finite values only."""
    totals = np.cumsum(values)
    first = np.arange(len(values)) - step
    return totals - (totals - values)[first]


def weighted_mean(values: np.ndarray, weight: Floats) -> Floats:
    """Over the first axis."""
    return (values.T * weight).T.mean(0) / weight.mean()


def weighted_variance(values: np.ndarray, weight: Floats) -> Floats:
    return weighted_mean(np.square(values - weighted_mean(values, weight)), weight)


def standardised(values: np.ndarray, like: np.ndarray) -> NDArray[np.float32]:
    """Columns in standard deviations from their mean, up to 4. Both are those of `like`."""
    spread = like.std(0)
    return ((values - like.mean(0)) / np.where(spread > 1e-9, spread, np.inf)).clip(-4, 4).astype(np.float32)


def quotient(totals: np.ndarray, counts: np.ndarray) -> Floats:
    """Where the counts are 0, so are the totals and the result."""
    return totals / np.where(counts > 0, counts, 1)


def means_by(kind: Indices, values: np.ndarray, weight: Floats) -> Floats:
    """The weighted mean of each kind's values; 0 for a kind with no rows."""
    return quotient(np.bincount(kind, weight * values), np.bincount(kind, weight))


def pieces(rows: Indices, at_once: int = 2048) -> Iterator[Indices]:
    return filter(len, np.array_split(rows, 1 + len(rows) // at_once))
