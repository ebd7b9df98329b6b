"""The earlier rows that a policy with a history sees: found in a table, or handed over with one state."""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from rlcore.data import values
from rlcore.data.features.codec import Codec
from rlcore.data.features.encoder import Encoder, lagged
from rlcore.data.features.history import HAS_ROW, History, with_history
from rlcore.data.features.kinds import Matrix
from rlcore.data.features.numbers import within
from rlcore.data.problems import FILE, Problems, Report
from rlcore.data.reading.logs import Logs
from rlcore.data.sorting import ID, order_keys, with_sort_keys
from rlcore.errors import DataError, listing
from rlcore.policy.row_values import as_plain, as_row


class TableHistory:
    """An episode's rows may lie anywhere in the table, so the columns of the history are held in memory."""

    def __init__(self, codec: Codec, logs: Logs, problems: Problems) -> None:
        assert codec.history
        history, step = codec.history, codec.encoder.at_lag(1)
        self._encoder = codec.encoder
        keys = history.keys if history.episode else history.keys + history.ends
        _require(keys or history.columns, logs, "to tell its episodes apart" if keys else "in each row")
        rows = _read(logs, history, step)
        self._previous = _previous_rows(rows, history, problems.reporter(rows))
        self._as_history = np.zeros((len(rows), step.layout.width), np.float32)
        is_earlier_row = np.isin(np.arange(len(rows)), self._previous)
        if is_earlier_row.any():
            _require(history.columns, logs, "for the rows that others follow")
            report = within(is_earlier_row, problems.reporter(rows))
            for name in history.never_missing:
                fix = "only an episode's last row may lack it, since the policy sees what came before."
                report(_is_missing(rows[name], step, name), name, "no value, though the episode goes on,", fix)
            columns = {name: rows[name] for name in history.columns} | {HAS_ROW: pa.array(np.ones(len(rows)))}
            self._as_history = step.encode(columns, report)

    def joined(self, now: Matrix, start: int) -> Matrix:
        """`now` holds the encoded features of the table's rows from `start` on."""
        rows = np.arange(start, start + len(now))
        return with_history(self._encoder, now, rows, self._previous.__getitem__, self._as_history.__getitem__)


def _is_missing(column: pa.Array, step: Encoder, name: str) -> NDArray[np.bool_]:
    if any(feature.kind == "label" and feature.path == [name] for feature in step.features):
        return values.is_null(values.as_text(column))
    return ~values.has_number(column)


def _read(logs: Logs, history: History, step: Encoder) -> pa.RecordBatch:
    present = [name for name in (*history.keys, *history.ends, *history.columns) if name in logs.columns]
    plain = {feature.name for feature in step.features if feature.kind not in ("vector", "bag")}
    logs.unwrap([name for name in present if name in plain or name not in history.columns])
    types = logs.types(present, [*history.episode, *step.text_columns])
    text = [name for name in step.text_columns if name in types and not values.is_nested(types[name])]
    return pa.concat_batches(list(logs.batches(types | dict.fromkeys(text, pa.string()))))


def _require(columns: Sequence[str], logs: Logs, purpose: str) -> None:
    if absent := [name for name in columns if name not in logs.columns]:
        raise DataError(f"This policy sees the episode's earlier rows, so the states need {listing(absent)} {purpose}.")


def _previous_rows(rows: pa.RecordBatch, history: History, report: Report) -> NDArray[np.int64]:
    """For each row, the one before it in its episode, or -1. Episodes are cut as in training."""
    for name in history.episode:
        report(values.is_null(values.as_text(rows[name])), name, "a null id", "give every row its episode's id.")
    rows = with_sort_keys(rows, history.episode, history.order)
    ids, times = [ID] * bool(history.episode), order_keys(rows.schema)
    for name, key in zip(history.order, (key for key in times if key.endswith("fraction")), strict=True):
        fix = "give each row a number, or an ISO 8601 time."
        report(np.isnan(rows[key].to_numpy()), name, "no number or time to order by", fix)
    keys = [(key, "ascending") for key in [*ids, *times, FILE]]
    order = pc.sort_indices(rows.select([key for key, _ in keys]), keys).to_numpy().astype(np.int64)
    earlier, later = order[:-1], order[1:]

    def agree(keys: list[str]) -> NDArray[np.bool_]:
        same = [values.truths(pc.equal(rows[key].take(earlier), rows[key].take(later))) for key in keys]
        return np.logical_and.reduce([np.ones(len(later), bool), *same])

    def marked(pairs: NDArray[np.bool_]) -> NDArray[np.bool_]:
        return np.isin(np.arange(len(rows)), later[pairs])

    if history.order:
        fix = "give the table one row for each decision."
        report(marked(agree(ids + times)), history.order[0], "the same id and order as another row", fix)
    elif history.episode:
        fix = "keep each episode in one file, since the policy was trained with no data.order."
        report(marked(agree(ids) & ~agree([FILE])), history.episode[0], "an episode that lies in several files", fix)
    follows = agree(ids)
    for name in (flag for flag in history.ends if flag in rows.schema.names):
        ended = np.full(len(rows), np.nan) if values.is_nested(rows[name].type) else values.as_flags(rows[name])
        fix = "use true and false, or 1 and 0; null counts as false."
        report(np.isnan(ended) & values.has_number(rows[name]), name, "a flag that is neither true nor false", fix)
        follows &= ended[earlier] != 1
    previous = np.full(len(rows), -1)
    previous[later[follows]] = earlier[follows]
    return previous


def lagged_values(history: History, rows: Iterable[Any]) -> dict[str, Any]:
    """`rows` are the episode so far, oldest first."""
    if not isinstance(rows, Iterable) or isinstance(rows, str) or hasattr(rows, "keys"):
        raise DataError("history must be a list of the episode's earlier rows, oldest first, each a dict by column.")
    latest = deque(enumerate(rows, 1), history.steps)
    found: dict[str, Any] = {}
    for lag in range(1, history.steps + 1):
        row = _earlier_row(history, *latest[-lag]) if lag <= len(latest) else dict.fromkeys(history.columns)
        found |= {lagged(name, lag): row[name] for name in history.columns}
        found[lagged(HAS_ROW, lag)] = float(lag <= len(latest))
    return found


def _earlier_row(history: History, number: int, given: Any) -> Mapping[str, Any]:
    row = as_row(given, "Each row of history")
    absent = [name for name in history.columns if name not in row]
    if absent := absent or [name for name in history.never_missing if as_plain(row[name]) in (None, "")]:
        raise DataError(f"Row {number} of the history has no value for {listing(absent)}.")
    return row
