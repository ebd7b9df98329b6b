"""Rows in episode order, on disk, in bounded memory.

Rows are dealt into files by the hash of their episode id, and each file is sorted in memory. One that does not
fit (an enormous episode, or logs with no ids) goes to DuckDB, whose sort spills to disk but is slower;
benchmarks/grouping.py compares the two. Files cover ranges of the hash, so their number does not affect the order.
"""

import contextlib
import math
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlcore.data import values
from rlcore.data.background import ahead
from rlcore.data.config import DataConfig
from rlcore.data.hashing import hash_text
from rlcore.data.problems import FILE, ROW
from rlcore.data.reading.types import conform

ID, ID_HASH, TIME, TIME_FRACTION = "__id__", "__id_hash__", "__order_0__", "__order_0_fraction__"
_MOST_PARTITION_BITS = 8  # each partition is an open file


def id_text(rows: pa.RecordBatch, columns: list[str]) -> pa.Array:
    """The canonical text of an id of one or more columns; null if any of them is."""
    parts = [values.as_text(rows[name]) for name in columns]
    return parts[0] if len(parts) == 1 else pc.binary_join_element_wise(*parts, "\x1f")


def with_sort_keys(rows: pa.RecordBatch, config: DataConfig) -> pa.RecordBatch:
    keys: dict[str, np.ndarray | pa.Array] = {}
    if config.episode:
        ids = id_text(rows, config.episode).fill_null("")
        keys |= {ID_HASH: hash_text(ids), ID: ids}
    for at, name in enumerate(config.order):
        column = rows[name]
        keys[f"__order_{at}__"], keys[f"__order_{at}_fraction__"] = seconds, fraction = values.as_times(column)
        if at and pa.types.is_string(column.type):  # ties may be broken by any text, such as an event id
            keys[f"__order_{at}__"] = np.where(np.isnan(fraction), 0, seconds)
            keys[f"__order_{at}_fraction__"] = np.where(values.is_null(column), np.nan, np.nan_to_num(fraction))
            keys[f"__order_{at}_text__"] = pc.if_else(np.isnan(fraction), column, "").fill_null("")
    return pa.record_batch(dict(zip(rows.schema.names, rows.columns, strict=True)) | keys)


def is_sort_key(name: str) -> bool:
    return name in (ID, ID_HASH) or name.startswith("__order_")


def order_keys(schema: pa.Schema) -> list[str]:
    return [name for name in schema.names if name.startswith("__order_")]


def sort_rows(
    batches: Iterator[pa.RecordBatch], size: int, memory_limit: int, folder: Path
) -> Iterator[pa.RecordBatch]:
    """`batches`, which have sort keys and about `size` bytes, in order. Ties keep their file order."""
    first = next(batches)
    batches = chain([first], batches)
    keys = [name for name in (ID_HASH, ID) if name in first.schema.names] + order_keys(first.schema)
    if not keys:
        yield from batches
        return
    # Up to a few dozen, more partitions are quicker than memory alone asks for: each is sorted within the cache.
    wanted = max(8 * size / memory_limit, min(size / 2**24, 32), 1)
    bits = math.ceil(math.log2(wanted)) if ID in keys else 0
    paths = _partition(batches, first.schema, min(bits, _MOST_PARTITION_BITS), folder)

    def sort(path: Path) -> Iterator[pa.RecordBatch]:
        if path.stat().st_size <= memory_limit / 4:
            return _sort_in_memory(path, keys)
        return _sort_on_disk(path, [*keys, FILE, ROW], memory_limit)

    with ahead(map(sort, paths)) as partitions:
        for path, ordered in zip(paths, partitions, strict=True):
            yield from ordered
            path.unlink()


def _partition(batches: Iterable[pa.RecordBatch], schema: pa.Schema, bits: int, folder: Path) -> list[Path]:
    paths = [folder / f"partition-{at}.arrow" for at in range(2**bits)]
    with contextlib.ExitStack() as stack:
        sinks = [stack.enter_context(pa.output_stream(path, buffer_size=2**16)) for path in paths]
        writers = [stack.enter_context(pa.ipc.new_stream(sink, schema)) for sink in sinks]
        for rows in batches:
            counts = np.array([len(rows)])
            if bits:
                partitions = (rows[ID_HASH].to_numpy() >> np.uint64(64 - bits)).astype(np.uint8)
                rows, counts = rows.take(np.argsort(partitions, kind="stable")), np.bincount(partitions)
            for writer, end, count in zip(writers, np.cumsum(counts), counts, strict=False):
                if count:
                    writer.write_batch(rows.slice(end - count, count))
    return paths


def _sort_in_memory(path: Path, keys: list[str]) -> Iterator[pa.RecordBatch]:
    """The order is found at once, and the rows are gathered as they are asked for."""
    with pa.memory_map(str(path)) as source:
        table = pa.ipc.open_stream(source).read_all().combine_chunks()
    order = pc.sort_indices(table.select(keys), [(key, "ascending") for key in keys])
    step = max(1, 2**24 * len(table) // max(table.nbytes, 1))
    return (
        rows for start in range(0, len(table), step) for rows in table.take(order[start : start + step]).to_batches()
    )


def _sort_on_disk(path: Path, keys: list[str], memory_limit: int) -> Iterator[pa.RecordBatch]:
    import duckdb  # few runs need it

    settings = {
        "memory_limit": f"{max(memory_limit // 2, 2**27)}B",
        "temp_directory": str(path.with_suffix(".spill")),
        "threads": max(1, min(pa.cpu_count(), memory_limit // 2**28)),
        "autoinstall_known_extensions": False,
    }
    with pa.memory_map(str(path)) as source, duckdb.connect(config=settings) as database:  # type: ignore[arg-type]
        reader = pa.ipc.open_stream(source)
        schema = reader.schema
        # Users' column names stay out of the query.
        numbered = pa.schema([(f"c{at}", _for_duckdb(field.type)) for at, field in enumerate(schema)])
        renamed = (rows.rename_columns(numbered.names).cast(numbered) for rows in reader)
        relation = database.from_arrow(pa.RecordBatchReader.from_batches(numbered, renamed))
        try:
            for rows in relation.order(", ".join(f"c{schema.names.index(key)}" for key in keys)).to_arrow_reader(2**14):
                columns = [conform(column, field.type) for column, field in zip(rows.columns, schema, strict=True)]
                yield pa.record_batch(columns, schema=schema)
        except duckdb.Error as error:
            raise OSError(f"sorting failed: {error}") from None


def _for_duckdb(kind: pa.DataType) -> pa.DataType:
    """A duration would come back as a calendar interval, so it travels as its count of ticks."""
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _for_duckdb(field.type)) for field in kind])
    return pa.int64() if pa.types.is_duration(kind) else kind


class SortedRows:
    """Sorted rows in a memory-mapped Arrow file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.table = pa.ipc.open_file(pa.memory_map(str(path))).read_all()

    @classmethod
    def write(cls, batches: Iterator[pa.RecordBatch], path: Path) -> "SortedRows":
        first = next(batches)
        with pa.ipc.new_file(path, first.schema) as writer:
            for rows in chain([first], batches):
                writer.write_batch(rows)
        return cls(path)

    def __len__(self) -> int:
        return len(self.table)

    def windows(self, memory_limit: int, extra_bytes: int = 0) -> Iterator[tuple[int, int]]:
        """Ranges of rows small enough to work on, where a row grows by `extra_bytes`."""
        row_bytes = self.path.stat().st_size // max(len(self), 1) + extra_bytes + 256
        step = max(1, min(2**16, memory_limit // (16 * row_bytes)))
        return ((start, min(start + step, len(self))) for start in range(0, len(self), step))

    def slice(self, start: int, stop: int, columns: Iterable[str] | None = None) -> pa.RecordBatch:
        table = self.table if columns is None else self.table.select(list(dict.fromkeys([*columns, FILE, ROW])))
        rows = table.slice(start, stop - start)
        return pa.record_batch([values.whole(column) for column in rows.columns], schema=rows.schema)

    def take(self, rows: np.ndarray, columns: list[str]) -> pa.Table:
        """The rows at these ascending indices. `Table.take` would first join whole columns in memory."""
        table, taken, start = self.table.select(columns), [], 0
        for batch in table.to_batches():
            low, high = np.searchsorted(rows, [start, start + len(batch)])
            if high > low:
                taken.append(batch.take(rows[low:high] - start))
            start += len(batch)
        return pa.Table.from_batches(taken, table.schema)
