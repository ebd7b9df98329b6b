"""A shop and a subscription that run week after week, with a season, a shift, a launch and a retirement."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.optimize import brentq

from benchmarks.noisy.problem import Random, draw_from, ladder, normals

ACTIONS = np.array(["none", "email", "discount", "call", "gift"])
WEEKS, TRIAL_WEEKS, LAUNCH, SHIFT, RETIREMENT = 26, 4, 5, 12, 19  # the trial's weeks are below 0
EPSILON, COST_OF_THE_SHIFT = 0.2, 0.1
_START = np.datetime64("2026-01-05")
Server = Callable[[pd.DataFrame, "Shop", Random], pd.DataFrame]  # from states to their `action` and `propensity`


@dataclass(frozen=True)
class Shop:
    """Every customer gets one decision. Revenue is skewed, and the season multiplies it."""

    newcomers: int  # each week
    week: int = 0
    shift: float = 0.0  # how far the discount's effect has turned round
    levels = 1
    gamma = 0.0

    def mean_rewards(self, who: pd.DataFrame, level: np.ndarray) -> np.ndarray:
        """[rows, actions]"""
        base = 1 + 0.3 * np.tanh(who.x0) + 0.1 * (who.plan == "plus") - 0.1 * level
        discount = 0.1 + 0.4 * np.tanh(1.5 * who.x2) * (1 - 2 * self.shift)
        effects = [
            0 * base,
            0.1 + 0.3 * np.tanh(who.x1),
            discount,
            0.4 * (who.x3 > 0.5) - 0.1,
            0.1 + 0.3 * np.tanh(who.x4),
        ]
        season = 1 + 0.25 * np.sin(2 * np.pi * self.week / WEEKS)
        return season * (np.column_stack(effects) + base.to_numpy()[:, None]).clip(min=0.05)

    def moves(self, level: np.ndarray) -> np.ndarray:
        """[rows, actions, levels]. With what remains, the customer leaves."""
        return np.zeros((len(level), len(ACTIONS), 1))

    @property
    def allowed(self) -> np.ndarray:
        return np.array([True, True, True, self.week < RETIREMENT, self.week >= LAUNCH])

    def customers(self, random: Random, count: int) -> pd.DataFrame:
        return normals(random, count, 8).assign(plan=random.choice(["basic", "plus", "family"], count), level=0)

    def exploring(self, values: np.ndarray, epsilon: float = EPSILON) -> np.ndarray:
        """The probabilities [..., actions] of an epsilon-greedy policy."""
        is_best = np.where(self.allowed, values, -np.inf).argmax(-1)[..., None] == np.arange(len(ACTIONS))
        return (1 - epsilon) * is_best + epsilon * self.allowed / self.allowed.sum()

    def solve(self, who: pd.DataFrame, policy: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """A policy [rows, levels, actions], by default the best that explores, and its values [rows, levels]."""
        rewards = np.stack([self.mean_rewards(who, np.full(len(who), at)) for at in range(self.levels)], 1)
        moves, values = self.moves(np.arange(self.levels)), np.zeros((len(who), self.levels))
        for _ in range(20 if self.gamma else 1):
            q = rewards + self.gamma * np.einsum("lam,rm->rla", moves, values)
            chances = self.exploring(q) if policy is None else policy
            values = (chances * q).sum(2)
        return chances, values

    @cache  # noqa: B019 (there are only a few worlds)
    def costly_shift(self) -> float:
        """The one that costs a tenth of its value to the policy that was best before the launch."""
        who = self.customers(np.random.default_rng(0), 20_000)
        policy, before = self.solve(who)

        def excess(shift: float) -> float:
            after = replace(self, shift=shift).solve(who, policy)[1]
            return after[:, 0].mean() / before[:, 0].mean() - (1 - COST_OF_THE_SHIFT)

        return brentq(excess, 0, 1)

    def in_week(self, week: int, shifts: bool) -> Self:
        return replace(self, week=week, shift=self.costly_shift() * (shifts and week >= SHIFT))

    def config(self, logs: pd.DataFrame) -> dict[str, Any]:
        data = {"path": logs, "episode": "customer", "order": "date", "terminal": "left", "allowed_actions": "allowed"}
        data |= {role: role for role in ("action", "reward", "propensity")}
        data["features"] = ["x*", "plan", *["level"] * (self.levels > 1)]
        return {"data": data, "gamma": self.gamma, "policy": {"epsilon": EPSILON}, "run": {"evaluate": False}}


class Subscription(Shop):
    """Customers stay for about five weeks. Messages tire them, and the tired earn less and leave sooner."""

    levels = 4
    gamma = 0.9

    def moves(self, level: np.ndarray) -> np.ndarray:
        up, down = (np.tile(chances, (len(level), 1)) for chances in ([0, 0.6, 0.3, 0.2, 0.2], [0.6, 0, 0, 0, 0]))
        return ladder(level, up, down, self.levels) * (0.83 - 0.02 * level)[:, None, None]


WORLDS = {"one step": Shop(20_000), "sequential": Subscription(4_000)}  # both make about 20,000 decisions a week


def drawing(chances: np.ndarray, random: Random) -> pd.DataFrame:
    action = draw_from(random, chances)
    return pd.DataFrame({"action": ACTIONS[action], "propensity": chances[np.arange(len(action)), action]})


def uniform(states: pd.DataFrame, world: Shop, random: Random) -> pd.DataFrame:
    return drawing(world.exploring(np.zeros((len(states), len(ACTIONS))), epsilon=1), random)


def oracle(states: pd.DataFrame, world: Shop, random: Random) -> pd.DataFrame:
    return drawing(world.solve(states)[0][np.arange(len(states)), states.level], random)


def play(world: Shop, who: pd.DataFrame, server: Server, random: Random) -> tuple[pd.DataFrame, pd.DataFrame]:
    """One week's logs, whose column `mean` is the truth, and the customers who stay."""
    states = who.assign(allowed=[ACTIONS[world.allowed].tolist()] * len(who))
    logs, level = states.join(server(states, world, random)), who.level.to_numpy()
    rows, action = np.arange(len(who)), pd.Index(ACTIONS).get_indexer(logs.action)
    mean, moves = world.mean_rewards(who, level)[rows, action], world.moves(level)[rows, action]
    following = draw_from(random, np.column_stack([moves, 1 - moves.sum(1)]))
    logs = logs.assign(mean=mean, reward=mean * random.gamma(2, 0.5, len(who)), left=following == world.levels)
    staying = who.assign(level=following)[~logs.left].reset_index(drop=True)
    return logs.assign(week=world.week, date=_START + 7 * world.week), staying


@dataclass(frozen=True)
class History:
    """The weeks so far. The same seed brings the same newcomers, whatever the policy."""

    world: Shop
    seed: int
    weeks: tuple[pd.DataFrame, ...] = ()
    customers: pd.DataFrame | None = None

    @classmethod
    def after_trial(cls, world: Shop, seed: int) -> Self:
        history = cls(world, seed)
        for _ in range(TRIAL_WEEKS * (1 + (world.levels > 1))):
            history = history.next_week(uniform, shifts=False)
        return history

    @property
    def week(self) -> int:
        """The coming one."""
        return int(self.weeks[-1].week[0]) + 1 if self.weeks else -TRIAL_WEEKS * (1 + (self.world.levels > 1))

    def next_week(self, server: Server, shifts: bool) -> Self:
        world, random = self.world.in_week(self.week, shifts), np.random.default_rng([self.seed, len(self.weeks)])
        ids = len(self.weeks) * world.newcomers + np.arange(world.newcomers)
        who = pd.concat([self.customers, world.customers(random, len(ids)).assign(customer=ids)], ignore_index=True)
        logs, staying = play(world, who, server, random)
        return replace(self, weeks=(*self.weeks, logs), customers=staying)

    def logs(self, last_weeks: int) -> pd.DataFrame:
        return pd.concat(self.weeks[-last_weeks:], ignore_index=True).drop(columns="mean")

    @property
    def earned(self) -> float:
        """In expectation, since the trial."""
        return sum(week["mean"].sum() for week in self.weeks if week.week[0] >= 0)
