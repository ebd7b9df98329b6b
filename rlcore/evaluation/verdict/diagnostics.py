"""Step 2, diagnose: what the estimates take for granted, and whether the logs bear it out.

Each check yields diagnoses. A diagnosis names a finding, and says how far the intervals must widen for it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from rlcore.evaluation import thresholds
from rlcore.evaluation.arrays import weighted_variance
from rlcore.evaluation.estimators.estimators import marginalised_dr
from rlcore.evaluation.estimators.weights import remembering_one_step
from rlcore.evaluation.nuisance.estimation import Estimation, Models
from rlcore.evaluation.sample.truncation import describe_truncation
from rlcore.evaluation.scores import clustered_error, reweighted, z_score
from rlcore.evaluation.verdict.decision import roughly
from rlcore.evaluation.verdict.intervals import interval
from rlcore.evaluation.verdict.widening import Diagnosis, Doubt, allowance, capped_wdr, headline
from rlcore.inspection.exploration import unexplored_rows
from rlcore.inspection.faults import Fault


@dataclass(frozen=True)
class Case:
    models: Models
    estimation: Estimation
    outcome: int
    assume_unconfounded: bool
    faults: Sequence[Fault] = ()


def diagnose(case: Case) -> list[Diagnosis]:
    checks = (
        _propensities,
        _sameness,
        _support,
        _sample_size,
        _assignment,
        _faults,
        _truncation,
        _markov,
        _hidden_inputs,
    )
    return [diagnosis for check in checks for diagnosis in check(case)]


def _propensities(case: Case) -> Iterator[Diagnosis]:
    store, terms = case.models.store, case.estimation.terms
    if store.propensity is None and case.assume_unconfounded:
        message = "The propensities were estimated, on your word that the old policy used only what the models see."
        yield Diagnosis("assumed_unconfounded", message)
    elif store.propensity is None:
        message = (
            "The logs have no propensities, so they were estimated. If the old policy used anything that is not "
            "among the features or data.adjust_for, every estimate is biased alike. Log propensities, or set "
            "data.assume_unconfounded if you know that it did not."
        )
        yield Diagnosis("estimated_propensities", message, Doubt.VALUE)
    rho = reweighted(terms.rho, terms.logged.weight)
    margin = thresholds.MEAN_RATIO_ERRORS * clustered_error(rho, terms.logged.group)
    if rho.mean() > thresholds.MOST_MEAN_RATIO + margin:
        message = (
            f"The importance weights average {rho.mean():.2f} a step, which right propensities cannot give "
            "(at most 1). Check that they are the probabilities of the actions taken."
        )
        if store.actions.repeats(terms.logged.rows).any():
            message += " Rows list identical candidates, whose probabilities must be added up."
        yield Diagnosis("wrong_propensities", message, Doubt.VALUE)


def _sameness(case: Case) -> Iterator[Diagnosis]:
    if np.abs(case.estimation.terms.rho - 1).max() < thresholds.SAME_POLICY:
        message = (
            "The policy chooses as the logging policy did, so its lift is 0. To check a live policy on its own logs, "
            "use rlcore monitor."
        )
        yield Diagnosis("same_as_logged", message, Doubt.SIGN)


def _support(case: Case) -> Iterator[Diagnosis]:
    found = case.estimation
    if found.unsupported < thresholds.NOTEWORTHY_UNSUPPORTED:
        return
    lift = interval(headline(found.terms)[1] - case.models.logged_returns[case.outcome])
    is_worse_at_best = lift.high + allowance(found)[1] < 0
    message = (
        f"In about {found.unsupported:.0%} of its episodes the policy makes a choice that the logging policy never or "
        "hardly made there"
    )
    advice = unexplored_rows(case.models.store, case.models.logged.rows)
    if found.unsupported <= thresholds.MOST_UNSUPPORTED or is_worse_at_best:
        message += f"; the interval allows for the worst and the best that could follow. {advice or ''}"
        yield Diagnosis("unsupported_choices", message.strip())
        return
    usual = "Log more episodes or more exploration, or keep the policy nearer to the logs with trainer.bcq_threshold."
    if case.models.store.description.where:
        usual = f"Check that evaluation.where selects the rows that explored those choices. {usual}"
    yield Diagnosis("unsupported_choices", f"{message}. {advice or usual}", Doubt.VALUE)


def _sample_size(case: Case) -> Iterator[Diagnosis]:
    logged, size = case.models.logged, headline(case.estimation.terms)[1].size
    groups = logged.effective_groups
    shortage = max(thresholds.FEWEST_EFFECTIVE_EPISODES / max(size, 1), thresholds.FEWEST_GROUPS / groups)
    if shortage > 1:
        episodes = len(logged.first)
        message = (
            f"Too few effective episodes: of {episodes:,} in {logged.groups:,} independent groups, only about "
            f"{size:.0f} speak for this policy, even with marginal importance weights. At least "
            f"{roughly(episodes * (2 * shortage - 1))} more episodes would help."
        )
        yield Diagnosis("few_episodes", message, Doubt.VALUE)


def _assignment(case: Case) -> Iterator[Diagnosis]:
    has_copies = any(fault.design_effect > 1 for fault in case.faults)  # which cluster by their ids
    if (clusters := case.models.store.description.assignment_clusters) and not has_copies:
        factor = clusters.design_effect**0.5
        message = f"{clusters.warning} Until then the intervals are {factor:.2g} times as wide."
        yield Diagnosis("clustered_assignment", message, error_factor=factor)


def _faults(case: Case) -> Iterator[Diagnosis]:
    returns = case.models.logged_returns[case.outcome].values
    for fault in case.faults:
        doubt = Doubt.SIGN if fault.design_effect > thresholds.MOST_COPIES else Doubt.NONE
        unknown = fault.missing_episodes * returns.std() + fault.missing_rewards * np.abs(returns).mean()
        yield Diagnosis(
            fault.code, fault.message, Doubt.VALUE if fault.voids_returns else doubt, fault.design_effect**0.5, unknown
        )


def _truncation(case: Case) -> Iterator[Diagnosis]:
    terms, logged = case.estimation.terms, case.models.logged
    if logged.stay is None:
        return
    assert terms.marginal
    message, is_lost = describe_truncation(logged.stay), logged.stay < thresholds.LEAST_CHANCE_OF_STAYING
    # Of the policy's episodes or of the logged ones, whichever more often reach such a row.
    visits = (terms.marginal.mu, logged.cumulative_discount)
    lost = max(logged.weight * logged.discount * is_lost @ weights for weights in visits) / len(logged.first)
    if lost >= thresholds.NOTEWORTHY_UNSUPPORTED:
        message += (
            f" About {min(lost, 1):.0%} of the episodes are all but sure to be lost, which no weights make up for."
        )
    spread = case.models.logged_returns[case.outcome].values.std()
    doubt = Doubt.VALUE if lost > thresholds.MOST_UNSUPPORTED else Doubt.NONE
    yield Diagnosis("informative_truncation", message, doubt, allowance=lost * thresholds.LOST_DEVIATIONS * spread)


def _markov(case: Case) -> Iterator[Diagnosis]:
    """Marginal weights join steps of different episodes, which is sound if the models see all that matters of the past.

    Then TD errors have mean 0 under any weights, and so under those that remember the last few steps exactly.
    """
    terms, logged = case.estimation.terms, case.models.logged
    if not logged.is_sequential:
        return
    assert terms.marginal
    mu, delta = terms.marginal.mu, terms.marginal.delta
    is_sound = True
    remembering, rounding = mu, thresholds.ROUNDING * np.abs(case.estimation.possible).max()
    for steps in range(1, max(thresholds.MARKOV_STEPS) + 1):
        remembering = remembering_one_step(logged, remembering, terms.rho)
        shifts = logged.episode_sums(logged.weight * (remembering - mu) * delta)
        if steps in thresholds.MARKOV_STEPS and abs(shifts.mean()) > rounding:
            is_sound &= abs(z_score(shifts, logged.group[logged.first])) < thresholds.MARKOV_ERRORS
    marginalised, whole = interval(marginalised_dr(terms)), interval(capped_wdr(terms))
    if max(marginalised.low - whole.high, whole.low - marginalised.high) > rounding:
        message = (
            f"The estimators disagree: weighted doubly robust gives {whole}, and the marginalised one {marginalised}. "
            "The features may leave out something that matters, or the propensities may be wrong."
        )
        yield Diagnosis("estimators_disagree", message, Doubt.SIGN)
    elif not is_sound:
        message = (
            "Earlier steps bear on what follows in ways that the models miss, so the interval also holds the wider one "
            "of whole episodes. A feature that sums up the past, or a column in data.adjust_for, may narrow it."
        )
        yield Diagnosis("not_markov", message, Doubt.MARKOV)
    elif terms.cumulative.effective_sample_size < thresholds.FEWEST_EFFECTIVE_EPISODES:
        message = (
            "Few logged episodes follow the policy from start to end, so the estimate joins steps of different "
            "episodes. That is sound if the features and earlier rows hold all that matters; no test said otherwise."
        )
        yield Diagnosis("joined_steps", message)


def _hidden_inputs(case: Case) -> Iterator[Diagnosis]:
    if case.models.store.propensity is None:
        return
    terms, logged, model = case.estimation.terms, case.models.logged, case.models.model()
    logs = np.log(model.propensities())
    unexplained, variance = logs - model.expected_log_propensities(), weighted_variance(logs, logged.weight)
    if weighted_variance(unexplained, logged.weight) <= thresholds.UNEXPLAINED_PROPENSITY_SHARE * variance + 1e-3:
        return
    products = logged.weight * (unexplained - logged.mean(unexplained)) * (terms.delta - logged.mean(terms.delta))
    if abs(z_score(products, logged.group)) > thresholds.CONFOUNDING_ERRORS:
        message = (
            "The logging policy used more than the features: its propensities differ between rows that look alike, and "
            "they predict the reward. The estimates correct for that by those propensities. Training does not, and a "
            "policy that cannot see what the old one saw may not match it: add that to data.features."
        )
        # A propensity undoes the choice of its own step. What was hidden may last, and then steps cannot be joined.
        yield Diagnosis("hidden_logging_inputs", message, Doubt.MARKOV)


def beyond_the_horizon(horizon: str, weight: float, lift: float | None) -> Diagnosis:
    """`lift` is the models' guess at what the policy gains after it."""
    message = f"The logs reach only {horizon}, and gamma still gives {weight:.0%} of the weight to what follows."
    if lift is None:
        message += " They cannot tell what that would be. Log longer episodes, or lower gamma."
        return Diagnosis("short_horizon", message, Doubt.SIGN)
    message += (
        f" If the world went on as before, that would add about {lift:.3g} to the lift. The values leave it out, and "
        "the lift's interval allows for it only where it would undo the lift."
    )
    return Diagnosis("short_horizon", message, later_lift=thresholds.EXTRAPOLATION_MARGIN * lift)
