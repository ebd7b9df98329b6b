"""`rlcore train` on the sepsis logs by phase, and the latency of one decision: python -m benchmarks.phases"""

import statistics
import subprocess
import sys
import time
from typing import Any

import numpy as np
import onnxruntime
import pyarrow.parquet as pq

import rlcore
from benchmarks.speed import CASES, config_of, random_logs, timed
from benchmarks.tools import clocked, print_table, scratch
from benchmarks.worlds import EPISODES, config_for, world

PHASES = {
    "preparing the logs": "rlcore.run.fit.setup.prepare",
    "training steps": "rlcore.training.trainer.Trainer.step",
    "validation": "rlcore.run.fit.fitting._Validation.validate",
    "checkpoints": "rlcore.run.folder.recording.FolderRecorder.keep",
    "the verdict": "rlcore.run.evaluate.evaluating.judge_model",
    "the report": "rlcore.run.evaluate.evaluating.write_report",
}


def phases(config: dict[str, Any]) -> None:
    began = time.perf_counter()
    subprocess.run([sys.executable, "-c", "import rlcore; rlcore.train"], check=True)
    imports = time.perf_counter() - began
    with clocked(PHASES) as seconds:
        run = rlcore.train(config)
    total = time.perf_counter() - began
    rest = total - imports - sum(seconds.values())
    rows = [("imports", imports), *seconds.items(), ("sampling and the rest", rest), ("in all", total)]
    print_table(["phase", "seconds"], [(name, f"{each:.1f}") for name, each in rows])
    truth = world("sepsis")
    print(f"{run.evaluation}\nTrue value: {truth.value(truth.table_of(rlcore.load_policy(run.dir))):.4f}\n")


def latency(config: dict[str, Any], network: str, out: str) -> list[str]:
    """The weights do not matter."""
    experiment = rlcore.Experiment(config | {"network": {"type": network}, "trainer": {}})
    policy = experiment.policy(experiment.trainer())
    state = config["data"]["path"].select(policy.columns)[:1].to_pylist()[0]
    rlcore.export_onnx(policy, out)
    session = onnxruntime.InferenceSession(out)
    feed = {
        name: np.array([value], object if isinstance(value, str) else np.float32)
        for name, value in state.items()
        if name != "allowed"
    }
    feed["allowed"] = np.ones((1, len(policy.actions)), bool)
    calls = (lambda: policy.act(state), lambda: session.run(None, feed))
    return [f"{1000 * statistics.median(timed(call, 200) for _ in range(15)):.3f}" for call in calls]


def main() -> None:
    with scratch() as folder:
        pq.write_table(world("sepsis").logs(EPISODES["sepsis"], seed=0), folder / "sepsis.parquet")
        phases(config_for("sepsis", folder / "sepsis.parquet") | {"run": {"dir": folder / "run"}})
        states = {
            "5 mixed features": config_for("demo", world("demo").logs(2000, 0)),
            "32 numbers": config_of(CASES[0], random_logs()),
        }
        rows = [
            [name, network, *latency(config, network, str(folder / "policy.onnx"))]
            for name, config in states.items()
            for network in ("ensemble", "mlp")
        ]
        print_table(["state", "network", "policy.act, ms", "onnxruntime, ms"], rows)


if __name__ == "__main__":
    main()
