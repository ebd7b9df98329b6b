"""`evaluate --against`, where each policy's true value is known."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import rlcore
from rlcore.evaluation.sample import overlap
from tests.helpers import QUICK, offers, offers_config

LOGS, FRESH = offers(1500), offers(5000, seed=9)


def trained(name, logs=LOGS, overrides=None, **data):
    return rlcore.train(offers_config(logs, **data), QUICK | {"run.steps": 150, "run.dir": name} | (overrides or {}))


def true_value(run):
    right = np.where(FRESH["x"].to_numpy() > 0, "b", "a")
    return np.mean(run.policy.predict(FRESH)["action"].to_numpy(False) == right) * (1 + 0.9 + 0.81)


def holds(estimate, truth):
    return estimate.low <= truth <= estimate.high


@pytest.mark.slow
def test_the_lift_is_over_a_run_with_other_features(cli):
    new, old = trained("new"), trained("old", features=["plan"], actions=["c", "b", "a"])
    found = rlcore.evaluate(new, against=old)
    assert found.verdict == "better" and holds(found.lift, true_value(new) - true_value(old))
    assert holds(found.against, true_value(old)) and found.policy == rlcore.evaluate(new).policy
    assert found.lift.value == pytest.approx(found.policy.value - found.against.value)

    code, output, _ = cli("evaluate", "old", "--against", "new", "--json")
    assert code == 0 and json.loads(output)["verdict"] == "worse"
    assert rlcore.Evaluation.from_dict(json.loads(output)) == rlcore.evaluate(old, against=new)


def test_a_run_against_itself_gives_exactly_nothing():
    run = trained("run", offers(60))
    found = rlcore.evaluate(run, against=run)
    assert (found.lift.value, found.lift.low, found.lift.high, found.verdict) == (0, 0, 0, "inconclusive")
    assert found.against == found.policy


@pytest.mark.slow
@pytest.mark.parametrize("sketch_size", [50_000, 200])
def test_groups_that_either_run_trained_on_are_left_out(sketch_size, monkeypatch):
    monkeypatch.setattr(overlap, "_SKETCH_SIZE", sketch_size)
    new, old = trained("new", split={"test": 0.5}), trained("old", split={"test": 0.5, "seed": 1})

    def test_ids(run):
        store = rlcore.Experiment(run.dir / "config.yaml")._setup.store
        return set(store.episode_id[store.episode_split == 2].tolist())

    found = rlcore.evaluate(new, against=old)
    assert found.episodes == len(test_ids(new) & test_ids(old))
    assert "seen_episodes_left_out" in [each.code for each in found.findings]

    later = offers(400, seed=3)
    later = later.set_column(0, "id", pa.array(later["id"].to_numpy() + 10_000))
    assert rlcore.evaluate(new, later, against=old).episodes == 400
    if sketch_size > 1500:
        assert rlcore.evaluate(new, pa.concat_tables([LOGS, later]), against=old).episodes == found.episodes + 400


@pytest.mark.slow
def test_runs_that_cannot_be_compared_are_refused():
    run, quick = trained("run"), {"run.steps": 2}
    others = {
        "different rewards": trained("doubled", overrides=quick, reward={"reward": 2}),
        "None of these episodes is known to be new": trained("all", overrides=quick, split={"test": 0}),
        "not a run folder": "nowhere",
    }
    for message, other in others.items():
        with pytest.raises(rlcore.Error, match=message):
            rlcore.evaluate(run, against=other)


@pytest.mark.slow
def test_rows_that_moved_are_left_out_whether_or_not_their_rewards_were_restated():
    """Were only the rows that still match left out, those of reward 0 would go, and every value would rise."""
    random = np.random.default_rng(0)
    logs = pd.DataFrame({"x": random.normal(size=3000), "action": random.choice(["a", "b"], 3000)})
    logs["reward"] = 10.0 * (random.random(3000) < 0.3)

    def fitted(name, logs):
        data = {"path": logs, "features": ["x"], "action": "action", "reward": "reward", "propensity": 0.5}
        return rlcore.train({"data": data | {"split": {"test": 0.4}}}, QUICK | {"run.dir": name})

    live, window = fitted("live", logs), logs[300:]
    same = rlcore.evaluate(fitted("same", window), against=live)
    restated = rlcore.evaluate(fitted("restated", window.assign(reward=0.9 * window.reward)), against=live)
    assert restated.episodes == same.episodes and restated.logged.value == pytest.approx(0.9 * same.logged.value)
