"""`resolve`: every key that a config leaves unset gets its value here, with the reason for it."""

import logging
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from rlcore.data import flags
from rlcore.data.store.coverage import is_small_world
from rlcore.data.store.determinism import is_deterministic
from rlcore.data.store.store import Store
from rlcore.networks.ensemble.config import EnsembleConfig
from rlcore.policy.model import PolicyModel
from rlcore.policy.saving import read_policy
from rlcore.run.config.config import ENSEMBLE_LEARNING, Config, Default, RunConfig, defaults_from_keys, trainer_class
from rlcore.run.config.identity import flattened
from rlcore.run.config.inheriting import resuming, starting_from
from rlcore.training.trainer import Trainer

logger = logging.getLogger(__name__)

_FEWEST_STEPS, _MOST_STEPS, _MOST_STEPS_OF_LARGE_BATCHES = 500, 2000, 1500
_STEPS_PER_SQRT_ROW = 7  # times the square root of the training rows
_LARGE_LOGS = 100_000  # training rows, from which the noise of a batch costs more than the time of a larger one


@dataclass(frozen=True)
class Resolved:
    config: Config
    store: Store
    earlier: PolicyModel | None  # that of `run.init_from`
    reasons: dict[str, str]  # by key path, for each unset key whose default follows from something else


def resolve(
    config: Config, prepare_logs: Callable[[Config, PolicyModel | None], Store], saved: dict[str, Any] | None = None
) -> Resolved:
    """An unset key comes from the first of these that has a value for it.

    1. The `saved` config of the run that is being resumed.
    2. The run that `run.init_from` names.
    3. The training split of the logs, which can be prepared only once the first two have had their say.
    4. The other keys.
    """
    given, reasons, earlier = dict(flattened(config._given())), dict[str, str](), None
    if saved:
        before, config = config, resuming(config, saved)
        reasons |= dict.fromkeys(_changed_keys(before, config), "The run that was resumed had this value.")
    if config.run.init_from:
        earlier = read_policy(config.run.init_from, allow_code=True)  # the config itself names that run
        before, config = config, starting_from(config, earlier)
        reasons |= dict.fromkeys(_changed_keys(before, config), "The run in run.init_from had this value.")

    store = prepare_logs(config, earlier)
    if reason := _reason_for_one_network(config, store):
        logger.info("%s, so one wide network is trained rather than an ensemble.", reason)
        config = Config.load(config, {"network.type": "mlp"})
        reasons["network.type"] = f"{reason}, so there is no noise for an ensemble to average out."
    from_logs = list(_defaults_from_logs(config, store))
    config = config._with_default_values(from_logs)

    values = dict(flattened(config.to_dict()))
    for default in (*from_logs, *defaults_from_keys(config)):
        if default.key not in given and values[default.key] == default.value:
            reasons.setdefault(default.key, default.reason)
    if values["network.type"] == "mlp" and "network.type" not in given:
        reasons.setdefault("network.type", "trainer.plain, or the other network keys, describe one network.")
    return Resolved(config, store, earlier, reasons)


def _changed_keys(before: Config, after: Config) -> list[str]:
    old = dict(flattened(before.to_dict()))
    # Paths may hold tables, which do not compare as one value.
    return [key for key, value in flattened(after.to_dict()) if not key.endswith(".path") and old.get(key) != value]


def _is_sequential(config: Config, store: Store) -> bool:
    return config.gamma > 0 and not flags.has(store.flags[store.train[: 2**20]], flags.TERMINAL).all()


def _reason_for_one_network(config: Config, store: Store) -> str | None:
    """Such worlds have no features to select and no noise to average out; they need long chains of exact values."""
    is_open = isinstance(config.network, EnsembleConfig) and not config.network.model_fields_set
    if not (is_open and len(store.train) and _is_sequential(config, store)):
        return None
    if store.codec.encoder.layout.width == 1 and is_small_world(store):
        return "The state is one column whose values keep recurring"
    return "States and actions all but determine what follows" if is_deterministic(store) else None


def _defaults_from_logs(config: Config, store: Store) -> Iterator[Default]:
    if not isinstance(config.network, EnsembleConfig) or not len(store.train):
        return
    trainer, rows = trainer_class(config.trainer.type), len(store.train)
    ships_ensemble = trainer.build_network is Trainer.build_network and trainer.build_policy is Trainer.build_policy
    if ships_ensemble and config.network.pessimism and not is_small_world(store):
        yield Default(
            "trainer.cql_weight", 0.0, "States do not recur, so the ensemble's pessimism guards untried actions."
        )
    run = config.run.with_defaults(batch_size=RunConfig().batch_size * (2 if rows > _LARGE_LOGS else 1))
    yield Default("run.batch_size", run.batch_size, f"It doubles past {_LARGE_LOGS:,} training rows.")
    steps = _steps(config, run.batch_size, rows, _is_sequential(config, store))
    yield Default("run.steps", steps, f"It follows from the {rows:,} training rows, and how fast the settings learn.")


def _steps(config: Config, batch_size: int, rows: int, is_sequential: bool) -> int:
    trainer, usual = config.trainer, RunConfig()
    steps = _STEPS_PER_SQRT_ROW * math.sqrt(rows) * (1.5 if is_sequential else 1)
    steps = min(max(steps, _FEWEST_STEPS), _MOST_STEPS if rows <= _LARGE_LOGS else _MOST_STEPS_OF_LARGE_BATCHES)
    # Settings that learn more slowly than the defaults get the steps to make up for it.
    slowdowns = [ENSEMBLE_LEARNING["lr"] / trainer.lr, math.sqrt(usual.batch_size / batch_size / trainer.accumulate)]
    if is_sequential:
        slowdowns.append(ENSEMBLE_LEARNING["tau"] * trainer.target_update_every / trainer.tau)
    steps = min(trainer.warmup + steps * max(1, *slowdowns), usual.steps)
    return 100 * math.ceil(steps / 100)
