"""Whether the logged actions and propensities are those that the policy gives."""

from collections.abc import Iterator

import numpy as np

from rlcore.errors import listing, option
from rlcore.evaluation.arrays import Mask, weighted_mean
from rlcore.evaluation.scores import effective_size
from rlcore.monitoring.choices import Choices
from rlcore.monitoring.result import MonitorFinding

_ROUNDING = 0.0051  # of a propensity that is logged with two decimals
_MOST_SHARE, _MOST_ROWS = 0.005, 2  # that may differ, since runtimes break near ties differently
_ERRORS = 4.5
_MOST_NEW_ACTIONS = 64  # that a row's exploration is taken to be shared with, short of all of them


class Serving:
    """The server may have begun to explore new actions at any time, as by `Policy.with_actions`."""

    def __init__(self, choices: Choices) -> None:
        self._choices, self._epsilon = choices, choices.model.chooser.config.epsilon
        store, known = choices.store, len(choices.model.known_labels)
        self._new_labels = store.codec.labels[known:]
        self._is_new = (choices.items >= known) & bool(self._new_labels)
        self.differs = ~np.any([self._agrees(new) for new in self._counts_of_new_actions()], axis=0)

    def _counts_of_new_actions(self) -> set[int]:
        return {*range(min(len(self._new_labels), _MOST_NEW_ACTIONS)), len(self._new_labels)}

    def _agrees(self, new: int) -> Mask:
        choices, answers = self._choices, self._choices.answers
        explored = np.where(self._is_new, new > 0, answers.candidates[:, 0]) / (answers.choosable + new)
        expected = (1 - self._epsilon) * answers.probability[:, 0] + self._epsilon * explored
        if choices.store.propensity is None:
            return expected > 0
        return (expected > 0) & (np.abs(choices.store.propensity[choices.rows] - expected) <= _ROUNDING)

    def findings(self) -> Iterator[MonitorFinding]:
        choices = self._choices
        periods = [choices.periods.index == at for at in range(len(choices.periods))]
        remedy = (
            "Check that the server runs this run's policy on the features that are logged, and that these logs begin "
            f"after it went live. If it has another epsilon, pass {option('epsilon', '...')}. If it allows fewer "
            "actions, name their column in data.allowed_actions."
        )
        for fault in (self._other_answers, self._other_draws):
            if faulty := [rows for rows in (*periods, np.ones(len(choices.rows), bool)) if fault(rows)]:
                rows = np.any(faulty[:-1] or faulty, axis=0)  # the periods, unless only all of them together show it
                start, end = choices.span(rows)
                when = f"From {start} to {end}" if start else "In these logs"
                message = f"{when}, {fault(rows) or fault(faulty[0])}. {remedy}"
                yield MonitorFinding("serving_differs", message, is_alarm=True)
                return
        if self._is_new.any():
            message = (
                f"The server also explores {listing(self._new_labels)}, which the policy does not know. Train on "
                "these logs too, so that the next policy can choose that."
            )
            yield MonitorFinding("unknown_actions", message)

    def _other_answers(self, rows: Mask) -> str | None:
        count = self.differs[rows].sum()
        if count <= max(_MOST_SHARE * rows.sum(), _MOST_ROWS):
            return None
        return (
            f"{count / rows.sum():.1%} of the rows have an action or a propensity that the policy does not give there"
        )

    def _other_draws(self, rows: Mask) -> str | None:
        """The propensities may be right, and the actions not drawn by them."""
        answers, weight = self._choices.answers, self._choices.weight[rows]

        def expected(new: int) -> float:
            chances = (1 - self._epsilon) * answers.concentration + self._epsilon / (answers.choosable + new)
            return float(weighted_mean(chances[rows], weight))

        found = float(weighted_mean(answers.probability[rows, 0], weight))
        least, most = expected(len(self._new_labels)), expected(0)
        size = effective_size(weight)
        margin = _ERRORS * np.sqrt(max(least * (1 - least), 0) / size) + max(_MOST_SHARE, _MOST_ROWS / size)
        if least - margin <= found <= most + margin:
            return None
        return f"{found:.1%} of the actions are the policy's own choice, where its draws would give {most:.1%}"
