"""A learning rate for each part of the network: here a slower body, as when going on from `run.init_from`."""

import torch
from pydantic import Field

from rlcore.trainers import DQNConfig, DQNTrainer


class SlowBodyConfig(DQNConfig):
    body_share: float = Field(0.1, ge=0)  # of trainer.lr


class SlowBodyTrainer(DQNTrainer):
    config: SlowBodyConfig

    def build_optimizer(self) -> torch.optim.Optimizer:
        trained = {name: parameter for name, parameter in self.modules.named_parameters() if parameter.requires_grad}
        body = [parameter for name, parameter in trained.items() if name.startswith("network.body.")]
        rest = [parameter for name, parameter in trained.items() if not name.startswith("network.body.")]
        optimizer = torch.optim.Adam(rest, self.config.lr)
        optimizer.add_param_group({"params": body, "lr": self.config.lr * self.config.body_share})
        return optimizer
