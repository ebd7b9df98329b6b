"""Actions that the latest logs no longer allow, although a policy that learns from earlier ones may count on them."""

from collections.abc import Collection, Iterator

import numpy as np

from rlcore.data import flags
from rlcore.data.store.store import Store
from rlcore.errors import listing
from rlcore.inspection.drafting.sheet import by_action

_MOST_ENTRIES = 2**22
_LATEST_SHARES = (0.03, 0.1, 0.3)  # of the rows
_LEAST_EXPECTED = 30  # of the latest rows would have had the action, at its rate in the others
_MOST_NAMED = 10


def retired_actions(store: Store, banned: Collection[str]) -> Iterator[str]:
    """Where the logs have no masks, an action that is no longer logged stands for one that is no longer allowed."""
    labels, actions = store.codec.labels, store.actions
    rows = np.arange(0, len(store), 1 + int(len(store) * actions.mean_width) // _MOST_ENTRIES)
    rows = rows[~flags.has(store.flags[rows], flags.CLOSING)]
    if not (labels and len(rows)):
        return
    has_masks = store.codec.allowed_column is not None

    def counts(rows: np.ndarray) -> np.ndarray:
        return actions.offer_counts(rows) if has_masks else np.bincount(actions.logged_items(rows), None, len(labels))

    ever = counts(rows)
    is_retired = (ever == 0) & (has_masks and not store.codec.parametric and len(rows) == len(store))
    time = np.zeros(len(rows)) if store.time is None else store.time[rows]
    for share in _LATEST_SHARES:
        latest = rows[time >= np.quantile(time, 1 - share)]
        is_retired |= (counts(latest) == 0) & (ever * len(latest) >= _LEAST_EXPECTED * len(rows))
    if retired := [labels[at] for at in np.flatnonzero(is_retired) if labels[at] not in banned]:
        yield (
            f"The latest logs no longer {'allow' if has_masks else 'hold'} {listing(retired, _MOST_NAMED)} anywhere, "
            "but the policy, its shares and the report's tree may still count on that. To retire an action, give it "
            f"a cap of 0: set policy.max_share to {by_action(dict.fromkeys(retired[:_MOST_NAMED], '0'))}."
        )
