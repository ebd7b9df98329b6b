"""What is said beside the lift: baselines, metrics, the smallest lift that counts, and the smallest that shows."""

import json

import numpy as np
import pyarrow as pa
import pytest

import rlcore
from tests.evaluation.verdict.test_traps import EPISODES, ROLES, always
from tests.evaluation.verdict.test_verdicts import BEST, LOGGED, STEPS, holds, right, with_columns
from tests.helpers import offers, offers_config, write_config


@pytest.mark.slow
@pytest.mark.parametrize("blur", [0, 1])
def test_baselines_show_what_personalising_and_planning_paid(blur):
    """Action 1 pays 1 at either step. Action 0 pays nothing, but at the first step makes action 1 pay 4 in the next."""
    random = np.random.default_rng(0)
    action = random.integers(2, size=(3000, 2))
    primed = np.column_stack([np.zeros(3000), 1 - action[:, 0]])
    columns = {"id": np.arange(6000) // 2, "step": np.arange(6000) % 2, "primed": primed.ravel()}
    columns |= {"action": action.ravel(), "reward": (action * (1 + 3 * primed)).ravel(), "p": np.full(6000, 0.5)}
    logs = pa.table(columns | {"done": columns["step"] == 1, "x": blur * random.random(6000)})
    config = {"data": {"path": logs, "features": ["step", "primed", "x"], **EPISODES}, "gamma": 1}
    found = rlcore.evaluate_policy(config, lambda rows: pa.table({"action": rows["step"]}))
    assert [each.name for each in found.baselines] == ["best single action (1)", "myopic"]
    for each in found.baselines:
        assert each.value.value == pytest.approx(2, abs=0.05) and each.lift.value == pytest.approx(2, abs=0.05)
    assert "lift over myopic" in str(found)


def test_a_single_step_has_no_myopic_baseline():
    config = offers_config(offers(1000), episode=None, order=None, terminal=None)
    (baseline,) = rlcore.evaluate_policy(config, right).baselines
    assert baseline.name.startswith("best single action") and baseline.lift.value == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize(("share", "verdict", "words"), [(0.5, "better", "earns"), (2, "inconclusive", "not worth")])
def test_better_must_clear_min_lift(share, verdict, words):
    config = offers_config(offers(600)) | {"evaluation": {"min_lift": share * (BEST - LOGGED)}}
    found = rlcore.evaluate_policy(config, right)
    assert found.verdict == verdict and words in found.reasons[0] and holds(found.lift, BEST - LOGGED)


def test_a_negative_min_lift_is_refused():
    with pytest.raises(rlcore.ConfigError, match="evaluation.min_lift"):
        rlcore.Config.load(offers_config(), {"evaluation.min_lift": -1})


def test_each_metric_gets_a_verdict():
    logs = offers(600)
    is_c = (logs["action"].to_numpy() == "c") * 1.0
    logs = with_columns(logs, cost=is_c, others=1 - is_c, noise=np.random.default_rng(1).normal(size=1800))
    found = rlcore.evaluate_policy(offers_config(logs, metrics=["cost", "others", "noise"]), right)
    verdicts = {name: each["verdict"] for name, each in found.to_dict()["metrics"].items()}
    assert verdicts == {"cost": "lower", "others": "higher", "noise": "inconclusive"}
    assert holds(found.metrics["cost"].lift, -STEPS / 6)


@pytest.mark.slow
def test_a_lift_of_the_detectable_size_is_found_four_times_in_five():
    def config(seed, effect):
        random = np.random.default_rng(seed)
        action = random.integers(2, size=2000)
        reward = random.normal(size=2000) + effect * action
        logs = pa.table({"x": ["s"] * 2000, "action": action, "reward": reward, "p": [0.5] * 2000})
        return {"data": {"path": logs, "features": ["x"], **ROLES, "split": {"validation": 0, "test": 0.5}}}

    detectable = rlcore.check(config(0, 0))["detectable_lift"]
    assert detectable == pytest.approx(2.8 / np.sqrt(1000), rel=0.06)
    experiments = (rlcore.Experiment(config(seed, 2 * detectable)) for seed in range(30))
    assert 0.65 <= np.mean([each.evaluate(always(1)).verdict == "better" for each in experiments]) <= 0.95


def test_check_prints_the_detectable_lift(cli):
    assert json.loads(cli("check", write_config(), "--json")[1])["detectable_lift"] > 0
    assert "detectable lift" in cli("check", write_config())[1].lower()
    config = offers_config(split={"validation": 0, "test": 0})
    assert rlcore.check(config)["detectable_lift"] is None
