"""Random Ensemble Mixture (Agarwal, Schuurmans and Norouzi, 2020), with a head of its own.

The network gives several estimates of each Q-value, and each step trains one random convex mix of them. The head
adds a twist: the policy may distrust actions on which the estimates disagree.
"""

import torch
from pydantic import Field
from torch import Tensor

from rlcore import Batch, Head, Trainer, TrainerConfig, ValueScale
from rlcore.functional import td_loss


class EnsembleHead(Head):
    caution: float

    def value(self, raw: Tensor, scale: ValueScale) -> Tensor:
        estimates = self.output(raw, scale)
        mean = estimates.mean(-1, keepdim=True)
        return mean[..., 0] - self.caution * (estimates - mean).abs().mean(-1)


class REMConfig(TrainerConfig):
    members: int = Field(16, ge=2)
    caution: float = Field(0.0, ge=0)


class REMTrainer(Trainer):
    config: REMConfig

    def build_head(self) -> EnsembleHead:
        return EnsembleHead(size=self.config.members, caution=self.config.caution)

    def compute_target(self, batch: Batch) -> Tensor:
        next_values = self.target_network.at(batch.next_state, self.next_action(batch))
        return batch.reward[:, None] + batch.discount[:, None] * next_values

    def compute_loss(self, batch: Batch, target: Tensor) -> Tensor:
        shares = torch.rand(self.config.members, device=target.device)
        shares /= shares.sum()
        estimates = self.network.at(batch.state, batch.action)
        self.log("disagreement", estimates.std(1))
        return td_loss(estimates @ shares, target @ shares)
