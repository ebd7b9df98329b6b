"""`data.weight`: logs that keep every success and a tenth of the rest, against the truth of the whole logs."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import torch

import rlcore
from tests.helpers import NO_SPLIT, QUICK_ENSEMBLE, experiment, offers, offers_config

GAMMA, STEPS = 0.9, 4


def thinned(columns, random, share=0.1):
    """All episodes that earned something, and a `share` of the others."""
    earned = np.bincount(columns["id"], columns["reward"]) > 0
    is_kept = earned | (random.random(len(earned)) < share)
    weight = np.where(earned, 1, 1 / share)
    return pa.table(columns | {"w": weight[columns["id"]]}).filter(is_kept[columns["id"]])


def clicks(rows, seed=0, blur=1, share=0.1):
    """Action 1 is clicked 6% of the time where x is positive, and 1% elsewhere; action 0, 3%. The logs favour 0."""
    random = np.random.default_rng(seed)
    x = random.choice([-1, 1], rows) * (1 - blur * random.random(rows))
    action = (random.random(rows) < 0.3).astype(int)
    reward = random.random(rows) < np.where(action == 0, 0.03, np.where(x > 0, 0.06, 0.01))
    columns = {"id": np.arange(rows), "x": x, "action": action, "p": np.where(action, 0.3, 0.7), "reward": 1.0 * reward}
    logs = thinned(columns | {"cost": 1.0 * action}, random, share)
    data = {"features": ["x"], "action": "action", "reward": "reward", "propensity": "p", "metrics": ["cost"]}
    return {"data": data | {"path": logs, "weight": "w"}, "run": {"dir": "run"}}


CLICKS_LOGGED, CLICKS_BEST = 0.7 * 0.03 + 0.3 * 0.035, (0.06 + 0.03) / 2


def by_sign(rows):
    return pa.table({"action": (rows["x"].to_numpy() > 0).astype(int)})


def against_sign(rows):
    return pa.table({"action": (rows["x"].to_numpy() < 0).astype(int)})


def sales(episodes, seed=0, blur=1):
    """Action 1 warms a customer for the next step. Action 0 sells to 12% of the warm (x > 0) and 1% of the cold.

    A sale ends the episode. Each is logged for at most four steps, and a third of them for only two.
    """
    random = np.random.default_rng(seed)
    action = random.integers(2, size=(episodes, STEPS))
    warm = np.roll(action, 1, 1) * (np.arange(STEPS) > 0)
    sold = random.random(action.shape) < (action == 0) * np.where(warm, 0.12, 0.01)
    watched = np.where(random.random((episodes, 1)) < 1 / 3, 2, STEPS)
    seen = (np.cumsum(sold, 1) - sold == 0) & (np.arange(STEPS) < watched)
    who, step = np.nonzero(seen)
    x = (2 * warm[seen] - 1) * (1 - 0.5 * blur * random.random(len(who)))
    columns = {"id": who, "step": step, "x": x, "action": action[seen], "reward": 1.0 * sold[seen], "done": sold[seen]}
    data = {"episode": "id", "order": "step", "features": ["x"], "action": "action", "reward": "reward"}
    data |= {"path": thinned(columns, random), "terminal": "done", "propensity": 0.5, "weight": "w"}
    return {"data": data, "gamma": GAMMA, "run": {"dir": "run"}}


def sales_value(when_cold, when_warm):
    """Of a policy that takes action 1 with these probabilities."""
    warms, sells, value = np.array([when_cold, when_warm]), np.array([0.01, 0.12]), np.zeros(2)
    for _ in range(STEPS):
        value = warms * GAMMA * value[1] + (1 - warms) * (sells + (1 - sells) * GAMMA * value[0])
    return value[0]


def holds(estimate, truth):
    return estimate.low <= truth <= estimate.high


def with_columns(logs, **columns):
    return pa.table(dict(zip(logs.column_names, logs.columns, strict=True)) | columns)


def right(rows):
    return pa.table({"action": np.where(rows["x"].to_numpy() > 0, "b", "a")})


@pytest.mark.slow
@pytest.mark.parametrize(("blur", "propensity"), [(0, "p"), (0, None), (1, "p"), (1, None)])
def test_thinned_clicks_give_the_whole_logs_values(blur, propensity):
    config = clicks(60_000, blur=blur)
    config["data"] |= {"propensity": propensity, "assume_unconfounded": True}
    found = rlcore.evaluate_policy(config, by_sign)
    assert found.verdict == "better" and found.lift.high - found.lift.low < 0.006
    assert holds(found.logged, CLICKS_LOGGED) and holds(found.policy, CLICKS_BEST)
    assert holds(found.metrics["cost"].logged, 0.3) and holds(found.metrics["cost"].policy, 0.5)
    truths = {"best single action (0)": 0.03, "best single action (1)": 0.035}  # too near for these logs to order
    assert holds(found.baselines[0].value, truths[found.baselines[0].name])
    for name in found.estimators.keys() - {"dm"}:
        assert found.estimators[name].value == pytest.approx(CLICKS_BEST, abs=0.004), name
    # The reward model's lasso pulls it toward the logged value, in the whole logs too.
    whole = rlcore.evaluate_policy(clicks(60_000, blur=blur, share=1), by_sign)
    assert found.estimators["dm"].value == pytest.approx(whole.estimators["dm"].value, abs=0.002)


@pytest.mark.slow
@pytest.mark.parametrize("blur", [0, 1])
def test_thinned_and_truncated_episodes_give_the_whole_logs_values(blur):
    found, truth = rlcore.evaluate_policy(sales(15_000, blur=blur), against_sign), sales_value(1, 0)
    assert (found.verdict, found.horizon) == ("better", STEPS)
    assert holds(found.logged, sales_value(0.5, 0.5)) and holds(found.policy, truth)
    for name in ("pdis", "wpdis", "sequential_dr", "wdr", "magic", "fqe"):
        assert holds(found.estimators[name], truth), name
        assert found.estimators[name].value == pytest.approx(truth, abs=0.03), name


@pytest.mark.parametrize("dated", [False, True])
def test_a_weight_counts_as_so_many_copies_with_the_noise_of_one(dated):
    random, logs = np.random.default_rng(1), offers(1200)
    who = logs["id"].to_numpy()
    copies = np.where(np.bincount(who, logs["reward"].to_numpy()) > 1.5, 1, 3)[who]
    time = (random.uniform(0, 6, (1200, 1)) + random.uniform(0.5, 1.5, (1200, 3)).cumsum(1)).ravel()
    is_logged = time < 7.5 if dated else (logs["step"].to_numpy() == 0) | (who % 4 > 0)
    columns = {"x": np.sign(logs["x"].to_numpy() - 1e-9), "w": copies, "home": who} | ({"step": time} if dated else {})
    logs = with_columns(logs, **columns).filter(is_logged)
    repeated = pa.concat_tables(
        with_columns(logs, id=logs["id"].to_numpy() + 10_000 * at).filter(logs["w"].to_numpy() > at) for at in range(3)
    )
    data = {"group": "home", "terminal": None, "episode_end": "truncated"}
    configs = offers_config(logs, weight="w", **data), offers_config(repeated, **data)
    weighted, copied = (rlcore.evaluate_policy(each, right) for each in configs)
    assert weighted.horizon == copied.horizon > 1
    for name, estimate in (weighted.estimators | {"logged": weighted.logged}).items():
        expected = (copied.estimators | {"logged": copied.logged})[name]
        assert estimate.value == pytest.approx(expected.value, rel=1e-6), name
        assert estimate.high - estimate.low == pytest.approx(expected.high - expected.low, rel=0.2), name
    assert rlcore.check(configs[0])["mean_return"] == pytest.approx(rlcore.check(configs[1])["mean_return"])


@pytest.mark.slow
def test_a_constant_weight_changes_nothing():
    def outcome(name, **data):
        config = offers_config(with_columns(offers(), w=np.full(600, 10.0)), **data)
        settings = {"run.evaluate": True, "run.validate_every": 20, "run.dir": name, "trainer.bcq_threshold": 0.1}
        run = rlcore.train(rlcore.Config.load(config, QUICK_ENSEMBLE | settings))
        return run.evaluation, run.validation_value, rlcore.check(config)["detectable_lift"]

    assert outcome("weighted", weight="w") == outcome("plain")


def test_a_few_heavy_episodes_are_too_few():
    logs = offers(1000)
    logs = with_columns(logs, x=np.sign(logs["x"].to_numpy() - 1e-9), w=np.where(logs["id"].to_numpy() < 4, 1e4, 1))
    found = rlcore.evaluate_policy(offers_config(logs, weight="w"), right)
    assert found.verdict == "inconclusive" and "few_episodes" in [each.code for each in found.findings]


def test_heavy_rows_that_happened_to_draw_nothing_still_count():
    """Everybody clicks 1% of the time, but none of the 100 who stand for two thirds of them did."""
    row = np.arange(5100)
    columns = {"x": row % 2, "action": row // 2 % 2, "reward": 1.0 * (row >= 5050), "w": np.where(row < 100, 100, 1)}
    data = {"features": ["x"], "action": "action", "reward": "reward", "propensity": 0.5, "weight": "w"}
    assert holds(rlcore.evaluate_policy({"data": data | {"path": pa.table(columns)}}, by_sign).logged, 0.01)


@pytest.mark.slow
def test_the_default_learner_finds_the_whole_logs_policy():
    run = rlcore.train(rlcore.Config.load(clicks(100_000), {"run.steps": 300, "run.validate_every": 300}))
    q_values = run.policy.q_values(pa.table({"x": [-0.6, 0.6]}))
    assert q_values == pytest.approx(np.array([[0.03, 0.01], [0.03, 0.06]]), abs=0.01)
    assert run.evaluation.verdict == "better" and holds(run.evaluation.policy, CLICKS_BEST)
    assert holds(run.validation_value, CLICKS_BEST)


def test_every_term_of_the_loss_counts_a_row_by_its_weight():
    """With the ensemble's noise and behaviour towers, CQL's penalty and BCQ's imitator."""
    settings = {"trainer.optimizer": "sgd", "trainer.cql_weight": 1.0, "trainer.bcq_threshold": 0.3}
    logs = offers(2)
    config = offers_config(with_columns(logs, w=np.repeat([3.0, 1], 3)), weight="w", split=NO_SPLIT)
    prepared = experiment(config, QUICK_ENSEMBLE | settings)
    weighted, repeated = prepared.trainer(), prepared.trainer()
    batch = prepared.batch(range(6))
    copies = batch[torch.arange(6).repeat_interleave((2 * batch.weight).round().long())]
    losses = weighted.step(batch), repeated.step(replace(copies, weight=torch.ones(12)))
    torch.testing.assert_close(*losses)
    torch.testing.assert_close(weighted.state_dict(), repeated.state_dict())
