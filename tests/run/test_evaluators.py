"""Evaluators' curves, and seeds as repeats in a sweep."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import rlcore
from rlcore.run.folder.curves import read_scalars
from tests.helpers import QUICK, QUICK_ENSEMBLE, offers, offers_config, weights, write_config
from trainers import DQNTrainer

pytestmark = pytest.mark.usefixtures("hasty_evaluator")
STATES = offers(50, seed=1)
TWICE = {"run.validate_every": 10}


def accuracy(policy):
    return np.mean(np.array(policy.predict(STATES)["action"]) == np.where(STATES["x"].to_numpy() > 0, "b", "a"))


def test_a_score_reaches_the_curves_and_the_observers_and_changes_no_weights():
    seen, evaluators = {}, {"online/accuracy": accuracy, "online/q": lambda policy: policy.q_values(STATES).max()}
    settings = QUICK_ENSEMBLE | TWICE | {"run.select": "last"}
    run = rlcore.train(offers_config(), settings, evaluators=evaluators, observers=[seen.__setitem__])
    curve = dict(read_scalars(run.dir / "tensorboard")["online/q"])
    assert curve == {step: metrics["online/q"] for step, metrics in seen.items() if "online/q" in metrics}
    assert list(curve) == [10, 20] and curve[10] != curve[20] == run.policy.q_values(STATES).max()
    assert weights(run) == weights(rlcore.train(offers_config(), settings | {"run.dir": "plain"}))


@pytest.mark.parametrize("fault", [lambda: 1 / 0, lambda: np.nan, lambda: None, lambda: "3"])
def test_an_evaluator_that_fails_loses_no_training(fault):
    results = iter([fault, lambda: 5])
    evaluators = {"flaky": lambda policy: next(results)(), "sound": accuracy}
    run = rlcore.train(offers_config(), QUICK | TWICE, evaluators=evaluators)
    curves = read_scalars(run.dir / "tensorboard")
    assert curves["flaky"] == [(20, 5)] and len(curves["sound"]) == 2
    assert any("'flaky' failed at step 10" in warning for warning in run.warnings)


def test_a_resumed_curve_is_that_of_an_unbroken_run():
    def stop(step, _):
        if step == 10:
            raise ConnectionError

    options = {"evaluators": {"online/accuracy": accuracy}}
    unbroken = rlcore.train(offers_config(), QUICK | TWICE | {"run.dir": "unbroken"}, **options)
    with pytest.raises(ConnectionError):
        rlcore.train(offers_config(), QUICK | TWICE, observers=[stop], **options)
    resumed = rlcore.train(offers_config(), QUICK | TWICE, resume=True, **options)
    curves = [read_scalars(run.dir / "tensorboard")["online/accuracy"] for run in (unbroken, resumed)]
    assert curves[0] == curves[1] and len(curves[0]) == 2


@pytest.mark.parametrize("evaluators", [{"train/loss": accuracy}, {"value": accuracy}, {"online": 3}, [accuracy]])
def test_wrong_evaluators_are_refused_at_once(evaluators):
    with pytest.raises(rlcore.ConfigError, match="evaluator"):
        rlcore.train(offers_config(), QUICK, evaluators=evaluators)
    assert not Path("run").exists()


@pytest.mark.slow
@pytest.mark.renders
def test_a_sweep_gives_each_settings_mean_over_its_seeds(cli):
    Path("scores.py").write_text(
        "def best(policy):\n    return policy.act({'x': 1, 'plan': 'plus'}, allowed=['a', 'b']).action == 'b'\n"
    )
    write_config(**{"run.evaluators": {"online/right": "./scores.py:best"}, "run.validate_every": 10})
    arguments = ["sweep", "config.yaml", "trainer.lr=0.00001,0.03", "run.seed=0,1,2"]
    found = json.loads(cli(*arguments, "--jobs", "2", "--json")[1])
    slow, fast = found["settings"]
    assert (slow["settings"], slow["seeds"], fast["settings"]) == ({"trainer.lr": 1e-5}, 3, {"trainer.lr": 0.03})
    values = [trial["value"] for trial in found["trials"][:3]]
    low, high = stats.t.interval(0.95, 2, np.mean(values), stats.sem(values))
    assert slow["value"] == pytest.approx({"value": np.mean(values), "low": low, "high": high})
    assert fast["online/right"] == {"value": 1, "low": 1, "high": 1} and found["best"] in found["trials"][3:]

    status, out, _ = cli(*arguments, "--resume")
    assert status == 0 and "trainer.lr=0.03   3 of 3" in out and "share the logs" in out
    page = Path("run/sweep.html").read_text()
    assert "online/right during training" in page and "trainer.lr=0.03" in page


class Lucky(DQNTrainer):
    """It learns at seed 0 alone, and fails at seed 3."""

    def compute_target(self, batch):
        if self.task.seed == 3:
            raise ValueError("unlucky")
        return super().compute_target(batch) * (-1 if self.task.seed else 1)


class Steady(DQNTrainer):
    def compute_target(self, batch):
        return batch.reward * (batch.action == 0)


@pytest.mark.slow
@pytest.mark.parametrize(("seeds", "counts"), [([0, 1, 2], (3, 0)), ([0, 3], (1, 1))])
def test_the_best_mean_wins_and_not_the_luckiest_trial(seeds, counts):
    config = rlcore.Config.load(offers_config(offers(600)), QUICK | {"run.steps": 40, "trainer.lr": 0.03})
    found = rlcore.sweep(config, {"trainer.type": [Lucky, Steady], "run.seed": seeds}, evaluators={"right": accuracy})
    lucky, steady = json.loads(json.dumps(found.to_dict()))["settings"]
    assert steady["settings"]["trainer.type"].endswith(":Steady")
    assert found.trials[0].value > found.best.value and found.best.settings["trainer.type"] is Steady
    assert (lucky["seeds"], lucky["failed"]) == counts and steady["right"]["value"] == pytest.approx(0.5, abs=0.15)
    assert (lucky["value"]["low"] is None) == (counts[0] == 1) and not found.clear
    with pytest.raises(rlcore.ConfigError, match="no repeats"):
        rlcore.sweep(config, {"run.seed": [1, 1]})
