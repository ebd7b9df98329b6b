"""From encoded states to a choice: the one rule that is judged, served and exported."""

import math
from typing import Any, NamedTuple

import torch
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
    """With `known_actions`, the networks know only that many of the labels, and the later ones are only explored."""

    def __init__(
        self,
        network: QFunction,
        imitator: QFunction | None,
        bcq_threshold: float,
        config: PolicyConfig,
        prices: Prices | None = None,
        known_actions: int | None = None,
    ) -> None:
        super().__init__()
        if config.risk and type(network.head).distribution is Head.distribution:
            raise ConfigError("policy.risk needs the return's distribution. Train c51, qr_dqn or iqn.")
        self.network, self.imitator, self.prices = network, imitator, prices
        self.bcq_threshold, self.config, self.known_actions = bcq_threshold, config, known_actions
        self.temperature = config.temperature or (prices.multipliers.temperature if prices else 0.0)

    def forward(self, state: State, allowed: Tensor, labels: Tensor | None = None) -> Choice:
        """Where rows have candidates of their own, `labels` [B, A] gives their places in the catalogue."""
        if self.known_actions is None:
            q_values, scores, allowed = self._scored(state, allowed, labels)
            explored = allowed
        else:
            q_values, scores, allowed, explored = self._scored_with_new_actions(state, allowed, labels)
        probabilities = action_probabilities(scores, allowed, self.temperature)
        best = best_action(scores, allowed) if self.temperature else probabilities.argmax(1)
        return Choice(q_values, scores, _exploring(probabilities, explored, self.config.epsilon), best)

    def _scored(self, state: State, allowed: Tensor, labels: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        """The Q-values, the scores, and the actions that may be chosen."""
        q_values = self.network.values_for_choosing(state)
        if q_values.shape != allowed.shape:
            raise ConfigError(
                f"{type(self.network).__name__}.values returned shape {list(q_values.shape)}, but it must return one "
                f"value for each row and action: {list(allowed.shape)}."
            )
        scores = self.scores(state, q_values)
        scores = self.prices.charged(scores, state, labels) if self.prices else scores
        return q_values, scores, self.choosable(state, allowed, labels)

    def _scored_with_new_actions(self, state: State, allowed: Tensor, labels: Tensor | None) -> tuple[Tensor, ...]:
        """Also the actions that are explored. A new one is chosen otherwise only where no other is allowed."""
        known = self.known_actions
        assert known
        if state.candidates is None:
            is_new = torch.arange(allowed.shape[1], device=allowed.device) >= known
            own = State(state.features, None if state.items is None else state.items[:known])
            q_values, scores, choosable = (
                torch.cat([part, torch.zeros_like(allowed[:, known:], dtype=part.dtype)], 1)
                for part in self._scored(own, allowed[:, :known], None)
            )
        else:
            assert labels is not None
            is_new = labels >= known
            q_values, scores, choosable = self._scored(state, allowed & ~is_new, labels.clamp(max=known - 1))
        new = allowed & is_new
        q_values, scores = torch.where(is_new, -math.inf, q_values), torch.where(is_new, 0.0, scores)
        return q_values, scores, choosable | (new & ~choosable.any(1, keepdim=True)), choosable | new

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
        return self.replacing(config=PolicyConfig.parse(dict(self.config) | settings, "policy"))

    def priced(self, multipliers: Multipliers) -> "Chooser":
        assert self.prices
        return self.replacing(prices=self.prices.at(multipliers))

    def replacing(self, **changes: Any) -> "Chooser":
        """With other values for these arguments of the constructor."""
        names = ("network", "imitator", "bcq_threshold", "config", "prices", "known_actions")
        return Chooser(**{name: getattr(self, name) for name in names} | changes).train(self.training)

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
