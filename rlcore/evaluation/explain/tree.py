"""A shallow decision tree that imitates a policy, in the logs' own columns and units."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlcore.data import values
from rlcore.data.config import Encoding
from rlcore.data.features.encoder import Encoder
from rlcore.data.features.fitting import ignore
from rlcore.data.features.kinds import Matrix
from rlcore.data.store.transitions import Transitions
from rlcore.evaluation.arrays import Floats, Indices, Mask, pieces
from rlcore.evaluation.explain.questions import Column, Question, columns_of
from rlcore.evaluation.sample.probabilities import ActionProbabilities, greedy

_DEPTH = 3
_SMALLEST_LEAF = 0.02  # of the rows
_LEAST_GAIN = 0.003  # in Gini impurity: a question that gains less is not worth reading
_FEWEST_ROWS, _MOST_ROWS, _MOST_VALUES = 500, 10_000, 500_000
_MOST_CLASSES, _MOST_LISTED = 20, 3
_PRIOR_ROWS = 5  # against an action that was always chosen, in the few rows that offered it


@dataclass(frozen=True)
class Leaf:
    """It takes the first of its `items` that is allowed, and failing those, the policy's commonest choice that is."""

    items: tuple[int, ...]
    share: float  # of the rows


@dataclass(frozen=True)
class Fork:
    question: Question
    yes: "Leaf | Fork"
    no: "Leaf | Fork"


class Tree:
    """It is fitted to a policy's likeliest choices in the training split's states, and sees no outcome.

    Args:
        policy: Its probabilities in some rows of the store.
    """

    def __init__(self, transitions: Transitions, policy: Callable[[Indices], ActionProbabilities]) -> None:
        self._transitions, self._store = transitions, transitions.store
        store = self._store
        count = np.clip(_MOST_VALUES / max(store.state.shape[1], store.actions.mean_width), _FEWEST_ROWS, _MOST_ROWS)
        rows = np.sort(np.random.default_rng(0).choice(store.train, min(int(count), len(store.train)), replace=False))
        choices = np.asarray(policy(rows).argmax(1)).ravel()
        weight = np.ones(len(rows)) if store.weight is None else store.weight[rows].astype(np.float64)
        self._popularity = np.bincount(choices, weight, store.actions.count) / weight.sum()
        self._encoder = store.codec.encoder
        if columns := store.description.tree_columns:
            table = store.logged_values(rows, columns)
            self._encoder = Encoder.fit(columns, lambda name: values.whole(table[name]), {}, Encoding())
        self.root = self._grown(rows, choices, weight / weight.sum())

    def _inputs(self, rows: Indices) -> Matrix:
        """The encoded columns that it may ask about."""
        if not (columns := self._store.description.tree_columns):
            return self._store.state[rows]
        distinct, places = np.unique(rows, return_inverse=True)
        table = self._store.logged_values(distinct, columns)
        return self._encoder.encode({name: values.whole(table[name]) for name in columns}, ignore)[places]

    def _grown(self, rows: Indices, choices: Indices, weight: Floats) -> Leaf | Fork:
        states = self._inputs(rows)
        columns = _varying(columns_of(self._encoder, states), states)
        if not columns or not np.ptp(choices):
            return self._leaf(rows, choices, weight)
        from sklearn.tree import DecisionTreeClassifier  # slow to import

        is_common = np.isin(choices, np.argsort(-self._popularity, kind="stable")[:_MOST_CLASSES])
        classifier = DecisionTreeClassifier(
            max_depth=_DEPTH, min_weight_fraction_leaf=_SMALLEST_LEAF, ccp_alpha=_LEAST_GAIN, random_state=0
        )
        inputs = np.column_stack([column.read(states) for column in columns])
        fitted = classifier.fit(inputs, np.where(is_common, choices, -1), weight).tree_

        def node(at: int, here: Mask) -> Leaf | Fork:
            if fitted.children_left[at] < 0:
                return self._leaf(rows[here], choices[here], weight[here])
            column = columns[fitted.feature[at]]
            question = column.question(states[here], fitted.threshold[at], bool(fitted.missing_go_to_left[at]))
            is_left = question.answers(states)
            if is_left[here].all() or not is_left[here].any():
                return self._leaf(rows[here], choices[here], weight[here])
            yes, no = node(fitted.children_left[at], here & is_left), node(fitted.children_right[at], here & ~is_left)
            if isinstance(yes, Leaf) and isinstance(no, Leaf) and yes.items == no.items:
                return Leaf(yes.items, yes.share + no.share)
            return Fork(question, yes, no)

        return node(0, np.ones(len(rows), bool))

    def _leaf(self, rows: Indices, choices: Indices, weight: Floats) -> Leaf:
        """The action that is chosen most where it is allowed; then the same among the rows that do not allow it."""
        actions, share = self._store.actions, float(weight.sum())
        items: list[int] = []
        while len(rows) and len(items) < _MOST_LISTED:
            chosen = np.bincount(choices, weight, actions.count)
            items.append(int((chosen / (actions.offer_counts(rows) + _PRIOR_ROWS)).argmax()))
            left = ~actions.allows(rows, np.full(len(rows), items[-1]))
            rows, choices, weight = rows[left], choices[left], weight[left]
        return Leaf(tuple(items), share)

    def probabilities(self, rows: Indices) -> ActionProbabilities:
        """Of its own choices, in these rows of the store."""

        def preferences(places: Indices, items: Indices) -> Floats:
            liking = self._popularity[items]
            for piece in pieces(np.arange(len(places)), 1 + _MOST_VALUES // self._encoder.layout.width):
                for leaf, here in _leaves(self.root, self._inputs(rows[places[piece]]), np.arange(len(piece))):
                    for rank, item in enumerate(reversed(leaf.items), 2):
                        liking[piece[here]] += rank * (items[piece[here]] == item)
            return liking

        return greedy(self._transitions, rows, preferences)

    def to_dict(self, node: Leaf | Fork | None = None) -> dict[str, Any]:
        """A leaf has `actions` and a `share`. A fork has two `branches`, each a node with its condition in `when`."""
        node = node or self.root
        if isinstance(node, Leaf):
            return {"actions": [self._store.codec.labels[item] for item in node.items], "share": node.share}
        sides = ((node.question.yes, node.yes), (node.question.no, node.no))
        return {"branches": [{"when": text} | self.to_dict(child) for text, child in sides]}


def _varying(columns: Iterator[Column], states: np.ndarray) -> list[Column]:
    def varies(inputs: np.ndarray) -> bool:
        return not np.array_equal(inputs[1:], inputs[:-1], equal_nan=True)

    return [column for column in columns if varies(column.read(states))]


def _leaves(node: Leaf | Fork, states: np.ndarray, here: Indices) -> Iterator[tuple[Leaf, Indices]]:
    """Each, with those of the states `here` that reach it."""
    if isinstance(node, Leaf):
        yield node, here
        return
    answers = node.question.answers(states)[here]
    yield from _leaves(node.yes, states, here[answers])
    yield from _leaves(node.no, states, here[~answers])
