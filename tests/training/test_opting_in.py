"""Nothing joins a subclass's objective unless it is named, logged and independent of what the hooks mean."""

from itertools import islice

import numpy as np
import pyarrow as pa
import pytest
import torch

import rlcore
from tests.helpers import QUICK_ENSEMBLE, experiment, fit, offers, offers_config
from trainers import C51Trainer, DQNTrainer, IQNTrainer, QRDQNTrainer

ALWAYS = {"loss", "grad_norm", "network/member_variance", "network/weight_penalty", "network/behaviour_loss"}
OPTED_IN = {"network/noise_loss", "network/mean_error"}


def first_step(kind, **settings):
    prepared = experiment(offers_config(trainer=kind), QUICK_ENSEMBLE | settings)
    return prepared.trainer().step(next(prepared.batches()))


def overriding(base, hook, **more):
    return type("Own", (base,), {hook: lambda *arguments: getattr(base, hook)(*arguments), **more})


@pytest.mark.parametrize("base", [C51Trainer, QRDQNTrainer, IQNTrainer])
def test_every_term_is_logged_and_those_that_need_the_targets_mean_are_opted_into(base):
    assert set(first_step(base)) == set(first_step(overriding(base, "update_target"))) == ALWAYS | OPTED_IN
    for hook in ("compute_target", "compute_loss", "build_head"):
        assert set(first_step(overriding(base, hook))) == ALWAYS
        assert set(first_step(overriding(base, hook, mean_of_target=base.mean_of_target))) == ALWAYS | OPTED_IN


def test_dqn_opts_into_weights_against_the_noise():
    assert set(first_step(DQNTrainer)) == ALWAYS | {"weighted_loss", "network/noise_loss"}
    assert set(first_step(overriding(DQNTrainer, "compute_target"))) == ALWAYS


def test_a_mixin_that_overrides_a_hook_opts_out():
    class Halved:
        def compute_loss(self, batch, target):
            return super().compute_loss(batch, target) / 2

    assert set(first_step(type("Own", (Halved, QRDQNTrainer), {}))) == ALWAYS


def test_a_loss_of_zero_teaches_the_members_nothing():
    class Zero(QRDQNTrainer):
        def compute_loss(self, batch, target):
            return 0 * super().compute_loss(batch, target)

    prepared = experiment(offers_config(trainer=Zero), QUICK_ENSEMBLE)
    trainer = prepared.trainer()
    for batch in islice(prepared.batches(), 20):
        trainer.step(batch)
    assert not trainer.network.advantage.bias.any() and not trainer.network.value.bias.any()


def test_a_hooks_own_gradient_is_that_of_the_function():
    """As a gradient penalty takes it, in the middle of a step."""
    found = []

    class Differentiates(DQNTrainer):
        def compute_loss(self, batch, target):
            features = batch.state.features.clone().requires_grad_()
            (slope,) = torch.autograd.grad(self.network.at(rlcore.State(features), batch.action).sum(), features)
            step = torch.tensor([3e-3, 0])
            with torch.no_grad():
                above, below = (self.network.at(rlcore.State(features + each), batch.action) for each in (step, -step))
            found.append((slope[:, 0], (above - below) / 6e-3))
            return super().compute_loss(batch, target)

    first_step(Differentiates)
    torch.testing.assert_close(*found[0], rtol=0.05, atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "settings", "has_cql"),
    [
        (DQNTrainer, {}, False),
        (overriding(DQNTrainer, "compute_loss"), {}, False),
        (DQNTrainer, {"network.pessimism": 0}, True),
        (overriding(DQNTrainer, "build_network"), {}, True),
        (overriding(DQNTrainer, "build_policy"), {}, True),
        (DQNTrainer, {"network.pessimism": 0, "trainer.cql_weight": 0}, False),
    ],
)
def test_cql_guards_untried_actions_wherever_pessimism_might_not(kind, settings, has_cql):
    assert ("cql_penalty" in first_step(kind, **settings)) == has_cql


def test_a_step_and_a_measurement_leave_the_callers_generator_alone():
    prepared = experiment(offers_config(trainer="iqn"), QUICK_ENSEMBLE)
    trainer, batches = prepared.trainer(), list(islice(prepared.batches(), 20))
    before = torch.manual_seed(5).get_state()
    for batch in batches:
        trainer.step(batch)
        trainer.measure(batch)
    assert torch.equal(torch.get_rng_state(), before)


def test_each_row_draws_its_own_numbers_however_the_step_is_shared():
    drawn = []

    class Draws(DQNTrainer):
        def compute_target(self, batch):
            drawn.append(self.rand_rows(batch, 2))
            return batch.reward

    first_step(Draws, **{"run.batch_size": 12})
    first_step(Draws, **{"run.batch_size": 4, "trainer.accumulate": 3})
    assert torch.equal(drawn[0], torch.cat(drawn[1:])) and len(drawn[0].unique()) == 24


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["dqn", "c51", "qr_dqn"])
def test_a_constant_added_to_one_step_rewards_changes_no_choice(kind):
    def choices(offset):
        logs = offers(500)
        logs = logs.set_column(7, "reward", pa.array(np.round(64 * logs["reward"].to_numpy()) / 64 + offset))
        policy = fit(offers_config(logs, kind) | {"gamma": 0}, QUICK_ENSEMBLE | {"run.steps": 100})
        return np.array(policy.predict(offers(300, seed=1))["action"])

    assert (choices(0) == choices(1e4)).mean() > 0.99


def test_an_offset_too_large_for_float32_is_named():
    logs = offers().set_column(7, "reward", pa.array(offers()["reward"].to_numpy() + 1e8))
    run = rlcore.train(offers_config(logs) | {"gamma": 0}, QUICK_ENSEMBLE)
    assert "offset of 1e+08" in run.warnings[0] and "float32" in run.warnings[0]


def test_the_target_curves_show_the_hooks_own_target():
    class Bonus(DQNTrainer):
        def compute_target(self, batch):
            return torch.full_like(batch.reward, 7)

    seen = {}
    rlcore.train(offers_config(trainer=Bonus), QUICK_ENSEMBLE, observers=[seen.__setitem__])
    assert seen[20]["q_values/target"] == pytest.approx(7)
    assert seen[20]["q_values/td_error"] == pytest.approx(7 - seen[20]["q_values/logged_action"])


class Decay(rlcore.Regularizer):
    def __init__(self, network, context):
        self.network, self.context = network, context

    def penalty(self, batch, target_mean):
        term = (self.network.level - 2).square().sum()
        self.context.log("decay", term)
        return 1000 * term

    def warnings(self, chosen, allowed):
        return [f"{self.context.name} may take {sorted(allowed)}."]


class Constant(rlcore.QFunction):
    def __init__(self):
        super().__init__()
        self.level = torch.nn.Parameter(torch.zeros(3))

    def values(self, state):
        return self.level.repeat(len(state), 1)

    def init_from_data(self, sample):
        self.level.fill_(sample.returns.mean())

    def build_regularizer(self, context):
        return Decay(self, context)


def test_a_network_of_ones_own_supplies_its_initialisation_terms_and_warnings():
    class Own(DQNTrainer):
        def build_network(self):
            return Constant()

    trainer, seen = experiment(offers_config(trainer=Own)).trainer(), {}
    for network in (trainer.network, trainer.target_network):
        assert network.level.tolist() == pytest.approx([trainer.scale.center] * 3, abs=0.01)
    settings = QUICK_ENSEMBLE | {"run.steps": 200, "trainer.lr": 0.2, "run.select": "last"}
    run = rlcore.train(offers_config(trainer=Own), settings, observers=[seen.__setitem__])
    assert run.policy.q_values(offers(1))[0, 0] == pytest.approx(2, abs=0.02)
    assert seen[200]["train/network/decay"] < 1e-3 and "network may take ['a', 'b', 'c']." in run.warnings


def stepped(kind, steps, logs=None, **data):
    prepared = experiment(offers_config(logs, kind, **data) | {"gamma": 0}, QUICK_ENSEMBLE | {"run.steps": steps})
    trainer = prepared.trainer()
    for batch in islice(prepared.batches(), steps):
        trainer.step(batch)
    return trainer, batch


@pytest.mark.slow
@pytest.mark.parametrize("freezes", [False, True])
def test_a_network_that_the_loss_leaves_alone_keeps_what_it_learned(freezes):
    class TwoPhases(DQNTrainer):
        def compute_loss(self, batch, target):
            self.network.requires_grad_(not (freezes and self.steps_done >= 100))
            return super().compute_loss(batch, target) * (freezes or self.steps_done < 100)

    trainer, batch = stepped(TwoPhases, 300)
    assert (trainer.network.at(batch.state, batch.action) - batch.reward).square().mean() < 0.08  # of 0.25


@pytest.mark.slow
def test_a_refit_sees_a_penalty_on_the_gradient_in_the_inputs():
    """With rewards x of unit variance, (q - x)^2 + (dq/dx)^2 is least at q = x / 2."""

    class Smooth(DQNTrainer):
        def compute_loss(self, batch, target):
            with torch.enable_grad():
                features = batch.state.features.clone().requires_grad_()
                q = self.network.at(rlcore.State(features), batch.action)
                (slope,) = torch.autograd.grad(q.sum(), features, create_graph=True)
            return (q - target).square() + slope[:, 0].square()

    logs = offers(2000)
    trainer, _ = stepped(Smooth, 300, logs.set_column(7, "reward", logs["x"]), features=["x"])
    found = trainer.network.values(rlcore.State(torch.tensor([[-1.0], [1.0]])))
    assert found.mean(1).tolist() == pytest.approx([-0.5, 0.5], abs=0.06)


@pytest.mark.parametrize("kind", ["dqn", "parametric_dqn", "c51", "qr_dqn"])
def test_a_subset_of_the_rows_may_be_empty(kind):
    base = type(experiment(offers_config(trainer=kind), QUICK_ENSEMBLE).trainer())

    class RareRows(base):
        def compute_loss(self, batch, target):
            none = batch[batch.reward > 100]
            extra = self.network.at(none.state, none.action).sum() + self.network.values(none.state).sum()
            return super().compute_loss(batch, target) + extra

    prepared = experiment(offers_config(trainer=kind), QUICK_ENSEMBLE | {"trainer.type": RareRows})
    assert prepared.trainer().step(next(prepared.batches()))["loss"] == first_step(kind)["loss"]


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_step_learns_the_same_whatever_the_callers_grad_mode(mode):
    prepared = experiment(offers_config(), QUICK_ENSEMBLE)
    usual, wrapped, batch = prepared.trainer(), prepared.trainer(), next(prepared.batches())
    usual.step(batch)
    with mode():
        wrapped.step(batch)
        assert wrapped.measure(batch) == usual.measure(batch)
    torch.testing.assert_close(wrapped.state_dict(), usual.state_dict(), rtol=0, atol=0)
