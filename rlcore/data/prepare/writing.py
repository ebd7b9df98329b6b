"""Checked and encoded rows, written as the store's arrays.

A row's next state is always the row after it. Where the logs hold a next state that is not their own next
row, it is inserted as a closing row, so nothing downstream knows the difference.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rlcore.data import flags, values
from rlcore.data.config import ActionColumns, Allowed, DataConfig, columns_in
from rlcore.data.features.actions import ABSENT, LabelledActions, Offer, inline_keys
from rlcore.data.features.codec import Codec
from rlcore.data.features.combinations import action_in
from rlcore.data.features.encoder import Encoder
from rlcore.data.features.fitting import ignore
from rlcore.data.features.kinds import FLOAT32_MAX, Matrix
from rlcore.data.features.numbers import read_finite, read_numbers, within
from rlcore.data.hashing import hash_matrix, mix
from rlcore.data.prepare.background import ahead
from rlcore.data.prepare.episodes import order_is_time
from rlcore.data.prepare.propensities import read_propensities
from rlcore.data.prepare.splitting import UNFINISHED, times
from rlcore.data.prepare.where import matches
from rlcore.data.problems import Mask, Problems, Report
from rlcore.data.reading.roles import Roles
from rlcore.data.sorting import TIME, TIME_FRACTION, SortedRows
from rlcore.data.store.arrays import ArrayWriter
from rlcore.data.store.history_view import Sources
from rlcore.errors import listing
from rlcore.progress import progress


@dataclass(frozen=True)
class _Situations:
    """States, with the actions allowed and taken in them."""

    state: Matrix
    key: NDArray[np.int64]
    offer: Offer | None

    def take(self, rows: NDArray[np.int64]) -> "_Situations":
        return _Situations(self.state[rows], self.key[rows], self.offer.take(rows) if self.offer else None)

    def __add__(self, other: "_Situations") -> "_Situations":
        offer = self.offer + other.offer if self.offer and other.offer else None
        return _Situations(np.vstack([self.state, other.state]), np.append(self.key, other.key), offer)

    def matches(self, other: "_Situations") -> Mask:
        same = np.isclose(self.state, other.state, rtol=0, atol=1e-4).all(1)
        same &= (self.key == other.key) | (self.key == ABSENT)
        return same & (self.offer.signatures() == other.offer.signatures()) if self.offer and other.offer else same


@dataclass
class StoreWriter:
    rows: SortedRows
    episodes: dict[str, np.ndarray]
    config: DataConfig
    roles: Roles
    codec: Codec
    adjustment_encoder: Encoder | None
    problems: Problems
    keep_unfinished: bool
    bad_rows: list[NDArray[np.int64]] = field(default_factory=list)
    unfinished_rows: int = 0

    def __post_init__(self) -> None:
        config = self.config
        # Within episodes, a number in data.order may only count their steps.
        is_one_step = not (config.episode or config.terminal or config.truncated or config.episode_end == "truncated")
        self._has_calendar = bool(
            config.order and (is_one_step or config.half_life or order_is_time(self.rows, config))
        )
        self.history_sources = sources = Sources.of(self.codec, self.config) if self.codec.history else None
        self._history_encoder = self.codec.encoder.at_lag(1).only(sources.others if sources else [])

    def write(self, out: ArrayWriter) -> None:
        row_bytes = 8 * self.codec.row_encoder.layout.width + (0 if self.codec.parametric else len(self.codec.labels))
        if isinstance(self.config.allowed_actions, str):
            trial = self.rows.slice(0, 1000, [self.config.allowed_actions])
            width = (
                self.codec.actions.encoder.layout.width if not self.codec.labels and self.codec.actions.encoder else 0
            )
            row_bytes += int(values.entries(trial[self.config.allowed_actions])[0].mean() * (16 + 4 * width))
        if any(isinstance(setting, dict) for setting in (self.config.allowed_actions, self.config.propensity)):
            row_bytes += 16 * len(self.codec.labels)
        if self.config.allowed_actions and self.codec.parametric:
            out.append(offsets=np.zeros(1, np.int64))
        windows = (self._encode(*window) for window in self.rows.windows(self.config.memory_limit, row_bytes))
        with progress("Encoding", len(self.rows)) as advance, ahead(windows) as encoded:
            for here, columns in encoded:
                advance(int((columns["source"] != ABSENT).sum()))
                self._append(out, *self._finished(here, columns))

    def _is_finished(self, source: NDArray[np.int64]) -> Mask:
        """Whether its reward is complete. A closing row goes with the decision before it."""
        is_closing = flags.has(self.episodes["flags"][source], flags.CLOSING)
        return self.episodes["split"][np.maximum(source - is_closing, 0)] != UNFINISHED

    def _finished(self, here: _Situations, columns: dict[str, np.ndarray]) -> tuple[_Situations, dict[str, np.ndarray]]:
        if self.keep_unfinished or not self.config.reward_complete_after:
            return here, columns
        kept = self._is_finished(np.maximum.accumulate(columns["source"]))
        self.unfinished_rows += int((~kept & ~flags.has(columns["flags"], flags.CLOSING)).sum())
        return here.take(np.flatnonzero(kept)), {name: array[kept] for name, array in columns.items()}

    def _reporter(self, rows: pa.RecordBatch, indices: NDArray[np.int64], counted: Mask) -> Report:
        def report(marks: Mask, column: str, fault: str, fix: str) -> None:
            if (marks := marks & counted).any() and (marks := marks & self._is_finished(indices)).any():
                self.problems.add(rows, marks, column, fault, fix)
                self.bad_rows.append(indices[marks])

        return report

    def _encode(self, start: int, stop: int) -> tuple[_Situations, dict[str, np.ndarray]]:
        config, count = self.config, stop - start
        # One more row, to see whether it is the next state that the last one logged.
        rows = self.rows.slice(start, stop + bool(self.roles.next_features))
        source = np.arange(start, start + len(rows))
        marks = self.episodes["flags"][source]
        decision = ~flags.has(marks, flags.CLOSING) & (source < stop)
        report = self._reporter(rows, source, decision)
        state = self.codec.row_encoder.encode(rows, self._reporter(rows, source, source < stop))
        here = self._situations(rows, state, config.action, config.allowed_actions, report)
        if here.offer and config.format == "table":
            follows_an_end = flags.has(self.episodes["flags"][source - 1], flags.TERMINAL)
            is_next_state = flags.has(marks, flags.CLOSING) & ~follows_an_end & (source < stop)
            fault, fix = "no allowed action in a final state", "list them there too, or mark the episode terminal."
            self._reporter(rows, source, is_next_state)(here.offer.lengths == 0, config.allowed_columns[0], fault, fix)
        action = action_in(rows, config.action_columns, config.action_columns)
        fix = "log the action taken. If a word such as NA among numbers is an action, list it in data.actions."
        report(self._missing(action, here.key), config.action_columns[0], "a null action", fix)
        columns: dict[str, np.ndarray] = {
            "outcomes": self._outcomes(rows, report),
            "source": source,
            "flags": marks,
        }
        columns["gap"] = self._gaps(rows, source, marks, report)
        if config.extras:
            extras = [read_finite(rows, name, "an extra", report) for name in config.extras]
            columns["extras"] = np.column_stack(extras).astype(np.float32)
        if self.adjustment_encoder:
            columns["adjustments"] = self.adjustment_encoder.encode(rows, report)
        if self._history_encoder.features:
            columns["recalled"] = self._history_encoder.encode(rows, report)
        if config.propensity:
            columns["propensity"] = read_propensities(rows, config, self.codec.labels, here.key, here.offer, report)
        if self._has_calendar:
            columns["time"] = times(rows)
        if self.roles.where:
            columns["is_judged"] = matches(rows, self.roles.where)
        if config.weight:
            columns["weight"] = self._weights(config.weight, start, start + len(rows), report)
        return self._insert_next_states(rows, here, columns, count) if self.roles.next_features else (here, columns)

    def _situations(
        self, rows: pa.RecordBatch, state: Matrix, action: ActionColumns, allowed: Allowed, report: Report
    ) -> _Situations:
        columns, key = columns_in(action), np.full(len(rows), ABSENT)
        if columns:
            key = self.codec.actions.keys_of(action_in(rows, columns, self.config.action_columns), columns[0], report)
        if not allowed:
            return _Situations(state, key, None)
        offer = self.codec.offer(rows, allowed, report, surveyed=True)
        if columns:
            outside = (key != ABSENT) & (offer.place_of(key) == ABSENT) & (offer.lengths > 0)
            where = listing(columns_in(allowed))
            fault = f"an action that is not among the row's allowed actions ({where})"
            report(outside, columns[0], fault, f"correct the action, or allow it in {where}.")
        return _Situations(state, key, offer)

    def _missing(self, column: pa.Array, key: NDArray[np.int64]) -> Mask:
        """As opposed to unknown."""
        absent, actions = key == ABSENT, self.codec.actions
        if not (absent.any() and isinstance(actions, LabelledActions)):
            return absent
        return values.is_null(values.as_text(actions.combination.labels_of(column) if actions.combination else column))

    def _weights(self, name: str, start: int, stop: int, report: Report) -> NDArray[np.float32]:
        """A closing row takes the weight of the row before."""
        rows, marks = self.rows.slice(start, stop, [name]), self.episodes["flags"][start:stop]
        weight = read_finite(rows, name, "a weight", report).astype(np.float32)
        fix = "give the number of episodes that this one stands for, or leave the episode out."
        report(values.has_number(rows[name]) & (weight <= 0), name, "a weight that is not above 0", fix)
        just_before = read_finite(self.rows.slice(max(start - 1, 0), max(start, 1), [name]), name, "", ignore)
        before = np.append(just_before, weight[:-1]).astype(np.float32)
        changes = (weight != before) & (weight > 0) & (before > 0) & ~flags.has(marks, flags.FIRST)
        report(changes, name, "a weight that changes within an episode", "subsample and weigh whole episodes.")
        return np.where(flags.has(marks, flags.CLOSING), before, weight)

    def _outcomes(self, rows: pa.RecordBatch, report: Report) -> Matrix:
        weights = self.config.reward_weights
        reward = sum(weight * read_finite(rows, name, "a reward", report) for name, weight in weights.items())
        too_large = np.abs(reward) > FLOAT32_MAX
        report(too_large, next(iter(weights)), "a weighted reward that is too large", "use smaller weights.")
        metrics = [read_finite(rows, name, "a metric", report) for name in self.config.metrics]
        return np.column_stack([np.where(too_large, 0, reward), *metrics]).astype(np.float32)

    def _gaps(
        self, rows: pa.RecordBatch, source: NDArray[np.int64], marks: NDArray[np.uint8], report: Report
    ) -> Matrix:
        if not self.config.time_gap:
            return np.where(flags.has(marks, flags.LAST), np.nan, self.episodes["gap"][source])
        needed = ~flags.has(marks, flags.TERMINAL if self.roles.next_features else flags.LAST)
        numbers, readable = read_numbers(rows, self.config.time_gap, "a time gap", within(needed, report))
        gap = numbers.astype(np.float32)
        unusable = needed & readable & ~((gap >= 0) & np.isfinite(gap))
        fix = "give the time from this decision to the next."
        report(unusable, self.config.time_gap, "a missing or negative time gap", fix)
        return gap

    def _insert_next_states(
        self, rows: pa.RecordBatch, here: _Situations, columns: dict[str, np.ndarray], count: int
    ) -> tuple[_Situations, dict[str, np.ndarray]]:
        config, partners, marks = self.config, self.roles.next_features, columns["flags"][:count]
        going_on = np.flatnonzero(~flags.has(marks, flags.TERMINAL | flags.CLOSING))
        rows = rows.take(going_on)
        report = self._reporter(rows, columns["source"][going_on], np.ones(len(rows), bool))
        state = self.codec.row_encoder.encode(
            {feature: rows[partner] for feature, partner in partners.items()},
            lambda where, column, fault, fix: report(where, partners[column], fault, fix),
        )
        after = self._situations(rows, state, config.next_action, config.next_allowed_actions, report)
        last = flags.has(marks[going_on], flags.LAST)
        apart = last | ~after.matches(here.take(np.minimum(going_on + 1, len(here.key) - 1)))
        if not config.time_gap:
            columns["gap"][going_on[apart]] = np.nan
        marks[going_on] &= ~np.uint8(flags.LAST)
        marks[going_on[apart & ~last]] |= flags.BROKEN

        places = going_on[apart] + 1
        order = np.insert(np.arange(count), places, len(here.key) + np.flatnonzero(apart))
        fills: dict[str, Any] = {"flags": flags.CLOSING | flags.LAST, "source": ABSENT, "propensity": 1}
        if config.weight:
            fills["weight"] = columns["weight"][places - 1]
        columns = {name: np.insert(array[:count], places, fills.get(name, 0), 0) for name, array in columns.items()}
        return (here + after).take(order), columns

    def _append(self, out: ArrayWriter, here: _Situations, columns: dict[str, np.ndarray]) -> None:
        marks, source, written = columns["flags"], columns["source"], out.count("flags")
        trained = ~flags.has(marks, flags.CLOSING) & (flags.has(marks, flags.TERMINAL) | ~flags.has(marks, flags.LAST))
        marks[trained] |= flags.TRAINED
        columns["gap"] = np.where(trained & ~flags.has(marks, flags.TERMINAL), columns["gap"], 0).astype(np.float32)
        out.append(**columns, state=here.state)

        action = here.key
        if self.codec.labels:
            out.append(label=here.key.astype(np.int32))
        if here.offer and not self.codec.parametric:
            out.append(allowed=here.offer.mask(len(self.codec.labels)))
        elif here.offer:
            action = here.offer.place_of(here.key)
            name, entries = ("candidates", here.offer.keys.astype(np.int32))
            if here.offer.features is not None:
                name, entries = "items", here.offer.features  # type: ignore[assignment]
                back = here.offer.back_to_first_alike()
                repeats = np.bincount(values.owners(here.offer.lengths), back, len(marks)) > 0
                out.append(back_to_first_alike=back.astype(np.int32), repeats=repeats)
            out.append(offsets=out.count(name) + np.cumsum(here.offer.lengths), **{name: entries})
        out.append(action=action.astype(np.int32))

        split = self.episodes["split"][source]
        out.append(**{name: written + np.flatnonzero(trained & (split == at)) for at, name in enumerate(flags.SPLITS)})
        starts = np.flatnonzero(flags.has(marks, flags.START))
        began = self._logged(source[starts], [TIME, TIME_FRACTION]) if self.config.order else None
        out.append(episode_start=written + starts, episode_signature=self._signatures(here, columns, starts, began))
        if began is not None:
            out.append(episode_time=times(began))
        out.append(**{f"episode_{name}": self.episodes[name][source[starts]] for name in ("id", "group", "split")})

    def _logged(self, source: NDArray[np.int64], columns: list[str]) -> pa.RecordBatch:
        low, high = (source[0], source[-1]) if len(source) else (0, 0)
        return self.rows.slice(low, high + 1, columns).take(source - low)

    def _signatures(
        self, here: _Situations, columns: dict[str, np.ndarray], starts: NDArray[np.int64], began: pa.RecordBatch | None
    ) -> np.ndarray:
        """A hash of each episode's first row, by which it is recognised in other logs."""
        content = hash_matrix(np.column_stack([here.state[starts], columns["outcomes"][starts, 0]]))
        if began is not None:
            content ^= mix(began[TIME].to_numpy())
        key, action = here.key[starts], str(self.config.action)
        if not self.codec.labels:  # in float32, like the rest, and as the signatures in saved runs are
            key = inline_keys(self._logged(columns["source"][starts], [action])[action], exact=False)
        return mix(content + key.view(np.uint64))
