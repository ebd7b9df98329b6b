"""`evaluation.where`, on logs of which a part followed a rule that never explored."""

import re

import numpy as np
import pandas as pd
import pytest

import rlcore
from tests.evaluation.verdict.test_production_logs import ROLES, message
from tests.evaluation.verdict.test_traps import always
from tests.evaluation.verdict.test_verdicts import holds
from tests.helpers import QUICK
from tests.inspection.studies import partly_explored

JUDGED = QUICK | {"run.evaluate": True}


def config(logs, where=None, **data):
    return {"data": {"path": logs, **ROLES, **data}, "evaluation": {"where": where or {}}, "run": {"dir": "run"}}


def test_it_gives_what_the_selected_rows_alone_would():
    logs = partly_explored().assign(age=lambda logs: logs.age // 30, score=lambda logs: logs.score > 0)
    selected = rlcore.evaluate_policy(config(logs, {"logger": "uniform"}), always(1))
    alone = rlcore.evaluate_policy(config(logs[logs.logger == "uniform"]), always(1))
    assert selected.episodes == alone.episodes and selected.verdict == "better" and holds(selected.lift, 0.15)
    assert selected.lift.value == pytest.approx(alone.lift.value, abs=1e-3)
    assert selected.where == {"logger": ["uniform"]} and "evaluation.where" in selected.reasons[-1]


def test_check_and_the_verdict_name_the_setting_and_the_detectable_lift_allows_for_the_rule():
    logs, setting = partly_explored(), "set evaluation.where to {logger: [uniform]}"
    whole, selected = rlcore.check(config(logs)), rlcore.check(config(logs, {"logger": ["uniform"]}))
    [warning] = whole["warnings"]
    assert "44% of the rows were not explored" in warning and setting in warning and selected["warnings"] == []
    assert whole["detectable_lift"] > 3 * selected["detectable_lift"]
    assert setting in message(rlcore.evaluate_policy(config(logs), always(1)), "unsupported_choices")


def test_an_episode_is_judged_over_its_first_stretch():
    """Step t pays t. Steps 1 and 2 were explored, and step 4 again."""
    step = np.tile(np.arange(5), 400)
    logs = pd.DataFrame({"id": np.arange(2000) // 5, "step": step, "reward": step, "age": step, "score": 0})
    is_explored = np.isin(step, [1, 2, 4])
    treatment = is_explored * np.random.default_rng(0).integers(2, size=2000)
    logs = logs.assign(explored=is_explored, treatment=treatment, propensity=1 - is_explored / 2)
    settings = config(logs, {"explored": [True]}, episode="id", order="step", episode_end="terminal") | {"gamma": 0.5}
    found = rlcore.evaluate_policy(settings, always(1))
    assert (found.episodes, found.horizon) == (400, 2)
    assert found.logged.value == pytest.approx(1 + 0.5 * 2) and found.policy.value == pytest.approx(2, abs=0.01)


@pytest.mark.slow
@pytest.mark.usefixtures("hasty_evaluator")
@pytest.mark.parametrize("split", [{}, {"folds": 2}])
def test_training_uses_every_row_and_a_resume_may_add_the_setting(split):
    logs = partly_explored()
    whole = rlcore.train(config(logs, split=split), JUDGED)
    q_values = whole.policy.q_values(logs)
    selected = rlcore.train(config(logs, {"logger": ["uniform"]}, split=split), JUDGED, resume=True)
    assert selected.evaluation.episodes == pytest.approx(0.56 * whole.evaluation.episodes, rel=0.1)
    assert np.array_equal(selected.policy.q_values(logs), q_values)
    assert rlcore.evaluate(selected) == selected.evaluation
    other = rlcore.train(config(logs, split=split), JUDGED | {"run.dir": "other", "run.seed": 1})
    assert rlcore.evaluate(selected, against=other).episodes <= selected.evaluation.episodes


def test_null_lifts_the_selection():
    selecting = config(partly_explored(), {"logger": ["uniform"]})
    assert rlcore.Config.load(selecting, ["evaluation.where=null"]).evaluation.where == {}


@pytest.mark.parametrize(
    ("where", "error"),
    [
        ({"loger": ["uniform"]}, "evaluation.where.*'loger'.*Did you mean 'logger'"),
        ({"logger": ["unifrom"]}, "never has the value 'unifrom'. Did you mean 'uniform'"),
        ({"logger": []}, "evaluation.where"),
        ({"treatment": [1]}, "evaluation.where.*'treatment'"),
        ({"reward": [1]}, "evaluation.where.*'reward'"),
    ],
)
def test_a_selection_that_cannot_be_meant_is_refused(where, error):
    with pytest.raises(rlcore.Error, match=error):
        rlcore.check(config(partly_explored(), where))


def test_check_notices_a_selection_that_leaves_out_a_launched_action():
    random = np.random.default_rng(0)
    actions = [*random.choice(["none", "mail"], 300), *random.choice(["none", "gift"], 300)]
    logs = pd.DataFrame(
        {"action": actions, "reward": random.normal(size=600), "logger": ["trial"] * 300 + ["live"] * 300}
    )
    data = {"path": logs, "features": [], "action": "action", "reward": "reward", "propensity": 0.5}
    for loggers, is_warned_of in [(["trial"], True), (["trial", "live"], False)]:
        warnings = rlcore.check({"data": data, "evaluation": {"where": {"logger": loggers}}})["warnings"]
        assert any("no row that took 'gift'" in each for each in warnings) == is_warned_of


@pytest.mark.slow
def test_a_short_stretch_after_a_fall_in_rewards_is_extrapolated_soundly():
    """Treatment pays 0.3 at every step. Customers differ for good, so the models read their earlier rewards."""
    random, week = np.random.default_rng(0), np.tile(np.arange(12), 3000)
    logs = pd.DataFrame({"id": np.arange(len(week)) // 12, "week": week, "age": random.normal(size=len(week))})
    logs = logs.assign(score=0, treatment=random.integers(2, size=len(week)), propensity=0.5)
    level = random.normal(5, 0.5, 3000)[logs.id] - 0.3 * week
    logs["reward"] = random.normal(level + 0.3 * logs.treatment)
    data = {"episode": "id", "order": "week", "episode_end": "truncated", "split": {"test": 0.5}}
    settings = config(logs, {"week": [8, 9, 10, 11]}, **data)
    run = rlcore.train(settings | {"gamma": 0.9}, JUDGED | {"run.steps": 200, "trainer.lr": 0.02})
    later = float(re.search(r"add about (\S+) to", message(run.evaluation, "short_horizon"))[1])
    assert run.evaluation.verdict == "better" and later == pytest.approx(0.15 * 0.9**4 / 0.1, rel=0.5)
