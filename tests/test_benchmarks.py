"""The true values that the benchmarks judge by, against values worked by hand."""

import numpy as np
import pytest

from benchmarks.calibration.noisy import Noisy
from benchmarks.noisy.problem import Problem, normals


class Doors(Problem):
    """Action 1 moves a customer up for good, where each step pays 1. The feature `coin` is new at each step."""

    levels, gamma, fresh_rows = 2, 0.5, 4_000

    def customers(self, random, count):
        return normals(random, count, 1)

    def observe(self, random, who, level):
        return who.assign(coin=random.integers(2, size=len(who)))

    def mean_reward(self, who, level):
        return np.column_stack([level, level])

    def moves(self, who, level):
        return np.eye(2)[np.maximum(level[:, None], [0, 1])]


def test_a_policy_that_follows_a_redrawn_feature_is_valued_as_a_random_one():
    """The best value is 1. Following the coin gives v = (v / 2 + 1) / 2 = 2/3, and a coin tossed only once 1/2."""
    problem = Doors(0)
    assert (problem.logged_value, problem.best_value) == pytest.approx((2 / 3, 1))
    assert problem.score(problem.fresh_states["coin"].to_numpy()) == pytest.approx(0, abs=0.08)
    world = Noisy("doors", problem, 0, most_customers=2_000)
    assert world.value_of(lambda states: np.eye(2)[states["coin"].to_numpy()], 30) == pytest.approx(2 / 3, abs=0.03)
