"""What the evaluator says of the latest logs: whether the policy's limits hold, and whether a rule has overtaken it."""

import copy
from collections.abc import Iterable, Iterator

import numpy as np

from rlcore.data.store.transitions import Transitions
from rlcore.evaluation.arrays import Floats, Indices, Mask
from rlcore.evaluation.estimators.estimators import logged_return
from rlcore.evaluation.sample.loading import Sample, load_sample
from rlcore.evaluation.sample.probabilities import ActionProbabilities, greedy, network_probabilities
from rlcore.evaluation.scores import Scores, effective_size, reweighted
from rlcore.evaluation.verdict.evaluator import Evaluator
from rlcore.evaluation.verdict.intervals import interval
from rlcore.evaluation.verdict.limits import Limit, limits_of
from rlcore.monitoring.choices import Choices
from rlcore.monitoring.effects import LOOKS
from rlcore.monitoring.result import MonitorFinding

_OVERSHOOT = 0.1  # of a limit, which its calibration may miss by


def mean_of(choices: Choices, values: Floats, rows: Mask) -> Scores:
    """Of something that each decision has."""
    values, weight = values[rows], choices.weight[rows]
    group = np.unique(choices.group[rows], return_inverse=True)[1]
    size = min(effective_size(weight), group.max() + 1)
    return Scores(reweighted(values, weight), group, weight / weight.mean(), values, size)


def _episodes_since(choices: Choices, rows: Mask) -> Sample | None:
    """From the first of these latest rows on."""
    store = copy.copy(choices.store)
    store.is_judged = None if store.time is None else store.time >= store.time[choices.rows[rows]].min()
    return load_sample(store, "train", choices.transitions.discounting, len(choices.rows))


def broken_limits(choices: Choices, logged_amounts: dict[str, float]) -> Iterator[MonitorFinding]:
    """The logs are the policy's own, so what it uses needs no model."""
    limits, windows = limits_of(choices.model.chooser.config, choices.store), choices.windows()

    def used(limit: Limit, rows: Mask) -> Scores | None:
        if limit.is_cap:
            return mean_of(choices, 1.0 * (choices.items == limit.place), rows)
        sample = _episodes_since(choices, rows)
        return logged_return(sample.episodes, limit.place) if sample else None

    for limit in limits:
        amount = logged_amounts.get(limit.name) if limit.amount is None else limit.amount
        if amount is None:
            yield MonitorFinding("not_checked", f"{limit.key} was not checked: the run did not record its amount.")
            continue
        for rows in windows:
            scores = used(limit, rows)
            comparisons = LOOKS * len(limits) * len(windows)
            if scores and interval(scores, comparisons=comparisons).low > amount + _OVERSHOOT * abs(amount):
                message = (
                    f"{choices.since(rows)}, the policy exceeds {limit.key}: it uses {interval(scores)}, where the "
                    f"limit is {amount:.4g}. Train on recent logs, which calibrates its limits again."
                )
                yield MonitorFinding("constraint_broken", message, is_alarm=True)
                break


def better_rules(choices: Choices, suspects: Iterable[tuple[int, Mask]], min_lift: float) -> Iterator[MonitorFinding]:
    """An action that is a better next step need not be better at every step, so each of the `suspects` is judged."""
    store, model, transitions = choices.store, choices.model, choices.transitions
    chooser = model.chooser.configured(epsilon=0)
    for item, rows in suspects:
        label, sample = store.codec.labels[item], _episodes_since(choices, rows)
        if label in chooser.config.max_share or not sample:
            continue
        steps = sample.steps.rows
        pi = network_probabilities(chooser, transitions, steps, len(model.codec.labels))
        rule = _wherever_allowed(transitions, steps, item, pi)
        found = Evaluator(transitions, sample).evaluate(rule, min_lift, baselines=False, against=pi)
        if found.verdict == "better":
            message = (
                f"{choices.since(rows)}, {label!r} for everybody earns {found.lift} more for each episode than the "
                "policy. Train again with these logs and a short data.half_life, or serve that rule until you have."
            )
            yield MonitorFinding("beaten_by_baseline", message, is_alarm=True)
            return


def _wherever_allowed(
    transitions: Transitions, rows: Indices, item: int, otherwise: ActionProbabilities
) -> ActionProbabilities:
    own = np.asarray(otherwise.argmax(1)).ravel()
    return greedy(transitions, rows, lambda at, items: 2.0 * (items == item) + (items == own[at, None]))
