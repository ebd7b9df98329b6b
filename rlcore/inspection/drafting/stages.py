"""Trials in stages: with a row for each stage and its own actions, or with one row for each person."""

import re

import numpy as np

from rlcore.inspection.decisions import Decisions, are_equal
from rlcore.inspection.drafting import names
from rlcore.inspection.drafting.evidence import Evidence
from rlcore.inspection.drafting.sheet import Sheet, listed, quoted
from rlcore.inspection.variables import Indices, by_frequency

_MOST_STAGES, _FEWEST_ROWS = 10, 20


def draft_wide_stages(sheet: Sheet) -> None:
    """Columns such as A1 and A2 are decisions that were made one after another."""
    by_stem: dict[str, list[str]] = {}
    for name in sheet.sample.names:
        if (match := re.fullmatch(names.STAGED_ACTION, names.words(name))) and sheet.sample.distinct(
            name
        ) <= _MOST_STAGES:
            by_stem.setdefault(match[1], []).append(name)
    for columns in by_stem.values():
        if len(columns) > 1 and (not sheet["action"] or set(sheet["action"]) & set(columns)):
            question = (
                f"are {listed(columns)} the stages of one trial? Then reshape it to a row for each stage, as in "
                "docs/formats.md, Trials in stages. As one row, it would let the first choice see what came after."
            )
            sheet.ask("action", question)


def stages_of(sheet: Sheet, evidence: Evidence) -> Indices | None:
    """Each decision's stage, where the order has a few values and some action is missing from one of them."""
    if not (sheet["episode"] and sheet["order"]):
        return None
    stage = by_frequency(sheet.sample.keys(sheet["order"][:1])[evidence.rows])[1]
    if stage.max() >= _MOST_STAGES:
        return None
    counts = _counts(stage, evidence.decisions)
    expected = np.outer(counts.sum(1), counts.sum(0)) / counts.sum()
    return stage if ((counts == 0) & (expected >= _FEWEST_ROWS)).any() else None


def draft_stages(sheet: Sheet, stage: Indices, decisions: Decisions) -> float | None:
    """Returns the one propensity that would fit every stage, if there is one."""
    if not sheet["allowed_actions"]:
        question = (
            f"each value of {quoted(sheet['order'][0])} has actions of its own. Add a column that lists each row's, "
            "and name it in allowed_actions, or the policy may choose another stage's."
        )
        sheet.ask("allowed_actions", question)
    taken = [counts[counts > 0] for counts in _counts(stage, decisions)]
    return 1 / len(taken[0]) if len(set(map(len, taken))) == 1 and all(map(are_equal, taken)) else None


def _counts(stage: Indices, decisions: Decisions) -> np.ndarray:
    """[stages, actions]"""
    actions = len(decisions.labels)
    return np.bincount(stage * actions + decisions.action, minlength=(stage.max() + 1) * actions).reshape(-1, actions)
