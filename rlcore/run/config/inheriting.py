"""A run that goes on from another takes its unset keys from there, so that no new default can change or refuse it."""

import logging
from pathlib import Path
from typing import Any

from rlcore.code import plugins
from rlcore.networks.bodies import name_of_network
from rlcore.networks.q_network import QNetwork
from rlcore.policy.model import PolicyModel
from rlcore.run.config.config import Config, is_built_in_trainer, read_saved, trainer_class
from rlcore.run.config.identity import FREE_TO_CHANGE, ROLLOUT_KEYS, flattened
from rlcore.training.config import TrainerConfig

logger = logging.getLogger(__name__)

_KEPT = {
    "run.steps",
    "run.max_steps",
    "evaluation.segments",
    "evaluation.tree_columns",
    "evaluation.where",
    *ROLLOUT_KEYS,
}
# What held in runs whose configs lack these keys.
_BEFORE_THEIR_KEYS: dict[str, Any] = {"data.sparse_lists": False, "run.update_labels": False}
_OBJECTIVE = (
    "target",
    "reward_boost",
    "lookahead",
)  # of the trainer's keys, those that say what is learned rather than how


def resuming(config: Config, saved: dict[str, Any]) -> Config:
    """Every unset key that bears on what is learned comes from the saved run, as do its length, limits and subsets."""
    given = config._given()
    saved = saved | {name: _if_same_type(saved[name], given.get(name, {})) for name in ("trainer", "network")}
    inherited = _BEFORE_THEIR_KEYS | {
        key: value for key, value in flattened(saved) if key not in FREE_TO_CHANGE - _KEPT
    }
    if "data.action_features.key" in inherited:  # the catalogue comes whole, or not at all
        inherited["data.action_features.path"] = saved["data"]["action_features"]["path"]
    if "steps" in given["run"]:  # which is then the run's whole length
        inherited.pop("run.max_steps", None)
    resumed = _filled(config, inherited)
    before = dict(flattened(config.to_dict()))
    differing = [
        f"{key}={value}"
        for key, value in flattened(resumed.to_dict())
        if key not in FREE_TO_CHANGE - {*ROLLOUT_KEYS} and before.get(key, value) != value
    ]
    if differing:
        logger.info("Keeping the saved run's %s.", ", ".join(differing))
    return resumed


def starting_from(config: Config, earlier: PolicyModel) -> Config:
    """The network and the way of learning come from `run.init_from`. The logs and the objective are the new run's."""
    given, inherited = config._given(), {}
    if blueprint := next(
        (module.blueprint for module in earlier.chooser.modules() if isinstance(module, QNetwork)), None
    ):
        network = blueprint.config.model_dump(mode="json", exclude={"max_weight"}) | {
            "type": name_of_network(blueprint.body)
        }
        inherited["network"] = _if_same_type(network, given.get("network", {}))
    if saved_config := _config_beside(Path(str(config.run.init_from))):
        saved = read_saved(saved_config)
        trainer = {key: value for key, value in saved["trainer"].items() if key not in _OBJECTIVE}
        if "type" in given.get("trainer", {}) or not is_built_in_trainer(trainer["type"]):
            trainer["type"] = config.trainer.type
        known = plugins.config_class(trainer_class(trainer["type"])).model_fields
        if trainer["type"] != saved["trainer"]["type"]:  # a key of one name may mean another thing to another trainer
            known = {key: field for key, field in known.items() if key in TrainerConfig.model_fields}
        inherited["trainer"] = {key: value for key, value in trainer.items() if key in known}
        inherited["run"] = {"batch_size": saved["run"]["batch_size"]}
    return _filled(config, dict(flattened(inherited)))


def _config_beside(run_or_policy: Path) -> Path | None:
    """None for a policy that has been moved out of its run."""
    folders = [run_or_policy, run_or_policy.parent] if run_or_policy.name == "policy" else [run_or_policy]
    return next((folder / "config.yaml" for folder in folders if (folder / "run.json").exists()), None)


def _if_same_type(saved: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """Another type has other keys. A class's file may have moved."""
    names = {str(section["type"]).rpartition(":")[2] for section in (saved, given) if "type" in section}
    return saved if len(names) == 1 else {}


def _filled(config: Config, inherited: dict[str, Any]) -> Config:
    given = dict(flattened(config._given()))

    def is_set(key: str) -> bool:
        return any(key == other or key.startswith(f"{other}.") or other.startswith(f"{key}.") for other in given)

    return Config.load(config, {key: value for key, value in inherited.items() if not is_set(key)})
