"""Least-squares temporal difference learning (LSTD), and its transpose, which gives the marginal importance weights.

Both solve a linear system in the same matrix,

    A = sum_t weight_t phi_t (phi_t - next_phi_t)^T,

where `phi` is of the logged action, and `next_phi` of the policy's action in the next state. That is already multiplied
by the discount, and is 0 after a terminal row.
"""

from typing import NamedTuple

import torch
from torch import Tensor


class Moments(NamedTuple):
    """Sums over rows. They add up batch by batch, in float64, so that the features are never all in memory."""

    gram: Tensor  # [F, F]: sum weight phi phi^T
    matrix: Tensor  # [F, F]: A
    target: Tensor  # [F, K]: sum weight phi reward^T

    @classmethod
    def of(cls, phi: Tensor, next_phi: Tensor, weight: Tensor, reward: Tensor) -> "Moments":
        weighted = phi.T * weight
        return cls(*((weighted @ other).double() for other in (phi, phi - next_phi, reward)))

    def plus(self, other: "Moments") -> "Moments":
        return Moments(*map(torch.add, self, other))


def regularised_inverse(moments: Moments, ridge: Tensor, gram_ridge: Tensor) -> Tensor:
    """[F, F]: it stands in for the inverse of A, which is often nearly singular off-policy.

    Times b, it minimises the projected Bellman error plus a penalty (Farahmand et al., 2016), with G the Gram matrix:

        (A theta - b)^T (G + gram_ridge)^-1 (A theta - b) + ridge . theta^2
    """
    projected = torch.linalg.solve(moments.gram + gram_ridge.diag(), moments.matrix).T
    return torch.linalg.solve(projected @ moments.matrix + ridge.diag(), projected)


def lstd(inverse: Tensor, moments: Moments) -> Tensor:
    """theta [F, K], for which phi . theta is the value of the rewards (Bradtke and Barto, 1996).

    It solves A theta = sum_t weight_t phi_t reward_t.
    """
    return inverse @ moments.target


def minimax_weights(inverse: Tensor, imbalance: Tensor) -> Tensor:
    """beta [F], for which mu_t = base_t + phi_t . beta weights the rows as the policy would visit them.

    It solves the Bellman flow equation in the mean of every feature (minimax weight learning; Uehara, Huang and Jiang,
    2020). With phi_0 the features of an episode's first state under the policy,

        sum_t weight_t mu_t (phi_t - next_phi_t) = sum weight_0 phi_0

    `imbalance` is the right side less the left, at mu = base, so A^T beta = imbalance. Regularised, beta minimises
    |A^T beta - imbalance|^2 / ridge + beta^T (G + gram_ridge) beta: the imbalance, and the weights' variance.
    """
    return inverse.T @ imbalance
