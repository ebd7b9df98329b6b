"""The defaults that follow from the logs. They look at the training split alone."""

import logging
import math

from rlcore.data import flags
from rlcore.data.store.coverage import is_small_world
from rlcore.data.store.determinism import is_deterministic
from rlcore.data.store.store import Store
from rlcore.networks.ensemble.config import EnsembleConfig
from rlcore.run.config.config import ENSEMBLE_LEARNING, Config, RunConfig, trainer_class
from rlcore.training.trainer import Trainer

logger = logging.getLogger(__name__)

_FEWEST_STEPS, _MOST_STEPS, _MOST_STEPS_OF_LARGE_BATCHES = 500, 2000, 1500
_STEPS_FOR_ROOT_ROWS = 7  # times the square root of the training rows
_LARGE_LOGS = 100_000  # training rows, from which the noise of a batch costs more than the time of a larger one


def with_data_defaults(config: Config, store: Store) -> Config:
    """`config`, with its unset keys with_data_defaults to these logs."""
    if not isinstance(config.network, EnsembleConfig) or not len(store.train):
        return config
    is_sequential = not flags.has(store.flags[store.train[: 2**20]], flags.TERMINAL).all() and config.gamma > 0
    is_small = is_small_world(store)
    if is_sequential and not config.network.model_fields_set and (reason := _needs_no_ensemble(store, is_small)):
        logger.info("%s, so one wide network is trained rather than an ensemble.", reason)
        return Config.load(config, {"network.type": "mlp"})
    # Where states never repeat, every action but the logged one counts as untried, and pessimism does CQL's job.
    is_guarded = config.network.pessimism > 0 and _ships_the_configured_network(config) and not is_small
    trainer = config.trainer.with_defaults(cql_weight=0.0) if is_guarded else config.trainer
    return config.replacing(trainer=trainer, run=_with_length(config, len(store.train), is_sequential))


def _ships_the_configured_network(config: Config) -> bool:
    cls = trainer_class(config.trainer.type)
    return cls.build_network is Trainer.build_network and cls.build_policy is Trainer.build_policy


def _needs_no_ensemble(store: Store, is_small: bool) -> str | None:
    """Such worlds have no features to select and no noise to average out; they need long chains of exact values."""
    if is_small and store.codec.encoder.layout.width == 1:
        return "The state is one column whose values keep recurring"
    return "States and actions all but determine what follows" if is_deterministic(store) else None


def _with_length(config: Config, rows: int, is_sequential: bool) -> RunConfig:
    usual = RunConfig()
    run = config.run.with_defaults(batch_size=usual.batch_size * (2 if rows > _LARGE_LOGS else 1))
    steps = _STEPS_FOR_ROOT_ROWS * math.sqrt(rows) * (1.5 if is_sequential else 1)
    steps = min(max(steps, _FEWEST_STEPS), _MOST_STEPS if rows <= _LARGE_LOGS else _MOST_STEPS_OF_LARGE_BATCHES)
    # Settings that learn more slowly than the defaults get the steps to make up for it.
    trainer = config.trainer
    slowdowns = [
        ENSEMBLE_LEARNING["lr"] / trainer.lr,
        math.sqrt(usual.batch_size / run.batch_size / trainer.accumulate),
    ]
    if is_sequential:
        slowdowns.append(ENSEMBLE_LEARNING["tau"] * trainer.target_update_every / trainer.tau)
    steps = min(trainer.warmup + steps * max(1, *slowdowns), usual.steps)
    return run.with_defaults(steps=100 * math.ceil(steps / 100))
