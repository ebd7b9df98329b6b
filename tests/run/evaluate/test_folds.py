"""`data.split.folds`: every group is judged once, by a policy that never saw it."""

import shutil
from unittest import mock

import numpy as np
import pyarrow as pa
import pytest

import rlcore
from tests.helpers import QUICK, offers, offers_config, weights

FOLDS = QUICK | {"run.evaluate": True, "data.split": {"folds": 3}, "run.steps": 100, "trainer.lr": 0.01}


def noise_config():
    """Rewards that are pure chance, beside features from which a network can learn them by heart."""
    random = np.random.default_rng(0)
    columns = {f"x{at}": random.normal(size=400) for at in range(30)}
    columns |= {"action": random.integers(2, size=400), "reward": random.normal(size=400), "p": [0.5] * 400}
    data = {"path": pa.table(columns), "features": ["x*"], "action": "action", "reward": "reward", "propensity": "p"}
    return {"data": data, "run": {"dir": "run"}}


@pytest.mark.slow
def test_every_group_is_judged_and_the_report_says_what_was(hasty_evaluator):
    run = rlcore.train(offers_config(offers(400)), FOLDS)
    assert run.evaluation.episodes == 400 and run.evaluation.verdict == "better"
    assert "procedure_judged" in [each.code for each in run.evaluation.findings]
    assert "not on the weights that ship" in (run.dir / "report.html").read_text()
    assert rlcore.evaluate(run) == run.evaluation


@pytest.mark.slow
def test_what_was_learned_by_heart_earns_nothing():
    settings = FOLDS | {"run.steps": 300, "run.batch_size": 128, "network.hidden": [64], "trainer.plain": True}
    run = rlcore.train(noise_config(), settings)
    assert rlcore.evaluate_policy(noise_config(), run.policy).lift.value > 0.3
    assert run.evaluation.verdict == "inconclusive" and abs(run.evaluation.lift.value) < 0.15


@pytest.mark.slow
def test_the_policy_that_ships_learns_from_the_test_share_too(hasty_evaluator):
    folded = rlcore.train(offers_config(), FOLDS)
    whole = rlcore.train(offers_config(), FOLDS | {"data.split": {"test": 0}, "run.dir": "whole"})
    assert weights(folded) == weights(whole)


@pytest.mark.slow
def test_a_stopped_run_keeps_the_folds_that_it_has(caplog, hasty_evaluator):
    run = rlcore.train(offers_config(), FOLDS)
    first, *_, last = sorted((run.dir / "folds").iterdir())
    shutil.rmtree(last)
    (run.dir / "evaluation.json").unlink()
    with pytest.raises(rlcore.ConfigError, match="no policies for its folds"):
        rlcore.evaluate(run)
    written = (first / "weights.safetensors").stat().st_mtime_ns
    assert rlcore.train(offers_config(), FOLDS, resume=True).evaluation == run.evaluation
    assert (first / "weights.safetensors").stat().st_mtime_ns == written


@pytest.mark.slow
def test_training_further_trains_the_folds_again(hasty_evaluator):
    run = rlcore.train(offers_config(), FOLDS)
    fold = min((run.dir / "folds").iterdir()) / "weights.safetensors"
    before = fold.read_bytes()
    rlcore.train(offers_config(), FOLDS | {"run.steps": 120}, resume=True)
    assert fold.read_bytes() != before


@pytest.mark.slow
def test_a_sweep_judges_its_winner_by_folds(hasty_evaluator):
    grid = {"trainer.lr": [0.001, 0.01], "run.steps": [20], "network.hidden": [[16]]}
    found = rlcore.sweep(offers_config(split={"folds": 2}), grid)
    assert found.evaluation.episodes == 200


@pytest.mark.parametrize("split", [{"folds": 1}, {"folds": 3, "test": 0.2}, {"folds": 3, "test_from": "2026-01-01"}])
def test_bad_folds_are_refused(split):
    with pytest.raises(rlcore.ConfigError, match="folds"):
        rlcore.Config.load(offers_config(split=split))


@pytest.mark.slow
def test_a_changed_limit_only_calibrates_the_folds_again_and_until_then_they_judge_nothing(
    monkeypatch, hasty_evaluator, hasty_costs
):
    logs = offers().append_column("cost", pa.array(1.0 * (offers()["action"].to_numpy() == "b")))
    config = offers_config(logs, metrics=["cost"]) | {"policy": {"max_share": {"b": 0.9}, "budget": {"cost": 3}}}
    settings = FOLDS | {"data.split": {"folds": 2}, "run.validate_every": 20, "run.patience": 1}
    run = rlcore.train(config, settings)
    monkeypatch.setattr(rlcore.Trainer, "step", mock.Mock(side_effect=AssertionError("Nothing is to be trained.")))

    capped = settings | {"policy.max_share.b": 0.1}
    with (
        mock.patch("rlcore.run.evaluate.folds.deployable_policy", side_effect=KeyboardInterrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        rlcore.train(config, capped, resume=True)
    with pytest.raises(rlcore.ConfigError, match="trained and calibrated as its policy was"):
        rlcore.evaluate(run)
    found = rlcore.train(config, capped, resume=True).evaluation
    assert found == rlcore.evaluate(run) and found.action_shares["b"] < 0.2 < run.evaluation.action_shares["b"]


@pytest.mark.slow
def test_folds_train_with_the_runs_own_defaults_as_they_would_after_a_resume():
    with (
        mock.patch("rlcore.run.evaluate.folds.fit", side_effect=KeyboardInterrupt) as fit,
        pytest.raises(KeyboardInterrupt),
    ):
        rlcore.train(offers_config(offers(1200), split={"folds": 2}), {"run.validate_every": 1000, "run.jobs": 1})
    setup = fit.call_args.args[0]
    assert len(setup.store.train) < 2000 and setup.config.run.steps == 600  # on its own rows it would get 500
