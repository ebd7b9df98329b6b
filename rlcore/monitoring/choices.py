"""Some logged decisions, beside what a policy would have done in them and what it expected."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from rlcore.data import flags, values
from rlcore.data.features.kinds import DAY, WEEK
from rlcore.data.store.action_space import compact
from rlcore.data.store.store import Store
from rlcore.data.store.transitions import Transitions
from rlcore.errors import DataError
from rlcore.evaluation.arrays import Floats, Indices, Mask, pieces, quotient
from rlcore.evaluation.sample.probabilities import first_items, items_of
from rlcore.inspection.periods import Periods, spelt_time
from rlcore.policy.model import PolicyModel

_MOST_DAYS, _MOST_PERIODS, _PERIODS_OF_A_NUMBER = 14, 60, 12


class Answers(NamedTuple):
    """Of the policy without its exploration. A second axis has the logged action, and then each of the tested ones."""

    probability: Floats  # [rows, 1 + tested]
    candidates: Floats  # [rows, 1 + tested]: how often it stands among the actions that may be chosen
    q: Floats  # [rows, 1 + tested]; `v` for an action that the policy does not know
    choosable: Floats  # [rows], the number of actions that may be chosen
    v: Floats  # [rows]
    mean_q: Floats  # [rows], over the actions that may be chosen
    concentration: Floats  # [rows], the sum of the squared probabilities


class Choices:
    """Each array has an entry for each of `rows`. The `tested` items are looked at one by one."""

    def __init__(self, model: PolicyModel, transitions: Transitions, rows: Indices, tested: list[int]) -> None:
        self.model, self.transitions, self.rows, self.tested = model, transitions, rows, tested
        self.store = store = transitions.store
        self.items = store.actions.logged_items(rows)
        self.episode = np.searchsorted(store.episode_start, rows, "right") - 1
        self.group = store.episode_group[self.episode]
        self.weight = np.ones(len(rows)) if store.weight is None else store.weight[rows].astype(float)
        self.periods = _calendar(store, rows)
        self.is_finished = store.episode_split[self.episode] < len(flags.SPLITS)

        goes_on = flags.has(store.flags[rows], flags.TRAINED) & ~flags.has(store.flags[rows], flags.TERMINAL)
        both = values.distinct(np.append(rows, rows + goes_on))
        answers = Answers(*map(np.concatenate, zip(*self._answers(both), strict=True)))
        self.answers = Answers(*(part[np.searchsorted(both, rows)] for part in answers))
        self.reward = store.outcomes[rows, 0].astype(float)
        discount = np.where(goes_on, transitions.discounting(store.gap[rows]), 0)
        self.later = (
            discount * answers.v[np.searchsorted(both, rows + goes_on)]
        )  # the policy's own value of what followed

    @torch.no_grad()
    def _answers(self, rows: Indices) -> Iterator[Answers]:
        actions, known = self.store.actions, len(self.model.known_labels) or None
        chooser = self.model.chooser.configured(epsilon=0).replacing(known_actions=None)
        for piece in pieces(rows, chooser.rows_at_once(actions.most_offered(rows))):
            whole, allowed = first_items(*self.transitions.states(torch.from_numpy(piece)), known)
            if not allowed.any(1).all():
                raise DataError("Some rows allow only actions that the policy does not know.")
            state = compact(whole)
            probability = chooser(state, allowed, whole.candidates).probabilities.double().numpy()
            choosable = chooser.choosable(state, allowed, whole.candidates).numpy()
            q = chooser.network.values(state).double().masked_fill(~allowed, 0).numpy()
            v, count = (probability * q).sum(1), choosable.sum(1)

            named = np.column_stack(
                [actions.first_alike(actions.logged_items(piece)), np.tile(self.tested, (len(q), 1))]
            )
            matches = (actions.first_alike(items_of(whole, allowed))[:, None] == named[..., None]) & allowed.numpy()[
                :, None
            ]
            sums = matches @ np.stack([probability, choosable, q, np.ones_like(q)], 2)
            of_named = np.where(sums[..., 3] > 0, quotient(sums[..., 2], sums[..., 3]), v[:, None])
            mean_q, concentration = (choosable * q).sum(1) / count, np.square(probability).sum(1)
            yield Answers(sums[..., 0], sums[..., 1], of_named, count, v, mean_q, concentration)

    def span(self, rows: Mask) -> tuple[str | None, str | None]:
        """The times of the first and the last of these rows."""
        if self.store.time is None:
            return None, None
        time, is_time = self.store.time[self.rows[rows]], self.store.description.order_is_time
        return spelt_time(time.min(), is_time), spelt_time(time.max(), is_time)

    def since(self, rows: Mask) -> str:
        """To begin a sentence about these latest rows."""
        start = self.span(rows)[0]
        return f"Since {start}" if start else "In these logs"

    def windows(self, among: Mask | None = None) -> list[Mask]:
        """The latest 1, 2, 4, ... periods that hold any of the rows `among`, up to all of them."""
        index = self.periods.index
        present = np.unique(index if among is None else index[among])[::-1]
        lengths = np.unique(np.minimum(2 ** np.arange(_MOST_PERIODS.bit_length() + 1), len(present)))
        return [index >= present[length - 1] for length in lengths if length]


def decisions_in(store: Store, among: Mask, most: int) -> Indices:
    """Those of the episodes `among`, or a sample of them."""
    is_wanted = np.repeat(among, np.diff(store.episode_start, append=len(store)))
    is_wanted &= ~flags.has(store.flags, flags.CLOSING) & (store.action >= 0)
    rows = np.flatnonzero(is_wanted)
    return rows if len(rows) <= most else np.sort(np.random.default_rng(0).choice(rows, most, replace=False))


def _calendar(store: Store, rows: Indices) -> Periods:
    """Days, or for longer logs weeks, from the first day on."""
    time = np.zeros(len(rows)) if store.time is None else store.time[rows]
    if store.description.order_is_time:
        time = time - time.min() // DAY * DAY
        time = time // (DAY if time.max() < _MOST_DAYS * DAY else WEEK * (1 + time.max() // (_MOST_PERIODS * WEEK)))
    is_coarse = len(np.unique(time)) <= _MOST_PERIODS
    return Periods(time, min(len(rows), 1000) if is_coarse else _PERIODS_OF_A_NUMBER)
