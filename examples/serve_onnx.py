"""Serving without torch or rlcore. Usage: python examples/serve_onnx.py POLICY.onnx '{"feature": value, ...}'

The state may list the eligible actions under "allowed"; a feature that is left out counts as missing.
"""

import json
import os
import sys
from typing import Any

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # onnxruntime's official builds send some by default

import numpy as np
import onnxruntime

TYPES = {"tensor(float)": np.float32, "tensor(double)": np.float64, "tensor(int64)": np.int64, "tensor(string)": object}


def choose(session: onnxruntime.InferenceSession, state: dict[str, Any]) -> Any:
    actions = json.loads(session.get_modelmeta().custom_metadata_map["actions"])
    feed = {"allowed": np.array([[action in state.get("allowed", actions) for action in actions]])}
    for slot in session.get_inputs():
        if slot.name != "allowed":
            missing = "" if slot.type == "tensor(string)" else np.nan
            feed[slot.name] = np.array([state.get(slot.name, missing)], TYPES[slot.type])
    (index,) = session.run(["action_index"], feed)[0]
    return actions[index] if index >= 0 else None


if __name__ == "__main__":
    print(choose(onnxruntime.InferenceSession(sys.argv[1]), json.loads(sys.argv[2])))
