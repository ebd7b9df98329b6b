"""What came before a row in its own episode. Rows are stored once, so a history is a set of their indices."""

from collections.abc import Callable, Mapping

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from pydantic import BaseModel

from rlcore.data import limits, values
from rlcore.data.config import DataConfig, Encoding
from rlcore.data.features.encoder import Encoder, lagged
from rlcore.data.features.kinds import Matrix, Numbers, Scaling
from rlcore.errors import ConfigError
from rlcore.functional.returns import reverse_scan

HAS_ROW = "has_row"  # an input of each earlier step: 1, or 0 before the episode's start, where the rest is missing


class History(BaseModel):
    """What a policy sees of the episode's last rows, and how it finds them in a table."""

    steps: int
    columns: list[str]
    never_missing: list[str]  # in the logs, so a policy has not learned what a gap there means
    episode: list[str]
    order: list[str]
    ends: list[str]  # flags

    @property
    def keys(self) -> list[str]:
        return [*self.episode, *self.order]


def fit_history(
    now: Encoder,
    config: DataConfig,
    columns: list[str],
    sample: Callable[[str], pa.Array],
    overrides: Mapping[str, Encoding],
) -> tuple[Encoder, History]:
    """The encoder of the whole state. A feature is read in earlier rows as it is in the current one."""
    assert config.history
    steps, features = config.history.steps, set(now.columns)
    is_label = [name for name in config.action_columns if name in columns and not values.is_nested(sample(name).type)]
    rules = dict.fromkeys(is_label, Encoding(kind="label", min_count=1)) | dict(overrides)
    others = Encoder.fit([name for name in columns if name not in features], sample, rules, Encoding())
    marker = Numbers(path=[HAS_ROW], kind="boolean", scalings=[Scaling(low=0, high=1)])
    step = now.only(columns) + others + Encoder(columns=[HAS_ROW], features=[marker])

    width = now.layout.width + steps * step.layout.width
    if width > limits.FEATURE_WIDTH:
        raise ConfigError(
            f"With data.history the features are {width:,} wide; the limit is {limits.FEATURE_WIDTH:,}. Use fewer "
            "steps or columns."
        )
    taken = {lagged(name, lag) for name in step.columns for lag in range(1, steps + 1)} & features
    if taken := taken | {HAS_ROW} & set(columns):
        raise ConfigError(f"data.history needs the name {min(taken)!r} for itself. Rename that column.")
    required = {*config.reward_weights, *config.metrics, *(config.action_columns * isinstance(config.action, str))}
    history = History(
        steps=steps,
        columns=columns,
        never_missing=[name for name in columns if name in required],
        episode=config.episode,
        order=config.order,
        ends=[name for name in (config.terminal, config.truncated) if name],
    )
    return sum((step.earlier(lag) for lag in range(1, steps + 1)), now), history


def with_history(
    encoder: Encoder,
    now: Matrix,
    rows: NDArray[np.int64],
    previous: Callable[[NDArray[np.int64]], NDArray[np.int64]],
    as_history: Callable[[NDArray[np.int64]], Matrix],
) -> Matrix:
    """Whole states, from the encoded features `now` of these `rows`.

    `previous` gives the rows before some others, or -1 at an episode's start, and `as_history` what is seen of a row.
    """
    own, *earlier = encoder.places_by_lag
    inputs = np.empty((encoder.layout.width, len(rows)), np.float32)
    inputs[own] = now.T[: len(own)]
    has_row = np.ones(len(rows), bool)
    for places in earlier:
        before = previous(rows)
        has_row &= before >= 0
        rows = np.where(has_row, before, rows)
        inputs[places] = np.where(has_row[:, None], as_history(rows), encoder.blank_step).T
    return np.ascontiguousarray(inputs.T)


def earlier_rows(rows: NDArray[np.int64], step: NDArray[np.int64], steps: int) -> NDArray[np.int64]:
    """[rows, steps]: the row 1, 2, ... before each, or -1 before its episode began. `step` counts from that start."""
    back = np.arange(1, steps + 1)
    return np.where(back <= step[:, None], rows[:, None] - back, -1)


def fading_means(values: NDArray[np.float32], step: NDArray[np.int64], memory: float) -> NDArray[np.float32]:
    """Of all the earlier rows' `values` [rows, K], each counting `memory` times as much as the one after it."""
    has_past = torch.from_numpy(step > 0)[:, None]
    latest = (1 - memory) * torch.from_numpy(values).roll(1, 0) * has_past
    return reverse_scan(latest.flip(0), (memory * has_past).flip(0).expand_as(latest)).flip(0).numpy()
