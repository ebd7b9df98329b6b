"""The check that an exported model agrees with `predict`, on made-up rows with gaps, extremes and unseen labels."""

import math
import random
from dataclasses import replace
from typing import Any

import numpy as np
import onnxruntime
import pyarrow as pa

from rlcore.data.features.codec import Codec
from rlcore.data.features.kinds import Bag, Label, Numbers, Scaling
from rlcore.data.reading.logs import Logs
from rlcore.errors import Error
from rlcore.policy.export.inputs import Input, label_numbers
from rlcore.policy.export.model import OUTPUTS
from rlcore.policy.model import PolicyModel
from rlcore.policy.rows import Rows, answers

_BATCH_SIZES, _CANDIDATES = (1, 2, 61), 4
_ALLOWED = "allowed"  # which no input may be called


def check_agreement(policy: PolicyModel, model: bytes, inputs: list[Input], candidate_inputs: list[Input]) -> None:
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    draw, codec, scale = random.Random(0), policy.codec, policy.scale
    # The mask and each earlier value are inputs of their own.
    policy = replace(policy, codec=Codec(encoder=codec.encoder, actions=codec.actions, allowed_column=None))

    def listed_choice(rows: Rows) -> dict[str, pa.Array]:
        choice = rows.choice(policy.chooser)
        return {name: rows.listed(getattr(choice, name)) for name in ("q_values", "scores", "probabilities")}

    for size in _BATCH_SIZES:
        feed, rows = _made_up(inputs, size, draw)
        table = {name: pa.array([row.get(name) for row in rows]) for name in codec.encoder.columns}
        allowed = np.ones((size, len(codec.labels) or _CANDIDATES), bool)
        masked = _ALLOWED if codec.allowed_column else None
        table[_ALLOWED] = pa.nulls(size)
        if masked:
            allowed = np.random.default_rng(size).random(allowed.shape) < min(0.7, 1000 / allowed.shape[1])
            allowed[~allowed.any(1), -1] = True
            offered = [codec.labels] * size
            if candidate_inputs:
                flat, candidates = _made_up(candidate_inputs, allowed.size, draw)
                feed |= {name: array.reshape(*allowed.shape, *array.shape[1:]) for name, array in flat.items()}
                offered = [
                    [candidate["action"] for candidate in candidates[at : at + _CANDIDATES]]
                    for at in range(0, allowed.size, _CANDIDATES)
                ]
            table[_ALLOWED] = pa.array(
                [[row[at] for at in np.flatnonzero(mask)] for row, mask in zip(offered, allowed, strict=True)]
            )

        predicted = pa.Table.from_batches(list(answers(policy, Logs(pa.table(table)), listed_choice, allowed=masked)))
        q_values, probabilities, chosen = session.run(OUTPUTS, feed | {"allowed": allowed})
        expected = {name: np.zeros(allowed.shape) for name in predicted.column_names}
        for name, matrix in expected.items():
            matrix[allowed] = predicted[name].combine_chunks().flatten().to_numpy()
        expected["q_values"], q_values = (np.nan_to_num(found, neginf=0) for found in (expected["q_values"], q_values))
        slack = 1e-3 * scale.spread + 1e-4 * np.abs(expected["q_values"]).max(1)
        in_values = np.abs(q_values - expected["q_values"]).max(1)
        # Rounding may break a tie either way, so choices are compared by what they are worth.
        in_draws = np.abs(((probabilities - expected["probabilities"]) * expected["scores"]).sum(1))
        best = expected["scores"][np.arange(size), expected["probabilities"].argmax(1)]
        in_choices = np.abs(best - expected["scores"][np.arange(size), chosen])
        gaps = np.max([in_values, in_draws, in_choices], axis=0)
        if not (gaps <= slack).all():
            raise Error(
                f"The exported model disagrees with predict, by up to {gaps.max():.3g} in value. No file was written."
            )


def _made_up(inputs: list[Input], size: int, draw: random.Random) -> tuple[dict[str, np.ndarray], list[dict[str, Any]]]:
    """The same rows twice: as ONNX inputs, and as nested dicts."""
    feed, rows = {}, [dict[str, Any]() for _ in range(size)]
    for slot in inputs:
        cells = [[_value(feature, slot.dtype, draw) for feature in slot.features] for _ in rows]
        for row, values in zip(rows, cells, strict=True):
            for feature, (_, value) in zip(slot.features, values, strict=True):
                holder = row
                for key in feature.path[:-1]:
                    holder = holder.setdefault(key, {})
                holder[feature.path[-1]] = value
        array = np.array(
            [[fed for fed, _ in values] for values in cells], object if slot.dtype == "str" else slot.dtype
        )
        feed[slot.name] = array if slot.packed else array[:, 0]
    return feed, rows


def _value(feature: Numbers | Bag | Label, dtype: str, draw: random.Random) -> tuple[Any, Any]:
    """One value as ONNX takes it, and as `predict` does."""
    if isinstance(feature, Numbers):
        numbers = [np.dtype(dtype).type(_number(scaling, draw)).item() for scaling in feature.scalings]
        return (numbers, numbers) if feature.kind == "vector" else (numbers[0], numbers[0])
    if isinstance(feature, Bag):
        labels = draw.choices([*feature.labels, "", "a label never seen"], k=3)
        return labels, labels
    known = label_numbers(feature) if dtype != "str" else feature.labels
    pairs = draw.choices(list(zip(known, feature.labels, strict=True)), k=6) if known else []
    missing = [] if dtype == "int64" else [("" if dtype == "str" else math.nan, None)]
    return draw.choice([*pairs, *missing, ("-987654" if dtype == "str" else -987654, "-987654")])


def _number(scaling: Scaling, draw: random.Random) -> float:
    if draw.random() < 0.1:
        return math.nan
    if scaling.knots:
        return scaling.offset + draw.choice(scaling.knots) * draw.uniform(0.9, 1.1)
    return scaling.offset + scaling.center + scaling.spread * draw.gauss(0, draw.choice([1, 1, 1, 10]))
