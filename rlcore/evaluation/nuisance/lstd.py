"""A model for any logs: LSTD on learned features (Bradtke and Barto, 1996), solved anew for each policy.

    Q(s, a) = r(s, a) + phi(s, a) . theta,    sum phi (phi - gamma phi')^T theta = sum phi gamma r(s', pi)

The reward r is the network's own. The features phi are the outer product of a basis of the state and the network's
g(a), and phi' is their mean in the next state under the policy. What the policy does in a state tells what it will do
in later ones, so that is a part of phi as well.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from rlcore.evaluation.arrays import Floats, Indices, Mask, pieces, weighted_mean
from rlcore.evaluation.nuisance.basis import Components, StateBasis
from rlcore.evaluation.nuisance.least_squares import FeatureBatch, lstd, minimax_weights
from rlcore.evaluation.nuisance.models import MarginalFit, Predictions
from rlcore.evaluation.nuisance.representation import Representation
from rlcore.evaluation.sample.covariates import Covariates
from rlcore.evaluation.sample.episodes import Episodes
from rlcore.evaluation.sample.probabilities import ActionProbabilities, Preferences, of_logged_actions
from rlcore.evaluation.scores import z_score
from rlcore.evaluation.thresholds import HISTORY_ERRORS

_FOLDS = 2
_MOST_ROWS_IN_A_FIT, _MOST_VALUES_IN_A_FIT = 100_000, 2**24
_MOST_ROWS_IN_A_GUESS = 20_000
_MOST_PRODUCTS = 2**32  # in phi^T phi, which each policy needs anew
_ACTION_WIDTH = 5
_VALUE_RIDGE, _RATIO_RIDGE = 10.0, 50.0  # in rows: the pull of a linear function toward a constant


def cross_fitting(logged: Episodes, row_width: int) -> list[tuple[Indices, Indices]]:
    """Each fold's own rows, and whole episodes of the others to fit on."""
    fold, most = logged.group % _FOLDS, min(_MOST_ROWS_IN_A_FIT, _MOST_VALUES_IN_A_FIT // row_width)
    return [(np.flatnonzero(fold == at), np.flatnonzero(fold != at)[:most]) for at in np.unique(fold)]


@dataclass(frozen=True)
class _States:
    """Some whole episodes, as one fold's network sees them."""

    rows: Indices
    features: Tensor  # [rows, F]
    queries: Tensor  # [rows, K, D]
    logged_actions: Tensor  # [rows, D]


class _Fold:
    def __init__(self, covariates: Covariates, own: Indices, others: Indices) -> None:
        self._logged, self._items = covariates.logged, covariates.items
        self._others = others if len(others) else own  # one group alone gets no verdict anyway
        self.network = Representation(covariates, others)
        some = self._others[:8192]
        self.basis = StateBasis(self.network, some) if self._logged.is_sequential else None
        self._action_components = Components.of(self.network.actions(self._items[some]), _ACTION_WIDTH)
        self.own = self.seen(own)

    def seen(self, rows: Indices, timeless: bool = False) -> _States:
        features, queries = [], []
        for piece in pieces(rows):
            inputs = self.network.covariates(piece, timeless)
            states = self.network.states(inputs)
            features.append(self.basis(inputs, states) if self.basis else torch.empty(len(piece), 0))
            queries.append(self.network.outcome_queries(states))
        return _States(rows, torch.cat(features), torch.cat(queries), self.network.actions(self._items[rows]))

    @cached_property
    def others(self) -> _States:
        width = self._phi(self.own.features[:1], self.own.logged_actions[:1], self.own.logged_actions[:1]).shape[1]
        return self.seen(self._others[: _MOST_PRODUCTS // width**2])

    def mean_actions(self, pi: ActionProbabilities, rows: Indices) -> Tensor:
        """[rows, D]: g(a), averaged over the policy's actions."""
        items = np.flatnonzero(pi.sum(0))
        vectors = self.network.actions(items).numpy()
        return torch.from_numpy(pi[rows][:, items] @ vectors).float()

    def rewards(self, states: _States, actions: Tensor) -> Tensor:
        return (states.queries * actions[:, None]).sum(2)

    def values(self, states: _States, actions: Tensor, chosen: Tensor, theta: Tensor) -> Tensor:
        """[rows, K], of `actions` under a policy whose mean actions are `chosen`."""
        rows = pieces(np.arange(len(actions)))
        later = [self._phi(states.features[at], actions[at], chosen[at]).double() @ theta for at in rows]
        return self.rewards(states, actions) + torch.cat(later)

    def theta(self, states: _States, pi: ActionProbabilities, counted: Mask | None = None) -> Tensor:
        """[width of phi, K], from the transitions that are `counted`."""
        chosen = self.mean_actions(pi, states.rows)
        next_reward = self.rewards(states, chosen).roll(-1, 0)
        discount = torch.from_numpy(self._logged.censored_discount[states.rows])[:, None].clone()
        discount[-1] = 0
        weight = self._logged.weight if counted is None else self._logged.weight * counted
        weights = torch.from_numpy(weight[states.rows]).float()

        def batch(at: Indices) -> tuple[FeatureBatch, Tensor]:
            after = np.minimum(at + 1, len(chosen) - 1)
            phi = self._phi(states.features[at], states.logged_actions[at], chosen[at])
            next_phi = self._phi(states.features[after], chosen[after], chosen[after]) * discount[at].float()
            return FeatureBatch(phi, next_phi, weights[at]), (discount[at] * next_reward[at]).float()

        return lstd(map(batch, pieces(np.arange(len(chosen)))), _VALUE_RIDGE)

    def policy_features(self, features: Tensor, chosen: Tensor) -> Tensor:
        """The leading functions of the state, times what the policy does there."""
        assert self.basis
        return _outer(features[:, : self.basis.leading], self._action_components(chosen)[:, 1:])

    def _phi(self, features: Tensor, actions: Tensor, chosen: Tensor) -> Tensor:
        return torch.cat(
            [_outer(features, self._action_components(actions)), self.policy_features(features, chosen)], 1
        )


def _outer(states: Tensor, actions: Tensor) -> Tensor:
    return (states[:, :, None] * actions[:, None]).flatten(1)


class LinearModel:
    def __init__(self, covariates: Covariates) -> None:
        self._covariates, self._logged = covariates, covariates.logged

    @cached_property
    def _folds(self) -> list[_Fold]:
        halves = cross_fitting(self._logged, self._covariates.layout.width)
        return [_Fold(self._covariates, own, others) for own, others in halves]

    def rewards(self, pi: ActionProbabilities) -> Predictions:
        q, v = np.empty((2, *self._logged.outcomes.shape))
        for fold in self._folds:
            own = fold.own
            q[own.rows] = fold.rewards(own, own.logged_actions).numpy()
            v[own.rows] = fold.rewards(own, fold.mean_actions(pi, own.rows)).numpy()
        return Predictions(q, v)

    def values(self, pi: ActionProbabilities) -> Predictions:
        """Not clipped: the doubly robust estimators need v to be exactly the policy's mean of q."""
        if not self._logged.is_sequential:
            return self.rewards(pi)
        q, v = np.empty((2, *self._logged.outcomes.shape))
        for fold in self._folds:
            own, theta = fold.own, fold.theta(fold.others, pi)
            chosen = fold.mean_actions(pi, own.rows)
            q[own.rows] = fold.values(own, own.logged_actions, chosen, theta).numpy()
            v[own.rows] = fold.values(own, chosen, chosen, theta).numpy()
        return Predictions(q, v)

    def marginal_fit(self, pi: ActionProbabilities, ratio: Floats, values: Predictions) -> MarginalFit:
        logged = self._logged
        mu = logged.cumulative_discount * ratio
        for fold in self._folds if logged.is_sequential else []:
            rows = fold.own.rows
            mu[rows] *= self._state_ratios(fold, pi, mu[rows], values.v[rows, 0])
        delta = logged.outcomes + logged.following(values.v) - values.q
        return MarginalFit(mu, values.v[logged.first], delta, is_approximate=logged.is_sequential)

    def _state_ratios(self, fold: _Fold, pi: ActionProbabilities, weights: Floats, v: Floats) -> Floats:
        """w(s) = 1 + psi(s) . beta: the ratio of the policy's visits to the logs'. `weights` are gamma^t rho_t."""
        logged, rows = self._logged, fold.own.rows
        chosen = fold.mean_actions(pi, rows)
        value = torch.from_numpy((v - v.mean()) / (v.std() or np.inf)).clamp(-4, 4)

        def psi(at: Indices) -> Tensor:
            features = fold.own.features[at]
            if fold.basis and not self._history_matters:
                features = fold.basis.without_history(features)
            return torch.cat([features, fold.policy_features(features, chosen[at]), value[at, None]], 1)

        flow = torch.from_numpy(logged.weight[rows] * weights)
        discount = torch.from_numpy(logged.censored_discount[rows])
        starting = torch.from_numpy(logged.weight[rows] * (logged.step[rows] == 0))

        def batch(at: Indices) -> tuple[FeatureBatch, Tensor]:
            with_next = psi(np.append(at, (at[-1] + 1) % len(rows)))
            return FeatureBatch(with_next[:-1], with_next[1:] * discount[at, None], flow[at]), starting[at]

        parts = list(pieces(np.arange(len(rows))))
        beta = minimax_weights(map(batch, parts), _RATIO_RIDGE)
        return 1 + torch.cat([psi(at) @ beta for at in parts]).numpy()

    @cached_property
    def _history_matters(self) -> bool:
        """Policies differ so much in their histories that balancing those costs most of the sample."""
        parts = [(fold, rows) for fold in self._folds for rows in pieces(fold.own.rows[:_MOST_ROWS_IN_A_FIT])]
        gains = np.concatenate([fold.network.gains_from_history(rows) for fold, rows in parts])
        tested = np.concatenate([rows for _, rows in parts])
        return z_score(self._logged.weight[tested] * gains, self._logged.group[tested]) > HISTORY_ERRORS

    def lift_beyond(self, pi: ActionProbabilities) -> float | None:
        """The lift by a model that knows no clock, less the lift by the one that does."""
        if not (self._logged.is_sequential and self._is_inside.any()):
            return None
        return self._value_beyond(pi) - self._logged_value_beyond

    @cached_property
    def _is_inside(self) -> Mask:
        """The rows whose next one would surely lie within the horizon."""
        logged = self._logged
        assert logged.horizon
        longest_gap = np.diff(logged.clock)[logged.step[1:] > 0].max(initial=1)
        return logged.clock + min(longest_gap, logged.horizon / 2) <= logged.horizon - 1

    @cached_property
    def _with_and_without_clock(self) -> tuple[_States, _States]:
        fold = self._folds[0]
        rows = fold.others.rows[:_MOST_ROWS_IN_A_GUESS]
        return fold.seen(rows), fold.seen(rows, timeless=True)

    @cached_property
    def _logged_value_beyond(self) -> float:
        return self._value_beyond(of_logged_actions(self._covariates.items, self._covariates.store.actions.count))

    def _value_beyond(self, pi: ActionProbabilities) -> float:
        fold, (timed, timeless) = self._folds[0], self._with_and_without_clock
        chosen = fold.mean_actions(pi, timed.rows)
        limited = fold.values(timed, chosen, chosen, fold.theta(timed, pi))
        unlimited = fold.values(timeless, chosen, chosen, fold.theta(timeless, pi, self._is_inside))
        starts = self._logged.step[timed.rows] == 0
        return float(weighted_mean((unlimited - limited)[starts, 0].numpy(), self._logged.weight[timed.rows][starts]))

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
