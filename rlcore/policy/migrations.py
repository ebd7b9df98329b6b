"""The descriptions of policies in earlier formats, brought up to today's."""

from pathlib import Path
from typing import Any

from rlcore.code import plugins
from rlcore.data.features.codec import Codec
from rlcore.policy.recipes import ClassNamer, recipe_of


def migrated(saved: dict[str, Any]) -> dict[str, Any]:
    if saved["format_version"] == 1:
        return _from_format_1(saved)
    return _from_format_2(saved) if saved["format_version"] == 2 else saved


def _from_format_2(saved: dict[str, Any]) -> dict[str, Any]:
    """An ensemble's `values` had the pessimism taken off, and a user's Q-function around one relies on that."""

    def pessimistic(recipe: Any) -> Any:
        if isinstance(recipe, list):
            return [pessimistic(item) for item in recipe]
        if not isinstance(recipe, dict):
            return recipe
        if recipe.get("class") == "ensemble_q_network":
            return recipe | {"class": "pessimistic_ensemble_q_network"}
        return {key: pessimistic(item) for key, item in recipe.items()}

    is_bare = saved["network"]["class"] == "ensemble_q_network"
    return saved if is_bare else saved | {"network": pessimistic(saved["network"])}


def _from_format_1(saved: dict[str, Any]) -> dict[str, Any]:
    """It knew only QNetwork, and named its body and head. The file of a custom one lay beside policy.json."""
    codec = Codec.model_validate(saved["codec"])

    def class_of(part: dict[str, Any]) -> dict[str, Any]:
        copy = None if plugins.was_given(part["type"]) else part.get("copy_of_file")
        return {"class": part["type"], "code": copy and f"{Path(copy).name}:{part['type'].rpartition(':')[2]}"}

    body = class_of(saved["network"])
    config = {"config_of": body, "settings": saved["network"]["settings"]}
    shapes = recipe_of([codec.encoder.layout, codec.action_shape], ClassNamer())
    blueprint = {"class": "blueprint", "arguments": [body, config, *shapes], "named": {}}

    def q_network(head: dict[str, Any], scale: dict[str, Any]) -> dict[str, Any]:
        return {
            "class": "q_network",
            "arguments": [blueprint, head, {"class": "scale", "settings": scale}],
            "named": {},
        }

    return saved | {
        "network": q_network(class_of(saved["head"]) | {"settings": saved["head"]["settings"]}, saved["scale"]),
        "imitator": q_network({"class": "values", "settings": {}}, {}) if saved["bcq_threshold"] else None,
        "choice": {"temperature": saved["temperature"]},
    }
