"""CSV files, with any common separator and encoding."""

import csv
import io
import logging
import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cached_property, reduce
from itertools import islice
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from rlcore.data.reading.cells import CellType
from rlcore.data.reading.files import File
from rlcore.data.reading.json_lines import open_text
from rlcore.data.reading.parts import Columns, Part, Types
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
        with self.file.reading(), self.file.open() as stream:
            text = open_text(stream)
            try:
                while text.read(2**22):
                    pass
            except UnicodeDecodeError:
                logger.warning("%s is not UTF-8, so it is read as Windows-1252.", self.name)
                return "cp1252"
        return "utf-8-sig"

    @cached_property
    def _dialect(self) -> _Dialect:
        with self.file.reading(), self.file.open() as stream:
            try:
                text = open_text(stream, self._encoding)
                sample = text.read(_SAMPLE_CHARACTERS) + text.readline()
                return max((_read_header(sample, each) for each in ",;\t|"), key=lambda found: found[0])[1]
            except (UnicodeDecodeError, csv.Error) as error:
                raise DataError(f"{self.name} is not a CSV, JSON Lines or Parquet file ({error}).") from None

    @property
    def names(self) -> list[str]:
        return [name for name in self._dialect.names if name]  # an unnamed column is a frame's index

    def _blocks(self) -> Iterator[pa.RecordBatch]:
        separator, names, skipped, padded = self._dialect
        numbered = [str(at) for at in range(len(names))]
        with self.file.reading(), self.file.open() as stream:
            text = open_text(stream, self._encoding)
            for _ in range(skipped):
                text.readline()
            if not (body := _Utf8(_unpadded(text, separator) if padded else text.read)).peek():
                return
            reader = pyarrow.csv.open_csv(
                body,
                pyarrow.csv.ReadOptions(column_names=numbered, block_size=2**22, use_threads=False),
                pyarrow.csv.ParseOptions(
                    delimiter=separator,
                    newlines_in_values=True,
                    ignore_empty_lines=len(names) > 1,
                    invalid_row_handler=lambda row: "error" if row.text.strip(f" \t\x1a{separator}") else "skip",
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(numbered, pa.string()), null_values=[""], strings_can_be_null=True
                ),
            )
            for block in reader:
                if self._skip_blank_rows:
                    block = block.filter(reduce(pc.or_, (column.is_valid() for column in block.columns)))
                yield block.rename_columns(names)

    def measure(self, columns: list[str]) -> tuple[Types, int, int]:
        self._refuse_repeats(self.names, columns)
        comma = self._dialect.separator == ";"
        new = {name: CellType(f"{self.name}, column {name!r}", comma) for name in columns if name not in self.cells}
        if new or self._rows < 0:
            self._rows = 0
            for block in self._blocks() if self.names else ():
                self._rows += len(block)
                for name, cells in new.items():
                    cells.observe(block[name])
                    self._sizes[name] += block[name].nbytes
            self.cells |= new
        return {name: self.cells[name].type for name in columns}, self._rows, sum(self._sizes[name] for name in columns)

    def read(self, types: Types) -> Iterator[Columns]:
        self.measure(list(types))
        for block in self._blocks():
            yield len(block), {name: self.cells[name].convert(block[name], kind) for name, kind in types.items()}


def _read_header(sample: str, separator: str) -> tuple[tuple[float, int], _Dialect]:
    """How well `separator` explains the sample, and the dialect that it gives."""
    csv.field_size_limit(max(csv.field_size_limit(), len(sample)))
    reader = csv.reader(io.StringIO(sample), delimiter=separator, skipinitialspace=True)
    rows = [
        (reader.line_num, row) for _, row in zip(range(_SAMPLE_LINES), reader, strict=False) if "".join(row).strip()
    ]
    rows = [(line, row) for line, row in rows if not re.fullmatch(r"sep=.", separator.join(row))]
    if not rows:
        return (0, 0), _Dialect(separator, [], 0)
    width, agreeing = max(Counter(len(row) for _, row in rows).items(), key=lambda pair: (pair[1], pair[0]))
    # Titles and comments above the header fill a single cell.
    full = (each for each in rows if sum(map(bool, each[1])) > 1 or len(each[1]) == width <= 2)
    line, header = next((each for each in full if len(each[1]) == width or each[1][0][:1] != "#"), rows[0])
    score = agreeing / len(rows) + (len(header) == width) if width > 1 else 1.5 * (len(header) == 1)
    padded = 0 < sample.split("\n")[line - 1].count(f"{separator} ") >= len(header) - 1
    return (score, width), _Dialect(separator, [name.strip() for name in header], line, padded)


def _unpadded(text: io.TextIOWrapper, separator: str) -> Callable[[int], str]:
    """Reads at least so many characters, rewritten: Arrow takes a quote after a space for part of the cell."""
    rows = csv.reader(text, delimiter=separator, skipinitialspace=True)

    def read(size: int) -> str:
        out = io.StringIO()
        writer = csv.writer(out, delimiter=separator)
        while out.tell() < size and (some := list(islice(rows, 1000))):
            writer.writerows(some)
        return out.getvalue()

    return read


class _Utf8(io.RawIOBase):
    """Decoded text as the UTF-8 bytes that Arrow reads."""

    def __init__(self, read_text: Callable[[int], str]) -> None:
        self._read_text, self._waiting = read_text, b""

    def readable(self) -> bool:
        return True

    def peek(self, size: int = 1) -> bytes:
        if len(self._waiting) < size:
            self._waiting += self._read_text(size - len(self._waiting)).encode()
        return self._waiting[:size]

    def read(self, size: int = 2**22) -> bytes:
        data = self.peek(size)
        self._waiting = self._waiting[len(data) :]
        return data
