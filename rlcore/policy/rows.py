"""Raw rows as a policy's inputs, a batch at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from rlcore.batch import State
from rlcore.data import values
from rlcore.data.config import columns_in
from rlcore.data.features.actions import LabelledActions, Offer
from rlcore.data.problems import ROW, Problems
from rlcore.data.reading.logs import Logs
from rlcore.data.reading.parts import TypedPart, Types
from rlcore.data.reading.types import conform
from rlcore.data.store.action_space import compact, padded_state
from rlcore.data.store.store import chunks
from rlcore.errors import ConfigError, DataError, listing, suggestion
from rlcore.policy.chooser import Choice, Chooser
from rlcore.policy.history import TableHistory
from rlcore.policy.model import PolicyModel
from rlcore.policy.unfamiliar import count_unknown, warn_of_lost_zeros, warn_of_unknown


@dataclass(frozen=True)
class Rows:
    """Some raw rows, encoded, with the way back from a column of the mask to an action as the logs spell it."""

    state: State
    allowed: Tensor
    spellings: pa.Array
    spelling_index: Tensor  # [B, A]
    keys: Tensor  # [B, A], equal for identical candidates; for labels, their places

    def choice(self, chooser: Chooser) -> Choice:
        return chooser(self.state, self.allowed, self.keys)

    def spell(self, action: Tensor) -> pa.Array:
        return self.spellings.take(self.spelling_index.gather(1, action[:, None]).squeeze(1).numpy())

    def lists(self, flat: pa.Array) -> pa.Array:
        return values.lists(self.allowed.sum(1).numpy(), flat)

    def listed(self, by_action: Tensor) -> pa.Array:
        """[B, A] or [B, A, N] as lists over each row's allowed actions."""
        kept = by_action[self.allowed].numpy()
        flat = pa.array(kept.ravel())
        return self.lists(flat if kept.ndim == 1 else values.lists(np.full(len(kept), kept.shape[1]), flat))

    @property
    def actions(self) -> pa.Array:
        return self.lists(self.spellings.take(self.spelling_index[self.allowed].numpy()))


Answer = Callable[[Rows], dict[str, pa.Array]]
MaskColumns = str | dict[str, str]  # a column of lists, or boolean columns by action


def require_columns(columns: Sequence[str], have: Any) -> None:
    if absent := [name for name in columns if name not in have]:
        raise DataError(
            f"The states have no column {listing(absent)}.{suggestion(absent[0], map(str, have))} "
            "If its values are unknown, add it with nulls."
        )


def answers(
    model: PolicyModel, logs: Logs, answer: Answer, keep: Sequence[str] = (), allowed: str | None = None
) -> Iterator[pa.RecordBatch]:
    """The answers, a batch at a time. After a bad row it only looks for more of them, and then raises."""
    codec, problems = model.codec, Problems(logs.file_names)
    logs.spell_as([*codec.columns, *columns_in(allowed), *keep])
    masks = _mask_columns(model, logs, allowed)
    inputs = [*codec.row_encoder.columns, *(name for mask in masks for name in columns_in(mask))]
    types = _types(model, logs, inputs, keep)
    kept = {name: _type_as_stored(logs, name, types[name], name in inputs) for name in keep}
    unknown = np.zeros(len(codec.row_encoder.layout.vocabularies), np.int64)
    history = TableHistory(codec, logs, problems) if codec.history and logs.rows else None
    done = 0
    if not logs.rows:
        yield _no_answers(model, kept, answer)
    for stored in logs.batches(types | kept) if types else _bare_rows(logs.rows):
        batch = stored
        for name in kept.keys() & inputs:
            batch = batch.set_column(batch.schema.get_field_index(name), name, conform(stored[name], types[name]))
        most = len(codec.labels)
        if codec.parametric and masks and isinstance(masks[0], str) and pa.types.is_list(types[masks[0]]):
            most = int(values.entries(batch[masks[0]])[0].max())
        step = model.chooser.rows_at_once(max(most, 1))
        for start in range(0, len(batch), step):
            raw = batch.slice(start, step)
            features = codec.row_encoder.encode(raw, problems.reporter(raw))
            unknown += count_unknown(codec.row_encoder, features)
            features = history.joined(features, done) if history else features
            done += len(raw)
            if rows := _with_actions(model, torch.from_numpy(features), raw, masks, problems):
                with torch.inference_mode():
                    found = answer(rows)
                yield pa.record_batch({name: stored[name].slice(start, step) for name in kept} | found)
    problems.raise_if_any()
    warn_of_unknown(codec.row_encoder, unknown, logs.rows)


def _bare_rows(count: int) -> Iterator[pa.RecordBatch]:
    """For a policy that needs no column."""
    return (pa.record_batch({ROW: np.arange(part.start, part.stop)}) for part in chunks(count))


def _mask_columns(model: PolicyModel, logs: Logs, allowed: str | None) -> list[MaskColumns]:
    """The one that lists each row's actions, and any that narrows them. `allowed` may stand in for the logs' own."""
    own = model.codec.allowed_column
    if allowed is None:
        return [own] if own else []
    if not isinstance(allowed, str):
        raise ConfigError(
            f"allowed names a column that lists each row's actions; it is not a {type(allowed).__name__}."
        )
    if allowed not in logs.names:
        raise DataError(f"The states have no column {allowed!r} of allowed actions.{suggestion(allowed, logs.names)}")
    has_own = any(name in logs.names for name in columns_in(own))
    return [own, allowed] if own and own != allowed and has_own else [allowed]


def _types(model: PolicyModel, logs: Logs, columns: Sequence[str], keep: Sequence[str]) -> Types:
    require_columns([*columns, *keep], logs.names)
    text = model.codec.row_encoder.text_columns
    types = logs.types([*columns, *keep], [*text, *keep])
    if not any(part.types_are_guessed for part in logs.parts):  # in a text file the zeros are still there
        warn_of_lost_zeros(model.codec.row_encoder, types)
    return types | {name: pa.string() for name in text if not values.is_nested(types[name])}


def _type_as_stored(logs: Logs, name: str, plain: pa.DataType, is_input: bool) -> pa.DataType:
    """So that a kept column joins back. A text file's dates stay as they are written."""
    stored = {
        part.schema.field(name).type if isinstance(part, TypedPart) and name in part.names else None
        for part in logs.parts
    }
    if stored == {None} and pa.types.is_temporal(plain) and not is_input:
        return pa.string()
    return (stored.pop() or plain) if len(stored) == 1 else plain


def _no_answers(model: PolicyModel, kept: Types, answer: Answer) -> pa.RecordBatch:
    """No rows, in the schema that rows would have."""
    actions = model.codec.actions
    spellings = actions.spelt if isinstance(actions, LabelledActions) else pa.nulls(1)
    items = torch.zeros(1, actions.encoder.layout.width).float() if actions.encoder else None
    state = State(torch.zeros(1, model.codec.encoder.layout.width).float(), items)
    shape = (1, 1 if actions.encoder else len(spellings))
    with torch.inference_mode():
        places = torch.zeros(shape, dtype=torch.long)
        found = answer(Rows(state, torch.ones(shape, dtype=torch.bool), spellings, places, places))
    return pa.record_batch({name: pa.nulls(1, kind) for name, kind in kept.items()} | found).slice(0, 0)


def _with_actions(
    model: PolicyModel, features: Tensor, raw: pa.RecordBatch, masks: Sequence[MaskColumns], problems: Problems
) -> Rows | None:
    report = problems.reporter(raw)
    offers = [model.codec.offer(raw, mask, report) for mask in masks]
    if problems:
        return None
    rows = _offering(model, features, offers[0], raw, masks[0]) if offers else _offering_all(model, features)
    if len(offers) == 2:
        rows = replace(rows, allowed=rows.allowed & torch.from_numpy(offers[1].holds(rows.keys.numpy())))
        fault = f"no action that {listing(columns_in(masks[0]))} allows too"
        report(~rows.allowed.any(1).numpy(), str(masks[1]), fault, "leave each row at least one.")
    return None if problems else rows


def _offering_all(model: PolicyModel, features: Tensor) -> Rows:
    assert isinstance(model.codec.actions, LabelledActions)
    shape = (len(features), len(model.codec.labels))
    everything, places = torch.ones(shape, dtype=torch.bool), torch.arange(shape[1]).expand(shape)
    return Rows(State(features, model.items), everything, model.codec.actions.spelt, places, places)


def _offering(model: PolicyModel, features: Tensor, offer: Offer, raw: pa.RecordBatch, mask: MaskColumns) -> Rows:
    actions = model.codec.actions
    if not model.codec.parametric:
        return replace(_offering_all(model, features), allowed=torch.from_numpy(offer.mask(len(model.codec.labels))))
    if isinstance(actions, LabelledActions):
        items, keys, spellings = model.items, torch.from_numpy(offer.keys), actions.spelt
    else:
        items, keys, spellings = torch.from_numpy(offer.features), None, values.entries(raw[mask])[1]
    assert items is not None
    lengths = torch.from_numpy(offer.lengths)
    state, allowed = padded_state(features, lengths.cumsum(0) - lengths, lengths, items, keys)
    assert state.candidates is not None
    identities = torch.from_numpy(offer.keys)[state.candidates] if keys is None else state.candidates
    return Rows(compact(state), allowed, spellings, state.candidates, identities)
