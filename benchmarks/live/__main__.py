"""The monitor's alarms, what the documented loop earns, and the planned A/B test's power: python -m benchmarks.live

Each result is kept in benchmarks/work/live, so an interrupted run goes on, and several can share the work.
"""

import argparse
import logging
import statistics
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch

import rlcore
from benchmarks.live import loops
from benchmarks.live.worlds import SHIFT, WEEKS, WORLDS, History, Server, Shop, oracle, play, uniform
from benchmarks.noisy.problem import Random
from benchmarks.noisy.rivals import LEAF_SIZES
from benchmarks.tools import kept, print_table, scratch

_WEEKS_TO_CATCH, _TESTS = 4, 25


def alarms(world: Shop, seed: int, folder: Path) -> dict[str, Any]:
    """Of one run, which is never replaced: with no shift, after the shift, and behind a server that swaps features."""
    history = History.after_trial(world, seed)
    run = loops.first_run(history, folder)
    server = loops.serving(run.policy)

    def codes(history: History) -> list[str]:
        found = rlcore.monitor(run, history.logs(min(history.week, loops.WATCHED_WEEKS)))
        return [finding.code for finding in found.findings if finding.is_alarm]

    def swapping(states: pd.DataFrame, *more: Any) -> pd.DataFrame:
        return server(states.rename(columns={"x1": "x2", "x2": "x1"}), *more)

    def weeks_to_catch(history: History) -> int | None:
        for weeks in range(1, _WEEKS_TO_CATCH + 1):
            if codes(history := history.next_week(server, shifts=True)):
                return weeks
        return None

    found: dict[str, Any] = {"swap": "serving_differs" in codes(history.next_week(swapping, shifts=False)), "false": []}
    while history.week < WEEKS:
        if history.week == SHIFT:
            found["weeks"] = weeks_to_catch(history)
        history = history.next_week(server, shifts=False)
        found["false"] += [[history.week, code] for code in codes(history)]
    return found | {"power": power(run, world, seed)}


def power(run: rlcore.Run, world: Shop, seed: int) -> dict[str, float]:
    """Of the test that is planned from a second trial: as it is, and were it planned for the true lift."""
    planned = rlcore.evaluate(run, History.after_trial(world, seed + 10_000).logs(loops.TRAINED_WEEKS))
    assert planned.confirming_test
    random, world = np.random.default_rng([seed, 1]), world.in_week(-2, shifts=False)
    arms = {"new": loops.serving(run.policy), "old": uniform}
    pools = {name: _returns(world, server, planned.horizon or WEEKS, random) for name, server in arms.items()}
    true_lift = pools["new"].mean() - pools["old"].mean()

    def finds(episodes: int) -> bool:
        arm = np.repeat(list(arms), episodes)
        logs = pa.table(
            {"arm": arm, "return": np.concatenate([random.choice(pool, episodes) for pool in pools.values()])}
        )
        data = {"path": logs, "features": [], "action": "arm", "reward": "return", "propensity": 0.5}
        found = rlcore.evaluate_policy(
            {"data": data}, lambda rows: pa.table({"action": ["new"] * len(rows)}), against_action="old"
        )
        return found.verdict == "better"

    test = planned.confirming_test
    sizes = {
        "planned": test.episodes_per_arm,
        "for the truth": round(test.episodes_per_arm * (test.lift / true_lift) ** 2),
    }
    return {name: statistics.mean(finds(size) for _ in range(_TESTS)) for name, size in sizes.items()}


def _returns(world: Shop, server: Server, steps: int, random: Random, count: int = 40_000) -> np.ndarray:
    who, totals = world.customers(random, count).assign(customer=np.arange(count)), np.zeros(count)
    for step in range(steps):
        if len(who):
            logs, who = play(world, who, server, random)
            totals[logs.customer] += world.gamma**step * logs.reward
    return totals


def gains(world: Shop, seed: int, folder: Path) -> dict[str, Any]:
    """As shares of the oracle's gain over the trial's uniform policy."""
    start = History.after_trial(world, seed)
    run = loops.first_run(start, folder)
    least, most = (loops.unchanging(start, server).earned for server in (uniform, oracle))
    documented, promotions = loops.documented(start, run, folder)
    lightgbm = max((loops.monthly_lightgbm(start, rows) for rows in LEAF_SIZES), key=lambda end: end.earned)
    ends = [documented, loops.unchanging(start, loops.serving(run.policy)), lightgbm]
    return {"shares": [(end.earned - least) / (most - least) for end in ends], "promotions": promotions}


def alarm_rows(worlds: list[str], seeds: range, folder: Path) -> Iterator[list[str]]:
    for name in worlds:
        found = [kept(f"live/alarms-{name}-{seed}", partial(alarms, WORLDS[name], seed, folder)) for seed in seeds]
        counts = [sum(bool(own[key]) for own in found) for key in ("false", "weeks", "swap")]
        weeks = statistics.median(own["weeks"] or np.inf for own in found)
        powers = [statistics.mean(own["power"][key] for own in found) for key in ("planned", "for the truth")]
        yield [name, *(f"{count} of {len(found)}" for count in counts), f"{weeks:g}", *(f"{p:.0%}" for p in powers)]


def gain_rows(worlds: list[str], seeds: range, folder: Path) -> Iterator[list[object]]:
    for name in worlds:
        for seed in seeds:
            found = kept(f"live/gains-{name}-{seed}", partial(gains, WORLDS[name], seed, folder))
            yield [name, seed, *(f"{share:.0%}" for share in found["shares"]), ", ".join(map(str, found["promotions"]))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--worlds", nargs="+", default=list(WORLDS), choices=list(WORLDS))
    parser.add_argument("--half-years", type=int, default=20, help="for the alarms")
    parser.add_argument("--loops", type=int, default=3, help="for the gains")
    parser.add_argument("--first-seed", type=int, default=100)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    logging.disable(logging.WARNING)
    first, worlds = arguments.first_seed, arguments.worlds
    with scratch() as folder:
        if arguments.half_years:
            header = ["world", "any false alarm", "shift caught", "swap caught", "weeks", "power", "for the true lift"]
            print_table(header, alarm_rows(worlds, range(first, first + arguments.half_years), folder))
        header = ["world", "seed", "the documented loop", "never retraining", "monthly LightGBM", "promoted in weeks"]
        print_table(header, gain_rows(worlds, range(first, first + arguments.loops), folder))


if __name__ == "__main__":
    main()
