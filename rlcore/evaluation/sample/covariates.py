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
from rlcore.evaluation.arrays import Indices
from rlcore.evaluation.sample.episodes import Episodes

_EARLIER_ROWS, _MEMORIES = 3, (0.6, 0.85)
_ACTION_TRAITS = 6  # the commonest actions, or an item's first numbers


class Covariates:
    """The clock, the episode's earlier actions and rewards, the features, and `data.adjust_for`."""

    def __init__(self, store: Store, logged: Episodes) -> None:
        self.store, self.logged = store, logged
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
        return Layout(self.feature_numbers.stop, vocabularies)

    @cached_property
    def id_columns(self) -> list[int]:
        return [self.layout.numbers + column - self._encoded[0][1].numbers for column in episode_ids(self.store)]

    def __call__(self, rows: Indices, timeless: bool = False) -> Tensor:
        """[rows, width]. With `timeless`, every row is taken to lie in the middle of a long episode."""
        parts = [(array[self.logged.rows[rows]], layout.numbers) for array, layout in self._encoded]
        numbers = [states[:, :count] for states, count in parts]
        labels = [states[:, count:] for states, count in parts]
        inputs = np.hstack([self.summaries[rows], self._recent(rows), *numbers, *labels])
        inputs[:, : self._clock.shape[1]] *= not timeless
        return torch.from_numpy(inputs)

    @cached_property
    def summaries(self) -> NDArray[np.float32]:
        """The first columns: the clock, and fading means of the episode's earlier rows."""
        if not self.logged.step.any():
            return self._clock
        faded = np.hstack([fading_means(self._events, self.logged.step, memory) for memory in _MEMORIES])
        return np.hstack([self._clock, _standardised(faded)])

    def history(self, rows: Indices) -> NDArray[np.float32]:
        """All that is told of the episode's earlier rows; 0 before its start."""
        return np.hstack([self.summaries[rows, self._clock.shape[1] :], self._recent(rows)])

    def last_actions(self, rows: Indices) -> NDArray[np.float32]:
        """What was done in the row before; 0 at an episode's start."""
        return self._recent(rows)[:, : self._traits.shape[1]]

    def _recent(self, rows: Indices) -> NDArray[np.float32]:
        if not self.logged.step.any():
            return np.empty((len(rows), 0), np.float32)
        earlier = earlier_rows(rows, self.logged.step[rows], _EARLIER_ROWS)
        return (self._events[earlier] * (earlier >= 0)[:, :, None]).reshape(
            len(rows), _EARLIER_ROWS * self._events.shape[1]
        )

    @cached_property
    def _events(self) -> NDArray[np.float32]:
        """[rows, E], standardised: what was done, the reward, and what the propensity gives away."""
        return _standardised(np.column_stack([self._traits, self.logged.outcomes[:, 0], self._hints()]))

    def _hints(self) -> np.ndarray:
        """Whatever the logging policy knew shows in how its propensity for an action varies."""
        if self.store.propensity is None:
            return np.empty((len(self.logged), 0))
        logs = np.log(self.store.propensity[self.logged.rows] * self.store.actions.offer_sizes(self.logged.rows))
        item = np.unique(self.items, return_inverse=True)[1]
        surprise = logs - (np.bincount(item, logs) / np.bincount(item))[item]
        return self._traits * surprise[:, None] if surprise.std() > 0.01 else np.empty((len(logs), 0))

    @cached_property
    def _traits(self) -> np.ndarray:
        """[rows, T], of the action taken."""
        actions, encoder = self.store.actions, self.store.codec.actions.encoder
        if actions.labels and (len(actions.labels) <= _ACTION_TRAITS or not encoder):
            commonest = np.argsort(-np.bincount(self.items), kind="stable")[:_ACTION_TRAITS]
            return self.items[:, None] == commonest
        assert actions.features is not None and encoder
        return actions.features[self.items, : min(encoder.layout.numbers, _ACTION_TRAITS)]

    @cached_property
    def _clock(self) -> NDArray[np.float32]:
        """How far the episode has come and, where it has a limit, how much of it is left and whether none is."""
        logged = self.logged
        if not logged.step.any():
            return np.empty((len(logged), 0), np.float32)
        come = np.log1p(logged.clock)
        columns = [_standardised(come[:, None])]
        if logged.limit:
            gamma = min(logged.discount.max(), 1 - 1e-9)
            left = logged.limit - logged.clock
            columns += [3 * (1 - gamma**left) / (1 - gamma**logged.limit) - 3, 2.0 * (left < 2)]
        return np.column_stack(columns).astype(np.float32)


def _standardised(values: np.ndarray) -> NDArray[np.float32]:
    spread = values.std(0)
    return ((values - values.mean(0)) / np.where(spread > 1e-9, spread, np.inf)).clip(-4, 4).astype(np.float32)
