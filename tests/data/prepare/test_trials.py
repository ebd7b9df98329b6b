"""Logs as trials and businesses keep them."""

import numpy as np
import onnxruntime
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rlcore
from rlcore.data.features.combinations import Combination
from tests.helpers import NO_SPLIT, QUICK, catalogue, every_transition, fit, offers, offers_config, stored

LEARN = QUICK | {"run.steps": 150, "run.batch_size": 128, "trainer.lr": 0.02}


def trial(**data):
    logs = pa.table(
        {
            "x": [0.0, 1.0, 2.0, 3.0],
            "arm": [1, 0, 0, 1],
            "chance": [0.2, 0.4, None, 0.9],
            "can": [1, 1, 0, 1],
            "y": [1.0, 2.0, 3.0, 4.0],
            "w": [1, 1, 4, 10],
        }
    )
    return {"data": {"path": logs, "features": ["x"], "action": "arm", "reward": "y", "split": NO_SPLIT} | data}


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        ({"propensity": 0.5}, [0.5, 0.5, 0.5, 0.5]),
        ({"propensity": 0.5, "allowed_actions": {1: "can"}}, [0.5, 0.5, 1, 0.5]),
        ({"propensity": {1: 0.2}}, [0.2, 0.8, 0.8, 0.2]),
        ({"propensity": {0: 0.7, 1: 0.3}}, [0.3, 0.7, 0.7, 0.3]),
        ({"propensity": {0: 0.7, 1: 0.3}, "allowed_actions": {1: "can"}}, [0.3, 0.7, 1, 0.3]),
        ({"propensity": {0: 0.33, 1: 0.33, 2: 0.33}, "actions": [0, 1, 2]}, [1 / 3] * 4),
        ({"propensity": {1: "chance"}, "allowed_actions": {1: "can"}}, [0.2, 0.6, 1, 0.9]),
        ({"propensity": {1: 0.2, 2: 0.1}, "actions": [0, 1, 2], "allowed_actions": {2: "can"}}, [0.2, 0.7, 0.8, 0.2]),
    ],
)
def test_the_propensity_is_that_of_the_action_taken(data, expected):
    assert every_transition(trial(**data)).propensity.tolist() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"propensity": 1.5}, "data.propensity: a probability lies above 0"),
        ({"propensity": 0.0}, "data.propensity: a probability lies above 0"),
        ({"propensity": {1: -0.1}}, "data.propensity: a probability lies above 0"),
        ({"propensity": [0.5]}, "data.propensity: expected a column, a number"),
        ({"propensity": {2: 0.5}}, "data.propensity: there is no action '2'"),
        ({"propensity": {1: 0.5}, "actions": [0, 1, 2]}, "no probability for '0', '2'"),
        ({"propensity": {0: 0.5, 1: 0.7}}, "do not add up to 1"),
        ({"propensity": {1: 1}}, "an action whose probability is 0 in 2 rows"),
        ({"propensity": {1: "chanse"}}, "no column 'chanse'.*Did you mean 'chance'"),
        ({"propensity": {1: "chance"}}, r"'chance': a probability outside \[0, 1\] in 1 row"),
        ({"allowed_actions": {2: "can"}}, "data.allowed_actions: there is no action '2'"),
        ({"allowed_actions": {1: "chance"}}, "'chance': a flag that is neither true nor false"),
        ({"allowed_actions": {0: "can"}}, r"not among the row's allowed actions \('can'\)"),
        ({"allowed_actions": ["can"]}, "data.allowed_actions: expected a column of lists, or boolean columns"),
        ({"action": ["arm", "arm"]}, "data.action: expected a column, or a list of different columns"),
        ({"action": ["arm", "can"], "actions": ["1"]}, r"must be written as arm\|can"),
        ({"action": ["arm", "x"]}, "'x' is also data.action"),
        ({"features": None}, "data.features must be given"),
        ({"weight": "chance"}, "a weight that is NaN, missing or infinite in 1 row"),
        ({"weight": "can"}, "a weight that is not above 0 in 1 row"),
        ({"weight": "x"}, "'x' is also data.weight"),
        ({"weight": "w", "episode": "arm", "episode_end": "terminal"}, "changes within an episode in 2 rows"),
    ],
)
def test_a_mistake_is_named_before_training(data, message):
    with pytest.raises(rlcore.Error, match=message):
        rlcore.check(trial(**data))


def test_weights_reach_the_batch_with_a_mean_of_one():
    assert every_transition(trial(weight="w")).weight.tolist() == [0.25, 0.25, 1, 2.5]


def with_flags(logs):
    return logs.append_column("can_c", pa.array(["c" in each for each in logs["allowed"].to_pylist()]))


@pytest.mark.parametrize("trainer", ["dqn", "parametric_dqn"])
def test_boolean_columns_mean_what_lists_mean(trainer):
    logs = with_flags(offers())
    by_flags = offers_config(logs, trainer, allowed_actions={"c": "can_c"})
    assert stored(by_flags) == stored(offers_config(logs, trainer))

    policy, states = fit(by_flags, QUICK), logs.select(["x", "plan", "can_c"]).slice(0, 20)
    answers = policy.predict(states)
    assert policy.columns == ["x", "plan", "can_c"]
    assert answers["actions"].to_pylist() == logs["allowed"].to_pylist()[:20]
    for spelt in (bool, int, str):
        rows = [row | {"can_c": spelt(row["can_c"])} for row in states.to_pylist()]
        assert [policy.act(row).action for row in rows] == answers["action"].to_pylist()
    with pytest.raises(rlcore.DataError, match="no action that 'can_c' allows too"):
        policy.act({"x": 0.0, "plan": "plus", "can_c": False}, allowed=["c"])


def messages(rows=1500):
    """Mail at 9 is best where x is positive, and nothing elsewhere."""
    random = np.random.default_rng(0)
    channel, x = random.choice(["mail", "push", "none"], rows), random.normal(size=rows)
    hour = pd.array(np.where(channel == "none", None, random.choice([9, 18], rows)), "Int64")
    is_best = np.where(x > 0, (channel == "mail") & (hour == 9).fillna(False), channel == "none")
    return pd.DataFrame({"x": x, "channel": channel, "hour": hour, "reward": is_best.astype(float)})


@pytest.mark.slow
def test_an_action_in_several_columns_is_learned_served_and_judged():
    logs = messages()
    chances = {"mail|9": 1 / 6, "mail|18": 1 / 6, "push|9": 1 / 6, "push|18": 1 / 6}
    data = {"path": logs, "features": ["x"], "action": ["channel", "hour"], "reward": "reward", "propensity": chances}
    run = rlcore.train({"data": data, "run": {"dir": "run"}}, LEARN)
    policy, best = rlcore.load_policy(run), [{"channel": "mail", "hour": 9}, {"channel": "none", "hour": None}]

    assert len(policy.actions) == 5
    assert policy.predict(pa.table({"x": [1.0, -1.0]}))["action"].to_pylist() == best
    assert policy.act({"x": 1.0}).action == best[0]
    assert policy.act({"x": 1.0}, allowed=best[1:]).action == best[1]
    judged = rlcore.evaluate_policy({"data": data}, lambda rows: pa.table({"action": best[1:] * len(rows)}))
    assert judged.policy.low < (logs.x <= 0).mean() < judged.policy.high


def test_logged_vectors_are_the_actions_where_rows_list_no_candidates():
    logs = messages(200).assign(slate=[[1, 2], [2, 1]] * 100, reward=[0.0, 1.0] * 100)
    policy = fit({"data": {"path": logs, "features": ["x"], "action": "slate", "reward": "reward"}}, LEARN)
    assert policy.actions == [[1, 2], [2, 1]]
    assert policy.act({"x": 0.0}).action == [2, 1]


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.text("a|\\ \né", min_size=1), st.none() | st.integers(-9, 9)), min_size=1, unique=True))
def test_different_combinations_have_different_labels_that_spell_them_back(pairs):
    kind = pa.struct({"text": pa.string(), "number": pa.int64()})
    column, form = pa.array(pairs, kind), Combination.of(kind)
    assert form.spell(form.labels_of(column).to_pylist()).to_pylist() == column.to_pylist()


@pytest.mark.slow
@pytest.mark.parametrize("trainer", ["dqn", "parametric_dqn"])
def test_with_no_features_the_best_arm_goes_to_all(trainer):
    arm = np.tile(["a", "b", "c"], 200)
    logs = pa.table({"arm": arm, "y": (arm == "b") + np.random.default_rng(0).normal(0, 0.3, 600)})
    data = {"path": logs, "features": [], "action": "arm", "reward": "y", "propensity": 1 / 3}
    data |= {"action_features": catalogue("abc")} if trainer == "parametric_dqn" else {}
    run = rlcore.train({"data": data, "trainer": {"type": trainer}, "run": {"dir": "run", "steps": 100}})
    policy = rlcore.load_policy(run)

    assert run.evaluation.verdict == "better"
    assert policy.predict(logs.slice(0, 2))["action"].to_pylist() == ["b", "b"]
    assert policy.act({}).action == "b"
    if trainer == "dqn":
        rlcore.export_onnx(policy, "policy.onnx")
        allowed = np.array([[True, True, True], [True, False, False]])
        chosen = onnxruntime.InferenceSession("policy.onnx").run(["action_index"], {"allowed": allowed})[0]
        assert chosen.tolist() == [1, 0]
