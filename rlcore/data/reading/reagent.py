"""The column names and conventions of ReAgent's logs, before and after its timeline step."""

import pyarrow as pa
import pyarrow.compute as pc

from rlcore.data import values
from rlcore.data.config import DataConfig
from rlcore.data.reading.logs import Logs
from rlcore.errors import DataError

_REQUIRED = {"episode": ["mdp_id"], "order": ["sequence_number"], "features": ["state_features"]}
_OPTIONAL = {
    "propensity": ["action_probability", "propensity"],
    "allowed_actions": ["possible_actions", "possible_actions_mask"],
}
_AFTER_TIMELINE = {
    "next_action": ["next_action"],
    "next_allowed_actions": ["possible_next_actions", "possible_next_actions_mask"],
    "time_gap": ["time_diff"],
}
NOT_TERMINAL = "not_terminal"
EXTRA_COLUMNS = [NOT_TERMINAL, "state_features_presence", "next_state_features_presence"]


def with_presets(config: DataConfig, logs: Logs) -> DataConfig:
    """`config`, with ReAgent's name for each column that it leaves open."""
    presets: dict[str, object] = {**_REQUIRED, "action": "action", "reward": "reward"}
    optional = dict(_OPTIONAL)
    if "next_state_features" in logs.names:
        presets["next_features"] = ["next_state_features"]
        optional |= _AFTER_TIMELINE
    for key, choices in optional.items():
        present = logs.types([name for name in choices if name in logs.names])
        presets[key] = next((name for name, kind in present.items() if not pa.types.is_null(kind)), None)
    if "reward" in logs.names and values.is_nested(logs.types(["reward"])["reward"]):
        raise DataError(
            "These logs come from ReAgent's multi-step timeline job. Use its single-step table, or the logs "
            "before the job, and set n_step."
        )
    return config.model_copy(update={key: value for key, value in presets.items() if not getattr(config, key)})


def apply_presence(rows: pa.RecordBatch) -> pa.RecordBatch:
    """Dense vectors come with `<name>_presence` flags; a value that is not present becomes null."""
    for name in ("state_features", "next_state_features"):
        if {name, f"{name}_presence"} <= set(rows.schema.names):
            (lengths, flat), (flagged, present) = values.entries(rows[name]), values.entries(rows[f"{name}_presence"])
            if (lengths != flagged).any():
                raise DataError(f"Columns {name!r} and '{name}_presence' have lists of different lengths.")
            masked = values.lists(lengths, pc.if_else(present.cast(pa.bool_()), flat, None))
            rows = rows.set_column(rows.schema.get_field_index(name), name, masked)
    return rows
