"""All of a table's features, as one matrix."""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
import pyarrow as pa
from pydantic import BaseModel, Field

from rlcore.batch import Layout
from rlcore.data import limits
from rlcore.data.config import Encoding
from rlcore.data.features.fitting import fit_column, ignore
from rlcore.data.features.kinds import Bag, Label, Matrix, Numbers
from rlcore.data.problems import Report
from rlcore.errors import DataError


def lagged(column: str, lag: int) -> str:
    return f"{column}[-{lag}]"


def _in_order(features: Iterable[Any]) -> list[Any]:
    return sorted(features, key=lambda feature: feature.is_indexed)


def _renamed(feature: Any, column: str) -> Any:
    return type(feature)(**dict(feature) | {"path": [column, *feature.path[1:]]})


class Encoder(BaseModel):
    columns: list[str]
    features: list[Annotated[Numbers | Bag | Label, Field(discriminator="kind")]]  # in the matrix's order
    lags: dict[str, tuple[str, int]] = {}  # for a column of an earlier row: its name in the logs, and how far back

    @classmethod
    def fit(
        cls,
        columns: list[str],
        sample: Callable[[str], pa.Array],
        overrides: Mapping[str, Encoding],
        rule: Encoding,
        sparse_lists: bool = False,
    ) -> Self:
        features: list[Numbers | Bag | Label] = []
        width = 0
        for column in columns:
            found = list(fit_column([column], sample(column), overrides, rule, sparse_lists))
            features += found
            width += sum(feature.width for feature in found)
            if width > limits.FEATURE_WIDTH:
                raise DataError(
                    f"With column {column!r} the features are {width:,} wide; the limit is {limits.FEATURE_WIDTH:,}."
                )
        if columns and not features:
            raise DataError(f"The feature columns ({', '.join(columns)}) hold no values.")
        return cls(columns=columns, features=_in_order(features))

    def __add__(self, other: "Encoder") -> "Encoder":
        features = _in_order(self.features + other.features)
        return Encoder(columns=self.columns + other.columns, features=features, lags=self.lags | other.lags)

    def only(self, columns: Iterable[str]) -> "Encoder":
        wanted = set(columns)
        features = [feature for feature in self.features if feature.path[0] in wanted]
        return Encoder(columns=[name for name in self.columns if name in wanted], features=features)

    def earlier(self, lag: int) -> "Encoder":
        """The same features, as they were `lag` rows before."""
        lags = {lagged(name, lag): (name, lag) for name in self.columns}
        features = [_renamed(feature, lagged(feature.path[0], lag)) for feature in self.features]
        return Encoder(columns=list(lags), features=features, lags=lags)

    def at_lag(self, lag: int) -> "Encoder":
        """The features of one row, under their names in the logs."""
        names = {name: self.origin(name)[0] for name in self.columns if self.origin(name)[1] == lag}
        features = [_renamed(feature, names[feature.path[0]]) for feature in self.features if feature.path[0] in names]
        return Encoder(columns=list(names.values()), features=features)

    def origin(self, column: str) -> tuple[str, int]:
        """Its name in the logs, and how many rows back it is read."""
        return self.lags.get(column, (column, 0))

    def places(self, columns: Iterable[str]) -> list[int]:
        """Of these columns' inputs in the matrix."""
        wanted = set(columns)
        spans = (span for feature, span in zip(self.features, self.spans, strict=True) if feature.path[0] in wanted)
        return [at for span in spans for at in range(span.start, span.stop)]

    @cached_property
    def places_by_lag(self) -> list[list[int]]:
        lags = range(self.layout.steps + 1)
        return [self.places(name for name in self.columns if self.origin(name)[1] == lag) for lag in lags]

    @cached_property
    def blank_step(self) -> tuple[float, ...]:
        """The inputs of a row before the episode's start."""
        step = self.at_lag(1)
        return tuple(step.encode(dict.fromkeys(step.columns, pa.nulls(1)), ignore)[0])

    @cached_property
    def layout(self) -> Layout:
        if not self.features:
            return Layout(1)  # a network needs an input, so it gets a constant
        origins = [self.origin(feature.path[0]) for feature in self.features for _ in range(feature.width)]
        labels = [feature for feature in self.indexed_features for _ in range(feature.width)]
        columns, lags = zip(*origins, strict=True)
        vocabularies = tuple(len(feature.labels) + 2 for feature in labels)
        lengths = tuple(feature.width for feature in labels)
        shapes = {
            self.origin(feature.path[0])[0]: feature.shape
            for feature in self.features
            if isinstance(feature, Numbers) and feature.kind == "vector" and len(feature.path) == 1
        }
        return Layout(len(origins) - len(labels), vocabularies, columns, lags, lengths, shapes)

    @property
    def indexed_features(self) -> list[Bag | Label]:
        return [feature for feature in self.features if isinstance(feature, Bag | Label) and feature.is_indexed]

    @cached_property
    def spans(self) -> list[slice]:
        """The matrix columns of each feature."""
        ends = np.cumsum([feature.width for feature in self.features]).tolist()
        return [slice(end - feature.width, end) for feature, end in zip(self.features, ends, strict=True)]

    @property
    def text_columns(self) -> list[str]:
        """The columns that must not be taken for numbers, whatever one file's cells look like."""
        labels = (feature for feature in self.features if isinstance(feature, Label) and feature.stored_as == "text")
        return [label.path[0] for label in labels if len(label.path) == 1]

    def encode(self, columns: Any, report: Report) -> Matrix:
        """The matrix [rows, width] for `columns`, which gives an Arrow array for each name."""
        if not self.features:
            return np.zeros((len(columns), 1), np.float32)
        out = np.empty((self.layout.width, len(columns[self.columns[0]])), np.float32)
        for feature, span in zip(self.features, self.spans, strict=True):
            feature.encode(feature.leaf(columns[feature.path[0]], report), out[span], report)
        return np.ascontiguousarray(out.T)

    def encode_one(self, row: Mapping[str, Any]) -> list[float] | None:
        """One row of plain Python values, quickly; None if a value needs `encode`."""
        encoded: list[float] = []
        for feature in self.features:
            value = row[feature.path[0]]
            for key in feature.path[1:]:
                if value is not None and not (isinstance(value, dict) and all(type(name) is str for name in value)):
                    return None
                value = None if value is None else value.get(key)
            if (part := feature.encode_one(value)) is None:
                return None
            encoded += part
        return encoded or [0.0]

    def describe(self) -> dict[str, str]:
        """How each column is read."""
        leaves: dict[str, list[str]] = {column: [] for column in self.columns}
        for feature in self.features:
            within = ".".join(feature.path[1:])
            leaves[feature.path[0]].append(f"{within}: {feature.describe()}" if within else feature.describe())
        return {
            column: "; ".join(found[:8]) + (f"; and {len(found) - 8} more" if len(found) > 8 else "") or "empty"
            for column, found in leaves.items()
        }
