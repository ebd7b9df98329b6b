"""Faults in how the logs were put together. `check` warns of each, and the verdict allows for it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtrc

from rlcore.data import flags, values
from rlcore.data.store.store import Store
from rlcore.inspection.copies import find_copies
from rlcore.inspection.late_rewards import unfinished_rewards
from rlcore.inspection.regression import held_out_predictions, known_before, r_squared
from rlcore.inspection.variables import Floats, Indices

_MOST_ROWS = 2**18
_FEWEST_EPISODES = 20
_NEARLY_ALL = 0.95
_CHANCE = 0.01  # that rows which are dropped at random are said to differ by action
_MOST_PADDING = 0.02  # of the episodes; fewer hardly move an estimate


@dataclass(frozen=True)
class Fault:
    code: str
    message: str
    voids_returns: bool = False  # so that no estimate of them means anything
    design_effect: float = 1.0  # the variance of a mean, over what independent episodes would give
    missing_episodes: float = 0.0  # for each one that is there
    missing_rewards: float = 0.0  # likewise


def faults_of(store: Store) -> list[Fault]:
    checks = (_duplicated_rows, _dropped_rows, _repeated_outcome, _rows_after_the_end, _unfinished_rewards)
    return [fault for check in checks for fault in check(store)]


def _duplicated_rows(store: Store) -> Iterator[Fault]:
    if copies := find_copies(store):
        message = (
            f"{copies.share:.1%} of the episodes tested begin with an exact copy of another's row, as after "
            "oversampling or a join. Copies are no new evidence, and those in two splits let a policy learn its own "
            "test. Remove the duplicates, and give the propensities with which the actions were really drawn."
        )
        yield Fault("duplicated_rows", message, design_effect=copies.design_effect)


def _dropped_rows(store: Store) -> Iterator[Fault]:
    dropped, counts = store.description.dropped_episodes, store.description.bad_rows
    if not dropped:
        return
    share = worst = dropped / (dropped + len(store.episode_start))
    by_action = "That does not differ by action, but may still depend on the outcome."
    if counts and 0 < sum(counts.bad) < sum(counts.logged):
        logged, shares = np.array(counts.logged), np.divide(counts.bad, counts.logged)
        mean = logged @ shares / logged.sum()
        if chdtrc(len(shares) - 1, logged @ np.square(shares - mean) / (mean * (1 - mean))) < _CHANCE:  # Pearson's test
            most, least = shares.argmax(), shares.argmin()
            worst = max(share, shares[most])
            by_action = (
                f"That differs by action: {shares[most]:.1%} of the rows of {counts.labels[most]!r} are bad, and "
                f"{shares[least]:.1%} of those of {counts.labels[least]!r}."
            )
    message = (
        f"data.on_bad_rows dropped {share:.1%} of the episodes. {by_action} The verdict allows for their returns being "
        "a standard deviation better or worse than the others'. If you can, recover the missing values."
    )
    yield Fault("dropped_rows", message, missing_episodes=worst / max(1 - worst, 0.01))


def _first_episodes(store: Store) -> tuple[Indices, Indices]:
    """Their decisions, and each one's first place among those. Episodes lie in the order of their ids' hashes."""
    rows = np.flatnonzero(~flags.has(store.flags[:_MOST_ROWS], flags.CLOSING))
    return rows, np.flatnonzero(flags.has(store.flags[rows], flags.FIRST))


def _repeated_outcome(store: Store) -> Iterator[Fault]:
    rows, first = _first_episodes(store)
    if len(first) < _FEWEST_EPISODES:
        return
    reward = store.outcomes[rows, 0].astype(np.float64)
    least, most = np.minimum.reduceat(reward, first), np.maximum.reduceat(reward, first)
    distinct, counts = np.unique(reward, return_counts=True)
    usual = distinct[counts.argmax()]  # such as 0, which many sound episodes earn throughout
    is_telling = (np.diff(first, append=len(rows)) > 1) & ((least != usual) | (most != usual))
    if is_telling.sum() < _FEWEST_EPISODES or (least == most)[is_telling].mean() < _NEARLY_ALL:
        return
    inputs = known_before(store, rows[first], store.action[rows[first]])
    if r_squared(held_out_predictions(inputs, reward[first], first), reward[first]) < _NEARLY_ALL:  # or it is a fee
        message = (
            "The reward is the same in every row of an episode, as a final outcome is once it has been copied to each. "
            "It is then counted at every step, so longer episodes look better. Keep it on the last row only, with 0 "
            "before. If it really is earned at every step, add what decides it to data.features or data.adjust_for."
        )
        yield Fault("repeated_outcome", message, voids_returns=True)


def _rows_after_the_end(store: Store) -> Iterator[Fault]:
    """An id may come back. Padding is unlike the ids' first episodes: its flag stays set, or it never earns."""
    rows, first = _first_episodes(store)
    ids = store.episode_id[np.searchsorted(store.episode_start, rows[first])]
    is_later = np.append(False, ids[1:] == ids[:-1])[: len(first)]
    lengths = np.diff(first, append=len(rows))
    if is_later.sum() < _FEWEST_EPISODES or lengths[is_later].sum() == len(values.distinct(ids[is_later])):
        return  # a lone row for each id holds its final state, which preparing the logs warns of

    def marks_padding(sign: NDArray[np.bool_]) -> bool:
        return bool(sign[is_later].mean() >= _NEARLY_ALL and sign[~is_later].mean() < 1 - 4 * (1 - _NEARLY_ALL))

    ends_at_once = flags.has(store.flags[rows[first]], flags.TERMINAL)
    earned: Floats = np.add.reduceat(np.abs(store.outcomes[rows, 0]), first)
    if marks_padding(ends_at_once) or marks_padding(earned == 0):
        message = (
            f"{lengths[is_later].sum() / len(rows):.0%} of the rows follow their id's end and look like padding, as "
            f"when a terminal flag stays set. They count as new episodes, {is_later.mean():.0%} of all. Remove the "
            "rows after each id's first terminal one."
        )
        yield Fault("rows_after_the_end", message, voids_returns=bool(is_later.mean() > _MOST_PADDING))


def _unfinished_rewards(store: Store) -> Iterator[Fault]:
    if store.time is None:
        return
    rows = np.arange(0, len(store), 1 + len(store) // _MOST_ROWS)
    rows = rows[~flags.has(store.flags[rows], flags.CLOSING)]
    if found := unfinished_rewards(store.time[rows], store.outcomes[rows, 0], store.description.order_is_time):
        wait, missing = found
        more = " more" if store.description.unfinished_rows else ""
        message = (
            f"The latest rows are rewarded far less often than earlier ones, as if their rewards had not arrived yet. "
            f"If so, they wrongly count as 0: set data.reward_complete_after to at least {wait}{more}."
        )
        yield Fault("unfinished_rewards", message, missing_rewards=missing)
