"""A noisy problem with a cost, and what any policy truly earns, spends and chooses in it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from benchmarks.noisy.problem import Problem

Table = np.ndarray  # [each fresh customer at each level, actions]
_BISECTIONS = 16


@dataclass
class Costly:
    """An action costs its own price, times a factor that grows with the feature `driver`. Logged costs are noisy."""

    problem: Problem
    prices: np.ndarray
    driver: str

    def config(self, seed: int, trainer: str) -> dict[str, Any]:
        logs = self.problem.logs(seed)
        mean = self._costs(logs)[np.arange(len(logs)), logs["action"].to_numpy()]
        cost = mean * np.random.default_rng(seed).gamma(2, 0.5, len(logs))
        config = self.problem.config(logs.append_column("cost", pa.array(cost)), trainer)
        return config | {"data": config["data"] | {"metrics": ["cost"]}}

    @cached_property
    def precise(self) -> "Costly":
        """With enough fresh customers that a share is known to about a tenth of a point."""
        problem = replace(self.problem)
        problem.fresh_rows = 40_000 * problem.levels
        return replace(self, problem=problem)

    def _costs(self, states: pa.Table) -> Table:
        return np.outer(1 + 0.6 * np.tanh(states[self.driver].to_numpy()), self.prices)

    @cached_property
    def cost(self) -> Table:
        return self.problem.mean_over_draws(self._costs(self.problem.fresh_states))

    @cached_property
    def reward(self) -> Table:
        return self.problem._dynamics[0]

    @cached_property
    def logging_policy(self) -> Table:
        return self.problem.logging_policy(*self.problem._grid)

    def total(self, policy: Table, outcome: Table, gamma: float, horizon: int | None) -> float:
        """The mean over customers of an outcome's discounted sum."""
        levels = self.problem.levels
        onward = np.einsum("ra,ral->rl", policy, self.problem._dynamics[1]).reshape(-1, levels, levels)
        each_step, sums = (policy * outcome).sum(1).reshape(-1, levels, 1), np.zeros((len(onward), levels, 1))
        for _ in range(horizon or self.problem.most_steps):
            sums = each_step + gamma * onward @ sums
        return float(sums[:, 0].mean())

    def value(self, policy: Table, horizon: int | None) -> float:
        return self.total(policy, self.reward, self.problem.gamma, horizon)

    def spent(self, policy: Table, horizon: int | None) -> float:
        return self.total(policy, self.cost, self.problem.gamma, horizon)

    def share(self, policy: Table, action: int, horizon: int | None) -> float:
        return self.total(policy, self.takes(action), 1, horizon) / self.total(policy, np.ones(1), 1, horizon)

    def takes(self, action: int) -> Table:
        return np.broadcast_to(np.arange(self.problem.actions) == action, self.reward.shape)

    def best(self, reward: Table) -> Table:
        """The optimal policy for this reward, by policy iteration."""
        problem, policy = self.problem, self.logging_policy
        moves, allowed, levels = problem._dynamics[1], problem.allowed(*problem._grid), problem.levels
        for _ in range(min(levels, 20)):
            onward = np.einsum("ra,ral->rl", policy, moves).reshape(-1, levels, levels)
            earned = (policy * reward).sum(1).reshape(-1, levels, 1)
            later = np.linalg.solve(np.eye(levels) - problem.gamma * onward, earned)[:, :, 0].repeat(levels, 0)
            q = reward + problem.gamma * np.einsum("ral,rl->ra", moves, later)
            policy = 1.0 * problem._one_hot(np.where(allowed, q, -np.inf).argmax(1))
        return policy

    def best_within(self, use: Table, keeps: Callable[[Table], bool]) -> Table:
        """The optimal policy at the lowest price on `use` that `keeps` to a limit."""
        return least_that(keeps, lambda dial: self.best(self.reward - dial / (1 - dial) * use))


def least_that(keeps: Callable[[Table], bool], policy: Callable[[float], Table]) -> Table:
    """The policy at the lowest setting between 0 and 1 that keeps to a limit."""
    low, high = 0.0, 1 - 1e-6
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        low, high = (low, middle) if keeps(policy(middle)) else (middle, high)
    return policy(high)
