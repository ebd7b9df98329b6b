"""The problems of noisy logs, each as large as its test split, with a trained policy and a bad one."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, cached_property

import numpy as np
import pandas as pd
import pyarrow as pa

import rlcore
from benchmarks.calibration.trials import Draw, numbered
from benchmarks.noisy import development, unseen
from benchmarks.noisy.problem import Problem
from benchmarks.tools import WORK
from rlcore.data import values

Policy = Callable[[pa.Table], np.ndarray]  # probabilities [rows, actions], from what is logged of the states
_MOST_JUDGED, _TRUTH_VALUES = 20_000, 4_000_000


@dataclass(eq=False)
class Noisy:
    name: str
    problem: Problem
    episodes: int
    most_customers: int = field(default=200_000, kw_only=True)  # on which the truth is worked out

    @cached_property
    def policies(self) -> dict[str, Policy]:
        wrapped = [self.always(action) for action in range(min(self.problem.actions, 10))]
        return {"trained": self.trained(), "worst single": min(wrapped, key=lambda each: self.value_of(each, 30))}

    def always(self, action: int) -> Policy:
        """Where it is not allowed, the first action that is."""

        def policy(states: pa.Table) -> np.ndarray:
            allowed = np.full((len(states), self.problem.actions), not self.problem.masked)
            if self.problem.masked:
                lengths, actions = values.entries(values.whole(states["allowed"]))
                allowed[values.owners(lengths), actions.to_numpy()] = True
            return np.eye(self.problem.actions)[np.where(allowed[:, action], action, allowed.argmax(1))]

        return policy

    def trained(self) -> Policy:
        """By default settings, once, on logs of its own."""
        folder = WORK / "calibration" / "policies" / self.name
        if not (folder / "policy").exists():
            rlcore.train(self.config(self.problem.logs(0)), {"run.dir": folder, "run.evaluate": False}, overwrite=True)
        policy = rlcore.load_policy(folder)
        return lambda states: np.eye(self.problem.actions)[policy.predict(states)["action"].to_numpy()]

    def logs(self, seed: int) -> pa.Table:
        return replace(self.problem, episodes=self.episodes).logs(seed)

    def config(self, logs: pa.Table) -> dict:
        return self.problem.config(logs, "dqn" if self.problem.catalogue() is None else "parametric_dqn")

    def draw(self, seed: int) -> Draw:
        logs = numbered(self.logs(seed))
        policies = {name: each(logs) for name, each in self.policies.items()}
        return Draw(self.config(logs), list(range(self.problem.actions)), policies)

    # The truth.

    @cached_property
    def gaps(self) -> np.ndarray:
        """The time units from each action to the next decision."""
        return np.ones(self.problem.actions, int)

    @property
    def draws(self) -> int:
        return self.problem.draws

    @cached_property
    def _grid(self) -> tuple[pd.DataFrame, np.ndarray, pa.Table]:
        """Many customers, each at every level, and `draws` of their features."""
        problem, random = self.problem, np.random.default_rng(2**31)
        count = min(self.most_customers, _TRUTH_VALUES // (problem.actions * problem.levels**2) * 2)
        who = problem.customers(random, count).iloc[np.repeat(np.arange(count), problem.levels)].reset_index(drop=True)
        level = np.tile(np.arange(problem.levels), count)
        return who, level, pa.concat_tables(problem.states(random, who, level) for _ in range(self.draws))

    @cache  # noqa: B019 (the settings last as long as the program)
    def value(self, policy: str | None, horizon: int | None, is_timed: bool) -> float:
        return self.value_of(self.policies[policy] if policy else None, horizon or 200, is_timed)

    def value_of(self, policy: Policy | None, horizon: int, is_timed: bool = False) -> float:
        """By backward induction. `later[k]` holds the values with k fewer ticks to go."""
        problem, (who, level, states) = self.problem, self._grid
        chances = policy(states) if policy else problem.logging_policy(who, level)
        shares = chances.reshape(-1, len(who), problem.actions).mean(0)
        reward = (shares * problem.mean_reward(who, level)).sum(1).reshape(-1, problem.levels)
        moves, ticks = problem.moves(who, level), self.gaps if is_timed else np.ones_like(self.gaps)
        onward = {
            tick: np.einsum("ra,ral->rl", shares * problem.gamma**self.gaps * (ticks == tick), moves)
            for tick in np.unique(ticks)
        }
        later = [np.zeros_like(reward)] * (ticks.max() + 1)
        for _ in range(horizon if moves.any() else 1):
            futures = (
                np.einsum("cil,cl->ci", each.reshape(*reward.shape, -1), later[tick]) for tick, each in onward.items()
            )
            value = reward + sum(futures)
            later = [value, value, *later[1:-1]]
        return float(later[0][:, 0].mean())


SETTINGS = {
    name: Noisy(name, problem, min(problem.episodes // 5, _MOST_JUDGED))
    for name, problem in (development.PROBLEMS | unseen.PROBLEMS).items()
}
