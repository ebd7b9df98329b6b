"""What named actions have in common: the values of their parts, and their order where those are numbers."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from rlcore.data import values
from rlcore.data.features.actions import Actions, LabelledActions
from rlcore.data.features.kinds import Matrix

_FEWEST_ACTIONS = 6
_MOST_WAVES = 6


def shared_features(actions: Actions) -> Matrix | None:
    """[actions, D]; None for a few actions, for plain names, and for actions that have features of their own."""
    if not isinstance(actions, LabelledActions) or actions.encoder or len(actions.labels) < _FEWEST_ACTIONS:
        return None
    if not (actions.combination or values.is_number(actions.spelt.type)):
        return None
    return np.hstack([_features_of(part) for part in _parts(actions.spelt)]).astype(np.float32)


def _parts(spelt: pa.Array) -> Iterator[pa.Array]:
    """A struct's fields, or the places in a list."""
    if pa.types.is_list(spelt.type):
        lengths, flat = values.entries(spelt)
        starts = np.cumsum(lengths) - lengths
        yield from (flat.take(pa.array(starts + at, mask=lengths <= at)) for at in range(lengths.max()))
    else:
        yield from spelt.flatten() if pa.types.is_struct(spelt.type) else [spelt]


def _features_of(part: pa.Array) -> np.ndarray:
    """One-hot for labels. For numbers, cosines of their rank that fade with frequency, so neighbours are alike."""
    if not values.is_number(part.type):
        label = part.dictionary_encode(null_encoding="encode").indices.to_numpy()
        return label[:, None] == np.arange(label.max() + 1)
    numbers = values.as_numbers(part)
    is_missing = np.isnan(numbers)[:, None]
    levels = np.unique(numbers[~is_missing[:, 0]])
    place, waves = (
        (np.searchsorted(levels, numbers) + 0.5) / max(len(levels), 1),
        np.arange(1, len(levels))[:_MOST_WAVES],
    )
    return np.hstack([np.where(is_missing, 0, np.sqrt(2) * np.cos(np.pi * np.outer(place, waves)) / waves), is_missing])
