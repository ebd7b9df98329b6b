"""A column of any type in the one form that the statistical tests need."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rlcore.data import values
from rlcore.data.features.encoder import Encoder
from rlcore.data.features.kinds import Numbers
from rlcore.data.hashing import hash_content
from rlcore.data.store.store import Store

Indices = NDArray[np.int64]
Floats = NDArray[np.float64]
CELLS = 32  # the last holds missing numbers, or all the rarer labels
_LARGEST = 1e100  # so that sums of squares stay finite


@dataclass(frozen=True)
class Variable:
    name: str
    cell: Indices  # rows with the same label, or with neighbouring numbers, share one
    numbers: Floats | None = None  # NaN where missing; None for labels

    @classmethod
    def of_labels(cls, name: str, labels: np.ndarray) -> Self:
        return cls(name, np.minimum(by_frequency(labels)[1], CELLS - 1))

    @classmethod
    def of_numbers(cls, name: str, numbers: np.ndarray) -> Self:
        present = np.isfinite(numbers)
        distinct, place, counts = np.unique(numbers[present], return_inverse=True, return_counts=True)
        cell = np.full(len(numbers), CELLS - 1)
        cell[present] = place if len(distinct) < CELLS else (_middle_ranks(counts) * (CELLS - 1)).astype(int)[place]
        return cls(name, cell, np.where(present, numbers, np.nan).astype(np.float64).clip(-_LARGEST, _LARGEST))

    @classmethod
    def of_column(cls, name: str, column: pa.Array) -> Self:
        if values.is_number(column.type) or pa.types.is_boolean(column.type):
            return cls.of_numbers(name, values.as_numbers(column))
        return cls.of_labels(name, hash_content(column))

    def take(self, rows: np.ndarray) -> "Variable":
        return Variable(self.name, self.cell[rows], None if self.numbers is None else self.numbers[rows])

    @cached_property
    def sizes(self) -> Indices:
        return np.bincount(self.cell, minlength=CELLS)

    @cached_property
    def coarse_cell(self) -> Indices:
        """Low, middle, high or missing, where a trend shows more clearly than in many small cells."""
        if self.numbers is None:
            return self.cell
        return np.append((3 * _middle_ranks(self.sizes[:-1])).clip(max=2), 3).astype(np.int64)[self.cell]

    def counts_by(self, other: Indices, width: int, weights: np.ndarray | None = None) -> np.ndarray:
        """[CELLS, width]: the rows of each cell with each value of `other`, or the sums of their weights."""
        return np.bincount(self.cell * width + other, weights, CELLS * width).reshape(CELLS, width)


def variables_of(encoder: Encoder, matrix: np.ndarray, most: int) -> list[Variable]:
    """Of encoded rows: one for each feature, or each place in a vector. The narrowest features come first."""
    found: list[Variable] = []
    for feature, span in sorted(zip(encoder.features, encoder.spans, strict=True), key=lambda pair: pair[0].width):
        block = matrix[:, span]
        if isinstance(feature, Numbers):
            block, missing = block[:, : len(feature.scalings)].copy(), block[:, len(feature.scalings) :]
            marked = feature.indicators
            block[:, marked] = np.where(missing[:, : len(marked)] > 0, np.nan, block[:, marked])
        make = Variable.of_labels if feature.is_indexed else Variable.of_numbers
        found += [make(feature.name, column) for column in block.T[: most - len(found)]]
        if len(found) == most:
            break
    return found


def own_features(store: Store, rows: Indices, most: int) -> list[Variable]:
    """Without any history."""
    return variables_of(store.codec.row_encoder, store.arrays["state"][rows], most)


def by_frequency(labels: np.ndarray) -> tuple[Indices, Indices]:
    """Labels numbered from the commonest down: the first row with each, and each row's number."""
    _, first, place, counts = np.unique(labels, return_index=True, return_inverse=True, return_counts=True)
    order = np.argsort(-counts, kind="stable")
    return first[order], np.argsort(order)[place]


def ranks(numbers: np.ndarray) -> Floats:
    """Between 0 and 1; ties share their middle."""
    _, place, counts = np.unique(numbers, return_inverse=True, return_counts=True)
    return _middle_ranks(counts)[place]


def explained_share(target: Floats, cell: Indices) -> float:
    """Of the target's variance, by its mean in each cell: the adjusted R squared."""
    sizes = np.bincount(cell)
    degrees = len(cell) - np.count_nonzero(sizes)
    if degrees < len(cell) / 2 or not degrees or not np.ptp(target):
        return 0.0
    errors = target - (np.bincount(cell, target) / sizes.clip(min=1))[cell]
    return float(1 - errors @ errors / degrees / target.var(ddof=1))


def _middle_ranks(counts: Indices) -> Floats:
    return (np.cumsum(counts) - counts / 2) / max(counts.sum(), 1)
