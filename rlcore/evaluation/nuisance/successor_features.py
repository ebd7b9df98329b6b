"""Functions of a state that tell what a policy will go on to choose, and for how long.

A network learns, by TD on the rows where the logs acted as the policy would, each action's later probability under a
few discounts. Its outputs and hidden layer, ramps along the features that it relies on, and products of two such
features make the basis. Without the products, customers of one kind would seem to stay as long as those of another.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot

from rlcore.batch import Layout
from rlcore.evaluation.arrays import Floats, Indices, pieces
from rlcore.evaluation.nuisance.basis import Components, knots_of, ramps_of
from rlcore.evaluation.nuisance.representation import EMBEDDING, HIDDEN, descend, seeded
from rlcore.evaluation.sample.covariates import Covariates
from rlcore.evaluation.sample.probabilities import ActionProbabilities
from rlcore.networks.ensemble.batched_mlp import BatchedMLP
from rlcore.networks.ensemble.shrinkage import Penalty

_DISCOUNTS = (0.0, 0.7, 0.95)
_MOST_ACTIONS = 6  # the likeliest
_LOSS_SCALE, _PENALTY = 20.0, 0.1
_COMPONENTS, _LEADING, _RAMPED, _RAMPS, _MOST_LABELS = 16, 4, 5, 8, 40
_COARSE_RAMPS, _MOST_PRODUCTS, _ROWS_FOR_A_PRODUCT = 4, 200, 50
_SAMPLE = 8192
_ALIKE = 0.03  # of their choices, at most, differ between two policies that share a basis


@dataclass(frozen=True)
class Basis:
    """psi[rows], of which only the `stored` part is kept for every row."""

    stored: Tensor  # [rows, F]: 1, and then centred functions
    factors: Tensor
    pairs: Tensor  # [2, products], of the factors

    def __getitem__(self, rows: Indices) -> Tensor:
        factors = self.factors[rows]
        return torch.cat([self.stored[rows], 2 * factors[:, self.pairs[0]] * factors[:, self.pairs[1]]], 1)

    @property
    def width(self) -> int:
        return self.stored.shape[1] + self.pairs.shape[1]


class SuccessorFeatures:
    """`weights` are each row's, times its importance ratio; 0 where nothing is known of what follows."""

    def __init__(self, covariates: Covariates, pi: ActionProbabilities, weights: Floats) -> None:
        self._covariates, self._pi = covariates, pi
        self._actions = np.argsort(-pi.sum(0), kind="stable")[:_MOST_ACTIONS]
        self._choices = self._dense(pi)
        self._most_products = min(_MOST_PRODUCTS, np.count_nonzero(weights) // _ROWS_FOR_A_PRODUCT)
        self._first = covariates.feature_numbers.start  # the clock and the history come before, and are left out
        numbers = len(self._actions) + covariates.layout.numbers - self._first
        with seeded():
            self._sample = torch.randperm(len(weights))[:_SAMPLE].numpy()
            self._mlps = BatchedMLP(Layout(numbers, covariates.layout.vocabularies), (True,), HIDDEN, EMBEDDING)
            self._mlps.place_ramps(self._inputs(self._sample))
            self._mlps.ignore([column + len(self._actions) - self._first for column in covariates.id_columns])
            self._head = nn.Linear(HIDDEN[-1], len(_DISCOUNTS) * len(self._actions))
            self._fit(weights)

    def suits(self, pi: ActionProbabilities) -> bool:
        return bool(abs(pi - self._pi).sum() / 2 < _ALIKE * pi.shape[0])

    def __call__(self, pi: ActionProbabilities) -> Basis:
        """Some of its functions are times what `pi` does in the state."""
        choices, (features, leading, factors) = self._dense(pi), self._features
        policy_features = (choices[:, 1:, None] * leading[:, None]).flatten(1)
        stored = torch.cat([torch.ones(len(choices), 1), _standardised(choices), features, policy_features], 1)
        stored[:, 1:] -= stored[:, 1:].mean(0)
        return Basis(stored, factors, self._pairs)

    def _dense(self, pi: ActionProbabilities) -> Tensor:
        return torch.from_numpy(pi[:, self._actions].toarray()).float()

    def _inputs(self, rows: Indices) -> Tensor:
        return torch.cat([2 * self._choices[rows], self._covariates(rows)[:, self._first :]], 1)

    def _hidden(self, inputs: Tensor) -> Tensor:
        return self._mlps(inputs)[0].T

    def _fit(self, weights: Floats) -> None:
        rows, logged = np.flatnonzero(weights), self._covariates.logged
        weight = torch.from_numpy(weights * len(rows) / (weights.sum() or 1)).float()[:, None]
        survival = torch.from_numpy(logged.survival).float()[:, None]
        discount = torch.tensor(_DISCOUNTS).repeat_interleave(len(self._actions))

        def loss(step: int, batch: Tensor) -> Tensor:
            here = rows[batch.numpy()]
            after = (here + 1) % len(logged)
            now, later = self._head(self._hidden(self._inputs(np.append(here, after)))).chunk(2)
            chosen = self._choices[after].repeat(1, len(_DISCOUNTS))
            target = survival[here] * ((1 - discount) * chosen + discount * later.detach().clamp(0, 1))
            return _LOSS_SCALE * (weight[here] * (now - target).square()).mean()

        def penalties(strength: float) -> list[Penalty]:
            return self._mlps.penalties(torch.full((1, 1, 1), _PENALTY * strength))

        descend(nn.ModuleList([self._mlps, self._head]), len(rows), loss, penalties)

    @cached_property
    def _features(self) -> tuple[Tensor, Tensor, Tensor]:
        """Those that do not change with the policy, the leading few, and the factors of the products."""
        sample, actions, numbers = self._inputs(self._sample), len(self._actions), self._mlps.numbers
        components = Components.of(self._hidden(sample), _COMPONENTS)
        ramped = actions + self._mlps.input_norms()[actions:].argsort(descending=True)[:_RAMPED]
        knots, coarse_knots = (knots_of(sample[:, ramped], count) for count in (_RAMPS, _COARSE_RAMPS))
        counts = np.array(self._covariates.layout.vocabularies, int)
        smallest = np.argsort(counts, kind="stable")
        labelled = smallest[np.cumsum(counts[smallest]) <= _MOST_LABELS]

        def parts(rows: Indices) -> list[Tensor]:
            inputs = self._inputs(rows)
            hidden = self._hidden(inputs)
            principal = components(hidden)[:, 1:]
            labels = [one_hot(inputs[:, numbers + at].long(), counts[at]) for at in labelled]
            return [
                torch.cat([self._head(hidden), principal, ramps_of(inputs[:, ramped], knots), *labels], 1),
                torch.cat([principal[:, :_LEADING], inputs[:, ramped]], 1),
                torch.cat([ramps_of(inputs[:, ramped], coarse_knots), *labels], 1),
            ]

        # Filled in place, since these are the largest arrays of a verdict.
        features, leading, factors = (torch.empty(len(self._choices), part.shape[1]) for part in parts(np.arange(1)))
        for piece in pieces(np.arange(len(self._choices))):
            features[piece], leading[piece], factors[piece] = parts(piece)
        learned = self._head.out_features + components(self._hidden(sample[:1])).shape[1] - 1
        features[:, :learned] = _standardised(features[:, :learned])
        return features, _standardised(leading), factors.sub_(factors.mean(0))

    @cached_property
    def _pairs(self) -> Tensor:
        """Of the distinct factors that say most about the network's outputs."""
        factors = self._features[2][self._sample]
        distinct = torch.from_numpy(np.unique(factors.numpy(), axis=1, return_index=True)[1])
        outputs = _standardised(self._head(self._hidden(self._inputs(self._sample))))
        relevance = (outputs.T @ _standardised(factors)).norm(dim=0)
        pairs = torch.combinations(distinct).T
        return pairs[:, relevance[pairs].prod(0).argsort(descending=True, stable=True)[: self._most_products]]


def _standardised(columns: Tensor) -> Tensor:
    centred = columns - columns.mean(0)
    return centred / (centred.square().mean(0).sqrt() + 1e-3)
