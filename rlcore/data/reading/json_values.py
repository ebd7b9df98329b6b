"""JSON text as Arrow values, in time and memory that grow with the text."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.json

from rlcore.data.reading.types import merge_types, plain_type

DEEPEST = 50  # Arrow's files hold 64 levels, and its parser has no limit but the stack
_PIECE_CELLS = 2**22
_MANY_KEYS, _CELLS_FOR_A_CHARACTER = 1000, 32
_BETWEEN_OBJECTS = re.compile(r"\}[ \t]*\n(?=\s*\{)")
_ESCAPES = re.compile(r"\\(?:\\|ud[89ab]\w\w\\ud[c-f]\w\w|(ud[89a-f]\w\w))", re.IGNORECASE)
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}\n"))


def pieces(text: str) -> Iterator[str]:
    """Whole objects, few at a time: Arrow gives each a cell for every key that any other has."""
    count = math.ceil(math.sqrt(text.count("{") * text.count(":") / _PIECE_CELLS))
    cuts = (_BETWEEN_OBJECTS.search(text, len(text) * at // count) for at in range(1, count))
    start = 0
    for stop in sorted({cut.end() for cut in cuts if cut}):
        yield from pieces(text[start:stop])
        start = stop
    yield from pieces(text[start:]) if start else [text]


def spell_out_half_characters(text: str) -> str:
    """Text that was cut in the middle of an emoji holds an escape that UTF-8 cannot; it is kept as it is written."""
    return _ESCAPES.sub(lambda found: "\\" + found[0] if found[1] else found[0], text) if "\\" in text else text


def parse_lines(text: str, schema: pa.Schema | None = None) -> pa.Table:
    """JSON Lines as a table; with `schema`, only those columns."""
    data = text.encode()
    read = pyarrow.json.ReadOptions(block_size=len(data) + 1, use_threads=False)
    if schema is not None:
        parse = pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore")
        return pyarrow.json.read_json(pa.BufferReader(data), read, parse)
    if _depth(data) > 4 * DEEPEST:  # with room for the brackets in strings
        raise pa.ArrowInvalid("nested too deeply")
    table = pyarrow.json.read_json(pa.BufferReader(data), read)
    if not any("timestamp[" in str(kind) for kind in table.schema.types):
        return table
    return parse_lines(text, pa.schema([(field.name, _times_as_text(field.type)) for field in table.schema]))


def _depth(data: bytes) -> int:
    """The most brackets that any line has open."""
    marks = np.frombuffer(b"\n" + data.translate(None, _NOT_BRACKETS), np.uint8)
    open_ones = np.cumsum(np.isin(marks, list(b"[{")).astype(np.int8) - np.isin(marks, list(b"]}")))
    lines = np.flatnonzero(marks == ord("\n"))
    return int((np.maximum.reduceat(open_ones, lines) - open_ones[lines]).max())


def _times_as_text(kind: pa.DataType) -> pa.DataType:
    """Arrow would turn text that looks like a date into one."""
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _times_as_text(field.type)) for field in kind])
    if pa.types.is_list(kind):
        return pa.list_(_times_as_text(kind.value_type))
    return pa.string() if pa.types.is_timestamp(kind) else kind


class Unreadable(Exception):
    """Completes a sentence about a column."""


@dataclass
class Shape:
    """The type of a column of JSON values, widened by every piece seen."""

    text_wins: bool
    type: pa.DataType = field(default_factory=pa.null)
    keys: int = 0
    _last: pa.DataType | None = None

    def widen(self, kind: pa.DataType, rows: int, characters: int) -> None:
        """`rows` and `characters` are those of all the pieces so far."""
        if kind != self._last:
            _count_keys(kind)  # refuses what is too deep to merge
            self.type = merge_types(self.type, plain_type(kind), self.text_wins)
            self.keys, self._last = _count_keys(self.type), kind
        if self.keys > _MANY_KEYS and self.keys * rows > max(2 * _PIECE_CELLS, _CELLS_FOR_A_CHARACTER * characters):
            raise Unreadable(
                f"holds objects with more than {_MANY_KEYS:,} different keys, of which each row has few. "
                "Write the keys as a list, or store the column as a map in Parquet."
            )


def _count_keys(kind: pa.DataType, depth: int = 0) -> int:
    if depth > DEEPEST:
        raise Unreadable(f"is nested more than {DEEPEST} deep. Flatten it.")
    if pa.types.is_struct(kind):
        return sum(1 + _count_keys(field.type, depth + 1) for field in kind)
    return _count_keys(kind.value_type, depth + 1) if pa.types.is_list(kind) else 0
