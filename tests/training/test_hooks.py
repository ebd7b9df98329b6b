"""The hooks beyond the target and the loss, and what a batch carries to them."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pyarrow as pa
import pytest
import torch

import rlcore
from rlcore.functional import masked_cross_entropy
from rlcore.testing import check_trainer
from tests.helpers import NO_SPLIT, QUICK, QUICK_ENSEMBLE, experiment, offers, offers_config
from trainers import DQNTrainer


def stepped(prepared, steps):
    trainer = prepared.trainer()
    for batch in islice(prepared.batches(), steps):
        trainer.step(batch)
    return trainer


def test_hard_target_updates():
    prepared = experiment(offers_config(), QUICK | {"trainer.tau": 1, "trainer.target_update_every": 3})
    start, second, third, fifth = (stepped(prepared, steps) for steps in (0, 2, 3, 5))
    torch.testing.assert_close(second.target_network.state_dict(), start.network.state_dict(), rtol=0, atol=0)
    for trainer in (third, fifth):
        torch.testing.assert_close(trainer.target_network.state_dict(), third.network.state_dict(), rtol=0, atol=0)


def test_update_target_replaces_the_soft_update():
    calls = []

    class Frozen(DQNTrainer):
        def update_target(self):
            calls.append(self.steps_done)

    prepared = experiment(offers_config(trainer=Frozen), QUICK | {"trainer.target_update_every": 2})
    torch.testing.assert_close(
        stepped(prepared, 5).target_network.state_dict(), prepared.trainer().network.state_dict()
    )
    assert calls == [2, 4]


def test_zero_grad_does_no_harm():
    class Tidy(DQNTrainer):
        def step(self, batch, total_rows=None):
            self.modules.zero_grad()
            self.optimizer.zero_grad()
            return super().step(batch, total_rows)

    tidy, usual = (stepped(experiment(offers_config(trainer=each), QUICK), 5) for each in (Tidy, DQNTrainer))
    torch.testing.assert_close(tidy.state_dict(), usual.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    "optimizer", [torch.optim.AdamW, torch.optim.NAdam, torch.optim.Adagrad, torch.optim.Adafactor]
)
def test_any_optimizer_survives_a_checkpoint(optimizer):
    class Own(DQNTrainer):
        def build_optimizer(self):
            return optimizer([each for each in self.modules.parameters() if each.requires_grad], lr=0.02)

    prepared = experiment(offers_config(trainer=Own), QUICK)
    resumed = prepared.trainer()
    resumed.load_state_dict(stepped(prepared, 3).state_dict())
    for batch in islice(prepared.batches(start=3), 3):
        resumed.step(batch)
    torch.testing.assert_close(resumed.state_dict(), stepped(prepared, 6).state_dict(), rtol=0, atol=0)


class ColumnMajor(rlcore.Network):
    def __init__(self, config, layout):
        super().__init__(config, layout)
        self.weight = torch.nn.Parameter(torch.randn(4, layout.width).T)

    def forward(self, features):
        return (features @ self.weight).tanh()


class Fused(DQNTrainer):
    def build_optimizer(self):
        return torch.optim.AdamW([each for each in self.modules.parameters() if each.requires_grad], fused=True)


@pytest.mark.parametrize("kind", [DQNTrainer, Fused])
def test_a_parameter_that_is_not_contiguous_resumes_exactly(kind):
    prepared = experiment(offers_config(trainer=kind), {"network.type": ColumnMajor, "run.steps": 6})
    resumed = prepared.trainer()
    resumed.load_state_dict(stepped(prepared, 3).state_dict())
    for batch in islice(prepared.batches(start=3), 3):
        resumed.step(batch)
    torch.testing.assert_close(resumed.state_dict(), stepped(prepared, 6).state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("name", "moments"), [("adam", ["exp_avg", "exp_avg_sq"]), ("rmsprop", ["square_avg"]), ("sgd", [])]
)
def test_format_1s_flat_padded_moments_are_migrated(name, moments):
    prepared = experiment(offers_config(), QUICK | {"trainer.optimizer": name, "trainer.bcq_threshold": 0.1})
    unbroken, resumed = stepped(prepared, 3), prepared.trainer()
    saved = {key: each for key, each in unbroken.state_dict().items() if not key.startswith("optimizer.")}
    for old, new in zip(["square", "mean"], reversed(moments), strict=False):
        parts = [state[new].flatten() for state in unbroken.optimizer.state.values()]
        saved[f"optimizer.{old}"] = torch.cat([torch.nn.functional.pad(each, (0, -len(each) % 16)) for each in parts])
    resumed.load_state_dict(saved | {"optimizer.steps": torch.tensor(3.0)})
    for trainer in (unbroken, resumed):
        trainer.step(next(prepared.batches(start=3)))
    torch.testing.assert_close(resumed.modules.state_dict(), unbroken.modules.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("hook", "result", "message"),
    [
        ("build_network", lambda: torch.nn.Linear(2, 2), "build_network must return an rlcore.QFunction, not a Linear"),
        ("build_policy", lambda: None, "build_policy must return"),
        ("build_optimizer", lambda: torch.optim.LBFGS(torch.nn.Linear(2, 2).parameters()), "LBFGS.*first-order"),
        ("build_optimizer", lambda: "adam", "torch.optim.Optimizer, not a str"),
        ("build_optimizer", lambda: torch.optim.SGD(torch.nn.Linear(2, 2).parameters()), "not in self.modules"),
    ],
)
def test_a_hook_that_returns_the_wrong_thing_is_named(hook, result, message):
    with pytest.raises(rlcore.ConfigError, match=message):
        experiment(offers_config(trainer=type("Wrong", (DQNTrainer,), {hook: lambda self: result()})), QUICK).trainer()


def test_the_rate_that_is_drawn_is_the_one_that_was_used():
    class Stepped(DQNTrainer):
        @property
        def learning_rate(self):
            return 0.01 if self.steps_done < 10 else 1e-5

    seen = {}
    rlcore.train(offers_config(trainer=Stepped), QUICK, observers=[seen.__setitem__])
    assert [seen[step]["train/learning_rate"] for step in (1, 10, 11)] == [0.01, 0.01, 1e-5]


class ForgetsItsActor(DQNTrainer):
    def build_extras(self):
        return {"actor": self.new_network()}

    def compute_loss(self, batch, target):
        return batch.reward * masked_cross_entropy(self.extras["actor"](batch.state), batch.action, batch.allowed)


class ShipsItsActor(ForgetsItsActor):
    def build_policy(self):
        return self.extras["actor"]


@pytest.mark.slow
@pytest.mark.parametrize("quick", [QUICK, QUICK_ENSEMBLE], ids=["mlp", "ensemble"])
def test_a_shipped_network_without_a_gradient_is_warned_of(quick):
    assert "return it from build_policy" in rlcore.train(offers_config(trainer=ForgetsItsActor), quick).warnings[0]
    settings = quick | {"run.steps": 150, "trainer.lr": 0.01}
    run, states = rlcore.train(offers_config(trainer=ShipsItsActor), settings, overwrite=True), offers(seed=1)
    right = np.array(run.policy.predict(states)["action"]) == np.where(states["x"].to_numpy() > 0, "b", "a")
    assert right.mean() > 0.9 and not any("gradient" in each for each in run.warnings)


@pytest.mark.slow
def test_check_trainer_warns_of_it_too():
    with pytest.warns(UserWarning, match="gets no gradient"), pytest.raises(AssertionError):
        check_trainer(ForgetsItsActor)


def test_a_batch_says_which_rows_it_holds_and_what_else_they_logged():
    logs = offers().append_column("cost", pa.array(offers()["reward"].to_numpy() * 2))
    prepared = experiment(offers_config(logs, extras=["cost", "step"], features=["*"]), QUICK)
    batch = next(prepared.batches())
    assert list(prepared.summary["features"]) == ["plan", "x"]
    torch.testing.assert_close(batch.extras["cost"], 2 * batch.reward)
    torch.testing.assert_close(batch.propensity, 1 / batch.allowed.sum(1))
    assert torch.equal(batch.extras["step"] == 2, batch.discount == 0) and batch.weight.tolist() == [1] * 32
    again = prepared.batch(batch.index.tolist())[5:]
    assert torch.equal(again.state.features, batch.state.features[5:]) and torch.equal(again.index, batch.index[5:])
    assert torch.equal(again.extras["cost"], batch.extras["cost"][5:])
    assert set(batch.index.tolist()) <= set(prepared.index().tolist()) - set(prepared.index("test").tolist())
    with pytest.raises(rlcore.ConfigError, match="'price'. List it in data.extras"):
        batch.extras["price"]


@pytest.mark.parametrize(
    ("index", "message"), [([600], "row 600"), ([-1], "row -1"), ([0.5], "integers"), ([], "integers")]
)
def test_rows_that_are_no_transitions_are_refused(index, message):
    with pytest.raises(rlcore.ConfigError, match=message):
        experiment(offers_config(), QUICK).batch(index)


@pytest.mark.parametrize(("column", "message"), [("plan", "an extra that is NaN"), ("cots", "no column 'cots'")])
def test_an_extra_must_be_a_column_of_numbers(column, message):
    with pytest.raises(rlcore.DataError, match=message):
        experiment(offers_config(extras=[column]))


def test_a_weight_of_2_counts_as_the_row_twice():
    prepared = experiment(offers_config(split=NO_SPLIT), QUICK | {"trainer.optimizer": "sgd", "trainer.cql_weight": 0})
    weighted, repeated = prepared.trainer(), prepared.trainer()
    weighted.step(replace(prepared.batch([0, 1, 2]), weight=torch.tensor([2.0, 1.0, 0.0])))
    repeated.step(prepared.batch([0, 0, 1]))
    torch.testing.assert_close(weighted.state_dict(), repeated.state_dict())
