"""`Encoder.encode` as ONNX operators. All numbers go through one pipeline, which keeps the graph short."""

import math
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from rlcore.data.features.encoder import Encoder
from rlcore.data.features.kinds import DAY, WEEK, Bag, Label, Numbers, Scaling
from rlcore.policy.export.inputs import Input, label_numbers

PREFIX = "rlcore/"  # of every name that is not the user's
Slot = tuple[int, int]  # a feature's id, and a place within its span


class Graph:
    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def op(self, kind: str, *arguments: Any, name: str | None = None, **attributes: Any) -> str:
        """An argument that is not the name of a value becomes a constant."""
        names = [argument if isinstance(argument, str) else self._constant(argument) for argument in arguments]
        name = name or f"{PREFIX}value{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [name], **attributes))
        return name

    def _constant(self, value: Any) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(value), f"{PREFIX}constant{len(self.constants)}"))
        return self.constants[-1].name

    def floats(self, value: str) -> str:
        return self.op("Cast", value, to=TensorProto.FLOAT)

    def lookup(self, keys: str, default: float, **table: Any) -> str:
        return self.op("LabelEncoder", keys, domain="ai.onnx.ml", default_float=default, **table)


def _f32(value: Any) -> np.ndarray:
    return np.asarray(value, np.float32)


def encode(graph: Graph, encoder: Encoder, inputs: list[Input], leading: int) -> str:
    """The encoded matrix, [rows, width], from inputs whose first `leading` dimensions count rows."""
    if not inputs:
        return graph.op("ConstantOfShape", graph.op("Concat", graph.op("Shape", "allowed", end=1), [1], axis=0))
    blocks: list[tuple[str, list[Slot]]] = []
    raw: list[str] = []
    numbers: list[tuple[Numbers, int]] = []
    plain = [slot for slot in inputs if slot.dtype == "float32" and not slot.trailing_shape]
    if plain:  # joined in three operators rather than one each: for a single row, their count is the cost
        stacked = graph.op("Reshape", graph.op("Concat", *(slot.name for slot in plain), axis=0), [len(plain), -1])
        raw.append(graph.op("Transpose", stacked))
        numbers += [(leaf, 0) for slot in plain for leaf in slot.features if isinstance(leaf, Numbers)]
    for slot in (other for other in inputs if other.dtype != "float32" or other.trailing_shape):
        value, first = graph.op("Flatten", slot.name, axis=leading), slot.features[0]
        if isinstance(first, Numbers):
            if first.kind == "timestamp":
                blocks.append((_cycles(graph, value), [(id(first), at) for at in range(first.width - 4, first.width)]))
            if slot.dtype == "float64":
                value = graph.floats(graph.op("Sub", value, np.array([scaling.offset for scaling in first.scalings])))
            raw.append(value)
            numbers += [
                (leaf, at) for leaf in slot.features if isinstance(leaf, Numbers) for at in range(len(leaf.scalings))
            ]
        else:
            encoded = _bag(graph, first, value) if isinstance(first, Bag) else _label(graph, first, value, slot.dtype)
            blocks.append((encoded, [(id(first), at) for at in range(first.width)]))
    if numbers:
        blocks += _numbers(graph, graph.op("Concat", *raw, axis=1), numbers)
    # A later block takes the place of an earlier one's slots.
    place = {slot: at for at, slot in enumerate(slot for _, slots in blocks for slot in slots)}
    order = [place[id(feature), at] for feature in encoder.features for at in range(feature.width)]
    return graph.op("Gather", graph.op("Concat", *(value for value, _ in blocks), axis=1), order, axis=1)


def _numbers(graph: Graph, raw: str, numbers: list[tuple[Numbers, int]]) -> list[tuple[str, list[Slot]]]:
    scalings, slots = [leaf.scalings[at] for leaf, at in numbers], [(id(leaf), at) for leaf, at in numbers]

    def each(field: str) -> np.ndarray:
        return _f32([getattr(scaling, field) for scaling in scalings])

    missing = graph.op("IsNaN", raw)
    clipped = graph.op("Min", graph.op("Max", raw, each("low")), each("high"))
    scaled = graph.op("Div", graph.op("Sub", clipped, each("center")), each("spread"))
    if any(powers := [scaling.transform == "power" for scaling in scalings]):
        scaled = graph.op("Where", powers, graph.op("Mul", graph.op("Asinh", scaled), each("gain")), scaled)
    blocks = [(graph.op("Where", missing, _f32(0), scaled), slots)]
    if ranked := [at for at, scaling in enumerate(scalings) if scaling.transform == "quantile"]:
        levels = _interpolated(graph, graph.op("Gather", clipped, ranked, axis=1), [scalings[at] for at in ranked])
        blocks.append(
            (
                graph.op("Where", graph.op("Gather", missing, ranked, axis=1), _f32(0), levels),
                [slots[at] for at in ranked],
            )
        )
    flagged = [(column, leaf, at) for column, (leaf, at) in enumerate(numbers) if at in leaf.indicators]
    if flagged:
        indicators = graph.op("Gather", graph.floats(missing), [column for column, _, _ in flagged], axis=1)
        blocks.append(
            (indicators, [(id(leaf), len(leaf.scalings) + leaf.indicators.index(at)) for _, leaf, at in flagged])
        )
    return blocks


def _interpolated(graph: Graph, value: str, scalings: list[Scaling]) -> str:
    """A piecewise-linear function is a sum of ramps, one between each pair of knots."""
    size = max(2, *(len(scaling.knots) for scaling in scalings))
    knots, levels = (
        np.array([np.pad(getattr(scaling, field), (0, size - len(scaling.knots)), "edge") for scaling in scalings])
        for field in ("knots", "levels")
    )
    widths = np.diff(knots)
    along = graph.op(
        "Div",
        graph.op("Sub", graph.op("Unsqueeze", value, [2]), _f32(knots[:, :-1])),
        _f32(np.where(widths > 0, widths, 1)),
    )
    ramps = graph.op("Mul", graph.op("Clip", along, _f32(0), _f32(1)), _f32(np.diff(levels)))
    return graph.op("Add", graph.op("ReduceSum", ramps, [2], keepdims=0), _f32(levels[:, 0]))


def _cycles(graph: Graph, seconds: str) -> str:
    periods = np.array([DAY, DAY, WEEK, WEEK], np.float64)
    angles = graph.op("Mul", graph.op("Mod", seconds, periods, fmod=1), 2 * math.pi / periods)
    waves = graph.op("Sin", graph.floats(graph.op("Add", angles, np.array([0, 0.5, 0, 0.5]) * math.pi)))
    return graph.op("Where", graph.op("IsNaN", waves), _f32(0), waves)


def _bag(graph: Graph, bag: Bag, text: str) -> str:
    if bag.is_indexed:
        padded = graph.op(
            "Pad", _label(graph, Label(path=bag.path, labels=bag.labels), text, "str"), [0, 0, 0, bag.length], _f32(1)
        )
        return graph.op("Slice", padded, [0], [bag.length], [1])
    places = [*map(float, range(len(bag.labels))), -1.0]
    found = graph.lookup(text, float(len(bag.labels)), keys_strings=[*bag.labels, ""], values_floats=places)
    hits = graph.floats(graph.op("Equal", graph.op("Unsqueeze", found, [2]), _f32(range(bag.width))))
    return graph.op("Min", graph.op("ReduceSum", hits, [1], keepdims=0), _f32(1))


def _label(graph: Graph, label: Label, value: str, dtype: str) -> str:
    indices = [at + 2.0 for at in range(len(label.labels))]
    if dtype == "str":
        return graph.lookup(value, 0.0, keys_strings=[*label.labels, ""], values_floats=[*indices, 1.0])
    numbers, indices = label_numbers(label) or [0], indices or [0.0]
    if dtype == "int64":
        return graph.lookup(value, 0.0, keys_int64s=numbers, values_floats=indices)
    if all(isinstance(number, int) for number in numbers):
        whole = graph.op("Cast", value, to=TensorProto.INT64)
        found = graph.lookup(whole, 0.0, keys_int64s=numbers, values_floats=indices)
        found = graph.op(
            "Where", graph.op("Equal", graph.op("Cast", whole, to=TensorProto.DOUBLE), value), found, _f32(0)
        )
    else:
        found = graph.lookup(graph.floats(value), 0.0, keys_floats=list(map(float, numbers)), values_floats=indices)
    return graph.op("Where", graph.op("IsNaN", graph.floats(value)), _f32(1), found)
