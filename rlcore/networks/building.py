"""From a blueprint and a head to the Q-network that suits them."""

from dataclasses import replace

from rlcore.networks.ensemble.config import EnsembleConfig
from rlcore.networks.ensemble.network import Ensemble
from rlcore.networks.ensemble.q_network import EnsembleQNetwork
from rlcore.networks.heads import Head, ImplicitQuantileHead, ValueScale
from rlcore.networks.implicit import ImplicitQuantileNetwork
from rlcore.networks.q_network import Blueprint, QNetwork


def q_network(blueprint: Blueprint, head: Head, scale: ValueScale) -> QNetwork:
    if blueprint.body is Ensemble:
        return EnsembleQNetwork(blueprint, head, scale)
    return (ImplicitQuantileNetwork if isinstance(head, ImplicitQuantileHead) else QNetwork)(blueprint, head, scale)


def for_states_alone(blueprint: Blueprint) -> Blueprint:
    """With a single action, whose Q-value is the state's value."""
    changes: dict[str, object] = {"dueling": False}
    if isinstance(blueprint.config, EnsembleConfig):
        changes |= {"advantages": blueprint.config.values, "pessimism": 0.0, "propensity_term": False}
    return replace(blueprint, config=blueprint.config.replacing(**changes), actions=1)
