"""How often intervals and verdicts are right, for each world and policy: python -m benchmarks.calibration

Each result is kept in benchmarks/work/calibration, so an interrupted run goes on, and several can share the work.
"""

import argparse
import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

import rlcore
from benchmarks.calibration import finite, long_horizon, noisy, traps
from benchmarks.calibration.rivals import released_widths, textbook_widths
from benchmarks.calibration.trials import Setting, Trial, run_trials, summarise
from benchmarks.tools import kept, print_table, scratch

SETTINGS: dict[str, Setting] = {**noisy.SETTINGS, **traps.SETTINGS, **finite.SETTINGS, **long_horizon.SETTINGS}
_TEXTBOOK_SEEDS, _RELEASE_SEEDS = 5, 2


def kept_trials(name: str, seed: int) -> list[Trial]:
    def work() -> list[dict]:
        return [vars(each) | {"found": each.found.to_dict()} for each in run_trials(SETTINGS[name], seed)]

    saved = kept(f"calibration/{name}-{seed}", work)
    return [Trial(**each | {"found": rlcore.Evaluation.from_dict(each["found"])}) for each in saved]


def width_ratios(name: str, seeds: range, folder: Path) -> dict[str, float]:
    """The mean width over the rival's, on the same logs: LightGBM's for single steps, and the release's otherwise."""
    setting = SETTINGS[name]
    if not isinstance(setting, noisy.Noisy):
        return {}
    is_one_step = setting.problem.most_steps == 1

    def theirs(seed: int) -> dict[str, float]:
        def work() -> dict[str, float]:
            draw = setting.draw(seed)
            return textbook_widths(setting, draw) if is_one_step else released_widths(draw, folder)

        return kept(f"calibration/rival-{name}-{seed}", work)

    seeds = seeds[: _TEXTBOOK_SEEDS if is_one_step else _RELEASE_SEEDS]
    ours = [{each.policy: each.width for each in kept_trials(name, seed)} for seed in seeds]
    return {
        policy: sum(each[policy] for each in ours) / sum(theirs(seed)[policy] for seed in seeds) for policy in ours[0]
    }


def rows(name: str, seeds: range, folder: Path) -> Iterator[list[str]]:
    trials = [each for seed in seeds for each in kept_trials(name, seed)]
    ratios = width_ratios(name, seeds, folder)
    for policy in dict.fromkeys(each.policy for each in trials):
        own = [each for each in trials if each.policy == policy]
        found, lift = summarise(own), np.mean([each.lift / abs(each.value - each.lift) for each in own])
        shares = [f"{found[key]:.0%}" for key in ("lift covered", "value covered", "wrong", "right")]
        ratio = f"{ratios[policy]:.2f}" if ratios else ""
        yield [name, f"{own[0].found.episodes:,}", policy, f"{lift:+.0%}", *shares, f"{found['width']:.3g}", ratio]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--worlds", nargs="+", default=list(SETTINGS), choices=list(SETTINGS))
    parser.add_argument("--repeats", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=1000)
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.repeats)
    torch.set_num_threads(1)
    logging.disable(logging.WARNING)
    header = ["world", "episodes", "policy", "true lift", "lift covered", "value covered", "wrong", "right", "width"]
    with scratch() as folder:
        print_table(
            [*header, "over the rival's"], (row for each in arguments.worlds for row in rows(each, seeds, folder))
        )


if __name__ == "__main__":
    main()
