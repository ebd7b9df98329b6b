"""What a trainer is told about the logs and the run."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlcore.batch import Batch
from rlcore.data.features.action_parts import shared_features
from rlcore.data.store.coverage import episode_ids, is_small_world
from rlcore.data.store.transitions import Transitions
from rlcore.networks.building import q_network
from rlcore.networks.heads import Head, ValueScale
from rlcore.networks.q_network import Blueprint, QNetwork
from rlcore.networks.regularizer import LogSample
from rlcore.training.out_of_distribution import OutOfDistributionStates
from rlcore.training.scale import LoggedReturns
from rlcore.training.workers import Workers

_MOST_HELD_OUT_ROWS, _MOST_SEEN_ROWS, _MOST_BYTES = 2**16, 2**12, 2**26
_FEWEST_ROWS_AT_ONCE, _MOST_ROWS_AT_ONCE, _MOST_VALUES_AT_ONCE, _MOST_BATCHES = 128, 2048, 2**17, 64


class _Gathered(Sequence[Batch]):
    """Batches that are gathered when they are asked for, and so hold no memory meanwhile."""

    def __init__(self, transitions: Transitions, rows: list[np.ndarray]) -> None:
        self._transitions, self._rows = transitions, rows

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, at: Any) -> Any:
        if isinstance(at, slice):
            return _Gathered(self._transitions, self._rows[at])
        return self._transitions.ready(self._transitions.batch(self._rows[at]))


def sample_logs(transitions: Transitions, returns: LoggedReturns) -> LogSample:
    store = transitions.store
    is_held_out = len(store.validation) > 0
    within_memory = _MOST_BYTES // (2 * store.row_bytes)
    seen = _some_of(store.train, min(_MOST_SEEN_ROWS, within_memory))
    rows = _some_of(store.validation, min(_MOST_HELD_OUT_ROWS, within_memory)) if is_held_out else seen
    at_once = _MOST_VALUES_AT_ONCE // store.actions.most_offered(rows)
    at_once = int(np.clip(at_once, _FEWEST_ROWS_AT_ONCE, _MOST_ROWS_AT_ONCE))
    rows = _some_of(rows, _MOST_BATCHES * at_once)
    pieces = np.array_split(rows, math.ceil(len(rows) / at_once))
    shared = shared_features(store.codec.actions)
    return LogSample(
        features=torch.from_numpy(store.state[seen]),
        returns=torch.from_numpy(_some_of(returns.typical.numpy(), 2**15)).float(),
        batches=_Gathered(transitions, pieces),
        is_held_out=is_held_out,
        training_rows=math.inf if not is_held_out and is_small_world(store) else len(store.train),
        mean_actions=float(store.actions.offer_sizes(rows).mean()),
        id_columns=episode_ids(store),
        bootstraps=bool(returns.discount.any()),
        action_features=None if shared is None else torch.from_numpy(shared),
    )


def _some_of(rows: np.ndarray, most: int) -> np.ndarray:
    return rows[np.sort(np.random.default_rng(0).choice(len(rows), min(len(rows), max(most, 1)), replace=False))]


@dataclass(frozen=True)
class Task:
    blueprint: Blueprint
    sample: LogSample
    scale: ValueScale = field(default_factory=ValueScale)
    steps: int = 10_000
    untried_share: float = 0.0  # of the allowed actions in the logged states
    out_of_distribution: OutOfDistributionStates | None = None
    seed: int = 0
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    low_precision: bool = False
    compile: bool = False
    workers: Workers = field(default_factory=Workers)
    holds_test_rows: Callable[[Tensor], bool] | None = None  # of a batch's index
    max_steps: int = 0  # the run may double its `steps` again and again, up to this
    scale_of_extra: Callable[[str], ValueScale] | None = None  # of the discounted sums of a column in data.extras

    def length_after(self, steps_done: int) -> int:
        """The length of a run that goes on after so many steps."""
        length = self.steps
        while length <= steps_done and 2 * length <= self.max_steps:
            length *= 2
        return length

    def new_network(self, head: Head, scale: ValueScale, blueprint: Blueprint | None = None) -> QNetwork:
        network = q_network(blueprint or self.blueprint, head, scale)
        standardised = (self.sample.returns - self.scale.center) / self.scale.spread
        in_its_units = replace(self.sample, returns=scale.center + scale.spread * standardised)
        network.init_from_data(self.sample if scale == self.scale else in_its_units)
        return network
