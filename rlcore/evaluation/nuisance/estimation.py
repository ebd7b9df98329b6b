"""Step 1, estimate: the terms of every estimator's equation, for any policy, from models that are fitted once."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rlcore.data.store.store import Store
from rlcore.evaluation.arrays import Floats, Indices, means_by
from rlcore.evaluation.estimators.estimators import Marginal, Terms
from rlcore.evaluation.estimators.weights import CumulativeWeights
from rlcore.evaluation.nuisance.behaviour import BehaviourModel
from rlcore.evaluation.nuisance.lstd import LinearModel
from rlcore.evaluation.nuisance.models import Model, Occupancy
from rlcore.evaluation.nuisance.occupancy import linear_occupancy, transition_weights
from rlcore.evaluation.nuisance.pairs import recurrence
from rlcore.evaluation.nuisance.successor_features import SuccessorFeatures
from rlcore.evaluation.nuisance.support import unsupported_shares
from rlcore.evaluation.nuisance.tabular import TabularModel
from rlcore.evaluation.sample.covariates import Covariates
from rlcore.evaluation.sample.episodes import Episodes
from rlcore.evaluation.sample.probabilities import ActionProbabilities, probabilities_of


@dataclass(frozen=True)
class Estimation:
    """What the logs say of one policy's value in one outcome."""

    terms: Terms
    possible: tuple[float, float]  # the least and greatest return that any policy could have
    unsupported: float  # the share of the policy's episodes that make a choice of which the logs say nothing
    assumed: float  # what the estimate takes to follow such a choice


class Models:
    """Of some logged episodes. `cohort` tells rows apart that are judged under different policies."""

    def __init__(self, store: Store, logged: Episodes, cohort: Indices | None = None) -> None:
        self.store, self.logged = store, logged
        self._covariates = covariates = Covariates(store, logged)
        self._logged_propensity = None if store.propensity is None else store.propensity[logged.rows].astype(float)
        recurring = recurrence(covariates, None if cohort is None else cohort[logged.rows])
        self._tabular = recurring and TabularModel(logged, covariates.items, recurring, self._logged_propensity)
        self._linear = LinearModel(covariates)
        self._behaviour = BehaviourModel(covariates)

    def model(self, pi: ActionProbabilities | None = None) -> Model:
        return self._tabular if self._tabular and (pi is None or self._tabular.suits(pi)) else self._linear

    @cached_property
    def propensity(self) -> Floats:
        if self._logged_propensity is not None:
            return self._logged_propensity
        return self._tabular.propensities() if self._tabular else self._behaviour.propensities

    @cached_property
    def _is_uniform(self) -> bool:
        return np.allclose(self.propensity * self.store.actions.offer_sizes(self.logged.rows), 1, atol=0.02)

    @cached_property
    def unexplained_propensity(self) -> Floats:
        """Each row's log propensity, less what the covariates and the action would lead one to expect."""
        if self._logged_propensity is None or self._is_uniform or np.ptp(self.propensity) == 0:
            return np.zeros(len(self.logged))
        logs = np.log(self.propensity)
        if not self._tabular:
            return logs - np.log(self._behaviour.propensities)
        pair = self._tabular.pairs.pair
        return logs - means_by(pair, logs, self.logged.weight)[pair]

    def lift_beyond(self, pi: ActionProbabilities) -> float | None:
        """Counts that tell steps apart know nothing of later ones, where the network still can."""
        lift = self.model(pi).lift_beyond(pi)
        return self._linear.lift_beyond(pi) if lift is None else lift

    def ratio(self, pi: ActionProbabilities) -> Floats:
        return probabilities_of(pi, np.arange(len(self.logged)), self._covariates.items) / self.propensity

    def occupancy(
        self, pi: ActionProbabilities, basis: SuccessorFeatures | None
    ) -> tuple[Occupancy, SuccessorFeatures | None]:
        """With the basis that it took, if any. An earlier policy's `basis` serves where this one is much alike."""
        logged, model = self.logged, self.model(pi)
        if not logged.step.any():
            return Occupancy(np.ones(len(logged)), lambda f: f), None
        if isinstance(model, TabularModel):
            return model.occupancy(pi), None
        weights = transition_weights(logged, self.ratio(pi))
        basis = basis if basis and basis.suits(pi) else SuccessorFeatures(self._covariates, pi, weights)
        return linear_occupancy(logged, basis(pi), weights), basis

    def single_steps(self, pi: ActionProbabilities) -> Terms:
        ratio, rewards = self.ratio(pi), self.model(pi).rewards(pi)
        weights = CumulativeWeights(self.logged, ratio)
        return Terms(self.logged, ratio, self.logged.outcomes[:, 0], rewards.q[:, 0], rewards.v[:, 0], weights)

    def estimate(self, pi: ActionProbabilities) -> list[Estimation]:
        """For the reward, and then each metric."""
        logged, model, ratio = self.logged, self.model(pi), self.ratio(pi)
        weights, values = CumulativeWeights(logged, ratio), model.values(pi)
        fit = model.marginal_fit(pi, ratio, values)
        unsupported, assumed = fit.unsupported or self._unsupported(pi, values.v, fit.mu)

        def of(at: int) -> Estimation:
            marginal = Marginal(fit.mu, fit.start[:, at], fit.delta[:, at], fit.is_approximate)
            terms = Terms(logged, ratio, logged.outcomes[:, at], values.q[:, at], values.v[:, at], weights, marginal)
            least, most = logged.bounds[:, at].tolist()
            return Estimation(terms, (least, most), unsupported, float(assumed[at]))

        return [of(at) for at in range(logged.outcomes.shape[1])]

    def _unsupported(self, pi: ActionProbabilities, v: Floats, mu: Floats) -> tuple[float, Floats]:
        behaviour = None if self._is_uniform else self._behaviour.probabilities
        lacking = unsupported_shares(self._covariates, pi, self.propensity, behaviour)
        weight = self.logged.weight
        visits = weight * self.logged.cumulative_discount
        lost = visits * lacking
        longer = max(1, (weight * mu).sum() / visits.sum())  # the policy's episodes may be
        return min(1.0, longer * lost.sum() / len(self.logged.first)), lost @ v / (lost.sum() or 1)
