"""Logs in which whole schools, shops or cities were given one action, though `data.group` does not say so."""

import contextlib
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from scipy.special import fdtrc

from rlcore.data import values
from rlcore.data.config import DataConfig
from rlcore.data.features.combinations import action_in
from rlcore.data.hashing import hash_content, mix
from rlcore.data.reading.logs import Logs
from rlcore.data.reading.roles import Roles
from rlcore.data.store.store import AssignmentClusters
from rlcore.errors import DataError

_MOST_ROWS, _MOST_VALUES, _MOST_COLUMNS = 100_000, 2**22, 200
_PURITY = 0.95  # of the rows, those that have their cluster's usual action
_LARGEST_CLUSTER = 0.25  # of the rows; a larger one is a default value, such as a discount of 0
_CHANCE = 0.01  # that the rewards would differ so much between clusters that are all alike


def find_assignment_clusters(config: DataConfig, logs: Logs, roles: Roles) -> AssignmentClusters | None:
    """Every column of whole numbers or text is tried on the logs' first rows, whether or not the config names it."""
    if config.group or config.format != "table":
        return None
    above_suspicion = (set(roles.hidden) - set(roles.adjustments)) | set(config.episode)
    suspects = [name for name in logs.names if name not in above_suspicion][:_MOST_COLUMNS]
    unreadable = logs.unreadable(suspects)
    types = logs.types([name for name in suspects if name not in unreadable], suspects)
    suspects = [name for name, kind in types.items() if pa.types.is_integer(kind) or pa.types.is_string(kind)]
    needed = [*config.action_columns, *config.reward_weights, *config.episode]
    if not suspects:
        return None
    with contextlib.suppress(DataError):  # a column that nothing needs must not stop the run
        rows = _first_rows(logs, logs.types([*suspects, *needed], [*suspects, *needed]))
        return max(_clusters(config, rows, suspects), key=lambda clusters: clusters.design_effect, default=None)
    return None


def _first_rows(logs: Logs, types: dict[str, pa.DataType]) -> pa.RecordBatch:
    most, batches = min(_MOST_ROWS, _MOST_VALUES // len(types)), []
    for batch in logs.batches(types):
        batches.append(batch)
        if sum(map(len, batches)) >= most:
            break
    return pa.concat_batches(batches).slice(0, most)


def _clusters(config: DataConfig, rows: pa.RecordBatch, suspects: list[str]) -> Iterator[AssignmentClusters]:
    if config.episode:  # an episode's own rows are known to belong together, so one stands for them
        ids = np.zeros(len(rows), np.uint64)
        for name in config.episode:
            ids = mix(ids) + hash_content(rows[name])
        rows = rows.take(np.unique(ids, return_index=True)[1])
    action = _numbered(action_in(rows, config.action_columns, config.action_columns))
    reward = np.nan_to_num(
        sum(weight * values.as_amounts(rows[name]) for name, weight in config.reward_weights.items())
    )
    for name in suspects:
        cluster = _numbered(rows[name])
        if fixes_action(cluster, action) and (effect := _design_effect(cluster, action, reward.astype(float))):
            yield AssignmentClusters(column=name, design_effect=effect)


def _numbered(column: pa.Array) -> np.ndarray:
    return np.unique(hash_content(column), return_inverse=True)[1]


def fixes_action(cluster: np.ndarray, action: np.ndarray) -> bool:
    """Whether rows of one cluster share their action, and each action has several clusters."""
    sizes, actions = np.bincount(cluster), action.max() + 1
    if len(sizes) < 2 * actions or len(sizes) > 0.8 * len(cluster) or sizes.max() > _LARGEST_CLUSTER * len(cluster):
        return False
    cells, counts = np.unique(cluster * actions + action, return_counts=True)
    usual = np.zeros(len(sizes), np.int64)
    np.maximum.at(usual, cells // actions, counts)
    agreeing = (usual - 1).sum() / (sizes - 1).sum()
    return bool(agreeing >= _PURITY > np.bincount(action).max() / len(action))


def _design_effect(cluster: np.ndarray, action: np.ndarray, reward: np.ndarray) -> float | None:
    """By an analysis of variance of the rewards within each action; None unless the clusters clearly differ."""
    errors = reward - (np.bincount(action, reward) / np.bincount(action))[action]
    sizes, totals = np.bincount(cluster), np.bincount(cluster, errors)
    between_degrees, within_degrees = len(sizes) - action.max() - 1, len(cluster) - len(sizes)
    between = (totals**2 / sizes).sum()
    within = max(errors @ errors - between, 1e-12)
    if fdtrc(between_degrees, within_degrees, between / between_degrees / (within / within_degrees)) > _CHANCE:
        return None
    return max(1.0, float(totals @ totals / (errors @ errors) * len(sizes) / between_degrees))
