"""Last layers. Each answers cheaply for all actions on average, and in full for one given action."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rlcore.batch import Layout, State
from rlcore.networks.bodies import Embed
from rlcore.networks.q_function import pick

_ITEM_WIDTH = 64
_WORTH_GROUPING = 2**24  # multiplications that computing every action's outputs would waste


class ActionReadout(nn.Module):
    """A linear layer with `size` outputs for each of a fixed set of actions."""

    def __init__(self, width: int, actions: int, size: int, dueling: bool, shared: bool) -> None:
        super().__init__()
        self.actions, self.size, self.dueling = actions, size, dueling
        # Small at first, so that every action starts near the logs' mean return.
        bound = 0.1 * width**-0.5 if shared else 0
        self.weight = nn.Parameter(torch.empty(actions + dueling, size, width).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.zeros(actions + dueling, size)) if shared else None

    def _layer(self) -> tuple[Tensor, Tensor | None]:
        if not self.dueling:
            return self.weight, self.bias

        def combined(part: Tensor) -> Tensor:
            """Q = V + A - mean(A) (Wang et al., 2016) is linear, so it can be done to the weights."""
            return part[:-1] + (part[-1] - part[:-1].mean(0))

        return combined(self.weight), None if self.bias is None else combined(self.bias)

    def every(self, hidden: Tensor, state: State) -> Tensor:
        """[B, A, size]"""
        weight, bias = self._layer()
        return F.linear(hidden, weight.flatten(0, 1), None if bias is None else bias.flatten()).view(
            -1, self.actions, self.size
        )

    def mean(self, hidden: Tensor, state: State) -> Tensor:
        """[B, A]: the mean of each action's outputs, through a layer averaged beforehand."""
        weight, bias = self._layer()
        if self.size == 1:
            return F.linear(hidden, weight.squeeze(1), None if bias is None else bias.squeeze(1))
        return F.linear(hidden, weight.mean(1), None if bias is None else bias.mean(1))

    def at(self, hidden: Tensor, state: State, action: Tensor) -> Tensor:
        """[B, size]"""
        if self.size == 1:
            return self.mean(hidden, state).gather(1, action[:, None])
        # Grouping needs the counts on the host, which an accelerator should not wait for.
        if hidden.is_cpu and len(hidden) * self.weight.numel() > _WORTH_GROUPING and not torch.compiler.is_compiling():
            return self._by_action(hidden, action)
        return pick(self.every(hidden, state), action)

    def _by_action(self, hidden: Tensor, action: Tensor) -> Tensor:
        """One product for each action's rows."""
        (weight, bias), order = self._layer(), action.argsort(stable=True)
        groups = hidden.index_select(0, order).split(action.bincount(minlength=self.actions).tolist())
        products = torch.cat([rows @ matrix.T for rows, matrix in zip(groups, weight, strict=True) if len(rows)])
        outputs = products.index_select(0, order.argsort())
        return outputs if bias is None else outputs + bias.index_select(0, action)


class CandidateReadout(nn.Module):
    """Q(s, a) as the product of a vector for the state and a vector for the action's features.

    A state is encoded once for all its candidates, and an item once for all the rows that offer it.
    """

    def __init__(self, width: int, items: Layout, size: int, dueling: bool, shared: bool) -> None:
        super().__init__()
        self.size = size
        self.embed = Embed(items)
        self.item = nn.Linear(self.embed.width, _ITEM_WIDTH)
        self.query = nn.Linear(width, size * _ITEM_WIDTH, bias=shared)
        self.state_value = nn.Linear(width, size, bias=shared) if dueling else None
        with torch.no_grad():
            for parameter in (*self.query.parameters(), *(self.state_value.parameters() if self.state_value else ())):
                parameter *= 0.1 * shared

    def _vectors(self, items: Tensor) -> Tensor:
        return self.item(self.embed(items)).relu_()

    def _queries(self, hidden: Tensor) -> Tensor:
        return self.query(hidden).view(-1, self.size, _ITEM_WIDTH)

    def _with_state_value(self, hidden: Tensor, scores: Tensor) -> Tensor:
        # The advantages are not centred: an item's value must not depend on what else is on offer.
        return scores if self.state_value is None else scores + self.state_value(hidden)[:, None]

    def every(self, hidden: Tensor, state: State) -> Tensor:
        """[B, K, size]"""
        assert state.items is not None
        scores = score_candidates(self._queries(hidden), self._vectors(state.items), state.candidates)
        return self._with_state_value(hidden, scores)

    def mean(self, hidden: Tensor, state: State) -> Tensor:
        return self.every(hidden, state).mean(2)

    def at(self, hidden: Tensor, state: State, action: Tensor) -> Tensor:
        assert state.items is not None
        item = item_at(state, action)
        if len(state.items) < len(item):
            vectors = self._vectors(state.items).index_select(0, item)
        else:
            vectors = self._vectors(state.items.index_select(0, item))
        return self._with_state_value(hidden, (self._queries(hidden) * vectors[:, None]).sum(2)[:, None]).squeeze(1)


def score_candidates(queries: Tensor, vectors: Tensor, candidates: Tensor | None) -> Tensor:
    """[B, K, size]: the products of each row's `queries` [B, size, D] with its candidates' `vectors` [items, D]."""
    size = queries.shape[1]
    # Scoring every item in one product beats gathering vectors, unless a row offers very few of them.
    if candidates is not None and (torch.compiler.is_exporting() or len(vectors) > 32 * candidates.shape[1]):
        return F.embedding(candidates, vectors.contiguous()) @ queries.transpose(1, 2)
    scores = F.linear(queries.flatten(0, 1), vectors).view(-1, size, vectors.shape[0])
    if candidates is not None:
        scores = scores.gather(2, candidates[:, None].expand(-1, size, -1))
    return scores.transpose(1, 2)


def item_at(state: State, action: Tensor) -> Tensor:
    """[B]: each action's place among the items, where rows have candidates of their own."""
    return action if state.candidates is None else state.candidates.gather(1, action[:, None]).squeeze(1)
