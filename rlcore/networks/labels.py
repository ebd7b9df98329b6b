"""The label inputs of a layout, as one-hot columns or as rows of one embedding table."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from rlcore.batch import Layout

_MISSING = 1


def _label_features(layout: Layout) -> Iterator[tuple[range, int]]:
    """Each one's columns, and the size of its vocabulary."""
    at = 0
    while at < len(layout.vocabularies):
        yield range(layout.numbers + at, layout.numbers + at + layout.lengths[at]), layout.vocabularies[at]
        at += layout.lengths[at]


class LabelInputs(nn.Module):
    """A label with at most `most_one_hot` values is one-hot. Other labels, and all lists, are embedded.

    Attributes:
        one_hot_width: The number of one-hot columns.
        first_columns: The first column of each embedded feature.
        table_rows: The size of their vocabularies together.
    """

    columns: Tensor
    matches: Tensor
    embedded: Tensor
    offsets: Tensor
    owners: Tensor
    paddings: Tensor

    def __init__(self, layout: Layout, most_one_hot: int) -> None:
        super().__init__()
        few, many, self.first_columns, self.table_rows = [], [], list[int](), 0
        for columns, count in _label_features(layout):
            if len(columns) == 1 and count <= most_one_hot:
                few += [(columns[0], label) for label in range(count)]
                continue
            padding = _MISSING if len(columns) > 1 else -1
            many += [(column, self.table_rows, len(self.first_columns), padding) for column in columns]
            self.first_columns.append(columns[0])
            self.table_rows += count
        self.one_hot_width = len(few)
        for names, rows in ((("columns", "matches"), few), (("embedded", "offsets", "owners", "paddings"), many)):
            for at, name in enumerate(names):
                self.register_buffer(name, torch.tensor([row[at] for row in rows], dtype=torch.long), persistent=False)

    def one_hot(self, features: Tensor) -> Tensor:
        """[B, one_hot_width], from features [B, W]."""
        return (features.index_select(1, self.columns) == self.matches).to(features.dtype)

    def vectors(self, features: Tensor, table: Tensor) -> Tensor:
        """[B, embedded features, D], from a `table` [table_rows, D]. A list's vector is the sum of its entries'."""
        labels = features.index_select(1, self.embedded).long()
        vectors = table.index_select(0, (labels + self.offsets).flatten()).unflatten(0, (-1, len(self.embedded)))
        if len(self.embedded) == len(self.first_columns):
            return vectors
        is_own = self.owners == torch.arange(len(self.first_columns), device=labels.device)[:, None]
        return (is_own & (labels != self.paddings)[:, None]).to(vectors.dtype) @ vectors
