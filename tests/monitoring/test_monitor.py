"""`rlcore monitor`, on a shop whose truth is known."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import rlcore
from tests.helpers import QUICK, offers, offers_config

pytestmark = pytest.mark.usefixtures("hasty_evaluator")
ACTIONS, START = ["none", "mail", "<b>push"], np.datetime64("2026-03-02")
LEARNS = QUICK | {"run.steps": 300, "run.batch_size": 256, "trainer.lr": 0.01, "policy.epsilon": 0.2}


def customers(weeks, rows=2000, seed=1, shift=0.0):
    random, count = np.random.default_rng(seed), weeks * rows
    week = np.arange(count) // rows
    times = START + 7 * week + random.integers(7, size=count)
    return pd.DataFrame(
        {"at": times, "week": week, "x": random.normal(shift, 1, count), "idle": random.normal(size=count)}
    )


def usual(logs):
    """Mail suits a high x, and a push a low one."""
    return 2 + np.tanh(2 * logs.x) * ((logs.action == "mail") * 1.0 - (logs.action == "<b>push"))


def with_rewards(logs, mean=usual):
    noise = np.random.default_rng(len(logs)).normal(0, 0.7, len(logs))
    return logs.assign(reward=mean(logs) + noise, cost=1.0 * (logs.action == "mail"))


def served(policy, states, mean=usual, seen=None):
    return with_rewards(states.join(policy.sample(states if seen is None else seen, 3, as_frame=True)), mean)


def trial_config(**data):
    logs = with_rewards(customers(4, seed=0).assign(action=np.random.default_rng(9).choice(ACTIONS, 8000)))
    data |= {"path": logs, "order": "at", "features": ["x", "idle"], "action": "action", "reward": "reward"}
    return {"data": data | {"propensity": 1 / 3}, "run": {"dir": "run"}}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("live") / "run"
    trained = rlcore.train(trial_config(), LEARNS | {"run.dir": folder})
    shutil.rmtree(folder / "inputs")  # the monitor needs none of the training logs
    return trained


def codes(found):
    return {finding.code: finding.is_alarm for finding in found.findings}


def test_its_own_logs_are_ok_and_each_week_has_a_row(run):
    logs = served(run.policy, customers(3))
    found = rlcore.monitor(run, logs)
    assert found.status == "ok" and not found.findings and 0.05 < found.detectable_loss < 0.3
    assert [(period.start, period.end, period.decisions) for period in found.periods] == [
        (str(START + 7 * week), str(START + 7 * week + 6), 2000) for week in range(3)
    ]
    truth = np.abs(np.tanh(2 * logs.x)).mean()
    for period, (_, week) in zip(found.periods, logs.groupby("week"), strict=True):
        assert period.reward.value == pytest.approx(week.reward.mean()) and period.served_otherwise == 0
        assert period.advantage.value == pytest.approx(truth, abs=0.1) == period.expected_advantage
    assert len(rlcore.monitor(run, logs[logs.week == 0]).periods) == 7


@pytest.mark.parametrize(
    "season",
    [lambda logs: usual(logs) - logs.week / 2, lambda logs: usual(logs) * 0.7**logs.week],
    ids=["sum", "product"],
)
def test_a_season_only_informs(run, season):
    found = rlcore.monitor(run, served(run.policy, customers(4), season))
    assert found.status == "ok" and codes(found) == {"level_changed": False}


def test_inputs_that_shift_harmlessly_only_inform(run):
    states = customers(2, shift=1.0).assign(idle=lambda states: 2 * states.idle)
    found = rlcore.monitor(run, served(run.policy, states))
    assert found.status == "ok" and codes(found) == {"inputs_shifted": False}
    assert "'idle', 'x'" in found.findings[0].message and found.input_distances["x"] == pytest.approx(0.38, abs=0.1)


@pytest.mark.parametrize("since", [0, 3])
def test_an_action_that_stops_working_is_an_alarm(run, since):
    def mean(logs):
        return np.where((logs.week >= since) & (logs.action == "mail"), 2 - 0.2 * (logs.x > 0), usual(logs))

    found = rlcore.monitor(run, served(run.policy, customers(4), mean))
    assert found.status == "alarm" and codes(found) == {"effect_changed": True}
    assert "'mail'" in found.findings[0].message and "data.half_life" in found.findings[0].message


def test_one_action_for_everybody_overtakes_the_policy(run):
    logs = served(run.policy, customers(2), lambda logs: usual(logs) + 1.5 * (logs.action == "none"))
    found = rlcore.monitor(run, logs)
    assert codes(found) == {"effect_changed": True, "beaten_by_baseline": True}
    gain = float(re.search(r"'none' for everybody earns ([\d.]+)", found.findings[1].message)[1])
    assert gain == pytest.approx(1.5 - np.abs(np.tanh(2 * logs.x)).mean(), abs=0.3)


def test_a_server_that_differs_is_caught_on_the_first_look(run):
    states = customers(1, rows=300)
    swapped = served(run.policy, states, seen=states.rename(columns={"x": "idle", "idle": "x"}))
    never_explores = served(run.policy.with_epsilon(0), states).assign(propensity=0.8 + 0.2 / 3)
    uniform = with_rewards(states.assign(action=np.resize(ACTIONS, 300), propensity=1 / 3))
    other_epsilon = served(run.policy.with_epsilon(0.4), states)
    for logs in (swapped, never_explores, uniform, other_epsilon, swapped.drop(columns="propensity")):
        assert codes(rlcore.monitor(run, logs)) == {"serving_differs": True, "not_checked": False}
    assert rlcore.monitor(run, other_epsilon, epsilon=0.4).status == "ok"
    assert rlcore.monitor(run, served(run.policy, states).round({"propensity": 2})).status == "ok"


def test_a_launch_midway_is_no_fault_unless_it_beats_the_policy(run):
    states, launched = customers(2), run.policy.with_actions(["gift"])

    def logs(gain):
        def mean(logs):
            return usual(logs) + gain * (logs.action == "gift")

        return pd.concat([served(run.policy, states[:2000], mean), served(launched, states[2000:], mean)])

    assert codes(rlcore.monitor(run, logs(0))) == {"unknown_actions": False}
    assert codes(rlcore.monitor(run, logs(2))) == {"beaten_by_baseline": True, "unknown_actions": False}


def test_it_says_what_it_could_not_check(run):
    found = rlcore.monitor(run, served(run.policy.with_epsilon(0), customers(1)), epsilon=0)
    assert codes(found) == {"not_checked": False} and "does not explore" in found.findings[0].message
    assert found.detectable_loss is None and found.periods[0].advantage is None
    assert str(found).startswith("Status: ok, but not all could be checked")

    logs = served(run.policy, customers(1, rows=500))
    found = rlcore.monitor(run, logs.assign(reward=logs.reward + np.random.default_rng(0).normal(0, 2, 500)))
    assert codes(found) == {"not_checked": False} and "whole advantage" in found.findings[0].message


def test_logs_that_it_cannot_use_are_refused(run):
    logs = served(run.policy, customers(1))
    for wrong, message in [(logs.drop(columns="propensity"), "no propensities"), (logs[:120], "explored decisions")]:
        with pytest.raises(rlcore.DataError, match=message):
            rlcore.monitor(run, wrong)
    for wrong, message in [(logs[:50], "needs 100"), (logs.drop(columns="x"), "'x'"), (logs[:0], "no rows")]:
        with pytest.raises(rlcore.DataError, match=message):
            rlcore.monitor(run, wrong)
    renamed = logs.rename(columns={"reward": "paid"})
    assert rlcore.monitor(run, renamed, ["data.reward=paid"]) == rlcore.monitor(run, logs)


@pytest.mark.renders
def test_the_command_exits_with_3_on_an_alarm_and_its_page_holds_text_as_text(run, cli):
    served(run.policy, customers(2)).to_csv("ok.csv", index=False)
    served(run.policy, customers(2), lambda logs: usual(logs) + 3 * (logs.action == "<b>push")).to_parquet(
        "bad.parquet"
    )
    status, out, _ = cli("monitor", run.dir, "--data", "ok.csv")
    assert status == 0 and out.startswith("Status: ok") and "2026-03-09" in out
    status, out, _ = cli("monitor", run.dir, "--data", "bad.parquet", "--json", "--out", "page.html")
    assert status == 3 and json.loads(out) == rlcore.monitor(run, "bad.parquet").to_dict()
    page = Path("page.html").read_text()
    assert page.count("<img") == 3 and "&lt;b&gt;push" in page and "<b>push" not in page
    assert cli("monitor", run.dir, "--data", "ok.csv", "--out", "ok.csv")[0] == 2


@pytest.mark.slow
@pytest.mark.parametrize("limit", [{"max_share": {"mail": 0.3}}, {"budget": {"cost": "logged"}}], ids=["cap", "budget"])
def test_limits_hold_until_the_customers_change(limit):
    run = rlcore.train(trial_config(metrics=["cost"]), LEARNS | {"policy": limit | {"epsilon": 0.2}})
    assert rlcore.monitor(run, served(run.policy, customers(1))).status == "ok"
    found = rlcore.monitor(run, served(run.policy, customers(1, shift=0.7)))
    assert codes(found) == {"constraint_broken": True, "inputs_shifted": False}


def test_rows_whose_rewards_are_still_to_come_check_the_server_alone():
    run = rlcore.train(trial_config(reward_complete_after="7d"), LEARNS)
    logs = served(run.policy, customers(3)).assign(reward=lambda logs: logs.reward.where(logs.week < 2))
    found = rlcore.monitor(run, logs)
    assert not found.findings and found.periods[-1].decisions == 2000 and found.periods[-1].reward is None
    broken = logs.assign(action=logs.action.where(logs.week < 2, "none"))
    assert "From 2026-03-16" in rlcore.monitor(run, broken).findings[0].message
    assert codes(rlcore.monitor(run, logs[logs.week == 2])) == {"not_checked": False}
    assert rlcore.monitor(run, broken[logs.week == 2]).status == "alarm"


@pytest.mark.parametrize("trainer", ["dqn", "parametric_dqn"])
def test_episodes_with_masks(trainer):
    run = rlcore.train(offers_config(offers(1500), trainer), LEARNS)
    states = offers(2000, seed=1).to_pandas().drop(columns=["action", "propensity"])
    logs = states.join(run.policy.sample(states, 0, as_frame=True))
    is_right = logs.action == np.where(logs.x > 0, "b", "a")
    assert not rlcore.monitor(run, logs.assign(reward=1.0 * is_right)).findings
    assert codes(rlcore.monitor(run, logs.assign(reward=1.0 * (logs.action != "b"))))["effect_changed"]


def test_a_run_without_a_record_is_monitored_as_far_as_it_can_be_and_a_resume_adds_one():
    run = rlcore.train(trial_config(), LEARNS)
    (run.dir / "monitoring.json").write_text("{")
    assert codes(rlcore.monitor(run, served(run.policy, customers(2)))) == {"not_checked": False}
    assert rlcore.monitor(run, served(run.policy, customers(2), lambda logs: 4 - usual(logs))).status == "alarm"
    rlcore.train(trial_config(), LEARNS, resume=True)
    assert not rlcore.monitor(run, served(run.policy, customers(2))).findings
