"""The action and the reward. A wrong guess at either is worse than none, so each needs one clear candidate."""

import numpy as np

from rlcore.data import values
from rlcore.inspection.actions import looks_continuous
from rlcore.inspection.decisions import are_equal
from rlcore.inspection.drafting import names
from rlcore.inspection.drafting.episodes import is_sequential
from rlcore.inspection.drafting.logging_policy import probability_columns
from rlcore.inspection.drafting.sample import RawRows
from rlcore.inspection.drafting.sheet import Sheet, candidates, quoted
from rlcore.inspection.variables import by_frequency, explained_share

_FEW_ACTIONS, _MANY_ACTIONS = 10, 100


def draft_action(sheet: Sheet) -> None:
    sample = sheet.sample
    if not sheet["action"]:
        found, reason = _likely_actions(sheet)
        if len(found) != 1:
            question = "which column holds the action that was taken? Run init again with --action COLUMN."
            sheet.left_out |= dict.fromkeys(found, "it may be the action")
            sheet.leave_open("action", question + candidates(found or _possible_actions(sheet)))
            return
        sheet.settle("action", found, reason)
    for name in sheet["action"]:
        if looks_continuous(*np.unique(sample.numbers(name), return_counts=True)):
            sheet.ask("action", f"{quoted(name)} looks continuous, but actions are choices. Can it be a few levels?")


def _likely_actions(sheet: Sheet) -> tuple[list[str], str]:
    sample, free = sheet.sample, sheet.free()
    if found := names.called(names.ACTION[0], free):
        return found, "by its name"
    named = names.called(names.ACTION[1], free)
    if found := [name for name in named if sample.is_nested(name) or _is_choice(sample, name)]:
        return found, "by its name and values"
    letters = [name for name in names.called(names.ACTION_LETTER, free) if _has_few_values(sample, name)]
    letters = [name for name in letters if not (names.words(name) == "t" and sample.distinct(name) > 2)]  # a step
    if letters and names.called(names.REWARD_LETTER, [*free, *sheet["reward"]]):
        return letters, "by the letter that equations give it"
    if found := [name for name in names.called(names.PERHAPS_ACTION, free) if _suits_propensities(sheet, name)]:
        return found, "by its name, and it has as many values as the propensities imply"
    found = [name for name in free if _has_untreated(sample, name) and _has_equal_shares(sample, name)]
    return found, "its values have equal shares, and one of them reads like a control"


def _possible_actions(sheet: Sheet) -> list[str]:
    """The likeliest first."""
    sample = sheet.sample

    def rank(name: str) -> tuple[bool, bool, int]:
        return not _has_untreated(sample, name), not _has_equal_shares(sample, name), sample.distinct(name)

    return sorted((name for name in sheet.free() if _has_few_values(sample, name, _MANY_ACTIONS)), key=rank)


def _is_choice(sample: RawRows, name: str) -> bool:
    """Not a time, free text or a measurement."""
    return not sample.is_time(name) and 1 < sample.distinct(name) <= max(_FEW_ACTIONS, sample.rows / 5)


def _has_few_values(sample: RawRows, name: str, most: int = _FEW_ACTIONS) -> bool:
    return not sample.is_nested(name) and 1 < sample.distinct(name) <= most


def _has_untreated(sample: RawRows, name: str) -> bool:
    if not sample.is_text(name) or not _has_few_values(sample, name):
        return False
    return bool(names.called(names.UNTREATED, sample[name].unique().drop_null().to_pylist()))


def _has_equal_shares(sample: RawRows, name: str) -> bool:
    return are_equal(np.unique(sample.keys([name]), return_counts=True)[1])


def _suits_propensities(sheet: Sheet, name: str) -> bool:
    """The inverse of a propensity averages the number of actions."""
    for column in probability_columns(sheet)[:1]:
        propensity = sheet.sample.numbers(column)
        return bool(0.7 < np.mean(1 / propensity[propensity > 0]) / max(sheet.sample.distinct(name), 1) < 1.2)
    return False


def draft_reward(sheet: Sheet) -> None:
    found, reason = (sheet["reward"], None) if sheet["reward"] else _likely_rewards(sheet)
    if len(found) != 1:
        question = "which column holds the outcome to maximise? Run init again with --reward COLUMN."
        sheet.left_out |= dict.fromkeys(found, "it may be the reward")
        others = [name for name in _possible_rewards(sheet) if name not in found]
        sheet.leave_open("reward", question + candidates(found + others))
        return

    name = found[0]
    if names.is_called(name, names.HARM):
        reason = "by its name less is better, so its negative is maximised; write 1 for -1 if more is better"
        sheet.settle("reward", found, reason, f"{{{quoted(name)}: -1}}")
    else:
        sheet.settle("reward", found, reason)
        sheet.add("reward", f"# The reward is maximised. If less is better, write {{{quoted(name)}: -1}}.")
    if not sheet.sample.is_nested(name) and np.isnan(sheet.sample.numbers(name)).all():
        sheet.ask("reward", f"{quoted(name)} holds no numbers. Can it be stored as numbers, or as yes and no?")


def draft_bad_rows(sheet: Sheet) -> None:
    sample = sheet.sample
    is_missing = np.zeros(sample.rows, bool)
    for name in sheet["reward"]:
        is_missing |= ~values.has_number(sample[name])
    for name in sheet["action"]:
        has_none = values.is_null(sample[name] if sample.is_nested(name) else values.as_text(sample[name]))
        # In an episode, a row with no action holds the final state.
        is_missing = is_missing & ~has_none if is_sequential(sheet) else is_missing | has_none
    if is_missing.any():
        question = (
            f"the action or reward is missing in {is_missing.mean():.1%} of the rows. Leave out their episodes? That "
            "biases the verdict if the action bears on what is missing"
        )
        sheet.suggest("on_bad_rows", "drop", question)


def _possible_rewards(sheet: Sheet) -> list[str]:
    """The likeliest first."""
    unlikely = "|".join([*names.EPISODE, names.STEP, names.ID, names.AVAILABLE, rf"(.* )?({names.PROBABILITY})"])
    outcomes = "|".join([names.OUTCOME, names.PERHAPS_OUTCOME, names.REWARD_LETTER])
    found = [name for name in sheet.free() if sheet.sample.is_numeric(name) and not names.is_called(name, unlikely)]
    return sorted(found, key=lambda name: (names.mentions(name, names.EARLIER), not names.mentions(name, outcomes)))


def _likely_rewards(sheet: Sheet) -> tuple[list[str], str]:
    sample = sheet.sample
    numeric = [name for name in sheet.free() if sample.is_numeric(name) and not names.mentions(name, names.EARLIER)]
    if found := names.likeliest(names.REWARD[:2], numeric):
        return found, "by its name and values"
    if found := names.called(names.REWARD[2], numeric):
        return found + names.called(names.MONEY, numeric), "by its name and values"
    if not sheet["action"]:
        return [], ""
    is_equation = names.is_called(sheet["action"][0], names.ACTION_LETTER)
    is_plain = names.is_called(sheet["action"][0], names.ACTION[0])
    if is_equation or not names.called("x", numeric):  # beside an x, a y may be a coordinate
        found += names.called("y", numeric)
    if is_equation or is_plain:
        found += names.called("r", numeric)
    if found:
        return found, "by the letter that equations give it"
    # A cost with one value for each action is that action's price.
    action = by_frequency(sample.keys(sheet["action"]))[1]
    costs = names.called(names.COST, numeric)
    return [name for name in costs if explained_share(sample.numbers(name), action) < 0.95], "by its name and values"
