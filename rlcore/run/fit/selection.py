"""The policy's value on the validation split, and the choice of the weights to ship."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from torch import Tensor

from rlcore.data.store.discounting import with_half_life
from rlcore.evaluation.arrays import Floats
from rlcore.evaluation.nuisance.behaviour import BehaviourClassifier
from rlcore.evaluation.nuisance.cross_fitting import TrainingSplit
from rlcore.evaluation.nuisance.representation import Representation
from rlcore.evaluation.result import Estimate
from rlcore.evaluation.sample.loading import load_sample, rows_within
from rlcore.evaluation.sample.probabilities import ActionProbabilities, network_probabilities
from rlcore.evaluation.scores import Scores
from rlcore.evaluation.verdict.evaluator import Evaluator
from rlcore.evaluation.verdict.widening import value_of
from rlcore.policy.chooser import Chooser
from rlcore.run.fit.monitor import ValidationResult
from rlcore.run.fit.processes import helpers_for, side_by_side
from rlcore.run.fit.setup import Setup

_MOST_ROWS, _ROWS_WORTH_A_PROCESS = 200_000, 10_000
_MOST_CLUSTERS, _RESAMPLES = 1000, 500  # checkpoints hold draws from these resamples, so they must never change


@dataclass(frozen=True)
class Score:
    """A policy's value, in a form that can be compared with another's, pair by pair."""

    draws: Floats  # the estimate, and then its value on each resample
    below: float  # how much lower or higher the value could be, apart from the noise in `draws`
    above: float
    trusted: bool
    size: float = 0.0  # effective episodes
    estimate: Estimate | None = None  # None where episodes cannot be followed
    seed_error: float = 0.0  # the standard error over seeds, where it is their mean

    @property
    def value(self) -> float:
        return float(self.draws[0])

    @property
    def cautious_value(self) -> float:
        return self.value - self.below if self.trusted else -np.inf

    def clearly_beats(self, other: "Score") -> bool:
        # Three standard errors rather than two, because the best of several is being picked.
        lead = self.draws - other.draws
        error = math.hypot(lead.std(), self.seed_error, other.seed_error)
        return bool(self.trusted and other.trusted and lead[0] > 3 * error + self.below + other.above)


def mean_score(scores: Sequence[Score]) -> Score:
    """Of several seeds."""
    values = [score.value for score in scores]
    error = np.std(values, ddof=1) / np.sqrt(len(values)) if len(values) > 1 else 0.0
    below, above = np.mean([(score.below, score.above) for score in scores], axis=0)
    draws = np.mean([score.draws for score in scores], axis=0)
    return Score(draws, below, above, all(score.trusted for score in scores), seed_error=float(error))


def _score(evaluator: Evaluator, pi: ActionProbabilities) -> Score:
    valuation = evaluator.valuation(evaluator.episodes.estimate(evaluator.within_horizon(pi))[0])
    scores = valuation.scores[0]
    estimate = value_of(valuation) if evaluator.knows_episodes else None
    is_trusted = evaluator.knows_episodes and all(diagnosis.code != "few_episodes" for diagnosis in valuation.diagnoses)
    noise = 1.96 * scores.standard_error
    found = value_of(replace(valuation, diagnoses=()))
    below, above = max(found.value - found.low - noise, 0), max(found.high - found.value - noise, 0)
    return Score(_resampled(scores), below, above, is_trusted, scores.size, estimate)


def _resampled(scores: Scores) -> Floats:
    """A bootstrap over groups, pooled into clusters: a short stand-in for the scores, which stays paired."""
    clusters = min(int(scores.group.max()) + 1, _MOST_CLUSTERS)
    drawn = np.random.default_rng(0).multinomial(clusters, np.full(clusters, 1 / clusters), _RESAMPLES)
    counts, cluster = np.vstack([np.ones(clusters), drawn]), scores.group % clusters
    return counts @ np.bincount(cluster, scores.values) / (counts @ np.bincount(cluster))


@contextmanager
def fitting_nuisance_models(setup: Setup) -> Iterator[None]:
    """Within the block, an idle core fits the networks that validation and the verdict will need."""
    store = setup.store
    # A model of inline candidates holds them all, which is too much to send back.
    has_helper = len(store.train) >= _ROWS_WORTH_A_PROCESS and store.codec.labels and helpers_for(setup)
    fittings = dict.fromkeys(filter(None, setup.training_split.models)) if has_helper else {}
    jobs = list(product(fittings, (Representation, BehaviourClassifier)))
    with side_by_side([partial(fitting.fit_on_all, fit) for fitting, fit in jobs], helpers=1) as results:
        for (fitting, fit), result in zip(jobs, results, strict=True):
            fitting.expect(fit, result)
        yield


class Selector:
    """Estimates the policy's value at each validation, and remembers the best weights so far."""

    def __init__(self, training: TrainingSplit, half_life: str | float | None) -> None:
        self._transitions = transitions = training.transitions
        most_rows = min(_MOST_ROWS, rows_within(transitions.store, training.memory_limit))
        weighted = with_half_life(transitions.store, half_life)  # or weights that suit the past would be picked
        sample = load_sample(weighted, "validation", transitions.discounting, most_rows)
        self._evaluator = sample and Evaluator(transitions, sample, assume_unconfounded=True, training=training)
        self.last: Score | None = None
        self.best: Score | None = None
        self.best_step = 0
        self.validations_since_best = 0
        self._best_weights: dict[str, Tensor] = {}

    def validate(self, chooser: Chooser, step: int) -> ValidationResult:
        evaluator = self._evaluator
        if not evaluator:
            return ValidationResult({}, {})
        pi = network_probabilities(chooser, self._transitions, evaluator.sample.steps.rows)
        self.last = _score(evaluator, pi)
        self.validations_since_best += self.last.trusted
        if self.best is None or self.last.cautious_value > self.best.cautious_value:
            self.best, self.best_step, self.validations_since_best = self.last, step, 0
            self._best_weights = {name: tensor.cpu().clone() for name, tensor in chooser.state_dict().items()}

        steps = evaluator.steps.single_steps(pi)
        scalars = {
            "reward_model/loss": float(steps.logged.mean(np.square(steps.q - steps.r))),
            "reward_model/policy_reward": float(steps.logged.mean(steps.v)),
        }
        if estimate := self.last.estimate:
            scalars |= {
                "validation/policy_value": estimate.value,
                "validation/policy_value_low": estimate.low,
                "validation/policy_value_high": estimate.high,
                "validation/effective_sample_size": self.last.size,
                "validation/logged_value": evaluator.episodes.logged_returns[0].mean,
            }
        return ValidationResult(scalars, {"reward_model/predicted_rewards": (steps.q, steps.logged.weight)})

    def clearly_prefers(self, chooser: Chooser, other: Chooser) -> bool:
        if not (evaluator := self._evaluator):
            return False
        rows = evaluator.sample.steps.rows
        ours, theirs = (
            _score(evaluator, network_probabilities(policy, self._transitions, rows)) for policy in (chooser, other)
        )
        return bool(ours.clearly_beats(theirs))

    def restore_best(self, chooser: Chooser) -> bool:
        """Load earlier weights into `chooser`, if they are clearly better than the last."""
        if not (self.best and self.last and self.best.clearly_beats(self.last)):
            return False
        chooser.load_state_dict(self._best_weights)
        return True

    def state(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        scores = {"best": _to_json(self.best), "last": _to_json(self.last)}
        return self._best_weights, scores | {
            "best_step": self.best_step,
            "looks_since_best": self.validations_since_best,
        }

    def load_state(self, weights: dict[str, Tensor], facts: dict[str, Any]) -> None:
        self.best, self.last = _from_json(facts["best"]), _from_json(facts["last"])
        self.best_step, self.validations_since_best = facts["best_step"], facts["looks_since_best"]
        self._best_weights = weights


def _to_json(score: Score | None) -> dict[str, Any] | None:
    return asdict(score) | {"draws": score.draws.tolist()} if score else None


def _from_json(saved: dict[str, Any] | None) -> Score | None:
    if not saved:
        return None
    estimate = saved.get("estimate")  # format 1 has none
    parsed: dict[str, Any] = {"draws": np.array(saved["draws"]), "estimate": estimate and Estimate(**estimate)}
    return Score(**saved | parsed)
