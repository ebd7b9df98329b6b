"""Policies judged on one sample of logs: estimate, diagnose, widen, decide."""

from collections.abc import Iterator, Sequence
from dataclasses import astuple, replace
from functools import cached_property
from typing import Any

import numpy as np

from rlcore.data.store.store import Description
from rlcore.data.store.transitions import Transitions
from rlcore.errors import listing
from rlcore.evaluation import thresholds
from rlcore.evaluation.arrays import Indices
from rlcore.evaluation.estimators.estimators import ESTIMATORS, Terms
from rlcore.evaluation.nuisance.cross_fitting import TrainingSplit
from rlcore.evaluation.nuisance.estimation import Estimation, Models
from rlcore.evaluation.result import Baseline, Comparison, Constraint, Estimate, Evaluation, Finding, Period
from rlcore.evaluation.sample.loading import Sample
from rlcore.evaluation.sample.probabilities import ActionProbabilities
from rlcore.evaluation.verdict.baselines import simple_rules
from rlcore.evaluation.verdict.confirming import confirming_test
from rlcore.evaluation.verdict.decision import decide, reasons_for
from rlcore.evaluation.verdict.diagnostics import Case, beyond_the_horizon, diagnose
from rlcore.evaluation.verdict.leakage import leak
from rlcore.evaluation.verdict.limits import Limit, breach, constraint
from rlcore.evaluation.verdict.over_time import LiftOverTime
from rlcore.evaluation.verdict.segments import Segments
from rlcore.evaluation.verdict.shares import Shares
from rlcore.evaluation.verdict.widening import (
    Diagnosis,
    Doubt,
    Valuation,
    cross_check,
    headline,
    lift_of,
    logged_valuation,
    policy_valuation,
    shown_lift,
    shown_value,
    value_of,
)
from rlcore.inspection.faults import Fault, faults_of

_BROKEN = Diagnosis(
    "broken_episodes",
    "Whole episodes cannot be followed in these logs, because logged next states are often not the next row. Only "
    "single steps are estimated. Log every decision, with data.episode and data.order.",
)
_SAME = Diagnosis("same_as_against", "The two policies choose alike in every row, so the lift is 0.", Doubt.SIGN)
NO_LIFT = Estimate(0.0, 0.0, 0.0)


class Evaluator:
    """A policy's probabilities `pi` have a row for each of `sample.steps`.

    Args:
        cohort: For each row of the store, which of several policies judges it.
        training: The rows on which the models are fitted, where the `sample` is held out from them.
    """

    def __init__(
        self,
        transitions: Transitions,
        sample: Sample,
        assume_unconfounded: bool = False,
        cohort: Indices | None = None,
        training: TrainingSplit | None = None,
    ) -> None:
        self._transitions, self._store = transitions, transitions.store
        self.sample = sample = sample.weighted_for_truncation(self._store)
        self._assume_unconfounded = assume_unconfounded
        of_episodes, of_steps = training.models if training else (None, None)
        self.episodes = self.steps = Models(self._store, sample.episodes, cohort, of_episodes)
        if sample.steps is not sample.episodes:
            self.steps = Models(self._store, sample.steps, cohort, of_steps)

    @property
    def knows_episodes(self) -> bool:
        return self.sample.broken_share <= thresholds.MOST_BROKEN

    def within_horizon(self, pi: ActionProbabilities) -> ActionProbabilities:
        if self.steps is self.episodes:
            return pi
        return pi[np.searchsorted(self.sample.steps.rows, self.sample.episodes.rows)]

    def valuation(self, found: Estimation, outcome: int = 0, known: Sequence[Diagnosis] = ()) -> Valuation:
        case = Case(self.episodes, found, outcome, self._assume_unconfounded, self._faults)
        return policy_valuation(found, [*diagnose(case), *known])

    @cached_property
    def _faults(self) -> list[Fault]:
        return faults_of(self._store)

    def evaluate(
        self,
        pi: ActionProbabilities,
        min_lift: float = 0.0,
        known: Sequence[Diagnosis] = (),
        baselines: bool = True,
        *,
        against: ActionProbabilities | None = None,
        without_exploring: ActionProbabilities | None = None,
        limits: Sequence[Limit] = (),
    ) -> Evaluation:
        """`known` is what the caller has found out about the policy, such as that it was trained on these rows.

        Lifts are over the policy `against`, or else over the logged one.
        """
        logged, description = self.sample.episodes, self._store.description
        ours = self.within_horizon(pi)
        theirs = None if against is None else self.within_horizon(against)
        reward, *metrics = self.episodes.estimate(ours)
        policy = self.valuation(reward, known=[*self._horizon(ours, theirs), *known])
        policy = policy if against is None else policy.without("same_as_logged")
        estimates = self._cross_checks(pi, reward, policy)
        if not self.knows_episodes:
            return unknown([_BROKEN, *known], description, episodes=len(logged.first), estimators=estimates)

        of_any_outcome = [diagnosis for diagnosis in known if not diagnosis.is_biased_upward]
        outcomes = [policy, *(self.valuation(found, at, of_any_outcome) for at, found in enumerate(metrics, 1))]
        outcomes = outcomes if against is None else [outcome.without("same_as_logged") for outcome in outcomes]
        logs = [logged_valuation(self.episodes, at) for at in range(len(outcomes))]
        others = None if theirs is None else self.episodes.estimate(theirs)
        their_terms = others[0].terms if others else None
        references = self._valuations(others) if others else logs
        is_same = theirs is not None and not (ours != theirs).nnz
        comparison, *by_metric = (
            Comparison(value_of(log), shown_value(outcome), NO_LIFT if is_same else shown_lift(outcome, reference))
            for outcome, log, reference in zip(outcomes, logs, references, strict=True)
        )
        value, lift, periods, of_the_lift = comparison.policy, comparison.lift, list[Period](), list[Diagnosis]()
        if value and lift and not is_same:
            wider, periods, of_the_lift = self._examined(lift, policy, reward.terms, their_terms)
            value = value.widened(lift.low - wider.low, wider.high - lift.high).within(*policy.possible)
            lift = wider
        verdict, reason = decide(lift, len(logged.first), min_lift, policy.allowance)

        banned = [limit.place for limit in limits if limit.is_cap and not limit.amount]
        rules = self._rules(banned) if baselines else []  # before the shares, whose model would add to their memory
        labels = self._store.codec.labels
        shares = Shares(self.episodes, ours) if labels else None
        constraints = [self._constraint(limit, shares, outcomes, logs) for limit in limits]
        diagnoses = [*policy.diagnoses, *of_the_lift, *_of_the_other(references[0], policy), *[_SAME] * is_same]
        diagnoses += [breach(constraint) for constraint in constraints if constraint.verdict == "broken"]
        diagnoses += [*self._gaps(estimates), *self._stretches()]
        segments = Segments(self.episodes, self.sample, self._assume_unconfounded)
        now = _within_the_horizon(policy).without("same_as_logged")
        return Evaluation(
            episodes=len(logged.first),
            horizon=logged.horizon,
            horizon_unit="time units" if logged.is_timed else "steps",
            estimator=headline(reward.terms)[0],
            logged=comparison.logged,
            policy=value,
            lift=lift,
            against=shown_value(references[0]) if others else None,
            verdict=verdict,
            reasons=[*reasons_for(verdict, reason, diagnoses), *_left_out(description)],
            findings=[Finding(diagnosis.code, diagnosis.message) for diagnosis in diagnoses],
            effective_sample_size=reward.terms.cumulative.effective_sample_size,
            estimators=estimates,
            metrics=dict(zip(description.metrics, by_metric, strict=True)),
            baselines=[Baseline(name, shown_value(rule), shown_lift(now, rule)) for name, rule in rules],
            action_shares=dict(zip(labels, shares.by_item.tolist(), strict=True)) if shares else {},
            constraints=constraints,
            exploration_cost=None if without_exploring is None else self._loss(policy, without_exploring),
            segments=segments.evaluate((ours, policy), None if theirs is None else (theirs, references[0])),
            periods=periods,
            where=description.where,
            confirming_test=confirming_test(self.episodes, lift, min_lift, reward.terms, their_terms),
        )

    def _examined(
        self, lift: Estimate, policy: Valuation, ours: Terms, theirs: Terms | None
    ) -> tuple[Estimate, list[Period], list[Diagnosis]]:
        """The lift, widened to hold any other estimate of it that the logs give cause to believe."""
        over_time = None if self._store.time is None else LiftOverTime(self._store, policy, lift, ours, theirs)
        candidates = [over_time.change() if over_time else None, leak(self._store, lift, ours, theirs)]
        found = [candidate for candidate in candidates if candidate]
        for _, other in found:
            lift = lift.holding(other.low, other.high)
        return lift, over_time.by_period() if over_time else [], [diagnosis for diagnosis, _ in found]

    def own_valuation(self, pi: ActionProbabilities, known: Sequence[Diagnosis] = ()) -> Valuation:
        """Of a policy's reward alone, as `evaluate` would find it."""
        ours = self.within_horizon(pi)
        return self.valuation(self.episodes.estimate(ours)[0], known=[*self._horizon(ours, None), *known])

    def _valuations(self, estimations: Sequence[Estimation]) -> list[Valuation]:
        """Of a policy to compare with. That it may be the logging one says nothing of a lift over it."""
        return [self.valuation(found, at).without("same_as_logged") for at, found in enumerate(estimations)]

    def _constraint(
        self, limit: Limit, shares: Shares | None, outcomes: list[Valuation], logs: list[Valuation]
    ) -> Constraint:
        if shares and limit.is_cap:
            # What casts doubt on a policy's value also does on where it leads, unless every episode is one step.
            diagnoses = outcomes[0].diagnoses if self.sample.episodes.step.any() else ()
            in_shares = [replace(diagnosis, allowance=0.0) for diagnosis in diagnoses]  # that is in the reward's units
            used = Valuation([shares.scores(limit.place)], (0.0, 1.0), diagnoses=in_shares)
        else:
            used = outcomes[limit.place]
        if limit.amount is None:
            log = logs[limit.place]
            return constraint(limit, value_of(log).value, used, lift_of(used, log))
        return constraint(limit, limit.amount, used, Estimate(*np.subtract(astuple(value_of(used)), limit.amount)))

    def _loss(self, policy: Valuation, better: ActionProbabilities) -> Estimate | None:
        return shown_lift(self._valuations(self.episodes.estimate(self.within_horizon(better)))[0], policy)

    def _rules(self, banned: list[int]) -> list[tuple[str, Valuation]]:
        rules = simple_rules(self.episodes, self._transitions, banned)
        return [(name, self.valuation(found)) for name, found in rules]

    def _horizon(self, pi: ActionProbabilities, against: ActionProbabilities | None) -> Iterator[Diagnosis]:
        logged, weight = self.sample.episodes, self.sample.weight_beyond
        if self.knows_episodes and weight > thresholds.MOST_WEIGHT_BEYOND:
            horizon = f"{logged.horizon:,} {'time unit' if logged.is_timed else 'step'}{'s' * (logged.horizon != 1)}"
            ours = self.episodes.lift_beyond(pi)
            theirs = 0.0 if against is None else self.episodes.lift_beyond(against)
            yield beyond_the_horizon(horizon, weight, None if ours is None or theirs is None else ours - theirs)

    def _cross_checks(
        self, pi: ActionProbabilities, found: Estimation, policy: Valuation
    ) -> dict[str, Estimate | None]:
        if found.unsupported > thresholds.MOST_UNSUPPORTED and not shown_value(policy):
            return dict.fromkeys(ESTIMATORS)  # each would only be a guess at choices that were never logged
        single_steps, factor = self.steps.single_steps(pi), policy.error_factor
        return {
            name: cross_check(estimator, single_steps if estimator.is_one_step else found.terms, found, factor)
            if estimator.is_one_step or self.knows_episodes
            else None
            for name, estimator in ESTIMATORS.items()
        }

    def _stretches(self) -> Iterator[Diagnosis]:
        logged = self.sample.episodes
        if logged.is_serial:
            message = (
                f"The logs never end, so they were cut into {len(logged.first):,} stretches that serve as episodes. A "
                "value is what follows a logged moment of these streams, and not their first row."
            )
            yield Diagnosis("stream_stretches", message)

    def _gaps(self, estimates: dict[str, Estimate | None]) -> Iterator[Diagnosis]:
        if absent := [name for name, estimate in estimates.items() if estimate is None]:
            message = (
                f"No estimate from {', '.join(absent)}: the importance weights are so often 0, or so uneven, that "
                "the result could be any possible return, or lies beyond them."
            )
            yield Diagnosis("no_estimate", message)
        episodes = len(self.sample.episodes.first)
        if episodes < 0.99 * self.sample.available:
            which = "The first" if self.sample.episodes.is_serial else "A random"
            message = (
                f"{which} {episodes:,} of the {self.sample.available:,} episodes were used, to stay within "
                "data.memory_limit. Raise it for narrower intervals."
            )
            yield Diagnosis("subsampled", message)


def unknown(diagnoses: Sequence[Diagnosis], description: Description, **known: Any) -> Evaluation:
    """Where no value can be estimated."""
    known.setdefault("estimators", dict.fromkeys(ESTIMATORS))
    return Evaluation(
        reasons=[diagnosis.message for diagnosis in diagnoses],
        findings=[Finding(diagnosis.code, diagnosis.message) for diagnosis in diagnoses],
        metrics=dict.fromkeys(description.metrics, Comparison()),
        where=description.where,
        **known,
    )


def _left_out(description: Description) -> Iterator[str]:
    """What the config itself keeps from the verdict."""
    if description.where:
        yield f"Only the rows that evaluation.where selects by {listing(description.where)} were judged."
    if description.unfinished_rows:
        yield f"data.reward_complete_after left out the latest {description.unfinished_rows:,} rows."


def _of_the_other(reference: Valuation, policy: Valuation) -> Iterator[Diagnosis]:
    """What is wrong with the estimate for a policy that is compared against, beyond what is wrong with ours."""
    for diagnosis in reference.diagnoses:
        if diagnosis not in policy.diagnoses and (diagnosis.doubt or diagnosis.code == "unsupported_choices"):
            yield replace(diagnosis, message=f"Of the policy to beat: {diagnosis.message}")


def _within_the_horizon(policy: Valuation) -> Valuation:
    """What may come after the horizon was worked out against the logs, and says nothing against another rule."""
    return replace(policy, diagnoses=[replace(diagnosis, later_lift=0.0) for diagnosis in policy.diagnoses])
