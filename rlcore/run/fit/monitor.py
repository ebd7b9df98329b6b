"""Validation: a trainer's losses, values and choices, on fixed samples of the logs."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from rlcore.batch import Batch
from rlcore.data import flags
from rlcore.data.store.transitions import Transitions
from rlcore.networks.heads import Head
from rlcore.policy.chooser import Chooser
from rlcore.training.objective import overrides_after
from rlcore.training.scale import LoggedReturns
from rlcore.training.trainer import Trainer

_WATCHED_ROWS, _ACTIONS_DRAWN = 2048, 25


@dataclass(frozen=True)
class ValidationResult:
    """By TensorBoard tag. A histogram is its values and their weights, which may be None."""

    scalars: dict[str, float]
    histograms: dict[str, tuple[Any, Any]]

    def __or__(self, other: "ValidationResult") -> "ValidationResult":
        return ValidationResult(self.scalars | other.scalars, self.histograms | other.histograms)


@dataclass(frozen=True)
class Watched:
    """Some transitions of one split."""

    rows: np.ndarray
    batch: Batch
    returns: np.ndarray  # what followed each in the logs
    weight: np.ndarray  # data.weight, over its mean
    first: np.ndarray  # whether each begins its episode
    source: LoggedReturns  # the whole episodes that they were drawn from

    @classmethod
    def of(cls, transitions: Transitions, split: str, chooser: Chooser) -> Self:
        logged = LoggedReturns.sample(transitions, split, 16 * _WATCHED_ROWS)
        count = min(_WATCHED_ROWS, chooser.rows_at_once(transitions.store.actions.most_offered(logged.rows.numpy())))
        picked = np.random.default_rng(0).permutation(len(logged.rows))[:count]
        rows = logged.rows[picked].numpy()
        first = flags.has(transitions.store.flags[rows], flags.FIRST)
        weight = logged.weight[picked].numpy() / logged.weight[picked].numpy().mean()
        batch = transitions.ready(transitions.batch(rows))
        return cls(rows, batch, logged.returns[picked].numpy(), weight, first, logged)

    def mean(self, values: np.ndarray) -> float:
        return float(np.mean(self.weight * values))


class Monitor:
    def __init__(self, transitions: Transitions, trainer: Trainer, chooser: Chooser) -> None:
        self.trainer, self.chooser, self.store = trainer, chooser, transitions.store
        self.training = Watched.of(transitions, "train", chooser)
        self.held_out = Watched.of(transitions, "validation", chooser) if len(self.store.validation) else None
        self.watched = self.held_out or self.training
        self._candidates = transitions.states(torch.from_numpy(self.watched.rows))[0].candidates

    def validate(self) -> ValidationResult:
        trainer, batch, rows = self.trainer, self.watched.batch, self.watched.rows
        losses = trainer.measure(batch) if self.held_out else {}
        with trainer.evaluating():
            *_, probabilities, best = self.chooser(batch.state, batch.allowed)
            q_values = trainer.network.values(batch.state)
            returns = trainer.network.head.distribution(trainer.network.at(batch.state, batch.action))

        series = {
            "q_values/logged_action": _at(q_values, batch.action),
            "q_values/best_action": _at(q_values, best),
            "q_values/logged_return": self.watched.returns,
            "logged/reward": self.store.outcomes[rows, 0],
            "policy/propensity": _at(probabilities, batch.action),
        }
        if (target := self._target()) is not None:
            series |= {"q_values/target": target, "q_values/td_error": target - _at(q_values, batch.action)}
        if self.store.propensity is not None:
            series["logged/propensity"] = self.store.propensity[rows]
        scalars = {f"validation/{name}": value.item() for name, value in losses.items()}
        scalars |= {tag: self.watched.mean(values) for tag, values in series.items()}
        scalars |= self._action_shares(probabilities)
        for regularizer in trainer.full_objective.regularizers:
            scalars |= regularizer.curves()
        weight = self.watched.weight
        histograms = {f"{tag}_histogram": (values, weight) for tag, values in series.items()}
        if returns:
            support, chances = (part.cpu().numpy() for part in returns)
            histograms["q_values/return_distribution"] = support.ravel(), (weight[:, None] * chances).ravel()
        return ValidationResult(scalars, histograms)

    def row_losses(self, watched: Watched) -> np.ndarray:
        """[rows], from the trainer's hooks."""
        objective = self.trainer.full_objective
        with self.trainer.evaluating(), objective.seeded():
            return objective.target_and_losses(watched.batch)[1].cpu().double().numpy()

    def td_errors(self) -> np.ndarray:
        """[rows], for a trainer whose targets are returns."""
        batch, target = self.watched.batch, self._target()
        assert target is not None
        with self.trainer.evaluating():
            return target - _at(self.trainer.network.values(batch.state), batch.action)

    def _target(self) -> np.ndarray | None:
        """[rows]: the mean of what `compute_target` gives. None where nothing says that it is a return."""
        trainer, batch = self.trainer, self.watched.batch
        with trainer.evaluating(), trainer.full_objective.seeded():
            target = trainer.compute_target(batch)
            outputs = trainer.network.at(batch.state, batch.action)
        mean = (
            None
            if overrides_after(type(trainer), "mean_of_target", "compute_target")
            else trainer.mean_of_target(target)
        )
        are_returns = type(trainer.network.head).output is Head.output
        if mean is None and are_returns and isinstance(target, Tensor) and target.dim() == outputs.dim():
            mean = target.reshape(len(batch), -1).mean(1) if len(target) == len(batch) else None
        return None if mean is None else mean.cpu().numpy()

    def totals_by_label(self, by_action: Tensor) -> np.ndarray:
        """Weighted sums of [B, A] over the watched rows, for each of the actions' labels."""
        table = self.watched.weight[:, None] * by_action.cpu().numpy()
        if self._candidates is None:
            return table.sum(0)
        return np.bincount(self._candidates.cpu().flatten(), table.ravel(), len(self.store.codec.labels))

    def _action_shares(self, probabilities: Tensor) -> dict[str, float]:
        labels, rows = self.store.codec.labels, self.watched.rows
        if not labels:
            return {}
        logged = np.bincount(self.store.actions.logged_items(rows), self.watched.weight, len(labels)) / len(rows)
        chosen = self.totals_by_label(probabilities) / len(rows)
        drawn = np.argsort(-logged, kind="stable")[:_ACTIONS_DRAWN]
        return {
            f"actions_{kind}/{labels[at]}": float(share[at])
            for kind, share in (("logged", logged), ("chosen", chosen))
            for at in drawn
        }


def _at(table: Tensor, action: Tensor) -> np.ndarray:
    return table.gather(1, action[:, None]).squeeze(1).cpu().numpy()
