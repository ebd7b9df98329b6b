"""A network of one's own: residual blocks with layer normalisation. It works under every trainer and option."""

from torch import Tensor, nn

from rlcore import Embed, Layout, Network, NetworkConfig


class ResidualConfig(NetworkConfig):
    width: int = 64
    blocks: int = 2


class Residual(Network):
    config: ResidualConfig

    def __init__(self, config: ResidualConfig, layout: Layout) -> None:
        super().__init__(config, layout)
        width, embed = config.width, Embed(layout)
        self.entry = nn.Sequential(embed, nn.Linear(embed.width, width))
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.GELU(), nn.Linear(width, width))
            for _ in range(config.blocks)
        )

    def forward(self, features: Tensor) -> Tensor:
        hidden = self.entry(features)
        for block in self.blocks:
            hidden = hidden + block(hidden)
        return hidden
