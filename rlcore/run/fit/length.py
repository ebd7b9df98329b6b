"""The length of a run: it doubles for as long as its second half has clearly lowered the held-out error."""

import torch
from torch import Tensor

from rlcore.batch import Batch
from rlcore.run.fit.weights import copy_of, with_weights
from rlcore.training.trainer import Trainer

_ERRORS = 2.0
_LEAST_GAIN = 0.01  # of the advantages' variance; a smaller one changes few choices


class Length:
    """It keeps the weights of the halfway step, because errors against different steps' targets do not compare.

    Only a trainer whose targets are returns has such errors. Any other takes `run.steps` steps.
    """

    def __init__(self, trainer: Trainer, saved: dict[str, Tensor]) -> None:
        self._trainer = trainer
        self._is_measured = trainer.full_objective.learns_returns and trainer.task.sample.is_held_out
        self.is_falling = bool(saved.pop("is_falling", False))
        self.steps = trainer.task.length_after(trainer.steps_done - (not self.is_falling))
        self._halfway = saved

    def state(self) -> dict[str, Tensor]:
        return self._halfway | {"is_falling": torch.tensor(self.is_falling)}

    def after_step(self) -> None:
        trainer = self._trainer
        if trainer.steps_done == self.steps and self._halfway:
            self.is_falling = self._has_clearly_fallen()
            self.steps = trainer.task.length_after(self.steps) if self.is_falling else self.steps
        if trainer.steps_done == self.steps // 2 and self._is_measured:
            self._halfway = copy_of(trainer.network)

    def _has_clearly_fallen(self) -> bool:
        """Only the advantages bear on choices, so the states' values are today's on both sides."""
        trainer, batches = self._trainer, self._trainer.task.sample.batches
        with trainer.evaluating(), trainer.full_objective.seeded():
            errors, weights = map(
                torch.cat, zip(*((self._errors(batch), batch.weight) for batch in batches), strict=True)
            )
            now = torch.cat([self._advantages(batch) for batch in batches])
            with with_weights(trainer.network, self._halfway):
                halfway = torch.cat([self._advantages(batch) for batch in batches])
        gains = weights * ((errors + now - halfway).square() - errors.square())
        least = max(_LEAST_GAIN * (weights * now.square()).mean(), _ERRORS * gains.std() / len(gains) ** 0.5)
        return bool(gains.mean() > least)

    def _errors(self, batch: Batch) -> Tensor:
        target = self._trainer.mean_of_target(self._trainer.compute_target(batch))
        assert target is not None
        return (target - self._trainer.network.values(batch.state).gather(1, batch.action[:, None])[:, 0]).double()

    def _advantages(self, batch: Batch) -> Tensor:
        """Of the logged action, over the mean of the allowed ones."""
        values = self._trainer.network.values(batch.state).double()
        mean = values.masked_fill(~batch.allowed, 0).sum(1) / batch.allowed.sum(1)
        return values.gather(1, batch.action[:, None])[:, 0] - mean
