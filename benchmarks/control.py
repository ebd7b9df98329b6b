"""Default DQN on logs of Gymnasium's control tasks, which have no noise: python -m benchmarks.control"""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
import pyarrow as pa

import rlcore
from benchmarks.tools import print_table, scratch

Choose = Callable[[np.ndarray], int]


@dataclass(frozen=True)
class Task:
    environment: str
    most_steps: int
    actions: int
    rule_of_thumb: Choose
    random_share: float
    episodes: int


TASKS = {
    "cartpole": Task("CartPole-v1", 200, 2, lambda state: 0, random_share=1.0, episodes=1350),
    "mountain_car": Task("MountainCar-v0", 200, 3, lambda state: 2 * int(state[1] > 0), random_share=0.3, episodes=300),
    "acrobot": Task("Acrobot-v1", 500, 3, lambda state: 2 * int(state[5] > 0), random_share=0.5, episodes=200),
}


def episode(task: Task, seed: int, choose: Choose) -> Iterator[dict[str, Any]]:
    environment = gymnasium.make(task.environment, max_episode_steps=task.most_steps)
    state, ended, timed_out = environment.reset(seed=seed)[0], False, False
    while not (ended or timed_out):
        row = {"state": state.tolist(), "action": choose(state)}
        state, reward, ended, timed_out, _ = environment.step(row["action"])
        yield row | {"reward": reward, "terminal": ended, "truncated": timed_out and not ended}


def logs_of(task: Task, seed: int) -> pa.Table:
    random = np.random.default_rng(seed)

    def explore(state: np.ndarray) -> int:
        is_random = random.random() < task.random_share
        return int(random.integers(task.actions)) if is_random else task.rule_of_thumb(state)

    def with_propensity(row: dict[str, Any]) -> dict[str, Any]:
        follows_the_rule = row["action"] == task.rule_of_thumb(np.array(row["state"]))
        return row | {"propensity": task.random_share / task.actions + (1 - task.random_share) * follows_the_rule}

    seeds = random.integers(2**31, size=task.episodes).tolist()
    return pa.Table.from_pylist([with_propensity(row) for each in seeds for row in episode(task, each, explore)])


def mean_return(task: Task, policy: rlcore.Policy, episodes: int = 30) -> float:
    def act(state: np.ndarray) -> int:
        return policy.act({"state": state.tolist()}).action

    return sum(row["reward"] for seed in range(episodes) for row in episode(task, seed, act)) / episodes


def config_for(task: Task, seed: int) -> dict[str, Any]:
    roles = {role: role for role in ("action", "reward", "terminal", "truncated")}
    return {"data": {"path": logs_of(task, seed), "features": ["state"], **roles}, "run": {"seed": seed}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", help="changes to the config, as key.path=value")
    parser.add_argument("--tasks", nargs="+", default=list(TASKS), choices=list(TASKS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[10, 11, 12])
    arguments = parser.parse_args()
    with scratch() as folder:

        def score(task: Task, seed: int) -> str:
            run = rlcore.train(config_for(task, seed), [*arguments.overrides, f"run.dir={folder}/run"], overwrite=True)
            return f"{mean_return(task, rlcore.load_policy(run.dir)):.1f}"

        rows = ([name, ", ".join(score(TASKS[name], seed) for seed in arguments.seeds)] for name in arguments.tasks)
        print_table(["task", "mean return of 30 episodes, by seed"], rows)


if __name__ == "__main__":
    main()
