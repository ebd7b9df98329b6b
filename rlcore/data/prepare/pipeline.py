"""From a data config to a store: read, sort, cut into episodes, fit, check, encode, cache."""

import hashlib
import json
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from rlcore.data import values
from rlcore.data.config import DataConfig, HistoryConfig, Subsets, Where, columns_in
from rlcore.data.features.actions import LabelledActions
from rlcore.data.features.codec import ActionSurvey, Codec, encoding_rules, fit_adjustments, fit_codec, sampler
from rlcore.data.features.kinds import Matrix
from rlcore.data.features.new_labels import NewLabels, changed, with_actions_of_logs, with_labels_of_logs
from rlcore.data.prepare.assignment import find_assignment_clusters
from rlcore.data.prepare.background import ahead
from rlcore.data.prepare.episodes import EpisodeCutter, order_is_time
from rlcore.data.prepare.where import CERTAIN, LEAST_UNEXPLORED, absent_values, explored_rows_in
from rlcore.data.prepare.writing import StoreWriter
from rlcore.data.problems import Problems
from rlcore.data.reading import reagent
from rlcore.data.reading.files import without_credentials
from rlcore.data.reading.logs import Logs
from rlcore.data.reading.parts import TablePart
from rlcore.data.reading.roles import Roles, find_roles, mentioned, single_valued
from rlcore.data.reading.spelling import batches_by_role
from rlcore.data.sorting import SortedRows, require_memory, sort_rows, with_sort_keys
from rlcore.data.store import cache, store
from rlcore.data.store.arrays import ArrayWriter, open_arrays
from rlcore.data.store.store import BadRows, Description, Store
from rlcore.errors import DataError, Error
from rlcore.progress import progress

# Part of every fingerprint. Raise it when the same logs would give another store.
_STORE_VERSION = 3
_MOST_ACTIONS_COUNTED = 16


@dataclass(frozen=True)
class _Options:
    codec: Codec | None
    items: Matrix | None
    new_labels: NewLabels
    keep_rows: bool
    keep_unfinished: bool
    subsets: Subsets | None


def prepare(
    config: DataConfig,
    codec: Codec | None = None,
    keep_rows: bool = False,
    items: Matrix | None = None,
    subsets: Subsets | None = None,
    new_labels: NewLabels = "append",
    keep_unfinished: bool = False,
) -> Store:
    """The store for these logs, from the cache if it is there.

    Args:
        codec: It is used in place of fitting one.
        keep_rows: Also keep every column of the sorted rows.
        items: The encoded catalogue that goes with `codec`.
        subsets: The columns that they name are kept as logged, and the rows that their `where` selects are marked.
        new_labels: What becomes of those that `codec` does not know.
        keep_unfinished: Store the rows that `data.reward_complete_after` leaves out too, in no split.
    """
    stores = cache.cache_folder(config.cache_dir)
    logs = Logs(config.path, memory_limit=config.memory_limit, scratch=stores)
    options = _Options(codec, items, new_labels, keep_rows, keep_unfinished, subsets)
    fingerprint = partial(_fingerprint, config, _version(logs))
    entry = stores / fingerprint(options)
    try:
        if found := store.whole_store(entry):  # without the lock, so that a read-only cache serves
            return found
        # The store that a policy was trained on has its codec, though it was asked for without one.
        found = store.whole_store(stores / fingerprint(replace(options, codec=None, items=None))) if codec else None
        if codec and found and found.encodes_as(codec, items):
            return found
        entry.parent.mkdir(parents=True, exist_ok=True)
        with cache.lock_of(entry):
            if found := store.whole_store(entry):  # another process made it meanwhile
                return found
            with cache.building(entry) as folder:
                # Windows cannot remove or move a mapped file, so nothing is until the work's maps are gone.
                built = _build(config, logs, options, folder / "scratch")
                kept = [store.ROWS] * keep_rows + [store.SEGMENTS] * (built / store.SEGMENTS).exists()
                for name in (cache.ARRAYS, cache.DESCRIPTION, *kept):
                    (built / name).rename(folder / name)
                shutil.rmtree(folder / "scratch")
            return Store(entry)
    except OSError as error:
        raise Error(
            f"Cannot prepare the logs in {entry.parent}: {error.strerror or error}. If the disk is full, free some "
            "space (rlcore cache --clear), or point data.cache_dir or RLCORE_CACHE at a larger one."
        ) from None
    finally:
        pa.default_memory_pool().release_unused()


def _fingerprint(config: DataConfig, version: Any, options: _Options) -> str:
    codec, items, subsets = options.codec, options.items, options.subsets
    unrelated = {"path": True, "memory_limit": True, "cache_dir": True, "assume_unconfounded": True}
    settings = config.model_dump(mode="json", exclude=unrelated | {"action_features": {"path"}})  # type: ignore[arg-type]
    catalogue = _version(Logs(config.action_features.path)) if config.action_features else None
    parts = [_STORE_VERSION, settings, version, catalogue, options.keep_rows, options.keep_unfinished]
    parts += [codec.model_dump(mode="json"), options.new_labels] if codec else []
    parts += [subsets.segments, subsets.tree_columns, subsets.where] if subsets else [[], [], {}]
    return hashlib.sha256(json.dumps(parts).encode() + (b"" if items is None else items.tobytes())).hexdigest()[:32]


def _version(logs: Logs) -> Any:
    part = logs.parts[0]
    return part.digest() if isinstance(part, TablePart) else logs.versions()


def _build(config: DataConfig, logs: Logs, options: _Options, folder: Path) -> Path:
    """Returns the folder, within `folder`, that holds the store's files."""
    folder.mkdir()
    codec, subsets = options.codec, options.subsets
    if codec:
        history = codec.history and HistoryConfig(steps=codec.history.steps, columns=codec.history.columns)
        config = config.model_copy(update={"features": codec.row_encoder.columns, "history": history})
    logs.spell_as([*mentioned(config), *(subsets.where if subsets else ())])
    if config.format == "reagent":
        config = reagent.with_presets(config, logs)
    roles = find_roles(config, logs, subsets)
    logs.unwrap(single_valued(config, logs))
    if config.next_features and not (config.episode or config.terminal or config.truncated or config.episode_end):
        roles.warnings.append(
            "With no episode ids or flags, each row is a finished episode and its next state goes unused. "
            "Set data.terminal, or data.episode_end to truncated."
        )
    survey = ActionSurvey(config)
    batches = map(survey.observe, _read(config, logs, roles, codec, options.keep_rows))
    size = logs.size(roles.columns) + 64 * logs.rows
    require_memory(len(roles.columns), size, config.memory_limit)
    with ahead(batches) as read, ahead(sort_rows(read, size, config.memory_limit, folder)) as ordered:
        rows = SortedRows.write(ordered, folder / store.ROWS)

    roles.warnings += absent_values(rows, roles.where)
    attempt, dropped, bad_rows = _Attempt(config, logs, roles, rows, survey, options, folder), 0, None
    while bad := attempt.run():
        if config.on_bad_rows == "error":
            bad.raise_if_any("To leave out the episodes affected, set data.on_bad_rows to drop.")
        bad_rows = bad_rows or attempt.count_bad_rows()
        # Starting over without them gives exactly what logs that never held them would.
        attempt, count = attempt.without_bad_episodes(bad)
        roles.warnings.append(f"Dropped {count:,} episode{'s' * (count != 1)} with bad rows.\n{bad.describe()}")
        dropped += count
    if roles.kept:
        SortedRows.write(_segment_columns(attempt.rows, config, roles), attempt.folder / store.SEGMENTS)
    description = attempt.describe(dropped, bad_rows)
    (attempt.folder / cache.DESCRIPTION).write_text(description.model_dump_json(), encoding="utf-8")
    return attempt.folder


def _segment_columns(rows: SortedRows, config: DataConfig, roles: Roles) -> Iterator[pa.RecordBatch]:
    """Numbers that stand for labels become text, so that they are never cut into ranges."""
    labels = {*roles.categorical, *(name for name, rule in config.encoding.items() if rule.kind == "label")}
    for batch in rows.table.to_batches():
        columns = {name: values.as_text(batch[name]) if name in labels else batch[name] for name in roles.kept}
        yield pa.record_batch(columns)


def _read(
    config: DataConfig, logs: Logs, roles: Roles, codec: Codec | None, everything: bool
) -> Iterator[pa.RecordBatch]:
    extra = reagent.EXTRA_COLUMNS if config.format == "reagent" else []
    columns = roles.columns + [name for name in extra if name in logs.names]
    if everything:
        known = {*columns, *roles.hidden}
        others = [name for name in logs.names if name not in known]
        unreadable = logs.unreadable(others)
        columns += [name for name in others if name not in unreadable]
    ids = [*config.episode, *config.group]
    labels = [*roles.categorical, *(codec.text_columns if codec else [])]
    upcoming = [roles.next_features[name] for name in labels if name in roles.next_features]
    keys = (config.action, config.next_action, config.allowed_actions, config.next_allowed_actions)
    action_columns = [name for key in keys for name in columns_in(key)]
    numbers = {*roles.features, *roles.adjustments, *columns_in(config.propensity)}
    only_subsets = [name for name in (*roles.kept, *roles.where) if name not in numbers]
    types = logs.types(columns, [*ids, *labels, *upcoming, *action_columns, *only_subsets])
    for name in filter(None, [*ids, *config.order, config.terminal, config.truncated]):
        if values.is_nested(types[name]):
            raise DataError(f"Column {name!r} must hold one plain value in each row, not {types[name]}.")
    text = set(codec.text_columns) if codec else logs.with_words([*labels, *action_columns], config.actions or ())
    text |= {partner for name, partner in roles.next_features.items() if name in text or types[name] == pa.string()}
    if codec and isinstance(codec.actions, LabelledActions):
        storages = codec.actions.combination.stored_as if codec.actions.combination else [codec.actions.stored_as]
        text |= {name for name, storage in zip(config.action_columns, storages, strict=False) if storage == "text"}
    types |= {name: pa.string() for name in text if not values.is_nested(types[name])}
    labels += [*ids, *config.action_columns, *(name for name, rule in config.encoding.items() if rule.kind == "label")]
    # A fitted feature reads text as its own kind.
    undecided = [] if codec else [*roles.features, *roles.adjustments, *roles.history_columns]
    with progress("Reading", logs.rows) as advance:
        for rows in batches_by_role(logs, types, labels, undecided):
            yield with_sort_keys(reagent.apply_presence(rows) if extra else rows, config.episode, config.order)
            advance(len(rows))


@dataclass
class _Attempt:
    """One try at writing the store from sorted rows."""

    config: DataConfig
    logs: Logs
    roles: Roles
    rows: SortedRows
    survey: ActionSurvey
    options: _Options
    folder: Path

    def run(self) -> Problems:
        problems, scratch = Problems(self.logs.file_names), self.folder / "episodes"
        self.cutter = EpisodeCutter(self.rows, self.config, problems, masks=bool(self.survey.flags))
        with ArrayWriter(scratch) as out:
            self.cutter.write(out)
        if not (self.cutter.has_finished_rows or self.options.keep_unfinished):
            raise DataError("data.reward_complete_after is longer than the logs, so no row's reward is complete yet.")
        self.episodes, self.warnings = open_arrays(scratch), list(self.cutter.warnings)
        self.codec, items = self._codec(problems)
        self.adjustment_encoder = fit_adjustments(self.rows, self._training_rows, self.config, self.roles)
        encoders = self.codec, self.adjustment_encoder
        self.writer = StoreWriter(
            self.rows, self.episodes, self.config, self.roles, *encoders, problems, self.options.keep_unfinished
        )
        with ArrayWriter(self.folder / cache.ARRAYS) as out:
            self.writer.write(out)
            if items is not None:
                out.append(items=items)
        self.digests = out.digests()
        return problems

    @property
    def _training_rows(self) -> np.ndarray:
        return self.episodes["training"] if len(self.episodes["training"]) else np.zeros(1, int)

    def _codec(self, problems: Problems) -> tuple[Codec, Matrix | None]:
        config, codec, mode = self.config, self.options.codec, self.options.new_labels
        if codec is None:
            if not len(self.episodes["training"]) and not problems:
                raise DataError(
                    f"No decision fell in the training split ({self.episodes['episode'][-1] + 1:,} episodes in all). "
                    "Hold out less in data.split: validation and test may be 0. For a few long streams, set its `by` "
                    "to time."
                )
            return fit_codec(self.rows, self._training_rows, self.survey, config, self.roles, self.warnings)
        if mode == "update":
            rules = encoding_rules(config, self.roles)
            sample = sampler(self.rows, self._training_rows, rules)
            codec = changed(codec, encoder=with_labels_of_logs(codec.encoder, sample, rules))
        return with_actions_of_logs(codec, self.options.items, self.survey, mode, self.warnings)

    @property
    def _bad_rows(self) -> np.ndarray:
        return np.unique(np.concatenate([*self.cutter.bad_rows, *self.writer.bad_rows]))

    def count_bad_rows(self) -> BadRows | None:
        """None where the actions are their own features."""
        if not (labels := self.codec.labels):
            return None
        arrays = open_arrays(self.folder / cache.ARRAYS)
        is_counted = (arrays["label"] >= 0) & (arrays["source"] >= 0)
        logged = np.bincount(arrays["label"][is_counted], minlength=len(labels))
        bad = np.bincount(
            arrays["label"][is_counted & np.isin(arrays["source"], self._bad_rows)], minlength=len(labels)
        )
        commonest = [at for at in np.argsort(-logged, kind="stable")[:_MOST_ACTIONS_COUNTED] if logged[at]]
        return BadRows(
            labels=[labels[at] for at in commonest], logged=logged[commonest].tolist(), bad=bad[commonest].tolist()
        )

    def without_bad_episodes(self, problems: Problems) -> tuple["_Attempt", int]:
        episode = self.episodes["episode"]
        bad = np.unique(episode[self._bad_rows])
        suspects, survey, dropped = np.concatenate(self.cutter.suspect_ids), ActionSurvey(self.config), [bad]

        def good_rows() -> Iterator[pa.RecordBatch]:
            for start, stop in self.rows.windows(self.config.memory_limit):
                gone = np.isin(episode[start:stop], bad) | np.isin(self.episodes["id"][start:stop], suspects)
                dropped.append(np.unique(episode[start:stop][gone]))
                yield survey.observe(self.rows.slice(start, stop).filter(~gone))

        folder = self.folder / "again"
        folder.mkdir()
        rows = SortedRows.write(good_rows(), folder / store.ROWS)
        if not len(rows):
            problems.raise_if_any("Every episode has a bad row, so dropping them leaves nothing.")
        again = _Attempt(self.config, self.logs, self.roles, rows, survey, self.options, folder)
        return again, len(np.unique(np.concatenate(dropped)))

    def _explored_rows(self) -> Where:
        """The logs are read again only if enough of their propensities are 1."""
        propensity, column = open_arrays(self.folder / cache.ARRAYS).get("propensity"), self.config.propensity
        if propensity is None or not isinstance(column, str) or self.roles.where:
            return {}
        share = np.mean(propensity[:: 1 + len(propensity) // 2**20] >= CERTAIN)
        hidden = [name for name in self.roles.hidden if name not in self.roles.adjustments]
        return explored_rows_in(self.logs, column, hidden) if LEAST_UNEXPLORED <= share < 1 else {}

    def describe(self, dropped: int, bad_rows: BadRows | None) -> Description:
        config = self.config
        if config.format == "reagent" and not (config.episode_end or config.inactive_after):
            self.warnings.append("Episodes that show no end are taken as truncated; set data.episode_end to confirm.")
        clusters = find_assignment_clusters(config, self.logs, self.roles)
        self.warnings += [clusters.warning] if clusters else []
        gap_type = self.rows.table.schema.field(config.time_gap).type if config.time_gap else None
        return Description(
            codec=self.codec,
            sources=[without_credentials(path) for path in config.path] if isinstance(config.path, list) else [],
            digests=self.digests,
            metrics=config.metrics,
            extras=config.extras,
            adjustment_encoder=self.adjustment_encoder,
            segments=self.roles.segments,
            tree_columns=self.roles.tree_columns,
            where=self.roles.where,
            explored=self._explored_rows(),
            history_sources=self.writer.history_sources,
            assignment_clusters=clusters,
            hidden_columns=self.roles.hidden,
            gap_source="data.time_gap" if config.time_gap else "data.order" if config.order else None,
            gaps_are_times=pa.types.is_duration(gap_type) if gap_type else order_is_time(self.rows, config),
            order_is_time=order_is_time(self.rows, config),
            has_half_life=config.half_life is not None,
            dropped_episodes=dropped,
            bad_rows=bad_rows,
            unfinished_rows=self.writer.unfinished_rows,
            warnings=self.roles.warnings + self.warnings,
        )
