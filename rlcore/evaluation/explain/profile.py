"""What a policy does differently from the logs, and which features drive it."""

from typing import Any

import numpy as np
import torch

from rlcore.batch import State
from rlcore.data.store.action_space import compact
from rlcore.data.store.transitions import Transitions
from rlcore.evaluation.estimators.weights import CumulativeWeights
from rlcore.evaluation.sample.probabilities import ActionProbabilities, probabilities_of
from rlcore.evaluation.verdict.evaluator import Evaluator
from rlcore.policy.chooser import Chooser

_SHOWN, _ROWS, _MOST_FEATURES = 15, 1024, 200


def policy_profile(
    evaluator: Evaluator, pi: ActionProbabilities, shares: dict[str, float], chooser: Chooser, transitions: Transitions
) -> dict[str, Any]:
    """Without `shares` once deployed, those in the logged states are shown."""
    store, steps = transitions.store, evaluator.sample.steps
    rows, weight = steps.rows, steps.weight
    items, labels = store.actions.logged_items(rows), store.codec.labels
    actions = []
    if labels:
        logged = np.bincount(items, weight, len(labels)) / weight.sum()
        chosen = np.array(list(shares.values())) if shares else weight @ pi / weight.sum()
        shown = np.argsort(-np.maximum(logged, chosen), kind="stable")[:_SHOWN]
        actions = [{"action": labels[at], "logged": float(logged[at]), "chosen": float(chosen[at])} for at in shown]
    ratio = evaluator.episodes.ratio(evaluator.within_horizon(pi))
    log_weights = CumulativeWeights(evaluator.sample.episodes, ratio).final / np.log(10)
    counts, edges = np.histogram(log_weights[np.isfinite(log_weights)].round(6), 30)
    return {
        "agreement": float(steps.mean(probabilities_of(pi, np.arange(len(rows)), items))),
        "actions": actions,
        "drivers": _drivers(chooser, transitions, rows),
        "weights": {
            "zero": float(np.isinf(log_weights).mean()),
            "counts": counts.tolist(),
            "log10_edges": edges.tolist(),
        },
    }


@torch.no_grad()
def _drivers(chooser: Chooser, transitions: Transitions, rows: np.ndarray) -> list[dict[str, Any]]:
    """Permutation importance (Breiman, 2001): the share of choices that change when a feature is shuffled."""
    random, encoder = np.random.default_rng(0), transitions.store.codec.encoder
    rows = random.permutation(rows)[: min(_ROWS, chooser.rows_at_once(transitions.store.actions.most_offered(rows)))]
    state, allowed = transitions.states(torch.from_numpy(rows))
    state, labels = compact(state), state.candidates
    weight = (
        torch.ones(len(rows)) if transitions.store.weight is None else torch.from_numpy(transitions.store.weight[rows])
    )
    before, order = chooser(state, allowed, labels).probabilities, random.permutation(len(rows))
    by_column = len(encoder.features) > _MOST_FEATURES
    columns: dict[str, list[int]] = {}
    for feature, span in zip(encoder.features, encoder.spans, strict=True):
        columns.setdefault(feature.path[0] if by_column else feature.name, []).extend(range(span.start, span.stop))
    changes = {}
    for name, at in columns.items():
        features = state.features.clone()
        features[:, at] = features[:, at][order]
        after = chooser(State(features, state.items, state.candidates), allowed, labels).probabilities
        changes[name] = (weight / weight.mean() * (after - before).abs().sum(1)).mean().item() / 2
    return [
        {"feature": name, "changed": changes[name]}
        for name in sorted(changes, key=lambda name: -changes[name])[:_SHOWN]
    ]
