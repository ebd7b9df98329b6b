"""One evaluation beside its truth, and what many of them add up to."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

import rlcore
from rlcore.data import values
from rlcore.data.prepare.pipeline import prepare
from rlcore.data.store.discounting import Discounting
from rlcore.data.store.transitions import Transitions
from rlcore.evaluation.nuisance.cross_fitting import TrainingSplit
from rlcore.evaluation.result import Estimate
from rlcore.evaluation.sample.loading import load_sample
from rlcore.evaluation.sample.probabilities import Rule, rule_probabilities
from rlcore.evaluation.verdict.evaluator import Evaluator
from rlcore.inspection.summary import summarise as summarise_logs

# The findings of faults in production logs, which sound logs should seldom raise.
FAULTS = {
    *("informative_truncation", "effect_changed", "duplicated_rows", "dropped_rows"),
    *("repeated_outcome", "rows_after_the_end", "unfinished_rewards", "leaking_features"),
}


@dataclass(frozen=True)
class Draw:
    """Some logs, whose column `row` numbers them, and each policy's probabilities [rows, actions] in those rows."""

    config: dict[str, Any]
    actions: list[Any]
    policies: dict[str, np.ndarray]
    test_share: float | None = None  # by default, all of the logs are judged

    def rule(self, policy: str) -> Rule:
        def answer(rows: pa.Table) -> pa.Table:
            shares = self.policies[policy][rows["row"].to_numpy()]
            lengths, actions = (shares > 0).sum(1), pa.array(self.actions).take(np.nonzero(shares)[1])
            lists = {"actions": actions, "probabilities": pa.array(shares[shares > 0])}
            return pa.table({name: values.lists(lengths, each) for name, each in lists.items()})

        return answer


class Setting(Protocol):
    def draw(self, seed: int) -> Draw: ...

    def value(self, policy: str | None, horizon: int | None, is_timed: bool) -> float:
        """The true one. None stands for the logging policy."""


@dataclass(frozen=True)
class Trial:
    policy: str
    value: float  # true, as is the lift
    lift: float
    found: rlcore.Evaluation
    is_warned_of: bool = False  # by `check`, less its search of earlier rows

    @property
    def width(self) -> float:
        return self.found.lift.high - self.found.lift.low if self.found.lift else np.inf

    @property
    def right_verdict(self) -> str:
        return "inconclusive" if abs(self.lift) < 1e-9 else "better" if self.lift > 0 else "worse"


def numbered(logs: pa.Table) -> pa.Table:
    return logs.append_column("row", pa.array(np.arange(len(logs))))


def run_trials(setting: Setting, seed: int) -> list[Trial]:
    """As `evaluate_policy` does, but fitting the logs' models once for all the policies."""
    draw, trials = setting.draw(seed), []
    config = rlcore.Config.load(draw.config, {"data.split": {"validation": 0, "test": draw.test_share or 0}})
    store = prepare(config.data.with_every_state(), keep_rows=True, subsets=config.evaluation)
    transitions = Transitions(store, Discounting.of(store, config.gamma, config.time_unit))
    sample = load_sample(store, "test" if draw.test_share else "train", transitions.discounting, len(store))
    assert sample
    training = TrainingSplit(transitions, config.data.memory_limit) if draw.test_share else None
    evaluator = Evaluator(transitions, sample, training=training)
    window = sample.episodes.horizon, sample.episodes.is_timed
    is_warned_of = bool(summarise_logs(store, transitions.discounting)["warnings"])
    for policy in draw.policies:
        found = evaluator.evaluate(rule_probabilities(draw.rule(policy), store, sample.steps.rows), baselines=False)
        value = setting.value(policy, *window)
        trials.append(Trial(policy, value, value - setting.value(None, *window), found, is_warned_of))
    shutil.rmtree(store.folder)
    return trials


def summarise(trials: Sequence[Trial]) -> dict[str, float]:
    def holds(estimate: Estimate | None, truth: float) -> bool:
        """One that is withheld stands for an interval that holds all that is possible."""
        return estimate is None or estimate.low <= truth <= estimate.high

    shares = {
        "value covered": [holds(trial.found.policy, trial.value) for trial in trials],
        "lift covered": [holds(trial.found.lift, trial.lift) for trial in trials],
        "withheld": [trial.found.lift is None for trial in trials],
        "wrong": [trial.found.verdict not in (trial.right_verdict, "inconclusive") for trial in trials],
        "right": [trial.found.verdict == trial.right_verdict for trial in trials],
        "flagged": [any(finding.code in FAULTS for finding in trial.found.findings) for trial in trials],
        "warned": [trial.is_warned_of for trial in trials],
    }
    width = float(np.median([trial.width for trial in trials]))
    return {name: float(np.mean(marks)) for name, marks in shares.items()} | {"width": width}
