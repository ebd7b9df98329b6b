"""Where a policy's episodes would go, by a linear model of one step: E[psi(s') | s] = M^T psi(s) (Parr et al., 2008).

The model is the same at every step, so the logs' early rows speak for the policy's late ones. With m_0 the sum of psi
over the first rows, m_t+1 = M^T m_t, and G the Gram matrix, a row stands for rho psi . G^-1 m_t decisions at step t.
"""

import numpy as np
import torch
from torch import Tensor

from rlcore.evaluation.arrays import Floats, pieces
from rlcore.evaluation.nuisance.least_squares import FeatureBatch, Moments
from rlcore.evaluation.nuisance.models import Occupancy
from rlcore.evaluation.nuisance.successor_features import Basis
from rlcore.evaluation.sample.episodes import Episodes

_RIDGE = 10.0  # in rows
_LONGEST = 10  # times the longest logged episode, where nothing else ends the policy's
_MOST_GROWTH = 1.2  # of any feature's sum, over all of the steps
_VANISHED = 1e-4  # of the episodes


def _time_limit(logged: Episodes) -> int | None:
    return None if logged.is_timed else logged.limit


def transition_weights(logged: Episodes, ratio: Floats) -> Floats:
    """[rows]: the sample weight times the importance ratio. A row at the time limit gets 0, since it says
    nothing of what would follow its state.
    """
    return logged.weight * ratio * (logged.step + 1 < (_time_limit(logged) or np.inf))


def linear_occupancy(logged: Episodes, psi: Basis, weights: Floats) -> Occupancy:
    """weights: [rows], from `transition_weights`."""
    steps = (_time_limit(logged) or _LONGEST * (int(logged.step.max()) + 1)) - 1
    informative = list(pieces(np.flatnonzero(weights)))

    def following(rows: np.ndarray) -> Tensor:
        return psi[(rows + 1) % len(logged)] * torch.from_numpy(logged.survival[rows, None]).float()

    moments = Moments.zero(psi.width)
    for rows in informative:
        moments = moments.including(FeatureBatch(psi[rows], following(rows), torch.from_numpy(weights[rows]).float()))
    ridge = moments.stable_ridge(_RIDGE, largest_eigenvalue=_MOST_GROWTH ** (1 / max(steps, 1)))
    inverse = torch.linalg.inv(moments.gram + ridge)
    model = inverse @ moments.cross

    starts = list(pieces(logged.first))
    sums = [torch.stack([torch.from_numpy(logged.weight[rows]) @ psi[rows].double() for rows in starts]).sum(0)]
    while len(sums) < steps and sums[-1].abs().max() > _VANISHED * len(logged.first):
        sums.append(model.T @ sums[-1])
    betas = torch.stack(sums) @ inverse  # [steps, F]
    # A state counts by what flows into it, so first rows are exact, and later ones take one real step.
    leaving = weights * logged.survival
    for rows in informative:
        leaving[rows] *= (psi[rows] @ betas.sum(0).float()).numpy()
    visits = np.where(logged.step == 0, 1, np.roll(leaving, 1) / logged.weight)

    def totals(f: Floats) -> Floats:
        """The value of each first state, and each row's influence on the model: its TD errors, by its weight."""
        next_f = torch.from_numpy(np.roll(f, -1) * logged.survival)
        target = torch.zeros(psi.width, dtype=torch.float64)
        for rows in informative:
            target += (torch.from_numpy(weights[rows]) * next_f[rows]) @ psi[rows].double()
        one_step = inverse @ target
        thetas = [torch.zeros_like(one_step)]  # of the sum of f over the next 0, 1, ... states
        for _ in betas:
            thetas.append(one_step + model @ thetas[-1])
        to_go = torch.stack(thetas).flip(0)
        before, after = betas.T @ to_go[:-1], betas.T @ to_go[1:]
        errors = np.zeros(len(logged))
        for rows in informative:
            here = psi[rows].double()
            expected = (here @ before * here).sum(1)
            found = here @ betas.sum(0) * next_f[rows] + (here @ after * following(rows)).sum(1)
            errors[rows] = weights[rows] / logged.weight[rows] * (found - expected).numpy()
        later = torch.cat([psi[rows].double() @ to_go[0] for rows in starts]).numpy()
        return f[logged.first] + later + logged.episode_sums(errors)

    return Occupancy(visits, totals, is_approximate=True)
