"""Many files as one table."""

from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from rlcore.data.problems import FILE, ROW
from rlcore.data.reading.cells import CellType
from rlcore.data.reading.delimited import CsvPart
from rlcore.data.reading.files import File, find_files, is_uri
from rlcore.data.reading.json_lines import JsonPart
from rlcore.data.reading.parts import ParquetPart, Part, TablePart, Types
from rlcore.data.reading.types import TypeConflict, merge_types
from rlcore.errors import DataError

_REQUESTS_AT_ONCE = 8


class Logs:
    """The rows under some paths, or in a table in memory."""

    def __init__(self, source: Any, skip_blank_rows: bool = True) -> None:
        self.files = find_files(source) if isinstance(source, list) else []
        self.parts = [_part(file, skip_blank_rows) for file in self.files] or [TablePart(source)]
        self._partitions = [file.partitions for file in self.files] or [{}]

    def _each(self, work: Any, items: list[Any]) -> list[Any]:
        """`work` on each item; side by side where the time goes to waiting for an object store."""
        if not any(is_uri(file.name) for file in self.files):
            return [work(item) for item in items]
        pool = ThreadPoolExecutor(_REQUESTS_AT_ONCE)
        try:
            return list(pool.map(work, items))
        finally:
            pool.shutdown(cancel_futures=True)

    def versions(self) -> list[Any]:
        return self._each(File.version, self.files)

    @cached_property
    def _filled(self) -> list[int]:
        """The parts that have rows; an empty one's columns and types mean nothing."""
        counts = self._each(lambda part: part.measure([])[1], self.parts)
        return [at for at, count in enumerate(counts) if count]

    @property
    def rows(self) -> int:
        return sum(self.parts[at].measure([])[1] for at in self._filled)

    @property
    def file_names(self) -> list[str]:
        return [part.name for part in self.parts]

    @cached_property
    def names(self) -> list[str]:
        every = self._filled or range(len(self.parts))
        return list(dict.fromkeys(name for at in every for name in [*self.parts[at].names, *self._partitions[at]]))

    def files_without(self, column: str) -> list[str]:
        lacking = (at for at in self._filled if column not in self._partitions[at])
        return [self.parts[at].name for at in lacking if column not in self.parts[at].names]

    def _stored(self, at: int, columns: Collection[str]) -> list[str]:
        names = set(self.parts[at].names)
        return [name for name in columns if name in names]

    def size(self, columns: Collection[str]) -> int:
        return sum(self.parts[at].measure(self._stored(at, columns))[2] for at in self._filled)

    def _partition_type(self, column: str) -> CellType:
        cells = CellType(f"partition {column!r}")
        cells.observe(pa.array([each.get(column) for each in self._partitions], pa.string()))
        return cells

    def types(self, columns: Collection[str], labels: Collection[str] = ()) -> Types:
        """One type for each column. Only `labels` may be text in some files and numbers in others."""
        found: dict[str, list[tuple[Part, pa.DataType]]] = {name: [] for name in columns}
        partitions = {name: self._partition_type(name).type for name in set().union(*self._partitions) & set(columns)}
        for at in self._filled:
            part = self.parts[at]
            inherited = {name: kind for name, kind in partitions.items() if name in self._partitions[at]}
            for name, kind in (inherited | part.measure(self._stored(at, columns))[0]).items():
                found[name].append((part, kind))
        return {name: _common_type(name, each, name in labels) for name, each in found.items()}

    def unreadable(self, columns: list[str]) -> dict[str, str]:
        """Those of these columns that have no one type, and why."""
        try:
            self.types(columns, columns)  # usually all is well, and text files are scanned once
        except DataError as error:
            half = len(columns) // 2
            return (
                self.unreadable(columns[:half]) | self.unreadable(columns[half:]) if half else {columns[0]: str(error)}
            )
        return {}

    def batches(self, types: Types) -> Iterator[pa.RecordBatch]:
        """The rows in file order, with the FILE and ROW that each came from."""
        partition_types = {name: self._partition_type(name) for name in set().union(*self._partitions) & set(types)}
        for at in self._filled:
            stored, start = {name: types[name] for name in self._stored(at, types)}, 0
            constants = {name: pa.nulls(1, kind) for name, kind in types.items() if name not in stored}
            for name in constants.keys() & self._partitions[at].keys():
                cell = pa.array([self._partitions[at][name]], pa.string())
                constants[name] = partition_types[name].convert(cell, types[name])
            for rows, columns in self.parts[at].read(stored):
                columns |= {name: one.take(np.zeros(rows, np.int32)) for name, one in constants.items()}
                origin = {FILE: np.full(rows, at, np.int32), ROW: np.arange(start, start + rows)}
                start += rows
                if rows:
                    yield pa.record_batch({name: columns[name] for name in types} | origin)


def _part(file: File, skip_blank_rows: bool) -> Part:
    if file.format == "csv":
        return CsvPart(file, skip_blank_rows)
    return JsonPart(file) if file.format == "json" else ParquetPart(file)


def _common_type(column: str, found: list[tuple[Part, pa.DataType]], is_label: bool) -> pa.DataType:
    def merged(pairs: list[tuple[Part, pa.DataType]], text_wins: bool) -> pa.DataType:
        common = pa.null()
        for _, kind in pairs:
            common = merge_types(common, kind, text_wins)
        return common

    try:
        return merged(found, text_wins=False)
    except TypeConflict:  # writers give an arbitrary type to a column that holds nothing
        found = [(part, kind) for part, kind in found if not _holds_nothing(part, column)]
    try:
        return merged(found, is_label or all(part.types_are_guessed for part, _ in found))
    except TypeConflict:
        kinds = {str(kind): part.name for part, kind in reversed(found)}
        where = "; ".join(f"{kind} in {name}" for kind, name in kinds.items())
        raise DataError(
            f"Column {column!r} has types that do not go together: {where}. "
            "Store it as one type, or list it in data.categorical if its values are labels."
        ) from None


def _holds_nothing(part: Part, column: str) -> bool:
    if isinstance(part, CsvPart):
        return column in part.cells and part.cells[column].only_missing
    return isinstance(part, ParquetPart) and column in part.names and part.is_all_null(column)
