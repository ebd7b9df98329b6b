import pytest
import torch

import rlcore
import trainers
from examples.munchausen import MunchausenTrainer
from examples.rem import REMTrainer
from rlcore.testing import RULES, check_trainer
from trainers import DQNTrainer

SOUND = [
    DQNTrainer,
    trainers.ParametricDQNTrainer,
    trainers.C51Trainer,
    trainers.QRDQNTrainer,
    MunchausenTrainer,
    REMTrainer,
]


@pytest.mark.slow
@pytest.mark.parametrize("cls", SOUND)
def test_sound_trainers_pass(cls):
    check_trainer(cls)


class Reduces(DQNTrainer):
    def compute_loss(self, batch, target):
        return super().compute_loss(batch, target).mean()


class Broadcasts(DQNTrainer):
    def compute_loss(self, batch, target):
        return (self.network.at(batch.state, batch.action)[:, None] - target).square().mean(1)


class NeverEnds(DQNTrainer):
    def compute_target(self, batch):
        return batch.reward + 0.9 * self.target_network.at(batch.next_state, self.next_action(batch))


class ReadsPastTheEnd(DQNTrainer):
    def compute_target(self, batch):
        return batch.reward + batch.discount * batch.following[0].reward


class IgnoresMasks(DQNTrainer):
    def compute_target(self, batch):
        return batch.reward + batch.discount * self.target_network.values(batch.next_state).amax(1)


class TrainsItsTarget(DQNTrainer):
    def compute_loss(self, batch, target):
        self.target_network.requires_grad_(True)
        return super().compute_loss(batch, self.compute_target(batch))


class DividesBySize(DQNTrainer):
    def compute_loss(self, batch, target):
        return super().compute_loss(batch, target) / len(batch)


class KeepsSecrets(DQNTrainer):
    first_step = None

    def compute_loss(self, batch, target):
        self.first_step = self.steps_done if self.first_step is None else self.first_step
        return super().compute_loss(batch, target) * (1 + self.first_step)


class Myopic(DQNTrainer):
    def compute_target(self, batch):
        return batch.reward + torch.zeros_like(batch.discount)


class BoostsRareActions(DQNTrainer):
    """Importance weights on the bootstrap make it expand, but only where some action is rare."""

    def compute_target(self, batch):
        later = self.target_network.at(batch.next_state, self.next_action(batch))
        return batch.reward + batch.discount * later / (3 * batch.propensity)


BROKEN = [
    *(Reduces, Broadcasts, NeverEnds, ReadsPastTheEnd, IgnoresMasks, TrainsItsTarget, DividesBySize, KeepsSecrets),
    *(Myopic, BoostsRareActions),
]


@pytest.mark.slow
@pytest.mark.parametrize(("cls", "rule"), list(zip(BROKEN, RULES, strict=True)))
def test_each_rule_catches_its_trainer(cls, rule):
    with pytest.raises(AssertionError, match=f"{cls.__name__} breaks the rule '{rule}'"):
        check_trainer(cls, {"lookahead": int(cls is ReadsPastTheEnd)})


def test_a_mask_that_is_one_step_late_is_caught():
    class MasksLate(DQNTrainer):
        def compute_target(self, batch):
            first, second = batch.following
            return batch.reward + batch.discount * batch.has_following[:, 0] * (first.reward + second.reward)

    with pytest.raises(AssertionError, match="filler_ignored"):
        check_trainer(MasksLate, {"lookahead": 2}, network={"hidden": [8]})


@pytest.mark.parametrize(
    ("settings", "body"),
    [({}, "Ensemble"), ({"network": {"hidden": [8]}}, "MLP"), ({"config": {"plain": True}}, "MLP")],
)
def test_the_network_that_is_checked_is_the_one_that_a_run_would_train(settings, body):
    bodies = set()

    class Noting(DQNTrainer):
        def build_extras(self):
            bodies.add(type(self.network.body).__name__)
            return {}

    check_trainer(Noting, waive=RULES[1:], **settings)
    assert bodies == {body}


@pytest.mark.slow
def test_a_rule_can_be_waived_by_name():
    check_trainer(Myopic, waive=["solves_tiny_mdp"])
    with pytest.raises(rlcore.ConfigError, match="Did you mean 'solves_tiny_mdp'"):
        check_trainer(Myopic, waive=["solves_mdp"])


@pytest.mark.slow
def test_extras_are_0_unless_they_are_given():
    class PerExposure(DQNTrainer):
        def compute_loss(self, batch, target):
            return super().compute_loss(batch, target - batch.extras["cost"]) / batch.extras["exposure"]

    check_trainer(PerExposure, extras={"exposure": 2}, waive=["solves_tiny_mdp"])
    with pytest.raises(AssertionError, match="give that in extras="):
        check_trainer(PerExposure)
