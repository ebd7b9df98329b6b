"""What the verdict will need: `evaluation.where` for logs that are partly unexplored, and folds for small ones."""

import numpy as np

from rlcore.data.prepare.where import CERTAIN, LEAST_UNEXPLORED, explored_rows
from rlcore.data.values import distinct
from rlcore.inspection.drafting.episodes import is_sequential
from rlcore.inspection.drafting.evidence import Evidence
from rlcore.inspection.drafting.sheet import Sheet, as_where

_ERRORS = 2.8  # 1.96 for the interval, and 0.84 for a chance of 80%
_TEST_SHARE, _FOLDS, _FEWEST_GROUPS = 0.2, 5, 25
_PLAUSIBLE_DEVIATIONS, _PLAUSIBLE_SHARE = 0.1, 0.2  # a lift: in standard deviations, and of a rare reward's mean


def draft_where(sheet: Sheet, evidence: Evidence) -> None:
    sample, decisions = sheet.sample, evidence.decisions
    if decisions.propensity is None:
        return
    had_a_choice = decisions.offered > 1
    rows, propensity = evidence.rows[had_a_choice], decisions.propensity[had_a_choice]
    if not LEAST_UNEXPLORED <= (share := np.sum(propensity >= CERTAIN) / max(len(rows), 1)) < 1:
        return
    tried = [name for name in (*sheet.free(), *sheet["propensity"][:1]) if not sample.is_nested(name)]
    reason = f"{share:.0%} of the rows have a propensity of 1, and cannot show what another choice would have done"
    if where := explored_rows({name: sample[name].take(rows) for name in tried}, propensity):
        sheet.settle("where", list(where), f"{reason}; these are the others", as_where(where))
        sheet.left_out |= {name: "it names the logging policy" for name in where if name not in sheet["propensity"]}
    else:
        sheet.ask("propensity", f"{reason}. Can a column mark the others, for evaluation.where?")


def draft_folds(sheet: Sheet, evidence: Evidence) -> None:
    sample, decisions = sheet.sample, evidence.decisions
    if not sheet["reward"] or (is_sequential(sheet) and not sheet["episode"]):
        return
    groups = sample.logs.rows
    if units := sheet["group"] or sheet["episode"]:
        ids = sample.head_keys(units)
        groups = len(distinct(ids)) * groups // len(ids)
    squared_ratio = np.mean(decisions.offered)
    if decisions.propensity is not None:
        squared_ratio = np.nanmean(1 / (decisions.offered * decisions.propensity.clip(min=1e-3) ** 2))
    detectable = _ERRORS * np.sqrt(max(squared_ratio - 1, 1) / (_TEST_SHARE * groups))
    if groups >= _FEWEST_GROUPS and detectable > _plausible_lift(sheet):
        reason = (
            f"one test split could show only a lift of {detectable:.2g} standard deviations; folds judge every group, "
            "and take six times as long"
        )
        sheet.settle("split", [], reason, f"{{folds: {_FOLDS}}}")


def _plausible_lift(sheet: Sheet) -> float:
    """In standard deviations of the return."""
    reward = np.nan_to_num(sheet.sample.numbers(sheet["reward"][0]))
    if is_sequential(sheet) or reward.min() < 0 or not reward.std():
        return _PLAUSIBLE_DEVIATIONS
    return min(_PLAUSIBLE_DEVIATIONS, _PLAUSIBLE_SHARE * reward.mean() / reward.std())
