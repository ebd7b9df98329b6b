"""The ensemble's mechanics, against slow twins and values worked by hand."""

from functools import partial
from itertools import islice

import numpy as np
import pyarrow as pa
import pytest
import torch

import rlcore
from rlcore import Layout
from rlcore.networks.ensemble.batched_mlp import BatchedMLP
from rlcore.networks.ensemble.held_out import Expansion, expand_objective
from rlcore.networks.ensemble.shrinkage import GroupLasso, Ridge
from rlcore.networks.ensemble.stacking import stack
from tests.helpers import QUICK_ENSEMBLE, TRAINERS, experiment, fit, offers, offers_config


def trained(kind="dqn", steps=12, **changes):
    prepared = experiment(offers_config(trainer=kind), QUICK_ENSEMBLE | changes)
    trainer = prepared.trainer()
    for batch in islice(prepared.batches(), steps):
        trainer.step(batch)
    return trainer, batch


def stacked(errors, prior):
    """For a squared error, from each member's `errors` [M, rows]. The last member is the anchor."""
    variance = np.square(errors).mean(1).min()
    hessian = errors @ errors.T / variance
    return stack(prior, hessian @ prior, hessian, [prior], [len(prior) - 1])


def shrunken(gamma, steps):
    """Both members are so penalised that the best mix would take the first beyond its whole."""
    members = [{"penalty": 1.5}, {"penalty": 100}]
    settings = {"network.advantages": members, "run.steps": steps, "run.batch_size": 128, "gamma": gamma}
    return experiment(offers_config(offers(1000)), QUICK_ENSEMBLE | settings)


@pytest.mark.parametrize("gamma", [0, 0.9])
def test_no_step_sees_a_negative_share_and_shrinkage_is_undone_once_unless_values_are_bootstrapped(gamma):
    prepared, least = shrunken(gamma, 100), []
    trainer = prepared.trainer()
    trainer.network.body.towers.register_forward_hook(
        lambda towers, *_: least.append(trainer.network.shares.min().item()) if towers.training else None
    )
    batches = prepared.batches()
    for batch in islice(batches, 100):
        trainer.step(batch)
    assert (trainer.network.advantage_shares[1] < 0) == (gamma == 0)
    trainer.step(next(batches))  # as when a finished run is given more steps
    assert len(least) > 100 and min(least) > 0 and trainer.target_network.shares.min() > 0


def test_a_label_that_only_names_the_episode_has_no_say():
    logs = offers()
    config = offers_config(logs.append_column("serial", logs["id"].cast("string")), features=["x", "serial"])
    policy = fit(config, QUICK_ENSEMBLE)
    values = policy.q_values(pa.table({"x": [0.5] * 50, "serial": list(map(str, range(50))), "allowed": [["a"]] * 50}))
    assert np.ptp(values[:, 0]) < 1e-6


def test_towers_are_separate_networks():
    torch.manual_seed(0)
    towers = BatchedMLP(Layout(2, (3, 40)), sharp=[False, True], hidden=[4, 5], embedding=2)
    for parameter in towers.parameters():
        parameter.data.normal_()
    features = torch.tensor([[0.3, -1.0, 2, 17], [2.0, 0.1, 0, 39]])
    for row, (*numbers, few, many) in enumerate(features.tolist()):
        inputs = torch.tensor([*numbers, *(2.0 * (few == label) for label in range(3))])
        ramps = (towers.ramp_offsets[..., 0] + towers.ramp_slopes[..., 0] * inputs[:2]).clamp(-1, 1).flatten()
        for at in range(2):
            first = towers.entry[at] @ inputs + towers.table_entry[at] @ towers.table[int(many), at]
            first = first + towers.entry_bias[at, :, 0] + (towers.ramp_entry[0] @ ramps if at == 1 else 0)
            second = towers.weights[0][at] @ torch.nn.functional.hardswish(first) + towers.biases[0][at, :, 0]
            torch.testing.assert_close(towers(features)[at, :, row], torch.nn.functional.hardswish(second))


def test_each_ramp_rises_across_an_equal_share_of_the_rows():
    towers, skewed = BatchedMLP(Layout(1), [True], [4], 2), torch.linspace(0, 2, 1000)[:, None].exp()
    towers.place_bins(skewed)
    rising = (towers.ramp_offsets + towers.ramp_slopes * skewed.T).abs() < 1
    assert rising.float().mean((1, 2)).tolist() == pytest.approx([0.96 / 8] * 8, abs=0.005)


def test_a_counts_rare_top_value_gets_a_ramp_of_its_own():
    towers = BatchedMLP(Layout(1), [True], [4], 2)
    towers.place_bins(torch.tensor([0.0] * 900 + [1] * 60 + [2] * 30 + [3] * 10)[:, None])
    ramps = (towers.ramp_offsets + towers.ramp_slopes * torch.tensor([2.0, 3.0])).clamp(-1, 1)
    assert ramps[-1, 0].tolist() == [-1, 1]


@pytest.mark.parametrize(
    ("kind", "formula"),
    [
        (partial(GroupLasso, is_dense=torch.tensor(False)), lambda w: w.norm(dim=1).sum(1)),
        (partial(GroupLasso, is_dense=torch.tensor(True)), lambda w: w.norm(dim=(1, 2)) * w.shape[2] ** 0.5),
        (Ridge, lambda w: 0.03 * w.square().sum((1, 2))),
    ],
)
def test_penalties_have_their_formulas_value_and_gradient(kind, formula):
    weight, strengths = torch.randn(3, 4, 5, generator=torch.Generator().manual_seed(0)), torch.tensor([0.0, 1.0, 2.5])
    value = strengths @ formula(weight.requires_grad_())
    with torch.no_grad():
        penalty = kind(weight, strengths[:, None, None])
        penalty.add_gradient()
        torch.testing.assert_close(penalty.value(), value)
    torch.testing.assert_close(weight.grad, torch.autograd.grad(value, weight)[0], rtol=1e-3, atol=1e-3)


def test_stacking_finds_the_true_mix_in_many_rows_and_keeps_the_prior_in_few():
    random, prior = np.random.default_rng(0), np.array([0.2, 0.3, 0.5])
    outputs = np.vstack([0.1 * random.normal(size=(2, 400_000)), np.zeros(400_000)])
    errors = 1.3 * outputs[0] + random.normal(size=400_000) - outputs
    assert stacked(errors, prior) == pytest.approx([1.3, 0, -0.3], abs=0.05)
    assert stacked(errors[:, :3], prior) == pytest.approx(prior, abs=0.1)


def test_evidence_by_hand():
    """Moving to the impersonal advantage raises the loss by 1 + 4 / 2, with a standard error of 2."""
    only_last = np.array([0.0, 1.0])
    found = Expansion(np.ones(1), 1, only_last, 4 * np.diag(only_last), 4 * np.diag(only_last), 1, 1, 2, None, None)
    assert found.evidence_for_personalising(np.ones(1)) == 1.5


class Squared(rlcore.Trainer):
    def compute_target(self, batch):
        return batch.reward

    def compute_loss(self, batch, target):
        return (self.network.at(batch.state, batch.action) - target).square()


class SquaredThroughValues(Squared):
    def compute_loss(self, batch, target):
        return (self.network.values(batch.state).gather(1, batch.action[:, None])[:, 0] - target).square()


@pytest.mark.parametrize("kind", [Squared, SquaredThroughValues])
def test_the_expansion_of_a_squared_error_is_exact(kind):
    trainer, _ = trained(kind)
    network, (batch,) = trainer.network, trainer.task.sample.batches
    with torch.no_grad():
        found = expand_objective(network, trainer.full_objective.regularizers[-1]._context, [batch], step=0.3)
        before = trainer.measure(batch)["loss"] / trainer.loss_unit
        assert (found.curvature, found.gradient_noise) == pytest.approx((2, 2 * before.sqrt().item()), rel=1e-4)
        network.advantage_shares.copy_(torch.eye(5)[0])
        network.value_shares.copy_(torch.eye(2)[1])
        after = trainer.measure(batch)["loss"] / trainer.loss_unit
    (gradient, hessian), change = found.by_shares(), network.shares.numpy() - found.shares
    assert change @ (gradient + hessian @ change / 2) == pytest.approx(len(batch) * (after - before).item(), rel=1e-3)


@pytest.mark.parametrize("kind", [Squared, SquaredThroughValues])
@pytest.mark.parametrize("is_parametric", [False, True])
def test_a_step_descends_the_objective_that_the_manual_writes_down(kind, is_parametric):
    """By autograd, with each member's gradient divided by its share. The last layers' biases bear no penalty."""
    kind = type("Own", (kind,), {"parametric": is_parametric})
    config = offers_config(trainer="parametric_dqn" if is_parametric else "dqn") | {"trainer": {"type": kind}}
    settings = {"trainer.optimizer": "sgd", "trainer.schedule": "constant", "trainer.max_grad_norm": None}
    prepared = experiment(config, QUICK_ENSEMBLE | settings | {"network.pessimism": 0, "trainer.cql_weight": 0})
    trainer, batch = prepared.trainer(), next(prepared.batches())
    network, biases = trainer.network, trainer.network.body.towers.entry_bias

    target = (batch.reward - trainer.scale.center) / trainer.scale.spread
    advantages, values = network._members_at(batch.state, batch.action).split(network.counts[:2])
    advantage, value = network.advantage_shares @ advantages, network.value_shares @ values
    errors = advantage + value - target
    variance = network.shares @ torch.cat([advantages - advantage, values - value]).square()
    added = ((2 * errors.detach().abs() / 0.5) * variance / 2).mean()  # a typical error starts at 0.5
    (expected,) = torch.autograd.grad(errors.square().mean() + added, biases)

    before, metrics = biases.detach().clone(), trainer.step(batch)
    found = (before - biases.detach())[:7] / 0.01
    torch.testing.assert_close(found, expected[:7] / network.shares[:, None, None], rtol=1e-2, atol=1e-4)
    torch.testing.assert_close(metrics["network/member_variance"], added.detach())


@pytest.mark.parametrize("kind", TRAINERS)
@pytest.mark.parametrize("dueling", [True, False])
def test_its_answers_agree_with_each_other(kind, dueling):
    trainer, batch = trained(kind, **{"network.dueling": dueling})
    network = trainer.network
    network.standard_error.fill_(1)
    network.behaviour.bias.data -= 3  # so that every action seems rare
    outputs, parameters = network.outputs(batch.state), list(network.parameters())
    answers = network.at(batch.state, batch.action), outputs[torch.arange(len(batch)), batch.action].squeeze(1)
    torch.testing.assert_close(*answers, rtol=1e-4, atol=1e-4)
    gradients = (torch.autograd.grad(each.square().sum(), parameters, allow_unused=True) for each in answers)
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-2)
    returns, chances = network.head.distribution(outputs) or (outputs, 1)
    torch.testing.assert_close(network.values(batch.state), (returns * chances).sum(2), rtol=1e-4, atol=1e-4)
    with torch.no_grad():
        torch.testing.assert_close(network.values(batch.state), (returns * chances).sum(2), rtol=1e-4, atol=1e-4)
        assert not torch.allclose(network.values_for_choosing(batch.state), network.values(batch.state))


def test_c51s_values_are_its_distributions_means_even_where_no_tilt_reaches_the_mix():
    trainer, batch = trained("c51")
    trainer.network.start.copy_(30 * torch.eye(51)[10])
    returns, chances = trainer.network.head.distribution(trainer.network.outputs(batch.state))
    torch.testing.assert_close(trainer.network.values(batch.state), (returns * chances).sum(2))


@pytest.mark.slow
@pytest.mark.parametrize("kind", [*TRAINERS, "iqn"])
def test_accumulation_equals_one_large_batch(kind):
    shared = {"trainer.optimizer": "sgd", "trainer.lr": 0.02, "trainer.bcq_threshold": 0.1}
    whole, parts = (
        trained(kind, **shared, **{"run.batch_size": 60 // n, "trainer.accumulate": n})[0].state_dict() for n in (1, 4)
    )
    torch.testing.assert_close(whole, parts, rtol=5e-3, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    [
        {"network.hidden": [8]},
        {"network.dueling": False},
        {"network.advantages": [{"penalty": 0.1}, {"penalty": 1}]},
        {"network.values": [{"penalty": 0.1, "sharp": True}]},
        {"run.precision": "bf16"},
    ],
)
def test_an_option_changes_what_is_learned(change):
    before, again, after = (
        trainer.network(batch.state) for trainer, batch in (trained(), trained(), trained(**change))
    )
    assert torch.equal(before, again) and not torch.equal(before, after)


@pytest.mark.slow
@pytest.mark.parametrize("is_personal", [True, False])
def test_evidence_is_against_one_action_for_all_even_where_the_plainest_member_personalises(is_personal):
    """Light penalties stand for millions of rows. The right action follows x's sign, or is the same for everyone."""
    random = np.random.default_rng(0)
    x, action = random.normal(size=5000), random.integers(2, size=5000)
    reward = (action == (x > 0) if is_personal else action) + 0.5 * random.normal(size=5000)
    logs = pa.table({"x": x, "action": action, "reward": reward})
    data = {"path": logs, "features": ["x"], "action": "action", "reward": "reward"}
    members = [{"penalty": 0.01}, {"penalty": 0.02}]
    prepared = experiment({"data": data}, {"network.advantages": members, "run.steps": 150, "run.batch_size": 128})
    trainer = prepared.trainer()
    for batch in islice(prepared.batches(), 150):
        trainer.step(batch)
    assert trainer.network.evidence > 6 if is_personal else trainer.network.evidence < 2
