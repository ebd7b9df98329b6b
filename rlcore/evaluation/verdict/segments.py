"""The verdict's estimates within each segment of the episodes.

Each segment is judged as logs of its own. Pooled models would not do: their weights join the steps of all episodes that
pass through a state, whichever segment they began in, and the column need not be one that they see.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from rlcore.data import values
from rlcore.evaluation import thresholds
from rlcore.evaluation.arrays import Mask
from rlcore.evaluation.nuisance.estimation import Models
from rlcore.evaluation.result import Estimate, Segment
from rlcore.evaluation.sample.episodes import Episodes
from rlcore.evaluation.sample.loading import Sample
from rlcore.evaluation.sample.probabilities import ActionProbabilities
from rlcore.evaluation.verdict.diagnostics import Case, diagnose
from rlcore.evaluation.verdict.grouping import segments_of
from rlcore.evaluation.verdict.widening import (
    Diagnosis,
    Valuation,
    logged_valuation,
    policy_valuation,
    shown_lift,
    shown_value,
    value_of,
)

# A policy's probabilities in the rows of `Sample.episodes`, and its valuation over all of them.
Judged = tuple[ActionProbabilities, Valuation]


@dataclass(frozen=True)
class Segments:
    """Of `evaluation.segments`."""

    models: Models  # of all the episodes
    sample: Sample
    assume_unconfounded: bool

    def evaluate(self, policy: Judged, against: Judged | None = None) -> dict[str, dict[str, Segment]]:
        """By column, then by value. The lift is over the logged policy, or the one that it is judged `against`."""
        members = self._members()
        comparisons = sum(
            self._has_enough_groups(episodes) for column in members.values() for episodes in column.values()
        )
        return {
            column: {name: self._segment(episodes, policy, against, comparisons) for name, episodes in segments.items()}
            for column, segments in members.items()
        }

    def _members(self) -> dict[str, dict[str, Mask]]:
        """With a mark for each episode."""
        logged, store = self.sample.episodes, self.models.store
        if not store.description.segments:
            return {}
        table = store.logged_values(logged.rows[logged.first], store.description.segments)
        return {name: segments_of(values.whole(table[name]), logged.episode_weight) for name in table.column_names}

    def _has_enough_groups(self, is_member: Mask) -> bool:
        logged = self.sample.episodes
        return len(np.unique(logged.group[logged.first][is_member])) >= thresholds.FEWEST_GROUPS

    def _segment(self, is_member: Mask, policy: Judged, against: Judged | None, comparisons: int) -> Segment:
        episodes = self.sample.segment(is_member) if self._has_enough_groups(is_member) else None
        if episodes is None:
            return Segment(episodes=int(is_member.sum()))
        models = self.models.of(episodes)
        logged = _within(logged_valuation(models, 0), logged_valuation(self.models, 0), comparisons)
        ours = self._valuation(models, policy, comparisons)
        if against is None:
            lift = shown_lift(ours, logged)
        elif (self._rows_of(policy, episodes) != self._rows_of(against, episodes)).nnz:
            theirs = self._valuation(models, against, comparisons)
            lift = shown_lift(ours.without("same_as_logged"), theirs.without("same_as_logged"))
        else:
            lift = Estimate(0.0, 0.0, 0.0)
        return Segment(value_of(logged), shown_value(ours), lift, len(episodes.first))

    def _rows_of(self, policy: Judged, episodes: Episodes) -> ActionProbabilities:
        return policy[0][np.searchsorted(self.sample.episodes.rows, episodes.rows)]

    def _valuation(self, models: Models, policy: Judged, comparisons: int) -> Valuation:
        whole = policy[1]
        found = models.estimate(self._rows_of(policy, models.logged))[0]
        found = replace(found, possible=whole.possible)
        own = diagnose(Case(models, found, 0, self.assume_unconfounded))
        return _within(policy_valuation(found, _gravest([*whole.diagnoses, *own])), whole, comparisons)


def _within(part: Valuation, whole: Valuation, comparisons: int) -> Valuation:
    """A few episodes have not shown all that could happen in them, so the whole says what is possible, and how rare."""
    scores = [replace(scores, residuals=whole.scores[0].residuals) for scores in part.scores]
    return replace(part, scores=scores, possible=whole.possible, comparisons=comparisons)


def _gravest(diagnoses: Sequence[Diagnosis]) -> list[Diagnosis]:
    """One for each code, so that nothing widens an interval twice."""
    by_doubt = sorted(diagnoses, key=lambda diagnosis: diagnosis.doubt)
    return list({diagnosis.code: diagnosis for diagnosis in by_doubt}.values())
