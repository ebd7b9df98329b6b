"""Some rows of the logs, and what kind of values each column holds."""

import numpy as np
import pyarrow as pa

from rlcore.data import values
from rlcore.data.hashing import Hashes, hash_content, mix
from rlcore.data.reading.logs import Logs

_MOST_ROWS, _FEWEST_ROWS, _MOST_VALUES = 100_000, 2_000, 2**22
_ROWS_READ, _VALUES_READ = 2_000_000, 2**25


class RawRows:
    """Rows drawn at random from the logs' first millions of values, since files are often sorted by the action."""

    def __init__(self, logs: Logs) -> None:
        self.logs = logs
        self.unreadable = logs.unreadable(logs.names)
        self.names = [name for name in logs.names if name not in self.unreadable]
        wanted = int(np.clip(_MOST_VALUES // len(logs.names), _FEWEST_ROWS, _MOST_ROWS))
        read = min(logs.rows, _ROWS_READ, max(wanted, _VALUES_READ // len(logs.names)))
        self.rows = min(wanted, read)
        self._columns = _read(logs, self.names, np.sort(np.random.default_rng(0).permutation(read)[:wanted]))
        self._heads = self._columns if self.rows == logs.rows else {}

    def __getitem__(self, name: str) -> pa.Array:
        return self._columns[name]

    def __contains__(self, name: str) -> bool:
        return name in self._columns

    def head(self, name: str) -> pa.Array:
        """The column's first rows with none skipped, and more of them: in daily files an id repeats only days later."""
        if name not in self._heads:
            self._heads |= _read(self.logs, [name], np.arange(min(self.logs.rows, _ROWS_READ)))
        return self._heads[name]

    def keys(self, names: list[str]) -> Hashes:
        return _keys([self[name] for name in names])

    def head_keys(self, names: list[str]) -> Hashes:
        return _keys([self.head(name) for name in names])

    def numbers(self, name: str) -> np.ndarray:
        """NaN for whatever is no finite number."""
        if self.is_nested(name):
            return np.full(self.rows, np.nan)
        numbers = values.as_amounts(self[name]).astype(np.float64)
        return np.where(np.isfinite(numbers), numbers, np.nan)

    def distinct(self, name: str) -> int:
        return len(values.distinct(self.keys([name])[~values.is_null(self[name])]))

    def is_nested(self, name: str) -> bool:
        return values.is_nested(self[name].type)

    def is_text(self, name: str) -> bool:
        return pa.types.is_string(self[name].type)

    def is_numeric(self, name: str) -> bool:
        return values.is_number(self[name].type) or self.is_flag(name)

    def is_whole(self, name: str) -> bool:
        return values.is_number(self[name].type) and not (np.modf(self.numbers(name))[0] ** 2 > 0).any()

    def is_label(self, name: str) -> bool:
        return self.is_whole(name) or (self.is_text(name) and not self.is_time(name))

    def is_flag(self, name: str) -> bool:
        return not self.is_nested(name) and np.isnan(values.as_flags(self[name])).mean() < 0.01

    def is_time(self, name: str) -> bool:
        column = self[name]
        return pa.types.is_timestamp(column.type) or (self.is_text(name) and values.is_time_text(column).mean() > 0.9)


def _keys(columns: list[pa.Array]) -> Hashes:
    """Equal for rows that agree in all the columns."""
    keys = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        # hash_content would round fractions, and with them times, to float32.
        is_exact = pa.types.is_temporal(column.type) or pa.types.is_floating(column.type)
        keys = mix(keys) + (_exact_keys(column) if is_exact else hash_content(column))
    return keys


def _exact_keys(column: pa.Array) -> Hashes:
    return mix(column.dictionary_encode().indices.fill_null(-1).to_numpy())


def _read(logs: Logs, names: list[str], rows: np.ndarray) -> dict[str, pa.Array]:
    """`rows` are places in the logs, in order."""
    batches, start = [], 0
    for batch in logs.batches(logs.types(names, names)):
        low, high = np.searchsorted(rows, [start, start + len(batch)])
        batches.append(batch.take(rows[low:high] - start))
        start += len(batch)
        if start > rows[-1]:
            break
    table = pa.Table.from_batches(batches)
    return {name: values.whole(table[name]) for name in names}
