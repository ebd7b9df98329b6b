"""Real torchrun jobs on loopback."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch

import rlcore
from rlcore.run.folder.curves import read_scalars
from tests.helpers import ROOT, weights, write_config

# An odd batch, so that the workers' shares are unequal.
SETTINGS = {
    "run.steps": 60,
    "run.batch_size": 33,
    "run.checkpoint_every": 10,
    "trainer.accumulate": 2,
    "trainer.bcq_threshold": 0.1,
}
DIES = """
import os
from rlcore.trainers import DQNTrainer

class Dies(DQNTrainer):
    def compute_target(self, batch):
        if os.environ.get("RANK") == "1" and self.steps_done == 35:
            os.kill(os.getpid(), 9)
        return super().compute_target(batch)
"""


def launch(nodes, processes, config):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", f"--nnodes={nodes}", f"--nproc-per-node={processes}"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={port}", "--local-addr=127.0.0.1"]
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    jobs = [
        subprocess.Popen(
            [*torchrun, f"--node-rank={node}", "-m", "rlcore", "train", config],
            env=os.environ | loopback | {"RLCORE_CACHE": f"cache-{node}"},
            stdout=subprocess.PIPE,
            text=True,
        )
        for node in range(nodes)
    ]
    try:
        return "".join(job.communicate(timeout=240)[0] for job in jobs), [job.returncode for job in jobs]
    finally:
        for job in jobs:
            job.terminate()


def assert_equals_one_process(config):
    alone = rlcore.train(config, ["run.dir=alone"])
    torch.testing.assert_close(
        *(safetensors.torch.load(weights(run)) for run in ("run", alone.dir)), rtol=1e-3, atol=1e-4
    )


@pytest.mark.slow
@pytest.mark.parametrize(("nodes", "processes", "network"), [(1, 2, "ensemble"), (2, 1, "mlp")])
def test_workers_give_one_processs_result(nodes, processes, network):
    # Adam would blow the rounding in a pruned weight's gradient up into a whole step.
    optimizer = "sgd" if network == "ensemble" else "adam"
    Path("scores.py").write_text("def actions(policy):\n    return len(policy.actions)\n")
    settings = {"run.evaluate": True, "network.type": network, "trainer.optimizer": optimizer}
    example = "cal_ql.py:CalQLTrainer" if network == "ensemble" else "retrace.py:RetraceTrainer"
    settings |= {"trainer.type": str(ROOT / "examples" / example), "run.evaluators": {"online": "./scores.py:actions"}}
    config = write_config(**SETTINGS, **settings, **{"run.validate_every": 30})
    out, codes = launch(nodes, processes, config)
    assert codes == [0] * nodes and out.count("Verdict") == 1
    assert len(list(Path("run/tensorboard").iterdir())) == 1
    assert read_scalars(Path("run/tensorboard"))["online"] == [(30, 3), (60, 3)]
    assert len(list(Path().glob("cache-*/*/store.json"))) == nodes
    assert_equals_one_process(config)


@pytest.mark.slow
def test_a_dead_worker_fails_the_job_and_fewer_workers_resume_it():
    Path("dies.py").write_text(DIES)
    config, steps = write_config(**SETTINGS, **{"trainer.type": "./dies.py:Dies"}), []
    assert all(launch(2, 1, config)[1])
    rlcore.train(config, resume=True, observers=[lambda step, _: steps.append(step)])
    assert steps == list(range(31, 61))
    assert_equals_one_process(config)
