"""`data.half_life`: old rows count less in training, and the same in the verdict."""

import numpy as np
import pandas as pd
import pytest

import rlcore
from tests.helpers import NO_SPLIT, QUICK, every_transition, offers_config


def reversal(rows=3000):
    """Pushing earns 1 for eight weeks, and then loses 1 for four."""
    random = np.random.default_rng(0)
    week, action = random.integers(12, size=rows), random.integers(2, size=rows)
    logs = pd.DataFrame({"at": np.datetime64("2026-01-05") + 7 * week, "x": random.normal(size=rows), "action": action})
    logs["reward"] = action * np.where(week < 8, 1, -1) + random.normal(0, 0.5, rows)
    data = {"path": logs, "order": "at", "features": ["x"], "action": "action", "reward": "reward", "propensity": 0.5}
    return {"data": data, "run": {"dir": "run"}}


def test_the_weights_by_hand():
    logs = pd.DataFrame({"day": [0, 10, 20], "action": ["a", "b", "a"], "reward": [0, 1, 2], "stands_for": [4, 1, 1]})
    data = {"path": logs, "order": "day", "features": [], "action": "action", "reward": "reward", "split": NO_SPLIT}
    for more, expected in [({}, [0.25, 0.5, 1]), ({"weight": "stands_for"}, [1, 0.5, 1])]:
        batch = every_transition({"data": data | more | {"half_life": 10}})
        assert batch.weight[batch.reward.argsort()].tolist() == pytest.approx(expected / np.mean(expected))


def test_each_row_of_an_episode_has_its_own_age():
    batch = every_transition(offers_config(half_life=1))
    assert batch.weight[:3].tolist() == pytest.approx(np.array([1, 2, 4]) * 3 / 7)


@pytest.mark.slow
def test_the_policy_suits_the_present_and_the_verdict_is_on_all_rows(hasty_evaluator):
    states, settings = pd.DataFrame({"x": np.linspace(-1, 1, 9)}), {"run.steps": 100, "run.validate_every": 20}
    stale = rlcore.train(reversal(), settings)
    fresh = rlcore.train(reversal(), settings | {"data.half_life": "7d"}, overwrite=True)
    assert [set(run.policy.predict(states)["action"].to_pylist()) for run in (stale, fresh)] == [{1}, {0}]
    assert fresh.evaluation.logged == stale.evaluation.logged and fresh.evaluation.policy.value == pytest.approx(
        0, abs=0.1
    )
    assert "data.half_life" in {each.code: each.message for each in stale.evaluation.findings}["effect_changed"]
    assert any("data.half_life" in warning for warning in rlcore.check(reversal())["warnings"])
    assert not rlcore.check(reversal(), {"data.half_life": "7d"})["warnings"]


def test_a_half_life_that_cannot_apply_is_named():
    for changes, message in [
        ({"data.half_life": 7}, "give it a unit"),
        ({"data.half_life": "7d", "data.order": []}, "half_life needs order"),
        ({"data.half_life": "-7d"}, "positive number"),
    ]:
        with pytest.raises(rlcore.ConfigError, match=message):
            rlcore.train(reversal(100), QUICK | changes)
    config = reversal()
    config["data"]["path"]["at"] += pd.to_timedelta(np.arange(3000), "min")
    assert any("Is it too short?" in each for each in rlcore.check(config, {"data.half_life": "10m"})["warnings"])
