"""A linear layer for each action, of which every row takes its own: one product for each action's rows."""

from typing import Any

import numpy as np
import torch
from torch import Tensor


def dense_by_action(inputs: Tensor, weight: Tensor, bias: Tensor | None, action: Tensor) -> Tensor:
    """[B, size] from inputs [B, H], weight [A, size, H], bias [A, size] and action [B], all on the CPU."""
    outputs = _Grouped.apply(inputs, weight, action)
    return outputs if bias is None else outputs.add_(bias.index_select(0, action))


class _Grouped(torch.autograd.Function):
    """Written by hand so that each product lands in its place, where autograd would split, pad and join."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, action: Tensor) -> Tensor:
        order = np.argsort(action.numpy().astype(np.min_scalar_type(len(weight))), kind="stable")
        back = np.empty_like(order)
        back[order] = np.arange(len(order))
        ctx.order, ctx.back = torch.from_numpy(order), torch.from_numpy(back)
        counts = np.bincount(action.numpy())
        ctx.present, ctx.counts = np.flatnonzero(counts).tolist(), counts[counts > 0].tolist()
        inputs = inputs.index_select(0, ctx.order)
        ctx.save_for_backward(inputs, weight)
        return _products(ctx, inputs, weight.transpose(1, 2))

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor, None]:
        inputs, weight = ctx.saved_tensors
        upstream = upstream.index_select(0, ctx.order)
        for_weight = (
            weight.new_empty(weight.shape) if len(ctx.present) == len(weight) else weight.new_zeros(weight.shape)
        )
        for at, left, right in zip(
            ctx.present, upstream.t().split(ctx.counts, 1), inputs.split(ctx.counts), strict=True
        ):
            torch.mm(left, right, out=for_weight[at])
        return _products(ctx, upstream, weight), for_weight, None


def _products(ctx: Any, rows: Tensor, matrices: Tensor) -> Tensor:
    """Rows sorted by action, each times its action's matrix, back in their first order."""
    products = rows.new_empty(len(rows), matrices.shape[2])
    for at, group, out in zip(ctx.present, rows.split(ctx.counts), products.split(ctx.counts), strict=True):
        torch.mm(group, matrices[at], out=out)
    return products.index_select(0, ctx.back)
