"""`rlcore.train`: from a config to a run folder."""

import contextlib
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from rlcore.errors import ConfigError, Error
from rlcore.evaluation.overlap import sketch
from rlcore.evaluation.result import Evaluation
from rlcore.policy.saving import save_policy
from rlcore.run.checkpoints import Checkpoint, Checkpoints
from rlcore.run.config import Config, Overrides
from rlcore.run.evaluating import write_verdict
from rlcore.run.experiment import ConfigSource, Experiment
from rlcore.run.folder import RunFolder
from rlcore.run.identity import identity_of, logs_digest, require_same
from rlcore.run.loop import Recorder, run_loop
from rlcore.run.observers import Observer, load_observer
from rlcore.training.trainer import Trainer
from rlcore.training.workers import Workers, choose_device, join_workers

logger = logging.getLogger(__name__)

_PRODUCTS_FOR_A_THREAD = 3_000_000  # weights times rows


@dataclass(frozen=True)
class Run:
    dir: Path
    evaluation: Evaluation | None = None  # None where run.evaluate is off, and in every worker but the first


def train(
    config: ConfigSource,
    overrides: Overrides = (),
    *,
    resume: bool = False,
    overwrite: bool = False,
    observers: Sequence[Observer] = (),
) -> Run:
    """Train, pick the weights to ship, evaluate them, and write the run folder.

    `config` is a path, a dict or a Config; `overrides` are `key.path=value` texts, or a dict by key path.
    """
    config = Config.load(config, overrides)
    with join_workers(choose_device(config.run.device)) as workers:
        return run_training(config, workers, resume, overwrite, observers, judge=config.run.evaluate)


def run_training(
    config: Config, workers: Workers, resume: bool, overwrite: bool, observers: Sequence[Observer], judge: bool
) -> Run:
    """Without `judge`, the test split stays untouched."""
    _check(config, workers, resume, overwrite)
    folder = RunFolder(str(config.run.dir))
    if workers.leads:
        folder.require_usable(resume or overwrite)
        observers = [*observers, *map(load_observer, config.run.observers)]
    # Every worker asks for the store; the cache lets the first on each machine make it, while the others wait.
    experiment = Experiment(config)
    with _threads(config.run.threads or torch.get_num_threads()), contextlib.ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng(devices=[]))
        trainer, identity = experiment._trainer(workers), identity_of(config, experiment._store)
        checkpoint, finished = None, False
        if workers.leads:
            for warning in experiment.summary["warnings"]:
                logger.warning("%s", warning)
            stack.enter_context(folder.locked())
            folder.require_usable(resume or overwrite)
            checkpoint, finished = _starting_point(folder, config, identity, judge) if resume else (None, False)
        checkpoint, finished, logs = workers.from_leader((checkpoint, finished, identity["logs"]))
        if logs != identity["logs"]:
            raise Error(f"Worker {workers.rank} reads other logs than worker 0. Every machine needs the same files.")
        if finished:
            logger.info("%s is already finished.", folder.path)
            return Run(folder.path, folder.read_evaluation() if workers.leads else None)
        if checkpoint:
            trainer.load_state_dict(checkpoint.part("trainer."))

        recorder = None
        if workers.leads:
            folder.begin(config, sketch(experiment._store), fresh=checkpoint is None)
            recorder = Recorder(experiment, trainer, folder, identity, observers, checkpoint)
            verb = f"Resuming from step {checkpoint.step:,}" if checkpoint else "Training"
            logger.info(
                "%s on %s transitions. To watch: tensorboard --logdir %s",
                verb,
                f"{len(experiment._store['train']):,}",
                folder.tensorboard,
            )
        batches = experiment._batches("train", trainer.steps_done, workers)
        with _threads(config.run.threads or _threads_for(trainer, config.run.batch_size // workers.count)):
            run_loop(trainer, batches, experiment._rows_in_a_step, config.run, recorder)
        return Run(folder.path, _finish(experiment, trainer, recorder, folder, judge) if recorder else None)


def _check(config: Config, workers: Workers, resume: bool, overwrite: bool) -> None:
    run = config.run
    if resume and overwrite:
        raise ConfigError("Ask for --resume or --overwrite, not both.")
    if run.batch_size < workers.count:
        raise ConfigError(
            f"run.batch_size ({run.batch_size}) is the total over {workers.count} workers, so it cannot be less."
        )
    if run.patience and not (run.evaluate and config.data.split.validation):
        raise ConfigError("run.patience stops by the estimated value, so it needs run.evaluate and a validation split.")
    if run.init_from and Path(str(run.dir)) in (
        Path(run.init_from),
        Path(run.init_from).parent if Path(run.init_from).name == "policy" else None,
    ):
        raise ConfigError("run.init_from must be another run than run.dir. To train this one further, use --resume.")


def _threads_for(trainer: Trainer, rows: int) -> int:
    """No more than the step can keep busy: on a small network, waking a thread costs more than it saves."""
    return min(torch.get_num_threads(), 1 + len(trainer.optimizer.weights) * rows // _PRODUCTS_FOR_A_THREAD)


@contextlib.contextmanager
def _threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _starting_point(folder: RunFolder, config: Config, identity: dict, judge: bool) -> tuple[Checkpoint | None, bool]:
    """The checkpoint to resume from, and whether nothing is left to do."""
    status, checkpoint = folder.status(), Checkpoints(folder.checkpoints).newest()
    if checkpoint is None:
        if status.get("finished") and status["steps"] != config.run.steps:
            raise ConfigError(
                f"{folder.path} is finished and its checkpoints are gone. Start from it with run.init_from."
            )
        return None, bool(status.get("finished"))
    require_same(checkpoint.facts["identity"], identity)
    if checkpoint.step > config.run.steps:
        raise ConfigError(
            f"run.steps is {config.run.steps:,}, but {folder.path} has already trained for {checkpoint.step:,}."
        )
    complete = folder.policy.exists() and (folder.evaluation.exists() or not judge)
    return checkpoint, status["finished"] and status["steps"] == config.run.steps and complete


def _finish(
    experiment: Experiment, trainer: Trainer, recorder: Recorder, folder: RunFolder, judge: bool
) -> Evaluation | None:
    run = experiment.config.run
    if trainer.steps_done < run.steps:
        logger.info(
            "Stopped early at step %s: no better estimate in %s looks.", f"{trainer.steps_done:,}", run.patience
        )
    recorder.monitor.warn_of_piled_mass()
    policy, shipped = experiment.policy(trainer), None
    if recorder.selector and run.select == "best" and (shipped := recorder.selector.restore_best(policy._chooser)):
        logger.info(
            "Shipping the weights of step %s, which are clearly better on the validation split than the last.",
            f"{shipped:,}",
        )
    folder.forget_results()
    save_policy(policy, folder.policy)
    evaluation = write_verdict(folder, experiment, policy) if judge else None
    folder.set_status(
        finished=True, steps=run.steps, shipped_step=shipped or trainer.steps_done, logs=logs_digest(experiment._store)
    )
    return evaluation
