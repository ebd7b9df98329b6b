"""What would spoil a study of the prepared logs, each with its remedy. The tests see a random sample of rows."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from rlcore.data import flags, limits, values
from rlcore.data.config import SLATES
from rlcore.data.features.actions import LabelledActions
from rlcore.data.features.kinds import Label
from rlcore.data.store.store import Store
from rlcore.errors import listing
from rlcore.inspection import leaks, propensities
from rlcore.inspection.actions import looks_continuous
from rlcore.inspection.decisions import (
    COMMON_ACTIONS,
    Decisions,
    Rewards,
    in_proportion,
    keeps_one_action,
    separate_draws,
)
from rlcore.inspection.exploration import unexplored_rows, unjudged_actions
from rlcore.inspection.faults import faults_of
from rlcore.inspection.markov_test import ACTION, REWARD, find_dependence
from rlcore.inspection.periods import changed_action
from rlcore.inspection.variables import CELLS, Indices, Variable, by_frequency, own_features, variables_of

_MOST_ROWS, _FEWEST_ROWS = 100_000, 2_000
_VALUES_IF_THOROUGH, _VALUES_IF_QUICK = 2**21, 2**18  # in the sample
_MOST_VARIABLES = 500
_CHANCE = 0.002  # that any feature of clean logs is called imbalanced
_STAYING = 0.85  # the least mean propensity of an action that seldom changes
_SENTENCE, _MANY_LABELS = 3, 100  # words, and labels: so many of so long a text are no categories
_LISTS_FOR_EACH_ITEM = 2
_LONG_EPISODE, _NOISY_END = 20, 10  # steps, and times the rewards' variance
_GIVES_AWAY = "gives away the reward."
_REMOVE = "If it was not known before the decision, remove it from {key}: it can make a useless policy look better."


def findings(store: Store, action_counts: Indices, is_thorough: bool) -> list[str]:
    rows = _sample(store, _VALUES_IF_THOROUGH if is_thorough else _VALUES_IF_QUICK)
    if not len(rows):
        return []
    episode = np.searchsorted(store.episode_start, rows, "right") - 1
    is_sequential = bool((rows > store.episode_start[episode]).any())
    rewards = Rewards(store.outcomes[rows, 0].astype(np.float64), is_sequential)
    faults = faults_of(store)
    found = [fault.message for fault in faults]
    found += filter(None, [unexplored_rows(store, rows), unjudged_actions(store, rows), *_rare_labels(store, rows)])
    continuous = [*_continuous_action(store, action_counts), *_slates(store)]
    # These faults would fail the tests below too, and so bring remedies that are not theirs.
    if any(fault.voids_returns or fault.design_effect > 1 for fault in faults):
        return found + continuous

    found += continuous
    decisions = None
    draws = np.arange(len(rows))  # places among the rows, of those whose actions were drawn separately
    if store.codec.labels and not continuous:
        decisions = _decisions(store, rows)
        found += _one_draw_for_each_episode(decisions, episode)
        draws = separate_draws(decisions.action, [episode, store.episode_group[episode]])
        decisions = decisions.take(draws)
        if store.description.assignment_clusters:  # until data.group names them, no count can be held to chance
            decisions = decisions.with_propensity(None)
        if fault := _wrong_propensities(decisions):
            found.append(fault)
            decisions = decisions.with_propensity(None)
        if not any(fault.missing_rewards for fault in faults):
            found += _effect_changed(store, rows[draws], episode[draws], decisions, rewards.take(draws))

    features = own_features(store, rows, _MOST_VARIABLES)
    found += _hidden_time_limit(store, rows, rows - store.episode_start[episode], features)
    leaking = list(_leaks("data.features", features, rewards, decisions, draws))
    if store.adjustments is not None and store.description.adjustment_encoder:
        adjustments = variables_of(store.description.adjustment_encoder, store.adjustments[rows], _MOST_VARIABLES)
        leaking += _leaks("data.adjust_for", adjustments, rewards, decisions, draws)
    if is_thorough and not is_sequential and not any(_GIVES_AWAY in message for message in leaking):
        leaking += filter(None, [leaks.features_give_away_reward(store, rows)])
    return found + leaking + list(_not_markov(store, rows) if is_thorough else ())


def _sample(store: Store, most_values: int) -> Indices:
    random = np.random.default_rng(0)
    most = np.clip(most_values // (store.codec.row_encoder.layout.width + 1), _FEWEST_ROWS, _MOST_ROWS)
    rows = np.arange(len(store)) if len(store) <= most else values.distinct(random.integers(len(store), size=most))
    rows = rows[~flags.has(store.flags[rows], flags.CLOSING)]
    return rows if store.weight is None else rows[in_proportion(store.weight[rows])]


def _decisions(store: Store, rows: Indices) -> Decisions:
    logged = store.actions.logged_items(rows)
    # Counting each label once more keeps those that the sample lacks.
    items, action = by_frequency(np.append(np.arange(store.actions.count), logged))
    allowed = [store.actions.allows(rows, np.full(len(rows), item)) for item in items[:COMMON_ACTIONS]]
    return Decisions(
        labels=[store.codec.labels[item] for item in items],
        action=action[len(items) :],
        allowed=np.column_stack(allowed),
        offered=store.actions.offer_sizes(rows),
        propensity=None if store.propensity is None else store.propensity[rows].astype(np.float64),
    )


def _continuous_action(store: Store, counts: Indices) -> Iterator[str]:
    if store.codec.parametric:
        return
    numbers = values.as_numbers(pa.array(store.codec.labels, pa.string()))
    if looks_continuous(numbers[counts > 0], counts[counts > 0]):
        yield (
            f"The action looks continuous: it is a number with {np.count_nonzero(counts):,} different values in "
            f"{counts.sum():,} rows, and each is learned as a label on its own. Round it into a few levels, with the "
            "propensity of each level. If the numbers are ids, describe them in data.action_features."
        )


def _slates(store: Store) -> Iterator[str]:
    """Unlike a vector of settings, a list of items holds none twice, and has them in many orders."""
    actions = store.codec.actions
    if not (isinstance(actions, LabelledActions) and pa.types.is_list(actions.spelt.type)):
        return
    lengths, items = values.entries(actions.spelt)
    distinct = values.as_text(items).unique()
    pairs = values.owners(lengths) * len(distinct) + values.index_in(items, distinct)
    if len(values.distinct(pairs)) == len(pairs) and len(lengths) > _LISTS_FOR_EACH_ITEM * len(distinct):
        yield (
            f"The action looks like a slate: a list of up to {lengths.max()} of {len(distinct):,} items. Its "
            f"{len(lengths):,} different lists are learned as unrelated actions. {SLATES}"
        )


def _rare_labels(store: Store, rows: Indices) -> Iterator[str]:
    encoder = store.codec.row_encoder
    for feature, span in zip(encoder.features, encoder.spans, strict=True):
        if not isinstance(feature, Label) or not feature.labels:
            continue
        rare = np.mean(store.arrays["state"][rows, span.start] == 0)
        words = np.median([len(label.split()) for label in feature.labels[:1000]])
        if words >= (2 if rare > 0.5 else _SENTENCE) and (rare > 0.5 or len(feature.labels) > _MANY_LABELS):
            yield (
                f"Feature {feature.name!r} looks like free text, but each whole text is read as one label, and "
                f"{rare:.0%} of the rows have one that is too rare to learn from. Split it into a list of words."
            )
        elif rare > 0.5:
            yield (
                f"Feature {feature.name!r} is read as labels, and {rare:.0%} of the rows have one that is too rare to "
                "learn from. Group them more coarsely, or if it is text, split it into a list of words."
            )


def _effect_changed(
    store: Store, rows: Indices, episode: Indices, decisions: Decisions, rewards: Rewards
) -> Iterator[str]:
    if store.time is None or store.description.assignment_clusters or store.description.has_half_life:
        return
    step = rows - store.episode_start[episode]
    if label := changed_action(store.time[rows], step, store.episode_group[episode], decisions, rewards):
        yield (
            f"What action {label!r} does has changed over time, by more than noise or a season explains. A policy "
            "that is learned from all of these logs may suit the past. Let old rows count less with data.half_life, "
            "or leave them out, and judge it on the latest rows with data.split.test_from."
        )


def _hidden_time_limit(store: Store, rows: Indices, step: Indices, features: list[Variable]) -> Iterator[str]:
    """An end that the state cannot foresee adds a variance of about mean reward^2 * length to the targets."""
    length, reward = step.max() + 1, store.outcomes[rows, 0]
    ends = step[flags.has(store.flags[rows], flags.TERMINAL)]
    is_limit = length >= _LONG_EPISODE and 2 * (ends == length - 1).sum() > len(ends)
    if not is_limit or reward.mean() ** 2 * length < _NOISY_END * reward.var():
        return
    guesses = ((np.bincount(each.cell, step, CELLS) / each.sizes.clip(min=1))[each.cell] for each in features)
    if all(guess.var() < step.var() / 2 for guess in guesses):
        yield (
            f"Most episodes end after exactly {length} steps, and no feature counts them. To the learner that end is "
            "noise, which can hide what the actions do. Add the step to data.features, or mark those rows as "
            "truncated if the episodes could have gone on."
        )


def _one_draw_for_each_episode(decisions: Decisions, episode: Indices) -> Iterator[str]:
    if decisions.propensity is None or not keeps_one_action(episode, decisions.action):
        return
    later = decisions.propensity[1:][np.diff(episode) == 0]
    if later.mean() < _STAYING:
        yield (
            "The action hardly ever changes within an episode, but the propensities say that each row drew it afresh. "
            "Estimates will be biased. If it was drawn once, name the id in data.group in place of data.episode, or "
            "give later rows a propensity of 1."
        )


def _wrong_propensities(decisions: Decisions) -> str | None:
    if not (how := propensities.mismatch(decisions)):
        return None
    message = f"The propensities cannot be the probabilities of the actions taken: {how}. Estimates will be biased. "
    if (action := propensities.action_described(decisions)) is not None:
        label, chances = decisions.labels[action], decisions.fixed_chances
        value = "COLUMN" if chances is None else f"{chances[action]:.4g}"
        return message + (
            f"They fit as the probability of action {label!r} whichever was taken, like a probability of treatment. "
            f"If so, set data.propensity to {{{label!r}: {value}}}."
        )
    return message + (
        "Correct data.propensity; for the probability of treatment, write {ACTION: COLUMN}. Otherwise, set "
        "data.allowed_actions if some rows did not allow every action, data.weight if rows were subsampled, or "
        "data.group if whole clusters were given one action."
    )


def _leaks(
    key: str, variables: list[Variable], rewards: Rewards, decisions: Decisions | None, draws: Indices
) -> Iterator[str]:
    """Each column is named once, for the plainest sign against it."""
    following, imbalanced = [], []
    if decisions:
        drawn = [variable.take(draws) for variable in variables]
        following = [variable.name for variable in drawn if leaks.follows_from_action(variable, decisions)]
        if decisions.propensity is not None:
            chance = _CHANCE / max(len(drawn), 1)
            imbalanced = [
                variable.name for variable in drawn if leaks.chance_of_imbalance(variable, decisions) < chance
            ]
    reward_leaks = [variable.name for variable in variables if leaks.gives_away_reward(variable, rewards)]

    remove = _REMOVE.format(key=key)
    signs = [
        (following, f"follows from the action. {remove}"),
        (reward_leaks, f"{_GIVES_AWAY} {remove}"),
        (
            imbalanced,
            f"differs between the actions by more than the propensities explain. {remove} If it was known, the "
            "logging policy used it, and data.propensity must be each row's own.",
        ),
    ]
    named: set[str] = set()
    for names, sign in signs:
        if names := [name for name in dict.fromkeys(names) if name not in named]:
            yield f"{'Feature' if len(names) == 1 else 'Each of the features'} {listing(names, 10)} {sign}"
        named.update(names)


def _not_markov(store: Store, rows: Indices) -> Iterator[str]:
    if not (found := find_dependence(store, rows)):
        return
    what = found.name if found.name in (ACTION, REWARD) else repr(found.name)
    when = "one step" if found.steps == 1 else f"up to {found.steps:,} steps"
    history = store.codec.history
    steps = min(max(found.steps, history.steps if history else 0), limits.HISTORY_STEPS)
    yield (
        f"Earlier rows predict the reward beyond the state, so the state is not Markov: {what}, {when} back, explains "
        f"another {found.gain:.0%} of its variance. Let the policy see that with data.history: {{steps: {steps}}}"
        f"{', with it among the columns' if history else ''}, or add a feature that sums up the past."
    )
