"""The functions of a state in which a policy's values and visits are taken to be linear."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from rlcore.evaluation.arrays import Indices
from rlcore.evaluation.nuisance.representation import Representation
from rlcore.evaluation.sample.covariates import Covariates
from rlcore.networks.ensemble.piecewise_linear import PiecewiseLinear

_LEADING, _COMPONENTS = 3, 12
_BINNED, _BINS = 4, 4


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
    """1, the clock, moving averages of the past, the network's components, and a few features, piecewise-linearly.

    The network learns from noisy rewards, so it is smooth where a policy's visits are not; the last make up for that.
    The first `clock_columns` functions do not depend on the state, and the first `leading` ones matter most.
    """

    def __init__(self, network: Representation, covariates: Covariates, rows: Indices, with_history: bool) -> None:
        self._network, self._covariates = network, covariates
        first = covariates.history_columns.start
        self._averages = slice(first, covariates.summaries.shape[1] if with_history else first)
        inputs = covariates(rows, with_clock=False)
        self._components = Components.of(network.states(inputs), _COMPONENTS)
        self.clock_columns = 1 + self._clock(rows).shape[1]
        self.leading = self.clock_columns + inputs[:, self._averages].shape[1] + _LEADING

        numbers = covariates.feature_numbers
        relied_on = network.mlps.input_norms()[numbers].argsort(descending=True)[:_BINNED]
        self._binned = numbers.start + relied_on
        self._encoding = PiecewiseLinear.fit(inputs[:, self._binned].T, _BINS)
        self._mean_encoding = self._encoded(inputs).mean(0)

    def __call__(self, rows: Indices, stationary: bool) -> Tensor:
        """[rows, F]. The network is never shown the clock here, since its horizon need not be that of these rows."""
        inputs = self._covariates.stationary(rows) if stationary else self._covariates(rows, with_clock=False)
        constant, components = self._components(self._network.states(inputs)).tensor_split([1], 1)
        summaries = 0.5 * torch.cat([self._clock(rows) * (not stationary), inputs[:, self._averages]], 1)
        return torch.cat([constant, summaries, components, self._encoded(inputs) - self._mean_encoding], 1)

    def _clock(self, rows: Indices) -> Tensor:
        covariates = self._covariates
        return torch.from_numpy(np.hstack([covariates.summaries[rows, :1], covariates.time_left[rows]]))

    def _encoded(self, inputs: Tensor) -> Tensor:
        return self._encoding(inputs[:, self._binned].T).T / 2
