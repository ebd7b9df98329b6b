"""Logged episodes as flat arrays, cut to one horizon."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch

from rlcore.data import flags
from rlcore.data.store.discounting import Discounting
from rlcore.data.store.store import Store
from rlcore.evaluation.arrays import Floats, Indices, Mask, means_by, running_sums, weighted_mean
from rlcore.evaluation.sample.censoring import Calendar, Window, observation_window
from rlcore.evaluation.sample.streams import has_streams, periods, stretch_length
from rlcore.evaluation.scores import effective_size
from rlcore.evaluation.thresholds import LEAST_CHANCE_IN_A_SEGMENT, MOST_UNSEEN_IN_A_SEGMENT, ROUNDING
from rlcore.functional.returns import reverse_scan


@dataclass(frozen=True)
class Episodes:
    """Decisions in episode order; arrays have one entry for each."""

    rows: Indices  # in the store
    step: Indices
    group: Indices  # numbered from 0
    weight: Floats  # how many episodes its own stands for, over the mean of that
    outcomes: Floats  # [rows, K]: the unboosted reward, then each metric
    discount: Floats  # to the next state, whether or not it was logged; 0 at a terminal row
    # The discount to the next row here, 0 where there is none, over the chance that such a row is still logged.
    censored_discount: Floats
    terminal: Mask
    survival: Floats  # the censored discount at gamma 1
    # 1 where what followed was not logged, and below 0 in the rows that stand in for those. Its mean is 0.
    unseen: Floats
    decided: Mask  # false where the logs cannot show whether the episode went on
    clock: Floats  # the step, or where `is_timed` the time units since the episode began
    horizon: int | None = None  # on that clock
    is_timed: bool = False
    is_serial: bool = False  # whether the episodes are stretches of a stream, and the groups its successive periods

    @classmethod
    def of(
        cls,
        rows: Indices,
        step: Indices,
        group: Indices,
        outcomes: Floats,
        discount: Floats,
        terminal: Mask,
        decided: Mask | None = None,
        calendar: Calendar | None = None,
        weight: Floats | None = None,
        is_serial: bool = False,
        window: Window | None = None,
    ) -> Self:
        """Cut to the `window`; by default, to the longest horizon that enough of them can be followed to."""
        decided = np.ones(len(step), bool) if decided is None else decided
        weight = np.ones(len(step)) if weight is None else weight / weight[step == 0].mean()
        window = window or observation_window(step, terminal, decided, weight, calendar)
        kept = window.holds
        has_next = np.append((step[1:] > 0) & kept[1:], False)
        stays = np.divide(np.roll(window.chance, -1), window.chance, out=np.ones(len(step)), where=has_next)
        seen = has_next / stays + np.divide(terminal, window.decided_chance, out=np.zeros(len(step)), where=terminal)
        # Where the horizon is a time, a row that was not logged may or may not have come within it.
        unseen = np.zeros(len(step)) if window.is_timed else (1 - seen) * (step + 1 < (window.horizon or np.inf))
        return cls(
            rows=rows[kept],
            step=step[kept],
            group=group[kept],
            weight=weight[kept],
            outcomes=outcomes[kept],
            discount=discount[kept],
            censored_discount=(has_next * discount / stays)[kept],
            terminal=terminal[kept],
            survival=(has_next / stays)[kept],
            unseen=unseen[kept],
            decided=decided[kept],
            clock=window.clock[kept],
            horizon=window.horizon,
            is_timed=window.is_timed,
            is_serial=is_serial,
        )

    @classmethod
    def of_single_steps(cls, rows: Indices, group: Indices, outcomes: Floats, weight: Floats, is_serial: bool) -> Self:
        step, discount, terminal = np.zeros(len(rows), np.int64), np.zeros(len(rows)), np.ones(len(rows), bool)
        return cls.of(rows, step, group, outcomes, discount, terminal, weight=weight, is_serial=is_serial)

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def undiscounted(self) -> Self:
        return replace(self, discount=np.where(self.terminal, 0.0, 1.0), censored_discount=self.survival)

    @cached_property
    def first(self) -> Indices:
        """Each episode's first row."""
        return np.flatnonzero(self.step == 0)

    @cached_property
    def last(self) -> Indices:
        return np.append(self.first[1:], len(self)) - 1

    @cached_property
    def episode_weight(self) -> Floats:
        return self.weight[self.first]

    @cached_property
    def groups(self) -> int:
        return int(self.group.max()) + 1

    @cached_property
    def effective_groups(self) -> float:
        """Fewer than the groups, where some stand for far more episodes than others."""
        by_group = means_by(self.group[self.first], self.episode_weight, np.ones(len(self.first)))
        return min(effective_size(by_group), effective_size(self.episode_weight))

    @cached_property
    def is_sequential(self) -> bool:
        return bool(self.censored_discount.any())

    @cached_property
    def cumulative_discount(self) -> Floats:
        """The discount from the episode's first row to each row."""
        logs = np.log(np.maximum(np.append(1, self.censored_discount[:-1]), 1e-300))
        return np.exp(running_sums(np.where(self.step == 0, 0, logs), self.step))

    @cached_property
    def returns(self) -> Floats:
        """What followed each row, [rows, K]."""
        factors = torch.from_numpy(self.censored_discount)[:, None].expand(self.outcomes.shape)
        return reverse_scan(torch.from_numpy(self.outcomes), factors).numpy()

    @cached_property
    def limit(self) -> int | None:
        """The horizon, or else a step at which too many episodes all end for that to be chance."""
        at_the_end = self.step == self.step.max()
        before = (self.step >= self.step.max() // 2) & ~at_the_end
        usual_chance = ((self.discount[before] == 0).sum() + 1) / (before.sum() + 2)
        is_time_limit = usual_chance ** at_the_end.sum() < 1e-3
        return self.horizon or (int(self.step.max()) + 1 if is_time_limit else None)

    @cached_property
    def bounds(self) -> Floats:
        """The least and greatest return that any policy could have, [2, K]."""
        gamma = float(self.discount.max())  # a policy may choose the shortest gaps
        unlimited = np.inf if gamma < 1 else 10 * (int(self.step.max()) + 1)
        steps = self.limit if self.limit and not self.is_timed else unlimited
        going_on = self.discount > 0
        most = [_greatest_return(outcome, going_on, gamma, steps) for outcome in self.outcomes.T]
        least = [-_greatest_return(-outcome, going_on, gamma, steps) for outcome in self.outcomes.T]
        log_discounts = np.log(np.where(self.step > 0, np.roll(self.discount, 1), 1) + 1e-300)
        seen = self.episode_sums(np.exp(running_sums(log_discounts, self.step))[:, None] * self.outcomes)
        bounds = np.array([np.minimum(least, seen.min(0)), np.maximum(most, seen.max(0))])
        return bounds + ROUNDING * np.abs(bounds) * [[-1], [1]]

    def following(self, values: Floats, expected: Floats | float = 0.0) -> Floats:
        """The next row's values, discounted. Where that row was not logged, a model's `expected` ones stand in.

        That term has mean 0. It takes out most of censoring's noise, and makes sums doubly robust to it.
        """
        return (np.roll(values, -1, 0).T * self.censored_discount + np.transpose(expected) * self.unseen).T

    def mean(self, values: np.ndarray) -> Floats:
        """Over the rows of the logs that these stand for."""
        return weighted_mean(values, self.weight)

    def episode_sums(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, self.first)


def _greatest_return(rewards: Floats, going_on: Mask, gamma: float, steps: float) -> float:
    """The best step over and over, or the best end at once, or the one and then the other."""

    def repeated(times: float) -> float:
        return float(rewards[going_on].max()) * ((1 - gamma**times) / (1 - gamma) if gamma < 1 else times)

    if not going_on.any():
        return float(rewards.max())
    if going_on.all():
        return repeated(steps)
    end = float(rewards[~going_on].max())
    return max(repeated(steps), end, repeated(steps - 1) + end * gamma ** (steps - 1))


@dataclass(frozen=True)
class Uncut:
    """Episodes as far as they were logged, in the terms of `Episodes.of`."""

    rows: Indices
    step: Indices
    group: Indices
    outcomes: Floats
    discount: Floats
    terminal: Mask
    decided: Mask
    calendar: Calendar | None
    weight: Floats
    is_serial: bool

    def window(self, least_chance: float | None = None) -> Window:
        return observation_window(self.step, self.terminal, self.decided, self.weight, self.calendar, least_chance)

    def cut(self, window: Window | None = None) -> Episodes:
        return Episodes.of(**vars(self), window=window)

    def share_going_on(self, window: Window) -> float:
        """Of the episodes, those that do not end within it."""
        ends = window.holds & self.terminal
        ended = self.weight[ends] / (window.chance * window.decided_chance)[ends]
        return float(1 - ended.sum() / self.weight[self.step == 0].sum())

    def __getitem__(self, rows: Mask) -> Self:
        """Whole episodes, with their groups numbered anew."""
        parts: dict[str, Any] = {
            name: array[rows] for name, array in vars(self).items() if isinstance(array, np.ndarray | Calendar)
        }
        parts["group"] = np.unique(self.group[rows], return_inverse=True)[1]
        return replace(self, **parts)


@dataclass(frozen=True)
class Sample:
    """The part of a split that is judged."""

    episodes: Episodes
    steps: Episodes  # every decision, also those past the horizon
    available: int  # episodes in the split, of which the memory limit may leave some out
    broken_share: float  # of the rows, those after a logged next state that is not the next row
    weight_beyond: float  # what the discount leaves of a reward that comes just after the horizon
    uncut: Uncut
    each_tick: float  # the discount for one unit of the episodes' clock

    def segment(self, is_member: Mask) -> Episodes | None:
        """The marked episodes, over the same horizon; None if their logs stop well short of it.

        Late joiners are cut off sooner than the rest, so a segment has its own chances of being logged.
        """
        rows = is_member[np.cumsum(self.uncut.step == 0) - 1]
        part, whole = self.uncut[rows], self.uncut.window()
        own, clock = part.window(LEAST_CHANCE_IN_A_SEGMENT), whole.clock[rows]
        reach = clock[own.holds].max() + 1
        stops_short = own.horizon and reach < (whole.horizon or np.inf)
        if stops_short and part.share_going_on(own) * self.each_tick**reach > MOST_UNSEEN_IN_A_SEGMENT:
            return None
        return part.cut(replace(own, clock=clock, horizon=whole.horizon, is_timed=whole.is_timed))


def rows_within(store: Store, memory_limit: int) -> int:
    """About how many rows an evaluation can hold, with a quarter of the limit left for working memory."""
    for_the_models = 2000 if len(store) > len(store.episode_start) else 900
    for_the_states = 4 * store.state.shape[1]  # with their history
    for_the_policy = 40 * store.actions.mean_width  # its probabilities, and the logging policy's
    row_bytes = for_the_models + for_the_states + for_the_policy + 100 * store.outcomes.shape[1]
    return max(1, int(0.75 * memory_limit / row_bytes))


def load_sample(store: Store, split: str, discounting: Discounting, most_rows: int) -> Sample | None:
    found = store.episodes(split, most_rows)
    decisions = ~flags.has(store.flags[found.rows], flags.CLOSING)
    rows = found.rows[decisions]
    if not len(rows):
        return None
    episode = np.repeat(found.index, found.lengths)[decisions]
    outcomes = store.outcomes[rows].astype(np.float64)
    weight = np.ones(len(rows)) if store.weight is None else store.weight[rows].astype(np.float64)
    weight /= weight.mean()

    # Near the logs' end, only those who stayed have a next row. So an episode is followed up to its first row there.
    marks = store.flags[rows]
    decided = ~flags.has(marks, flags.UNDECIDED)
    terminal = flags.has(marks, flags.TERMINAL) & decided
    gap = store.gap[rows].astype(np.float64)
    discount = discounting(gap) * ~terminal
    has_gap = flags.has(marks, flags.TRAINED) & decided & ~terminal
    if has_gap.any():
        discount[~has_gap & ~terminal] = weighted_mean(discount[has_gap], weight[has_gap])

    begins = np.diff(episode, prepend=-1) != 0
    step = np.arange(len(rows)) - np.maximum.accumulate(np.where(begins, np.arange(len(rows)), 0))
    stretch = stretch_length(discount) if has_streams(store) else None
    if stretch:
        step %= stretch
        group = periods(step)
        available = (step == 0).sum() * len(store.rows_of(split)) // len(rows)
    else:
        group = np.unique(store.episode_group[episode[begins]], return_inverse=True)[1][np.cumsum(begins) - 1]
        available = found.available

    def until_first(cuts: Mask) -> Mask:
        return running_sums(cuts.astype(float), step) - cuts == 0

    whole = until_first(flags.has(marks, flags.BROKEN))
    followed = whole & until_first(~decided)
    calendar = None
    if store.episode_time is not None and store.description.gap_source == "data.order" and not stretch:
        gaps = np.nan_to_num(gap * has_gap)[followed]
        items = store.actions.logged_items(rows[followed])
        calendar = Calendar(store.episode_time[episode[followed]], gaps, items, discounting.time_unit)
    uncut = Uncut(
        rows[followed],
        step[followed],
        group[followed],
        outcomes[followed],
        discount[followed],
        terminal[followed],
        decided[followed],
        calendar,
        weight[followed],
        is_serial=bool(stretch),
    )
    episodes = uncut.cut()
    is_whole = len(episodes) == len(rows)
    steps = episodes if is_whole else Episodes.of_single_steps(rows, group, outcomes, weight, bool(stretch))
    each_tick = discounting.gamma if episodes.is_timed else float(discount.max())
    weight_beyond = each_tick**episodes.horizon if episodes.horizon else 0.0
    broken_share = 1 - float(weighted_mean(whole, weight))
    return Sample(episodes, steps, int(available), broken_share, weight_beyond, uncut, each_tick)
