from pydantic import Field
from torch import Tensor

from rlcore import Batch, QuantileHead, Trainer, TrainerConfig
from rlcore.functional import quantile_huber_loss


class QRDQNConfig(TrainerConfig):
    """The `trainer` section for `qr_dqn`."""

    type: str = Field("qr_dqn", description="The trainer's name.")
    quantiles: int = Field(51, ge=2, le=10_000, description="How many evenly spaced quantiles are learned.")
    huber_delta: float | None = Field(
        None, gt=0, description="Where the loss turns linear; by default, a quarter of the returns' spread."
    )


class QRDQNTrainer(Trainer):
    """Regress the return's quantiles on r + discount * the next state's quantiles (Dabney et al., 2018)."""

    config: QRDQNConfig

    def compute_target(self, batch: Batch) -> Tensor:
        next_quantiles = self.target_network.at(batch.next_state, self.next_action(batch))
        return batch.reward[:, None] + batch.discount[:, None] * next_quantiles

    def compute_loss(self, batch: Batch, target: Tensor) -> Tensor:
        return quantile_huber_loss(self.network.at(batch.state, batch.action), target, self.kappa)

    def mean_of_target(self, target: Tensor) -> Tensor:
        return target.mean(1)

    def build_head(self) -> QuantileHead:
        return QuantileHead(size=self.config.quantiles)

    @property
    def kappa(self) -> float:
        """Where the loss turns linear. A large one turns quantiles into expectiles, whose mean is not the return's."""
        return self.config.huber_delta or 0.25 * self.scale.spread

    @property
    def loss_unit(self) -> float:
        return self.scale.spread * min(self.scale.spread, self.kappa)

    def stiffness(self, batch: Batch) -> float:
        """The top quantile resists a push of only 1 / (2 * quantiles); the default penalty must stay under that."""
        return min(1.0, 40 / self.config.quantiles)
