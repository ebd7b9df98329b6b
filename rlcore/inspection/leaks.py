"""Signs that a column was not known before the decision."""

import numpy as np
from scipy.special import chdtrc, fdtrc, ndtr, xlogy

from rlcore.data.store.store import Store
from rlcore.errors import listing
from rlcore.inspection.decisions import Decisions, Rewards
from rlcore.inspection.propensities import excess_errors
from rlcore.inspection.regression import held_out_predictions, known_before, r_squared
from rlcore.inspection.variables import CELLS, Indices, Variable, explained_share, own_features, ranks

_FEWEST_ROWS, _FEWEST_IN_A_CELL = 40, 10
_FEWEST_REGRESSED_ROWS, _MOST_REGRESSED_ROWS = 100, 20_000
_CHANCE_OF_NO_EFFECT = 1e-3
_MOST_SUSPECTS, _TELLING_SHARE = 500, 0.03  # a feature that alone explains this much of the reward is named
NEGLIGIBLE_EFFECT = 0.003  # in standard deviations of the reward: what an imperfect fit of a leak may leave
_MOST, _NEARLY_ALL = 0.9, 0.95  # of a variance
_NEARLY_ALL_IN_EPISODES = 0.995  # where the reward is often a function of the state, and rightly so


def follows_from_action(variable: Variable, decisions: Decisions) -> bool:
    """Whether the action settles the column, or settles whether it has some value, such as a cost of 0."""
    if len(decisions) < _FEWEST_ROWS:
        return False
    table, sizes = variable.counts_by(decisions.action, len(decisions.labels)), variable.sizes
    # Of the pairs of rows with one action and the first in the cell, the share that have the second there too.
    pairs = table @ (decisions.counts - 1)
    together = (table * (table - 1)).sum(1) / pairs.clip(min=1)
    by_chance = sizes / len(decisions)
    is_settled = together - by_chance >= _NEARLY_ALL * (1 - by_chance)
    if variable.numbers is not None:
        present = ~np.isnan(variable.numbers)
        is_settled[:-1] |= explained_share(variable.numbers[present], decisions.action[present]) >= _NEARLY_ALL
    is_common = np.minimum(sizes, len(decisions) - sizes) >= _FEWEST_IN_A_CELL

    # It may be the other way round: the column settled the action. Then no other had a chance in those rows.
    options = decisions.offered if decisions.propensity is None else 1 / decisions.propensity
    had_others = np.bincount(variable.cell, options, CELLS) > 1.1 * sizes * np.count_nonzero(table, 1)
    return bool((is_settled & is_common & had_others).any())


def chance_of_imbalance(variable: Variable, decisions: Decisions) -> float:
    """The p-value that the column was known before the action was drawn.

    Without propensities, every row is taken to have had the same chances.
    """
    if decisions.propensity is not None and decisions.fixed_chances is None:
        return _chance_of_excess(variable, decisions)
    common = decisions.allowed.shape[1]
    is_open = decisions.allows_all & (decisions.action < common)
    tables = (
        np.bincount((cell * common + decisions.action)[is_open], minlength=CELLS * common).reshape(CELLS, common)
        for cell in (variable.cell, variable.coarse_cell)
    )
    return 2 * min(map(_chance_of_independence, tables))


def _chance_of_excess(variable: Variable, decisions: Decisions) -> float:
    """Weighted by 1 / propensity, no action's rows hold more of any value than all the rows do."""
    assert decisions.propensity is not None
    common, weight = decisions.allowed.shape[1], 1 / decisions.propensity
    action = np.minimum(decisions.action, common)
    stood_for = variable.counts_by(action, common + 1, weight)[:, :common]
    variance = variable.counts_by(action, common + 1, weight * (weight - 1))[:, :common]
    possible = np.column_stack([np.bincount(variable.cell, is_allowed, CELLS) for is_allowed in decisions.allowed.T])
    sets = np.eye(CELLS)
    if variable.numbers is not None:  # also all that lies below, or above, each cell
        sets = np.vstack([sets, np.tri(CELLS), 1 - np.tri(CELLS)])
    errors = excess_errors(sets @ stood_for, sets @ possible, sets @ variance)
    return float(ndtr(-errors.max()) * max(np.count_nonzero(stood_for), 1))


def _chance_of_independence(table: np.ndarray) -> float:
    """By the G-test with Williams' correction, leaving out the rows and columns that are too thin for it."""
    table = table[:, table.sum(0) >= 2 * _FEWEST_IN_A_CELL]
    table = table[table.sum(1) >= max(_FEWEST_IN_A_CELL, 3 * table.shape[1])]
    table = table[:, table.any(0)]
    if min(table.shape) < 2:
        return 1.0
    total, down, across = table.sum(), table.sum(1), table.sum(0)
    degrees = (len(down) - 1) * (len(across) - 1)
    deviance = 2 * xlogy(table, table * total / np.outer(down, across)).sum()
    correction = 1 + ((total / down).sum() - 1) * ((total / across).sum() - 1) / (6 * total * degrees)
    return float(chdtrc(degrees, max(deviance, 0) / correction))


def gives_away_reward(variable: Variable, rewards: Rewards) -> bool:
    """Whether the column alone tells the reward, or whether there was any."""
    variable, rank = variable.take(rewards.known), rewards.rank[rewards.known]
    is_paid = rewards.amount[rewards.known] != 0
    if len(rank) < _FEWEST_ROWS or len(rank) - np.unique(rank, return_counts=True)[1].max() < _FEWEST_IN_A_CELL:
        return False
    shares = []
    if variable.numbers is not None:
        numbers = np.nan_to_num(variable.numbers)
        shares += [_correlation(column, rank) ** 2 for column in (numbers, ranks(numbers))]
    if rewards.is_sequential:
        return max(shares, default=0) >= _NEARLY_ALL_IN_EPISODES
    shares.append(explained_share(rank, variable.cell))
    if min(is_paid.sum(), (~is_paid).sum()) >= _FEWEST_IN_A_CELL:
        shares.append(explained_share(is_paid * 1.0, variable.cell))
    return max(shares) >= _NEARLY_ALL


def features_give_away_reward(store: Store, rows: Indices) -> str | None:
    """A message, if in these single steps the features together tell the reward, and leave the action nothing to do."""
    rows = rows[:: 1 + len(rows) // _MOST_REGRESSED_ROWS]
    reward, action = store.outcomes[rows, 0].astype(np.float64), store.action[rows].astype(np.int64)
    if len(rows) < _FEWEST_REGRESSED_ROWS or not np.ptp(action):
        return None
    predicted = held_out_predictions(known_before(store, rows), reward, rows)
    if (explained := r_squared(predicted, reward)) < _MOST:
        return None
    residuals, by_action = Rewards(reward - predicted, is_sequential=False), Variable.of_labels("", action)
    is_material = explained_share(residuals.amount, by_action.cell) * (1 - explained) > NEGLIGIBLE_EFFECT**2
    if is_material and chance_of_no_bearing(by_action, residuals, np.zeros_like(action)) < _CHANCE_OF_NO_EFFECT:
        return None
    alone = {
        feature.name: explained_share(reward, feature.cell) for feature in own_features(store, rows, _MOST_SUSPECTS)
    }
    suspects = [name for name in sorted(alone, key=alone.__getitem__, reverse=True) if alone[name] > _TELLING_SHARE]
    return (
        f"Together, the features give away the reward: without the action they explain {explained:.0%} of it. "
        + f"Those that say most are {listing(suspects)}. " * bool(suspects)
        + "If some were not known before the decision, remove them: they hide what the action did."
    )


def chance_of_no_bearing(variable: Variable, rewards: Rewards, action: np.ndarray) -> float:
    """The p-value that the column says nothing of the reward, under any of the commonest actions."""
    chances = []
    for rows in [rewards.known, *(rewards.known & (action == at) for at in range(min(action.max() + 1, 4)))]:
        cell = variable.coarse_cell[rows]
        between = np.count_nonzero(np.bincount(cell)) - 1  # degrees of freedom
        within = len(cell) - between - 1
        unexplained = max(1 - explained_share(rewards.rank[rows], cell), 1e-12)
        if between > 0 and within > 0:
            ratio = ((between + within) / unexplained - within) / between
            chances.append(float(fdtrc(between, within, max(ratio, 0))))
    return min(chances, default=1) * max(len(chances), 1)


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.corrcoef(first, second)[0, 1]) if first.var() else 0.0
