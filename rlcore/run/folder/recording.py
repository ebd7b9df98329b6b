"""What a run keeps of its fit: curves and checkpoints in its folder, and each step's metrics for its observers."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rlcore.errors import option
from rlcore.run.config.config import Config
from rlcore.run.config.identity import FREE_TO_CHANGE, flattened
from rlcore.run.config.yaml_files import read_yaml, to_yaml
from rlcore.run.fit.checkpoints import Checkpoint, Checkpoints
from rlcore.run.fit.fitting import Metrics
from rlcore.run.fit.monitor import ValidationResult
from rlcore.run.fit.observers import Observer
from rlcore.run.folder.curves import Curves
from rlcore.run.folder.folder import RunFolder

logger = logging.getLogger(__name__)


class FolderRecorder:
    def __init__(
        self, folder: RunFolder, config: Config, identity: dict[str, Any], observers: Sequence[Observer], start: int
    ) -> None:
        self._config, self._identity, self._observers = config, identity, observers
        self._checkpoints = Checkpoints(folder.checkpoints)
        self._curves = Curves(folder.tensorboard, start)
        saved = read_yaml(folder.config)  # it holds no credentials
        hyperparameters = {key: value for key, value in flattened(saved) if key not in FREE_TO_CHANGE}
        self._curves.describe_run(to_yaml(saved), hyperparameters | {"run.steps": config.run.steps})
        self._unlogged: list[Metrics] = []
        self._unlogged_seconds = 0.0

    def record(
        self,
        step: int,
        metrics: Metrics,
        seconds: float,
        validated: ValidationResult | None,
        checkpoint: Callable[[], Checkpoint],
    ) -> None:
        self._unlogged.append(metrics)
        self._unlogged_seconds += seconds
        if validated or step % self._config.run.log_every == 0:
            self._curves.write(
                step, ValidationResult(self._training_scalars(), {}) | (validated or ValidationResult({}, {}))
            )
        try:
            self._tell_observers(step, metrics, validated)
        except Exception:  # a tracker may be down; or an observer may raise on purpose, to stop the run
            self.keep(checkpoint())
            logger.warning(
                "An observer failed. Step %s is checkpointed; continue with %s.", f"{step:,}", option("resume")
            )
            raise

    def keep(self, checkpoint: Checkpoint) -> None:
        facts = {"identity": self._identity, **checkpoint.facts}
        self._checkpoints.save(replace(checkpoint, facts=facts), self._config.run.keep_checkpoints)

    def _tell_observers(self, last: int, metrics: Metrics, validated: ValidationResult | None) -> None:
        rows = np.column_stack(list(metrics.values())).tolist() if self._observers else []
        for step, row in enumerate(rows, last - len(rows) + 1):
            known = {tag: value for tag, value in zip(metrics, row, strict=True) if not np.isnan(value)}
            if validated and step == last:
                known |= validated.scalars
            for observer in self._observers:
                observer(step, dict(known))

    def _training_scalars(self) -> dict[str, float]:
        """Means over the steps since the last point."""
        tags = sorted({tag for metrics in self._unlogged for tag in metrics})
        series = {tag: np.concatenate([metrics[tag] for metrics in self._unlogged if tag in metrics]) for tag in tags}
        scalars = {tag: float(np.nanmean(values)) for tag, values in series.items() if not np.isnan(values).all()}
        rows = len(series["train/loss"]) * self._config.run.batch_size * self._config.trainer.accumulate
        scalars |= {tag: float(values[-1]) for tag, values in series.items() if tag.startswith("train/learning_rate")}
        scalars["train/rows_per_second"] = rows / self._unlogged_seconds
        self._unlogged, self._unlogged_seconds = [], 0.0
        return scalars
