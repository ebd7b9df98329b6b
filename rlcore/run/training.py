"""`rlcore.train`: from a config to a run folder."""

import contextlib
import html
import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from rlcore.code import plugins
from rlcore.errors import ConfigError, Error, FolderError, option
from rlcore.evaluation.result import Estimate, Evaluation
from rlcore.policy.model import PolicyModel
from rlcore.policy.policy import Policy
from rlcore.policy.saving import damage_in, policy_digest, read_policy, reloading_fault, saved_choice, write_policy
from rlcore.run.config.config import Config, ConfigSource, Overrides, read_saved
from rlcore.run.config.identity import identity_of, logs_digest, require_same
from rlcore.run.evaluate.evaluating import write_verdict
from rlcore.run.evaluate.folds import fitting_folds
from rlcore.run.evaluate.monitoring import read_record, write_record
from rlcore.run.fit.checkpoints import Checkpoint, Checkpoints
from rlcore.run.fit.deployment import deployable_fit, kept_policy
from rlcore.run.fit.evaluators import Evaluators, load_evaluators
from rlcore.run.fit.fitting import Fit, fit
from rlcore.run.fit.observers import Observer, load_observer
from rlcore.run.fit.selection import fitting_nuisance_models
from rlcore.run.fit.setup import Setup
from rlcore.run.fit.threads import threads, threads_for
from rlcore.run.folder.curves import add_warnings
from rlcore.run.folder.folder import RunFolder
from rlcore.run.folder.recording import FolderRecorder
from rlcore.training.workers import Workers, choose_device, join_workers

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    """A finished run. Whatever takes a run's folder takes it. In every worker but the first, it holds only `dir`.

    Attributes:
        dir: The run folder.
        evaluation: The verdict on the test split or the folds; None where `run.evaluate` is off.
        warnings: What looked wrong in training, as text.
        validation_value: The policy's estimated value on the validation split; None where there is none, or where
            `run.evaluate` is off.
    """

    dir: Path
    evaluation: Evaluation | None = None
    warnings: list[str] = field(default_factory=list)
    validation_value: Estimate | None = None

    @cached_property
    def policy(self) -> Policy:
        """The policy that it ships."""
        return Policy(read_policy(self.dir, allow_code=True))  # the config that was run named that code itself

    def __fspath__(self) -> str:
        return os.fspath(self.dir)

    def __repr__(self) -> str:
        parts = [repr(str(self.dir))]
        parts += [f"{self.evaluation.verdict}, lift {self.evaluation.lift or 'unknown'}"] if self.evaluation else []
        parts += [f"{len(self.warnings)} in .warnings"] if self.warnings else []
        return f"Run({', '.join(parts)})"

    def _repr_html_(self) -> str:
        warnings = "".join(f"<li>{html.escape(warning)}</li>" for warning in self.warnings)
        verdict = self.evaluation._repr_html_() if self.evaluation else ""
        return f"<p>Run in <code>{html.escape(str(self.dir))}</code></p>{verdict}<ul>{warnings}</ul>"


def train(
    config: ConfigSource,
    overrides: Overrides = (),
    *,
    resume: bool = False,
    overwrite: bool = False,
    observers: Sequence[Observer] = (),
    evaluators: Evaluators | None = None,
) -> Run:
    """Train, pick the weights to ship, evaluate them, and write the run folder.

    Args:
        config: A path, a dict or a `Config`.
        overrides: `key.path=value` texts, or a dict by key path.
        resume: Continue from the last checkpoint, if there is one.
        overwrite: Replace the run that is in the folder.
        observers: Each is called with every step's number and metrics.
        evaluators: By tag, functions that get the current `Policy` at every validation. Each one's number is a curve.

    Example:
        >>> run = rlcore.train("offers.yaml", {"trainer.type": "qr_dqn"})  # doctest: +SKIP
        >>> run.policy.predict(states)  # doctest: +SKIP
    """
    config = Config.load(config, overrides)
    evaluators = load_evaluators(config.run.evaluators, evaluators)
    with join_workers(choose_device(config.run.device)) as workers:
        setup = prepare_run(config, workers, resume, overwrite)
        return run_training(setup, workers, resume, overwrite, observers, evaluators, judge=config.run.evaluate)


@threads(1)
def prepare_run(config: Config, workers: Workers, resume: bool, overwrite: bool) -> Setup:
    folder = RunFolder(str(config.run.dir))
    saved = workers.from_leader(_saved_settings(folder) if resume and workers.leads else None)
    if resume and overwrite:
        raise ConfigError(f"Ask for {option('resume')} or {option('overwrite')}, not both.")
    if not saved:  # at once, before the logs are read
        _check(config, workers)
    if workers.leads:
        folder.require_usable(resume or overwrite)
        for name in config.run.observers:
            plugins.load(name)
    with torch.random.fork_rng(devices=[]):
        # Every worker asks for the store; the cache lets the first on each machine make it, while the others wait.
        setup = Setup(config, saved=saved)
    _check(setup.config, workers)
    return setup


def run_training(
    setup: Setup,
    workers: Workers,
    resume: bool,
    overwrite: bool,
    observers: Sequence[Observer],
    evaluators: Evaluators,
    judge: bool,
) -> Run:
    """Without `judge`, the test split stays untouched."""
    config, folder = setup.config, RunFolder(str(setup.config.run.dir))
    if workers.leads:
        observers = [*observers, *map(load_observer, config.run.observers)]
    with torch.random.fork_rng(devices=[]), contextlib.ExitStack() as stack:
        with threads(1):
            trainer = setup.trainer(workers)
        stack.enter_context(threads(threads_for(trainer, config.run)))
        identity = identity_of(config, setup.store)
        checkpoint, finished, faults = None, False, []
        if workers.leads:
            faults = list(filter(None, [reloading_fault(setup.model(trainer))]))
            for warning in setup.quick_summary["warnings"] + faults:
                logger.warning("%s", warning)
            stack.enter_context(folder.locked())
            folder.require_usable(resume or overwrite)
            checkpoint, finished = _starting_point(folder, setup, identity, judge) if resume else (None, False)
            if finished and not setup.is_resumed:
                folder.write_config(config, setup.reasons)
            if finished and not read_record(folder):
                write_record(folder, setup, read_policy(folder.path, allow_code=True))
        checkpoint, finished, logs = workers.from_leader((checkpoint, finished, identity["logs"]))
        if logs != identity["logs"]:
            raise Error(f"Worker {workers.rank} reads other logs than worker 0. Every machine needs the same files.")

        if finished:
            logger.info("%s is already finished.", folder.path)
            return _run_in(folder) if workers.leads else Run(folder.path)
        recorder = _begin(folder, setup, identity, observers, checkpoint) if workers.leads else None
        folds = stack.enter_context(fitting_folds(folder, setup)) if judge else None
        if config.run.evaluate and not config.data.split.folds:  # or the folds keep the cores busy
            stack.enter_context(fitting_nuisance_models(setup))
        fitted = fit(setup, trainer, recorder, checkpoint, evaluators)
        return _finish(folder, setup, identity, fitted, faults, folds) if fitted else Run(folder.path)


def _saved_settings(folder: RunFolder) -> dict[str, Any] | None:
    """Those of a run that has learned something. One that has not starts afresh, by the new config alone."""
    if not (folder.has_learned() and folder.config.exists()):
        return None
    try:
        return read_saved(folder.config)
    except ConfigError as error:  # the checkpoint still refuses any change
        logger.warning("The run's own config is damaged, and will be written again: %s", error)
        return None


def _check(config: Config, workers: Workers) -> None:
    run = config.run
    if run.batch_size < workers.count:
        raise ConfigError(
            f"run.batch_size ({run.batch_size}) is the total over {workers.count} workers, so it cannot be less."
        )
    if run.patience and not (run.evaluate and config.data.split.validation):
        raise ConfigError("run.patience stops by the estimated value, so it needs run.evaluate and a validation split.")
    if run.init_from and run.dir and Path(run.init_from) in (Path(run.dir), Path(run.dir, "policy")):
        raise ConfigError(
            f"run.init_from must be another run than run.dir. To train this one further, use {option('resume')}."
        )


def _starting_point(folder: RunFolder, setup: Setup, identity: dict, judge: bool) -> tuple[Checkpoint | None, bool]:
    """The checkpoint to resume from, and whether nothing is left to do."""
    config, status, checkpoint = setup.config, folder.status(), Checkpoints(folder.checkpoints).newest()
    if checkpoint is None and not status.get("finished"):
        return None, False
    require_same(checkpoint.facts["identity"] if checkpoint else _identity_in(folder, setup), identity, config)
    if checkpoint and checkpoint.step > max(config.run.steps, config.run.max_steps or 0):
        raise FolderError(
            f"run.steps is {config.run.steps:,}, but {folder.path} has already trained for {checkpoint.step:,}."
        )
    has_ended = status.get("finished") and _has_same_length(status, config)
    if has_ended and (damage := damage_in(folder.policy)):
        logger.warning("The policy in %s is damaged: %s.", folder.path, damage)
        has_ended = False
    if has_ended and (saved_choice(folder.policy) or config.policy.for_training()) != config.policy:
        has_ended = False  # its exploration or limits have changed
    if checkpoint is None and not has_ended:
        raise FolderError(
            f"The checkpoints of {folder.path} are gone, so it cannot go on. Start from its policy with run.init_from, "
            f"or afresh with {option('overwrite')}."
        )
    return checkpoint, bool(has_ended and (checkpoint is None or not judge or _has_verdict(folder, setup)))


def _has_same_length(status: dict[str, Any], config: Config) -> bool:
    return (status.get("steps"), status.get("max_steps")) == (config.run.steps, config.run.max_steps)


def _has_verdict(folder: RunFolder, setup: Setup) -> bool:
    """With the segments, tree and rows that are now asked for."""
    found, wanted = folder.read_evaluation(), setup.store.description
    if not (found and found.where == wanted.where and (not found.logged or list(found.segments) == wanted.segments)):
        return False
    tree = (folder.read_details() or {}).get("tree")
    return not tree or tree.get("columns", []) == wanted.tree_columns


def _identity_in(folder: RunFolder, setup: Setup) -> dict[str, Any]:
    """Of a finished run. Format 1 kept it only in checkpoints, but its config and its logs' digest tell most of it."""
    status = folder.status()
    if "identity" in status:
        return status["identity"]
    identity = identity_of(Config.load(folder.config), setup.store)
    has_same_logs = status.get("logs") in (None, logs_digest(setup.store))
    return identity if has_same_logs else identity | {"logs": {"episodes": None}}


def _begin(
    folder: RunFolder,
    setup: Setup,
    identity: dict[str, Any],
    observers: Sequence[Observer],
    checkpoint: Checkpoint | None,
) -> FolderRecorder:
    config, store = setup.config, setup.store
    folder.begin(config, setup.reasons, fresh=checkpoint is None)
    if not _has_same_length(folder.status(), config):  # they were trained for the run's earlier length
        folder.forget_folds()
    logger.info(
        "%s on %s transitions, for %s steps%s. To watch: tensorboard --logdir %s",
        f"Resuming from step {checkpoint.step:,}" if checkpoint else "Training",
        f"{len(store.train):,}",
        f"{config.run.steps:,}",
        f", or up to {config.run.max_steps:,}" if config.run.max_steps else " in all",
        folder.tensorboard,
    )
    return FolderRecorder(folder, config, identity, observers, checkpoint.step if checkpoint else 0)


def _finish(
    folder: RunFolder,
    setup: Setup,
    identity: dict,
    fitted: Fit,
    faults: list[str],
    folds: Callable[[], list[PolicyModel]] | None,
) -> Run:
    """With `folds`, which gives the policies of any folds, it also writes the verdict."""
    can_reuse_costs = setup.config.policy.budget and folder.status().get("policy") == policy_digest(folder.policy)
    fitted = deployable_fit(setup, fitted, earlier=kept_policy(folder.policy) if can_reuse_costs else None)
    for warning in fitted.warnings:
        logger.warning("%s", warning)
    add_warnings(folder.tensorboard, setup.config.run.steps, fitted.warnings)
    folder.forget_results()
    write_policy(fitted.policy, folder.policy)
    write_record(folder, setup, fitted.policy)
    outcome = {
        "steps": setup.config.run.steps,
        "max_steps": setup.config.run.max_steps,
        "shipped_step": fitted.step,
        "logs": logs_digest(setup.store),
        "policy": policy_digest(folder.policy),
        "identity": identity,
        "warnings": faults + fitted.warnings,
        "validation_value": asdict(fitted.validation_value) if fitted.validation_value else None,
    }
    folder.set_status(finished=False, **outcome)  # the report shows the warnings
    if folds:
        write_verdict(folder, setup, fitted.policy, folds())
    folder.set_status(finished=True, **outcome)
    run = _run_in(folder)
    vars(run)["policy"] = Policy(fitted.policy)  # it stays this run's, even if a later one takes the folder
    return run


def _run_in(folder: RunFolder) -> Run:
    status = folder.status()
    value = status.get("validation_value")
    return Run(folder.path, folder.read_evaluation(), status.get("warnings", []), value and Estimate(**value))
