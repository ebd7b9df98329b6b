"""States beyond the logs, where a network's values are guesses.

A network extrapolates in straight lines, and bootstrapping feeds on the guesses that point up: values run away, and
the policy heads for states that nobody has seen. So once Q-values pass nearly all logged returns, made-up states
outside them are held down to the logs' mean return, much as in noise contrastive priors (Hafner et al., 2019).
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from rlcore.batch import State
from rlcore.data.store.transitions import Transitions
from rlcore.networks.heads import ValueScale
from rlcore.networks.q_function import QFunction
from rlcore.networks.regularizer import Regularizer
from rlcore.training.scale import LoggedReturns

_STEPS_BETWEEN_CHECKS = 100
_MOST_ROWS, _MOST_VALUES, _WATCHED_ROWS, _ROWS_IN_A_STEP = 4096, 2**21, 256, 64
_REACH, _MARGIN = 3.0, 0.5  # in standard deviations: how far made-up states lie, and how near to a real one at least


@dataclass(frozen=True)
class OutOfDistributionStates:
    logged: State  # a sample; where actions are parametric, each with the logged one as its only candidate
    action: Tensor
    numbers: int  # how many of the features are not labels
    top_return: float  # that of the luckiest hundredth of the logged decisions

    @classmethod
    def of(cls, transitions: Transitions, returns: LoggedReturns) -> Self | None:
        """None where nothing is bootstrapped, or nothing can be extrapolated."""
        store, layout = transitions.store, transitions.store.codec.encoder.layout
        if not layout.numbers or not returns.discount.any():
            return None
        rows = np.random.default_rng(0).permutation(returns.rows.numpy())[
            : min(_MOST_ROWS, _MOST_VALUES // layout.width)
        ]
        logged, action = State(torch.from_numpy(store.state[rows])), torch.from_numpy(store.action[rows]).long()
        if store.actions.features is not None:
            items = torch.from_numpy(store.actions.features[store.actions.logged_items(rows)])
            logged, action = State(logged.features, items, torch.arange(len(rows))[:, None]), torch.zeros_like(action)
        device = transitions.device
        return cls(logged.to(device), action.to(device), layout.numbers, returns.typical.quantile(0.99).item())

    def share_above_returns(self, network: QFunction) -> Tensor:
        """The share of Q-values above the top return; 0 if it is small, or nothing is outside."""
        values = network.values(self.logged[:_WATCHED_ROWS]).gather(1, self.action[:_WATCHED_ROWS, None])
        share = (values > self.top_return).float().mean()
        return share if share > 0.1 and len(self._made_up) else torch.zeros_like(share)

    def penalty(self, network: QFunction, scale: ValueScale, step: int) -> Tensor:
        """In units of the returns' variance."""
        start = step * _ROWS_IN_A_STEP % len(self._made_up)
        values = network.values(self._made_up[start : start + _ROWS_IN_A_STEP])
        return ((values - scale.center).relu() / scale.spread).square().mean()

    @cached_property
    def _made_up(self) -> State:
        """Logged states, stretched and blurred; only those further from the logs than logged states are."""
        numbers = self.logged.features[:, : self.numbers].cpu()
        mean, spread = numbers.mean(0), numbers.std(0, correction=0)
        real = ((numbers - mean) / spread).nan_to_num(0, 0, 0)
        random = torch.Generator().manual_seed(0)
        stretch, blur = (_REACH - 1) * torch.rand(2, len(real), 1, generator=random)
        drawn = (1 + stretch) * real + blur * torch.randn(real.shape, generator=random) * (spread > 0)
        usual = torch.cdist(real, real).fill_diagonal_(torch.inf).amin(1).quantile(0.99).item()
        # Where states repeat, every next state is one that is trained on.
        repeating = len(real.unique(dim=0)) < len(real) / 2
        outside = torch.cdist(drawn, real).amin(1) > (torch.inf if repeating else max(usual, _MARGIN))
        features = self.logged.features.clone()
        features[:, : self.numbers] = mean + spread * drawn
        return replace(self.logged, features=features)[outside.to(features.device)]


@dataclass
class OutOfDistributionPenalty(Regularizer):
    """Its weight is `trainer.extrapolation_weight`, times the share of Q-values above the logged returns."""

    network: QFunction
    weight: float
    scale: ValueScale
    states: OutOfDistributionStates
    log: Callable[[str, Tensor], None]
    _share: Tensor = field(default_factory=lambda: torch.zeros(()))  # on the host, so that no step waits for the device

    def add_gradients(self, steps_done: int) -> None:
        if not self._share:
            return
        self.network.eval()  # made-up states must not reach a batch normalisation's statistics
        penalty = self.states.penalty(self.network, self.scale, steps_done)
        self.network.train()
        self.log("extrapolation_penalty", penalty)
        (self.weight * self._share.item() * penalty).backward()

    @torch.no_grad()
    def after_step(self, steps_done: int) -> None:
        if steps_done % _STEPS_BETWEEN_CHECKS == 0:
            self._share.copy_(self.states.share_above_returns(self.network.eval()))
            self.network.train()

    def state(self) -> dict[str, Tensor]:
        return {"unprecedented": self._share}  # format 1's name
