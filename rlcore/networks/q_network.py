"""A body, a last layer and a head, as the one object that trainers and policies call."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from rlcore.batch import Layout, State
from rlcore.errors import ConfigError
from rlcore.networks.bodies import Network, NetworkConfig
from rlcore.networks.heads import Head, ValueScale
from rlcore.networks.readouts import ActionReadout, CandidateReadout


@dataclass(frozen=True)
class Blueprint:
    """What a Q-network is built from, apart from its head."""

    body: type[Network]
    config: NetworkConfig
    layout: Layout
    actions: int | Layout  # how many there are, or the layout of their features


class QNetwork(nn.Module):
    """Values, and outputs that are values, are in the reward's own units."""

    def __init__(self, blueprint: Blueprint, head: Head, scale: ValueScale) -> None:
        super().__init__()
        self.blueprint, self.head, self.scale = blueprint, head, scale
        self.body = blueprint.body(blueprint.config, blueprint.layout)
        options = (head.size, blueprint.config.dueling, self.body.shares_between_states)
        self.readout: ActionReadout | CandidateReadout
        if isinstance(blueprint.actions, Layout):
            self.readout = CandidateReadout(self._hidden_width(), blueprint.actions, *options)
        else:
            self.readout = ActionReadout(self._hidden_width(), blueprint.actions, *options)
        self._is_linear = type(head).output is Head.output and type(head).value is Head.value
        # Set by a trainer. `memory` lasts for one batch, so that hooks may ask twice at no cost.
        self.memory: dict[int, tuple[Tensor, Tensor]] | None = None
        self.low_precision = False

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

    def hidden(self, state: State) -> Tensor:
        """The body's output, [B, H]."""
        features, memory = state.features, self.memory
        known = memory and memory.get(id(features))
        if known and (known[1].requires_grad or not torch.is_grad_enabled()):
            return known[1]
        if self.low_precision:
            with torch.autocast(features.device.type, torch.bfloat16):
                hidden = self.body(features).float()  # the last layer, and so every target, stays float32
        else:
            hidden = self.body(features)
        if memory is not None:
            memory[id(features)] = features, hidden  # holding the features keeps their id from being reused
        return hidden

    def values(self, state: State) -> Tensor:
        """The Q-value of every action, [B, A]."""
        if self._is_linear:
            return self.head.output(self.readout.mean(self.hidden(state), state), self.scale)
        return self.head.value(self.readout.every(self.hidden(state), state), self.scale)

    def at(self, state: State, action: Tensor) -> Tensor:
        """The head's output for one action in each row: [B], or [B, size] where the size is above 1."""
        if action.shape != state.features.shape[:1]:
            raise ValueError(f"action has shape {list(action.shape)}, but one for each row is [{len(state)}]")
        return self.head.output(self.readout.at(self.hidden(state), state, action), self.scale).squeeze(1)

    def outputs(self, state: State) -> Tensor:
        """The head's output for every action, [B, A, size]."""
        return self.head.output(self.readout.every(self.hidden(state), state), self.scale)

    def forward(self, state: State) -> Tensor:
        return self.values(state)
