"""From encoded states to a choice: the one rule that is judged, served and exported."""

from typing import Any, NamedTuple

from torch import Tensor, nn

from rlcore.batch import State
from rlcore.errors import ConfigError
from rlcore.functional import action_probabilities, best_action, tail_mean
from rlcore.networks.heads import Head
from rlcore.networks.masks import choosable
from rlcore.networks.q_function import QFunction
from rlcore.policy.config import PolicyConfig
from rlcore.policy.prices import Multipliers, Prices

_VALUES_AT_ONCE = 2**17
_ROWS_TO_SHARE_A_CATALOGUE, _MOST_VALUES_AT_ONCE = 32, 2**20


class Choice(NamedTuple):
    q_values: Tensor  # [B, A], of no meaning where an action is not allowed
    scores: Tensor  # [B, A], by which it chose: the same, unless it minds risk or prices
    probabilities: Tensor  # [B, A]
    best: Tensor  # [B]


class Chooser(nn.Module):
    def __init__(
        self,
        network: QFunction,
        imitator: QFunction | None,
        bcq_threshold: float,
        config: PolicyConfig,
        prices: Prices | None = None,
    ) -> None:
        super().__init__()
        if config.risk and type(network.head).distribution is Head.distribution:
            raise ConfigError("policy.risk needs the return's distribution. Train c51, qr_dqn or iqn.")
        self.network, self.imitator, self.prices = network, imitator, prices
        self.bcq_threshold, self.config = bcq_threshold, config
        self.temperature = config.temperature or (prices.multipliers.temperature if prices else 0.0)

    def forward(self, state: State, allowed: Tensor, labels: Tensor | None = None) -> Choice:
        """Where rows have candidates of their own, `labels` [B, A] gives their places in the catalogue."""
        q_values = self.network.values_for_choosing(state)
        if q_values.shape != allowed.shape:
            raise ConfigError(
                f"{type(self.network).__name__}.values returned shape {list(q_values.shape)}, but it must return one "
                f"value for each row and action: {list(allowed.shape)}."
            )
        scores = self.scores(state, q_values)
        scores = self.prices.charged(scores, state, labels) if self.prices else scores
        allowed = self.choosable(state, allowed, labels)
        probabilities = action_probabilities(scores, allowed, self.temperature)
        best = best_action(scores, allowed) if self.temperature else probabilities.argmax(1)
        return Choice(q_values, scores, _exploring(probabilities, allowed, self.config.epsilon), best)

    def scores(self, state: State, q_values: Tensor) -> Tensor:
        """Before any prices."""
        return q_values - self._risk_premium(state) if self.config.risk else q_values

    def choosable(self, state: State, allowed: Tensor, labels: Tensor | None) -> Tensor:
        allowed = self.prices.unbanned(allowed, state, labels) if self.prices else allowed
        return choosable(state, allowed, self.imitator, self.bcq_threshold)

    @property
    def is_greedy(self) -> bool:
        return not (self.temperature or self.config.epsilon)

    def configured(self, **settings: Any) -> "Chooser":
        """The same networks and prices, with other values for these keys of the `policy` section."""
        config = PolicyConfig.parse(dict(self.config) | settings, "policy")
        return Chooser(self.network, self.imitator, self.bcq_threshold, config, self.prices).train(self.training)

    def priced(self, multipliers: Multipliers) -> "Chooser":
        assert self.prices
        prices = self.prices.at(multipliers)
        return Chooser(self.network, self.imitator, self.bcq_threshold, self.config, prices).train(self.training)

    def _risk_premium(self, state: State) -> Tensor:
        """How far the worst returns' mean lies below the mean. As a difference, it keeps the values' pessimism."""
        distribution = self.network.head.distribution(self.network.outputs(state))
        assert distribution and self.config.risk
        returns, probabilities = distribution
        return (returns * probabilities).sum(-1) - tail_mean(returns, probabilities, self.config.risk)

    def rows_at_once(self, actions: int) -> int:
        """Few enough to keep the outputs small, and enough to be worth encoding a catalogue for."""
        outputs = actions * self.network.head.size
        fewest = max(1, min(_ROWS_TO_SHARE_A_CATALOGUE, _MOST_VALUES_AT_ONCE // outputs))
        return max(fewest, min(4096, _VALUES_AT_ONCE // outputs))


def _exploring(probabilities: Tensor, allowed: Tensor, epsilon: float) -> Tensor:
    if not epsilon:
        return probabilities
    uniform = allowed.to(probabilities.dtype)
    return (1 - epsilon) * probabilities + epsilon * uniform / uniform.sum(1, keepdim=True)
