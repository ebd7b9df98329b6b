"""The functions of a state in which a policy's values and visits are taken to be linear."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from rlcore.evaluation.arrays import Indices
from rlcore.evaluation.nuisance.representation import Representation

_LEADING, _COMPONENTS = 3, 12
_RAMPED_BY_WEIGHT, _RAMPED_BY_MOVEMENT, _RAMPS = 4, 2, 4
_NARROWEST_RAMP = 0.05  # standard deviations


@dataclass(frozen=True)
class Components:
    """An affine map onto 1 and some principal components, largest first, with a variance of 1 each on average."""

    mean: Tensor
    axes: Tensor

    @classmethod
    def of(cls, vectors: Tensor, most: int) -> Self:
        mean = vectors.mean(0)
        variances, axes = torch.linalg.eigh((vectors - mean).double().T.cov(correction=0).view(len(mean), -1))
        kept = (variances > 1e-7 * variances[-1] + 1e-10).nonzero()[-most:, 0].flip(0)
        # Half whitened: small components may matter, but are the likelier to be noise.
        scales = variances[kept] ** -0.25 / variances[kept].sqrt().mean().sqrt()
        return cls(mean, (axes[:, kept] * scales).float())

    def __call__(self, vectors: Tensor) -> Tensor:
        return torch.cat([torch.ones(len(vectors), 1), (vectors - self.mean) @ self.axes], 1)


class StateBasis:
    """1, the clock, the fading means of the past, the network's components, and ramps along a few features.

    The network learns from noisy rewards, so it is smooth where a policy's visits are not; the ramps make up for that.
    The first `leading` functions are the few that matter most.
    """

    def __init__(self, network: Representation, rows: Indices) -> None:
        covariates = self._covariates = network.covariates
        inputs = covariates(rows)
        self._components = Components.of(network.states(inputs), _COMPONENTS)
        self.leading = covariates.summaries.shape[1] + 1 + min(_LEADING, self._components.axes.shape[1])

        numbers = covariates.feature_numbers
        relied_on = network.mlps.input_norms()[numbers].argsort(descending=True)[:_RAMPED_BY_WEIGHT]
        moved = _movement(inputs[:, numbers], covariates.last_actions(rows)).argsort(descending=True)
        self._ramped = numbers.start + torch.cat([relied_on, moved[:_RAMPED_BY_MOVEMENT]]).unique()
        self._knots = knots_of(inputs[:, self._ramped], _RAMPS)
        self._mean_ramps = self._ramps(inputs).mean(0)

    def __call__(self, inputs: Tensor, states: Tensor) -> Tensor:
        """[rows, F], from the rows' covariates and the network's f(s)."""
        components, summaries = self._components(states), 0.5 * inputs[:, : self._covariates.summaries.shape[1]]
        return torch.cat([components[:, :1], summaries, components[:, 1:], self._ramps(inputs) - self._mean_ramps], 1)

    def without_history(self, features: Tensor) -> Tensor:
        fading_means = 1 + torch.arange(self._covariates.history_columns.start, self._covariates.summaries.shape[1])
        return features.index_fill(1, fading_means, 0)

    def _ramps(self, inputs: Tensor) -> Tensor:
        return ramps_of(inputs[:, self._ramped], self._knots)


def ramps_of(columns: Tensor, knots: Tensor) -> Tensor:
    """[rows, columns * ramps]: each rises from 0 to 1 between two knots."""
    above = columns[:, :, None] - knots[:, :-1]
    return (above / knots.diff().clamp(min=_NARROWEST_RAMP)).clamp(0, 1).flatten(1)


def _movement(numbers: Tensor, last_actions: np.ndarray) -> Tensor:
    """For each column, how much of its change from row to row the earlier row's action explains."""
    changes = numbers.diff(dim=0)
    scaled = (changes / changes.square().mean(0).sqrt()).nan_to_num(0, 0, 0)
    return (torch.from_numpy(last_actions[1:]).T @ scaled).square().sum(0)


def knots_of(columns: Tensor, ramps: int) -> Tensor:
    """[columns, ramps + 1]: halfway between equal shares of the rows and of the distinct values."""
    levels = torch.linspace(0.02, 0.98, ramps + 1)
    knots = [(column.quantile(levels) + column.unique().quantile(levels)) / 2 for column in columns.T]
    return torch.stack(knots) if knots else torch.empty(0, ramps + 1)
