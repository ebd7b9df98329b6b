"""Bad rows, collected over a whole pass and reported together."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rlcore.errors import DataError

OURS = "\x1f"  # begins the name of each column that is added to the user's, so that none has the name of theirs
FILE, ROW = f"{OURS}file", f"{OURS}row"  # so that a row can be traced after sorting
_EXAMPLES, _FILES_SHOWN = 5, 5

Mask = NDArray[np.bool_]
# Notes that `column` has a fault in the rows marked true: (marks, column, fault, fix).
Report = Callable[[Mask, str, str, str], None]


@dataclass
class _Tally:
    count: int = 0
    first: list[tuple[int, str]] = field(default_factory=list)


class Problems:
    def __init__(self, files: Sequence[str]) -> None:
        self._files = files
        self._found: dict[tuple[str, str], dict[int, _Tally]] = {}
        self._fixes: dict[tuple[str, str], str] = {}

    def __bool__(self) -> bool:
        return bool(self._found)

    def add(self, rows: pa.RecordBatch, marks: Mask, column: str, fault: str, fix: str) -> None:
        """Note a fault of the marked rows."""
        if not marks.any():
            return
        marked = np.flatnonzero(marks)
        files, numbers = rows[FILE].to_numpy()[marked], rows[ROW].to_numpy()[marked]
        self._fixes.setdefault((column, fault), fix)
        for file in np.unique(files):
            tally = self._found.setdefault((column, fault), {}).setdefault(int(file), _Tally())
            here = np.flatnonzero(files == file)
            tally.count += len(here)
            for at in here[np.argsort(numbers[here])[:_EXAMPLES]]:
                value = rows[column][marked[at]] if rows.schema.get_field_index(column) >= 0 else None
                tally.first.append((int(numbers[at]), _show(value)))
            tally.first = sorted(tally.first)[:_EXAMPLES]

    def reporter(self, rows: pa.RecordBatch) -> Report:
        return lambda marks, column, fault, fix: self.add(rows, marks, column, fault, fix)

    def describe(self) -> str:
        lines = []
        for (column, fault), tallies in self._found.items():
            lines.append(f"Column {column!r}: {fault} in {_rows(sum(tally.count for tally in tallies.values()))}.")
            for file, tally in sorted(tallies.items())[:_FILES_SHOWN]:
                examples = ", ".join(f"row {row + 1}{value}" for row, value in tally.first)
                lines.append(f"  {self._files[file]}: {_rows(tally.count)}, first {examples}")
            if len(tallies) > _FILES_SHOWN:
                lines.append(f"  and {len(tallies) - _FILES_SHOWN:,} more files")
            lines.append(f"  Fix: {self._fixes[column, fault]}")
        return "\n".join([*lines, "Rows are counted from 1, without any header."])

    def raise_if_any(self, advice: str = "") -> None:
        if self:
            raise DataError(f"{self.describe()} {advice}".strip())


def _rows(count: int) -> str:
    return f"{count:,} row{'' if count == 1 else 's'}"


def _show(value: pa.Scalar | None) -> str:
    if value is None or not value.is_valid:
        return ""
    try:
        text = repr(value.as_py()) if pa.types.is_string(value.type) else str(value)
    except (OverflowError, ValueError):  # Python has no such value: a time of 'infinity', say
        return ""
    return f" ({text[:40]}{'...' if len(text) > 40 else ''})"
