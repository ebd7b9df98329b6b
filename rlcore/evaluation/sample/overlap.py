"""Whether other logs hold episodes that a policy was trained on."""

from collections.abc import Iterator, Sequence

import numpy as np

from rlcore.data import flags
from rlcore.data.config import SplitConfig
from rlcore.data.hashing import hash_matrix, mix, unit_interval
from rlcore.data.store.store import Store, chunks
from rlcore.evaluation.arrays import Indices, Mask, running_sums
from rlcore.evaluation.sample.streams import has_streams
from rlcore.evaluation.thresholds import FEWEST_GROUPS

_SKETCH_SIZE = 50_000
_MOST_STREAM_BYTES = 2**26


def sketch(store: Store, splits: Sequence[str]) -> np.ndarray:
    """The hashes [3, n] of the id, the first row and the first state of a sample of the episodes in these splits.

    A policy of format 1 or 2 has only the first two.
    """
    kept = np.empty((3, 0), np.uint64)
    for hashes in _hashes(store, splits):
        kept = np.hstack([kept, hashes])
        kept = kept[:, np.argsort(kept[0], kind="stable")[:_SKETCH_SIZE]]
    return np.array([*kept[:2], _first_states(store, kept[2].astype(np.int64))])


def joined(first: np.ndarray, second: np.ndarray | None) -> np.ndarray:
    both = first if second is None or not second.size else np.unique(np.hstack([first, second[[0, 1, -1]]]), axis=1)
    return both[:, :_SKETCH_SIZE]


def _first_states(store: Store, episodes: Indices) -> np.ndarray:
    """With their times. These hashes stay the same when rewards are restated."""
    states = [hash_matrix(store.state[store.episode_start[episodes[part]]]) for part in chunks(len(episodes), 4096)]
    times = np.zeros(len(episodes)) if store.episode_time is None else store.episode_time[episodes]
    return mix(np.concatenate([np.empty(0, np.uint64), *states]) + times.view(np.uint64))


def _hashes(store: Store, splits: Sequence[str]) -> Iterator[np.ndarray]:
    """Of ids and of first rows, with the episodes' places in the store."""
    for part in chunks(len(store.episode_id)) if splits else ():
        used = np.isin(store.episode_split[part], [flags.SPLITS.index(split) for split in splits])
        places = part.start + np.flatnonzero(used)
        yield np.array([store.episode_id[places], store.episode_signature[places], places], np.uint64)
    if has_streams(store):
        yield from (_moments(store, split) for split in splits)


def _moments(store: Store, split: str) -> np.ndarray:
    """A stream has too few first rows to be recognised by, so each of its rows counts: by its time, and its content."""
    found = store.episodes(split, 1 + _MOST_STREAM_BYTES // (store.row_bytes + 64))
    rows, episode = found.rows, np.repeat(found.index, found.lengths)
    if store.episode_time is not None and store.description.gap_source == "data.order":
        gap = np.nan_to_num(store.gap[rows]).astype(np.float64)
        time = store.episode_time[episode] + running_sums(gap, rows - store.episode_start[episode]) - gap
    else:
        firsts = store.episode_start[flags.has(store.flags[store.episode_start], flags.FIRST)]
        time = (rows - firsts[np.searchsorted(firsts, rows, "right") - 1]).astype(np.float64)
    content = hash_matrix(np.column_stack([store.state[rows], store.outcomes[rows, 0], store.action[rows]]))
    return np.array([mix(store.episode_id[episode] + time.view(np.uint64)), content, episode], np.uint64)


def overlaps(trained: np.ndarray, store: Store, split: str) -> bool:
    """Ids are reused and simple states repeat, so matches count only beyond what chance gives."""
    ids, signatures = trained[:2]
    distinctive = _are_distinctive(signatures)
    matches = by_chance = 0.0
    for their_ids, theirs, _ in _hashes(store, [split]):
        if distinctive and np.isin(theirs, signatures).sum() > 5:
            return True
        matches += np.isin(their_ids + theirs, ids + signatures).sum()
        by_chance += np.mean([np.isin(their_ids + np.roll(theirs, by), ids + signatures).sum() for by in (1, 2, 3)])
    if len(ids) < FEWEST_GROUPS and has_streams(store):  # an older policy knows only its streams' first rows
        return bool(matches)
    return matches > by_chance + 4 * np.sqrt(by_chance) + 2 * (not distinctive)


def surely_unseen(trained: np.ndarray, store: Store, split: SplitConfig) -> Mask:
    """For each episode. A full sketch speaks only for the ids up to its last; past that, the policy's own `split` does.

    That is trusted if the sketch bears it out, which it does not where a policy began from an earlier one's weights.
    """
    ids, signatures = trained[:2]
    is_seen = np.isin(store.episode_id + store.episode_signature, ids + signatures)
    is_renumbered = ~is_seen & np.isin(store.episode_signature, signatures) & _are_distinctive(signatures)
    if _are_distinctive(trained[-1], 0.99):  # otherwise, whether a restated row is left out would depend on its reward
        is_renumbered |= ~is_seen & np.isin(_first_states(store, np.arange(len(is_seen))), trained[-1])
    if len(ids) < _SKETCH_SIZE:
        return ~is_seen & ~is_renumbered
    if is_renumbered.sum() > is_seen.sum():
        return np.zeros(len(is_seen), bool)
    is_held_out = unit_interval(store.episode_group, split.seed) < split.test
    is_trusted = not (is_seen & is_held_out).any()
    return ~is_seen & ((store.episode_id <= ids.max()) | (is_held_out & is_trusted))


def _are_distinctive(signatures: np.ndarray, share: float = 1.0) -> bool:
    return len(signatures) > 100 and len(np.unique(signatures)) >= share * len(signatures)
