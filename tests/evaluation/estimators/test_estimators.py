"""Every estimator by hand, on two episodes of unequal length.

With gamma 0.5, the first has rewards 1, 2 and ratios 2, 2; the second has reward 4 and ratio 0.5.
"""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binom

from rlcore.evaluation.estimators import estimators as e
from rlcore.evaluation.estimators.weights import CumulativeWeights, remembering_one_step
from rlcore.evaluation.sample.censoring import Uncut
from rlcore.evaluation.scores import clustered_error
from rlcore.evaluation.verdict.intervals import interval

REWARD, RATIO = np.array([1.0, 2, 4]), np.array([2, 2, 0.5])
Q, V = np.array([2.0, 1, 3]), np.array([3.0, 2, 1])


def logged(step, reward, terminal, gamma=0.5):
    step, terminal = np.array(step), np.array(terminal)
    group = np.cumsum(step == 0) - 1
    rows, outcomes, ones = np.arange(len(step)), np.array(reward, float)[:, None], np.ones(len(step))
    return Uncut(rows, step, group, outcomes, gamma * ~terminal, terminal, ones > 0, ones).cut()


def terms(episodes, ratio, q=None, v=None):
    q, v = (np.zeros(len(ratio)) if each is None else each for each in (q, v))
    return e.Terms(episodes, ratio, episodes.outcomes[:, 0], q, v, CumulativeWeights(episodes, ratio))


TERMS = terms(logged([0, 1, 0], REWARD, [False, True, True]), RATIO, Q, V)


def test_one_step():
    assert e.direct_method(TERMS).mean == pytest.approx(2)
    assert e.ips(TERMS).mean == pytest.approx((2 + 4 + 2) / 3)
    assert e.snips(TERMS).mean == pytest.approx(8 / 4.5)
    assert e.doubly_robust(TERMS).mean == pytest.approx(2 + (-2 + 2 + 0.5) / 3)


def test_importance_sampling():
    assert e.pdis(TERMS).mean == pytest.approx((2 * 1 + 4 * 0.5 * 2 + 0.5 * 4) / 2)
    # The ended episode keeps its weight of 0.5 in the second step's total.
    assert e.weighted_pdis(TERMS).mean == pytest.approx((2 * 1 + 0.5 * 4) / 2.5 + 0.5 * 4 * 2 / 4.5)
    assert TERMS.cumulative.effective_sample_size == pytest.approx(4.5**2 / (16 + 0.25))


def test_sequential_dr_by_its_recursion():
    second_step = 2 + 2 * (2 - 1)
    assert e.sequential_dr(TERMS).values == pytest.approx([3 + 2 * (1 + 0.5 * second_step - 2), 1 + 0.5 * (4 - 3)])


def test_wdr_by_the_papers_formula():
    first_step = (2 * (1 - 2) + 0.5 * (4 - 3)) / 2.5 + (3 + 1) / 2
    second_step = 0.5 * (4 / 4.5 * (2 - 1) + 2 / 2.5 * 2)
    assert e.wdr(TERMS).mean == pytest.approx(first_step + second_step)
    assert e.wdr(TERMS, steps=0).mean == 2


def test_marginalised_dr():
    marginal = e.Marginal(mu=np.array([2, 0.5, 1]), start=np.array([3.0, 1]), delta=TERMS.delta)
    assert e.marginalised_dr(replace(TERMS, marginal=marginal)).values == pytest.approx([3 + 2 * 0 + 0.5 * 1, 1 + 1])


def test_marginal_weights_that_remember_every_step_are_the_cumulative_ones():
    assert remembering_one_step(TERMS.logged, np.array([2, 7, 7]), RATIO) == pytest.approx(TERMS.cumulative.plain)


def test_magic_weighs_bias_against_variance():
    """The last column's mean has variance 4. The first is steady, but 1 outside its interval: the blend is 4 to 1."""
    noisy = 10 + np.tile([20.0, -20], 50)
    edge = 10 + 1.645 * clustered_error(noisy, np.arange(100))
    shares = e.least_squared_error_shares(np.column_stack([np.full(100, edge + 1), noisy]), np.arange(100))
    assert shares == pytest.approx([0.8, 0.2])


def test_a_score_is_its_episodes_influence_on_a_normalised_estimate():
    """Against the slow twin: estimate again without each episode."""
    random, count = np.random.default_rng(0), 2000
    lengths = random.integers(1, 4, count)
    step, episode = np.concatenate([np.arange(each) for each in lengths]), np.repeat(np.arange(count), lengths)
    ends = step == lengths[episode] - 1
    reward, ratio, q, v = random.uniform(0.5, 1.5, (4, len(step)))

    def wdr(kept):
        return e.wdr(terms(logged(step[kept], reward[kept], ends[kept]), ratio[kept], q[kept], v[kept]))

    whole = wdr(episode >= 0)
    influences = [(count - 1) * (whole.mean - wdr(episode != each).mean) for each in range(10)]
    assert whole.values[:10] - whole.mean == pytest.approx(influences, abs=0.005)


def test_weights_do_not_overflow_on_long_episodes():
    step = np.tile(np.arange(3000), 2)
    found = terms(logged(step, np.ones(6000), step == 2999, gamma=1.0), np.repeat([10.0, 9.0], 3000))
    assert e.weighted_pdis(found).mean == pytest.approx(3000)
    assert found.cumulative.effective_sample_size == pytest.approx(1)


def test_truncated_episodes_are_made_up_for():
    """Of four episodes that go on, one is cut after a step and two after two; a fifth ends at once."""
    episodes = logged([0, 0, 1, 0, 1, 0, 1, 2, 0], np.ones(9), [False] * 8 + [True], gamma=1.0)
    assert episodes.horizon == 2
    assert episodes.returns[episodes.first].mean() == pytest.approx(1 + 4 / 5)
    later = np.where(episodes.terminal | (episodes.step > 0), 0, 1.0)  # with a right model, the cut adds no noise
    assert e.logged_return(episodes, 0, later).values == pytest.approx([2, 2, 2, 2, 1])


def test_possible_returns():
    """At gamma 0.5, steps that go on pay 1 or 2, and last ones 0 or 3, within a limit of two steps."""
    episodes = logged([0, 1] * 20, [1, 0, 2, 3] * 10, [False, True] * 20)
    assert episodes.bounds[:, 0] == pytest.approx([0, 2 + 0.5 * 3], abs=1e-5)


@pytest.mark.parametrize("chance", [0.01, 0.02, 0.05, 0.1, 0.3])
def test_intervals_cover_rare_clicks_exactly(chance):
    """100 of 1,000 rows match the policy; the others click as often. Every count of clicks is weighed by its chance."""
    covered = 0
    for clicks in range(60):
        reward = np.r_[np.arange(100) < clicks, np.arange(900) < 900 * chance]
        found = interval(e.snips(terms(logged([0] * 1000, reward, [True] * 1000), 10.0 * (np.arange(1000) < 100))))
        covered += binom.pmf(clicks, 100, chance) * (found.low <= chance <= found.high)
    assert covered >= 0.94
