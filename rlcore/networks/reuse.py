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
        known = known_answer(network, answer, *arguments)
        if known is not None:
            return known
        result = method(network, *arguments)
        if (memory := vars(network).get(_MEMORY)) is not None and not torch.is_inference_mode_enabled():
            # Holding the arguments keeps their ids from being given to others.
            entry = arguments, _versions(arguments, result), torch.is_grad_enabled(), result
            memory[answer, network.training, *map(id, arguments)] = entry
        return result

    return answer  # type: ignore[return-value]


def known_answer(network: nn.Module, method: Callable[..., Any], *arguments: Any) -> Any:
    """What `method` last returned for these arguments, if it would return the same now."""
    memory = vars(network).get(_MEMORY)
    entry = memory and memory.get((method, network.training, *map(id, arguments)))
    if not entry:
        return None
    _, versions, has_gradients, result = entry
    if versions != _versions(arguments, result) or (torch.is_grad_enabled() and not has_gradients):
        return None
    if torch.is_grad_enabled() or not has_gradients:
        return result
    return result.detach() if isinstance(result, Tensor) else tuple(tensor.detach() for tensor in result)


def _versions(arguments: tuple[Any, ...], result: Result) -> list[int]:
    """They rise when a tensor is changed in place."""
    inputs = [argument if isinstance(argument, Tensor) else argument.features for argument in arguments]
    tensors = (*inputs, *([result] if isinstance(result, Tensor) else result))
    return [0 if tensor.is_inference() else tensor._version for tensor in tensors]
