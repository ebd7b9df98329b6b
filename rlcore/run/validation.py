"""Looks at the policy during training: the validation curves, and the choice of the weights to ship."""

import logging
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlcore.data.transitions import Transitions
from rlcore.evaluation.judge import Judge, Score
from rlcore.evaluation.logged import load_sample, rows_within
from rlcore.evaluation.targets import most_actions, network_target
from rlcore.networks.heads import CategoricalHead
from rlcore.policy.chooser import Chooser
from rlcore.training.scale import LoggedReturns
from rlcore.training.trainer import Trainer

logger = logging.getLogger(__name__)
Scalars = dict[str, float]
Histograms = dict[str, tuple[Any, Any]]
_WATCHED_ROWS, _JUDGED_ROWS, _ACTIONS_DRAWN = 2048, 200_000, 25


class Monitor:
    """Curves from a fixed sample of the validation split, or of the training split where there is none."""

    def __init__(self, transitions: Transitions, trainer: Trainer, chooser: Chooser) -> None:
        self._trainer, self._chooser, self._store = trainer, chooser, transitions.store
        self._split = "validation" if len(self._store["validation"]) else "train"
        logged = LoggedReturns.sample(transitions, self._split, 16 * _WATCHED_ROWS)
        count = min(_WATCHED_ROWS, chooser.rows_at_once(most_actions(self._store, logged.rows.numpy())))
        picked = np.random.default_rng(0).permutation(len(logged.rows))[:count]
        self._rows, self._returns = logged.rows[picked].numpy(), logged.returns[picked].numpy()
        self._batch = transitions.ready(transitions.batch(self._rows))
        self._candidates = transitions.states(torch.from_numpy(self._rows))[0].candidates

    def look(self) -> tuple[Scalars, Histograms]:
        trainer, batch, store = self._trainer, self._batch, self._store
        losses = trainer.measure(batch) if self._split == "validation" else {}
        with trainer.evaluating():
            q_values, probabilities, best = self._chooser(batch.state, batch.allowed)
            returns = trainer.network.head.distribution(trainer.network.at(batch.state, batch.action))

        def at(table: Tensor, action: Tensor) -> np.ndarray:
            return table.gather(1, action[:, None]).squeeze(1).cpu().numpy()

        series = {
            "q_values/logged_action": at(q_values, batch.action),
            "q_values/best_action": at(q_values, best),
            "q_values/logged_return": self._returns,
            "logged/reward": store["outcomes"][self._rows, 0],
            "policy/propensity": at(probabilities, batch.action),
        } | ({"logged/propensity": store["propensity"][self._rows]} if "propensity" in store else {})
        scalars = {f"validation/{name}": value.item() for name, value in losses.items()}
        scalars |= {tag: float(values.mean()) for tag, values in series.items()} | self._action_shares(probabilities)
        histograms: Histograms = {f"{tag}_histogram": (values, None) for tag, values in series.items()}
        if returns:
            support, weights = (part.flatten().cpu().numpy() for part in returns)
            histograms["q_values/return_distribution"] = support, weights
        return scalars, histograms

    def _action_shares(self, probabilities: Tensor) -> Scalars:
        if not (labels := self._store.codec.labels):
            return {}
        logged = np.bincount(self._store["label"][self._rows], minlength=len(labels)) / len(self._rows)
        shares = probabilities.cpu().numpy() / len(self._rows)
        chosen = (
            shares.sum(0)
            if self._candidates is None
            else np.bincount(self._candidates.cpu().flatten(), shares.ravel(), len(labels))
        )
        drawn = np.argsort(-logged, kind="stable")[:_ACTIONS_DRAWN]
        return {
            f"actions_{kind}/{labels[at]}": float(share[at])
            for kind, share in (("logged", logged), ("chosen", chosen))
            for at in drawn
        }

    def warn_of_piled_mass(self) -> None:
        """Mass on an edge atom is right where returns lie there; it is lost where targets lie beyond."""
        trainer, batch, head = self._trainer, self._batch, self._trainer.network.head
        if not isinstance(head, CategoricalHead):
            return
        with trainer.evaluating():
            atoms, following = head.distribution(trainer.network.at(batch.next_state, trainer.next_action(batch)))
            mass = trainer.network.at(batch.state, batch.action).exp().mean(0)
        positions, slack = batch.reward[:, None] + batch.discount[:, None] * atoms, 1e-3 * (head.v_max - head.v_min)
        edges = {"v_min": (positions < head.v_min - slack, 0, 1), "v_max": (positions > head.v_max + slack, -1, -2)}
        for key, (beyond, edge, neighbour) in edges.items():
            if (following * beyond).sum(1).mean() > 0.02 and mass[edge] > mass[neighbour]:
                logger.warning(
                    "%.0f%% of the return distribution's mass piles up at the edge trainer.%s = %.4g, so Q-values are "
                    "clipped. Widen the range.", 100 * mass[edge].item(), key, getattr(head, key),
                )  # fmt: skip


class Selector:
    """Estimates the policy's value on the validation split, and remembers the best weights so far."""

    def __init__(self, transitions: Transitions, memory_limit: int) -> None:
        self._transitions, store = transitions, transitions.store
        sample = load_sample(
            store, "validation", transitions.discounting, min(_JUDGED_ROWS, rows_within(store, memory_limit))
        )
        self._judge = Judge(store, sample) if sample else None
        self.last: Score | None = None
        self.best: Score | None = None
        self.best_step, self.looks_since_best = 0, 0
        self._best_weights: dict[str, Tensor] = {}

    def look(self, chooser: Chooser, step: int) -> tuple[Scalars, Histograms]:
        if not (judge := self._judge):
            return {}, {}
        target = network_target(chooser, self._transitions, judge.sample.steps.rows)
        self.last, rewards = judge.score(target), judge.rewards(target)
        self.looks_since_best += self.last.trusted
        if self.best is None or self.last.cautious_value > self.best.cautious_value:
            self.best, self.best_step, self.looks_since_best = self.last, step, 0
            self._best_weights = {name: each.cpu().clone() for name, each in chooser.state_dict().items()}
        scalars = {
            "reward_model/loss": float(np.square(rewards.q[:, 0] - judge.sample.steps.outcomes[:, 0]).mean()),
            "reward_model/policy_reward": float(rewards.v[:, 0].mean()),
        }
        if judge.knows_episodes:
            scalars |= {
                "validation/policy_value": self.last.value,
                "validation/logged_value": float(judge.logged_value()[0]),
            }
        return scalars, {"reward_model/predicted_rewards": (rewards.q[:, 0], None)}

    def restore_best(self, chooser: Chooser) -> int | None:
        """If earlier weights are clearly better than the last, load them into `chooser` and return their step."""
        if self.best and self.last and self.best.clearly_beats(self.last):
            chooser.load_state_dict(self._best_weights)
            return self.best_step
        return None

    def state(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        scores = {
            name: score and vars(score) | {"draws": score.draws.tolist()}
            for name, score in (("best", self.best), ("last", self.last))
        }
        return self._best_weights, scores | {"best_step": self.best_step, "looks_since_best": self.looks_since_best}

    def load_state(self, weights: dict[str, Tensor], facts: dict[str, Any]) -> None:
        self.best, self.last = (
            facts[name] and Score(**facts[name] | {"draws": np.array(facts[name]["draws"])})
            for name in ("best", "last")
        )
        self._best_weights, self.best_step, self.looks_since_best = (
            weights,
            facts["best_step"],
            facts["looks_since_best"],
        )
