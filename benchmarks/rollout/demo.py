"""Whether caps hold in the demo's world: python -m benchmarks.rollout.demo

It is a hard case, because a good policy keeps its customers about twice as long as the logs did.
"""

import argparse
import logging
from dataclasses import replace
from functools import partial

import numpy as np
import torch

import rlcore
from benchmarks.tools import kept, print_table, scratch
from benchmarks.worlds import config_for
from rlcore.demo.retention import retention_world, with_idle_columns, with_noise
from rlcore.demo.world import Table, World

CAPS = {"discount": 0.05, "tutorial": 0.15, "support_call": 0.05}
_CUSTOMERS, _DRAWS = 22_000, 10  # about 200,000 rows; draws of the idle columns


def true_share(world: World, policy: Table, action: str, horizon: int | None) -> float:
    def expected(counted: np.ndarray) -> float:
        reward = np.broadcast_to(counted[:, None], world.reward.shape)
        return replace(world, reward=reward, gamma=1.0).value(policy, horizon)

    is_it = np.array(world.actions) == action
    return expected(is_it) / expected(np.ones_like(is_it))


def trial(seed: int) -> dict[str, list[float]]:
    world, random, found = retention_world(), np.random.default_rng(seed), {}
    config = config_for("demo", with_noise(world.logs(_CUSTOMERS, seed), seed))
    config["data"]["features"] += ["score_*"]
    with scratch() as folder:
        for action, cap in CAPS.items():
            caps = dict.fromkeys(CAPS, 1.0) | {action: cap}
            run = rlcore.train(config, {"run.dir": folder / "run", "policy.max_share": caps}, resume=True)
            assert run.evaluation
            tables = [world.table_of(run.policy, with_idle_columns(world.states, random)) for _ in range(_DRAWS)]
            reported = next(each.value for each in run.evaluation.constraints if each.name == action)
            assert reported
            share = true_share(world, np.mean(tables, 0), action, run.evaluation.horizon)
            found[action] = [share, reported.low, reported.high]
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", nargs="+", type=int, default=[10, 11, 12])
    torch.set_num_threads(1)
    logging.disable(logging.WARNING)
    trials, rows = [kept(f"rollout/demo-{seed}", partial(trial, seed)) for seed in parser.parse_args().seeds], []
    for action, cap in CAPS.items():
        used, low, high = np.array([each[action] for each in trials]).T
        covered = f"{np.sum((low <= used) & (used <= high))} of {len(used)}"
        rows.append([action, f"{cap:.1%}", ", ".join(map("{:.1%}".format, used)), covered])
    print_table(["action", "cap", "truly used", "in its interval"], rows)


if __name__ == "__main__":
    main()
