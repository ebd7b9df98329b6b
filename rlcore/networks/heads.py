"""Heads: how many numbers a network gives for each action, and what they mean."""

from functools import cache

import torch
from pydantic import Field
from torch import Tensor

from rlcore.settings import Settings


class ValueScale(Settings):
    """The size of returns in the logs. Networks work in these units, so no default depends on the reward's."""

    center: float = Field(0.0, description="The mean of the logged returns.")
    spread: float = Field(1.0, description="Their standard deviation.")
    low: float = Field(-10.0, description="The lower end of a range that holds them, with room for a better policy.")
    high: float = Field(10.0, description="The upper end of that range.")


class Head(Settings):
    """`size` estimates of an action's value, in the reward's units, whose mean is its Q-value.

    A subclass gives the numbers another meaning by overriding `output` and `value`. Its fields are saved
    with the policy.
    """

    size: int = Field(1, description="How many numbers the network gives for each action.")

    def output(self, raw: Tensor, scale: ValueScale) -> Tensor:
        """What trainers see, `[..., size]`, from the last layer's `raw` numbers of that shape and the logs' `scale`."""
        return (raw * scale.spread).add_(scale.center)

    def value(self, raw: Tensor, scale: ValueScale) -> Tensor:
        """The Q-value `[...]`, from the same `raw` numbers and `scale`."""
        return self.output(raw, scale).mean(-1)

    def distribution(self, output: Tensor) -> tuple[Tensor, Tensor] | None:
        """The possible returns in rising order and their probabilities, each shaped as `output`; or None."""
        return None


class QuantileHead(Head):
    """Evenly spaced quantiles of the return."""

    def distribution(self, output: Tensor) -> tuple[Tensor, Tensor]:
        return output.sort(-1).values, torch.full_like(output, 1 / self.size)


class ImplicitQuantileHead(QuantileHead):
    """The return's quantile at any level, through `QFunction.quantiles`. Its outputs are at evenly spaced ones.

    A single network embeds the level, as IQN does. The ensemble interpolates between its outputs.
    """

    cosines: int = Field(64, description="The size of a level's embedding.")


class CategoricalHead(Head):
    """The log-probabilities of evenly spaced returns, the atoms."""

    v_min: float = Field(description="The lowest atom.")
    v_max: float = Field(description="The highest atom.")

    def atoms(self, device: torch.device) -> Tensor:
        """The returns `[size]` that the outputs are about, on `device`."""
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
        return torch.linspace(v_min, v_max, size, dtype=torch.float32, device=device)
