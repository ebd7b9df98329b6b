"""Logged episodes as flat arrays, cut to one horizon."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch

from rlcore.evaluation.arrays import Floats, Indices, Mask, means_by, running_sums, weighted_mean
from rlcore.evaluation.scores import effective_size
from rlcore.evaluation.thresholds import ROUNDING
from rlcore.functional.returns import reverse_scan


@dataclass(frozen=True)
class Episodes:
    """Decisions in episode order; arrays have one entry for each."""

    rows: Indices  # in the store
    step: Indices
    group: Indices  # numbered from 0
    weight: Floats  # how many episodes its own stands for, over the mean of that
    outcomes: Floats  # [rows, K]: the unboosted reward, then each metric
    discount: Floats  # to the next state, whether or not it was logged; 0 at a terminal row
    # The discount to the next row here, 0 where there is none, over the chance that such a row is still logged.
    censored_discount: Floats
    terminal: Mask
    survival: Floats  # the censored discount at gamma 1
    # The augmentation term of inverse probability of censoring weights: 1 in a truncated row, and 0 on average.
    unseen: Floats
    decided: Mask  # false where the logs cannot show whether the episode went on
    clock: Floats  # the step, or where `is_timed` the time units since the episode began
    horizon: int | None = None  # on that clock
    is_timed: bool = False
    is_serial: bool = False  # whether the episodes are stretches of a stream, and the groups its successive periods
    stay: Floats | None = None  # the chance of not being truncated, where that depends on more than the step

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def undiscounted(self) -> Self:
        return replace(self, discount=np.where(self.terminal, 0.0, 1.0), censored_discount=self.survival)

    @cached_property
    def first(self) -> Indices:
        """Each episode's first row."""
        return np.flatnonzero(self.step == 0)

    @cached_property
    def last(self) -> Indices:
        return np.append(self.first[1:], len(self)) - 1

    @cached_property
    def episode_weight(self) -> Floats:
        return self.weight[self.first]

    @cached_property
    def groups(self) -> int:
        return int(self.group.max()) + 1

    @cached_property
    def effective_groups(self) -> float:
        """Fewer than the groups, where some stand for far more episodes than others."""
        by_group = means_by(self.group[self.first], self.episode_weight, np.ones(len(self.first)))
        return min(effective_size(by_group), effective_size(self.episode_weight))

    @cached_property
    def is_sequential(self) -> bool:
        return bool(self.censored_discount.any())

    @cached_property
    def cumulative_discount(self) -> Floats:
        """The discount from the episode's first row to each row."""
        logs = np.log(np.maximum(np.append(1, self.censored_discount[:-1]), 1e-300))
        return np.exp(running_sums(np.where(self.step == 0, 0, logs), self.step))

    @cached_property
    def returns(self) -> Floats:
        """What followed each row, [rows, K]."""
        factors = torch.from_numpy(self.censored_discount)[:, None].expand(self.outcomes.shape)
        return reverse_scan(torch.from_numpy(self.outcomes), factors).numpy()

    @cached_property
    def limit(self) -> int | None:
        """The horizon, or else a step at which too many episodes all end for that to be chance."""
        at_the_end = self.step == self.step.max()
        before = (self.step >= self.step.max() // 2) & ~at_the_end
        usual_chance = ((self.discount[before] == 0).sum() + 1) / (before.sum() + 2)
        is_time_limit = usual_chance ** at_the_end.sum() < 1e-3
        return self.horizon or (int(self.step.max()) + 1 if is_time_limit else None)

    @cached_property
    def bounds(self) -> Floats:
        """The least and greatest return that any policy could have, [2, K]."""
        gamma = float(self.discount.max())  # a policy may choose the shortest gaps
        unlimited = np.inf if gamma < 1 else 10 * (int(self.step.max()) + 1)
        steps = self.limit if self.limit and not self.is_timed else unlimited
        going_on = self.discount > 0
        most = [_greatest_return(outcome, going_on, gamma, steps) for outcome in self.outcomes.T]
        least = [-_greatest_return(-outcome, going_on, gamma, steps) for outcome in self.outcomes.T]
        log_discounts = np.log(np.where(self.step > 0, np.roll(self.discount, 1), 1) + 1e-300)
        seen = self.episode_sums(np.exp(running_sums(log_discounts, self.step))[:, None] * self.outcomes)
        bounds = np.array([np.minimum(least, seen.min(0)), np.maximum(most, seen.max(0))])
        return bounds + ROUNDING * np.abs(bounds) * [[-1], [1]]

    def following(self, values: Floats, expected: Floats | float = 0.0) -> Floats:
        """The next row's values, discounted. Where that row was not logged, a model's `expected` ones stand in.

        That term has mean 0. It takes out most of censoring's noise, and makes sums doubly robust to it.
        """
        return (np.roll(values, -1, 0).T * self.censored_discount + np.transpose(expected) * self.unseen).T

    def mean(self, values: np.ndarray) -> Floats:
        """Over the rows of the logs that these stand for."""
        return weighted_mean(values, self.weight)

    def episode_sums(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, self.first)


def _greatest_return(rewards: Floats, going_on: Mask, gamma: float, steps: float) -> float:
    """The best step over and over, or the best end at once, or the one and then the other."""

    def repeated(times: float) -> float:
        return float(rewards[going_on].max()) * ((1 - gamma**times) / (1 - gamma) if gamma < 1 else times)

    if not going_on.any():
        return float(rewards.max())
    if going_on.all():
        return repeated(steps)
    end = float(rewards[~going_on].max())
    return max(repeated(steps), end, repeated(steps - 1) + end * gamma ** (steps - 1))
