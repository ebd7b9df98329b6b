"""Value against budget: what the policy would be worth under tighter and looser limits, one at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from operator import itemgetter
from typing import Any

import numpy as np

from rlcore.constraints.dual_solver import DualSolver
from rlcore.evaluation.result import Constraint
from rlcore.evaluation.sample.probabilities import ActionProbabilities
from rlcore.evaluation.verdict.evaluator import Evaluator
from rlcore.evaluation.verdict.limits import Limit
from rlcore.evaluation.verdict.shares import Shares
from rlcore.evaluation.verdict.widening import headline, shown_value
from rlcore.policy.prices import Multipliers

_MOST_CURVES = 4
_POINTS = np.array([0.02, 0.2, 0.4, 0.6, 0.8])  # from the least that could be used to all that would be


def budget_curves(
    evaluator: Evaluator,
    solver: DualSolver,
    multipliers: Multipliers,
    limits: Sequence[tuple[Limit, Constraint]],
    probabilities: Callable[[Multipliers], ActionProbabilities],
) -> Iterator[dict[str, Any]]:
    """The other limits that bind stay where they are. Prices come from the states alone, so no outcome picks them."""
    least, held = solver.least_levels(), np.where(multipliers.prices > 0, solver.levels(multipliers), np.inf)

    def moved(at: int, level: float) -> Multipliers:
        return solver.multipliers(np.where(np.arange(len(held)) == at, level, held), yielding=at)

    def point_at(limit: Limit, candidate: Multipliers) -> dict[str, float] | None:
        pi = evaluator.within_horizon(probabilities(candidate))
        outcomes = evaluator.episodes.estimate(pi)
        if limit.is_cap:
            used = float(Shares(evaluator.episodes, pi).by_item[limit.place])
        else:
            used = headline(outcomes[limit.place].terms)[1].mean
        value = shown_value(evaluator.valuation(outcomes[0]))
        return {"used": used} | asdict(value) if value else None

    for at in np.argsort(multipliers.prices == 0, kind="stable")[:_MOST_CURVES]:  # those that bind come first
        (limit, found), lifted = limits[at], moved(at, np.inf)
        room = solver.levels(lifted)[at] - least[at]
        if room > 0:
            candidates = [multipliers, *(moved(at, level) for level in least[at] + _POINTS * room), lifted]
            points = sorted(
                filter(None, (point_at(limit, candidate) for candidate in candidates)), key=itemgetter("used")
            )
            yield {"name": limit.name, "kind": limit.kind, "limit": found.limit, "points": points}
