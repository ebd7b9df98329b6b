"""What every reader offers, and the readers of typed data: Parquet files and tables in memory."""

import hashlib
import io
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from rlcore.data import values
from rlcore.data.reading.files import File
from rlcore.data.reading.types import conform, plain_type
from rlcore.errors import DataError

Types = dict[str, pa.DataType]
Columns = tuple[int, dict[str, pa.Array]]  # a number of rows, and columns of that length
BATCH_BYTES = 2**24


class Part(ABC):
    """One file or table."""

    name: str
    types_are_guessed = False

    @property
    @abstractmethod
    def names(self) -> list[str]:
        """The columns it has."""

    @abstractmethod
    def measure(self, columns: list[str]) -> tuple[Types, int, int]:
        """The plain types of these columns, the number of rows, and roughly the columns' bytes in memory."""

    @abstractmethod
    def read(self, types: Types) -> Iterator[Columns]:
        """These columns, as these plain types."""

    def _refuse_repeats(self, names: list[str], columns: list[str]) -> None:
        if len(set(names)) < len(names) and (twice := [name for name in columns if names.count(name) > 1]):
            raise DataError(f"{self.name} has two columns named {twice[0]!r}. Rename one.")


def _conformed(batch: pa.RecordBatch, types: Types) -> Columns:
    return len(batch), {name: conform(batch[name], kind) for name, kind in types.items()}


def _rows_in_a_batch(rows: int, size: int) -> int:
    return max(1, min(2**17, BATCH_BYTES * rows // max(size, 1)))


class ParquetPart(Part):
    def __init__(self, file: File) -> None:
        self.file, self.name = file, file.name

    def _open(self, source: Any) -> pq.ParquetFile:
        # As nanoseconds, the default, INT96 times outside 1677 to 2262 wrap around in silence.
        return pq.ParquetFile(source, coerce_int96_timestamp_unit="us", buffer_size=2**20, pre_buffer=False)

    @cached_property
    def _footer(self) -> tuple[pa.Schema, int, dict[str, int]]:
        with self.file.reading(), self.file.filesystem.open_input_file(self.file.path) as source:
            parquet = self._open(source)
            sizes: dict[str, int] = {}
            for group in map(parquet.metadata.row_group, range(parquet.num_row_groups)):
                for chunk in map(group.column, range(group.num_columns)):
                    each = {"FLOAT": 4, "BYTE_ARRAY": 32}.get(chunk.physical_type, 8)
                    name = chunk.path_in_schema.partition(".")[0]
                    sizes[name] = sizes.get(name, 0) + max(chunk.total_uncompressed_size, each * chunk.num_values)
            return parquet.schema_arrow, parquet.metadata.num_rows, sizes

    @property
    def names(self) -> list[str]:
        return self._footer[0].names

    def measure(self, columns: list[str]) -> tuple[Types, int, int]:
        schema, rows, sizes = self._footer
        self._refuse_repeats(schema.names, columns)
        types = {name: plain_type(schema.field(name).type) for name in columns}
        return types, rows, sum(sizes.get(name, 8 * rows) for name in columns)

    def read(self, types: Types) -> Iterator[Columns]:
        _, rows, size = self.measure(list(types))
        with self.file.reading(), self.file.filesystem.open_input_file(self.file.path) as source:
            parquet = self._open(source)
            for group in range(parquet.num_row_groups):
                for batch in parquet.iter_batches(_rows_in_a_batch(rows, size), [group], list(types)):
                    yield _conformed(batch, types)

    def is_all_null(self, column: str) -> bool:
        return all(batch[column].null_count == rows for rows, batch in self.read(self.measure([column])[0]))


class TablePart(Part):
    name = "the table"

    def __init__(self, frame: Any) -> None:
        self.table = as_table(frame)

    @property
    def names(self) -> list[str]:
        return self.table.column_names

    def measure(self, columns: list[str]) -> tuple[Types, int, int]:
        self._refuse_repeats(self.names, columns)
        types = {name: plain_type(self.table[name].type) for name in columns}
        return types, len(self.table), self.table.select(columns).get_total_buffer_size()

    def read(self, types: Types) -> Iterator[Columns]:
        step = _rows_in_a_batch(*self.measure(list(types))[1:])
        for start in range(0, len(self.table), step):
            rows = self.table.slice(start, step)
            yield len(rows), {name: _conform_chunks(rows[name], kind) for name, kind in types.items()}

    def digest(self) -> str:
        """A hash of the table's contents."""
        sink = _Hashing()
        with pa.ipc.new_stream(sink, self.table.schema) as writer:
            writer.write_table(self.table, max_chunksize=2**16)
        return sink.hash.hexdigest()


class _Hashing(io.RawIOBase):
    def __init__(self) -> None:
        self.hash = hashlib.sha256()

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self.hash.update(data)
        return len(data)


def _conform_chunks(column: pa.ChunkedArray, kind: pa.DataType) -> pa.Array:
    return values.whole(pa.chunked_array([conform(chunk, kind) for chunk in column.chunks], kind))


def as_table(frame: Any) -> pa.Table:
    """An Arrow table from one, or from a pandas or polars frame."""
    if isinstance(frame, pa.Table):
        return frame
    try:
        if type(frame).__module__.startswith("pandas"):
            return _from_pandas(frame)
        return pa.table(frame.collect() if type(frame).__name__ == "LazyFrame" else frame)
    except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
        raise DataError(f"Cannot read this {type(frame).__name__} as a table: {error}") from None


def _from_pandas(frame: Any) -> pa.Table:
    """A column of mixed types becomes text, as it would in a CSV file."""
    try:
        return pa.Table.from_pandas(frame, preserve_index=any(frame.index.names))
    except pa.ArrowException:
        frame = frame.copy(deep=False)
    for name in frame.columns[frame.dtypes == "object"]:
        try:
            pa.array(frame[name], from_pandas=True)
        except pa.ArrowException:
            frame[name] = frame[name].map(str, na_action="ignore")
    return pa.Table.from_pandas(frame, preserve_index=any(frame.index.names))
