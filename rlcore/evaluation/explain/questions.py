"""What a tree may ask of an encoded state, put in the words and units of the logs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from rlcore.data.features.encoder import Encoder
from rlcore.data.features.kinds import Bag, Label, Matrix, Numbers, Scaling
from rlcore.evaluation.arrays import Mask
from rlcore.evaluation.cuts import round_cut, spelt

_MOST_LABELS = 20  # of one feature: its commonest


@dataclass(frozen=True)
class Question:
    yes: str
    no: str
    answers: Callable[[Matrix], Mask]


@dataclass(frozen=True)
class Flag:
    """Whether any of the inputs at `places` has this `value`."""

    places: slice
    value: float
    holds: str
    fails: str

    def answers(self, states: Matrix) -> Mask:
        return (states[:, self.places] == self.value).any(1)

    def read(self, states: Matrix) -> Matrix:
        """0 where it holds, which a tree puts first."""
        return (~self.answers(states)).astype(np.float32)

    def question(self, states: Matrix, threshold: float, with_missing: bool) -> Question:
        return Question(self.holds, self.fails, self.answers)


@dataclass(frozen=True)
class Number:
    name: str
    kind: str
    place: int
    scaling: Scaling
    missing_place: int | None  # of its indicator, where it has one

    def read(self, states: Matrix) -> Matrix:
        """Still scaled, since float32 could not hold a timestamp; NaN where it is missing."""
        if self.missing_place is None:
            return states[:, self.place]
        return np.where(states[:, self.missing_place] > 0, np.nan, states[:, self.place])

    def question(self, states: Matrix, threshold: float, with_missing: bool) -> Question:
        """Whether it is below a round number that parts these `states` about as the scaled `threshold` does."""
        scaled = self.read(states)
        ordered = np.sort(scaled[~np.isnan(scaled)])
        below = int((ordered <= threshold).sum())
        if below in (0, len(ordered)):
            return Question(
                f"{self.name} is known", f"{self.name} is missing", lambda states: ~np.isnan(self.read(states))
            )

        is_time = self.kind == "timestamp"
        cut = 1.0 if self.kind == "boolean" else round_cut(self.scaling.invert(ordered), below, is_time)
        scaled_cut, text = self.scaling.apply(np.array([cut]))[0], spelt(cut, is_time)
        sides = {"boolean": ["is false", "is true"], "timestamp": [f"is before {text}", f"is from {text} on"]}
        yes, no = (f"{self.name} {side}" for side in sides.get(self.kind, [f"< {text}", f"≥ {text}"]))
        if self.missing_place is not None:
            yes, no = (f"{yes}, or is missing", no) if with_missing else (yes, f"{no}, or is missing")

        def answers(states: Matrix) -> Mask:
            scaled = self.read(states)
            return np.where(np.isnan(scaled), with_missing, scaled < scaled_cut)

        return Question(yes, no, answers)


Column = Flag | Number


def columns_of(encoder: Encoder, states: Matrix) -> Iterator[Column]:
    """An earlier row's are named as in `offer[-1]`, and a vector's as in `embedding[3]`."""
    for feature, span in zip(encoder.features, encoder.spans, strict=True):
        if isinstance(feature, Label):
            yield from _labels(feature, span.start, states)
        elif isinstance(feature, Bag):
            yield from _members(feature, span, states)
        else:
            yield from _numbers(feature, span.start)


def _labels(feature: Label, place: int, states: Matrix) -> Iterator[Flag]:
    counts = np.bincount(states[:, place].astype(np.int64), minlength=2)
    names = ["a rare value", "missing", *feature.labels]
    for code in np.argsort(-counts, kind="stable")[:_MOST_LABELS]:
        or_missing = ", or is missing" if counts[1] and code != 1 else ""
        fails = f"{feature.name} is not {names[code]}{or_missing}"
        yield Flag(slice(place, place + 1), code, f"{feature.name} is {names[code]}", fails)


def _members(feature: Bag, span: slice, states: Matrix) -> Iterator[Flag]:
    if feature.is_indexed:
        counts = np.bincount(states[:, span].astype(np.int64).ravel(), minlength=2)[2:]
    else:
        counts = states[:, span][:, : len(feature.labels)].sum(0)
    for at in np.argsort(-counts, kind="stable")[:_MOST_LABELS]:
        places, value = (span, at + 2) if feature.is_indexed else (slice(span.start + at, span.start + at + 1), 1)
        yield Flag(
            places, value, f"{feature.name} has {feature.labels[at]}", f"{feature.name} lacks {feature.labels[at]}"
        )


def _numbers(feature: Numbers, start: int) -> Iterator[Number]:
    missing_places = {at: start + len(feature.scalings) + place for place, at in enumerate(feature.indicators)}
    for at, scaling in enumerate(feature.scalings):
        name = f"{feature.name}[{at}]" if feature.kind == "vector" else feature.name
        yield Number(name, feature.kind, start + at, scaling, missing_places.get(at))
