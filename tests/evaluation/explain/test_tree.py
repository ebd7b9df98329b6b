import json
from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa
import pytest

import rlcore
from rlcore.evaluation.explain.tree import Tree
from rlcore.evaluation.sample.probabilities import of_logged_actions
from tests.helpers import QUICK, catalogue, experiment

ROWS = 2000
random = np.random.default_rng(0)
INCOME = np.exp(random.normal(10, 3, ROWS)).round()
AGE = np.where(random.random(ROWS) < 0.2, np.nan, random.integers(18, 80, ROWS))
PLAN = random.choice(["basic", "plus", "premium"], ROWS)
DAY, FLAG, VECTOR = random.integers(60, size=ROWS), random.random(ROWS) < 0.5, random.normal(size=(ROWS, 3))
STATES = {
    "income": INCOME,
    "age": AGE,
    "plan": PLAN,
    "joined": [datetime(2026, 1, 1) + timedelta(int(each)) for each in DAY],
    "is_new": FLAG,
    "tastes": VECTOR.tolist(),
    "tags": [["vip", "web"] if each % 2 else ["web"] for each in DAY],
}


def imitating(actions, columns=None, **data):
    """The tree of the policy that takes these actions, and its own choices."""
    logs = pa.table(STATES | {"action": actions, "reward": np.zeros(ROWS)} | (columns or {}))
    data = {"path": logs, "features": list(STATES), "action": "action", "reward": "reward"} | data
    trainer = "parametric_dqn" if "action_features" in data else "dqn"
    transitions = experiment({"data": data, "trainer": trainer})._setup.transitions
    space = transitions.store.actions
    tree = Tree(transitions, lambda rows: of_logged_actions(space.logged_items(rows), space.count))
    return tree.to_dict(), np.array(space.labels)[tree.probabilities(np.arange(ROWS)).argmax(1)]


@pytest.mark.parametrize(
    ("holds", "yes", "no"),
    [
        (INCOME < 50_000, "income < 50,000", "income ≥ 50,000"),
        (AGE < 40, "age < 40", "age ≥ 40, or is missing"),
        (~(AGE >= 40), "age < 40, or is missing", "age ≥ 40"),
        (~np.isnan(AGE), "age is known", "age is missing"),
        (PLAN == "plus", "plan is plus", "plan is not plus"),
        (DAY < 31, "joined is before 2026-02-01", "joined is from 2026-02-01 on"),
        (~FLAG, "is_new is false", "is_new is true"),
        (VECTOR[:, 2] < -0.5, "tastes[2] < -0.5", "tastes[2] ≥ -0.5"),
        (DAY % 2 == 1, "tags has vip", "tags lacks vip"),
    ],
)
def test_a_rule_is_found_again_in_its_own_words(holds, yes, no):
    actions = np.where(holds, "a", "b")
    rules, choices = imitating(actions)
    assert [(each["when"], each["actions"]) for each in rules["branches"]] == [(yes, ["a"]), (no, ["b"])]
    assert (choices == actions).all()


@pytest.mark.parametrize("data", [{}, {"action_features": catalogue("abc")}])
def test_masks_are_obeyed_with_no_features(data):
    allowed = [["a", "b", "c"] if each % 3 == 0 else ["a", "b"] for each in DAY]
    actions = np.where(DAY % 3 == 0, "c", "b")
    rules, choices = imitating(actions, {"allowed": allowed}, features=[], allowed_actions="allowed", **data)
    assert rules["actions"] == ["c", "b"] and (choices == actions).all()


def test_earlier_rows_are_named_by_their_lag():
    actions = np.where((np.roll(PLAN, 1) == "plus") & (np.arange(ROWS) % 10 > 0), "a", "b")
    history = {"steps": 1, "columns": ["plan"]}
    rules, choices = imitating(actions, {"done": np.arange(ROWS) % 10 == 9}, terminal="done", history=history)
    assert rules["branches"][0]["when"] == "plan[-1] is plus" and (choices == actions).all()


@pytest.mark.slow
@pytest.mark.parametrize("split", [{}, {"folds": 2}])
def test_the_report_has_the_tree_with_its_true_value(split):
    action = np.random.default_rng(1).choice(["a", "<b>"], ROWS)
    logs = pa.table({"plan": PLAN, "action": action, "reward": 1.0 * ((action == "a") == (PLAN == "plus"))})
    data = {"path": logs, "features": ["plan"], "action": "action", "reward": "reward", "propensity": 0.5}
    config = {"data": data | {"split": split | {"validation": 0}}, "policy": {"temperature": 0.5}}
    run = rlcore.train(config, QUICK | {"run.steps": 60, "trainer.lr": 0.05, "run.evaluate": True})
    tree = json.loads((run.dir / "details.json").read_text())["tree"]
    assert tree["value"]["low"] <= 1 <= tree["value"]["high"] + 1e-6
    assert tree["agreement"] == pytest.approx(run.evaluation.policy.value, abs=0.01) and tree["agreement"] < 0.95
    assert "plan is not plus" in (page := (run.dir / "report.html").read_text()) and "<b><b>" not in page
