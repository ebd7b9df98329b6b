"""Frames of pandas and polars as Arrow tables. A column that Arrow cannot hold is an error only where it is used."""

import contextlib
from collections.abc import Collection
from typing import Any

import numpy as np
import pyarrow as pa

from rlcore.data.reading.ndarrays import NOT_CONVERTED, from_arrays, holds_arrays
from rlcore.data.reading.types import unreadable_field
from rlcore.errors import DataError


def as_table(frame: Any) -> pa.Table:
    """An Arrow table from one, from a pandas or polars frame, or from a dict of NumPy arrays."""
    if isinstance(frame, pa.Table):
        return frame
    kind = type(frame)
    try:
        if kind.__module__.startswith("pandas"):
            return _from_pandas(frame)
        if kind.__module__.startswith("polars") and kind.__name__ != "Series":
            return _from_polars(frame.lazy().collect())
        return from_arrays(frame) if holds_arrays(frame) else pa.table(frame)
    except NOT_CONVERTED as error:
        raise DataError(f"Cannot read this {kind.__name__} as a table: {error}") from None


def _table(columns: list[tuple[pa.Field, Any]]) -> pa.Table:
    return pa.table([column for _, column in columns], schema=pa.schema([field for field, _ in columns]))


def _from_polars(frame: Any) -> pa.Table:
    return _table([_polars_column(series) for series in frame.get_columns()])


def _polars_column(series: Any) -> tuple[pa.Field, Any]:
    if not series.dtype.is_object():  # Arrow would get the objects' addresses
        with contextlib.suppress(*NOT_CONVERTED):
            column = pa.chunked_array(series)
            return pa.field(series.name, column.type), column
    return unreadable_field(series.name, f"values of type {series.dtype}"), pa.nulls(len(series))


def _from_pandas(frame: Any) -> pa.Table:
    keep_index = any(frame.index.names)
    with contextlib.suppress(*NOT_CONVERTED):
        return pa.Table.from_pandas(frame, preserve_index=keep_index)
    index = pa.Table.from_pandas(frame.iloc[:, :0], preserve_index=keep_index)
    columns = [_pandas_column(str(name), series) for name, series in frame.items()]
    columns += [pair for pair in zip(index.schema, index.columns, strict=True) if pair[0].name not in frame]
    return _table(columns)


def _pandas_column(name: str, series: Any) -> tuple[pa.Field, Any]:
    """Matrices become lists of lists, and a mixture of plain values becomes text, as it would in a CSV file."""
    for read in (None, _split_into_rows, _plain_text) if series.dtype == "object" else (None,):
        with contextlib.suppress(*NOT_CONVERTED):
            column = pa.array(series.map(read, na_action="ignore") if read else series, from_pandas=True)
            return pa.field(name, column.type), column
    holds = (
        "Python objects that make no one Arrow type" if series.dtype == "object" else f"values of type {series.dtype}"
    )
    return unreadable_field(name, holds), pa.nulls(len(series))


def _split_into_rows(cell: Any) -> Any:
    if not hasattr(cell, "__array__"):
        return cell
    array = np.asarray(cell)
    return [_split_into_rows(row) for row in array] if array.ndim > 1 else array


def _plain_text(cell: Any) -> str:
    if isinstance(cell, Collection) and not isinstance(cell, str | bytes):
        raise TypeError("its text would be no label")
    return str(cell)
