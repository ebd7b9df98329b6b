"""Off-policy estimators. Each takes the `Terms` of its equation, and returns `Scores` whose mean is the estimate."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.optimize import nnls

from rlcore.evaluation.arrays import Floats, Indices, weighted_mean
from rlcore.evaluation.estimators.weights import CumulativeWeights
from rlcore.evaluation.sample.episodes import Episodes
from rlcore.evaluation.scores import Scores, clustered_error, effective_size, reweighted
from rlcore.evaluation.thresholds import APPROXIMATION_FACTOR, CORRECTION_ERROR, TIMED_APPROXIMATION_FACTOR


@dataclass(frozen=True)
class Marginal:
    mu: Floats  # how much more often the policy would make each row's decision than the logs did, discounted
    start: Floats  # [episodes]: v(s_0)
    delta: Floats  # the TD errors of that same v
    is_approximate: bool = False


@dataclass(frozen=True)
class Terms:
    """For one outcome, with an entry for each logged row."""

    logged: Episodes
    rho: Floats  # the policy's probability of the logged action, over the logging policy's
    r: Floats
    q: Floats  # a model's value of the logged action
    v: Floats  # its mean over the policy's actions
    cumulative: CumulativeWeights
    marginal: Marginal | None = None
    later: Floats | float = 0.0  # the part of q that comes after the row's own reward

    @cached_property
    def delta(self) -> Floats:
        """The TD error r + gamma v(s') - q(s, a)."""
        return self.r + self.logged.following(self.v, self.later) - self.q

    def of_rows(self, values: Floats, residuals: Floats) -> Scores:
        size = effective_size(self.logged.weight * self.rho)
        return _scores(self.logged, np.arange(len(values)), values, self.rho, residuals, size)

    def of_episodes(self, values: Floats, weights: Floats, residuals: Floats) -> Scores:
        size = self.cumulative.effective_sample_size
        return _scores(self.logged, self.logged.first, values, weights, residuals, size)


def _scores(logged: Episodes, at: Indices, values: Floats, weights: Floats, residuals: Floats, size: float) -> Scores:
    """From one of `values` for each of the rows `at`. Here `data.weight` enters every estimate."""
    weight = logged.weight / logged.weight[at].mean()
    values = reweighted(values, weight[at])
    size = min(size, logged.effective_groups)
    return Scores(values, logged.group[at], weight * weights, residuals, size, is_serial=logged.is_serial)


def logged_return(logged: Episodes, outcome: int, later: Floats | float = 0.0) -> Scores:
    """sum_t gamma^t r_t. Where an episode is truncated, a model's return after each row, `later`, stands in."""
    r = logged.outcomes[:, outcome]
    values = logged.episode_sums(logged.cumulative_discount * (r + logged.unseen * later))
    return _scores(logged, logged.first, values, logged.cumulative_discount, r - r.mean(), logged.groups)


# The reward of a single step, in the logged states.


def doubly_robust(t: Terms) -> Scores:
    """v + rho (r - q) (Dudik, Langford and Li, 2011)."""
    return t.of_rows(t.v + t.rho * (t.r - t.q), t.r - t.q)


def direct_method(t: Terms) -> Scores:
    """The mean of v. Refitting the model would move it as much as the doubly robust correction moves."""
    robust = doubly_robust(t)
    return replace(robust, values=robust.values - robust.mean + t.logged.mean(t.v))


def ips(t: Terms) -> Scores:
    """rho r (Horvitz and Thompson, 1952)."""
    return t.of_rows(t.rho * t.r, t.r - t.r.mean())


def snips(t: Terms) -> Scores | None:
    """sum(rho r) / sum(rho) (Swaminathan and Joachims, 2015)."""
    if not t.rho.any():
        return None
    weights = t.logged.weight * t.rho
    value = weights @ t.r / weights.sum()
    return t.of_rows(value + t.rho * (t.r - value) / t.logged.mean(t.rho), t.r - t.r.mean())


# Whole episodes.


def pdis(t: Terms) -> Scores:
    """sum_t gamma^t rho_0:t r_t (Precup, Sutton and Singh, 2000)."""
    weights = t.cumulative.plain
    return t.of_episodes(t.logged.episode_sums(weights * t.r), weights, t.r - t.r.mean())


def weighted_pdis(t: Terms) -> Scores | None:
    """The same, with each step's weights scaled to average 1 (Thomas and Brunskill, 2016)."""
    if not np.isfinite(t.cumulative.log).any():
        return None
    return t.of_episodes(t.cumulative.normalised_scores(t.r), t.cumulative.normalised, t.r - t.r.mean())


def sequential_dr(t: Terms) -> Scores:
    """v(s_0) + sum_t gamma^t rho_0:t delta_t, which is the recursion of Jiang and Li (2016) unrolled."""
    weights = t.cumulative.plain
    return t.of_episodes(t.v[t.logged.first] + t.logged.episode_sums(weights * t.delta), weights, t.delta)


def wdr(t: Terms, steps: int | None = None) -> Scores:
    """The same, with normalised weights; after `steps`, the model alone (Thomas and Brunskill, 2016)."""
    correction = 0 if steps == 0 else t.cumulative.normalised_scores(t.delta, steps)
    return t.of_episodes(t.v[t.logged.first] + correction, t.cumulative.normalised, t.delta)


def magic(t: Terms) -> Scores:
    """The blend of WDR's partial returns with the least estimated squared error (Thomas and Brunskill, 2016)."""
    whole = wdr(t)
    lengths = np.unique(np.append(0, np.geomspace(1, t.logged.step.max() + 1, 6).round().astype(int)))
    partial = np.column_stack([wdr(t, int(length)).values for length in lengths])
    value = partial.mean(0) @ least_squared_error_shares(partial, whole.group)
    # It leans on the model, whose error its own scores would not show; only WDR's bound that.
    return replace(whole, values=whole.values - whole.mean + value)


def least_squared_error_shares(scores: Floats, group: np.ndarray) -> Floats:
    """For the columns of `scores`, of which the last is unbiased. A bias is the distance from its 90% interval."""
    means, margin = scores.mean(0), 1.645 * clustered_error(scores[:, -1], group)
    bias = means - np.clip(means, means[-1] - margin, means[-1] + margin)
    noise = np.column_stack([np.bincount(group, column) for column in (scores - means).T]) / len(scores)
    # |errors @ x|^2 is the blend's variance plus its squared bias. With the row of ones appended, the
    # non-negative least-squares solution is proportional to the best blend whose shares add up to 1.
    errors = np.vstack([np.linalg.qr(noise, "r"), bias])
    system = np.vstack([errors / (np.abs(errors).max() or 1), np.ones(len(means))])
    shares, _ = nnls(system, np.eye(len(system))[-1], maxiter=1000)
    return shares / shares.sum()


def marginalised_dr(t: Terms) -> Scores:
    """v(s_0) + sum_t mu_t delta_t (Kallus and Uehara, 2020).

    Its weights pool the episodes that pass through a state, so they do not grow with the horizon. Where v comes from
    counts the sum is 0, and this is fitted Q evaluation (Le, Voloshin and Yue, 2019) with each row's influence on it.
    """
    assert t.marginal
    logged, mu, delta = t.logged, t.marginal.mu, t.marginal.delta
    correction = logged.episode_sums(mu * delta)
    size = effective_size(logged.weight * mu, logged.group)
    scores = _scores(logged, logged.first, t.marginal.start + correction, mu, delta, size)
    if not t.marginal.is_approximate:
        return scores
    possible_bias = CORRECTION_ERROR * float(weighted_mean(correction, logged.episode_weight))
    factor = TIMED_APPROXIMATION_FACTOR if logged.is_timed else APPROXIMATION_FACTOR
    return replace(scores, error_factor=factor, possible_bias=possible_bias)


@dataclass(frozen=True)
class Estimator:
    title: str
    scores: Callable[[Terms], Scores | None]  # None where no row has any weight
    is_one_step: bool = False
    has_model: bool = True  # without one, it misses the reward of all episodes that were never drawn
    is_unbiased: bool = False  # then clipping it to the possible returns would make it another estimator


ESTIMATORS = {
    "dm": Estimator("Direct method", direct_method, is_one_step=True),
    "ips": Estimator("Inverse propensity scoring", ips, is_one_step=True, is_unbiased=True),
    "snips": Estimator("Self-normalised IPS", snips, is_one_step=True),
    "dr": Estimator("Doubly robust", doubly_robust, is_one_step=True, is_unbiased=True),
    "pdis": Estimator("Per-decision IS", pdis, has_model=False, is_unbiased=True),
    "wpdis": Estimator("Weighted per-decision IS", weighted_pdis, has_model=False),
    "sequential_dr": Estimator("Sequential doubly robust", sequential_dr, is_unbiased=True),
    "wdr": Estimator("Weighted doubly robust", wdr),
    "magic": Estimator("MAGIC", magic),
    "fqe": Estimator("Marginalised doubly robust", marginalised_dr),
}
