"""`rlcore.evaluate` and `rlcore.evaluate_policy`."""

import json
import logging
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from rlcore.data.config import DataConfig, SplitConfig
from rlcore.data.discounting import Discounting
from rlcore.data.prepare import prepare
from rlcore.data.store import Store
from rlcore.data.summary import summarise
from rlcore.data.transitions import Transitions
from rlcore.errors import DataError
from rlcore.evaluation.behaviour import describe_behaviour
from rlcore.evaluation.judge import Judge
from rlcore.evaluation.logged import Indices, load_sample, rows_within
from rlcore.evaluation.models import Target
from rlcore.evaluation.overlap import overlaps
from rlcore.evaluation.result import Comparison, Evaluation
from rlcore.evaluation.targets import Rule, network_target, rule_target
from rlcore.policy.policy import Policy
from rlcore.policy.saving import load_policy
from rlcore.run.config import Config, Objective, load_objective
from rlcore.run.experiment import ConfigSource, Experiment
from rlcore.run.folder import RunFolder
from rlcore.run.identity import logs_digest
from rlcore.run.reporting import write_report

logger = logging.getLogger(__name__)
_NO_SPLIT = SplitConfig(validation=0, test=0)
_CHANGED = "The logs have changed since the run was trained, so this is not the test split of its saved verdict."
_OVERLAP = (
    "These logs overlap the ones that the policy was trained on, so the estimates flatter it. Use later or "
    "held-out logs."
)


def evaluate(run: str | os.PathLike[str], data: Any = None, *, allow_code: bool = False) -> Evaluation:
    """The verdict on a run's policy: on its test split, or on all of `data` (paths, or a table) if that is given."""
    return evaluate_run(RunFolder.existing(run), data, allow_code)[0]


def evaluate_run(folder: RunFolder, data: Any, allow_code: bool) -> tuple[Evaluation, dict[str, Any]]:
    policy, objective = load_policy(folder.path, allow_code=allow_code), load_objective(folder.config)
    config = objective.data
    if data is not None:
        config = DataConfig.parse(dict(config) | {"path": data, "split": _NO_SPLIT}, "data")
    store = prepare(config, policy._codec)
    for warning in store.description.warnings:
        logger.warning("%s", warning)
    evaluation, details = _judge_network(policy, store, objective, "test" if data is None else "train")
    if data is None:
        caveat = _CHANGED if folder.status().get("logs", logs_digest(store)) != logs_digest(store) else None
    else:
        caveat = _OVERLAP if overlaps(folder.trained_on(), store) else None
    if caveat:
        logger.warning(caveat)
        evaluation.reasons.append(caveat)
    return evaluation, details


def evaluate_policy(config: ConfigSource, policy: Rule | Policy) -> Evaluation:
    """The verdict on any policy, judged on all of the config's logs.

    `policy` takes a pyarrow.Table of logged rows, without the action and what followed it, and returns a table
    with `action`, or with `actions` and `probabilities`.
    """
    loaded = Config.load(config)
    store = prepare(loaded.data.with_every_state().model_copy(update={"split": _NO_SPLIT}), keep_rows=True)
    for warning in store.description.warnings:
        logger.warning("%s", warning)
    rule = policy.predict if isinstance(policy, Policy) else policy
    return _judge(store, loaded, "train", lambda rows: rule_target(rule, store, rows))[0]


def write_verdict(folder: RunFolder, experiment: Experiment, policy: Policy) -> Evaluation:
    logger.info("Evaluating on the test split.")
    evaluation, details = _judge_network(policy, experiment._store, experiment.config, "test")
    folder.write_json(folder.details, details)
    folder.write_json(folder.evaluation, evaluation.to_dict())
    write_report([(folder, evaluation, details)], folder.report)
    return evaluation


def _judge_network(policy: Policy, store: Store, objective: Objective, split: str) -> tuple[Evaluation, dict[str, Any]]:
    transitions = Transitions(store, Discounting.of(store, objective.gamma, objective.time_unit))
    evaluation, judged = _judge(
        store, objective, split, lambda rows: network_target(policy._chooser, transitions, rows)
    )
    details = {"data": summarise(store, transitions.discounting)}
    return evaluation, details | (describe_behaviour(*judged, policy._chooser, transitions) if judged else {})


def _judge(
    store: Store, objective: Objective, split: str, target_for: Callable[[Indices], Target]
) -> tuple[Evaluation, tuple[Judge, Target] | None]:
    discounting = Discounting.of(store, objective.gamma, objective.time_unit)
    sample = load_sample(store, split, discounting, rows_within(store, objective.data.memory_limit))
    if sample is None:
        if split != "test":
            raise DataError("These logs hold no decisions to evaluate.")
        reason = (
            "The test split is empty. Hold out some episodes with data.split.test, or evaluate on other logs "
            "with --data."
        )
        return Evaluation(reasons=[reason], metrics=dict.fromkeys(store.description.metrics, Comparison())), None
    judge, target = Judge(store, sample), target_for(sample.steps.rows)
    return judge.evaluate(target, objective.data.assume_unconfounded), (judge, target)


def report(runs: Sequence[str | os.PathLike[str]], out: Path, allow_code: bool) -> None:
    """One page for these runs. A run that has no verdict yet is evaluated first."""

    def gathered(folder: RunFolder) -> tuple[RunFolder, Evaluation, dict[str, Any]]:
        if (evaluation := folder.read_evaluation()) and folder.details.exists():
            return folder, evaluation, json.loads(folder.details.read_bytes())
        return folder, *evaluate_run(folder, None, allow_code)

    write_report([gathered(RunFolder.existing(run)) for run in runs], out)
