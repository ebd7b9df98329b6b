"""From encoded states to a choice."""

from typing import NamedTuple

from pydantic import Field
from torch import Tensor, nn

from rlcore.batch import State
from rlcore.functional import action_probabilities, best_action, likely_actions
from rlcore.networks.q_network import QNetwork
from rlcore.settings import Settings

_VALUES_AT_ONCE = 2**20


class PolicyConfig(Settings):
    temperature: float = Field(0.0, ge=0)


class Choice(NamedTuple):
    q_values: Tensor  # [B, A], of no meaning where an action is not allowed
    probabilities: Tensor  # [B, A]
    best: Tensor  # [B]


class Chooser(nn.Module):
    def __init__(self, network: QNetwork, imitator: QNetwork | None, bcq_threshold: float, temperature: float) -> None:
        super().__init__()
        self.network, self.imitator = network, imitator
        self.bcq_threshold, self.temperature = bcq_threshold, temperature

    def forward(self, state: State, allowed: Tensor) -> Choice:
        values, allowed = self.network.values(state), self.choosable(state, allowed)
        return Choice(values, action_probabilities(values, allowed, self.temperature), best_action(values, allowed))

    def choosable(self, state: State, allowed: Tensor) -> Tensor:
        if self.imitator is None:
            return allowed
        return likely_actions(self.imitator.values(state), allowed, self.bcq_threshold)

    def rows_at_once(self, actions: int) -> int:
        """As many rows as keep the outputs small."""
        return max(1, min(4096, _VALUES_AT_ONCE // (actions * self.network.head.size)))
