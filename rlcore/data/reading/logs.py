"""Many files as one table."""

from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from rlcore.data import limits
from rlcore.data.problems import FILE, ROW
from rlcore.data.reading.cells import CellType
from rlcore.data.reading.delimited import CsvPart
from rlcore.data.reading.files import File, find_files, is_uri
from rlcore.data.reading.json_lines import JsonPart
from rlcore.data.reading.names import ColumnNames
from rlcore.data.reading.npz import NpzPart
from rlcore.data.reading.one_element_lists import are_one_element_lists, unwrapped
from rlcore.data.reading.parquet import DeltaPart, ParquetPart
from rlcore.data.reading.parts import Part, TablePart, Types
from rlcore.data.reading.types import TypeConflict, merge_types
from rlcore.errors import DataError

_REQUESTS_AT_ONCE = 8


class Logs:
    """The rows under some paths, or in a table in memory."""

    def __init__(
        self, source: Any, skip_blank_rows: bool = True, memory_limit: int = limits.MEMORY, scratch: Path | None = None
    ) -> None:
        """`scratch` is a folder for what does not fit in memory; by default, the system's."""
        self.files = find_files(source) if isinstance(source, list) else []
        parts = [_part(file, skip_blank_rows, memory_limit, scratch) for file in self.files]
        self.parts = parts or [TablePart(source, memory_limit)]
        self._partitions = [file.partitions for file in self.files] or [{}]
        self._preferred: list[str] = []
        self._one_element_lists: set[str] = set()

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
        """Of each file, when it was first looked at."""
        return self._versions

    @cached_property
    def _versions(self) -> list[Any]:
        return self._each(File.version, self.files)

    @cached_property
    def _filled(self) -> list[int]:
        """The parts that have rows; an empty one's columns and types mean nothing."""
        self.versions()
        counts = self._each(lambda part: part.measure([])[1], self.parts)
        return [at for at, count in enumerate(counts) if count]

    @property
    def rows(self) -> int:
        return sum(self.parts[at].measure([])[1] for at in self._filled)

    @property
    def file_names(self) -> list[str]:
        return [part.name for part in self.parts]

    def spell_as(self, names: Iterable[str]) -> None:
        """From now on a column goes by one of these names, if the files spell it so in another letter case."""
        self._preferred = list(names)
        for derived in ("columns", "_spellings", "_folders"):
            vars(self).pop(derived, None)

    def unwrap(self, columns: Collection[str]) -> None:
        """From now on, those of these columns that hold lists of one plain value are read as that value."""
        types = self.types(columns, columns)
        lists = {name: kind for name, kind in types.items() if _is_list_of_plain_values(kind)}
        for rows in self.batches(lists) if lists else ():
            lists = {name: kind for name, kind in lists.items() if are_one_element_lists(rows[name])}
            if not lists:
                break
        self._one_element_lists.update(lists)

    @cached_property
    def columns(self) -> ColumnNames:
        every = self._filled or range(len(self.parts))
        return ColumnNames(([*self.parts[at].names, *self._partitions[at]] for at in every), self._preferred)

    @property
    def names(self) -> list[str]:
        return self.columns.names

    @cached_property
    def _spellings(self) -> dict[int, dict[str, str]]:
        """For each part with rows, its own spelling of each column that it stores."""
        return {at: self.columns.spellings_in(self.parts[at].names) for at in self._filled}

    @cached_property
    def _folders(self) -> list[dict[str, str | None]]:
        """For each part, the columns that its folders' names give."""
        return [
            {name: partitions[key] for name, key in self.columns.spellings_in(partitions).items()}
            for partitions in self._partitions
        ]

    def files_without(self, column: str) -> list[str]:
        lacking = (at for at in self._filled if column not in self._folders[at])
        return [self.parts[at].name for at in lacking if column not in self._spellings[at]]

    def _stored(self, at: int, columns: Collection[str]) -> dict[str, str]:
        """Those of the columns that a part stores, by its own spelling."""
        spellings = self._spellings[at]
        return {spellings[name]: name for name in columns if name in spellings}

    def size(self, columns: Collection[str]) -> int:
        return sum(self.parts[at].measure(list(self._stored(at, columns)))[2] for at in self._filled)

    def _partition_type(self, column: str) -> CellType:
        cells = CellType(f"partition {column!r}")
        cells.observe(pa.array([folders.get(column) for folders in self._folders], pa.string()))
        return cells

    def types(self, columns: Collection[str], labels: Collection[str] = ()) -> Types:
        """One type for each column. Only `labels` may be text in some files and numbers in others."""
        found: dict[str, list[_Found]] = {name: [] for name in columns}
        partitions = {name: self._partition_type(name).type for name in set().union(*self._folders) & set(columns)}
        for at in self._filled:
            part, stored = self.parts[at], self._stored(at, columns)
            inherited = {
                name: _Found(part, name, kind) for name, kind in partitions.items() if name in self._folders[at]
            }
            own = {stored[key]: _Found(part, key, kind) for key, kind in part.measure(list(stored))[0].items()}
            for name, stored_column in (inherited | own).items():
                found[name].append(stored_column)
        labels = set(labels)
        common = {name: _common_type(name, stored_columns, name in labels) for name, stored_columns in found.items()}
        return {name: kind.value_type if name in self._one_element_lists else kind for name, kind in common.items()}

    def with_words(self, columns: Collection[str], words: Collection[str] = ()) -> set[str]:
        """Those of these label columns in which text files have `none` or one of `words`, so that they are not numbers.

        Tools write a missing number as NA, null and the like, but none of them as `none`. Call it after `types`.
        """

        def cells_of(name: str) -> Iterator[CellType]:
            yield self._partition_type(name)
            for at in self._filled:
                if isinstance(part := self.parts[at], CsvPart):
                    yield from (part.cells[key] for key in self._stored(at, [name]))

        return {name for name in columns if any(cells.missing_words & {"none", *words} for cells in cells_of(name))}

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
        partition_types = {name: self._partition_type(name) for name in set().union(*self._folders) & set(types)}
        for at in self._filled:
            try:
                yield from self._batches_of(at, types, partition_types)
            except Exception:
                self._refuse_if_changed(at)
                raise
            self._refuse_if_changed(at)

    def _batches_of(self, at: int, types: Types, partition_types: dict[str, CellType]) -> Iterator[pa.RecordBatch]:
        wrapped = self._one_element_lists.intersection(types)
        types = types | {name: pa.list_(types[name]) for name in wrapped}
        stored, start = self._stored(at, types), 0
        constants = {name: pa.nulls(1, kind) for name, kind in types.items() if name not in self._spellings[at]}
        for name in constants.keys() & self._folders[at].keys():
            cell = pa.array([self._folders[at][name]], pa.string())
            constants[name] = partition_types[name].convert(cell, types[name])
        for rows, read in self.parts[at].read({key: types[name] for key, name in stored.items()}):
            columns = {name: read[key] for key, name in stored.items()}
            columns |= {name: one.take(np.zeros(rows, np.int32)) for name, one in constants.items()}
            columns |= {name: unwrapped(columns[name]) for name in wrapped}
            origin = {FILE: np.full(rows, at, np.int32), ROW: np.arange(start, start + rows)}
            start += rows
            if rows:
                yield pa.record_batch({name: columns[name] for name in types} | origin)

    def _refuse_if_changed(self, at: int) -> None:
        """A file is read more than once, and what was learned of it before must still hold."""
        if self.files and self.files[at].version() != self._versions[at]:
            raise DataError(f"{self.files[at].name} changed while it was being read. Try again once it is written.")


class _Found(NamedTuple):
    """A column in one part."""

    part: Part
    spelling: str
    kind: pa.DataType


def _part(file: File, skip_blank_rows: bool, memory_limit: int, scratch: Path | None) -> Part:
    if file.piece:
        return DeltaPart(file, file.piece, memory_limit)
    if file.format == "npz":
        return NpzPart(file, memory_limit)
    if file.format == "csv":
        return CsvPart(file, skip_blank_rows)
    return JsonPart(file) if file.format == "json" else ParquetPart(file, memory_limit, scratch)


def _is_list_of_plain_values(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) and not pa.types.is_nested(kind.value_type)


def _common_type(column: str, found: list[_Found], is_label: bool) -> pa.DataType:
    def merged(among: list[_Found], text_wins: bool) -> pa.DataType:
        common = pa.null()
        for stored in among:
            common = merge_types(common, stored.kind, text_wins)
        return common

    try:
        return merged(found, text_wins=False)
    except TypeConflict:  # writers give an arbitrary type to a column that holds nothing
        found = [stored for stored in found if not _holds_nothing(stored.part, stored.spelling)]
    try:
        return merged(found, is_label or all(stored.part.types_are_guessed for stored in found))
    except TypeConflict:
        kinds = {str(stored.kind): stored.part.name for stored in reversed(found)}
        where = "; ".join(f"{kind} in {name}" for kind, name in kinds.items())
        raise DataError(
            f"Column {column!r} has types that do not go together: {where}. "
            "Store it as one type, or list it in data.categorical if its values are labels."
        ) from None


def _holds_nothing(part: Part, column: str) -> bool:
    if isinstance(part, CsvPart):
        return column in part.cells and part.cells[column].only_missing
    return isinstance(part, ParquetPart) and column in part.names and part.is_all_null(column)
