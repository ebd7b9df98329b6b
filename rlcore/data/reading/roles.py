"""The config's column names, matched against the columns that the logs really have."""

import fnmatch
import re
from dataclasses import dataclass, field

import pyarrow as pa

from rlcore.data import limits, values
from rlcore.data.config import REWARDS_ELSEWHERE, DataConfig, Subsets, Where, columns_in
from rlcore.data.reading.logs import Logs
from rlcore.data.reading.names import ColumnNames
from rlcore.errors import DataError, listing, suggestion

_NOT_KNOWN_IN_ADVANCE = ("action", "reward", "metrics", "propensity", "weight", "terminal", "truncated", "time_gap")
_NEXT = ("next_action", "next_allowed_actions")
_KNOWN_IN_ADVANCE = ("episode", "order", "group", "allowed_actions")
_MOST_SUGGESTIONS = 10  # each compares a name with all the columns


@dataclass
class Roles:
    features: list[str]
    categorical: list[str]
    next_features: dict[str, str]  # by feature
    adjustments: list[str]
    history_columns: list[str]  # what data.history shows of earlier rows
    hidden: list[str]  # what a policy must not see: the action and everything that followed it
    columns: list[str]  # all that are read
    segments: list[str]  # evaluation.segments
    tree_columns: list[str]  # evaluation.tree_columns
    where: Where  # evaluation.where
    warnings: list[str] = field(default_factory=list)

    @property
    def kept(self) -> list[str]:
        """The columns that the store keeps as they were logged."""
        return list(dict.fromkeys([*self.segments, *self.tree_columns]))


def _named(config: DataConfig, keys: tuple[str, ...]) -> dict[str, str]:
    """The config key that names each column."""
    found: dict[str, str] = {}
    for key in keys:
        value = getattr(config, key)
        is_by_column = key in ("reward", "encoding") and isinstance(value, dict)
        found |= dict.fromkeys(value if is_by_column else columns_in(value), f"data.{key}")
    return found


def mentioned(config: DataConfig) -> list[str]:
    """Every name and glob that the config has for a column."""
    lists = ("features", "categorical", "encoding", "extras", "adjust_for", "next_features")
    history_columns = (config.history and config.history.columns) or []
    return [*_named(config, _NOT_KNOWN_IN_ADVANCE + _NEXT + _KNOWN_IN_ADVANCE + lists), *history_columns]


def single_valued(config: DataConfig, logs: Logs) -> list[str]:
    """The columns whose role takes one value in each row, so that a list of one can only stand for its entry."""
    named = _named(config, ("extras", *_NOT_KNOWN_IN_ADVANCE, *_NEXT, *_KNOWN_IN_ADVANCE))
    lists = config.allowed_lists
    if any(pa.types.is_list(kind) and values.is_nested(kind.value_type) for kind in logs.types(lists, lists).values()):
        lists += _named(config, ("action", "next_action"))  # they are their own features
    return [name for name in named if name not in lists]


def expand(patterns: list[str], columns: ColumnNames, key: str, faults: list[str]) -> list[str]:
    """Names and globs as columns."""
    found: list[str] = []
    unmatched: list[str] = []
    for pattern in patterns:
        matches = [pattern] if pattern in columns else columns.matching(pattern)
        unmatched += [] if matches else [pattern]
        found += matches
    for pattern in unmatched[:_MOST_SUGGESTIONS]:
        faults.append(f"{key}: the logs have no column {pattern!r}.{suggestion(pattern, columns.names)}")
    if rest := unmatched[_MOST_SUGGESTIONS:]:
        faults.append(f"{key}: nor have they {listing(rest)}.")
    return list(dict.fromkeys(found))


def find_roles(config: DataConfig, logs: Logs, subsets: Subsets | None = None) -> Roles:
    if not logs.rows:
        raise DataError(f"There are no rows in {listing(logs.file_names)}. Check data.path.")
    faults: list[str] = []
    hidden = _named(config, _NOT_KNOWN_IN_ADVANCE + _NEXT)
    named = _named(config, ("extras", *_KNOWN_IN_ADVANCE)) | hidden
    for column, key in named.items():
        if column not in logs.columns:
            files = listing(logs.file_names, 2)
            faults.append(f"{key}: there is no column {column!r} in {files}.{suggestion(column, logs.names)}")
        elif lacking := logs.files_without(column):
            faults.append(f"{key}: column {column!r} is absent from {listing(lacking)}. Add it, or leave them out.")
            faults += [REWARDS_ELSEWHERE] * (key == "data.reward")

    upcoming = [
        name for name in expand(config.next_features, logs.columns, "data.next_features", faults) if name not in named
    ]
    hidden |= dict.fromkeys(upcoming, "data.next_features")
    for column in hidden.keys() & config.features:
        faults.append(
            f"data.features: {column!r} is also {hidden[column]}, which is not known when the decision is made. "
            "Remove it from the features."
        )
    matched = expand(config.features, logs.columns, "data.features", faults)
    taken = {*named, *hidden, *expand(config.adjust_for, logs.columns, "data.adjust_for", [])} - set(config.features)
    skipped = [name for name in matched if name in taken]
    features = [name for name in matched if name not in taken]
    if len(features) > limits.FEATURE_WIDTH:
        faults.append(f"data.features matches {len(features):,} columns; the limit is {limits.FEATURE_WIDTH:,}.")
    if skipped and not features and not faults:
        faults.append(f"data.features matches only columns with another role: {listing(skipped)}.")
    adjustments = expand(config.adjust_for, logs.columns, "data.adjust_for", faults)
    for column in sorted(hidden.keys() & config.adjust_for):
        faults.append(f"data.adjust_for: {column!r} is also {hidden[column]}, which is not known before the decision.")
    spoken_for = {*hidden, *features}
    adjustments = [name for name in adjustments if name not in spoken_for]
    history_columns: list[str] = []
    if config.history:
        usual = [*features, *config.action_columns, *config.reward_weights]
        patterns = config.history.columns
        history_columns = expand(patterns, logs.columns, "data.history.columns", faults) if patterns else usual
    segments = _plain_columns(subsets.segments if subsets else [], "evaluation.segments", logs, hidden, faults)
    of_tree = _plain_columns(subsets.tree_columns if subsets else [], "evaluation.tree_columns", logs, hidden, faults)
    where = subsets.where if subsets else {}
    outcomes = {name: key for name, key in hidden.items() if key != "data.propensity"}  # which tells policies apart
    _plain_columns([name for name in where if name in logs.columns], "evaluation.where", logs, outcomes, faults)
    for name in (name for name in where if name not in logs.columns):
        faults.append(f"evaluation.where: the logs have no column {name!r}.{suggestion(name, logs.names)}")
    encoded = {*features, *adjustments, *history_columns, *segments, *of_tree}
    categorical = expand(config.categorical, logs.columns, "data.categorical", faults)
    for column in set(config.categorical) & set(logs.names) - encoded:
        faults.append(f"data.categorical: {column!r} is not among data.features. Add it there.")
    next_features = _pair(features, upcoming, config.next_features, faults) if config.next_features else {}
    if config.next_features and not features:
        faults.append("data.next_features does not apply where data.features is empty.")
    if next_features and config.allowed_actions and not config.next_allowed_actions:
        faults.append("data.next_allowed_actions is needed where the logs hold next states and allowed actions.")
    if faults:
        raise DataError("\n".join(faults))

    # A rule sees an extra, an adjustment or a history column only if it has another role that shows it.
    shown = {*features, *_named(config, _KNOWN_IN_ADVANCE)}
    unseen = [*hidden, *(name for name in [*config.extras, *adjustments, *history_columns] if name not in shown)]
    columns = [*named, *features, *adjustments, *history_columns, *next_features.values(), *segments, *of_tree, *where]
    categorical = [name for name in categorical if name in encoded]
    roles = Roles(
        features,
        categorical,
        next_features,
        adjustments,
        list(dict.fromkeys(history_columns)),
        list(dict.fromkeys(unseen)),
        list(dict.fromkeys(columns)),
        segments,
        of_tree,
        where,
    )
    if skipped:
        roles.warnings.append(f"Not used as features, because they have another role: {listing(skipped)}.")
    for feature in features:
        if lacking := logs.files_without(feature):
            roles.warnings.append(
                f"Feature {feature!r} is absent from {listing(lacking, 2)}, and counts as missing there."
            )
    return roles


def _plain_columns(patterns: list[str], key: str, logs: Logs, hidden: dict[str, str], faults: list[str]) -> list[str]:
    for column in sorted(hidden.keys() & patterns):
        faults.append(f"{key}: {column!r} is also {hidden[column]}, which is not known before the decision.")
    columns = [name for name in expand(patterns, logs.columns, key, faults) if name not in hidden]
    for column, kind in logs.types(columns, columns).items():
        if values.is_nested(kind):
            faults.append(f"{key}: column {column!r} must hold one plain value in each row, not {kind}.")
    return columns


def _pair(features: list[str], upcoming: list[str], patterns: list[str], faults: list[str]) -> dict[str, str]:
    stems = {re.sub(r"(?i)^next[_.\- ]?|[_.\- ]?next$|(?<=[_.])next[_.]", "", name): name for name in upcoming}
    for pattern in patterns:
        if pattern.count("*") == 1:
            before, after = pattern.split("*")
            matches = (name for name in upcoming if fnmatch.fnmatchcase(name, pattern))
            stems = {name.removeprefix(before).removesuffix(after): name for name in matches} | stems
    spellings = ColumnNames([stems], features).spellings_in(stems)
    stems = {name: stems[stem] for name, stem in spellings.items()}
    if len(features) == len(upcoming) == 1:
        return {features[0]: upcoming[0]}
    if unpaired := [feature for feature in features if feature not in stems]:
        faults.append(
            f"data.next_features has no partner for {listing(unpaired)}: each feature needs a column named like "
            f"'next_{unpaired[0]}'."
        )
    return {feature: stems[feature] for feature in features if feature in stems}
