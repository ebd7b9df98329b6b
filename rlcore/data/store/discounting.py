"""Gamma and time gaps, as one discount for each step."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from rlcore.data.store.store import Store, chunks
from rlcore.errors import ConfigError
from rlcore.settings import length_of


@dataclass(frozen=True)
class Discounting:
    gamma: float
    time_unit: float | None = None  # in the unit of the store's gaps

    @classmethod
    def of(cls, store: Store, gamma: float, time_unit: str | float | None) -> Self:
        if time_unit is None:
            return cls(gamma)
        source, gaps = store.description.gap_source, store.gap
        if source is None:
            raise ConfigError("time_unit needs data.order or data.time_gap, to know the time between decisions.")
        if any(np.isnan(gaps[part]).any() for part in chunks(len(gaps))):
            raise ConfigError(
                "time_unit needs data.time_gap here: some logged next states have no row to give their time."
            )
        return cls(gamma, check_duration("time_unit", time_unit, store.description.gaps_are_times, source))

    def steps(self, gaps: Any) -> Any:
        """The power of gamma for each gap, in a NumPy array or a tensor alike."""
        return gaps / self.time_unit if self.time_unit else gaps**0  # 1, even for a gap that is NaN

    def __call__(self, gaps: Any) -> Any:
        return self.gamma ** self.steps(gaps)


def check_duration(key: str, duration: str | float, is_time: bool, column: str) -> float:
    """The duration in the unit of `column`, with which it must agree."""
    if isinstance(duration, str) != is_time:
        needed = "times, so give it a unit, as in 1d" if is_time else "plain numbers, so give it as one, with no unit"
        raise ConfigError(f"{key}: {column} holds {needed}.")
    return length_of(duration)


def with_half_life(store: Store, half_life: str | float | None) -> Store:
    if half_life is None:
        return store
    return store.decayed(check_duration("data.half_life", half_life, store.description.order_is_time, "data.order"))
