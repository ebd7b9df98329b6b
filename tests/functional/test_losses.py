import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rlcore import functional as fn


def test_td_losses_by_hand():
    value, target = torch.tensor([0.0, 0.0]), torch.tensor([0.5, -3.0])
    assert fn.td_loss(value, target).tolist() == [0.25, 9]
    assert fn.td_loss(value, target, "huber").tolist() == [0.125, 2.5]
    assert fn.td_loss(value, target, "huber", delta=2).tolist() == [0.125, 4]
    with pytest.raises(ValueError, match=r"\[2, 1\].*\[2\]"):
        fn.td_loss(value[:, None], target)


def test_projection_by_hand():
    """On an atom, between two, and past the edge."""
    projected = fn.project_distribution(torch.tensor([[1.0, 0.25, 7.0]]), torch.tensor([[0.5, 0.25, 0.25]]), 0, 2)
    assert projected.tolist() == [[0.1875, 0.5625, 0.25]]


@given(
    st.integers(2, 60), st.floats(-50, 50), st.floats(0.01, 100), st.sampled_from([0.0, 0.5, 1.0]), st.integers(0, 99)
)
def test_projection_matches_its_definition_and_keeps_the_mass(count, low, width, discount, seed):
    torch.manual_seed(seed)
    atoms = torch.linspace(low, low + width, count, dtype=torch.float64)
    positions = torch.tensor([[0], [width / 3], [-2 * width], [low]], dtype=torch.float64) + discount * atoms
    probabilities = torch.randn(4, count, dtype=torch.float64).softmax(1)
    nearness = 1 - (positions.clamp(low, low + width)[:, :, None] - atoms).abs() * (count - 1) / width
    projected = fn.project_distribution(positions, probabilities, low, low + width)
    torch.testing.assert_close(projected, (nearness.clamp(min=0) * probabilities[:, :, None]).sum(1))
    torch.testing.assert_close(projected.sum(1), torch.ones(4, dtype=torch.float64))


def slow_quantile_loss(quantiles, targets, kappa):
    errors = targets[:, None, :] - quantiles[:, :, None]
    huber = torch.where(errors.abs() < kappa, errors**2 / 2, kappa * (errors.abs() - kappa / 2))
    levels = (torch.arange(quantiles.shape[1]) + 0.5) / quantiles.shape[1]
    return ((levels[:, None] - (errors < 0).float()).abs() * huber).mean((1, 2))


def test_quantile_loss_by_hand():
    # Levels 1/4 and 3/4; errors 0.5 and 3 for the first quantile, -1.5 and 1 for the second.
    expected = (0.25 * 0.125 + 0.25 * 2.5 + 0.25 * 1 + 0.75 * 0.5) / 4
    assert fn.quantile_huber_loss(torch.tensor([[0.0, 2]]), torch.tensor([[3.0, 0.5]])).item() == pytest.approx(
        expected
    )


@given(
    st.integers(1, 40),
    st.integers(1, 40),
    st.sampled_from([0, 1e5]),
    st.sampled_from([1, 300]),
    st.sampled_from([0.05, 1, 5]),
    st.booleans(),
)
def test_quantile_loss_and_gradient_match_all_pairs(count, samples, offset, spread, kappa, ties):
    torch.manual_seed(count * 41 + samples)
    quantiles, targets = (
        offset + spread * torch.randn(5, size).round(decimals=0 if ties else 5) for size in (count, samples)
    )
    exact = quantiles.double().requires_grad_()
    fast, slow = (
        fn.quantile_huber_loss(quantiles.requires_grad_(), targets, kappa),
        slow_quantile_loss(exact, targets.double(), kappa),
    )
    torch.testing.assert_close(fast, slow.float(), rtol=1e-5, atol=1e-6)
    upstream = torch.randn(5)
    gradients = (
        torch.autograd.grad(fast, quantiles, upstream)[0],
        torch.autograd.grad(slow, exact, upstream.double())[0],
    )
    torch.testing.assert_close(gradients[0], gradients[1].float(), rtol=1e-5, atol=1e-6)


def test_cql_penalty_counts_only_allowed_actions():
    values, allowed = torch.tensor([[0.0, math.log(3), 100]]), torch.tensor([[True, True, False]])
    assert fn.cql_penalty(values, torch.tensor([0]), allowed).item() == pytest.approx(math.log(4))


def test_bcq_is_relative_to_the_likeliest_allowed_action():
    logits, allowed = torch.tensor([[0.9, 0.07, 0.02, 0.01]]).log(), torch.tensor([[False, True, True, True]])
    assert fn.likely_actions(logits, allowed, 0.2).tolist() == [[False, True, True, False]]
    assert fn.likely_actions(logits, allowed, 1).tolist() == [[False, True, False, False]]
    assert allowed.tolist() == [[False, True, True, True]]


def test_probabilities_by_hand():
    values, allowed = torch.tensor([[0.0, 2 * math.log(3), 9]]), torch.tensor([[True, True, False]])
    assert fn.action_probabilities(values, allowed, 0).tolist() == [[0, 1, 0]]
    assert fn.action_probabilities(values, allowed, 2)[0].tolist() == pytest.approx([0.25, 0.75, 0])
