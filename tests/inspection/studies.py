"""Logs whose faults are known."""

import numpy as np
import pandas as pd


def trial(rows=2000, treated=0.5, seed=0):
    """Randomised, with a row for each person. `age` and `score` were known before, and `score` bears on the reward."""
    random = np.random.default_rng(seed)
    score, action = random.normal(size=rows), (random.random(rows) < treated) * 1
    return pd.DataFrame(
        {
            "age": random.integers(18, 70, rows),
            "score": score,
            "treatment": action,
            "propensity": np.where(action, treated, 1 - treated),
            "reward": score + 0.3 * action + random.normal(size=rows),
        }
    )


def schools(count=60, pupils=20):
    """Whole schools were randomised, and a school's pupils are alike."""
    random, school = np.random.default_rng(1), np.repeat(np.arange(count), pupils)
    logs = trial(count * pupils).assign(unit=school, treatment=random.permutation(count)[school] % 2)
    return logs.assign(reward=logs.reward + random.normal(size=count)[school])


def visits(customers=400, steps=5):
    """The reward depends on the present alone."""
    logs = trial(customers * steps)
    return logs.assign(user=logs.index // steps, step=logs.index % steps, done=logs.index % steps == steps - 1)


def partly_explored(rows=4000):
    """44% of the rows followed an old rule that never treats."""
    logs = trial(rows)
    is_rule = logs.index % 25 < 11
    ruled = logs.assign(reward=logs.reward - 0.3 * logs.treatment, treatment=0, propensity=1.0, logger="rule")
    return pd.concat([ruled[is_rule], logs[~is_rule].assign(logger="uniform")]).sort_index()
