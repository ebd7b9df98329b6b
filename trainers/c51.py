from functools import cached_property

import torch
from pydantic import Field
from torch import Tensor

from rlcore import Batch, CategoricalHead, ConfigError, Trainer, TrainerConfig
from rlcore.functional import project_distribution


class C51Config(TrainerConfig):
    """The `trainer` section for `c51`."""

    type: str = Field("c51", description="The trainer's name.")
    atoms: int = Field(51, ge=2, le=10_000, description="How many evenly spaced returns have a probability.")
    v_min: float | None = Field(None, description="The lowest of them; by default, from the logs.")
    v_max: float | None = Field(None, description="The highest of them; by default, from the logs.")


class C51Trainer(Trainer):
    """Match the return's distribution over fixed atoms z to that of r + discount * z (Bellemare et al., 2017)."""

    config: C51Config

    def compute_target(self, batch: Batch) -> Tensor:
        probabilities = self.target_network.at(batch.next_state, self.next_action(batch)).exp()
        positions = batch.reward[:, None] + batch.discount[:, None] * self.head.atoms(probabilities.device)
        return project_distribution(positions, probabilities, self.head.v_min, self.head.v_max)

    def compute_loss(self, batch: Batch, target: Tensor) -> Tensor:
        return -(target * self.network.at(batch.state, batch.action)).sum(1)

    def mean_of_target(self, target: Tensor) -> Tensor:
        return target @ self.head.atoms(target.device)

    def build_head(self) -> CategoricalHead:
        return self.head

    @cached_property
    def head(self) -> CategoricalHead:
        """The atoms, from the config or else from the logs."""
        v_min = self.scale.low if self.config.v_min is None else self.config.v_min
        v_max = self.scale.high if self.config.v_max is None else self.config.v_max
        if v_min >= v_max:
            raise ConfigError(f"trainer.v_min ({v_min:g}) must be below trainer.v_max ({v_max:g}).")
        return CategoricalHead(size=self.config.atoms, v_min=v_min, v_max=v_max)

    @property
    def loss_unit(self) -> float:
        return 1.0  # a cross-entropy has no unit

    @torch.no_grad()
    def stiffness(self, batch: Batch) -> Tensor:
        """Moving a distribution's mean by d costs about d^2 / (2 * variance) of cross-entropy."""
        atoms, probabilities = self.head.distribution(self.network.at(batch.state, batch.action))
        variance = (probabilities * (atoms - (probabilities * atoms).sum(1, keepdim=True)).square()).sum(1)
        spacing = (self.head.v_max - self.head.v_min) / (self.head.size - 1)
        return self.scale.spread**2 / (2 * variance.clamp(min=spacing**2))
