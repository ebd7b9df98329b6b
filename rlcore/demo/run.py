"""`rlcore demo`."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from rlcore import atomic
from rlcore.demo.retention import retention_world, with_idle_columns, with_noise
from rlcore.errors import ConfigError
from rlcore.run.config.config import Config
from rlcore.run.training import Run, train

logger = logging.getLogger(__name__)
_CUSTOMERS = 20_000
_DRAWS = 20  # of the idle columns, over which the learned policy is averaged
_COLUMNS = {
    "episode": "customer",
    "step": "month",
    "allowed": "eligible",
    "action": "offer",
    "reward": "revenue",
    "terminal": "churned",
}
_FIRST_LINE = "# Written by rlcore demo: retention offers for a subscription.\n"
_CONFIG = f"""\
{_FIRST_LINE}data:
  path: logs.parquet
  episode: customer
  order: month
  features: [plan, channel, hours_used, months_subscribed, open_complaint, "score_*"]
  action: offer
  allowed_actions: eligible
  propensity: propensity
  reward: revenue
  terminal: churned
gamma: 0.9
run:
  dir: run
"""


@dataclass(frozen=True)
class Outcome:
    """The run, and the true values that its estimates aim at."""

    run: Run
    logged: float
    learned: float
    optimal: float


def write_demo(folder: Path, customers: int) -> Path:
    """Write the logs and their config, and return the config's path."""
    config_file, world = folder / "config.yaml", retention_world()
    ours = config_file.is_file() and config_file.read_bytes().startswith(_FIRST_LINE.encode())
    if not ours and (taken := [name for name in ("config.yaml", "logs.parquet", "run") if (folder / name).exists()]):
        raise ConfigError(f"The demo would overwrite {folder / taken[0]}. Choose another --dir.")
    if ours and (folder / "logs.parquet").exists():  # a run there can go on only with the logs that it began with
        return config_file
    if not ours:
        atomic.write_text(config_file, _CONFIG)
    logs = with_noise(world.logs(customers, seed=0), seed=1).rename_columns(_COLUMNS)
    with atomic.replacing(folder / "logs.parquet") as partial:
        pq.write_table(logs, partial)
    logger.info(
        "Wrote %s decisions about %s customers, and their config, to %s.", f"{len(logs):,}", f"{customers:,}", folder
    )
    return config_file


def run_demo(folder: Path, overrides: Sequence[str]) -> Outcome:
    config = Config.load(write_demo(folder, _CUSTOMERS), overrides)
    run, world = train(config, resume=True), replace(retention_world(), gamma=config.gamma)
    policy, random = run.policy, np.random.default_rng(2)
    states = world.states.rename_columns({"allowed": _COLUMNS["allowed"]})
    learned = np.mean([world.table_of(policy, with_idle_columns(states, random)) for _ in range(_DRAWS)], 0)
    return Outcome(run, *(world.value(policy) for policy in (world.logging_policy, learned, world.optimal_policy())))
