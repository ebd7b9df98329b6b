"""One fold's features phi(s, a), and the linear system that is solved in them for each policy.

    Q(s, a) = r(s, a) + phi(s, a) . theta                     by LSTD
    mu_t = gamma^t rho_t + phi(s_t, a_t) . beta               by minimax weight learning

The reward r is the network's own, so LSTD learns the value of the next state's predicted reward. phi has three parts:
the state's basis times the principal components of the action embedding g(a); the policy's predicted reward, and its
mean embedding times the leading basis functions; and the functions of the state times the time that is left.
"""

from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlcore.evaluation.arrays import Floats, Indices, pieces
from rlcore.evaluation.nuisance.basis import Components, StateBasis
from rlcore.evaluation.nuisance.cross_fitting import Fold
from rlcore.evaluation.nuisance.least_squares import Moments, lstd, minimax_weights, regularised_inverse
from rlcore.evaluation.nuisance.representation import Representation
from rlcore.evaluation.sample.covariates import Covariates
from rlcore.evaluation.sample.episodes import Episodes
from rlcore.evaluation.sample.probabilities import ActionProbabilities

# Limits on time and memory.
_ROWS_FOR_THE_BASIS, _ACTION_WIDTH = 8192, 5
_MOST_PRODUCTS = 2**33  # in phi^T phi; past it, A is taken from a subsample
# Tuned on benchmarks/calibration, in rows. Ten times the first biases the long-horizon worlds' estimates toward 0.
_RIDGE, _GRAM_RIDGE = 0.3, 100.0
_INTERCEPT_PENALTY = 1e-4  # of either, for the constant and the clock, so that the rewards' level is never shrunk


@dataclass(frozen=True)
class States:
    """Some whole episodes, as one fold's network sees them."""

    rows: Indices
    features: Tensor  # [rows, F]: the basis
    time_left: Tensor  # [rows, 1], centred; [rows, 0] where episodes have no limit
    queries: Tensor  # [rows, K, D]
    logged_actions: Tensor  # [rows, D]

    def rewards(self, actions: Tensor) -> Floats:
        """[rows, K], from the actions' vectors g(a) [rows, D]."""
        return (self.queries * actions[:, None]).sum(2).numpy()


class Solution(NamedTuple):
    q: Floats  # [rows, K]: phi . theta at the logged action, which is what comes after the row's own reward
    v: Floats  # [rows, K]: the mean of that over the policy's actions
    mu: Floats  # [rows]


class LinearFold:
    def __init__(self, covariates: Covariates, fold: Fold[Representation], with_history: bool) -> None:
        self._covariates, self.network = covariates, fold.model
        some = fold.own[:_ROWS_FOR_THE_BASIS]
        self._basis = StateBasis(fold.model, covariates, some, with_history) if covariates.logged.step.any() else None
        self._action_components = Components.of(self.network.actions(covariates.items[some]), _ACTION_WIDTH)
        self.own = self.states(fold.own)

    def states(self, rows: Indices, stationary: bool = False) -> States:
        """With `stationary`, every row is taken to lie in the middle of a long episode."""
        features, queries = [], []
        for piece in pieces(rows):
            features.append(self._basis(piece, stationary) if self._basis else torch.empty(len(piece), 0))
            inputs = self._covariates.stationary(piece) if stationary else self._covariates(piece)
            queries.append(self.network.outcome_queries(self.network.states(inputs)))
        time_left = torch.from_numpy(self._covariates.time_left[rows, : 0 if stationary else 1])
        actions = self.network.actions(self._covariates.items[rows])
        return States(rows, torch.cat(features), time_left, torch.cat(queries), actions)

    def mean_actions(self, pi: ActionProbabilities, rows: Indices) -> Tensor:
        """[rows, D]: g(a), averaged over the policy's actions."""
        items = np.flatnonzero(pi.sum(0))
        return torch.from_numpy(pi[rows][:, items] @ self.network.actions(items).numpy()).float()

    def solve(self, logged: Episodes, states: States, chosen: Tensor, ratio: Floats, rewards: Floats) -> Solution:
        """The values of a policy whose `mean_actions` are `chosen`, and which earns `rewards` [rows, K] in the states.

        The discounts and sample weights are those of `logged`, and `ratio` is each row's importance ratio.
        """
        assert self._basis
        rows, parts, leading = states.rows, list(pieces(np.arange(len(states.rows)))), self._basis.leading
        earned = self.network.standardised_reward(torch.from_numpy(states.rewards(chosen)[:, :1]))
        discount, weight = _tensor(logged.censored_discount[rows, None]), _tensor(logged.weight[rows])
        unseen = _tensor(logged.unseen[rows, None])  # where the next row is censored, the row's own value stands in
        discount[-1] = 0  # in case these rows stop within an episode

        def phi(at: Indices, actions: Tensor) -> Tensor:
            features, choices = states.features[at], self._action_components(chosen[at])[:, 1:]
            of_policy = torch.cat([earned[at], _outer(features[:, :leading], choices)], 1)
            with_time = _outer(torch.cat([features, of_policy], 1), states.time_left[at])
            return torch.cat([_outer(self._action_components(actions[at]), features), of_policy, with_time], 1)

        base = logged.cumulative_discount[rows] * ratio
        outflow = weight * _tensor(base)
        inflow = torch.where(torch.from_numpy(logged.step[rows] == 0), weight, (outflow * discount[:, 0]).roll(1))
        outflow *= 1 - unseen[:, 0]
        by_part = (inflow[at] @ phi(at, chosen) - outflow[at] @ phi(at, states.logged_actions) for at in parts)
        imbalance = torch.stack(list(by_part)).double().sum(0)

        some = parts[:: 1 + len(rows) * len(imbalance) ** 2 // _MOST_PRODUCTS]
        subsample_weight = weight * len(rows) / sum(map(len, some))

        def moments_of(at: Indices) -> Moments:
            after = np.minimum(at + 1, len(rows) - 1)
            own = phi(at, states.logged_actions)
            next_phi = discount[at] * phi(after, chosen) + unseen[at] * own
            return Moments.of(own, next_phi, subsample_weight[at], discount[at] * _tensor(rewards[after]))

        def times_phi(actions: Tensor, coefficients: Tensor) -> Floats:
            return torch.cat([phi(at, actions).double() @ coefficients for at in parts]).numpy()

        moments, penalised = reduce(Moments.plus, map(moments_of, some)), torch.ones_like(imbalance)
        penalised[: self._basis.clock_columns] = _INTERCEPT_PENALTY
        inverse = regularised_inverse(moments, _RIDGE * penalised, _GRAM_RIDGE * penalised)
        theta, beta = lstd(inverse, moments), minimax_weights(inverse, imbalance)
        at_logged = times_phi(states.logged_actions, torch.column_stack([theta, beta]))
        return Solution(at_logged[:, :-1], times_phi(chosen, theta), base + at_logged[:, -1])


def _tensor(values: Floats) -> Tensor:
    return torch.from_numpy(values).float()


def _outer(first: Tensor, second: Tensor) -> Tensor:
    return (first[:, :, None] * second[:, None]).flatten(1)
