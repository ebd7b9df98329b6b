"""Actions come and go: exploring new ones, judging across different sets, warm starts, and retirement."""

import json

import numpy as np
import onnxruntime
import pandas as pd
import pyarrow as pa
import pytest

import rlcore
from tests.helpers import QUICK, QUICK_ENSEMBLE, catalogue, experiment, fit, offers_config, q_table, weights

pytestmark = pytest.mark.usefixtures("hasty_evaluator")
PAYS = {"none": 0.0, "mail": 1.0, "push": 2.0, "call": -1.0}
LEARNS = QUICK | {"run.steps": 100, "trainer.lr": 0.02}


def trial(arms, rows=900, seed=0, plans=("basic", "plus")):
    random = np.random.default_rng(seed)
    logs = pd.DataFrame({"x": random.normal(size=rows), "plan": random.choice(plans, rows)})
    logs = logs.assign(action=random.choice(arms, rows), propensity=1 / len(arms), day=np.arange(rows) // 30)
    return logs.assign(reward=logs.action.map(PAYS) + random.normal(0, 0.3, rows))


def config_of(logs, name="run", items=None, **data):
    data |= {"path": logs, "features": ["x", "plan"], "action": "action", "reward": "reward"}
    data |= {"propensity": "propensity"} | ({"action_features": catalogue(items)} if items else {})
    return {"data": data, "trainer": {"type": "parametric_dqn" if items else "dqn"}, "run": {"dir": name}}


@pytest.mark.parametrize("trainer", ["dqn", "parametric_dqn"])
@pytest.mark.parametrize("quick", [QUICK, QUICK_ENSEMBLE], ids=["mlp", "ensemble"])
def test_new_actions_share_the_exploration_and_change_nothing_else(trainer, quick):
    before = fit(offers_config(trainer=trainer), quick | {"run.steps": 2}).with_epsilon(0.2)
    rlcore.save_policy(before.with_actions(["gift"]).with_actions(["pen"]), "policy")
    policy, states = rlcore.load_policy("policy"), pd.DataFrame({"x": [1.0] * 3, "plan": "plus"})
    assert policy.actions == ["a", "b", "c", "gift", "pen"] and before.actions == ["a", "b", "c"]

    old = before.predict(states.assign(allowed=[["a", "b"]] * 3)).to_pylist()[0]
    states["allowed"] = [["a", "b", "gift", "pen"], ["a", "b"], ["gift", "pen"]]
    some, none, only = policy.predict(states).to_pylist()
    assert some["action"] == old["action"] and some["q_values"] == pytest.approx([*old["q_values"], -np.inf, -np.inf])
    assert some["probabilities"] == pytest.approx([0.05 + 0.8 * (each == old["action"]) for each in some["actions"]])
    assert none["probabilities"] == old["probabilities"] and only["probabilities"] == pytest.approx([0.9, 0.1])
    assert policy.top(states, 9)["actions"][0].as_py() == before.top(states[1:2], 9)["actions"][0].as_py()

    draws = [policy.act(states.iloc[0], np.random.default_rng(seed)) for seed in range(200)]
    assert {draw.action: draw.propensity for draw in draws} == pytest.approx(
        dict(zip(some["actions"], some["probabilities"], strict=True))
    )


@pytest.mark.slow
@pytest.mark.parametrize("items", [None, ["none", "mail"]])
def test_the_command_line_and_onnx_explore_them_too(cli, items):
    logs = trial(["none", "mail"])
    logs.to_parquet("logs.parquet")
    rlcore.train(config_of(logs, items=items), LEARNS | {"policy.epsilon": 0.3, "trainer.bcq_threshold": 0.1})
    assert cli("predict", "run", "logs.parquet", "--sample", "--new-action", "push", "--out", "drawn.parquet")[0] == 0
    drawn = pd.read_parquet("drawn.parquet").groupby("action").propensity
    assert drawn.mean().to_dict() == pytest.approx({"mail": 0.8, "none": 0.1, "push": 0.1})
    assert 60 < drawn.size()["push"] < 120

    assert cli("export", "run", "--new-action", "push", "--out", "policy.onnx")[0] == 0
    session = onnxruntime.InferenceSession("policy.onnx")
    feed = {"x": np.zeros(1, np.float32), "plan": np.array(["plus"], object), "allowed": np.ones((1, 3), bool)}
    actions = json.loads(session.get_modelmeta().custom_metadata_map["actions"])
    chances = dict(zip(actions, session.run(["probabilities"], feed)[0][0], strict=True))
    assert chances == pytest.approx({"mail": 0.8, "none": 0.1, "push": 0.1})


def test_a_new_action_is_spelt_as_the_others_are_and_a_wrong_one_is_refused(caplog):
    logs = trial(["none", "mail"]).assign(hour=lambda logs: 9 + logs.day % 2)
    config = config_of(logs)
    config["data"]["action"] = ["action", "hour"]
    policy = fit(config, QUICK | {"run.steps": 1})
    assert policy.with_actions([{"action": "push", "hour": 9}]).actions[-1] == {"action": "push", "hour": 9}
    assert "epsilon is 0" in caplog.text
    for actions, message in [("push", "as a list"), ([None], "cannot be an action"), (["mail|9"], "not new")]:
        with pytest.raises(rlcore.ConfigError, match=message):
            policy.with_actions(actions)
    with pytest.raises(rlcore.ConfigError, match=r"action\|hour"):
        policy.with_actions(["push"])


@pytest.mark.slow
@pytest.mark.parametrize("has_catalogue", [False, True])
def test_runs_with_different_actions_are_judged_on_each_others_logs(has_catalogue):
    def trained(name, arms, seed):
        logs = trial(arms, seed=seed)
        return logs, rlcore.train(config_of(logs, name, arms if has_catalogue else None), LEARNS)

    _, live = trained("live", ["none", "mail", "call"], 0)
    logs, successor = trained("successor", ["none", "mail", "push"], 1)
    found = rlcore.evaluate(live, logs)
    assert found.policy.value == pytest.approx(1, abs=0.1) and found.action_shares["push"] == 0
    assert "'push'" in {finding.code: finding.message for finding in found.findings}["unknown_actions"]
    assert rlcore.evaluate(successor, against=live).lift.value == pytest.approx(1, abs=0.2)
    assert rlcore.evaluate(live, trial(["push", "mail"], seed=2), against=successor).verdict == "worse"


@pytest.mark.parametrize("many_plans", [2, 31, 40], ids=["one-hot", "outgrows one-hot", "embedded"])
@pytest.mark.parametrize(
    "quick", [QUICK, QUICK | {"network.dueling": True}, QUICK_ENSEMBLE], ids=["mlp", "dueling", "ensemble"]
)
def test_a_warm_start_keeps_what_it_knew_of_the_actions_and_labels_that_stay(quick, many_plans):
    plans = [f"plan {at:02}" for at in range(many_plans - 1)]
    config = config_of(trial(["call", "mail", "none"], plans=plans), "live")
    config["data"]["path"]["region"] = np.resize(["north", "south"], 900)
    config["data"]["features"] = ["x", "plan", "region"]
    live = rlcore.train(config, quick | {"trainer.lr": 0.02, "trainer.cql_weight": 0})
    logs = trial(["mail", "none", "push"], seed=1, plans=["new", *plans]).assign(region="north")
    prepared = experiment(config_of(logs, actions=["mail", "none", "push"]), {"run.init_from": "live"})
    warm = prepared.policy(prepared.trainer())
    assert warm.actions == ["mail", "none", "push"]
    assert f"label ({many_plans} known)" == prepared.summary["features"]["plan"]

    states = pa.table({"x": [-1.0, 1.0], "plan": [plans[-1]] * 2, "region": ["north", "south"]})
    gaps = [[row["mail"] - row["none"] for row in q_table(policy, states)] for policy in (live.policy, warm)]
    assert gaps[1] == pytest.approx(gaps[0], abs=0.3 if many_plans == 31 else 1e-4) and min(gaps[0]) > 0.3


def test_a_warm_start_keeps_an_action_that_the_new_logs_lack_and_says_so():
    rlcore.train(config_of(trial(["none", "mail", "push"]), "live"), QUICK)
    prepared = experiment(config_of(trial(["none", "push"])), {"run.init_from": "live"})
    assert prepared.policy(prepared.trainer()).actions == ["mail", "none", "push"]
    assert any("never take mail" in each for each in prepared.summary["warnings"])


@pytest.mark.slow
def test_a_warm_start_learns_a_new_action_and_a_new_label_and_resumes():
    rlcore.train(config_of(trial(["none", "mail"]), "live"), LEARNS)
    logs = trial(["none", "mail", "push"], seed=1, plans=["basic", "family"])
    logs["reward"] -= 4 * ((logs.plan == "family") & (logs.action == "push"))
    settings = {"run.init_from": "live", "run.steps": 150, "run.evaluate": False}
    run = rlcore.train(config_of(logs), settings)
    states = pa.table({"x": [0.0] * 3, "plan": ["basic", "family", "never seen"]})
    assert run.policy.predict(states)["action"].to_pylist()[:2] == ["push", "mail"]
    assert weights(rlcore.train(config_of(logs), settings, resume=True)) == weights(run)
    with pytest.raises(rlcore.DataError, match="'push' is not in the known actions"):
        rlcore.train(config_of(logs, "kept"), settings | {"run.update_labels": False})


def retiring_push(has_masks):
    logs = pd.concat(
        [trial(["none", "mail", "push"]), trial(["none", "mail"], 300, 1).assign(day=lambda t: t.day + 30)]
    )
    logs["allowed"] = [["none", "mail", "push"][: 2 + (day < 30)] for day in logs.day]
    return config_of(logs, order="day", **{"allowed_actions": "allowed"} if has_masks else {})


@pytest.mark.parametrize("has_masks", [True, False])
def test_check_gives_the_setting_that_retires_an_action(has_masks):
    (warning,) = [each for each in rlcore.check(retiring_push(has_masks))["warnings"] if "retire" in each]
    setting = warning.partition("set ")[2].replace(" to ", "=").rstrip(".")
    assert not any("retire" in each for each in rlcore.check(retiring_push(has_masks), [setting])["warnings"])
    assert not rlcore.check(config_of(trial(["none", "mail", "push"]), order="day"))["warnings"]


@pytest.mark.slow
def test_a_retired_action_is_in_no_share_leaf_or_baseline():
    run = rlcore.train(retiring_push(True), LEARNS | {"run.evaluate": True, "policy.max_share.push": 0})
    assert run.evaluation.action_shares["push"] == 0 and run.evaluation.baselines[0].name.endswith("(mail)")
    assert "push" not in json.dumps(json.loads((run.dir / "details.json").read_text())["tree"]["rules"])
