"""Target copies: frozen networks that follow the ones being trained."""

import copy

import torch
from torch import nn


class TargetCopy:
    def __init__(self, online: nn.Module) -> None:
        self.online = online
        self.module = copy.deepcopy(online).requires_grad_(False).eval()
        self._pairs = list(zip(self.module.parameters(), online.parameters(), strict=True))
        self._saved_buffers = online.state_dict().keys() & dict(online.named_buffers())

    @torch.no_grad()
    def follow(self, tau: float) -> None:
        """Move its weights by the share `tau` toward the online ones. Saved buffers, such as statistics, are copied."""
        for slow, fast in self._pairs:
            slow.lerp_(fast, tau)
        for name in self._saved_buffers:
            self.module.get_buffer(name).copy_(self.online.get_buffer(name))
