"""How long a user waits for a verdict, on one thread and by default: python -m benchmarks.waiting

It needs the machine to itself. Each pair is timed side by side in every round, from an empty cache.
"""

import argparse
import json
import logging
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pyarrow.parquet as pq
import torch

import rlcore
from benchmarks.noisy.development import Coupons, WeeklyMessages
from benchmarks.noisy.problem import Problem
from benchmarks.noisy.rivals import fitting_alone
from benchmarks.tools import RELEASES, print_table, scratch, source_of

Work = Callable[[], object]
_SEED = 10
# It runs under any release. Nothing that it imports on first use is timed.
_TIMED = """
import sys, time, rlcore
from rlcore.cli import main
rlcore.train(sys.argv[1], ["run.steps=10"], overwrite=True)
began = time.perf_counter()
try:
    main(sys.argv[2:])
finally:
    print(time.perf_counter() - began)
"""


def seconds(work: Work) -> float:
    with scratch():
        began = time.perf_counter()
        work()
        return time.perf_counter() - began


def compared(name: str, ours: Work, theirs: Work, rounds: int) -> list[str]:
    return _row(name, [(seconds(ours), seconds(theirs)) for _ in range(rounds)])


def _row(name: str, times: list[tuple[float, float]]) -> list[str]:
    medians = [f"{statistics.median(side):.1f}" for side in zip(*times, strict=True)]
    return [name, *medians, ", ".join(f"{first / second:.2f}" for first, second in times)]


def config_file(problem: Problem, folder: Path) -> Path:
    file = folder / f"{type(problem).__name__}-{problem.episodes}.yaml"
    pq.write_table(problem.logs(_SEED), file.with_suffix(".parquet"))
    config = problem.config(str(file.with_suffix(".parquet")), "dqn") | {"run": {"dir": str(folder / "run")}}
    file.write_text(json.dumps(config))
    return file


def training(problem: Problem, folder: Path) -> Work:
    return partial(rlcore.train, config_file(problem, folder), overwrite=True)


def in_a_process(code: str, **environment: str) -> None:
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("OMP_")}
    subprocess.run([sys.executable, "-c", code], env=inherited | environment, capture_output=True, check=True)


@contextmanager
def every_core_busy() -> Iterator[None]:
    burners = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(os.cpu_count() or 1)]
    try:
        yield
    finally:
        for each in burners:
            each.kill()


def against_lightgbm(folder: Path, rounds: int) -> Iterator[list[str]]:
    for problem in (WeeklyMessages(2_530), WeeklyMessages(12_650)):
        logs = problem.logs(_SEED)
        name = f"{len(logs):,} sequential rows, against LightGBM"
        yield compared(name, training(problem, folder), fitting_alone(problem, logs), rounds)


def on_busy_cores(folder: Path, rounds: int) -> Iterator[list[str]]:
    code = f"import rlcore; rlcore.train({str(config_file(Coupons(5_000), folder))!r}, overwrite=True)"
    default, single = partial(in_a_process, code), partial(in_a_process, code, OMP_NUM_THREADS="1")
    with every_core_busy():
        yield compared("default threads on busy cores, against one", default, single, rounds)


def against_the_last_release(folder: Path, rounds: int) -> Iterator[list[str]]:
    warm_up = config_file(Coupons(500), folder)

    def timed(source: Path, command: list[object]) -> float:
        environment = {name: value for name, value in os.environ.items() if not name.startswith("OMP_")}
        with scratch() as empty:  # where the demo goes
            environment |= {"PYTHONPATH": str(source.resolve()), "RLCORE_CACHE": str(empty / "cache")}
            arguments = [sys.executable, "-c", _TIMED, str(warm_up), *map(str, command)]
            done = subprocess.run(arguments, env=environment, cwd=empty, capture_output=True, check=True)
        return float(done.stdout.splitlines()[-1])

    def training(problem: Problem, *overrides: str) -> list[object]:
        return ["train", config_file(problem, folder), "--overwrite", *overrides]

    commands: dict[str, list[object]] = {
        "600 rows": training(Coupons(600)),
        "5,000 rows, with five folds": training(Coupons(5_000), "data.split.folds=5"),
        "48,000 sequential rows": training(WeeklyMessages(2_530)),
        "the demo": ["demo"],
    }
    ours, theirs = Path(__file__).parents[1], source_of(RELEASES["last release"])
    for name, command in commands.items():
        times = [(timed(ours, command), timed(theirs, command)) for _ in range(rounds)]
        yield _row(f"{name}, against the last release", times)


CASES = {"release": against_the_last_release, "lightgbm": against_lightgbm, "busy": on_busy_cores}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", default=list(CASES), choices=list(CASES))
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    logging.disable(logging.WARNING)
    with scratch() as folder:
        training(Coupons(500), folder)()  # neither side's imports are timed
        rows = (row for name in arguments.cases for row in CASES[name](folder, arguments.rounds))
        print_table(["work", "seconds", "against", "ratio in each round"], rows)


if __name__ == "__main__":
    main()
