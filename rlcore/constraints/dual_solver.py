"""The prices at which a policy's choices in some states use given amounts of each capped action and cost.

They minimise the dual of the linear programme that assigns actions to those states, smoothed by a temperature T:

    mean_s T log sum_a exp((score(s, a) - prices . use(s, a)) / T) + prices . levels,    prices >= 0

T falls until the greedy choices use what the smoothed ones do. Where many states tie, they never will.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor
from torch.nn.functional import pad

from rlcore.data.store.action_space import compact
from rlcore.data.store.transitions import Transitions
from rlcore.evaluation.arrays import Floats, Indices, pieces
from rlcore.evaluation.verdict.limits import Limit
from rlcore.functional import action_probabilities
from rlcore.policy.chooser import Chooser
from rlcore.policy.prices import Multipliers

_MOST_ENTRIES, _FEWEST_ROWS = 2**18, 2000
_COOLING = 6
# Of the scores' size. Runtimes round float32 differently: by too much below the first to order actions alike, and
# below the second to draw them with the same probabilities.
_FINEST_GAP, _TIE_TEMPERATURE = 1e-5, 1e-4
_DEAREST = 1e4  # times the widest gap between two scores


class DualSolver:
    """A level is the mean over the states of what a limit counts; for a cost, of its excess over the row's least."""

    def __init__(self, chooser: Chooser, transitions: Transitions, rows: Indices, limits: Sequence[Limit]) -> None:
        assert chooser.prices
        store, self._temperature = transitions.store, chooser.config.temperature
        self._banned = chooser.prices.multipliers.banned
        self._capped = [limit.place for limit in limits if limit.is_cap]
        most_rows = max(_MOST_ENTRIES // store.actions.most_offered(rows), _FEWEST_ROWS)
        rows = np.sort(np.random.default_rng(0).permutation(rows)[:most_rows])
        weight = torch.ones(len(rows)) if store.weight is None else torch.from_numpy(store.weight[rows])
        self._weight = weight.double() / weight.double().sum()

        parts = zip(*_options(chooser, transitions, rows), strict=True)
        self._allowed, labels, scores, *costs = map(_stacked, parts)
        self._size = float(scores[self._allowed].abs().mean()) or 1.0
        self._scores = -self._above_least(-scores.double())
        self._costs = [self._above_least(cost.double()) for cost in costs]
        cap_of_label = torch.full((max(len(store.codec.labels), 1),), len(self._capped))
        cap_of_label[self._capped] = torch.arange(len(self._capped))
        self._cap = cap_of_label[labels if self._capped else torch.zeros_like(labels)]  # one past the last for none
        self._units = np.array([1.0] * len(self._capped) + [self._mean_range(cost) or 1.0 for cost in self._costs])

    def levels(self, multipliers: Multipliers) -> Floats:
        return self._levels(multipliers.prices, self._temperature or multipliers.temperature)

    def least_levels(self) -> Floats:
        """Each limit's by itself: that of the rows that allow only one action."""
        return self._used(self._allowed * (self._allowed.sum(1, keepdim=True) == 1))

    def multipliers(self, levels: Floats, yielding: int | None = None) -> Multipliers:
        """The lowest prices that keep within the `levels`. If those conflict, the one `yielding` gives way."""
        levels = np.minimum(levels, 2 * self._units)  # no choice can use more than a unit
        tolerance = np.maximum(np.minimum(0.001 * self._units, 0.005 * levels), self._grain)
        ceilings = np.full(len(levels), _DEAREST * max(float(-self._scores.min()), _TIE_TEMPERATURE * self._size))
        ceilings[np.arange(len(levels)) == yielding] /= 100
        prices, tied = np.zeros(len(levels)), None
        for temperature in self._temperatures():
            prices = self._minimise(prices, levels, temperature, ceilings / self._units, tolerance / 4)
            smoothing = self._levels(prices, temperature) - self._levels(prices, self._temperature)
            if (np.abs(smoothing) < tolerance).all():
                return self._as_multipliers(prices)
            if tied is None or temperature >= _TIE_TEMPERATURE * self._size:
                tied = self._as_multipliers(prices, temperature)
        assert tied
        return tied

    def _temperatures(self) -> Iterator[float]:
        temperature = max(0.1 * self._mean_range(-self._scores), _TIE_TEMPERATURE * self._size)
        lowest = self._temperature or _FINEST_GAP * self._size
        while temperature > lowest:
            yield temperature
            temperature /= _COOLING
        yield lowest

    def _minimise(self, start: Floats, levels: Floats, temperature: float, most: Floats, tolerance: Floats) -> Floats:
        """In units in which a step of 1 moves a score by about the temperature."""
        step = temperature / self._units

        def dual(steps: Floats) -> tuple[float, Floats]:
            logits = (self._charged(steps * step) / temperature).masked_fill(~self._allowed, -torch.inf)
            totals = logits.logsumexp(1)
            slack = levels - self._used((logits - totals[:, None]).exp())
            return float(self._weight @ totals) + steps @ (levels / self._units), slack / self._units

        options = {"ftol": 0, "gtol": (tolerance / self._units).min(), "maxfun": 200, "maxls": 40}
        bounds = [(0, bound) for bound in most / step]
        return step * minimize(dual, start / step, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x

    def _charged(self, prices: Floats) -> Tensor:
        caps = len(self._capped)
        scores = self._scores - torch.from_numpy(np.append(prices[:caps], 0))[self._cap]
        return scores - sum(price * cost for price, cost in zip(prices[caps:].tolist(), self._costs, strict=True))

    def _levels(self, prices: Floats, temperature: float) -> Floats:
        return self._used(action_probabilities(self._charged(prices), self._allowed, temperature))

    def _used(self, probabilities: Tensor) -> Floats:
        mass = self._weight[:, None] * probabilities
        shares = torch.bincount(self._cap.flatten(), mass.flatten(), len(self._capped) + 1)[:-1]
        return np.array([*shares.tolist(), *(float((mass * cost).sum()) for cost in self._costs)])

    def _as_multipliers(self, prices: Floats, temperature: float = 0.0) -> Multipliers:
        caps = len(self._capped)
        by_action = dict(zip(self._capped, prices[:caps].tolist(), strict=True))
        return Multipliers(
            by_action=by_action, by_cost=prices[caps:].tolist(), banned=self._banned, temperature=temperature
        )

    @property
    def _grain(self) -> Floats:
        """By how much a few rows' choices move each level."""
        return 3 * float(self._weight.max()) * self._units

    def _above_least(self, values: Tensor) -> Tensor:
        """0 where an action is not allowed."""
        least = values.masked_fill(~self._allowed, torch.inf).amin(1, keepdim=True)
        return (values - least).masked_fill(~self._allowed, 0)

    def _mean_range(self, above_least: Tensor) -> float:
        return float(self._weight @ above_least.amax(1))


@torch.no_grad()
def _options(chooser: Chooser, transitions: Transitions, rows: Indices) -> Iterator[list[Tensor]]:
    """For some rows at a time, each [B, A]: the actions that may be chosen, their labels, scores and costs."""
    assert chooser.prices
    for piece in pieces(rows, chooser.rows_at_once(transitions.store.actions.most_offered(rows))):
        whole, allowed = transitions.states(torch.from_numpy(piece))
        state, labels = compact(whole), whole.candidates
        costs = [-network.values_for_choosing(state) for network in chooser.prices.networks]
        yield [
            chooser.choosable(state, allowed, labels),
            torch.arange(allowed.shape[1]).expand_as(allowed) if labels is None else labels,
            chooser.scores(state, chooser.network.values_for_choosing(state)),
            *costs,
        ]


def _stacked(parts: Sequence[Tensor]) -> Tensor:
    width = max(part.shape[1] for part in parts)
    return torch.cat([pad(part, (0, width - part.shape[1])) for part in parts])
