"""Everything needed to turn a row into network inputs, and how it is learned from the logs."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from rlcore.batch import Layout
from rlcore.data import limits, values
from rlcore.data.config import SLATES, CatalogueConfig, DataConfig, Encoding, columns_in
from rlcore.data.features.actions import INLINE, Actions, InlineActions, LabelledActions, Offer, offered_lists
from rlcore.data.features.combinations import Combination, action_in
from rlcore.data.features.encoder import Encoder
from rlcore.data.features.fitting import storage_of
from rlcore.data.features.history import History, fit_history
from rlcore.data.features.kinds import Matrix
from rlcore.data.problems import Problems, Report
from rlcore.data.reading.logs import Logs
from rlcore.data.reading.names import ColumnNames
from rlcore.data.reading.roles import Roles, expand
from rlcore.data.reading.spelling import batches_by_role
from rlcore.data.sorting import SortedRows
from rlcore.errors import ConfigError, DataError, listing, suggestion

_SAMPLE_ROWS, _SAMPLE_VALUES, _SAMPLE_NUMBERS = 2**19, 2**23, 2**17


class Codec(BaseModel):
    encoder: Encoder  # of the whole state, with any history
    actions: Actions
    allowed_column: str | dict[str, str] | None  # of lists, or a boolean one for some of the labels
    history: History | None = None

    @cached_property
    def row_encoder(self) -> Encoder:
        """Of one row's own features."""
        return self.encoder.at_lag(0) if self.history else self.encoder

    @cached_property
    def flat(self) -> "Codec":
        """One that takes each earlier value as a column of its own, as ONNX does."""
        return Codec(encoder=self.encoder, actions=self.actions, allowed_column=self.allowed_column)

    @property
    def columns(self) -> list[str]:
        """Those that a table of states needs."""
        columns = [*self.row_encoder.columns, *columns_in(self.allowed_column)]
        if history := self.history:
            columns += [*history.keys, *history.columns, *history.ends]
        return list(dict.fromkeys(columns))

    @property
    def text_columns(self) -> list[str]:
        return self.row_encoder.text_columns + (self.encoder.at_lag(1).text_columns if self.history else [])

    @property
    def labels(self) -> list[str]:
        """The actions' names; none where they stand inline."""
        return self.actions.labels if isinstance(self.actions, LabelledActions) else []

    @property
    def parametric(self) -> bool:
        return self.actions.encoder is not None

    @property
    def action_shape(self) -> int | Layout:
        """What a network must know: how many actions there are, or the layout of their features."""
        return self.actions.encoder.layout if self.actions.encoder else len(self.labels)

    def offer(
        self, rows: pa.RecordBatch, allowed: str | dict[str, str], report: Report, surveyed: bool = False
    ) -> Offer:
        """The actions that each row allows, by a column of lists or by boolean columns."""
        if isinstance(allowed, str):
            offer = self.actions.offer(rows[allowed], allowed, report, surveyed)
        elif isinstance(self.actions, LabelledActions):
            offer = self.actions.eligible(rows, allowed, report)
        else:
            raise ConfigError("Boolean columns need actions with names, and these are their own features.")
        fix = "allow at least one action in each row where a decision is made."
        report(offer.lengths == 0, columns_in(allowed)[0], "no allowed action", fix)
        return offer


@dataclass
class ActionSurvey:
    """What the action columns hold, gathered as the rows go by."""

    config: DataConfig
    stored_as: pa.DataType = field(default_factory=pa.null)
    logged: set[str] = field(default_factory=set)
    offered: set[str] = field(default_factory=set)
    _lengths: set[int] = field(default_factory=set)
    _booleans: bool = False
    _repeats: bool = False

    def observe(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        config = self.config
        action = action_in(rows, config.action_columns, config.action_columns)
        self.stored_as = action.type
        if self.inline:
            return rows
        self._gather(self.logged, self._as_labels(action), ", ".join(config.action_columns))
        for name in config.allowed_lists:
            lengths, flat = offered_lists(rows[name], name)
            flat = self._as_labels(flat)
            if values.is_nested(flat.type):
                raise DataError(
                    f"Column {name!r} lists actions of type {flat.type}, but {config.action!r} holds labels."
                )
            self._gather(self.offered, flat, name)
            self._lengths |= set(np.unique(lengths[lengths > 0]).tolist())
            self._booleans |= pa.types.is_boolean(flat.type)
            if values.is_number(flat.type) and self.offered <= {"0", "1"}:
                ones = np.bincount(values.owners(lengths), values.as_numbers(flat), len(lengths))
                self._repeats |= bool(((ones > 1) | (lengths - ones > 1)).any())
        return rows

    def _as_labels(self, column: pa.Array) -> pa.Array:
        return self.combination.labels_of(column) if self.combination else column

    def _gather(self, labels: set[str], column: pa.Array, name: str) -> None:
        labels.update(values.as_text(column.unique()).drop_null().to_pylist())
        limit = limits.CATALOGUE_ITEMS if self.config.action_features else limits.ACTIONS
        if len(labels) > limit:
            raise DataError(
                f"Column {name!r} holds more than {limit:,} different actions, which is the limit. Is it an id? "
                "If these really are the actions, describe them in data.action_features and use parametric_dqn."
                + f" {SLATES}"
                * pa.types.is_list(self.stored_as)
            )

    @property
    def combination(self) -> Combination | None:
        return Combination.of(self.stored_as)

    @property
    def inline(self) -> bool:
        """With no candidates in the rows, the vectors or structs that were logged are the labels."""
        has_candidates = isinstance(self.config.allowed_actions, str) and isinstance(self.config.action, str)
        return values.is_nested(self.stored_as) and (has_candidates or not self.combination)

    @property
    def flags(self) -> int:
        """How many flags make up a row's allowed actions; 0 where they are lists of labels."""
        # No list of labels holds one twice, so [1, 1, 0] can only be a mask.
        is_mask = self._booleans or (self._repeats and self.offered <= {"0", "1"})
        return max(self._lengths, default=0) if is_mask else 0

    def flag_order(self, warnings: list[str]) -> list[str] | None:
        if not self.flags:
            return None
        numbered = [str(at) for at in range(self.flags)]
        if self.config.actions or self.logged <= set(numbered):
            return self.config.actions or numbered
        if len(self.logged) != self.flags:
            raise DataError(
                f"Column {self.config.allowed_actions!r} has {self.flags} flags in a row, but the logged actions are "
                f"not numbered 0 to {self.flags - 1}. List the actions in the flags' order in data.actions."
            )
        order = in_order(self.logged)
        warnings.append(f"The allowed flags are taken to stand for {order}; set data.actions to confirm their order.")
        return order


def in_order(labels: set[str]) -> list[str]:
    try:
        return sorted(labels, key=lambda label: (float(label) if label[-1].isdigit() else float("?"), label))
    except ValueError:
        return sorted(labels)


def encoding_rules(config: DataConfig, roles: Roles) -> dict[str, Encoding]:
    overrides = dict(config.encoding)
    for name in roles.categorical:
        overrides[name] = overrides.get(name, Encoding()).model_copy(update={"kind": "label"})
    return overrides


def sampler(rows: SortedRows, training: np.ndarray, overrides: dict[str, Encoding]) -> Callable[[str], pa.Array]:
    """It gives some of a column's values, from the rows whose indices are in `training`."""

    @cache
    def spaced(count: int) -> np.ndarray:
        """Evenly, in the sorted rows, so the files' layout has no say in it."""
        count = min(count, len(training))
        # The golden ratio keeps the spacing from falling in step with episodes of one length.
        at = (np.arange(count) + np.arange(count) * 0.6180339887 % 1) * (len(training) / count)
        return values.distinct(training[at.astype(np.int64)])

    def sample(name: str) -> pa.Array:
        trial = values.whole(rows.take(spaced(256), [name])[name])
        most = min(_SAMPLE_ROWS, max(256, _SAMPLE_VALUES * len(trial) // max(_count_values(trial), 1)))
        if name not in overrides and (values.is_number(trial.type) or pa.types.is_boolean(trial.type)):
            most = _SAMPLE_NUMBERS  # it is vocabularies that need many rows
        return values.whole(rows.take(spaced(most), [name])[name])

    return sample


def fit_adjustments(rows: SortedRows, training: np.ndarray, config: DataConfig, roles: Roles) -> Encoder | None:
    overrides = encoding_rules(config, roles)
    sample = sampler(rows, training, overrides)
    return Encoder.fit(roles.adjustments, sample, overrides, Encoding()) if roles.adjustments else None


def fit_codec(
    rows: SortedRows, training: np.ndarray, survey: ActionSurvey, config: DataConfig, roles: Roles, warnings: list[str]
) -> tuple[Codec, Matrix | None]:
    """The codec, fitted on the rows whose indices are in `training`, and any catalogue's encoded items."""
    overrides = encoding_rules(config, roles)
    sample = sampler(rows, training, overrides)
    encoder = Encoder.fit(roles.features, sample, overrides, Encoding(), config.sparse_lists)
    actions, items = _fit_actions(survey, sample, config, warnings)
    names = {".".join(feature.path[:end]) for feature in encoder.features for end in range(1, len(feature.path) + 1)}
    names |= {
        *roles.features,
        *roles.adjustments,
        *roles.history_columns,
        *(actions.encoder.columns if actions.encoder else []),
    }
    names |= {feature.name for feature in actions.encoder.features} if actions.encoder else set()
    for name in config.encoding.keys() - names:
        raise ConfigError(f"data.encoding: {name!r} is not a feature.{suggestion(name, sorted(names))}")
    history = None
    if config.history:
        encoder, history = fit_history(encoder, config, roles.history_columns, sample, overrides)
    return Codec(encoder=encoder, actions=actions, allowed_column=config.allowed_actions, history=history), items


def _count_values(column: pa.Array) -> int:
    if pa.types.is_struct(column.type):
        return sum(map(_count_values, column.flatten()))
    return _count_values(values.entries(column)[1]) if values.is_nested(column.type) else len(column)


def _fit_actions(
    survey: ActionSurvey, sample: Callable[[str], pa.Array], config: DataConfig, warnings: list[str]
) -> tuple[LabelledActions | InlineActions, Matrix | None]:
    if survey.inline and len(config.action_columns) > 1:
        raise DataError(f"The action's columns ({listing(config.action_columns)}) must each hold one plain value.")
    if survey.inline or (survey.combination and config.action_features):
        if not isinstance(config.allowed_actions, str) or config.action_features or config.actions:
            raise ConfigError(
                f"The actions in {config.action!r} are their own features, so data.allowed_actions must list each "
                "row's candidates in the same form, and data.action_features and data.actions do not apply."
            )
        candidates = offered_lists(sample(config.allowed_actions), config.allowed_actions)[1]
        return InlineActions(encoder=Encoder.fit([INLINE], lambda _: candidates, config.encoding, Encoding())), None
    flag_order, stored_as = survey.flag_order(warnings), storage_of(survey.stored_as)
    if config.action_features:
        labels, encoder, items = read_catalogue(config.action_features, config.encoding, stored_as == "text")
        if unknown := set(flag_order or []) - set(labels):
            raise DataError(f"The allowed flags stand for {min(unknown)!r}, which is not in the catalogue.")
        return LabelledActions(labels=labels, stored_as=stored_as, flag_order=flag_order, encoder=encoder), items
    labels = config.actions or flag_order or in_order(survey.logged | survey.offered)
    if not labels:
        raise DataError(f"Column {config.action!r} holds no actions: it is null in every row.")
    if survey.combination:
        survey.combination.spell(labels)  # which checks those of data.actions
    actions = LabelledActions(labels=labels, stored_as=stored_as, combination=survey.combination, flag_order=flag_order)
    return actions, None


def read_catalogue(
    config: CatalogueConfig, overrides: dict[str, Encoding], keys_are_text: bool, encoder: Encoder | None = None
) -> tuple[list[str], Encoder, Matrix]:
    """The catalogue's ids in order, its encoder (fitted here unless given), and its encoded items."""
    logs = Logs(config.path)
    logs.spell_as([config.key, *config.features, *config.categorical, *(encoder.columns if encoder else [])])
    faults: list[str] = []
    expand([config.key], logs.columns, "data.action_features.key", faults)
    features = expand(config.features, logs.columns, "data.action_features.features", faults)
    features = [name for name in features if name != config.key or name in config.features]
    categorical = expand(config.categorical, ColumnNames([features]), "data.action_features.categorical", faults)
    if not 0 < logs.rows <= limits.CATALOGUE_ITEMS:
        faults.append(f"The catalogue has {logs.rows:,} rows; it must have from 1 to {limits.CATALOGUE_ITEMS:,}.")
    if faults:
        raise DataError("\n".join(faults).replace("the logs have", "the catalogue has"))
    types = logs.types([config.key, *features], [config.key, *categorical])
    text = [*([config.key] if keys_are_text else []), *(encoder.text_columns if encoder else [])]
    text += logs.with_words([config.key, *([] if encoder else categorical)])
    types |= dict.fromkeys(text, pa.string())
    as_labels = [config.key, *categorical, *(name for name, rule in overrides.items() if rule.kind == "label")]
    rows = pa.concat_batches(list(batches_by_role(logs, types, as_labels, [] if encoder else features)))
    keys = values.as_text(rows[config.key])
    problems = Problems(logs.file_names)
    report = problems.reporter(rows)
    report(values.is_null(keys), config.key, "a null key", "give every item an id.")
    report(
        pc.index_in(keys, keys).to_numpy() != np.arange(len(keys)), config.key, "a repeated key", "list each item once."
    )
    problems.raise_if_any()
    labels = in_order(set(keys.to_pylist()))
    rows = rows.take(pc.index_in(pa.array(labels), keys))
    overrides = dict.fromkeys(categorical, Encoding(kind="label")) | overrides
    encoder = encoder or Encoder.fit(features, rows.column, overrides, Encoding(min_count=1))
    items = encoder.encode(rows, problems.reporter(rows))
    problems.raise_if_any()
    return labels, encoder, items
