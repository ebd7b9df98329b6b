"""How a head's several outputs are laid around the value that an ensemble gives. Values are in units of spreads."""

import torch
from torch import Tensor

from rlcore.networks.heads import CategoricalHead, Head, QuantileHead, ValueScale

_UNSEEN_MASS = 0.02  # that C51 starts with on returns that the logs do not show
_NEWTON_STEPS, _LEAST_SLOPE = 5, 0.02


class Shift:
    """For outputs that are values themselves: adding to them all moves their mean."""

    is_exact = True  # whether `centred` reaches any mean that it is asked for

    def __init__(self, head: Head, scale: ValueScale) -> None:
        self.head, self.scale = head, scale
        self.value_is_mean = type(head).output is Head.output and type(head).value is Head.value

    def start(self, returns: Tensor) -> Tensor:
        """Raw numbers [size] that describe these returns."""
        if not isinstance(self.head, QuantileHead):
            return torch.zeros(self.head.size)
        return self.standardised(returns.quantile((torch.arange(self.head.size) + 0.5) / self.head.size))

    def centred(self, raw: Tensor, mean: Tensor) -> Tensor:
        """`raw` [..., size], moved to have this mean [...]."""
        return raw + (mean - raw.mean(-1))[..., None]

    def value(self, mean: Tensor) -> Tensor:
        """In the reward's units."""
        return mean * self.scale.spread + self.scale.center

    def standardised(self, returns: Tensor) -> Tensor:
        return (returns - self.scale.center) / self.scale.spread


class Tilt(Shift):
    """For logits over fixed atoms: an exponential tilt moves their mean, and keeps the mass on the same atoms."""

    head: CategoricalHead
    is_exact = False  # a sharp distribution, or a mean beyond the atoms, is left a little short

    def __init__(self, head: CategoricalHead, scale: ValueScale) -> None:
        super().__init__(head, scale)
        self.value_is_mean = type(head).output is CategoricalHead.output and type(head).value is CategoricalHead.value

    def start(self, returns: Tensor) -> Tensor:
        head, atoms = self.head, self.head.atoms(returns.device)
        distances = (returns.clamp(head.v_min, head.v_max)[:, None] - atoms).abs() / (atoms[1] - atoms[0])
        near_the_centre = (-self.standardised(atoms).asinh().square()).softmax(0)
        return ((1 - distances).relu().mean(0) + _UNSEEN_MASS * near_the_centre).log()

    def centred(self, raw: Tensor, mean: Tensor) -> Tensor:
        atoms = self.standardised(self.head.atoms(raw.device))
        tilt = atoms.asinh()  # tempered far out, where it would move a heavy tail too much
        statistics = torch.stack([atoms, tilt, atoms * tilt], 1)

        def newton_step(logits: Tensor) -> Tensor:
            of_atoms, of_tilt, of_product = (logits.softmax(-1) @ statistics).unbind(-1)
            slope = (of_product - of_atoms * of_tilt).detach().clamp(min=_LEAST_SLOPE)
            return ((mean - of_atoms) / slope).clamp(-1, 1)[..., None] * tilt

        with torch.no_grad():
            moved = raw
            for _ in range(_NEWTON_STEPS - 1):
                moved = moved + newton_step(moved)
        logits = raw + (moved - raw.detach())
        return logits + newton_step(logits)  # at the solution, one step has the gradient of them all

    def value(self, mean: Tensor) -> Tensor:
        return super().value(mean).clamp(self.head.v_min, self.head.v_max)


def centring_for(head: Head, scale: ValueScale) -> Shift:
    return Tilt(head, scale) if isinstance(head, CategoricalHead) else Shift(head, scale)
