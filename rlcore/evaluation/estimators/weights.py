"""Importance weights along episodes, from each row's ratio rho = pi(a | s) / b(a | s)."""

from functools import cached_property

import numpy as np

from rlcore.evaluation.arrays import Floats, running_sums
from rlcore.evaluation.sample.episodes import Episodes
from rlcore.evaluation.scores import effective_size, reweighted


class CumulativeWeights:
    """rho_0:t, the product of an episode's ratios so far, kept as a logarithm so that it cannot overflow.

    A `cap` truncates them (Ionides, 2008).
    """

    def __init__(self, logged: Episodes, ratio: Floats, cap: float = np.inf) -> None:
        self._logged = logged
        impossible = running_sums((ratio == 0).astype(float), logged.step) > 0
        logs = running_sums(np.log(np.where(ratio > 0, ratio, 1)), logged.step)
        self.log = np.where(impossible, -np.inf, np.minimum(logs, np.log(cap)))
        self.final = self.log[logged.last]  # of each whole episode

    @cached_property
    def plain(self) -> Floats:
        """gamma^t rho_0:t; not finite past the range of a float."""
        with np.errstate(over="ignore", divide="ignore"):
            return np.exp(self.log + np.log(self._logged.cumulative_discount))

    @cached_property
    def normalised(self) -> Floats:
        """gamma^t rho_0:t over the mean of rho_0:t at that step."""
        return self._shares * self._logged.cumulative_discount

    def normalised_scores(self, values: Floats, steps: int | None = None) -> Floats:
        """Scores [episodes] whose mean is sum_t m_t, the weighted mean of gamma^t values at each of the first `steps`.

        A ratio of means is not a mean, so each episode's score is its first-order influence on the sum.
        """
        logged, step = self._logged, self._logged.step
        terms = self.normalised * values * (step < (steps or np.inf))
        means = np.bincount(step, logged.weight * terms) / len(logged.first)
        on_totals = logged.episode_sums(self._shares * means[step]) + self._after_the_end(means)
        return means.sum() + logged.episode_sums(terms) - on_totals

    @cached_property
    def _log_means(self) -> Floats:
        """[steps]. An episode that has ended keeps its last weight, with rewards of 0. Leaving it out would hand its
        share to the longer episodes, and overstate the value."""
        logged, step = self._logged, self._logged.step
        peak = np.full(step.max() + 1, -1e300)
        np.maximum.at(peak, step, self.log)
        scaled = logged.weight * np.exp(self.log - peak[step])
        with np.errstate(divide="ignore"):
            going = np.log(np.bincount(step, scaled)) + peak
            ending = np.log(np.bincount(step[logged.last], scaled[logged.last], len(peak))) + peak
        ended = np.append(-np.inf, np.logaddexp.accumulate(ending)[:-1])
        totals = np.logaddexp(going, ended)
        return np.where(np.isfinite(totals), totals - np.log(len(logged.first)), np.inf)

    @cached_property
    def _shares(self) -> Floats:
        return np.exp(self.log - self._log_means[self._logged.step])

    def _after_the_end(self, means: Floats) -> Floats:
        """[episodes]: the sum, over the steps after its last, of its normalised weight times that step's mean."""

        def of(sizes: Floats) -> Floats:
            with np.errstate(divide="ignore"):
                from_here = np.logaddexp.accumulate((np.log(sizes) - self._log_means)[::-1])[::-1]
            return np.exp(self.final + np.append(from_here[1:], -np.inf)[self._logged.step[self._logged.last]])

        return of(means.clip(min=0)) - of((-means).clip(min=0))

    @property
    def missing_share(self) -> float:
        """Whole episodes' weights average 1. A clear shortfall is the share of the policy's episodes never drawn."""
        weights = reweighted(np.exp(np.minimum(self.final, 100)), self._logged.episode_weight)
        shortfall = 1 - weights.mean()
        return float(shortfall) if shortfall > 3 * weights.std() / np.sqrt(len(weights)) + 1e-6 else 0.0

    @cached_property
    def effective_sample_size(self) -> float:
        if not np.isfinite(self.final.max()):
            return 0.0
        return effective_size(self._logged.episode_weight * np.exp(self.final - self.final.max()))


def remembering_one_step(logged: Episodes, weights: Floats, ratio: Floats) -> Floats:
    """Marginal weights whose last step is the logged one's own ratio; repeated, they become gamma^t rho_0:t.

    They make a spectrum between the two kinds of estimator (Yuan et al., 2021).
    """
    arrivals = np.roll(weights * logged.censored_discount, 1)
    return np.where(logged.step == 0, 1, arrivals) * ratio
