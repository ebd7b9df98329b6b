"""Parquet files, alone or in a Delta table."""

import logging
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import chain, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from rlcore.data.reading.delta import Piece
from rlcore.data.reading.files import File
from rlcore.data.reading.parts import TypedPart
from rlcore.data.reading.types import unreadable_field

logger = logging.getLogger(__name__)

_BUFFER_BYTES = 2**16
_PAGE_BYTES = 2**20  # the usual size of a page of values, and the usual limit of a dictionary
_PAGES_HELD = 4  # by a column's reader: a page and a dictionary, each as stored and as decoded
_READER_BYTES = 2**14


class _Footer(NamedTuple):
    schema: pa.Schema
    rows: int
    sizes: Counter[str]
    reader_bytes: Counter[str]  # what it takes to have a column open


class ParquetPart(TypedPart):
    def __init__(self, file: File, memory_limit: int, scratch: Path | None) -> None:
        super().__init__(file.name, memory_limit)
        self.file, self._scratch = file, scratch
        self._has_foreign_types = False

    @contextmanager
    def _open(self) -> Iterator[pq.ParquetFile]:
        # As nanoseconds, the default, INT96 times outside 1677 to 2262 wrap around in silence.
        options = {"coerce_int96_timestamp_unit": "us", "buffer_size": _BUFFER_BYTES, "pre_buffer": False}
        with self.file.reading(), self.file.filesystem.open_input_file(self.file.path) as source:
            try:
                parquet = pq.ParquetFile(source, **options)
            except pa.ArrowNotImplementedError:  # polars notes types that Arrow lacks, such as Int128
                parquet = pq.ParquetFile(source, metadata=_without_arrow_schema(source), **options)
                self._has_foreign_types = True
            yield parquet

    @cached_property
    def _footer(self) -> _Footer:
        with self._open() as parquet:
            schema, owners = parquet.schema_arrow, [path[0] for path in parquet.reader.column_paths]
            sizes, reader_bytes = Counter[str](), Counter[str]()
            for group in map(parquet.metadata.row_group, range(parquet.num_row_groups)):
                held = Counter[str]()
                for at, name in enumerate(owners):
                    chunk = group.column(at)
                    each = {"FLOAT": 4, "BYTE_ARRAY": 32}.get(chunk.physical_type, 8)
                    sizes[name] += max(chunk.total_uncompressed_size, each * chunk.num_values)
                    held[name] += _PAGES_HELD * min(chunk.total_uncompressed_size, _PAGE_BYTES) + _READER_BYTES
                reader_bytes |= held
            opaque = {
                name: holds for at, name in enumerate(owners) if (holds := self._opaque(parquet.schema.column(at)))
            }
            rows = parquet.metadata.num_rows
        if self._has_foreign_types:
            logger.warning(
                "%s has a column of a type that Arrow lacks, so any durations in it are read as plain counts.",
                self.name,
            )
        fields = [
            unreadable_field(field.name, opaque[field.name]) if field.name in opaque else field for field in schema
        ]
        return _Footer(pa.schema(fields), rows, sizes, reader_bytes)

    def _opaque(self, leaf: Any) -> str | None:
        """What a column holds, if Arrow would hand it over as mere bytes."""
        if leaf.converted_type == "INTERVAL":
            return "calendar intervals"
        if self._has_foreign_types and leaf.length == 16 and leaf.logical_type.type == "NONE":
            return "128-bit integers"
        return None

    @property
    def schema(self) -> pa.Schema:
        return self._footer.schema

    def _extent(self, columns: list[str]) -> tuple[int, int]:
        return self._footer.rows, sum(self._footer.sizes[name] for name in columns)

    def _stored(self, columns: list[str]) -> Iterator[pa.RecordBatch]:
        bands, step = self._bands(columns), self._step(columns)
        with self._open() as parquet:
            for group in range(parquet.num_row_groups):
                readers = [_read_band(parquet, group, band, step) for band in bands]
                yield from readers[0] if len(readers) == 1 else _side_by_side(readers, self._scratch)

    def _bands(self, columns: list[str]) -> list[list[str]]:
        """The columns, in sets that can be open at once."""
        bands: list[list[str]] = [[]]
        held = 0
        for name in columns:
            if bands[-1] and held + self._footer.reader_bytes[name] > self.memory_limit / 8:
                bands, held = [*bands, []], 0
            bands[-1].append(name)
            held += self._footer.reader_bytes[name]
        return bands


class DeltaPart(ParquetPart):
    """It has the table's columns, among them its partition's and those that were added since it was written."""

    def __init__(self, file: File, piece: Piece, memory_limit: int) -> None:
        super().__init__(file, memory_limit, None)
        self._piece = piece

    @property
    def schema(self) -> pa.Schema:
        return self._piece.schema

    def _stored(self, columns: list[str]) -> Iterator[pa.RecordBatch]:
        with self.file.reading():
            # A row group at a time, or Arrow would read far ahead of what is used.
            for group in self._piece.fragment.split_by_row_group(schema=self.schema):
                yield from group.to_batches(self.schema, columns, batch_size=self._step(columns), use_threads=False)


def _read_band(parquet: pq.ParquetFile, group: int, columns: list[str], step: int) -> Iterator[pa.RecordBatch]:
    for rows in parquet.iter_batches(step, [group], columns):
        yield rows.select(columns)  # a name with a dot may have brought along a struct's field


def _side_by_side(bands: list[Iterator[pa.RecordBatch]], scratch: Path | None) -> Iterator[pa.RecordBatch]:
    """Each band is decoded to disk in turn, from where all can be read together in little memory."""
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        path, ends = str(Path(folder, "bands")), [0]
        with pa.output_stream(path, buffer_size=_BUFFER_BYTES) as sink:
            for band in bands:
                if (first := next(band, None)) is None:
                    return
                with pa.ipc.new_stream(sink, first.schema) as writer:
                    for rows in chain([first], band):
                        writer.write_batch(rows)
                ends.append(sink.tell())
        with pa.OSFile(path) as source:
            streams = [pa.ipc.open_stream(source.get_stream(start, end - start)) for start, end in pairwise(ends)]
            for pieces in zip(*streams, strict=True):
                names = [name for rows in pieces for name in rows.schema.names]
                yield pa.record_batch([column for rows in pieces for column in rows.columns], names)


def _without_arrow_schema(source: pa.NativeFile) -> pq.FileMetaData:
    """The footer with Parquet's own types alone. pyarrow has no option for that, so the note is given another key."""
    length = int.from_bytes(source.read_at(4, source.size() - 8), "little") + 8
    footer = source.read_at(length, source.size() - length)
    return pq.read_metadata(pa.BufferReader(footer.replace(b"ARROW:schema", b"ARROW:unused")))
