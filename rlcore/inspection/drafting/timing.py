"""Whether a column was known before the decision. No table records that, so names, values and places all count."""

import re
from dataclasses import dataclass

import numpy as np

from rlcore.data import values
from rlcore.inspection import leaks
from rlcore.inspection.decisions import Rewards
from rlcore.inspection.drafting import names
from rlcore.inspection.drafting.episodes import is_sequential
from rlcore.inspection.drafting.evidence import Evidence
from rlcore.inspection.drafting.sheet import Sheet
from rlcore.inspection.variables import Variable

_MOST_TESTED = 500
_CHANCE = 0.01  # that either test doubts any of the columns, where all were known before


@dataclass(frozen=True)
class Doubt:
    sign: str
    is_kept: bool = False  # among the features, until the user answers


class Timing:
    def __init__(self, sheet: Sheet, evidence: Evidence | None, columns: list[str]) -> None:
        self._sheet, self._evidence = sheet, evidence
        sample = sheet.sample
        plain = [name for name in columns if not sample.is_nested(name)][:_MOST_TESTED]
        self._variables = {name: Variable.of_column(name, sample[name]) for name in plain}
        self._chance = _CHANCE / max(len(plain), 1)
        self._rewards = Rewards(sample.numbers(sheet["reward"][0]), is_sequential(sheet)) if sheet["reward"] else None

        first = min(map(sample.names.index, [*sheet["action"], *sheet["reward"]]), default=len(sample.names))
        self._stands_after = set(sample.names[first:]) & set(columns)
        # Many tables run from what was known to what followed. Those that begin with the outcome say nothing.
        self._is_chronological = 2 * len(self._stands_after) <= len(columns)

        self._imbalanced = set[str]()
        if evidence:
            drawn = (variable.take(evidence.rows) for variable in self._variables.values())
            chances = {variable.name: leaks.chance_of_imbalance(variable, evidence.decisions) for variable in drawn}
            self._imbalanced = {name for name, chance in chances.items() if chance < self._chance}

    def follows_from_action(self, name: str) -> bool:
        if not self._evidence or name not in self._variables or names.mentions(name, names.EARLIER):
            return False
        return leaks.follows_from_action(self._variables[name].take(self._evidence.rows), self._evidence.decisions)

    def doubts(self, columns: list[str]) -> dict[str, Doubt]:
        found = {name: doubt for name in columns if (doubt := self._doubt(name))}
        if any(self._is_late(name) and not doubt.is_kept for name, doubt in found.items()):
            neighbours = [name for name in columns if self._is_late(name) and not _is_named_as_earlier(name)]
            found |= {name: Doubt("it stands among outcomes", True) for name in neighbours if name not in found}
        return found

    def could_be_outcomes(self, columns: list[str]) -> list[str]:
        """Where a table begins with the action or the reward, its covariates and outcomes look alike."""
        if is_sequential(self._sheet):
            return []
        after = [name for name in columns if name in self._stands_after and not _is_named_as_earlier(name)]
        return list(filter(self._predicts_reward, after))

    def decided_by(self, features: list[str]) -> list[str]:
        """Of the features and the order, those that differ between the actions, and cannot well be outcomes."""
        imbalanced = [name for name in features if name in self._imbalanced]
        if self._is_mostly_balanced:
            imbalanced = [name for name in imbalanced if name not in self._stands_after or _is_named_as_earlier(name)]
        return imbalanced + list(filter(self._differs_over, self._sheet["order"][:1]))

    def _differs_over(self, order: str) -> bool:
        if not self._evidence or self._sheet.sample.is_nested(order):
            return False
        time = Variable.of_numbers(order, np.add(*values.as_times(self._sheet.sample[order])))
        return leaks.chance_of_imbalance(time.take(self._evidence.rows), self._evidence.decisions) < self._chance / 10

    def _doubt(self, name: str) -> Doubt | None:
        variable, rewards = self._variables.get(name), self._rewards
        if variable and rewards and leaks.gives_away_reward(variable, rewards):
            return Doubt("it gives away the reward", is_kept=rewards.is_sequential and name not in self._stands_after)
        if name in self._imbalanced and self._evidence and self._evidence.decisions.propensity is not None:
            return Doubt("it differs between the actions by more than the propensities explain")
        if not _is_named_as_earlier(name) and (sign := self._sign_in_name(name) or self._sign_in_values(name)):
            return Doubt(sign)
        if name in self._imbalanced and self._is_mostly_balanced:
            return Doubt("it differs between the actions, so it followed from them or the old policy used it", True)
        return None

    @property
    def _is_mostly_balanced(self) -> bool:
        return len(self._imbalanced) <= max(1, len(self._variables) / 3)

    def _is_late(self, name: str) -> bool:
        return self._is_chronological and name in self._stands_after

    def _sign_in_name(self, name: str) -> str | None:
        if names.is_called(name, rf"((is|has|did) )?({names.PERHAPS_OUTCOME})") and self._could_be_outcome(name):
            return "such a name is often an outcome's"
        if any(_is_later_reading(name, reward) for reward in self._sheet["reward"]):
            return "it is named like a later reading of the reward"
        like_reward = [
            word for column in self._sheet["reward"] for word in names.words(column).split() if len(word) > 3
        ]
        is_like_outcome = names.mentions(name, "|".join([names.PERHAPS_OUTCOME, *like_reward]))
        if self._is_late(name) and is_like_outcome and not names.mentions(name, names.SUMMARY):
            return "it is named like an outcome, and stands after the decision"
        return None

    def _sign_in_values(self, name: str) -> str | None:
        if name not in self._variables or not self._evidence:
            return None
        is_trial = self._is_mostly_balanced and self._evidence.decisions.has_equal_shares
        if name in self._imbalanced and (self._is_late(name) or (is_trial and name in self._stands_after)):
            return "it differs between the actions, as an outcome would"
        if self._is_late(name) and self._predicts_reward(name):
            return "it stands after the decision, and predicts the reward"
        return None

    def _predicts_reward(self, name: str) -> bool:
        if name not in self._variables or not self._evidence or not self._rewards:
            return False
        rows, action = self._evidence.rows, self._evidence.decisions.action
        chance = leaks.chance_of_no_bearing(self._variables[name].take(rows), self._rewards.take(rows), action)
        return chance < self._chance

    def _could_be_outcome(self, name: str) -> bool:
        """In episodes, a `status` or an `amount` that stands before the action is most often the state."""
        return name in self._stands_after or not is_sequential(self._sheet)


def _is_named_as_earlier(name: str) -> bool:
    return names.mentions(name, f"{names.EARLIER}|{names.TRAIT}")


def _is_later_reading(name: str, reward: str) -> bool:
    """As `score_12` is of `score_6`."""
    ours, theirs = (re.fullmatch(r"(\D+)([0-9]{1,9})(\D*)", text) for text in (name, reward))
    return bool(ours and theirs and ours.group(1, 3) == theirs.group(1, 3) and int(ours[2]) > int(theirs[2]))
