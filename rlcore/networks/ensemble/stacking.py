"""The mix of an ensemble's members that predicts held-out rows best (stacking; Breiman, 1996)."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import block_diag
from scipy.optimize import minimize

Floats = NDArray[np.float64]
_PRIOR_STRENGTH = 0.4  # in nats for each member: a few held-out rows leave it near its prior, and many overrule it
_LARGEST_SHARE = 3.0


def stack(now: Floats, gradient: Floats, hessian: Floats, priors: Sequence[Floats], anchors: Sequence[int]) -> Floats:
    """The likeliest shares [M], given the `gradient` and `hessian` of the negative log-likelihood at the shares `now`.

    The members come in groups, each with `priors` that add up to 1, and one of its members as its anchor. Every other
    share w is positive, with a gamma prior whose mode is p. With d the change from `now`, they minimise

        gradient . d + d . hessian . d / 2 + strength * sum(w / p - log w).

    The anchor, which is the most penalised member, takes what brings its group's sum to 1. That may be less than 0,
    which gives back to the others the size that their penalties took from them.
    """
    identities = [np.eye(len(prior)) for prior in priors]
    # The shares are on_anchors + moves @ w: each w moves weight from the anchor to another member.
    on_anchors = np.concatenate([identity[anchor] for identity, anchor in zip(identities, anchors, strict=True)])
    moves = block_diag(
        *(identity - identity[:, [anchor]] for identity, anchor in zip(identities, anchors, strict=True))
    )
    moves, mode = moves[:, on_anchors == 0], np.concatenate(priors)[on_anchors == 0]
    if not len(mode):
        return on_anchors

    def objective(logs: Floats) -> tuple[float, Floats]:
        shares = np.exp(logs)
        change = on_anchors + moves @ shares - now
        value = change @ (gradient + hessian @ change / 2) + _PRIOR_STRENGTH * np.sum(shares / mode - logs)
        return value, shares * ((gradient + hessian @ change) @ moves) + _PRIOR_STRENGTH * (shares / mode - 1)

    bounds = [(-12, np.log(_LARGEST_SHARE))] * len(mode)
    best = minimize(objective, np.log(mode), jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-13)
    return on_anchors + moves @ np.exp(best.x)
