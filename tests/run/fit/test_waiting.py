"""Work is done once, and on no more threads than it can keep busy."""

import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import pyarrow.parquet as pq
import pytest
import torch
from threadpoolctl import threadpool_info

import rlcore
from rlcore.data.prepare.pipeline import prepare
from rlcore.data.store import cache
from rlcore.inspection.summary import _Tally
from rlcore.networks.ensemble.batched_mlp import BatchedMLP
from rlcore.run.fit.threads import threads
from tests.helpers import QUICK, QUICK_ENSEMBLE, experiment, fit, offers, offers_config, write_config

WIDE = {"run.batch_size": 512, "network.hidden": [1024, 1024]}  # five threads' worth


def counted(owner, name):
    return patch.object(owner, name, autospec=True, side_effect=getattr(owner, name))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "ambient", "quota", "expected"),
    [({}, 4, 4, 1), ({"trainer.plain": True}, 4, 4, 1), (WIDE, 3, 4, 3), (WIDE, 4, 2, 2)],
)
def test_threads_suit_the_network_and_the_quota(monkeypatch, settings, ambient, quota, expected):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", str(quota))  # joblib takes the least of this and the container's
    monkeypatch.setattr("os.cpu_count", lambda: 8)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(8), raising=False)
    seen = set()

    def note(step, metrics):
        blas = [each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"]
        seen.update([torch.get_num_threads(), *blas])

    with threads(ambient):
        rlcore.train(offers_config(), {"run.steps": 1, "run.evaluate": False} | settings, observers=[note])
        assert torch.get_num_threads() == ambient
    assert seen == {expected}


@pytest.mark.parametrize("data", [{}, {"history": 2}], ids=str)
@pytest.mark.parametrize("trainer", ["dqn", "parametric_dqn"])
def test_a_policy_reads_its_own_logs_from_the_store_that_trained_it(trainer, data):
    setup = experiment(offers_config(trainer=trainer, cache_dir="cache", **data))._setup
    codec, items, digests = setup.store.codec, setup.store.actions.catalogue, setup.store.description.digests
    items = None if items is None else items.copy()
    assert prepare(setup.data, codec, items=items).folder == setup.store.folder
    if items is not None:
        assert prepare(setup.data, codec, items=items + 1).folder != setup.store.folder
    shutil.rmtree("cache")
    assert prepare(setup.data, codec, items=items).description.digests == digests


@pytest.mark.slow
def test_train_and_evaluate_prepare_and_summarise_once():
    pq.write_table(offers(), "logs.parquet")
    with counted(_Tally, "__init__") as summaries:
        run = rlcore.train(offers_config("logs.parquet", cache_dir="cache"), QUICK | {"run.evaluate": True})
    assert summaries.call_count == 1
    assert rlcore.evaluate(run).to_dict() == run.evaluation.to_dict()
    assert len(cache.entries(Path("cache"))) == 1


def test_a_store_of_other_logs_is_not_taken_for_the_policys_own():
    codec = experiment(offers_config())._setup.store.codec
    other = experiment(offers_config(offers(seed=1)))._setup
    assert prepare(other.data, codec).codec.model_dump() == codec.model_dump() != other.store.codec.model_dump()


def test_a_decision_runs_the_towers_once():
    policy = fit(offers_config(), QUICK_ENSEMBLE | {"trainer.type": "qr_dqn"})
    with counted(BatchedMLP, "forward") as passes:
        policy.predict(offers(5))
    assert passes.call_count == 1


@pytest.mark.slow
def test_training_does_not_import_torchs_compiler():
    code = f"import sys, rlcore; rlcore.train({write_config()!r}); print('torch._dynamo' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "False\n"
