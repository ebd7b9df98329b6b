"""The lift in each period of the calendar, and whether it has changed.

A row's score is the doubly robust advantage of the policy's choice over the logged one (Kakade and Langford, 2002):

    x = v - q + (rho - 1) (delta - its period's mean)

A period's lift is the whole lift, plus an episode's discounted length times its mean of x beyond the usual.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rlcore.data.store.store import Store
from rlcore.evaluation.arrays import Floats, Mask, weighted_mean
from rlcore.evaluation.estimators.estimators import Terms
from rlcore.evaluation.result import Estimate, Period
from rlcore.evaluation.scores import Scores, effective_size, reweighted
from rlcore.evaluation.verdict.intervals import interval
from rlcore.evaluation.verdict.widening import Diagnosis, Doubt, Valuation
from rlcore.inspection.periods import Periods, beyond_the_step, period_count, spelt_time


@dataclass(frozen=True)
class _Advantages:
    modelled: Floats  # v - q
    weights: Floats  # rho - 1
    scores: Floats  # x


class LiftOverTime:
    """Of a `policy` whose terms are `ours`, over the policy whose terms are `theirs`, or else over the logs."""

    def __init__(self, store: Store, policy: Valuation, lift: Estimate, ours: Terms, theirs: Terms | None) -> None:
        assert store.time is not None
        self._policy, self._lift, self._ours, self._logged = policy, lift, ours, ours.logged
        self._is_time = store.description.order_is_time
        size = min(effective_size(ours.logged.weight * terms.rho) for terms in (ours, theirs or ours))
        self._periods = Periods(store.time[ours.logged.rows], period_count(size), ours.logged.weight)
        self._advantages = self._advantages_of(ours)
        if theirs:
            parts = zip(vars(self._advantages).values(), vars(self._advantages_of(theirs)).values(), strict=True)
            self._advantages = _Advantages(*(own - other for own, other in parts))

    def _advantages_of(self, terms: Terms) -> _Advantages:
        modelled, weights = terms.v - terms.q, terms.rho - 1
        return _Advantages(modelled, weights, modelled + weights * self._periods.centred(terms.delta))

    @cached_property
    def _length(self) -> float:
        logged = self._logged
        return float(weighted_mean(logged.episode_sums(logged.cumulative_discount), logged.episode_weight))

    def _around(self, mean: float, values: Floats) -> Floats:
        return mean + beyond_the_step(values, self._logged.step, self._logged.weight)

    @cached_property
    def _scores(self) -> Floats:
        return self._around(self._lift.value, self._length * self._advantages.scores)

    def _lift_in(self, rows: Mask) -> Estimate:
        logged, weight = self._logged, self._logged.weight[rows]
        group = np.unique(logged.rows[rows] if logged.is_serial else logged.group[rows], return_inverse=True)[1]
        scores = Scores(
            values=reweighted(self._scores[rows], weight),
            group=group,
            weights=self._length * self._advantages.weights[rows] * weight / weight.mean(),
            residuals=self._periods.centred(self._ours.delta),
            size=min(effective_size(weight * self._ours.rho[rows]), group.max() + 1),
            # Of a single step, the period's own scores say all. Otherwise the whole lift's error adds to theirs.
            possible_bias=logged.is_sequential * (self._lift.high - self._lift.low) / 4,
        )
        return interval(scores, self._policy.error_factor).widened(*self._policy.allowance)

    def by_period(self) -> list[Period]:
        periods = self._periods
        if len(periods) < 2:
            return []
        bounds = [[spelt_time(moment, self._is_time) for moment in ends] for ends in (periods.starts, periods.ends)]
        members = [periods.index == at for at in range(len(periods))]
        return [
            Period(start, end, int(rows.sum()), self._lift_in(rows))
            for start, end, rows in zip(*bounds, members, strict=True)
        ]

    def change(self) -> tuple[Diagnosis, Estimate] | None:
        """With the latest lift: that of as many of the last third's periods as differ most from the whole."""
        periods, lift = self._periods, self._lift
        if len(periods) < 2:
            return None
        since = {at: self._lift_in(periods.index >= at) for at in range(2 * len(periods) // 3, len(periods))}
        first = max(
            since, key=lambda at: abs(since[at].value - lift.value) / (since[at].high - since[at].low or np.inf)
        )
        latest = since[first]
        has_reversed = latest.high < 0 < lift.low or lift.high < 0 < latest.low
        if not (has_reversed or self._differs()):
            return None
        message = (
            f"What the actions do has changed over time. The lift is {lift} over all of these logs, and {latest} from "
            f"{spelt_time(periods.starts[first], self._is_time)} on, so the interval holds both. Let old rows count "
            "less in training with data.half_life, and judge on the latest ones with data.split.test_from."
        )
        is_in_doubt = min(lift.low, latest.low) <= 0 <= max(lift.high, latest.high)
        return Diagnosis("effect_changed", message, Doubt.SIGN if is_in_doubt else Doubt.NONE), latest

    def _differs(self) -> bool:
        """The lift may follow the rewards' level, or the model's own view of the states and of the logging policy."""
        periods, modelled = self._periods, self._advantages.modelled
        levels = periods.levels(self._ours.r)
        expected = periods.means(self._around(float(self._logged.mean(modelled)), modelled))
        return periods.differ(self._scores, self._logged.group, [*levels, *(expected * level for level in levels)])
