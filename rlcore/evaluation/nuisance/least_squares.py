"""Least-squares temporal difference learning (LSTD), and its transpose, which gives the marginal importance weights.

Both solve a linear system in the same matrix,

    A = sum_t weight_t phi_t (phi_t - next_phi_t)^T,

where `next_phi` is already multiplied by the discount, and is 0 after a terminal row. The first feature must be the
constant 1. Rows come in batches, so that no matrix of all their features is ever built.
"""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor


class FeatureBatch(NamedTuple):
    phi: Tensor  # [rows, F]
    next_phi: Tensor  # [rows, F], discounted
    weight: Tensor  # [rows]


class Moments(NamedTuple):
    """A = gram - cross. Each is float64."""

    gram: Tensor  # [F, F]: sum weight phi phi^T
    cross: Tensor  # [F, F]: sum weight phi next_phi^T

    @classmethod
    def zero(cls, features: int = 1) -> "Moments":
        """The default broadcasts to any number of features, once a batch is included."""
        return cls(*torch.zeros(2, features, features, dtype=torch.float64))

    def including(self, batch: FeatureBatch) -> "Moments":
        weighted = batch.phi.T * batch.weight
        return Moments(self.gram + weighted @ batch.phi, self.cross + weighted @ batch.next_phi)

    def stable_ridge(self, least: float, largest_eigenvalue: float = 1.0) -> Tensor:
        """[F, F]: a ridge penalty in rows, of which the constant feature gets next to none at first.

        Off-policy, the fixed point of the projected Bellman operator need not be stable. So the ridge grows from
        `least` until the operator's eigenvalues are all smaller in size than `largest_eigenvalue`. Thirty rounds take
        it far past any number of rows.
        """
        ridge = torch.full((len(self.gram),), least, dtype=torch.float64)
        ridge[0] = 1e-6 * (self.gram[0, 0] + 1)
        for _ in range(30):
            operator = torch.linalg.solve(self.gram + ridge.diag(), self.cross)
            if torch.linalg.eigvals(operator).abs().max() < largest_eigenvalue:
                break
            ridge *= 4
        return ridge.diag()


def lstd(batches: Iterable[tuple[FeatureBatch, Tensor]], ridge: float) -> Tensor:
    """theta [F, K], for which phi . theta is the value of each batch's rewards [rows, K] (Bradtke and Barto, 1996).

    It solves (A + ridge) theta = sum_t weight_t phi_t reward_t.
    """
    moments, target = Moments.zero(), torch.zeros((), dtype=torch.float64)
    for batch, reward in batches:
        moments = moments.including(batch)
        target = target + ((batch.phi.T * batch.weight) @ reward).double()
    return torch.linalg.solve(moments.gram - moments.cross + moments.stable_ridge(ridge), target)


def minimax_weights(batches: Iterable[tuple[FeatureBatch, Tensor]], ridge: float) -> Tensor:
    """beta [F], for which w_t = 1 + phi_t . beta corrects the rows' weights to the policy's own visits.

    Each batch comes with `start` [rows], the weight of a row that begins an episode and otherwise 0. What flows into a
    state must flow out of it, in the mean of every feature (minimax weight learning; Uehara, Huang and Jiang, 2020):

        sum_t weight_t w_t (phi_t - next_phi_t) = sum_t start_t phi_t

    The left side is A^T (e + beta), where e picks the constant feature. The ridge pulls w toward 1.
    """
    moments, inflow = Moments.zero(), torch.zeros((), dtype=torch.float64)
    for batch, start in batches:
        moments = moments.including(batch)
        inflow = inflow + (start @ batch.phi).double()
    matrix = moments.gram - moments.cross
    return torch.linalg.solve((matrix + moments.stable_ridge(ridge)).T, inflow - matrix[0])
