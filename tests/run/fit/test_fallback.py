"""A loss that spikes is named, and weights that it has spoilt are not shipped."""

import numpy as np
import pytest
import torch

import rlcore
from rlcore.run.fit.fallback import Spike, find_spike
from tests.helpers import QUICK_ENSEMBLE, offers, offers_config, weights
from trainers import DQNTrainer

SETTINGS = QUICK_ENSEMBLE | {"run.steps": 200, "run.batch_size": 128}


class Explodes(DQNTrainer):
    @property
    def learning_rate(self):
        return 0.01 if self.steps_done < 150 else 3.0


class Forgets(DQNTrainer):
    """Its loss only goes back to where it began."""

    def update_target(self):
        super().update_target()
        if self.steps_done > 190:
            self.network.advantage.weight.zero_()


def share_right(run):
    states = offers(300, seed=1)
    return (np.array(run.policy.predict(states)["action"]) == np.where(states["x"].to_numpy() > 0, "b", "a")).mean()


def test_spikes_by_hand():
    flat = np.full(100, 0.2)
    assert find_spike(flat, 100, 0.2) is find_spike(flat[:0], 0, 0.2) is None
    assert find_spike(np.where(np.arange(100) % 10 == 5, 1e4, flat), 100, 0.2) is None  # an outlying reward
    assert find_spike(np.r_[flat, 1.9 + flat * 0], 200, 0.2) is None
    assert find_spike(np.r_[flat, [3000] * 10, flat], 1210, 0.2) == Spike(1101, 0.2, 3000, has_ended=True)
    assert find_spike(np.r_[flat, [3000] * 10], 110, 0.2) == Spike(101, 0.2, 3000, has_ended=False)
    assert find_spike(np.r_[flat, [3000] * 10, 0.2], 111, 0.2).has_ended


@pytest.mark.slow
@pytest.mark.usefixtures("hasty_evaluator")
@pytest.mark.parametrize(("gamma", "evaluate"), [(0, False), (0.9, False), (0.9, True)])
def test_a_spike_is_named_and_the_weights_from_before_it_are_shipped(gamma, evaluate):
    run = rlcore.train(offers_config(offers(1000), Explodes) | {"gamma": gamma}, SETTINGS | {"run.evaluate": evaluate})
    assert "The training loss spiked" in run.warnings[0] and share_right(run) > 0.95
    assert not any("personalising" in each or "overfitting" in each for each in run.warnings)
    assert not evaluate or run.validation_value.value > 2


class ForgetsItsOwnLoss(Forgets):
    def compute_loss(self, batch, target):
        return super().compute_loss(batch, target)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [Forgets, ForgetsItsOwnLoss])
def test_weights_that_are_plainly_worse_without_a_spike_are_not_shipped_unless_asked_for(kind):
    config = offers_config(offers(1000), kind) | {"gamma": 0}
    run = rlcore.train(config, SETTINGS)
    assert share_right(run) > 0.95 and len(run.warnings) == 1 and "plainly worse" in run.warnings[0]
    assert share_right(rlcore.train(config, SETTINGS | {"run.select": "last"}, overwrite=True)) < 0.7


@pytest.mark.slow
def test_a_loss_that_rises_because_its_target_moves_is_no_reason_to_go_back():
    class Anneals(DQNTrainer):
        def compute_target(self, batch):
            return batch.reward + self.steps_done / 200 * (2 + torch.randn_like(batch.reward))

    run = rlcore.train(offers_config(trainer=Anneals) | {"gamma": 0}, SETTINGS)
    assert not any("plainly" in each or "spiked" in each for each in run.warnings)
    assert run.policy.q_values(offers(50))[:, 0].mean() > 2


class SwitchesOnATerm(DQNTrainer):
    def compute_loss(self, batch, target):
        return super().compute_loss(batch, target) + 20 * (self.steps_done > 50)


class Surrogate(DQNTrainer):
    """Its gradient is the squared error's, but its value rises as the fit improves."""

    def compute_loss(self, batch, target):
        loss = super().compute_loss(batch, target)
        return loss - 2 * loss.detach()


@pytest.mark.slow
@pytest.mark.usefixtures("hasty_evaluator")
@pytest.mark.parametrize("kind", [SwitchesOnATerm, Surrogate])
def test_nor_is_a_loss_whose_value_says_nothing_of_the_policy(kind):
    config, settings = offers_config(offers(1000), kind) | {"gamma": 0}, SETTINGS | {"run.validate_every": 10}
    run, last = (
        rlcore.train(config, settings),
        rlcore.train(config, settings | {"run.select": "last", "run.dir": "last"}),
    )
    assert weights(run) == weights(last) and not run.warnings


@pytest.mark.slow
def test_a_resumed_run_remembers_the_spike_and_the_earlier_weights():
    def stop(step, metrics):
        if step == 180:
            raise ConnectionError

    config = offers_config(trainer=Explodes) | {"gamma": 0}
    unbroken = rlcore.train(config, SETTINGS | {"run.dir": "unbroken"})
    with pytest.raises(ConnectionError):
        rlcore.train(config, SETTINGS, observers=[stop])
    resumed = rlcore.train(config, SETTINGS, resume=True)
    assert resumed.warnings == unbroken.warnings and weights(resumed) == weights(unbroken)
