"""A store's states with their history. Nothing is stored twice: earlier rows are found by index."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from rlcore.data import flags
from rlcore.data.config import DataConfig
from rlcore.data.features.actions import LabelledActions
from rlcore.data.features.codec import Codec
from rlcore.data.features.encoder import Encoder
from rlcore.data.features.fitting import ignore
from rlcore.data.features.history import HAS_ROW, with_history
from rlcore.data.features.kinds import Matrix, Numbers, field_of


class Sources(BaseModel):
    """Where the store has each column of the history."""

    features: list[str]
    action: list[str]  # all of the action's columns, if they follow from its label
    outcomes: dict[str, int]  # places among the reward and the metrics
    others: list[str]  # these alone need an array of their own

    @classmethod
    def of(cls, codec: Codec, config: DataConfig) -> Self:
        step, reward = codec.encoder.at_lag(1), config.reward if isinstance(config.reward, str) else None
        features = [name for name in step.columns if name in set(codec.row_encoder.columns)]
        action = config.action_columns if codec.labels else []
        outcomes = {name: at for at, name in enumerate([reward, *config.metrics]) if name and _is_plain(step, name)}
        found = {*features, *action, *outcomes, HAS_ROW}
        others = [name for name in step.columns if name not in found]
        return cls(features=features, action=action, outcomes=outcomes, others=others)


def _is_plain(step: Encoder, name: str) -> bool:
    """Whether the column is one input, which its value in float32 gives exactly."""
    found = step.only([name]).features
    return len(found) == 1 and isinstance(found[0], Numbers) and found[0].width == 1 and not found[0].scalings[0].offset


class StatesWithHistory:
    """Indexed as the matrix [N, W] that it stands for."""

    def __init__(self, arrays: Mapping[str, np.ndarray], codec: Codec, sources: Sources) -> None:
        self._arrays, self._encoder, self._sources = arrays, codec.encoder, sources
        self._step = step = codec.encoder.at_lag(1)
        self.shape = (len(arrays["state"]), codec.encoder.layout.width)
        self._features_from = codec.row_encoder.places(sources.features)
        self._places = {part: step.places(getattr(sources, part)) for part in ("features", "action", "others")}
        self._outcomes = [
            (at, step.places([name]), feature.scalings[0])
            for name, at in sources.outcomes.items()
            for feature in step.only([name]).features
            if isinstance(feature, Numbers)
        ]
        if self._places["action"] and isinstance(codec.actions, LabelledActions):
            spelt, names = codec.actions.spelt, sources.action
            parts = {names[0]: spelt} if len(names) == 1 else {name: field_of(spelt, name) for name in names}
            self._by_label = step.only(names).encode(parts, ignore)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, where: Any) -> Matrix:
        rows, columns = where if isinstance(where, tuple) else (where, slice(None))
        rows = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else np.asarray(rows)
        now = self._arrays["state"][rows]
        return with_history(self._encoder, now, rows, self._previous, self._as_history)[:, columns]

    def _previous(self, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        """The decision before, which a logged next state of its own may follow."""
        marks = self._arrays["flags"]
        return np.where(flags.has(marks[rows], flags.FIRST), -1, rows - 1 - flags.has(marks[rows - 1], flags.CLOSING))

    def _as_history(self, rows: NDArray[np.int64]) -> Matrix:
        arrays, places = self._arrays, self._places
        step = np.ones((len(rows), self._step.layout.width), np.float32)  # HAS_ROW stays 1
        step[:, places["features"]] = arrays["state"][rows][:, self._features_from]
        if places["action"]:
            step[:, places["action"]] = self._by_label[arrays["label"][rows]]
        for at, place, scaling in self._outcomes:
            step[:, place] = scaling.apply(arrays["outcomes"][rows, at])[:, None]
        if places["others"]:
            step[:, places["others"]] = arrays["recalled"][rows]
        return step
