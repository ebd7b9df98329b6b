"""Simple rules that a policy should beat: one action for everybody, and the best next reward."""

from collections.abc import Iterator

import numpy as np

from rlcore.data import flags
from rlcore.data.store.transitions import Transitions
from rlcore.evaluation.arrays import Floats, quotient
from rlcore.evaluation.nuisance.estimation import Estimation, Models
from rlcore.evaluation.sample.loading import load_sample
from rlcore.evaluation.sample.probabilities import greedy
from rlcore.evaluation.verdict.widening import headline

_MOST_ROWS = 200_000
_SHORTLIST = 5  # an action's merit within the logs' episodes says little of taking it at every step
_PRIOR_ROWS = 10


def simple_rules(models: Models, transitions: Transitions, banned: list[int]) -> Iterator[tuple[str, Estimation]]:
    """Each rule's name, and what the logs say of its reward. Neither takes a `banned` action, such as a retired one."""
    store, logged = models.store, models.logged
    if len(store.codec.labels) > 1:
        merit = _merits(transitions)
        merit[banned] = -np.inf

        def always(item: int) -> tuple[str, Estimation]:
            """Where it is not allowed, the next in merit."""
            order = np.where(np.arange(len(merit)) == item, np.inf, merit)
            pi = greedy(transitions, logged.rows, lambda _, items: order[items])
            return f"best single action ({store.codec.labels[item]})", models.estimate(pi)[0]

        shortlist = np.argsort(-merit, kind="stable")[: _SHORTLIST if logged.is_sequential else 1]
        rules = map(always, shortlist[merit[shortlist] > -np.inf])
        yield from sorted(rules, key=lambda rule: -_cautious_value(rule[1]))[:1]
    if logged.is_sequential:
        rewards = models.model().myopic_preferences()
        pi = greedy(
            transitions, logged.rows, lambda at, items: np.where(np.isin(items, banned), -1e30, rewards(at, items))
        )
        yield "myopic", models.estimate(pi)[0]


def _cautious_value(found: Estimation) -> float:
    scores = headline(found.terms)[1]
    return scores.mean - scores.standard_error - found.unsupported * (found.assumed - found.possible[0])


def _merits(transitions: Transitions) -> Floats:
    """Each action's mean return beyond the usual one, in any training split; minus infinity if it is not there."""
    store = transitions.store
    samples = (load_sample(store, split, transitions.discounting, _MOST_ROWS) for split in flags.SPLITS)
    sample = next(filter(None, samples))
    logged, count = sample.episodes, store.actions.count
    items, returns = store.actions.logged_items(logged.rows), logged.returns[:, 0]
    weight = logged.weight * (1 if store.propensity is None else 1 / store.propensity[logged.rows])
    rows = np.bincount(items, minlength=count)
    totals = np.bincount(items, weight * (returns - logged.mean(returns)), count)
    means = quotient(totals, np.bincount(items, weight, count))
    return np.where(rows > 0, means * rows / (rows + _PRIOR_ROWS), -np.inf)
