"""Each fast path against its slow twin."""

import pytest
import torch

from rlcore import CategoricalHead, Head, Layout, QNetwork, QuantileHead, State, ValueScale
from rlcore.networks.bodies import MLP, MLPConfig
from rlcore.networks.q_network import Blueprint
from rlcore.networks.reuse import reusing


def assert_same_with_gradients(fast, slow, parameters):
    torch.testing.assert_close(fast, slow, rtol=1e-4, atol=1e-4)
    upstream = torch.randn_like(fast)
    gradients = (torch.autograd.grad(each, parameters, upstream, allow_unused=True) for each in (fast, slow))
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-3)


def network(actions, head, dueling):
    torch.manual_seed(0)
    blueprint = Blueprint(MLP, MLPConfig(hidden=[128], dueling=dueling), Layout(4), actions)
    return QNetwork(blueprint, head, ValueScale(center=3, spread=2))


@pytest.mark.slow
@pytest.mark.parametrize("dueling", [False, True])
@pytest.mark.parametrize("rows", [5, 700])
@pytest.mark.parametrize("head", [Head(), QuantileHead(size=51), CategoricalHead(size=51, v_min=-1, v_max=4)])
def test_the_cheap_answers_match_the_full_output(head, rows, dueling):
    q = network(8, head, dueling)
    state, action, parameters = State(torch.randn(rows, 4)), torch.randint(7, (rows,)), list(q.parameters())
    assert_same_with_gradients(q.at(state, action), q.outputs(state)[torch.arange(rows), action].squeeze(1), parameters)
    full = q.outputs(state)
    mean = full.exp() @ torch.linspace(-1, 4, 51) if isinstance(head, CategoricalHead) else full.mean(2)
    assert_same_with_gradients(q.values(state), mean, parameters)


def test_dueling_values_average_to_the_state_value():
    q, state = network(5, Head(), dueling=True), State(torch.randn(6, 4))
    state_value = q.hidden(state) @ q.readout.weight[-1, 0] + q.readout.bias[-1]
    torch.testing.assert_close(q.values(state).mean(1), 3 + 2 * state_value)


@pytest.mark.parametrize("dueling", [False, True])
@pytest.mark.parametrize("items", [4, 500])
def test_candidates_match_scoring_each_pair_alone(items, dueling):
    q = network(Layout(3), Head(), dueling)
    state, parameters = (
        State(torch.randn(6, 4), torch.randn(items, 3), torch.randint(items, (6, 3))),
        list(q.parameters()),
    )

    def slow():
        pairs = [
            State(state.features[[row]], state.items[[int(item)]]) for row in range(6) for item in state.candidates[row]
        ]
        return torch.cat([q.values(pair) for pair in pairs]).view(6, 3)

    assert_same_with_gradients(q.values(state), slow(), parameters)
    assert_same_with_gradients(q.at(state, torch.full((6,), 2)), slow()[:, 2], parameters)


@pytest.mark.parametrize("actions", [8, Layout(3)])
@pytest.mark.parametrize("head", [Head(), CategoricalHead(size=5, v_min=-1, v_max=4)])
def test_remembered_outputs_change_nothing(actions, head):
    q, action = network(actions, head, dueling=True), torch.tensor([0, 3, 3, 1])
    state = State(torch.randn(4, 4), None if actions == 8 else torch.randn(8, 3))
    plain = q.at(state, action)
    with reusing([q]):
        with torch.no_grad():
            q.values(state)  # what was computed without gradients must not be reused with them
        q.values(state)
        assert_same_with_gradients(q.at(state, action), plain, list(q.parameters()))
        with torch.no_grad():
            assert not q.hidden(state).requires_grad
            q.hidden(state).zero_()
            torch.testing.assert_close(q.at(state, action), plain)
            state.features.neg_()
            torch.testing.assert_close(q.values(state), q.values(State(state.features.clone(), state.items)))
