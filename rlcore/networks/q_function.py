"""The plug-in that trainers train and policies ship."""

from typing import Any

import torch
from torch import Tensor, nn

from rlcore.batch import State
from rlcore.errors import ConfigError
from rlcore.networks.heads import Head, QuantileHead
from rlcore.networks.regularizer import LogSample, Regularizer, TrainingContext


class QFunction(nn.Module):
    """Scores for the actions of encoded states. A policy takes the allowed action whose value is highest.

    A subclass writes `values`, or `outputs` if it gives several numbers for an action; the other methods follow from
    that one. It is saved as its constructor's arguments and its weights. So the arguments must be numbers, text,
    `Layout`s, `ValueScale`s, `Head`s, config sections, other Q-functions, or lists and dicts of them.

    Attributes:
        head: What `outputs` mean; by default, one value.

    Example:
        >>> class Linear(rlcore.QFunction):
        ...     def __init__(self, layout, actions):
        ...         super().__init__()
        ...         self.embed = rlcore.Embed(layout)
        ...         self.layer = torch.nn.Linear(self.embed.width, actions)
        ...
        ...     def values(self, state):
        ...         return self.layer(self.embed(state.features))
        >>> Linear(rlcore.Layout(3), 2).at(rlcore.State(torch.zeros(5, 3)), torch.ones(5).long()).shape
        torch.Size([5])
    """

    head: Head = Head()

    def __new__(cls, *arguments: Any, **named: Any) -> Any:
        instance = super().__new__(cls)
        vars(instance)["_made_from"] = arguments, named  # past nn.Module, which would take them for submodules
        return instance

    def values(self, state: State) -> Tensor:
        """The Q-value of every action, `[B, A]`, in the reward's units."""
        if type(self).outputs is QFunction.outputs:
            raise ConfigError(f"{type(self).__name__} must define values or outputs.")
        outputs = self.outputs(state)
        distribution = self.head.distribution(outputs)
        return outputs.mean(2) if distribution is None else (distribution[0] * distribution[1]).sum(2)

    def outputs(self, state: State) -> Tensor:
        """The head's output for every action, `[B, A, size]`."""
        return self.values(state)[:, :, None]

    def at(self, state: State, action: Tensor) -> Tensor:
        """The head's output for one `action` `[B]` in each row: `[B]`, or `[B, size]` where the size is above 1."""
        check_action(state, action)
        return pick(self.outputs(state), action).squeeze(1)

    def quantiles(self, state: State, action: Tensor, levels: Tensor) -> Tensor:
        """The return's quantiles `[B, N]` for `action` `[B]`, at any `levels` `[B, N]` from 0 to 1.

        It needs a `QuantileHead`, between whose own levels it interpolates.
        """
        if not isinstance(self.head, QuantileHead) or self.head.size < 2:
            raise ConfigError("Quantiles need a network with a QuantileHead.")
        known, last = self.at(state, action), self.head.size - 1
        place = (levels * self.head.size - 0.5).clamp(0, last)
        lower = place.long().clamp(max=last - 1)
        return torch.lerp(known.gather(1, lower), known.gather(1, lower + 1), place - lower)

    def hidden(self, state: State) -> Tensor:
        """What the last layer sees, `[B, H]`. Only hooks of one's own call it."""
        raise ConfigError(f"{type(self).__name__} does not define hidden.")

    def forward(self, state: State) -> Tensor:
        """The same as `values`."""
        return self.values(state)

    def values_for_choosing(self, state: State) -> Tensor:
        """`[B, A]`: what a policy and `Trainer.next_action` maximise, and `predict` reports; by default `values`.

        The ensemble takes its pessimism off here, and nowhere else.
        """
        return self.values(state)

    def init_from_data(self, sample: LogSample) -> None:
        """Set any weights that depend on the logs, from `sample`. It is called once, before training."""

    def build_regularizer(self, context: TrainingContext) -> Regularizer | None:
        """The terms, curves and warnings that this network adds to any trainer's, for a run with this `context`."""
        return None


class StateValue(nn.Module):
    """V(s), from `Trainer.new_value_network`. Called with a `State`, it returns `[B]` in the reward's units."""

    def __init__(self, single_action: QFunction) -> None:
        super().__init__()
        self.single_action = single_action

    def forward(self, state: State) -> Tensor:
        return self.single_action.at(state, state.features.new_zeros(len(state), dtype=torch.long))


def pick(every: Tensor, action: Tensor) -> Tensor:
    """One action's outputs [B, size], of every action's [B, A, size]."""
    return every.gather(1, action[:, None, None].expand(-1, 1, every.shape[2])).squeeze(1)


def check_action(state: State, action: Tensor) -> None:
    if action.shape != state.features.shape[:1]:
        raise ValueError(f"action has shape {list(action.shape)}, but one for each row is [{len(state)}]")
