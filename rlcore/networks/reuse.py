"""Within one batch, a network that is asked twice about a state answers from memory. Nothing else changes."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

Method = TypeVar("Method", bound=Callable[..., Any])
Result = Tensor | tuple[Tensor, ...]
_MEMORY = "_reused"


@contextmanager
def reusing(networks: Iterable[nn.Module]) -> Iterator[None]:
    """The networks' weights must not change meanwhile."""
    # Written past nn.Module's __setattr__, which is slow enough to show in a small step.
    fields = [vars(network) for network in networks]
    for attributes in fields:
        attributes[_MEMORY] = {}
    try:
        yield
    finally:
        for attributes in fields:
            del attributes[_MEMORY]


def reused(method: Method) -> Method:
    """For a method of a state, and perhaps of tensors, that returns a tensor or a tuple of them."""

    @wraps(method)
    def answer(network: nn.Module, *arguments: Any, **named: Any) -> Result:
        arguments = (*arguments, *named.values())
        memory = vars(network).get(_MEMORY)
        if memory is None or torch.is_inference_mode_enabled():
            return method(network, *arguments)
        key, wants_gradients = (answer, network.training, *map(id, arguments)), torch.is_grad_enabled()
        if key in memory:
            _, versions, has_gradients, result = memory[key]
            if versions == _versions(arguments, result) and has_gradients >= wants_gradients:
                return result if has_gradients == wants_gradients else _detached(result)
        result = method(network, *arguments)
        # Holding the arguments keeps their ids from being given to others.
        memory[key] = arguments, _versions(arguments, result), wants_gradients, result
        return result

    return answer  # type: ignore[return-value]


def _detached(result: Result) -> Result:
    return result.detach() if isinstance(result, Tensor) else tuple(tensor.detach() for tensor in result)


def _versions(arguments: tuple[Any, ...], result: Result) -> list[int]:
    """They rise when a tensor is changed in place."""
    inputs = [argument if isinstance(argument, Tensor) else argument.features for argument in arguments]
    tensors = (*inputs, *([result] if isinstance(result, Tensor) else result))
    return [0 if tensor.is_inference() else tensor._version for tensor in tensors]
