"""Default DQN on 30,000 random CartPole transitions in ReAgent's format: python -m benchmarks.cartpole"""

import argparse
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium
import numpy as np
import pyarrow as pa

import rlcore
from benchmarks.tools import print_table, scratch

ACTIONS = ["0", "1"]


def episode(seed: int, choose: Callable[[dict[str, Any]], str]) -> Iterator[dict[str, Any]]:
    """A row for each of at most 200 steps, and a closing row if the pole fell."""
    env = gymnasium.make("CartPole-v1", max_episode_steps=200)
    state, fell, timed_out = env.reset(seed=seed)[0], False, False
    for step in itertools.count():
        features = {str(at): float(value) for at, value in enumerate(state)}
        row = {"mdp_id": str(seed), "sequence_number": step, "state_features": features, "action_probability": 0.5}
        if fell:
            yield row | {"action": None, "reward": 0.0, "possible_actions": []}
        if fell or timed_out:
            return
        action = choose(row | {"possible_actions": ACTIONS})
        state, reward, fell, timed_out, _ = env.step(int(action))
        yield row | {"action": action, "reward": reward, "possible_actions": ACTIONS}


def score(seed: int, overrides: dict[str, Any]) -> float:
    random, rows = np.random.default_rng(seed), list[dict[str, Any]]()
    transitions = 0
    while transitions < 30_000:
        more = list(episode(int(random.integers(2**31)), lambda _: str(random.choice(ACTIONS))))
        rows, transitions = rows + more, transitions + len(more) - 1
    data = {"path": pa.Table.from_pylist(rows), "format": "reagent", "episode_end": "truncated"}
    policy = rlcore.load_policy(rlcore.train({"data": data}, overrides | {"run.seed": seed}, overwrite=True).dir)
    return sum(row["reward"] for at in range(100) for row in episode(at, lambda row: policy.act(row).action)) / 100


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[10, 11, 12])
    seeds = parser.parse_args().seeds
    variants: dict[str, dict[str, Any]] = {
        "default": {},
        "extrapolation_weight: 0": {"trainer.extrapolation_weight": 0},
    }
    with scratch() as folder:
        rows = (
            [name, ", ".join(f"{score(seed, changes | {'run.dir': folder / 'run'}):.1f}" for seed in seeds)]
            for name, changes in variants.items()
        )
        print_table(["settings", "steps balanced of 200, by seed"], rows)


if __name__ == "__main__":
    main()
