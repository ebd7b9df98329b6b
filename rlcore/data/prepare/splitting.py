"""Which split each row falls in: by its group, or by its time."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rlcore.data import values
from rlcore.data.config import SplitConfig
from rlcore.data.hashing import Hashes, unit_interval
from rlcore.data.sorting import TIME, TIME_FRACTION, SortedRows
from rlcore.errors import ConfigError

Splits = NDArray[np.uint8]  # places in flags.SPLITS
UNFINISHED = 3  # after those places: a row whose reward may still change, which is in no split
_MOST_TIMES = 2**16  # from which quantiles are taken
# Fewer episodes than this get no verdict as they are. If they are this long, their start is a small part of them.
_FEWEST_EPISODES, _SHORTEST_STREAM = 25, 300


def are_streams(rows: int, episodes: int) -> bool:
    """Whether the logs are a few episodes that are long enough to be divided by time."""
    return episodes < _FEWEST_EPISODES and rows >= _SHORTEST_STREAM * episodes


@dataclass(frozen=True)
class Splitter:
    config: SplitConfig
    validation_from: float = np.inf
    test_from: float = np.inf
    deals_groups: bool = True
    complete_until: float = np.inf

    @classmethod
    def by_group(cls, config: SplitConfig, order_is_time: bool) -> Self:
        if not config.test_from:
            return cls(config)
        moment = pa.array([config.test_from])
        test_from = np.add(*values.as_times(moment))[0]
        if np.isnan(test_from) or values.is_time_text(moment)[0] != order_is_time:
            needed = "a date such as 2025-06-01" if order_is_time else "a number"
            raise ConfigError(f"data.split.test_from must be {needed}, as data.order is.")
        return cls(config, test_from=test_from)

    def by_time(self, rows: SortedRows) -> Self:
        """The same shares, of the rows: the latest are the test split, and those just before them the validation."""
        moments = np.sort(_some_times(rows))
        moments = moments[moments <= self.complete_until]

        def start_of_last(share: float, among: NDArray[np.float64]) -> float:
            count = round(share * len(among))
            return float(among[-count]) if count else np.inf

        if self.config.test_from:
            test_from, held_out = self.test_from, self.config.validation
            moments = moments[moments < test_from]
        else:
            test_from, held_out = start_of_last(self.config.test, moments), self.config.validation + self.config.test
        return replace(self, validation_from=start_of_last(held_out, moments), test_from=test_from, deals_groups=False)

    def periods(self, rows: pa.RecordBatch, start: int) -> Splits:
        """The split that its time alone gives each of the sorted rows from `start`."""
        moments = times(rows) if TIME in rows.schema.names else start + np.arange(len(rows))
        is_in = [moments > self.complete_until, moments >= self.test_from, moments >= self.validation_from]
        return np.select(is_in, [UNFINISHED, 2, 1], 0).astype(np.uint8)

    def splits(self, group: Hashes, period: Splits) -> Splits:
        if not self.deals_groups:
            return period
        place, test = unit_interval(group, self.config.seed), 0 if self.config.test_from else self.config.test
        dealt = np.select([place < test, place < test + self.config.validation], [2, 1], 0)
        return np.maximum(dealt, period).astype(np.uint8)


def times(rows: pa.RecordBatch | pa.Table) -> NDArray[np.float64]:
    return rows[TIME].to_numpy() + rows[TIME_FRACTION].to_numpy()


def _some_times(rows: SortedRows) -> NDArray[np.float64]:
    """Without `data.order`, a row's place stands for its time."""
    places = np.sort(np.random.default_rng(0).choice(len(rows), min(len(rows), _MOST_TIMES), replace=False))
    if TIME not in rows.table.schema.names:
        return places.astype(np.float64)
    found = times(rows.take(places, [TIME, TIME_FRACTION]))
    return found[~np.isnan(found)]
