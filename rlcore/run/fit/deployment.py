"""From a trained policy to the one that ships: its exploration, and the prices that keep it within its limits."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from rlcore.constraints.calibration import Calibration
from rlcore.data import flags
from rlcore.data.store.transitions import Transitions
from rlcore.errors import ConfigError
from rlcore.evaluation.sample.loading import load_sample, rows_within
from rlcore.evaluation.verdict.evaluator import Evaluator
from rlcore.evaluation.verdict.limits import Limit, limits_of
from rlcore.networks.q_function import QFunction
from rlcore.policy.chooser import Chooser
from rlcore.policy.model import PolicyModel
from rlcore.policy.prices import Multipliers, Prices
from rlcore.policy.saving import read_policy
from rlcore.run.config.config import Config
from rlcore.run.fit.fitting import Fit, fit
from rlcore.run.fit.selection import Selector
from rlcore.run.fit.setup import Setup
from rlcore.training.workers import Workers

logger = logging.getLogger(__name__)
_MOST_ROWS = 400_000
_TRAIN, _VALIDATION = map(flags.SPLITS.index, ("train", "validation"))
TIES = (
    "So many states tie that the policy keeps to its limits only by drawing among them. Serve it with act, sample or "
    "predict --sample; the best action alone would not keep to them."
)


def kept_policy(folder: Path) -> PolicyModel | None:
    """The policy that the run being trained has already written there, unless it is damaged or will not load."""
    try:
        return read_policy(folder, allow_code=True)  # the config that is being run names that code itself
    except ConfigError:
        return None


def deployable_policy(setup: Setup, model: PolicyModel, earlier: PolicyModel | None = None) -> PolicyModel:
    """`model` under the whole of the config's `policy` section. What an `earlier` one learned of costs is kept."""
    trained, config = model.chooser, setup.config.policy
    limits = limits_of(config, setup.store)
    prices = _zero_prices(setup, limits, _learned_negated_costs(earlier)) if limits else None
    chooser = Chooser(trained.network, trained.imitator, trained.bcq_threshold, config, prices).eval()
    return replace(
        model, chooser=chooser.priced(_calibrated_multipliers(setup, chooser, limits)) if limits else chooser
    )


def deployable_fit(setup: Setup, fitted: Fit, earlier: PolicyModel | None) -> Fit:
    """With the validation value and the warnings of the policy that ships."""
    config = setup.config
    if config.policy == config.policy.for_training():
        return fitted
    policy, value = deployable_policy(setup, fitted.policy, earlier), None
    if fitted.validation_value:
        selector = Selector(setup.training_split, config.data.half_life)
        selector.validate(policy.chooser, fitted.step)
        value = selector.last.estimate if selector.last else None
    draws_among_ties = bool(policy.chooser.prices and policy.chooser.prices.multipliers.temperature)
    return Fit(policy, fitted.step, value, fitted.warnings + [TIES] * draws_among_ties)


def _learned_negated_costs(model: PolicyModel | None) -> dict[str, QFunction]:
    """By the metric's name."""
    if not (model and model.chooser.prices):
        return {}
    return dict(zip(model.chooser.config.budget, model.chooser.prices.networks, strict=True))


def _zero_prices(setup: Setup, limits: list[Limit], learned: dict[str, QFunction]) -> Prices:
    caps, budgets = [limit for limit in limits if limit.is_cap], [limit for limit in limits if not limit.is_cap]
    multipliers = Multipliers(
        by_action={cap.place: 0.0 for cap in caps},
        by_cost=[0.0] * len(budgets),
        banned=[cap.place for cap in caps if not cap.amount],
    )
    negated_costs = [
        learned[budget.name] if budget.name in learned else _negated_cost(setup, budget) for budget in budgets
    ]
    return Prices(multipliers, negated_costs, len(setup.store.codec.labels))


def _negated_cost(setup: Setup, budget: Limit) -> QFunction:
    """The default learner on the metric, negated: what an action costs now, and what it makes unavoidable later."""
    logger.info("Learning what each action costs in %s.", budget.name)
    config = setup.config
    given = {
        "data": setup.data,
        "gamma": config.gamma,
        "time_unit": config.time_unit,
        "trainer": {"type": "parametric_dqn" if setup.store.codec.parametric else "dqn"},
        "run": {"seed": config.run.seed, "device": config.run.device, "threads": config.run.threads, "evaluate": False},
    }
    own = Setup(Config.load(given), setup.store.rewarding(-setup.store.outcomes[:, budget.place]))
    fitted = fit(own, own.trainer(Workers()))
    assert fitted
    return fitted.policy.chooser.network


def _calibrated_multipliers(setup: Setup, chooser: Chooser, limits: list[Limit]) -> Multipliers:
    logger.info("Calibrating %s.", ", ".join(limit.key for limit in limits[:10]))
    split = setup.store.episode_split
    store = setup.store.resplit(np.where(split == _VALIDATION, _TRAIN, split))
    store.is_judged = None  # a limit binds on all the traffic, whatever evaluation.where selects
    transitions = Transitions(store, setup.transitions.discounting)
    most_rows = min(_MOST_ROWS, rows_within(store, setup.config.data.memory_limit))
    sample = load_sample(store, "train", transitions.discounting, most_rows)
    assert sample
    evaluator = Evaluator(transitions, sample)
    if not evaluator.knows_episodes:
        raise ConfigError(
            f"{limits[0].key} binds on the states that the policy will meet, and whole episodes cannot be followed in "
            "these logs. Log every decision, with data.episode and data.order."
        )
    return Calibration(chooser, transitions, evaluator.episodes, limits).multipliers()
