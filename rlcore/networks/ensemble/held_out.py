"""The objective on held-out rows, expanded to second order in the ensemble's shares.

Gradients come from autograd, at whichever outputs the hooks use. The curvature at each output is a secant of that
gradient, over a step of random sign (Hutchinson's estimator of a diagonal). Unlike a second derivative, a secant
gives a loss with a kink its expected curvature. It only sets how strongly the members are regularised, and how far a
refit moves their shares.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rlcore.batch import Batch
from rlcore.networks.ensemble.config import most_penalised
from rlcore.networks.ensemble.network import MixedNetwork, Mixing
from rlcore.networks.ensemble.stacking import Floats
from rlcore.networks.regularizer import TrainingContext


@dataclass(frozen=True)
class Expansion:
    """Of the objective summed over the rows. After the M members comes one advantage that ignores the state."""

    shares: Floats  # [M], around which it was expanded
    advantages: int  # how many of the members are advantages
    gradient: Floats  # [M + 1]
    hessian: Floats  # [M + 1, M + 1]
    gradient_covariance: Floats  # [M + 1, M + 1]
    # For one row, with respect to the network's outputs.
    gradient_size: float  # the mean absolute value
    gradient_noise: float  # the root mean square
    curvature: float
    log_noise: Tensor  # [rows], as the network predicts it
    weight: Tensor  # [rows], the batches' own

    @property
    def is_informative(self) -> bool:
        """False where the loss ignores the network, or has diverged."""
        return self.gradient_noise > 0 and bool(np.isfinite(self.gradient_covariance + self.hessian).all())

    def by_shares(self) -> tuple[Floats, Floats]:
        """The gradient [M] and the Hessian [M, M]."""
        return self.gradient[:-1], self.hessian[:-1, :-1]

    def evidence_for_personalising(self, shares: Floats) -> float:
        """The z-score by which the loss at these `shares` is below that of one advantage for every state."""
        now, personal = np.append(self.shares, 0), np.append(shares, 0)
        impersonal = np.concatenate([np.zeros(self.advantages), shares[self.advantages :], [1]])
        change = impersonal - personal
        slope = self.gradient + self.hessian @ (personal - now)
        gain = change @ slope + change @ self.hessian @ change / 2
        variance = change @ self.gradient_covariance @ change
        return float(gain / np.sqrt(variance)) if variance > 0 else 0.0


def expand_objective(
    network: MixedNetwork, context: TrainingContext, batches: Sequence[Batch], step: float
) -> Expansion:
    """`step` is that of the secant, in units of the returns' spread."""
    shares, advantages = network.shares, network.counts[0]
    gradient, (hessian, covariance) = np.zeros(len(shares) + 1), np.zeros((2, len(shares) + 1, len(shares) + 1))
    totals, log_noise, weight = np.zeros(3), [], []
    for batch in batches:
        with context.held_out() as objective:
            by_shares, here = _gradients(network, objective, batch, 0.0)
            _, moved = _gradients(network, objective, batch, step)
            gradient += _floats(by_shares)
            # A hook whose calls depend on the outputs may make others the second time. Those say nothing.
            for (deviations, slope), (_, moved_slope) in zip(here, moved, strict=False):
                if slope.shape != moved_slope.shape:
                    break
                curvature = (moved_slope - slope) * _signs(slope) / step
                hessian += _floats(deviations * curvature.relu() @ deviations.T)
                covariance += _floats(deviations * slope.square() @ deviations.T)
                totals += _floats(torch.stack([slope.abs().sum(), slope.square().sum(), curvature.sum()]))
            log_noise.append(network.log_noise(batch.state))
        weight.append(batch.weight)
    size, square, curvature_in_a_row = totals / sum(map(len, weight))
    return Expansion(
        _floats(shares),
        advantages,
        gradient,
        hessian,
        covariance,
        gradient_size=size,
        gradient_noise=np.sqrt(square),
        curvature=curvature_in_a_row,
        log_noise=torch.cat(log_noise),
        weight=torch.cat(weight),
    )


def _gradients(
    network: MixedNetwork, objective: Callable[[Batch], Tensor], batch: Batch, step: float
) -> tuple[Tensor, list[tuple[Tensor, Tensor]]]:
    """Of the rows' summed objective, once every output of the mix is moved by `step` in a random direction.

    Returns that with respect to the shares [M + 1]; and for each use of the mix, its deviations and that with respect
    to its outputs.
    """
    change = torch.zeros(len(network.shares) + 1, device=batch.reward.device, requires_grad=True)
    used: dict[int, tuple[Mixing, Tensor, Tensor]] = {}

    def moved(mixing: Mixing) -> Tensor:
        if id(mixing.members) not in used:
            offset = (step * _signs(mixing.mixed)).requires_grad_()
            used[id(mixing.members)] = mixing, _deviations(network, mixing), offset
        _, deviations, offset = used[id(mixing.members)]
        return mixing.mixed + change @ deviations + offset

    network.mixing_hook = moved
    try:
        with torch.enable_grad():
            total = objective(batch) * len(batch)
    finally:
        network.mixing_hook = None
    if not (used and total.requires_grad):
        return change.detach(), []
    _, deviations, offsets = zip(*used.values(), strict=True)
    by_shares, *slopes = torch.autograd.grad(total, [change, *offsets], materialize_grads=True)
    return by_shares, [(deviation.detach(), slope) for deviation, slope in zip(deviations, slopes, strict=True)]


def _signs(like: Tensor) -> Tensor:
    """Random, and the same on every call."""
    bits = torch.randint(2, like.shape, generator=torch.Generator().manual_seed(0))
    return (2.0 * bits - 1).to(like.device)


def _deviations(network: MixedNetwork, mixing: Mixing) -> Tensor:
    """[M + 1, outputs]: each member's output less the mix of its own kind, which keeps float32 sums accurate."""
    advantages, values = mixing.members.split(network.counts[:2])
    impersonal = network.average_advantages(mixing.state, mixing.action)[most_penalised(network.config.advantages)]
    advantage, value = network.advantage_shares @ advantages, network.value_shares @ values
    return torch.cat([advantages - advantage, values - value, (impersonal - advantage)[None]])


def _floats(tensor: Tensor) -> Floats:
    return tensor.cpu().double().numpy()
