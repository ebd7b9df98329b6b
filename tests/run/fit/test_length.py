"""A run doubles its length while its held-out error still falls."""

import logging

import numpy as np
import pandas as pd
import pytest

import rlcore
from benchmarks.noisy.development import Coupons
from tests.helpers import experiment, offers, offers_config, weights

GROWING = {"run.steps": 20, "run.max_steps": 80, "run.batch_size": 64, "run.evaluate": False, "gamma": 0}


def trained(config, overrides=GROWING, **more):
    rates = {}
    run = rlcore.train(
        config, overrides, observers=[lambda step, found: rates.update({step: found["train/learning_rate"]})], **more
    )
    return run, rates


def test_it_goes_on_while_there_is_more_to_learn_and_says_if_there_still_is(caplog):
    with caplog.at_level(logging.INFO, "rlcore"):
        _, rates = trained(offers_config(offers(1000)), GROWING | {"trainer.lr": 0.002})
    assert list(rates) == list(range(1, 81))
    assert rates[20] < 1e-4 and rates[21] == rates[41] == pytest.approx(0.001)
    assert "or up to" in caplog.text and "a longer run would help: raise run.max_steps" in caplog.text


def test_it_stops_where_the_rewards_are_noise(caplog):
    logs = offers(1000).to_pandas().assign(reward=np.random.default_rng(1).normal(size=3000))
    settings = GROWING | {"run.steps": 100, "run.max_steps": 400, "run.batch_size": 256}
    with caplog.at_level(logging.INFO, "rlcore"):
        assert len(trained(offers_config(logs), settings)[1]) == 100 and "longer run" not in caplog.text
    assert not trained(offers_config(logs), settings, resume=True)[1]


@pytest.mark.slow
@pytest.mark.parametrize("stop", [10, 20, 30, 40])
def test_a_resume_changes_neither_the_length_nor_the_weights(stop):
    def fail(step, _):
        if step == stop:
            raise ConnectionError

    config, settings = offers_config(offers(1000)), GROWING | {"trainer.lr": 0.002, "run.log_every": 10}
    unbroken = rlcore.train(config, settings | {"run.dir": "unbroken"})
    with pytest.raises(ConnectionError):
        rlcore.train(config, settings, observers=[fail])
    run, rates = trained(config, settings, resume=True)
    assert list(rates) == list(range(stop + 1, 81)) and weights(run) == weights(unbroken)


def test_steps_that_are_given_are_the_whole_length():
    assert experiment(offers_config(), {"run.steps": 20}).config.run.max_steps is None
    config = offers_config(offers(1000))
    trained(config, GROWING | {"trainer.lr": 0.002})
    assert max(trained(config, {"run.steps": 90, "run.evaluate": False, "gamma": 0}, resume=True)[1]) == 90


def test_the_length_and_the_width_follow_the_logs(monkeypatch):
    def resolved(rows):
        problem = Coupons(rows)
        return experiment(problem.config(problem.logs(0), "dqn")).config

    monkeypatch.setattr("rlcore.run.config.from_logs._WIDTHS", {1000: 32, np.inf: 64})
    small, large = resolved(600), resolved(10_000)
    assert (small.run.steps, small.run.max_steps, small.run.batch_size, small.network.hidden) == (
        200,
        800,
        256,
        [32, 32],
    )
    assert (large.run.steps, large.run.batch_size, large.network.hidden) == (600, 512, [64, 64])


def test_a_tiny_trial_in_two_stages_trains_briefly():
    people = pd.DataFrame({"id": range(108), "stage": 1, "state": "start", "action": np.arange(108) % 2, "reward": 0.0})
    second = people.assign(stage=2, state=(people.id % 4).astype(str), reward=people.id % 7)
    data = {"path": pd.concat([people, second]), "episode": "id", "order": "stage", "episode_end": "terminal"}
    data |= {"features": ["state"], "action": "action", "reward": "reward"}
    assert experiment({"data": data, "gamma": 1}).config.run.steps == 1500
