"""The whole ONNX model: the encoders' graphs in front of the exported network."""

import json
import logging
import math
import warnings
from collections import Counter
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper
from torch import Tensor, nn

from rlcore.batch import State
from rlcore.errors import ConfigError, Error
from rlcore.policy.export.encoding import PREFIX, Graph, encode
from rlcore.policy.export.inputs import Input, inputs_of
from rlcore.policy.model import PolicyModel
from rlcore.policy.policy import Policy

OUTPUTS = ["q_values", "probabilities", "action_index"]
_TYPES = {
    "float32": TensorProto.FLOAT,
    "float64": TensorProto.DOUBLE,
    "int64": TensorProto.INT64,
    "str": TensorProto.STRING,
}


class _Serving(nn.Module):
    items: Tensor | None

    def __init__(self, policy: PolicyModel) -> None:
        super().__init__()
        self.chooser = policy.chooser
        self.register_buffer("items", policy.items)

    def forward(self, features: Tensor, allowed: Tensor, inline: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
        state = State(features, self.items)
        if inline is not None:
            state = State(features, inline.flatten(0, 1), torch.arange(allowed.numel()).view_as(allowed))
        q_values, _, probabilities, best = self.chooser(state, allowed)
        # A graph cannot raise an error, so a row that allows nothing gets no action.
        return (
            torch.where(allowed, q_values, -math.inf),
            torch.where(allowed, probabilities, 0.0),
            torch.where(allowed.any(1), best, -1),
        )


def build_model(policy: PolicyModel) -> tuple[Any, list[Input], list[Input]]:
    """The model, its inputs for the state, and its inputs for inline candidates."""
    codec, graph = policy.codec, Graph()
    item_encoder = None if codec.labels else codec.actions.encoder
    inputs, candidate_inputs = inputs_of(codec.encoder), inputs_of(item_encoder, "candidates") if item_encoder else []
    names = Counter([*(slot.name for slot in inputs + candidate_inputs), "allowed", *OUTPUTS])
    if clash := [name for name, count in names.items() if count > 1 or name.startswith(PREFIX)]:
        raise ConfigError(
            f"The ONNX model needs the name {clash[0]!r} for itself. Rename that feature column and train again."
        )

    network = onnx.compose.add_prefix(
        _export_network(policy, item_encoder.layout.width if item_encoder else 0), PREFIX + "network/"
    )
    fed = [encode(graph, codec.encoder, inputs, leading=1), "allowed"]
    if item_encoder:
        shape = graph.op("Concat", graph.op("Shape", "allowed"), np.array([item_encoder.layout.width]), axis=0)
        fed.append(graph.op("Reshape", encode(graph, item_encoder, candidate_inputs, leading=2), shape))
    for value, slot in zip(fed, network.graph.input, strict=True):
        graph.op("Identity", value, name=slot.name)
    graph.nodes += network.graph.node
    for value, name in zip(network.graph.output, OUTPUTS, strict=True):
        graph.op("Identity", value.name, name=name)

    by_action: list[int | str] = ["rows", len(codec.labels) or "candidates"]
    declared = [
        *(
            helper.make_tensor_value_info(slot.name, _TYPES[slot.dtype], ["rows", *slot.trailing_shape])
            for slot in inputs
        ),
        *(
            helper.make_tensor_value_info(slot.name, _TYPES[slot.dtype], by_action + slot.trailing_shape)
            for slot in candidate_inputs
        ),
        helper.make_tensor_value_info("allowed", TensorProto.BOOL, by_action),
    ]
    results = [helper.make_tensor_value_info(name, TensorProto.FLOAT, by_action) for name in OUTPUTS[:2]]
    results.append(helper.make_tensor_value_info(OUTPUTS[2], TensorProto.INT64, ["rows"]))
    model = helper.make_model(
        helper.make_graph(graph.nodes, "policy", declared, results, [*graph.constants, *network.graph.initializer]),
        opset_imports=[*network.opset_import, helper.make_opsetid("ai.onnx.ml", 3)],
        ir_version=network.ir_version,
        functions=network.functions,
        producer_name="rlcore",
    )
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, with the exporting machine's paths
    described = {slot.name: slot.describe() for slot in inputs + candidate_inputs}
    helper.set_model_props(model, {"actions": json.dumps(Policy(policy).actions), "inputs": json.dumps(described)})
    return model, inputs, candidate_inputs


def _export_network(policy: PolicyModel, inline_width: int) -> Any:
    free, actions = torch.export.Dim.DYNAMIC, len(policy.codec.labels) or 5
    examples = [torch.zeros(3, policy.codec.encoder.layout.width).float(), torch.ones(3, actions, dtype=torch.bool)]
    shapes = [{0: free}, {0: free}]
    if inline_width:
        examples.append(torch.zeros(3, actions, inline_width).float())
        shapes[1:] = [{0: free, 1: free}, {0: free, 1: free}]
    exporter_log = logging.getLogger("torch.onnx")
    level = exporter_log.level
    exporter_log.setLevel(logging.ERROR)  # it lists the optional libraries that it did not find
    try:
        with warnings.catch_warnings(), torch.no_grad():
            warnings.simplefilter("ignore")
            program = torch.onnx.export(
                _Serving(policy).eval(),
                tuple(examples),
                dynamic_shapes=shapes,
                dynamo=True,
                opset_version=18,
                verbose=False,
            )
    except torch.onnx.errors.OnnxExporterError as error:
        raise Error(f"This network cannot be exported to ONNX: {error.__cause__ or error}") from None
    finally:
        exporter_log.setLevel(level)
    assert program is not None
    return program.model_proto
