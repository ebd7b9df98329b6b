"""Whether other logs hold episodes that a policy was trained on."""

import numpy as np

from rlcore.data.store import Store, chunks

_SKETCH_SIZE = 50_000


def sketch(store: Store) -> np.ndarray:
    """The id and first-row hashes, [2, n], of a sample of the episodes that were trained or selected on."""
    kept = np.empty((2, 0), np.uint64)
    for part in chunks(len(store["episode_id"])):
        used = store["episode_split"][part] < 2
        kept = np.hstack([kept, [store["episode_id"][part][used], store["episode_signature"][part][used]]])
        kept = kept[:, np.argsort(kept[0], kind="stable")[:_SKETCH_SIZE]]
    return kept


def overlaps(trained: np.ndarray, store: Store) -> bool:
    """Ids are reused and simple states repeat, so matches count only beyond what chance gives."""
    ids, signatures = trained
    distinctive = len(np.unique(signatures)) == len(signatures) > 100
    matches = by_chance = 0.0
    for part in chunks(len(store["episode_id"])):
        their_ids, theirs = store["episode_id"][part], store["episode_signature"][part]
        if distinctive and np.isin(theirs, signatures).sum() > 5:
            return True
        matches += np.isin(their_ids + theirs, ids + signatures).sum()
        by_chance += np.mean([np.isin(their_ids + np.roll(theirs, by), ids + signatures).sum() for by in (1, 2, 3)])
    return matches > by_chance + 4 * np.sqrt(by_chance) + 2 * (not distinctive)
