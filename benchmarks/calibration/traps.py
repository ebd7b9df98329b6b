"""Logs that invite a wrong verdict or a needlessly blunt one."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.special import expit

from benchmarks.calibration.noisy import Noisy, Policy
from benchmarks.noisy.development import WeeklyMessages
from benchmarks.noisy.problem import Problem, Random, normals


@dataclass(eq=False)
class Ruled(Noisy):
    """Its policies are rules: an action for everybody, or a function from the logged states to actions."""

    rules: dict = field(default_factory=dict)
    draws = 1  # the rules give one action in every draw of a state's features

    @cached_property
    def policies(self) -> dict[str, Policy]:
        def policy_of(rule: object) -> Policy:
            if not callable(rule):
                return self.always(int(str(rule)))
            return lambda states: np.eye(self.problem.actions)[rule(states.to_pandas())]

        return {name: policy_of(rule) for name, rule in self.rules.items()}

    def config(self, logs: pa.Table) -> dict:
        config = super().config(logs)
        config["data"]["actions"] = list(range(self.problem.actions))
        return config


def _with(logs: pa.Table, name: str, column: np.ndarray) -> pa.Table:
    return logs.set_column(logs.column_names.index(name), name, pa.array(column))


class HiddenTiredness(WeeklyMessages):
    def observe(self, random: Random, who: pd.DataFrame, level: np.ndarray) -> pd.DataFrame:
        return super().observe(random, who, level).drop(columns="tiredness")


class KnowingSender(HiddenTiredness):
    """The old policy saw the tiredness that the logs leave out, and spared the tired."""

    def habit(self, who: pd.DataFrame, level: np.ndarray) -> np.ndarray:
        return np.where(level[:, None] < 2, [1, 2, 3], [3, 1, 1])


class KnowingAgent(Problem):
    """The agent heard whether the customer was keen, which the logs leave out, and mostly made the offer to those."""

    def customers(self, random: Random, count: int) -> pd.DataFrame:
        return normals(random, count, 6).assign(_keen=random.random(count) < 0.4)

    def mean_reward(self, who: pd.DataFrame, level: np.ndarray) -> np.ndarray:
        base = 0.2 + 0.05 * np.tanh(who.x0) + 0.2 * who["_keen"]
        return np.column_stack([base, base + np.where(who["_keen"], 0.2, -0.12)])

    def habit(self, who: pd.DataFrame, level: np.ndarray) -> np.ndarray:
        return np.where(who[["_keen"]], [0.15, 0.85], [0.85, 0.15])


class Untried(Problem):
    """The last action was never logged, and is ruinous."""

    actions, most_steps, gamma = 3, 5, 0.5

    def customers(self, random: Random, count: int) -> pd.DataFrame:
        return normals(random, count, 4)

    def mean_reward(self, who: pd.DataFrame, level: np.ndarray) -> np.ndarray:
        return np.outer(expit(2 + who.x1), [0.6, 0.8, 0])

    def moves(self, who: pd.DataFrame, level: np.ndarray) -> np.ndarray:
        return np.tile([[0.9], [0.9], [0]], (len(who), 1, 1))

    def habit(self, who: pd.DataFrame, level: np.ndarray) -> np.ndarray:
        return np.tile([1, 1, 0], (len(who), 1))


class Pupils(Problem):
    """A treatment of little worth."""

    def customers(self, random: Random, count: int) -> pd.DataFrame:
        return normals(random, count, 3)

    def mean_reward(self, who: pd.DataFrame, level: np.ndarray) -> np.ndarray:
        return 0.3 * who[["x0"]].to_numpy() + [0, 0.01]

    def reward(self, random: Random, who: pd.DataFrame, mean: np.ndarray) -> np.ndarray:
        return random.normal(mean)


class Schools(Ruled):
    """Whole schools of 40 similar pupils were randomised, and the config does not say so."""

    def logs(self, seed: int) -> pa.Table:
        logs, random = super().logs(seed), np.random.default_rng([seed, 1])
        school = np.arange(len(logs)) // 40
        action = random.integers(2, size=school.max() + 1)[school]
        reward = logs["reward"].to_numpy() + 0.01 * (action - logs["action"].to_numpy())
        reward += random.normal(0, 0.5, school.max() + 1)[school]
        return _with(_with(logs, "action", action), "reward", reward).append_column("school", pa.array(school))


class ManyArms(Problem):
    actions = 26

    def customers(self, random: Random, count: int) -> pd.DataFrame:
        return normals(random, count, 5)

    def mean_reward(self, who: pd.DataFrame, level: np.ndarray) -> np.ndarray:
        return expit(-1 + 0.4 * who[["x0"]].to_numpy() + np.linspace(-0.5, 0.8, 26))


class RareAd(Problem):
    """The right ad has 4% of clicks and the other 3%. The second is shown once in 40 times."""

    def customers(self, random: Random, count: int) -> pd.DataFrame:
        return pd.DataFrame({"kind": random.integers(2, size=count)})

    def mean_reward(self, who: pd.DataFrame, level: np.ndarray) -> np.ndarray:
        return 0.03 + 0.01 * np.eye(2)[who.kind]

    def habit(self, who: pd.DataFrame, level: np.ndarray) -> np.ndarray:
        return np.tile([0.975, 0.025], (len(who), 1))


@dataclass(eq=False)
class Growing(Ruled):
    """Ever more customers join, so most episodes are young when the logs end. `days` pass after each action."""

    days: tuple[int, ...] = (1, 1, 1)

    @cached_property
    def gaps(self) -> np.ndarray:
        return np.array(self.days)

    def logs(self, seed: int) -> pa.Table:
        rows = super().logs(seed).sort_by([("episode", "ascending"), ("step", "ascending")])
        episode, gap = rows["episode"].to_numpy(), pd.Series(self.gaps[rows["action"].to_numpy()])
        age = np.random.default_rng([seed, 1]).exponential(8, self.episodes).astype(int).clip(max=24)
        day = (gap.groupby(episode).cumsum() - gap).to_numpy() - age[episode]
        return _with(rows, "step", day).filter(day <= 0)

    def config(self, logs: pa.Table) -> dict:
        return super().config(logs) | {"time_unit": 1}


def _sparing(states: pd.DataFrame) -> np.ndarray:
    return np.where(states.tiredness > 1.5, 0, np.where(states.x2 > states.x1 - 0.5, 2, 1))


_MESSAGES = {"sparing": _sparing, "always promote": 2}
_BLIND = {"keenest only": lambda states: np.where(states.x2 > 1.1, 2, 0), "always promote": 2}
SETTINGS = {
    each.name: each
    for each in (
        Ruled("messages", WeeklyMessages(0), 6_000, _MESSAGES),
        Ruled("hidden_tiredness", HiddenTiredness(0), 6_000, _BLIND),
        Ruled("knowing_sender", KnowingSender(0), 2_000, _BLIND),
        Ruled("knowing_agent", KnowingAgent(0), 4_000, {"always offer": 1}),
        Growing("young_episodes", WeeklyMessages(0), 4_000, _MESSAGES),
        Growing("paced_by_actions", WeeklyMessages(0), 4_000, _MESSAGES, days=(3, 2, 1)),
        Ruled("untried_action", Untried(0), 1_000, {"tries it": lambda states: np.where(states.x0 > 0.9, 2, 1)}),
        Schools("schools", Pupils(0), 4_000, {"treat all": 1}),
        Ruled("26_arms", ManyArms(0), 3_000, {"best arm": 25, "by x1": lambda states: (states.x1 > 0) * 13}),
        Ruled("rare_ad", RareAd(0), 10_000, {"right ad": lambda states: states.kind}),
    )
}
