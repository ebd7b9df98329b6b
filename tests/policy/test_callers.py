"""What a server has at hand is answered as `predict` would, and what it gets back is its own to change."""

import datetime
import decimal
from collections import deque, namedtuple
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pytest
import torch

import rlcore
from rlcore.networks import heads
from tests.helpers import QUICK, QUICK_ENSEMBLE, TRAINERS, fit, offers, offers_config

DAY = datetime.date(2026, 2, 1)
STATE = {
    "x": 1.5,
    "day": DAY,
    "vector": [0.5, -1.0],
    "place": {"east": 0.25, "north": 2.0},
    "tags": ["t0"],
    "plan": "b",
}
Place = namedtuple("Place", "east north")


@pytest.fixture(scope="module")
def policy():
    """So soft that a propensity shows any change in the Q-values."""
    random, at = np.random.default_rng(0), np.arange(300)
    logs = {
        "id": at // 3,
        "x": random.normal(size=300),
        "day": np.datetime64("2026-01-01") + random.integers(90, size=300),
    }
    logs |= {"vector": random.normal(size=(300, 2)).tolist(), "tags": [[f"t{each % 3}"] for each in at]}
    logs |= {"place": [{"east": a, "north": b} for a, b in random.normal(size=(300, 2))], "plan": list("abc") * 100}
    logs |= {"action": random.choice(["none", "gift"], 300), "reward": random.random(300)}
    data = {"path": pa.table(logs), "episode": "id", "episode_end": "terminal", "features": list(STATE)}
    data |= {"history": {"steps": 2}, "action": "action", "reward": "reward"}
    return fit({"data": data, "policy": {"temperature": 0.1}}, QUICK | {"trainer.lr": 0.01})


def chance_of_gift(policy, state, history=(), **more):
    action, propensity = policy.act(state, history=history, **more)
    return propensity if action == "gift" else 1 - propensity


@pytest.mark.parametrize(
    ("column", "value"),
    [
        *(("x", each) for each in (np.array(1.5), torch.tensor(1.5), np.float16(1.5), decimal.Decimal("1.5"))),
        ("x", pa.scalar(1.5)),
        *(("day", each) for each in (np.datetime64(DAY), np.datetime64(DAY, "ns"), np.array(np.datetime64(DAY)))),
        ("day", pd.Timestamp(DAY)),
        *(("vector", kind([0.5, -1.0])) for kind in (deque, tuple, np.array, torch.tensor, pd.Series, Place._make)),
        ("place", Place(0.25, 2.0)),
        *(("tags", kind(["t0"])) for kind in (deque, set, frozenset, np.array)),
        *(("plan", each) for each in (np.str_("b"), np.array("b"))),
    ],
    ids=lambda each: each if type(each) is str else type(each).__name__,
)
def test_a_value_may_come_in_any_ordinary_container(policy, column, value):
    expected = policy.probabilities(pa.Table.from_pylist([STATE | {"id": 0}]))[0, policy.actions.index("gift")]
    assert chance_of_gift(policy, STATE | {column: value}) == pytest.approx(expected, abs=1e-5)
    assert chance_of_gift(policy, STATE | {column: None}) != pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("row", [dict, pd.Series, lambda values: namedtuple("Row", values)(**values)])
@pytest.mark.parametrize("rows", [list, deque, iter])
def test_a_state_and_its_history_may_too(policy, row, rows):
    earlier = [STATE | {"action": action, "reward": 0.5} for action in ("gift", "gift", "none")]
    logs = pa.Table.from_pylist([each | {"id": 0} for each in (*earlier, STATE)])
    expected = policy.probabilities(logs)[-1, policy.actions.index("gift")]
    assert chance_of_gift(policy, row(STATE), rows(map(row, earlier))) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("kind", [tuple, deque, frozenset, np.array, lambda each: dict.fromkeys(each).keys()])
def test_and_so_may_the_allowed_actions(policy, kind):
    assert policy.act(STATE, history=[], allowed=kind(["none"])) == ("none", 1.0)


@pytest.mark.parametrize(
    ("state", "history"),
    [([1.5], []), (STATE, [[1.5]]), (STATE, STATE), (STATE, 3), (STATE | {"x": object()}, []), (STATE | {"x": 1j}, [])],
)
def test_what_is_no_state_is_refused_as_such(policy, state, history):
    with pytest.raises(rlcore.DataError):
        policy.act(state, history=history)


@pytest.mark.parametrize("kind", [*TRAINERS, "iqn"])
@pytest.mark.parametrize("quick", [QUICK, QUICK_ENSEMBLE], ids=["mlp", "ensemble"])
def test_the_callers_default_dtype_changes_no_answer(kind, quick):
    settings = {"policy": {"epsilon": 0.2, "risk": None if kind in ("dqn", "parametric_dqn") else 0.5}}
    trained, states = fit(offers_config(trainer=kind), quick | settings | {"run.steps": 2}), offers(2)
    rlcore.save_policy(trained, "policy")
    expected = (
        trained.predict(states),
        trained.predict(states[:0]),
        trained.act(states.to_pylist()[0], np.random.default_rng(0)),
    )
    heads._atoms.cache_clear()
    torch.set_default_dtype(torch.float64)
    try:
        for each in (trained, rlcore.load_policy("policy")):
            acted = each.act(states.to_pylist()[0], np.random.default_rng(0))
            assert (each.predict(states), each.predict(states[:0]), acted) == expected
    finally:
        torch.set_default_dtype(torch.float32)


def test_candidates_of_two_numbers_are_not_taken_for_a_map():
    offered = [[1.0, 2.0], [1.0, 3.0]]
    logs = pa.table(
        {"x": np.arange(40.0), "action": offered * 20, "offered": [offered] * 40, "reward": [0.0, 1.0] * 20}
    )
    data = {"path": logs, "features": ["x"], "action": "action", "allowed_actions": "offered", "reward": "reward"}
    policy = fit({"data": data, "trainer": {"type": "parametric_dqn"}}, QUICK)
    assert policy.act({"x": 1.0}, allowed=list(map(tuple, offered))) == policy.act({"x": 1.0}, allowed=offered)


def test_nothing_that_a_policy_hands_out_is_its_own():
    logs = offers().append_column("hour", pa.array([9] * 600))
    policy = fit(offers_config(logs, action=["action", "hour"], allowed_actions=None, propensity=None), QUICK)
    state = {"x": 1.0, "plan": "plus"}
    before = repr((policy.act(state), policy.actions, policy.columns))
    policy.actions.reverse()
    policy.actions[0]["hour"] = 0
    policy.columns.clear()
    policy.act(state).action["customer"] = "first"
    assert repr((policy.act(state), policy.actions, policy.columns)) == before


@pytest.mark.slow
@pytest.mark.parametrize("labels", [("none", "gift"), ("NA", "null"), ("nan", "N/A"), ("none", "10")])
@pytest.mark.parametrize("form", ["table", "logs.csv", "logs.jsonl", "partitions"])
def test_a_label_is_never_missing_because_of_its_spelling(labels, form, cli):
    at = np.arange(120)
    logs = {
        "id": at // 3,
        "step": at % 3,
        "plan": np.array(labels)[at // 7 % 2],
        "offer": np.array(labels)[at // 2 % 2],
    }
    logs = pa.table(logs | {"reward": at % 5 * 1.0})
    pyarrow.csv.write_csv(logs, "logs.csv")
    logs.to_pandas().to_json("logs.jsonl", orient="records", lines=True)
    logs.to_pandas().to_parquet("partitions", partition_cols=["offer"])
    data = {"path": logs if form == "table" else form, "episode": "id", "order": "step", "episode_end": "terminal"}
    data |= {
        "features": ["plan"],
        "categorical": ["plan"],
        "history": {"steps": 1},
        "action": "offer",
        "reward": "reward",
    }
    run = rlcore.train({"data": data, "run": {"dir": "run"}}, QUICK | {"run.steps": 2})
    assert sorted(run.policy.actions) == sorted(labels)
    expected = run.policy.predict(logs)
    assert len({tuple(each) for each in expected["q_values"].to_pylist()[::3]}) == 2  # one for each plan
    if form != "table":
        assert cli("predict", "run", form, "--out", "out.parquet", "--keep", "id", "--keep", "step")[0] == 0
        found = pd.read_parquet("out.parquet").astype({"id": int, "step": int}).sort_values(["id", "step"])
        np.testing.assert_allclose(np.stack(found["q_values"]), expected["q_values"].to_pylist(), atol=1e-6)
    with pytest.raises(rlcore.DataError, match="no value, though the episode goes on"):
        run.policy.predict(logs.set_column(3, "offer", pa.array([None, *logs["offer"].to_pylist()[1:]])))


def test_na_among_numbered_actions_is_missing_unless_it_is_listed():
    Path("logs.csv").write_text("x,offer,reward\n" + "1,NA,0\n2,10,1\n" * 20)
    data = {"path": "logs.csv", "features": ["x"], "action": "offer", "reward": "reward"}
    with pytest.raises(rlcore.DataError, match="(?s)a null action.*list it in data.actions"):
        fit({"data": data}, QUICK)
    assert fit({"data": data | {"actions": ["NA", 10]}}, QUICK).actions == ["NA", "10"]
