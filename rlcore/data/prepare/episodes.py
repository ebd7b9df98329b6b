"""Sorted rows cut into episodes and dealt into splits. docs/logs.md states the rules."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from rlcore.data import flags, values
from rlcore.data.config import Allowed, DataConfig, columns_in
from rlcore.data.features.actions import offered_lists
from rlcore.data.features.fitting import ignore
from rlcore.data.hashing import hash_content, hash_text
from rlcore.data.prepare.splitting import UNFINISHED, Splits, Splitter, are_streams, times
from rlcore.data.problems import FILE, Mask, Problems, Report
from rlcore.data.reading import reagent
from rlcore.data.sorting import ID, ID_HASH, TIME, TIME_FRACTION, SortedRows, id_text, order_key, order_keys
from rlcore.data.store.arrays import ArrayWriter
from rlcore.data.store.discounting import check_duration
from rlcore.errors import DataError, listing

_AMBIGUOUS_DATE = r"^\s*\d\d?[-/.]\d\d?[-/.]\d\d"
_CONTEXT = 2  # the rules look this many rows back and ahead
_PADDED_SHARE = 0.8  # of the episodes


def _next(marks: Mask, at_end: bool = False) -> Mask:
    return np.append(marks[1:], at_end)


def _previous(marks: Mask, at_start: bool = False) -> Mask:
    return np.append(at_start, marks[:-1])


def _equals_next(column: pa.Array) -> Mask:
    return np.append(values.truths(pc.equal(column[:-1], column[1:])), False)


def order_is_time(rows: SortedRows, config: DataConfig) -> bool:
    if not config.order:
        return False
    column = rows.slice(0, 1000, config.order[:1])[config.order[0]]
    return pa.types.is_timestamp(column.type) or (
        pa.types.is_string(column.type) and bool(values.is_time_text(column).any())
    )


@dataclass(frozen=True)
class _Window:
    arrays: dict[str, np.ndarray]
    training: NDArray[np.int64]  # the decisions in that split
    episodes: int  # that have begun by its end
    padded: int  # one-row episodes that look like the padding after another


@dataclass
class EpisodeCutter:
    """Writes, for each sorted row: flags, episode (its number), id, group, split and gap."""

    rows: SortedRows
    config: DataConfig
    problems: Problems
    masks: bool  # allowed actions are flags rather than labels

    def __post_init__(self) -> None:
        config = self.config
        is_time = order_is_time(self.rows, config)
        self.suspect_ids = [np.empty(0, np.uint64)]  # where a bad row leaves the whole id's structure in doubt
        self.bad_rows = [np.empty(0, np.int64)]
        self.warnings: list[str] = []
        self._silent_before = None
        if config.inactive_after:
            self._silent_before = self._before_the_end("data.inactive_after", config.inactive_after, is_time)
        self._splitter = Splitter.by_group(config.split, is_time)
        if config.reward_complete_after:
            until = self._before_the_end("data.reward_complete_after", config.reward_complete_after, is_time)
            self._splitter = replace(self._splitter, complete_until=until)
        if config.split.by == "time" or self._needs_splitting_by_time():
            self._splitter = self._splitter.by_time(self.rows)

    def _before_the_end(self, key: str, duration: str | float, is_time: bool) -> float:
        """The moment that lies so long before the latest row's."""
        windows = self.rows.windows(self.config.memory_limit)
        moments = (times(self.rows.slice(*window, [TIME, TIME_FRACTION])) for window in windows)
        latest = max(np.nanmax(part, initial=-np.inf) for part in moments)
        return latest - check_duration(key, duration, is_time, "data.order")

    def write(self, out: ArrayWriter) -> None:
        episodes = padded = 0
        has_test_rows = self.has_finished_rows = False
        for window in self._windows(self._reporter):
            out.append(**window.arrays, training=window.training)
            episodes = window.episodes
            padded += window.padded
            has_test_rows |= bool((window.arrays["split"] == flags.SPLITS.index("test")).any())
            self.has_finished_rows |= bool((window.arrays["split"] != UNFINISHED).any())
        if padded >= max(_PADDED_SHARE * (episodes - padded), 2):
            self.warnings.append(
                f"{padded:,} ids end with a lone row of reward 0 after a flagged one, and each such row counts as a "
                "new episode. If it only holds the final state, as in Minari's layout, make its action null."
            )
        split = self.config.split
        if split.test and not (split.test_from or has_test_rows) and are_streams(len(self.rows), episodes):
            self.warnings.append(
                "The logs are a few long streams, and none fell in the test split. To hold out their latest rows, set "
                "data.split.by to time."
            )

    def _needs_splitting_by_time(self) -> bool:
        """Only where dealing out the groups leaves nothing to train on, so that no working split ever moves."""
        episodes = 0
        for window in self._windows(lambda *_: ignore):
            if len(window.training):
                return False
            episodes = window.episodes
        split = self.config.split
        if split.folds or not (split.test_from or are_streams(len(self.rows), episodes)):
            return False
        self.warnings.append(
            "There are too few groups to deal into splits, so the rows are split by time. Set data.split.by to time "
            "to confirm."
        )
        return True

    def _windows(self, reporter: Callable[[pa.RecordBatch, int, slice], Report]) -> Iterator[_Window]:
        config, episodes = self.config, 0
        wanted = {*config.episode, *config.order, *config.group, config.terminal, config.truncated, ID, ID_HASH}
        wanted |= {*config.action_columns, *config.reward_weights}
        if config.format == "reagent":
            wanted |= {*config.allowed_columns, *columns_in(config.next_action), reagent.NOT_TERMINAL}
            wanted |= {*columns_in(config.next_allowed_actions)}
        schema = self.rows.table.schema
        columns = [name for name in schema.names if name in wanted] + order_keys(schema)
        for start, stop in self.rows.windows(config.memory_limit):
            low = max(start - _CONTEXT, 0)
            rows, inside = self.rows.slice(low, stop + _CONTEXT, columns), slice(start - low, stop - low)
            report, period = reporter(rows, low, inside), self._splitter.periods(rows, low)
            marks, is_padding = self._mark(rows, period, report)
            first = flags.has(marks, flags.FIRST)
            episode = episodes - 1 - first[: inside.start].sum() + np.cumsum(first)
            episodes += int(first[inside].sum())
            ids = rows[ID_HASH].to_numpy() if config.episode else hash_text(pa.array(episode).cast(pa.string()))
            group = self._groups(rows, first, report) if config.group else ids
            split = self._splitter.splits(group, period)
            arrays = {"flags": marks, "episode": episode, "id": ids, "group": group, "split": split, "gap": _gaps(rows)}
            is_training = (split == 0) & ~flags.has(marks, flags.CLOSING)
            yield _Window(
                arrays={name: array[inside] for name, array in arrays.items()},
                training=start + np.flatnonzero(is_training[inside]),
                episodes=episodes,
                padded=int(is_padding[inside].sum()),
            )

    def _reporter(self, rows: pa.RecordBatch, low: int, inside: slice) -> Report:
        def report(marks: Mask, column: str, fault: str, fix: str) -> None:
            if marks[inside].any():
                self.problems.add(rows[inside], marks[inside], column, fault, fix)
                self.bad_rows.append(low + inside.start + np.flatnonzero(marks[inside]))
                if self.config.episode:
                    self.suspect_ids.append(np.unique(rows[ID_HASH].to_numpy()[inside][marks[inside]]))

        return report

    def _mark(self, rows: pa.RecordBatch, period: Splits, report: Report) -> tuple[NDArray[np.uint8], Mask]:
        """The flags, and the one-row episodes that look like the padding after another."""
        config = self.config
        same_id = self._same_id_as_next(rows, report)
        terminal, truncated = _flag(rows, config.terminal), _flag(rows, config.truncated)
        flagged = terminal | truncated
        follows_flag = _previous(flagged & same_id)
        if config.format == "reagent":
            closing, no_next_action = self._reagent_ends(rows, same_id, report)
        else:
            closing = self._final_states(rows, _previous(same_id) & (~same_id | flagged | follows_flag))
            no_next_action = np.zeros(len(rows), bool)
        for name in filter(None, (config.terminal, config.truncated)):
            _check_flag(rows, name, report, may_be_null=closing)

        # A closing row's flags speak for the decision before it.
        closes_next = same_id & _next(closing)
        terminal |= no_next_action | (closes_next & _next(terminal))
        truncated |= closes_next & _next(truncated)
        unflagged_last = (~same_id | closes_next) & ~truncated
        terminal = (terminal | (unflagged_last & self._unflagged_is_terminal(rows))) & ~closing
        ends = terminal | (truncated & ~closes_next) | closing | ~same_id
        first = _previous(ends & ~closes_next, True)
        cut = ~ends & ~closes_next & np.append(period[1:] > period[:-1], False)
        marks = {flags.FIRST: first, flags.START: first | _previous(cut), flags.LAST: ends | cut}
        if self._silent_before is not None:
            marks[flags.UNDECIDED] = times(rows) > self._silent_before
        is_padding = self._unrewarded(rows, first & follows_flag & ~same_id)
        return flags.pack(marks | {flags.TERMINAL: terminal, flags.CLOSING: closing}), is_padding

    def _final_states(self, rows: pa.RecordBatch, could_be_last: Mask) -> Mask:
        """Those of the rows that have no action and no reward, and come after one that has an action."""
        found = self._unrewarded(rows, could_be_last)
        at, parts = np.flatnonzero(found), rows.select(self.config.action_columns)
        found[at] = _no_action(parts.take(at)) & ~_no_action(parts.take(at - 1))
        return found

    def _unrewarded(self, rows: pa.RecordBatch, among: Mask) -> Mask:
        """Those of the rows whose reward is missing or 0."""
        found = among.copy()
        for name in self.config.reward_weights:
            reward = rows[name].filter(found)
            is_zero = False if values.is_nested(reward.type) else values.as_numbers(reward) == 0
            found[found.copy()] = is_zero | ~values.has_number(reward)
        return found

    def _same_id_as_next(self, rows: pa.RecordBatch, report: Report) -> Mask:
        config = self.config
        for name in config.episode:
            report(values.is_null(values.as_text(rows[name])), name, "a null id", "give every row its episode's id.")
        if config.episode:
            same = _equals_next(rows[ID]) & values.truths(pc.not_equal(rows[ID], ""))
        else:
            one_stream = bool(config.terminal or config.truncated or config.episode_end == "truncated")
            same = _next(np.full(len(rows), one_stream))
        for at, name in enumerate(config.order):
            unreadable = np.isnan(rows[order_key(at, "fraction")].to_numpy())
            if unreadable.any() and pa.types.is_string(rows[name].type):
                ambiguous = values.truths(pc.match_substring_regex(rows[name], _AMBIGUOUS_DATE))
                fault = "an ambiguous date, whose day could come before or after its month,"
                report(ambiguous, name, fault, "write the year first, as in 2026-03-25.")
                unreadable &= ~ambiguous
            report(unreadable, name, "no number or time to order by", "give each row a number, or an ISO 8601 time.")
        if config.order:
            tied = np.logical_and.reduce([same, *(_equals_next(rows[key]) for key in order_keys(rows.schema))])
            ids = f"check the id in data.episode ({listing(config.episode)})" if config.episode else "set data.episode"
            fix = f"remove duplicated rows, {ids}, or add a column that breaks ties to data.order."
            report(tied | _previous(tied), config.order[0], "the same id and order as another row", fix)
        elif config.episode and (spanning := same & ~_equals_next(rows[FILE])).any():
            raise DataError(
                f"Episode {rows[ID][int(spanning.argmax())].as_py()!r} lies in several files, so its rows have no "
                "known order. Set data.order to the column that gives it."
            )
        return same

    def _unflagged_is_terminal(self, rows: pa.RecordBatch) -> Mask | bool:
        config = self.config
        if self._silent_before is not None:
            return times(rows) <= self._silent_before
        if config.episode_end:
            return config.episode_end == "terminal"
        return not config.terminal and config.format == "table"

    def _reagent_ends(self, rows: pa.RecordBatch, same_id: Mask, report: Report) -> tuple[Mask, Mask]:
        """The closing rows, and the rows after which no action is allowed."""
        config = self.config
        nothing_allowed = self._nothing_allowed(rows, config.allowed_actions)
        terminal = self._nothing_allowed(rows, config.next_allowed_actions)
        if not config.next_features:
            terminal = same_id & _next(nothing_allowed)
        elif config.next_action and not config.next_allowed_actions:
            terminal = _no_action(rows.select(columns_in(config.next_action)))
        if reagent.NOT_TERMINAL in rows.schema.names:
            _check_flag(rows, reagent.NOT_TERMINAL, report)
            terminal |= ~_flag(rows, reagent.NOT_TERMINAL)
        return nothing_allowed | _no_action(rows.select(config.action_columns)), terminal

    def _nothing_allowed(self, rows: pa.RecordBatch, name: Allowed) -> Mask:
        if not isinstance(name, str):
            return np.zeros(len(rows), bool)
        lengths, flat = offered_lists(rows[name], name)
        if self.masks:
            return np.bincount(values.owners(lengths), values.as_flags(flat) == 1, len(rows)) == 0
        return lengths == 0

    def _groups(self, rows: pa.RecordBatch, first: Mask, report: Report) -> NDArray[np.uint64]:
        text, name = id_text(rows, self.config.group), self.config.group[0]
        report(values.is_null(text), name, "a null group", "give every row its group.")
        groups = hash_text(text)
        changed = ~first & np.append(False, groups[1:] != groups[:-1])
        report(changed, name, "a group that changes within an episode", "keep each episode in one group.")
        return groups


def _no_action(parts: pa.RecordBatch) -> Mask:
    def is_empty(column: pa.Array) -> Mask:
        return hash_content(column) == 0 if values.is_nested(column.type) else values.is_null(values.as_text(column))

    return np.logical_and.reduce([is_empty(column) for column in parts.columns])


def _flag(rows: pa.RecordBatch, name: str | None) -> Mask:
    return np.zeros(len(rows), bool) if name is None else values.as_flags(rows[name]) == 1


def _check_flag(rows: pa.RecordBatch, name: str, report: Report, may_be_null: Mask | bool = False) -> None:
    unreadable = np.isnan(values.as_flags(rows[name])) & ~(may_be_null & values.is_null(rows[name]))
    report(unreadable, name, "a flag that is neither true nor false", "use true and false, or 1 and 0, with no nulls.")


def _gaps(rows: pa.RecordBatch) -> NDArray[np.float32]:
    if TIME not in rows.schema.names:
        return np.full(len(rows), np.nan, np.float32)
    gaps = np.diff(rows[TIME].to_numpy()) + np.diff(rows[TIME_FRACTION].to_numpy())
    return np.append(gaps, 0).astype(np.float32)
