"""Which actions a store's rows offer. Whether they are fixed, catalogued or inline is worked out here alone.

An *item* numbers an action over the whole store: its label's place, or an inline candidate's. An *action* in a batch
is a place among its own row's candidates, which is the item itself wherever rows have no lists of their own.
"""

from collections.abc import Mapping

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rlcore.batch import State
from rlcore.data.features.codec import Codec
from rlcore.data.hashing import Hashes, hash_matrix, mix, row_sums
from rlcore.data.values import owners, positions

Indices = NDArray[np.int64]
Arrays = Mapping[str, np.ndarray]


class ActionSpace:
    """As it stands, the same labelled actions in every row, with no features."""

    features: np.ndarray | None = None  # [items, V]
    is_ragged = False  # whether each row has its own list of candidates

    def __init__(self, arrays: Arrays, labels: list[str]) -> None:
        self._arrays, self.labels = arrays, labels

    @property
    def count(self) -> int:
        """Of the items."""
        return len(self.labels)

    @property
    def catalogue(self) -> np.ndarray | None:
        """The features that a policy must carry with it."""
        return None

    @property
    def mean_width(self) -> float:
        """Of a row's values, before padding."""
        return self.count

    def logged_items(self, rows: Indices) -> Indices:
        return self._arrays["label"][rows].astype(np.int64)

    def offer_sizes(self, rows: Indices) -> Indices:
        """How many actions each of these rows allows."""
        return np.full(len(rows), self.count)

    def most_offered(self, rows: Indices) -> int:
        """The width of these rows' masks."""
        return self.count

    def allows(self, rows: Indices, items: Indices) -> NDArray[np.bool_]:
        """Whether each row allows its item; none allows a negative one."""
        return items >= 0

    def offer_counts(self, rows: Indices) -> Indices:
        """How many of these rows allow each label."""
        return np.full(len(self.labels), len(rows))

    def first_alike(self, items: Indices) -> Indices:
        """Identical candidates in a row are one action, for which the first stands."""
        return items

    def repeats(self, rows: Indices) -> NDArray[np.bool_]:
        """Whether each row lists a candidate twice."""
        return np.zeros(len(rows), bool)

    def offer_keys(self, rows: Indices) -> Hashes | None:
        """Equal for rows that allow the same labels; None where nothing tells rows apart."""
        return None

    def states(self, features: Tensor, rows: Tensor, tensors: Mapping[str, Tensor]) -> tuple[State, Tensor]:
        """These rows' states and masks. `tensors` holds the store's arrays, on the device of `rows`."""
        everything = torch.ones((), dtype=torch.bool, device=rows.device).expand(len(rows), self.count)
        return State(features, tensors.get("items")), everything


class FixedActions(ActionSpace):
    """Labels, of which a mask may allow only some."""

    def __init__(self, arrays: Arrays, labels: list[str]) -> None:
        super().__init__(arrays, labels)
        self._mask = arrays.get("allowed")

    def offer_sizes(self, rows: Indices) -> Indices:
        return super().offer_sizes(rows) if self._mask is None else self._mask[rows].sum(1)

    def allows(self, rows: Indices, items: Indices) -> NDArray[np.bool_]:
        return (items >= 0) & (True if self._mask is None else self._mask[rows, items])

    def offer_counts(self, rows: Indices) -> Indices:
        return super().offer_counts(rows) if self._mask is None else self._mask[rows].sum(0)

    def offer_keys(self, rows: Indices) -> Hashes | None:
        return None if self._mask is None else hash_matrix(np.packbits(self._mask[rows], axis=1))

    def states(self, features: Tensor, rows: Tensor, tensors: Mapping[str, Tensor]) -> tuple[State, Tensor]:
        if self._mask is None:
            return super().states(features, rows, tensors)
        return State(features), tensors["allowed"].index_select(0, rows)


class _DescribedActions(ActionSpace):
    """Actions with features. Where rows list their candidates, the lists lie end to end, from each row's offset."""

    features: np.ndarray

    def __init__(self, arrays: Arrays, labels: list[str]) -> None:
        super().__init__(arrays, labels)
        self.features, self.is_ragged = arrays["items"], "offsets" in arrays

    @property
    def count(self) -> int:
        return len(self.features)

    @property
    def mean_width(self) -> float:
        return self._arrays["offsets"][-1] / len(self._arrays["action"]) if self.is_ragged else self.count

    def offer_sizes(self, rows: Indices) -> Indices:
        if not self.is_ragged:
            return super().offer_sizes(rows)
        return self._arrays["offsets"][rows + 1] - self._arrays["offsets"][rows]

    def most_offered(self, rows: Indices) -> int:
        return int(self.offer_sizes(rows).max(initial=1))

    def states(self, features: Tensor, rows: Tensor, tensors: Mapping[str, Tensor]) -> tuple[State, Tensor]:
        if not self.is_ragged:
            return super().states(features, rows, tensors)
        starts = tensors["offsets"].index_select(0, rows)
        lengths = tensors["offsets"].index_select(0, rows + 1) - starts
        return padded_state(features, starts, lengths, tensors["items"], tensors.get("candidates"))


class CatalogueActions(_DescribedActions):
    """Labels that a catalogue describes."""

    @property
    def catalogue(self) -> np.ndarray:
        return self.features

    def allows(self, rows: Indices, items: Indices) -> NDArray[np.bool_]:
        if not self.is_ragged:
            return items >= 0
        distinct, owner = np.unique(rows, return_inverse=True)
        lengths, offered = self._offered(distinct)
        return (items >= 0) & np.isin(owner * self.count + items, owners(lengths) * self.count + offered)

    def offer_keys(self, rows: Indices) -> Hashes | None:
        if not self.is_ragged:
            return None
        lengths, offered = self._offered(rows)
        return row_sums(mix(offered), lengths)

    def offer_counts(self, rows: Indices) -> Indices:
        if not self.is_ragged:
            return super().offer_counts(rows)
        return np.bincount(self._offered(rows)[1], minlength=self.count)

    def _offered(self, rows: Indices) -> tuple[Indices, np.ndarray]:
        lengths = self.offer_sizes(rows)
        entries = np.repeat(self._arrays["offsets"][rows], lengths) + positions(lengths)
        return lengths, self._arrays["candidates"][entries]


class InlineCandidates(_DescribedActions):
    """Actions that are their own features: every candidate of every row is an item."""

    def items_at(self, rows: Indices, places: np.ndarray) -> Indices:
        return self._arrays["offsets"][rows] + places

    def logged_items(self, rows: Indices) -> Indices:
        return self.items_at(rows, self._arrays["action"][rows])

    def first_alike(self, items: Indices) -> Indices:
        return items - self._arrays["back_to_first_alike"][items]

    def repeats(self, rows: Indices) -> NDArray[np.bool_]:
        return self._arrays["repeats"][rows]


def action_space(arrays: Arrays, codec: Codec) -> ActionSpace:
    if not codec.parametric:
        return FixedActions(arrays, codec.labels)
    return (CatalogueActions if codec.labels else InlineCandidates)(arrays, codec.labels)


def padded_state(
    features: Tensor, starts: Tensor, lengths: Tensor, items: Tensor, keys: Tensor | None
) -> tuple[State, Tensor]:
    """States and masks from ragged candidates: runs of `keys` into `items`, or runs of `items` themselves."""
    places = torch.arange(max(int(lengths.max()), 1), device=lengths.device)
    allowed = places < lengths.clamp(min=1)[:, None]
    entries = (places * allowed).add_(starts[:, None]).clamp_(max=len(items if keys is None else keys) - 1)
    if keys is not None:
        entries = keys.index_select(0, entries.flatten()).view_as(entries).long()
    return State(features, items, entries), allowed


def compact(state: State) -> State:
    """`state` with its own copy of the candidates' items, if that is smaller than the table they come from."""
    items, candidates = state.items, state.candidates
    if items is None or candidates is None or len(items) <= candidates.numel():
        return state
    own = torch.arange(candidates.numel(), device=candidates.device).view_as(candidates)
    return State(state.features, items.index_select(0, candidates.flatten()), own)
