"""The fitted features. Each reads one leaf of a column: the column itself, a struct's field or a map's key."""

import math
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pydantic import BaseModel

from rlcore.data import values
from rlcore.data.config import Transform
from rlcore.data.problems import Report
from rlcore.data.reading.one_element_lists import are_one_element_lists, unwrapped

Matrix = NDArray[np.float32]
FLOAT32_MAX = float(np.finfo(np.float32).max)
DAY, WEEK = 86_400, 604_800
LAST_SECOND = 253_402_387_200  # since 1970, at which the year 9999 has ended in every zone


class Feature(BaseModel):
    path: list[str]  # the column, then the fields or keys within it
    constant: bool = False

    @property
    def name(self) -> str:
        return ".".join(self.path)

    @property
    def is_indexed(self) -> bool:
        """Whether its inputs are indices into a vocabulary, and not numbers."""
        return False

    def leaf(self, column: pa.Array, report: Report) -> pa.Array:
        for key in self.path[1:]:
            if is_list_of_structs(column.type):
                fix = f"give each list one, from which {self.name} is read."
                report(values.entries(column)[0] > 1, self.path[0], "a list of several structs", fix)
                column = unwrapped(column)
            if not (pa.types.is_struct(column.type) or pa.types.is_map(column.type)):
                self._wrong_shape(column, report, "a struct or map")
            column = field_of(column, key)
        return column

    def _wrong_shape(self, column: pa.Array, report: Report, expected: str) -> None:
        report(
            ~values.is_null(column), self.path[0], f"a value of type {column.type}", f"{self.name} must be {expected}."
        )

    def _plain(self, column: pa.Array, report: Report) -> pa.Array:
        if are_one_element_lists(column) and not values.is_nested(column.type.value_type):
            return unwrapped(column)  # as it was in the logs, if it has another role too
        if not values.is_nested(column.type):
            return column
        self._wrong_shape(column, report, "a single value")
        return pa.nulls(len(column))


def field_of(column: pa.Array, key: str) -> pa.Array:
    """One field of a struct or key of a map; null where it is absent."""
    if pa.types.is_map(column.type):
        return pc.map_lookup(column, key, "last")
    if pa.types.is_struct(column.type) and key in column.type.names:
        return pc.struct_field(column, [column.type.get_field_index(key)])
    return pa.nulls(len(column))


def is_list_of_lists(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) and pa.types.is_list(kind.value_type)


def is_list_of_structs(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) and pa.types.is_struct(kind.value_type)


def flattened(column: pa.Array, length: int) -> tuple[pa.Array, NDArray[np.bool_]]:
    """Each row's inner lists end to end. A row where one has another length is left empty, and marked."""
    counts, inner = values.entries(column)
    owners = values.owners(counts)
    ragged = np.bincount(owners[values.entries(inner)[0] != length], minlength=len(column)) > 0
    return values.lists(np.where(ragged, 0, counts * length), inner.filter(~ragged[owners]).flatten()), ragged


class Scaling(BaseModel):
    """How one number becomes a network input of moderate size.

    In float32, after subtracting `offset`: clip to [low, high], take (x - center) / spread, and then
    asinh (power) or the position among `knots` (quantile), times `gain`.
    """

    transform: Transform = "standard"
    offset: float = 0.0  # not 0 only where float32 could not tell the values apart
    low: float = -FLOAT32_MAX
    high: float = FLOAT32_MAX
    center: float = 0.0
    spread: float = 1.0
    gain: float = 1.0
    knots: list[float] = []
    levels: list[float] = []

    def apply(self, raw: NDArray[np.floating]) -> Matrix:
        with np.errstate(over="ignore"):
            x = (raw.astype(np.float64) - self.offset if self.offset else raw).astype(np.float32, copy=False)
        x = np.clip(x, np.float32(self.low), np.float32(self.high))
        if self.transform == "quantile":
            return np.interp(x, self.knots, self.levels).astype(np.float32)
        x -= np.float32(self.center)
        x /= np.float32(self.spread)
        return np.arcsinh(x) * np.float32(self.gain) if self.transform == "power" else x

    def invert(self, scaled: NDArray[np.floating]) -> NDArray[np.float64]:
        """The values that `apply` was given, but for its clipping and rounding."""
        x = scaled.astype(np.float64)
        if self.transform == "quantile":
            return np.interp(x, self.levels, self.knots) + self.offset
        if self.transform == "power":
            x = np.sinh(x / self.gain)
        return x * self.spread + self.center + self.offset

    def apply_one(self, raw: float) -> float:
        x = min(max(raw - self.offset, self.low), self.high)
        if self.transform == "quantile":
            return float(np.interp(np.float32(x), self.knots, self.levels))
        x = (x - self.center) / self.spread
        return math.asinh(x) * self.gain if self.transform == "power" else x


class Numbers(Feature):
    """A number, boolean, timestamp or vector: a scaled input for each value, then any missing indicators."""

    kind: Literal["number", "boolean", "timestamp", "vector"]
    scalings: list[Scaling]
    indicators: list[int] = []  # the values that have a missing indicator
    inner: list[int] = []  # where a vector came as a list of lists: the length of those at each depth

    @property
    def width(self) -> int:
        return len(self.scalings) + len(self.indicators) + 4 * (self.kind == "timestamp")

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.scalings) // math.prod(self.inner), *self.inner

    def describe(self) -> str:
        transforms = " or ".join(sorted({scaling.transform for scaling in self.scalings}))
        how = {
            "number": f"number ({transforms})",
            "boolean": "boolean",
            "timestamp": "timestamp (trend, time of day, day of week)",
            "vector": f"vector of {len(self.scalings)} ({transforms})",
        }[self.kind]
        return how + (", with a missing indicator" if self.indicators else "")

    def raw(self, column: pa.Array, report: Report) -> NDArray[np.floating]:
        """The values as [len(scalings), rows], NaN where they are missing."""
        if self.kind == "vector":
            raw = self._vectors(column, report)
        else:
            column = self._plain(column, report)
            if self.kind == "timestamp":
                raw = np.add(*values.as_times(column))[None]
                if not pa.types.is_timestamp(column.type):
                    self._check_unit(raw[0], report)
            else:
                raw = (
                    values.as_flags if pa.types.is_string(column.type) and self.kind == "boolean" else values.as_numbers
                )(column)[None]
            if pa.types.is_string(column.type):
                fix = "correct these values, or list the column in data.categorical if it holds labels."
                report(np.isnan(raw[0]) & values.has_number(column), self.path[0], f"text that is no {self.kind}", fix)
        if (infinite := np.isinf(raw)).any():
            report(infinite.any(0), self.path[0], "an infinite value", "use a finite value, or null for missing.")
        return raw

    def _check_unit(self, seconds: NDArray[np.floating], report: Report) -> None:
        """A number has no unit of its own. Milliseconds, read as seconds, lie tens of thousands of years ahead."""
        scaling = self.scalings[0]
        strange = (seconds < scaling.offset + scaling.low) | (seconds > scaling.offset + scaling.high)
        fault = "a number that, as seconds since 1970, is a time past the year 9999"
        fix = "if these are milliseconds, as pandas' to_json writes, give times instead, with date_format='iso'."
        report(strange & np.isfinite(seconds) & (np.abs(seconds) > LAST_SECOND), self.path[0], fault, fix)

    def _vectors(self, column: pa.Array, report: Report) -> NDArray[np.floating]:
        size = len(self.scalings)
        for length in self.inner:
            if is_list_of_lists(column.type):
                column, ragged = flattened(column, length)
                fix = "give every row a matrix of the same shape, or null for missing."
                report(ragged, self.path[0], f"an inner list whose length is not {length}", fix)
        if not pa.types.is_list(column.type) or values.is_nested(column.type.value_type):
            self._wrong_shape(column, report, f"a list of {size} numbers")
            return np.full((size, len(column)), np.nan, np.float32)
        lengths, flat = values.entries(column)
        fix = "give every row the same number of values, or null for missing."
        report((lengths != size) & (lengths > 0), self.path[0], f"a vector whose length is not {size}", fix)
        numbers = values.as_numbers(flat)
        raw = np.full((size, len(column)), np.nan, numbers.dtype)
        raw[:, lengths == size] = numbers[np.repeat(lengths == size, lengths)].reshape(-1, size).T
        return raw

    def encode(self, column: pa.Array, out: Matrix, report: Report) -> None:
        """Fill `out`, of shape [width, rows]."""
        raw = self.raw(column, report)
        missing, size = np.isnan(raw), len(raw)
        for at, scaling in enumerate(self.scalings):
            out[at] = scaling.apply(raw[at])
        out[size : size + len(self.indicators)] = missing[self.indicators]
        if self.kind == "timestamp":
            angles = [raw[0] % period * (2 * math.pi / period) for period in (DAY, WEEK)]
            out[-4:] = [wave(angle) for angle in angles for wave in (np.sin, np.cos)]
        if missing.any():
            np.nan_to_num(out, copy=False)

    def encode_one(self, value: Any) -> list[float] | None:
        """The quick way for a plain Python value; None where it takes the general one."""
        if self.kind == "timestamp":
            return None
        if type(value) is float and math.isfinite(value) and self.kind != "vector":
            return [self.scalings[0].apply_one(value), *[0.0] * len(self.indicators)]
        size = len(self.scalings)
        raw = [None] * size if value is None else value if self.kind == "vector" else [value]
        if not isinstance(raw, list | tuple | np.ndarray) or len(raw) != size:
            return None
        if not all(x is None or (isinstance(x, int | float | np.number) and not math.isinf(x)) for x in raw):
            return None
        missing = [x is None or x != x for x in raw]
        scaled = [
            0.0 if gone else scaling.apply_one(float(x))
            for x, gone, scaling in zip(raw, missing, self.scalings, strict=True)
        ]
        return scaled + [float(missing[at]) for at in self.indicators]


class Bag(Feature):
    """A list of labels: one input for each known label, and one for all the others.

    With a `length`, the inputs are instead the list's first entries, each indexed as a `Label` is.
    """

    kind: Literal["bag"] = "bag"
    labels: list[str]
    length: int = 0

    @property
    def is_indexed(self) -> bool:
        return self.length > 0

    @property
    def width(self) -> int:
        return self.length or len(self.labels) + 1

    @cached_property
    def _known(self) -> pa.Array:
        return pa.array(self.labels, pa.string())

    def describe(self) -> str:
        return f"list of labels ({len(self.labels)} known{f', its first {self.length} entries' * self.is_indexed})"

    def encode(self, column: pa.Array, out: Matrix, report: Report) -> None:
        out[:] = self.is_indexed  # a place past the list's end is missing
        if not pa.types.is_list(column.type) or values.is_nested(column.type.value_type):
            return self._wrong_shape(column, report, "a list of labels")
        lengths, flat = values.entries(column)
        found, rows, present = (
            values.index_in(flat, self._known),
            values.owners(lengths),
            ~values.is_null(values.as_text(flat)),
        )
        if self.is_indexed:
            places = values.positions(lengths)
            kept = present & (places < self.length)
            out[places[kept], rows[kept]] = np.where(found >= 0, found + 2, 0)[kept]
        else:
            out[found[present], rows[present]] = 1

    def encode_one(self, value: Any) -> None:
        return None


class Label(Feature):
    """A label, as an index: 0 for rare and unseen ones, 1 for missing, then the known labels."""

    kind: Literal["label"] = "label"
    labels: list[str]
    stored_as: Literal["text", "integer", "float", "boolean"] = "text"

    @property
    def is_indexed(self) -> bool:
        return True

    @property
    def width(self) -> int:
        return 1

    @cached_property
    def _known(self) -> pa.Array:
        return pa.array(self.labels, pa.string())

    @cached_property
    def _indices(self) -> dict[str | None, float]:
        return {None: 1.0, "": 1.0} | {label: at + 2.0 for at, label in enumerate(self.labels)}

    def describe(self) -> str:
        return f"label ({len(self.labels)} known)"

    def encode(self, column: pa.Array, out: Matrix, report: Report) -> None:
        column = self._plain(column, report)
        found = values.index_in(column, self._known)
        missing = values.is_null(values.as_text(column) if pa.types.is_string(column.type) else column)
        out[0] = np.where(found >= 0, found + 2, missing)

    def encode_one(self, value: Any) -> list[float] | None:
        if type(value) is int:
            value = str(value)
        return [self._indices.get(value, 0.0)] if value is None or isinstance(value, str) else None
