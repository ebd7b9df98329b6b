"""`rlcore.Experiment` and `rlcore.check`: the pieces that `train` joins, for a loop of one's own."""

import logging
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlcore.batch import Batch
from rlcore.data import flags
from rlcore.errors import ConfigError
from rlcore.evaluation.result import Evaluation
from rlcore.evaluation.sample.probabilities import Rule
from rlcore.policy.policy import Policy, model_of
from rlcore.policy.saving import reloading_fault
from rlcore.run.config.config import Config, ConfigSource, Overrides
from rlcore.run.evaluate.judging import judge_model, judge_rule
from rlcore.run.fit.deployment import deployable_policy
from rlcore.run.fit.setup import Setup
from rlcore.run.fit.threads import threads
from rlcore.training.trainer import Trainer
from rlcore.training.workers import Workers

logger = logging.getLogger(__name__)


@threads(1)
def check(config: ConfigSource, overrides: Overrides = ()) -> dict[str, Any]:
    """Read the logs and say how they were understood, without training.

    Args:
        config: A path, a dict or a `Config`.
        overrides: `key.path=value` texts, or a dict by key path.

    Returns:
        What `rlcore check --json` prints.
    """
    return Setup(Config.load(config, overrides)).summary(is_thorough=True)


class Experiment:
    """A config with its logs prepared, for a training loop of one's own.

    Args:
        config: A path, a dict or a `Config`.

    Attributes:
        config: The `Config`, with the defaults that follow from the logs.

    Example:
        >>> experiment = rlcore.Experiment("offers.yaml")  # doctest: +SKIP
        >>> trainer = experiment.trainer()  # doctest: +SKIP
        >>> for batch in itertools.islice(experiment.batches(), experiment.config.run.steps):  # doctest: +SKIP
        ...     trainer.step(batch)
        >>> experiment.evaluate(experiment.policy(trainer)).verdict  # doctest: +SKIP
        'better'
    """

    def __init__(self, config: ConfigSource) -> None:
        self._setup = Setup(Config.load(config))
        self.config = self._setup.config

    def __repr__(self) -> str:
        sizes = ", ".join(f"{len(self._setup.store.rows_of(split)):,} {split}" for split in flags.SPLITS)
        return f"Experiment({self.config.trainer.type.rpartition(':')[2]}; transitions: {sizes})"

    @property
    def summary(self) -> dict[str, Any]:
        """What `rlcore check --json` prints."""
        return self._setup.summary(is_thorough=True)

    def batches(self, split: str = "train", start: int = 0) -> Iterator[Batch]:
        """Shuffled batches without end, each of `run.batch_size` times `trainer.accumulate` rows.

        Args:
            split: `train`, `validation` or `test`.
            start: The number of the first batch.
        """
        return self._setup.batches(split, start, Workers())

    def index(self, split: str = "train") -> Tensor:
        """Every transition of a `split`, as `[transitions]` rows of the prepared logs."""
        return torch.tensor(self._setup.store.rows_of(split))

    def batch(self, index: Any) -> Batch:
        """The transitions at these rows, for a sampler of one's own.

        Args:
            index: `[B]` integers, from `index()` or a batch's `index`. They may repeat.
        """
        store, rows = self._setup.store, np.asarray(index.cpu().numpy() if isinstance(index, Tensor) else index)
        if rows.ndim != 1 or not len(rows) or rows.dtype.kind not in "iu":
            raise ConfigError(f"index must be a list of integers, not {rows.dtype} of shape {list(rows.shape)}.")
        within = rows.astype(np.int64).clip(0, len(store) - 1)
        wrong = rows[(rows != within) | ~flags.has(store.flags[within], flags.TRAINED)]
        if len(wrong):
            raise ConfigError(f"No transition begins at row {wrong[0]}. Draw rows from experiment.index().")
        return self._setup.transitions.ready(self._setup.transitions.batch(within))

    def trainer(self) -> Trainer:
        """A new trainer, with the weights of `run.init_from` if that is set."""
        trainer = self._setup.trainer(Workers())
        if fault := reloading_fault(self._setup.model(trainer)):
            logger.warning("%s", fault)
        return trainer

    def policy(self, trainer: Trainer) -> Policy:
        """The policy that `trainer` has learned so far, as a copy on the CPU, under the `policy` section's limits."""
        if warning := trainer.full_objective.watch.untrained_policy():
            logger.warning("%s", warning)
        return Policy(deployable_policy(self._setup, self._setup.model(trainer)))

    @threads(1)
    def evaluate(self, policy: Policy | Rule) -> Evaluation:
        """The verdict on the test split, for a `Policy` or for a rule as `evaluate_policy` takes it."""
        setup = self._setup
        model = model_of(policy) if isinstance(policy, Policy) else None
        if model and setup.store.encodes_as(model.codec, model.items):
            return judge_model(model, setup.store, self.config, "test", setup.training_split).evaluation
        return judge_rule(policy, setup.data, self.config, "test")
