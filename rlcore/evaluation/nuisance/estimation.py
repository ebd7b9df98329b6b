"""Step 1, estimate: the terms of every estimator's equation, for any policy, from models that are fitted once."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rlcore.data.store.store import Store
from rlcore.evaluation.arrays import Floats, Indices
from rlcore.evaluation.estimators.estimators import Marginal, Terms, logged_return
from rlcore.evaluation.estimators.weights import CumulativeWeights
from rlcore.evaluation.nuisance.cross_fitting import CrossFitting
from rlcore.evaluation.nuisance.linear import LinearModel
from rlcore.evaluation.nuisance.models import Model
from rlcore.evaluation.nuisance.pairs import recurrence
from rlcore.evaluation.nuisance.tabular import TabularModel
from rlcore.evaluation.sample.episodes import Episodes
from rlcore.evaluation.sample.probabilities import ActionProbabilities, probabilities_of
from rlcore.evaluation.scores import Scores


@dataclass(frozen=True)
class Estimation:
    """What the logs say of one policy's value in one outcome."""

    terms: Terms
    possible: tuple[float, float]  # the least and greatest return that any policy could have
    unsupported: float  # the share of the policy's episodes that make a choice of which the logs say nothing
    assumed: float  # what the estimate takes to follow such a choice


class Models:
    """The nuisance models of some logged episodes.

    Args:
        cohort: For each row of the store, which of several policies judges it.
        training: Other episodes, on which the networks are fitted.
    """

    def __init__(
        self, store: Store, logged: Episodes, cohort: Indices | None = None, training: CrossFitting | None = None
    ) -> None:
        self.store, self.logged, self._cohort, self._training = store, logged, cohort, training
        fitting = CrossFitting(store, logged, training)
        self._items = fitting.covariates.items
        propensity = None if store.propensity is None else store.propensity[logged.rows].astype(float)
        recurring = recurrence(fitting.covariates, None if cohort is None else cohort[logged.rows])
        self._tabular = recurring and TabularModel(logged, self._items, recurring, propensity)
        self._linear = LinearModel(fitting, propensity)

    def of(self, episodes: Episodes) -> "Models":
        """Those of other episodes of the same store."""
        return Models(self.store, episodes, self._cohort, self._training)

    def model(self, pi: ActionProbabilities | None = None) -> Model:
        """Counts where states recur and the policy depends on the state alone, and otherwise learned features."""
        return self._tabular if self._tabular and (pi is None or self._tabular.suits(pi)) else self._linear

    def lift_beyond(self, pi: ActionProbabilities) -> float | None:
        """Counts that tell steps apart know nothing of later ones, where the network still can."""
        ratio = self.ratio(pi)
        lift = self.model(pi).lift_beyond(pi, ratio)
        return self._linear.lift_beyond(pi, ratio) if lift is None else lift

    def ratio(self, pi: ActionProbabilities) -> Floats:
        return probabilities_of(pi, np.arange(len(self.logged)), self._items) / self.model().propensities()

    @cached_property
    def logged_returns(self) -> list[Scores]:
        """For the reward, and then each metric."""
        logged = self.logged
        later = self.model().values(None).later if logged.unseen.any() else np.zeros_like(logged.outcomes)
        return [logged_return(logged, at, later[:, at]) for at in range(later.shape[1])]

    def single_steps(self, pi: ActionProbabilities) -> Terms:
        ratio, rewards = self.ratio(pi), self.model(pi).rewards(pi)
        weights = CumulativeWeights(self.logged, ratio)
        return Terms(self.logged, ratio, self.logged.outcomes[:, 0], rewards.q[:, 0], rewards.v[:, 0], weights)

    def estimate(self, pi: ActionProbabilities) -> list[Estimation]:
        """For the reward, and then each metric."""
        logged, model, ratio = self.logged, self.model(pi), self.ratio(pi)
        weights = CumulativeWeights(logged, ratio)
        values, fit = model.fit(pi, ratio)

        def of(at: int) -> Estimation:
            marginal = Marginal(fit.mu, fit.start[:, at], fit.delta[:, at], fit.is_approximate)
            q, v, later = values.q[:, at], values.v[:, at], values.later[:, at]
            terms = Terms(logged, ratio, logged.outcomes[:, at], q, v, weights, marginal, later)
            least, most = logged.bounds[:, at].tolist()
            return Estimation(terms, (least, most), fit.unsupported, float(fit.assumed[at]))

        return [of(at) for at in range(logged.outcomes.shape[1])]
