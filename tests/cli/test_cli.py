import json
import subprocess
import sys
from pathlib import Path

import pytest

import rlcore
from tests.helpers import RLCORE, write_config


def test_help_does_not_import_torch():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "rlcore", "--help"], capture_output=True, text=True
    )
    assert "sweep" in done.stdout and "typer" in done.stderr and "torch" not in done.stderr


@pytest.mark.slow
def test_json_is_all_that_is_printed(cli):
    config = write_config(**{"data.features": ["*"]})
    assert {"rows": 600, "episodes": 200, "transitions": 600, "actions": 3}.items() <= json.loads(
        cli("check", config, "--json")[1]
    ).items()
    _, out, err = cli("check", config)
    assert "Episodes" in out and "Warning" not in out and "Warning" in err
    assert cli("train", config)[0] == 0
    found = json.loads(cli("evaluate", "run", "--data", "logs.parquet", "--json")[1])
    assert (
        found["episodes"] == 200 and set(found["lift"]) == {"value", "low", "high"} and len(found["estimators"]) == 10
    )
    assert "sequential_dr" in cli("evaluate", "run")[1]


def test_mistakes_exit_2(cli):
    config = write_config()
    mistakes = [
        ("train", "absent.yaml"),
        ("train", config, "steps"),
        ("evaluate", "."),
        ("export", ".", "--out", "x.onnx"),
        ("train",),
    ]
    assert [cli(*each)[:2] for each in mistakes] == [(2, "")] * len(mistakes)


@pytest.mark.slow
def test_the_demo_runs_beside_a_users_own_trainers_package():
    Path("trainers").mkdir()
    Path("trainers/__init__.py").write_text("raise SystemExit('the wrong trainers')")
    done = subprocess.run(
        [*RLCORE, "demo", "--dir", "demo", "run.steps=500", "run.validate_every=500"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "Verdict: better" in done.stdout and "true value   90.18" in done.stdout
    names = {"config.yaml", "tensorboard", "checkpoints", "policy", "evaluation.json", "report.html"}
    assert names <= {path.name for path in Path("demo/run").iterdir()}


def test_every_public_name_exists():
    assert all(callable(getattr(rlcore, name)) for name in rlcore.__all__)
    assert rlcore.trainers.DQNTrainer is __import__("trainers").DQNTrainer
