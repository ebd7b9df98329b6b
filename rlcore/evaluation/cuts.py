"""Round numbers at which to cut a column in two, and how to write them."""

import numpy as np

from rlcore.evaluation.arrays import Floats

_DAY = 86_400
_TIME_STEPS = (_DAY, 3600, 60, 1)
_SLACK = 0.01  # of the values, which may change sides for the sake of a rounder number


def round_cut(ordered: Floats, below: int, is_time: bool = False) -> float:
    """A round number with about `below` of the `ordered` values under it. The next must be greater than those."""
    slack = min(int(_SLACK * len(ordered)), (below - 1) // 4, (len(ordered) - below - 1) // 4)
    low, high = ordered[below - 1 - slack], ordered[below + slack]
    # Values may be a little off from float32. The cut may equal the upper one, and must exceed the lower.
    tolerance = 1e-3 * (high - low)
    coarsest = int(np.ceil(np.log10(max(abs(low), abs(high))))) + 1
    steps = (
        _TIME_STEPS
        if is_time
        else [multiple * 10.0**power for power in range(coarsest, coarsest - 16, -1) for multiple in (1, 0.5)]
    )
    for step in steps:
        cut = np.floor((high + tolerance) / step) * step
        if cut > low + tolerance:
            return float(f"{cut:.15g}") + 0.0  # never -0
    return float(high)


def spelt(cut: float, is_time: bool = False) -> str:
    """Times are seconds since 1970."""
    if not is_time:
        return f"{cut:,.15g}"
    return str(np.datetime64(int(cut), "s")).replace("T", " ").removesuffix(" 00:00:00")
