"""LSTD and the marginal weights, on a chain whose answers can be worked out by hand.

In state A the action "on" leads to B, where the episode ends, and "off" ends it at once. The policy always goes on.
The features are one-hot, and the discount is 1/2.
"""

import pytest
import torch

from rlcore.evaluation.nuisance.least_squares import Moments, lstd, minimax_weights, regularised_inverse

A_ON, A_OFF, B = torch.eye(3, dtype=torch.float64)
END = torch.zeros(3, dtype=torch.float64)
NONE = torch.zeros(3, dtype=torch.float64)


def moments(*rows):
    """Each row is its features, the next state's, its weight and its reward."""
    phi, next_phi, weight, reward = zip(*rows, strict=True)
    numbers = torch.tensor([weight, reward], dtype=torch.float64)
    return Moments.of(torch.stack(phi), torch.stack(next_phi) / 2, numbers[0], numbers[1, :, None])


def test_values_by_hand():
    """Going on pays 1. B pays 0 once and, with three times the weight, 8. So Q(B) = 6 and Q(A, on) = 1 + 6 / 2."""
    both = moments((A_ON, B, 1, 1), (B, END, 1, 0)).plus(moments((A_OFF, END, 1, 5), (B, END, 3, 8)))
    assert lstd(regularised_inverse(both, NONE, NONE), both).flatten().tolist() == pytest.approx([4, 5, 6])


def test_the_ridges_shrink_a_value_as_their_equation_says():
    """Four rows pay 6 and end. theta minimises (4 theta - 24)^2 / (4 + 4) + theta^2, which gives 4."""
    found = moments((B, END, 4, 6))
    inverse = regularised_inverse(found, ridge=NONE + 1, gram_ridge=NONE + 4)
    assert lstd(inverse, found).flatten().tolist() == pytest.approx([0, 0, 4])


def test_a_singular_system_has_a_finite_solution():
    """Doubled features undo the discount, so A is 0 and LSTD has no fixed point."""
    found = moments((B, 2 * B, 1, 1))
    assert lstd(regularised_inverse(found, NONE + 1, NONE + 1), found).flatten().tolist() == [0, 0, 0]


def test_marginal_weights_by_hand():
    """Of two episodes, one went on. The policy would make that choice twice, and be in B twice, a step later.

    The first guess is the discount times the row's own ratio: 2, 0 and 1/2. It misses that B is reached more often.
    """
    found = moments((A_ON, B, 1, 0), (A_OFF, END, 1, 0), (B, END, 1, 0))
    guess = torch.tensor([2, 0, 0.5], dtype=torch.float64)
    imbalance = 2 * A_ON - guess @ torch.stack([A_ON - B / 2, A_OFF, B])
    beta = minimax_weights(regularised_inverse(found, NONE, NONE), imbalance)
    assert (guess + beta).tolist() == pytest.approx([2, 0, 1])
