"""examples/, configs/ and the code in docs/ all run."""

import dataclasses
import doctest
import json
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import rlcore
import rlcore.run.fit.setup
from docs import reference
from rlcore.demo.run import write_demo
from tests import peers
from tests.helpers import ROOT, TRAINERS, fit, write_config

EXAMPLES = ROOT / "examples"


@pytest.fixture
def checkout():
    """What a reader has after `rlcore demo`, with fewer customers."""
    write_demo(Path("rlcore-demo"), customers=400)
    for folder in ("configs", "examples"):
        shutil.copytree(ROOT / folder, folder)


def run_example(monkeypatch, name, *arguments):
    monkeypatch.setattr(sys, "argv", [name, *arguments])
    runpy.run_path(str(EXAMPLES / name), run_name="__main__")


@pytest.mark.slow
@pytest.mark.parametrize("name", TRAINERS)
def test_configs(checkout, cli, name):
    assert cli("train", f"configs/{name}.yaml", "run.steps=10", "run.evaluate=false")[0] == 0
    assert rlcore.Config.load(f"runs/{name}/config.yaml").trainer.type == name


@pytest.mark.slow
def test_a_custom_head_and_network_work_with_every_command(cli, hasty_evaluator):
    types = {
        "trainer.type": f"{EXAMPLES / 'rem.py'}:REMTrainer",
        "network": {"type": f"{EXAMPLES / 'residual_network.py'}:Residual"},
    }
    config = write_config(**types, **{"trainer.caution": 0.5})
    assert cli("train", config)[0] == cli("train", config, "--resume", "run.steps=30")[0] == 0
    for command in (
        ["evaluate"],
        ["report"],
        ["predict", "logs.parquet", "--out", "out.csv"],
        ["export", "--out", "policy.onnx"],
    ):
        assert cli(command[0], "run", *command[1:], "--allow-code")[0] == 0

    state = {"x": 1.5, "plan": "plus", "allowed": ["a", "c"]}
    served = subprocess.run(
        [sys.executable, "-X", "importtime", EXAMPLES / "serve_onnx.py", "policy.onnx", json.dumps(state)],
        capture_output=True,
        text=True,
    )
    assert served.stdout.strip() == rlcore.load_policy("run", allow_code=True).act(state).action
    assert not re.search(r"\| +(torch|rlcore)\b", served.stderr)


@pytest.mark.slow
def test_observer(monkeypatch, capsys):
    run_example(monkeypatch, "observer.py", write_config(), "run.evaluate=true")
    out = capsys.readouterr().out
    assert "20 steps" in out and "step 20: the policy is worth" in out


def test_a_hand_written_loop_equals_train(monkeypatch):
    run_example(monkeypatch, "own_loop.py", write_config(), "run.dir=by_hand")
    assert (
        Path("by_hand/policy/weights.safetensors").read_bytes()
        == (rlcore.train("config.yaml").dir / "policy/weights.safetensors").read_bytes()
    )


@pytest.mark.slow
def test_known_worlds(monkeypatch, capsys):
    run_example(monkeypatch, "known_worlds.py", "taxi", "run.steps=10")
    assert "True values: logged -29.373" in capsys.readouterr().out


@pytest.mark.parametrize("zone", [None, UTC])
def test_events_are_credited_to_the_latest_earlier_decision(monkeypatch, zone):
    start = datetime(2026, 1, 1, tzinfo=zone)
    decisions = [("ann", 0), ("ann", 3), ("ann", 20), ("ann", 25), ("bo", 1), ("bo", 23), ("cy", 23.01)]
    events = [("ann", -1), ("ann", 1), ("ann", 3), ("ann", 4), ("ann", 10), ("ann", 11), ("ann", 26), ("bo", 29)]
    for name, rows in {"decisions": decisions, "events": [*events, ("di", 2)]}.items():
        columns = {"customer": [who for who, _ in rows], "time": [start + timedelta(day) for _, day in rows]}
        amounts = {"amount": [2.0**at for at in range(len(rows))]} if name == "events" else {}
        pq.write_table(pa.table(columns | amounts), f"{name}.parquet")
    arguments = ["decisions.parquet", "events.parquet", "7 days", "2026-01-31", "logs.parquet"]
    run_example(monkeypatch, "credit_events.py", *arguments)
    logs = pq.read_table("logs.parquet").to_pylist()
    rewards = sorted((row["customer"], (row["time"] - start).days, row["reward"]) for row in logs)
    assert rewards == [("ann", 0, 2 + 4), ("ann", 3, 8 + 16), ("ann", 20, 0), ("bo", 1, 0), ("bo", 23, 128)]


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))], ids=lambda path: path.name
)
def test_docs(page, checkout, cli, monkeypatch, hasty_evaluator):
    """Python blocks run, as do rlcore commands in `sh` blocks; a block that begins with `# name.ext` is that file."""
    resolve, names, text = rlcore.run.fit.setup.resolve, {}, page.read_text()

    def shortened(*arguments):
        resolved = resolve(*arguments)
        run = resolved.config.run.with_defaults(steps=10, max_steps=None, batch_size=32, validate_every=1000)
        return dataclasses.replace(resolved, config=resolved.config.replacing(run=run))

    monkeypatch.setattr(rlcore.run.fit.setup, "resolve", shortened)
    if "rlcore-demo/run" in text:
        rlcore.train("rlcore-demo/config.yaml")
    if page.name == "migrating.md":
        monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("minari").absolute()))
        peers.write_everything()
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```", text, re.S | re.M):
        if file := re.match(r"# (\w+\.(py|yaml))\n", code):
            Path(file[1]).write_text(code)
        if language == "python" and (peers.HAS_D3RLPY or "import d3rlpy" not in code):
            exec(code, names)
        for line in code.splitlines() if language == "sh" else []:
            if line.startswith("rlcore "):
                status, _, messages = cli(*shlex.split(line, comments=True)[1:])
                assert status == 0, messages
    for link in re.findall(r"\]\((?!https?:)([^)#]+)", text):
        assert (page.parent / link).exists(), link


def test_the_reference_is_in_step_with_the_code():
    """To mend: python -m docs.reference"""
    page = (ROOT / "docs" / "config.md").read_text()
    assert page == reference.config_page() and (ROOT / "docs" / "api.md").read_text() == reference.api_page()
    extending = (ROOT / "docs" / "extending.md").read_text()
    assert extending == reference.extending_page()
    assert set(re.findall(r"(?m)^\| \[(\w+\.py)\]", extending)) == {path.name for path in EXAMPLES.glob("*.py")}
    assert set(re.findall(r"keys: (\w+)", page)) == set(reference.SECTIONS)
    sections = [section for section, _ in reference.SECTIONS.values()]
    sections += [thing for _, thing in reference.public_things() if hasattr(thing, "model_fields")]
    assert [key for each in sections for key, field in each.model_fields.items() if not field.description] == []


def test_every_public_name_has_a_docstring_whose_examples_run():
    runner = doctest.DocTestRunner()
    for name, thing in reference.public_things():
        members = list(reference.members_of(thing)) if isinstance(thing, type) else []
        for title, each in [(name, thing), *members]:
            assert each.__doc__, title
            runner.run(
                doctest.DocTestParser().get_doctest(each.__doc__, {"rlcore": rlcore, "torch": torch}, title, "", 0)
            )
    assert runner.failures == 0 < runner.tries


def complaints():
    """A refund suits those who write of money, and a courier those who write of a delivery."""
    random = np.random.default_rng(0)
    topics = [
        ["charged twice", "bill is too high", "invoice is wrong"],
        ["parcel is late", "package never came", "box got lost"],
    ]
    topic, action = random.integers(2, size=(2, 1500))
    notes = [f"Order {random.integers(90)}: my {random.choice(topics[at])}!" for at in topic]
    return pa.table(
        {"note": notes, "action": np.array(["refund", "courier"])[action], "reward": random.normal(topic == action)}
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("feature", "model", "unseen"),
    [
        ("note_words", [], ["The INVOICE, again.", "Late parcel"]),
        ("note_embedding", ["Xenova/all-MiniLM-L6-v2"], ["you took too much payment", "the shipment has not arrived"]),
    ],
)
def test_text_becomes_features(monkeypatch, feature, model, unseen):
    from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError

    pq.write_table(complaints(), "logs.parquet")
    pq.write_table(pa.table({"note": [*unseen, None]}), "new.parquet")
    try:
        for name in ("logs", "new"):
            run_example(monkeypatch, "text_features.py", f"{name}.parquet", "note", f"{name}-out.parquet", *model)
    except (HfHubHTTPError, LocalEntryNotFoundError):
        pytest.skip("needs the Hugging Face Hub")
    data = {"path": "logs-out.parquet", "features": [feature], "action": "action", "reward": "reward"}
    policy = fit({"data": data}, {"run.steps": 100})
    assert policy.predict(pq.read_table("new-out.parquet"))["action"].to_pylist()[:2] == ["refund", "courier"]
