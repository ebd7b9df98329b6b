"""Whether an episode's earlier rows predict the reward beyond the state, so that the state is not Markov.

The reward is regressed on the state and the action. Each value from the past is then tried on what is left: by its
means within cells, fitted on half the episodes and scored on the other half.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from rlcore.data import flags
from rlcore.data.features.history import earlier_rows
from rlcore.data.hashing import mix
from rlcore.data.store.coverage import state_keys
from rlcore.data.store.store import Store
from rlcore.inspection.regression import known_before, predictions_by_half
from rlcore.inspection.variables import CELLS, Floats, Indices, Variable, by_frequency, own_features

ACTION, REWARD = "the action", "the reward"
_FEWEST_ROWS, _MOST_ROWS = 200, 16_000
_MOST_VALUES = 2**18
_WIDEST_STATE = 256  # a model of a wider one misses too much for the past to be judged against it
_LAGS = 12
_LAGGED_FEATURES, _CONTEXTS = 16, 6  # how many of the features are tried with a lag, and as a context
_REMOVALS = 8  # of what the policy already sees, from the errors
_PRIOR_ROWS = 5  # by which a cell's mean is shrunk
_BLOCK = 64  # rows of a long episode that fall in the same half
# The past often tells what a rough model of the state missed. So it must explain this share of the rewards' variance,
# and this many times the variance by which the two halves' models differ.
_LEAST_GAIN, _MODEL_ERRORS = 0.02, 1.5
_ERRORS = 4.0  # standard errors by which its gain must clear 0


@dataclass(frozen=True)
class Dependence:
    name: str  # of a feature, or ACTION or REWARD
    steps: int  # how far back it lies
    gain: float  # the share of the rewards' variance that it explains


@dataclass(frozen=True)
class _Past:
    variable: Variable
    steps: int
    is_likely: bool  # to matter, so that it is tried in every context


def find_dependence(store: Store, rows: Indices) -> Dependence | None:
    """The earlier value that best predicts these rows' rewards, if any clearly does."""
    width = store.codec.encoder.layout.width
    most = min(_MOST_ROWS, max(4000, _MOST_VALUES // (width + 1)))
    rows = np.sort(np.random.default_rng(0).permutation(rows)[:most])
    episode = np.searchsorted(store.episode_start, rows, "right") - 1
    step = rows - store.episode_start[episode]
    half = (mix(mix(episode) + (step // _BLOCK).astype(np.uint64)) & np.uint64(1)).astype(np.int64)
    if np.count_nonzero(step) < _FEWEST_ROWS or not np.ptp(half) or width > _WIDEST_STATE:
        return None
    reward = store.outcomes[rows, 0].astype(np.float64)
    reward = reward.clip(*np.quantile(reward, [0.001, 0.999]))
    if not np.ptp(reward):
        return None
    reward = (reward - reward.mean()) / reward.std()

    reach = _reach(store)
    lagged = list(_lagged(store, rows, step))
    seen = [past for past in lagged if past.steps <= reach.get(past.variable.name, 0)]
    unseen = [past for past in lagged if past.steps > reach.get(past.variable.name, 0)]
    unseen += _first_row(store, rows, step, reach)
    if not unseen:
        return None

    action = _action(store, rows)
    inputs = known_before(store, rows, *(variable.cell for variable in action))
    first, second = predictions_by_half(inputs, reward, half)
    predicted = np.where(half == 0, second, first)
    situation = mix(state_keys(store, rows)) + store.action[rows].astype(np.uint64)
    # The first context is the predicted reward, with episodes' last rows apart: many pay only there.
    expected = Variable.of_numbers("", np.where(flags.has(store.flags[rows], flags.LAST), np.nan, predicted))
    scan = _Scan(reward - predicted, half, action[0], [expected, *own_features(store, rows, _CONTEXTS)])
    scan.remove(by_frequency(situation)[1])  # where states recur, this is exact
    needed = max(_LEAST_GAIN, _MODEL_ERRORS * float(np.var(first - second)) / 2)
    if not scan.dependence(unseen, needed):
        return None
    # Trees miss pure interactions, and the past may stand in for the present. So what the policy sees is tried too.
    scan.remove_all([*(_Past(variable, 0, True) for variable in own_features(store, rows, _LAGGED_FEATURES)), *seen])
    return scan.dependence(unseen, needed)


class _Scan:
    """Cells are an action, a band of some context, and a band of a value from the past."""

    def __init__(self, errors: Floats, half: Indices, action: Variable, contexts: list[Variable]) -> None:
        self._errors, self._half = errors, half
        bands = [np.zeros(len(half), np.int64), *(_band(context, 4) for context in contexts)]
        self._contexts = [by_frequency(action.cell * CELLS + band)[1] for band in bands]

    def remove(self, cell: Indices) -> None:
        left = self._left_by(cell)
        if left @ left < self._errors @ self._errors:
            self._errors = left

    def remove_all(self, candidates: list[_Past]) -> None:
        for _ in range(_REMOVALS if candidates else 0):
            _, cell, gains = self._best(candidates)
            if gains.mean() < _LEAST_GAIN / 4:
                return
            self.remove(cell)

    def dependence(self, candidates: list[_Past], needed: float) -> Dependence | None:
        past, _, gains = self._best(candidates)
        is_clear = gains.mean() > max(needed, _ERRORS * gains.std() / len(gains) ** 0.5)
        return Dependence(past.variable.name, past.steps, float(gains.mean())) if is_clear else None

    def _best(self, candidates: list[_Past]) -> tuple[_Past, Indices, Floats]:
        """The most informative candidate, its cells, and how much it takes off each row's squared error."""
        # What a context explains alone is no merit of the past.
        without = [
            min(self._errors, self._left_by(context), key=lambda left: left @ left) for context in self._contexts
        ]
        contexts = list(zip(self._contexts, without, strict=True))

        def trials() -> Iterator[tuple[_Past, Indices, Floats]]:
            for past in candidates:
                band = _band(past.variable, 6)
                for context, left in contexts if past.is_likely else contexts[:2]:
                    cell = context * CELLS + band
                    yield past, cell, left**2 - self._left_by(cell) ** 2

        return max(trials(), key=lambda trial: trial[2].sum())

    def _left_by(self, cell: Indices) -> Floats:
        """The errors, less their mean in the same cell of the other half."""
        own, count = 2 * cell + self._half, 2 * cell.max() + 2
        means = np.bincount(own, self._errors, count) / (np.bincount(own, minlength=count) + _PRIOR_ROWS)
        return self._errors - means[2 * cell + 1 - self._half]


def _band(variable: Variable, bands: int) -> Indices:
    """Fewer cells for a number with many values. The last, of missing ones, stays apart."""
    if variable.numbers is None or np.count_nonzero(variable.sizes) <= 2 * bands:
        return variable.cell
    return variable.cell * bands // (CELLS - 1)


def _reach(store: Store) -> dict[str, int]:
    """How many steps back data.history shows each feature, the action and the reward."""
    history, sources = store.codec.history, store.description.history_sources
    if not history or not sources:
        return {}
    shown = [feature.name for feature in store.codec.row_encoder.features if feature.path[0] in history.columns]
    # An action with features of its own, or a reward in parts, is among the others.
    if set(sources.action or sources.others) & set(history.columns):
        shown.append(ACTION)
    if 0 in sources.outcomes.values() or set(history.never_missing) - set(sources.action) - set(sources.outcomes):
        shown.append(REWARD)
    return dict.fromkeys(shown, history.steps)


def _action(store: Store, rows: Indices) -> list[Variable]:
    """Its label, if it has one, and then its features."""
    items, actions = store.actions.logged_items(rows), store.actions
    label = [Variable.of_labels(ACTION, items)] if actions.labels else []
    if actions.features is None:
        return label
    return [*label, *(Variable.of_numbers(ACTION, column) for column in actions.features[items].T[:_LAGGED_FEATURES])]


def _variables_at(store: Store, rows: Indices, exists: np.ndarray) -> Iterator[Variable]:
    """What these rows hold; missing where they do not exist."""
    rows = rows[exists]
    reward = Variable.of_numbers(REWARD, store.outcomes[rows, 0])
    for variable in [_action(store, rows)[0], *own_features(store, rows, _LAGGED_FEATURES), reward]:
        cell, numbers = np.full(len(exists), CELLS - 1), np.full(len(exists), np.nan)
        cell[exists] = variable.cell
        numbers[exists] = variable.numbers
        yield Variable(variable.name, cell, None if variable.numbers is None else numbers)


def _lagged(store: Store, rows: Indices, step: Indices) -> Iterator[_Past]:
    for back, earlier in enumerate(earlier_rows(rows, step, min(_LAGS, step.max())).T, 1):
        yield from (_Past(variable, back, back <= 2) for variable in _variables_at(store, earlier, earlier >= 0))


def _first_row(store: Store, rows: Indices, step: Indices, reach: dict[str, int]) -> Iterator[_Past]:
    """It often holds what is logged only once."""
    for variable in _variables_at(store, rows - step, step > 0):
        is_unseen = step > reach.get(variable.name, 0)
        if is_unseen.any():
            yield _Past(replace(variable, cell=np.where(is_unseen, variable.cell, CELLS - 1)), int(step.max()), True)
