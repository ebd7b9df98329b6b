"""Heads: how many numbers a network gives for each action, and what they mean."""

from functools import cache

import torch
from torch import Tensor

from rlcore.settings import Settings


class ValueScale(Settings):
    """The size of returns in the logs. Networks work in these units, so no default depends on the reward's."""

    center: float = 0.0
    spread: float = 1.0
    low: float = -10.0  # a range with room for a policy better than the logged one
    high: float = 10.0


class Head(Settings):
    """`size` estimates of an action's value, in the reward's units, whose mean is its Q-value.

    A subclass gives the numbers another meaning by overriding `output` and `value`. Its fields are saved
    with the policy.
    """

    size: int = 1

    def output(self, raw: Tensor, scale: ValueScale) -> Tensor:
        """What trainers see, from the last layer's numbers [..., size]."""
        return (raw * scale.spread).add_(scale.center)

    def value(self, raw: Tensor, scale: ValueScale) -> Tensor:
        """The Q-value [...], from the same numbers."""
        return self.output(raw, scale).mean(-1)

    def distribution(self, output: Tensor) -> tuple[Tensor, Tensor] | None:
        """The possible returns and their probabilities, if the head models them."""
        return None


class QuantileHead(Head):
    """Evenly spaced quantiles of the return."""

    def distribution(self, output: Tensor) -> tuple[Tensor, Tensor]:
        return output.sort(-1).values, torch.full_like(output, 1 / self.size)


class CategoricalHead(Head):
    """The log-probabilities of evenly spaced returns, the atoms."""

    v_min: float
    v_max: float

    def atoms(self, device: torch.device) -> Tensor:
        make = _atoms.__wrapped__ if torch.compiler.is_compiling() else _atoms
        return make(self.v_min, self.v_max, self.size, device)

    def output(self, raw: Tensor, scale: ValueScale) -> Tensor:
        return raw.log_softmax(-1)

    def value(self, raw: Tensor, scale: ValueScale) -> Tensor:
        return raw.softmax(-1) @ self.atoms(raw.device)

    def distribution(self, output: Tensor) -> tuple[Tensor, Tensor]:
        return self.atoms(output.device).expand_as(output), output.exp()


@cache
def _atoms(v_min: float, v_max: float, size: int, device: torch.device) -> Tensor:
    with torch.inference_mode(False):
        return torch.linspace(v_min, v_max, size, device=device)


BUILT_IN: dict[str, type[Head]] = {"values": Head, "quantiles": QuantileHead, "categorical": CategoricalHead}
