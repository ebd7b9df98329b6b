"""Each trainer with each option, on logs whose Q-values can be worked out by hand."""

import logging

import numpy as np
import pyarrow as pa
import pytest

import rlcore
from tests.helpers import NO_SPLIT, QUICK, TRAINERS, catalogue, fit, q_table

# From "start", a pays 1 and leads to "end" two days later, and b pays 0 and ends. In "end", a pays 0 (logged
# 6 times in 10), b pays 4 (3 times) and c pays 8 (once). With gamma 0.5, Q(start, a) = 1 + 8 / 2.
ENDINGS = [("a", 0)] * 6 + [("b", 4)] * 3 + [("c", 8)]
STATES = pa.table({"state": ["start", "end"], "allowed": [["a", "b"], ["a", "b", "c"]]})


def chain():
    rows = []
    for episode, (action, reward) in enumerate(ENDINGS):
        rows += [(episode, 0, "start", "a", 1, False), (episode, 2, "end", action, reward, True)]
        rows += [(100 + episode, 0, "start", "b", 0, True)]
    table = pa.table(list(zip(*rows, strict=True)), names=["id", "day", "state", "action", "reward", "done"])
    return table.append_column("allowed", STATES["allowed"].take([int(row[2] == "end") for row in rows]))


def config(kind, logs, labels="abc", **data):
    columns = {"episode": "id", "order": "day", "features": ["state"], "action": "action", "reward": "reward"}
    columns |= {"terminal": "done", "allowed_actions": "allowed", "split": NO_SPLIT}
    columns |= {"action_features": catalogue(labels)} if kind == "parametric_dqn" else {}
    return {
        "data": {"path": logs, **columns, **data},
        "gamma": 0.5,
        "trainer": {"type": kind, "lr": 0.02, "tau": 0.1},
        "network": {"hidden": [16]},
        "run": {"steps": 400, "batch_size": 90, "evaluate": False},
    }


OPTIONS = {
    "max": ({}, 5),
    "not double": ({"trainer.double": False}, 5),
    "dueling": ({"network.dueling": True}, 5),
    "accumulation": ({"trainer.accumulate": 2, "run.batch_size": 45}, 5),
    "table": ({"network": {"type": "table"}, "trainer.lr": 0.1}, 5),
    "sarsa": ({"trainer.target": "sarsa"}, 1 + 2 / 2),
    "time gap": ({"time_unit": 1}, 1 + 8 / 4),
    "n-step follows the logs": ({"n_step": 2}, 1 + 2 / 2),
    "n-step and time gap": ({"n_step": 2, "time_unit": 1}, 1 + 2 / 4),
    "bcq drops c": ({"trainer.bcq_threshold": 0.3}, 1 + 4 / 2),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", TRAINERS)
@pytest.mark.parametrize("option", OPTIONS)
def test_converges(kind, option):
    overrides, expected = OPTIONS[option]
    start, end = q_table(fit(config(kind, chain()), overrides), STATES)
    assert start == pytest.approx({"a": expected, "b": 0}, abs=0.15)
    assert end == pytest.approx({"a": 0, "b": 4, "c": 8}, abs=0.15)


@pytest.mark.slow
@pytest.mark.parametrize("kind", TRAINERS)
def test_each_step_of_a_window_has_its_own_boost(kind):
    start, end = q_table(fit(config(kind, chain()), {"n_step": 2, "trainer.reward_boost": {"a": 1, "c": -6}}), STATES)
    assert start == pytest.approx({"a": 2 + (0.6 * 1 + 0.3 * 4 + 0.1 * 2) / 2, "b": 0}, abs=0.15)
    assert end == pytest.approx({"a": 1, "b": 4, "c": 2}, abs=0.15)


@pytest.mark.slow
@pytest.mark.parametrize("kind", TRAINERS)
def test_masks_hold_in_targets_and_predictions(kind):
    """c is allowed only in episodes that begin in "end", never after "start"."""
    rows = chain().to_pylist()
    for row in rows:
        row["id"] += 50 * (row["action"] == "c")
        row["allowed"] = row["allowed"] if row["action"] == "c" else ["a", "b"]
    logs = pa.Table.from_pylist([row for row in rows if row["id"] != 9])
    policy = fit(config(kind, logs), {"trainer.cql_weight": 0})
    assert q_table(policy, STATES)[0]["a"] == pytest.approx(1 + 4 / 2, abs=0.15)
    states = pa.table({"state": ["end", "end"], "allowed": [["a", "b"], ["c", "a"]]})
    assert policy.predict(states)["action"].to_pylist() == ["b", "c"]


@pytest.mark.slow
@pytest.mark.parametrize("kind", TRAINERS)
def test_the_shipped_policy_obeys_bcq(kind):
    end = (
        fit(config(kind, chain()), {"trainer.bcq_threshold": 0.3, "policy.temperature": 4})
        .predict(STATES)
        .to_pylist()[1]
    )
    assert end["action"] == "b"
    assert end["probabilities"] == pytest.approx([1 / (1 + np.e), np.e / (1 + np.e), 0], abs=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("kind", TRAINERS)
def test_cql_sinks_an_action_that_was_never_tried(kind):
    logs = pa.table({"state": ["s"] * 2, "action": ["a", "b"], "reward": [-1, -3], "allowed": [["a", "b", "c"]] * 2})
    settings = config(kind, logs, episode=None, order=None, terminal=None)
    plain, cautious = (q_table(fit(settings, {"trainer.cql_weight": each}), logs)[0] for each in (0, 0.01))
    assert cautious["c"] < plain["c"] - 0.05
    assert (cautious["a"], cautious["b"]) == pytest.approx((-1, -3), abs=0.15)


def test_huber_loss_resists_outliers():
    """The minimum lies where 9 * q = 1 * delta."""
    logs = pa.table({"state": ["s"] * 10, "action": ["a"] * 10, "reward": [0] * 9 + [100], "allowed": [["a"]] * 10})
    settings = config("dqn", logs, episode=None, order=None, terminal=None)
    assert q_table(fit(settings, {"trainer.loss": "mse"}), logs)[0]["a"] == pytest.approx(10, abs=0.5)
    assert q_table(fit(settings, {"trainer.loss": "huber", "trainer.huber_delta": 9}), logs)[0]["a"] == pytest.approx(
        1, abs=0.2
    )


@pytest.mark.parametrize("kind", ["c51", "qr_dqn"])
def test_the_distribution_of_returns_is_learned(kind):
    start = fit(config(kind, chain()), {"trainer.target": "sarsa"}).distribution(STATES).to_pylist()[0]
    returns, probabilities = np.array(start["returns"][0]), np.array(start["probabilities"][0])
    assert [probabilities[abs(returns - each) < 1].sum() for each in (1, 3, 5)] == pytest.approx(
        [0.6, 0.3, 0.1], abs=0.06
    )


@pytest.mark.parametrize(("v_max", "warns"), [(3, True), (8, False), (None, False)])
def test_c51_warns_when_mass_piles_up_at_an_edge(v_max, warns, caplog):
    with caplog.at_level(logging.WARNING):
        run = rlcore.train(config("c51", chain()), {"trainer.v_min": 0, "trainer.v_max": v_max})
    assert ("piles up at the edge trainer.v_max" in caplog.text) == warns
    assert q_table(rlcore.load_policy(run.dir), STATES)[1]["c"] == pytest.approx(v_max or 8, abs=0.15)


def test_an_item_that_no_log_shows_is_scored_by_its_features():
    prices, random = np.linspace(0, 1, 21), np.random.default_rng(0)
    item, x = random.choice(np.delete(np.arange(21), 10), 2000), random.choice([-1.0, 1.0], 2000)
    items = {"path": pa.table({"item": np.arange(21), "price": prices}), "key": "item", "features": ["price"]}
    data = {
        "path": pa.table({"x": x, "item": item, "reward": x * prices[item] + 1}),
        "features": ["x"],
        "action": "item",
    }
    settings = {
        "data": data | {"reward": "reward", "action_features": items},
        "trainer": {"type": "parametric_dqn", "lr": 0.01},
    }
    found = q_table(fit(settings, QUICK | {"run.steps": 400}), pa.table({"x": [-1.0, 1.0]}))
    assert [row[10] for row in found] == pytest.approx([0.5, 1.5], abs=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("form", [lambda size: [size, 1.0], lambda size: {"size": size, "colour": "red"}])
def test_inline_candidates_of_any_number(form):
    """The reward is the action's size, and a second step offers one to four sizes; the largest is the best."""
    random, rows = np.random.default_rng(0), []
    for episode in range(400):
        sizes = random.permutation(4)[: random.integers(1, 5)].astype(float).tolist()
        rows.append(
            {
                "id": episode,
                "day": 0,
                "state": "start",
                "action": form(0.0),
                "allowed": [form(0.0)],
                "reward": 0,
                "done": False,
            }
        )
        rows.append(
            {
                "id": episode,
                "day": 1,
                "state": "end",
                "action": form(sizes[0]),
                "allowed": list(map(form, sizes)),
                "reward": sizes[0],
                "done": True,
                "best": max(sizes),
            }
        )
    settings = config("parametric_dqn", pa.Table.from_pylist(rows), action_features=None)
    start, end = (
        fit(settings, {"trainer.cql_weight": 0})
        .predict(pa.Table.from_pylist([rows[0], rows[1] | {"allowed": [form(1.0), form(3.0), form(2.0)]}]))
        .to_pylist()
    )
    assert start["q_values"] == pytest.approx([np.mean([row["best"] for row in rows[1::2]]) / 2], abs=0.1)
    assert (end["action"], end["q_values"]) == (form(3.0), pytest.approx([1, 3, 2], abs=0.1))
