"""The lift's interval and its time, beside earlier releases and LightGBM: python -m benchmarks.calibration.rivals"""

import argparse
import json
import logging
import os
import pickle
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.calibration.__main__ import SETTINGS
from benchmarks.calibration.noisy import Noisy
from benchmarks.calibration.trials import Draw, Setting
from benchmarks.noisy.rivals import boost, categorical
from benchmarks.tools import RELEASES, kept, print_table, scratch, source_of

SEQUENTIAL = [
    *("habit", "habit_test_split", "course", "infusion", "programme", "random_dropout"),
    *("weekly_messages", "onboarding", "messages", "young_episodes"),
]
ONE_STEP = ["small_trial", "digits", "coupons", "whales", "rules", "rare_clicks"]
_FOLDS = 5


def textbook_widths(setting: Noisy, draw: Draw) -> dict[str, float]:
    """Of a normal interval, from doubly robust scores on cross-fitted LightGBM (Chernozhukov et al., 2018)."""
    problem, logs = setting.problem, draw.config["data"]["path"]
    states, items = categorical(logs.select(problem.features).to_pandas()), problem.catalogue()
    items = categorical(pd.DataFrame({"action": map(str, range(problem.actions))}) if items is None else items)
    action, reward, propensity = (logs[name].to_numpy() for name in ("action", "reward", "propensity"))
    chosen = {name: each.argmax(1) for name, each in draw.policies.items()}

    def pairs(actions: np.ndarray) -> pd.DataFrame:
        return pd.concat([states, items.iloc[actions].reset_index(drop=True)], axis=1)

    row = np.arange(len(logs))
    watched = row // _FOLDS % 8 == 0
    predictions = {name: np.empty(len(logs)) for name in chosen}
    for fold in range(_FOLDS):
        own = row % _FOLDS == fold
        model = boost(pairs(action), reward, ~own & ~watched, ~own & watched)
        for name, actions in chosen.items():
            predictions[name][own] = model.predict(pairs(actions)[own])

    def width(name: str) -> float:
        scores = predictions[name] + (action == chosen[name]) / propensity * (reward - predictions[name])
        return float(2 * 1.96 * (scores - reward).std() / np.sqrt(len(scores)))

    return {name: width(name) for name in chosen}


def judged_by(source: Path, draws: list[Draw], folder: Path) -> list[dict[str, dict]]:
    """For each draw, by policy, what released.py prints."""
    (folder / "draws").write_bytes(pickle.dumps([(draw.config, draw.test_share, draw.policies) for draw in draws]))
    command = [sys.executable, str(Path(__file__).with_name("released.py")), str(folder / "draws")]
    environment = os.environ | {"PYTHONPATH": str(source), "OMP_NUM_THREADS": "1"}
    return json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout)


def rows(name: str, seeds: range, folder: Path) -> Iterator[list[str]]:
    """Ratios of medians. A release's cell is marked where its interval missed the truth in any of the logs."""
    setting = SETTINGS[name]
    draws = [setting.draw(seed) for seed in seeds]
    ours = judged_by(Path(__file__).parents[2], draws, folder)
    releases = [
        kept(f"calibration/{commit}-{name}-{len(seeds)}", partial(judged_by, source_of(commit), draws, folder))
        for commit in RELEASES.values()
    ]
    textbook = (
        [textbook_widths(setting, draw) for draw in draws] if isinstance(setting, Noisy) and name in ONE_STEP else []
    )

    for policy in draws[0].policies:
        own, *others = ([result[policy] for result in results] for results in (ours, *releases))
        width, cells = _median_width(own), []
        for theirs in others:
            has_missed = any(_misses(setting, policy, result) for result in theirs)
            cells.append(_ratio(width, _median_width(theirs)) + "*" * has_missed)
        cells.append(_ratio(width, np.median([widths[policy] for widths in textbook])) if textbook else "")
        seconds = [np.median([result["seconds"] for result in results]) for results in (own, others[-1])]
        yield [f"`{name}`", policy, f"{width:.3g}" if np.isfinite(width) else "withheld", *cells, _ratio(*seconds)]


def _median_width(results: list[dict]) -> float:
    return float(np.median([np.ptp(result["ends"]) for result in results]))


def _misses(setting: Setting, policy: str, result: dict) -> bool:
    lift = setting.value(policy, result["horizon"], False) - setting.value(None, result["horizon"], False)
    return not result["ends"][0] <= lift <= result["ends"][1]


def _ratio(ours: float, theirs: float) -> str:
    return f"{ours / theirs:.2f}" if np.isfinite([ours, theirs]).all() else ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--worlds", nargs="+", default=SEQUENTIAL + ONE_STEP, choices=list(SETTINGS))
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    header = [
        "world",
        "policy",
        "width",
        *(f"over the {name}'s" for name in RELEASES),
        "over LightGBM's",
        "time over the last release's",
    ]
    with scratch() as folder:
        seeds = range(1000, 1000 + arguments.repeats)
        print_table(header, (row for name in arguments.worlds for row in rows(name, seeds, folder)))


if __name__ == "__main__":
    main()
