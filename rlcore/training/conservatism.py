"""Staying near the logged actions: CQL's penalty, and the imitator that BCQ's mask comes from."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from rlcore.batch import Batch
from rlcore.functional import cql_penalty, masked_cross_entropy
from rlcore.networks.q_function import QFunction
from rlcore.networks.regularizer import Regularizer

# As a share of the returns' spread. A sharp soft maximum bears only on actions that are close to being chosen.
_CQL_TEMPERATURE = 0.03


@dataclass
class ConservativePenalty(Regularizer):
    """Lowers the soft maximum of the allowed actions toward the logged action's value (Kumar et al., 2020)."""

    network: QFunction
    weight: float
    spread: float
    stiffness: Callable[[Batch], Tensor | float]
    log: Callable[[str, Tensor], None]

    def penalty(self, batch: Batch, target_mean: Tensor | None) -> Tensor:
        logits = self.network.values(batch.state) / (_CQL_TEMPERATURE * self.spread)
        gaps = cql_penalty(logits, batch.action, batch.allowed) * (_CQL_TEMPERATURE * self.stiffness(batch))
        penalty = (batch.weight * gaps).mean()
        self.log("cql_penalty", penalty)
        return self.weight * penalty


@dataclass
class Imitation(Regularizer):
    """Teaches the imitator the logging policy (Fujimoto et al., 2019)."""

    imitator: QFunction
    log: Callable[[str, Tensor], None]

    def penalty(self, batch: Batch, target_mean: Tensor | None) -> Tensor:
        logits = self.imitator.values(batch.state)
        loss = (batch.weight * masked_cross_entropy(logits, batch.action, batch.allowed)).mean()
        self.log("imitator_loss", loss)
        return loss
