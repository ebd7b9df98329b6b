"""Whether the actions still do what the run learned.

A contrast is the policy's advantage over a uniform choice, in all rows or in those where it takes one action, or its
advantage over one action. Its doubly robust score in a row takes the policy's own Q-values as the model:

    modelled + weights * delta,    delta = r + gamma V(s') - Q(s, a)

The second term's mean is the model's error. The run measured that on held-out rows, and it stays so while nothing
changes, however wrong the model is. What follows a step is valued as the run did, so no horizon is needed.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from rlcore.data import flags
from rlcore.evaluation.arrays import Floats, Mask, means_by, quotient, weighted_mean
from rlcore.evaluation.result import Estimate
from rlcore.evaluation.scores import Scores, effective_size, reweighted
from rlcore.evaluation.verdict.intervals import interval
from rlcore.monitoring.choices import Choices
from rlcore.monitoring.result import MonitorFinding

LOOKS = 26  # the intervals of so many looks all hold at once, 95% of the time
FEWEST_EXPLORED = 30  # rows that took a contrast's other choice
_LEAST_FOLLOWED = 0.25  # of a period's unfinished steps, the share whose next row is logged
_LARGEST_SEASON = 4.0  # as a factor on the rewards
# A fall counts beyond these shares of the advantage, of what the inputs have moved it by, and of a reward's size.
_OF_THE_ADVANTAGE, _OF_ITS_MOVE, _OF_A_REWARD = 0.1, 0.5, 0.01
_UNMEASURED_ERROR = 0.25  # of the advantage, for a run that could not measure its own
_NOTEWORTHY_LEVEL = 0.1  # of a reward's size


class Contrast(NamedTuple):
    """Its means over some rows."""

    modelled: float
    error: float  # of the model
    variance: float  # of that estimate


class Effects:
    def __init__(self, choices: Choices) -> None:
        self._choices, answers, store = choices, choices.answers, choices.store
        assert store.propensity is not None
        self.weight = _weights_of_transitions(choices)
        self._size = float(weighted_mean(np.abs(choices.reward), self.weight + 1e-300))
        labels = [store.codec.labels[item] for item in choices.tested]
        self.names = ["", *(f"taking {label}" for label in labels), *(f"against {label}" for label in labels)]
        self._labels = ["", *labels, *labels]

        propensity = store.propensity[choices.rows, None].astype(float)
        own, uniform = answers.probability[:, :1], answers.candidates[:, :1] / answers.choosable[:, None]
        is_new = np.array(choices.tested, int) >= len(choices.model.known_labels)
        is_allowed = [store.actions.allows(choices.rows, np.full(len(own), item)) for item in choices.tested]
        is_offered = np.where(is_new, np.reshape(is_allowed, (-1, len(own))).T, answers.candidates[:, 1:] > 0)
        is_taken = choices.items[:, None] == choices.tested
        subsets = np.column_stack([np.ones(len(own)), answers.probability[:, 1:]])
        over_uniform = (answers.v - answers.mean_q)[:, None]
        self._modelled = np.hstack([subsets * over_uniform, is_offered * (answers.v[:, None] - answers.q[:, 1:])])
        self._weights = np.hstack([subsets * (own - uniform), is_offered * (own - is_taken)]) / propensity
        self._is_learned = ~np.concatenate([[False], is_new, is_new])

        self._predicted_reward = answers.q[:, 0] - choices.later
        self._deltas = [self._centred(reward - self._predicted_reward) for reward in self._rewards_without_season()]

    def _rewards_without_season(self) -> Iterator[Floats]:
        """A season may add to all rewards, which centring takes out, or multiply them. Either must explain a change."""
        reward, period = self._choices.reward, self._choices.periods.index
        yield reward
        if abs(weighted_mean(reward, self.weight + 1e-300)) > self._size / 2:
            found, predicted = (means_by(period, values, self.weight) for values in (reward, self._predicted_reward))
            factor = np.divide(found, predicted, out=np.ones(len(found)), where=predicted != 0)
            yield reward / factor.clip(1 / _LARGEST_SEASON, _LARGEST_SEASON)[period]

    def _centred(self, values: Floats) -> Floats:
        period = self._choices.periods.index
        return values - means_by(period, values, self.weight)[period]

    def contrasts(self, rows: Mask, season: int = 0) -> dict[str, Contrast]:
        """Those for which these rows explored enough, by name."""
        rows = rows & (self.weight > 0)
        if not rows.any():
            return {}
        share = self.weight[rows] / self.weight[rows].sum()
        errors = self._weights[rows] * self._deltas[season][rows, None]
        means = share @ errors
        found = zip(share @ self._modelled[rows], means, np.square(share) @ np.square(errors - means), strict=True)
        is_explored = (self._weights[rows] < 0).sum(0) >= FEWEST_EXPLORED
        return {
            name: Contrast(*parts) for name, parts, kept in zip(self.names, found, is_explored, strict=True) if kept
        }

    def level(self, rows: Mask) -> float:
        """By how much the rewards exceed what the policy's values predict."""
        return float(weighted_mean((self._choices.reward - self._predicted_reward)[rows], self.weight[rows] + 1e-300))

    def _scores(self, name: str, rows: Mask, season: int = 0) -> Scores:
        rows, at = rows & (self.weight > 0), self.names.index(name)
        weight, weights, delta = self.weight[rows], self._weights[rows, at], self._deltas[season][rows]
        group = np.unique(self._choices.group[rows], return_inverse=True)[1]
        values = reweighted(self._modelled[rows, at] + weights * delta, weight)
        size = min(effective_size(np.abs(weight * weights)), group.max() + 1)
        return Scores(values, group, weights * weight / weight.mean(), delta, size)

    def advantage(self, rows: Mask, learned: dict[str, Contrast]) -> tuple[Estimate | None, float | None]:
        """Over a uniform choice: as it is in these rows, and as the run would expect it."""
        if not (now := self.contrasts(rows).get("")):
            return None, None
        return interval(self._scores("", rows)), float(now.modelled + (learned[""].error if "" in learned else 0))

    @property
    def _comparisons(self) -> int:
        """Each is one-sided."""
        return LOOKS * len(self.names) * len(self._choices.windows(self.weight > 0)) // 2

    def detectable_loss(self, learned: dict[str, Contrast]) -> float | None:
        if not (now := self.contrasts(self.weight > 0).get("")):
            return None
        before = _pooled(learned.get(""), None, now)
        errors = ndtri(1 - 0.025 / self._comparisons) + ndtri(0.8)
        return float(errors * np.sqrt(now.variance + before.variance) + self._tolerance(now, before))

    def lack_of_power(self, detectable_loss: float, learned: dict[str, Contrast]) -> Iterator[MonitorFinding]:
        expected = self.advantage(self.weight > 0, learned)[1]
        if expected is not None and detectable_loss > expected:
            message = (
                f"These logs could miss even the loss of the policy's whole advantage, {expected:.2g} for each "
                "decision. Give it longer logs, or explore more."
            )
            yield MonitorFinding("not_checked", message)

    def _tolerance(self, now: Contrast, before: Contrast) -> float:
        allowances = (
            _OF_THE_ADVANTAGE * abs(now.modelled + before.error),
            _OF_ITS_MOVE * abs(now.modelled - before.modelled),
        )
        return sum(allowances) + _OF_A_REWARD * self._size

    def _falls(self, rows: Mask, season: int, learned: dict[str, Contrast]) -> dict[str, tuple[float, float]]:
        """The contrasts that have clearly fallen in these latest rows: what was expected, and what was found."""
        earlier, found = self.contrasts(~rows, season), {}
        for name, now in self.contrasts(rows, season).items():
            before = _pooled(learned.get(name), earlier.get(name), now)
            least = now.modelled + before.error - self._tolerance(now, before)
            if self._is_learned[self.names.index(name)] and now.modelled + now.error + now.variance**0.5 < least:
                scores = replace(self._scores(name, rows, season), possible_bias=before.variance**0.5)
                if interval(scores, comparisons=self._comparisons).high < least:
                    found[name] = now.modelled + before.error, now.modelled + now.error
        return found

    def findings(self, learned: dict[str, Contrast], usual_level: float | None) -> Iterator[MonitorFinding]:
        windows = self._choices.windows(self.weight > 0)
        for rows in windows:
            falls = self._falls(rows, 0, learned)
            if falls and len(self._deltas) > 1:
                falls = {name: falls[name] for name in self._falls(rows, 1, learned) if name in falls}
            if falls:
                name = max(falls, key=lambda name: np.subtract(*falls[name]) / np.abs(falls[name]).sum())
                yield MonitorFinding("effect_changed", self._describe(name, rows, *falls[name]), is_alarm=True)
                return
        if usual_level is not None and windows:
            yield from self._season(windows[0], usual_level)

    def _describe(self, name: str, rows: Mask, expected: float, found: float) -> str:
        label = self._labels[self.names.index(name)]
        contrast = {
            "": f"the policy's choices gain {found:.3g} over uniform ones",
            "taking": f"where the policy takes {label!r}, that gains {found:.3g} over a uniform choice",
            "against": f"the policy's choices gain {found:.3g} over {label!r}",
        }[name.partition(" ")[0]]
        return (
            f"{self._choices.since(rows)}, the actions no longer do what the run learned: {contrast}, as a mean over "
            f"all decisions, where {expected:.3g} was expected. Train again with these logs and a short "
            "data.half_life, and judge the new run against this one."
        )

    def _season(self, rows: Mask, usual_level: float) -> Iterator[MonitorFinding]:
        change, used = self.level(rows) - usual_level, rows & (self.weight > 0)
        if abs(change) > _NOTEWORTHY_LEVEL * self._size + 4 * self._deltas[0][used].std() / np.sqrt(used.sum()):
            message = (
                f"{self._choices.since(rows)}, a decision earns about {abs(change):.3g} "
                f"{'more' if change > 0 else 'less'} than the run expects. No action has clearly moved apart from the "
                "others, so it may be a season."
            )
            yield MonitorFinding("level_changed", message)

    def better_actions(self) -> Iterator[tuple[int, Mask]]:
        """Each tested item that is clearly a better next step than the policy's own, with the rows that show it."""
        windows = [(rows, self.contrasts(rows)) for rows in self._choices.windows(self.weight > 0)]
        is_limited = self._choices.model.chooser.config.is_constrained
        for item, name in zip(self._choices.tested, self.names[1 + len(self._choices.tested) :], strict=True):
            for rows, contrasts in windows:
                now = contrasts.get(name)
                # Under limits, the run may have known it to be better, or not know what it costs.
                if not now or now.modelled + now.error >= 0 or (is_limited and now.modelled <= 0):
                    continue
                if interval(self._scores(name, rows), comparisons=self._comparisons).high < -_OF_A_REWARD * self._size:
                    yield item, rows
                    break


def _pooled(learned: Contrast | None, earlier: Contrast | None, now: Contrast) -> Contrast:
    """The run's own measurement and that of any earlier periods, by their precision."""
    learned = learned or Contrast(now.modelled, 0.0, (_UNMEASURED_ERROR * now.modelled) ** 2)
    if not earlier:
        return learned
    share = learned.variance / (learned.variance + earlier.variance or 1)
    modelled, error = (ours + share * (theirs - ours) for ours, theirs in zip(learned[:2], earlier[:2], strict=True))
    return Contrast(modelled, error, (1 - share) * learned.variance)


def _weights_of_transitions(choices: Choices) -> Floats:
    """Near the logs' end, steps that ended their episode are seen and the others are not. These make up for that."""
    store, marks = choices.store, choices.store.flags[choices.rows]
    cell = choices.rows - store.episode_start[choices.episode] if store.time is None else choices.periods.index
    is_known = choices.is_finished & ~flags.has(marks, flags.UNDECIDED)
    goes_on = is_known & ~flags.has(marks, flags.TERMINAL)
    is_transition = is_known & flags.has(marks, flags.TRAINED)
    followed = 1 - quotient(np.bincount(cell, goes_on & ~is_transition), np.bincount(cell, goes_on))[cell]
    is_used = is_transition & (followed >= _LEAST_FOLLOWED)
    return choices.weight * is_used / np.where(goes_on & is_used, followed, 1)
