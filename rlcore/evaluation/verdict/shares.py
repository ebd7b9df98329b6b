"""Each action's share of the decisions that a policy would make once it is deployed.

    share(a) = E[sum_t pi(a | s_t)] / E[sum_t 1]

The sums run over the policy's own episodes, undiscounted. It meets other states than the logs did, and more or fewer.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from rlcore.evaluation.arrays import Floats
from rlcore.evaluation.nuisance.estimation import Models
from rlcore.evaluation.nuisance.models import Occupancy
from rlcore.evaluation.sample.probabilities import ActionProbabilities
from rlcore.evaluation.scores import Scores, effective_size, reweighted
from rlcore.evaluation.thresholds import APPROXIMATION_FACTOR, SHIFT_ERROR


class Shares:
    def __init__(self, models: Models, pi: ActionProbabilities) -> None:
        self._logged, self._pi = models.logged, pi
        if self._logged.step.any():
            self._occupancy = models.model(pi).occupancy(pi, models.ratio(pi))
        else:
            self._occupancy = Occupancy(np.ones(len(self._logged)), lambda f: f)
        self._visits = self._logged.weight * self._occupancy.visits

    @cached_property
    def by_item(self) -> Floats:
        decisions = np.maximum(self._visits @ self._pi, 0)  # linear weights can fall below 0
        return decisions / (decisions.sum() or 1)

    def scores(self, item: int) -> Scores:
        """A ratio of means: an episode's influence is its total of pi(a | s) - share, over the mean length."""
        logged, share = self._logged, self.by_item[item]
        length = max(self._visits.sum() / len(logged.first), 1)
        excess = self._pi[:, [item]].toarray()[:, 0].astype(float) - share
        influence = reweighted(self._occupancy.totals(excess) / length, logged.episode_weight)
        scores = Scores(
            values=share + influence - influence.mean(),
            group=logged.group[logged.first],
            weights=self._visits / length,
            residuals=excess,
            size=effective_size(self._visits, logged.group),
            is_serial=logged.is_serial,
        )
        if not self._occupancy.is_approximate:
            return scores
        shift = np.abs(self.by_item - logged.weight @ self._pi / logged.weight.sum()).sum() / 2
        possible_bias = float(SHIFT_ERROR * shift * np.sqrt(share * (1 - share)))
        return replace(scores, error_factor=APPROXIMATION_FACTOR, possible_bias=possible_bias)
