"""The size of returns in the logs."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from rlcore.data import flags
from rlcore.data.store.transitions import Transitions
from rlcore.functional import discounted_returns
from rlcore.networks.heads import ValueScale


@dataclass(frozen=True)
class LoggedReturns:
    """The transitions of some whole episodes, each with the boosted return that followed it in the logs."""

    rows: Tensor
    reward: Tensor
    discount: Tensor
    terminal: Tensor
    returns: Tensor
    weight: Tensor  # data.weight, over its mean
    longest: int
    truncated: bool  # whether any of the episodes was

    @classmethod
    def sample(cls, transitions: Transitions, split: str, most_rows: int) -> Self:
        store = transitions.store
        episodes = store.episodes(split, most_rows)
        kept = episodes.rows[flags.has(store.flags[episodes.rows], flags.TRAINED)]
        kept = kept if len(kept) else np.array(store.rows_of(split)[:most_rows])
        rows, terminal = torch.from_numpy(kept), torch.from_numpy(flags.has(store.flags[kept], flags.TERMINAL))
        truncated = torch.from_numpy(np.diff(kept, append=-1) != 1)
        reward, discount = (part.cpu().double() for part in transitions.rewards_and_discounts(rows))
        weight = torch.ones_like(reward) if store.weight is None else torch.from_numpy(store.weight[kept]).double()
        weight /= weight.mean()
        # After a truncation the logs' average step is taken to go on for the logs' average lifetime.
        lifetime = 1 / max(1 - (weight * discount).mean().item(), 1e-9) if len(kept) else 0
        remainder = torch.full_like(reward, (weight * reward).mean().item() * (lifetime if lifetime < 1e6 else 0))
        returns = discounted_returns(reward, terminal, truncated, gamma=discount, next_values=remainder)
        longest = int(episodes.lengths.max(initial=1))
        return cls(rows, reward, discount, terminal, returns, weight, longest, bool((truncated & ~terminal).any()))

    @cached_property
    def typical(self) -> Tensor:
        """As many returns, each repeated in proportion to its weight (systematic resampling)."""
        picked = torch.searchsorted(self.weight.cumsum(0), torch.arange(len(self.weight)) + 0.5)
        return self.returns[picked]


def weighted_moments(values: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and standard deviation of [rows] or [rows, K]."""
    weight = (weight / weight.mean()).view(-1, *[1] * (values.dim() - 1))
    mean = (weight * values).mean(0)
    return mean, (weight * (values - mean).square()).mean(0).sqrt()


def value_scale(logged: LoggedReturns) -> ValueScale:
    returns = logged.returns
    center, deviation = (moment.item() for moment in weighted_moments(returns, logged.weight))
    # Where steps add up, a better policy's values differ by a share of their size, however alike the logged ones are.
    least = 0.05 * abs(center)
    spread = max(deviation, least if logged.discount.any() else 0) or least or 1.0
    worst, best = returns.min().item(), returns.max().item()
    floor, ceiling = return_bounds(logged.reward.numpy(), logged.discount.numpy(), 10 * logged.longest)
    # A better policy may beat every logged return, but not what the rewards allow.
    room = max(best - worst, spread)
    low, high = min(worst, max(floor, worst - 0.1 * room)), max(best, min(ceiling, best + 2 * max(room, abs(best))))
    margin = 0.02 * (high - low or spread)
    return ValueScale(center=center, spread=spread, low=low - margin, high=high + margin)


def return_bounds(reward: np.ndarray, discount: np.ndarray, longest: int) -> tuple[float, float]:
    """The least and greatest return that the logged rewards could add up to."""
    going_on = discount > 0
    if not going_on.any():
        return float(reward.min()), float(reward.max())
    gamma = float(discount[going_on].mean())
    steps = min(1 / (1 - gamma), longest) if gamma < 1 else longest

    def greatest(rewards: np.ndarray) -> float:
        """The best step over and over, or the best end at once, or the one and then the other."""
        forever = float(rewards[going_on].max()) * steps
        if going_on.all():
            return forever
        end = float(rewards[~going_on].max())
        return max(forever, end, forever + end * gamma**longest)

    return -greatest(-reward), greatest(reward)
