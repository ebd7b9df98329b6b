"""An ensemble's last layers, from its members' activations [M, H, B] to `size` outputs for each action."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rlcore.batch import Layout, State
from rlcore.errors import ConfigError
from rlcore.networks.ensemble.batched_mlp import BatchedMLP
from rlcore.networks.ensemble.shrinkage import Penalty, Ridge, scale_gradient
from rlcore.networks.readouts import item_at, score_candidates

_ITEM_WIDTH, _ITEM_EMBEDDING = 16, 8
_INITIAL_WEIGHT = 0.05
_MOST_FEATURES = 256
_FEW_OUTPUTS = 64  # up to which a product with transposed inputs is up to ten times slower than transposing its result


class ActionMembers(nn.Module):
    """For a fixed set of actions. With `centred`, a member's outputs add up to 0 over them.

    A `pooled` member has weights for each feature of the actions, such as a part, in place of each action.
    """

    basis: Tensor | None  # [A, features]
    is_pooled: Tensor

    def __init__(
        self, members: int, width: int, actions: int, size: int, centred: bool, pooled: Sequence[bool] = ()
    ) -> None:
        super().__init__()
        self.actions, self.size, self.centred = actions, size, centred
        self.weight = nn.Parameter(_INITIAL_WEIGHT * torch.randn(members, actions, size, width))
        self.bias = nn.Parameter(torch.zeros(members, actions, size))
        self.register_buffer("basis", torch.zeros(actions, min(actions, _MOST_FEATURES)) if any(pooled) else None)
        self.register_buffer("is_pooled", torch.tensor(pooled).view(-1, 1, 1), persistent=False)

    def describe_actions(self, features: Tensor | None) -> None:
        """Of too many `features` [A, D], the largest are kept."""
        if self.basis is None:
            return
        if features is None:
            raise ConfigError("network.advantages: a pooled member needs actions that have parts or are numbers.")
        kept = features.norm(dim=0).argsort(descending=True, stable=True)[: self.basis.shape[1]]
        self.basis[:, : len(kept)] = features[:, kept]

    def _for_actions(self, parameter: Tensor) -> Tensor:
        """[M, A, ...]"""
        if self.basis is not None:
            own = parameter.flatten(2)
            parameter = torch.where(self.is_pooled, self.basis @ own[:, : self.basis.shape[1]], own).view_as(parameter)
        return parameter - parameter.mean(1, keepdim=True) if self.centred else parameter

    def _layer(self) -> tuple[Tensor, Tensor]:
        return self._for_actions(self.weight), self._for_actions(self.bias)

    def every(self, hidden: Tensor, state: State, shares: Tensor | None = None) -> Tensor:
        """[B, A, size]: the members' outputs, added up whole or in these shares [M]."""
        weight, bias = self._layer()
        if shares is not None:
            weight, bias = weight * shares.view(-1, 1, 1, 1), bias * shares.view(-1, 1, 1)
        joined = weight.permute(1, 2, 0, 3).reshape(self.actions * self.size, -1)
        inputs, bias = hidden.flatten(0, 1), bias.sum(0).flatten()
        if len(joined) <= _FEW_OUTPUTS:
            outputs = torch.addmm(bias[:, None], joined, inputs).T.contiguous()
        else:
            outputs = F.linear(inputs.T, joined, bias)
        return outputs.view(-1, self.actions, self.size)

    def each(self, hidden: Tensor, state: State) -> Tensor:
        """[M, A * size, B]"""
        weight, bias = self._layer()
        return torch.baddbmm(bias.view(len(bias), -1, 1), weight.flatten(1, 2), hidden)

    def at(self, hidden: Tensor, state: State, action: Tensor) -> Tensor:
        """[M, size, B]: each member's output for one action in each row."""
        if self.actions == 1:  # a state's value, whatever was logged
            return self.each(hidden, state)
        every = self.each(hidden, state).view(len(self.weight), self.actions, self.size, -1)
        return every.gather(1, action.expand(len(self.weight), 1, self.size, -1)).squeeze(1)

    def penalties(self, strengths: Tensor) -> list[Penalty]:
        return [Ridge(self.weight, strengths[..., None])]

    def scale_gradients(self, factors: Tensor) -> None:
        scale_gradient(self.weight, factors[..., None])
        scale_gradient(self.bias, factors)


class CandidateMembers(nn.Module):
    """For actions with features: the product of a vector for the state and a vector for the item."""

    def __init__(self, members: int, width: int, items: Layout, size: int) -> None:
        super().__init__()
        self.members, self.size = members, size
        self.item = BatchedMLP(items, [False] * members, [_ITEM_WIDTH], _ITEM_EMBEDDING)
        self.weight = nn.Parameter(_INITIAL_WEIGHT * torch.randn(members, size * _ITEM_WIDTH, width))
        self.bias = nn.Parameter(_INITIAL_WEIGHT * torch.randn(members, size * _ITEM_WIDTH, 1))

    def _queries(self, hidden: Tensor) -> Tensor:
        """[M, size, D, B]"""
        return torch.baddbmm(self.bias, self.weight, hidden).view(self.members, self.size, _ITEM_WIDTH, -1)

    def every(self, hidden: Tensor, state: State, shares: Tensor | None = None) -> Tensor:
        """[B, K, size]"""
        assert state.items is not None
        vectors = self.item(state.items)
        vectors = (vectors if shares is None else vectors * shares[:, None, None]).flatten(0, 1).T
        queries = self._queries(hidden).permute(3, 1, 0, 2).flatten(2)
        return score_candidates(queries, vectors, state.candidates)

    def each(self, hidden: Tensor, state: State) -> Tensor:
        """[M, K * size, B]"""
        assert state.items is not None
        vectors, queries = self.item(state.items), self._queries(hidden)
        if state.candidates is None:
            return torch.einsum("mdk,msdb->mksb", vectors, queries).flatten(1, 2)
        return torch.einsum("mdbk,msdb->mksb", vectors[:, :, state.candidates], queries).flatten(1, 2)

    def at(self, hidden: Tensor, state: State, action: Tensor) -> Tensor:
        """[M, size, B]"""
        assert state.items is not None
        vectors = self.item(state.items.index_select(0, item_at(state, action)))
        return (self._queries(hidden) * vectors[:, None]).sum(2)

    def penalties(self, strengths: Tensor) -> list[Penalty]:
        return [Ridge(self.weight, strengths), Ridge(self.bias, strengths), *self.item.penalties(strengths)]

    def scale_gradients(self, factors: Tensor) -> None:
        scale_gradient(self.weight, factors)
        scale_gradient(self.bias, factors)
        self.item.scale_gradients(factors)


def members_for(
    actions: int | Layout, members: int, width: int, size: int, centred: bool, pooled: Sequence[bool] = ()
) -> ActionMembers | CandidateMembers:
    if isinstance(actions, Layout):
        # Never centred: an item's value must not depend on what else is on offer.
        return CandidateMembers(members, width, actions, size)
    return ActionMembers(members, width, actions, size, centred, pooled)
