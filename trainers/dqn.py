from typing import Literal

from pydantic import Field
from torch import Tensor

from rlcore import Batch, Trainer, TrainerConfig
from rlcore.functional import td_loss


class DQNConfig(TrainerConfig):
    """The `trainer` section for `dqn`."""

    loss: Literal["mse", "huber"] = Field("mse", description="`mse` or `huber`.")
    huber_delta: float = Field(1.0, gt=0, description="Where the Huber loss turns linear.")


class DQNTrainer(Trainer):
    """Regress Q(s, a) on r + discount * Q_target(s', a') (Mnih et al., 2015)."""

    config: DQNConfig

    def compute_target(self, batch: Batch) -> Tensor:
        next_value = self.target_network.at(batch.next_state, self.next_action(batch))
        return batch.reward + batch.discount * next_value

    def compute_loss(self, batch: Batch, target: Tensor) -> Tensor:
        return td_loss(self.network.at(batch.state, batch.action), target, self.config.loss, self.config.huber_delta)

    def mean_of_target(self, target: Tensor) -> Tensor:
        return target

    @property
    def loss_unit(self) -> float:
        spread = self.scale.spread
        return spread * (min(spread, self.config.huber_delta) if self.config.loss == "huber" else spread)
