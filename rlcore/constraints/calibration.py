"""The prices at which a policy keeps to its limits once it is deployed, by the training and validation splits.

A `DualSolver` gives prices for any levels of use in the logged states. The evaluator says what those prices would use
in the policy's own states, and the secant method moves the levels until that meets the limits.
"""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rlcore.constraints.dual_solver import DualSolver
from rlcore.data.store.transitions import Transitions
from rlcore.errors import ConfigError, listing, option
from rlcore.evaluation.arrays import Floats, weighted_mean
from rlcore.evaluation.estimators.estimators import marginalised_dr
from rlcore.evaluation.nuisance.estimation import Models
from rlcore.evaluation.sample.probabilities import network_probabilities
from rlcore.evaluation.verdict.limits import Limit
from rlcore.evaluation.verdict.shares import Shares
from rlcore.policy.chooser import Chooser
from rlcore.policy.prices import Multipliers

_MOST_ROUNDS = 12
_SHARE_TOLERANCE, _RELATIVE_TOLERANCE, _TOLERANCE_AT_ZERO = 0.001, 0.004, 0.0005  # the last, of what would be used
_FEASIBLE_MISS = 4  # tolerances
# A round leaves this much of the way to the least level. Past it prices soar, and noise in the costs decides.
_LEAST_REMAINDER = 0.1
_MOST_SLOPE_RATIO = 10


@dataclass(frozen=True)
class _Trial:
    multipliers: Multipliers
    levels: Floats
    used: Floats


class Calibration:
    """`chooser` has prices of 0, and `models` are of the episodes to calibrate on."""

    def __init__(self, chooser: Chooser, transitions: Transitions, models: Models, limits: Sequence[Limit]) -> None:
        assert chooser.prices
        self._chooser, self._transitions, self._models, self._limits = chooser, transitions, models, limits
        logged = models.logged
        self._solver = DualSolver(chooser, transitions, logged.rows, limits)
        self._free = self._trial(chooser.prices.multipliers)
        self._amounts = np.array(
            [models.logged_returns[limit.place].mean if limit.amount is None else limit.amount for limit in limits]
        )

        is_cap = np.array([limit.is_cap for limit in limits])
        for_budgets = _RELATIVE_TOLERANCE * np.abs(self._amounts) + _TOLERANCE_AT_ZERO * np.abs(self._free.used)
        for_caps = np.maximum(np.minimum(_SHARE_TOLERANCE, self._amounts / 20), 1 / len(logged))
        self._tolerance = np.where(is_cap, for_caps, for_budgets + 1e-9)
        # A level is a mean over decisions, as a share is; a budget adds up an episode's.
        length = weighted_mean(logged.episode_sums(logged.cumulative_discount), logged.episode_weight)
        self._usual_slopes = np.where(is_cap, 1, length)

    def multipliers(self) -> Multipliers:
        best = self._search(self._amounts)
        if not self._is_feasible(best, self._amounts):
            raise self._cannot_be_met()
        return best.multipliers

    def _search(self, amounts: Floats, yielding: int | None = None) -> _Trial:
        trials, slopes, least = [self._free], self._usual_slopes, self._solver.least_levels()
        while self._miss(last := trials[-1], amounts) > 1 and len(trials) <= _MOST_ROUNDS:
            wanted = last.levels + (amounts - last.used) / slopes
            levels = np.maximum(wanted, least + _LEAST_REMAINDER * (last.levels - least))
            trials.append(self._trial(self._solver.multipliers(levels, yielding)))
            slopes = self._secants(last, trials[-1], slopes)
        return min(trials, key=lambda trial: (not self._is_feasible(trial, amounts), self._miss(trial, amounts)))

    def _secants(self, before: _Trial, after: _Trial, slopes: Floats) -> Floats:
        moved = after.levels - before.levels
        is_telling = np.abs(moved * self._usual_slopes) > self._tolerance
        found = np.divide(after.used - before.used, moved, out=slopes.astype(float), where=is_telling)
        return found.clip(self._usual_slopes / _MOST_SLOPE_RATIO, self._usual_slopes * _MOST_SLOPE_RATIO)

    def _trial(self, multipliers: Multipliers) -> _Trial:
        models, used = self._models, []
        pi = network_probabilities(self._chooser.priced(multipliers), self._transitions, models.logged.rows)
        if caps := [limit.place for limit in self._limits if limit.is_cap]:
            used += Shares(models, pi).by_item[caps].tolist()
        if budgets := [limit.place for limit in self._limits if not limit.is_cap]:
            outcomes = models.estimate(pi)
            used += [marginalised_dr(outcomes[at].terms).mean for at in budgets]
        return _Trial(multipliers, self._solver.levels(multipliers), np.array(used))

    def _miss(self, trial: _Trial, amounts: Floats) -> float:
        """In tolerances. A limit that has a price should be used up."""
        excess = (trial.used - amounts) / self._tolerance
        return float(np.where(trial.multipliers.prices > 0, np.abs(excess), excess).max())

    def _is_feasible(self, trial: _Trial, amounts: Floats) -> bool:
        return bool((trial.used <= amounts + _FEASIBLE_MISS * self._tolerance).all())

    def _cannot_be_met(self) -> ConfigError:
        """It names the first limit that cannot be met together with those before it."""
        places = np.arange(len(self._limits))

        def up_to(last: int) -> Floats:
            return np.where(places <= last, self._amounts, np.inf)

        def fails(last: int) -> bool:
            return not self._is_feasible(self._search(up_to(last)), up_to(last))

        at = bisect_left(range(len(places) - 1), True, key=fails)
        limit, least = self._limits[at], self._search(up_to(at), yielding=at).used[at]
        others = f" while {listing([earlier.key for earlier in self._limits[:at]])} hold" if at else ""
        return ConfigError(
            f"{limit.key} cannot be met: it is {self._amounts[at]:.4g}, and the least that can be had{others} is "
            f"{least:.4g}. That counts what the allowed actions, trainer.bcq_threshold and policy.epsilon force. Raise "
            f"it and train with {option('resume')}, which only calibrates again."
        )
