"""The size of an A/B test that would show a lift four times in five.

    episodes in each arm = (1.96 + 0.84)^2 (Var[G] + Var[G']) / lift^2

G and G' are an episode's return in either arm. By the law of total variance, Var[G] is about that of v(s_0), plus the
expected discounted sum of the squared errors r + gamma v(s') - v(s). That leaves out any correlation between steps, so
it is used only as a ratio to the same sum for the logs, whose variance is known. Truncation adds noise to the logs,
but not to a test that follows every episode to the horizon.
"""

import math

import numpy as np

from rlcore.evaluation.arrays import Floats, weighted_variance
from rlcore.evaluation.estimators.estimators import Terms
from rlcore.evaluation.nuisance.estimation import Models
from rlcore.evaluation.result import ConfirmingTest, Estimate
from rlcore.evaluation.sample.episodes import Episodes
from rlcore.evaluation.thresholds import FEWEST_GROUPS, POWER_ERRORS


def confirming_test(
    models: Models, lift: Estimate | None, min_lift: float, ours: Terms, theirs: Terms | None
) -> ConfirmingTest | None:
    """Against the policy whose terms are `theirs`, or else the logging one. None where there is no gain to confirm."""
    if lift is None or lift.value <= min_lift:
        return None
    logged, predicted = models.logged, models.model().values(None)
    v, later = predicted.v[:, 0], predicted.later[:, 0]
    errors = logged.outcomes[:, 0] + logged.following(v, later) - v
    in_logs = _total_variance(logged, v, errors, logged.cumulative_discount**2)

    def ratio(terms: Terms | None) -> float:
        if not in_logs:
            return 1.0
        if terms is None:
            return _untruncated_variance(logged, v, logged.cumulative_discount) / in_logs
        return _untruncated_variance(logged, terms.v, terms.marginal.mu if terms.marginal else terms.rho) / in_logs

    variance = models.logged_returns[0].standard_error ** 2 * len(logged.first) * (ratio(ours) + ratio(theirs))
    episodes = POWER_ERRORS**2 * variance / (lift.value - min_lift) ** 2
    return ConfirmingTest(max(math.ceil(episodes), FEWEST_GROUPS), lift.value)


def _untruncated_variance(logged: Episodes, v: Floats, visits: Floats) -> float:
    """`visits` are discounted once, and a squared error is discounted twice."""
    errors = logged.outcomes[:, 0] + logged.discount * (logged.survival > 0) * np.roll(v, -1) - v
    discount = logged.cumulative_discount / logged.undiscounted.cumulative_discount
    return _total_variance(logged, v, errors, np.maximum(visits, 0) * discount * (1 - logged.unseen))


def _total_variance(logged: Episodes, v: Floats, errors: Floats, weights: Floats) -> float:
    squares = (logged.weight * weights) @ np.square(errors)
    return float(weighted_variance(v[logged.first], logged.episode_weight) + squares / logged.episode_weight.sum())
