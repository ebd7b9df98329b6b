"""What actions there are, and which of them each row offers."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from rlcore.data import limits, values
from rlcore.data.features.combinations import Combination, Storage, as_stored
from rlcore.data.features.encoder import Encoder
from rlcore.data.features.kinds import Matrix
from rlcore.data.hashing import hash_content, mix, row_sums
from rlcore.data.problems import Report
from rlcore.data.reading.types import conform
from rlcore.errors import ConfigError, DataError, suggestion
from rlcore.settings import label_text

ABSENT = -1  # the key of an action that is missing or unknown
INLINE = "action"  # the one column that an inline action's encoder reads


@dataclass(frozen=True)
class Offer:
    """The allowed actions of some rows, end to end."""

    lengths: NDArray[np.int64]
    keys: NDArray[np.int64]  # an index among the labels, or the hash of an inline action
    features: Matrix | None = None  # for inline actions

    def place_of(self, keys: NDArray[np.int64]) -> NDArray[np.int64]:
        """Where each row's key first stands among the row's own, or ABSENT."""
        matches = np.flatnonzero(self.keys == np.repeat(keys, self.lengths))
        rows, first = np.unique(values.owners(self.lengths)[matches], return_index=True)
        places = np.full(len(keys), ABSENT)
        places[rows] = values.positions(self.lengths)[matches[first]]
        return places

    def back_to_first_alike(self) -> NDArray[np.int64]:
        """How many places before each entry the same key first stands in its row."""
        within_rows = mix(self.keys) + values.owners(self.lengths).astype(np.uint64)
        _, first, inverse = np.unique(within_rows, return_index=True, return_inverse=True)
        return np.arange(len(self.keys)) - first[inverse]

    def holds(self, keys: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Whether each row offers each of its `keys` [rows, K]."""
        offered = mix(self.keys) + values.owners(self.lengths).astype(np.uint64)
        return np.isin(mix(keys.ravel()).reshape(keys.shape) + np.arange(len(keys), dtype=np.uint64)[:, None], offered)

    def take(self, rows: NDArray[np.int64]) -> "Offer":
        lengths = self.lengths[rows]
        at = np.repeat((np.cumsum(self.lengths) - self.lengths)[rows], lengths) + values.positions(lengths)
        return Offer(lengths, self.keys[at], None if self.features is None else self.features[at])

    def __add__(self, other: "Offer") -> "Offer":
        features = (
            None if self.features is None or other.features is None else np.vstack([self.features, other.features])
        )
        return Offer(np.append(self.lengths, other.lengths), np.append(self.keys, other.keys), features)

    def signatures(self) -> NDArray[np.uint64]:
        return row_sums(mix(self.keys), self.lengths)

    def mask(self, width: int) -> NDArray[np.bool_]:
        mask = np.zeros((len(self.lengths), width), bool)
        mask[values.owners(self.lengths), self.keys] = True
        return mask


def offered_lists(column: pa.Array, name: str) -> tuple[NDArray[np.int64], pa.Array]:
    if not (pa.types.is_list(column.type) or pa.types.is_null(column.type)):
        raise DataError(
            f"Column {name!r} has type {column.type}, but allowed actions are a list in each row: of actions, or "
            'of one flag for each action. In a CSV file, write it as JSON, such as ["a", "b"].'
        )
    lengths, flat = values.entries(column)
    if lengths.max(initial=0) > limits.CANDIDATES_IN_A_ROW:
        raise DataError(
            f"Column {name!r} has {lengths.max():,} actions in a row; the limit is {limits.CANDIDATES_IN_A_ROW:,}."
        )
    return lengths, flat


def places_among(labels: list[str], named: Iterable[str], key: str) -> list[int]:
    """Of the actions that a config key names."""
    if not labels:
        raise ConfigError(f"{key} needs actions with names, and these are their own features.")
    places = {label: at for at, label in enumerate(labels)}
    for label in (label for label in named if label not in places):
        raise ConfigError(f"{key}: there is no action {label!r}.{suggestion(label, labels[: limits.ACTIONS])}")
    return [places[label] for label in named]


def _report_entries(report: Report, lengths: NDArray[np.int64], marks: NDArray[np.bool_], *message: str) -> None:
    report(np.bincount(values.owners(lengths)[marks], minlength=len(lengths)) > 0, *message)


class LabelledActions(BaseModel):
    """Actions with names, which a catalogue may describe."""

    kind: Literal["labelled"] = "labelled"
    labels: list[str]
    stored_as: Storage = "text"
    combination: Combination | None = None  # where each has several parts
    flag_order: list[str] | None = None  # where allowed actions were logged as flags: the action of each
    encoder: Encoder | None = None  # of the catalogue

    @cached_property
    def _known(self) -> pa.Array:
        return pa.array(self.labels, pa.string())

    @cached_property
    def spelt(self) -> pa.Array:
        """The labels in the type that the logs gave them."""
        return self.combination.spell(self.labels) if self.combination else as_stored(self._known, self.stored_as)

    def label_of(self, action: Any) -> str:
        """Of an action as the logs would spell it, or of its label."""
        label = None if isinstance(action, dict | list | tuple | None) else label_text(action)
        if self.combination and isinstance(action, dict | list | tuple):
            label = self.combination.labels_of(conform(pa.array([action])))[0].as_py()
        if not (isinstance(label, str) and label):
            raise ConfigError(f"{action!r} cannot be an action like {self.spelt[0].as_py()!r}.")
        return label

    def keys_of(self, column: pa.Array, name: str, report: Report) -> NDArray[np.int64]:
        return self._indices(np.ones(len(column), np.int64), column, name, report)

    def _indices(self, lengths: NDArray[np.int64], flat: pa.Array, name: str, report: Report) -> NDArray[np.int64]:
        flat = self.combination.labels_of(flat) if self.combination else flat
        if values.is_nested(flat.type):
            raise DataError(f"Column {name!r} holds actions of type {flat.type}, but the actions are labels.")
        found = values.index_in(flat, self._known).astype(np.int64)
        if (found < 0).any() and (unknown := (found < 0) & ~values.is_null(text := values.as_text(flat))).any():
            example = text[int(unknown.argmax())].as_py()
            where = "the catalogue" if self.encoder else "the known actions"
            fix = f"{example!r} is not in {where}.{suggestion(example, self.labels[: limits.ACTIONS])}"
            _report_entries(report, lengths, unknown, name, "an unknown action", fix)
        return found

    def offer(self, column: pa.Array, name: str, report: Report, surveyed: bool = False) -> Offer:
        """`surveyed` says that the whole column has been seen, so `flag_order` settles whether it holds masks."""
        lengths, flat = offered_lists(column, name)
        _report_entries(report, lengths, values.is_null(flat), name, "a null in the list", "remove the null.")
        if pa.types.is_boolean(flat.type) or (self.flag_order and values.is_number(flat.type)):
            order = values.index_in(pa.array(self.flag_order or self.labels), self._known)
            fix = "give each row one flag, 0 or 1, for each action."
            report((lengths != len(order)) & (lengths > 0), name, f"a mask whose length is not {len(order)}", fix)
            flags = values.as_flags(flat)
            _report_entries(
                report, lengths, np.isnan(flags) & ~values.is_null(flat), name, "a flag that is not 0 or 1", fix
            )
            found = np.where(flags == 1, order[values.positions(lengths) % len(order)], ABSENT)
        else:
            found = self._indices(lengths, flat, name, report)
            if not surveyed and values.is_number(flat.type):
                fix = "list each allowed action once, as the logs did, or write a mask with true and false."
                report(self._like_masks(lengths, flat), name, "a mask of 0 and 1 in place of a list of actions", fix)
        # Sorted and without repeats, so that how a list was written changes nothing.
        pairs = np.sort((values.owners(lengths) * len(self.labels) + found)[found >= 0])
        rows, keys = np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], len(self.labels))
        return Offer(np.bincount(rows, minlength=len(lengths)), keys)

    def eligible(self, rows: pa.RecordBatch, columns: Mapping[str, str], report: Report) -> Offer:
        """From a boolean column for some of the actions. The others are always allowed."""
        mask = np.ones((len(rows), len(self.labels)), bool)
        for at, name in zip(places_among(self.labels, columns, "data.allowed_actions"), columns.values(), strict=True):
            flags = np.full(len(rows), np.nan) if values.is_nested(rows[name].type) else values.as_flags(rows[name])
            fix = "use true and false, or 1 and 0, with no nulls."
            report(np.isnan(flags), name, "a flag that is neither true nor false", fix)
            mask[:, at] = flags != 0
        return Offer(mask.sum(1), np.nonzero(mask)[1])

    def _like_masks(self, lengths: NDArray[np.int64], flat: pa.Array) -> NDArray[np.bool_]:
        """The rows with a 0 or 1 for each action, and one of them twice, which no list of actions needs."""
        numbers, owners = values.as_numbers(flat), values.owners(lengths)
        zeros, ones = (np.bincount(owners[numbers == flag], minlength=len(lengths)) for flag in (0, 1))
        return (lengths == len(self.labels)) & (zeros + ones == lengths) & (np.maximum(zeros, ones) > 1)


def inline_keys(column: pa.Array, exact: bool = True) -> NDArray[np.int64]:
    hashes = hash_content(column, exact).view(np.int64)
    return np.where(hashes == 0, ABSENT, hashes)


class InlineActions(BaseModel):
    """Actions that are their own features: a vector, struct or map."""

    kind: Literal["inline"] = "inline"
    encoder: Encoder

    def keys_of(self, column: pa.Array, name: str, report: Report) -> NDArray[np.int64]:
        return inline_keys(column)

    def offer(self, column: pa.Array, name: str, report: Report, surveyed: bool = False) -> Offer:
        lengths, flat = offered_lists(column, name)
        _report_entries(report, lengths, values.is_null(flat), name, "a null in the list", "remove the null.")
        features = self.encoder.encode(
            {INLINE: flat}, lambda marks, _, fault, fix: _report_entries(report, lengths, marks, name, fault, fix)
        )
        return Offer(lengths, self.keys_of(flat, name, report), features)


Actions = Annotated[LabelledActions | InlineActions, Field(discriminator="kind")]
