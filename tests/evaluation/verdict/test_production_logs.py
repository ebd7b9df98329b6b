"""The faults that production leaves in logs, on the calibration benchmark's worlds, whose true values are known."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import rlcore
from benchmarks.calibration.production import SETTINGS
from benchmarks.calibration.trials import FAULTS, run_trials
from tests.evaluation.verdict.test_traps import always, codes
from tests.evaluation.verdict.test_verdicts import holds
from tests.helpers import QUICK
from tests.inspection.studies import trial

ROLES = {"features": ["age", "score"], "action": "treatment", "reward": "reward", "propensity": "propensity"}


def trials(name):
    return run_trials(replace(SETTINGS[name], truth_episodes=50_000), seed=0)


def message(found, code):
    [finding] = [finding for finding in found.findings if finding.code == code]
    return finding.message


@pytest.mark.parametrize("name", ["offers", "season_and_ramp", "random_dropout"])
def test_sound_logs_raise_no_finding_of_a_fault(name):
    for judged in trials(name):
        assert not FAULTS & set(codes(judged.found)) and not judged.is_warned_of


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "code", "remedy"),
    [
        ("ill_and_treated_leave", "informative_truncation", "mark those rows terminal"),
        ("joined", "duplicated_rows", "Remove the duplicates"),
        ("oversampled", "duplicated_rows", "Remove the duplicates"),
        ("missing_outcomes", "dropped_rows", "That differs by action"),
        ("reversal", "effect_changed", "has changed over time"),
        ("reversal_in_episodes", "effect_changed", "has changed over time"),
        ("late_rewards", "unfinished_rewards", "data.reward_complete_after"),
        ("leak", "leaking_features", "by0"),
    ],
)
def test_a_fault_is_named_and_the_interval_allows_for_it(name, code, remedy):
    judged = trials(name)[0]
    assert remedy in message(judged.found, code) and holds(judged.found.lift, judged.lift)
    assert judged.found.verdict in (judged.right_verdict, "inconclusive")


@pytest.mark.parametrize(
    ("name", "code"), [("repeated_outcome", "repeated_outcome"), ("padding", "rows_after_the_end")]
)
def test_a_fault_that_voids_the_returns_withholds_the_estimates(name, code):
    [judged] = trials(name)
    found = judged.found
    assert (found.verdict, found.policy, found.lift) == ("inconclusive", None, None) and judged.is_warned_of
    assert found.reasons[0] == message(found, code)


def test_no_weights_make_up_for_episodes_that_are_sure_to_be_lost():
    found = trials("sickest_always_leave")[0].found
    assert found.lift is None and "all but sure to be lost" in found.reasons[0]


def test_weights_for_truncation_recover_a_value_worked_by_hand():
    """Half are ill, and earn 0 at the second step; the others earn 1. Four in five of the ill are lost before it."""
    random, count = np.random.default_rng(0), 4000
    first = pd.DataFrame({"id": range(count), "step": 0, "ill": random.integers(2, size=count), "done": False})
    second = first.assign(step=1, done=True)[random.random(count) > 0.8 * first.ill]
    logs = pd.concat([first.assign(reward=0), second.assign(reward=1 - second.ill)])
    data = {"path": logs.assign(action=random.integers(2, size=len(logs))), "features": ["ill", "step"]}
    data |= {"episode": "id", "order": "step", "terminal": "done", "action": "action", "reward": "reward"}
    config = {"data": data | {"propensity": 0.5}, "gamma": 1}
    found = rlcore.evaluate_policy(config, always(1))
    assert found.logged.value == pytest.approx(0.5, abs=0.03) and found.policy.value == pytest.approx(0.5, abs=0.03)
    assert "informative_truncation" in codes(found) and "stays in the logs" in rlcore.check(config)["warnings"][0]


def test_rows_that_are_dropped_at_random_are_counted_but_not_blamed_on_an_action():
    logs = trial(4000)
    config = {"data": {"path": logs.assign(reward=logs.reward.mask(logs.index % 20 == 0)), **ROLES}}
    config["data"]["on_bad_rows"] = "drop"
    found = rlcore.evaluate_policy(config, always(1))
    assert "dropped 5.0% of the episodes. That does not differ by action" in message(found, "dropped_rows")
    assert found.verdict == "better" and holds(found.lift, 0.15)


def test_few_states_and_rewards_are_not_taken_for_copies():
    logs = trial(5000)
    coarse = logs.assign(age=logs.age // 20, score=logs.score > 0, reward=logs.reward > 0)
    assert rlcore.check({"data": {"path": coarse, **ROLES}})["warnings"] == []


@pytest.mark.parametrize("digits", [1, 2, 3, 8])
def test_rounded_rewards_that_follow_the_action_are_no_copies(digits):
    logs = trial(3000).assign(age=0, score=lambda logs: logs.score > 0)
    logs = logs.assign(reward=(logs.reward + 9 * logs.treatment).round(digits))
    assert not any("copy" in warning for warning in rlcore.check({"data": {"path": logs, **ROLES}})["warnings"])


def test_revenues_of_nothing_beside_a_fixed_cost_are_no_copies():
    random = np.random.default_rng(0)
    logs = pd.DataFrame(
        {"x": random.integers(60, size=8000), "action": random.integers(2, size=8000), "propensity": 0.5}
    )
    logs = logs.assign(reward=random.gamma(4, 10, 8000) * (random.random(8000) < 0.3), cost=0.1 * logs.action)
    for times, is_warned in [(1, False), (2, True)]:
        data = {"path": pd.concat([logs] * times), **ROLES, "features": ["x"], "action": "action", "metrics": ["cost"]}
        assert any("copy" in warning for warning in rlcore.check({"data": data})["warnings"]) == is_warned


def test_copies_are_found_by_their_rewards_where_there_are_no_features():
    logs = pd.concat([trial(), trial()[:500]])
    assert "exact copy" in rlcore.check({"data": {"path": logs, **ROLES, "features": []}})["warnings"][0]


def dated_trial(effect):
    """Twelve weeks. `effect` gives the treatment's for each day."""
    logs = trial(6000)
    day = logs.index % 84
    reward = logs.reward + (effect(day) - 0.3) * logs.treatment
    return {
        "data": {
            "path": logs.assign(date=pd.Timestamp("2026-01-05") + pd.to_timedelta(day, "D"), reward=reward),
            "order": "date",
            **ROLES,
        }
    }


def test_the_periods_cover_the_calendar_and_each_holds_its_own_lift():
    config = dated_trial(lambda day: np.where(day < 56, 1.0, -0.6))
    found = rlcore.evaluate_policy(config, always(1))
    periods = found.periods
    assert (periods[0].start, periods[-1].end) == ("2026-01-05", "2026-03-29")
    assert sum(period.decisions for period in periods) == 6000
    assert holds(periods[0].lift, 0.5) and holds(periods[-1].lift, -0.3) and periods[-1].lift.high < 0
    assert found.verdict == "inconclusive" and found.reasons[0] == message(found, "effect_changed")
    assert any("has changed over time" in warning for warning in rlcore.check(config)["warnings"])
    assert rlcore.Evaluation.from_dict(json.loads(json.dumps(found.to_dict()))) == found


def test_an_effect_that_grew_is_named_and_still_better():
    found = rlcore.evaluate_policy(dated_trial(lambda day: 0.5 + day / 60), always(1))
    assert "effect_changed" in codes(found) and found.verdict == "better"


@pytest.mark.slow
@pytest.mark.usefixtures("hasty_evaluator")
def test_the_report_draws_the_lift_over_time():
    run = rlcore.train(dated_trial(lambda _: 1.0), QUICK | {"run.evaluate": True, "run.dir": "run"})
    assert "Lift over time" in (run.dir / "report.html").read_text() and len(run.evaluation.periods) > 1


@pytest.mark.slow
@pytest.mark.usefixtures("hasty_evaluator")
def test_no_estimate_is_shown_where_its_interval_holds_all_that_is_possible(cli):
    """The logs never explored, and `policy.temperature` makes the policy do so."""
    logs = trial().assign(propensity=1.0, treatment=lambda logs: (logs.score > 0) * 1)
    config = {"data": {"path": logs, **ROLES}, "policy": {"temperature": 1e6}}
    run = rlcore.train(config, QUICK | {"run.evaluate": True, "run.dir": "run"})
    found = json.loads(cli("evaluate", "run", "--json")[1])
    assert found["policy"] is found["lift"] is None and set(found["estimators"].values()) == {None}
    assert found["logged"] and "never or hardly made there" in found["reasons"][0]
    assert all(baseline["lift"] is None for baseline in found["baselines"])
    assert "policy value  unknown" in cli("evaluate", "run")[1] and "lift unknown" in repr(run)
    assert "never or hardly made there" in Path("run/report.html").read_text()
