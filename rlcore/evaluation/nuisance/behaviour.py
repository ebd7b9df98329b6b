"""A model of the behaviour policy: the one that wrote the logs."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from rlcore.batch import State
from rlcore.data.store.action_space import compact
from rlcore.data.store.discounting import Discounting
from rlcore.data.store.transitions import Transitions
from rlcore.evaluation.arrays import Floats, Indices
from rlcore.evaluation.nuisance.lstd import cross_fitting
from rlcore.evaluation.nuisance.representation import HIDDEN, batched_mlp_for, descend, seeded
from rlcore.evaluation.sample.covariates import Covariates
from rlcore.evaluation.sample.probabilities import ActionProbabilities, by_item, probabilities_of
from rlcore.functional import masked_cross_entropy
from rlcore.networks.ensemble.readouts import members_for
from rlcore.networks.ensemble.shrinkage import Penalty

_PENALTY, _ITEM_PENALTY = 0.2, 0.1
_LEAST_PROPENSITY = 1e-4


class _Classifier(nn.Module):
    def __init__(self, covariates: Covariates, transitions: Transitions, rows: Indices) -> None:
        super().__init__()
        store, in_store = covariates.store, covariates.logged.rows[rows]
        with seeded():
            features = covariates(rows)
            self.mlps = batched_mlp_for(covariates, features, (True,))
            self.readout = members_for(store.codec.action_shape, 1, HIDDEN[-1], 1, centred=False)
            action = torch.from_numpy(store.action[in_store]).long()
            weight = torch.from_numpy(covariates.logged.weight[rows]).float()

            def loss(step: int, batch: Tensor) -> Tensor:
                state, allowed = transitions.states(torch.from_numpy(in_store[batch.numpy()]))
                logits = self(replace(compact(state), features=features[batch]))
                return (weight[batch] * masked_cross_entropy(logits, action[batch], allowed)).mean()

            descend(self, len(rows), loss, self._penalties)

    def forward(self, state: State) -> Tensor:
        return self.readout.every(self.mlps(state.features), state)[..., 0]

    def _penalties(self, strength: float) -> list[Penalty]:
        strengths = torch.full((1, 1, 1), strength)
        for_readout = self.readout.penalties(_PENALTY * strengths, _ITEM_PENALTY * strengths)
        return self.mlps.penalties(_PENALTY * strengths) + for_readout


class BehaviourModel:
    """Cross-fitted, and only when it is first asked."""

    def __init__(self, covariates: Covariates) -> None:
        self._covariates = covariates

    @cached_property
    def probabilities(self) -> ActionProbabilities:
        covariates, logged = self._covariates, self._covariates.logged
        transitions = Transitions(covariates.store, Discounting(1))
        fold = np.empty(len(logged), np.int64)
        classifiers: list[Callable[[State], Tensor]] = []
        for own, others in cross_fitting(logged, covariates.layout.width):
            fold[own] = len(classifiers)
            classifiers.append(_Classifier(covariates, transitions, others))

        def answer(rows: Indices, state: State, allowed: Tensor) -> Tensor:
            state = replace(compact(state), features=covariates(rows))
            logits = torch.stack([classifier(state) for classifier in classifiers])[fold[rows], np.arange(len(rows))]
            return logits.masked_fill(~allowed, -torch.inf).softmax(1).clamp(min=1e-12) * allowed

        return by_item(transitions, logged.rows, answer)

    @cached_property
    def propensities(self) -> Floats:
        """Of the logged actions."""
        items = self._covariates.items
        return np.maximum(probabilities_of(self.probabilities, np.arange(len(items)), items), _LEAST_PROPENSITY)
