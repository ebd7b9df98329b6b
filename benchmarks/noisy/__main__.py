"""The share of the gap from the logged policy to the best that each learner closes: python -m benchmarks.noisy

Each result is kept in benchmarks/work/noisy, so an interrupted run goes on, and several can share the work.
"""

import argparse
import logging
import statistics
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

import torch

import rlcore
from benchmarks.noisy import classification, development, families, rivals, unseen
from benchmarks.noisy.problem import Problem
from benchmarks.tools import kept, print_table, scratch

GROUPS: dict[str, Mapping[str, Problem]] = {
    "development": development.PROBLEMS,
    "families": families.PROBLEMS,
    "classification": classification.DEVELOPMENT,
    "unseen": unseen.PROBLEMS,
    "unseen_classification": classification.UNSEEN,
}
RIVALS = {"lightgbm": rivals.boosted_trees, "ridge": rivals.ridge_regression}
USUAL_LEARNERS = ["default", *RIVALS, "one_action"]
LEARNERS = [*USUAL_LEARNERS, "parametric_dqn", "c51", "qr_dqn", "plain", "cql"]


def score(problem: Problem, learner: str, seed: int, folder: Path) -> float:
    if learner == "one_action":
        return problem.best_single_action()
    logs = problem.logs(seed)
    if learner in RIVALS:
        return RIVALS[learner](problem, logs)
    if learner == "cql":
        return rivals.conservative_q_learning(problem, logs, folder)
    natural = "dqn" if problem.catalogue() is None else "parametric_dqn"
    config = problem.config(logs, natural if learner in ("default", "plain") else learner)
    settings = {"run.seed": seed, "run.dir": folder / "run", "trainer.plain": learner == "plain"}
    settings["run.evaluate"] = False  # the truth is known
    return problem.score_policy(rlcore.train(config, settings, overwrite=True).policy)


def kept_score(name: str, problem: Problem, learner: str, seed: int, folder: Path) -> float:
    def work() -> dict[str, float]:
        began = time.perf_counter()
        return {"score": score(problem, learner, seed, folder), "seconds": time.perf_counter() - began}

    return kept(f"noisy/{learner}-{name}-{seed}", work)["score"]


def rows(problems: Mapping[str, Problem], learners: list[str], seeds: list[int], folder: Path) -> Iterator[list[str]]:
    """The last cell is the first learner's lead over the best rival, in points."""
    table = []
    for name, problem in problems.items():
        means = {
            learner: statistics.mean(kept_score(name, problem, learner, seed, folder) for seed in seeds)
            for learner in learners
        }
        best = max((means[learner] for learner in learners if learner in RIVALS), default=0)
        table.append([*means.values(), means[learners[0]] - best])
        yield [f"`{name}`", *_cells(table[-1])]
    yield ["**mean**", *_cells(list(map(statistics.mean, zip(*table, strict=True))))]


def _cells(shares: list[float]) -> list[str]:
    return [*(f"{share:.0%}" for share in shares[:-1]), f"{100 * shares[-1]:+.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--groups", nargs="+", default=[*GROUPS, "drawn"], choices=[*GROUPS, "drawn"])
    parser.add_argument("--learners", nargs="+", default=USUAL_LEARNERS, choices=LEARNERS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[10, 11, 12])
    parser.add_argument("--draws", type=int, nargs=2, default=[900, 918], help="the range of the drawn problems' seeds")
    arguments = parser.parse_args()
    drawn = {seed: families.at_random(seed) for seed in range(*arguments.draws)}
    groups = GROUPS | {"drawn": {f"{type(problem).__name__}_{seed}": problem for seed, problem in drawn.items()}}
    torch.set_num_threads(1)
    logging.disable(logging.WARNING)
    with scratch() as folder:
        for group in arguments.groups:
            header = [group, *arguments.learners, "lead"]
            print_table(header, rows(groups[group], arguments.learners, arguments.seeds, folder))


if __name__ == "__main__":
    main()
