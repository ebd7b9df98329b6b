"""From a split of the store to the episodes that are judged."""

from dataclasses import dataclass, replace

import numpy as np

from rlcore.data import flags
from rlcore.data.store.discounting import Discounting
from rlcore.data.store.store import Store
from rlcore.evaluation.arrays import Indices, Mask, running_sums, weighted_mean
from rlcore.evaluation.sample.censoring import Calendar, Uncut
from rlcore.evaluation.sample.episodes import Episodes
from rlcore.evaluation.sample.streams import has_streams, periods, stretch_length
from rlcore.evaluation.sample.truncation import with_stay_chances
from rlcore.evaluation.thresholds import LEAST_CHANCE_IN_A_SEGMENT, MOST_UNSEEN_IN_A_SEGMENT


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

    def weighted_for_truncation(self, store: Store) -> "Sample":
        """It takes a regression, so only the samples that are judged ask for it."""
        uncut = with_stay_chances(store, self.uncut)
        if uncut is self.uncut:
            return self
        episodes = uncut.cut()
        return replace(
            self, uncut=uncut, episodes=episodes, steps=episodes if self.steps is self.episodes else self.steps
        )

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
    """None where the split has no decision that `evaluation.where` selects."""
    found = store.episodes(split, most_rows)
    decisions = ~flags.has(store.flags[found.rows], flags.CLOSING)
    if not decisions.any():
        return None
    every_row = _uncut(store, found.rows[decisions], np.repeat(found.index, found.lengths)[decisions], discounting)
    available = found.available
    if every_row.is_serial:
        available = (every_row.step == 0).sum() * len(store.rows_of(split)) // len(every_row.rows)
    if store.is_judged is not None:
        episodes = (every_row.step == 0).sum()
        if not (is_judged := store.is_judged[every_row.rows]).any():
            return None
        every_row = _first_stretches(every_row, is_judged)
        available = available * (every_row.step == 0).sum() // episodes

    whole = _until_first(flags.has(store.flags[every_row.rows], flags.BROKEN), every_row.step)
    uncut = every_row[whole & _until_first(~every_row.decided, every_row.step)]
    episodes = uncut.cut()
    steps = episodes if len(episodes) == len(every_row.rows) else every_row.single_steps()
    each_tick = discounting.gamma if episodes.is_timed else float(every_row.discount.max())
    weight_beyond = each_tick**episodes.horizon if episodes.horizon else 0.0
    broken_share = 1 - float(weighted_mean(whole, every_row.weight))
    return Sample(episodes, steps, int(available), broken_share, weight_beyond, uncut, each_tick)


def _uncut(store: Store, rows: Indices, episode: Indices, discounting: Discounting) -> Uncut:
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
    if has_streams(store):
        step %= stretch_length(discount)
        return Uncut(rows, step, periods(step), outcomes, discount, terminal, decided, weight, is_serial=True)
    group = np.unique(store.episode_group[episode[begins]], return_inverse=True)[1][np.cumsum(begins) - 1]
    calendar = None
    if store.episode_time is not None and store.description.gap_source == "data.order":
        gaps, items = np.nan_to_num(gap * has_gap), store.actions.logged_items(rows)
        calendar = Calendar(store.episode_time[episode], gaps, items, discounting.time_unit)
    return Uncut(rows, step, group, outcomes, discount, terminal, decided, weight, calendar)


def _first_stretches(logs: Uncut, is_judged: Mask) -> Uncut:
    """Of each episode, its first run of judged rows, as an episode that begins there and is truncated where it ends."""
    has_begun = running_sums(is_judged.astype(float), logs.step) > 0
    kept = is_judged & (running_sums((has_begun & ~is_judged).astype(float), logs.step) == 0)
    calendar = logs.calendar
    if calendar:
        skipped = running_sums(calendar.gap * ~has_begun, logs.step)
        calendar = replace(calendar, start=calendar.start + skipped)
    step = running_sums(kept.astype(float), logs.step).astype(np.int64) - 1
    return replace(logs, step=step, calendar=calendar)[kept]


def _until_first(cuts: Mask, step: Indices) -> Mask:
    return running_sums(cuts.astype(float), step) - cuts == 0
