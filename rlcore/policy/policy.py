"""A trained policy, over raw rows."""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from rlcore.batch import State
from rlcore.data import values
from rlcore.data.actions import LabelledActions
from rlcore.data.codec import Codec
from rlcore.data.problems import Problems
from rlcore.data.reading.logs import Logs
from rlcore.data.reading.parts import Types, as_table
from rlcore.data.transitions import compact, padded_state
from rlcore.errors import ConfigError, DataError, listing, suggestion
from rlcore.policy.chooser import Chooser
from rlcore.policy.unfamiliar import count_unknown, warn_of_lost_zeros, warn_of_unknown
from rlcore.settings import label_text


class Decision(NamedTuple):
    """One state's action, and the probability with which it was drawn: log it, to evaluate the next policy."""

    action: Any
    propensity: float


@dataclass(frozen=True)
class _Rows:
    """Some raw rows, encoded, with the way back from a column of the mask to an action as the logs spell it."""

    state: State
    allowed: Tensor
    spellings: pa.Array
    spelling_index: Tensor  # [B, A]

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


Answer = Callable[[_Rows], dict[str, pa.Array]]


class Policy:
    """Takes Arrow, pandas or polars tables, and answers with an Arrow table, row for row."""

    def __init__(self, codec: Codec, items: Tensor | None, chooser: Chooser) -> None:
        self._codec, self._items, self._chooser = codec, items, chooser.eval()

    @property
    def columns(self) -> list[str]:
        """The columns that it needs."""
        return [*self._codec.encoder.columns, *filter(None, [self._codec.allowed_column])]

    @cached_property
    def actions(self) -> list[Any]:
        """Every action, as the logs spell it; none where actions are their own features."""
        actions = self._codec.actions
        return actions.spelt.to_pylist() if isinstance(actions, LabelledActions) else []

    def predict(self, states: Any) -> pa.Table:
        """`action`, the best one, and lists over the allowed actions: `actions`, `q_values`, `probabilities`."""
        return self._answer_all(states, self._prediction)

    def sample(self, states: Any, seed: int | None = None) -> pa.Table:
        """An `action` drawn by the policy's probabilities, and its `propensity`."""
        generator = torch.Generator().manual_seed(random.SystemRandom().getrandbits(63) if seed is None else seed)

        def draw(rows: _Rows) -> dict[str, pa.Array]:
            probabilities = self._chooser(rows.state, rows.allowed).probabilities
            drawn = torch.multinomial(probabilities, 1, generator=generator)
            return {
                "action": rows.spell(drawn[:, 0]),
                "propensity": pa.array(probabilities.gather(1, drawn)[:, 0].numpy()),
            }

        return self._answer_all(states, draw)

    def distribution(self, states: Any) -> pa.Table:
        """For each of the allowed `actions`, the possible `returns` in rising order and their `probabilities`."""
        network = self._chooser.network

        def describe(rows: _Rows) -> dict[str, pa.Array]:
            if (found := network.head.distribution(network.outputs(rows.state))) is None:
                raise ConfigError("This policy learned only the mean return. Train c51 or qr_dqn for its distribution.")
            return {"actions": rows.actions, "returns": rows.listed(found[0]), "probabilities": rows.listed(found[1])}

        return self._answer_all(states, describe)

    def act(self, state: Mapping[str, Any], rng: random.Random | None = None) -> Decision:
        """`sample` for one state given as a dict, without the cost of a table."""
        self._require(self.columns, state)
        features, allowed = self._codec.encoder.encode_one(state), self._allowed_one(state)
        if features is None or allowed is None:
            row = as_table({name: [_plain(state[name])] for name in self.columns})
            return Decision(**self.sample(row, rng.getrandbits(63) if rng else None).to_pylist()[0])
        chooser, encoded = self._chooser, State(torch.from_numpy(np.array([features], np.float32)), self._items)
        with torch.inference_mode():
            if not chooser.temperature:
                q_values, choosable = (
                    chooser.network.values(encoded).numpy(),
                    chooser.choosable(encoded, allowed).numpy(),
                )
                return Decision(self.actions[np.where(choosable, q_values, -np.inf).argmax()], 1.0)
            probabilities = chooser(encoded, allowed).probabilities[0].tolist()
        (drawn,) = (rng or random).choices(range(len(probabilities)), probabilities)
        return Decision(self.actions[drawn], probabilities[drawn])

    @cached_property
    def _places(self) -> dict[str, int]:
        return {label: at for at, label in enumerate(self._codec.labels)}

    def _allowed_one(self, state: Mapping[str, Any]) -> Tensor | None:
        """The mask for a list of known labels; None for anything else."""
        codec = self._codec
        mask = np.full((1, len(codec.labels)), codec.allowed_column is None)
        if codec.allowed_column:
            listed = state[codec.allowed_column]
            if (
                not isinstance(codec.actions, LabelledActions)
                or codec.actions.flag_order
                or not isinstance(listed, list)
            ):
                return None
            places = [None if isinstance(each, bool) else self._places.get(label_text(each)) for each in listed]
            if not places or None in places:
                return None
            mask[0, places] = True  # type: ignore[index]
        return torch.from_numpy(mask)

    def _prediction(self, rows: _Rows) -> dict[str, pa.Array]:
        q_values, probabilities, best = self._chooser(rows.state, rows.allowed)
        lists = {
            "actions": rows.actions,
            "q_values": rows.listed(q_values),
            "probabilities": rows.listed(probabilities),
        }
        return {"action": rows.spell(best), **lists}

    def _answer_all(self, states: Any, answer: Answer) -> pa.Table:
        return pa.Table.from_batches(list(self._stream(Logs(as_table(states)), answer)))

    def _require(self, columns: Sequence[str], have: Any) -> None:
        if absent := [name for name in columns if name not in have]:
            raise DataError(
                f"The states have no column {listing(absent)}.{suggestion(absent[0], map(str, have))} "
                "If its values are unknown, add it with nulls."
            )

    def _types(self, logs: Logs, keep: Sequence[str]) -> Types:
        self._require([*self.columns, *keep], logs.names)
        text = self._codec.encoder.text_columns
        types = logs.types([*self.columns, *keep], [*text, *keep])
        if not any(part.types_are_guessed for part in logs.parts):  # in a text file the zeros are still there
            warn_of_lost_zeros(self._codec.encoder, types)
        return types | {name: pa.string() for name in text if not values.is_nested(types[name])}

    def _stream(self, logs: Logs, answer: Answer, keep: Sequence[str] = ()) -> Iterator[pa.RecordBatch]:
        """The answers, a batch at a time. After a bad row it only looks for more of them, and then raises."""
        types, problems = self._types(logs, keep), Problems(logs.file_names)
        unknown = np.zeros(len(self._codec.encoder.layout.vocabularies), np.int64)
        if not logs.rows:
            yield self._no_answers(types, answer, keep)
        for batch in logs.batches(types):
            most = len(self._codec.labels)
            if (
                self._codec.parametric
                and self._codec.allowed_column
                and pa.types.is_list(types[self._codec.allowed_column])
            ):
                most = int(values.entries(batch[self._codec.allowed_column])[0].max())
            step = self._chooser.rows_at_once(max(most, 1))
            for start in range(0, len(batch), step):
                raw = batch.slice(start, step)
                rows = self._encode(raw, problems)
                if rows and not problems:
                    unknown += count_unknown(self._codec.encoder, rows.state.features.numpy())
                    with torch.inference_mode():
                        answers = answer(rows)
                    yield pa.record_batch({name: raw[name] for name in keep} | answers)
        problems.raise_if_any()
        warn_of_unknown(self._codec.encoder, unknown, logs.rows)

    def _no_answers(self, types: Types, answer: Answer, keep: Sequence[str]) -> pa.RecordBatch:
        """No rows, in the schema that rows would have."""
        actions, first = self._codec.actions, torch.zeros(1, 1, dtype=torch.long)
        spellings = actions.spelt if isinstance(actions, LabelledActions) else pa.nulls(1)
        items = torch.zeros(1, actions.encoder.layout.width) if actions.encoder else None
        state = State(torch.zeros(1, self._codec.encoder.layout.width), items)
        width = 1 if actions.encoder else len(spellings)
        with torch.inference_mode():
            answers = answer(_Rows(state, torch.ones(1, width, dtype=torch.bool), spellings, first.expand(1, width)))
        return pa.record_batch({name: pa.nulls(1, types[name]) for name in keep} | answers).slice(0, 0)

    def _encode(self, raw: pa.RecordBatch, problems: Problems) -> _Rows | None:
        codec, actions, report = self._codec, self._codec.actions, problems.reporter(raw)
        features = torch.from_numpy(codec.encoder.encode(raw, report))
        offer = None
        if name := codec.allowed_column:
            offer = actions.offer(raw[name], name, report)
            report(offer.lengths == 0, name, "no allowed action", "list at least one action in each row.")
        if problems:
            return None
        if offer and codec.parametric:
            lengths = torch.from_numpy(offer.lengths)
            if isinstance(actions, LabelledActions):
                items, keys, spellings = self._items, torch.from_numpy(offer.keys), actions.spelt
            else:
                items, keys, spellings = torch.from_numpy(offer.features), None, values.entries(raw[name])[1]
            assert items is not None
            state, allowed = padded_state(features, lengths.cumsum(0) - lengths, lengths, items, keys)
            assert state.candidates is not None
            return _Rows(compact(state), allowed, spellings, state.candidates)
        assert isinstance(actions, LabelledActions)
        shape = (len(raw), len(actions.labels))
        allowed = torch.from_numpy(offer.mask(shape[1])) if offer else torch.ones(shape, dtype=torch.bool)
        return _Rows(State(features, self._items), allowed, actions.spelt, torch.arange(shape[1]).expand(shape))


def _plain(value: Any) -> Any:
    if isinstance(value, list) and value and all(isinstance(each, tuple) and len(each) == 2 for each in value):
        value = dict(value)  # as Arrow spells a map
    if isinstance(value, Mapping):
        return {label_text(key): _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [_plain(each) for each in value]
    return None if isinstance(value, float) and value != value else value
