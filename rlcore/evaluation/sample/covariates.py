"""All that was known before each decision, whether or not the policy sees it. The verdict's models see it all."""

from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rlcore.batch import Layout
from rlcore.data.features.history import earlier_rows, fading_means
from rlcore.data.store.coverage import episode_ids
from rlcore.data.store.store import Store
from rlcore.evaluation.arrays import Indices, standardised
from rlcore.evaluation.sample.episodes import Episodes

_EARLIER_ROWS, _MEMORIES = 3, (0.6, 0.85)
_STEPS_TO_FILL_THE_HISTORY = 1 / (1 - max(_MEMORIES))
_ACTION_TRAITS = 6  # the commonest actions, or an item's first numbers


class Covariates:
    """The clock, the episode's earlier actions and rewards, the features, and `data.adjust_for`.

    Args:
        like: Those of other episodes, whose columns and scales these take, so that one model can read both.
    """

    def __init__(self, store: Store, logged: Episodes, like: "Covariates | None" = None) -> None:
        self.store, self.logged, self._like = store, logged, like
        self.items = store.actions.logged_items(logged.rows)
        self._encoded = [(store.state, store.codec.encoder.layout)]
        if store.description.adjustment_encoder and store.adjustments is not None:
            self._encoded.append((store.adjustments, store.description.adjustment_encoder.layout))

    @cached_property
    def feature_numbers(self) -> slice:
        """The columns that hold the numbers among the features and `data.adjust_for`."""
        first = self.summaries.shape[1] + self._recent(np.arange(1)).shape[1]
        return slice(first, first + sum(layout.numbers for _, layout in self._encoded))

    @cached_property
    def history_columns(self) -> slice:
        return slice(self._clock.shape[1], self.feature_numbers.start)

    @cached_property
    def layout(self) -> Layout:
        vocabularies = tuple(count for _, layout in self._encoded for count in layout.vocabularies)
        lengths = tuple(length for _, layout in self._encoded for length in layout.lengths)
        return Layout(self.feature_numbers.stop, vocabularies, lengths=lengths)

    @cached_property
    def id_columns(self) -> list[int]:
        return [self.layout.numbers + column - self._encoded[0][1].numbers for column in episode_ids(self.store)]

    def __call__(self, rows: Indices, with_clock: bool = True) -> Tensor:
        """[rows, width]"""
        parts = [(array[self.logged.rows[rows]], layout.numbers) for array, layout in self._encoded]
        numbers = [states[:, :count] for states, count in parts]
        labels = [states[:, count:] for states, count in parts]
        inputs = np.hstack([self.summaries[rows], self._recent(rows), *numbers, *labels])
        inputs[:, : self._clock.shape[1]] *= with_clock
        return torch.from_numpy(inputs)

    def stationary(self, rows: Indices) -> Tensor:
        """As if every row lay in the middle of a long episode. In short ones, the history would give away the step."""
        inputs = self(rows, with_clock=False)
        if self.logged.step.max() < _STEPS_TO_FILL_THE_HISTORY:
            inputs[:, self.history_columns] = 0
        return inputs

    @cached_property
    def summaries(self) -> NDArray[np.float32]:
        """The first columns: the clock, and exponential moving averages of the episode's earlier rows."""
        return np.hstack([self._clock, standardised(self._averages(), self._reference._averages())])

    def history(self, rows: Indices) -> NDArray[np.float32]:
        """All that is told of the episode's earlier rows; 0 before its start."""
        return np.hstack([self.summaries[rows, self._clock.shape[1] :], self._recent(rows)])

    @cached_property
    def time_left(self) -> NDArray[np.float32]:
        """Where these episodes have a limit, the discounted time to it, centred, and whether a row is the last."""
        columns = _time_left(self.logged, self.logged.limit)
        return columns - columns.mean(0)

    @property
    def _reference(self) -> "Covariates":
        return self._like or self

    def _recent(self, rows: Indices) -> NDArray[np.float32]:
        earlier = earlier_rows(rows, self.logged.step[rows], _EARLIER_ROWS)
        events = self._events[earlier] * (earlier >= 0)[:, :, None]
        return events.reshape(len(rows), _EARLIER_ROWS * self._events.shape[1])

    def _averages(self) -> np.ndarray:
        if not self._events.size:
            return self._events
        return np.hstack([fading_means(self._events, self.logged.step, memory) for memory in _MEMORIES])

    @cached_property
    def _events(self) -> NDArray[np.float32]:
        """[rows, E]: what later rows are told of each. There is none where episodes have one step."""
        if not self._reference.logged.step.any():
            return np.empty((len(self.logged), 0), np.float32)
        return standardised(self._raw_events(), self._reference._raw_events())

    def _raw_events(self) -> np.ndarray:
        """The action and the reward. Whatever the logging policy knew shows in how an action's propensity varies."""
        columns = [self._traits, self.logged.outcomes[:, :1]]
        if self._reference._propensity_residuals().std() > 0.01:
            columns.append(self._traits * self._propensity_residuals()[:, None])
        return np.hstack(columns)

    def _propensity_residuals(self) -> np.ndarray:
        """Each log propensity, less the mean of its action's."""
        if self.store.propensity is None:
            return np.zeros(len(self.logged))
        logs = np.log(self.store.propensity[self.logged.rows] * self.store.actions.offer_sizes(self.logged.rows))
        item = np.unique(self.items, return_inverse=True)[1]
        return logs - (np.bincount(item, logs) / np.bincount(item))[item]

    @cached_property
    def _traits(self) -> np.ndarray:
        """[rows, T], of the action taken."""
        actions, encoder = self.store.actions, self.store.codec.actions.encoder
        if actions.labels and (len(actions.labels) <= _ACTION_TRAITS or not encoder):
            commonest = np.argsort(-np.bincount(self._reference.items), kind="stable")[:_ACTION_TRAITS]
            return self.items[:, None] == commonest
        assert actions.features is not None and encoder
        return actions.features[self.items, : min(encoder.layout.numbers, _ACTION_TRAITS)]

    @cached_property
    def _clock(self) -> NDArray[np.float32]:
        """How far the episode has come, and how much of it is left."""
        logged, reference = self.logged, self._reference.logged
        if not reference.step.any():
            return np.empty((len(logged), 0), np.float32)
        elapsed = standardised(np.log1p(logged.clock[:, None]), np.log1p(reference.clock[:, None]))
        return np.hstack([elapsed, _time_left(logged, reference.limit)])


def _time_left(logged: Episodes, limit: int | None) -> NDArray[np.float32]:
    """[rows, 2], or [rows, 0] without a limit. Both columns are 0 where it is far off."""
    if not limit:
        return np.empty((len(logged), 0), np.float32)
    gamma, left = min(logged.discount.max(), 1 - 1e-9), np.maximum(limit - logged.clock, 1)
    return np.column_stack([3 * (1 - gamma**left) / (1 - gamma**limit) - 3, 2.0 * (left < 2)]).astype(np.float32)
