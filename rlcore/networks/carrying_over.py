"""The weights of an earlier Q-function, copied into one that has other actions or more labels."""

from collections.abc import Hashable, Iterator, Sequence
from itertools import product

import torch
from torch import Tensor, nn

from rlcore.networks.bodies import MLP, Embed
from rlcore.networks.ensemble.batched_mlp import BatchedMLP
from rlcore.networks.ensemble.readouts import ActionMembers
from rlcore.networks.labels import LabelInputs
from rlcore.networks.readouts import ActionReadout

Axis = tuple[int, Sequence[Hashable]]  # a dimension of a tensor, and what each of its entries stands for


def carry_over(earlier: nn.Module, earlier_actions: list[str], network: nn.Module, actions: list[str]) -> None:
    """Built-in layers match their entries by action and by label. Any other tensor gets the block that both have."""
    theirs, their_axes, our_axes = earlier.state_dict(), _axes(earlier, earlier_actions), _axes(network, actions)
    for name, ours in network.state_dict().items():
        if name not in theirs or theirs[name].dim() != ours.dim():
            continue
        source = theirs[name].to(ours.device)
        if name not in our_axes:
            _copy_block(ours, source)
            continue
        dim, keys = our_axes[name]
        their_places = {key: at for at, key in enumerate(their_axes[name][1])}
        matched = [at for at, key in enumerate(keys) if key in their_places]
        entries = ours.movedim(dim, 0)[matched]
        _copy_block(entries, source.movedim(dim, 0)[[their_places[keys[at]] for at in matched]])
        ours.movedim(dim, 0)[matched] = entries


def _copy_block(target: Tensor, source: Tensor) -> None:
    block = tuple(slice(min(sizes)) for sizes in zip(target.shape, source.shape, strict=True))
    target[block] = source[block]


def _axes(network: nn.Module, actions: list[str]) -> dict[str, Axis]:
    """By the name of the tensor."""
    return {
        f"{path}.{name}".lstrip("."): axis
        for path, module in network.named_modules()
        for name, axis in _axes_of_layer(module, actions)
    }


def _axes_of_layer(module: nn.Module, actions: list[str]) -> Iterator[tuple[str, Axis]]:
    if isinstance(module, ActionReadout) and module.actions == len(actions):
        yield from ((name, (0, [*actions, *[None] * module.dueling])) for name in ("weight", "bias"))
    elif isinstance(module, ActionMembers) and module.actions == len(actions):
        yield from ((name, (1, actions)) for name in ("weight", "bias"))
        yield "basis", (0, list(product([hash(tuple(actions))], actions)))  # it describes the whole set
    elif isinstance(module, BatchedMLP):
        yield "entry", (2, [*range(module.numbers), *_one_hot_keys(module.labels)])
        yield "table", (0, _table_keys(module.labels))
        yield "table_entry", (2, _vector_keys(module.labels, module.table))
    elif isinstance(module, Embed):
        yield "table", (0, _table_keys(module.labels))
    elif isinstance(module, MLP):
        embed = module.embed
        vectors = _vector_keys(embed.labels, getattr(embed, "table", None))
        yield "layers.0.weight", (1, [*range(embed.numbers), *_one_hot_keys(embed.labels), *vectors])


def _one_hot_keys(labels: LabelInputs) -> list[Hashable]:
    return list(zip(labels.columns.tolist(), labels.matches.tolist(), strict=True))


def _table_keys(labels: LabelInputs) -> list[Hashable]:
    sizes = torch.diff(labels.offsets.unique().cpu(), append=torch.tensor([labels.table_rows])).tolist()
    return [(column, label) for column, size in zip(labels.first_columns, sizes, strict=True) for label in range(size)]


def _vector_keys(labels: LabelInputs, table: Tensor | None) -> list[Hashable]:
    return [] if table is None else list(product(["vector"], labels.first_columns, range(table.shape[-1])))
