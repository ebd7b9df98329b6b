"""The `data` section of the config."""

import os
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from rlcore.data import limits
from rlcore.settings import ByteSize, Duration, Name, Names, Settings


def is_frame(value: Any) -> bool:
    """Whether `value` is a table in memory (Arrow, pandas, polars) rather than a path."""
    return hasattr(value, "__arrow_c_stream__") or type(value).__module__.startswith(("pandas", "polars"))


def _paths_or_frame(value: Any) -> Any:
    if is_frame(value):
        return value
    paths = list(value) if isinstance(value, list | tuple) else [value]
    if not paths or not all(isinstance(path, str | os.PathLike) and str(path) for path in paths):
        raise ValueError("expected a file, folder, glob or URI, a list of them, or an Arrow, pandas or polars table.")
    return [os.fspath(path) for path in paths]


Source = Annotated[Any, BeforeValidator(_paths_or_frame)]
Transform = Literal["standard", "power", "quantile", "none"]


class Encoding(Settings):
    """Overrides for how one feature is read; what is left out is chosen from the training split."""

    kind: Literal["number", "boolean", "label", "timestamp"] | None = None
    transform: Transform | None = None
    missing_indicator: bool | None = None
    min_count: int | None = Field(None, ge=1)
    max_labels: int = Field(10_000, ge=1, le=limits.LABELS)
    max_keys: int = Field(1_000, ge=1, le=limits.FEATURE_WIDTH)


class CatalogueConfig(Settings):
    path: Source
    key: Name
    features: Names = Field(min_length=1)
    categorical: Names = []


class SplitConfig(Settings):
    validation: float = Field(0.1, ge=0, lt=1)
    test: float = Field(0.2, ge=0, lt=1)
    seed: int = Field(0, ge=0, lt=2**63)
    test_from: Name | None = None

    @model_validator(mode="after")
    def _leave_some_to_train_on(self) -> Self:
        if self.test_from is None and self.validation + self.test >= 1:
            raise ValueError("validation and test must add up to less than 1.")
        return self


class DataConfig(Settings):
    path: Source
    format: Literal["table", "reagent"] = "table"
    episode: Names = []
    order: Names = []
    features: Names = []
    categorical: Names = []
    encoding: dict[Name, Encoding] = {}
    action: Name | None = None
    actions: Names | None = Field(None, min_length=1, max_length=limits.ACTIONS)
    allowed_actions: Name | None = None
    action_features: CatalogueConfig | None = None
    reward: Name | dict[Name, float] | None = None
    metrics: Names = []
    propensity: Name | None = None
    assume_unconfounded: bool = False
    terminal: Name | None = None
    truncated: Name | None = None
    episode_end: Literal["truncated", "terminal"] | None = None
    inactive_after: Duration | None = None
    next_features: Names = []
    next_action: Name | None = None
    next_allowed_actions: Name | None = None
    time_gap: Name | None = None
    group: Names = []
    split: SplitConfig = SplitConfig()
    on_bad_rows: Literal["error", "drop"] = "error"
    memory_limit: ByteSize = Field(2**30, ge=2**26)
    cache_dir: Annotated[str, BeforeValidator(os.fspath)] | None = None

    @field_validator("episode", "order", "categorical", "metrics", "next_features", "group", "features", mode="before")
    @classmethod
    def _null_is_empty(cls, value: Any) -> Any:
        return [] if value is None else value

    @field_validator("reward", mode="before")
    @classmethod
    def _unwrap_weights(cls, value: Any) -> Any:
        nested = isinstance(value, dict) and list(value) == ["weights"] and isinstance(value["weights"], dict)
        return value["weights"] if nested else value

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.inactive_after and self.episode_end:
            raise ValueError("inactive_after and episode_end both say how unflagged episodes end; keep one.")
        if self.actions and len(set(self.actions)) < len(self.actions):
            raise ValueError("actions lists an action twice.")
        if self.format != "table":
            return self
        if absent := [key for key in ("features", "action", "reward") if not getattr(self, key)]:
            raise ValueError(f"{', '.join('data.' + key for key in absent)} must be given.")
        needs = {
            "next_action": ["next_features"],
            "next_allowed_actions": ["next_features", "allowed_actions"],
            "inactive_after": ["episode", "order"],
        }
        for key, others in needs.items():
            if getattr(self, key) and not all(getattr(self, other) for other in others):
                raise ValueError(f"{key} needs {' and '.join(others)} as well.")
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
    def reward_weights(self) -> dict[str, float]:
        return {self.reward: 1.0} if isinstance(self.reward, str) else dict(self.reward or {})
