"""Default runs on problems drawn at random, watched for spikes and runaway values: python -m benchmarks.census

The measures are the benchmark's own, and stricter than the run's warnings. It exits with 1 if any run fails them.
"""

import argparse
import logging
import sys
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.ndimage import minimum_filter

import rlcore
from benchmarks.noisy.drawn import Drawn
from benchmarks.tools import kept, print_table, scratch

TRAINERS = ["dqn", "parametric_dqn", "c51", "qr_dqn", "iqn"]
MOST_RISE = 5.0  # of the loss in five steps running, which outlying rewards do not give, over its median before
MOST_EXCESS = 1.0  # of the first states' mean value over the true optimum, in standard deviations of the logged returns


def watch(seed: int, folder: Path) -> dict[str, Any]:
    trainer = TRAINERS[seed % len(TRAINERS)]
    problem = Drawn.at_random(seed, has_catalogue=trainer == "parametric_dqn")
    logs, steps = problem.logs(seed), list[Any]()
    settings = {"run.seed": seed, "run.dir": folder / "run", "run.evaluate": False, "run.select": "last"}
    run = rlcore.train(
        problem.config(logs, trainer), settings, overwrite=True, observers=[lambda _, metrics: steps.append(metrics)]
    )
    losses = np.array([each["train/loss"] for each in steps])
    before = [np.median(losses[max(0, at - 100) : at]) for at in range(1, len(losses))]
    q_values = run.policy.q_values(problem.fresh_states)
    promised = q_values[:: problem.levels].max(1).mean()  # every episode begins at level 0
    discounted = logs["reward"].to_numpy() * problem.gamma ** logs["step"].to_numpy()
    returns = np.bincount(logs["episode"], discounted)
    return {
        "trainer": trainer,
        "rows": len(logs),
        "rise": float((minimum_filter(losses, 5)[1:] / before).max()),
        "excess": float((promised - problem.best_value) / returns.std()),
        "warned": any(word in each for each in run.warnings for word in ("spiked", "run away")),
        "score": problem.score(q_values.argmax(1)),
    }


def has_failed(run: dict[str, Any]) -> bool:
    return run["rise"] > MOST_RISE or run["excess"] > MOST_EXCESS or run["warned"]


def summary(trainer: str, runs: list[dict[str, Any]]) -> list[object]:
    own = [each for each in runs if each["trainer"] == trainer]
    rise, excess = (max(each[key] for each in own) for key in ("rise", "excess"))
    score = np.median([each["score"] for each in own])
    return [f"`{trainer}`", len(own), sum(map(has_failed, own)), f"{rise:.1f}", f"{excess:.2f}", f"{score:.0%}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=200, help="the first problem's seed")
    parser.add_argument("--runs", type=int, default=100)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    logging.getLogger("rlcore").setLevel(logging.ERROR)
    seeds = range(arguments.first, arguments.first + arguments.runs)
    with scratch() as folder:
        runs = {seed: kept(f"census/{seed}", partial(watch, seed, folder)) for seed in seeds}
    header = ["trainer", "runs", "failed", "largest rise of the loss", "largest excess of a value", "median gap closed"]
    trainers = dict.fromkeys(each["trainer"] for each in runs.values())
    print_table(header, (summary(trainer, list(runs.values())) for trainer in trainers))
    failed = {seed: run for seed, run in runs.items() if has_failed(run)}
    for seed, run in failed.items():
        print(f"Seed {seed} failed: {run}")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
