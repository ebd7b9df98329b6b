"""One endless stream: how it is split, and what the verdict on it is worth."""

import numpy as np
import pyarrow as pa
import pytest

import rlcore
from tests.helpers import QUICK, every_transition, experiment

ROWS, GAMMA = 6000, 0.9
IN_VALIDATION, IN_TRAINING = 0, 1  # ids, by the split that they are dealt into


def stream(seed=0, machine=IN_VALIDATION, rows=ROWS, **data):
    """Action 1 costs 0.2, and earns 1 at the next step."""
    action = np.random.default_rng(seed).integers(2, size=rows)
    state = np.append(0, action[:-1])
    columns = {"machine": np.full(rows, machine), "hour": np.arange(rows), "s": state, "a": action}
    roles = {"episode": "machine", "order": "hour", "features": ["s"], "action": "a", "reward": "r", "propensity": 0.5}
    roles |= {"path": pa.table(columns | {"r": state - 0.2 * action}), "episode_end": "truncated"}
    return {"data": roles | data, "gamma": GAMMA, "run": {"dir": "run"}}


def value(share_of_ones, steps):
    """From a logged moment."""
    later = (GAMMA ** np.arange(1, steps)).sum()
    return 0.5 - 0.2 * share_of_ones + 0.8 * share_of_ones * later


def always_one(rows):
    return pa.table({"action": np.ones(len(rows), int)})


def holds(estimate, truth):
    return estimate.low <= truth <= estimate.high


def spans(config):
    store = experiment(config)._setup.store
    return [(rows[0], rows[-1]) if len(rows) else None for rows in (store.train, store.validation, store.test)]


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        ({}, [(0, 4198), (4200, 4798), (4800, 5998)]),
        ({"episode": None, "order": None}, [(0, 4198), (4200, 4798), (4800, 5998)]),
        ({"split": {"test_from": 5000}}, [(0, 4498), (4500, 4998), (5000, 5998)]),
        ({"machine": IN_TRAINING, "split": {"by": "time"}}, [(0, 4198), (4200, 4798), (4800, 5998)]),
        ({"split": {"by": "time", "validation": 0}}, [(0, 4798), None, (4800, 5998)]),
        ({"split": {"by": "time", "test": 0}}, [(0, 5398), (5400, 5998), None]),
        # Splits that leave something to train on stay as they are.
        ({"machine": IN_TRAINING}, [(0, 5998), None, None]),
        ({"machine": IN_TRAINING, "split": {"test_from": 5000}}, [(0, 4998), None, (5000, 5998)]),
    ],
)
def test_a_stream_is_split_by_time(data, expected):
    assert spans(stream(**data)) == expected


def test_no_window_reaches_into_a_later_split():
    config = stream(features=["hour"], encoding={"hour": {"transform": "none"}})
    assert every_transition(config, {"n_step": 5}).next_state.features.max() == 4199


def test_a_stream_with_nothing_held_out_is_told_what_to_set():
    assert any("data.split.by to time" in each for each in rlcore.check(stream(machine=IN_TRAINING))["warnings"])
    assert not rlcore.check(stream(split={"by": "time"}))["warnings"]


def test_a_stream_is_judged_by_its_stretches():
    found = rlcore.evaluate_policy(stream(), always_one)
    assert found.verdict == "better" and GAMMA**found.horizon < 0.01
    assert "stream_stretches" in [each.code for each in found.findings]
    logged, policy = value(0.5, found.horizon), value(1, found.horizon)
    assert holds(found.logged, logged) and holds(found.policy, policy) and holds(found.lift, policy - logged)
    assert found.lift.high - found.lift.low < 0.5


@pytest.mark.slow
def test_a_slow_drift_widens_the_interval():
    """Demand rises and falls once in the logs, so their 30 periods are far from 30 independent draws."""
    config = stream()
    logs, demand = config["data"]["path"], np.sin(np.arange(ROWS) * 2 * np.pi / ROWS)
    config["data"]["path"] = logs.drop_columns("r").append_column("r", pa.array(demand))
    logged = rlcore.evaluate_policy(config, always_one).logged
    as_if_independent = 1.96 * demand.std() / (1 - GAMMA) / np.sqrt(30)
    assert logged.high - logged.value > 3 * as_if_independent


@pytest.mark.slow
@pytest.mark.parametrize("order", ["hour", None])
def test_a_policy_is_better_only_on_rows_that_it_has_not_seen(order):
    config = stream(order=order)
    run = rlcore.train(rlcore.Config.load(config, QUICK | {"run.steps": 300, "run.evaluate": True, "trainer.tau": 0.2}))
    assert run.evaluation.verdict == "better" and holds(run.evaluation.policy, value(1, run.evaluation.horizon))
    assert rlcore.evaluate(run) == run.evaluation
    assert rlcore.evaluate(run, stream(seed=1)["data"]["path"]).verdict == "better"
    seen = rlcore.evaluate(run, config["data"]["path"][2000 if order else 0 :])
    assert seen.verdict == "inconclusive" and "trained_on_these_logs" in [each.code for each in seen.findings]
