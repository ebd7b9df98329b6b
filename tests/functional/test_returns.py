import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rlcore import discounted_returns, generalized_advantages

T, F = True, False


def test_returns_by_hand():
    rewards, terminal, truncated = (
        torch.tensor([1.0, 2, 4, 8, 16]),
        torch.tensor([F, T, F, F, F]),
        torch.tensor([F, F, F, T, F]),
    )
    assert discounted_returns(rewards, terminal, truncated, gamma=0.5).tolist() == [2, 2, 8, 8, 16]
    bootstrapped = discounted_returns(rewards, terminal, truncated, gamma=0.5, next_values=torch.full((5,), 100.0))
    assert bootstrapped.tolist() == [2, 2, 33, 58, 66]


def slow_advantages(rewards, values, next_values, terminal, truncated, gamma, lam):
    found, later = [], 0
    for t in reversed(range(len(rewards))):
        error = rewards[t] + (0 if terminal[t] else gamma[t] * next_values[t]) - values[t]
        later = error + (0 if terminal[t] or truncated[t] else gamma[t] * lam[t] * later)
        found.append(later)
    return torch.stack(found[::-1])


@given(st.integers(1, 70), st.integers(0, 1000))
def test_advantages_and_their_gradients_match_a_loop(steps, seed):
    torch.manual_seed(seed)
    rewards, values, next_values = torch.randn(3, steps, dtype=torch.float64)
    terminal, truncated = torch.rand(2, steps) < 0.1
    factors = (torch.rand(2, steps, dtype=torch.float64) * (torch.rand(2, steps) < 0.9)).requires_grad_()
    fast = generalized_advantages(rewards, values, next_values, terminal, truncated, gamma=factors[0], lam=factors[1])
    slow = slow_advantages(rewards, values, next_values, terminal, truncated, *factors)
    torch.testing.assert_close(fast, slow)
    torch.testing.assert_close(
        *(torch.autograd.grad(each.square().sum() + 0 * factors.sum(), factors) for each in (fast, slow))
    )


def test_nothing_leaks_between_episodes():
    returns = discounted_returns(torch.tensor([1.0, 1, torch.nan, torch.inf]), torch.tensor([F, T, F, T]), gamma=1)
    assert returns[:2].tolist() == [2, 1]


def test_a_column_is_not_broadcast():
    with pytest.raises(ValueError, match=r"terminal has shape \[3, 1\], but rewards has \[3\]"):
        discounted_returns(torch.ones(3), torch.zeros(3, 1), gamma=0.9)
