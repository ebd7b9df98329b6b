"""Unset keys: those that follow from other keys, from the logs, and from a saved run."""

import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pydantic import Field

import rlcore
from rlcore.data.features.kinds import Scaling
from rlcore.run.config.identity import _neutral_fields
from rlcore.run.config.yaml_files import read_yaml, to_yaml
from tests.helpers import QUICK, QUICK_ENSEMBLE, ROOT, experiment, offers, offers_config, weights
from trainers import DQNConfig, DQNTrainer


def resolved(overrides=None, config=None):
    return experiment(config or offers_config(), overrides).config


def test_the_length_suits_the_logs_unless_it_is_given():
    assert rlcore.Config.load(offers_config()).run.steps == 10_000
    assert resolved().run.steps < resolved(config=offers_config(offers(5000))).run.steps < 10_000
    assert resolved({"run.steps": 10_000}).run.steps == 10_000
    assert resolved({"trainer.lr": 0.002}).run.steps == 5 * resolved().run.steps


@pytest.mark.parametrize(
    "overrides", [{"network.type": "mlp"}, {"network.hidden": [128, 128]}, {"trainer.plain": True}]
)
def test_one_network_keeps_the_defaults_of_one_network(overrides):
    config = resolved(overrides, rlcore.Config.load(offers_config()))
    assert (config.network.type, config.network.hidden) == ("mlp", [128, 128])
    assert (config.run.steps, config.run.batch_size, config.trainer.lr, config.trainer.tau) == (
        10_000,
        512,
        0.001,
        0.02,
    )


def test_plain_adds_only_what_is_asked_for():
    def tags(overrides):
        prepared = experiment(offers_config(), {"trainer.plain": True} | overrides)
        return set(prepared.trainer().step(next(prepared.batches()))) - {"loss", "grad_norm", "learning_rate"}

    assert tags({}) == set() and tags({"trainer.cql_weight": 1}) == {"cql_penalty"}
    config = resolved({"trainer.plain": True})
    assert (config.trainer.extrapolation_weight, config.run.select) == (0, "last")


def test_the_runs_config_says_why_each_unset_key_has_its_value():
    def reasons(overrides, **more):
        run = rlcore.train(offers_config(), {"run.evaluate": False} | overrides, **more)
        lines = (run.dir / "config.yaml").read_text().splitlines()
        return dict(line[2:].split(": ", 1) for line in lines if line.startswith("#"))

    found = reasons({"run.steps": 2, "trainer.tau": 0.5})
    of_the_network = {"network.hidden", "network.advantages", "network.values"}
    assert set(found) == {"trainer.lr", "trainer.cql_weight", "run.batch_size", "data.sparse_lists", *of_the_network}
    assert "pessimism" in found["trainer.cql_weight"]
    assert "resumed" in reasons({"run.steps": 3}, resume=True)["trainer.tau"]
    assert "init_from" in reasons({"run.steps": 2, "run.init_from": "run", "run.dir": "later"})["trainer.tau"]
    assert set(reasons({"run.steps": 2, "network.dueling": True}, overwrite=True)) == {"network.type"}
    assert "training rows" in experiment(offers_config())._setup.reasons["run.steps"]


def test_a_subclasss_own_default_stands():
    class SlowConfig(DQNConfig):
        lr: float = Field(0.0003, gt=0)

    class Slow(DQNTrainer):
        config: SlowConfig

    assert (resolved({"trainer.type": Slow}).trainer.lr, resolved().trainer.lr) == (0.0003, 0.01)


@pytest.mark.parametrize(
    ("reward_noise", "move_noise", "ends_by_chance", "expected"),
    [(0, 0, False, "mlp"), (1, 0, False, "ensemble"), (0, 0.3, False, "ensemble"), (0, 0, True, "ensemble")],
)
def test_only_a_world_without_noise_gets_one_wide_network(reward_noise, move_noise, ends_by_chance, expected):
    random, rows, place = np.random.default_rng(0), [], np.zeros(2)
    for _ in range(3000):
        action = int(random.integers(2))
        following = place + 0.2 * np.array([2 * action - 1, place[0]]) + move_noise * random.normal(size=2)
        done = random.random() < 0.05 if ends_by_chance else np.abs(following).max() > 1
        rows.append({"x": place.tolist(), "a": action, "r": place[0] + reward_noise * random.normal(), "done": done})
        place = random.uniform(-0.5, 0.5, 2) if done else following
    data = {"path": pa.Table.from_pylist(rows), "features": ["x"], "action": "a", "reward": "r", "terminal": "done"}
    assert resolved(config={"data": data}).network.type == expected
    assert resolved({"network.type": "ensemble"}, {"data": data}).network.type == "ensemble"


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"network.pesimism": 1}, "Did you mean 'pessimism'"),
        ({"network.advantages": []}, "network.advantages: .*at least 1"),
        ({"network.advantages": [{"penalty": -1}]}, "network.advantages.0.penalty"),
        ({"network.values": [{"penalty": 1, "shrap": True}]}, "Did you mean 'sharp'"),
        ({"trainer.plain": "sometimes"}, "trainer.plain"),
    ],
)
def test_bad_settings_are_explained(overrides, message):
    with pytest.raises(rlcore.ConfigError, match=message):
        rlcore.Config.load(offers_config(), overrides)


def test_a_resumed_run_takes_its_unset_keys_from_the_saved_one():
    settings = QUICK | {"trainer.lr": 0.05, "trainer.schedule": "constant", "policy.temperature": 0.5}
    whole = rlcore.train(offers_config(), settings | {"run.steps": 30, "run.dir": "whole"})
    rlcore.train(offers_config(), settings)
    steps = []
    rlcore.train(offers_config(), {"run.evaluate": False}, resume=True, observers=[lambda step, _: steps.append(step)])
    assert not steps
    rlcore.train(offers_config(), {"run.steps": 30, "run.evaluate": False}, resume=True)
    assert weights("run") == weights(whole.dir)
    with pytest.raises(rlcore.ConfigError, match="network.type was 'mlp'"):
        rlcore.train(offers_config(), {"network.type": "ensemble"}, resume=True)


def test_a_key_that_is_newer_than_the_saved_run_must_keep_its_default():
    shutil.copytree(ROOT / "tests" / "saved" / "v1", "release")
    with pytest.raises(rlcore.ConfigError, match="trainer.plain was False"):
        rlcore.train("release/dqn/config.yaml", {"trainer.plain": True, "run.steps": 22}, resume=True)


def test_a_new_field_of_the_codec_changes_no_digest_until_it_is_used():
    class Later(Scaling):
        winsorised: bool = False

    def dumped(scaling):
        return scaling.model_dump_json(exclude=_neutral_fields(scaling))

    assert dumped(Later(center=2)) == Scaling(center=2).model_dump_json() != dumped(Later(center=2, winsorised=True))


@pytest.mark.parametrize("source", ["release/c51", "release/c51/policy"])
def test_init_from_takes_the_network_and_the_way_of_learning_from_the_earlier_run(source):
    shutil.copytree(ROOT / "tests" / "saved" / "v1", "release")
    saved = read_yaml(Path("release/c51/config.yaml"))
    Path("release/c51/next.yaml").write_text(to_yaml({"data": saved["data"]}))
    config = resolved({"run.init_from": source, "trainer.tau": 0.5}, "release/c51/next.yaml")
    assert config.to_dict()["network"] == saved["network"]
    assert (config.trainer.type, config.trainer.lr, config.trainer.tau) == ("c51", saved["trainer"]["lr"], 0.5)
    assert config.gamma == 0.99 != saved["gamma"]
    rlcore.Experiment(config).trainer()


def test_init_from_a_policy_that_was_moved_keeps_its_network():
    earlier = rlcore.train(offers_config(), QUICK_ENSEMBLE | {"network.hidden": [8]})
    shutil.move(earlier.dir / "policy", "moved")
    later = experiment(offers_config(offers(seed=1)), {"run.init_from": "moved", "run.dir": "later"})
    assert later.policy(later.trainer()).predict(offers()) == rlcore.load_policy("moved").predict(offers())
