"""Spikes in the training loss, and the earlier weights that ship if the last ones are plainly worse."""

from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np
import torch
from scipy.ndimage import median_filter
from torch import Tensor

from rlcore.evaluation.scores import reweighted
from rlcore.run.fit.monitor import Monitor
from rlcore.run.fit.weights import copy_of, with_weights

_WINDOW = 15  # steps, whose median no few outlying rewards can move
_SPIKE = 10  # times the first loss
_PLAIN_GAP = 0.05  # in loss units; a smaller one does a policy little harm


@dataclass(frozen=True)
class Spike:
    step: int  # of its peak
    first_loss: float
    peak_loss: float
    has_ended: bool

    def warning(self) -> str:
        course = "It came down again" if self.has_ended else "It had not come down by the end"
        return (
            f"The training loss spiked: train/loss began at {self.first_loss:.3g} and reached {self.peak_loss:.3g} "
            f"around step {self.step:,}. {course}. The optimisation is unstable: lower trainer.lr or trainer.tau, and "
            "check any hooks of your own."
        )


def find_spike(losses: np.ndarray, last_step: int, loss_unit: float) -> Spike | None:
    """`losses` are those of the steps up to `last_step`."""
    if not len(losses):
        return None
    levels = median_filter(losses, _WINDOW)
    first = min(losses[0], levels[0])
    high = first + (_SPIKE - 1) * max(abs(first), loss_unit)
    if not (levels > high).any():
        return None
    has_ended = bool(min(levels[-1], losses[-1]) <= high)  # the median lags behind a loss that has just come down
    peak = int(levels.argmax())
    return Spike(last_step - len(losses) + 1 + peak, float(first), float(levels[peak]), has_ended)


class Fallback:
    """Remembers the trainer's weights at the step whose policy had the lowest held-out loss.

    Targets move during training, and a hook may change its loss, so losses from different steps cannot be compared.
    Earlier weights are instead put back into the trainer for a moment, and measured by today's hooks.
    """

    def __init__(self, monitor: Monitor, saved: dict[str, Tensor]) -> None:
        self._monitor, self._trainer = monitor, monitor.trainer
        self.step = int(saved.pop("step", 0))
        self._weights = saved

    def state(self) -> dict[str, Tensor]:
        return self._weights | {"step": torch.tensor(self.step)}

    def consider(self) -> None:
        """Keep the trainer's present weights, unless those that are kept are better."""
        if not self._weights or self._gains().mean() <= 0:
            self.step, self._weights = self._trainer.steps_done, copy_of(self._trainer.modules)

    def confirms_spike(self) -> bool:
        """Whether the kept weights, with their own targets, have far less loss. If not, the hooks have raised it."""
        if not self._weights:
            return True
        monitor, unit = self._monitor, self._trainer.loss_unit
        now = monitor.training.mean(monitor.row_losses(monitor.training))
        with self.restored():
            kept = monitor.training.mean(monitor.row_losses(monitor.training))
        return bool(now - kept > max(abs(kept), unit))

    def has_plainly_lower_loss(self) -> bool:
        """By a paired test of the rows' losses; and by the whole objective, since a penalty may cost some loss."""
        if self.step in (0, self._trainer.steps_done):
            return False
        gains, objective = self._gains(), self._objective()
        least_gain = _PLAIN_GAP + 3 * gains.std() / np.sqrt(len(gains))
        with self._kept_policy():
            return bool(gains.mean() > least_gain and self._objective() < objective)

    def restored(self) -> AbstractContextManager[None]:
        """A block in which all of the trainer's modules have the kept weights."""
        return with_weights(self._trainer.modules, self._weights)

    def _kept_policy(self) -> AbstractContextManager[None]:
        """A block in which only the network that ships has them."""
        with self.restored():
            weights = copy_of(self._trainer.policy_network)
        return with_weights(self._trainer.policy_network, weights)

    def _gains(self) -> np.ndarray:
        """[rows]: how much lower each loss is under the kept policy, against today's targets."""
        now = self._row_losses()
        with self._kept_policy():
            return now - self._row_losses()

    def _objective(self) -> float:
        with self._trainer.full_objective.held_out() as objective:
            return objective(self._monitor.watched.batch).item()

    def _row_losses(self) -> np.ndarray:
        """In loss units. A distribution's loss may overfit in its shape alone, so the TD error is used if it can be."""
        monitor, trainer = self._monitor, self._trainer
        if trainer.full_objective.learns_returns:
            losses = np.square(monitor.td_errors() / trainer.scale.spread)
        else:
            losses = monitor.row_losses(monitor.watched) / trainer.loss_unit
        return reweighted(losses, monitor.watched.weight)
