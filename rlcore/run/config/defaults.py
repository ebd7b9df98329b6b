"""`resolve`: every key that a config leaves unset gets its value here, with the reason for it."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from rlcore.data.store.store import Store
from rlcore.policy.model import PolicyModel
from rlcore.policy.saving import read_policy
from rlcore.run.config.config import Config, defaults_from_keys
from rlcore.run.config.from_logs import defaults_from_logs, length_of_one_network, reason_for_one_network
from rlcore.run.config.identity import flattened
from rlcore.run.config.inheriting import resuming, starting_from

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Resolved:
    config: Config
    store: Store
    earlier: PolicyModel | None  # that of `run.init_from`
    reasons: dict[str, str]  # by key path, for each unset key whose default follows from something else


def resolve(
    config: Config, prepare_logs: Callable[[Config, PolicyModel | None], Store], saved: dict[str, Any] | None = None
) -> Resolved:
    """An unset key comes from the first of these that has a value for it.

    1. The `saved` config of the run that is being resumed.
    2. The run that `run.init_from` names.
    3. The training split of the logs, which can be prepared only once the first two have had their say.
    4. The other keys.
    """
    given, reasons, earlier = dict(flattened(config._given())), dict[str, str](), None
    if saved:
        before, config = config, resuming(config, saved)
        reasons |= dict.fromkeys(_changed_keys(before, config), "The run that was resumed had this value.")
    if config.run.init_from:
        earlier = read_policy(config.run.init_from, allow_code=True)  # the config itself names that run
        before, config = config, starting_from(config, earlier)
        reasons |= dict.fromkeys(_changed_keys(before, config), "The run in run.init_from had this value.")

    store = prepare_logs(config, earlier)
    if reason := reason_for_one_network(config, store):
        logger.info("%s, so one wide network is trained rather than an ensemble.", reason)
        config = Config.load(config, {"network.type": "mlp"})
        reasons["network.type"] = f"{reason}, so there is no noise for an ensemble to average out."
    from_logs = [length_of_one_network(store)] if reason else list(defaults_from_logs(config, store))
    if saved:  # a key that it lacks is newer than that run, and stays at its plain default
        from_logs = []
    config = config._with_default_values(from_logs)

    for default in (*from_logs, *defaults_from_keys(config)):
        if default.key not in given and attrgetter(default.key)(config) == default.value:
            reasons.setdefault(default.key, default.reason)
    if config.network.type == "mlp" and "network.type" not in given:
        reasons.setdefault("network.type", "trainer.plain, or the other network keys, describe one network.")
    return Resolved(config, store, earlier, reasons)


def _changed_keys(before: Config, after: Config) -> list[str]:
    old = dict(flattened(before.to_dict()))
    # Paths may hold tables, which do not compare as one value.
    return [key for key, value in flattened(after.to_dict()) if not key.endswith(".path") and old.get(key) != value]
