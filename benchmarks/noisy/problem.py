"""A simulated business that writes noisy logs, and scores any policy exactly.

Each customer has fixed traits, which never repeat, and a level that actions move, such as how tired they are of
messages. Given the traits that is a small MDP, so values are solved for rather than sampled. A one-step problem has
one level, which every customer leaves at once.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from rlcore import Policy
from rlcore.data import values

Random = np.random.Generator


@dataclass
class Problem:
    """A subclass writes `customers` and `mean_reward`, and whatever else differs from a one-step randomised trial."""

    episodes: int
    actions = 2
    levels = 1
    most_steps = 1  # an episode that gets this far is truncated
    gamma = 0.0
    masked = False
    fresh_rows = 20_000  # on which policies are scored

    def customers(self, random: Random, count: int) -> pd.DataFrame:
        """Their traits. A column whose name begins with an underscore is never logged."""
        raise NotImplementedError

    def mean_reward(self, who: pd.DataFrame, level: np.ndarray) -> np.ndarray:
        """[rows, actions]"""
        raise NotImplementedError

    def reward(self, random: Random, who: pd.DataFrame, mean: np.ndarray) -> np.ndarray:
        """A draw with this mean in each row; by default a click."""
        return (random.random(len(mean)) < mean) * 1.0

    def moves(self, who: pd.DataFrame, level: np.ndarray) -> np.ndarray:
        """[rows, actions, levels]: the chance of each next level. With what remains, the episode ends."""
        return np.zeros((len(who), self.actions, 1))

    def allowed(self, who: pd.DataFrame, level: np.ndarray) -> np.ndarray:
        """[rows, actions]; where it is overridden, `masked` is set."""
        return np.ones((len(who), self.actions), bool)

    def habit(self, who: pd.DataFrame, level: np.ndarray) -> np.ndarray:
        """[rows, actions]: the logging policy, before the mask is applied and each row is scaled to add up to 1."""
        return np.ones((len(who), self.actions))

    def observe(self, random: Random, who: pd.DataFrame, level: np.ndarray) -> pd.DataFrame:
        """The features that are logged. Those that are drawn afresh for each row must not matter."""
        return who[[name for name in who if not name.startswith("_")]]

    def catalogue(self) -> pd.DataFrame | None:
        """The actions' features, a row for each, where they have any."""
        return None

    def spelling(self) -> pd.DataFrame:
        """The columns in which an action is logged, a row for each action."""
        return pd.DataFrame({"action": range(self.actions)})

    # The logs.

    def logs(self, seed: int) -> pa.Table:
        """Every episode begins at level 0."""
        random = np.random.default_rng(seed)
        everyone = self.customers(random, self.episodes)
        episode, level, steps = np.arange(self.episodes), np.zeros(self.episodes, int), []
        for step in range(self.most_steps):
            who, row = everyone.iloc[episode].reset_index(drop=True), np.arange(len(episode))
            chances = self.logging_policy(who, level)
            action = draw_from(random, chances)
            moves = self.moves(who, level)[row, action]
            following = draw_from(random, np.column_stack([moves, 1 - moves.sum(1)]))
            ended = following == self.levels
            outcome = {
                "episode": episode,
                "step": np.full(len(episode), step),
                "action": action,
                "propensity": chances[row, action],
                "reward": self.reward(random, who, self.mean_reward(who, level)[row, action]),
                "terminal": ended,
            }
            seen = self.states(random, who, level)
            steps.append(pa.table(dict(zip(seen.column_names, seen.columns, strict=True)) | outcome))
            episode, level = episode[~ended], following[~ended]
            if ended.all():
                break
        logs = pa.concat_tables(steps)
        for name, column in self.spelling().drop(columns="action", errors="ignore").items():
            logs = logs.append_column(name, pa.array(column).take(logs["action"]))
        return logs

    @cached_property
    def features(self) -> list[str]:
        random = np.random.default_rng(0)
        return list(self.observe(random, self.customers(random, 2), np.zeros(2, int)))

    def config(self, logs: pa.Table | str, trainer: str) -> dict[str, Any]:
        """Default settings. Where the actions have no features, parametric DQN's catalogue gives each a label."""
        data: dict[str, Any] = {"path": logs, "episode": "episode", "order": "step", "features": self.features}
        data |= {role: role for role in ("reward", "terminal", "propensity")}
        parts = list(self.spelling())
        data["action"] = parts if len(parts) > 1 else parts[0]
        if self.masked:
            data["allowed_actions"] = "allowed"
        if trainer == "parametric_dqn":
            items = self.catalogue()
            if items is None:
                items = pd.DataFrame({"name": [f"action {at}" for at in range(self.actions)]})
            data["action_features"] = {"path": items.reset_index(names="id"), "key": "id", "features": list(items)}
        return {"data": data, "gamma": self.gamma, "trainer": {"type": trainer}}

    def logging_policy(self, who: pd.DataFrame, level: np.ndarray) -> np.ndarray:
        weights = self.habit(who, level) * self.allowed(who, level)
        return weights / weights.sum(1, keepdims=True)

    def states(self, random: Random, who: pd.DataFrame, level: np.ndarray) -> pa.Table:
        seen = pa.Table.from_pandas(self.observe(random, who, level), preserve_index=False).replace_schema_metadata()
        if not self.masked:
            return seen
        allowed = self.allowed(who, level)
        return seen.append_column("allowed", values.lists(allowed.sum(1), pa.array(np.nonzero(allowed)[1])))

    # The truth, on fresh customers at each of their levels.

    def fresh_customers(self, random: Random, count: int) -> pd.DataFrame:
        """Overridden where traits come from a data set, part of which must stay out of the logs."""
        return self.customers(random, count)

    @cached_property
    def _grid(self) -> tuple[pd.DataFrame, np.ndarray]:
        count = max(1_000, self.fresh_rows // self.levels)
        who = self.fresh_customers(np.random.default_rng(2**31), count)
        everyone_at_every_level = who.iloc[np.repeat(np.arange(count), self.levels)].reset_index(drop=True)
        return everyone_at_every_level, np.tile(np.arange(self.levels), count)

    @property
    def draws(self) -> int:
        """Of each state's features. With only one, a customer who returned to a level would always get one action."""
        return 10 if self.levels > 1 else 1

    @cached_property
    def fresh_states(self) -> pa.Table:
        random = np.random.default_rng(2**31)
        return pa.concat_tables(self.states(random, *self._grid) for _ in range(self.draws))

    def mean_over_draws(self, table: np.ndarray) -> np.ndarray:
        """From [fresh states, actions] to a row for each customer at each level."""
        return table.reshape(self.draws, -1, self.actions).mean(0)

    @cached_property
    def _dynamics(self) -> tuple[np.ndarray, np.ndarray]:
        return self.mean_reward(*self._grid), self.moves(*self._grid)

    def _state_values(self, policy: np.ndarray) -> np.ndarray:
        """[customers, levels], from (I - gamma P) v = r."""
        reward, moves = self._dynamics
        onward = np.einsum("ra,ral->rl", policy, moves).reshape(-1, self.levels, self.levels)
        earned = (policy * reward).sum(1).reshape(-1, self.levels, 1)
        return np.linalg.solve(np.eye(self.levels) - self.gamma * onward, earned)[:, :, 0]

    def _value(self, policy: np.ndarray) -> float:
        return float(self._state_values(policy)[:, 0].mean())

    @cached_property
    def logged_value(self) -> float:
        return self._value(self.logging_policy(*self._grid))

    @cached_property
    def best_value(self) -> float:
        """By policy iteration."""
        reward, moves = self._dynamics
        allowed, policy = self.allowed(*self._grid), self.logging_policy(*self._grid)
        for _ in range(min(self.levels, 20)):
            later = np.repeat(self._state_values(policy), self.levels, 0)
            q = reward + self.gamma * np.einsum("ral,rl->ra", moves, later)
            policy = self._one_hot(np.where(allowed, q, -np.inf).argmax(1))
        return self._value(policy)

    def _one_hot(self, action: np.ndarray) -> np.ndarray:
        return action[:, None] == np.arange(self.actions)

    def _share_of_gap(self, policy: np.ndarray) -> float:
        return (self._value(policy) - self.logged_value) / (self.best_value - self.logged_value)

    def score(self, action: np.ndarray) -> float:
        """The share of the gap from the logging policy to the best that these choices in `fresh_states` close."""
        policy = self.mean_over_draws(self._one_hot(action))
        if policy[~self.allowed(*self._grid)].any():
            raise ValueError("The policy takes an action that is not allowed.")
        return self._share_of_gap(policy)

    def score_policy(self, policy: Policy) -> float:
        numbers = {parts: at for at, parts in enumerate(self.spelling().itertuples(index=False, name=None))}
        spelt = (tuple(action.values()) if isinstance(action, dict) else (action,) for action in policy.actions)
        return self.score(np.array([numbers[parts] for parts in spelt])[policy.q_values(self.fresh_states).argmax(1)])

    def best_single_action(self) -> float:
        """The score of the truly best action for everybody; where it is not allowed, the logging policy decides."""
        allowed, logging = self.allowed(*self._grid), self.logging_policy(*self._grid)
        rules = (np.where(allowed[:, [at]], np.arange(self.actions) == at, logging) for at in range(self.actions))
        return max(map(self._share_of_gap, rules))


def draw_from(random: Random, chances: np.ndarray) -> np.ndarray:
    bounds = chances.cumsum(1)
    return (bounds <= random.random((len(bounds), 1)) * bounds[:, -1:]).sum(1)


def normals(random: Random, count: int, columns: int, prefix: str = "x") -> pd.DataFrame:
    return pd.DataFrame(random.normal(size=(count, columns)), columns=[f"{prefix}{at}" for at in range(columns)])


def ladder(level: np.ndarray, up: np.ndarray, down: np.ndarray, levels: int) -> np.ndarray:
    """[rows, actions, levels], from each action's chances of a step up and a step down."""
    rungs = np.eye(levels)
    above, below, same = (rungs[np.clip(level + by, 0, levels - 1)][:, None] for by in (1, -1, 0))
    return up[..., None] * above + down[..., None] * below + (1 - up - down)[..., None] * same
