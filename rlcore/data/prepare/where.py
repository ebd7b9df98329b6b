"""`evaluation.where`: the rows that it selects, and the setting that would select the rows that were explored."""

import contextlib
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from rlcore.data import values
from rlcore.data.config import Where
from rlcore.data.problems import Mask
from rlcore.data.reading.logs import Logs
from rlcore.data.sorting import SortedRows
from rlcore.errors import DataError, listing, suggestion

CERTAIN = 0.999  # a propensity that is 1 but for rounding
LEAST_UNEXPLORED = 0.02  # of the rows; the verdict's allowance for so few is small
_MOST_ROWS, _MOST_COLUMNS, _MOST_VALUES = 50_000, 200, 20
_PURITY, _COVERAGE = 0.98, 0.8  # of a value's rows that are unexplored, and of the unexplored rows that are marked


def matches(rows: pa.RecordBatch, where: Where) -> Mask:
    def has_one_of(column: pa.Array, wanted: list[str | None]) -> Mask:
        is_listed = values.index_in(column, pa.array(wanted, pa.string()).drop_null()) >= 0
        return is_listed | (values.is_null(values.as_text(column)) & (None in wanted))

    return np.logical_and.reduce([has_one_of(rows[name], wanted) for name, wanted in where.items()])


def absent_values(rows: SortedRows, where: Where) -> Iterator[str]:
    """A warning for each column that lacks a listed value. It is an error if it lacks them all."""
    for name, wanted in where.items():
        logged = values.as_text(rows.table[name].unique()).to_pylist()
        if absent := [str(value) for value in wanted if value not in logged]:
            known = [value for value in logged[:1000] if value is not None]
            hint = suggestion(absent[0], known) or f" It has {listing(known)}."
            message = f"evaluation.where: column {name!r} never has the value {listing(absent)}.{hint}"
            if len(absent) == len(wanted):
                raise DataError(message)
            yield message


def explored_rows(columns: Mapping[str, pa.Array], propensity: np.ndarray) -> Where:
    """By the column that best marks the rows with a propensity of 1, or the first of several; empty if none does."""
    is_certain, best, found = propensity >= CERTAIN, _COVERAGE, Where()
    if not LEAST_UNEXPLORED <= is_certain.mean() < 1:
        return found
    for name, column in columns.items():
        labels = values.as_text(column).dictionary_encode(null_encoding="encode")
        if len(labels.dictionary) > _MOST_VALUES:
            continue
        label = labels.indices.to_numpy()
        marks = np.bincount(label, is_certain) >= _PURITY * np.bincount(label)
        if (coverage := marks[label[is_certain]].mean()) > best and not marks.all():
            best, found = coverage, {name: labels.dictionary.filter(pa.array(~marks)).sort().to_pylist()}
    return found


def explored_rows_in(logs: Logs, propensity: str, hidden: list[str]) -> Where:
    """Every column is tried, whether or not the config names it. The propensity's own values are the last resort."""
    names = [name for name in logs.names if name not in hidden][:_MOST_COLUMNS]
    unreadable = logs.unreadable(names)
    names = [*(name for name in names if name not in unreadable), propensity]
    types = {name: kind for name, kind in logs.types(names, names).items() if not values.is_nested(kind)}
    random, share = np.random.default_rng(0), _MOST_ROWS / logs.rows
    with contextlib.suppress(DataError):  # a column that nothing needs must not stop the run
        rows = pa.concat_batches([batch.filter(random.random(len(batch)) < share) for batch in logs.batches(types)])
        return explored_rows({name: rows[name] for name in types}, values.as_numbers(rows[propensity]))
    return {}
