"""Curves, observers, divergence, the choice of weights, and sweeps."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import torch
from tensorboard.backend.event_processing import plugin_event_accumulator
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.custom_scalar import layout_pb2

import rlcore
from tests.helpers import QUICK, QUICK_ENSEMBLE, ROOT, offers, offers_config, weights, write_config
from trainers import DQNTrainer

LEARNS = QUICK | {"run.steps": 300, "trainer.lr": 0.01, "run.evaluate": True}


def board(run):
    return EventAccumulator(str(Path(run) / "tensorboard")).Reload()


@pytest.mark.slow
def test_tensorboard_reads_every_curve_and_the_docs_explain_each(hasty_evaluator):
    seen = {}
    settings = LEARNS | {"trainer.bcq_threshold": 0.1, "run.log_every": 50, "run.validate_every": 100}
    events = board(rlcore.train(offers_config(offers(1000), "c51"), settings, observers=[seen.__setitem__]).dir)
    assert list(seen) == list(range(1, 301)) and "validation/policy_value" in seen[200]
    assert [each.step for each in events.Scalars("train/loss")] == [50, 100, 150, 200, 250, 300]
    assert events.Scalars("train/loss")[1].value == pytest.approx(
        sum(seen[step]["train/loss"] for step in range(51, 101)) / 50
    )
    last = {tag: events.Scalars(tag)[-1].value for tag in events.Tags()["scalars"]}
    expected = {
        "validation/policy_value": 2.7,
        "validation/logged_value": 1.13,
        "q_values/logged_return": 0.78,
        "actions_chosen/c": 0,
    }
    assert {tag: last[tag] for tag in expected} == pytest.approx(expected, abs=0.25)
    assert "q_values/return_distribution" in events.Tags()["histograms"]
    assert last["validation/policy_value_low"] < 2.71 < last["validation/policy_value_high"]
    assert "q_values/td_error_histogram" in events.Tags()["histograms"]
    assert last["q_values/td_error"] == pytest.approx(
        last["q_values/target"] - last["q_values/logged_action"], abs=1e-5
    )
    manual = (ROOT / "docs" / "tensorboard.md").read_text()
    for tag in [*last, *events.Tags()["histograms"]]:
        assert (tag.split("/")[0] + "/" if tag.startswith("actions_") else tag.removesuffix("_histogram")) in manual


@pytest.mark.slow
def test_a_run_describes_itself_and_shows_that_pure_noise_cannot_be_judged():
    random, seen = np.random.default_rng(0), {}
    logs = offers(150).set_column(7, "reward", pa.array(random.normal(size=450)))
    settings = QUICK_ENSEMBLE | {"run.evaluate": True, "run.validate_every": 20, "trainer.reward_boost": {"a": 0.1}}
    run = rlcore.train(offers_config(logs), settings, observers=[seen.__setitem__])
    assert seen[20]["validation/effective_sample_size"] < 15
    assert seen[20]["validation/policy_value_low"] < -3 and seen[20]["validation/policy_value_high"] > 3

    events = plugin_event_accumulator.EventAccumulator(str(run.dir / "tensorboard")).Reload()
    assert set(events.ActivePlugins()) == {"scalars", "histograms", "text", "hparams", "custom_scalars"}
    curves = [*events.PluginTagToContent("scalars"), *events.PluginTagToContent("histograms")]
    descriptions = [events.SummaryMetadata(tag).summary_description for tag in curves]
    assert all(descriptions) and not any("trainer's own code" in each for each in descriptions)
    assert b"    gamma: 0.9\n" in events.Tensors("config")[0].tensor_proto.string_val[0]
    layout = layout_pb2.Layout.FromString(events.Tensors("custom_scalars__config__")[0].tensor_proto.string_val[0])
    (margin,) = [series for category in layout.category for chart in category.chart for series in chart.margin.series]
    assert {margin.value, margin.lower, margin.upper} <= set(curves)


class Inflates(DQNTrainer):
    def compute_target(self, batch):
        return super().compute_target(batch) + 100


@pytest.mark.slow
def test_runaway_values_are_said_in_words_and_a_healthy_run_has_no_warnings():
    settings = LEARNS | {"run.validate_every": 300}
    assert rlcore.train(offers_config(offers(600)), settings).warnings == []
    run = rlcore.train(offers_config(offers(600), Inflates), settings | {"trainer.lr": 0.1}, overwrite=True)
    assert any("Q-values have run away" in each for each in run.warnings)
    assert "Q-values have run away" in (run.dir / "report.html").read_text()


class Diverges(DQNTrainer):
    def compute_target(self, batch):
        return super().compute_target(batch) * (torch.nan if self.steps_done >= 12 else 1)


def test_divergence_says_at_which_step_and_keeps_the_last_good_checkpoint(cli):
    code, _, err = cli("train", write_config(**{"trainer.type": f"{__file__}:Diverges", "run.checkpoint_every": 5}))
    assert code == 1 and "loss stopped being finite at step 13" in err
    assert max(Path("run/checkpoints").iterdir()).name == "step-0000000010.safetensors"


class Spoils(DQNTrainer):
    """Learns well for 150 steps, and then the opposite."""

    def compute_target(self, batch):
        return batch.reward * (1 if self.steps_done < 150 else -1)


@pytest.mark.slow
@pytest.mark.parametrize(("select", "verdict"), [("best", "better"), ("last", "worse")])
def test_clearly_better_weights_are_shipped(select, verdict):
    assert (
        rlcore.train(offers_config(offers(2000), Spoils), LEARNS | {"run.select": select}).evaluation.verdict == verdict
    )


@pytest.mark.slow
def test_without_a_clear_difference_the_last_weights_are_shipped():
    runs = [
        rlcore.train(offers_config(offers(600)), LEARNS | {"run.select": each, "run.dir": each}).dir
        for each in ("best", "last")
    ]
    assert weights(runs[0]) == weights(runs[1])


@pytest.mark.slow
def test_early_stopping():
    run = rlcore.train(
        offers_config(offers(2000), Spoils), LEARNS | {"run.steps": 5000, "run.validate_every": 50, "run.patience": 2}
    )
    assert board(run.dir).Scalars("train/loss")[-1].step <= 250 and run.evaluation.verdict == "better"


@pytest.mark.slow
def test_the_test_split_has_no_say_in_the_policy(hasty_evaluator):
    logs, settings = offers(600), LEARNS | {"run.steps": 50}
    store = rlcore.Experiment(offers_config(logs, features=["id"], encoding={"id": {"transform": "none"}}))._setup.store
    held_out = set(store.state[store.test, 0].tolist())
    poisoned = pa.Table.from_pylist(
        [row | {"x": 50.0, "reward": -9.0} if row["id"] in held_out else row for row in logs.to_pylist()]
    )
    assert weights(rlcore.train(offers_config(logs), settings).dir) == weights(
        rlcore.train(offers_config(poisoned), settings, overwrite=True).dir
    )


def test_threads_and_observers_from_the_config():
    Path("watch.py").write_text(
        "import pathlib, torch\ndef note(step, metrics): pathlib.Path('seen').write_text(str(torch.get_num_threads()))"
    )
    before = torch.get_num_threads()
    rlcore.train(offers_config(), QUICK | {"run.threads": 3, "run.observers": ["./watch.py:note"]})
    assert (Path("seen").read_text(), torch.get_num_threads()) == ("3", before)


@pytest.mark.slow
def test_compile_is_asked_for_only_when_set(monkeypatch):
    """With the eager back end, which traces the step as the real one does but needs no C++ compiler."""
    compiled, real = [], torch.compile
    monkeypatch.setattr(
        torch, "compile", lambda function, **_: compiled.append(function) or real(function, backend="eager")
    )
    plain = rlcore.train(offers_config(), QUICK)
    assert not compiled
    fast = rlcore.train(offers_config(), QUICK | {"run.compile": True, "run.dir": "fast"})
    found = [rlcore.load_policy(run.dir).predict(offers())["q_values"][0].as_py() for run in (plain, fast)]
    assert compiled and found[0] == pytest.approx(found[1], abs=1e-4)


@pytest.mark.slow
def test_a_sweep_picks_on_validation_and_survives_a_failed_trial(cli, hasty_evaluator):
    config = write_config(logs=offers(1500), **LEARNS, **{"data.cache_dir": "cache"})
    code, out, _ = cli("sweep", config, "trainer.lr=1e-9,0.01,1e30", "network.hidden=[16]", "--json")
    result = json.loads(out)
    assert code == 0 and result["best"]["settings"] == {"trainer.lr": 0.01} and result["clear"]
    assert "diverged" in result["trials"][2]["error"] and result["evaluation"]["verdict"] == "better"
    assert [path.parent.name for path in Path("run").glob("*/evaluation.json")] == ["trial-001"]
    assert sum(path.is_dir() for path in Path("cache").iterdir()) == 1
    events = board("run/trial-000")
    assert events.PluginTagToContent("hparams") and events.Scalars("sweep/policy_value")[0].value == pytest.approx(
        result["trials"][0]["value"]
    )
    assert (
        cli("sweep", config, "data.reward=reward,x")[0]
        == cli("sweep", config, "trainer.lrr=1,2", "--overwrite")[0]
        == 2
    )
