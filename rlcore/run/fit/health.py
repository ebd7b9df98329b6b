"""The training warnings in `run.warnings`."""

from collections.abc import Iterator

import numpy as np
import torch

from rlcore.evaluation.scores import reweighted
from rlcore.networks.heads import CategoricalHead
from rlcore.run.fit.monitor import Monitor
from rlcore.run.fit.selection import Score
from rlcore.training.scale import return_bounds

_COARSEST_SPACING = 0.01  # between neighbouring float32 numbers, as a share of the returns' standard deviation
_LEAST_OFFSET = 1e4  # below it, returns that are all alike were so in the logs too
_OVERFITTING_GAP = 0.05  # between held-out and training losses, in loss units; a smaller one does a policy little harm
RUNAWAY_SHARE = 0.05  # of the states; a few values past the bounds are only the network's rounding of an edge


def training_faults(monitor: Monitor, score: Score | None) -> list[str]:
    """Of the trainer's last weights, whose `score` is that on the validation split."""
    with monitor.trainer.evaluating():
        return [
            *filter(None, [monitor.trainer.full_objective.watch.untrained_policy()]),
            *_runaway_values(monitor, score),
            *_piled_mass(monitor),
            *_coarse_rewards(monitor),
        ]


def limits_of_the_logs(monitor: Monitor) -> list[str]:
    """They hold only if training went well, and its last weights ship."""
    with monitor.trainer.evaluating():
        return [*_overfitting(monitor), *_from_regularizers(monitor)]


def impossible_share(monitor: Monitor) -> float:
    """Of the states, those whose values lie beyond any return that the logged rewards could add up to."""
    if not monitor.training.source.discount.any():
        return 0.0
    least, most = _possible_returns(monitor)
    slack, values = monitor.trainer.scale.spread, _best_values(monitor)  # on small logs, plain errors come near that
    return monitor.watched.mean((values > most + slack) | (values < least - slack))


def _possible_returns(monitor: Monitor) -> tuple[float, float]:
    logged = monitor.training.source
    return return_bounds(logged.reward.numpy(), logged.discount.numpy(), 10 * logged.longest)


def _best_values(monitor: Monitor) -> np.ndarray:
    batch = monitor.watched.batch
    with monitor.trainer.evaluating():
        values = monitor.trainer.network.values(batch.state)
    return values.masked_fill(~batch.allowed, -torch.inf).amax(1).cpu().numpy()


def _overfitting(monitor: Monitor) -> Iterator[str]:
    trainer = monitor.trainer
    if not monitor.held_out:
        return

    seen, unseen = (
        reweighted(monitor.row_losses(sample), sample.weight) for sample in (monitor.training, monitor.held_out)
    )
    error = np.sqrt(seen.var() / len(seen) + unseen.var() / len(unseen))
    if unseen.mean() - seen.mean() > _OVERFITTING_GAP * trainer.loss_unit + 3 * error:
        yield (
            f"The network is overfitting: its loss is {seen.mean():.3g} on training rows and {unseen.mean():.3g} on "
            f"held-out ones, so its choices partly follow noise. Look for a feature that gives away the outcome or the "
            "episode, or log more episodes. For a network other than the default, also try fewer run.steps."
        )


def _runaway_values(monitor: Monitor, score: Score | None) -> Iterator[str]:
    trainer, logged = monitor.trainer, monitor.training.source
    if not logged.discount.any():
        return
    advice = "Bootstrapping is feeding on its own errors: lower gamma, trainer.tau or trainer.lr, or raise cql_weight."
    if (impossible := impossible_share(monitor)) > RUNAWAY_SHARE:
        least, most = _possible_returns(monitor)
        yield (
            f"The Q-values have run away: in {impossible:.0%} of the states they lie beyond any return that the "
            f"logged rewards could add up to ({least:.3g} to {most:.3g}). {advice}"
        )
        return
    # Noisy rewards make those bounds loose, so values are also held against what the policy is estimated to earn.
    first, is_comparable = monitor.watched.first, not (trainer.config.reward_boost or logged.truncated)
    if score and score.trusted and score.estimate and is_comparable and first.any():
        at_starts = reweighted(_best_values(monitor)[first], monitor.watched.weight[first])
        promised, error = at_starts.mean(), at_starts.std() / np.sqrt(first.sum())
        if promised > score.estimate.high + 3 * error + trainer.scale.spread:
            yield (
                f"The Q-values have run away: they promise {promised:.3g} for an episode, where the validation split "
                f"shows {score.estimate}. {advice}"
            )


def _piled_mass(monitor: Monitor) -> Iterator[str]:
    """Mass on an edge atom is right where returns lie there; it is lost where targets lie beyond."""
    trainer, batch, head = monitor.trainer, monitor.watched.batch, monitor.trainer.network.head
    if not isinstance(head, CategoricalHead):
        return
    atoms, following = head.distribution(trainer.network.at(batch.next_state, trainer.next_action(batch)))
    mass = trainer.network.at(batch.state, batch.action).exp().mean(0)
    positions = batch.reward[:, None] + batch.discount[:, None] * atoms
    slack = 1e-3 * (head.v_max - head.v_min)
    edges = {"v_min": (positions < head.v_min - slack, 0, 1), "v_max": (positions > head.v_max + slack, -1, -2)}
    for key, (beyond, edge, neighbour) in edges.items():
        if (following * beyond).sum(1).mean() > 0.02 and mass[edge] > mass[neighbour]:
            yield (
                f"{mass[edge].item():.0%} of the return distribution's mass piles up at the edge trainer.{key} = "
                f"{getattr(head, key):.4g}, so Q-values are clipped. Widen the range."
            )


def _coarse_rewards(monitor: Monitor) -> Iterator[str]:
    logged = monitor.training.source
    center, deviation = logged.returns.mean().item(), logged.returns.std(correction=0).item()
    spacing = float(np.spacing(np.float32(abs(center))))
    if spacing > _COARSEST_SPACING * deviation and abs(center) >= _LEAST_OFFSET:
        yield (
            f"The returns have an offset of {center:.6g} and a spread of only {deviation:.3g}. Rewards and Q-values "
            f"are float32, whose numbers there lie {spacing:.3g} apart, so smaller differences between actions are "
            "lost. Subtract the offset from the reward column."
        )


def _from_regularizers(monitor: Monitor) -> Iterator[str]:
    batch, codec = monitor.watched.batch, monitor.store.codec
    chosen: dict[str, float] = {}
    allowed: dict[str, float] = {}
    if codec.labels and codec.encoder.columns:
        best = monitor.chooser(batch.state, batch.allowed).best
        is_chosen = torch.zeros_like(batch.allowed).scatter(1, best[:, None], True)
        chosen = dict(zip(codec.labels, monitor.totals_by_label(is_chosen) / len(batch), strict=True))
        allowed = dict(zip(codec.labels, monitor.totals_by_label(batch.allowed) / len(batch), strict=True))
    for regularizer in monitor.trainer.full_objective.regularizers:
        yield from regularizer.warnings(chosen, allowed)
