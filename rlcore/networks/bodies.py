"""Networks: from encoded features [B, W] to a hidden vector [B, H], on which any head can sit."""

from itertools import pairwise
from typing import Annotated, Any, ClassVar

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from rlcore.batch import Layout
from rlcore.code import plugins
from rlcore.errors import ConfigError
from rlcore.networks.labels import LabelInputs
from rlcore.settings import Settings


class NetworkConfig(Settings):
    """The `network` section. A network of one's own adds its fields in a subclass."""

    type: str = Field("mlp", description="`ensemble`, `mlp`, `table`, or a class of your own.")
    dueling: bool = Field(False, description="Whether Q is a state's value plus an action's advantage.")


class Network(nn.Module):
    """The base of every body. A subclass builds its layers in `__init__` and writes `forward`.

    Args:
        config: The `network` section, of the class in the subclass's `config:` annotation.
        layout: The columns of the encoded features.
    """

    config: NetworkConfig
    shares_between_states: ClassVar[bool] = True

    def __init__(self, config: Any, layout: Layout) -> None:
        super().__init__()
        self.config, self.layout = config, layout

    def forward(self, features: Tensor) -> Tensor:
        """A hidden vector `[B, H]` from `features` `[B, W]`. rlcore adds the last layer."""
        raise NotImplementedError


class Embed(nn.Module):
    """Encoded features as plain numbers [B, width]: few labels become one-hot, and many become an embedding.

    A list that is stored as indices becomes the sum of its labels' embeddings.

    Args:
        layout: The columns of the encoded features.
        size: The length of an embedding, and the most labels that are one-hot.

    Attributes:
        width: How many numbers it gives for each row.
    """

    def __init__(self, layout: Layout, size: int = 32) -> None:
        super().__init__()
        self.numbers, self.labels = layout.numbers, LabelInputs(layout, most_one_hot=size)
        self.width = layout.numbers + self.labels.one_hot_width + size * len(self.labels.first_columns)
        if self.labels.table_rows:
            table = torch.randn(self.labels.table_rows, size) * 0.1
            firsts = self.labels.offsets
            table[torch.cat([firsts, firsts + 1])] = 0  # unseen and missing may never be trained
            self.table = nn.Parameter(table)

    def forward(self, features: Tensor) -> Tensor:
        """`[B, width]` from `features` `[B, W]`."""
        labels = self.labels
        if not (labels.one_hot_width or labels.table_rows):
            return features
        parts = [features[:, : self.numbers]] if self.numbers else []
        if labels.one_hot_width:
            parts.append(labels.one_hot(features))
        if labels.table_rows:
            parts.append(labels.vectors(features, self.table).flatten(1))
        return torch.cat(parts, 1) if len(parts) > 1 else parts[0]


class MLPConfig(NetworkConfig):
    """The `network` section for `mlp`: one network of ReLU layers."""

    hidden: list[Annotated[int, Field(ge=1, le=2**14)]] = Field(
        [128, 128], max_length=64, description="The layers' widths."
    )
    embedding: int = Field(32, ge=1, le=2**10, description="The size of a label's embedding; fewer labels are one-hot.")


class MLP(Network):
    config: MLPConfig

    def __init__(self, config: MLPConfig, layout: Layout) -> None:
        super().__init__(config, layout)
        self.embed = Embed(layout, config.embedding)
        self.layers = nn.ModuleList(nn.Linear(*sizes) for sizes in pairwise([self.embed.width, *config.hidden]))

    def forward(self, features: Tensor) -> Tensor:
        hidden = self.embed(features)
        for layer in self.layers:
            hidden = F.linear(hidden, layer.weight, layer.bias).relu_()  # type: ignore[arg-type]
        return hidden


class Table(Network):
    """One-hot states, which make the last layer a plain Q-table."""

    shares_between_states = False

    def __init__(self, config: NetworkConfig, layout: Layout) -> None:
        super().__init__(config, layout)
        if layout.numbers or len(layout.vocabularies) != 1:
            raise ConfigError(
                "network.type: table needs exactly one feature, read as a label. If the state is a number, list it "
                "in data.categorical."
            )

    def forward(self, features: Tensor) -> Tensor:
        return features.new_zeros(features.shape[0], self.layout.vocabularies[0]).scatter(1, features.long(), 1.0)


BUILT_IN = {
    "ensemble": "rlcore.networks.ensemble.network:Ensemble",
    "mlp": f"{__name__}:MLP",
    "table": f"{__name__}:Table",
}


def network_class(name: str | type) -> type[Network]:
    return plugins.resolve(name, Network, BUILT_IN, "rlcore.networks")


def name_of_network(cls: type[Network]) -> str:
    """The text by which a config names `cls`."""
    reference = plugins.remember(cls)
    return next((name for name, built_in in BUILT_IN.items() if built_in == reference), reference)
