"""Caps and budgets as prices: the Lagrange multipliers of a constrained MDP (Altman, 1999).

    score(s, a) = Q(s, a) - price(a) - sum_m price_m cost_m(s, a)

A price binds on average, so no decision needs to know of another.
"""

from collections.abc import Sequence

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor, nn

from rlcore.batch import State
from rlcore.networks.q_function import QFunction


class Multipliers(BaseModel):
    """In the reward's units. Actions are places among the labels."""

    by_action: dict[int, float] = {}  # for each capped one
    by_cost: list[float] = []  # for a unit of each budget's metric
    banned: list[int] = []  # capped at 0, and so not even explored
    temperature: float = 0.0  # above 0 where many states tie, so that only a draw can meet a limit

    @property
    def prices(self) -> np.ndarray:
        """The caps', and then the budgets'."""
        return np.array([*self.by_action.values(), *self.by_cost])


class Prices(nn.Module):
    """Its `networks` are the Q-functions of each budget's metric, negated."""

    by_label: Tensor
    is_banned: Tensor

    def __init__(self, multipliers: Multipliers, networks: Sequence[QFunction], label_count: int) -> None:
        super().__init__()
        self.multipliers = multipliers
        self.savings = nn.ModuleList(networks)  # saved weights have this name
        by_label, is_banned = torch.zeros(label_count, dtype=torch.float32), torch.zeros(label_count, dtype=torch.bool)
        by_label[list(multipliers.by_action)] = torch.tensor(list(multipliers.by_action.values()), dtype=torch.float32)
        is_banned[multipliers.banned] = True
        self.register_buffer("by_label", by_label, persistent=False)
        self.register_buffer("is_banned", is_banned, persistent=False)

    def at(self, multipliers: Multipliers) -> "Prices":
        return Prices(multipliers, self.networks, len(self.by_label))

    @property
    def networks(self) -> list[QFunction]:
        return list(self.savings)  # type: ignore[arg-type]

    def charged(self, scores: Tensor, state: State, labels: Tensor | None) -> Tensor:
        """[B, A]"""
        if self.multipliers.by_action:
            scores = scores - _for_columns(self.by_label, state, labels)
        for price, negated_cost in zip(self.multipliers.by_cost, self.networks, strict=True):
            if price:
                scores = scores + price * negated_cost.values_for_choosing(state)
        return scores

    def unbanned(self, allowed: Tensor, state: State, labels: Tensor | None) -> Tensor:
        """A row that allows only banned actions keeps them."""
        if not self.multipliers.banned:
            return allowed
        others = allowed & ~_for_columns(self.is_banned, state, labels)
        return others | (allowed & ~others.any(1, keepdim=True))


def _for_columns(by_label: Tensor, state: State, labels: Tensor | None) -> Tensor:
    assert labels is not None or state.candidates is None, "a batch numbers its candidates for itself"
    return by_label if labels is None else by_label[labels]
