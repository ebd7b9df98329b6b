"""`rlcore.evaluate` and `rlcore.evaluate_policy`."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rlcore.data.config import DataConfig, SplitConfig
from rlcore.errors import ConfigError, option
from rlcore.evaluation.result import Evaluation
from rlcore.evaluation.sample.probabilities import Rule
from rlcore.evaluation.verdict.widening import Diagnosis
from rlcore.inspection.summary import summarise
from rlcore.policy.model import PolicyModel
from rlcore.policy.policy import Policy, configured
from rlcore.policy.saving import policy_digest, policy_folder, read_policy
from rlcore.run.config.config import Config, ConfigSource, load_problem
from rlcore.run.config.identity import logs_digest
from rlcore.run.evaluate.against import ComparedRun, paired
from rlcore.run.evaluate.fold_policies import FoldPolicies
from rlcore.run.evaluate.folds import policies_by_fold, read_folds
from rlcore.run.evaluate.judging import Judged, judge, judge_folds, judge_model, judge_rule, prepared_for
from rlcore.run.evaluate.references import Reference, reference_to
from rlcore.run.fit.setup import Setup
from rlcore.run.fit.threads import threads
from rlcore.run.folder.folder import RunFolder
from rlcore.run.folder.reporting import write_report

logger = logging.getLogger(__name__)
NO_SPLIT = SplitConfig(validation=0, test=0)
_CHANGED = "The logs have changed since the run was trained, so this is not the test split of its saved verdict."


@threads(1)
def evaluate(
    run: str | os.PathLike[str],
    data: Any = None,
    *,
    against: str | os.PathLike[str] | Rule | Policy | None = None,
    against_action: Any = None,
    epsilon: float | None = None,
    allow_code: bool = False,
) -> Evaluation:
    """The verdict on a run's policy.

    Args:
        run: A `Run`, or its folder.
        data: Other logs, as paths or a table, all of which are judged. By default, the run's test split or folds.
        against: The policy to beat, in place of the logging one: a rule as `evaluate_policy` takes it, or another run.
            Groups that either run was trained on are left out.
        against_action: Measure every lift over this action for everybody, as over a control group.
        epsilon: The share of choices that the policy makes uniformly, in place of its own.
        allow_code: Run the Python code of a custom network.
    """
    return _evaluate(RunFolder.existing(run), data, allow_code, against, against_action, epsilon).evaluation


def _evaluate(
    folder: RunFolder,
    data: Any,
    allow_code: bool,
    against: Any = None,
    against_action: Any = None,
    epsilon: float | None = None,
) -> Judged:
    run = compared_run(folder, allow_code)
    problem, config, known = run.problem, run.problem.data, list[Diagnosis]()
    if data is not None:
        config = DataConfig.parse(dict(config) | {"path": data, "split": NO_SPLIT, "extras": []}, "data")
    folds = config.split.folds
    split = "test" if data is None and not folds else "train"

    rival: Reference | None
    if isinstance(against, str | os.PathLike) and against_action is None:
        theirs = compared_run(RunFolder.existing(against), allow_code)
        policies, rival, known = paired(run, theirs, config, "test" if split == "test" else None, allow_code)
        split = "test"
    else:
        rival = reference_to(against, against_action)
        policies = FoldPolicies(prepared_for(run.model, config, problem.evaluation, rival), [run.model])
        if folds:
            policies = policies_by_fold(read_folds(folder, folds, allow_code), policies.store, config.split)
    if data is None and folder.status().get("logs", logs_digest(policies.store)) != logs_digest(policies.store):
        logger.warning(_CHANGED)
        known.append(Diagnosis("logs_changed", _CHANGED))

    shipped = run.model
    if epsilon is not None:
        shipped = configured(shipped, epsilon=epsilon)
        models = [replace(model, chooser=model.chooser.configured(epsilon=epsilon)) for model in policies.models]
        policies = replace(policies, models=models)
    return judge(policies, shipped, problem.replacing(data=config), split, known, rival)


def compared_run(folder: RunFolder, allow_code: bool) -> ComparedRun:
    if not policy_folder(folder.path):
        raise ConfigError(f"There is no policy in {folder.path}. Finish its training with {option('resume')}.")
    return ComparedRun(folder, read_policy(folder.path, allow_code), load_problem(folder.config))


@threads(1)
def evaluate_policy(
    config: ConfigSource, policy: Rule | Policy, *, against: Rule | Policy | None = None, against_action: Any = None
) -> Evaluation:
    """The verdict on any policy, judged on all of the config's logs. One that was trained on them is never `better`.

    Args:
        config: A path, a dict or a `Config`.
        policy: A `Policy`, or a rule. A rule takes a `pyarrow.Table` of logged rows, without the action and what
            followed it, and returns a table with `action`, or with `actions` and `probabilities`.
        against: Another of either kind, to beat in place of the logging policy.
        against_action: Measure every lift over this action for everybody.
    """
    loaded, reference = Config.load(config), reference_to(against, against_action)
    return judge_rule(policy, loaded.data.model_copy(update={"split": NO_SPLIT}), loaded, "train", reference)


def write_verdict(folder: RunFolder, setup: Setup, model: PolicyModel, folds: Sequence[PolicyModel]) -> Evaluation:
    """`model` is the policy that the folder holds, and `folds` are the policies of any folds."""
    if folds:
        judged = judge_folds(folds, model, setup.store, setup.config)
    else:
        logger.info("Evaluating on the test split.")
        judged = judge_model(model, setup.store, setup.config, "test", setup.training_split)
    details = _details(folder, judged, setup.quick_summary)
    folder.write_json(folder.details, details)
    folder.write_json(folder.evaluation, judged.evaluation.to_dict())
    write_report([(folder, judged.evaluation, details)], folder.report)
    return judged.evaluation


def _details(folder: RunFolder, judged: Judged, summary: dict[str, Any]) -> dict[str, Any]:
    return judged.details() | {"data": summary, "policy": policy_digest(folder.policy)}


@threads(1)
def report(runs: Sequence[str | os.PathLike[str]], out: Path, allow_code: bool) -> None:
    """One page for these runs. A run that has no verdict on the policy that it now holds is evaluated first."""

    def gathered(folder: RunFolder) -> tuple[RunFolder, Evaluation, dict[str, Any]]:
        evaluation, details = folder.read_evaluation(), folder.read_details()
        if evaluation and details:
            return folder, evaluation, details
        judged = _evaluate(folder, None, allow_code)
        summary = summarise(judged.transitions.store, judged.transitions.discounting)
        return folder, judged.evaluation, _details(folder, judged, summary)

    write_report([gathered(RunFolder.existing(run)) for run in runs], out)
