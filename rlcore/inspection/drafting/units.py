"""What a row stands for: the cluster with which it was randomised, and its weight in subsampled logs."""

import numpy as np

from rlcore.data import values
from rlcore.data.prepare.assignment import fixes_action
from rlcore.inspection.drafting import names
from rlcore.inspection.drafting.logging_policy import probability_columns
from rlcore.inspection.drafting.sheet import Sheet, quoted
from rlcore.inspection.variables import by_frequency

_MOST_TRIED = 200
_FEWEST_CLUSTERS = 20  # with fewer, the values may as well be the variants of each action


def draft_group(sheet: Sheet) -> None:
    sample = sheet.sample
    is_deterministic = any((sample.numbers(name) == 1).all() for name in probability_columns(sheet))
    if sheet["group"] or not sheet["action"] or is_deterministic:
        return
    episode = sample.keys(sheet["episode"]) if sheet["episode"] else np.arange(sample.rows)
    firsts, episode = by_frequency(episode)
    action = by_frequency(sample.keys(sheet["action"])[firsts])[1]
    found = []
    for name in filter(sample.is_label, sheet.free()[:_MOST_TRIED]):
        keys = sample.keys([name])
        if (keys == keys[firsts][episode]).all() and fixes_action(by_frequency(keys[firsts])[1], action):
            found.append(name)
    if not found:
        return
    units = [name for name in found if _is_unit(sheet, name, firsts, action)]
    name = min(units or found, key=sample.distinct)  # of classes and their schools, the schools
    if units:
        reason = (
            f"it fixes the action, so its {sample.distinct(name):,} values look like the units that were randomised"
        )
        sheet.settle("group", [name], reason)
    else:
        sheet.suggest("group", quoted(name), "it fixes the action. Were actions assigned at random by it?")


def _is_unit(sheet: Sheet, name: str, rows: np.ndarray, action: np.ndarray) -> bool:
    """And not what a rule decided by, such as an age, along which the action seldom changes."""
    sample = sheet.sample
    if names.is_called(name, names.CLUSTER):
        return True
    switches = np.count_nonzero(np.diff(action[np.argsort(sample.numbers(name)[rows], kind="stable")]))
    return sample.distinct(name) >= _FEWEST_CLUSTERS and (sample.is_text(name) or switches > 2 * (action.max() + 1))


def draft_weight(sheet: Sheet) -> None:
    sample = sheet.sample
    for name in names.called(f"{names.SAMPLING_WEIGHT}|{names.WEIGHT}", sheet.free()):
        if not values.is_number(sample[name].type) or _is_body_weight(sheet, name):
            continue
        if not sheet["weight"] and names.is_called(name, names.SAMPLING_WEIGHT):
            sheet.settle("weight", [name], "by its name, it says how many episodes this one stands for")
            continue
        sheet.left_out[name] = "it looks like a row's weight, which is no feature"
        if not sheet["weight"] and names.is_called(name, r"weights?|wts?|wgt"):
            question = "does it say how many episodes this one stands for? If it is a measurement, add it to features"
            sheet.suggest("weight", quoted(name), question)


def _is_body_weight(sheet: Sheet, name: str) -> bool:
    """In kilograms or pounds."""
    weight = sheet.sample.numbers(name)
    if not names.is_called(name, "weight|wt") or sheet.sample.distinct(name) <= 20:
        return False
    low, high = np.nanquantile(weight, [0.05, 0.95])
    return bool(25 < low < high < min(3 * low, 400))
