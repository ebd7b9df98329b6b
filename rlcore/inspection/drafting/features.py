"""The features: every other column that a policy could use, and that seems to have been known before the decision."""

import fnmatch
import glob
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlcore.data import values
from rlcore.data.features.fitting import guess_kind
from rlcore.errors import DataError
from rlcore.inspection.drafting import names
from rlcore.inspection.drafting.episodes import is_sequential
from rlcore.inspection.drafting.evidence import Evidence
from rlcore.inspection.drafting.sample import RawRows
from rlcore.inspection.drafting.sheet import Sheet, candidates, listed, quoted
from rlcore.inspection.drafting.stages import stages_of
from rlcore.inspection.drafting.timing import Doubt, Timing

_NEXT_PREFIXES = ("next_", "new_")


def draft_features(sheet: Sheet, evidence: Evidence | None) -> list[str]:
    """Returns the columns that were known before the decision, and by which the actions' shares differ."""
    free = [name for name in sheet.free() if name not in sheet.left_out]
    sheet.left_out |= {name: reason for name in free if (reason := _why_not_a_feature(sheet.sample, name))}
    usable = [name for name in free if name not in sheet.left_out]
    timing = Timing(sheet, evidence, usable)
    following = filter(timing.follows_from_action, usable)
    sheet.left_out |= dict.fromkeys(following, "it follows from the action; if the old policy went by it, add it")
    usable = [name for name in usable if name not in sheet.left_out]
    doubts = timing.doubts(usable)
    features = [name for name in usable if name not in doubts or doubts[name].is_kept]
    if evidence and stages_of(sheet, evidence) is not None:
        features.insert(0, sheet["order"][0])  # what is best differs from stage to stage

    if alike := timing.could_be_outcomes([name for name in features if name not in doubts]):
        question = "some stand after the decision and predict the reward, as outcomes would. Remove any that are."
        sheet.ask("features", question + candidates(alike))
    _write(sheet, features, doubts)
    if codes := [name for name in names.called(names.CODE, features) if sheet.sample[name].type == pa.int64()]:
        sheet.settle("categorical", [], "numbers that look like codes", listed(codes))
    _draft_next_state(sheet, features)
    return timing.decided_by(features)


def _write(sheet: Sheet, features: list[str], doubts: dict[str, Doubt]) -> None:
    advice = "keep only what was known before the decision"
    sheet.guesses.append(f"features: {len(features):,} column{'s' * (len(features) != 1)} ({advice})")
    sheet.add("features", f"features:{'' if features else ' []'}  # GUESS: {advice}")
    sure = [name for name in features if name not in doubts]
    sheet.add("features", *(f"  - {quoted(name)}" for name in _as_globs(sheet.sample, sure)))
    for name, doubt in doubts.items():
        question = f"was it known before the decision? If {'not, remove' if doubt.is_kept else 'so, add'} it"
        sheet.add("features", f"  {'-' if doubt.is_kept else '# -'} {quoted(name)}  # ASK: {doubt.sign}; {question}")
        sheet.questions.append(f"features: {quoted(name)} ({doubt.sign}; {question})")


def _why_not_a_feature(sample: RawRows, name: str) -> str | None:
    column = sample[name]
    if names.mentions(name, "next") or (name.startswith("new_") and name.removeprefix("new_") in sample):
        return "it describes what came next"
    if names.is_called(name, names.LOG_PROBABILITY):
        return "it looks like the logarithm of the propensity; log its exponential, and name that in propensity"
    if names.mentions(name, names.OUTCOME) and not names.mentions(name, f"{names.EARLIER}|{names.SUMMARY}"):
        return "it looks like an outcome of the decision, and would leak the reward; it could go in metrics"
    if names.is_called(name, names.POLICY_OUTPUT):
        return "it looks like the old policy's own output"
    if pa.types.is_list(column.type) and values.is_nested(column.type.value_type):
        return "a list of lists or structs is a feature only if all have one shape; list it yourself"
    if sample.is_nested(name):
        return None
    if sample.is_time(name):
        return "a raw time rarely carries over to later days"
    if sample.is_text(name) and _is_id(sample, name) and values.truths(pc.match_substring(column, " ")).mean() > 0.9:
        return "it looks like free text; split it into a list of words, and add that"
    if _is_id(sample, name):
        return "it looks like an id; if it names a kind of thing, add it to features and categorical"
    try:
        guess_kind(name, column)
    except DataError:
        return "it looks like numbers or dates, but some values are neither"
    return None


def _is_id(sample: RawRows, name: str) -> bool:
    if names.is_called(name, names.ID):
        return True
    if not sample.is_label(name):
        return False
    distinct = sample.distinct(name)
    if names.is_called(name, "|".join([*names.EPISODE, names.CONTACT])):
        return distinct > 20
    if sample.is_text(name):
        return distinct > max(100, 0.5 * sample.rows)
    if distinct < max(50, sample.rows):
        return False
    # Measurements that lay this close together would have met.
    is_crowded = sample.rows > 20 * np.median(np.diff(np.sort(sample.numbers(name))))
    return is_crowded or names.is_called(name, names.SERIAL)


def _as_globs(sample: RawRows, features: list[str]) -> list[str]:
    """Numbered families as one glob each, where it matches nothing else."""
    stems = {name: name.rstrip("0123456789") for name in features}

    @cache
    def is_whole_family(stem: str) -> bool:
        family = fnmatch.filter(sample.logs.names, stem + "*")
        return len(family) > 3 and all(stems.get(name) == stem != name for name in family) and not glob.has_magic(stem)

    found = (stem + "*" if stem != name and is_whole_family(stem) else name for name, stem in stems.items())
    return list(dict.fromkeys(found))


def _draft_next_state(sheet: Sheet, features: list[str]) -> None:
    sample = sheet.sample
    if not all(map(sample.is_nested, sheet["allowed_actions"])):  # with flags by action, the next row must serve
        return
    for prefix in _NEXT_PREFIXES if is_sequential(sheet) else _NEXT_PREFIXES[:1]:
        needed = [*features, *sheet["allowed_actions"]]
        if not features or not all(prefix + name in sample for name in needed):
            continue
        sheet.settle("next_features", [], f"each feature has a {prefix} column", f'["{prefix}*"]')
        for key in ("action", "allowed_actions"):
            if sheet[key] and all(prefix + name in sample for name in sheet[key]):
                sheet.settle(f"next_{key}", [prefix + name for name in sheet[key]], "by its name")
        return
