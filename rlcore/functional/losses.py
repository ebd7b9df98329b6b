"""Losses, one for each row. Shapes are checked, because a broadcast here trains the wrong thing in silence."""

import math
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor


def td_loss(value: Tensor, target: Tensor, kind: Literal["mse", "huber"] = "mse", delta: float = 1.0) -> Tensor:
    """The loss [B] of `value` [B] against `target` [B]. `kind` is `mse`, or `huber`, which turns linear at `delta`."""
    if value.shape != target.shape:
        raise ValueError(f"the values have shape {list(value.shape)}, but their targets {list(target.shape)}")
    if kind == "huber":
        return F.huber_loss(value, target, reduction="none", delta=delta)
    return F.mse_loss(value, target, reduction="none")


def project_distribution(positions: Tensor, probabilities: Tensor, v_min: float, v_max: float) -> Tensor:
    """Move `probabilities` at `positions` [B, N] onto N atoms from `v_min` to `v_max` (Bellemare et al., 2017)."""
    if positions.shape != probabilities.shape:
        raise ValueError(f"positions has shape {list(positions.shape)}, but probabilities {list(probabilities.shape)}")
    last = positions.shape[1] - 1
    place = ((positions - v_min) * (last / (v_max - v_min))).clamp(0, last)
    # Sharing between `lower` and `lower + 1`, rather than floor and ceiling, keeps mass that lands on an atom.
    lower = place.long().clamp(0, last - 1)
    upper_mass = probabilities * (place - lower)
    projected = torch.zeros_like(probabilities).scatter_add_(1, lower, probabilities - upper_mass)
    return projected.scatter_add_(1, lower + 1, upper_mass)


def quantile_huber_loss(quantiles: Tensor, targets: Tensor, kappa: float = 1.0, levels: Tensor | None = None) -> Tensor:
    """The quantile Huber loss (Dabney et al., 2018) of `quantiles` [B, N] against `targets` [B, M], as a mean.

    Quantile i stands at level (i + 0.5) / N, or at `levels` [B, N]. The loss turns linear at `kappa`, and the targets
    are constants. The result [B] is exact, in O(N log M).
    """
    if quantiles.dim() != 2 or targets.dim() != 2 or len(quantiles) != len(targets):
        raise ValueError(f"expected shapes [B, N] and [B, M], not {list(quantiles.shape)} and {list(targets.shape)}")
    if levels is not None and levels.shape != quantiles.shape:
        raise ValueError(f"levels has shape {list(levels.shape)}, but the quantiles {list(quantiles.shape)}")
    return _QuantileHuber.apply(quantiles, targets.detach(), kappa, levels)


class _QuantileHuber(torch.autograd.Function):
    """With the targets sorted, the loss is piecewise quadratic, and prefix sums give each piece at once.

    Let R(x) = sum_j relu(x - t_j) and S(x) = sum_j relu(x - t_j)^2 / 2. The targets below a quantile q
    cost S(q) - S(q - kappa); those above cost the same, less the reflected terms, at q + kappa and q.
    """

    @staticmethod
    def forward(
        ctx: torch.autograd.function.FunctionCtx,
        quantiles: Tensor,
        targets: Tensor,
        kappa: float,
        levels: Tensor | None,
    ) -> Tensor:
        count, samples = quantiles.shape[1], targets.shape[1]
        # Differences of prefix sums cancel, so they are taken around each row's middle, and in float64 where it exists.
        ordered = _sorted_rows(targets)
        wide = torch.float32 if ordered.device.type == "mps" else torch.float64
        middle = ordered[:, samples // 2, None].to(wide)
        ordered, q = ordered - middle, quantiles.contiguous() - middle
        sums = F.pad(ordered.cumsum(1), (1, 0))
        squares = F.pad(ordered.square().cumsum(1), (1, 0))

        def ramps(x: Tensor) -> tuple[Tensor, Tensor]:
            below = torch.searchsorted(ordered, x)
            total = sums.gather(1, below)
            ramp = below.to(wide).mul_(x).sub_(total)
            return ramp, squares.gather(1, below).addcmul_(x, total.neg_().add_(ramp))

        (r_low, s_low), (r_mid, s_mid), (r_high, s_high) = ramps(q - kappa), ramps(q), ramps(q + kappa)
        level = (torch.arange(count, dtype=wide, device=q.device) + 0.5) / count if levels is None else levels.to(wide)
        above = s_high.sub_(s_mid).sub_(q, alpha=2 * kappa * samples)
        above += 2 * kappa * sums[:, -1:] - kappa**2 * samples
        loss = torch.lerp(s_mid.sub_(s_low), above, level).sum(1) / (2 * count * samples)
        above_slope = r_high.sub_(r_mid).sub_(kappa * samples)
        slope = torch.lerp(r_mid.sub_(r_low), above_slope, level).div_(count * samples)
        ctx.save_for_backward(slope.to(quantiles.dtype))
        return loss.to(quantiles.dtype)

    @staticmethod
    def backward(ctx: torch.autograd.function.FunctionCtx, upstream: Tensor) -> tuple[Tensor, None, None, None]:
        (slope,) = ctx.saved_tensors  # type: ignore[attr-defined]
        return slope * upstream[:, None], None, None, None


def _sorted_rows(values: Tensor) -> Tensor:
    if values.is_cpu and values.dtype != torch.bfloat16 and not torch.compiler.is_compiling():
        ordered = values.numpy().copy()
        ordered.sort()  # NumPy's vectorised sort is several times quicker than torch's on a CPU
        return torch.from_numpy(ordered)
    return values.sort(1).values


def cql_penalty(values: Tensor, action: Tensor, allowed: Tensor) -> Tensor:
    """How far [B] the soft maximum of `allowed` `values` [B, A] lies above that of `action` (Kumar et al., 2020)."""
    return masked_cross_entropy(values, action, allowed)


def masked_cross_entropy(logits: Tensor, action: Tensor, allowed: Tensor) -> Tensor:
    """Minus the log-probability [B] of `action` [B], under a softmax of `logits` [B, A] over the allowed actions."""
    return F.cross_entropy(torch.where(allowed, logits, -math.inf), action, reduction="none")
