"""A model for logs whose states recur: the MDP of their counts, solved exactly.

    q = R + P v,    v(s) = sum_a pi(a | s) q(s, a),    d = d_0 + P^T (d pi)

R is each pair's mean outcome, P its discounted chances of each next state, and d the policy's discounted visits. A row
counts as its weight over its propensity, which undoes whatever the behaviour policy knew beyond the state.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse as sparse
from scipy.sparse.csgraph import dijkstra

from rlcore.evaluation.arrays import Floats, Indices, Mask, means_by, quotient, weighted_mean
from rlcore.evaluation.nuisance.cross_fitting import split_groups
from rlcore.evaluation.nuisance.models import MarginalFit, Occupancy, Predictions
from rlcore.evaluation.nuisance.pairs import Recurrence
from rlcore.evaluation.sample.episodes import Episodes
from rlcore.evaluation.sample.probabilities import ActionProbabilities, Preferences, probabilities_of

_FOLDS = 5
_MOST_SWEEPS = 20_000


@dataclass(frozen=True)
class _Counts:
    """The empirical MDP of some rows, by pair."""

    visits: Floats  # by weight
    rewards: Floats  # R, [pairs, K]
    moves: sparse.csr_array  # P, [pairs, states]
    logged_share: Floats  # of each pair within its state
    chance_drawn: Floats  # that so many visits to its state would show the pair; 1 without propensities
    unseen: Floats  # [states, 1]: 1 where these rows never were
    mean_reward: Floats
    mean_return: Floats


class TabularModel:
    def __init__(self, logged: Episodes, items: Indices, recurrence: Recurrence, propensity: Floats | None) -> None:
        self._logged, self._items, self._propensity = logged, items, propensity
        self._recurrence, self.pairs = recurrence, recurrence.pairs
        self._inverse_propensity = np.ones(len(self._logged)) if propensity is None else 1 / propensity
        self._weight = self._logged.weight * self._inverse_propensity
        self._horizon = int(self._logged.step.max()) + 1 if recurrence.timed_out.any() else self._logged.horizon

    def suits(self, pi: ActionProbabilities) -> bool:
        """Whether the policy depends on the state alone."""
        return bool(abs(pi - pi[self.pairs.state_row[self.pairs.state]]).max() < 1e-3)

    def propensities(self) -> Floats:
        return self._everything.logged_share[self.pairs.pair] if self._propensity is None else self._propensity

    def expected_log_propensities(self) -> Floats:
        return means_by(self.pairs.pair, np.log(self.propensities()), self._logged.weight)[self.pairs.pair]

    def rewards(self, pi: ActionProbabilities) -> Predictions:
        return self._cross_fitted(pi, horizon=1)

    def values(self, pi: ActionProbabilities | None) -> Predictions:
        return self._cross_fitted(pi, self._horizon)

    def fit(self, pi: ActionProbabilities, ratio: Floats) -> tuple[Predictions, MarginalFit]:
        return self.values(pi), self._fit(pi)

    def occupancy(self, pi: ActionProbabilities, ratio: Floats) -> Occupancy:
        counted = self._undiscounted

        def totals(f: Floats) -> Floats:
            fit = self._of(replace(counted._logged, outcomes=f[:, None]))._fit(pi)
            return fit.start[:, 0] + self._logged.episode_sums(fit.mu * fit.delta[:, 0])

        return Occupancy(counted._mu(counted._policy(pi, counted._everything)[0]), totals)

    @cached_property
    def _undiscounted(self) -> "TabularModel":
        return self._of(self._logged.undiscounted)

    def _of(self, logged: Episodes) -> "TabularModel":
        """Of the same rows, with other outcomes or discounts."""
        return TabularModel(logged, self._items, self._recurrence, self._propensity)

    @cached_property
    def _within_pair(self) -> Floats:
        return self._weight / self.pairs.sums(self._weight)[self.pairs.pair]

    def _mu(self, shares: Floats) -> Floats:
        """d(s) pi(a | s), shared among the pair's rows."""
        by_pair = self._visits(shares)[self.pairs.pair_state] * shares
        return by_pair[self.pairs.pair] * self._within_pair / self._logged.weight

    def _fit(self, pi: ActionProbabilities) -> MarginalFit:
        """On all rows at once."""
        logged, pairs, counts = self._logged, self.pairs, self._everything
        shares, lacking = self._policy(pi, counts)
        solved = self._solve(counts, shares, np.arange(len(logged)), self._horizon)
        mu = self._mu(shares)
        delta = self._noise(logged.outcomes + logged.following(solved.v, solved.later) - solved.q)
        # Which actions happened to be drawn in a state is noise too (Horvitz and Thompson, 1952).
        drawn = np.sqrt(self._effective_visits * (1 - counts.chance_drawn))[pairs.pair, None] * (solved.q - solved.v)
        start = solved.v[logged.first] + logged.episode_sums(mu[:, None] * drawn)
        start -= (logged.weight * mu) @ (delta + drawn) / len(logged.first)  # the noise must not move the estimate
        if not logged.step.any():
            return MarginalFit(mu, start, delta, 0.0, np.zeros(start.shape[1]))

        # Each episode counts once, at its first unsupported choice.
        supported = np.maximum(shares - lacking[pairs.pair_state] * counts.logged_share, 0)
        lost = self._visits(supported) * lacking if lacking.any() else lacking
        lost_by_row = (lost[pairs.pair_state] * counts.logged_share / counts.visits)[pairs.pair] * logged.weight
        assumed = lost_by_row @ solved.q / (lost.sum() or 1)
        return MarginalFit(mu, start, delta, min(1.0, float(lost.sum()) / len(logged.first)), assumed)

    def lift_beyond(self, pi: ActionProbabilities, ratio: Floats) -> float | None:
        counts, first = self._everything, self._logged.first
        if self._recurrence.has_step or self._horizon == 1:
            return None

        def beyond(shares: Floats) -> float:
            unlimited, limited = (self._solve(counts, shares, first, horizon).v for horizon in (None, self._horizon))
            return float(weighted_mean((unlimited - limited)[:, 0], self._logged.episode_weight))

        return beyond(self._policy(pi, counts)[0]) - beyond(counts.logged_share)

    def myopic_preferences(self) -> Preferences:
        pairs, rewards = self.pairs, self._everything.rewards[:, 0]
        above_untried = rewards - rewards.min() + 1
        where = (pairs.pair_state, self._items[pairs.pair_row])

        def preferences(rows: Indices, items: Indices) -> Floats:
            table = sparse.csr_array(
                (above_untried, where), (len(pairs.state_row), max(items.max(), where[1].max()) + 1)
            )
            states = np.repeat(pairs.state[rows], items.shape[1])
            return probabilities_of(table, states, items.ravel()).reshape(items.shape)

        return preferences

    # The counts.

    @cached_property
    def _everything(self) -> _Counts:
        return self._count(np.ones(len(self._logged), bool))

    @cached_property
    def _pair_propensity(self) -> Floats:
        """Each pair's mean; 1 where there are none."""
        return means_by(self.pairs.pair, 1 / self._inverse_propensity, self._logged.weight)

    @cached_property
    def _effective_visits(self) -> Floats:
        """How many rows of equal weight each pair's count as."""
        return np.square(self._everything.visits) / self.pairs.sums(np.square(self._logged.weight))

    @cached_property
    def _folds(self) -> list[tuple[Indices, _Counts]]:
        rows = np.arange(len(self._logged))
        return [(own, self._count(np.isin(rows, others))) for own, others in split_groups(self._logged, _FOLDS)]

    def _count(self, used: Mask) -> _Counts:
        logged, pairs = self._logged, self.pairs
        visits, weight = pairs.sums(logged.weight * used), self._weight * used
        state_rows = pairs.state_sums(pairs.sums(used))

        def mean(values: Floats) -> Floats:
            return quotient((logged.weight[:, None] * values)[used].sum(0), logged.weight[used].sum())

        return _Counts(
            visits=visits,
            rewards=quotient(pairs.sums(logged.outcomes * weight[:, None]), pairs.sums(weight)[:, None]),
            moves=self._moves(weight),
            logged_share=quotient(visits, pairs.state_sums(visits)[pairs.pair_state]),
            chance_drawn=1 - (1 - self._pair_propensity) ** np.maximum(state_rows, 1)[pairs.pair_state],
            unseen=(state_rows == 0)[:, None].astype(float),
            mean_reward=mean(logged.outcomes),
            mean_return=mean(logged.returns),
        )

    def _moves(self, weight: Floats) -> sparse.csr_array:
        """A truncated row shows that its episode went on, but not where; the pair's other rows say that."""
        logged, pairs = self._logged, self.pairs
        decided_weight = weight * (logged.decided & ~self._recurrence.timed_out)
        going_on = means_by(pairs.pair, logged.discount, decided_weight)
        linked = np.flatnonzero(weight * logged.censored_discount)
        pair, arrivals = pairs.pair[linked], weight[linked] * logged.discount[linked]
        chances = going_on[pair] * arrivals / np.bincount(pair, arrivals)[pair]
        return sparse.csr_array((chances, (pair, pairs.state[linked + 1])), (len(going_on), len(pairs.state_row)))

    def _noise(self, errors: Floats) -> Floats:
        """The TD errors, at the size that they would have had in rows that the counts had not seen."""
        pairs, visits = self.pairs, self._effective_visits[self.pairs.pair, None]
        centred = errors - pairs.sums(errors * self._within_pair[:, None])[pairs.pair]
        return centred * np.sqrt(visits / np.maximum(visits - 1, 1))

    # The policy.

    def _policy(self, pi: ActionProbabilities, counts: _Counts) -> tuple[Floats, Floats]:
        """Each pair's probability, and each state's probability of an action that these rows never show there.

        That probability is handed to the logged actions, as if the policy fell back on the behaviour policy.
        What is missing only by chance is not counted in it, and goes to the pairs that might as well have been.
        """
        pairs = self.pairs
        tried = probabilities_of(pi, pairs.pair_row, self._items[pairs.pair_row]) * (counts.visits > 0)
        untried = np.clip(1 - pairs.state_sums(tried), 0, 1)
        stands_for = tried * (1 / counts.chance_drawn - 1)
        total = pairs.state_sums(stands_for)
        by_chance = np.minimum(self._missing_by_chance(tried), untried) * (total > 0)
        lacking = untried - by_chance
        shares = tried + lacking[pairs.pair_state] * counts.logged_share
        shares += (by_chance / np.where(total > 0, total, 1))[pairs.pair_state] * stands_for
        if self._horizon is None and self._logged.discount.max() > 0.999:
            # Undiscounted, a pair seen once, leading back to its own state, would hold the policy for ever.
            trapped = self._never_end(shares, counts)
            shares = np.where(trapped[pairs.pair_state], counts.logged_share, shares)
            lacking = np.maximum(lacking, trapped)
        return shares, np.where(lacking > 1e-5, lacking, 0)

    def _missing_by_chance(self, shares: Floats) -> Floats:
        """Each state's probability of acting as the behaviour policy does, by an action that was not drawn there."""
        pairs, propensity = self.pairs, self._pair_propensity
        alike = np.ones(len(pairs.state_row))
        np.minimum.at(alike, pairs.pair_state, shares / propensity)
        return alike * np.maximum(1 - pairs.state_sums(propensity), 0)

    def _never_end(self, shares: Floats, counts: _Counts) -> Mask:
        """The states from which, by these counts, the policy cannot reach an end."""
        moves = self._by_state(shares) @ counts.moves
        moves.eliminate_zeros()
        exits = np.flatnonzero(moves.sum(1) < 1 - 1e-9)
        return np.isinf(dijkstra(moves.T, indices=exits, unweighted=True, min_only=True))

    def _by_state(self, shares: Floats) -> sparse.csr_array:
        """[states, pairs]"""
        where = (self.pairs.pair_state, np.arange(len(shares)))
        return sparse.csr_array((shares, where), (len(self.pairs.state_row), len(shares)))

    # The equations.

    def _sweeps(self, horizon: int | None) -> int:
        gamma = self._logged.discount.max()
        needed = math.log(1e-8) / math.log(gamma) if 0 < gamma < 1 else 10 * (self._logged.step.max() + 1)
        return horizon or min(math.ceil(needed), _MOST_SWEEPS)

    def _visits(self, shares: Floats) -> Floats:
        """d, for as many episodes as were logged."""
        pairs, first = self.pairs, self._logged.first
        here = np.bincount(pairs.state[first], self._logged.episode_weight, len(pairs.state_row)).astype(float)
        visits, moves_back = np.zeros(len(here)), self._everything.moves.T.tocsr()
        for _ in range(self._sweeps(self._horizon)):
            visits += here
            here = moves_back @ (here[pairs.pair_state] * shares)
            if here.sum() < 1e-6 * len(first):
                break
        return visits

    def _cross_fitted(self, pi: ActionProbabilities | None, horizon: int | None) -> Predictions:
        q, v, later = np.empty((3, *self._logged.outcomes.shape))
        for rows, counts in self._folds:
            shares = counts.logged_share if pi is None else self._policy(pi, counts)[0]
            solved = self._solve(counts, shares, rows, horizon)
            q[rows], v[rows], later[rows] = solved.q, solved.v, solved.later
        return Predictions(q, v, later)

    def _solve(self, counts: _Counts, shares: Floats, rows: Indices, horizon: int | None) -> Predictions:
        """Value iteration. Sweep k gives the values with k steps to go, which rows that near the horizon take."""
        logged, sweeps = self._logged, self._sweeps(horizon)
        policy, behaviour = self._by_state(shares), self._by_state(counts.logged_share)
        for_unseen = counts.unseen * (counts.mean_reward if horizon == 1 else counts.mean_return)
        to_go = np.maximum(horizon - logged.step[rows], 1) if horizon else np.full(len(rows), sweeps)
        order = np.argsort(to_go, kind="stable")
        ends = np.searchsorted(to_go[order], np.arange(sweeps + 1), "right")
        tolerance = 1e-8 * np.abs(logged.outcomes).max(0)

        found = Predictions(*np.empty((3, len(rows), logged.outcomes.shape[1])))
        v = np.zeros_like(for_unseen)
        for sweep in range(1, sweeps + 1):
            q = counts.rewards + counts.moves @ v
            v, before = policy @ q + for_unseen, v
            settled = (np.abs(v - before).max(0) <= tolerance).all()
            due = order[ends[sweep - 1] : None if settled else ends[sweep]]
            if len(due):
                pair, state = self.pairs.pair[rows[due]], self.pairs.state[rows[due]]
                found.q[due] = np.where(counts.visits[pair, None] > 0, q[pair], (behaviour @ q + for_unseen)[state])
                found.v[due] = v[state]
                found.later[due] = (q - counts.rewards)[pair]
            if settled:
                break
        return found
