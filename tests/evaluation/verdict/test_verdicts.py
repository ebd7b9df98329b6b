"""Whole evaluations, on logs whose true values are known."""

import json
import logging

import numpy as np
import pyarrow as pa
import pytest

import rlcore
from benchmarks.calibration.finite import Finite
from benchmarks.calibration.trials import run_trials, summarise
from tests.helpers import NO_SPLIT, QUICK, TRAINERS, offers, offers_config, write_config

STEPS = 1 + 0.9 + 0.81
LOGGED, BEST = (1 / 2 + 1 / 3) / 2 * STEPS, STEPS


def right(rows):
    return pa.table({"action": np.where(rows["x"].to_numpy() > 0, "b", "a")})


def wrong(rows):
    return pa.table({"action": np.where(rows["x"].to_numpy() > 0, "a", "b")})


def as_logged(rows):
    allowed = rows["allowed"].to_pylist()
    return pa.table({"actions": allowed, "probabilities": [[1 / len(each)] * len(each) for each in allowed]})


def holds(estimate, truth):
    return estimate.low <= truth <= estimate.high


def with_columns(logs, **columns):
    return pa.table(dict(zip(logs.column_names, logs.columns, strict=True)) | columns)


@pytest.fixture(params=["tabular", "neural"])
def logs(request):
    logs = offers(1500)
    return with_columns(logs, x=np.sign(logs["x"].to_numpy() - 1e-9)) if request.param == "tabular" else logs


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rule", "truth", "verdict"), [(right, BEST, "better"), (wrong, 0, "worse"), (as_logged, LOGGED, "inconclusive")]
)
def test_verdicts_and_every_estimator(logs, rule, truth, verdict):
    found = rlcore.evaluate_policy(offers_config(logs), rule)
    assert (found.verdict, found.episodes, found.horizon) == (verdict, 1500, None)
    assert holds(found.policy, truth) and holds(found.lift, truth - LOGGED)
    assert found.policy.high - found.policy.low < 0.3
    for name, estimate in found.estimators.items():
        expected = truth / STEPS if name in ("dm", "ips", "snips", "dr") else truth
        assert estimate.value == pytest.approx(expected, abs=0.3 if "pdis" in name else 0.1), name
    assert rlcore.Evaluation.from_dict(json.loads(json.dumps(found.to_dict(), allow_nan=False))) == found


def test_fitted_q_by_hand():
    """Action a in s pays 1 and leads to t two times in three; a in t pays 2 or 4. No episode needs to match."""
    rows = [
        (0, "s", "a", 1),
        (0, "t", "a", 2),
        (1, "s", "a", 1),
        (2, "s", "a", 1),
        (2, "t", "b", 9),
        (3, "s", "b", 0),
        (3, "t", "a", 4),
    ]
    logs = pa.table(list(zip(*rows, strict=True)), names=["id", "state", "action", "reward"])
    data = {
        "path": logs,
        "episode": "id",
        "episode_end": "terminal",
        "features": ["state"],
        "action": "action",
        "reward": "reward",
    }
    found = rlcore.evaluate_policy({"data": data, "gamma": 0.5}, lambda rows: pa.table({"action": ["a"] * len(rows)}))
    assert found.estimators["fqe"].value == pytest.approx(1 + 0.5 * 2 / 3 * 3)


@pytest.mark.slow
def test_truncated_logs_are_compared_over_one_horizon(logs):
    ragged = logs.filter((logs["id"].to_numpy() % 4 > 0) | (logs["step"].to_numpy() == 0))
    found = rlcore.evaluate_policy(offers_config(ragged, terminal=None, episode_end="truncated"), right)
    assert found.horizon == 3
    assert holds(found.policy, BEST) and holds(found.logged, LOGGED)
    assert found.estimators["fqe"].value == pytest.approx(BEST, abs=0.15)


@pytest.mark.slow
def test_the_step_counts_though_it_is_no_feature(logs):
    """Only the last step pays. Taking every step for alike would spread its reward over the three."""
    found = rlcore.evaluate_policy(
        offers_config(with_columns(logs, reward=logs["reward"].to_numpy() * logs["done"].to_numpy())), right
    )
    assert found.verdict == "better" and found.estimators["fqe"].value == pytest.approx(0.81, abs=0.04)


@pytest.mark.slow
@pytest.mark.parametrize("blur", [0, 1])
def test_the_last_stretch_of_silence_does_not_hide_leavers(blur):
    """After action 1, which pays 1, three in ten leave without a word; after action 0, one in ten."""
    random, customers, days = np.random.default_rng(0), 6000, 12
    action = random.integers(2, size=(customers, days))
    stayed = np.cumprod(np.roll(random.random(action.shape) > 0.1 + 0.2 * action, 1, 1) | (np.arange(days) == 0), 1)
    day = random.integers(days, size=(customers, 1)) + np.arange(days)
    seen = (stayed == 1) & (day < days)
    columns = {"id": np.nonzero(seen)[0], "day": day[seen], "action": action[seen], "reward": action[seen]}
    logs = pa.table(columns | {"x": blur * random.random(seen.sum()), "p": np.full(seen.sum(), 0.5)})
    data = {"path": logs, "episode": "id", "order": "day", "inactive_after": 4, "features": ["x"], "propensity": "p"}
    config = {"data": data | {"action": "action", "reward": "reward"}, "gamma": 1}
    found = rlcore.evaluate_policy(config, lambda rows: pa.table({"action": [1] * len(rows)}))
    steps = np.arange(found.horizon)
    assert (
        found.horizon > 2 and holds(found.logged, 0.5 * (0.8**steps).sum()) and holds(found.policy, (0.7**steps).sum())
    )
    assert found.verdict == "better" and "nobody can be seen to leave" in rlcore.check(config)["warnings"][-1]


@pytest.mark.slow
def test_a_verdict_on_changed_logs_says_so():
    run = rlcore.train(write_config())
    assert not any("changed" in reason for reason in rlcore.evaluate(run.dir).reasons)
    write_config(logs=offers(300))
    assert "logs have changed" in rlcore.evaluate(run.dir).reasons[-1]


@pytest.mark.slow
def test_time_gaps_and_metrics(logs):
    logs = with_columns(logs, step=logs["step"].to_numpy() * 2, cost=-10.0 * (logs["action"].to_numpy() == "c"))
    found = rlcore.evaluate_policy(offers_config(logs, metrics=["cost"]) | {"time_unit": 1}, right)
    steps = 1 + 0.9**2 + 0.9**4
    assert holds(found.policy, steps) and not holds(found.policy, BEST)
    assert holds(found.metrics["cost"].lift, 10 / 6 * steps) and found.metrics["cost"].lift.low > 0


@pytest.mark.slow
def test_a_choice_that_the_logs_never_made_is_inconclusive(logs):
    logs = with_columns(logs, allowed=[[*each, "new"] for each in logs["allowed"].to_pylist()])
    found = rlcore.evaluate_policy(offers_config(logs), lambda rows: pa.table({"action": ["new"] * len(rows)}))
    assert found.verdict == "inconclusive" and "never or hardly" in found.reasons[0]
    assert found.policy is found.lift is None
    assert not any(found.estimators.values()) and "No estimate from dm, ips, snips" in found.reasons[-1]


def test_importance_sampling_admits_the_episodes_that_it_never_drew():
    """No logged episode of 30 steps follows the policy to its end, so weights alone miss most of its reward."""
    action = np.random.default_rng(0).integers(2, size=6000)
    logs = pa.table(
        {"id": np.arange(6000) // 30, "x": 0 * action, "action": action, "reward": action, "p": [0.5] * 6000}
    )
    data = {"path": logs, "episode": "id", "episode_end": "terminal", "features": ["x"], "propensity": "p"}
    config = {"data": data | {"action": "action", "reward": "reward"}, "gamma": 1}
    found = rlcore.evaluate_policy(config, lambda rows: pa.table({"action": [1] * len(rows)}))
    assert found.estimators["wpdis"] is None and holds(found.policy, 30)


def test_gaps_that_are_only_chance_are_no_obstacle():
    """A thousand states, each seen about four times among four actions. One action pays 1, and differs by state."""
    state, action = np.random.default_rng(0).integers([1000, 4], size=(4000, 2)).T
    logs = pa.table({"state": state, "action": action, "reward": action == state % 4, "p": [0.25] * 4000})
    data = {"path": logs, "features": ["state"], "categorical": ["state"], "propensity": "p"}
    uniform = pa.table({"actions": [[0, 1, 2, 3]] * 4000, "probabilities": [[0.25] * 4] * 4000})
    config = {"data": data | {"action": "action", "reward": "reward"}}
    found = rlcore.evaluate_policy(config, lambda _: uniform)
    assert holds(found.policy, 0.25) and found.policy.high - found.policy.low < 0.1
    found = rlcore.evaluate_policy(config, lambda rows: pa.table({"action": rows["state"].to_numpy() % 4}))
    assert holds(found.policy, 1) and found.verdict == "better"


def test_too_few_episodes_are_inconclusive():
    found = rlcore.evaluate_policy(offers_config(offers(12)), right)
    assert found.verdict == "inconclusive" and "more episodes" in found.reasons[0]
    assert found.policy is found.lift is None


@pytest.mark.slow
@pytest.mark.parametrize(("assumed", "verdict"), [(False, "inconclusive"), (True, "better")])
def test_estimated_propensities_need_the_users_word(logs, assumed, verdict):
    found = rlcore.evaluate_policy(offers_config(logs, propensity=None, assume_unconfounded=assumed), right)
    assert found.verdict == verdict and any("estimated" in reason for reason in found.reasons)
    assert found.estimators["ips"].value == pytest.approx(1, abs=0.1)


@pytest.mark.slow
def test_wrong_propensities_are_noticed(logs):
    found = rlcore.evaluate_policy(
        offers_config(with_columns(logs, propensity=logs["propensity"].to_numpy() / 2)), right
    )
    assert found.verdict == "inconclusive" and "right propensities cannot give" in found.reasons[0]


def test_the_models_remember_what_the_features_forget():
    """The second reward depends on the first action, which the features do not remember."""
    first = np.random.default_rng(0).integers(2, size=(4000, 2))
    columns = {
        "id": np.arange(8000) // 2,
        "step": np.arange(8000) % 2,
        "action": first.ravel(),
        "p": np.full(8000, 0.5),
    }
    logs = pa.table(columns | {"reward": (first[:, :1] * [0, 1]).ravel()})
    data = {
        "path": logs,
        "episode": "id",
        "order": "step",
        "episode_end": "terminal",
        "features": ["step"],
        "propensity": "p",
    }
    found = rlcore.evaluate_policy(
        {"data": data | {"action": "action", "reward": "reward"}, "gamma": 1},
        lambda rows: pa.table({"action": [1] * len(rows)}),
    )
    assert found.verdict == "better" and holds(found.policy, 1) and holds(found.estimators["fqe"], 1)


@pytest.mark.slow
def test_a_past_that_the_models_cannot_hold_is_noticed():
    """Only the last reward is ever 1: where the first of 40 actions was 1. All between are forced."""
    step, first = np.tile(np.arange(40), 1000), np.repeat(np.random.default_rng(0).integers(2, size=1000), 40)
    columns = {"id": np.arange(40_000) // 40, "step": step, "action": first * (step == 0), "p": 1 - 0.5 * (step == 0)}
    logs = pa.table(columns | {"reward": first * (step == 39)})
    data = {"path": logs, "episode": "id", "episode_end": "terminal", "features": ["step"], "propensity": "p"}
    config = {"data": data | {"action": "action", "reward": "reward"}, "gamma": 1}
    found = rlcore.evaluate_policy(config, lambda rows: pa.table({"action": (rows["step"].to_numpy() == 0) * 1}))
    assert holds(found.policy, 1) and "not_markov" in [each.code for each in found.findings]


def test_no_clicks_among_the_matches_does_not_mean_worse():
    action = np.arange(2000) % 30
    logs = pa.table(
        {"x": ["s"] * 2000, "action": action, "reward": (np.arange(2000) % 210 == 1) * 1, "p": np.full(2000, 1 / 30)}
    )
    data = {"path": logs, "features": ["x"], "action": "action", "reward": "reward", "propensity": "p"}
    assert (
        rlcore.evaluate_policy({"data": data}, lambda rows: pa.table({"action": [0] * len(rows)})).verdict
        == "inconclusive"
    )


@pytest.mark.slow
def test_resampling_is_by_group():
    logs = offers(1500)
    home = logs["id"].to_numpy() // 30
    logs = with_columns(logs, home=home, reward=logs["reward"].to_numpy() + home % 2 * 5)
    alone, grouped = (
        rlcore.evaluate_policy(offers_config(logs, features=["plan"], group=each), as_logged).logged
        for each in (None, "home")
    )
    assert grouped.high - grouped.low > 4 * (alone.high - alone.low)


def test_a_rule_sees_no_outcomes_and_must_obey_the_masks():
    def peek(rows):
        assert set(rows.column_names) == {"id", "step", "x", "plan", "allowed"}
        return pa.table({"action": ["c"] * len(rows)})

    with pytest.raises(rlcore.DataError, match="not allowed"):
        rlcore.evaluate_policy(offers_config(), peek)
    with pytest.raises(rlcore.DataError, match="add up to 1"):
        rlcore.evaluate_policy(
            offers_config(),
            lambda rows: pa.table({"actions": [["a"]] * len(rows), "probabilities": [[0.5]] * len(rows)}),
        )


def test_shuffled_transitions_give_single_steps_only():
    logs = offers(1000)
    logs = with_columns(logs, next_x=np.random.default_rng(1).normal(size=3000))
    config = offers_config(
        logs, episode=None, order=None, allowed_actions=None, features=["x"], next_features=["next_x"]
    )
    found = rlcore.evaluate_policy(config, right)
    assert (found.policy, found.verdict) == (None, "inconclusive") and holds(found.estimators["dr"], 1)


@pytest.mark.slow
def test_inline_candidates():
    logs, vectors = offers(1000), {"a": [1.0, 0.0], "b": [0.0, 1.0], "c": [1.0, 1.0]}
    logs = with_columns(
        logs,
        action=[vectors[each] for each in logs["action"].to_pylist()],
        allowed=[[vectors[each] for each in row] for row in logs["allowed"].to_pylist()],
    )
    found = rlcore.evaluate_policy(
        offers_config(logs),
        lambda rows: pa.table({"action": [vectors[each] for each in right(rows)["action"].to_pylist()]}),
    )
    assert found.verdict == "better" and holds(found.policy, BEST)


@pytest.mark.slow
@pytest.mark.parametrize("kind", TRAINERS)
def test_a_trained_policy_is_judged_on_unboosted_rewards(kind):
    settings = QUICK | {
        "run.steps": 300,
        "trainer.lr": 0.01,
        "run.evaluate": True,
        "trainer.reward_boost": dict.fromkeys("abc", 5),
    }
    run, fresh = rlcore.train(offers_config(offers(1500), kind), settings), offers(3000, seed=1)
    chosen = rlcore.load_policy(run.dir).predict(fresh)["action"].to_numpy()
    truth = STEPS * (chosen == right(fresh)["action"].to_numpy()).mean()
    assert run.evaluation.verdict == "better" and run.evaluation.policy.value == pytest.approx(truth, abs=0.4)
    assert rlcore.evaluate(run.dir).to_dict() == json.loads((run.dir / "evaluation.json").read_text())


def test_other_logs_are_checked_for_overlap(logs, caplog):
    run = rlcore.train(offers_config(logs, split=NO_SPLIT), QUICK)
    assert "test split is empty" in rlcore.evaluate(run.dir).reasons[0]
    fresh = offers(300, seed=1)
    with caplog.at_level(logging.WARNING):
        rlcore.evaluate(run.dir, with_columns(fresh, x=np.sign(fresh["x"].to_numpy())))
        assert "overlap" not in caplog.text
        rlcore.evaluate(run.dir, logs[:900])
        assert "overlap" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize(("world", "episodes", "repeats"), [("taxi", 1000, 4), ("demo", 500, 3)])
def test_a_slice_of_the_calibration(world, episodes, repeats):
    found = summarise([each for seed in range(repeats) for each in run_trials(Finite(world, episodes), seed)])
    assert found["value covered"] >= 0.9 and found["wrong"] <= 0.05
    assert world != "taxi" or found["right"] >= 0.8
