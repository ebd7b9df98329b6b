"""Whether the latest rows' rewards have yet to arrive: they are then rewarded ever less often, up to the logs' end."""

import numpy as np
from scipy.special import pdtr

from rlcore.inspection.periods import Periods
from rlcore.inspection.variables import Floats

_PERIODS = 24  # of which the first two thirds are taken to be complete
_CHANCE = 1e-4
# Rates of reward, beside the earlier periods'. A season may lower one to between the first two, but then levels off.
_BEYOND_A_SEASON, _LOW, _COMPLETE = 0.3, 0.7, 0.9
_STILL_FALLING = 0.8  # the latest period's rate, beside that of the other low ones
_DAY = 86_400


def unfinished_rewards(time: Floats, reward: Floats, is_time: bool) -> tuple[str, float] | None:
    """How long rewards seem to take, as a duration, and how many have yet to arrive for each one that has."""
    periods = Periods(time, _PERIODS)
    rates, settled = periods.means(reward != 0), 2 * len(periods) // 3
    if settled < 2:
        return None
    earlier, latest, rows = rates[:settled], rates[-1], periods.sizes[-1]
    usual = min(part.mean() for part in np.array_split(earlier, min(settled, 4)))
    by_the_trend = np.polyval(np.polyfit(np.arange(settled), earlier, 1), len(periods) - 1)
    is_low = latest < min(_LOW * min(usual, by_the_trend), earlier.min())  # and so no ordinary weekend
    if not is_low or pdtr(latest * rows, usual * rows) > _CHANCE:
        return None
    last_complete = np.flatnonzero(rates >= _COMPLETE * usual)[-1]
    falling = rates[last_complete + 1 : -1]
    if latest > _BEYOND_A_SEASON * usual and len(falling) and latest > _STILL_FALLING * falling.mean():
        return None

    missing = np.cumsum(((earlier.mean() - rates) * periods.sizes)[: settled - 1 : -1]).max()
    wait = time.max() - periods.ends[last_complete]
    duration = f"{np.ceil(wait / _DAY):.0f}d" if wait >= _DAY else f"{np.ceil(wait / 60):.0f}min"
    return duration if is_time else f"{wait:.15g}", float(missing / np.count_nonzero(reward))
