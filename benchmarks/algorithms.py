"""Eight algorithms over five seeds on logs of two Gymnasium tasks, beside d3rlpy's: python -m benchmarks.algorithms

Each task is one sweep in benchmarks/work/algorithms, whose sweep.html and TensorBoard curves show the online returns.
"""

import argparse
import logging
import statistics
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch

import rlcore
from benchmarks.control import TASKS, config_for, mean_return
from benchmarks.tools import WORK, ask_peer, kept, print_table, scratch
from rlcore.run.folder.curves import read_scalars
from rlcore.run.trials import SeedMean

_EXAMPLES = {"retrace.py": "RetraceTrainer", "cal_ql.py": "CalQLTrainer", "hl_gauss.py": "HLGaussTrainer"}
TRAINERS = ["dqn", "parametric_dqn", "c51", "qr_dqn", "iqn"]
TRAINERS += [f"{Path(__file__).parents[1] / 'examples' / file}:{name}" for file, name in _EXAMPLES.items()]
_LOGS_SEED, _BATCH_SIZE, _EPISODES, _POINTS, _TAG = 10, 128, 10, 4, "online/return"


def ours(name: str, seeds: list[int], steps: int, jobs: int) -> Iterator[list[str]]:
    task = TASKS[name]
    config = config_for(task, _LOGS_SEED)
    labels = pa.table({"id": range(task.actions), "name": [f"action {at}" for at in range(task.actions)]})
    config["data"] |= {
        "propensity": "propensity",
        "action_features": {"path": labels, "key": "id", "features": ["name"]},
    }
    config["network"] = {"type": "mlp"}
    config["run"] = {"dir": WORK / "algorithms" / f"{name}-{steps}", "steps": steps, "batch_size": _BATCH_SIZE}
    config["run"] |= {"validate_every": steps // _POINTS, "evaluate": False, "select": "last"}
    grid: dict[str, list] = {"trainer.type": TRAINERS, "run.seed": seeds}
    evaluators = {_TAG: partial(mean_return, task, episodes=_EPISODES)}
    for setting in rlcore.sweep(config, grid, evaluators=evaluators, jobs=jobs, resume=True).settings:
        speeds = [read_scalars(trial.dir / "tensorboard")["train/rows_per_second"] for trial in setting.finished]
        seconds = steps * _BATCH_SIZE / statistics.harmonic_mean([speed for own in speeds for _, speed in own])
        yield [name, setting.name.removeprefix("trainer.type="), str(setting.evaluators[_TAG]), f"{seconds:.0f}"]


def theirs(name: str, seeds: list[int], steps: int, folder: Path) -> Iterator[list[str]]:
    task, logs = TASKS[name], config_for(TASKS[name], _LOGS_SEED)["data"]["path"]
    arrays = {column: np.array(logs[column].to_pylist()) for column in logs.column_names}
    np.savez(folder / "logs.npz", allow_pickle=False, **arrays)
    settings = {"logs": str(folder / "logs.npz"), "environment": task.environment, "most_steps": task.most_steps}
    settings |= {"steps": steps, "batch": _BATCH_SIZE, "episodes": _EPISODES, "seeds": seeds}
    for algorithm in ("DQN", "DiscreteBCQ", "DiscreteCQL"):
        work = partial(ask_peer, "control", algorithm=algorithm, **settings)
        returns, seconds = zip(*kept(f"algorithms/{name}-{steps}-{algorithm}-{len(seeds)}", work), strict=True)
        yield [name, f"d3rlpy's {algorithm}", str(SeedMean.of(returns)), f"{statistics.mean(seconds):.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", default=["cartpole", "mountain_car"], choices=list(TASKS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2, 3, 4])
    parser.add_argument("--steps", type=int, default=4000)
    parser.add_argument("--jobs", type=int, default=1, help="how many trials to train at once")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    logging.disable(logging.WARNING)
    with scratch() as folder:

        def rows() -> Iterator[list[str]]:
            for name in arguments.tasks:
                yield from ours(name, arguments.seeds, arguments.steps, arguments.jobs)
                yield from theirs(name, arguments.seeds, arguments.steps, folder)

        print_table(["task", "algorithm", "online return", "seconds of steps"], rows())


if __name__ == "__main__":
    main()
