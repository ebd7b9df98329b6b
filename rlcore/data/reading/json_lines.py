"""JSON Lines files."""

import codecs
import io
import json
from collections.abc import Iterator
from functools import cached_property
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from rlcore.data import values
from rlcore.data.reading.files import File
from rlcore.data.reading.parts import Columns, Part, Types
from rlcore.data.reading.types import TypeConflict, conform, merge_types, plain_type
from rlcore.errors import DataError

_BLOCK_CHARACTERS = 2**22
_LARGEST_ARRAY_FILE = 2**27


def open_text(stream: IO[bytes], fallback: str = "utf-8-sig") -> io.TextIOWrapper:
    """Text in the encoding that the byte-order mark names, or else in `fallback`."""
    start = stream.peek(2)[:2]  # type: ignore[attr-defined]
    encoding = "utf-16" if start in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else fallback
    return io.TextIOWrapper(stream, encoding)


def parse_lines(data: Any) -> pa.Table:
    """JSON Lines as a table in which text stays text: Arrow would turn what looks like a date into one."""
    options = pyarrow.json.ReadOptions(block_size=len(data) + 1)
    table = pyarrow.json.read_json(pa.BufferReader(data), options)
    schema = pa.schema([(field.name, _times_as_text(field.type)) for field in table.schema])
    if schema != table.schema:
        table = pyarrow.json.read_json(
            pa.BufferReader(data), options, pyarrow.json.ParseOptions(explicit_schema=schema)
        )
    return table


def _times_as_text(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _times_as_text(field.type)) for field in kind])
    if pa.types.is_list(kind):
        return pa.list_(_times_as_text(kind.value_type))
    return pa.string() if pa.types.is_timestamp(kind) else kind


class JsonPart(Part):
    types_are_guessed = True

    def __init__(self, file: File) -> None:
        self.file, self.name = file, file.name

    def _blocks(self) -> Iterator[tuple[int, dict[str, pa.Array | None]]]:
        """Rows and columns, with None for a column whose values have no common type."""
        with self.file.reading(), self.file.open() as stream:
            text, line = open_text(stream), 1
            try:
                while block := text.read(_BLOCK_CHARACTERS) + text.readline():
                    if line == 1 and block.lstrip().startswith("["):
                        yield self._columns(self._records(block + text.read(_LARGEST_ARRAY_FILE), 1))
                    elif block.strip():
                        yield self._parse(block, line)
                    line += block.count("\n")
            except UnicodeDecodeError:
                raise DataError(f"{self.name} is not UTF-8 text. Save it as UTF-8.") from None

    def _parse(self, block: str, line: int) -> tuple[int, dict[str, pa.Array | None]]:
        try:
            table = parse_lines(block.encode())
            if not any(map(_may_have_rounded_integers, table.columns)):
                return len(table), {name: values.whole(table[name]) for name in table.column_names}
        except pa.ArrowException:
            pass
        # The slow way takes mixed types and integers past int64, and can name a broken line.
        lines = enumerate(block.split("\n"), line)
        return self._columns([record for at, text in lines if text.strip() for record in self._records(text, at)])

    def _records(self, text: str, line: int) -> list[dict[str, Any]]:
        try:
            parsed = json.loads(text)
        except json.JSONDecodeError as error:
            raise DataError(
                f"{self.name}, line {line + error.lineno - 1}: not valid JSON ({error.msg}). Each line must hold "
                "one whole object; if the file was cut short, write it again."
            ) from None
        records = parsed if isinstance(parsed, list) else [parsed]
        if not all(isinstance(record, dict) for record in records):
            raise DataError(f"{self.name}, line {line}: expected a JSON object for each row.")
        return records

    @staticmethod
    def _columns(records: list[dict[str, Any]]) -> tuple[int, dict[str, pa.Array | None]]:
        names = dict.fromkeys(name for record in records for name in record)
        return len(records), {name: _array([record.get(name) for record in records]) for name in names}

    @cached_property
    def _survey(self) -> tuple[dict[str, pa.DataType | None], int, dict[str, int]]:
        types: dict[str, pa.DataType | None] = {}
        total, sizes = 0, dict[str, int]()
        for rows, columns in self._blocks():
            total += rows
            for name, column in columns.items():
                known = types.get(name, pa.null())
                try:
                    if column is None or known is None:
                        raise TypeConflict
                    types[name] = merge_types(known, plain_type(column.type), text_wins=True)
                    sizes[name] = sizes.get(name, 0) + column.nbytes
                except TypeConflict:
                    types[name] = None
        return types, total, sizes

    @property
    def names(self) -> list[str]:
        return list(self._survey[0])

    def measure(self, columns: list[str]) -> tuple[Types, int, int]:
        types, rows, sizes = self._survey
        if mixed := [name for name in columns if types[name] is None]:
            raise DataError(
                f"{self.name}: column {mixed[0]!r} mixes lists, objects and plain values. Give it one shape."
            )
        return {name: types[name] for name in columns}, rows, sum(sizes[name] for name in columns)

    def read(self, types: Types) -> Iterator[Columns]:
        for rows, columns in self._blocks():
            yield rows, {name: conform(columns.get(name, pa.nulls(rows)), kind) for name, kind in types.items()}


def _may_have_rounded_integers(column: pa.ChunkedArray) -> bool:
    if not pa.types.is_floating(column.type):
        return False
    return bool(pc.any(pc.and_(pc.greater_equal(column, 2.0**63), pc.less(column, 1e30))).as_py())


def _array(cells: list[Any]) -> pa.Array | None:
    try:
        return pa.array(cells)
    except (pa.ArrowException, OverflowError):
        if any(isinstance(cell, list | dict) for cell in cells):
            return None
    if not any(isinstance(cell, str) for cell in cells) and any(isinstance(cell, float) for cell in cells):
        return pa.array([None if cell is None else float(cell) for cell in cells])
    cells = [None if cell != cell else cell for cell in cells]  # pandas writes NaN for missing text
    return pa.array(
        [cell if cell is None or isinstance(cell, str) else json.dumps(cell) for cell in cells], pa.string()
    )
