"""`rlcore init`: a commented config that is right, or asks. It goes by the columns' names and by their values."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from rlcore.data.reading.files import is_uri, without_credentials
from rlcore.data.reading.logs import Logs
from rlcore.errors import ConfigError, DataError, suggestion
from rlcore.inspection.drafting.episodes import draft_episodes
from rlcore.inspection.drafting.features import draft_features
from rlcore.inspection.drafting.logging_policy import draft_logging_policy, suggest_fixed_chances
from rlcore.inspection.drafting.roles import draft_action, draft_bad_rows, draft_reward
from rlcore.inspection.drafting.sample import RawRows
from rlcore.inspection.drafting.sheet import Sheet, quoted
from rlcore.inspection.drafting.stages import draft_wide_stages
from rlcore.inspection.drafting.units import draft_group, draft_weight
from rlcore.inspection.drafting.verdict import draft_folds, draft_where

Given = Mapping[str, list[str]]  # columns by role: action, reward, episode and order


@dataclass(frozen=True)
class Draft:
    text: str
    guesses: list[str]
    questions: list[str]


def draft_config(path: str, out: Path | None, given: Given) -> Draft:
    logs = Logs([path])
    if not logs.rows:
        raise DataError(f"There are no rows in {without_credentials(path)}.")
    logs.spell_as(name for columns in given.values() for name in columns)
    sheet = Sheet(RawRows(logs))
    _require_columns(given, sheet.sample)
    for key, columns in given.items():
        if key != "reward":  # whose sign is still to be settled
            sheet.settle(key, columns)
    if {"mdp_id", "state_features"} <= set(logs.names):
        _draft_reagent(sheet, given)
    else:
        _draft_table(sheet, given)

    is_as_typed = is_uri(path) or os.path.isabs(path)
    location = without_credentials(path) if is_as_typed else os.path.relpath(path, out.parent if out else ".")
    return Draft(_text(sheet, location), sheet.guesses, sheet.questions)


def _text(sheet: Sheet, location: str) -> str:
    is_inline = any(map(sheet.sample.is_nested, sheet["action"]))
    data = [f"path: {quoted(location)}", *sheet.lines()]
    if not is_inline:
        data += [
            "# To describe actions by a catalogue, fill in this line and set trainer.type to parametric_dqn:",
            '# action_features: {path: items.csv, key: item_id, features: ["item_feature_*"]}',
        ]
    lines = [
        "# Drafted by rlcore init. Answer each ASK and confirm each GUESS, then run rlcore check on this file.",
        "data:",
        *(f"  {line}" for line in data),
        "gamma: 0.99  # how much a reward one step later is worth",
        "trainer:",
        f"  type: {'parametric_dqn' if is_inline else 'dqn'}  # dqn, parametric_dqn, c51, qr_dqn or iqn",
    ]
    if evaluation := sheet.evaluation_lines():
        lines += ["evaluation:", *(f"  {line}" for line in evaluation)]
    return "\n".join(lines) + "\n"


def _require_columns(given: Given, sample: RawRows) -> None:
    role_of: dict[str, str] = {}
    for key, name in ((key, name) for key, columns in given.items() for name in columns):
        if name in sample.unreadable:
            raise DataError(f"--{key}: {sample.unreadable[name]}")
        if name not in sample:
            raise DataError(f"--{key}: the logs have no column {name!r}.{suggestion(name, sample.names)}")
        if name in role_of:
            raise ConfigError(f"--{key}: column {name!r} is already given as --{role_of[name]}.")
        role_of[name] = key


def _draft_reagent(sheet: Sheet, given: Given) -> None:
    sheet.settle("format", [], "it has mdp_id and state_features; this presets the column names", "reagent")
    if not sheet["action"] and "action" in sheet.sample:
        sheet.reserve("action", ["action"])
    if "reward" in given:
        sheet.settle("reward", given["reward"])
    sheet.settle("episode_end", [], "for episodes that show no end; terminal if they really ended", "truncated")
    sheet.left_out.clear()


def _draft_table(sheet: Sheet, given: Given) -> None:
    """Each step chooses among the columns that the ones before it left."""
    sheet.reserve("reward", given.get("reward", []))
    draft_action(sheet)
    draft_wide_stages(sheet)
    draft_reward(sheet)
    draft_episodes(sheet)
    draft_bad_rows(sheet)
    draft_weight(sheet)
    draft_group(sheet)
    evidence = draft_logging_policy(sheet)
    if evidence:
        draft_where(sheet, evidence)
    decided_by = draft_features(sheet, evidence)
    if evidence:
        suggest_fixed_chances(sheet, evidence, decided_by)
        draft_folds(sheet, evidence)
