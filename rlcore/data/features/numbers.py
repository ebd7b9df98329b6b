"""Columns that must hold numbers, checked row by row."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rlcore.data import values
from rlcore.data.features.kinds import FLOAT32_MAX
from rlcore.data.problems import Report


def read_numbers(
    rows: pa.RecordBatch, name: str, role: str, report: Report
) -> tuple[NDArray[np.floating], NDArray[np.bool_]]:
    """The column, and the rows that hold a number or nothing. The others are reported."""
    column = rows[name]
    numbers = np.full(len(rows), np.nan) if values.is_nested(column.type) else values.as_amounts(column)
    other = np.isnan(numbers) & values.has_number(column)
    holds = "a list or struct" if values.is_nested(column.type) else "text"
    fix = "write plain numbers, with no unit or currency sign, and remove any row of totals or units."
    report(other, name, f"{role} that is {holds} and no number", fix)
    return numbers, ~other


def read_finite(rows: pa.RecordBatch, name: str, role: str, report: Report) -> NDArray[np.float64]:
    numbers, readable = read_numbers(rows, name, role, report)
    finite, fits = np.isfinite(numbers), np.abs(numbers) <= FLOAT32_MAX
    fix = "use a finite number: 0 where nothing happened."
    if role == "a reward":
        fix += " If the latest rewards have not arrived yet, set data.reward_complete_after instead."
    report(readable & ~finite, name, f"{role} that is NaN, missing or infinite", fix)
    report(
        finite & ~fits, name, f"{role} that is too large", "correct these values, or give the column in larger units."
    )
    return np.where(fits, numbers, 0).astype(np.float64)


def within(marks: NDArray[np.bool_], report: Report) -> Report:
    """A report that overlooks the other rows."""
    return lambda where, *message: report(where & marks, *message)
