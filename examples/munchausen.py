"""Munchausen DQN (Vieillard, Pietquin and Geist, 2020): a soft target, with the log-policy added to the reward."""

from pydantic import Field
from torch import Tensor

from rlcore import Batch
from rlcore.trainers import DQNConfig, DQNTrainer


class MunchausenConfig(DQNConfig):
    alpha: float = Field(0.9, ge=0, le=1)
    softness: float = Field(0.03, gt=0)  # the paper's temperature, as a share of the returns' spread


class MunchausenTrainer(DQNTrainer):
    config: MunchausenConfig

    def compute_target(self, batch: Batch) -> Tensor:
        tau = self.config.softness * self.scale.spread
        now = self.target_network.values(batch.state).masked_fill(~batch.allowed, -float("inf"))
        choosable = self.choosable(batch.next_state, batch.next_allowed)
        later = self.target_network.values(batch.next_state).masked_fill(~choosable, -float("inf"))
        log_policy = (now / tau).log_softmax(1).gather(1, batch.action[:, None])[:, 0]
        bonus = self.config.alpha * (tau * log_policy).clamp(min=-self.scale.spread)
        self.log("munchausen_bonus", bonus)
        return batch.reward + bonus + batch.discount * tau * (later / tau).logsumexp(1)
