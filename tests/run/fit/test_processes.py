"""Folds, trials and the verdict's models in forked processes give what one process gives."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

import rlcore
from rlcore.run.fit.processes import helpers_for, side_by_side
from tests.helpers import QUICK_ENSEMBLE, experiment, offers, offers_config, weights
from trainers import DQNTrainer

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
JUDGED = QUICK_ENSEMBLE | {"run.evaluate": True, "run.validate_every": 20}


def test_tasks_run_elsewhere_and_their_errors_come_back():
    def refuse():
        raise rlcore.DataError("No.")

    with side_by_side([os.getpid, refuse], helpers=2) as (pid, refusal):
        assert pid() != os.getpid()
        with pytest.raises(rlcore.DataError, match="No."):
            refusal()
    with side_by_side([lambda: os.kill(os.getpid(), 9)], 2) as (killed,), pytest.raises(rlcore.Error, match="run.jobs"):
        killed()


def test_leaving_the_block_ends_the_work():
    with side_by_side([os.getpid, signal.pause], helpers=1) as (pid, _):
        helper = pid()
    assert not Path(f"/proc/{helper}").exists()


@pytest.mark.slow
def test_no_helper_outlives_a_parent_that_is_killed():
    code = """
import os, signal
from rlcore.run.fit.processes import side_by_side
with side_by_side([signal.pause], 1):
    os.kill(os.getpid(), 9)
"""
    # It returns only when every process that holds the pipe has ended.
    assert subprocess.run([sys.executable, "-c", code], stdout=subprocess.PIPE, timeout=120).returncode == -9


def test_how_many_helpers_there_are(monkeypatch):
    class Own(DQNTrainer):
        pass

    def helpers(overrides):
        return helpers_for(experiment(offers_config(), overrides)._setup)

    monkeypatch.setattr("rlcore.run.fit.processes.cores", lambda: 4)
    assert (helpers({}), helpers({"data.memory_limit": "300MiB"}), helpers({"run.jobs": 1})) == (4, 2, 0)
    assert (helpers({"trainer.type": Own}), helpers({"trainer.type": Own, "run.jobs": 3})) == (0, 3)


@pytest.mark.slow
@pytest.mark.usefixtures("hasty_evaluator")
@pytest.mark.parametrize("split", [{}, {"folds": 3}])
def test_a_run_is_the_same_on_any_number_of_processes(split, monkeypatch):
    monkeypatch.setattr("rlcore.run.fit.selection._ROWS_WORTH_A_PROCESS", 0)
    config = offers_config(offers(400), split=split, propensity=None, assume_unconfounded=True)
    one, two = (rlcore.train(config, JUDGED | {"run.jobs": jobs, "run.dir": str(jobs)}) for jobs in (1, 2))
    assert weights(one) == weights(two) and one.evaluation == two.evaluation and one.evaluation.lift


@pytest.mark.slow
@pytest.mark.usefixtures("hasty_evaluator")
def test_a_sweep_is_the_same_on_any_number_of_processes():
    grid = {key: [value] for key, value in JUDGED.items()} | {"trainer.lr": [0.001, 0.01, 1e30]}
    config = offers_config(pl.from_arrow(offers()))
    one, two = (rlcore.sweep(config, grid | {"run.jobs": [jobs], "run.dir": [str(jobs)]}) for jobs in (1, 2))
    assert [(trial.value, trial.error) for trial in one.trials] == [(trial.value, trial.error) for trial in two.trials]
    assert "diverged" in two.trials[2].error and one.evaluation == two.evaluation
