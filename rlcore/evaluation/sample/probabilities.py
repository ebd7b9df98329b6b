"""A policy's probabilities in the logged states: from a trained network, a ranking, or a user's rule."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sparse
import torch
from torch import Tensor

from rlcore.batch import State
from rlcore.data import values
from rlcore.data.features.actions import ABSENT, Offer
from rlcore.data.features.fitting import ignore
from rlcore.data.hashing import hash_content
from rlcore.data.problems import FILE, ROW
from rlcore.data.reading.parts import as_table
from rlcore.data.reading.types import conform
from rlcore.data.sorting import SortedRows, is_sort_key
from rlcore.data.store import store as store_files
from rlcore.data.store.action_space import InlineCandidates, compact
from rlcore.data.store.store import Store
from rlcore.data.store.transitions import Transitions
from rlcore.errors import DataError, suggestion
from rlcore.evaluation.arrays import Floats, Indices, pieces
from rlcore.functional import action_probabilities
from rlcore.policy.chooser import Chooser

# A policy's probabilities, written pi: a row for each logged decision, and a column for each item of the store.
ActionProbabilities: TypeAlias = sparse.csr_array
Preferences = Callable[[Indices, Indices], Floats]  # [B, K], from places among the judged rows [B] and items [B, K]
Rule = Callable[[pa.Table], Any]
_VALUES_AT_ONCE = 2**19


def probabilities_of(pi: ActionProbabilities, rows: Indices, items: Indices) -> Floats:
    return np.asarray(pi[rows, items], np.float64).ravel()


def of_logged_actions(items: Indices, count: int) -> ActionProbabilities:
    return sparse.csr_array((np.ones(len(items)), items, np.arange(len(items) + 1)), (len(items), count))


def by_item(
    transitions: Transitions,
    rows: Indices,
    answer: Callable[[Indices, State, Tensor], Tensor],
    at_once: int | None = None,
) -> ActionProbabilities:
    """`answer(places among the rows, state, allowed)` gives probabilities [B, K]. Identical candidates' add up."""
    actions, parts = transitions.store.actions, []
    for piece in pieces(np.arange(len(rows)), at_once or 1 + _VALUES_AT_ONCE // max(actions.most_offered(rows), 64)):
        state, allowed = transitions.states(torch.from_numpy(rows[piece]))
        with torch.no_grad():
            probabilities = answer(piece, state, allowed).cpu().numpy()
        row, place = np.nonzero(probabilities)
        items = actions.first_alike(items_of(state, allowed)[row, place])
        where = (row.astype(np.int32), items.astype(np.int32))
        parts.append(sparse.csr_array((probabilities[row, place], where), (len(piece), actions.count)))
    return sparse.vstack(parts, "csr")


def items_of(state: State, allowed: Tensor) -> Indices:
    """[B, K]"""
    if state.candidates is None:
        return np.broadcast_to(np.arange(allowed.shape[1]), allowed.shape)
    return state.candidates.cpu().numpy()


def greedy(transitions: Transitions, rows: Indices, preferences: Preferences) -> ActionProbabilities:
    def answer(places: Indices, state: State, allowed: Tensor) -> Tensor:
        liking = torch.from_numpy(preferences(places, items_of(state, allowed))).nan_to_num()
        return action_probabilities(liking, allowed.cpu(), temperature=0)

    return by_item(transitions, rows, answer)


def network_probabilities(
    chooser: Chooser, transitions: Transitions, rows: Indices, known_items: int | None = None
) -> ActionProbabilities:
    """The logs may have actions that came after the policy. It chooses among the first `known_items`."""
    device = next(chooser.parameters()).device

    def answer(places: Indices, state: State, allowed: Tensor) -> Tensor:
        state, allowed = first_items(state, allowed, known_items)
        if not allowed.any(1).all():
            raise DataError("Some rows allow only actions that the policy does not know.")
        labels = None if state.candidates is None else state.candidates.to(device)
        return chooser(compact(state).to(device), allowed.to(device), labels).probabilities

    return by_item(transitions, rows, answer, chooser.rows_at_once(transitions.store.actions.most_offered(rows)))


def first_items(state: State, allowed: Tensor, count: int | None) -> tuple[State, Tensor]:
    """As a network that knows only the first `count` items takes them. A later candidate is no longer allowed."""
    if count is None:
        return state, allowed
    if state.candidates is None:
        return State(state.features, None if state.items is None else state.items[:count]), allowed[:, :count]
    return replace(state, candidates=state.candidates.clamp(max=count - 1)), allowed & (state.candidates < count)


def one_action(transitions: Transitions, rows: Indices, item: int) -> ActionProbabilities:
    """Wherever it is allowed, and elsewhere the first action that is."""
    return greedy(transitions, rows, lambda _, items: (items == item).astype(float))


def rule_probabilities(rule: Rule, store: Store, rows: Indices) -> ActionProbabilities:
    """The rule sees the logged rows without the action and all that followed it."""
    logs, hidden = SortedRows(store.folder / store_files.ROWS), {*store.description.hidden_columns, FILE, ROW}
    shown = logs.take(
        store.source[rows],
        [name for name in logs.table.column_names if name not in hidden and not is_sort_key(name)],
    )
    lengths, actions, shares = _read_answer(as_table(rule(shown)), len(rows))
    owner = values.owners(lengths)
    if not isinstance(store.actions, InlineCandidates):
        items = store.codec.actions.keys_of(actions, "", ignore)
    else:
        offered, flat = values.entries(values.whole(shown[store.codec.allowed_column]))
        places = _places(Offer(offered, hash_content(flat).view(np.int64)), owner, hash_content(actions).view(np.int64))
        items = np.where(places == ABSENT, ABSENT, store.actions.items_at(rows[owner], places))
    used = shares > 0
    if (wrong := used & ~store.actions.allows(rows[owner], items)).any():
        at = int(wrong.argmax())
        hint = suggestion(str(actions[at]), store.codec.labels[:1000]) if items[at] == ABSENT else ""
        raise DataError(
            f"The policy chose an action that is unknown or not allowed in {len(np.unique(owner[wrong])):,} "
            "rows, first "
            f"{actions[at].as_py()!r} in row {owner[at]} of the table that it was given.{hint}"
        )
    return sparse.csr_array((shares[used], (owner[used], items[used])), (len(rows), store.actions.count))


def _read_answer(answer: pa.Table, rows: int) -> tuple[Indices, pa.Array, Floats]:
    if len(answer) != rows:
        raise DataError(f"The policy was given {rows:,} rows and answered with {len(answer):,}.")
    names = set(answer.column_names)
    if not {"actions", "probabilities"} <= names:
        if "action" not in names:
            raise DataError(
                f"The policy must answer with 'action', or 'actions' and 'probabilities', not {sorted(names)}."
            )
        return np.ones(rows, np.int64), conform(values.whole(answer["action"])), np.ones(rows)
    columns = [conform(values.whole(answer[name])) for name in ("actions", "probabilities")]
    if not all(pa.types.is_list(column.type) for column in columns):
        raise DataError("The policy's 'actions' and 'probabilities' must hold a list in each row.")
    (lengths, actions), (other_lengths, shares) = map(values.entries, columns)
    if (lengths != other_lengths).any():
        raise DataError("The policy's 'actions' and 'probabilities' must be lists of the same length in each row.")
    numbers = values.as_numbers(shares).astype(np.float64)
    totals = np.bincount(values.owners(lengths), np.where(numbers >= 0, numbers, np.nan), rows)
    if (wrong := ~(np.abs(totals - 1) < 1e-3)).any():
        raise DataError(
            f"The policy's probabilities must be at least 0 and add up to 1; in row {wrong.argmax()} they do not."
        )
    return lengths, actions, numbers / np.repeat(totals, lengths)


def _places(offer: Offer, owner: Indices, keys: Indices) -> Indices:
    """Where each key first stands in the offer of the row that owns it."""
    offered = pa.array(offer.keys * 1_000_003 + values.owners(offer.lengths))
    found = pc.index_in(pa.array(keys * 1_000_003 + owner), offered).fill_null(ABSENT).to_numpy()
    return np.where(found == ABSENT, ABSENT, values.positions(offer.lengths)[found])
