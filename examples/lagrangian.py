"""A constrained learner (Le, Voloshin and Yue, 2019): the most reward, for a cost whose Q-value stays within a limit.

It chooses by Q - multiplier * C, and the multiplier rises while the limit is passed. It needs `data.extras: [cost]`.
"""

import torch
from torch import Tensor, nn

from rlcore import Batch, QFunction, State, Trainer, TrainerConfig
from rlcore.functional import best_action, td_loss


class Priced(QFunction):
    def __init__(self, reward: QFunction, cost: QFunction, unit: float) -> None:
        super().__init__()
        self.reward, self.cost, self.unit = reward, cost, unit
        self.log_multiplier = nn.Parameter(torch.zeros(()))

    def values(self, state: State) -> Tensor:
        return self.reward.values(state) - self.unit * self.log_multiplier.exp() * self.cost.values(state)


class LagrangianConfig(TrainerConfig):
    limit: float = 0.5  # on the mean over the logged states of the policy's discounted cost


class LagrangianTrainer(Trainer):
    config: LagrangianConfig

    def build_extras(self) -> dict[str, nn.Module]:
        self.cost = self.new_network(scale="cost")
        return {"cost": self.cost, "target_cost": self.target_copy(self.cost)}

    def build_policy(self) -> Priced:
        self.priced = Priced(self.network, self.cost, self.scale.spread / self.cost.scale.spread)
        return self.priced

    def compute_target(self, batch: Batch) -> Tensor:
        action = best_action(self.priced.values(batch.next_state), batch.next_allowed)
        later = [network.at(batch.next_state, action) for network in (self.target_network, self.extras["target_cost"])]  # type: ignore[operator]
        return torch.stack([batch.reward, batch.extras["cost"]], 1) + batch.discount[:, None] * torch.stack(later, 1)

    def compute_loss(self, batch: Batch, target: Tensor) -> Tensor:
        with torch.no_grad():
            chosen = best_action(self.priced.values(batch.state), batch.allowed)
            excess = (self.cost.at(batch.state, chosen) - self.config.limit) / self.cost.scale.spread
        reward_loss = td_loss(self.network.at(batch.state, batch.action), target[:, 0])
        cost_loss = td_loss(self.cost.at(batch.state, batch.action), target[:, 1]) * self.priced.unit**2
        return reward_loss + cost_loss - self.priced.log_multiplier * excess * self.loss_unit
