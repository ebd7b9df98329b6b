"""Critic regularised regression (Wang et al., 2020): an actor imitates the logged actions that its critic prefers."""

import torch
from pydantic import Field
from torch import Tensor, nn

from rlcore import Batch, QFunction, State, Trainer, TrainerConfig
from rlcore.functional import action_probabilities, masked_cross_entropy, td_loss


class CRRConfig(TrainerConfig):
    beta: float = Field(0.1, gt=0)  # the temperature of the advantages, as a share of the returns' spread


class CRRTrainer(Trainer):
    config: CRRConfig

    def build_extras(self) -> dict[str, nn.Module]:
        return {"actor": self.new_network(scale=1.0)}  # its values are logits

    def build_policy(self) -> QFunction:
        return self.extras["actor"]  # type: ignore[return-value]

    def value(self, state: State, allowed: Tensor) -> Tensor:
        actor = action_probabilities(self.policy_network.values(state), allowed, temperature=1)
        return (actor * self.target_network.values(state)).sum(1)

    def compute_target(self, batch: Batch) -> Tensor:
        return batch.reward + batch.discount * self.value(batch.next_state, batch.next_allowed)

    def compute_loss(self, batch: Batch, target: Tensor) -> Tensor:
        with torch.no_grad():
            advantage = self.target_network.at(batch.state, batch.action) - self.value(batch.state, batch.allowed)
        weight = (advantage / (self.config.beta * self.scale.spread)).exp().clamp(max=20)
        imitation = masked_cross_entropy(self.policy_network.values(batch.state), batch.action, batch.allowed)
        return td_loss(self.network.at(batch.state, batch.action), target) + weight * imitation * self.loss_unit
