"""A run from Python: its object, its messages, and a loop of one's own."""

import signal
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import rlcore
from rlcore.run.fit.fitting import fit
from rlcore.run.fit.setup import Setup
from rlcore.training.workers import Workers
from tests.helpers import QUICK, experiment, offers, offers_config, weights, write_config


@pytest.mark.slow
def test_a_run_stands_for_its_folder_and_holds_its_policy():
    logs = offers().append_column("<b>", pa.array([1.0] * 600))
    config, settings = offers_config(logs, metrics=["<b>"]), QUICK | {"run.evaluate": True, "run.validate_every": 20}
    run = rlcore.train(config, settings)
    expected = run.policy.predict(logs)
    assert rlcore.load_policy(run).predict(logs) == expected and rlcore.evaluate(run) == run.evaluation
    assert run.validation_value.low <= run.validation_value.value <= run.validation_value.high
    assert rlcore.train(config, settings, resume=True) == run
    assert rlcore.train(config, QUICK | {"run.init_from": run, "run.dir": "later"}).validation_value is None
    shown = [run, run.policy, run.evaluation, experiment(config), next(experiment(config).batches()).state]
    assert all(len(repr(each)) < 250 and "object at" not in repr(each) for each in shown)
    assert "lift in &lt;b&gt;" in run._repr_html_() and f"Verdict: {run.evaluation.verdict}" in run._repr_html_()
    rlcore.train(config, QUICK | {"run.seed": 1}, overwrite=True)
    assert run.policy.predict(logs) == expected


def test_messages_spell_options_as_their_user_would(cli):
    rlcore.train(write_config())
    with pytest.raises(rlcore.ConfigError, match="with resume=True, replace it with overwrite=True"):
        rlcore.train("config.yaml")
    assert "with --resume, replace it with --overwrite" in cli("train", "config.yaml")[2]


def test_an_interrupted_run_gives_the_policy_of_its_checkpoint(caplog):
    def stop(step, metrics):
        if step == 10:
            signal.raise_signal(signal.SIGINT)

    settings = QUICK | {"trainer.schedule": "constant", "run.log_every": 10}
    with pytest.raises(KeyboardInterrupt):
        rlcore.train(offers_config(), settings, observers=[stop])
    as_far = rlcore.train(offers_config(), settings | {"run.steps": 10, "run.dir": "as_far"})
    assert rlcore.load_policy("run").predict(offers()) == as_far.policy.predict(offers())
    assert "policy at step 10, which has no verdict" in caplog.text


def test_an_observers_error_loses_no_training():
    def tracker(step, metrics):
        if step == 15:
            raise ConnectionError("the tracker is down")

    settings, steps = QUICK | {"run.log_every": 4, "run.validate_every": 20}, []
    with pytest.raises(ConnectionError):
        rlcore.train(offers_config(), settings, observers=[tracker])
    rlcore.train(offers_config(), settings, resume=True, observers=[lambda step, _: steps.append(step)])
    assert steps == [17, 18, 19, 20]
    assert weights("run") == weights(rlcore.train(offers_config(), settings | {"run.dir": "unbroken"}))


@pytest.mark.slow
def test_a_sweep_tells_its_observers_of_every_trial():
    rates = []
    rlcore.sweep(
        rlcore.Config.load(offers_config(), QUICK),
        {"trainer.lr": [0.01, 0.02]},
        observers=[lambda step, metrics: rates.append(metrics["train/learning_rate"]) if step == 1 else None],
    )
    assert rates == [0.01, 0.02]


def test_a_fit_needs_no_folder_and_takes_any_split_of_one_store():
    whole = Setup(rlcore.Config.load(offers_config(), QUICK))
    store = whole.store.resplit(np.arange(200) % 3)
    assert [len(store.rows_of(split)) for split in ("train", "validation", "test")] == [201, 201, 198]
    setup = Setup(whole.config, store)
    assert all((batch.index // 3 % 3 == 0).all() for batch in islice(setup.batches("train", 0, Workers()), 20))
    assert fit(setup, setup.trainer(Workers())).step == 20 and not list(Path().iterdir())


@pytest.fixture(scope="module")
def noise():
    """Every policy has a lift of exactly 0."""
    random = np.random.default_rng(0)
    columns = {f"x{at}": random.normal(size=1500) for at in range(20)}
    logs = pa.table(columns | {"a": random.integers(2, size=1500), "p": [0.5] * 1500, "r": random.normal(size=1500)})
    data = {"path": logs, "features": ["x*"], "action": "a", "propensity": "p", "reward": "r"}
    return rlcore.Config.load({"data": data}, {"trainer.plain": True, "trainer.lr": 0.01, "run.steps": 150})


def memorised(prepared, split):
    trainer = prepared.trainer()
    for batch in islice(prepared.batches(split), 150):
        trainer.step(batch)
    return prepared.policy(trainer)


@pytest.mark.slow
def test_a_policy_is_never_better_on_rows_that_it_was_trained_on(noise, caplog):
    prepared = rlcore.Experiment(noise)
    rlcore.save_policy(memorised(prepared, "train"), "policy")
    policy = rlcore.load_policy("policy")
    honest = prepared.evaluate(policy)
    assert honest.episodes == len(prepared.index("test")) and honest.lift.low < 0 < honest.lift.high
    assert prepared.evaluate(lambda rows: policy.predict(rows)).episodes == honest.episodes
    assert "overlap" not in caplog.text
    for flattered in (
        rlcore.evaluate_policy(noise, policy),
        rlcore.evaluate_policy(noise, lambda rows: policy.predict(rows).select(["action"])),
        rlcore.evaluate(rlcore.train(noise, {"run.evaluate": False, "run.dir": "run"}), noise.data.path),
        prepared.evaluate(memorised(prepared, "test")),
    ):
        assert flattered.verdict == "inconclusive" and "trained on" in flattered.reasons[0]
        assert flattered.lift.low <= 0 < 0.2 < flattered.lift.value
