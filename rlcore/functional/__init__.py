"""Pure tensor functions: returns, losses and the choice of actions.

It may import no other package.
"""

from rlcore.functional.choices import action_probabilities, best_action, likely_actions, tail_mean
from rlcore.functional.losses import (
    cql_penalty,
    masked_cross_entropy,
    project_distribution,
    quantile_huber_loss,
    td_loss,
)
from rlcore.functional.returns import discounted_returns, generalized_advantages

__all__ = [
    "action_probabilities",
    "best_action",
    "cql_penalty",
    "discounted_returns",
    "generalized_advantages",
    "likely_actions",
    "masked_cross_entropy",
    "project_distribution",
    "quantile_huber_loss",
    "tail_mean",
    "td_loss",
]
