"""The defaults that follow from the training split: the network, its members and its width, and the run's length."""

import math
from collections.abc import Iterator

from rlcore.data import flags
from rlcore.data.features.action_parts import shared_features
from rlcore.data.store.coverage import distinct_states, is_small_world, largest_weight
from rlcore.data.store.determinism import is_deterministic
from rlcore.data.store.store import Store
from rlcore.networks.ensemble.config import EnsembleConfig, members_for_logs
from rlcore.run.config.config import ENSEMBLE_LEARNING, Config, Default, RunConfig, trainer_class
from rlcore.training.trainer import Trainer

_MANY_INPUTS = 16  # numbers, and values of labels
_LARGEST_WEIGHT, _WEIGHT_OF_A_RULE = 100.0, 1.5
# By the most training rows that get it. On large logs, the noise of a batch costs more than the time of a larger one.
_BATCH_SIZES = {5_000: 256, 100_000: 512, math.inf: 1024}
_WIDTHS = {400_000: 32, 5_000_000: 64, math.inf: 128}
_STEPS_PER_SQRT_ROW, _FEWEST_STEPS, _FEWEST_SEQUENTIAL_STEPS, _MOST_STEPS = 7, 200, 500, 1500
_EPOCHS, _FEWEST_DOUBLINGS, _MOST_DOUBLINGS = 10, 2, 6  # of the longest run
_STEPS_FOR_A_STATE, _FEWEST_STEPS_OF_ONE_NETWORK = 300, 1500


def _is_sequential(config: Config, store: Store) -> bool:
    return config.gamma > 0 and not flags.has(store.flags[store.train[: 2**20]], flags.TERMINAL).all()


def _by_rows(values: dict[float, int], store: Store) -> int:
    return next(value for most, value in values.items() if len(store.train) <= most)


def reason_for_one_network(config: Config, store: Store) -> str | None:
    """Such worlds have no features to select and no noise to average out; they need long chains of exact values."""
    is_open = isinstance(config.network, EnsembleConfig) and not config.network.model_fields_set
    if not (is_open and len(store.train) and _is_sequential(config, store)):
        return None
    if store.codec.encoder.layout.width == 1 and is_small_world(store):
        return "The state is one column whose values keep recurring"
    return "States and actions all but determine what follows" if is_deterministic(store) else None


def length_of_one_network(store: Store) -> Default:
    states = distinct_states(store)
    steps = min(max(_STEPS_FOR_A_STATE * states, _FEWEST_STEPS_OF_ONE_NETWORK), RunConfig().steps)
    return Default("run.steps", steps, f"Values may have to pass back along a chain of {states:,} states.")


def defaults_from_logs(config: Config, store: Store) -> Iterator[Default]:
    if not isinstance(config.network, EnsembleConfig) or not len(store.train):
        return
    trainer = trainer_class(config.trainer.type)
    ships_ensemble = trainer.build_network is Trainer.build_network and trainer.build_policy is Trainer.build_policy
    if ships_ensemble and config.network.pessimism and not is_small_world(store):
        yield Default(
            "trainer.cql_weight", 0.0, "States do not recur, so the ensemble's pessimism guards untried actions."
        )
    yield from _members(store)
    yield from _use_of_propensities(store)
    yield from _length(config, store)


def _members(store: Store) -> Iterator[Default]:
    layout, are_related = store.codec.encoder.layout, shared_features(store.codec.actions) is not None
    inputs = layout.numbers + sum(size - 2 for size in layout.vocabularies)  # less the unseen and the missing label
    members = members_for_logs(inputs >= _MANY_INPUTS, are_related)
    reason = f"Dense members join them from {_MANY_INPUTS} inputs on"
    yield Default(
        "network.advantages", members["advantages"], f"{reason}, and pooled ones for actions with parts or an order."
    )
    yield Default("network.values", members["values"], f"{reason}.")
    yield Default(
        "network.hidden", [_by_rows(_WIDTHS, store)] * 2, f"It follows from the {len(store.train):,} training rows."
    )


def _use_of_propensities(store: Store) -> Iterator[Default]:
    if weight := largest_weight(store):
        cap = round(min(max(2 * weight, 2), _LARGEST_WEIGHT), 1)
        yield Default("network.max_weight", cap, "The propensities vary, and this is twice their largest usual weight.")
        yield Default("network.propensity_term", weight > _WEIGHT_OF_A_RULE, "It is on where they vary widely.")


def _length(config: Config, store: Store) -> Iterator[Default]:
    rows, usual_batch_size = len(store.train), _by_rows(_BATCH_SIZES, store)
    batch_size = config.run.with_defaults(batch_size=usual_batch_size).batch_size
    yield Default("run.batch_size", batch_size, f"It follows from the {rows:,} training rows.")

    trainer, is_sequential = config.trainer, _is_sequential(config, store)
    steps = _STEPS_PER_SQRT_ROW * math.sqrt(rows) * (1.5 if is_sequential else 1)
    steps = min(max(steps, _FEWEST_SEQUENTIAL_STEPS if is_sequential else _FEWEST_STEPS), _MOST_STEPS)
    # Settings that learn more slowly than the defaults get the steps to make up for it.
    rows_in_a_step = batch_size * trainer.accumulate
    slowdowns = [
        ENSEMBLE_LEARNING["lr"] / trainer.lr,
        math.sqrt(min(usual_batch_size, RunConfig().batch_size) / rows_in_a_step),
    ]
    if is_sequential:
        slowdowns.append(ENSEMBLE_LEARNING["tau"] * trainer.target_update_every / trainer.tau)
    steps = 100 * math.ceil(min(trainer.warmup + steps * max(1, *slowdowns), RunConfig().steps) / 100)
    yield Default("run.steps", steps, f"It follows from the {rows:,} training rows, and how fast the settings learn.")

    doublings = min(round(math.log2(_EPOCHS * rows / rows_in_a_step / steps)), _MOST_DOUBLINGS)
    if not is_sequential:  # bootstrapped targets favour the latest weights, so their error always seems to fall
        doublings = max(doublings, _FEWEST_DOUBLINGS)
    if doublings > 0 and "steps" not in config.run.model_fields_set and len(store.validation):
        reason = f"It allows about {_EPOCHS} epochs, and on one-step logs at least four times run.steps."
        yield Default("run.max_steps", steps * 2**doublings, reason)
