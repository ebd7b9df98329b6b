"""Each variant in examples/ learns what it claims, and is checkpointed, saved and exported whole."""

import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import torch

import rlcore
from examples import prioritised_replay
from examples.rem import REMTrainer
from rlcore.testing import check_trainer
from tests.helpers import (
    NO_SPLIT,
    QUICK,
    QUICK_ENSEMBLE,
    ROOT,
    experiment,
    fit,
    offers,
    offers_config,
    q_table,
    weights,
    write_config,
)

LEARNS = QUICK | {"run.steps": 400, "run.batch_size": 128, "trainer.lr": 0.01, "network.hidden": [32]}
VARIANTS = {
    "iql": "iql.py:IQLTrainer",
    "pessimistic": "pessimistic_ensemble.py:PessimisticTrainer",
    "joint": "joint_network.py:JointTrainer",
    "slow_body": "learning_rates.py:SlowBodyTrainer",
}


def config_of(name, logs=None, **data):
    config = offers_config(logs, "parametric_dqn" if name == "joint" else "dqn", **data)
    return config | {"trainer": {"type": str(ROOT / "examples" / VARIANTS[name]) if name in VARIANTS else name}}


def bandit(trainer, **columns):
    data = {"path": pa.table(columns), "features": ["x"], "action": "action", "reward": "reward", "split": NO_SPLIT}
    return {"data": data, "trainer": config_of(trainer)["trainer"]}


@pytest.mark.slow
@pytest.mark.parametrize("name", [*VARIANTS, "iqn"])
def test_it_keeps_the_rules(name):
    check_trainer(type(experiment(config_of(name), QUICK).trainer()))


@pytest.mark.slow
@pytest.mark.parametrize("name", [*VARIANTS, "iqn"])
@pytest.mark.parametrize("quick", [QUICK, QUICK_ENSEMBLE], ids=["mlp", "ensemble"])
def test_it_resumes_exactly_and_loads_as_it_was(name, quick):
    def stop(step, metrics):
        if step == 10:
            raise ConnectionError

    settings = quick | {"run.log_every": 5}
    unbroken = rlcore.train(config_of(name), settings | {"run.dir": "unbroken"})
    with pytest.raises(ConnectionError):
        rlcore.train(config_of(name), settings, observers=[stop])
    assert weights(rlcore.train(config_of(name), settings, resume=True)) == weights(unbroken)
    assert rlcore.load_policy("run", allow_code=True).predict(offers(20)) == unbroken.policy.predict(offers(20))
    assert not any("gradient" in each or "process" in each for each in unbroken.warnings)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["pessimistic", "joint", "iqn"])
def test_it_is_exported(name):
    rlcore.export_onnx(fit(config_of(name), QUICK), "policy.onnx")  # which checks that the two agree


@pytest.mark.slow
def test_iql_ships_its_actor_and_is_judged_by_it():
    run = rlcore.train(config_of("iql", offers(1000)), LEARNS | {"run.evaluate": True, "run.validate_every": 400})
    states = offers(200, seed=1)
    best = np.where(states["x"].to_numpy() > 0, "b", "a")
    assert (np.array(run.policy.predict(states)["action"]) == best).mean() > 0.95
    assert run.evaluation.verdict == "better" and run.evaluation.policy.value == pytest.approx(2.71, abs=0.25)
    assert np.ptp(run.policy.q_values(states)[:, :2], axis=1).mean() > 2  # logits; the critic's values differ by 1


@pytest.mark.slow
def test_iqls_state_value_is_an_expectile_and_its_copy_follows_it():
    """The actions pay 0 and 1, as often as each other, so the 0.8 expectile is 0.8."""
    prepared = experiment(bandit("iql", x=[0, 0], action=["a", "b"], reward=[0, 1]), LEARNS | {"trainer.tau": 0.1})
    trainer = prepared.trainer()
    for batch, _ in zip(prepared.batches(), range(400), strict=False):
        trainer.step(batch)
    for name in ("value", "target_value"):
        assert trainer.extras[name](batch.state).tolist() == pytest.approx([0.8] * len(batch), abs=0.03)


@pytest.mark.slow
def test_the_pessimistic_ensemble_distrusts_states_beyond_the_logs():
    random = np.random.default_rng(0)
    x = random.uniform(-1, 1, 500)
    config = bandit("pessimistic", x=x, action=random.choice(["a", "b"], 500), reward=np.sin(3 * x))
    states = pa.table({"x": [0.5, 3.0]})
    hopeful, wary = (fit(config, LEARNS | {"trainer.caution": each}).q_values(states)[:, 0] for each in (0, 2))
    within, beyond = hopeful - wary
    assert hopeful[0] == pytest.approx(np.sin(1.5), abs=0.1) and 0 < within < 0.1 and beyond > 5 * within


@pytest.mark.slow
def test_the_joint_network_finds_the_item_nearest_to_each_state():
    random, sizes = np.random.default_rng(0), np.linspace(-1, 1, 11)
    x, item = random.uniform(-1, 1, 3000), random.integers(11, size=3000)
    config = bandit("joint", x=x, action=item, reward=-np.abs(x - sizes[item]))
    config["data"]["action_features"] = {
        "path": pa.table({"id": range(11), "size": sizes}),
        "key": "id",
        "features": ["size"],
    }
    chosen = fit(config, LEARNS).predict(pa.table({"x": sizes}))["action"].to_pylist()
    assert chosen == list(range(11))


def test_each_group_learns_at_its_own_rate_and_the_curves_show_both():
    seen, settings = {}, QUICK | {"trainer.lr": 0.01, "trainer.schedule": "linear"}
    rlcore.train(config_of("slow_body"), settings, observers=[seen.__setitem__])
    assert (seen[11]["train/learning_rate"], seen[11]["train/learning_rate_1"]) == pytest.approx((0.005, 0.0005))
    prepared = experiment(config_of("slow_body"), settings)
    trainer = prepared.trainer()
    before = trainer.state_dict()
    trainer.step(next(prepared.batches()))
    moves = {name: (each - before[name]).abs().max().item() for name, each in trainer.modules.state_dict().items()}
    assert moves["network.readout.bias"] == pytest.approx(0.01, rel=0.01)  # Adam's first step is the rate itself
    assert moves["network.body.layers.0.bias"] == pytest.approx(0.001, rel=0.01)


@pytest.mark.slow
def test_prioritised_replay_revisits_surprises_without_biasing_their_mean(monkeypatch):
    """One row in 200 pays 200, so the mean is 1."""
    prepared = experiment(bandit("dqn", x=[0] * 200, action=["a"] * 200, reward=[200] + [0] * 199), LEARNS)
    shares, batch_of = [], prepared.batch

    def noting(index):
        shares.append((batch_of(index).reward > 0).float().mean())
        return batch_of(index)

    monkeypatch.setattr(prepared, "batch", noting)
    states = pa.table({"x": [0]})
    assert q_table(prioritised_replay.train(prepared), states)[0]["a"] == pytest.approx(1, abs=0.25)
    assert torch.stack(shares).mean() > 10 / 200
    assert q_table(prioritised_replay.train(prepared, beta=0), states)[0]["a"] > 3


def test_prioritised_replay_keeps_the_logs_own_weights():
    """The rows that pay nothing each stand for nine."""
    config = bandit("dqn", x=[0] * 200, action=["a"] * 200, reward=[1, 0] * 100, w=[1, 9] * 100)
    policy = prioritised_replay.train(experiment(config, LEARNS | {"data.weight": "w"}))
    assert q_table(policy, pa.table({"x": [0]}))[0]["a"] == pytest.approx(0.1, abs=0.02)


def test_prioritised_replay_draws_from_more_rows_than_float32_can_count():
    priorities = torch.ones(2**24 + 2)
    priorities[-1] = 2**24
    drawn = prioritised_replay.draw(priorities, 1000, torch.Generator().manual_seed(0))
    assert (drawn == 2**24 + 1).float().mean() == pytest.approx(0.5, abs=0.05)


def test_rems_target_maximises_the_mix_that_its_loss_trains():
    prepared = experiment(offers_config(trainer=REMTrainer), QUICK)
    trainer, batch = prepared.trainer(), next(prepared.batches())
    shares = trainer.shares(batch)
    mixed = (trainer.target_network.outputs(batch.next_state) @ shares).masked_fill(~batch.next_allowed, -torch.inf)
    target = trainer.compute_target(batch)
    torch.testing.assert_close(target, batch.reward + batch.discount * mixed.amax(1))
    errors = trainer.network.at(batch.state, batch.action) @ shares - target
    torch.testing.assert_close(trainer.compute_loss(batch, target), errors.square())
    trainer.step(batch)
    assert not torch.equal(trainer.shares(batch), shares)


@pytest.mark.slow
@pytest.mark.parametrize("network", ["mlp", "ensemble"])
def test_iqn_learns_the_quantile_function(network):
    """One action's reward is uniform on 0 to 1, and the other's on 0 to 4."""
    random = np.random.default_rng(0)
    is_b = random.random(4000) < 0.5
    config = bandit("iqn", x=[0] * 4000, action=np.where(is_b, "b", "a"), reward=random.random(4000) * (1 + 3 * is_b))
    settings = {"network.type": network, "run.steps": 400, "run.batch_size": 128, "trainer.lr": 0.01}
    found = fit(config, settings | {"trainer.huber_delta": 0.05}).distribution(pa.table({"x": [0]})).to_pylist()[0]
    levels = (np.arange(32) + 0.5) / 32
    assert np.abs(np.array(found["returns"]) - np.outer([1, 4], levels)).mean(1) == pytest.approx([0, 0], abs=0.12)


def test_prioritised_replay_as_a_script(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["prioritised_replay.py", write_config()])
    runpy.run_path(str(ROOT / "examples" / "prioritised_replay.py"), run_name="__main__")
    assert "Verdict" in capsys.readouterr().out


@pytest.mark.slow
def test_a_run_reaches_mlflow(monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    example = ROOT / "examples" / "track_with_mlflow.py"
    subprocess.run([sys.executable, example, write_config(), "run.evaluate=true", "run.validate_every=10"], check=True)
    from mlflow import MlflowClient

    client = MlflowClient(f"sqlite:///{Path('mlflow.db').resolve()}")
    (run,) = client.search_runs(["0"])
    assert [each.step for each in client.get_metric_history(run.info.run_id, "validation/loss")] == [10, 20]
    assert run.data.tags["verdict"] == rlcore.evaluate("run").verdict and run.data.params["steps"] == "20"
    assert "policy/policy.json" in [each.path for each in client.list_artifacts(run.info.run_id, "policy")]
