"""The verdict on a policy, a rule, or the policies of several folds, from prepared logs."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from rlcore.constraints.budget_curves import budget_curves
from rlcore.constraints.dual_solver import DualSolver
from rlcore.data.config import DataConfig, Subsets
from rlcore.data.prepare.pipeline import prepare
from rlcore.data.store.discounting import Discounting
from rlcore.data.store.store import Store
from rlcore.data.store.transitions import Transitions
from rlcore.errors import ConfigError, DataError, listing, option
from rlcore.evaluation.arrays import Indices
from rlcore.evaluation.explain.imitation import imitation
from rlcore.evaluation.explain.profile import policy_profile
from rlcore.evaluation.explain.tree import Tree
from rlcore.evaluation.nuisance.cross_fitting import TrainingSplit
from rlcore.evaluation.result import Evaluation
from rlcore.evaluation.sample.loading import load_sample, rows_within
from rlcore.evaluation.sample.probabilities import Rule, rule_probabilities
from rlcore.evaluation.sample.streams import has_streams
from rlcore.evaluation.thresholds import FOLD_DEPENDENCE
from rlcore.evaluation.verdict.evaluator import Evaluator, unknown
from rlcore.evaluation.verdict.limits import limits_of
from rlcore.evaluation.verdict.widening import Diagnosis, Doubt
from rlcore.policy.chooser import Chooser
from rlcore.policy.model import PolicyModel
from rlcore.policy.policy import Policy, consulted_policies, model_of
from rlcore.run.config.config import ProblemConfig
from rlcore.run.evaluate.fold_policies import FoldPolicies
from rlcore.run.evaluate.folds import policies_by_fold
from rlcore.run.evaluate.references import Reference

logger = logging.getLogger(__name__)
_OVERLAP = (
    "These logs overlap the ones that the policy was trained on, so the estimates flatter it and it cannot be called "
    "better. Judge it on later logs, or on a test split that none of its training steps has seen."
)


@dataclass(frozen=True)
class Judged:
    evaluation: Evaluation
    transitions: Transitions
    details: Callable[[], dict[str, Any]] = dict  # what else the report shows of the policy


def judge_rule(
    policy: Rule | Policy, data: DataConfig, problem: ProblemConfig, split: str, against: Reference | None = None
) -> Evaluation:
    own = model_of(policy) if isinstance(policy, Policy) else None
    if own and own.codec.history:  # a rule's table hides the earlier actions
        policies = FoldPolicies(prepared_for(own, data, problem.evaluation, against), [own])
        return judge(policies, own, problem.replacing(data=data), split, against=against).evaluation
    store = prepared(data.with_every_state(), keep_rows=True, subsets=problem.evaluation)
    evaluator = _evaluator(_transitions(store, problem), problem, split)
    if not evaluator:
        return _nothing_held_out(store)
    rows = evaluator.sample.steps.rows
    with consulted_policies() as models:
        pi = rule_probabilities(policy.predict if isinstance(policy, Policy) else policy, store, rows)
    greedy = None
    if own and own.chooser.config.epsilon:
        greedy = rule_probabilities(Policy(replace(own, chooser=_without_exploring(own.chooser))).predict, store, rows)
    known = list(_caveats(models, is_flattered=any(_was_trained_on(model, data, split) for model in models)))
    limits = limits_of(own.chooser.config, store) if own else []
    theirs = against.probabilities(store, rows) if against else None
    known += _flattered_reference(against, data, split)
    min_lift = problem.evaluation.min_lift
    return evaluator.evaluate(pi, min_lift, known, against=theirs, without_exploring=greedy, limits=limits)


def judge_model(
    model: PolicyModel, store: Store, problem: ProblemConfig, split: str, training: TrainingSplit | None = None
) -> Judged:
    """`training` has the models that validation has already fitted on this store."""
    return judge(FoldPolicies(store, [model]), model, problem, split, training=training)


def judge_folds(models: Sequence[PolicyModel], shipped: PolicyModel, store: Store, problem: ProblemConfig) -> Judged:
    """Each group is judged under the policy of its own fold, by one set of models."""
    return judge(policies_by_fold(models, store, problem.data.split), shipped, problem, "train")


def judge(
    policies: FoldPolicies,
    shipped: PolicyModel,
    problem: ProblemConfig,
    split: str,
    known: Sequence[Diagnosis] = (),
    against: Reference | None = None,
    training: TrainingSplit | None = None,
) -> Judged:
    store, config = policies.store, shipped.chooser.config
    transitions = _transitions(store, problem)
    evaluator = _evaluator(transitions, problem, split, policies.fold, training)
    if not evaluator:
        return Judged(_nothing_held_out(store), transitions)
    rows, limits = evaluator.sample.steps.rows, limits_of(config, store)
    pi = policies.probabilities(rows)
    theirs = against.probabilities(store, rows) if against else None
    known = [*_caveats(policies.models, policies.has_seen(split)), *_procedure(policies), *known]
    known += [*_unknown_actions(shipped, store), *_flattered_reference(against, problem.data, split)]
    evaluation = evaluator.evaluate(
        pi,
        problem.evaluation.min_lift,
        known,
        against=theirs,
        without_exploring=policies.probabilities(rows, _without_exploring) if config.epsilon else None,
        limits=limits,
    )

    def details() -> dict[str, Any]:
        if not store.codec.parametric and store.codec.labels != shipped.codec.labels:  # the run's logs have changed
            return {}
        found = policy_profile(evaluator, pi, evaluation.action_shares, shipped.chooser, transitions)
        if store.codec.labels and len(store.train):  # inline candidates have no names to put in a tree
            tree = _tree(shipped, transitions)
            trees = [tree] if policies.fold is None else [_tree(model, transitions) for model in policies.models]
            found["tree"] = {"rules": tree.to_dict(), "columns": store.description.tree_columns}
            found["tree"] |= imitation(evaluator, pi, trees, policies.fold, known)
        if evaluation.policy and evaluation.constraints and shipped.chooser.prices:
            curves = budget_curves(
                evaluator,
                DualSolver(shipped.chooser, transitions, evaluator.sample.episodes.rows, limits),
                shipped.chooser.prices.multipliers,
                list(zip(limits, evaluation.constraints, strict=True)),
                lambda multipliers: policies.probabilities(rows, lambda chooser: chooser.priced(multipliers)),
            )
            return found | {"budget_curves": list(curves)}
        return found

    return Judged(evaluation, transitions, details)


def prepared(config: DataConfig, **options: Any) -> Store:
    store = prepare(config, **options)
    for warning in store.description.warnings:
        logger.warning("%s", warning)
    return store


def prepared_for(
    model: PolicyModel,
    config: DataConfig,
    subsets: Subsets | None = None,
    against: Reference | None = None,
    **options: Any,
) -> Store:
    """The logs as that policy reads them. Actions that it does not know follow its own."""
    items = None if model.items is None else model.items.numpy()
    keep_rows = bool(against and against.needs_rows)
    return prepared(config, codec=model.codec, items=items, subsets=subsets, keep_rows=keep_rows, **options)


def _transitions(store: Store, problem: ProblemConfig) -> Transitions:
    return Transitions(store, Discounting.of(store, problem.gamma, problem.time_unit))


def _evaluator(
    transitions: Transitions,
    problem: ProblemConfig,
    split: str,
    cohort: Indices | None = None,
    training: TrainingSplit | None = None,
) -> Evaluator | None:
    """None where the test split is empty."""
    store, data = transitions.store, problem.data
    sample = load_sample(store, split, transitions.discounting, rows_within(store, data.memory_limit))
    if sample is None and split != "test":
        raise DataError(
            "These logs hold no decisions to evaluate"
            + (" that evaluation.where selects." if store.description.where else ".")
        )
    if split == "test":
        training = training or TrainingSplit(transitions, data.memory_limit)
    return Evaluator(transitions, sample, data.assume_unconfounded, cohort, training) if sample else None


def _tree(model: PolicyModel, transitions: Transitions) -> Tree:
    return Tree(transitions, FoldPolicies(transitions.store, [model]).probabilities)


def _without_exploring(chooser: Chooser) -> Chooser:
    return chooser.configured(epsilon=0)


def _unknown_actions(model: PolicyModel, store: Store) -> Iterator[Diagnosis]:
    if unknown := store.codec.labels[len(model.codec.labels) :]:
        yield Diagnosis(
            "unknown_actions", f"The policy does not know {listing(unknown)}, and is judged as never taking that."
        )


def _flattered_reference(against: Reference | None, data: DataConfig, split: str) -> Iterator[Diagnosis]:
    if against and any(_was_trained_on(model, data, split) for model in against.consulted):
        message = (
            "The policy to beat was trained on some of these episodes, which flatters it. Give its run folder as "
            "against, which leaves them out."
        )
        yield Diagnosis("trained_on_these_logs", message, Doubt.SIGN)


def _procedure(policies: FoldPolicies) -> Iterator[Diagnosis]:
    if policies.episode_fold is not None:
        message = (
            f"This verdict is on the training procedure, not on the weights that ship. Each of {len(policies.models)} "
            "folds was judged by a policy that was trained without it; the one that ships was trained on all groups."
        )
        yield Diagnosis("procedure_judged", message, error_factor=FOLD_DEPENDENCE)


def _nothing_held_out(store: Store) -> Evaluation:
    message = (
        "The test split is empty. Hold out some episodes with data.split.test, or evaluate on other logs "
        f"with {option('data', '...')}."
    )
    if store.description.where:
        message = (
            "The test split has no row that evaluation.where selects. Select more, or hold out more in data.split."
        )
    elif has_streams(store):
        message = "The test split is empty. To hold out the latest rows of long streams, set data.split.by to time."
    return unknown([Diagnosis("empty_test_split", message)], store.description)


def _was_trained_on(model: PolicyModel, data: DataConfig, split: str) -> bool:
    """Episodes are recognised by their encoded first rows, so the logs are read again as that policy reads them."""
    try:
        return model.trained_on is not None and FoldPolicies(prepare(data, model.codec), [model]).has_seen(split)
    except (ConfigError, DataError):  # it cannot read these logs as they are, so they are not the ones it knows
        return False


def _caveats(models: Sequence[PolicyModel], is_flattered: bool) -> Iterator[Diagnosis]:
    if is_flattered:
        logger.warning(_OVERLAP)
        yield Diagnosis("trained_on_these_logs", _OVERLAP, is_biased_upward=True)
    for risk in {model.chooser.config.risk for model in models} - {None, 1.0}:
        message = (
            f"The policy chooses by the worst {risk:.0%} of its returns. This verdict is about the mean return, some "
            "of which such a policy gives up on purpose."
        )
        yield Diagnosis("risk_averse", message)
