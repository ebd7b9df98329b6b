"""The few Arrow types that the rest of the code sees, and how every other type becomes one of them.

They are null, bool, int64, uint64, decimal(38, 0), float32, float64, string, duration and timestamp (UTC,
without a zone), and lists, structs and maps of these.
"""

import contextlib
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.types as t

from rlcore.data import values

_BIG_INTEGER = pa.decimal128(38, 0)
_DIGITS_IN_A_FLOAT = 15
_UNREADABLE, _FIX = b"rlcore.unreadable", b"rlcore.fix"
_USUAL_FIX = "Store it as 64-bit numbers, text, times, durations, or lists of one shape; or leave it out."


class TypeConflict(Exception):
    pass


def _is_list(kind: pa.DataType) -> bool:
    return hasattr(kind, "value_field")


def _leaves(kind: pa.DataType) -> Iterator[pa.DataType]:
    if t.is_dictionary(kind):
        yield from _leaves(kind.value_type)
    elif not kind.num_fields:
        yield kind
    for at in range(kind.num_fields):
        yield from _leaves(kind.field(at).type)


def unreadable_field(name: str, holds: str, fix: str = _USUAL_FIX) -> pa.Field:
    """Stands for a column that Arrow cannot hold, so that a name or glob that asks for it is refused."""
    return pa.field(name, pa.null(), metadata={_UNREADABLE: holds, _FIX: fix})


def why_unreadable(field: pa.Field) -> str:
    """What the column holds, if it has no plain type."""
    if any(map(t.is_interval, _leaves(field.type))):
        return "calendar intervals"
    return (field.metadata or {}).get(_UNREADABLE, b"").decode()


def how_to_fix(field: pa.Field) -> str:
    """A sentence to follow `why_unreadable`."""
    return (field.metadata or {}).get(_FIX, b"").decode() or _USUAL_FIX


def has_wide_decimals(kind: pa.DataType) -> bool:
    """Whether it may hold fractions, and also whole numbers that a float would round."""
    scaled = (leaf for leaf in _leaves(kind) if t.is_decimal(leaf) and leaf.scale)
    return any(leaf.precision - leaf.scale > _DIGITS_IN_A_FLOAT for leaf in scaled)


def plain_type_of(column: pa.Array) -> pa.DataType:
    """As `plain_type`, except that wide decimals are integers if all of them are whole."""
    kind = column.type
    if not has_wide_decimals(kind):
        return plain_type(kind)
    if t.is_dictionary(kind):
        return plain_type_of(column.dictionary)
    if t.is_run_end_encoded(kind):
        return plain_type_of(column.values)
    if t.is_struct(kind):
        return pa.struct(sorted(zip(kind.names, map(plain_type_of, column.flatten()), strict=True)))
    if t.is_map(kind):
        return pa.map_(pa.string(), plain_type_of(values.entries(column)[1].field(1)))
    if _is_list(kind):
        return pa.list_(plain_type_of(column.flatten()))
    for integer in (pa.int64(), _BIG_INTEGER):
        with contextlib.suppress(pa.ArrowInvalid):
            return column.cast(integer).type
    return pa.float64()


def plain_type(kind: pa.DataType) -> pa.DataType:
    if isinstance(kind, pa.BaseExtensionType):
        return plain_type(kind.storage_type)
    if t.is_dictionary(kind) or t.is_run_end_encoded(kind):
        return plain_type(kind.value_type)
    if t.is_struct(kind):
        return pa.struct(sorted((field.name, plain_type(field.type)) for field in kind))
    if t.is_map(kind):
        return pa.map_(pa.string(), plain_type(kind.item_type))
    if _is_list(kind):
        return pa.list_(plain_type(kind.value_type))
    if t.is_null(kind) or t.is_boolean(kind) or t.is_uint64(kind):
        return kind
    if t.is_decimal(kind) and kind.scale == 0:
        return pa.int64() if kind.precision <= 18 else _BIG_INTEGER
    if t.is_integer(kind):
        return pa.int64()
    if t.is_float16(kind) or t.is_float32(kind):
        return pa.float32()
    if t.is_timestamp(kind) or t.is_date(kind):
        return pa.timestamp("ns" if getattr(kind, "unit", None) == "ns" else "us")
    if t.is_duration(kind):
        return pa.duration("us")
    return pa.float64() if values.is_number(kind) or t.is_time(kind) else pa.string()


def merge_types(a: pa.DataType, b: pa.DataType, text_wins: bool = False) -> pa.DataType:
    """A plain type that holds the values of two others."""
    if a == b or t.is_null(b):
        return a
    if t.is_null(a):
        return b
    if t.is_struct(a) and t.is_struct(b):
        fields = {field.name: field.type for field in a}
        fields |= {field.name: merge_types(fields.get(field.name, pa.null()), field.type, text_wins) for field in b}
        return pa.struct(sorted(fields.items()))
    if t.is_map(a) and t.is_map(b):
        return pa.map_(pa.string(), merge_types(a.item_type, b.item_type, text_wins))
    if t.is_list(a) and t.is_list(b):
        return pa.list_(merge_types(a.value_type, b.value_type, text_wins))
    if t.is_timestamp(a) and t.is_timestamp(b):
        return pa.timestamp("us")  # nanoseconds end in 2262
    if all(values.is_number(kind) or t.is_boolean(kind) for kind in (a, b)):
        if t.is_floating(a) or t.is_floating(b):
            return pa.float64()
        return b if t.is_boolean(a) else a if t.is_boolean(b) else _BIG_INTEGER
    other = b if t.is_string(a) else a
    if pa.string() in (a, b) and not t.is_nested(other) and (text_wins or t.is_timestamp(other)):
        return pa.string()
    raise TypeConflict


def conform(column: pa.Array, target: pa.DataType | None = None) -> pa.Array:
    """`column` as the plain type `target`; by default, its own."""
    kind = column.type
    target = plain_type_of(column) if target is None else target
    if kind == target:
        return column
    if column.null_count == len(column):
        return pa.nulls(len(column), target)
    if isinstance(kind, pa.BaseExtensionType):
        return conform(column.storage, target)
    if t.is_dictionary(kind):
        return conform(column.dictionary, target).take(column.indices)
    if t.is_run_end_encoded(kind):
        return conform(pc.run_end_decode(column), target)
    if t.is_nested(kind):
        return _conform_nested(column, target)
    column = _plain_scalars(column, plain_type(kind) if t.is_floating(target) else plain_type_of(column))
    return (
        values.as_text(column)
        if t.is_string(target)
        else column.cast(target, safe=t.is_timestamp(target) and target.unit == "ns")
    )


def _conform_nested(column: pa.Array, target: pa.DataType) -> pa.Array:
    if t.is_struct(target):
        have = dict(zip(column.type.names, column.flatten(), strict=True))
        fields = [conform(have.get(field.name, pa.nulls(len(column))), field.type) for field in target]
        return pa.StructArray.from_arrays(fields, fields=list(target), mask=column.is_null())
    lengths, flat = values.entries(column)
    if t.is_list(target):
        return values.lists(lengths, conform(flat, target.value_type), values.is_null(column))
    keys, items = flat.flatten()
    offsets = pa.array(np.append(0, np.cumsum(lengths)), pa.int32())
    keys, items = conform(keys, pa.string()), conform(items, target.item_type)
    return pa.MapArray.from_arrays(offsets, keys, items, mask=column.is_null())


def _plain_scalars(column: pa.Array, plain: pa.DataType) -> pa.Array:
    kind = column.type
    if t.is_duration(kind):
        return column.cast(plain, safe=False)
    if t.is_time(kind):
        ticks = column.cast(pa.int32()) if t.is_time32(kind) else column.cast(pa.int64())
        return pc.divide(ticks.cast(pa.float64(), safe=False), float(values.TICKS_IN_A_SECOND[kind.unit]))
    if t.is_decimal(kind) and t.is_floating(plain):
        return column.cast(pa.string()).cast(plain)  # the direct cast is not correctly rounded
    if t.is_fixed_size_binary(kind) and kind.byte_width == 16:
        return _uuid_text(column)
    try:
        return column.cast(plain)
    except pa.ArrowInvalid:
        if not t.is_string(plain):
            raise
        codes = column.cast(pa.binary()).dictionary_encode()
        return pa.array([_text_or_hex(value) for value in codes.dictionary.to_pylist()]).take(codes.indices)


def _text_or_hex(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.hex()


def _uuid_text(column: pa.Array) -> pa.Array:
    data = column.buffers()[1][16 * column.offset : 16 * (column.offset + len(column))]
    digits = np.frombuffer(data.to_pybytes().hex().encode(), np.uint8).reshape(-1, 32)
    hyphenated = np.ascontiguousarray(np.insert(digits, [8, 12, 16, 20], ord("-"), axis=1))
    text = pa.FixedSizeBinaryArray.from_buffers(pa.binary(36), len(column), [None, pa.py_buffer(hyphenated)])
    return pc.if_else(column.is_valid(), text.cast(pa.binary()).cast(pa.string()), None)
