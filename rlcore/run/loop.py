"""The training loop. Every worker steps; the leader alone also has a Recorder."""

import logging
import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlcore.batch import Batch
from rlcore.errors import DivergenceError
from rlcore.progress import progress
from rlcore.run.checkpoints import Checkpoint, Checkpoints
from rlcore.run.config import RunConfig
from rlcore.run.curves import Curves
from rlcore.run.experiment import Experiment
from rlcore.run.folder import RunFolder
from rlcore.run.observers import Observer
from rlcore.run.signals import deferring_signals
from rlcore.run.validation import Histograms, Monitor, Scalars, Selector
from rlcore.training.trainer import Trainer

logger = logging.getLogger(__name__)
_LONGEST_STRETCH = 100  # steps between looks at the losses
Metrics = dict[str, np.ndarray]  # by tag, a value for each step of a stretch; NaN where a step logged none


def validation_interval(run: RunConfig) -> int:
    return run.validate_every or max(run.steps // 10, 1)


class Recorder:
    """Curves, observers, validation and checkpoints."""

    def __init__(
        self,
        experiment: Experiment,
        trainer: Trainer,
        folder: RunFolder,
        identity: dict[str, Any],
        observers: Sequence[Observer],
        resumed: Checkpoint | None,
    ) -> None:
        config, transitions = experiment.config, experiment._transitions
        self._run, self._trainer, self._identity, self._observers = config.run, trainer, identity, observers
        self._rows_in_a_step, self._chooser = experiment._rows_in_a_step, experiment._chooser(trainer)
        self._checkpoints, self._curves = (
            Checkpoints(folder.checkpoints),
            Curves(folder.tensorboard, trainer.steps_done),
        )
        self.monitor = Monitor(transitions, trainer, self._chooser)
        self.selector = Selector(transitions, config.data.memory_limit) if config.run.evaluate else None
        if resumed and self.selector and resumed.facts["selector"]:
            self.selector.load_state(resumed.part("best."), resumed.facts["selector"])
        self._unlogged: list[tuple[Metrics, float]] = []

    @property
    def out_of_patience(self) -> bool:
        return bool(self.selector and self._run.patience and self.selector.looks_since_best >= self._run.patience)

    def record(self, metrics: Metrics, seconds: float) -> None:
        run, step = self._run, self._trainer.steps_done
        validating = step % validation_interval(run) == 0 or step == run.steps
        scalars, histograms = self._validate(step) if validating else ({}, {})
        self._unlogged.append((metrics, seconds))
        if validating or step % run.log_every == 0:
            self._curves.write(step, self._training_scalars() | scalars, histograms)
        if self._observers:
            first = step - len(metrics["train/loss"]) + 1
            for at, row in enumerate(np.column_stack(list(metrics.values())).tolist(), first):
                known = {tag: value for tag, value in zip(metrics, row, strict=True) if value == value}
                for observer in self._observers:
                    observer(at, known | (scalars if at == step else {}))

    def _validate(self, step: int) -> tuple[Scalars, Histograms]:
        scalars, histograms = self.monitor.look()
        if not np.isfinite(scalars["q_values/best_action"]):
            raise DivergenceError(_diverged("Q-values", step))
        if self.selector:
            with self._trainer.evaluating():
                more_scalars, more_histograms = self.selector.look(self._chooser, step)
            return scalars | more_scalars, histograms | more_histograms
        return scalars, histograms

    def _training_scalars(self) -> Scalars:
        stretches, self._unlogged = self._unlogged, []
        tags = {tag for metrics, _ in stretches for tag in metrics}
        series = {
            tag: np.concatenate([metrics[tag] for metrics, _ in stretches if tag in metrics]) for tag in sorted(tags)
        }
        scalars = {
            tag: float(values[~np.isnan(values)].mean()) for tag, values in series.items() if not np.isnan(values).all()
        }
        rate = len(series["train/loss"]) * self._rows_in_a_step / sum(seconds for _, seconds in stretches)
        return scalars | {
            "train/learning_rate": float(series["train/learning_rate"][-1]),
            "train/rows_per_second": rate,
        }

    def checkpoint(self) -> None:
        weights, facts = self.selector.state() if self.selector else ({}, None)
        tensors = {f"trainer.{name}": each for name, each in self._trainer.state_dict().items()}
        tensors |= {f"best.{name}": each for name, each in weights.items()}
        checkpoint = Checkpoint(self._trainer.steps_done, tensors, {"identity": self._identity, "selector": facts})
        self._checkpoints.save(checkpoint, self._run.keep_checkpoints)


def run_loop(trainer: Trainer, batches: Iterator[Batch], rows: int, run: RunConfig, recorder: Recorder | None) -> None:
    """Train until `run.steps`, or until patience runs out. `rows` is a step's total over all workers."""
    workers, intervals = (
        trainer.task.workers,
        (run.log_every, run.checkpoint_every, validation_interval(run), _LONGEST_STRETCH),
    )
    done = workers.from_leader(bool(recorder and recorder.out_of_patience))
    with (
        deferring_signals() as stop,
        progress("Training", run.steps, trainer.steps_done, shown=workers.leads) as advance,
    ):
        while trainer.steps_done < run.steps and not done:
            first, began, steps = trainer.steps_done, time.perf_counter(), []
            end = min(run.steps, *((first // every + 1) * every for every in intervals))
            while trainer.steps_done < end:
                steps.append(trainer.step(next(batches), rows))
                if stop.signal and workers.count == 1:  # several workers must stop at the same step
                    break
            metrics = _collect(steps, trainer)
            if recorder:
                recorder.record(metrics, time.perf_counter() - began)
            wishes = torch.tensor(
                [bool(stop.signal), bool(recorder and recorder.out_of_patience)], device=trainer.task.device
            )
            stopping, done = workers.sum(wishes.float()).tolist()
            step = trainer.steps_done
            if recorder and (stopping or done or step % run.checkpoint_every == 0 or step == run.steps):
                recorder.checkpoint()
            advance(step - first, f"loss {metrics['train/loss'].mean():.4g}")
            if stopping:
                logger.info("Stopped at step %s, with a checkpoint. Continue with --resume.", f"{step:,}")
                stop.raise_it()
    if stop.signal:
        stop.raise_it()


def _collect(steps: list[dict[str, Tensor]], trainer: Trainer) -> Metrics:
    """A stretch's metrics, summed over workers: the only time that the host waits for the device."""
    workers, first = trainer.task.workers, trainer.steps_done - len(steps)
    names = workers.from_leader(list({name: None for step in steps for name in step}))
    absent = torch.full((), torch.nan, device=trainer.task.device)
    table = workers.sum(torch.stack([step.get(name, absent) for name in names for step in steps]))
    metrics = {
        f"train/{name}": row for name, row in zip(names, table.cpu().numpy().reshape(len(names), -1), strict=True)
    }
    if not (finite := np.isfinite(metrics["train/loss"]) & np.isfinite(metrics["train/grad_norm"])).all():
        at = int(finite.argmin())
        raise DivergenceError(
            _diverged("gradient" if np.isfinite(metrics["train/loss"][at]) else "loss", first + at + 1)
        )
    if not trainer.optimizer.weights.isfinite().all():
        raise DivergenceError(_diverged("weights", trainer.steps_done))
    rates = [trainer.config.learning_rate(step, trainer.task.steps) for step in range(first, trainer.steps_done)]
    return metrics | {"train/learning_rate": np.array(rates)}


def _diverged(what: str, step: int) -> str:
    return (
        f"Training diverged: the {what} stopped being finite at step {step}. Checkpoints from before it are kept. "
        "Try a lower trainer.lr."
    )
