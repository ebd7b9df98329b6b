"""LSTD and the marginal weights, on a chain whose answers can be worked out by hand.

State A leads to B, where the episode ends. The features are the constant and "is B", and the discount is 1/2.
"""

import pytest
import torch

from rlcore.evaluation.nuisance.least_squares import FeatureBatch, Moments, lstd, minimax_weights

A, B, END = [1.0, 0.0], [1.0, 1.0], [0.0, 0.0]


def batch(rows, weight):
    phi, next_phi = torch.tensor(rows, dtype=torch.float64).unbind(1)
    return FeatureBatch(phi, next_phi / 2, torch.tensor(weight, dtype=torch.float64))


def test_values_by_hand():
    """A pays 1. B pays 0 once and, with three times the weight, 8. So V(B) = 6 and V(A) = 1 + 6 / 2."""
    first, second = batch([(A, B), (B, END)], [1, 1]), batch([(B, END)], [3])
    rewards = torch.tensor([[1.0], [0.0], [8.0]], dtype=torch.float64)
    theta = lstd([(first, rewards[:2]), (second, rewards[2:])], ridge=1e-9)
    assert (torch.tensor([A, B], dtype=torch.float64) @ theta).flatten().tolist() == pytest.approx([4, 6], rel=1e-4)


def test_a_large_ridge_leaves_one_value_for_all_states():
    """The TD errors 1 + v / 2 - v and 6 - v add up to 0."""
    rewards = torch.tensor([[1.0], [6.0]], dtype=torch.float64)
    theta = lstd([(batch([(A, B), (B, END)], [1, 1]), rewards)], ridge=1e9)
    assert theta.flatten().tolist() == pytest.approx([14 / 3, 0], abs=1e-4)


def test_marginal_weights_by_hand():
    """Two episodes begin in A. The logged action there leads on to B in one, and ends the other.

    The policy always takes the first, so the importance ratios are 2 and 0, and it is in B twice as often as the logs.
    A row's weight is its discount times its own ratio.
    """
    rows = batch([(A, B), (A, END), (B, END)], [2, 0, 0.5])
    beta = minimax_weights([(rows, torch.tensor([1.0, 1.0, 0.0], dtype=torch.float64))], ridge=1e-9)
    assert (1 + rows.phi @ beta).tolist() == pytest.approx([1, 1, 2], rel=1e-4)


def test_the_ridge_grows_until_the_fixed_point_is_stable():
    """The second feature triples at every step, so the ridge r must bring 3 / (1 + r) under 1."""
    moments = Moments(torch.eye(2, dtype=torch.float64), torch.diag(torch.tensor([0.5, 3.0], dtype=torch.float64)))
    assert moments.stable_ridge(0.25)[1, 1] == 4 and moments.stable_ridge(2.5)[1, 1] == 2.5


def test_no_rows_give_a_system_of_the_full_size():
    assert Moments.zero(3).stable_ridge(1.0).shape == (3, 3)
