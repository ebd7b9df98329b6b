"""Several small networks, run at once as batched matrix products. Their activations are [MLPs, width, rows]."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rlcore.batch import Layout
from rlcore.networks.ensemble.piecewise_linear import PiecewiseLinear
from rlcore.networks.ensemble.shrinkage import GroupLasso, Penalty, Ridge, scale_gradient
from rlcore.networks.labels import LabelInputs

_ONE_HOT_LABELS = 32  # a feature with more is embedded
_EMBEDDED_VALUES = 2**14  # for one MLP, so that an id-like column cannot slow every step down
_MOST_BINS, _MOST_BINS_IN_ALL = 8, 320  # of one number's encoding, and of all numbers' together


class BatchedMLP(nn.Module):
    """One network for each entry of `sharp`, from encoded features [B, W] to activations [MLPs, H, B].

    A sharp MLP also sees each number in a piecewise-linear encoding, whose saved tensors are named `ramp_*`. For a
    `dense` one, all inputs are one group of the lasso, and so are all embedded labels.
    A `linear` one has no activation function.
    """

    sharp: Tensor
    is_dense: Tensor
    linear: Tensor
    ramp_slopes: Tensor
    ramp_offsets: Tensor

    def __init__(
        self,
        layout: Layout,
        sharp: Sequence[bool],
        hidden: Sequence[int],
        embedding: int,
        dense: Sequence[bool] = (),
        linear: Sequence[bool] = (),
    ) -> None:
        super().__init__()
        self.labels = labels = LabelInputs(layout, _ONE_HOT_LABELS)
        bins = min(_MOST_BINS, _MOST_BINS_IN_ALL // layout.numbers) if any(sharp) and layout.numbers else 0
        bins = bins if bins > 1 else 0
        self.register_buffer("sharp", torch.tensor(sharp).nonzero()[:, 0], persistent=False)
        self.register_buffer("is_dense", torch.tensor(dense or [False] * len(sharp)).view(-1, 1, 1), persistent=False)
        self.register_buffer("linear", torch.tensor(linear).nonzero()[:, 0], persistent=False)
        self.count, self.numbers, self.bins = len(sharp), layout.numbers, bins

        width, inputs = hidden[0], layout.numbers + labels.one_hot_width
        spread = 0.6 * layout.width**-0.5
        self.entry = nn.Parameter(spread * torch.randn(self.count, width, inputs)) if inputs else None
        self.entry_bias = nn.Parameter(0.3 * torch.randn(self.count, width, 1))
        self.ramp_entry = nn.Parameter(torch.zeros(sum(sharp), width, bins * layout.numbers)) if bins else None
        for name in ("ramp_slopes", "ramp_offsets"):
            self.register_buffer(name, torch.zeros(bins, layout.numbers, 1), persistent=bool(bins))
        self.place_bins(torch.randn(1024, layout.numbers))
        self.table, self.table_entry = None, None
        if labels.table_rows:
            size = min(embedding, max(2, _EMBEDDED_VALUES // labels.table_rows))
            self.table = nn.Parameter(torch.zeros(labels.table_rows, self.count, size))
            entry = torch.randn(self.count, width, size * len(labels.first_columns))
            self.table_entry = nn.Parameter(size**-0.5 * entry)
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
            ignored = torch.tensor([column in columns for column in self.labels.first_columns])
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
        hidden = self._activation(self._first_layer(features))
        for weight, bias in zip(self.weights, self.biases, strict=True):
            hidden = self._activation(torch.baddbmm(bias, weight, hidden))
        return hidden

    def _activation(self, total: Tensor) -> Tensor:
        hidden, linear = F.hardswish(total), self.linear
        return hidden.index_copy_(0, linear, total.index_select(0, linear)) if len(linear) else hidden

    def _first_layer(self, features: Tensor) -> Tensor:
        numbers = features[:, : self.numbers].T
        total: Tensor = self.entry_bias
        if self.entry is not None:
            inputs = numbers
            if self.labels.one_hot_width:  # doubled, to be about as far apart as the two sides of a standardised number
                inputs = torch.cat([numbers, 2 * self.labels.one_hot(features).T])
            total = torch.addmm(self.entry_bias.view(-1, 1), self.entry.flatten(0, 1), inputs)
            total = total.unflatten(0, (self.count, -1))
        if self.ramp_entry is not None:
            encoded = PiecewiseLinear(self.ramp_slopes, self.ramp_offsets)(numbers.contiguous())
            stepped = (self.ramp_entry.flatten(0, 1) @ encoded).unflatten(0, (len(self.ramp_entry), -1))
            total = total.index_add(0, self.sharp, stepped)
        if self.table is not None and self.table_entry is not None:
            vectors = self.labels.vectors(features, self.table.flatten(1)).unflatten(2, (self.count, -1))
            vectors = vectors.permute(2, 1, 3, 0).flatten(1, 2)
            total = torch.baddbmm(total, self.table_entry, vectors)
        return total

    def penalties(self, strengths: Tensor) -> list[Penalty]:
        """`strengths` is [MLPs, 1, 1]. The lasso drops idle inputs and labels, and biases are free."""
        found: list[Penalty] = [Ridge(weight, strengths) for weight in self.weights]
        if self.entry is not None:
            found.append(GroupLasso(self.entry, strengths, self.is_dense))
        if self.ramp_entry is not None:
            found.append(GroupLasso(self.ramp_entry, strengths[self.sharp], self.is_dense[self.sharp]))
        if self.table is not None and self.table_entry is not None:
            by_label = GroupLasso(self.table, strengths.transpose(0, 1), self.is_dense.transpose(0, 1), dim=2, across=0)
            found += [by_label, Ridge(self.table_entry, strengths)]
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
