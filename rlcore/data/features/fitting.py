"""Choosing how to read a column, from a sample of its values."""

import logging
from collections.abc import Iterator, Mapping
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.types as t
from numpy.typing import NDArray
from scipy.special import ndtri

from rlcore.data import limits, values
from rlcore.data.config import Encoding, Transform
from rlcore.data.features.kinds import (
    FLOAT32_MAX,
    Bag,
    Label,
    Numbers,
    Scaling,
    field_of,
    flattened,
    is_list_of_lists,
    is_list_of_structs,
)
from rlcore.data.hashing import hash_content
from rlcore.data.reading.one_element_lists import are_one_element_lists, unwrapped
from rlcore.errors import DataError, listing

logger = logging.getLogger(__name__)
_KNOTS = 65
_MOST_MULTI_HOT = 64
_WHOLE_LISTS = 0.99  # the share that a sparse list's inputs hold to their end
_CANDIDATES = "_multi"  # the field of Vowpal Wabbit's context that describes the actions, and not the state


def fit_column(
    path: list[str], sample: pa.Array, overrides: Mapping[str, Encoding], rule: Encoding, sparse_lists: bool = False
) -> Iterator[Numbers | Bag | Label]:
    """The features in one column; `rule` holds for its leaves unless `overrides` names them."""
    name = ".".join(path)
    if name in overrides:
        rule = rule.model_copy(update=overrides[name].model_dump(exclude_defaults=True))
    if is_list_of_structs(sample.type) and are_one_element_lists(sample):
        sample = unwrapped(sample)
    if path[1:] == [_CANDIDATES] and is_list_of_structs(sample.type):
        _warn_if_candidates_differ(name, sample)
    elif t.is_struct(sample.type) or t.is_map(sample.type):
        _refuse_sparse_vectors(name, sample)
        for key in _frequent_keys(sample, rule.max_keys):
            yield from fit_column([*path, key], field_of(sample, key), overrides, rule, sparse_lists)
    elif t.is_list(sample.type):
        yield _fit_list(path, sample, rule, sparse_lists)
    elif (kind := rule.kind or guess_kind(name, sample)) == "label":
        labels = frequent_labels(sample, rule)
        constant = pc.count_distinct(values.as_text(sample), "all").as_py() <= 1
        yield Label(path=path, labels=labels, stored_as=storage_of(sample.type), constant=constant)
    else:
        yield _fit_numbers(Numbers(path=path, kind=kind, scalings=[Scaling()]), sample, rule)


def storage_of(kind: pa.DataType) -> Literal["text", "integer", "float", "boolean"]:
    if values.is_number(kind):
        return "float" if t.is_floating(kind) else "integer"
    return "boolean" if t.is_boolean(kind) else "text"


def guess_kind(name: str, sample: pa.Array) -> Literal["number", "boolean", "label", "timestamp"]:
    if t.is_timestamp(sample.type):
        return "timestamp"
    if not t.is_string(sample.type):
        numbers = values.as_numbers(sample)
        present = numbers[~np.isnan(numbers)]
        return "boolean" if len(present) and np.isin(present, (0, 1)).all() else "number"
    if not len(text := values.as_text(sample).unique().drop_null()):
        return "number"
    if values.is_time_text(text).all():
        return "timestamp"
    _refuse_spoilt_numbers(name, text)
    return "label"


def _refuse_spoilt_numbers(name: str, distinct: pa.Array) -> None:
    """Measurements read as labels would train without complaint, and badly."""
    trimmed = pc.utf8_trim_whitespace(distinct)
    numeric = values.truths(
        pc.match_substring_regex(trimmed, r"^[-+(]?\p{Sc}? ?-?[\d.,' ]*\d ?[%\p{Sc})-]?$|" + values.NUMBER)
    )
    plain = values.truths(pc.match_substring_regex(trimmed, values.NUMBER))
    measured = values.truths(pc.match_substring_regex(trimmed, r"\d[.,]\d|[%\p{Sc}]"))
    spoilt_counts = 0 < (~plain).sum() <= 3 and not pc.any(pc.match_substring_regex(trimmed, r"^0\d")).as_py()
    dates = values.truths(pc.match_substring_regex(trimmed, r"^\d{1,4}[-/.]\d{1,2}[-/.]\d{2,4}"))
    if len(distinct) > 20 and (
        dates.mean() > 0.8 or (numeric.mean() > 0.8 and (measured.mean() > 0.5 or spoilt_counts))
    ):
        odd = distinct.filter(~plain & ~values.is_time_text(distinct))
        raise DataError(
            f"Column {name!r} looks like numbers or dates, but holds text such as "
            f"{listing((odd if len(odd) else distinct)[:3].to_pylist())}. Store it as plain numbers or ISO 8601 times, "
            "or say what it is: list it in data.categorical for labels, or give it kind: number in data.encoding."
        )


def _refuse_sparse_vectors(name: str, sample: pa.Array) -> None:
    """Spark ML's vectors are structs. In a sparse one, a place in `values` means another feature in each row."""
    is_vector = t.is_struct(sample.type) and set(sample.type.names) == {"type", "size", "indices", "values"}
    if is_vector and field_of(sample, "indices").null_count < len(sample):
        raise DataError(f"Column {name!r} holds Spark ML's sparse vectors. Write them as lists, with vector_to_array.")


def _warn_if_candidates_differ(name: str, sample: pa.Array) -> None:
    if len(values.distinct(hash_content(sample.drop_null()))) > 1:
        logger.warning(
            "%s lists Vowpal Wabbit's candidates, which are no part of the state, and they differ between rows. "
            "Make sure that an action's number means the same action in every row.",
            name,
        )


def _frequent_keys(sample: pa.Array, most: int) -> list[str]:
    if t.is_struct(sample.type):
        counts = {name: int((~values.is_null(field_of(sample, name))).sum()) for name in sample.type.names}
    else:
        keys, items = values.entries(sample)[1].flatten()
        tally = keys.filter(~values.is_null(items)).value_counts()
        counts = dict(zip(tally.field("values").to_pylist(), tally.field("counts").to_pylist(), strict=True))
    return sorted(sorted((key for key in counts if counts[key]), key=lambda key: (-counts[key], key))[:most])


def frequent_labels(sample: pa.Array, rule: Encoding) -> list[str]:
    # In tiny logs every label is rare, and pooling them would leave nothing to learn from.
    least = rule.min_count or min(3, 1 + len(sample) // 500)
    tally = pa.Table.from_struct_array(values.as_text(sample).drop_null().value_counts())
    tally = tally.filter(pc.field("counts") >= least).sort_by([("counts", "descending"), ("values", "ascending")])
    return sorted(tally["values"][: rule.max_labels].to_pylist())


def _fit_list(path: list[str], sample: pa.Array, rule: Encoding, sparse_lists: bool) -> Numbers | Bag:
    vectors, inner = sample, []
    while is_list_of_lists(vectors.type):
        inner.append(_usual_length(values.entries(vectors)[1]))
        vectors = flattened(vectors, inner[-1])[0]
    flat = values.entries(vectors)[1]
    are_labels = t.is_string(flat.type) or rule.kind == "label"
    if values.is_nested(flat.type) or (inner and are_labels):
        raise DataError(
            f"Column {'.'.join(path)!r} holds lists of several structs, or of lists of labels. Flatten it, or leave it "
            "out."
        )
    if are_labels:
        return _fit_bag(path, vectors, rule, sparse_lists)
    size = _usual_length(vectors)
    if size > limits.FEATURE_WIDTH:
        raise DataError(f"Column {path[0]!r} has vectors of {size:,} values; the limit is {limits.FEATURE_WIDTH:,}.")
    return _fit_numbers(Numbers(path=path, kind="vector", scalings=[Scaling()] * size, inner=inner), sample, rule)


def _fit_bag(path: list[str], sample: pa.Array, rule: Encoding, sparse_lists: bool) -> Bag:
    lengths, flat = values.entries(sample)
    limited = rule.model_copy(update={"max_labels": min(rule.max_labels, rule.max_keys)})
    labels = frequent_labels(flat, limited)
    if not sparse_lists or len(labels) <= _MOST_MULTI_HOT:
        return Bag(path=path, labels=labels)
    if "max_keys" not in rule.model_fields_set:  # its default is for an input of each label
        labels = frequent_labels(flat, rule)
    length = np.quantile(lengths[lengths > 0], _WHOLE_LISTS, method="higher")
    return Bag(path=path, labels=labels, length=int(np.clip(length, 2, limits.LIST_ENTRIES)))


def _usual_length(column: pa.Array) -> int:
    lengths = values.entries(column)[0]
    return int(np.bincount(lengths[lengths > 0]).argmax()) if lengths.any() else 1


def _fit_numbers(feature: Numbers, sample: pa.Array, rule: Encoding) -> Numbers:
    raw = feature.raw(sample, ignore)
    present = [row[np.isfinite(row)] for row in raw]
    if feature.kind == "boolean":
        feature.scalings = [Scaling(low=0, high=1, center=0.5, spread=0.5)]
    else:
        transform = rule.transform or ("standard" if feature.kind == "timestamp" else None)
        feature.scalings = [_fit_scaling(row, transform) for row in present]
    gaps = [len(row) < len(sample) for row in present]
    wanted = rule.missing_indicator
    feature.indicators = [at for at, gap in enumerate(gaps) if (gap if wanted is None else wanted)]
    feature.constant = all(not len(row) or (len(row) == len(sample) and row.min() == row.max()) for row in present)
    return feature


def ignore(*_: Any) -> None:
    """A Report for values that are checked elsewhere."""


def _fit_scaling(raw: NDArray[np.floating], transform: Transform | None) -> Scaling:
    if transform == "none":
        return Scaling(transform="none")
    if not len(raw):
        return Scaling(low=0, high=0)
    raw = np.sort(raw).astype(np.float64)
    median = raw[len(raw) // 2]
    offset = float(median) if abs(median) > 1e4 * (_typical_deviation(raw, median) or np.inf) else 0.0
    # Rounding first makes float32 and float64 copies of the same values fit alike.
    x = np.clip(raw - offset, -FLOAT32_MAX / 4, FLOAT32_MAX / 4).astype(np.float32).astype(np.float64)
    median = float(x[len(x) // 2])
    if (typical := _typical_deviation(x, median)) == 0:
        return Scaling(offset=offset, low=median, high=median, center=median)

    # Strays are clipped at a fence that the bulk of the values sets, so they cannot flatten the rest.
    trim = max(len(x) // 1000, min(1, len(x) // 20))
    low, high = x[trim], x[-1 - trim]
    margin = 3 * (high - low or typical)
    bulk = x[(x >= low - margin) & (x <= high + margin)]
    bounds = {"offset": offset, "low": _float32(low - margin), "high": _float32(high + margin)}
    tail = max(high - median, median - low) / typical
    transform = transform or ("standard" if tail < 12 else "power" if tail < 1e6 else "quantile")
    if transform == "quantile":
        knots = np.unique(np.quantile(x, np.linspace(0, 1, _KNOTS), method="inverted_cdf"))
        ranks = (np.searchsorted(x, knots, "left") + np.searchsorted(x, knots, "right")) / (2 * len(x))
        levels = ndtri(np.clip(ranks, 0.001, 0.999))
        return Scaling(transform=transform, **bounds, knots=knots.tolist(), levels=levels.tolist())
    if transform == "power":
        gain = 1 / (np.arcsinh((bulk - median) / typical).std() or 1)
        return Scaling(transform=transform, **bounds, center=median, spread=_float32(typical), gain=_float32(gain))
    return Scaling(**bounds, center=_float32(bulk.mean()), spread=_float32(bulk.std() or typical) or 1.0)


def _typical_deviation(x: NDArray[np.float64], median: float) -> float:
    """The median distance from the median, among values that differ from it: a column may be mostly zeros."""
    distances = np.abs(x[x != median] - median)
    return (
        float(np.partition(distances, (len(distances) - 1) // 2)[(len(distances) - 1) // 2]) if len(distances) else 0.0
    )


def _float32(value: float) -> float:
    return float(np.float32(np.clip(value, -FLOAT32_MAX / 2, FLOAT32_MAX / 2)))
