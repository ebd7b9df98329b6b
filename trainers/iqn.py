import torch
from pydantic import Field
from torch import Tensor

from rlcore import Batch, ImplicitQuantileHead
from rlcore.functional import quantile_huber_loss

from .qr_dqn import QRDQNConfig, QRDQNTrainer


class IQNConfig(QRDQNConfig):
    """The `trainer` section for `iqn`."""

    type: str = Field("iqn", description="The trainer's name.")
    quantiles: int = Field(32, ge=2, le=10_000, description="The evenly spaced levels by which the policy chooses.")
    samples: int = Field(8, ge=1, le=1024, description="Levels drawn for each row's loss, and again for its target.")
    cosines: int = Field(64, ge=1, le=1024, description="The size of a level's embedding, in a single network.")


class IQNTrainer(QRDQNTrainer):
    """Regress the return's quantile function at levels drawn afresh for each row (Dabney et al., 2018)."""

    config: IQNConfig

    def compute_target(self, batch: Batch) -> Tensor:
        next_returns = self.target_network.quantiles(batch.next_state, self.next_action(batch), self.levels(batch))
        return batch.reward[:, None] + batch.discount[:, None] * next_returns

    def compute_loss(self, batch: Batch, target: Tensor) -> Tensor:
        levels = self.levels(batch)
        quantiles = self.network.quantiles(batch.state, batch.action, levels)
        return quantile_huber_loss(quantiles, target, self.kappa, levels)

    def mean_of_target(self, target: Tensor) -> Tensor:
        return target.mean(1)

    def build_head(self) -> ImplicitQuantileHead:
        return ImplicitQuantileHead(size=self.config.quantiles, cosines=self.config.cosines)

    def levels(self, batch: Batch) -> Tensor:
        """`[B, samples]`, one from each equal slice of 0 to 1, which is less noisy than drawing them independently."""
        samples = self.config.samples
        return (torch.arange(samples, device=batch.reward.device) + self.rand_rows(batch, samples)) / samples
