"""A trained policy, over raw rows."""

import copy
import logging
import random
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from rlcore.batch import State
from rlcore.data import values
from rlcore.data.config import columns_in
from rlcore.data.features.actions import LabelledActions
from rlcore.data.reading.logs import Logs
from rlcore.data.reading.parts import as_table
from rlcore.errors import ConfigError, DataError, option
from rlcore.networks.ensemble.folding import folded
from rlcore.policy.answering import prediction, ranking, sampling
from rlcore.policy.chooser import Chooser
from rlcore.policy.history import lagged_values
from rlcore.policy.model import PolicyModel
from rlcore.policy.row_values import as_plain, as_row
from rlcore.policy.rows import Answer, Rows, answers, require_columns
from rlcore.settings import label_text

logger = logging.getLogger(__name__)
_ALLOWED = "allowed (argument)"  # the column in which `act` hands on its list
_consulted: ContextVar[list[PolicyModel] | None] = ContextVar("consulted", default=None)


class Decision(NamedTuple):
    """One state's action. Log its propensity, to evaluate the next policy.

    Attributes:
        action: As the logs spell it.
        propensity: The probability with which it was drawn.
    """

    action: Any
    propensity: float


class Policy:
    """Chooses actions for raw rows. It comes from `run.policy`, `load_policy` or `Experiment.policy`.

    `states` is an Arrow, pandas or polars table, and is answered row for row. `allowed` names a column of it that
    lists each row's actions; it narrows the choice, whether or not the logs had such a column. With `as_frame`, the
    answer is the same kind of frame as `states`, with its index; otherwise it is an Arrow table. With
    `data.history`, a row's earlier ones are found in the same table.

    Example:
        >>> frame["offer"] = policy.predict(frame, as_frame=True)["action"]  # doctest: +SKIP
    """

    def __init__(self, model: PolicyModel) -> None:
        model.chooser.eval()
        self._model = model

    def __repr__(self) -> str:
        chooser = self._model.chooser
        parts = [f"{len(self.actions):,} actions" if self.actions else "inline actions"]
        parts += [f"{len(self._model.codec.row_encoder.columns):,} features", type(chooser.network).__name__]
        parts += [f"history={history.steps}"] if (history := self._model.codec.history) else []
        parts += [f"{name}={value}" for name, value in chooser.config if value]
        return f"Policy({', '.join(parts)})"

    @property
    def columns(self) -> list[str]:
        """The columns that it needs."""
        return list(self._model.codec.columns)

    @property
    def actions(self) -> list[Any]:
        """Every action, as the logs spell it; none where actions are their own features."""
        actions = self._model.codec.actions
        return actions.spelt.to_pylist() if isinstance(actions, LabelledActions) else []

    def predict(self, states: Any, *, allowed: str | None = None, as_frame: bool = False) -> Any:
        """`action`, the best one, and lists over the allowed actions: `actions`, `q_values`, `probabilities`."""
        return self._answer(states, prediction(self._model), allowed, as_frame)

    def top(self, states: Any, k: int, *, allowed: str | None = None, as_frame: bool = False) -> Any:
        """`actions` lists each row's `k` best, best first, with their `q_values`. A row that allows fewer lists fewer.

        The order is the one by which `predict` chooses, so it minds any prices or risk. Nothing is explored.
        """
        return self._answer(states, ranking(self._model, k), allowed, as_frame)

    def q_values(self, states: Any, *, allowed: str | None = None) -> np.ndarray:
        """`[rows, actions]`, in the order of `actions`; minus infinity where an action is not allowed.

        Where actions are their own features, the columns are each row's candidates, padded to the longest list.
        """
        return self._matrix(states, "q_values", -np.inf, allowed)

    def probabilities(self, states: Any, *, allowed: str | None = None) -> np.ndarray:
        """`[rows, actions]`, laid out as `q_values` is. Each row adds up to 1."""
        return self._matrix(states, "probabilities", 0, allowed)

    def sample(
        self, states: Any, seed: int | None = None, *, allowed: str | None = None, as_frame: bool = False
    ) -> Any:
        """An `action` drawn by the policy's probabilities, and its `propensity`. The same `seed` draws the same.

        Identical candidates in a row are one action, whose propensity is the sum of theirs.
        """
        return self._answer(states, sampling(self._model, seed), allowed, as_frame)

    def distribution(self, states: Any, *, allowed: str | None = None, as_frame: bool = False) -> Any:
        """For each of the allowed `actions`, the possible `returns` in rising order and their `probabilities`."""
        network = self._model.chooser.network
        if self._model.chooser.known_actions:
            raise ConfigError("Nothing is known of a new action's returns. Ask the policy from before with_actions.")

        def describe(rows: Rows) -> dict[str, pa.Array]:
            found = network.head.distribution(network.outputs(rows.state))
            if found is None:
                raise ConfigError(
                    "This policy learned only the mean return. Train iqn, c51 or qr_dqn for its distribution."
                )
            return {"actions": rows.actions, "returns": rows.listed(found[0]), "probabilities": rows.listed(found[1])}

        return self._answer(states, describe, allowed, as_frame)

    def act(
        self,
        state: Mapping[str, Any],
        rng: random.Random | np.random.Generator | None = None,
        *,
        allowed: Collection[Any] | None = None,
        history: Iterable[Mapping[str, Any]] | None = None,
    ) -> Decision:
        """`sample` for one state, without the cost of a table.

        Args:
            state: Its values by column, as a dict, a named tuple or a pandas Series.
            rng: The source of the draw, where the policy is not greedy.
            allowed: The actions to choose among.
            history: With `data.history`, the episode's earlier rows, oldest first; `[]` at its start.
        """
        model, state = self._model, as_row(state, "The state")
        _note_consulted(model)
        if model.codec.history:
            earlier = lagged_values(model.codec.history, self._no_history if history is None else history)
            return self._flat.act(dict(state) | earlier, rng, allowed=allowed)
        if isinstance(rng, np.random.Generator | np.random.RandomState):
            rng = random.Random(rng.random())
        if isinstance(allowed, str):
            raise ConfigError(f"For one state, allowed is the list of actions itself, such as [{allowed!r}].")
        own = model.codec.allowed_column
        if allowed is not None and not any(name in state for name in columns_in(own)):
            own = None
        columns = [*model.codec.encoder.columns, *columns_in(own)]
        require_columns(columns, state)
        state = {name: as_plain(state[name], name in self._columns_with_fields) for name in columns}
        masks = [] if own is None else [state[own] if isinstance(own, str) else self._eligible(state, own)]
        masks += [] if allowed is None else [as_plain(allowed, _ALLOWED in self._columns_with_fields)]
        features, mask = model.codec.encoder.encode_one(state), self._mask_of(masks)
        if features is None or mask is None:
            row = {name: [state[name]] for name in columns}
            row[_ALLOWED] = [None] if allowed is None else masks[-1:]
            seed = rng.getrandbits(63) if rng else None
            return Decision(**self.sample(row, seed, allowed=None if allowed is None else _ALLOWED).to_pylist()[0])
        with torch.inference_mode():
            choice = self._folded_chooser(State(torch.from_numpy(np.array([features], np.float32)), model.items), mask)
        if model.chooser.is_greedy:
            return self._decision(int(choice.best), 1.0)
        probabilities = choice.probabilities[0].tolist()
        (drawn,) = (rng or random).choices(range(len(probabilities)), probabilities)
        return self._decision(drawn, probabilities[drawn])

    def with_risk(self, risk: float | None) -> "Policy":
        """A policy that chooses by the mean of the worst share `risk` of the returns (CVaR); None for the mean.

        It needs a distributional trainer, and no retraining. Its Q-values stay means.
        """
        return Policy(configured(self._model, risk=risk))

    def with_epsilon(self, epsilon: float) -> "Policy":
        """A policy that makes the share `epsilon` of its choices uniformly, among the actions that it may take.

        `sample` and `act` draw them, and give their propensities; `predict`'s `action` stays the best one.
        """
        return Policy(configured(self._model, epsilon=epsilon))

    def with_actions(self, actions: Iterable[Any]) -> "Policy":
        """A policy that also explores these new `actions`, within its `epsilon`, and reports true propensities.

        They follow the others in `actions`, and their Q-values are minus infinity. Where the states list their allowed
        actions, a new one is explored only in the rows that list it.
        """
        model = self._model.exploring(_new_labels(self._model, actions))
        if not model.chooser.config.epsilon:
            logger.warning("This policy's epsilon is 0, so it will not try the new actions. Call with_epsilon too.")
        if model.chooser.config.budget:
            logger.warning("This policy's budgets were calibrated without the new actions, so it may now exceed them.")
        return Policy(model)

    def _decision(self, place: int, propensity: float) -> Decision:
        return Decision(copy.copy(self._spellings[place]), propensity)  # an action in parts is a dict

    @cached_property
    def _folded_chooser(self) -> Chooser:
        own, items = self._model.chooser, self._model.items
        return own.replacing(network=folded(own.network, None if items is None else items[: own.known_actions]))

    @cached_property
    def _spellings(self) -> list[Any]:
        return self.actions

    @cached_property
    def _columns_with_fields(self) -> set[str]:
        """Those that hold structs or maps, or lists of actions that are."""
        codec = self._model.codec
        found = {feature.path[0] for feature in codec.encoder.features if len(feature.path) > 1}
        if isinstance(codec.actions, LabelledActions):
            has_fields = pa.types.is_struct(codec.actions.spelt.type)
        else:
            has_fields = any(len(feature.path) > 1 for feature in codec.actions.encoder.features)
        return found | {_ALLOWED, *columns_in(codec.allowed_column)} if has_fields else found

    @cached_property
    def _flat(self) -> "Policy":
        return Policy(replace(self._model, codec=self._model.codec.flat))

    @cached_property
    def _no_history(self) -> list[Mapping[str, Any]]:
        """Cached, so that it warns once."""
        logger.warning("This policy sees earlier rows, and act was given none. At an episode's start, pass history=[].")
        return []

    @cached_property
    def _places(self) -> dict[str, int]:
        return {label: at for at, label in enumerate(self._model.codec.labels)}

    def _eligible(self, state: Mapping[str, Any], columns: dict[str, str]) -> list[str] | None:
        """The labels that boolean columns allow; None for flags that need a table's checks."""
        if not all(isinstance(state[name], int | np.bool_) and state[name] in (0, 1) for name in columns.values()):
            return None
        return [label for label in self._places if label not in columns or state[columns[label]]]

    def _mask_of(self, lists: list[Any]) -> Tensor | None:
        """[1, A], of the labels that are in each of the lists; None for anything that needs a table's checks."""
        actions = self._model.codec.actions
        if not isinstance(actions, LabelledActions):
            return None
        mask = np.ones(len(actions.labels), bool)
        for listed in lists:
            if actions.flag_order or not isinstance(listed, list):
                return None
            places = [-1 if isinstance(action, bool) else self._places.get(label_text(action), -1) for action in listed]
            if not places or -1 in places or len(set(places)) < len(places):
                return None
            mask &= np.bincount(places, minlength=len(mask)) > 0
        return torch.from_numpy(mask[None]) if mask.any() else None

    def _answer(self, states: Any, answer: Answer, allowed: str | None, as_frame: bool) -> Any:
        _note_consulted(self._model)
        if getattr(states, "ndim", None) == 1:
            raise DataError(f"The states must be a table, not a {type(states).__name__}. For one state, call act.")
        table = pa.Table.from_batches(list(answers(self._model, Logs(as_table(states)), answer, allowed=allowed)))
        library = type(states).__module__.partition(".")[0] if as_frame else None
        if library == "polars":
            return type(states.collect() if hasattr(states, "collect") else states)(table)
        return table.to_pandas().set_axis(states.index) if hasattr(states, "iloc") and as_frame else table

    def _matrix(self, states: Any, field: str, fill: float, allowed: str | None) -> np.ndarray:
        def entries(rows: Rows) -> dict[str, pa.Array]:
            found = getattr(rows.choice(self._model.chooser), field)
            columns = rows.spelling_index if self._spellings else torch.arange(found.shape[1]).expand_as(found)
            return {"columns": rows.listed(columns), "values": rows.listed(found)}

        table = self._answer(states, entries, allowed, as_frame=False)
        lengths, columns = values.entries(values.whole(table["columns"]))
        matrix = np.full((len(table), len(self._spellings) or columns.to_numpy().max(initial=-1) + 1), fill, np.float32)
        matrix[values.owners(lengths), columns.to_numpy()] = values.whole(table["values"]).flatten().to_numpy()
        return matrix


def model_of(policy: Policy) -> PolicyModel:
    if not isinstance(policy, Policy):
        raise ConfigError(f"Expected a Policy, such as run.policy, not a {type(policy).__name__}.")
    return policy._model


def configured(model: PolicyModel, **settings: Any) -> PolicyModel:
    """With other values for these keys of the `policy` section."""
    chooser = model.chooser.configured(**settings)
    if chooser.prices and chooser.config != model.chooser.config:
        logger.warning(
            "This policy's caps and budgets were calibrated with another %s, so it may now exceed them. To keep to "
            "them, set that in the config's policy section and train with %s, which only calibrates again.",
            " and ".join(settings),
            option("resume"),
        )
    return replace(model, chooser=chooser)


def _new_labels(model: PolicyModel, actions: Iterable[Any]) -> list[str]:
    own = model.codec.actions
    if not isinstance(own, LabelledActions):
        raise ConfigError("This policy's actions are their own features, so it already scores any new candidate.")
    if isinstance(actions, str | Mapping) or not isinstance(actions, Iterable):
        raise ConfigError(f"Give the new actions as a list, such as [{actions!r}].")
    labels = [own.label_of(action) for action in actions]
    if repeated := [label for at, label in enumerate(labels) if label in own.labels or label in labels[:at]]:
        raise ConfigError(f"The action {repeated[0]!r} is not new: the policy already has it.")
    if own.combination:
        own.combination.spell(labels)  # which checks that each has all its parts
    return labels


@contextmanager
def consulted_policies() -> Iterator[list[PolicyModel]]:
    """Those that answer within the block, however deep inside a user's rule."""
    models: list[PolicyModel] = []
    token = _consulted.set(models)
    try:
        yield models
    finally:
        _consulted.reset(token)


def _note_consulted(model: PolicyModel) -> None:
    models = _consulted.get()
    if models is not None and not any(known is model for known in models):
        models.append(model)
