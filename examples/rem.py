"""Random Ensemble Mixture (Agarwal, Schuurmans and Norouzi, 2020), with a head of its own.

The network gives several estimates of each Q-value, and each step trains one random convex mix of them, whose
target maximises that same mix. The head adds a twist: the policy may distrust actions on which the estimates disagree.
"""

import torch
from pydantic import Field
from torch import Tensor

from rlcore import Batch, Head, Trainer, TrainerConfig, ValueScale
from rlcore.functional import best_action, td_loss


class EnsembleHead(Head):
    caution: float

    def value(self, raw: Tensor, scale: ValueScale) -> Tensor:
        estimates = self.output(raw, scale)
        mean = estimates.mean(-1, keepdim=True)
        return mean[..., 0] - self.caution * (estimates - mean).abs().mean(-1)


class REMConfig(TrainerConfig):
    double: bool = False  # as in the authors' code
    members: int = Field(16, ge=2)
    caution: float = Field(0.0, ge=0)


class REMTrainer(Trainer):
    config: REMConfig

    def build_head(self) -> EnsembleHead:
        return EnsembleHead(size=self.config.members, caution=self.config.caution)

    def compute_target(self, batch: Batch) -> Tensor:
        shares, action = self.shares(batch), batch.next_action
        if self.config.target == "max":
            chooser = self.network if self.config.double else self.target_network
            choosable = self.choosable(batch.next_state, batch.next_allowed)
            action = best_action(chooser.outputs(batch.next_state) @ shares, choosable)
        return batch.reward + batch.discount * (self.target_network.at(batch.next_state, action) @ shares)

    def compute_loss(self, batch: Batch, target: Tensor) -> Tensor:
        estimates = self.network.at(batch.state, batch.action)
        self.log("disagreement", estimates.std(1))
        return td_loss(estimates @ self.shares(batch), target)

    def shares(self, batch: Batch) -> Tensor:
        """This step's mix, which the target and the loss must have in common."""
        drawn = torch.rand(self.config.members, generator=torch.Generator().manual_seed(self.steps_done))
        return (drawn / drawn.sum()).to(batch.reward)
