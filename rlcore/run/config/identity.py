"""What decides what a run learns. A run resumes only if none of it has changed."""

import logging
import sys
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel

from rlcore.code.digests import bytecode_digests, digest, source_digest
from rlcore.data.store.store import Store
from rlcore.errors import FolderError
from rlcore.networks.bodies import network_class
from rlcore.run.config.config import Config, trainer_class

logger = logging.getLogger(__name__)

ROLLOUT_KEYS = ("policy.epsilon", "policy.max_share", "policy.budget")  # they apply once training has ended
FREE_TO_CHANGE = {
    *("data.path", "data.action_features.path", "data.memory_limit", "data.cache_dir", "data.assume_unconfounded"),
    *("data.adjust_for", "evaluation.min_lift", "evaluation.segments", "evaluation.tree_columns", "evaluation.where"),
    *ROLLOUT_KEYS,
    *("run.dir", "run.steps", "run.device", "run.threads", "run.compile", "run.evaluate", "run.observers"),
    *("run.checkpoint_every", "run.keep_checkpoints", "run.log_every", "run.max_steps", "run.jobs", "run.evaluators"),
}
_PARTS_OF_THE_LOGS = {
    "features": ("state",),
    "rewards or metrics": ("outcomes",),
    "actions": ("action", "label", "allowed", "offsets", "candidates", "items"),
    "propensities": ("propensity",),
    "history": ("recalled",),
    "weights": ("weight",),
    "extras": ("extras",),
    "episodes": ("flags", "gap", "episode_group", "episode_split"),
}
# Format 1 digested every field of the codec, which were these. A later one counts only once it leaves its default.
_FIRST_CODEC_FIELDS = {
    *("encoder", "actions", "allowed_column", "columns", "features", "kind", "labels", "stored_as", "flag_order"),
    *("path", "constant", "scalings", "indicators"),
    *("transform", "offset", "low", "high", "center", "spread", "gain", "knots", "levels"),
}


def identity_of(config: Config, store: Store) -> dict[str, Any]:
    settings = dict(flattened(config.to_dict()))
    for key in ("trainer.type", "network.type"):  # a file may move, so long as the class in it stays the same
        if ".py:" in settings[key]:
            settings[key] = settings[key].rpartition(":")[2]
    classes = {"trainer": trainer_class(config.trainer.type), "network": network_class(config.network.type)}
    digests = store.description.digests
    return {
        "settings": {key: value for key, value in settings.items() if key not in FREE_TO_CHANGE},
        "code": {role: source_digest(cls) for role, cls in classes.items()},
        "definitions": bytecode_digests(*classes.values()),
        "python": sys.implementation.cache_tag,
        "logs": {part: [digests.get(name) for name in names] for part, names in _PARTS_OF_THE_LOGS.items()}
        | {"labels or scaling": digest(store.codec.model_dump_json(exclude=_neutral_fields(store.codec)))},
        "rows": len(store),
    }


def logs_digest(store: Store) -> str:
    """Of the episodes and their outcomes, which no encoding of the features changes."""
    return digest("".join(store.description.digests[name] for name in ("episode_id", "episode_start", "outcomes")))


def require_same(saved: dict[str, Any], now: dict[str, Any], config: Config) -> None:
    """`now` is the identity of `config`. A key that is newer than the saved run stood at its default there."""
    defaults = {key: value for key, value in _defaults(config) if key in now["settings"]}
    changes = [
        f"{key} was {value!r}, and is now {now['settings'].get(key)!r}"
        for key, value in (defaults | saved["settings"]).items()
        if _without_flags_off(now["settings"].get(key)) != _without_flags_off(value)
    ]
    changes += _code_changes(saved, now)
    if parts := [part for part, digests in saved["logs"].items() if now["logs"][part] != digests]:
        rows = f"; {saved['rows']:,} rows then and {now['rows']:,} now" if saved["rows"] != now["rows"] else ""
        changes.append(f"the data read from the logs has changed ({', '.join(parts)}{rows})")
    if changes:
        raise FolderError(
            "Cannot resume, because what is learned would change:\n"
            + "".join(f"  - {change}\n" for change in changes)
            + "Undo the change, or train in a new run.dir; run.init_from starts from this run's weights."
        )


def _without_flags_off(value: Any) -> Any:
    """Of a list of sections, such as an ensemble's members. A saved one lacks the flags that were added later."""
    if not (isinstance(value, list) and all(isinstance(section, dict) for section in value)):
        return value
    return [{key: item for key, item in section.items() if item is not False} for section in value]


def _code_changes(saved: dict[str, Any], now: dict[str, Any]) -> list[str]:
    roles = [role for role, code in saved["code"].items() if code and now["code"][role] not in (code, None)]
    changes = [f"the {role}'s code has changed" for role in roles]
    if changes:
        return changes
    if saved.get("python") != now["python"]:  # format 1 did not say
        if now["definitions"]:
            logger.warning("The run began under another Python or rlcore, so edits to helpers cannot be noticed.")
        return []
    before, after = saved["definitions"], now["definitions"]
    return [
        f"the code of {name} has changed" for name in sorted({*before, *after}) if before.get(name) != after.get(name)
    ]


def flattened(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, dict) and (not prefix or key in ("split", "action_features", "history")):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _defaults(section: BaseModel, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Those that are plain values, by key path."""
    for key, field in type(section).model_fields.items():
        if isinstance(value := getattr(section, key), BaseModel):
            yield from _defaults(value, f"{prefix}{key}.")
        elif isinstance(field.default, bool | int | float | str | None) or field.default in ([], {}):
            yield prefix + key, field.default


def _neutral_fields(value: Any) -> dict[Any, Any]:
    """The later fields within `value` that hold their defaults, in the form of pydantic's `exclude`."""
    if isinstance(value, list):
        return {at: _neutral_fields(item) for at, item in enumerate(value) if isinstance(item, BaseModel)}
    if not isinstance(value, BaseModel):
        return {}
    found: dict[str, Any] = {}
    for name, field in type(value).model_fields.items():
        inner = getattr(value, name)
        is_neutral = name not in _FIRST_CODEC_FIELDS and inner == field.default
        found[name] = is_neutral or _neutral_fields(inner)
    return {name: fields for name, fields in found.items() if fields}
