"""A dict of NumPy arrays as an Arrow table. An entry that makes no column is an error only where it is used."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from rlcore.data.reading.types import unreadable_field

NOT_CONVERTED = (pa.ArrowException, TypeError, ValueError, OverflowError)
_ONE_FOR_EACH_ROW = "Give it one entry for each row, along its first axis, or leave it out."


def holds_arrays(frame: Any) -> bool:
    return isinstance(frame, Mapping) and any(
        isinstance(value, np.ndarray) or holds_arrays(value) for value in frame.values()
    )


def from_arrays(arrays: Mapping[Any, Any]) -> pa.Table:
    """Its rows are as many as most entries have: D4RL keeps settings and network weights beside its columns."""
    entries = {str(name): _entry(str(name), array) for name, array in arrays.items()}
    lengths = Counter(len(entry) for entry in entries.values() if not isinstance(entry, pa.Field))
    rows = max(lengths, key=lengths.__getitem__, default=0)
    fields, columns = [], []
    for name, entry in entries.items():
        if not isinstance(entry, pa.Field) and len(entry) != rows:
            entry = unreadable_field(name, f"{len(entry):,} rows where others have {rows:,}", _ONE_FOR_EACH_ROW)
        is_column = not isinstance(entry, pa.Field)
        fields.append(pa.field(name, entry.type) if is_column else entry)
        columns.append(entry if is_column else pa.nulls(rows))
    return pa.table(columns, schema=pa.schema(fields))


def _entry(name: str, value: Any) -> pa.Array | pa.Field:
    """A column, or the field that says why it is none."""
    if np.isscalar(value) or getattr(value, "ndim", None) == 0:
        return unreadable_field(name, "a single value", _ONE_FOR_EACH_ROW)
    try:
        return as_column(value)
    except NOT_CONVERTED as error:
        return unreadable_field(name, f"values that make no one Arrow type ({str(error)[:200]})")


def as_column(value: Any) -> pa.Array:
    """The first axis counts rows, and each further one is a list. A dict of arrays is a struct."""
    if isinstance(value, Mapping):
        return pa.StructArray.from_arrays(list(map(as_column, value.values())), list(map(str, value)))
    if not isinstance(value, np.ndarray):
        return value if isinstance(value, pa.ChunkedArray) else pa.array(value)
    if 0 in value.shape[1:]:
        raise ValueError(f"its shape is {value.shape}")
    if value.dtype.names:
        return as_column({name: value[name] for name in value.dtype.names})
    column = pa.array(value.ravel(), from_pandas=value.dtype == object)
    for size in reversed(value.shape[1:]):
        column = pa.FixedSizeListArray.from_arrays(column, size)
    return column
