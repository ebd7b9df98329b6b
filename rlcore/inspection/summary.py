"""How the logs were understood: what `rlcore check` prints."""

import unicodedata
from typing import Any

import numpy as np

from rlcore.data import flags
from rlcore.data.features.kinds import LAST_SECOND, Bag, Label, Numbers
from rlcore.data.store.discounting import Discounting
from rlcore.data.store.store import Store, chunks
from rlcore.errors import DataError, listing
from rlcore.inspection.findings import findings

_RARELY_LOGGED = 30
_LARGEST_REWARD = 1e18  # training squares returns in float32, which ends at 3e38
_STRAY = 1e5  # times the size of every other reward
_MOST_STRAYS, _FEWEST_OTHERS = 1000, 20  # the others are counted for each stray


def summarise(store: Store, discounting: Discounting, is_thorough: bool = False) -> dict[str, Any]:
    """A thorough search for faults can take a second, which `check` has to spare and training has not."""
    codec, description = store.codec, store.description
    tally = _Tally(store, discounting)
    for part in chunks(len(store)):
        tally.add(part)
    if (largest := np.abs(tally.largest_rewards[tally.strays() :]).max(initial=0)) > _LARGEST_REWARD:
        raise DataError(
            f"The rewards are too large to train on: they reach {largest:.3g}, and the limit is {_LARGEST_REWARD:g}. "
            "Give them in larger units, for example with a small weight in data.reward."
        )
    lengths = tally.lengths()
    summary = {
        "rows": tally.rows,
        "episodes": tally.episodes,
        "transitions": sum(len(store.rows_of(split)) for split in flags.SPLITS),
        "transitions_by_split": {split: len(store.rows_of(split)) for split in flags.SPLITS},
        "episode_lengths": {"min": min(lengths), "mean": tally.rows / tally.episodes, "max": max(lengths)},
        "ends": {"terminal": tally.terminal, "truncated": tally.episodes - tally.terminal},
        "actions": len(codec.labels) or tally.most_candidates,
        "action_counts": dict(zip(codec.labels, tally.action_counts.tolist(), strict=True)),
        "features": codec.encoder.describe(),
        "action_features": codec.actions.encoder.describe() if codec.actions.encoder else None,
        "propensities": {"min": tally.least_propensity, "max": tally.most_propensity}
        if store.propensity is not None
        else None,
        "mean_return": tally.discounted_reward / tally.episode_weight,
        "untrained_reward_share": tally.untrained_reward / (tally.reward or 1),
        "dropped_episodes": description.dropped_episodes,
        "unfinished_rows": description.unfinished_rows,
    }
    warnings = (
        description.warnings + findings(store, tally.action_counts, is_thorough) + _warnings(store, summary, tally)
    )
    return summary | {"warnings": warnings}


class _Tally:
    """Totals over the store, taken a chunk at a time."""

    def __init__(self, store: Store, discounting: Discounting) -> None:
        self.store, self.discounting = store, discounting
        self.rows = self.episodes = self.terminal = self.broken = self.undecided = 0
        self.most_candidates = self.repeating = 0
        self.episode_weight = self.discounted_reward = self.reward = self.untrained_reward = 0.0
        self.least_propensity, self.most_propensity = 1.0, 0.0
        self.action_counts = np.zeros(len(store.codec.labels), np.int64)
        self.largest_rewards, self.rewarded = np.empty(0), 0  # the first by falling size; neither counts zeros
        self._elapsed, self._first_row = 0.0, -1  # of the episode that the last chunk left open
        self._extreme_lengths: list[int] = []

    def add(self, part: slice) -> None:
        store = self.store
        logged = store.source[part] >= 0
        marks, reward = store.flags[part][logged], store.outcomes[part, 0][logged].astype(np.float64)
        first, decision = flags.has(marks, flags.FIRST), ~flags.has(marks, flags.CLOSING)

        steps = self.discounting.steps(np.nan_to_num(store.gap[part][logged]).astype(np.float64))
        clock = np.cumsum(np.append(self._elapsed, steps))
        elapsed = clock - np.maximum.accumulate(np.where(np.append(first, False), clock, 0))
        weight = np.ones(len(marks)) if store.weight is None else store.weight[part][logged].astype(np.float64)
        self.discounted_reward += float((weight * self.discounting.gamma ** elapsed[:-1] * reward).sum())
        self.episode_weight += float(weight[first].sum())
        self._elapsed = elapsed[-1]

        starts = np.append(self._first_row, self.rows + np.flatnonzero(first))
        if len(lengths := np.diff(starts[starts >= 0])):
            self._extreme_lengths += [int(lengths.min()), int(lengths.max())]
        self._first_row = int(starts[-1])
        self.rows += len(marks)
        self.episodes += int(first.sum())
        self.terminal += int(flags.has(marks, flags.TERMINAL).sum())
        self.broken += int(flags.has(marks, flags.BROKEN).sum())
        self.undecided += int((flags.has(marks, flags.UNDECIDED) & flags.has(marks, flags.TRAINED)).sum())
        self.reward += float(np.abs(reward).sum())
        self.untrained_reward += float(np.abs(reward[~flags.has(marks, flags.TRAINED)]).sum())
        self._keep_largest(reward[reward != 0])
        rows = np.arange(part.start, part.stop)
        self.most_candidates = max(self.most_candidates, store.actions.most_offered(rows))
        self.repeating += int(store.actions.repeats(rows[logged]).sum())
        if store.actions.labels:
            items = store.actions.logged_items(rows[logged][decision])
            self.action_counts += np.bincount(items, minlength=len(self.action_counts))
        if store.propensity is not None and decision.any():
            propensity = store.propensity[part][logged][decision]
            self.least_propensity = min(self.least_propensity, float(propensity.min()))
            self.most_propensity = max(self.most_propensity, float(propensity.max()))

    def _keep_largest(self, rewards: np.ndarray) -> None:
        self.rewarded += len(rewards)
        rewards = np.append(self.largest_rewards, rewards)
        if len(rewards) > _MOST_STRAYS + 1:
            rewards = rewards[np.argpartition(-np.abs(rewards), _MOST_STRAYS)[: _MOST_STRAYS + 1]]
        self.largest_rewards = rewards[np.argsort(-np.abs(rewards))]

    def strays(self) -> int:
        """How many of the largest rewards stand far apart from all the rest."""
        sizes = np.abs(self.largest_rewards[: 1 + self.rewarded // _FEWEST_OTHERS])
        return int(np.flatnonzero(sizes[:-1] > _STRAY * sizes[1:]).max(initial=-1)) + 1

    def lengths(self) -> list[int]:
        return [*self._extreme_lengths, self.rows - self._first_row]


def _warnings(store: Store, summary: dict[str, Any], tally: _Tally) -> list[str]:
    warnings, features = [], store.codec.encoder.features
    counts = summary["action_counts"]
    few = min(_RARELY_LOGGED, tally.rows / max(len(counts), 1) / 10)
    if rare := [label for label, count in counts.items() if count < few]:
        warnings.append(f"Actions that are hardly ever logged, so little is known of them: {listing(rare)}.")
    if constant := [feature.name for feature in features if feature.constant]:
        warnings.append(f"Features that are constant in the training split: {listing(constant)}.")
    vocabularies = {
        f"Feature {feature.name!r}": feature.labels for feature in features if isinstance(feature, Label | Bag)
    }
    for name, labels in ({"The action": store.codec.labels} | vocabularies).items():
        if alike := _look_alikes(labels):
            warnings.append(f"{name} has labels that differ only in case or spacing, and count as different: {alike}.")
    warnings += filter(None, map(_misreading, features))
    if strays := tally.strays():
        warnings.append(
            f"A stray reward in {strays:,} row{'s' * (strays != 1)}: {tally.largest_rewards[0]:.6g}, where no other's "
            f"size is above {abs(tally.largest_rewards[strays]):.6g}. It will outweigh them all in training and in the "
            "verdict. If it is a placeholder or a mistake, correct it."
        )
    if store.propensity is not None and tally.least_propensity > 0.999:
        warnings.append(
            "The logging policy is deterministic (every propensity is 1), so the logs cannot show what another "
            "choice would have done. Log some exploration."
        )
    if (share := summary["untrained_reward_share"]) > 0.2:
        warnings.append(
            f"{share:.0%} of the reward lies on rows that are not trained on: the last rows of truncated episodes. "
            "If those episodes really ended, mark them terminal."
        )
    if (share := tally.undecided / max(summary["transitions"], 1)) > 0.1:
        warnings.append(
            f"{share:.0%} of the transitions lie within data.inactive_after of the logs' end, where nobody can be seen "
            "to leave, so Q-values will run high. The verdict allows for it; longer logs or a shorter silence help."
        )
    if tally.repeating:
        warnings.append(
            f"{tally.repeating:,} rows list identical candidates. Those are one action, so its propensity must be the "
            "sum of their probabilities."
        )
    if tally.broken:
        warnings.append(
            f"In {tally.broken:,} rows the logged next state is not the episode's next row. They are trained on, "
            "but no n-step window crosses them."
        )
    return warnings


def _misreading(feature: Numbers | Bag | Label) -> str | None:
    """A sign that the column holds something other than it is read as."""
    name = feature.name
    if isinstance(feature, Numbers):
        scaling = feature.scalings[0]
        if feature.kind == "timestamp" and abs(scaling.offset + scaling.center) > LAST_SECOND:
            return (
                f"Feature {name!r} is read as seconds since 1970, and lies past the year 9999. Is it in milliseconds?"
            )
    elif not (feature.labels or feature.constant) and isinstance(feature, Label):
        return (
            f"Feature {name!r} is read as labels, but none recurs enough to learn from. Is it an id, or JSON text? "
            "Free text must be split into a list of words."
        )
    elif feature.labels and all(label[0] + label[-1] in ("{}", "[]") for label in feature.labels):
        return (
            f"Feature {name!r} holds JSON text, which is read as labels. To use what is in it, store a struct or list."
        )
    return None


def _look_alikes(labels: list[str]) -> str:
    """The first two that a reader would take for one."""
    seen: dict[str, str] = {}
    for label in labels:
        first = seen.setdefault(" ".join(unicodedata.normalize("NFKC", label).casefold().split()), label)
        if first != label:
            return listing([first, label])
    return ""
