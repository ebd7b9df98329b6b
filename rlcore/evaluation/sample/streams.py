"""A few endless streams have too few starts to judge a policy from, so they are cut into stretches.

Each stretch serves as a truncated episode: its value is that of switching to the policy at a logged moment. Neighbours
are not independent, so they are pooled into a few long periods, as in the method of batch means (Schmeiser, 1982).
"""

import math

import numpy as np

from rlcore.data import flags
from rlcore.data.prepare.splitting import are_streams
from rlcore.data.store.store import Store, chunks
from rlcore.evaluation.arrays import Floats, Indices
from rlcore.evaluation.thresholds import LONGEST_HORIZON, SHORTEST_STRETCH, STREAM_PERIODS, WEIGHT_BEYOND_A_STRETCH

_CYCLES = 2 * 3 * 5 * 7  # the factors of hours, days and weeks


def has_streams(store: Store) -> bool:
    """Whether the logs are a few long episodes, none of which ends."""
    if len(store.episode_start) > len(store) // SHORTEST_STRETCH:
        return False
    episodes = int(flags.has(store.flags[store.episode_start], flags.FIRST).sum())
    if not are_streams(len(store), episodes):
        return False
    return not any(flags.has(store.flags[part], flags.TERMINAL).any() for part in chunks(len(store)))


def stretch_length(discount: Floats) -> int:
    """For a sample of rows with these discounts."""
    gamma = max(float(discount.mean()), WEIGHT_BEYOND_A_STRETCH)
    wanted = math.log(WEIGHT_BEYOND_A_STRETCH) / math.log(gamma) if gamma < 1 else math.inf
    length = max(int(min(wanted, len(discount) / STREAM_PERIODS, LONGEST_HORIZON)), SHORTEST_STRETCH)
    while math.gcd(length, _CYCLES) > 1:  # or the stretches would all begin at the same few times of day
        length -= 1
    return length


def periods(step: Indices) -> Indices:
    """Each row's period, numbered from 0. They hold whole stretches, and about as many each."""
    stretch = np.cumsum(step == 0) - 1
    count = stretch[-1] + 1
    return stretch * min(STREAM_PERIODS, count) // count
