"""The mechanics that the base trainer owns."""

import copy
from itertools import islice

import numpy as np
import pyarrow as pa
import pytest
import torch

import rlcore
from rlcore.training.task import Task
from rlcore.training.workers import choose_device
from tests.helpers import NO_SPLIT, QUICK, TRAINERS, catalogue, experiment, fit, offers, offers_config, q_table
from trainers import DQNTrainer


def prepared(trainer="dqn", **changes):
    return experiment(
        offers_config(trainer=trainer), QUICK | {key.replace("__", "."): each for key, each in changes.items()}
    )


def trained(prepared, steps=5):
    trainer = prepared.trainer()
    for batch in islice(prepared.batches(), steps):
        trainer.step(batch)
    return trainer


@pytest.mark.parametrize("kind", TRAINERS)
def test_accumulation_equals_one_large_batch(kind):
    shared = {
        "trainer__optimizer": "sgd",
        "trainer__lr": 0.1,
        "trainer__bcq_threshold": 0.1,
        "trainer__cql_weight": 0.5,
    }
    whole, parts = (trained(prepared(kind, run__batch_size=60 // n, trainer__accumulate=n, **shared)) for n in (1, 4))
    torch.testing.assert_close(whole.state_dict(), parts.state_dict(), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", ["adam", "rmsprop", "sgd"])
def test_steps_match_a_plain_pytorch_loop(name):
    """With clipping, decay, a schedule and the soft update."""
    settings = {"optimizer": name, "lr": 0.01, "max_grad_norm": 0.03, "weight_decay": 0.5, "tau": 0.25, "cql_weight": 0}
    run = prepared(**{f"trainer__{key}": value for key, value in settings.items()})
    online = copy.deepcopy(run.trainer().network)
    target = copy.deepcopy(online)
    optimizer = {"adam": torch.optim.Adam, "rmsprop": torch.optim.RMSprop, "sgd": torch.optim.SGD}[name](
        online.parameters(), 0.01
    )
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 20)
    for batch in islice(run.batches(), 5):
        with torch.no_grad():
            chosen = online(batch.next_state).masked_fill(~batch.next_allowed, -1e9).argmax(1, keepdim=True)
            wanted = batch.reward + batch.discount * target(batch.next_state).gather(1, chosen)[:, 0]
        optimizer.zero_grad()
        (
            (online(batch.state).gather(1, batch.action[:, None])[:, 0] - wanted) / online.scale.spread
        ).square().mean().backward()
        assert torch.nn.utils.clip_grad_norm_(online.parameters(), 0.03) > 0.06  # so that clipping matters
        for parameter in online.parameters():
            parameter.data *= 1 - 0.5 * schedule.get_last_lr()[0]
        optimizer.step()
        schedule.step()
        for slow, fast in zip(target.parameters(), online.parameters(), strict=True):
            slow.data = 0.75 * slow.data + 0.25 * fast.data
    trainer = trained(run)
    torch.testing.assert_close(trainer.network.state_dict(), online.state_dict(), rtol=1e-3, atol=1e-4)
    torch.testing.assert_close(trainer.target_network.state_dict(), target.state_dict(), rtol=1e-3, atol=1e-4)


def test_schedules_by_hand():
    def rates(**settings):
        return [rlcore.TrainerConfig(lr=1, **settings).learning_rate(step, 4) for step in range(4)]

    assert rates(schedule="constant") == [1, 1, 1, 1]
    assert rates(schedule="linear") == [1, 0.75, 0.5, 0.25]
    assert rates(warmup=2) == pytest.approx([0.5, 1, 1, 0.5])


@pytest.mark.parametrize("kind", TRAINERS)
@pytest.mark.parametrize("double", [False, True])
def test_who_chooses_the_next_action(kind, double):
    run = prepared(kind, trainer__double=double, trainer__lr=0.05, trainer__tau=1e-6)
    trainer, batch = trained(run, 15), next(run.batches())
    choices = [
        each(batch.next_state).masked_fill(~batch.next_allowed, -1e9).argmax(1)
        for each in (trainer.target_network, trainer.network)
    ]
    assert not torch.equal(*choices)
    assert torch.equal(trainer.next_action(batch), choices[double])


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        *((kind, {"network__dueling": True}) for kind in TRAINERS),
        ("dqn", {"network__hidden": [8]}),
        ("dqn", {"network__embedding": 2}),
        ("dqn", {"run__seed": 1}),
        ("dqn", {"run__batch_size": 16}),
        ("dqn", {"run__precision": "bf16"}),
        ("dqn", {"trainer__loss": "huber", "trainer__huber_delta": 0.1}),
        ("c51", {"trainer__atoms": 5}),
        ("qr_dqn", {"trainer__quantiles": 5}),
        ("qr_dqn", {"trainer__huber_delta": 2}),
    ],
)
def test_an_option_changes_what_is_learned(kind, change):
    batch = next(prepared(kind).batches())
    before, again, after = (trained(prepared(kind, **each)).network(batch.state) for each in ({}, {}, change))
    assert torch.equal(before, again)
    assert not torch.equal(before, after)


@pytest.mark.parametrize("kind", TRAINERS)
def test_defaults_do_not_depend_on_the_size_of_rewards(kind):
    found = []
    for factor in (1, 1024):
        run = experiment(offers_config(offers(), kind, reward={"reward": factor}), QUICK)
        found.append(trained(run, 20).network(next(run.batches()).state) / factor)
    torch.testing.assert_close(*found, rtol=1e-3, atol=1e-3)


def test_targets_stay_float32_under_bf16():
    run = prepared(run__precision="bf16")
    assert run.trainer().compute_target(next(run.batches())).dtype == torch.float32


@pytest.mark.parametrize("kind", TRAINERS)
def test_a_step_never_reads_a_value_back_from_the_device(kind):
    """Tensors on the meta device have no values, so any wait for one would raise."""
    run = prepared(kind, trainer__bcq_threshold=0.1, trainer__optimizer="sgd")
    template = run.trainer()
    trainer = type(template)(
        template.config,
        Task(template.task.blueprint, template.task.sample, untried_share=1, device=torch.device("meta")),
    )
    assert {each.device.type for each in trainer.step(next(run.batches()).to("meta")).values()} == {"meta"}


def test_devices():
    assert choose_device("auto").type == ("cuda" if torch.cuda.is_available() else "cpu")
    with pytest.raises(rlcore.ConfigError, match="cannot use 'cuda:99'"):
        choose_device("cuda:99")


def test_a_loss_of_the_wrong_shape_names_both_shapes():
    class Column(DQNTrainer):
        def compute_loss(self, batch, target):
            return super().compute_loss(batch, target)[:, None]

    with pytest.raises(rlcore.ConfigError, match=r"shape \[32, 1\].*shape \[32\]"):
        trained(prepared(Column))


def test_an_extra_network_is_trained_and_saved_and_its_metric_reported():
    class WithRewardModel(DQNTrainer):
        def build_extras(self):
            return {"reward": self.new_network()}

        def compute_loss(self, batch, target):
            error = (self.extras["reward"].at(batch.state, batch.action) - batch.reward).square()
            self.log("reward_error", error)
            return super().compute_loss(batch, target) + error

    run = prepared(WithRewardModel, trainer__lr=0.03, run__steps=100)
    trainer, restored, batch = trained(run, 100), run.trainer(), next(run.batches())
    assert trainer.measure(batch)["reward_error"] < restored.measure(batch)["reward_error"] / 3
    restored.load_state_dict(trainer.state_dict())
    assert restored.measure(batch) == trainer.measure(batch)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["dqn", "parametric_dqn"])
def test_values_beyond_the_logs_are_held_down_and_those_within_are_not(kind):
    """One action in ten pays 1, for ever: the best policy is worth 5, and the logs about 0.5."""
    random = np.random.default_rng(0)
    action = random.choice(list("abcdefghij"), 3000)
    logs = pa.table({"x": random.uniform(-1, 1, 3000), "action": action, "reward": action == "a"})
    data = {"path": logs, "features": ["x"], "action": "action", "reward": "reward", "episode_end": "truncated"}
    data |= {"split": NO_SPLIT}
    data |= {"action_features": catalogue("abcdefghij")} if kind == "parametric_dqn" else {}
    settings = {
        "run.steps": 1200,
        "run.batch_size": 128,
        "trainer.lr": 0.02,
        "trainer.tau": 0.2,
        "network.hidden": [32],
    }

    def values(**trainer):
        policy = fit({"data": data, "gamma": 0.8, "trainer": {"type": kind, **trainer}}, settings)
        return [row["a"] for row in q_table(policy, pa.table({"x": [0.0, 3.0]}))]

    (within, beyond), unheld = values(), values(extrapolation_weight=0)
    assert within == pytest.approx(5, abs=0.3) and beyond < 1.5 and min(unheld) > 4
