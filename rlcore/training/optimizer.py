"""Parameters in one flat buffer, so that each update is a single call however many layers there are."""

from collections.abc import Iterable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# The functional forms skip the per-step bookkeeping of the classes, and their seconds of imports.
from torch.optim.adam import adam
from torch.optim.rmsprop import rmsprop

from rlcore.training.config import TrainerConfig

_ALIGNMENT = 16  # floats
_ADAM: Any = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "weight_decay": 0.0, "amsgrad": False, "maximize": False}


def flatten(parameters: Iterable[nn.Parameter], with_gradients: bool) -> tuple[Tensor, Tensor]:
    """Move the parameters into one buffer, and their gradients into another."""
    parameters = list(parameters)
    padded = [F.pad(each.detach().flatten(), (0, -each.numel() % _ALIGNMENT)) for each in parameters]
    flat = torch.cat(padded)
    gradient, start = torch.zeros_like(flat if with_gradients else flat[:0]), 0
    for parameter, piece in zip(parameters, padded, strict=True):
        span = slice(start, start + parameter.numel())
        parameter.data = flat[span].view_as(parameter)
        if with_gradients:
            parameter.grad = gradient[span].view_as(parameter)
        start += len(piece)
    return flat, gradient


class Optimizer:
    def __init__(self, parameters: Iterable[nn.Parameter], config: TrainerConfig) -> None:
        self.config = config
        self.weights, self.gradient = flatten(parameters, with_gradients=True)
        moments = {"adam": ("mean", "square"), "rmsprop": ("square",), "sgd": ()}[config.optimizer]
        self.state = {name: torch.zeros_like(self.weights) for name in moments}
        self.state["steps"] = self.weights.new_zeros(())
        self._fused = config.optimizer == "adam" and self.weights.device.type in ("cpu", "cuda")

    def step(self, lr: float) -> Tensor:
        """Apply the gradient and zero it. Returns its norm before clipping."""
        config, state, weights, gradient = self.config, self.state, self.weights, self.gradient
        norm = torch.linalg.vector_norm(gradient)
        excess = (norm / config.max_grad_norm).clamp_min_(1.0) if config.max_grad_norm else None
        if excess is not None and not self._fused:
            gradient /= excess
        if config.weight_decay:
            weights *= 1 - lr * config.weight_decay  # decoupled, as in AdamW
        if config.optimizer == "adam":
            tensors: Any = [weights], [gradient], [state["mean"]], [state["square"]], [], [state["steps"]]
            if self._fused:  # the kernel itself: its wrapper costs more than it does on a small network
                state["steps"].add_(1.0)
                torch._fused_adam_(*tensors, lr=lr, grad_scale=excess, **_ADAM)
            else:
                adam(*tensors, lr=lr, **_ADAM)
        elif config.optimizer == "rmsprop":
            rmsprop(
                [weights], [gradient], [state["square"]], [], [], [state["steps"]], foreach=False,
                lr=lr, alpha=0.99, eps=1e-8, weight_decay=0, momentum=0, centered=False,
            )  # fmt: skip
        else:
            weights.add_(gradient, alpha=-lr)
        gradient.zero_()
        return norm

    def forget_tiny_moments(self) -> None:
        """An idle weight's moments decay into subnormal floats and stay there, where a CPU is several times slower."""
        for moment in self.state.values():
            moment.masked_fill_(moment.abs() < 1e-30, 0)
