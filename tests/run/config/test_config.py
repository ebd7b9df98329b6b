import os
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import rlcore
from rlcore.run.config.yaml_files import parse_yaml, to_yaml
from tests.helpers import QUICK, offers_config, weights, write_config
from trainers import DQNConfig, DQNTrainer

DATA = "data: {path: logs, features: [x], action: a, reward: r}\n"


def loaded(text, *overrides, encoding="utf-8"):
    Path("sub").mkdir(exist_ok=True)
    Path("sub/offers.yaml").write_text(text, encoding)
    return rlcore.Config.load("sub/offers.yaml", overrides)


def test_fixed_defaults_and_relative_paths():
    config = loaded(DATA, "run.init_from=earlier")
    assert (config.gamma, config.n_step, config.trainer.target, config.policy.temperature) == (0.99, 1, "max", 0)
    assert (config.data.split.validation, config.data.split.test) == (0.1, 0.2)
    assert [*config.data.path, config.run.dir, config.run.init_from] == list(
        map(os.path.abspath, ["sub/logs", "sub/runs/offers", "earlier"])
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_yaml_1_2(encoding):
    trainer = loaded(DATA + "trainer: {lr: 1e-3, reward_boost: {no: 1, 007: 2, 7: 3}}", encoding=encoding).trainer
    assert (trainer.lr, trainer.reward_boost) == (0.001, {"no": 1, "007": 2, "7": 3})


def test_reward_weights_in_both_spellings():
    for text in ("{a: 1, b: -5}", "{weights: {a: 1, b: -5}}"):
        assert loaded(DATA, f"data.reward={text}").data.reward_weights == {"a": 1, "b": -5}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gama: 0.9", "gama: unknown key. Did you mean 'gamma'"),
        ("run: {step: 3}", "run.step: unknown key. Did you mean 'steps'"),
        ("trainer: {type: c51, atom: 3}", "trainer.atom: unknown key. Did you mean 'atoms'"),
        ("trainer: {quantiles: 3}", "trainer.quantiles: unknown key"),
        ("trainer: {type: qrdqn}", "Did you mean 'qr_dqn'"),
        ("trainer: {target: sarsaa}", "Did you mean 'sarsa'"),
        ("trainer: {type: './absent.py:Mine'}", "Cannot import"),
        ("trainer: {type: 'pathlib:Path'}", "not a subclass of rlcore.Trainer"),
        ("gamma: 1.5", "gamma: .*less than or equal to 1"),
        ("gamma: .nan", "gamma: .*finite"),
        ("time_unit: 3 fortnights", "time_unit: expected a positive number"),
        ("gamma: 0.9\ngamma: 0.8", "line 3.*duplicate key"),
        ("run:\n\tsteps: 3", "spaces, not tabs"),
        ("a: &a [*a]", "refers to itself"),
        (
            "a0: &a0 [1]\n" + "".join(f"a{at + 1}: &a{at + 1} [*a{at}, *a{at}]\n" for at in range(40)),
            "more than 200,000 values",
        ),
        ("#" * 1_000_000, "the limit for a config"),
    ],
    ids=lambda value: value[:30],
)
def test_mistakes_are_explained(text, message):
    with pytest.raises(rlcore.ConfigError, match=message):
        loaded(DATA + text)


def test_the_saved_config_repeats_the_run_even_from_a_table_in_memory():
    first = rlcore.train(offers_config(), QUICK)
    assert weights(rlcore.train(first.dir / "config.yaml", ["run.dir=again"]).dir) == weights(first.dir)


def test_a_class_with_fields_of_its_own():
    class ClippedConfig(DQNConfig):
        ceiling: float = 10.0

    class Clipped(DQNTrainer):
        config: ClippedConfig

        def compute_target(self, batch):
            return super().compute_target(batch).clamp(max=self.config.ceiling)

    run = rlcore.train(
        offers_config(trainer=Clipped), QUICK | {"trainer.ceiling": -3, "run.steps": 200, "trainer.lr": 0.03}
    )
    assert rlcore.Config.load(run.dir / "config.yaml").trainer.ceiling == -3
    assert rlcore.load_policy(run.dir).predict(offers_config()["data"]["path"])["q_values"][0].as_py()[
        0
    ] == pytest.approx(-3, abs=0.2)
    with pytest.raises(rlcore.ConfigError, match="trainer.ceiling"):
        rlcore.Config.load(offers_config(trainer=Clipped), {"trainer.ceiling": "high"})


@pytest.mark.parametrize("name", ["short_name", "my_package.mine:Mine"])
def test_trainers_from_an_entry_point_or_a_module(name, monkeypatch, cli):
    for file, text in {
        "my_package/__init__.py": "",
        "my_package/mine.py": "from rlcore.trainers import DQNTrainer\nclass Mine(DQNTrainer): ...",
        "mine-1.dist-info/METADATA": "Name: mine\nVersion: 1",
        "mine-1.dist-info/entry_points.txt": "[rlcore.trainers]\nshort_name = my_package.mine:Mine",
    }.items():
        Path(file).parent.mkdir(exist_ok=True)
        Path(file).write_text(text)
    monkeypatch.syspath_prepend(Path.cwd())
    assert cli("train", write_config(**{"trainer.type": name}))[0] == 0
    assert type(rlcore.Experiment("run/config.yaml").trainer()).__name__ == "Mine"


@pytest.mark.slow
@given(st.dictionaries(st.text(), st.floats(allow_nan=False), max_size=6), st.lists(st.text(), max_size=6))
@example({f"{at}0 percent off the next order " * at: 0.1 for at in range(9)}, ["?x", "x\x85y", "007", "1e-3", "no"])
@example({"<<": 1.0, "=": 2.0, "null": 3.0}, ["\udce9", "\ufeff", "\u2028", "2026-01-01", "_1", "y", ""])
def test_any_label_and_column_name_survives_the_saved_config(boosts, names):
    config = {"data": {"features": names, "reward": boosts}, "trainer": {"reward_boost": boosts, "lr": 1e-10}}
    assert parse_yaml(to_yaml(config).encode().decode(), "config.yaml") == config


@pytest.mark.parametrize("value", ["!!bool x", '!!int ""', "!!timestamp x", '!!float ""', "!!binary é", "!!omap [1]"])
def test_a_wrong_tag_is_a_config_error(value):
    with pytest.raises(rlcore.ConfigError, match="not valid YAML"):
        parse_yaml(f"gamma: {value}", "config.yaml")


@pytest.mark.parametrize("key", ["run.batch_size", "trainer.accumulate"])
def test_a_step_beyond_the_memory_limit_is_refused(key):
    with pytest.raises(rlcore.ConfigError, match="data.memory_limit"):
        rlcore.train(offers_config(), {key: 2**24})
