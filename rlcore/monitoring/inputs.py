"""Whether the features are distributed as they were in training."""

from collections.abc import Iterator
from typing import Self

import numpy as np
from pydantic import BaseModel

from rlcore.data.store.store import Store
from rlcore.errors import listing
from rlcore.evaluation.arrays import Floats, Indices
from rlcore.monitoring.result import MonitorFinding

_BINS, _MOST_INPUTS, _MOST_ROWS = 10, 300, 20_000
_NOTEWORTHY_DISTANCE = 0.1  # beyond chance; a normal number's, when its mean moves by a quarter of its spread


class Histogram(BaseModel):
    """Of one encoded input. A label's index stands for it, and 0 for an unknown one."""

    feature: str
    place: int
    edges: list[float]  # the deciles, from the least value to just past the greatest
    shares: list[float] = []

    def shares_in(self, states: np.ndarray, weight: Floats) -> Floats:
        bins = np.searchsorted(np.array(self.edges, np.float32), states[:, self.place], "right")
        return np.bincount(bins, weight, len(self.edges) + 1) / weight.sum()


class Inputs(BaseModel):
    rows: int
    histograms: list[Histogram]

    @classmethod
    def of(cls, store: Store, rows: Indices) -> Self:
        """Timestamps are left out, since they always move."""
        encoder, (states, weight) = store.codec.row_encoder, _sample(store, rows)
        inputs = [
            (feature.name, place)
            for feature, span in zip(encoder.features, encoder.spans, strict=True)
            for place in range(span.start, span.stop)
            if feature.kind != "timestamp"
        ]
        histograms = []
        for name, place in inputs[:: 1 + len(inputs) // _MOST_INPUTS]:
            edges = np.unique(np.quantile(states[:, place], np.linspace(0, 1, _BINS + 1), method="nearest"))
            histogram = Histogram(feature=name, place=place, edges=[*edges, np.nextafter(edges[-1], np.float32("inf"))])
            histogram.shares = histogram.shares_in(states, weight).round(5).tolist()
            histograms.append(histogram)
        return cls(rows=len(states), histograms=histograms)

    def distances(self, store: Store, rows: Indices) -> dict[str, float]:
        """Each feature's total variation distance, the largest first."""
        (states, weight), found = _sample(store, rows), dict[str, float]()
        for histogram in self.histograms:
            distance = float(np.abs(histogram.shares_in(states, weight) - histogram.shares).sum() / 2)
            found[histogram.feature] = max(distance, found.get(histogram.feature, 0))
        return dict(sorted(found.items(), key=lambda pair: -pair[1]))

    def findings(self, distances: dict[str, float], rows: int, since: str) -> Iterator[MonitorFinding]:
        by_chance = np.sqrt(_BINS / min(rows, _MOST_ROWS) + _BINS / self.rows)
        if moved := [name for name, distance in distances.items() if distance > _NOTEWORTHY_DISTANCE + by_chance]:
            message = (
                f"{since}, {listing(moved)} {'is' if len(moved) == 1 else 'are'} distributed otherwise than in "
                f"training: {distances[moved[0]]:.0%} of the rows would have to change for {moved[0]!r} to be as it "
                "was. If you did not expect that, check how it is computed. Otherwise, train on recent logs in time."
            )
            yield MonitorFinding("inputs_shifted", message)


def _sample(store: Store, rows: Indices) -> tuple[np.ndarray, Floats]:
    most = min(_MOST_ROWS, 2**26 // store.row_bytes)
    rows = np.sort(np.random.default_rng(0).permutation(rows)[:most])
    return store.arrays["state"][rows], np.ones(len(rows)) if store.weight is None else store.weight[rows].astype(float)
