"""The demo's world, whose exact values are what many tests and benchmarks take for the truth."""

import numpy as np

from rlcore.demo.retention import retention_world


def test_the_exact_value_is_the_mean_return_of_the_logs():
    world = retention_world()
    logs = world.logs(20_000, seed=0)
    returns = np.bincount(logs["episode"], logs["reward"].to_numpy() * world.gamma ** logs["step"].to_numpy())
    logged = world.value(world.logging_policy)
    assert abs(returns.mean() - logged) < 3 * returns.std() / np.sqrt(len(returns))
    assert world.value(world.optimal_policy()) > logged
