"""Penalties on the weights of several MLPs at once. Autograd would take five times the operations.

A weight's first dimension counts MLPs, and `strengths` is [MLPs, 1, 1].
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

_RIDGE = 0.03  # the weight of squared norms, beside the lasso
# A weight this small counts as 0. Otherwise it would decay into subnormal floats, where a CPU is several times slower.
_NEGLIGIBLE = 1e-4
_WARM_UP = 0.4  # of the steps. At full strength from the start, a penalty kills an MLP before it finds the signal.
_USUAL_ROWS = 14_000  # where an MLP's penalty is in units of noise / sqrt(rows)


def lasso_strength(rows: float, share_done: float) -> float:
    """In units of the noise, for a fit on so many rows that has taken this share of its steps.

    A network's penalty grows as the square root of its output, so a strength that falls as rows^(-3/4) keeps the
    threshold for selecting an input at a fixed z-score.
    """
    return min(1.0, share_done / _WARM_UP) * _USUAL_ROWS**-0.5 * (rows / _USUAL_ROWS) ** -0.75


class Ridge(NamedTuple):
    """strength * 0.03 * |weight|^2"""

    weight: Tensor
    strengths: Tensor

    def value(self) -> Tensor:
        return _RIDGE * (self.strengths * self.weight.square()).sum()

    def add_gradient(self) -> None:
        _gradient_of(self.weight).addcmul_(F.softshrink(self.weight, _NEGLIGIBLE), self.strengths, value=2 * _RIDGE)


class GroupLasso(NamedTuple):
    """strength * the sum of the norms along `dim`, which drops whole groups (Yuan and Lin, 2006).

    Where an MLP `is_dense`, its groups `across` that dimension are merged into one. They are then all shrunk alike,
    as by a ridge penalty, and kept or dropped together.
    """

    weight: Tensor
    strengths: Tensor
    is_dense: Tensor
    dim: int = 1
    across: int = 2

    def _squared_norms(self, weight: Tensor) -> Tensor:
        squares = weight.square().sum(self.dim, keepdim=True)
        return torch.where(self.is_dense, squares.mean(self.across, keepdim=True), squares)

    def value(self) -> Tensor:
        return (self.strengths * self._squared_norms(self.weight).sqrt()).sum()

    def add_gradient(self) -> None:
        kept = F.softshrink(self.weight, _NEGLIGIBLE)
        norms = self._squared_norms(kept).add_(_NEGLIGIBLE**2).sqrt_()
        _gradient_of(self.weight).addcmul_(kept, self.strengths / norms)


Penalty = Ridge | GroupLasso


def _gradient_of(weight: Tensor) -> Tensor:
    if weight.grad is None:
        weight.grad = torch.zeros_like(weight)
    return weight.grad


def scale_gradient(weight: Tensor, factors: Tensor) -> None:
    """By one factor for each MLP, [MLPs, 1, 1]."""
    if weight.grad is not None:
        weight.grad.mul_(factors)
