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
from scipy.ndimage import median_filter

import rlcore
from benchmarks.noisy.drawn import Drawn
from benchmarks.tools import kept, print_table, scratch

TRAINERS = ["dqn", "parametric_dqn", "c51", "qr_dqn", "iqn"]
# Of the loss, as a median of five steps, over its level at the start. Heavy tails or growing values alone can give 3.
MOST_RISE = 5.0
MOST_EXCESS = 0.25  # of a value beyond the returns that the rewards could add up to, as a share of their range


def watch(seed: int, folder: Path) -> dict[str, Any]:
    trainer = TRAINERS[seed % len(TRAINERS)]
    problem = Drawn.at_random(seed, has_catalogue=trainer == "parametric_dqn")
    logs, steps = problem.logs(seed), list[Any]()
    settings = {"run.seed": seed, "run.dir": folder / "run", "run.evaluate": False, "run.select": "last"}
    run = rlcore.train(
        problem.config(logs, trainer), settings, overwrite=True, observers=[lambda _, metrics: steps.append(metrics)]
    )
    losses = median_filter([each["train/loss"] for each in steps], 5)
    q_values = run.policy.q_values(problem.fresh_states)
    # Pessimism may put an action's value as low as it likes, so only each state's best is held to the range.
    extremes = np.quantile(q_values.max(1), [0.01, 0.99])
    values = np.append(extremes, [each["q_values/best_action"] for each in steps if "q_values/target" in each])
    rewards = logs["reward"].to_numpy()
    low, high = (bound / (1 - problem.gamma) for bound in (min(rewards.min(), 0), max(rewards.max(), 0)))
    return {
        "trainer": trainer,
        "rows": len(logs),
        "rise": float(losses.max() / np.median(losses[:20])),
        "excess": float(max(values.max() - high, low - values.min(), 0) / (high - low)),
        "warned": any(word in each for each in run.warnings for word in ("spiked", "run away")),
        "score": problem.score(q_values.argmax(1)),
    }


def has_failed(run: dict[str, Any]) -> bool:
    return run["rise"] > MOST_RISE or run["excess"] > MOST_EXCESS or run["warned"]


def summary(trainer: str, runs: list[dict[str, Any]]) -> list[object]:
    own = [each for each in runs if each["trainer"] == trainer]
    rise, excess = (max(each[key] for each in own) for key in ("rise", "excess"))
    score = np.median([each["score"] for each in own])
    return [f"`{trainer}`", len(own), sum(map(has_failed, own)), f"{rise:.1f}", f"{excess:.0%}", f"{score:.0%}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=100, help="the first problem's seed")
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
