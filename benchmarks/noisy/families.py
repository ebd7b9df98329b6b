"""Kinds of table that favour a linear model or trees. Each family draws its effects, and its sizes, from a seed."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from benchmarks.noisy.drawn import Drawn
from benchmarks.noisy.problem import Problem, Random, ladder, normals


@dataclass
class Family(Problem):
    seed: int = 0
    signal: float = 1.0  # a factor on the actions' effects

    def fixed(self, part: int) -> Random:
        return np.random.default_rng([self.seed, part])

    def reward(self, random: Random, who: pd.DataFrame, mean: np.ndarray) -> np.ndarray:
        return random.normal(mean)


@dataclass
class Parts(Family):
    """A channel, a message and a slot. Each part suits some customers, and a few pairs go well together."""

    sizes: tuple[int, ...] = (4, 5, 6)

    def __post_init__(self) -> None:
        self._parts = np.array(list(product(*map(range, self.sizes))))
        self.actions = len(self._parts)

    def spelling(self) -> pd.DataFrame:
        return pd.DataFrame(self._parts, columns=["channel", "message", "slot"][: len(self.sizes)]).map(
            "kind {}".format
        )

    def customers(self, random: Random, count: int) -> pd.DataFrame:
        return normals(random, count, 15)

    def mean_reward(self, who: pd.DataFrame, level: np.ndarray) -> np.ndarray:
        fixed, tastes = self.fixed(0), np.column_stack([np.ones(len(who)), who.x0, np.sign(who.x1), np.tanh(who.x2)])
        weights = sum(fixed.normal(size=(4, size))[:, self._parts[:, at]] for at, size in enumerate(self.sizes))
        together = fixed.normal(size=self.sizes[:2])[self._parts[:, 0], self._parts[:, 1]]
        return 0.6 * who.x3.to_numpy()[:, None] + 0.05 * self.signal * (tastes @ weights + together)


@dataclass
class Embedding(Family):
    """Each of many correlated numbers says a little about the customer's tastes."""

    width: int = 192
    actions: int = 5

    @cached_property
    def _mixing(self) -> np.ndarray:
        rotation = np.linalg.qr(self.fixed(0).normal(size=(self.width, self.width)))[0]
        return rotation * np.arange(1, self.width + 1)[:, None] ** -0.4

    def customers(self, random: Random, count: int) -> pd.DataFrame:
        return pd.DataFrame(random.normal(size=(count, self.width)) @ self._mixing).add_prefix("e")

    def mean_reward(self, who: pd.DataFrame, level: np.ndarray) -> np.ndarray:
        directions = self.fixed(1).normal(size=(self.width, 1 + self.actions))
        scores = who.to_numpy() @ (directions / np.linalg.norm(self._mixing @ directions, axis=0))
        return 0.7 * scores[:, :1] + 0.3 * self.signal * scores[:, 1:]


@dataclass
class ManyLabels(Family):
    """A questionnaire. A few answers matter much, and many a little."""

    columns: int = 60
    actions: int = 3

    def customers(self, random: Random, count: int) -> pd.DataFrame:
        return pd.DataFrame(np.array(list("abcd"))[random.integers(4, size=(count, self.columns))]).add_prefix("q")

    def mean_reward(self, who: pd.DataFrame, level: np.ndarray) -> np.ndarray:
        effects = (
            self.fixed(0).normal(size=(self.columns, 4, self.actions)) / np.arange(1, self.columns + 1)[:, None, None]
        )
        answers = np.searchsorted(list("abcd"), who.to_numpy(str))
        return expit(2 * self.signal * effects[np.arange(self.columns), answers].sum(1) - 0.5)

    def reward(self, random: Random, who: pd.DataFrame, mean: np.ndarray) -> np.ndarray:
        return Problem.reward(self, random, who, mean)


@dataclass
class Intricate(Family):
    """The effects are a wide random network of all the columns, so that more rows keep paying."""

    columns: int = 24
    actions: int = 6

    def customers(self, random: Random, count: int) -> pd.DataFrame:
        return normals(random, count, self.columns).astype(np.float32)

    def mean_reward(self, who: pd.DataFrame, level: np.ndarray) -> np.ndarray:
        fixed, strengths = self.fixed(0), np.arange(1, self.columns + 1) ** -0.6
        entry = fixed.normal(size=(self.columns, 64)) * (1.6 * strengths / np.linalg.norm(strengths))[:, None]
        hidden = np.sin(who.to_numpy() @ entry.astype(np.float32) + fixed.uniform(0, 6, 64).astype(np.float32))
        effects = hidden @ fixed.normal(size=(64, 1 + self.actions)).astype(np.float32) / 32**0.5
        return 0.5 * effects[:, :1] + 0.3 * self.signal * effects[:, 1:]


@dataclass
class Prices(Family):
    """The revenue at one of many prices. Each customer has a price at which half would buy."""

    actions: int = 25

    def spelling(self) -> pd.DataFrame:
        return pd.DataFrame({"price": np.linspace(5, 65, self.actions).round(2)})

    def customers(self, random: Random, count: int) -> pd.DataFrame:
        return normals(random, count, 12).assign(region=random.choice(list("NESW"), count))

    def mean_reward(self, who: pd.DataFrame, level: np.ndarray) -> np.ndarray:
        traits = np.column_stack([who.x0, np.tanh(who.x1), who.x2 > 0.4, who.region == "N"])
        worth = 28 * np.exp(self.signal * traits @ self.fixed(0).uniform(0.15, 0.4, 4))
        price = self.spelling().price.to_numpy()
        return price * 0.6 * expit(5 * (1 - price / worth[:, None]))

    def reward(self, random: Random, who: pd.DataFrame, mean: np.ndarray) -> np.ndarray:
        return mean * (random.random(len(mean)) < 0.3) / 0.3


@dataclass
class Ramp(Family):
    """A new offer was ramped up while the season fell. The date is no feature, but the propensities are right."""

    def customers(self, random: Random, count: int) -> pd.DataFrame:
        return normals(random, count, 8).assign(_time=random.random(count))

    def mean_reward(self, who: pd.DataFrame, level: np.ndarray) -> np.ndarray:
        base = 2 - 1.8 * who["_time"] + 0.4 * who.x0
        effect = self.signal * (0.25 + self.fixed(0).uniform(0.1, 0.4) * who.x1)
        return np.column_stack([base, base + effect])

    def habit(self, who: pd.DataFrame, level: np.ndarray) -> np.ndarray:
        offered = 0.1 + 0.8 * who["_time"]
        return np.column_stack([1 - offered, offered])


@dataclass
class Marketplace(Family):
    """What a shopper viewed, and the seller whose page it is, say which offer suits. Both have long tails."""

    items: int = 3_000
    sellers: int = 600
    actions: int = 4

    def customers(self, random: Random, count: int) -> pd.DataFrame:
        def popular(labels: int, size: int) -> np.ndarray:
            return random.choice(labels, size, p=softmax(-0.8 * np.log(np.arange(labels) + 10)))

        # A shopper mostly views items of one category, and an item's number ends in its category's.
        lengths, category = random.integers(1, 13, count), random.integers(10, size=count)
        viewed = popular(self.items, lengths.sum())
        is_loyal = random.random(len(viewed)) < 0.6
        viewed = np.where(is_loyal, viewed // 10 * 10 + np.repeat(category, lengths), viewed)
        lists = np.split(np.char.add("item ", viewed.astype(str)), lengths.cumsum()[:-1])
        seller = popular(self.sellers, count)
        who = normals(random, count, 6).assign(_category=category, _seller=seller, viewed=list(map(list, lists)))
        return who.assign(seller=np.char.add("seller ", seller.astype(str)))

    def mean_reward(self, who: pd.DataFrame, level: np.ndarray) -> np.ndarray:
        fixed = self.fixed(0)
        of_category = fixed.normal(size=(10, self.actions))[who["_category"]]
        of_seller = fixed.normal(size=(self.sellers, self.actions))[who["_seller"]]
        taste = np.outer(who.x0, fixed.normal(size=self.actions))
        return 0.5 * who.x1.to_numpy()[:, None] + self.signal * (0.3 * of_category + 0.25 * of_seller + 0.1 * taste)


@dataclass
class Programme(Family):
    """Weekly offers by a rule that sends too many, and explores a tenth of the time. Most of 41 columns are idle."""

    actions = 4  # nothing, a newsletter, a small coupon, a large one
    levels = 5
    most_steps = 12
    gamma = 0.9
    fresh_rows = 40_000

    def customers(self, random: Random, count: int) -> pd.DataFrame:
        who = normals(random, count, 38).assign(tier=random.choice(["free", "plus", "pro"], count))
        return who.assign(spend=random.lognormal(1.5, 0.6, count))

    def observe(self, random: Random, who: pd.DataFrame, level: np.ndarray) -> pd.DataFrame:
        return who.assign(fatigue=level + random.uniform(-0.4, 0.4, len(who)))

    def mean_reward(self, who: pd.DataFrame, level: np.ndarray) -> np.ndarray:
        keen = expit(2 * who.x1.to_numpy())
        costs = self.fixed(0).uniform(0.8, 1.2, 4) * [0, 0, 0.25, 0.5]
        uplift = np.column_stack([0 * keen, 0.3 * expit(2 * who.x2), 0.9 * keen, 1.2 * keen])
        size = who.spend * (1 + 0.2 * (who.tier == "pro"))
        return size.to_numpy()[:, None] * (1 + self.signal * (uplift * np.exp(-0.5 * level)[:, None] - costs))

    def reward(self, random: Random, who: pd.DataFrame, mean: np.ndarray) -> np.ndarray:
        return (random.random(len(mean)) < 0.3) * mean / 0.3 * random.lognormal(-0.18, 0.6, len(mean))

    def moves(self, who: pd.DataFrame, level: np.ndarray) -> np.ndarray:
        leaves = 0.02 + 0.006 * np.outer(level, [0, 1, 1, 1])
        return ladder(level, np.array([0, 0.4, 0.7, 0.8]), np.array([0.7, 0.1, 0, 0]), self.levels) * (
            1 - leaves[..., None]
        )

    def habit(self, who: pd.DataFrame, level: np.ndarray) -> np.ndarray:
        return 0.9 * np.eye(4)[np.where(who.x0 < -0.5, 3, np.where(who.spend > 5, 2, 1))] + 0.1 / 4


PROBLEMS: dict[str, Problem] = {
    "parts": Parts(60_000),
    "embedding": Embedding(30_000),
    "many_labels": ManyLabels(2_400),
    "intricate": Intricate(2_000_000),
    "prices": Prices(20_000),
    "ramp": Ramp(6_000),
    "marketplace": Marketplace(60_000),
    "programme": Programme(12_000),
}


def at_random(seed: int) -> Problem:
    """From each family in turn, with sizes and a signal of its own."""
    random = np.random.default_rng(seed)

    def between(low: float, high: float) -> int:
        return round(np.exp(random.uniform(np.log(low), np.log(high))))

    rows, signal = between(3_000, 80_000), between(60, 160) / 100
    families = [
        lambda: Parts(rows, seed, signal, tuple(random.integers(2, 7, random.integers(2, 4)).tolist())),
        lambda: Embedding(rows, seed, signal, between(32, 256), between(2, 8)),
        lambda: ManyLabels(rows // 4, seed, signal, between(10, 80), between(2, 6)),
        lambda: Intricate(3 * rows, seed, signal, between(6, 40), between(2, 8)),
        lambda: Prices(rows, seed, signal, between(8, 60)),
        lambda: Ramp(rows, seed, signal),
        lambda: Marketplace(rows, seed, signal, 10 * between(30, 600), between(50, 2_000), between(2, 6)),
        lambda: Programme(rows // 5, seed, signal),
        lambda: Drawn(rows, seed, between(2, 12), between(5, 60), 8, 0.4 * signal, skew=random.choice([0, 1, 3])),
    ]
    return families[seed % len(families)]()
