"""Copies of a trainer's earlier weights, and blocks in which it has them again."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor, nn


def copy_of(module: nn.Module) -> dict[str, Tensor]:
    return {name: tensor.cpu().contiguous().clone() for name, tensor in module.state_dict().items()}


@contextmanager
def with_weights(module: nn.Module, weights: dict[str, Tensor]) -> Iterator[None]:
    own = copy_of(module)
    module.load_state_dict(weights)
    try:
        yield
    finally:
        module.load_state_dict(own)
