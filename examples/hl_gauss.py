"""HL-Gauss (Farebrother et al., 2024): DQN's target, blurred into a histogram and learned by cross-entropy."""

import torch
from pydantic import Field
from torch import Tensor

from rlcore import Batch
from rlcore.trainers import C51Config, C51Trainer


class HLGaussConfig(C51Config):
    smoothing: float = Field(0.75, gt=0)  # the blur's standard deviation, in bins


class HLGaussTrainer(C51Trainer):
    config: HLGaussConfig

    def compute_target(self, batch: Batch) -> Tensor:
        atoms = self.head.atoms(batch.reward.device)
        value = self.target_network.at(batch.next_state, self.next_action(batch)).exp() @ atoms
        target = (batch.reward + batch.discount * value).clamp(self.head.v_min, self.head.v_max)
        distance = (atoms - target[:, None]) / (atoms[1] - atoms[0])
        above, below = (torch.special.ndtr((distance + edge) / self.config.smoothing) for edge in (0.5, -0.5))
        return (above - below) / (above - below).sum(1, keepdim=True)
