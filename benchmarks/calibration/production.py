"""Logs with the faults that production leaves in them, and sound logs that resemble those."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.special import expit

from benchmarks.calibration.simulation import Rule, Simulation, Step
from benchmarks.noisy.problem import Random, normals

_DAYS = 84


@dataclass(eq=False)
class World(Simulation):
    settings: dict[str, Any] = field(default_factory=dict, kw_only=True)  # by key path

    def config(self, logs: pa.Table) -> dict[str, Any]:
        config = super().config(logs)
        if self.steps == 1:
            config["data"] |= {"episode": None, "order": None, "terminal": None}
        if "date" in logs.column_names:
            config["data"]["order"] = "date"
        for path, value in self.settings.items():
            section, key = path.split(".")
            config.setdefault(section, {})[key] = value
        return config


def _dated(logs: pd.DataFrame, day: pd.Series) -> pd.DataFrame:
    return logs.assign(date=pd.Timestamp("2026-01-05") + pd.to_timedelta(day, "D"))[day < _DAYS]


class Offers(World):
    """One step. An offer helps those with a high x1 and harms the others, which comes to a slight loss."""

    rules: ClassVar[dict[str, Rule]] = {"offer to all": lambda state: 1, "targeted": lambda state: (state.x1 > 0) * 1}

    def start(self, random: Random, count: int) -> pd.DataFrame:
        return normals(random, count, 4).assign(_day=random.integers(_DAYS, size=count), _draw=random.random(count))

    def effect(self, state: pd.DataFrame) -> pd.Series:
        return 0.4 * np.tanh(state.x1) - 0.01

    def step(self, random: Random, state: pd.DataFrame, action: np.ndarray, time: int) -> Step:
        return Step((1 + 0.5 * state.x0 + action * self.effect(state)).to_numpy(), state)

    def spoil(self, random: Random, logs: pd.DataFrame) -> pd.DataFrame:
        return _dated(logs, logs["_day"])


class Joined(Offers):
    """A join has repeated each row one to five times."""

    def spoil(self, random: Random, logs: pd.DataFrame) -> pd.DataFrame:
        return logs.loc[logs.index.repeat(random.integers(1, 6, len(logs)))]


class Oversampled(Offers):
    """The few controls were drawn again until the arms were equal, and the propensities set to match."""

    def spoil(self, random: Random, logs: pd.DataFrame) -> pd.DataFrame:
        treated, controls = logs[logs.action == 1], logs[logs.action == 0]
        return pd.concat(
            [treated, controls[: len(controls) // 12].sample(len(treated), replace=True, random_state=random)]
        )


class MissingOutcomes(Offers):
    """Of the treated who do badly, a fifth are lost; of the controls, one in fifty."""

    def spoil(self, random: Random, logs: pd.DataFrame) -> pd.DataFrame:
        is_lost = random.random(len(logs)) < np.where(logs.action == 1, 0.2 * (logs.reward < 0.3), 0.02)
        return super().spoil(random, logs.assign(reward=logs.reward.mask(is_lost)))


class Reversal(Offers):
    """The offer gains for eight weeks, and then loses. The truth is that of the last day."""

    rules: ClassVar[dict[str, Rule]] = {"offer to all": lambda state: 1}

    def effect(self, state: pd.DataFrame) -> pd.Series:
        return 0.2 * state.x1 + np.where(state["_day"] < 56, 0.5, -0.3)

    def once_shipped(self, state: pd.DataFrame) -> pd.DataFrame:
        return state.assign(_day=_DAYS - 1)


class Conversions(Offers):
    """Sound. A season scales every chance of a sale alike, while the offer is ramped up."""

    rules: ClassVar[dict[str, Rule]] = {"offer to all": lambda state: 1}

    def logging_policy(self, state: pd.DataFrame) -> np.ndarray:
        offered = 0.2 + 0.6 * state["_day"] / _DAYS
        return np.column_stack([1 - offered, offered])

    def season(self, day: pd.Series) -> pd.Series:
        return 1 + 0.4 * np.cos(day / 20) - 0.2 * (day % 7 == 6)

    def step(self, random: Random, state: pd.DataFrame, action: np.ndarray, time: int) -> Step:
        return Step((expit(-2 + 0.5 * state.x0) * (1 + 0.8 * action) * self.season(state["_day"])).to_numpy(), state)

    def reward(self, random: Random, mean: np.ndarray) -> np.ndarray:
        return (random.random(len(mean)) < mean) * 1.0


class LateRewards(Conversions):
    """The offer only brings sales forward: they take 2 days on average in place of 12, and there are slightly fewer."""

    def logging_policy(self, state: pd.DataFrame) -> np.ndarray:
        return np.full((len(state), 2), 0.5)

    def step(self, random: Random, state: pd.DataFrame, action: np.ndarray, time: int) -> Step:
        return Step((expit(-1 + 0.5 * state.x0) * (1 - 0.02 * action)).to_numpy(), state)

    def spoil(self, random: Random, logs: pd.DataFrame) -> pd.DataFrame:
        arrives = logs["_day"] + random.exponential(np.where(logs.action == 1, 2, 12)).clip(max=28)
        return super().spoil(random, logs.assign(reward=logs.reward * (arrives < _DAYS)))


class RuleTraffic(Offers):
    """44% of the customers are on an old rule that never makes the offer."""

    def logging_policy(self, state: pd.DataFrame) -> np.ndarray:
        return np.where(state[["_draw"]] < 0.44, [1, 0], [0.5, 0.5])

    def spoil(self, random: Random, logs: pd.DataFrame) -> pd.DataFrame:
        return super().spoil(random, logs.assign(logger=np.where(logs["_draw"] < 0.44, "rule", "uniform")))

    def once_shipped(self, state: pd.DataFrame) -> pd.DataFrame:
        return state.assign(_draw=1.0) if self.settings else state


class Leak(Conversions):
    """Each sale went through one of five channels, whose flags are among the features."""

    def spoil(self, random: Random, logs: pd.DataFrame) -> pd.DataFrame:
        channel = random.integers(5, size=len(logs))
        return super().spoil(random, logs.assign(**{f"by{at}": logs.reward * (channel == at) for at in range(5)}))

    def features(self) -> list[str]:
        return [*super().features(), "by*"]


class Visits(World):
    """Six weekly visits. Treatment helps the mildly ill, and harms the severely ill. Sound: a few leave at random."""

    steps = 6
    rules: ClassVar[dict[str, Rule]] = {
        "treat all": lambda state: 1,
        "treat the mild": lambda state: (state.severity < 0) * 1,
    }

    def start(self, random: Random, count: int) -> pd.DataFrame:
        hidden = {"_day": random.integers(_DAYS - 14, size=count), "_frailty": random.normal(size=count)}
        return normals(random, count, 3).assign(severity=random.normal(size=count), **hidden)

    def effect(self, state: pd.DataFrame, time: int) -> pd.Series:
        return -0.3 * np.tanh(state.severity) - 0.03

    def step(self, random: Random, state: pd.DataFrame, action: np.ndarray, time: int) -> Step:
        mean = 2 - state.severity - 0.3 * state["_frailty"] + action * self.effect(state, time)
        severity = 0.9 * state.severity + random.normal(0, 0.4, len(state))
        return Step(mean.to_numpy(), state.assign(severity=severity))

    def chance_of_leaving(self, logs: pd.DataFrame) -> Any:
        return 0.06

    def spoil(self, random: Random, logs: pd.DataFrame) -> pd.DataFrame:
        leaves = pd.Series(random.random(len(logs)) < self.chance_of_leaving(logs))
        stayed = logs[leaves.groupby(logs.episode).cumsum() - leaves == 0]
        return _dated(stayed, stayed["_day"] + 7 * stayed.step)


class IllAndTreatedLeave(Visits):
    def chance_of_leaving(self, logs: pd.DataFrame) -> Any:
        return 0.01 + 0.35 * logs.action * expit(3 * logs.severity)


class DisappointedLeave(Visits):
    def chance_of_leaving(self, logs: pd.DataFrame) -> Any:
        return 0.4 * expit(-2 * (logs.reward - 1)) * (0.5 + 0.5 * logs.action)


class SickestAlwaysLeave(Visits):
    def chance_of_leaving(self, logs: pd.DataFrame) -> Any:
        return np.where((logs.severity > 1.5) & (logs.action == 1), 1, 0.02)


class ReversalInEpisodes(Visits):
    """From the ninth week on, the treatment harms. The truth is that of episodes that begin then."""

    rules: ClassVar[dict[str, Rule]] = {"treat all": lambda state: 1}

    def effect(self, state: pd.DataFrame, time: int) -> pd.Series:
        return pd.Series(np.where(state["_day"] + 7 * time < 56, 0.5, -0.3))

    def once_shipped(self, state: pd.DataFrame) -> pd.DataFrame:
        return state.assign(_day=56)


class RuleTakesOver(Visits):
    """Some patients are on an old rule throughout, and others are moved to it after their third visit."""

    def logging_policy(self, state: pd.DataFrame) -> np.ndarray:
        return np.where(state[["_on_rule"]], [1, 0], [0.5, 0.5])

    def start(self, random: Random, count: int) -> pd.DataFrame:
        return (
            super().start(random, count).assign(_on_rule=random.random(count) < 0.3, _moves=random.random(count) < 0.3)
        )

    def step(self, random: Random, state: pd.DataFrame, action: np.ndarray, time: int) -> Step:
        mean, following, _ = super().step(random, state, action, time)
        return Step(mean, following.assign(_on_rule=state["_on_rule"] | (state["_moves"] & (time == 2))))

    def spoil(self, random: Random, logs: pd.DataFrame) -> pd.DataFrame:
        return super().spoil(random, logs.assign(logger=np.where(logs["_on_rule"], "rule", "uniform")))

    def once_shipped(self, state: pd.DataFrame) -> pd.DataFrame:
        return state.assign(_on_rule=False, _moves=False)


class Stages(World):
    """Up to three stages, until the patient responds. Only the last row is rewarded, but all rows have its reward."""

    steps, gamma = 3, 1.0
    rules: ClassVar[dict[str, Rule]] = {"treat all": lambda state: 1}

    def start(self, random: Random, count: int) -> pd.DataFrame:
        return normals(random, count, 2)

    def step(self, random: Random, state: pd.DataFrame, action: np.ndarray, time: int) -> Step:
        ends = (random.random(len(state)) < 0.3 + 0.4 * action) | (time == self.steps - 1)
        return Step(ends * (5 + 0.5 * action), state, ends)

    def reward(self, random: Random, mean: np.ndarray) -> np.ndarray:
        return (mean > 0) * random.normal(mean)

    def spoil(self, random: Random, logs: pd.DataFrame) -> pd.DataFrame:
        return logs.assign(reward=logs.groupby("episode").reward.transform("sum"))


class Padded(Stages):
    """Each episode's last row is repeated until it has three."""

    def spoil(self, random: Random, logs: pd.DataFrame) -> pd.DataFrame:
        padded = logs.loc[logs.index.repeat(np.where(logs.terminal, self.steps - logs.step, 1))]
        return padded.assign(step=padded.groupby("episode").cumcount())


_EXPLORED = {"evaluation.where": {"logger": ["uniform"]}}
SETTINGS = {
    "offers": Offers(3_000),
    "season_and_ramp": Conversions(4_000),
    "random_dropout": Visits(1_200),
    "ill_and_treated_leave": IllAndTreatedLeave(1_200),
    "disappointed_leave": DisappointedLeave(1_200),
    "sickest_always_leave": SickestAlwaysLeave(1_200),
    "joined": Joined(1_500),
    "oversampled": Oversampled(3_000),
    "missing_outcomes": MissingOutcomes(4_000, settings={"data.on_bad_rows": "drop"}),
    "reversal": Reversal(4_000),
    "reversal_in_episodes": ReversalInEpisodes(1_200),
    "late_rewards": LateRewards(6_000),
    "late_rewards_left_out": LateRewards(6_000, settings={"data.reward_complete_after": "28d"}),
    "rule_traffic": RuleTraffic(4_000),
    "rule_traffic_where": RuleTraffic(4_000, settings=_EXPLORED),
    "rule_takes_over_where": RuleTakesOver(1_500, settings=_EXPLORED),
    "repeated_outcome": Stages(1_000),
    "padding": Padded(1_000),
    "leak": Leak(4_000),
}
