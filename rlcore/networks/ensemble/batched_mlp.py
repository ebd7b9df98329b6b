"""Several small networks, run at once as batched matrix products. Their activations are [MLPs, width, rows]."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rlcore.batch import Layout
from rlcore.networks.ensemble.piecewise_linear import PiecewiseLinear
from rlcore.networks.ensemble.shrinkage import GroupLasso, Penalty, Ridge, scale_gradient

_ONE_HOT_LABELS = 32  # a feature with more is embedded
_EMBEDDED_VALUES = 2**14  # for one MLP, so that an id-like column cannot slow every step down
_MOST_BINS, _MOST_BINS_IN_ALL = 8, 320  # of one number's encoding, and of all numbers' together


class BatchedMLP(nn.Module):
    """One network for each entry of `sharp`, from encoded features [B, W] to activations [MLPs, H, B].

    A sharp MLP also sees each number in a piecewise-linear encoding, whose saved tensors are named `ramp_*`.
    """

    columns: Tensor
    matches: Tensor
    embedded: Tensor
    offsets: Tensor
    sharp: Tensor
    ramp_slopes: Tensor
    ramp_offsets: Tensor

    def __init__(self, layout: Layout, sharp: Sequence[bool], hidden: Sequence[int], embedding: int) -> None:
        super().__init__()
        labels = list(enumerate(layout.vocabularies, layout.numbers))
        few = [(column, label) for column, count in labels if count <= _ONE_HOT_LABELS for label in range(count)]
        many = [(column, count) for column, count in labels if count > _ONE_HOT_LABELS]
        counts = torch.tensor([count for _, count in many], dtype=torch.long)
        bins = min(_MOST_BINS, _MOST_BINS_IN_ALL // layout.numbers) if any(sharp) and layout.numbers else 0
        bins = bins if bins > 1 else 0
        constants = {
            "columns": torch.tensor([column for column, _ in few], dtype=torch.long),
            "matches": torch.tensor([label for _, label in few], dtype=torch.float32)[:, None],
            "embedded": torch.tensor([column for column, _ in many], dtype=torch.long),
            "offsets": (counts.cumsum(0) - counts)[:, None],
            "sharp": torch.tensor([at for at, is_sharp in enumerate(sharp) if is_sharp], dtype=torch.long),
        }
        for name, constant in constants.items():
            self.register_buffer(name, constant, persistent=False)
        self.count, self.numbers, self.has_few, self.bins = len(sharp), layout.numbers, bool(few), bins

        width, inputs = hidden[0], layout.numbers + len(few)
        spread = 0.6 * layout.width**-0.5
        self.entry = nn.Parameter(spread * torch.randn(self.count, width, inputs)) if inputs else None
        self.entry_bias = nn.Parameter(0.3 * torch.randn(self.count, width, 1))
        self.ramp_entry = nn.Parameter(torch.zeros(sum(sharp), width, bins * layout.numbers)) if bins else None
        for name in ("ramp_slopes", "ramp_offsets"):
            self.register_buffer(name, torch.zeros(bins, layout.numbers, 1), persistent=bool(bins))
        self.place_bins(torch.randn(1024, layout.numbers))
        self.table, self.table_entry = None, None
        if many:
            size = min(embedding, max(2, _EMBEDDED_VALUES // int(counts.sum())))
            self.table = nn.Parameter(torch.zeros(int(counts.sum()), self.count, size))
            self.table_entry = nn.Parameter(size**-0.5 * torch.randn(self.count, width, size * len(many)))
        shapes = list(pairwise(hidden))
        self.weights = nn.ParameterList(
            before**-0.5 * torch.randn(self.count, after, before) for before, after in shapes
        )
        self.biases = nn.ParameterList(torch.zeros(self.count, after, 1) for _, after in shapes)

    def place_bins(self, features: Tensor) -> None:
        """Fit the piecewise-linear encoding to these rows [B, W]."""
        if self.bins:
            encoding = PiecewiseLinear.fit(features[:, : self.numbers].T, self.bins)
            self.ramp_slopes.copy_(encoding.slopes)
            self.ramp_offsets.copy_(encoding.offsets)

    @torch.no_grad()
    def ignore(self, columns: Sequence[int]) -> None:
        """Cut these embedded columns off for good: with vectors and weights both 0, neither gets a gradient."""
        if self.table_entry is not None:
            ignored = torch.isin(self.embedded, torch.tensor(columns, dtype=torch.long))
            self.table_entry.unflatten(2, (len(ignored), -1))[:, :, ignored] = 0

    def input_norms(self) -> Tensor:
        """[numbers]: the size of each number's outgoing weights, which the lasso keeps small for idle ones."""
        squares = torch.zeros(self.numbers)
        if self.entry is not None:
            squares += self.entry[:, :, : self.numbers].square().sum((0, 1))
        if self.ramp_entry is not None:
            squares += self.ramp_entry.square().sum((0, 1)).view(-1, self.numbers).sum(0)
        return squares.sqrt()

    def forward(self, features: Tensor) -> Tensor:
        hidden = F.hardswish(self._first_layer(features.T.contiguous()))
        for weight, bias in zip(self.weights, self.biases, strict=True):
            hidden = F.hardswish(torch.baddbmm(bias, weight, hidden))
        return hidden

    def _first_layer(self, features: Tensor) -> Tensor:
        """From features [W, B]."""
        numbers = features[: self.numbers]
        total: Tensor = self.entry_bias
        if self.entry is not None:
            inputs = numbers
            if self.has_few:  # doubled, to be about as far apart as the two sides of a standardised number
                one_hot = (features.index_select(0, self.columns) == self.matches).to(features.dtype)
                inputs = torch.cat([numbers, 2 * one_hot])
            total = torch.addmm(self.entry_bias.view(-1, 1), self.entry.flatten(0, 1), inputs)
            total = total.unflatten(0, (self.count, -1))
        if self.ramp_entry is not None:
            encoded = PiecewiseLinear(self.ramp_slopes, self.ramp_offsets)(numbers)
            stepped = (self.ramp_entry.flatten(0, 1) @ encoded).unflatten(0, (len(self.ramp_entry), -1))
            total = total.index_add(0, self.sharp, stepped)
        if self.table is not None and self.table_entry is not None:
            labels = features.index_select(0, self.embedded).long() + self.offsets
            vectors = self.table.index_select(0, labels.flatten()).unflatten(0, labels.shape)
            vectors = vectors.permute(2, 0, 3, 1).flatten(1, 2)
            total = torch.baddbmm(total, self.table_entry, vectors)
        return total

    def penalties(self, strengths: Tensor) -> list[Penalty]:
        """`strengths` is [MLPs, 1, 1]. The lasso drops idle inputs and labels, and biases are free."""
        found: list[Penalty] = [Ridge(weight, strengths) for weight in self.weights]
        if self.entry is not None:
            found.append(GroupLasso(self.entry, strengths))
        if self.ramp_entry is not None:
            found.append(GroupLasso(self.ramp_entry, strengths.index_select(0, self.sharp)))
        if self.table is not None and self.table_entry is not None:
            found += [GroupLasso(self.table, strengths.transpose(0, 1), dim=2), Ridge(self.table_entry, strengths)]
        return found

    def have_gradients(self) -> Tensor:
        """[MLPs, 1, 1] bool."""
        gradient = self.entry_bias.grad
        return (torch.zeros_like(self.entry_bias) if gradient is None else gradient).any(1, keepdim=True)

    def scale_gradients(self, factors: Tensor) -> None:
        """`factors` is [MLPs, 1, 1]."""
        for weight in (self.entry, self.entry_bias, self.table_entry, *self.weights, *self.biases):
            if weight is not None:
                scale_gradient(weight, factors)
        if self.ramp_entry is not None:
            scale_gradient(self.ramp_entry, factors.index_select(0, self.sharp))
        if self.table is not None:
            scale_gradient(self.table, factors.transpose(0, 1))
