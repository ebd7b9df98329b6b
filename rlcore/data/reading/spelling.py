"""A text file does not say which of its values are numbers and which are labels, so a column's role settles it."""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlcore.data import values
from rlcore.data.reading.cells import CellType
from rlcore.data.reading.logs import Logs
from rlcore.data.reading.parts import Types

logger = logging.getLogger(__name__)
_Path = tuple[str, ...]  # a column, and the fields below it


def batches_by_role(
    logs: Logs, types: Types, labels: Collection[str], features: Collection[str]
) -> Iterator[pa.RecordBatch]:
    """As `Logs.batches`, but `labels` such as 1.1 and 1.10 stay apart, and quoted numbers in `features` are numbers."""
    if not all(part.types_are_guessed for part in logs.parts):
        yield from logs.batches(types)
        return
    labels = set(labels)
    merged = [name for name in labels if types.get(name) == pa.float64() and _spells_a_number_twice(logs, name)]
    quoted = _quoted_numbers(logs, {name: types[name] for name in features}, labels)
    for rows in logs.batches(types | dict.fromkeys(merged, pa.string())):
        columns = zip(rows.schema.names, rows.columns, strict=True)
        yield (
            pa.record_batch({name: _unquoted(column, (name,), quoted) for name, column in columns}) if quoted else rows
        )


def _spells_a_number_twice(logs: Logs, name: str) -> bool:
    found = [rows[name].unique() for rows in logs.batches({name: pa.string()})]
    spellings = pa.chunked_array(found, pa.string()).unique()
    numbers = values.as_numbers(pc.replace_substring(spellings, ",", "."))
    ordered = np.sort(numbers)
    if len(twice := ordered[1:][ordered[1:] == ordered[:-1]]):
        first, second, *_ = spellings.filter(numbers == twice[0]).to_pylist()
        logger.warning("Column %r holds labels, so %r and %r count as different.", name, first, second)
    return bool(len(twice))


def _quoted_numbers(logs: Logs, types: Types, labels: set[str]) -> dict[_Path, CellType]:
    """The text that a CSV file would give as numbers. BigQuery's JSON quotes every integer."""
    found: dict[_Path, CellType] = defaultdict(lambda: CellType("quoted numbers"))
    types = {name: kind for name, kind in types.items() if pa.types.is_string(kind) or pa.types.is_struct(kind)}
    for rows in logs.batches(types) if types else ():
        for path, text in (leaf for name in types for leaf in _text_leaves(rows[name], (name,), labels)):
            found[path].observe(text)
        if not any(cells.could_be_plain_numbers for cells in found.values()):
            break
    return {path: cells for path, cells in found.items() if cells.could_be_plain_numbers and not cells.only_missing}


def _text_leaves(column: pa.Array, path: _Path, labels: set[str]) -> Iterator[tuple[_Path, pa.Array]]:
    if ".".join(path) in labels:
        return
    if pa.types.is_string(column.type):
        yield path, column
    elif pa.types.is_struct(column.type):
        for name, field in zip(column.type.names, column.flatten(), strict=True):
            yield from _text_leaves(field, (*path, name), labels)


def _unquoted(column: pa.Array, path: _Path, quoted: dict[_Path, CellType]) -> pa.Array:
    if path in quoted:
        return quoted[path].convert(column, quoted[path].type)
    if not pa.types.is_struct(column.type) or not column.type.names:
        return column
    names = column.type.names
    fields = [_unquoted(field, (*path, name), quoted) for name, field in zip(names, column.flatten(), strict=True)]
    return pa.StructArray.from_arrays(fields, names, mask=column.is_null())
