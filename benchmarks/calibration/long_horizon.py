"""Long episodes, in which no logged one follows a policy from start to end."""

from typing import Any, ClassVar

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.special import expit, softmax

from benchmarks.calibration.simulation import Rule, Simulation, Step
from benchmarks.noisy.problem import Random, normals


class Habit(Simulation):
    """A tip builds a habit in those who like tips. A sale earns now, and leaves the customer tired of sales."""

    actions, steps = 3, 40  # nothing, a tip, a sale
    rules: ClassVar[dict[str, Rule]] = {
        "paced": lambda state: np.where(state.fatigue < 0.5, 2, np.where(state.x1 > 0, 1, 0)),
        "always sell": lambda state: 2,
    }

    def start(self, random: Random, count: int) -> pd.DataFrame:
        return normals(random, count, 8).assign(habit=random.normal(0, 0.5, count), fatigue=random.random(count))

    def step(self, random: Random, state: pd.DataFrame, action: np.ndarray, time: int) -> Step:
        sale = (action == 2) * (1.2 - state.fatigue.clip(upper=2)) * expit(1 + state.x2)
        mean = 1 + 0.3 * state.x0 + 0.5 * np.tanh(state.habit) + sale
        habit = 0.85 * state.habit + 0.2 * (action == 1) * np.tanh(2 * state.x1) + random.normal(0, 0.15, len(state))
        fatigue = 0.75 * state.fatigue + 0.5 * (action == 2) + random.normal(0, 0.05, len(state))
        return Step(mean.to_numpy(), state.assign(habit=habit, fatigue=fatigue))


class Course(Simulation):
    """Only the exam after the last lesson pays. A lesson teaches most where its level suits the pupil's skill."""

    actions, steps, gamma = 3, 30, 1.0  # an easy, a middling or a hard lesson
    rules: ClassVar[dict[str, Rule]] = {
        "suited": lambda state: np.digitize(state.skill, [-0.5, 0.5]),
        "always easy": lambda state: 0,
    }

    def start(self, random: Random, count: int) -> pd.DataFrame:
        return normals(random, count, 6).assign(skill=random.normal(-1, 0.7, count))

    def step(self, random: Random, state: pd.DataFrame, action: np.ndarray, time: int) -> Step:
        gain = 0.1 * np.exp(-np.square(action - 1 - state.skill.clip(-1, 1))) + 0.015 * state.x0
        skill = state.skill + gain + random.normal(0, 0.15, len(state))
        passes = expit(1.5 * (skill - 1.5)) * (time == self.steps - 1)
        return Step(passes.to_numpy(), state.assign(skill=skill))

    def reward(self, random: Random, mean: np.ndarray) -> np.ndarray:
        return (random.random(len(mean)) < mean) * 1.0


class Infusion(Simulation):
    """A dose holds a drifting level in range. Far from it the patient may be lost. Nurses lean the right way."""

    actions, steps, gamma = 3, 60, 0.97  # lower, hold, raise
    rules: ClassVar[dict[str, Rule]] = {
        "tight": lambda state: 2 - np.digitize(state.level, [-0.3, 0.3]),
        "lax": lambda state: 2 - np.digitize(state.level, [-2, 2]),
    }

    def start(self, random: Random, count: int) -> pd.DataFrame:
        return normals(random, count, 10).assign(level=random.normal(0, 1, count))

    def logging_policy(self, state: pd.DataFrame) -> np.ndarray:
        return softmax(np.outer(state.level.clip(-2, 2), [0.4, 0, -0.4]), 1)

    def step(self, random: Random, state: pd.DataFrame, action: np.ndarray, time: int) -> Step:
        change = 0.5 * (action - 1) * np.exp(0.2 * state.x0) + 0.08 * state.x1 + random.normal(0, 0.35, len(state))
        is_lost = random.random(len(state)) < 0.005 + 0.05 * expit(3 * (state.level.abs() - 2))
        mean = 2 * np.exp(-np.square(state.level) / 2) - 0.1 * (action != 1)
        return Step(mean.to_numpy(), state.assign(level=0.95 * state.level + change), is_lost.to_numpy())


class Programme(Simulation):
    """Weekly offers by a rule that explores a tenth of the time. Revenue is skewed, and leavers only fall silent."""

    actions, steps, gamma = 4, 16, 0.95  # nothing, a newsletter, a small coupon, a large one
    weeks = 12  # that were logged
    rules: ClassVar[dict[str, Rule]] = {
        "coupons for the keen": lambda state: np.where(state.fatigue > 1, 0, np.where(state.x1 > 0, 2, 1)),
        "never send": lambda state: 0,
    }

    def start(self, random: Random, count: int) -> pd.DataFrame:
        state = normals(random, count, 37).assign(tier=random.choice(["free", "plus", "pro"], count))
        return state.assign(spend=random.lognormal(1.5, 0.7, count), fatigue=0.0, interest=random.normal(size=count))

    def logging_policy(self, state: pd.DataFrame) -> np.ndarray:
        rule = np.where(state.interest < -0.5, 3, np.where(state.spend > 5, 2, 1))
        return 0.9 * np.eye(4)[rule] + 0.1 / 4

    def step(self, random: Random, state: pd.DataFrame, action: np.ndarray, time: int) -> Step:
        keen = expit(2 * state.x1.to_numpy())
        uplift = np.choose(action, [0, 0.1, 0.5 * keen - 0.15, 0.7 * keen - 0.45]) * np.exp(-0.5 * state.fatigue)
        mean = state.spend * (1 + 0.2 * (state.tier == "pro")) * (0.5 + expit(state.interest)) * (1 + uplift)
        fatigue = 0.7 * state.fatigue + np.array([0, 0.25, 0.5, 0.6])[action]
        interest = 0.8 * state.interest + random.normal(0, 0.6, len(state))
        leaves = random.random(len(state)) < expit(-4 + 0.8 * state.fatigue - 0.5 * state.interest)
        return Step(mean.to_numpy(), state.assign(fatigue=fatigue, interest=interest), leaves.to_numpy())

    def reward(self, random: Random, mean: np.ndarray) -> np.ndarray:
        return (random.random(len(mean)) < 0.25) * mean / 0.25 * random.lognormal(-0.32, 0.8, len(mean))

    def spoil(self, random: Random, logs: pd.DataFrame) -> pd.DataFrame:
        joined = (random.random(self.episodes) < 0.3) * random.integers(self.weeks, size=self.episodes)
        week = logs.step + joined[logs.episode]
        return logs.assign(week=pd.Timestamp("2026-01-05") + pd.to_timedelta(7 * week, "D"))[week < self.weeks]

    def config(self, logs: pa.Table) -> dict[str, Any]:
        config = super().config(logs)
        config["data"] |= {"order": "week", "terminal": None, "inactive_after": "14d"}
        return config


SETTINGS = {
    "habit": Habit(200),
    "habit_test_split": Habit(1_000, test_share=0.2),
    "course": Course(400),
    "infusion": Infusion(300),
    "programme": Programme(4_000),
}
