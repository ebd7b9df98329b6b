"""The calendar cut into periods, and tests of what changes from one to the next."""

from collections.abc import Sequence

import numpy as np
from scipy.special import chdtrc

from rlcore.inspection.decisions import Decisions, Rewards
from rlcore.inspection.variables import Floats, Indices

_MOST_PERIODS, _ROWS_IN_A_PERIOD = 12, 100
_CHANCE = 0.005  # that an effect which never changes is said to
_TESTED_ACTIONS = 4


class Periods:
    """Up to `count` spans of time with about as many rows each. Rows with the same time share one."""

    def __init__(self, time: Floats, count: int, weight: Floats | None = None) -> None:
        self.starts = np.unique(np.quantile(time, np.arange(count) / count, method="higher"))
        self.index: Indices = np.searchsorted(self.starts, time, "right") - 1  # of each row
        self.ends = np.array([time[self.index == at].max() for at in range(len(self))])
        self.weight = np.ones(len(time)) if weight is None else weight
        self.sizes = np.bincount(self.index, self.weight)

    def __len__(self) -> int:
        return len(self.starts)

    def means(self, values: np.ndarray) -> Floats:
        return np.bincount(self.index, self.weight * values) / self.sizes

    def centred(self, values: np.ndarray) -> Floats:
        """Less their period's mean, which takes out a season."""
        return values - self.means(values)[self.index]

    def variances(self, values: Floats, group: np.ndarray) -> Floats:
        """Of the means, clustered by group. A period that drew no rare outcome gets the variance of the others."""
        cells, cell = np.unique(np.unique(group, return_inverse=True)[1] * len(self) + self.index, return_inverse=True)
        deviations = self.weight * self.centred(values)
        by_group = np.bincount(cells % len(self), np.bincount(cell, deviations) ** 2)
        squares = np.maximum(by_group, np.bincount(self.index, deviations**2))  # a few long streams show too little
        return np.maximum(squares / self.sizes, squares.sum() / self.sizes.sum()) / self.sizes

    def levels(self, reward: Floats) -> list[Floats]:
        """What an effect may be proportional to without changing: 1, and the mean reward if rewards have one sign."""
        return [np.ones(len(self)), *[self.means(reward)] * bool(reward.min() * reward.max() >= 0)]

    def differ(self, values: Floats, group: np.ndarray, scales: Sequence[Floats], tests: int = 1) -> bool:
        """Whether the means are no multiple of any of the `scales`, by Cochran's (1954) Q."""
        means, variances = self.means(values), self.variances(values, group)
        errors = np.sqrt(variances) + 1e-6 * np.abs(values).max() + 1e-300

        def chance(scale: Floats) -> float:
            design = (scale / errors)[:, None]
            residuals = means / errors - design @ np.linalg.lstsq(design, means / errors)[0]
            return float(chdtrc(len(self) - 1, residuals @ residuals))

        return len(self) > 1 and max(map(chance, scales)) < _CHANCE / tests


def period_count(effective_rows: float) -> int:
    return int(np.clip(effective_rows // _ROWS_IN_A_PERIOD, 1, _MOST_PERIODS))


def beyond_the_step(values: Floats, step: Indices, weight: Floats) -> Floats:
    """Less their step's mean. Young episodes lie in late periods, and what an action does may depend on the step."""
    totals = np.bincount(step, weight)
    return values - (np.bincount(step, weight * values) / np.where(totals > 0, totals, 1))[step]


def spelt_time(moment: float, is_time: bool) -> str:
    if not is_time:
        return f"{moment:.15g}"
    return str(np.datetime64(int(moment), "s")).replace("T", " ").removesuffix(" 00:00:00")


def changed_action(
    time: Floats, step: Indices, group: np.ndarray, decisions: Decisions, rewards: Rewards
) -> str | None:
    """An action whose reward, beyond that of a uniform choice, differs over time. No change of logging moves that."""
    tested = range(1 if len(decisions.labels) == 2 else min(_TESTED_ACTIONS, len(decisions.labels)))
    propensity = decisions.propensity
    is_explored = (decisions.offered > 1) & (True if propensity is None else propensity < 1)
    for action in tested:
        rows = np.flatnonzero(is_explored & decisions.allowed[:, action])
        is_taken, offered, reward = decisions.action[rows] == action, decisions.offered[rows], rewards.amount[rows]
        if (count := period_count(min(is_taken.sum(), (~is_taken).sum()))) < 2:
            continue
        periods = Periods(time[rows], count)
        if propensity is None:
            share = periods.means(is_taken)[periods.index]
            chance = np.where(is_taken, share, (1 - share) / (offered - 1))
        else:
            chance = propensity[rows]
        gains = (is_taken - 1 / offered) / chance * periods.centred(reward)
        gains = gains.mean() + beyond_the_step(gains, step[rows], periods.weight)
        if periods.differ(gains, group[rows], periods.levels(reward), len(tested)):
            return decisions.labels[action]
    return None
