"""The lift over a control group or a rule, the A/B test that would confirm it, and the tree's columns."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import rlcore
from tests.helpers import QUICK, offers, offers_config

pytestmark = pytest.mark.usefixtures("hasty_evaluator")


def trial(rows=4000, seed=0):
    """Mail earns 2 in the north, where x is 1, and loses 1 in the south. Its noise is 2, and that of nothing 1."""
    random = np.random.default_rng(seed)
    is_north, is_mailed = random.random((2, rows)) < 0.5
    reward = 5 + is_mailed * np.where(is_north, 2, -1) + random.normal(0, 1 + is_mailed)
    columns = {"region": np.where(is_north, "north", "south"), "action": np.where(is_mailed, "mail", "none")}
    return pd.DataFrame(columns | {"x": 1.0 * is_north, "age": random.integers(18, 80, rows), "reward": reward})


def config_of(logs):
    data = {"path": logs, "features": ["x"], "action": "action", "reward": "reward", "propensity": 0.5}
    return {"data": data, "evaluation": {"segments": ["region"]}, "run": {"dir": "run"}}


def everybody(action):
    return lambda rows: pa.table({"action": [action] * len(rows)})


def the_north(rows):
    return pa.table({"action": np.where(rows["x"].to_numpy() > 0, "mail", "none")})


def holds(estimate, truth):
    return estimate.low <= truth <= estimate.high and estimate.high - estimate.low < 1.5


def test_the_lift_over_a_control_is_paired_for_the_whole_and_by_segment(cli):
    run = rlcore.train(config_of(trial()), QUICK | {"run.steps": 150, "trainer.lr": 0.02})
    found = rlcore.evaluate(run, against_action="none")
    assert holds(found.lift, 1) and holds(found.against, 5) and holds(found.logged, 5.25)
    assert holds(found.segments["region"]["north"].lift, 2) and found.segments["region"]["south"].lift.high == 0
    assert rlcore.evaluate(run, against=everybody("none")) == found
    assert json.loads(cli("evaluate", "run", "--against-action", "none", "--json")[1]) == found.to_dict()
    assert holds(rlcore.evaluate(run, against=everybody("mail")).lift, 0.5)
    assert rlcore.evaluate(run, against=run.policy).lift.high == 0

    for wrong, message in [
        ({"against_action": "nome"}, "Did you mean 'none'"),
        ({"against_action": "none", "against": run}, "not both"),
        ({"against": 3}, "against 3"),
    ]:
        with pytest.raises(rlcore.ConfigError, match=message):
            rlcore.evaluate(run, **wrong)


def test_a_control_that_is_not_always_allowed_is_refused():
    with pytest.raises(rlcore.DataError, match="'c' is not allowed in"):
        rlcore.evaluate_policy(offers_config(), everybody("a"), against_action="c")


def test_a_policy_on_its_own_logs_can_still_lose_to_a_control():
    random = np.random.default_rng(0)
    is_mailed = random.random(3000) < 0.9
    logs = pd.DataFrame({"action": np.where(is_mailed, "mail", "none"), "reward": random.normal(~is_mailed), "x": 0.0})
    config = config_of(logs) | {"evaluation": {}}
    config["data"]["propensity"] = {"mail": 0.9}

    def live(rows):
        return pa.table({"actions": [["mail", "none"]] * len(rows), "probabilities": [[0.9, 0.1]] * len(rows)})

    assert rlcore.evaluate_policy(config, live, against_action="none").verdict == "worse"
    own = rlcore.evaluate_policy(config, live)
    assert own.baselines[0].lift.high < -0.5 and "rlcore monitor" in own.reasons[0]


def test_the_confirming_test_by_hand():
    """Returns have the variance 1 under the control, and 1 + (4 + 1) / 2 under the rule."""
    config = config_of(trial(40_000)) | {"evaluation": {}}
    found = rlcore.evaluate_policy(config, the_north, against_action="none")
    assert found.confirming_test.lift == found.lift.value
    assert found.confirming_test.episodes_per_arm == pytest.approx(2.8**2 * 4.5 / found.lift.value**2, abs=1.5)
    demanding = rlcore.evaluate_policy(config | {"evaluation": {"min_lift": 0.9}}, the_north, against_action="none")
    expected = 2.8**2 * 4.5 / (found.lift.value - 0.9) ** 2
    assert demanding.confirming_test.episodes_per_arm == pytest.approx(expected, rel=0.05)
    assert rlcore.evaluate_policy(config, everybody("none")).to_dict()["confirming_test"] is None


@pytest.mark.parametrize("is_truncated", [False, True])
def test_the_confirming_test_of_episodes_by_hand(is_truncated):
    """Each of three steps pays 0.2 for "b", with a noise of 1. Truncation in the logs does not enlarge the test."""
    logs = offers(4000).to_pandas().assign(x=0.0, plan="basic")
    logs = logs[logs.step <= logs.id % 3] if is_truncated else logs
    logs["reward"] = np.random.default_rng(5).normal(0.2 * (logs.action == "b"))
    found = rlcore.evaluate_policy(offers_config(logs), everybody("b"), against_action="a")
    variance = 1 + 0.9**2 + 0.9**4
    assert found.confirming_test.episodes_per_arm == pytest.approx(2.8**2 * 2 * variance / found.lift.value**2, rel=0.1)


@pytest.mark.slow
def test_the_tree_asks_only_about_the_chosen_columns_which_need_be_no_features():
    def tree(**more):
        rlcore.train(
            config_of(trial()), QUICK | {"run.steps": 150, "run.evaluate": True, "trainer.lr": 0.02} | more, resume=True
        )
        with open("run/details.json") as file:
            return json.load(file)["tree"]

    assert [branch["when"] for branch in tree()["rules"]["branches"]] == ["x is false", "x is true"]
    chosen = tree(**{"evaluation.tree_columns": ["region", "age"]})
    assert chosen["agreement"] == 1 and all("region is" in branch["when"] for branch in chosen["rules"]["branches"])
    assert tree(**{"evaluation.tree_columns": ["age"]})["agreement"] < 0.6
    with pytest.raises(rlcore.DataError, match="not known before the decision"):
        tree(**{"evaluation.tree_columns": ["reward"]})
