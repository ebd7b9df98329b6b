"""The exact value of policies trained with default settings: python -m benchmarks.quality [--worlds ...]"""

import argparse
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import rlcore
from benchmarks.tools import print_table, scratch
from benchmarks.worlds import EPISODES, config_for, world
from rlcore.run.fit.checkpoints import Checkpoints

VARIANTS: dict[str, tuple[str, dict[str, Any]]] = {
    name: (name, {}) for name in ("dqn", "parametric_dqn", "c51", "qr_dqn")
}
TABLE = {"network.type": "table", "trainer.lr": 0.03}
VARIANTS |= {
    "table": ("dqn", TABLE),
    "table_batch_1": ("dqn", TABLE | {"trainer.lr": 0.003, "run.batch_size": 1, "run.steps": 30_000}),
}


def values(name: str, variant: str, seed: int, folder: Path) -> tuple[float, float, str]:
    """The true values of the shipped and the last weights, and the verdict."""
    truth, (trainer, settings) = world(name), VARIANTS[variant]
    logs = truth.logs(EPISODES[name], seed)
    config = rlcore.Config.load(config_for(name, logs, trainer), settings | {"run.seed": seed, "run.dir": folder})
    run, experiment = rlcore.train(config, overwrite=True), rlcore.Experiment(config)
    last, checkpoint = experiment.trainer(), Checkpoints(run.dir / "checkpoints").newest()
    assert checkpoint and run.evaluation and run.evaluation.policy
    last.load_state_dict(checkpoint.part("trainer."))
    shipped, final = (
        truth.value(truth.table_of(each)) for each in (rlcore.load_policy(run.dir), experiment.policy(last))
    )
    interval = run.evaluation.policy
    return shipped, final, f"{run.evaluation.verdict} [{interval.low:.3f}, {interval.high:.3f}]"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--worlds", nargs="+", default=["taxi", "sepsis"], choices=list(EPISODES))
    parser.add_argument("--variants", nargs="+", default=list(VARIANTS)[:4], choices=list(VARIANTS))
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()

    def rows(folder: Path) -> Iterator[list[str]]:
        for name in arguments.worlds:
            for variant in arguments.variants:
                shipped, last, verdicts = zip(
                    *(values(name, variant, seed, folder) for seed in range(arguments.seeds)), strict=True
                )
                each = ", ".join(f"{value:.3f}" for value in shipped)
                yield [
                    name,
                    variant,
                    f"{statistics.median(shipped):.3f}",
                    each,
                    f"{statistics.median(last):.3f}",
                    "; ".join(verdicts),
                ]

    with scratch() as folder:
        print_table(
            ["logs", "trainer", "median", "each seed", "median, last weights", "verdicts"], rows(folder / "run")
        )


if __name__ == "__main__":
    main()
