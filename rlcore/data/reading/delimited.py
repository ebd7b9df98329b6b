"""CSV files, with any common separator and encoding."""

import csv
import io
import logging
import re
from collections import Counter
from collections.abc import Container, Iterator
from functools import cached_property, reduce
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from rlcore.data.reading import foreign, spaces
from rlcore.data.reading.cells import CellType
from rlcore.data.reading.files import File
from rlcore.data.reading.json_lines import open_text
from rlcore.data.reading.layout import footer_fault, header_fault
from rlcore.data.reading.parts import Columns, Part, Types
from rlcore.data.reading.records import whole_records
from rlcore.errors import DataError

logger = logging.getLogger(__name__)
_SAMPLE_CHARACTERS, _SAMPLE_LINES = 2**20, 100


class _Dialect(NamedTuple):
    separator: str
    names: list[str]
    lines_before_rows: int
    padded: bool = False  # a space follows each separator


class CsvPart(Part):
    types_are_guessed = True

    def __init__(self, file: File, skip_blank_rows: bool) -> None:
        self.file, self.name, self._skip_blank_rows = file, file.name, skip_blank_rows
        self.cells: dict[str, CellType] = {}
        self._rows, self._sizes = -1, Counter[str]()

    @cached_property
    def _encoding(self) -> str:
        foreign.refuse_file(self.name, self.file.start())  # whatever its name says
        with self.file.reading(), self.file.open() as stream:
            text = open_text(stream)
            try:
                while text.read(2**22):
                    pass
            except UnicodeError:
                logger.warning("%s is not UTF-8, so it is read as Windows-1252.", self.name)
                return "cp1252"
        return "utf-8-sig"

    @cached_property
    def _dialect(self) -> _Dialect:
        with self.file.reading(), self.file.open() as stream:
            try:
                text = open_text(stream, self._encoding)
                sample = text.read(_SAMPLE_CHARACTERS) + text.readline()
                dialect, rows = _best_dialect(sample)
            except (UnicodeError, csv.Error) as error:
                raise DataError(f"{self.name} is not a CSV, JSON Lines or Parquet file ({error}).") from None
        self._refuse(header_fault(dialect.names, rows))
        return dialect

    def _refuse(self, fault: str | None) -> None:
        if fault:
            raise DataError(f"{self.name} {fault}")

    @cached_property
    def names(self) -> list[str]:
        return [name for name in self._dialect.names if name]  # an unnamed column is a frame's index

    def _blocks(self) -> Iterator[pa.RecordBatch]:
        separator, names, skipped, padded = self._dialect
        with self.file.reading(), self.file.open() as stream:
            text = open_text(stream, self._encoding)
            for block, line in whole_records(text, self.name, separator, padded, len(names)):
                above = max(0, skipped + 1 - line)
                if body := "".join(block.split("\n", above)[above:]):
                    yield from self._parse(body, line + above).rename_columns(names).to_batches()

    def _parse(self, body: str, line: int) -> pa.Table:
        separator, names, _, padded = self._dialect
        numbered, ragged = [str(at) for at in range(len(names))], []

        def on_ragged(row: Any) -> str:
            if not row.text.strip(f" \t\x1a{separator}"):
                return "skip"
            ragged.append(row)
            return "error"

        text = spaces.as_csv(body) if separator == " " else body
        text = _unpadded(text, separator) if padded else text
        data = text.encode()
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(column_names=numbered, block_size=len(data) + 1, use_threads=False),
                pyarrow.csv.ParseOptions(
                    delimiter=separator,
                    newlines_in_values=True,
                    ignore_empty_lines=len(names) > 1,
                    invalid_row_handler=on_ragged,
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(numbered, pa.string()), null_values=[""], strings_can_be_null=True
                ),
            )
        except pa.ArrowInvalid:
            if not ragged:
                raise
            row = ragged[0]
            line += text.count("\n", 0, max(0, f"\n{text}\n".find(f"\n{row.text}\n")))
            raise DataError(
                f"{self.name}, line {line}: the header has {len(names)} cells, but this row has {row.actual_columns}: "
                f"{row.text[:80]!r}. Quote any cell that holds {separator!r}, and remove totals and notes. If the file "
                "was cut short, write it again."
            ) from None
        if self._skip_blank_rows and all(column.null_count for column in table.columns):
            table = table.filter(reduce(pc.or_, (column.is_valid() for column in table.columns)))
        return table

    def _observe(self, columns: list[str]) -> None:
        new = {name: CellType(f"{self.name}, column {name!r}") for name in columns if name not in self.cells}
        if new or self._rows < 0:
            rows, block = 0, pa.record_batch({})
            for block in self._blocks() if self.names else ():
                rows += len(block)
                for name, cells in _by_name(block, new).items():
                    new[name].observe(cells)
                    self._sizes[name] += cells.nbytes
            self._refuse(footer_fault(block))
            self._rows = rows
            self.cells |= new

    @cached_property
    def _assumed_marks(self) -> dict[str, str]:
        """Whether 1.250 is about one or over a thousand, by the separator and the file's other columns."""
        self._observe(self.names)
        shown = {cells.shown_decimal_mark for cells in self.cells.values()} - {None}
        usual, other = (",", ".") if self._dialect.separator == ";" else (".", ",")
        if shown == {usual}:
            return {usual: usual, other: usual}
        return {other: other} if shown == {other} else {usual: usual}

    def measure(self, columns: list[str]) -> tuple[Types, int, int]:
        self._refuse_repeats(self.names, columns)
        self._observe(columns)
        for name in columns:
            if self.cells[name].doubtful_mark:
                self.cells[name].assumed_marks = self._assumed_marks
        return {name: self.cells[name].type for name in columns}, self._rows, sum(self._sizes[name] for name in columns)

    def read(self, types: Types) -> Iterator[Columns]:
        self.measure(list(types))
        with self.file.reading():
            for block in self._blocks():
                columns = _by_name(block, types)
                yield len(block), {name: self.cells[name].convert(columns[name], types[name]) for name in types}


def _by_name(block: pa.RecordBatch, wanted: Container[str]) -> dict[str, pa.Array]:
    return {name: block.column(at) for at, name in enumerate(block.schema.names) if name in wanted}


def _best_dialect(sample: str) -> tuple[_Dialect, list[list[str]]]:
    """With the rows below the header."""
    if spaced := spaces.read_header(sample):
        names, line, rows = spaced
        return _Dialect(" ", names, line), rows
    separators = [mark for mark in ",;\t|" if mark == "," or mark in sample]
    return max((_read_header(sample, separator) for separator in separators), key=lambda found: found[0])[1:]


def _read_header(sample: str, separator: str) -> tuple[tuple[float, int], _Dialect, list[list[str]]]:
    """How well `separator` explains the sample, the dialect that it gives, and the rows below the header."""
    csv.field_size_limit(max(csv.field_size_limit(), len(sample)))
    reader = csv.reader(io.StringIO(sample), delimiter=separator, skipinitialspace=True)
    rows = [
        (reader.line_num, row) for _, row in zip(range(_SAMPLE_LINES), reader, strict=False) if "".join(row).strip()
    ]
    rows = [(line, row) for line, row in rows if not re.fullmatch(r"sep=.", separator.join(row))]
    if not rows:
        return (0, 0), _Dialect(separator, [], 0), []
    width, agreeing = max(Counter(len(row) for _, row in rows).items(), key=lambda pair: (pair[1], pair[0]))
    # Titles and comments above the header fill a single cell.
    full = (row for row in rows if sum(map(bool, row[1])) > 1 or len(row[1]) == width <= 2)
    line, header = next((row for row in full if len(row[1]) == width or row[1][0][:1] != "#"), rows[0])
    score = agreeing / len(rows) + (len(header) == width) if width > 1 else 1.5 * (len(header) == 1)
    padded = 0 < sample.split("\n")[line - 1].count(f"{separator} ") >= len(header) - 1
    names, below = [name.strip() for name in header], [row for at, row in rows if at > line]
    return (score, width), _Dialect(separator, names, line, padded), below


def _unpadded(text: str, separator: str) -> str:
    """Arrow takes a quote after a space for part of the cell."""
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    out = io.StringIO()
    rows = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    csv.writer(out, delimiter=separator, lineterminator="\n").writerows(rows)
    return out.getvalue()
