"""A linear layer with an optional ReLU, by the quickest kernel at hand.

PyTorch sends float32 products to MKL, which on AMD processors runs at half the speed of oneDNN, a library that
PyTorch also ships. The choice depends on the shapes alone, so results stay reproducible.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

_HAS_ONEDNN = (
    torch.backends.mkldnn.is_available()
    and torch.backends.cpu.get_cpu_capability() == "AVX512"
    and hasattr(torch.ops.mkldnn, "_linear_pointwise")
)
_SMALLEST_PRODUCT = 2**22  # below this many multiplications, oneDNN's set-up costs more than it saves


def dense(inputs: Tensor, weight: Tensor, bias: Tensor | None = None, relu: bool = False) -> Tensor:
    if not _worthwhile(inputs, weight):
        outputs = F.linear(inputs, weight, bias)
        return outputs.relu_() if relu else outputs
    if torch.is_grad_enabled():
        return _Dense.apply(inputs, weight, bias, relu)
    return _product(inputs, weight, bias, relu)


def _worthwhile(inputs: Tensor, weight: Tensor) -> bool:
    return (
        _HAS_ONEDNN
        and not torch.compiler.is_compiling()
        and inputs.shape[0] * weight.numel() >= _SMALLEST_PRODUCT
        and inputs.is_cpu
        and inputs.dtype == torch.float32
        and not torch.is_autocast_enabled("cpu")
    )


def _product(inputs: Tensor, weight: Tensor, bias: Tensor | None = None, relu: bool = False) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "relu" if relu else "none", [], "")


class _Dense(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None, relu: bool) -> Tensor:
        outputs = _product(inputs, weight, bias, relu)
        ctx.save_for_backward(inputs, weight, outputs if relu else None)
        return outputs

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight, outputs = ctx.saved_tensors
        if outputs is not None:
            upstream = torch.ops.aten.threshold_backward(upstream, outputs, 0)
        for_inputs, for_weight, for_bias, _ = ctx.needs_input_grad
        return (
            _product(upstream, weight.t()) if for_inputs else None,
            upstream.t() @ inputs if for_weight else None,
            upstream.sum(0) if for_bias else None,
            None,
        )
