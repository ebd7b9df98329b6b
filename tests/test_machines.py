"""Machines that the tests do not run on: GPUs, Windows, old Pythons, and those without a compiler."""

import io
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from itertools import islice
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch

import rlcore
from rlcore.cli import main
from rlcore.data.prepare.pipeline import prepare
from rlcore.training import workers
from rlcore.training.randomness import seeded_by_step
from tests.helpers import (
    QUICK,
    QUICK_ENSEMBLE,
    ROOT,
    TRAINERS,
    experiment,
    offers,
    offers_config,
    weights,
    write_config,
)


@pytest.mark.parametrize("kind", [*TRAINERS, "iqn"])
@pytest.mark.parametrize("network", [{"type": "mlp", "dueling": True}, {"type": "ensemble"}])
def test_a_step_stays_on_its_device_and_never_waits_for_it(kind, network):
    """Meta tensors hold no values, so reading one fails, and so does mixing one with the CPU's."""
    settings = {"network": network, "trainer.cql_weight": 0.1, "trainer.bcq_threshold": 0.1, "run.steps": 1000}
    prepared = experiment(offers_config(trainer=kind), settings)
    on_cpu, meta = prepared.trainer(), torch.device("meta")
    trainer = type(on_cpu)(on_cpu.config, replace(on_cpu.task, device=meta))
    metrics = trainer.step(next(prepared.batches()).to(meta))
    assert all(each.is_meta for each in [*metrics.values(), *trainer.modules.state_dict().values()])


class WithoutFloat64(torch.Tensor):
    """As on MPS. Whatever is computed from one is one too, until `cpu` brings it to the host."""

    @classmethod
    def __torch_function__(cls, function, types, arguments=(), named=None):
        result = super().__torch_function__(function, types, arguments, named)
        if function is torch.Tensor.cpu:
            return result.as_subclass(torch.Tensor)
        assert not (isinstance(result, torch.Tensor) and result.dtype == torch.float64), function
        return result


@pytest.mark.parametrize("kind", ["dqn", "parametric_dqn", "c51"])
def test_training_makes_no_float64_on_its_device(kind):
    prepared = experiment(offers_config(trainer=kind), {"network.type": "ensemble", "run.steps": 20})
    trainer = prepared.trainer()
    for name, buffer in list(trainer.network.named_buffers(recurse=False)):
        setattr(trainer.network, name, buffer.as_subclass(WithoutFloat64))
    for batch in islice(prepared.batches(), 20):
        trainer.step(batch)
    assert trainer.network.evidence != 0  # so the shares were refitted
    with pytest.raises(AssertionError):
        trainer.network.shares.double()


def test_the_ensemble_says_that_it_is_not_compiled(monkeypatch, caplog):
    monkeypatch.setattr(torch, "compile", mock.Mock())
    rlcore.train(offers_config(), QUICK_ENSEMBLE | {"run.compile": True})
    assert "run.compile is ignored" in caplog.text and not torch.compile.called


def test_the_runs_own_gpu_is_seeded():
    generators = mock.Mock(), mock.Mock()
    with mock.patch.object(torch.cuda, "default_generators", generators), seeded_by_step(0, 1, torch.device("cuda:1")):
        assert [each.manual_seed.called for each in generators] == [False, True]
    generators[1].set_state.assert_called_once_with(generators[1].get_state())


def test_a_gpu_that_cannot_run_is_passed_over_or_named(monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", mock.Mock(side_effect=RuntimeError("no kernel image is available")))
    assert workers.choose_device("auto").type == "cpu" and "no kernel image" in caplog.text
    monkeypatch.setenv("LOCAL_RANK", "1")
    for name, advice in (("auto", "no more workers"), ("cuda:0", "cannot share")):
        with pytest.raises(rlcore.ConfigError, match=advice):
            workers.choose_device(name)


def test_a_gpu_trains_with_deterministic_algorithms(monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    with workers.deterministic(torch.device("cuda:0")):
        assert torch.are_deterministic_algorithms_enabled()
    assert not torch.are_deterministic_algorithms_enabled()


def test_compiling_without_a_compiler_is_refused_before_anything_is_overwritten(monkeypatch):
    before = weights(rlcore.train(offers_config(), QUICK))
    monkeypatch.setattr(torch, "compile", lambda _: mock.Mock(side_effect=RuntimeError("InvalidCxxCompiler")))
    with pytest.raises(rlcore.ConfigError, match="run.compile.*InvalidCxxCompiler"):
        rlcore.train(offers_config(), QUICK | {"run.compile": True}, overwrite=True)
    assert weights("run") == before


def test_redirected_output_is_utf_8(monkeypatch):
    logs = offers().drop_columns("action").append_column("action", [np.array(["zniżka", "b"] * 300)])
    config, redirected = write_config(logs=logs, **{"data.allowed_actions": None}), io.BytesIO()
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(redirected, "cp1252", write_through=True))
    with pytest.raises(SystemExit, match="0"):
        main(["check", config])
    assert "zniżka" in redirected.getvalue().decode()


def test_exporting_turns_telemetry_off_unless_the_user_chose(monkeypatch):
    policy = rlcore.train(offers_config(), QUICK).policy
    for chosen, expected in (({}, "1"), ({"ORT_DISABLE_TELEMETRY": "0"}, "0")):
        monkeypatch.setattr(os, "environ", dict(chosen))
        with mock.patch("rlcore.policy.export.model.build_model", side_effect=InterruptedError), pytest.raises(OSError):
            rlcore.export_onnx(policy, "policy.onnx")
        assert os.environ["ORT_DISABLE_TELEMETRY"] == expected


def test_the_run_script_asks_for_a_new_python_and_survives_a_missing_torch():
    """Both Pythons are scripts. The new one's pip has no build of the tested torch."""
    for name in ("run", "pyproject.toml"):
        shutil.copy(ROOT / name, name)
    pip = '#!/bin/sh\\necho "pip $*"; case "$*" in *torch==*) exit 1;; esac\\n'
    venv = f'mkdir -p .venv/bin; cp "$0" .venv/bin/python; printf \'{pip}\' > .venv/bin/pip; cp "$0" .venv/bin/rlcore'
    Path("old").write_text("#!/bin/sh\nexit 1\n")
    Path("new").write_text(f'#!/bin/sh\n[ "$2" = venv ] || exit 0\n{venv}; chmod +x .venv/bin/pip\n')

    def run(python):
        Path(python).chmod(0o755)
        return subprocess.run(["./run", "demo"], env=os.environ | {"PYTHON": f"./{python}"}, capture_output=True)

    assert b"needs Python 3.11" in run("old").stderr and not Path(".venv").exists()
    shutil.copytree(ROOT / "configs", ".venv")
    assert b"not a virtual environment" in run("new").stderr
    Path(".venv/pyvenv.cfg").touch()
    done = run("new")
    assert done.returncode == 0 and b"another release" in done.stderr and b"--editable" in done.stderr


@pytest.mark.slow
@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="needs Linux's list of mapped files")
@pytest.mark.parametrize("keep_rows", [False, True])
def test_no_mapped_file_is_removed_or_moved_as_windows_forbids(monkeypatch, keep_rows):
    def as_on_windows(function):
        def call(path, *arguments, dir_fd=None, **named):
            place = Path(f"/proc/self/fd/{dir_fd}" if dir_fd else "", path).resolve()
            assert str(place) not in Path("/proc/self/maps").read_text(), place
            return function(path, *arguments, **named, **({"dir_fd": dir_fd} if dir_fd else {}))

        return call

    for name in ("unlink", "rename", "replace"):
        monkeypatch.setattr(os, name, as_on_windows(getattr(os, name)))
    logs = offers()
    logs = logs.drop_columns("reward").append_column("reward", [np.where(np.arange(600) == 7, np.nan, 1)])
    config = offers_config(logs, on_bad_rows="drop", cache_dir="cache")
    assert len(prepare(rlcore.Config.load(config).data, keep_rows=keep_rows)) == 597
    if not keep_rows:
        rlcore.train(config, QUICK)
        rlcore.train(config, QUICK | {"run.steps": 100, "run.checkpoint_every": 20}, resume=True)
