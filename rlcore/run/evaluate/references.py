"""What a lift may be measured over, other than the logging policy and another run: a control action, or a rule."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rlcore.data.features.actions import LabelledActions, places_among
from rlcore.data.store.discounting import Discounting
from rlcore.data.store.store import Store
from rlcore.data.store.transitions import Transitions
from rlcore.errors import ConfigError, DataError, option
from rlcore.evaluation.arrays import Indices
from rlcore.evaluation.sample.probabilities import ActionProbabilities, Rule, one_action, rule_probabilities
from rlcore.policy.model import PolicyModel
from rlcore.policy.policy import Policy, consulted_policies


@dataclass
class Reference:
    probabilities: Callable[[Store, Indices], ActionProbabilities]  # in these rows, by the store's items
    needs_rows: bool = False  # whether the store must keep the logged columns
    consulted: list[PolicyModel] = field(default_factory=list)  # the trained policies that a rule has asked so far


def reference_to(against: Any, against_action: Any) -> Reference | None:
    if against is not None and against_action is not None:
        raise ConfigError(f"Give {option('against', '...')} or {option('against_action', '...')}, not both.")
    if against is not None:
        return _rule(against)
    return None if against_action is None else Reference(lambda store, rows: _control(store, rows, against_action))


def _rule(rule: Rule | Policy) -> Reference:
    if not (callable(rule) or isinstance(rule, Policy)):
        raise ConfigError(f"A lift cannot be measured against {rule!r:.60}. Give a rule or a Policy.")
    consulted: list[PolicyModel] = []

    def probabilities(store: Store, rows: Indices) -> ActionProbabilities:
        with consulted_policies() as models:
            pi = rule_probabilities(rule.predict if isinstance(rule, Policy) else rule, store, rows)
        consulted.extend(models)
        return pi

    return Reference(probabilities, needs_rows=True, consulted=consulted)


def _control(store: Store, rows: Indices, action: Any) -> ActionProbabilities:
    actions = store.codec.actions
    label = actions.label_of(action) if isinstance(actions, LabelledActions) else ""
    (item,) = places_among(store.codec.labels, [label], "against_action")
    is_open = ~store.actions.allows(rows, np.full(len(rows), item)) & (store.actions.offer_sizes(rows) > 1)
    if is_open.any():
        raise DataError(
            f"against_action: {label!r} is not allowed in {is_open.sum():,} rows that offer a choice. Say what the "
            "control does there, with a rule as against."
        )
    return one_action(Transitions(store, Discounting(1)), rows, item)
