"""A policy as one ONNX file, with its feature encoding, masks and BCQ inside.

It may import `data`.
"""

import importlib.util
import os
from pathlib import Path

from rlcore.atomic import replacing
from rlcore.errors import ConfigError
from rlcore.policy.policy import Policy, model_of


def export_onnx(policy: Policy, out: str | os.PathLike[str]) -> None:
    """Write `policy` to the file `out`, after checking under onnxruntime that it agrees with `policy.predict`."""
    if absent := [name for name in ("onnx", "onnxruntime", "onnxscript") if not importlib.util.find_spec(name)]:
        raise ConfigError(f"Exporting needs {', '.join(absent)}. Install them: pip install onnx onnxruntime onnxscript")
    if Path(out).suffix != ".onnx":
        raise ConfigError(f"The file's name must end in .onnx, not {Path(out).name!r}.")
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # its official builds send some, and read this on import
    from rlcore.policy.export.agreement import check_agreement
    from rlcore.policy.export.model import build_model

    model, inputs, candidate_inputs = build_model(model_of(policy))
    serialised = model.SerializeToString()
    check_agreement(model_of(policy), serialised, inputs, candidate_inputs)
    with replacing(Path(out)) as partial:
        partial.write_bytes(serialised)
