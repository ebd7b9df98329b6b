"""Problems drawn at random from one family, so that there are always unseen ones."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from benchmarks.noisy.problem import Problem, Random, ladder, normals

_ITEM_FEATURES, _USED_COLUMNS = 6, 4


@dataclass
class Drawn(Problem):
    """A few of the columns bear on the reward: smoothly, by a threshold, and in a product."""

    seed: int = 0
    actions: int = 2
    columns: int = 10
    labels: int = 0  # the values of one label column, each with effects of its own; 0 for no such column
    signal: float = 0.3  # the size of the actions' effects, where the noise is about 1
    skew: float = 0.0  # the size of the logging policy's logits
    noise: str = "normal"  # or "click" or "heavy"
    has_catalogue: bool = False
    levels: int = 1
    fresh_rows = 4_000

    def __post_init__(self) -> None:
        self.most_steps, self.gamma = (12, 0.9) if self.levels > 1 else (1, 0.0)

    @classmethod
    def at_random(cls, seed: int, has_catalogue: bool) -> "Drawn":
        random = np.random.default_rng(seed)

        def log_uniform(low: float, high: float) -> float:
            return float(np.exp(random.uniform(np.log(low), np.log(high))))

        levels, rows = int(random.choice([1, 1, 5])), log_uniform(300, 150_000)
        return cls(
            episodes=round(rows / (8 if levels > 1 else 1)),
            seed=seed,
            actions=round(log_uniform(5, 300) if has_catalogue else log_uniform(2, 25)),
            columns=round(log_uniform(_USED_COLUMNS, 150)),
            labels=int(random.choice([0, 0, 8, 500])),
            signal=log_uniform(0.02, 3),
            skew=float(random.choice([0, 1, 3])),
            noise=str(random.choice(["normal", "click", "heavy"])),
            has_catalogue=has_catalogue,
            levels=levels,
        )

    def _fixed(self, part: int) -> Random:
        return np.random.default_rng([self.seed, part])

    @cached_property
    def _items(self) -> np.ndarray:
        return self._fixed(0).normal(size=(self.actions, _ITEM_FEATURES))

    def catalogue(self) -> pd.DataFrame | None:
        return pd.DataFrame(self._items).add_prefix("f") if self.has_catalogue else None

    def customers(self, random: Random, count: int) -> pd.DataFrame:
        who = normals(random, count, self.columns)
        who["_label"] = np.minimum(random.zipf(1.3, count) - 1, max(self.labels - 1, 0))
        return who.assign(label="label " + who["_label"].astype(str)) if self.labels else who

    def observe(self, random: Random, who: pd.DataFrame, level: np.ndarray) -> pd.DataFrame:
        seen = super().observe(random, who, level)
        return seen.assign(level=level) if self.levels > 1 else seen

    def mean_reward(self, who: pd.DataFrame, level: np.ndarray) -> np.ndarray:
        of_label = self._fixed(1).normal(size=max(self.labels, 1))[who["_label"]]
        tastes = np.column_stack([np.ones(len(who)), who.x0, who.x1 > 0, np.sin(2 * who.x2), who.x0 * who.x3, of_label])
        effects = self.signal * tastes @ self._items.T / np.sqrt(_ITEM_FEATURES)
        means = effects + (0.5 * who.x3.to_numpy() + 0.2 * level)[:, None]
        return {"normal": means, "click": expit(means - 2), "heavy": np.logaddexp(0, means)}[self.noise]

    def reward(self, random: Random, who: pd.DataFrame, mean: np.ndarray) -> np.ndarray:
        if self.noise == "click":
            return super().reward(random, who, mean)
        return random.normal(mean) if self.noise == "normal" else mean * random.lognormal(-0.72, 1.2, len(mean))

    def moves(self, who: pd.DataFrame, level: np.ndarray) -> np.ndarray:
        if self.levels == 1:
            return super().moves(who, level)
        up = self._fixed(2).uniform(0, 0.7, self.actions)
        return 0.92 * ladder(level, up, np.full(self.actions, 0.25), self.levels)

    def habit(self, who: pd.DataFrame, level: np.ndarray) -> np.ndarray:
        seen = np.column_stack([np.ones(len(who)), who.x0, who.x2])
        return softmax(self.skew * seen @ self._fixed(3).normal(size=(3, self.actions)) / np.sqrt(3), 1)
