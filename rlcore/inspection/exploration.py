"""Whether the rows that are judged are those that were explored."""

import numpy as np
from numpy.typing import NDArray

from rlcore.data import flags
from rlcore.data.prepare.where import CERTAIN, LEAST_UNEXPLORED
from rlcore.data.store.store import Store
from rlcore.errors import listing
from rlcore.inspection.drafting.sheet import as_where
from rlcore.inspection.variables import Indices

_FEWEST_EXPECTED = 10  # judged rows of an action, for their absence not to be chance


def is_unexplored(store: Store, rows: Indices) -> NDArray[np.bool_]:
    """Whether each had a choice, and a propensity of 1. An action that was drawn once and then kept is none."""
    if store.propensity is None:
        return np.zeros(len(rows), bool)
    is_certain = (store.propensity[rows] >= CERTAIN) & (store.actions.offer_sizes(rows) > 1)
    is_kept = ~flags.has(store.flags[rows], flags.FIRST) & (store.action[rows] == store.action[rows - 1])
    return is_certain & (is_certain & ~is_kept).any()


def unexplored_rows(store: Store, rows: Indices) -> str | None:
    """A message with its remedy, if enough of these rows are both judged and unexplored."""
    rows = rows if store.is_judged is None else rows[store.is_judged[rows]]
    share = is_unexplored(store, rows).mean() if len(rows) else 0
    if share < LEAST_UNEXPLORED or store.propensity is None or store.propensity[rows].min() >= CERTAIN:
        return None
    remedy = "add a column that names the logging policy, and list the explored ones in evaluation.where"
    if store.description.explored:
        remedy = f"set evaluation.where to {as_where(store.description.explored)}"
    return (
        f"{share:.0%} of the rows were not explored: their propensity is 1, so they cannot show what another choice "
        f"would have done. To judge only the explored rows, and still train on all, {remedy}."
    )


def unjudged_actions(store: Store, rows: Indices) -> str | None:
    """A message, if `evaluation.where` leaves out every one of these decisions that explored some action."""
    if store.is_judged is None or not store.codec.labels:
        return None
    items, is_judged = store.actions.logged_items(rows), store.is_judged[rows]
    expected = np.bincount(items, ~is_unexplored(store, rows)) * is_judged.mean()
    left_out = np.setdiff1d(np.flatnonzero(expected >= _FEWEST_EXPECTED), items[is_judged])
    if not len(left_out):
        return None
    return (
        f"evaluation.where selects no row that took {listing([store.codec.labels[item] for item in left_out])}, "
        "though other rows explored that. A policy that chooses it cannot be judged until those are selected too."
    )
