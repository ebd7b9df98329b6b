"""A body, a last layer and a head, as the one object that trainers and policies call."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from rlcore.batch import Layout, State
from rlcore.errors import ConfigError
from rlcore.networks.bodies import Network, NetworkConfig
from rlcore.networks.heads import Head, ValueScale
from rlcore.networks.q_function import QFunction, check_action
from rlcore.networks.readouts import ActionReadout, CandidateReadout
from rlcore.networks.reuse import reused


@dataclass(frozen=True)
class Blueprint:
    """What a Q-network is built from, apart from its head."""

    body: type[Network]
    config: NetworkConfig
    layout: Layout
    actions: int | Layout  # how many there are, or the layout of their features


class QNetwork(QFunction):
    """A body, a last layer and a head: the Q-function that `Trainer.new_network` makes.

    Args:
        blueprint: The body's class and config, and the shapes of states and actions.
        head: What the last layer's numbers mean.
        scale: The size of the logged returns. Values are in the reward's own units.
    """

    def __init__(self, blueprint: Blueprint, head: Head, scale: ValueScale) -> None:
        super().__init__()
        self.blueprint, self.head, self.scale = blueprint, head, scale
        self._build_layers()
        self._is_linear = type(head).output is Head.output and type(head).value is Head.value
        self.low_precision = False  # set by a trainer

    def _build_layers(self) -> None:
        self.body = self.blueprint.body(self.blueprint.config, self.blueprint.layout)
        self.readout = self._build_readout(self.head.size)

    def _build_readout(self, size: int) -> ActionReadout | CandidateReadout:
        actions = self.blueprint.actions
        options = (size, self.blueprint.config.dueling, self.body.shares_between_states)
        if isinstance(actions, Layout):
            return CandidateReadout(self._hidden_width(), actions, *options)
        return ActionReadout(self._hidden_width(), actions, *options)

    def _hidden_width(self) -> int:
        with torch.no_grad():
            hidden = self.body.eval()(torch.zeros(2, self.blueprint.layout.width))
        self.body.train()
        if hidden.dim() != 2 or len(hidden) != 2:
            raise ConfigError(
                f"{type(self.body).__name__}.forward must return [rows, width]; for 2 rows it gave "
                f"{list(hidden.shape)}."
            )
        return hidden.shape[1]

    @reused
    def hidden(self, state: State) -> Tensor:
        """The body's output, [B, H]."""
        return self._in_precision(self.body, state.features)

    def _in_precision(self, layers: nn.Module, features: Tensor) -> Tensor:
        if not self.low_precision:
            return layers(features)
        with torch.autocast(features.device.type, torch.bfloat16):
            return layers(features).float()  # the last layer, and so every target, stays float32

    def values(self, state: State) -> Tensor:
        if not self._is_linear:
            return self.head.value(self._every(state), self.scale)
        if self.head.size == 1:
            return self.head.output(self._every(state).squeeze(2), self.scale)
        return self.head.output(self.readout.mean(self.hidden(state), state), self.scale)

    def at(self, state: State, action: Tensor) -> Tensor:
        check_action(state, action)
        raw = self.readout.at(self.hidden(state), state, action)
        return self.head.output(raw, self.scale).squeeze(1)

    def outputs(self, state: State) -> Tensor:
        return self.head.output(self._every(state), self.scale)

    def _every(self, state: State) -> Tensor:
        return self.readout.every(self.hidden(state), state)
