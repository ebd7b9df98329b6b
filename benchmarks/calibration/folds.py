"""Five folds beside one test split, on the same logs: python -m benchmarks.calibration.folds

Each policy is one small network, briefly trained. It fits some of the noise, which ties the folds' estimates together.
"""

import argparse
import logging
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import torch

import rlcore
from benchmarks.calibration.noisy import SETTINGS, Noisy
from benchmarks.tools import kept, print_table, scratch
from rlcore.policy.model import PolicyModel
from rlcore.run.evaluate.folds import episode_folds, holding_out
from rlcore.run.evaluate.judging import judge_folds, judge_model
from rlcore.run.fit.fitting import fit
from rlcore.run.fit.setup import Setup
from rlcore.training.workers import Workers

EPISODES = {"small_trial": 2_000, "weekly_messages": 1_500}
_BRIEF = {"network.type": "mlp", "network.hidden": [16], "trainer.lr": 0.01, "run.steps": 150, "run.batch_size": 128}


def trial(setting: Noisy, seed: int) -> dict[str, float]:
    split = {"validation": 0, "folds": 5}
    whole = Setup(rlcore.Config.load(setting.config(setting.logs(seed)), _BRIEF | {"data.split": split}))
    fold = episode_folds(whole.store, whole.config.data.split)
    setups = [Setup(whole.config, holding_out(whole.store, fold == at)) for at in range(5)]
    *models, shipped = map(fitted, [*setups, whole])
    folded = judge_folds(models, shipped, whole.store, whole.config).evaluation
    alone = judge_model(models[0], setups[0].store, whole.config, "test").evaluation
    assert folded.lift and alone.lift

    def true_lift(model: PolicyModel) -> float:
        def policy(states: pa.Table) -> np.ndarray:
            return np.eye(setting.problem.actions)[rlcore.Policy(model).predict(states)["action"].to_numpy()]

        return setting.value_of(policy, folded.horizon or 1) - setting.value(None, folded.horizon, False)

    low, high = folded.lift.low, folded.lift.high
    return {
        "width": high - low,
        "split's width": alone.lift.high - alone.lift.low,
        "covers the folds' policies": low <= float(np.mean(list(map(true_lift, models)))) <= high,
        "covers the one that ships": low <= true_lift(shipped) <= high,
    }


def fitted(setup: Setup) -> PolicyModel:
    result = fit(setup, setup.trainer(Workers()))
    assert result
    return result.policy


def row(name: str, seeds: range) -> list[str]:
    setting = replace(SETTINGS[name], episodes=EPISODES[name], most_customers=3_000)
    trials = [kept(f"calibration/folds-{name}-{seed}", partial(trial, setting, seed)) for seed in seeds]
    width, alone, *covered = np.array([list(each.values()) for each in trials]).T
    return [name, f"{np.median(width) / np.median(alone):.2f}", *(f"{each.mean():.0%}" for each in covered)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=100)
    seeds = range(1000, 1000 + parser.parse_args().repeats)
    torch.set_num_threads(1)
    logging.disable(logging.WARNING)
    header = ["world", "width over one split's", "covers the folds' policies", "covers the one that ships"]
    with scratch():
        print_table(header, (row(name, seeds) for name in EPISODES))


if __name__ == "__main__":
    main()
