"""Logs stop before every episode ends. How far they can be followed, and each row's chance of having been logged.

Dividing by that chance keeps sums over episodes unbiased (Robins and Rotnitzky, 1992).
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from rlcore.evaluation.arrays import Floats, Indices, Mask, means_by, quotient, running_sums, weighted_mean
from rlcore.evaluation.sample.episodes import Episodes
from rlcore.evaluation.scores import effective_size
from rlcore.evaluation.thresholds import (
    FEWEST_STILL_LOGGED,
    LEAST_CHANCE_OF_BEING_LOGGED,
    LEAST_CHANCE_OF_STAYING,
    LONGEST_HORIZON,
)

_FEWEST_GAPS = 20  # from which an action's pace is told
_LONG_GAP = 0.995  # as a quantile
_STRAY_SHARE = 0.02  # of the truncations: with more that the end date does not explain, the horizon counts steps
_BY_ROW = ("rows", "step", "group", "outcomes", "discount", "terminal", "decided")


@dataclass(frozen=True)
class Calendar:
    """When each row was logged, in the units of `data.order`."""

    start: Floats  # of its episode
    gap: Floats  # to the next row; 0 where there is none
    item: Indices  # the action taken
    time_unit: float | None

    def __getitem__(self, rows: Mask) -> "Calendar":
        return Calendar(self.start[rows], self.gap[rows], self.item[rows], self.time_unit)


@dataclass(frozen=True)
class Window:
    chance: Floats  # that each row was logged, given that it happened
    decided_chance: Floats  # that the logs show whether the episode went on after it
    clock: Floats  # the steps or time units since its episode began
    horizon: int | None  # on that clock
    is_timed: bool = False

    @property
    def holds(self) -> Mask:
        return self.clock <= (self.horizon or np.inf) - 1 + 1e-6


@dataclass(frozen=True)
class Uncut:
    """Episodes as far as they were logged. The fields are those of `Episodes`."""

    rows: Indices
    step: Indices
    group: Indices
    outcomes: Floats
    discount: Floats
    terminal: Mask
    decided: Mask
    weight: Floats
    calendar: Calendar | None = None
    is_serial: bool = False
    stay: Floats | None = None

    def __getitem__(self, rows: Mask) -> Self:
        """Episodes from their first rows on, with their groups numbered anew."""
        parts: dict[str, Any] = {name: getattr(self, name)[rows] for name in (*_BY_ROW, "weight")}
        parts["group"] = np.unique(parts["group"], return_inverse=True)[1]
        parts["stay"] = None if self.stay is None else self.stay[rows]
        return replace(self, **parts, calendar=self.calendar and self.calendar[rows])

    @cached_property
    def truncated(self) -> Mask:
        return np.append(self.step[1:] == 0, True) & ~self.terminal

    @cached_property
    def is_near_the_end_date(self) -> Mask:
        """So near that the next row may have come after it."""
        if not (self.calendar and self.calendar.gap.any()):
            return np.zeros(len(self.rows), bool)
        gap = self.calendar.gap
        time = self.calendar.start + running_sums(gap, self.step) - gap
        return time.max() - time < np.quantile(gap[gap > 0], _LONG_GAP) * (1 - 1e-3)

    def window(self, least: float | None = None) -> Window:
        """The horizon reaches as far as the chance of being logged is at `least` this; by default, as suits them."""
        step, weight = self.step, self.weight
        enough = FEWEST_STILL_LOGGED / effective_size(weight[step == 0])
        least = least or float(np.clip(enough, LEAST_CHANCE_OF_BEING_LOGGED, 0.5))
        if self.calendar and self.truncated.any():
            elapsed = running_sums(self.calendar.gap, step) - self.calendar.gap
            by_the_date = _cut_by_the_end_date(self, self.calendar.start + elapsed, self.calendar.gap)
            if by_the_date.any():
                return _by_date(self, self.calendar, elapsed, by_the_date, least)
        chance = _kaplan_meier(self)
        all_end = self.terminal[step == step.max()].all() and chance.min() >= least and len(chance) < LONGEST_HORIZON
        horizon = None if all_end else _steps_reached(chance, least)
        return Window(chance[step], means_by(step, self.decided, weight)[step], step.astype(float), horizon)

    def cut(self, window: Window | None = None) -> Episodes:
        """To the `window`; by default, to the longest horizon that enough of them can be followed to."""
        window, step, terminal = window or self.window(), self.step, self.terminal
        kept = window.holds
        has_next = np.append((step[1:] > 0) & kept[1:], False)
        survival = np.divide(window.chance, np.roll(window.chance, -1), out=np.zeros(len(step)), where=has_next)
        if self.stay is not None:  # the window's chances are those of the average row at each step
            stay = np.maximum(self.stay, LEAST_CHANCE_OF_STAYING)
            survival *= means_by(step, stay, self.weight * (self.decided & ~terminal))[step] / stay
        seen = survival + np.divide(terminal, window.decided_chance, out=np.zeros(len(step)), where=terminal)
        # Where the horizon is a time, a row that was not logged may or may not have come within it.
        unseen = np.zeros(len(step)) if window.is_timed else (1 - seen) * (step + 1 < (window.horizon or np.inf))
        return Episodes(
            **{name: getattr(self, name)[kept] for name in _BY_ROW},
            weight=self.weight[kept] / self.weight[step == 0].mean(),
            censored_discount=(survival * self.discount)[kept],
            survival=survival[kept],
            unseen=unseen[kept],
            clock=window.clock[kept],
            horizon=window.horizon,
            is_timed=window.is_timed,
            is_serial=self.is_serial,
            stay=None if self.stay is None else self.stay[kept],
        )

    def single_steps(self) -> Episodes:
        """Each row as an episode of its own."""
        zeros, ends = np.zeros(len(self.rows), np.int64), np.ones(len(self.rows), bool)
        return replace(self, step=zeros, discount=np.zeros(len(ends)), terminal=ends, decided=ends, calendar=None).cut()

    def share_going_on(self, window: Window) -> float:
        """Of the episodes, those that do not end within it."""
        ends = window.holds & self.terminal
        ended = self.weight[ends] / (window.chance * window.decided_chance)[ends]
        return float(1 - ended.sum() / self.weight[self.step == 0].sum())


def _kaplan_meier(logs: Uncut) -> Floats:
    """[steps]: the chance of still being logged, if truncation depends on the step alone (Kaplan and Meier, 1958)."""
    going_on = np.bincount(logs.step, logs.weight * (logs.decided & ~logs.terminal))
    stays = 1 - quotient(np.bincount(logs.step, logs.weight * (logs.truncated & logs.decided)), going_on)
    stays *= means_by(logs.step, logs.decided, logs.weight)
    return np.cumprod(np.append(1, stays[:-1]))


def _steps_reached(chance: Floats, least: float) -> int:
    return min(int((chance >= least).sum()), LONGEST_HORIZON)


def _cut_by_the_end_date(logs: Uncut, time: Floats, gap: Floats) -> Mask:
    """The last rows whose next one fell after the logs' end. With even gaps steps tell the same, so there are none."""
    gaps = gap[gap > 0]
    if not len(gaps) or gaps.std() <= 0.01 * gaps.mean():
        return np.zeros(len(gap), bool)
    silence = time.max() - time
    straddling_gap = np.square(gaps).sum() / gaps.sum()  # the mean of one that a given date falls into
    is_the_cause = np.median(silence[logs.truncated]) <= straddling_gap
    return logs.truncated & (~logs.decided | (is_the_cause & (silence <= gaps.max())))


def _by_date(logs: Uncut, calendar: Calendar, elapsed: Floats, by_the_date: Mask, least: float) -> Window:
    """Actions may change the time to the next decision, but not when their episode began.

    So a row's chance is the share of episodes that began early enough to show one so long after their start.
    """
    step, decided, weight, time = logs.step, logs.decided, logs.weight, calendar.start + elapsed
    # Where leavers are told by their silence, a row is followed only if the one before it came early enough.
    needed = elapsed if decided.all() else np.where(step > 0, np.roll(elapsed, 1), -np.inf)
    watched_for = time[decided].max(initial=time.min()) - calendar.start[step == 0]
    order = np.argsort(watched_for)
    watched_for = watched_for[order]
    watched_less = np.append(0, np.cumsum(weight[step == 0][order]))  # the weight of the episodes before each

    def watched_until(when: Floats) -> Floats:
        return 1 - watched_less[np.searchsorted(watched_for, when - 1e-6 * elapsed.max())] / watched_less[-1]

    in_time = watched_until(needed)
    decided_chance = np.maximum(watched_until(elapsed), least / 2) / np.maximum(in_time, least / 2)
    quantile = np.searchsorted(watched_less, (1 - least) * watched_less[-2], "right") - 1
    longest = max(float(watched_for[quantile]), 0)

    strays = replace(logs, terminal=logs.terminal | by_the_date, decided=np.ones(len(step), bool))
    by_step = _kaplan_meier(strays)
    chance = np.maximum(in_time * by_step[step], least / 2)
    if calendar.time_unit and weight[strays.truncated].sum() <= _STRAY_SHARE * weight[logs.truncated].sum():
        horizon = 1 + int(longest / calendar.time_unit + 1e-6)
        return Window(chance, decided_chance, elapsed / calendar.time_unit, horizon, is_timed=True)
    horizon = min(1 + int(longest / _slowest_pace(calendar, weight)), _steps_reached(by_step, least))
    return Window(chance, decided_chance, step.astype(float), horizon)


def _slowest_pace(calendar: Calendar, weight: Floats) -> float:
    """The longest mean gap after any action: the horizon must be one that every policy could be seen to reach."""
    has_gap = calendar.gap > 0
    item = np.unique(calendar.item[has_gap], return_inverse=True)[1]
    gap, weight = calendar.gap[has_gap], weight[has_gap]
    means = means_by(item, gap, weight)[np.bincount(item) >= _FEWEST_GAPS]
    return float(means.max(initial=float(weighted_mean(gap, weight))))
