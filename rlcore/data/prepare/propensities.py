"""The probability of each logged action: from a column, a constant, or each action's own probability."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rlcore.data.config import DataConfig
from rlcore.data.features.actions import ABSENT, Offer, places_among
from rlcore.data.features.numbers import read_numbers, within
from rlcore.data.problems import Report
from rlcore.errors import ConfigError, listing

_ROUNDING = 0.011  # three times 0.33 is still 1


def read_propensities(
    rows: pa.RecordBatch,
    config: DataConfig,
    labels: list[str],
    keys: NDArray[np.int64],
    offer: Offer | None,
    report: Report,
) -> NDArray[np.float32]:
    """`keys` are the logged actions, and `offer` the allowed ones."""
    if isinstance(config.propensity, str):
        return _from_column(rows, config.propensity, report)
    if isinstance(config.propensity, dict):
        return _by_action(rows, config, labels, keys, offer, report)
    has_choice = offer.lengths > 1 if offer else np.ones(len(rows), bool)
    return np.where(has_choice, config.propensity or 1, 1).astype(np.float32)


def _from_column(rows: pa.RecordBatch, name: str, report: Report) -> NDArray[np.float32]:
    numbers, readable = read_numbers(rows, name, "a propensity", report)
    propensity = np.clip(numbers, -1, 2).astype(np.float32)
    outside = readable & ~((propensity > 0) & (propensity <= 1))
    fix = "log the probability of the action taken, or remove data.propensity to have it estimated."
    report(outside, name, "a propensity outside (0, 1]", fix)
    return propensity


def _by_action(
    rows: pa.RecordBatch,
    config: DataConfig,
    labels: list[str],
    keys: NDArray[np.int64],
    offer: Offer | None,
    report: Report,
) -> NDArray[np.float32]:
    """An action that a row does not allow has no probability there. The one that is left out gets what remains."""
    assert isinstance(config.propensity, dict)
    given, action = config.propensity, config.action_columns[0]
    places = places_among(labels, given, "data.propensity")
    left_out = sorted(set(range(len(labels))) - set(places))
    if len(left_out) > 1:
        absent = listing([labels[at] for at in left_out])
        raise ConfigError(f"data.propensity has no probability for {absent}. Only one action may be left out.")

    allowed = offer.mask(len(labels)) if offer else np.ones((len(rows), len(labels)), bool)
    chances, is_sound = np.zeros(allowed.shape), (keys != ABSENT) & allowed[np.arange(len(rows)), keys]
    for at, source in zip(places, given.values(), strict=True):
        chance = _chance_column(rows, source, within(allowed[:, at], report)) if isinstance(source, str) else source
        chances[:, at] = np.where(allowed[:, at], chance, 0)
    is_sound &= ~np.isnan(chances).any(1)
    for at in left_out:
        chances[:, at] = allowed[:, at] * np.maximum(1 - chances.sum(1), 0)
    chances = np.where(allowed.sum(1, keepdims=True) == 1, allowed, chances)

    total, taken = chances.sum(1), chances[np.arange(len(rows)), keys]
    adds_up = np.abs(total - 1) <= _ROUNDING
    fix = "correct data.propensity, or leave out of it the action that gets what remains."
    report(is_sound & ~adds_up, action, "allowed actions whose probabilities do not add up to 1", fix)
    fix = "give data.propensity each action's own probability."
    report(is_sound & adds_up & (taken < 1e-12), action, "an action whose probability is 0", fix)
    return (taken / np.where(adds_up, total, 1)).astype(np.float32)


def _chance_column(rows: pa.RecordBatch, name: str, report: Report) -> NDArray[np.floating]:
    numbers, readable = read_numbers(rows, name, "a probability", report)
    inside = (numbers >= 0) & (numbers <= 1)
    report(readable & ~inside, name, "a probability outside [0, 1]", "give it in each row that allows the action.")
    return np.where(inside, numbers, np.nan)
