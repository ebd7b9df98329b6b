"""How well a shallow tree stands in for a policy."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import scipy.sparse as sparse

from rlcore.evaluation.arrays import Indices
from rlcore.evaluation.explain.tree import Tree
from rlcore.evaluation.sample.probabilities import ActionProbabilities
from rlcore.evaluation.verdict.evaluator import Evaluator
from rlcore.evaluation.verdict.widening import Diagnosis, logged_valuation, shown_lift, shown_value


def imitation(
    evaluator: Evaluator,
    pi: ActionProbabilities,
    trees: Sequence[Tree],
    fold: Indices | None,
    known: Sequence[Diagnosis],
) -> dict[str, Any]:
    """Its `agreement` with the policy `pi`, and its own `value` and `lift`.

    With a `fold` for each row of the store, each fold has a tree of its own: one that imitates a policy which never saw
    it. The tree of the policy that ships would carry the judged outcomes' noise.
    """
    steps = evaluator.sample.steps
    owner = np.zeros(len(steps), np.int64) if fold is None else fold[steps.rows]
    parts = [trees[at].probabilities(steps.rows[owner == at]) for at in np.unique(owner)]
    choices = sparse.vstack(parts, "csr")[np.argsort(np.argsort(owner, kind="stable"))]
    found = {"agreement": float(steps.mean(choices.multiply(pi).sum(1))), "value": None, "lift": None}
    if not evaluator.knows_episodes:
        return found
    tree = evaluator.own_valuation(choices, known)
    estimates = {"value": shown_value(tree), "lift": shown_lift(tree, logged_valuation(evaluator.episodes, 0))}
    return found | {name: estimate and asdict(estimate) for name, estimate in estimates.items()}
