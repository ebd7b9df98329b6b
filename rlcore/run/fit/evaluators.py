"""Users' own scores of the policy while it trains, such as its return in a simulator."""

import logging
import math
from collections.abc import Callable, Mapping

import torch

from rlcore.code import plugins
from rlcore.errors import ConfigError
from rlcore.policy.policy import Policy

logger = logging.getLogger(__name__)

Evaluators = Mapping[str, Callable[[Policy], float]]  # by the tag of each one's curve
_OWN_GROUPS = (
    *("train", "validation", "q_values", "logged", "policy", "ensemble", "reward_model", "sweep"),
    *("actions_logged", "actions_chosen", "config", "warnings"),
    *("settings", "seeds", "failed", "value"),  # the keys of a sweep's table
)


def load_evaluators(named: Mapping[str, str], given: Evaluators | None) -> Evaluators:
    """Those of `run.evaluators`, and those that were passed in."""
    if not isinstance(given or {}, Mapping):
        raise ConfigError('evaluators must be a dict by tag, such as {"online/return": function}.')
    evaluators = {tag: plugins.load(reference) for tag, reference in named.items()} | dict(given or {})
    for tag, evaluator in evaluators.items():
        if not (isinstance(tag, str) and tag) or tag.partition("/")[0] in _OWN_GROUPS:
            raise ConfigError(f"The evaluator {tag!r} needs a tag that is none of rlcore's own, such as online/return.")
        if not callable(evaluator):
            raise ConfigError(f"The evaluator {tag!r} must be a function that takes a Policy and returns a number.")
    return evaluators


class Scoring:
    """An evaluator that fails leaves a gap in its curve, and the run goes on."""

    def __init__(self, evaluators: Evaluators) -> None:
        self.evaluators, self._failures = evaluators, dict[str, str]()

    def scores(self, policy: Policy, step: int) -> dict[str, float]:
        found = {}
        for tag, evaluator in self.evaluators.items():
            try:
                with torch.random.fork_rng(devices=[]):
                    found[tag] = _finite(evaluator(policy))
            except Exception as error:  # the user's code may raise anything
                message = f"The evaluator {tag!r} failed at step {step:,}, so its curve has a gap there: {error!r}"
                logger.warning("%s", message, exc_info=tag not in self._failures)
                self._failures[tag] = message
        return found

    @property
    def warnings(self) -> list[str]:
        """Each one's last failure."""
        return list(self._failures.values())


def _finite(score: float) -> float:
    if isinstance(score, str) or not math.isfinite(score):
        raise ValueError(f"it returned {score!r}, which is no finite number")
    return float(score)
