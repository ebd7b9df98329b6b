"""A small convolutional body (as in Mnih et al., 2015), for a feature that holds a grid or an image.

Set `data.encoding: {COLUMN: {transform: none}}`, or each cell is standardised on its own, and looks unlike the others.
"""

import math

from torch import Tensor, nn

from rlcore import Layout, Network, NetworkConfig


class GridConfig(NetworkConfig):
    column: str = "grid"  # [height, width], or [channels, height, width]
    channels: int = 16


class GridCNN(Network):
    config: GridConfig

    def __init__(self, config: GridConfig, layout: Layout) -> None:
        super().__init__(config, layout)
        self.shape = (1, *layout.shape(config.column))[-3:]
        self.places = layout.places(lag=0, column=config.column)[: math.prod(self.shape)]
        first, second = (
            nn.Conv2d(inputs, config.channels, 3, padding=1) for inputs in (self.shape[0], config.channels)
        )
        self.layers = nn.Sequential(first, nn.ReLU(), second, nn.ReLU())

    def forward(self, features: Tensor) -> Tensor:
        return self.layers(features[:, self.places].unflatten(1, self.shape)).amax((2, 3))
