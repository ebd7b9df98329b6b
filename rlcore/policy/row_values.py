"""One state as a server has it at hand, turned into the dicts, lists and scalars of a table's row."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from rlcore.errors import DataError
from rlcore.settings import label_text


def as_row(row: Any, what: str) -> Mapping[str, Any]:
    """From a dict, a named tuple or a pandas Series."""
    if hasattr(row, "_asdict"):
        return row._asdict()
    if isinstance(row, Mapping):
        return row
    if not hasattr(row, "keys"):
        raise DataError(f"{what} must be a dict by column or a named tuple, not a {type(row).__name__}.")
    return dict(row)


def as_plain(value: Any, has_fields: bool = False) -> Any:
    """NumPy's numbers stay as they are, since a float32 label is spelt otherwise than its float64.

    A named tuple is a struct where the column `has_fields`, and otherwise a list.
    """
    if isinstance(value, str | bytes | int):
        return value
    if isinstance(value, np.datetime64 | np.timedelta64):
        return value.astype(f"{value.dtype.char}8[us]").item()
    if isinstance(value, pa.Scalar):
        return as_plain(value.as_py(), has_fields)
    if hasattr(value, "__array__") and not isinstance(value, np.generic):
        array = np.asarray(value)
        return [as_plain(item, has_fields) for item in array] if array.ndim else as_plain(array[()], has_fields)
    if has_fields and hasattr(value, "_asdict"):
        value = value._asdict()
    are_pairs = isinstance(value, list) and all(type(item) is tuple and len(item) == 2 for item in value)
    if are_pairs and value and (has_fields or isinstance(value[0][0], str)):
        value = dict(value)  # as Arrow spells a map
    if isinstance(value, Mapping):
        return {label_text(key): as_plain(item, has_fields) for key, item in value.items()}
    if isinstance(value, Collection):
        return [as_plain(item, has_fields) for item in value]
    return None if is_missing(value) else value


def is_missing(value: Any) -> bool:
    is_nan = isinstance(value, float | np.floating) and value != value
    return value is None or is_nan or type(value).__name__ in ("NAType", "NaTType")
