"""Logs whose (state, action) pairs recur, and whether counting them loses anything."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from rlcore.data.hashing import hash_matrix, mix
from rlcore.data.store.coverage import state_keys
from rlcore.evaluation.arrays import Floats, Indices, Mask, means_by
from rlcore.evaluation.sample.covariates import Covariates
from rlcore.evaluation.sample.episodes import Episodes
from rlcore.evaluation.thresholds import STATE_ERRORS

_MOST_SINGLETONS = 0.03  # of the rows
_FEW_PAIRS, _MANY_VISITS = 16, 25
_MOST_TESTED_ROWS = 200_000


@dataclass(frozen=True)
class Pairs:
    """States and pairs, numbered from 0."""

    state: Indices  # of each row
    pair: Indices  # of each row
    state_row: Indices  # a row of each state
    pair_row: Indices  # a row of each pair

    @classmethod
    def of(cls, keys: np.ndarray, items: Indices) -> Self:
        _, state_row, state = np.unique(keys, return_index=True, return_inverse=True)
        _, pair_row, pair = np.unique(state * (items.max() + 1) + items, return_index=True, return_inverse=True)
        return cls(state, pair, state_row, pair_row)

    @cached_property
    def pair_state(self) -> Indices:
        return self.state[self.pair_row]

    @property
    def repeat(self) -> bool:
        return bool((np.bincount(self.pair) == 1).sum() <= _MOST_SINGLETONS * len(self.pair))

    def sums(self, values: np.ndarray) -> Floats:
        """By pair, of [rows] or [rows, K]."""
        if values.ndim == 2:
            return np.column_stack([self.sums(column) for column in values.T])
        return np.bincount(self.pair, values, len(self.pair_row)).astype(np.float64)

    def state_sums(self, by_pair: Floats) -> Floats:
        return np.bincount(self.pair_state, by_pair, len(self.state_row)).astype(np.float64)


@dataclass(frozen=True)
class Recurrence:
    pairs: Pairs
    timed_out: Mask  # the rows at a time limit
    has_step: bool  # whether the step's number is part of the state


def recurrence(covariates: Covariates, cohort: Indices | None) -> Recurrence | None:
    """None where counts cannot stand for the logs. Each `cohort` of rows has a policy, and so states, of its own."""
    store, logged, items = covariates.store, covariates.logged, covariates.items
    if not store.codec.labels or logged.is_timed:
        return None
    keys = state_keys(store, logged.rows)
    if store.adjustments is not None:
        keys = mix(keys) + hash_matrix(store.adjustments[logged.rows])
    pairs = Pairs.of(keys if cohort is None else mix(keys) + cohort.astype(np.uint64), items)
    if not logged.step.any():  # a single step needs no chain of exact values, only a steady prediction
        is_dense = len(pairs.pair_row) <= max(_FEW_PAIRS, len(logged) / _MANY_VISITS)
        return Recurrence(pairs, np.zeros(len(logged), bool), False) if is_dense else None

    # With one label for a state, no other model could generalise further.
    layout = store.codec.encoder.layout
    is_one_label = layout.width == len(layout.vocabularies) == 1 and store.adjustments is None
    if not (is_one_label or pairs.repeat):
        return None
    timed_out = _timed_out(logged, pairs.pair)
    has_step = _step_matters(logged, pairs.pair, timed_out)
    if has_step:
        pairs = Pairs.of(pairs.state * len(logged) + logged.step, items)
    if (has_step and not pairs.repeat) or _history_matters(covariates, pairs.pair, timed_out):
        return None
    return Recurrence(pairs, timed_out, has_step)


def _timed_out(logged: Episodes, pair: Indices) -> Mask:
    """The last step, if every episode ends there and its pairs do not explain that."""
    last, known = logged.step == logged.step.max(), logged.decided
    all_end = not logged.discount[last & known].any()
    return last & (all_end and _explains(last[known, None], logged.discount[known], pair[known], logged.weight[known]))


def _step_matters(logged: Episodes, pair: Indices, timed_out: Mask) -> bool:
    """Users seldom list the step's number, yet a campaign pays only at its third offer."""
    stage = np.where(logged.step == logged.step.max(), 0, 1 + np.ceil(np.log2(1 + logged.step)))
    return _changes_what_follows(stage[:, None] == np.unique(stage), logged, pair, timed_out)


def _history_matters(covariates: Covariates, pair: Indices, timed_out: Mask) -> bool:
    rows = np.arange(min(len(pair), _MOST_TESTED_ROWS))
    history, weight = covariates.history(rows), covariates.logged.weight[rows]
    within_pairs = np.column_stack([column - means_by(pair[rows], column, weight)[pair[rows]] for column in history.T])
    return _changes_what_follows(within_pairs, covariates.logged, pair, timed_out)


def _changes_what_follows(clues: np.ndarray, logged: Episodes, pair: Indices, timed_out: Mask) -> bool:
    """Whether a pair's outcomes, or its chance of ending, differ by any of the `clues` [first rows, C]."""
    rows = np.arange(len(clues))
    informative = rows[(logged.decided & ~timed_out)[rows]]
    if _explains(
        clues[informative],
        (logged.discount[informative] > 0).astype(float),
        pair[informative],
        logged.weight[informative],
    ):
        return True
    return any(_explains(clues, outcome[rows], pair[rows], logged.weight[rows]) for outcome in logged.outcomes.T)


def _explains(clues: np.ndarray, values: Floats, pair: Indices, weight: Floats) -> bool:
    """A score test, for each column of `clues`, of the values' distance from their pair's mean."""
    visits = np.maximum(np.bincount(pair), 1)
    errors = weight * (values - means_by(pair, values, weight)[pair])
    expected = (np.bincount(pair, errors**2) / visits)[pair]
    squares = clues.astype(np.float32) ** 2
    # Either variance alone is too small where events are rare: the one when none happens, the other when one does.
    variance = np.maximum(errors**2 @ squares, expected @ squares)
    rounding = 1e-6 * np.abs(values).sum()
    return bool((np.abs(errors @ clues) > STATE_ERRORS * np.sqrt(variance) + rounding).any())
