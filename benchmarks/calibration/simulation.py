"""Worlds whose states are continuous. The truth is the mean return of many simulated episodes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from benchmarks.calibration.trials import Draw, numbered
from benchmarks.noisy.problem import Random, draw_from

Rule = Callable[[pd.DataFrame], Any]  # from the logged states to an action for each, or one for all


class Step(NamedTuple):
    mean_reward: np.ndarray
    following: pd.DataFrame  # the next states
    ends: np.ndarray | bool = False


@dataclass(eq=False)
class Simulation:
    """A subclass writes `start` and `step`. A state's column whose name begins with an underscore is never logged."""

    episodes: int
    truth_episodes: int = field(default=200_000, kw_only=True)
    test_share: float | None = field(default=None, kw_only=True)  # if set, the models learn from the other episodes
    actions = 2
    steps = 1  # an episode that gets this far ends
    gamma = 0.99
    rules: ClassVar[dict[str, Rule]] = {}

    def start(self, random: Random, count: int) -> pd.DataFrame:
        raise NotImplementedError

    def step(self, random: Random, state: pd.DataFrame, action: np.ndarray, time: int) -> Step:
        raise NotImplementedError

    def reward(self, random: Random, mean: np.ndarray) -> np.ndarray:
        return random.normal(mean)

    def logging_policy(self, state: pd.DataFrame) -> np.ndarray:
        """[rows, actions]"""
        return np.full((len(state), self.actions), 1 / self.actions)

    def spoil(self, random: Random, logs: pd.DataFrame) -> pd.DataFrame:
        """What became of the logs on their way to the user. The truth is that of the world before it."""
        return logs

    def once_shipped(self, state: pd.DataFrame) -> pd.DataFrame:
        """The first states on which the truth is worked out, where the world has changed."""
        return state

    def features(self) -> list[str]:
        return [name for name in self.start(np.random.default_rng(0), 2) if not name.startswith("_")]

    def config(self, logs: pa.Table) -> dict[str, Any]:
        data = {"path": logs, "episode": "episode", "order": "step", "features": self.features()}
        data |= {role: role for role in ("action", "reward", "terminal", "propensity")}
        return {"data": data, "gamma": self.gamma}

    def _episodes(self, random: Random, state: pd.DataFrame, rule: Rule | None) -> Iterator[pd.DataFrame]:
        """The rows of each step, under the rule or else the logging policy. Their rewards are still means."""
        episode = np.arange(len(state))
        for time in range(self.steps):
            chances = self.logging_policy(state)
            action = np.broadcast_to(rule(state), len(state)) if rule else draw_from(random, chances)
            mean, following, ends = self.step(random, state, action, time)
            ends = np.broadcast_to(ends | (time == self.steps - 1), len(state))
            propensity = chances[np.arange(len(state)), action]
            yield state.assign(
                episode=episode, step=time, action=action, propensity=propensity, reward=mean, terminal=ends
            )
            state, episode = following[~ends].reset_index(drop=True), episode[~ends]

    def logs(self, seed: int) -> pa.Table:
        random = np.random.default_rng(seed)
        logs = pd.concat(self._episodes(random, self.start(random, self.episodes), None), ignore_index=True)
        logs = self.spoil(random, logs.assign(reward=self.reward(random, logs.reward.to_numpy())))
        logged = logs[[name for name in logs if not name.startswith("_")]]
        return pa.Table.from_pandas(logged, preserve_index=False)

    def draw(self, seed: int) -> Draw:
        logs = numbered(self.logs(seed))
        states, one_hot = logs.to_pandas(), np.eye(self.actions)
        policies = {name: one_hot[np.broadcast_to(rule(states), len(logs))] for name, rule in self.rules.items()}
        return Draw(self.config(logs), list(range(self.actions)), policies, self.test_share)

    @cache  # noqa: B019 (the settings last as long as the program)
    def values_by_horizon(self, rule: Rule | None) -> np.ndarray:
        random = np.random.default_rng(2**31)
        steps = self._episodes(random, self.once_shipped(self.start(random, self.truth_episodes)), rule)
        totals = np.array([rows.reward.sum() for rows in steps])
        return np.cumsum(self.gamma ** np.arange(self.steps) * totals) / self.truth_episodes

    def value(self, policy: str | None, horizon: int | None, is_timed: bool) -> float:
        values = self.values_by_horizon(self.rules[policy] if policy else None)
        return float(values[:horizon][-1])
