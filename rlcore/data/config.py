"""The `data` section of the config."""

import math
import os
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Protocol, Self

import numpy as np
from pydantic import BeforeValidator, ByteSize, Field, field_validator, model_validator

from rlcore.data import limits
from rlcore.settings import Duration, Name, Names, Settings, label_text

REWARDS_ELSEWHERE = "To credit events to decisions first, see docs/formats.md, Rewards in another table."
SLATES = "To learn a slate, log one row for each shown position, and rank with policy.top: see docs/ranking.md."


def is_frame(value: Any) -> bool:
    """Whether `value` is a table in memory (Arrow, pandas, polars, NumPy arrays by name) rather than a path."""
    if isinstance(value, Mapping):
        return any(isinstance(column, np.ndarray) for column in value.values())  # D4RL's has its settings too
    return hasattr(value, "__arrow_c_stream__") or type(value).__module__.startswith(("pandas", "polars"))


def _paths_or_frame(value: Any) -> Any:
    if is_frame(value):
        return value
    if hasattr(value, "episodes") or hasattr(value, "iterate_episodes"):
        raise ValueError("this is a dataset of episodes. Use rlcore.from_episodes(dataset) as the data section.")
    paths = list(value) if isinstance(value, list | tuple) else [value]
    if not paths or not all(isinstance(path, str | os.PathLike) and str(path) for path in paths):
        raise ValueError(
            "expected a file, folder, glob or URI, a list of them, an Arrow, pandas or polars table, or a dict of "
            "NumPy arrays."
        )
    return [os.fspath(path) for path in paths]


def _one_or_several(value: Any) -> Any:
    if not isinstance(value, list | tuple):
        return value
    names = list(map(label_text, value))
    if len(set(names)) < len(names) or not all(isinstance(entry, str | int | float) for entry in value):
        raise ValueError("expected a column, or a list of different columns.")
    return names if len(names) > 1 else next(iter(names), None)


def _column_or_flags(value: Any) -> Any:
    is_mapping = isinstance(value, dict)
    if not all(isinstance(entry, str | int | float) for entry in (value.values() if is_mapping else [value or ""])):
        raise ValueError("expected a column of lists, or boolean columns by action, as in {push: can_push}.")
    return value or None if is_mapping else value


def _propensity(value: Any) -> Any:
    by_action = isinstance(value, dict)
    given = list(value.values()) if by_action else [] if value is None else [value]
    if value == {} or not all(isinstance(value, str | int | float) and not isinstance(value, bool) for value in given):
        raise ValueError("expected a column, a number, or one of them for each action, as in {mail: 0.2}.")
    if isinstance(value, int):
        return label_text(value)  # the name of a column, as pandas gives them
    numbers = [value for value in given if not isinstance(value, str)]
    if not all(0 <= number <= 1 for number in numbers) or value == 0:
        raise ValueError("a probability lies above 0, and is at most 1.")
    return value


def columns_in(setting: Any) -> list[str]:
    """The columns that a key names, alone, in a list, or by action."""
    named = setting.values() if isinstance(setting, dict) else setting if isinstance(setting, list) else [setting]
    return [name for name in named if isinstance(name, str)]


ActionColumns = Annotated[Name | list[Name] | None, BeforeValidator(_one_or_several)]
Allowed = Annotated[Name | dict[Name, Name] | None, BeforeValidator(_column_or_flags)]
Propensity = Annotated[float | str | dict[Name, float | str] | None, BeforeValidator(_propensity)]
Source = Annotated[Any, BeforeValidator(_paths_or_frame)]
Transform = Literal["standard", "power", "quantile", "none"]
Where = dict[str, list[str | None]]  # by column, the values that a row may have; None for a missing one


class Subsets(Protocol):
    """The keys of the `evaluation` section that name columns of the logs."""

    @property
    def segments(self) -> list[str]: ...

    @property
    def tree_columns(self) -> list[str]: ...

    @property
    def where(self) -> Where: ...


class Encoding(Settings):
    """Overrides for how one feature is read; what is left out is chosen from the training split."""

    kind: Literal["number", "boolean", "label", "timestamp"] | None = Field(
        None, description="`number`, `boolean`, `label` or `timestamp`."
    )
    transform: Transform | None = Field(None, description="`standard`, `power`, `quantile` or `none`.")
    missing_indicator: bool | None = Field(
        None, description="Whether an input marks missing values; by default, where there are any."
    )
    min_count: int | None = Field(None, ge=1, description="Rarer labels are pooled; by default up to 3.")
    max_labels: int = Field(10_000, ge=1, le=limits.LABELS, description="The most labels that are told apart.")
    max_keys: int = Field(
        1_000, ge=1, le=limits.FEATURE_WIDTH, description="The most keys of a map, or labels of a list."
    )


class CatalogueConfig(Settings):
    """A table that describes each action."""

    path: Source = Field(description="As `data.path`.")
    key: Name = Field(description="The column of ids, as `data.action` spells them.")
    features: Names = Field(min_length=1, description="Columns and globs.")
    categorical: Names = Field([], description="Numeric features to read as labels.")


class HistoryConfig(Settings):
    """The episode's last rows, which join the state."""

    steps: int = Field(ge=1, le=limits.HISTORY_STEPS, strict=True, description="How many rows.")
    columns: Names | None = Field(
        None, min_length=1, description="Columns and globs; by default the features, the action and the reward."
    )

    @model_validator(mode="before")
    @classmethod
    def _a_number_is_the_steps(cls, values: Any) -> Any:
        return {"steps": values} if isinstance(values, int) else values


def _whole_bytes(size: Any) -> Any:
    return int(size) if isinstance(size, float) and math.isfinite(size) else size


class SplitConfig(Settings):
    """What is held out, by group."""

    validation: float = Field(0.1, ge=0, lt=1, description="The share for curves and choices; it may be 0.")
    test: float = Field(0.2, ge=0, lt=1, description="The share for the verdict; it may be 0.")
    seed: int = Field(0, ge=0, lt=2**63, description="Which groups fall where.")
    test_from: Name | None = Field(None, description="A date from which all is held out, in place of `test`.")
    folds: int | None = Field(
        None, ge=2, le=100, description="In place of `test`: every group is judged once, by a policy that never saw it."
    )
    by: Literal["group", "time"] = Field(
        "group", description="`group`, or `time` to hold out the latest rows, as one endless stream needs."
    )

    @model_validator(mode="before")
    @classmethod
    def _folds_need_no_test_split(cls, values: Any) -> Any:
        return {"test": 0} | values if isinstance(values, dict) and values.get("folds") else values

    @model_validator(mode="after")
    def _one_way_to_hold_out(self) -> Self:
        if self.folds and (self.test or self.test_from):
            raise ValueError("folds judges every group, so it needs no test split. Remove test and test_from.")
        if self.folds and self.by == "time":
            raise ValueError("folds deals out groups, so it cannot split by time. Remove one of the two.")
        return self

    @model_validator(mode="after")
    def _leave_some_to_train_on(self) -> Self:
        if self.test_from is None and self.validation + self.test >= 1:
            raise ValueError("validation and test must add up to less than 1.")
        return self


class DataConfig(Settings):
    """The `data` section."""

    path: Source = Field(description="A file, folder, glob or URI, a list of them, or a table in memory.")
    format: Literal["table", "reagent"] = Field(
        "table", description="`table`, or `reagent`, which presets the columns."
    )
    episode: Names = Field([], description="The episode's id: a column, or a list.")
    order: Names = Field(
        [], description="A number, date or time; further columns break ties. By default, the files' order."
    )
    features: Names = Field([], description="Columns and globs, such as `usage_*`; `[]` for no context.")
    categorical: Names = Field([], description="Numeric features to read as labels.")
    encoding: dict[Name, Encoding] = Field({}, description="How to read a feature, by its name.")
    sparse_lists: bool = Field(
        False, description="Store a list with over 64 different labels as indices; true for the ensemble."
    )
    history: HistoryConfig | None = Field(None, description="Earlier rows that the policy sees: `{steps: 3}`.")
    action: ActionColumns = Field(None, description="The action taken: a column, or a list of its parts' columns.")
    actions: Names | None = Field(
        None,
        min_length=1,
        max_length=limits.ACTIONS,
        description="Every action, in the order of a mask's places; by default, those in the logs.",
    )
    allowed_actions: Allowed = Field(
        None,
        description="A column of lists or masks, or boolean columns by action: `{push: can_push}`. By default, all.",
    )
    action_features: CatalogueConfig | None = Field(None, description="A catalogue, for `parametric_dqn`.")
    reward: Name | dict[Name, float] | None = Field(
        None, description="A column, or weights: `{revenue: 1, complaints: -5}`."
    )
    reward_complete_after: Duration | None = Field(
        None, description="How long a reward may still change, such as `14d`. Younger rows are left out."
    )
    half_life: Duration | None = Field(
        None, description="In training, a row this much older counts half as much, as in `90d`. The verdict's do not."
    )
    metrics: Names = Field([], description="Columns that are evaluated beside the reward, and never optimised.")
    extras: Names = Field([], description="Numeric columns that reach hooks as `batch.extras[name]`.")
    adjust_for: Names = Field(
        [], description="Columns known before the decision, which the verdict's models see and the policy does not."
    )
    propensity: Propensity = Field(
        None,
        description="The probability of the action taken, as a column or a number; or each action's: `{mail: 0.2}`.",
    )
    weight: Name | None = Field(None, description="How many episodes this one stands for, in subsampled logs.")
    assume_unconfounded: bool = Field(False, description="Your word that the logging policy used only the features.")
    terminal: Name | None = Field(None, description="A flag for a row after which nothing follows.")
    truncated: Name | None = Field(None, description="A flag for a row after which logging merely stopped.")
    episode_end: Literal["truncated", "terminal"] | None = Field(
        None, description="What an unflagged last row is: `terminal` or `truncated`."
    )
    inactive_after: Duration | None = Field(None, description="A silence that counts as leaving, such as `30d`.")
    next_features: Names = Field([], description="For logs that hold each row's next state: its columns.")
    next_action: ActionColumns = Field(None, description="The action that was taken in that next state.")
    next_allowed_actions: Allowed = Field(None, description="The actions that were allowed in it.")
    time_gap: Name | None = Field(
        None, description="A column with the time to the next decision; by default, from `order`."
    )
    group: Names = Field([], description="The unit of splitting and resampling; by default, the episode.")
    split: SplitConfig = Field(SplitConfig(), description="What is held out.")
    on_bad_rows: Literal["error", "drop"] = Field(
        "error", description="`error`, or `drop` to leave out their episodes."
    )
    memory_limit: Annotated[ByteSize, BeforeValidator(_whole_bytes)] = Field(
        ByteSize(limits.MEMORY), ge=2**26, description="For preparing and evaluating, as in `2GiB`."
    )
    cache_dir: Annotated[str, BeforeValidator(os.fspath)] | None = Field(
        None, description="Where prepared logs are kept; by default, `~/.cache/rlcore`."
    )

    @field_validator(
        "episode",
        "order",
        "categorical",
        "metrics",
        "extras",
        "adjust_for",
        "next_features",
        "group",
        mode="before",
    )
    @classmethod
    def _null_is_empty(cls, value: Any) -> Any:
        return [] if value is None else value

    @model_validator(mode="before")
    @classmethod
    def _blank_features_are_unset(cls, values: Any) -> Any:
        """Only `[]` says that there are none."""
        is_blank = isinstance(values, dict) and values.get("features") is None
        return {key: value for key, value in values.items() if key != "features"} if is_blank else values

    @field_validator("reward", mode="before")
    @classmethod
    def _unwrap_weights(cls, value: Any) -> Any:
        if isinstance(value, dict) and isinstance(value.get("path"), str):
            raise ValueError(f"the reward must be a column of the logs. {REWARDS_ELSEWHERE}")
        nested = isinstance(value, dict) and list(value) == ["weights"] and isinstance(value["weights"], dict)
        return value["weights"] if nested else value

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.inactive_after and self.episode_end:
            raise ValueError("inactive_after and episode_end both say how unflagged episodes end; keep one.")
        if self.actions and len(set(self.actions)) < len(self.actions):
            raise ValueError("actions lists an action twice.")
        if len(self.action_columns) > 1 and (self.action_features or self.format != "table"):
            raise ValueError("an action in several columns goes with neither action_features nor format: reagent.")
        if self.format != "table":
            if any(isinstance(mask, dict) for mask in (self.allowed_actions, self.next_allowed_actions)):
                raise ValueError("ReAgent's logs list their allowed actions. For boolean columns, use format: table.")
            return self
        absent = [] if "features" in self.model_fields_set else ["features"]
        if absent := absent + [key for key in ("action", "reward") if not getattr(self, key)]:
            raise ValueError(f"{', '.join('data.' + key for key in absent)} must be given.")
        needs = {
            "next_action": ["next_features"],
            "next_allowed_actions": ["next_features", "allowed_actions"],
            "inactive_after": ["episode", "order"],
            "reward_complete_after": ["order"],
            "half_life": ["order"],
        }
        for key, others in needs.items():
            if getattr(self, key) and not all(getattr(self, other) for other in others):
                raise ValueError(f"{key} needs {' and '.join(others)} as well.")
        if self.next_action and len(columns_in(self.next_action)) != len(self.action_columns):
            raise ValueError("next_action needs one column for each of action's, in the same order.")
        if self.history and not (self.episode or self.terminal or self.truncated or self.episode_end == "truncated"):
            raise ValueError("history needs episodes, and here each row is its own. Set episode, or terminal.")
        if self.split.by == "time" and self.episode and not self.order:
            raise ValueError("split.by: time needs order, the column that holds each row's time.")
        if self.split.test_from and not self.order:
            raise ValueError("split.test_from needs order, the column that holds each row's time.")
        if self.episode and not (self.terminal or self.truncated or self.episode_end or self.inactive_after):
            raise ValueError(
                "the logs have episode ids but mark no end. Set episode_end to 'terminal' (the last row really "
                "ended the episode) or 'truncated' (logging merely stopped), or set inactive_after."
            )
        return self

    def with_every_state(self, **encoding: Any) -> Self:
        """Where one column is the whole state, pooling its rare labels would make different states one."""
        if self.encoding or len(self.features) != 1 or "*" in self.features[0]:
            return self
        every_state = Encoding(min_count=1, max_labels=100_000, **encoding)
        return self.model_copy(update={"encoding": {self.features[0]: every_state}})

    @property
    def action_columns(self) -> list[str]:
        return columns_in(self.action)

    @property
    def allowed_columns(self) -> list[str]:
        return columns_in(self.allowed_actions)

    @property
    def allowed_lists(self) -> list[str]:
        """The columns that list the allowed actions, in a state and in the next."""
        return [name for name in (self.allowed_actions, self.next_allowed_actions) if isinstance(name, str)]

    @property
    def reward_weights(self) -> dict[str, float]:
        return {self.reward: 1.0} if isinstance(self.reward, str) else dict(self.reward or {})
