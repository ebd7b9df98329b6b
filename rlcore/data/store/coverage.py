"""How much of what a policy could do the logs have tried."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from rlcore.data.hashing import Hashes, hash_matrix, mix
from rlcore.data.store.store import Store, chunks
from rlcore.data.values import distinct

_MOST_ROWS = 2**20
_ID_SHARE = 0.5  # of the rows
_RARE_WEIGHTS = 0.002  # of the rows
_HANDFUL, _MANY_VISITS = 16, 10


def state_keys(store: Store, rows: NDArray[np.int64]) -> Hashes:
    """Equal for rows with the same features and the same allowed labels."""

    def keys(rows: NDArray[np.int64]) -> Hashes:
        features = hash_matrix(store.state[rows])
        offers = store.actions.offer_keys(rows)
        return features if offers is None else mix(features) + offers

    return np.concatenate([keys(part) for part in _in_parts(store, rows)])


def _in_parts(store: Store, rows: NDArray[np.int64]) -> Iterator[NDArray[np.int64]]:
    """Few enough rows at a time that their states take a few megabytes."""
    return (rows[part] for part in chunks(len(rows), max(1, 2**22 // store.row_bytes)))


def untried_share(store: Store) -> float:
    """Of the allowed actions in the training split's distinct states, the share that was never logged there."""
    rows = _some_training_rows(store)
    keys = state_keys(store, rows)
    tried = len(distinct(mix(keys) + store.action[rows].astype(np.uint64)))
    return max(0.0, 1 - tried / float(store.actions.offer_sizes(rows[np.unique(keys, return_index=True)[1]]).sum()))


def distinct_states(store: Store) -> int:
    """In the training split, or in the first rows of a large one."""
    return len(distinct(state_keys(store, _some_training_rows(store))))


def is_small_world(store: Store) -> bool:
    """Whether the training split's states are a handful, or are each seen many times."""
    return distinct_states(store) <= max(_HANDFUL, len(_some_training_rows(store)) / _MANY_VISITS)


def largest_weight(store: Store) -> float | None:
    """Of an action's mean propensity over a row's own, in all but the rarest training rows.

    None where the logs have no propensities, or each action's is always the same multiple of a uniform choice's.
    """
    if store.propensity is None:
        return None
    rows = _some_training_rows(store)
    items = store.actions.logged_items(rows) if store.codec.labels else np.zeros(len(rows), np.int64)
    ratio = store.propensity[rows] * store.actions.offer_sizes(rows)
    usual = (np.bincount(items, ratio) / np.bincount(items).clip(min=1))[items]
    weights = usual / ratio
    return None if np.allclose(weights, 1, atol=0.01) else float(np.quantile(weights, 1 - _RARE_WEIGHTS))


def episode_ids(store: Store) -> list[int]:
    """The label columns that do no more than name an episode: what is learned of one serves no other."""
    rows, layout = _some_training_rows(store), store.codec.encoder.layout
    if not layout.vocabularies:
        return []
    every_label = np.concatenate([store.state[part][:, layout.numbers :].copy() for part in _in_parts(store, rows)])
    begins = np.diff(np.searchsorted(store.episode_start, rows, "right"), prepend=-1) != 0

    def names_episodes(column: int) -> bool:
        labels = every_label[:, column - layout.numbers].astype(np.int64)
        changes = np.diff(labels, prepend=-1) != 0
        episodes_with = np.bincount(labels[begins], minlength=labels.max() + 1)
        return not (changes & ~begins).any() and (episodes_with[labels] == 1).mean() > _ID_SHARE

    labels = [column for column, length in enumerate(layout.lengths, layout.numbers) if length == 1]
    ids = list(filter(names_episodes, labels))
    in_history = {
        at for column in ids for at in layout.places(column=layout.columns[column]) if layout.steps and layout.lags[at]
    }
    return sorted({*ids, *in_history.intersection(labels)})


def _some_training_rows(store: Store) -> NDArray[np.int64]:
    rows = store.train if len(store.train) else store.test  # logs that are only judged
    return rows[: min(_MOST_ROWS, 2**27 // store.row_bytes)]  # episodes lie in the order of their ids' hashes
