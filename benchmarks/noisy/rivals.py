"""What users would otherwise use. Each trains on 90% of the episodes, and stops early or is tuned on the rest."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse
from sklearn.linear_model import Ridge
from sklearn.preprocessing import MultiLabelBinarizer, OneHotEncoder

from benchmarks.noisy.problem import Problem
from benchmarks.tools import ask_peer
from rlcore.data import values

_ROUNDS, _CQL_STEPS = 20, 3_000
_TREES = {"learning_rate": 0.05, "num_leaves": 15, "max_bin": 63, "verbosity": -1, "num_threads": 1}
_LARGE_LOGS, _TREES_FOR_LARGE_LOGS = 500_000, {"learning_rate": 0.15, "num_leaves": 127}
_LEAF_ROWS = 20  # LightGBM's default for the fewest in a leaf
LEAF_SIZES = (_LEAF_ROWS, 50)  # the larger suits noisy rewards
_LABELS_FOR_TREES = 300  # the commonest in a list
_MANY_VALUES = 50  # a label with more may be an id
_ALPHAS, _MOST_RIDGE_VALUES = 10.0 ** np.arange(6), 2**25
QValues = Callable[[slice], np.ndarray]  # [rows, actions], for some of the states


@dataclass(frozen=True)
class _Logs:
    """Rows in the order of their episodes. After their states come the problem's fresh ones."""

    problem: Problem
    features: pa.Table
    allowed: np.ndarray
    rows: pd.DataFrame
    training: np.ndarray
    validation: np.ndarray

    @classmethod
    def of(cls, problem: Problem, logs: pa.Table) -> "_Logs":
        logs, fresh = logs.sort_by([("episode", "ascending"), ("step", "ascending")]), problem.fresh_states
        seen = pa.concat_tables([logs.select(fresh.column_names), fresh])
        allowed = np.full((len(seen), problem.actions), not problem.masked)
        if problem.masked:
            lengths, actions = values.entries(values.whole(seen["allowed"]))
            allowed[values.owners(lengths), actions.to_numpy()] = True
        rows = logs.select(["episode", "action", "reward", "terminal"]).to_pandas()
        rows["truncated"] = (rows.episode != rows.episode.shift(-1)) & ~rows.terminal
        is_held_out, has_target = rows.episode.to_numpy() % 10 == 9, ~rows.truncated.to_numpy()
        return cls(
            problem, seen.select(problem.features), allowed, rows, has_target & ~is_held_out, has_target & is_held_out
        )

    @cached_property
    def _lists(self) -> dict[str, sparse.csc_matrix]:
        names = [field.name for field in self.features.schema if pa.types.is_list(field.type)]
        binarizer = MultiLabelBinarizer(sparse_output=True)
        return {name: binarizer.fit_transform(self.features[name].to_pylist()).tocsc() for name in names}

    @cached_property
    def _plain_columns(self) -> pd.DataFrame:
        return categorical(self.features.drop_columns(list(self._lists)).to_pandas())

    @cached_property
    def states(self) -> pd.DataFrame:
        """For trees."""
        frames = [self._plain_columns]
        for name, flags in self._lists.items():
            commonest = np.argsort(-flags.getnnz(0))[:_LABELS_FOR_TREES]
            frames.append(pd.DataFrame(flags[:, commonest].astype(np.int8).toarray()).add_prefix(name))
        return pd.concat(frames, axis=1)

    @cached_property
    def matrix(self) -> sparse.csr_matrix:
        """For a linear model."""
        return sparse.hstack([_as_numbers(self._plain_columns), *self._lists.values()], "csr")

    @cached_property
    def items(self) -> pd.DataFrame:
        """What is known of each action: its features, its parts, its number, or only its name."""
        items = self.problem.catalogue()
        items = self.problem.spelling() if items is None else items
        return categorical(items.astype(str) if "action" in items else items)

    def with_and_without_ids(self) -> list["_Logs"]:
        """Trees learn a serial number by heart, so their users would try leaving it out."""
        counts = self._plain_columns.select_dtypes("category").nunique()
        ids = list(counts.index[counts > _MANY_VALUES])
        return [self, replace(self, features=self.features.drop_columns(ids))] if ids else [self]

    def score(self, q_values: np.ndarray) -> float:
        """Of choosing by these values in the fresh states."""
        return self.problem.score(np.where(self.allowed[len(self.rows) :], q_values, -np.inf).argmax(1))


def categorical(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.astype({name: "category" for name in frame if not pd.api.types.is_numeric_dtype(frame[name])})


def _as_numbers(frame: pd.DataFrame) -> sparse.csr_matrix:
    """A constant, standardised numbers with indicators of the missing ones, and one-hot labels."""
    numbers, labels = frame.select_dtypes(exclude="category").astype(np.float32), frame.select_dtypes("category")
    numbers = numbers.join(numbers.loc[:, numbers.isna().any()].isna() * 1.0, rsuffix=" missing")
    standardised = ((numbers - numbers.mean()) / numbers.std()).fillna(0).to_numpy(np.float32)
    constant = np.full((len(frame), 1), 10, np.float32)  # so large that it is hardly penalised
    one_hot = [OneHotEncoder().fit_transform(labels)] if labels.shape[1] else []
    return sparse.hstack([sparse.csr_matrix(np.hstack([constant, standardised])), *one_hot], "csr")


def boost(
    inputs: pd.DataFrame, target: np.ndarray, training: np.ndarray, held_out: np.ndarray, leaf_rows: int = _LEAF_ROWS
) -> lightgbm.Booster:
    data = lightgbm.Dataset(inputs[training], target[training])
    watched = [data.create_valid(inputs[held_out], target[held_out])]
    settings = _TREES | {"min_data_in_leaf": leaf_rows} | (_TREES_FOR_LARGE_LOGS if len(target) > _LARGE_LOGS else {})
    return lightgbm.train(settings, data, 1000, watched, callbacks=[lightgbm.early_stopping(20, verbose=False)])


def _one_model(logs: _Logs, target: np.ndarray, leaf_rows: int) -> QValues:
    def pairs(rows: slice, action: np.ndarray | int) -> pd.DataFrame:
        states = logs.states[rows].reset_index(drop=True)
        return states.join(logs.items.iloc[np.broadcast_to(action, len(states))].reset_index(drop=True))

    inputs = pairs(slice(len(target)), logs.rows.action.to_numpy())
    model = boost(inputs, target, logs.training, logs.validation, leaf_rows)
    return lambda rows: np.column_stack([model.predict(pairs(rows, action)) for action in range(len(logs.items))])


def _model_for_each_action(logs: _Logs, target: np.ndarray, leaf_rows: int = _LEAF_ROWS) -> QValues:
    taken = [logs.rows.action.to_numpy() == action for action in range(len(logs.items))]
    if not all((logs.training & rows).sum() > 1 and (logs.validation & rows).any() for rows in taken):
        return _one_model(logs, target, leaf_rows)
    inputs = logs.states[: len(target)]
    models = [boost(inputs, target, logs.training & rows, logs.validation & rows, leaf_rows) for rows in taken]
    return lambda rows: np.column_stack([model.predict(logs.states[rows]) for model in models])


def _ridge_weights(logs: _Logs, target: np.ndarray, items: sparse.csr_matrix) -> np.ndarray:
    """[state's inputs, actions], from a regression on the products of a state's inputs with its action's `items`."""
    values_in_a_row = logs.matrix.nnz / logs.matrix.shape[0] * items.nnz / items.shape[0]
    rows = slice(min(len(target), int(_MOST_RIDGE_VALUES / values_in_a_row)))
    states, actions = logs.matrix[rows], items[logs.rows.action[rows]].tocsc()
    products = sparse.hstack([states.multiply(actions[:, [at]]) for at in range(items.shape[1])], "csr")
    training, held_out = (
        (products[split[rows]], target[rows][split[rows]]) for split in (logs.training, logs.validation)
    )
    models = [Ridge(alpha, fit_intercept=False, solver="lsqr").fit(*training) for alpha in _ALPHAS]
    return (items @ max(models, key=lambda model: model.score(*held_out)).coef_.reshape(items.shape[1], -1)).T


def _ridge(logs: _Logs, target: np.ndarray, items: sparse.csr_matrix) -> QValues:
    """What the actions do is fitted to the residuals of one regression for them all."""
    pooled = _ridge_weights(logs, target, sparse.csr_matrix(np.ones((items.shape[0], 1))))
    weights = pooled + _ridge_weights(logs, target - logs.matrix[: len(target)] @ pooled[:, 0], items)
    return lambda rows: logs.matrix[rows] @ weights


def _iterate(logs: _Logs, regress: Callable[[_Logs, np.ndarray], QValues]) -> QValues:
    """Fitted Q iteration (Ernst et al., 2005)."""
    reward, goes_on = logs.rows.reward.to_numpy(), ~logs.rows.terminal.to_numpy()
    following = slice(1, len(reward) + 1)
    q_values = regress(logs, reward)
    for _ in range(_ROUNDS - 1 if goes_on.any() else 0):
        best = np.where(logs.allowed[following], q_values(following), -np.inf).max(1)
        q_values = regress(logs, reward + logs.problem.gamma * goes_on * best)
    return q_values


def _best_score(logs: _Logs, forms: Sequence[Callable[[_Logs, np.ndarray], QValues]]) -> float:
    """The truth picks the best form, and the best columns."""
    fresh = slice(len(logs.rows), None)
    return max(logs.score(_iterate(each, form)(fresh)) for each in logs.with_and_without_ids() for form in forms)


def boosted_trees(problem: Problem, table: pa.Table) -> float:
    """LightGBM (Ke et al., 2017), as one model or one for each action, with smaller or larger leaves."""
    forms = [partial(form, leaf_rows=rows) for form in (_one_model, _model_for_each_action) for rows in LEAF_SIZES]
    return _best_score(_Logs.of(problem, table), forms)


def ridge_regression(problem: Problem, table: pa.Table) -> float:
    """With weights for each action, or for each of their features or parts."""
    logs = _Logs.of(problem, table)
    descriptions = [sparse.identity(problem.actions, format="csr")] + [_as_numbers(logs.items)] * (
        "action" not in logs.items
    )
    return _best_score(logs, [partial(_ridge, items=items) for items in descriptions])


def fitting_alone(problem: Problem, table: pa.Table) -> Callable[[], QValues]:
    """LightGBM with a model for each action, ready to be timed."""
    return partial(_iterate, _Logs.of(problem, table), _model_for_each_action)


def conservative_q_learning(problem: Problem, table: pa.Table, folder: Path) -> float:
    """d3rlpy's DiscreteCQL. It takes only numbers, so the 50 commonest values of each label are one-hot."""
    logs = _Logs.of(problem, table)
    states = logs.states.copy()
    for name in states.select_dtypes("category"):
        states[name] = states[name].cat.set_categories(list(states[name].value_counts().index[:50]))
    numbers = pd.get_dummies(states).astype(float)
    numbers = numbers.join(numbers.loc[:, numbers.isna().any()].isna() * 1.0, rsuffix=" missing")
    features = ((numbers - numbers.mean()) / numbers.std()).fillna(0).to_numpy(np.float32)
    rows = logs.rows.assign(reward=logs.rows.reward / logs.rows.reward.std())[logs.rows.episode % 10 < 9]
    arrays = {name: rows[name].to_numpy() for name in rows}
    arrays |= {"features": features[rows.index], "fresh": features[len(logs.rows) :]}
    np.savez(folder / "logs.npz", allow_pickle=False, **arrays)
    settings = {"gamma": problem.gamma, "actions": problem.actions, "steps": _CQL_STEPS}
    return logs.score(np.load(ask_peer("cql", logs=str(folder / "logs.npz"), **settings)))
