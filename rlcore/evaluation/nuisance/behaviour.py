"""A model of the behaviour policy: the one that wrote the logs."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from rlcore.batch import State
from rlcore.data.store.action_space import compact
from rlcore.data.store.discounting import Discounting
from rlcore.data.store.transitions import Transitions
from rlcore.evaluation.arrays import Indices
from rlcore.evaluation.nuisance.cross_fitting import CrossFitting
from rlcore.evaluation.nuisance.representation import HIDDEN, batched_mlp_for, descend, seeded
from rlcore.evaluation.sample.covariates import Covariates
from rlcore.evaluation.sample.probabilities import ActionProbabilities, by_item
from rlcore.functional import masked_cross_entropy
from rlcore.networks.ensemble.readouts import members_for
from rlcore.networks.ensemble.shrinkage import Penalty

_PENALTY = 0.2


class BehaviourClassifier(nn.Module):
    def __init__(self, covariates: Covariates, rows: Indices) -> None:
        super().__init__()
        store, in_store = covariates.store, covariates.logged.rows[rows]
        transitions = Transitions(store, Discounting(1))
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
        strengths = torch.full((1, 1, 1), _PENALTY * strength)
        return self.mlps.penalties(strengths) + self.readout.penalties(strengths)


def behaviour_probabilities(fitting: CrossFitting) -> ActionProbabilities:
    covariates, folds = fitting.covariates, fitting.folds(BehaviourClassifier)
    fold_of_row = np.empty(len(covariates.logged), np.int64)
    for at, fold in enumerate(folds):
        fold_of_row[fold.own] = at

    def answer(rows: Indices, state: State, allowed: Tensor) -> Tensor:
        state = replace(compact(state), features=covariates(rows))
        logits = torch.stack([fold.model(state) for fold in folds])[fold_of_row[rows], np.arange(len(rows))]
        return logits.masked_fill(~allowed, -torch.inf).softmax(1).clamp(min=1e-12) * allowed

    return by_item(Transitions(covariates.store, Discounting(1)), covariates.logged.rows, answer)
