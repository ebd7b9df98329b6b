"""A Q-function as JSON: its class, and the arguments that it was made from."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from rlcore.batch import Layout
from rlcore.code import plugins
from rlcore.code.bundling import Bundle, BundlingError
from rlcore.errors import ConfigError, option
from rlcore.networks.bodies import MLP, MLPConfig, NetworkConfig, Table
from rlcore.networks.ensemble.config import EnsembleConfig
from rlcore.networks.ensemble.network import Ensemble
from rlcore.networks.ensemble.q_network import EnsembleQNetwork, PessimisticEnsembleQNetwork
from rlcore.networks.heads import CategoricalHead, Head, ImplicitQuantileHead, QuantileHead, ValueScale
from rlcore.networks.implicit import ImplicitQuantileNetwork
from rlcore.networks.q_function import QFunction, StateValue
from rlcore.networks.q_network import Blueprint, QNetwork

# The only classes that a policy may name without `allow_code`. Saved policies hold these names, so they never change.
BUILT_IN: dict[str, type] = {
    "q_network": QNetwork,
    "ensemble_q_network": EnsembleQNetwork,
    "pessimistic_ensemble_q_network": PessimisticEnsembleQNetwork,
    "implicit_quantile_network": ImplicitQuantileNetwork,
    "blueprint": Blueprint,
    "layout": Layout,
    "scale": ValueScale,
    "mlp": MLP,
    "table": Table,
    "ensemble": Ensemble,
    "network_config": NetworkConfig,
    "mlp_config": MLPConfig,
    "ensemble_config": EnsembleConfig,
    "values": Head,
    "quantiles": QuantileHead,
    "implicit_quantiles": ImplicitQuantileHead,
    "categorical": CategoricalHead,
    "state_value": StateValue,
}
_NAMES = {cls: name for name, cls in BUILT_IN.items()}


def recipe_of(value: Any, name_class: Callable[[type], dict[str, Any]]) -> Any:
    def recipe(part: Any) -> Any:
        return recipe_of(part, name_class)

    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, list):
        return [recipe(item) for item in value]
    if isinstance(value, tuple):
        return {"tuple": [recipe(item) for item in value]}
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {"dict": {key: recipe(item) for key, item in value.items()}}
    if isinstance(value, type):
        return {"class": _NAMES[value]} if value in _NAMES else name_class(value)
    if isinstance(value, BaseModel):  # a section's `type` may be a path on this machine, and nothing reads it again
        return recipe(type(value)) | {"settings": value.model_dump(mode="json", exclude={"type"})}
    if isinstance(value, QFunction):
        arguments, named = vars(value)["_made_from"]
    elif isinstance(value, StateValue):
        arguments, named = (value.single_action,), {}
    elif isinstance(value, Layout | Blueprint):
        arguments, named = (), {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    else:
        raise ConfigError(
            f"A Q-function cannot be saved with a {type(value).__name__} among its constructor's arguments. Give it "
            "numbers, text, layouts, heads, config sections or other Q-functions, and build the rest inside it."
        )
    return recipe(type(value)) | {"arguments": recipe(list(arguments)), "named": recipe(named)["dict"]}


class ClassNamer:
    """Names the user's classes in a recipe, and gathers their code."""

    def __init__(self) -> None:
        self.bundle = Bundle()
        self.faults: dict[str, str] = {}  # why a class will not load in another process

    def __call__(self, cls: type) -> dict[str, Any]:
        try:
            return {"class": plugins.reference_to(cls), "code": self.bundle.add(cls)}
        except BundlingError as error:
            self.faults[cls.__name__] = str(error)
            return {"class": plugins.reference_to(cls), "code": None}


def build(recipe: Any, folder: Path, allow_code: bool) -> Any:
    """What `recipe` describes. `folder` holds the user's code."""

    def built(part: Any) -> Any:
        return build(part, folder, allow_code)

    if isinstance(recipe, list):
        return [built(item) for item in recipe]
    if not isinstance(recipe, dict):
        return recipe
    if "tuple" in recipe:
        return tuple(built(recipe["tuple"]))
    if "dict" in recipe:
        return {key: built(item) for key, item in recipe["dict"].items()}
    if "config_of" in recipe:  # as format 1 has it
        return plugins.config_class(built(recipe["config_of"])).parse(recipe["settings"])
    cls = _class_of(recipe, folder, allow_code)
    if "settings" in recipe:
        return cls.model_validate(recipe["settings"])
    return cls(*built(recipe["arguments"]), **built({"dict": recipe["named"]})) if "arguments" in recipe else cls


def _class_of(recipe: dict[str, Any], folder: Path, allow_code: bool) -> Any:
    name = recipe["class"]
    if name in BUILT_IN:
        return BUILT_IN[name]
    if not allow_code:
        raise ConfigError(
            f"This policy's network uses {name.rpartition(':')[2]}, so loading it runs Python code. If you trust where "
            f"it came from, pass {option('allow_code')}."
        )
    if recipe["code"]:
        return plugins.load_bundled(folder, recipe["code"])
    if not plugins.was_given(name) and (".py:" in name or name.startswith("__main__:") or "<locals>" in name):
        raise ConfigError(
            f"The code of {name.rpartition(':')[2]} could not be saved with this policy, as training warned, so it "
            "loads only in the process that trained it. Move the class to a file of its own, and train again."
        )
    return plugins.resolve(name, object, {}, "")
