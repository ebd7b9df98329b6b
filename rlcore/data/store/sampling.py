"""The order in which transitions are trained on: a function of the seed and the position alone.

Each epoch visits every transition once. A store too large to shuffle whole is cut into blocks of neighbouring
rows; a window of random blocks is shuffled and used up before the next, so the disk is read in long runs.
"""

import math

import numpy as np
from numpy.typing import NDArray

WINDOW_BYTES = 2**28
BLOCKS_IN_A_WINDOW = 256
_SHORTEST_EPOCH = 2**14  # tiny logs are repeated, so that a draw does not loop over many epochs


class Shuffler:
    def __init__(self, count: int, row_bytes: int, seed: int) -> None:
        self._count, self._seed = count, seed
        self._epoch_length = count * math.ceil(_SHORTEST_EPOCH / count)
        self._window_length = min(self._epoch_length, max(WINDOW_BYTES // max(row_bytes, 64), _SHORTEST_EPOCH))
        self._block_length = math.ceil(self._window_length / BLOCKS_IN_A_WINDOW)
        self._start, self._window = 0, np.empty(0, np.int64)

    def draw(self, start: int, stop: int) -> NDArray[np.int64]:
        """The transitions at positions `start` to `stop` of the endless sequence."""
        pieces = []
        while start < stop:
            if not self._start <= start < self._start + len(self._window):
                self._open_window(start)
            pieces.append(self._window[start - self._start : stop - self._start])
            start += len(pieces[-1])
        return np.concatenate(pieces)

    def _open_window(self, position: int) -> None:
        epoch, offset = divmod(position, self._epoch_length)
        starts = np.arange(0, self._epoch_length, self._block_length)
        windows = math.ceil(self._epoch_length / self._window_length)
        groups = np.array_split(np.random.default_rng([self._seed, epoch]).permutation(starts), windows)
        lengths = [np.minimum(self._block_length, self._epoch_length - group) for group in groups]
        ends = np.cumsum([length.sum() for length in lengths])
        at = int(np.searchsorted(ends, offset, "right"))
        blocks = sorted(zip(groups[at].tolist(), lengths[at].tolist(), strict=True))
        members = np.concatenate([np.arange(first, first + length) for first, length in blocks])
        np.random.default_rng([self._seed, epoch, at + 1]).shuffle(members)
        self._window = members % self._count
        self._start = epoch * self._epoch_length + int(ends[at]) - len(members)
