"""The policy's choices that the behaviour policy never makes.

Within any kind of choice, the logged rows' ratios add up to the policy's own probability of that kind, but for chance.
What is clearly missing was never on offer to the logs. Kinds are actions, and how unlikely a model finds a choice.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rlcore.evaluation.arrays import Floats, Indices, pieces, quotient
from rlcore.evaluation.sample.covariates import Covariates
from rlcore.evaluation.sample.probabilities import ActionProbabilities, probabilities_of
from rlcore.evaluation.thresholds import EXPECTED_DRAWS, SHORTFALL_ERRORS

_RARITIES = (0.01, 0.05, 0.25)  # a choice's probability in the logs, beside that of a uniform one
_CHOICES_AT_ONCE = 2**18


class _Choices(NamedTuple):
    """Each action to which the policy gives some probability, in some rows."""

    row: Indices
    item: Indices
    mass: Floats
    kinds: list[Indices]  # under each way of sorting the choices: all alike, by each rarity, and last by action


def unsupported_shares(
    covariates: Covariates, pi: ActionProbabilities, propensity: Floats, behaviour: ActionProbabilities | None
) -> Floats:
    """For each row, the policy's probability of such a choice. `behaviour` is None where the logs are uniform."""
    actions, logged = covariates.store.actions, covariates.logged
    small_propensity, most_kinds = np.quantile(propensity, 0.05), max(len(actions.labels), 2)

    def sums_by_kind(choices: _Choices) -> Floats:
        """[ways, 4, kinds]"""
        weight = logged.weight[choices.row]
        mass = weight * choices.mass
        ratio = (choices.item == covariates.items[choices.row]) * mass / propensity[choices.row]
        terms = (mass, ratio, ratio**2, weight * mass)
        return np.array([[np.bincount(kind, term, most_kinds) for term in terms] for kind in choices.kinds])

    expected, found, squares, weighted_mass = np.swapaxes(
        sum(map(sums_by_kind, _choices(covariates, pi, behaviour))), 0, 1
    )
    usual_weight = quotient(weighted_mass, expected)
    usual_ratio = np.divide(squares, found, out=usual_weight / small_propensity, where=found > 0)
    error = np.sqrt(np.maximum(squares, expected * np.maximum(usual_ratio, usual_weight)))
    is_short = expected - found > SHORTFALL_ERRORS * error
    missing = list(enumerate(np.divide(expected - found, expected, out=np.zeros(found.shape), where=is_short)))
    if actions.labels:
        never_logged = np.bincount(covariates.items, minlength=actions.count) == 0
        should_have_been = actions.offer_counts(logged.rows) * small_propensity > EXPECTED_DRAWS
        missing.append((len(expected) - 1, np.resize(never_logged & should_have_been, most_kinds)))

    # Each way of sorting the choices finds a part of the same gap, so the one that finds most stands for all.
    way, by_kind = max(missing, key=lambda candidate: expected[candidate[0]] @ candidate[1])
    shares = np.zeros(len(logged))
    for choices in _choices(covariates, pi, behaviour) if by_kind.any() else ():
        shares += np.bincount(choices.row, choices.mass * by_kind[choices.kinds[way]], len(logged))
    return shares


def _choices(
    covariates: Covariates, pi: ActionProbabilities, behaviour: ActionProbabilities | None
) -> Iterator[_Choices]:
    """A part at a time, since a soft policy has one for every row and action."""
    actions, rows = covariates.store.actions, covariates.logged.rows
    for piece in pieces(np.arange(len(rows)), 1 + _CHOICES_AT_ONCE * len(rows) // max(pi.nnz, 1)):
        part = pi[piece].tocoo()
        row, item = piece[part.row], part.col
        kinds = [np.zeros(len(row), np.int64)]
        if behaviour is not None:
            rarity = probabilities_of(behaviour, row, item) * actions.offer_sizes(rows[piece])[part.row]
            kinds += [(rarity < threshold) * 1 for threshold in _RARITIES]
        yield _Choices(row, item, part.data.astype(np.float64), [*kinds, item] if actions.labels else kinds)
