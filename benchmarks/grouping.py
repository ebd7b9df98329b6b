"""The choices behind preparation, sampling and evaluation at scale: python -m benchmarks.grouping"""

import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from unittest.mock import patch

import torch

import rlcore
from benchmarks.scale import write_logs
from benchmarks.tools import clocked, print_table, scratch
from benchmarks.worlds import config_for, world
from rlcore.data import sorting
from rlcore.data.reading.logs import Logs
from rlcore.data.store import sampling
from rlcore.evaluation.sample.loading import load_sample
from rlcore.evaluation.sample.probabilities import network_probabilities
from rlcore.evaluation.verdict.evaluator import Evaluator

FITTING = {
    "networks": "rlcore.evaluation.nuisance.linear.Representation",
    "last layers": "rlcore.evaluation.nuisance.linear_fold.LinearFold.solve",
}


def sorts(folder: Path) -> Iterator[list[str]]:
    config = rlcore.Config.load(write_logs(folder / "sorted", 6_000_000)).data
    logs = Logs(config.path)
    # A size of 0 asks for one partition, which is then too large for memory and goes to DuckDB.
    for name, size in (("pyarrow, in hash partitions", 2 * logs.size(logs.names)), ("DuckDB", 0)):
        began, batches = (
            time.perf_counter(),
            (
                sorting.with_sort_keys(rows, config.episode, config.order)
                for rows in logs.batches(logs.types(logs.names))
            ),
        )
        sum(map(len, sorting.sort_rows(batches, size, config.memory_limit, folder)))
        yield [name, f"{time.perf_counter() - began:.1f}"]


def blocks() -> Iterator[list[str]]:
    """The demo's logs, with a window so small that they are drawn as a store of many gigabytes is."""
    truth = world("demo")
    config = config_for("demo", truth.logs(40_000, 0))
    for name, window in (("shuffled whole", sampling.WINDOW_BYTES), ("in 16 windows of blocks", 2**20)):
        found = []
        for seed in range(3):
            with patch.object(sampling, "WINDOW_BYTES", window):
                experiment = rlcore.Experiment(
                    rlcore.Config.load(config, {"network.type": "mlp", "run.steps": 2000, "run.seed": seed})
                )
                trainer = experiment.trainer()
                for batch in islice(experiment.batches(), 2000):
                    trainer.step(batch)
            found.append(truth.value(truth.table_of(experiment.policy(trainer))))
        yield [name, ", ".join(f"{value:.2f}" for value in found)]


def evaluation(folder: Path) -> str:
    experiment = rlcore.Experiment(
        rlcore.Config.load(
            write_logs(folder / "judged", 1_000_020),
            {"data.split": {"validation": 0, "test": 0}, "network.type": "mlp"},
        )
    )
    store, transitions, chooser = (
        experiment._setup.store,
        experiment._setup.transitions,
        experiment._setup.chooser(experiment.trainer()),
    )
    began = time.perf_counter()
    with torch.no_grad():
        for rows in torch.arange(len(store)).split(4096):
            chooser.network(transitions.states(rows)[0])
    one_pass, began = time.perf_counter() - began, time.perf_counter()
    with clocked(FITTING) as fitting:
        sample = load_sample(store, "train", transitions.discounting, len(store))
        assert sample
        pi = network_probabilities(chooser, transitions, sample.steps.rows)
        Evaluator(transitions, sample).evaluate(pi, baselines=False)
    rest = time.perf_counter() - began - sum(fitting.values())
    fits = ", ".join(f"fitting {name} {seconds:.1f} s" for name, seconds in fitting.items())
    return f"A million rows: one pass {one_pass:.2f} s, {fits}, all else {rest:.2f} s ({rest / one_pass:.1f} passes)."


def main() -> None:
    with scratch() as folder:
        print(evaluation(folder), end="\n\n")
        print_table(["sorting 6 million rows", "seconds"], sorts(folder))
        print_table(["sampling", "true value, by seed"], blocks())


if __name__ == "__main__":
    main()
