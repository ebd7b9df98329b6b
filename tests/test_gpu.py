"""Training on CUDA. These are skipped where there is no GPU."""

import numpy as np
import pytest
import torch

import rlcore
from examples.cal_ql import CalQLTrainer
from examples.lagrangian import LagrangianTrainer
from examples.retrace import RetraceTrainer
from tests.helpers import TRAINERS, offers, offers_config, weights

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
    pytest.mark.usefixtures("hasty_evaluator"),
]
SHORT = {"run.steps": 40, "run.batch_size": 64, "run.validate_every": 20, "run.device": "cuda"}
STATES = offers(50, seed=1)


def config_of(trainer):
    return offers_config(offers().append_column("cost", offers()["x"]), trainer, extras=["cost"], half_life=2)


def stop_halfway(step, _):
    if step == 20:
        raise ConnectionError


@pytest.mark.parametrize("network", ["ensemble", "mlp"])
@pytest.mark.parametrize("trainer", [*TRAINERS, "iqn", RetraceTrainer, CalQLTrainer, LagrangianTrainer])
@pytest.mark.parametrize("store_fits", [True, False])
def test_it_trains_resumes_exactly_and_is_judged(trainer, network, store_fits, monkeypatch):
    monkeypatch.setattr("rlcore.data.store.transitions._fits", lambda _, device: store_fits and device.type == "cuda")
    settings = SHORT | {"network.type": network, "n_step": 2, "trainer.bcq_threshold": 0.1, "run.max_steps": 80}
    scores = {"online/q": lambda policy: policy.q_values(STATES).max()}
    unbroken = rlcore.train(config_of(trainer), settings | {"run.dir": "unbroken"}, evaluators=scores)
    with pytest.raises(ConnectionError):
        rlcore.train(config_of(trainer), settings, observers=[stop_halfway])
    resumed = rlcore.train(config_of(trainer), settings, resume=True)
    assert weights(resumed) == weights(unbroken) and resumed.evaluation == unbroken.evaluation
    assert resumed.evaluation.lift and not any("evaluator" in warning for warning in unbroken.warnings)


@pytest.mark.parametrize("network", ["ensemble", "mlp"])
@pytest.mark.parametrize("trainer", [*TRAINERS, RetraceTrainer, CalQLTrainer])
def test_it_learns_what_the_cpu_does(trainer, network):
    settings = SHORT | {"network.type": network, "trainer.optimizer": "sgd", "run.evaluate": False}
    runs = [
        rlcore.train(config_of(trainer), settings | {"run.device": name, "run.dir": name}) for name in ("cpu", "cuda")
    ]
    np.testing.assert_allclose(*(run.policy.q_values(STATES) for run in runs), atol=2e-3)


@pytest.mark.parametrize("network", ["ensemble", "mlp"])
def test_low_precision_a_budget_and_a_warm_start_with_a_new_action(network):
    config = offers_config(offers().append_column("cost", offers()["reward"]), metrics=["cost"])
    settings = SHORT | {"network.type": network, "run.precision": "bf16", "policy.budget.cost": 100}
    rlcore.train(config, settings | {"run.dir": "earlier"})
    run = rlcore.train(config, settings | {"run.init_from": "earlier", "data.actions": ["a", "b", "c", "d"]})
    assert run.policy.actions == ["a", "b", "c", "d"] and run.evaluation.constraints[0].verdict == "met"
