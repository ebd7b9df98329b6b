"""Episodes that were logged twice, as oversampling or a join leaves them.

Two episodes that begin in the same state, at the same time, take the same action only as often as its propensity says.
Copies always do, and earn the same reward.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import bdtrc

from rlcore.data import values
from rlcore.data.hashing import Hashes, hash_matrix, mix
from rlcore.data.store.coverage import state_keys
from rlcore.data.store.store import Store
from rlcore.inspection.variables import Indices

_MOST_EPISODES, _MOST_VALUES = 2**18, 2**24
_CHANCE = 1e-5
_LEAST_EXCESS = 0.25  # of the pairs that chance would have set apart, so that rounded propensities raise no alarm
_UNKNOWN_PROPENSITY = 0.97
_TIMES_THE_TIES = 5
_ROWS_OF_A_USUAL_REWARD = 20
_VALUES_FOR_A_STATE = 5  # past this many rewards for each state and action, rewards tell episodes apart better


@dataclass(frozen=True)
class Copies:
    share: float  # of the episodes tested, those that repeat an earlier one
    design_effect: float  # how many times an episode is logged on average, for the action with most copies


def find_copies(store: Store) -> Copies | None:
    count = len(store.episode_start)
    most = min(_MOST_EPISODES, _MOST_VALUES // store.state.shape[1])
    episodes = np.sort(np.random.default_rng(0).choice(count, min(count, most), replace=False))
    rows = store.episode_start[episodes]
    key, ties = _keys(store, episodes)
    content = mix(key) + store.episode_signature[episodes]

    # One pair for each key, so that the pairs are independent, and a common state cannot hide the others.
    order = np.lexsort((mix(episodes), key))
    begins = np.flatnonzero(np.append(True, np.diff(key[order]) != 0)[:-1] & (np.diff(key[order]) == 0))
    first, second = order[begins], order[begins + 1]
    is_apart = store.episode_group[episodes[first]] != store.episode_group[episodes[second]]
    first, second = first[is_apart], second[is_apart]
    same = int((content[first] == content[second]).sum())
    if same <= _TIMES_THE_TIES * ties:
        return None
    chance = _UNKNOWN_PROPENSITY if store.propensity is None else float(store.propensity[rows[first]].mean())
    if same < len(first) * (chance + _LEAST_EXCESS * (1 - chance)) or bdtrc(same - 1, len(first), chance) > _CHANCE:
        return None

    times = np.where(_counts(content) == _counts(key), _counts(content), 1)  # a common state's repeats are chance
    action = np.unique(store.action[rows], return_inverse=True)[1]
    others = np.max(np.bincount(action, times - 1) / np.bincount(action))
    return Copies(float(np.mean(1 - 1 / times)), float(1 + others * count / len(episodes)))


def _keys(store: Store, episodes: Indices) -> tuple[Hashes, float]:
    """What copies share, and other episodes seldom do: the first state, and where states are few the first reward.

    Equal rewards point to equal actions, so it also returns how many rewards may be equal by rounding alone.
    """
    rows = store.episode_start[episodes]
    key, reward = state_keys(store, rows), hash_matrix(store.outcomes[rows])
    if store.adjustments is not None:
        key = mix(key) + hash_matrix(store.adjustments[rows])
    situations = len(values.distinct(mix(key) + store.action[rows].astype(np.uint64)))
    if store.episode_time is not None:
        key = mix(key) + store.episode_time[episodes].view(np.uint64)
    if len(values.distinct(reward)) <= max(_VALUES_FOR_A_STATE * situations, len(rows) / 10):
        return key, 0.0
    # A reward that many different episodes share, such as 0, pairs none of them.
    key = mix(key) + reward
    is_usual = (_counts(reward) >= _ROWS_OF_A_USUAL_REWARD) & (_counts(reward) > _counts(key))
    return np.where(is_usual, mix(episodes), key), _ties_by_rounding(store.outcomes[rows, 0])


def _ties_by_rounding(reward: np.ndarray) -> float:
    """Two rewards are about as likely to be equal as to lie one step of their precision apart."""
    distinct = np.unique(reward)
    gaps = np.diff(distinct)
    step = np.maximum(gaps.min(initial=np.inf), np.spacing(np.abs(distinct[1:])))
    return len(reward) * float(np.mean(gaps < 1.5 * step)) if len(gaps) else 0.0


def _counts(keys: Hashes) -> Indices:
    """For each, how many are equal to it."""
    _, place, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return counts[place]
