"""The one routine by which each judged row gets a model that never saw it (Chernozhukov et al., 2018)."""

from collections.abc import Callable
from functools import cache, cached_property, partial
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from rlcore.data.store.store import Store
from rlcore.data.store.transitions import Transitions
from rlcore.evaluation.arrays import Indices
from rlcore.evaluation.sample.covariates import Covariates
from rlcore.evaluation.sample.episodes import Episodes
from rlcore.evaluation.sample.loading import load_sample, rows_within

Fitted = TypeVar("Fitted")
_MOST_ROWS_IN_A_FIT, _MOST_VALUES_IN_A_FIT = 100_000, 2**24


class Fold(NamedTuple, Generic[Fitted]):
    own: Indices  # the rows for which the model predicts
    model: Fitted


def split_groups(logged: Episodes, folds: int) -> list[tuple[Indices, Indices]]:
    """Each fold's own rows, and those of the other folds."""
    fold = logged.group % folds
    return [(np.flatnonzero(fold == at), np.flatnonzero(fold != at)) for at in np.unique(fold)]


class CrossFitting:
    """Models of the `logged` episodes are fitted on the `training` episodes, or without those on two folds."""

    def __init__(self, store: Store, logged: Episodes, training: "CrossFitting | None" = None) -> None:
        self._training = training if training and training.can_stand_for(logged) else None
        self.covariates: Covariates = Covariates(store, logged, self._training.covariates if self._training else None)
        self._fitted: dict[Callable, Callable[[], Any]] = {}

    def can_stand_for(self, other: Episodes) -> bool:
        """Whether these episodes give the same covariates as the `other`, and as many rows as one of its folds."""
        logged = self.covariates.logged
        is_alike = logged.is_sequential == other.is_sequential and logged.is_timed == other.is_timed
        return is_alike and len(logged) >= min(len(other), _MOST_ROWS_IN_A_FIT) / 2

    def folds(self, fit: Callable[[Covariates, Indices], Fitted]) -> list[Fold[Fitted]]:
        """`fit(covariates, rows)` returns a model of those rows, which are whole episodes."""
        logged = self.covariates.logged
        if self._training:
            return [Fold(np.arange(len(logged)), self._training._fit_once(fit))]
        return [Fold(own, self._fit(fit, others)) for own, others in split_groups(logged, 2)]

    def fit_on_all(self, fit: Callable[[Covariates, Indices], Fitted]) -> Fitted:
        return self._fit(fit, np.arange(len(self.covariates.logged)))

    def expect(self, fit: Callable[[Covariates, Indices], Fitted], result: Callable[[], Fitted]) -> None:
        """`result` gives what `fit_on_all(fit)` would. It is called when that is first needed."""
        self._fitted.setdefault(fit, cache(result))

    def _fit_once(self, fit: Callable[[Covariates, Indices], Fitted]) -> Fitted:
        self.expect(fit, partial(self.fit_on_all, fit))
        return self._fitted[fit]()

    def _fit(self, fit: Callable[[Covariates, Indices], Fitted], rows: Indices) -> Fitted:
        most = min(_MOST_ROWS_IN_A_FIT, _MOST_VALUES_IN_A_FIT // self.covariates.layout.width)
        return fit(self.covariates, rows[:most])


class TrainingSplit:
    """The training rows' models. Each is fitted on first use, and then serves the validation and test splits alike."""

    def __init__(self, transitions: Transitions, memory_limit: int) -> None:
        self.transitions, self.memory_limit = transitions, memory_limit

    @cached_property
    def models(self) -> tuple[CrossFitting | None, CrossFitting | None]:
        """Those of whole episodes, and those of single steps."""
        store = self.transitions.store
        most_rows = min(_MOST_ROWS_IN_A_FIT, rows_within(store, self.memory_limit))
        sample = load_sample(store, "train", self.transitions.discounting, most_rows)
        if not sample:
            return None, None
        episodes = CrossFitting(store, sample.episodes)
        return episodes, CrossFitting(store, sample.steps) if sample.steps is not sample.episodes else episodes
