"""Actions of several parts, such as a channel and an hour. Each logged combination is one label: `email|9`."""

import re
from typing import Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from rlcore.data import values
from rlcore.data.features.fitting import storage_of
from rlcore.data.features.kinds import field_of
from rlcore.errors import ConfigError

Storage = Literal["text", "integer", "float", "boolean"]
_TYPES = {"integer": [pa.int64(), pa.uint64()], "float": [pa.float64()], "boolean": [pa.bool_()]}


def as_stored(text: pa.Array, storage: Storage) -> pa.Array:
    """Labels in the type that the logs gave them, if all of them fit it."""
    for kind in _TYPES.get(storage, []):
        try:
            return text.cast(kind)
        except pa.ArrowInvalid:
            continue
    return text


def action_in(rows: pa.RecordBatch, columns: list[str], names: list[str]) -> pa.Array:
    """One column as it is, or several as a struct whose fields have these names."""
    if len(columns) == 1:
        return rows[columns[0]]
    return pa.StructArray.from_arrays([rows[name] for name in columns], names)


class Combination(BaseModel):
    """The form of such actions: a struct of plain values, or a list of them."""

    fields: list[str]  # none for a list
    stored_as: list[Storage]  # of each field, or of the list's entries

    @classmethod
    def of(cls, kind: pa.DataType) -> Self | None:
        """None for any other type."""
        if not (pa.types.is_struct(kind) or pa.types.is_list(kind)):
            return None
        parts = [field.type for field in kind] if pa.types.is_struct(kind) else [kind.value_type]
        if not parts or any(map(values.is_nested, parts)):
            return None
        return cls(fields=kind.names if pa.types.is_struct(kind) else [], stored_as=list(map(storage_of, parts)))

    def labels_of(self, column: pa.Array) -> pa.Array:
        """A part may be missing, as the hour is when nothing was sent. Where all are, so is the label."""
        if self.fields and (pa.types.is_struct(column.type) or pa.types.is_map(column.type)):
            parts = [field_of(column, name) for name in self.fields]
            if any(values.is_nested(part.type) for part in parts):
                return column
            labels = pc.binary_join_element_wise(*map(_escaped, parts), "|")
        elif not self.fields and pa.types.is_list(column.type) and not values.is_nested(column.type.value_type):
            lengths, flat = values.entries(column)
            labels = pc.binary_join(values.lists(lengths, _escaped(flat)), "|")
        else:
            return column
        return pc.if_else(pc.match_substring_regex(labels, r"^\|*$"), None, labels)

    def spell(self, labels: list[str]) -> pa.Array:
        """The inverse of `labels_of`."""
        split = [_parts(label) for label in labels]
        if not self.fields:
            flat = pa.array([part for parts in split for part in parts], pa.string())
            return values.lists(np.array([len(parts) for parts in split]), as_stored(flat, self.stored_as[0]))
        for label, parts in zip(labels, split, strict=True):
            if len(parts) != len(self.fields):
                raise ConfigError(f"The action {label!r} must be written as {'|'.join(self.fields)}.")
        columns = (pa.array(texts, pa.string()) for texts in zip(*split, strict=True))
        return pa.StructArray.from_arrays(list(map(as_stored, columns, self.stored_as)), self.fields)


def _escaped(part: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(values.as_text(part).fill_null(""), r"[|\\]", r"\\\0")


def _parts(label: str) -> list[str | None]:
    found = re.findall(r"((?:[^|\\]|\\.)*)\|", label + "|", re.DOTALL)
    return [re.sub(r"\\(.)", r"\1", part) or None for part in found]
