"""A column's values, sorted into a few named segments."""

from itertools import pairwise

import numpy as np
import pyarrow as pa

from rlcore.data import values
from rlcore.evaluation.arrays import Floats, Mask
from rlcore.evaluation.cuts import round_cut, spelt

_MOST_VALUES, _RANGES = 12, 4


def segments_of(column: pa.Array, weight: Floats) -> dict[str, Mask]:
    """Each segment's members, by its name. Every row is in exactly one."""
    text = values.as_text(column)
    labels = text.unique().drop_null()
    is_ordered = values.is_number(column.type) or pa.types.is_temporal(column.type)
    if is_ordered and len(labels) > _MOST_VALUES:
        found = _ranges(values.as_numbers(column).astype(np.float64), pa.types.is_timestamp(column.type))
    else:
        in_order = values.as_text(column.unique().sort()).drop_null().unique()
        found = _commonest(text, in_order, weight)
    found[_unused("missing", found)] = values.is_null(text)
    return {name: members for name, members in found.items() if members.any()}


def _commonest(text: pa.Array, labels: pa.Array, weight: Floats) -> dict[str, Mask]:
    place = values.index_in(text, labels)
    totals = np.bincount(place[place >= 0], weight[place >= 0], len(labels))
    count = len(labels) if len(labels) <= _MOST_VALUES else _MOST_VALUES - 1
    kept = np.sort(np.argsort(-totals, kind="stable")[:count])
    found = {labels[int(at)].as_py(): place == at for at in kept}
    return found | {_unused("other", found): (place >= 0) & ~np.isin(place, kept)}


def _ranges(numbers: Floats, is_time: bool) -> dict[str, Mask]:
    """Of about equal size, as far as ties allow."""
    ordered = np.sort(numbers[np.isfinite(numbers)])
    rises = 1 + np.flatnonzero(np.diff(ordered))
    if not len(rises):  # integers too large for a float to tell apart
        return {"any": ~np.isnan(numbers)}
    nearest = {int(rises[np.abs(rises - len(ordered) * at / _RANGES).argmin()]) for at in range(1, _RANGES)}
    cuts = sorted({round_cut(ordered, below, is_time) for below in nearest})
    ends = [spelt(cut, is_time) for cut in cuts]
    between = [f"{low} to {'before' if is_time else 'under'} {high}" for low, high in pairwise(ends)]
    first, last = (f"before {ends[0]}", f"from {ends[-1]}") if is_time else (f"under {ends[0]}", f"{ends[-1]} or more")
    place = np.where(np.isnan(numbers), -1, np.searchsorted(cuts, numbers, "right"))
    return {name: place == at for at, name in enumerate([first, *between, last])}


def _unused(word: str, labels: dict[str, Mask]) -> str:
    """In as many brackets as set it apart from the logs' own labels."""
    name = f"({word})"
    return _unused(name, labels) if name in labels else name
