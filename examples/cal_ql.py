"""Cal-QL (Nakamoto et al., 2023): CQL's penalty stops pushing a value down once it is below the logged return."""

import torch
from pydantic import Field
from torch import Tensor

from rlcore import Batch
from rlcore.trainers import DQNConfig, DQNTrainer


class CalQLConfig(DQNConfig):
    alpha: float = Field(0.1, ge=0)  # the penalty's weight, for values in units of the returns' spread
    cql_weight: float | None = 0.0  # the built-in penalty, which this one replaces


class CalQLTrainer(DQNTrainer):
    config: CalQLConfig

    def compute_loss(self, batch: Batch, target: Tensor) -> Tensor:
        values, spread = self.network.values(batch.state), self.scale.spread
        calibrated = torch.maximum(values, batch.logged_return[:, None])
        soft_maximum = (calibrated / spread).masked_fill(~batch.allowed, -torch.inf).logsumexp(1)
        penalty = soft_maximum - values.gather(1, batch.action[:, None])[:, 0] / spread
        self.log("calibrated_share", (calibrated > values).float())
        return super().compute_loss(batch, target) + self.config.alpha * penalty * self.loss_unit
