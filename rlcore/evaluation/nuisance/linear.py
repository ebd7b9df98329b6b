"""The nuisance model for any logs: a network's rewards, and values and weights that are linear in its features."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from rlcore.evaluation.arrays import Floats, Indices, pieces
from rlcore.evaluation.nuisance.behaviour import behaviour_probabilities
from rlcore.evaluation.nuisance.cross_fitting import CrossFitting, Fold
from rlcore.evaluation.nuisance.linear_fold import LinearFold, Solution, States
from rlcore.evaluation.nuisance.models import MarginalFit, Occupancy, Predictions
from rlcore.evaluation.nuisance.representation import Representation
from rlcore.evaluation.nuisance.support import unsupported_shares
from rlcore.evaluation.sample.episodes import Episodes
from rlcore.evaluation.sample.probabilities import ActionProbabilities, Preferences, of_logged_actions, probabilities_of
from rlcore.evaluation.scores import z_score
from rlcore.evaluation.thresholds import BEYOND_THE_HORIZON_ERRORS, HISTORY_ERRORS

_LEAST_PROPENSITY = 1e-4
_MOST_ROWS_TESTED, _MOST_ROWS_IN_A_GUESS = 100_000, 20_000


class LinearModel:
    def __init__(self, fitting: CrossFitting, propensity: Floats | None) -> None:
        self._fitting, self._covariates, self._logged = fitting, fitting.covariates, fitting.covariates.logged
        self._propensity = propensity

    @cached_property
    def _folds(self) -> list[LinearFold]:
        folds = self._fitting.folds(Representation)
        with_history = self._logged.is_sequential and self._history_matters(folds)
        return [LinearFold(self._covariates, fold, with_history) for fold in folds]

    def _history_matters(self, folds: list[Fold[Representation]]) -> bool:
        """Balancing features of the history greatly lowers the effective sample size, so they must earn their place."""
        tested = [(fold.model, rows) for fold in folds for rows in pieces(fold.own[:_MOST_ROWS_TESTED])]
        gains = np.concatenate([network.gains_from_history(self._covariates, rows) for network, rows in tested])
        rows = np.concatenate([rows for _, rows in tested])
        return z_score(self._logged.weight[rows] * gains, self._logged.group[rows]) > HISTORY_ERRORS

    # The logging policy.

    @cached_property
    def _behaviour(self) -> ActionProbabilities:
        return behaviour_probabilities(self._fitting)

    @cached_property
    def _estimated_propensities(self) -> Floats:
        items = self._covariates.items
        return np.maximum(probabilities_of(self._behaviour, np.arange(len(items)), items), _LEAST_PROPENSITY)

    @cached_property
    def _is_uniform(self) -> bool:
        offered = self._covariates.store.actions.offer_sizes(self._logged.rows)
        return np.allclose(self.propensities() * offered, 1, atol=0.02)

    @cached_property
    def _logged_actions(self) -> ActionProbabilities:
        return of_logged_actions(self._covariates.items, self._covariates.store.actions.count)

    def propensities(self) -> Floats:
        return self._estimated_propensities if self._propensity is None else self._propensity

    def expected_log_propensities(self) -> Floats:
        is_plain = self._is_uniform or np.ptp(self.propensities()) == 0
        return np.log(self.propensities() if is_plain else self._estimated_propensities)

    # Values and weights.

    def rewards(self, pi: ActionProbabilities) -> Predictions:
        q, v = np.empty((2, *self._logged.outcomes.shape))
        for fold in self._folds:
            own = fold.own
            q[own.rows] = own.rewards(own.logged_actions)
            v[own.rows] = own.rewards(fold.mean_actions(pi, own.rows))
        return Predictions(q, v, np.zeros_like(q))

    def values(self, pi: ActionProbabilities | None) -> Predictions:
        return self._values(self._logged_actions if pi is None else pi, np.ones(len(self._logged)))[0]

    def fit(self, pi: ActionProbabilities, ratio: Floats) -> tuple[Predictions, MarginalFit]:
        logged = self._logged
        values, mu = self._values(pi, ratio)
        delta = logged.outcomes + logged.following(values.v, values.later) - values.q
        unsupported, assumed = self._unsupported(pi, values.v, mu)
        return values, MarginalFit(mu, values.v[logged.first], delta, unsupported, assumed, logged.is_sequential)

    def _values(self, pi: ActionProbabilities, ratio: Floats) -> tuple[Predictions, Floats]:
        """With the marginal weights. Not clipped: the estimators need v to be exactly the policy's mean of q."""
        now = self.rewards(pi)
        if not self._logged.is_sequential:
            return now, self._logged.cumulative_discount * ratio
        later = self._solve(self._logged, pi, ratio, now.v)
        return Predictions(now.q + later.q, now.v + later.v, later.q), later.mu

    def _solve(self, logged: Episodes, pi: ActionProbabilities, ratio: Floats, rewards: Floats) -> Solution:
        found = Solution(np.empty_like(rewards), np.empty_like(rewards), np.empty(len(logged)))
        for fold in self._folds:
            rows = fold.own.rows
            solution = fold.solve(logged, fold.own, fold.mean_actions(pi, rows), ratio[rows], rewards[rows])
            found.q[rows], found.v[rows], found.mu[rows] = solution
        return found

    def _unsupported(self, pi: ActionProbabilities, v: Floats, mu: Floats) -> tuple[float, Floats]:
        logged, behaviour = self._logged, None if self._is_uniform else self._behaviour
        visits = logged.weight * logged.cumulative_discount
        lost = visits * unsupported_shares(self._covariates, pi, self.propensities(), behaviour)
        lengthening = max(1, (logged.weight * mu).sum() / visits.sum())  # of the policy's episodes over the logs'
        return min(1.0, lengthening * lost.sum() / len(logged.first)), lost @ v / (lost.sum() or 1)

    def occupancy(self, pi: ActionProbabilities, ratio: Floats) -> Occupancy:
        logged = self._logged.undiscounted
        mu = self._solve(logged, pi, ratio, np.empty((len(logged), 0))).mu
        # A state counts by what flows into it, so first rows are exact, and later ones take one real step.
        visits = np.where(logged.step == 0, 1, np.roll(mu * logged.censored_discount, 1))

        def totals(f: Floats) -> Floats:
            later = self._solve(logged, pi, ratio, f[:, None])
            q, v = later.q[:, 0], f + later.v[:, 0]
            return v[logged.first] + logged.episode_sums(mu * (logged.following(v, q) - q))

        return Occupancy(visits, totals, is_approximate=True)

    # Beyond the horizon.

    def lift_beyond(self, pi: ActionProbabilities, ratio: Floats) -> float | None:
        """The lift by a stationary model, less the lift within the horizon; 0 if noise explains the difference."""
        if not (self._logged.is_sequential and self._inside.weight[self._logged.first].any()):
            return None
        rows = self._with_and_without_clock[0].rows
        first = rows[self._logged.step[rows] == 0]
        lifts = self._logged.weight[first] * (self._values_beyond(pi, ratio) - self._logged_values_beyond)
        is_clear = abs(z_score(lifts, self._logged.group[first])) > BEYOND_THE_HORIZON_ERRORS
        return float(lifts.sum() / self._logged.weight[first].sum()) * is_clear

    @cached_property
    def _inside(self) -> Episodes:
        """Only those rows have any weight whose next one would surely lie within the horizon."""
        logged = self._logged
        assert logged.horizon
        longest_gap = np.diff(logged.clock)[logged.step[1:] > 0].max(initial=1)
        is_inside = logged.clock + min(longest_gap, logged.horizon / 2) <= logged.horizon - 1
        return replace(logged, weight=logged.weight * is_inside)

    @cached_property
    def _with_and_without_clock(self) -> tuple[States, States]:
        fold = self._folds[0]
        rows = fold.own.rows[:_MOST_ROWS_IN_A_GUESS]
        return fold.states(rows), fold.states(rows, stationary=True)

    @cached_property
    def _logged_values_beyond(self) -> Floats:
        return self._values_beyond(self._logged_actions, np.ones(len(self._logged)))

    def _values_beyond(self, pi: ActionProbabilities, ratio: Floats) -> Floats:
        """A score for each of some episodes."""
        fold, (timed, stationary) = self._folds[0], self._with_and_without_clock
        rows, chosen = timed.rows, fold.mean_actions(pi, timed.rows)
        starts = np.flatnonzero(self._logged.step[rows] == 0)

        def scores(logged: Episodes, states: States) -> Floats:
            rewards = states.rewards(chosen)[:, :1]
            later = fold.solve(logged, states, chosen, ratio[rows], rewards)
            q, v = (states.rewards(states.logged_actions) + later.q)[:, 0], (rewards + later.v)[:, 0]
            following = logged.censored_discount[rows] * np.append(v[1:], 0) + logged.unseen[rows] * later.q[:, 0]
            errors = (logged.weight[rows] > 0) * (logged.outcomes[rows, 0] + following - q)
            return v[starts] + np.add.reduceat(later.mu * errors, starts)

        return scores(self._inside, stationary) - scores(self._logged, timed)

    def myopic_preferences(self) -> Preferences:
        def preferences(rows: Indices, items: Indices) -> Floats:
            found = np.empty(items.shape)
            distinct, places = np.unique(items, return_inverse=True)
            for fold in self._folds:
                is_own = np.isin(rows, fold.own.rows)
                queries = fold.own.queries[np.searchsorted(fold.own.rows, rows[is_own]), 0].float()
                vectors = fold.network.actions(distinct)[places.reshape(items.shape)[is_own]]
                found[is_own] = (vectors @ queries[:, :, None])[:, :, 0].numpy()
            return found

        return preferences
