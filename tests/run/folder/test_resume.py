"""Real processes, stopped at random moments."""

import json
import logging
import random
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import safetensors.torch
import torch
from tensorboard.backend.event_processing import plugin_event_accumulator
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

import rlcore
from rlcore.run.config.yaml_files import read_yaml, to_yaml
from rlcore.run.fit.checkpoints import Checkpoints
from rlcore.run.folder.folder import RunFolder
from tests.helpers import QUICK, RLCORE, ROOT, offers, offers_config, q_table, weights, write_config

# REM draws random numbers at every step, so the generator's state is under test too.
LONG = {
    "run.steps": 900,
    "run.checkpoint_every": 20,
    "run.log_every": 10,
    "run.evaluate": True,
    "trainer.bcq_threshold": 0.1,
}
LONG["trainer.type"] = f"{ROOT / 'examples' / 'rem.py'}:REMTrainer"
RESUMED = ROOT / "tests" / "saved" / "resumed"


def newest_step(run="run"):
    return max((int(path.stem[5:]) for path in Path(run).glob("checkpoints/step-*")), default=0)


def curve(run, tag="train/learning_rate"):
    events = [
        event
        for path in sorted(Path(run).glob("tensorboard/*tfevents*"))
        for event in LegacyEventFileLoader(str(path)).Load()
    ]
    return [(event.step, value.simple_value) for event in events for value in event.summary.value if value.tag == tag]


def resumed_steps(config, overrides=()):
    steps = []
    rlcore.train(config, overrides, resume=True, observers=[lambda step, _: steps.append(step)])
    return steps


@pytest.mark.slow
def test_stopping_at_any_moment_changes_nothing():
    config, moments = write_config(**LONG), random.Random(0)
    unbroken = rlcore.train(config, ["run.dir=unbroken"])
    for number, code in ((signal.SIGKILL, -9), (signal.SIGINT, 130), (signal.SIGKILL, -9), (signal.SIGTERM, 143)):
        goal = newest_step() + moments.randrange(20, 120)
        process = subprocess.Popen(
            [*RLCORE, "train", config, "--resume"], preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
        )
        while newest_step() < goal and process.poll() is None:
            time.sleep(0.005)
        time.sleep(moments.random() / 30)
        process.send_signal(number)
        assert process.wait() == code

    def fill_the_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

    size = next(Path("run/tensorboard").glob("*tfevents*")).stat().st_size + 500
    full = subprocess.run(
        [*RLCORE, "train", config, "--resume"], capture_output=True, text=True, preexec_fn=fill_the_disk
    )
    assert full.returncode == 1 and "Cannot write" in full.stderr and "Traceback" not in full.stderr

    reached = newest_step()
    assert resumed_steps(config) == list(range(reached + 1, 901)) and reached > 0
    assert weights("run") == weights(unbroken.dir)
    assert Path("run/evaluation.json").read_text() == (unbroken.dir / "evaluation.json").read_text()
    for tag in ("train/learning_rate", "validation/policy_value"):
        assert curve("run", tag) == curve(unbroken.dir, tag) != []
    assert len(list(Path("run/checkpoints").iterdir())) == 3


@pytest.mark.slow
@pytest.mark.parametrize("damage", [lambda data: data[:100], lambda data: data[:-3] + b"xyz"])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(damage, caplog):
    config = write_config(**{"run.checkpoint_every": 5, "trainer.schedule": "constant"})
    newest = max(rlcore.train(config).dir.glob("checkpoints/*"))
    newest.write_bytes(damage(newest.read_bytes()))
    with caplog.at_level(logging.WARNING):
        assert resumed_steps(config, ["run.steps=30"]) == list(range(16, 31))
    assert "is damaged" in caplog.text
    assert weights("run") == weights(rlcore.train(config, ["run.steps=30", "run.dir=whole"]).dir)


def test_resume_is_always_safe_and_nothing_is_overwritten_unasked(cli):
    config = write_config(**{"run.keep_checkpoints": 2, "run.checkpoint_every": 5})
    assert resumed_steps(config) == list(range(1, 21))
    assert len(list(Path("run/checkpoints").iterdir())) == 2
    before = {path: path.stat().st_mtime_ns for path in Path("run").rglob("[!.]*")}
    shutil.copy("logs.parquet", "moved.parquet")
    assert resumed_steps(config, ["data.path=moved.parquet"]) == []
    code, _, err = cli("train", config)
    assert code == 2 and "already holds a run" in err
    assert "already trained for 20" in cli("train", config, "--resume", "run.steps=10")[2]
    assert "would be overwritten" in cli("train", config, "--overwrite", "run.dir=.")[2]
    assert {path: path.stat().st_mtime_ns for path in Path("run").rglob("[!.]*")} == before
    assert cli("train", config, "--overwrite", "run.steps=3")[0] == 0 and newest_step() == 3


def test_changes_to_what_is_learned_are_refused_by_name():
    Path("mine.py").write_text("from rlcore.trainers import DQNTrainer\nclass Mine(DQNTrainer):\n    bonus = 1\n")
    config = write_config(**{"trainer.type": "./mine.py:Mine"})
    rlcore.train(config)
    with pytest.raises(rlcore.ConfigError, match=r"gamma was 0.9, and is now 0.5\n.*trainer.lr was 0.001"):
        rlcore.train(config, ["gamma=0.5", "trainer.lr=0.1"], resume=True)
    Path("mine.py").write_text(Path("mine.py").read_text().replace("1", "20"))
    pq.write_table(offers().set_column(7, "reward", offers(seed=1)["reward"]), "logs.parquet")
    with pytest.raises(
        rlcore.ConfigError, match=r"trainer's code has changed\n.*logs has changed \(rewards or metrics\)"
    ):
        rlcore.train(config, resume=True)


def test_two_runs_cannot_share_a_folder():
    with RunFolder("run").locked(), pytest.raises(rlcore.ConfigError, match="Another run is using"):
        rlcore.train(offers_config(), QUICK, resume=True)


@pytest.mark.slow
def test_init_from_starts_at_the_earlier_policy():
    earlier = rlcore.train(offers_config(trainer="c51"), QUICK | {"run.steps": 100, "trainer.lr": 0.01})
    later = {"run.dir": "later", "run.init_from": earlier.dir, "trainer.lr": 1e-9}
    run = rlcore.train(offers_config(offers(50, seed=3), "c51"), QUICK | later)
    assert q_table(rlcore.load_policy(run.dir), offers())[0] == pytest.approx(
        q_table(rlcore.load_policy(earlier.dir), offers())[0], abs=1e-4
    )
    with pytest.raises(rlcore.ConfigError, match="another network"):
        rlcore.train(offers_config(), QUICK | later, overwrite=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    "saved", sorted((ROOT / "tests" / "saved").glob("v*/*/config.yaml")), ids=lambda path: "-".join(path.parts[-3:-1])
)
def test_runs_saved_by_every_release_still_open(saved):
    """Never regenerate these folders: they stand for users' own."""
    run = shutil.copytree(saved.parent.parent, "release") + "/" + saved.parent.name
    expected = json.loads(Path(run, "expected.json").read_text())
    found = q_table(rlcore.load_policy(run), pq.read_table("release/logs.parquet")[: len(expected)])
    assert found == [pytest.approx(row, abs=1e-4) for row in expected]
    assert rlcore.evaluate(run).episodes == RunFolder(run).read_evaluation().episodes


def test_a_released_policy_that_wraps_an_ensemble_keeps_its_pessimism():
    policy = rlcore.load_policy(ROOT / "tests" / "saved" / "v2" / "wrapped_policy", allow_code=True)
    rlcore.save_policy(policy, "again")
    expected = [
        [0.01081, 0.02082],
        [0.00125, 0.02927],
        [-0.0053, 0.03535],
    ]
    for each in (policy, rlcore.load_policy("again", allow_code=True)):
        assert each.q_values({"x": [-1.0, 0.0, 1.0]}).tolist() == [pytest.approx(row, abs=1e-4) for row in expected]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ensemble", "ensemble_c51", "ensemble_parametric"])
def test_a_released_ensemble_resumes_with_all_that_it_learned(name):
    """Its further steps follow today's training. Only for the unpenalised first member is that near its release's."""
    run = Path(shutil.copytree(ROOT / "tests" / "saved" / "v2", "release"), name)
    saved, trainer = (
        Checkpoints(run / "checkpoints").newest().part("trainer."),
        rlcore.Experiment(run / "config.yaml").trainer(),
    )
    trainer.load_state_dict(saved)
    loaded = trainer.state_dict()
    never_used = ("unprecedented", "ensembling.imitator.mean_weight")
    learned = [key for key in saved if key not in ("optimizer.structure", *never_used)]
    torch.testing.assert_close(
        {key: loaded[key] for key in learned}, {key: saved[key] for key in learned}, rtol=0, atol=0
    )

    assert resumed_steps(run / "config.yaml", ["run.steps=40", "run.evaluate=false"]) == list(range(21, 41))
    found, reached = (
        safetensors.torch.load(weights(run)),
        safetensors.torch.load_file(RESUMED / f"v2-{name}.safetensors"),
    )
    entry = "network.body.towers.entry"
    torch.testing.assert_close(found[entry][0], reached[entry][0], rtol=0, atol=0.01)


@pytest.mark.slow
@pytest.mark.parametrize(
    "reached", [each for each in sorted(RESUMED.iterdir()) if "ensemble" not in each.name], ids=lambda path: path.stem
)
@pytest.mark.parametrize("only_the_logs", [False, True])
def test_a_saved_run_resumes_to_the_weights_that_its_own_release_reaches(reached, only_the_logs):
    """Each file is what that release shipped after `--resume run.steps=40 run.evaluate=false`."""
    release, name = reached.stem.split("-")
    run = Path(shutil.copytree(ROOT / "tests" / "saved" / release, "release"), name)
    config = run / "config.yaml"
    if only_the_logs:  # as in a user's own config, which leaves nearly everything to the defaults
        config = run / "own.yaml"
        config.write_text(to_yaml({"data": read_yaml(run / "config.yaml")["data"], "run": {"dir": "."}}))
    assert resumed_steps(config, ["run.steps=40", "run.evaluate=false"]) == list(range(21, 41))
    found, expected = safetensors.torch.load(weights(run)), safetensors.torch.load_file(reached)
    if name == "dqn":
        # A softmax ignores the dueling imitator's state value, so its gradient is rounding alone, which Adam follows.
        for each in (found, expected):
            each["imitator.readout.bias"][-1] = each["imitator.readout.weight"][-1] = 0
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-5)


def test_a_tensorboard_that_is_watching_follows_a_resumed_run():
    run = rlcore.train(offers_config(), QUICK | {"run.log_every": 10, "run.validate_every": 10})
    watcher = plugin_event_accumulator.EventAccumulator(str(run.dir / "tensorboard"))
    assert [each.step for each in watcher.Reload().Tensors("train/loss")] == [10, 20]
    rlcore.train(run.dir / "config.yaml", {"run.steps": 40}, resume=True)
    assert [each.step for each in watcher.Reload().Tensors("train/loss")] == [10, 20, 30, 40]
