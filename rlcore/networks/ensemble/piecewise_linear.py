"""The piecewise-linear encoding of numbers (Gorishniy et al., 2022), from which a threshold is as cheap as a slope."""

from typing import NamedTuple

import torch
from torch import Tensor

_NARROWEST_BIN = 0.05  # standard deviations


class PiecewiseLinear(NamedTuple):
    """Each output rises from -1 to 1 across one bin of one number. Both tensors are [bins, numbers, 1]."""

    slopes: Tensor
    offsets: Tensor

    @classmethod
    def fit(cls, numbers: Tensor, bins: int) -> "PiecewiseLinear":
        """Each bin holds an equal share of the distinct values in `numbers` [numbers, B].

        A count's top value may be rare in the logs and yet be where a good policy leads, so it gets a bin too.
        """
        levels = torch.linspace(0.02, 0.98, bins + 1)
        edges = torch.empty(bins + 1, len(numbers), 1)
        for at, values in enumerate(numbers):
            edges[:, at, 0] = values.unique().quantile(levels)
        slopes = 2 / edges.diff(dim=0).clamp(min=_NARROWEST_BIN)
        return cls(slopes, -1 - slopes * edges[:-1])

    def __call__(self, numbers: Tensor) -> Tensor:
        """[bins * numbers, B]"""
        return torch.addcmul(self.offsets, self.slopes, numbers).clamp_(-1, 1).flatten(0, 1)
