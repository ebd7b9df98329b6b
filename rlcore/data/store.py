"""Prepared logs: each state once, encoded, in memory-mapped columns."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from rlcore.data import flags
from rlcore.data.arrays import open_arrays
from rlcore.data.cache import DESCRIPTION
from rlcore.data.codec import Codec
from rlcore.data.hashing import unit_interval

ARRAYS, ROWS = "arrays", "rows.arrow"


class Description(BaseModel):
    codec: Codec
    sources: list[str]
    digests: dict[str, str]
    metrics: list[str]
    hidden_columns: list[str]
    gap_source: str | None  # the config key whose column gives the time gaps
    gaps_are_times: bool
    dropped_episodes: int
    warnings: list[str]


@dataclass(frozen=True)
class EpisodeRows:
    """Whole episodes, end to end."""

    rows: NDArray[np.int64]
    lengths: NDArray[np.int64]
    index: NDArray[np.int64]  # among the store's episodes
    available: int  # how many episodes the split has


class Store:
    """The arrays, by row: state, action, label, outcomes (the reward, then the metrics), propensity, gap, flags,
    source, and either allowed or offsets into candidates or items. By episode: episode_start, _id, _group, _split
    and _signature. By split: the rows that are its transitions."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.description = Description.model_validate_json((folder / DESCRIPTION).read_bytes())
        self.codec = self.description.codec
        self.arrays = open_arrays(folder / ARRAYS)

    def __getitem__(self, name: str) -> np.ndarray:
        return self.arrays[name]

    def __contains__(self, name: str) -> bool:
        return name in self.arrays

    def __len__(self) -> int:
        return len(self["flags"])

    @property
    def row_bytes(self) -> int:
        names = ("state", "action", "outcomes", "allowed", "candidates", *(() if self.codec.labels else ("items",)))
        return 1 + sum(self[name].nbytes for name in names if name in self) // len(self)

    def logged_items(self, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        """Each row's logged action, as an index among the labels, or among the items where actions are inline."""
        return self["label"][rows].astype(np.int64) if "label" in self else self["offsets"][rows] + self["action"][rows]

    def offer_sizes(self, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        """How many actions each of these rows allows."""
        if "offsets" in self:
            return self["offsets"][rows + 1] - self["offsets"][rows]
        return self["allowed"][rows].sum(1) if "allowed" in self else np.full(len(rows), len(self.codec.labels))

    def episodes(self, split: str, most_rows: int) -> EpisodeRows:
        """A split's episodes; past `most_rows`, those of a random share of its groups, cut short if need be."""
        starts, wanted = self["episode_start"], flags.SPLITS.index(split)
        share = min(1, most_rows / max(len(self[split]), 1))
        found, available, fallback = [np.empty(0, np.int64)], 0, np.empty(0, np.int64)
        for part in chunks(len(starts)):
            in_split = part.start + np.flatnonzero(self["episode_split"][part] == wanted)
            available += len(in_split)
            fallback = fallback if len(fallback) else in_split[:1]
            found.append(in_split[unit_interval(self["episode_group"][in_split], 2**63 - 1) < share][: 2 * most_rows])
        index = np.concatenate(found)
        index = index if len(index) else fallback
        ends = np.where(index + 1 < len(starts), starts[np.minimum(index + 1, len(starts) - 1)], len(self))
        lengths = np.minimum(ends - starts[index], 2 * most_rows)
        fits = np.cumsum(lengths) <= 2 * most_rows
        index, lengths = index[fits], lengths[fits]
        rows = np.arange(lengths.sum()) + np.repeat(starts[index] - (np.cumsum(lengths) - lengths), lengths)
        return EpisodeRows(rows, lengths, index, available)


def chunks(count: int, size: int = 2**20) -> Iterator[slice]:
    return (slice(start, min(start + size, count)) for start in range(0, count, size))
