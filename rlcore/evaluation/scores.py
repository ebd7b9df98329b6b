"""An estimate as the mean of one score for each episode. Differences of scores are paired estimates."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from rlcore.evaluation.arrays import Floats, Indices, weighted_mean
from rlcore.evaluation.thresholds import MOST_SERIAL_CORRELATION


@dataclass(frozen=True)
class Scores:
    """Their noise is, to first order, the sum over rows of `weights` times `residuals`."""

    values: Floats  # [episodes]; [rows] for the reward of a single step
    group: Indices  # of each score
    weights: Floats  # [rows]
    residuals: Floats  # [rows]
    size: float  # how many equally weighted episodes they count as
    # For errors that the scores themselves do not show. The bias has a sign, so that it cancels in like estimates.
    error_factor: float = 1.0
    possible_bias: float = 0.0
    is_serial: bool = False  # whether the groups are successive periods of a stream

    @property
    def mean(self) -> float:
        return float(self.values.mean())

    @property
    def standard_error(self) -> float:
        factor = self.error_factor * (serial_factor(self.values, self.group) if self.is_serial else 1)
        return float(np.hypot(factor * clustered_error(self.values, self.group), self.possible_bias))

    def __sub__(self, other: Self) -> Self:
        return replace(
            self,
            values=self.values - other.values,
            weights=self.weights - other.weights,
            size=min(self.size, other.size),
            error_factor=max(self.error_factor, other.error_factor),
            possible_bias=self.possible_bias - other.possible_bias,
        )


def reweighted(values: Floats, weight: Floats) -> Floats:
    """Scores whose plain mean is the weighted mean m of `values`: m + w (value - m), for weights that average 1.

    Each is its row's first-order influence on m, so their spread is the noise of the rows that were really seen.
    """
    return values + (weight / weight.mean() - 1) * (values - weighted_mean(values, weight))


def clustered_error(values: Floats, group: Indices) -> float:
    """The standard error of their mean, if only whole groups are independent (Liang and Zeger, 1986)."""
    totals = np.bincount(group, values - values.mean())
    return float(np.sqrt(np.square(totals).sum() * len(totals) / max(len(totals) - 1, 1)) / len(values))


def serial_factor(values: Floats, group: Indices) -> float:
    """By how much that error grows if each group resembles the one before it, as in an AR(1) process."""
    totals = np.bincount(group, values - values.mean())
    correlation = totals[1:] @ totals[:-1] / (totals @ totals or 1)
    correlation += (1 + 3 * correlation) / len(totals)  # a short series understates it (Kendall, 1954)
    correlation = np.clip(correlation, 0, MOST_SERIAL_CORRELATION)
    return float(np.sqrt((1 + correlation) / (1 - correlation)))


def z_score(values: Floats, group: Indices) -> float:
    """By how many standard errors their mean differs from 0, with its sign."""
    return float(values.mean() / (clustered_error(values, group) or np.inf))


def effective_size(weights: Floats, group: Indices | None = None) -> float:
    """How many equally weighted groups would be as informative (Kong, 1992)."""
    sizes = np.abs(weights) if group is None else np.bincount(group, np.abs(weights))
    return float(max(weights.sum(), 0) ** 2 / (np.square(sizes).sum() or 1))
