"""How often intervals and verdicts are right, for each world and policy: python -m benchmarks.calibration

Each result is kept in benchmarks/work/calibration, so an interrupted run goes on, and several can share the work.
"""

import argparse
import logging
from collections.abc import Iterator, Mapping

import numpy as np
import torch

import rlcore
from benchmarks.calibration import finite, long_horizon, noisy, production, traps
from benchmarks.calibration.trials import Setting, Trial, run_trials, summarise
from benchmarks.tools import kept, print_table, scratch

GROUPS: dict[str, Mapping[str, Setting]] = {
    "noisy": noisy.SETTINGS,
    "traps": traps.SETTINGS,
    "production": production.SETTINGS,
    "long_horizon": long_horizon.SETTINGS,
    "finite": finite.SETTINGS,
}
SETTINGS = {name: setting for group in GROUPS.values() for name, setting in group.items()}
_SHARES = ["lift covered", "value covered", "withheld", "wrong", "right", "flagged", "warned"]


def kept_trials(name: str, seed: int) -> list[Trial]:
    def work() -> list[dict]:
        return [vars(trial) | {"found": trial.found.to_dict()} for trial in run_trials(SETTINGS[name], seed)]

    saved = kept(f"calibration/{name}-{seed}", work)
    return [Trial(**trial | {"found": rlcore.Evaluation.from_dict(trial["found"])}) for trial in saved]


def rows(name: str, seeds: range) -> Iterator[list[str]]:
    trials = [trial for seed in seeds for trial in kept_trials(name, seed)]
    for at, policy in enumerate(dict.fromkeys(trial.policy for trial in trials)):
        own = [trial for trial in trials if trial.policy == policy]
        found, lift = summarise(own), np.mean([trial.lift for trial in own])
        world = ["", ""] if at else [f"`{name}`", f"{own[0].found.episodes:,}"]
        width = f"{found['width']:.3g}" if np.isfinite(found["width"]) else ""
        yield [*world, policy, f"{lift:+.2g}", *(f"{found[key]:.0%}" for key in _SHARES), width]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--worlds", nargs="+", default=list(GROUPS), choices=[*GROUPS, *SETTINGS])
    parser.add_argument("--repeats", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=1000)
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.repeats)
    names = [name for wanted in arguments.worlds for name in GROUPS.get(wanted, [wanted])]
    torch.set_num_threads(1)
    logging.disable(logging.WARNING)
    with scratch():
        header = ["world", "episodes", "policy", "true lift", *_SHARES, "width"]
        print_table(header, (row for name in names for row in rows(name, seeds)))


if __name__ == "__main__":
    main()
