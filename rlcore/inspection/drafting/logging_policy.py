"""What the old policy could do, and with what chances: `allowed_actions` and `propensity`."""

import re

import numpy as np
import pyarrow as pa

from rlcore.data import values
from rlcore.inspection import propensities
from rlcore.inspection.decisions import COMMON_ACTIONS
from rlcore.inspection.drafting import names
from rlcore.inspection.drafting.evidence import Evidence, gather_evidence
from rlcore.inspection.drafting.sheet import Sheet, by_action, candidates, listed, quoted
from rlcore.inspection.drafting.stages import draft_stages, stages_of

_EXPECTED_DRAWS = 7  # of an action that never occurs where a flag is off; exp(-7) is 0.1%
_MOST_FLAGS = 50
_INCONCLUSIVE = "Without a propensity the verdict is inconclusive"


def draft_logging_policy(sheet: Sheet) -> Evidence | None:
    """Returns the decisions, with as much of the logging policy as was found."""
    sample = sheet.sample
    if lists := [name for name in names.called(names.ALLOWED, sheet.free()) if pa.types.is_list(sample[name].type)]:
        sheet.settle("allowed_actions", lists[:1], "by its name and values")
    columns, evidence = probability_columns(sheet), gather_evidence(sheet)
    if evidence is None:
        if columns:
            sheet.settle("propensity", columns[:1], "by its name; it must be the probability of the action taken")
        return None

    free_flags = [] if lists or len(sheet["action"]) > 1 else list(filter(sample.is_flag, sheet.free()))
    flags = _eligibility(sheet, evidence, names.called(names.AVAILABLE, free_flags))
    # A flag under any name is believed if the propensities fit only with it.
    others = [] if flags or not columns else free_flags[:_MOST_FLAGS]
    for tried in [flags, *filter(None, (_eligibility(sheet, evidence, [name]) for name in others))]:
        for name in columns:
            if found := _draft_column(sheet, _allowing(sheet, evidence, tried), name):
                _settle_flags(sheet, tried)
                return found
    _settle_flags(sheet, flags)
    evidence = _allowing(sheet, evidence, flags)
    if found := _draft_column_for_each_action(sheet, evidence):
        return found
    if columns:
        sheet.left_out |= dict.fromkeys(columns, "it looks like a propensity")
        fault = propensities.mismatch(evidence.with_propensity(sample.numbers(columns[0]).clip(1e-9)).decisions)
        question = "is it the probability of the action taken? It does not seem so: "
        sheet.suggest("propensity", quoted(columns[0]), question + (fault or "some values are no probabilities"))
    return evidence


def probability_columns(sheet: Sheet) -> list[str]:
    """Those named as the probability of an action, and not of something else, as `churn_propensity` is."""
    own = [re.escape(word) for name in sheet["action"] for word in names.words(name).split()]
    other = "|".join([names.OF_THE_ACTION, *own])
    named = names.called(rf"(({other}) )*({names.PROBABILITY})( ({other}))*", sheet.free())
    found = [name for name in named if _holds_probabilities(sheet, name)]
    return sorted(found, key=lambda name: not names.mentions(name, "propensity|pscore"))


def _holds_probabilities(sheet: Sheet, name: str) -> bool:
    numbers = sheet.sample.numbers(name)
    return ((numbers > 0) & (numbers <= 1)).sum() > 9 * ((numbers < 0) | (numbers > 1)).sum()


def _eligibility(sheet: Sheet, evidence: Evidence, flags: list[str]) -> dict[str, str]:
    """By action, the flag without which it was never taken."""
    decisions, found = evidence.decisions, dict[str, str]()
    for name in flags:
        is_off = values.as_flags(sheet.sample[name])[evidence.rows] == 0
        is_absent = np.bincount(decisions.action[is_off], minlength=len(decisions.labels)) == 0
        is_barred = is_absent & (decisions.counts * is_off.mean() >= _EXPECTED_DRAWS)
        for action in np.flatnonzero(is_barred[:COMMON_ACTIONS]):
            label = decisions.labels[action]
            if label not in found or names.mentions(name, re.escape(names.words(label))):
                found[label] = name
    return found


def _allowing(sheet: Sheet, evidence: Evidence, flags: dict[str, str]) -> Evidence:
    return evidence.allowing({label: values.as_flags(sheet.sample[name]) != 0 for label, name in flags.items()})


def _settle_flags(sheet: Sheet, flags: dict[str, str]) -> None:
    if flags:
        value = by_action({label: quoted(name) for label, name in sorted(flags.items())})
        sheet.settle("allowed_actions", list(flags.values()), "never taken where its flag is off", value)


def _draft_column(sheet: Sheet, evidence: Evidence, name: str) -> Evidence | None:
    evidence = evidence.with_propensity(sheet.sample.numbers(name))
    if propensities.fits(evidence.decisions):
        sheet.settle("propensity", [name], "by its name, and it fits the actions' counts")
        return evidence
    action = propensities.action_described(evidence.decisions)
    if action is None or len(sheet["action"]) > 1:
        return None
    label = evidence.decisions.labels[action]
    reason = f"by the actions' counts it is the probability of {quoted(label)}, and not of the action taken"
    sheet.settle("propensity", [name], reason, by_action({label: quoted(name)}))
    return Evidence(evidence.rows, propensities.as_chance_of(action, evidence.decisions))


def _draft_column_for_each_action(sheet: Sheet, evidence: Evidence) -> Evidence | None:
    """Such as `p_mail` and `p_call`. One action may have none."""
    decisions = evidence.decisions
    if not 1 < len(decisions.labels) <= COMMON_ACTIONS or len(sheet["action"]) > 1:
        return None
    found, chances = {}, np.zeros(decisions.allowed.shape)
    for action, label in enumerate(decisions.labels):
        own, other = re.escape(names.words(label)), f"(({names.OF_THE_ACTION}) )*"
        pattern = rf"{other}({names.PROBABILITY}) ?{other}{own}|{other}{own} ({names.PROBABILITY})"
        for name in names.called(pattern, sheet.free())[:1]:
            found[label] = name
            chances[:, action] = np.where(decisions.allowed[:, action], sheet.sample.numbers(name)[evidence.rows], 0)
    is_left_out = np.array([label not in found for label in decisions.labels])
    chances += is_left_out * (1 - chances.sum(1, keepdims=True))
    decisions = decisions.with_propensity(chances[np.arange(len(decisions)), decisions.action])
    if is_left_out.sum() > 1 or not propensities.fits(decisions):
        return None
    value = by_action({label: quoted(name) for label, name in sorted(found.items())})
    sheet.settle("propensity", list(found.values()), "by their names, and they fit the actions' counts", value)
    return Evidence(evidence.rows, decisions)


def suggest_fixed_chances(sheet: Sheet, evidence: Evidence, decided_by: list[str]) -> None:
    """No table can show that its actions were randomised, so this is never more than a question.

    `decided_by` are the columns, known before the decision, by which the actions' shares differ.
    """
    decisions, stage = evidence.decisions, stages_of(sheet, evidence)
    in_every_stage = None if stage is None else draft_stages(sheet, stage, decisions)
    if sheet["propensity"] or probability_columns(sheet):
        return
    labels, counts = decisions.labels, decisions.take(decisions.allows_all).counts
    question = f"were actions drawn at random, with these chances for everybody? {_INCONCLUSIVE}."
    question += candidates([name for name in sheet.free() if names.mentions(name, names.PROBABILITY)])
    if in_every_stage:
        sheet.suggest("propensity", _decimal(in_every_stage), question)
    elif decided_by:
        question = f"can a column give each row's propensity? The actions' shares differ by {listed(decided_by[:5])}. "
        sheet.ask("propensity", f"{question}{_INCONCLUSIVE}, unless assume_unconfounded is true.")
    elif decisions.allows_all.all() and decisions.has_equal_shares:
        sheet.suggest("propensity", _decimal(1 / len(labels)), question)
    elif 1 < len(labels) <= COMMON_ACTIONS and len(sheet["action"]) == 1 and counts.all():
        shares = {label: f"{count / counts.sum():.4f}" for label, count in zip(labels[1:], counts[1:], strict=True)}
        sheet.suggest("propensity", by_action(shares), question)
    else:
        sheet.add("propensity", f"# {_INCONCLUSIVE}, unless assume_unconfounded is true.")


def _decimal(chance: float) -> str:
    return f"{chance:#.6g}".rstrip("0").removesuffix(".")
