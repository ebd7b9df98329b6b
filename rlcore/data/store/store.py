"""Prepared logs: each state once, encoded, in memory-mapped columns."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray
from pydantic import BaseModel

from rlcore.data import flags
from rlcore.data.config import Where
from rlcore.data.features.codec import Codec
from rlcore.data.features.encoder import Encoder
from rlcore.data.hashing import unit_interval
from rlcore.data.sorting import SortedRows
from rlcore.data.store.action_space import action_space
from rlcore.data.store.arrays import digest_of, open_arrays
from rlcore.data.store.cache import ARRAYS, DESCRIPTION
from rlcore.data.store.history_view import Sources, StatesWithHistory
from rlcore.errors import ConfigError, suggestion

ROWS, SEGMENTS = "rows.arrow", "segments.arrow"
_LEAST_DECAY = 1e-6  # so that no sample's weights add up to 0


class AssignmentClusters(BaseModel):
    column: str
    design_effect: float  # the variance of a mean, over what independent rows would give (Kish, 1965)

    @property
    def warning(self) -> str:
        return (
            f"Column {self.column!r} fixes the action, and rows that share its value have similar rewards, so they are "
            f"not independent. If actions were assigned by it, set data.group to {self.column!r}; any data.group ends "
            "this check."
        )


class BadRows(BaseModel):
    """For each of the commonest actions, its rows as they were logged, and how many of those were bad."""

    labels: list[str]
    logged: list[int]
    bad: list[int]


class Description(BaseModel):
    codec: Codec
    sources: list[str]
    digests: dict[str, str]
    metrics: list[str]
    extras: list[str] = []
    adjustment_encoder: Encoder | None = None  # of data.adjust_for
    segments: list[str] = []  # the columns of evaluation.segments, whose values lie in SEGMENTS
    tree_columns: list[str] = []  # likewise, of evaluation.tree_columns
    where: Where = {}  # evaluation.where
    explored: Where = {}  # the value for it that would leave out the rows with a propensity of 1
    history_sources: Sources | None = None
    assignment_clusters: AssignmentClusters | None = None
    hidden_columns: list[str]
    gap_source: str | None  # the config key whose column gives the time gaps
    gaps_are_times: bool
    order_is_time: bool = False
    has_half_life: bool = False
    dropped_episodes: int
    bad_rows: BadRows | None = None
    unfinished_rows: int = 0  # left out by data.reward_complete_after
    warnings: list[str]


@dataclass(frozen=True)
class EpisodeRows:
    """Whole episodes, end to end."""

    rows: NDArray[np.int64]
    lengths: NDArray[np.int64]
    index: NDArray[np.int64]  # among the store's episodes
    available: int  # how many episodes the split has


class Store:
    """Memory-mapped arrays, of which N counts the rows and E the episodes."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.description = Description.model_validate_json((folder / DESCRIPTION).read_bytes())
        self.codec = self.description.codec
        self.arrays = arrays = open_arrays(folder / ARRAYS)
        self.actions = action_space(arrays, self.codec)

        sources = self.description.history_sources
        self.state = StatesWithHistory(arrays, self.codec, sources) if sources else arrays["state"]  # [N, W]
        self.action: NDArray[np.int32] = arrays["action"]  # [N], a place among the row's candidates
        self.outcomes: NDArray[np.float32] = arrays["outcomes"]  # [N, K]: the reward, then the metrics
        self.propensity: NDArray[np.float32] | None = arrays.get("propensity")
        self.weight: NDArray[np.float32] | None = arrays.get("weight")  # [N], the same throughout an episode
        self.adjustments: NDArray[np.float32] | None = arrays.get("adjustments")  # [N, width]
        self.gap: NDArray[np.float32] = arrays["gap"]  # [N], the time to the next row
        self.time: NDArray[np.float64] | None = arrays.get("time")  # [N], `order`, where that is the calendar
        self.is_judged: NDArray[np.bool_] | None = arrays.get("is_judged")  # [N], by evaluation.where
        self.flags: NDArray[np.uint8] = arrays["flags"]
        self.source: NDArray[np.int64] = arrays["source"]  # [N], among the sorted logs; -1 for a closing row

        self.episode_start: NDArray[np.int64] = arrays["episode_start"]  # [E]
        self.episode_id: NDArray[np.uint64] = arrays["episode_id"]
        self.episode_group: NDArray[np.uint64] = arrays["episode_group"]
        self.episode_time: NDArray[np.float64] | None = arrays.get("episode_time")  # its first row's `order`
        self.episode_signature: NDArray[np.uint64] = arrays["episode_signature"]  # a hash of its first row

        self.episode_split: np.ndarray = arrays["episode_split"]  # [E], a place in flags.SPLITS
        self.train: NDArray[np.int64] = arrays["train"]  # the rows at which each split's transitions begin
        self.validation: NDArray[np.int64] = arrays["validation"]
        self.test: NDArray[np.int64] = arrays["test"]

    def __len__(self) -> int:
        return len(self.flags)

    def rows_of(self, split: str) -> NDArray[np.int64]:
        if split not in flags.SPLITS:
            raise ConfigError(f"There is no split {split!r}.{suggestion(split, flags.SPLITS)}")
        return getattr(self, split)

    def encodes_as(self, codec: Codec, items: ArrayLike | None) -> bool:
        """Whether a policy with this codec, and perhaps this encoded catalogue, reads the logs as they are stored."""
        catalogue = self.actions.catalogue
        has_the_items = items is None or (catalogue is not None and np.array_equal(items, catalogue))
        return has_the_items and codec.model_dump() == self.codec.model_dump()

    def logged_values(self, rows: NDArray[np.int64], columns: list[str]) -> pa.Table:
        """Columns of `evaluation.segments` or `tree_columns` as they were logged, at these ascending rows."""
        return SortedRows(self.folder / SEGMENTS).take(self.source[rows], columns)

    def resplit(self, episode_split: np.ndarray) -> "Store":
        """The same arrays, with each episode in another split: its place in `flags.SPLITS`, or -1 for none."""
        view = copy.copy(self)
        view.episode_split = episode_split
        row_split = np.repeat(episode_split, np.diff(self.episode_start, append=len(self)))
        is_transition = flags.has(self.flags, flags.TRAINED)
        view.train, view.validation, view.test = (np.flatnonzero(is_transition & (row_split == at)) for at in range(3))
        return view

    def rewarding(self, reward: NDArray[np.float32]) -> "Store":
        """The same logs with another reward, and no metrics. A history still shows the logged one."""
        view = copy.copy(self)
        view.outcomes = reward[:, None]
        view.arrays = self.arrays | {"outcomes": view.outcomes}
        return view

    def decayed(self, half_life: float) -> "Store":
        """The same logs, with a row's weight halved for each `half_life` by which it precedes the last in training."""
        assert self.time is not None
        age = np.maximum(self.time[self.train].max(initial=-np.inf) - self.time, 0)
        decay = np.maximum(0.5 ** (age / half_life), _LEAST_DECAY).astype(np.float32)
        view = copy.copy(self)
        view.weight = decay if self.weight is None else decay * self.weight
        view.arrays = self.arrays | {"weight": view.weight}
        return view

    @property
    def row_bytes(self) -> int:
        names = ("action", "outcomes", "allowed", "candidates", *(() if self.actions.labels else ("items",)))
        stored = sum(self.arrays[name].nbytes for name in names if name in self.arrays)
        return 1 + 4 * self.state.shape[1] + stored // len(self)

    def episodes(self, split: str, most_rows: int) -> EpisodeRows:
        """A split's episodes; past `most_rows`, those of a random share of its groups, cut short if need be."""
        starts, wanted = self.episode_start, flags.SPLITS.index(split)
        share = min(1, most_rows / max(len(self.rows_of(split)), 1))
        found, available, fallback = [np.empty(0, np.int64)], 0, np.empty(0, np.int64)
        for part in chunks(len(starts)):
            in_split = part.start + np.flatnonzero(self.episode_split[part] == wanted)
            available += len(in_split)
            fallback = fallback if len(fallback) else in_split[:1]
            found.append(in_split[unit_interval(self.episode_group[in_split], 2**63 - 1) < share][: 2 * most_rows])
        index = np.concatenate(found)
        index = index if len(index) else fallback
        ends = np.where(index + 1 < len(starts), starts[np.minimum(index + 1, len(starts) - 1)], len(self))
        lengths = np.minimum(ends - starts[index], 2 * most_rows)
        fits = np.cumsum(lengths) <= 2 * most_rows
        index, lengths = index[fits], lengths[fits]
        rows = np.arange(lengths.sum()) + np.repeat(starts[index] - (np.cumsum(lengths) - lengths), lengths)
        return EpisodeRows(rows, lengths, index, available)


def whole_store(folder: Path) -> Store | None:
    """None where it is absent or damaged. A crash can leave files of the right size that hold only zeros."""
    try:
        description = Description.model_validate_json((folder / DESCRIPTION).read_bytes())
        is_whole = all(digest_of(folder / ARRAYS, name) == digest for name, digest in description.digests.items())
        if description.segments or description.tree_columns:
            SortedRows(folder / SEGMENTS)  # which fails on a damaged file
        return Store(folder) if is_whole else None
    except (OSError, ValueError):
        return None


def chunks(count: int, size: int = 2**20) -> Iterator[slice]:
    return (slice(start, min(start + size, count)) for start in range(0, count, size))
