"""Whose choices are judged in each row of a store: one policy's, or those of the policy of the row's fold."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sparse

from rlcore.data.store.discounting import Discounting
from rlcore.data.store.store import Store
from rlcore.data.store.transitions import Transitions
from rlcore.evaluation.arrays import Indices
from rlcore.evaluation.sample.overlap import overlaps
from rlcore.evaluation.sample.probabilities import ActionProbabilities, network_probabilities
from rlcore.policy.chooser import Chooser
from rlcore.policy.model import PolicyModel


@dataclass(frozen=True)
class FoldPolicies:
    """The store is encoded by the policies' own codec, and begins its actions with their own."""

    store: Store
    models: Sequence[PolicyModel]
    episode_fold: Indices | None = None

    @property
    def fold(self) -> Indices | None:
        """Of each row."""
        lengths = np.diff(self.store.episode_start, append=len(self.store))
        return None if self.episode_fold is None else np.repeat(self.episode_fold, lengths)

    def probabilities(self, rows: Indices, change: Callable[[Chooser], Chooser] | None = None) -> ActionProbabilities:
        """With `change`, of what that makes of each policy."""
        transitions, fold = Transitions(self.store, Discounting(1)), self.fold

        def of(model: PolicyModel, rows: Indices) -> ActionProbabilities:
            chooser = change(model.chooser) if change else model.chooser
            return network_probabilities(chooser, transitions, rows, len(model.codec.labels) or None)

        if fold is None:
            return of(self.models[0], rows)
        places = {at: np.flatnonzero(fold[rows] == at) for at in np.unique(fold[rows])}
        parts = [of(self.models[at], rows[place]) for at, place in places.items()]
        return sparse.vstack(parts, "csr")[np.argsort(np.concatenate(list(places.values())))]

    def has_seen(self, split: str) -> bool:
        """Whether a policy was trained on episodes that it would judge in this split."""

        def part(at: int) -> Store:
            if self.episode_fold is None:
                return self.store
            return self.store.resplit(np.where(self.episode_fold == at, self.store.episode_split.astype(int), -1))

        known = [(at, model.trained_on) for at, model in enumerate(self.models) if model.trained_on is not None]
        return any(overlaps(trained_on, part(at), split) for at, trained_on in known)
