"""Logs that invite a wrong verdict, each with its true values."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import rlcore
from benchmarks.calibration import traps
from benchmarks.calibration.trials import run_trials
from tests.evaluation.verdict.test_verdicts import holds, with_columns
from tests.helpers import QUICK, offers, offers_config

ROLES = {"action": "action", "reward": "reward", "propensity": "p"}
EPISODES = ROLES | {"episode": "id", "order": "step", "terminal": "done"}


def always(action):
    return lambda rows: pa.table({"action": [action] * len(rows)})


def codes(found):
    return [each.code for each in found.findings]


def cash_in_or_wait(cut_after):
    """Action 1 pays 1 and ends the episode; action 0 pays 0.5 and goes on."""
    lengths = np.random.default_rng(0).geometric(0.5, 3000)
    frame = pd.DataFrame({"id": np.repeat(np.arange(3000), lengths), "x": 0, "p": 0.5})
    frame["step"] = frame.groupby("id").cumcount()
    frame["action"] = (frame.step == lengths[frame.id] - 1) * 1
    frame = frame.assign(reward=0.5 + 0.5 * frame.action, done=frame.action == 1)
    return {"data": {"path": frame[frame.step < cut_after(frame.id)], "features": ["x"], **EPISODES}}


@pytest.mark.parametrize(("action", "truth", "verdict"), [(0, 50, "better"), (1, 1, "worse")])
def test_young_episodes_do_not_shorten_the_comparison(action, truth, verdict):
    found = rlcore.evaluate_policy(cash_in_or_wait(lambda id: np.where(id % 5 < 3, 1, 99)), always(action))
    assert found.verdict == verdict and holds(found.policy, truth) and holds(found.logged, 0.75 / 0.505)


@pytest.mark.parametrize("steps", [1, 2])
@pytest.mark.parametrize(("action", "wrong"), [(0, "worse"), (1, "better")])
def test_a_horizon_that_gamma_outreaches_is_named(steps, action, wrong):
    found = rlcore.evaluate_policy(cash_in_or_wait(lambda _: steps), always(action))
    assert found.horizon == steps and "short_horizon" in codes(found) and found.verdict != wrong


@pytest.mark.slow
def test_logs_that_end_on_a_date_where_actions_set_the_pace():
    """Action 1 pays 1 and the next decision comes in a day; action 0 pays 2, and it comes in four."""
    random, customers = np.random.default_rng(0), 3000
    action = random.integers(2, size=(customers, 20))
    gaps = 4 - 3 * action
    day = random.integers(20, size=(customers, 1)) + gaps.cumsum(1) - gaps
    seen = day < 20
    columns = {"id": np.nonzero(seen)[0], "day": day[seen], "action": action[seen], "reward": 2 - action[seen]}
    logs = pa.table(columns | {"x": random.random(seen.sum()), "p": np.full(seen.sum(), 0.5)})
    data = {"path": logs, "episode": "id", "order": "day", "episode_end": "truncated", "features": ["x"], **ROLES}
    for choice, pay, gap, verdict in ((1, 1, 1, "better"), (0, 2, 4, "worse")):
        found = rlcore.evaluate_policy({"data": data, "gamma": 0.7, "time_unit": 1}, always(choice))
        truth = pay * (0.7 ** np.arange(0, found.horizon, gap)).sum()
        assert found.horizon_unit == "time units" and found.horizon > 12
        assert found.verdict == verdict and found.policy.value == pytest.approx(truth, rel=0.03)


def remembered_cue(seed):
    """The last of 12 decisions pays 1 if it matches a cue from the first row. The logging policy remembers it."""
    random, step = np.random.default_rng(seed), np.tile(np.arange(12), 3000)
    cue, is_last = np.repeat(random.integers(2, size=3000), 12), step == 11
    chance = np.where(is_last, 0.2 + 0.6 * cue, 0.5)
    action = (random.random(len(step)) < chance) * 1
    columns = {"id": np.arange(len(step)) // 12, "step": step, "seen": (step == 0) * (2 * cue - 1), "cue": cue}
    columns |= {"action": action, "p": np.where(action, chance, 1 - chance), "done": is_last}
    logs = pa.table(columns | {"reward": np.where(is_last, action == cue, 0.02 * action)})
    return {"path": logs, "features": ["step", "seen"], **EPISODES}


@pytest.mark.parametrize("seed", range(2))
def test_a_logging_policy_that_knew_more_is_named_and_corrected_for(seed):
    found = rlcore.evaluate_policy({"data": remembered_cue(seed), "gamma": 1}, always(1))
    assert "hidden_logging_inputs" in codes(found) and found.verdict != "better" and holds(found.lift, 0.72 - 0.91)


def test_adjusting_for_what_it_knew_settles_the_matter():
    found = rlcore.evaluate_policy({"data": remembered_cue(0) | {"adjust_for": ["cue"]}, "gamma": 1}, always(1))
    assert "hidden_logging_inputs" not in codes(found) and found.verdict == "worse"
    assert found.policy.value == pytest.approx(0.72, abs=0.03)


def test_adjusting_narrows_the_interval_and_the_policy_never_sees_the_column():
    logs = offers(1500)
    size = np.random.default_rng(1).normal(size=len(logs))
    logs = with_columns(logs, size=size, reward=logs["reward"].to_numpy() + 3 * size)
    configs = (offers_config(logs, episode=None, order=None, terminal=None, adjust_for=each) for each in ([], ["size"]))
    plain, adjusted = (rlcore.evaluate_policy(each, always("a")).lift for each in configs)
    assert adjusted.high - adjusted.low < 0.3 * (plain.high - plain.low)
    run = rlcore.train(offers_config(logs, adjust_for=["size"]), QUICK)
    assert len(run.policy.predict(logs.drop_columns("size"))) == len(logs)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("untried_action", "unsupported_choices"),
        ("schools", "clustered_assignment"),
        ("knowing_agent", "hidden_logging_inputs"),
    ],
)
def test_traps_of_the_benchmark(name, code):
    for seed in range(2):
        (trial,) = run_trials(traps.SETTINGS[name], seed)
        assert code in codes(trial.found)
        assert trial.found.lift is None if code == "unsupported_choices" else holds(trial.found.lift, trial.lift)


def test_check_names_the_column_by_which_actions_were_assigned():
    config = traps.SETTINGS["schools"].draw(0).config
    assert any("set data.group to 'school'" in each for each in rlcore.check(config)["warnings"])
    config["data"]["group"] = "school"
    assert not any("data.group" in each for each in rlcore.check(config)["warnings"])


def test_a_trial_of_26_arms_gets_a_useful_interval():
    best = run_trials(traps.SETTINGS["26_arms"], 0)[0]
    assert holds(best.found.lift, best.lift) and best.width < 0.22


def test_the_logging_policy_itself_has_no_lift():
    logs = offers(300)
    uniform = pa.table({"actions": [["a", "b"]] * 900, "probabilities": [[0.5, 0.5]] * 900})
    logs = with_columns(logs, action=np.where(logs["action"].to_numpy() == "a", "a", "b"), propensity=[0.5] * 900)
    found = rlcore.evaluate_policy(offers_config(logs), lambda _: uniform)
    assert "same_as_logged" in codes(found) and holds(found.lift, 0)


@pytest.mark.slow
def test_no_estimate_lies_far_beyond_the_possible_returns():
    """Each step pays 1, and there are at most 40. A wrong move, made three times in ten, may end the episode."""
    random = np.random.default_rng(0)
    action = (random.random((200, 40)) < 0.7) * 1
    falls = (action == 0) & (random.random(action.shape) < 0.1) | (np.arange(40) == 39)
    seen = falls.cumsum(1) - falls == 0
    columns = dict(zip(("id", "step"), np.nonzero(seen), strict=True)) | {"action": action[seen], "done": falls[seen]}
    columns |= {"x": random.random(seen.sum()), "p": 0.3 + 0.4 * action[seen], "reward": np.ones(seen.sum())}
    found = rlcore.evaluate_policy({"data": {"path": pa.table(columns), "features": ["x"], **EPISODES}}, always(1))
    best = (0.99 ** np.arange(40)).sum()
    assert holds(found.policy, best) and found.policy.high == pytest.approx(best, rel=1e-4)
    assert all(each is None or each.value <= 1.1 * best for each in found.estimators.values())


@pytest.mark.slow
def test_identical_candidates_share_one_propensity():
    """Of the candidates [A, B, B, B], A pays 0.2 and B 0.6."""
    random, a, b = np.random.default_rng(0), {"u": 1.0, "v": 0.0}, {"u": 0.0, "v": 1.0}
    states = pa.table({"x": random.integers(2, size=4000), "offered": [[a, b, b, b]] * 4000})

    def config(is_b, propensity):
        reward = random.random(4000) < 0.2 + 0.4 * is_b
        logs = with_columns(states, action=[b if each else a for each in is_b], p=propensity, reward=reward)
        data = {"path": logs, "features": ["x"], "allowed_actions": "offered", **ROLES}
        return {"data": data, "trainer": {"type": "parametric_dqn"}, "run": {"dir": "run"}}

    by_place = config(random.random(4000) < 0.75, np.full(4000, 0.25))
    assert any("identical" in each for each in rlcore.check(by_place)["warnings"])
    assert "must be added up" in rlcore.evaluate_policy(by_place, always(b)).reasons[0]

    served = rlcore.train(by_place, QUICK | {"policy.temperature": 1.0}).policy.sample(states, seed=0)
    is_b, propensity = np.array([each == b for each in served["action"].to_pylist()]), served["propensity"].to_numpy()
    assert propensity[is_b].mean() == pytest.approx(is_b.mean(), abs=0.02)
    found = rlcore.evaluate_policy(config(is_b, propensity), always(b))
    assert found.verdict == "better" and holds(found.policy, 0.6)
    assert found.estimators["ips"].value == pytest.approx(0.6, abs=0.04)


@pytest.mark.slow
def test_an_edited_catalogue_does_not_change_the_policy_that_is_judged():
    action = np.random.default_rng(0).integers(2, size=3000)
    logs = pa.table({"x": ["s"] * 3000, "action": action, "reward": action, "p": [0.5] * 3000})
    data = {"path": logs, "features": ["x"], **ROLES}
    data["action_features"] = {"path": "items.csv", "key": "id", "features": ["price"]}
    Path("items.csv").write_text("id,price\n0,10\n1,20\n")
    run = rlcore.train({"data": data, "trainer": {"type": "parametric_dqn"}, "run": {"dir": "run", "steps": 100}})
    Path("items.csv").write_text("id,price\n0,20\n1,10\n2,30\n")
    assert run.evaluation.verdict == "better" and rlcore.evaluate(run).lift == run.evaluation.lift


@pytest.mark.slow
def test_a_replaced_policy_does_not_keep_the_old_verdict(cli):
    logs, settings = offers(600), QUICK | {"run.evaluate": True, "run.steps": 300, "trainer.lr": 0.01}
    good = rlcore.train(offers_config(logs), settings)
    inverted = with_columns(logs, reward=-logs["reward"].to_numpy())
    bad = rlcore.train(offers_config(inverted), settings | {"run.dir": "bad", "run.evaluate": False})
    shutil.rmtree(good.dir / "policy")
    shutil.copytree(bad.dir / "policy", good.dir / "policy")
    assert good.evaluation.verdict == "better" and cli("report", good.dir, "--out", "page.html")[0] == 0
    assert "<h1>Worse" in Path("page.html").read_text()
