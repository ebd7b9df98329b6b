"""One column read as text, numbers, flags or times, whatever type it was stored in.

A value that is missing, or cannot be read that way, comes back as null or NaN.
"""

import contextlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

NUMBER = r"^[+-]?((\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|(?i:inf|infinity))$"
MISSING_NUMBER = r"^(?i:|na|n/a|#n/a|<na>|[+-]?nan|null|none|\\n)$"
_TIME = (
    r"^(?P<day>\d{4}-\d\d-\d\d)(?:[T ](?P<minute>\d\d:\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d{1,9}))?)?"
    r" ?(?:Z|UTC|(?P<sign>[+-])(?P<hours>\d\d):?(?P<minutes>\d\d)?)?)?$"
)
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH = rf"(?i:({'|'.join(_MONTHS)})(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?)\.?"
# Ways to write a date that leave no doubt which part is which, and their groups as year/month/day.
_OTHER_DATES = {
    r"^(\d{4})/(\d\d?)/(\d\d?)": r"\1/\2/\3",
    rf"^(\d\d?)[ -]{_MONTH}[ -](\d{{4}})": r"\3/\2/\1",
    rf"^{_MONTH} (\d\d?),? (\d{{4}})": r"\3/\1/\2",
}
TRUE_WORDS, FALSE_WORDS = ["true", "t", "yes", "y"], ["false", "f", "no", "n"]
TICKS_IN_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def is_nested(kind: pa.DataType) -> bool:
    return pa.types.is_nested(kind)


def is_null(column: pa.Array) -> NDArray[np.bool_]:
    return column.is_null(nan_is_null=True).to_numpy(zero_copy_only=False)


def truths(flags: pa.Array) -> NDArray[np.bool_]:
    """A boolean Arrow array in NumPy, with null as false."""
    return flags.fill_null(False).to_numpy(zero_copy_only=False)


def whole(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """One contiguous array."""
    if isinstance(column, pa.ChunkedArray):
        return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return column


def as_text(column: pa.Array) -> pa.Array:
    """Canonical text: 7, 7.0 and "7" are all "7", and "007" stays itself. Empty text is missing."""
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), None, column)
        integral = pc.and_(pc.equal(pc.floor(column), column), pc.less(pc.abs(column), 2.0**63))
        integers = pc.if_else(integral, column, None).cast(pa.int64(), safe=False)
        return pc.coalesce(integers.cast(pa.string()), column.cast(pa.string()))
    if pa.types.is_timestamp(column.type):
        return pc.replace_substring_regex(column.cast(pa.string()), r"( 00:00:00)?(\.0+)?$|(\.\d*[1-9])0+$", r"\3")
    text = column.cast(pa.string())
    if pa.types.is_string(column.type) and pc.min(pc.binary_length(text)).as_py() == 0:
        return pc.if_else(pc.equal(text, ""), None, text)
    return text


def as_numbers(column: pa.Array) -> NDArray[np.floating]:
    """Floats, with times as seconds since 1970. float32 stays float32, which saves a copy."""
    if pa.types.is_temporal(column.type):
        seconds, fraction = as_times(column)
        return seconds + fraction
    if pa.types.is_string(column.type):
        text = pc.utf8_lower(pc.utf8_trim_whitespace(column))
        numbers = pc.if_else(pc.match_substring_regex(text, NUMBER), pc.utf8_ltrim(text, "+"), None).cast(pa.float64())
        for word, value in (("true", 1.0), ("false", 0.0)):
            numbers = pc.if_else(pc.equal(text, word), value, numbers)
        column = numbers
    elif column.type != pa.float32():
        column = column.cast(pa.float64(), safe=False)
    return column.to_numpy(zero_copy_only=False)


def as_flags(column: pa.Array) -> NDArray[np.floating]:
    """1 for true, 0 for false, and NaN for anything else."""
    numbers = as_numbers(column)
    if pa.types.is_string(column.type):
        text = pc.utf8_lower(pc.utf8_trim_whitespace(column))
        for words, value in ((TRUE_WORDS, 1.0), (FALSE_WORDS, 0.0)):
            numbers = np.where(truths(pc.is_in(text, pa.array(words))), value, numbers)
    return np.where((numbers == 0) | (numbers == 1), numbers, np.nan)


def as_amounts(column: pa.Array) -> NDArray[np.floating]:
    """Numbers, where yes and no count as 1 and 0, as a trial's outcomes often do."""
    numbers = as_numbers(column)
    return np.fmax(numbers, as_flags(column)) if pa.types.is_string(column.type) else numbers


def has_number(column: pa.Array) -> NDArray[np.bool_]:
    """Where a column of numbers or times holds something other than a spelling of "missing".

    It is never for labels, of which `none` and `NA` are as good as any.
    """
    if pa.types.is_string(column.type):
        return truths(pc.invert(pc.match_substring_regex(pc.utf8_trim_whitespace(column), MISSING_NUMBER)))
    return ~is_null(column)


def as_times(column: pa.Array) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Whole seconds since 1970 (UTC) and their fractions; a number is split the same way.

    Two parts, because neither nanosecond times nor 64-bit counters survive a float64.
    """
    if pa.types.is_string(column.type):
        return _parse_times(_with_iso_dates(column))
    if pa.types.is_temporal(column.type) or column.type == pa.int64():
        ticks = TICKS_IN_A_SECOND[column.type.unit] if pa.types.is_temporal(column.type) else 1
        seconds, rest = np.divmod(column.cast(pa.int64()).fill_null(0).to_numpy(), ticks)
        return seconds, np.where(is_null(column), np.nan, rest / ticks)
    if column.type == pa.uint64() or pa.types.is_decimal(column.type):
        with contextlib.suppress(pa.ArrowInvalid):
            return as_times(column.cast(pa.int64()))
    numbers = as_numbers(column).astype(np.float64)
    usable = np.abs(numbers) < 2.0**63
    floor = np.floor(np.where(usable, numbers, 0))
    return floor.astype(np.int64), np.where(usable, numbers - floor, np.nan)


def is_time_text(column: pa.Array) -> NDArray[np.bool_]:
    return truths(pc.match_substring_regex(_with_iso_dates(column), _TIME))


def _with_iso_dates(column: pa.Array) -> pa.Array:
    """Trimmed, with 2026/3/25, 25 Mar 2026 and March 25, 2026 as 2026-03-25."""
    text = pc.utf8_trim_whitespace(column)
    if not pc.any(pc.match_substring_regex(text, "|".join(_OTHER_DATES))).as_py():
        return text
    for date, year_first in _OTHER_DATES.items():
        text = pc.replace_substring_regex(text, date, year_first)
    for number, month in enumerate(_MONTHS, 1):
        text = pc.replace_substring_regex(text, rf"^(\d{{4}})/(?i:{month})/", rf"\1/{number}/")
    padded = pc.replace_substring_regex(text, r"^(\d{4})/(\d\d?)/(\d\d?)", r"\1/0\2/0\3")
    return pc.replace_substring_regex(padded, r"^(\d{4})/0?(\d\d)/0?(\d\d)", r"\1-\2-\3")


def _parse_times(text: pa.Array) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    parts = pc.extract_regex(text, _TIME)
    if parts.null_count > text.null_count and parts.null_count == len(text):  # no times: numbers written as text
        integers = pc.match_substring_regex(text, r"^-?\d{1,18}$")
        return as_times(text.cast(pa.int64()) if pc.all(integers).as_py() else pa.array(as_numbers(text)))

    def field(name: str) -> pa.Array:
        return pc.struct_field(parts, name).fill_null("")

    def digits(column: pa.Array) -> NDArray[np.int64]:
        return pc.utf8_lpad(column, 1, "0").cast(pa.int64()).to_numpy()

    day = pc.strptime(field("day"), "%Y-%m-%d", "s", error_is_null=True)
    hour, minute = (digits(pc.utf8_slice_codeunits(field("minute"), start, start + 2)) for start in (0, 3))
    second = digits(field("second"))
    zone = (digits(field("hours")) * 60 + digits(field("minutes"))) * np.where(
        truths(pc.equal(field("sign"), "-")), -1, 1
    )
    seconds = day.cast(pa.int64()).fill_null(0).to_numpy() + (hour * 60 + minute - zone) * 60 + second
    # strptime rolls 30 February over into March.
    real_day = truths(pc.equal(pc.day(day), digits(pc.utf8_slice_codeunits(field("day"), 8))))
    fraction = digits(pc.utf8_rpad(field("fraction"), 9, "0")) / 10**9
    return seconds, np.where(real_day & (hour < 24) & (minute < 60) & (second < 61), fraction, np.nan)


def entries(column: pa.Array) -> tuple[NDArray[np.int64], pa.Array]:
    """A list or map column as each row's length (0 where null) and all the rows' entries, end to end."""
    if pa.types.is_null(column.type):
        return np.zeros(len(column), np.int64), pa.nulls(0)
    if pa.types.is_map(column.type):
        column = column.cast(pa.list_(pa.struct([column.type.key_field, column.type.item_field])))
    return pc.list_value_length(column).fill_null(0).to_numpy().astype(np.int64), column.flatten()


def owners(lengths: NDArray[np.int64]) -> NDArray[np.int64]:
    """The row that each entry belongs to."""
    return np.repeat(np.arange(len(lengths)), lengths)


def positions(lengths: NDArray[np.int64]) -> NDArray[np.int64]:
    """Each entry's place within its row."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)


def lists(lengths: NDArray[np.int64], flat: pa.Array, null: NDArray[np.bool_] | None = None) -> pa.Array:
    """The inverse of `entries`."""
    offsets = pa.array(np.append(0, np.cumsum(lengths)), pa.int32())
    return pa.ListArray.from_arrays(offsets, flat, mask=None if null is None else pa.array(null))


def distinct(numbers: np.ndarray) -> np.ndarray:
    """As `np.unique`, whose hash table is many times slower than a sort on many different integers."""
    ordered = np.sort(numbers)
    return ordered[np.append(True, ordered[1:] != ordered[:-1])[: len(ordered)]]


def index_in(column: pa.Array, labels: pa.Array) -> NDArray[np.int32]:
    """Where each value's canonical text stands among `labels`, or -1."""
    if pa.types.is_string(column.type) or pa.types.is_null(column.type):
        return pc.index_in(as_text(column), labels).fill_null(-1).to_numpy()
    codes = column.dictionary_encode()  # spell each distinct number once
    found = pc.index_in(as_text(codes.dictionary), labels).take(codes.indices)
    return found.fill_null(-1).to_numpy()
