"""Whether sequential logs come from a world without noise, such as a simulator of physics."""

import numpy as np
import torch
from numpy.typing import NDArray

from rlcore.data import flags
from rlcore.data.store.store import Store

_NEIGHBOURS, _QUERIES, _MOST_NUMBERS = 2**15, 512, 32
_MOST_NOISE = 0.15  # as a share of the variance
_LEAST_FORESEEN_ENDS = 0.15  # beyond chance


def is_deterministic(store: Store) -> bool:
    """Whether a training row's nearest neighbour with the same action moves, earns and ends as the row does.

    With labels or many numbers no row has a near neighbour, and the answer is no.
    """
    layout, rows = store.codec.encoder.layout, store.train[:_NEIGHBOURS]
    if layout.vocabularies or layout.numbers > _MOST_NUMBERS or not store.codec.labels or len(rows) < _QUERIES:
        return False
    ends = flags.has(store.flags[rows], flags.TERMINAL)
    going_on, ending = rows[~ends], rows[ends]
    if len(going_on) < 2:
        return False
    moves = store.state[going_on + 1] - store.state[going_on]
    outcomes = np.column_stack([store.outcomes[going_on, 0], moves])
    noise = _noise_shares(outcomes, *_nearest(store, going_on, going_on))
    if noise[0] > _MOST_NOISE or noise[1:].mean() > _MOST_NOISE or not moves.any():
        return False
    if len(ending) < 2:
        return True
    last_rewards = store.outcomes[ending, :1]
    _, neighbours = _nearest(store, ending, rows)
    is_foreseen = ends[neighbours].mean() - ends.mean() > _LEAST_FORESEEN_ENDS
    return bool(is_foreseen and _noise_shares(last_rewards, *_nearest(store, ending, ending))[0] <= _MOST_NOISE)


def _nearest(store: Store, rows: NDArray[np.int64], among: NDArray[np.int64]) -> tuple[np.ndarray, np.ndarray]:
    """Places of some of `rows`, and for each the place in `among` of the nearest row with its action.

    Rows of its own episode do not count, since they share whatever the features leave out.
    """
    picked = np.random.default_rng(0).permutation(len(rows))[:_QUERIES]
    states, actions = torch.from_numpy(store.state[among]), store.actions.logged_items(among)
    episodes = np.searchsorted(store.episode_start, among, "right")
    nearest = []
    for queries in np.array_split(rows[picked], 1 + len(picked) // 64):  # so that the distances stay small
        is_own = np.searchsorted(store.episode_start, queries, "right")[:, None] == episodes
        if episodes[0] == episodes[-1]:  # one endless episode has no other to look in
            is_own = queries[:, None] == among
        is_alike = store.actions.logged_items(queries)[:, None] == actions
        distances = torch.cdist(torch.from_numpy(store.state[queries]), states).numpy()
        nearest.append(np.where(is_alike & ~is_own, distances, np.inf).argmin(1))
    return picked, np.concatenate(nearest)


def _noise_shares(values: np.ndarray, picked: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    """For each column, the share of its variance by which neighbours differ; 0 for a constant."""
    differences = np.square(values[picked] - values[neighbours]).mean(0) / 2
    variance = values.var(0, dtype=np.float64)
    # A sample this small may miss a rare reward altogether, which must not pass for a predictable one.
    is_missed = (variance > 0) & (np.ptp(values[picked], axis=0) == 0)
    return np.where(is_missed, 1, differences / np.where(variance > 0, variance, 1))
