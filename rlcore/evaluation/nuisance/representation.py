"""A network that predicts what follows a decision. It does not depend on the policy, so one fit serves many."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from rlcore.batch import Layout
from rlcore.data.features.codec import Codec
from rlcore.evaluation.arrays import Floats, Indices, pieces
from rlcore.evaluation.sample.covariates import Covariates
from rlcore.functional.returns import reverse_scan
from rlcore.networks.ensemble.batched_mlp import BatchedMLP
from rlcore.networks.ensemble.shrinkage import Penalty, Ridge, lasso_strength
from rlcore.training.config import TrainerConfig
from rlcore.training.optimizers import OptimizerStep, configured_optimizer
from rlcore.training.randomness import seeded_by_step
from rlcore.training.scale import weighted_moments

HIDDEN, EMBEDDING = (32, 32), 8
_SHARP = (False, True)  # a smooth MLP, and one for thresholds
_PENALTY = 0.5
_MOST_ONE_HOT_ACTIONS, _ACTION_WIDTH = 12, 8
_BATCH, _FEWEST_STEPS, _MOST_STEPS, _STEPS_PER_SQRT_ROW = 256, 100, 500, 2.5
_ROUNDS, _LAMBDA = 4, 0.7  # of the returns that it learns: first the logged ones, then its own lambda-returns
_LEAST_NOISE = 0.03  # of a target's spread
seeded = partial(seeded_by_step, 0, -1, torch.device("cpu"))


def batched_mlp_for(covariates: Covariates, features: Tensor, sharp: tuple[bool, ...]) -> BatchedMLP:
    mlps = BatchedMLP(covariates.layout, sharp, HIDDEN, EMBEDDING)
    if len(features):
        mlps.place_bins(features[torch.randperm(len(features))[:2048]])
    mlps.ignore(covariates.id_columns)
    return mlps


def steps_for(rows: int) -> int:
    return int(np.clip(_STEPS_PER_SQRT_ROW * np.sqrt(rows), _FEWEST_STEPS, _MOST_STEPS)) if rows else 0


def descend(
    module: nn.Module, rows: int, loss: Callable[[int, Tensor], Tensor], penalties: Callable[[float], list[Penalty]]
) -> None:
    """Minimise `loss(step, batch)`, plus `penalties(strength)`."""
    config, steps = TrainerConfig(lr=0.02), steps_for(rows)
    parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
    descent = OptimizerStep(configured_optimizer(parameters, config), parameters, config)
    for step in range(steps):
        with torch.enable_grad():
            loss(step, torch.randint(rows, (min(rows, _BATCH),))).backward()
        with torch.no_grad():
            for penalty in penalties(lasso_strength(rows, step / steps)):
                penalty.add_gradient()
        descent.step(config.learning_rate(step, steps))
    module.requires_grad_(False)


class Representation(nn.Module):
    """Vectors f(s) and g(a), whose outer product predicts the outcomes, the discount and the return after the next row.

    As in the default learner, a lasso that scales with the noise drops the idle inputs. The first entry of g is 1.
    """

    def __init__(self, covariates: Covariates, rows: Indices) -> None:
        """It is fitted on these `rows`, which are whole episodes."""
        super().__init__()
        self._item_features, logged = covariates.store.actions.features, covariates.logged
        self._is_sequential = logged.is_sequential
        self._discount = torch.from_numpy(logged.censored_discount[rows]).float()
        self._weight = torch.from_numpy(logged.weight[rows]).float()
        self._outcomes = logged.outcomes.shape[1]
        observed = [logged.outcomes]
        if logged.is_sequential:
            observed += [logged.censored_discount, logged.following(logged.returns[:, 0])]
        fitted = rows if len(rows) else slice(None)
        targets = torch.from_numpy(np.column_stack(observed)[fitted])
        self._mean, self._spread = weighted_moments(targets, torch.from_numpy(logged.weight[fitted]))
        with seeded():
            features = covariates(rows)
            self.mlps = batched_mlp_for(covariates, features, _SHARP)
            self.item = self._item_vectors(covariates.store.codec)
            width = self.actions(covariates.items[:1]).shape[1]
            self.weight = nn.Parameter(0.03 * torch.randn(len(_SHARP), targets.shape[1] * width, HIDDEN[-1]))
            self.bias = nn.Parameter(torch.zeros(len(_SHARP), targets.shape[1] * width, 1))
            self._fit(features, covariates.items[rows], self._standardised(targets))

    def _item_vectors(self, codec: Codec) -> nn.Module:
        count = len(codec.labels)
        if 0 < count <= _MOST_ONE_HOT_ACTIONS:
            return nn.Embedding.from_pretrained(torch.eye(count) - 1 / count)
        if isinstance(codec.action_shape, Layout):
            return BatchedMLP(codec.action_shape, [False], [2 * _ACTION_WIDTH, _ACTION_WIDTH], EMBEDDING)
        return nn.Embedding.from_pretrained(0.2 * torch.randn(count, _ACTION_WIDTH), freeze=False)

    def actions(self, items: Indices) -> Tensor:
        """g(a), [items, D]"""
        features = self._item_features
        if isinstance(self.item, BatchedMLP) and features is not None:
            vectors = self.item(torch.from_numpy(features[items]))[0].T
        else:
            vectors = self.item(torch.from_numpy(items))
        return torch.cat([torch.ones(len(items), 1), vectors], 1)

    def states(self, inputs: Tensor) -> Tensor:
        """f(s), [rows, MLPs * H], from the rows' covariates."""
        return self.mlps(inputs).flatten(0, 1).T

    def outcome_queries(self, states: Tensor) -> Tensor:
        """[rows, K, D]: times g(a), they give the MLPs' mean prediction of each outcome."""
        hidden = states.T.unflatten(0, (len(_SHARP), -1))
        queries = self._queries(hidden).mean(0)[: self._outcomes].permute(2, 0, 1).double()
        queries *= self._spread[: self._outcomes, None]
        queries[:, :, 0] += self._mean[: self._outcomes]
        return queries

    def standardised_reward(self, reward: Tensor) -> Tensor:
        return ((reward - self._mean[0]) / self._spread[0]).nan_to_num(0, 0, 0).float()

    def gains_from_history(self, covariates: Covariates, rows: Indices) -> Floats:
        """For each row, by how much knowing the earlier rows lowers the squared errors of its outcomes and discount."""
        logged, inputs = covariates.logged, covariates(rows)
        observed = torch.from_numpy(np.column_stack([logged.outcomes[rows], logged.censored_discount[rows]]))
        targets = ((observed - self._mean[:-1]) / self._spread[:-1]).nan_to_num(0, 0, 0)

        def errors() -> Tensor:
            return (self._predict(inputs, covariates.items[rows]).mean(0)[:-1].T - targets).square().sum(1)

        knowing = errors()
        inputs[:, covariates.history_columns] = 0
        return (errors() - knowing).numpy()

    def _queries(self, hidden: Tensor) -> Tensor:
        """[MLPs, targets, D, rows]"""
        return torch.baddbmm(self.bias, self.weight, hidden).unflatten(1, (len(self._mean), -1))

    def _predict(self, features: Tensor, items: Indices) -> Tensor:
        """[MLPs, targets, rows], standardised."""
        return (self._queries(self.mlps(features)) * self.actions(items).T).sum(2)

    def _standardised(self, targets: Tensor) -> Tensor:
        return ((targets - self._mean) / self._spread).nan_to_num(0, 0, 0).float()

    def _fit(self, features: Tensor, items: Indices, targets: Tensor) -> None:
        noise = torch.ones(targets.shape[1])
        steps_in_a_round = -(-steps_for(len(features)) // _ROUNDS)

        def loss(step: int, batch: Tensor) -> Tensor:
            if step and step % steps_in_a_round == 0 and self._is_sequential:
                targets[:, -1] = self._lambda_returns(features, items)
            squares = (self._predict(features[batch], items[batch.numpy()]) - targets[batch].T).square()
            errors = (self._weight[batch] * squares).mean(2)
            noise.lerp_(errors.detach().mean(0), 0.1)
            return (errors / (noise.sqrt() + _LEAST_NOISE)).sum()  # as in the square-root lasso

        def penalties(strength: float) -> list[Penalty]:
            strengths = torch.full((len(_SHARP), 1, 1), _PENALTY * strength)
            return [*self.mlps.penalties(strengths), Ridge(self.weight, strengths)]

        descend(self, len(features), loss, penalties)

    @torch.no_grad()
    def _lambda_returns(self, features: Tensor, items: Indices) -> Tensor:
        """Of the predicted rewards. Without their noise, what an action does to the next state stands out."""
        parts = [self._predict(features[piece], items[piece]).mean(0).T for piece in pieces(np.arange(len(items)))]
        predicted = torch.cat(parts) * self._spread + self._mean
        onward = self._discount * (predicted[:, 0] + (1 - _LAMBDA) * predicted[:, -1]).roll(-1)
        returns = reverse_scan(onward, _LAMBDA * self._discount.double())
        return ((returns - self._mean[-1]) / self._spread[-1]).nan_to_num(0, 0, 0).float()
