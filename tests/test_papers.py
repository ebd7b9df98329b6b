"""The examples that follow a paper reach the values that they should."""

from itertools import islice

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.optimize import minimize_scalar

import rlcore
from examples.cal_ql import CalQLTrainer
from examples.crr import CRRTrainer
from examples.grid_cnn import GridCNN
from examples.hl_gauss import HLGaussTrainer
from examples.lagrangian import LagrangianTrainer
from examples.retrace import RetraceTrainer
from rlcore.testing import check_trainer
from tests.helpers import NO_SPLIT, QUICK, QUICK_ENSEMBLE, experiment, fit, offers, offers_config, weights

LEARNS = QUICK | {"run.steps": 400, "run.batch_size": 128, "trainer.lr": 0.02, "trainer.tau": 0.1}
PAPERS = [RetraceTrainer, CalQLTrainer, LagrangianTrainer, HLGaussTrainer, CRRTrainer]


def bandit(trainer, **columns):
    data = {"path": pd.DataFrame(columns), "features": ["x"], "action": "action", "reward": "reward", "split": NO_SPLIT}
    return {"data": data | {"extras": ["cost"] * ("cost" in columns)}, "trainer": {"type": trainer}}


def trained(config, overrides):
    prepared = experiment(config, overrides)
    trainer = prepared.trainer()
    for batch in islice(prepared.batches(), prepared.config.run.steps):
        trainer.step(batch)
    return prepared, trainer, batch


@pytest.mark.slow
@pytest.mark.parametrize("cls", PAPERS)
def test_it_keeps_the_rules(cls):
    check_trainer(cls, network={"hidden": [32]})


@pytest.mark.slow
@pytest.mark.parametrize("cls", PAPERS)
def test_it_resumes_exactly_on_the_default_network_and_loads_as_it_was(cls):
    def stop(step, _):
        if step == 5:
            raise ConnectionError

    config = offers_config(offers().append_column("cost", offers()["x"]), cls, extras=["cost"]) | {"n_step": 2}
    settings = QUICK_ENSEMBLE | {"run.steps": 10, "run.validate_every": 5, "trainer.accumulate": 2}
    unbroken = rlcore.train(config, settings | {"run.dir": "unbroken"})
    with pytest.raises(ConnectionError):
        rlcore.train(config, settings, observers=[stop])
    assert weights(rlcore.train(config, settings, resume=True)) == weights(unbroken)
    assert rlcore.load_policy("run", allow_code=True).predict(offers(5)) == unbroken.policy.predict(offers(5))


@pytest.mark.parametrize("softness", [0, 0.5])
def test_retrace_matches_the_papers_sum(softness):
    """Q(s, a) + sum_t gamma^t c_1 ... c_t delta_t, row by row, on episodes of which half are truncated."""
    logs = offers(12).to_pandas().assign(id=np.arange(36) // 6, step=np.arange(36), serial=np.arange(36))
    logs["done"] = logs.step % 12 == 11
    settings = QUICK | {"trainer.softness": softness, "trainer.lookahead": 3, "trainer.lr": 0.05}
    prepared, trainer, _ = trained(offers_config(logs, RetraceTrainer, split=NO_SPLIT, extras=["serial"]), settings)
    batch = prepared.batch(prepared.index())
    place = {serial: at for at, serial in enumerate(batch.extras["serial"].long().tolist())}

    def policy_and_values(state, allowed):
        online = trainer.network.values(state)[0].masked_fill(~allowed[0], -torch.inf)
        return (online / (softness * trainer.scale.spread or 1e-9)).softmax(0), trainer.target_network.values(state)[0]

    def target(serial):
        total, factor = 0.0, 1.0
        for at in range(serial, serial + 4):
            if at not in place or logs.id[at] != logs.id[serial]:
                break
            row = batch[[place[at]]]
            pi, q = policy_and_values(row.state, row.allowed)
            next_pi, next_q = policy_and_values(row.next_state, row.next_allowed)
            if at > serial:
                factor *= 0.9 * 0.9 * min(1, pi[row.action] / logs.propensity[at])
            delta = logs.reward[at] + 0.9 * (not logs.done[at]) * (next_pi @ next_q) - q[row.action]
            total += factor * delta + q[row.action] * (at == serial)
        return total.item()

    with torch.no_grad():
        assert trainer.compute_target(batch).tolist() == pytest.approx(list(map(target, place)), abs=1e-4)


@pytest.mark.slow
def test_retrace_carries_a_late_reward_back_sooner_than_dqn():
    """Along 12 steps only the last pays, and the target network moves just three times."""
    step = np.tile(np.arange(12), 20)
    logs = pd.DataFrame({"step": step, "id": np.arange(240) // 12, "action": "on", "reward": 1.0 * (step == 11)})
    data = {"path": logs, "features": ["step"], "categorical": ["step"], "episode": "id", "order": "step"}
    data |= {"action": "action", "reward": "reward", "episode_end": "terminal", "split": NO_SPLIT}
    slow = LEARNS | {"trainer.tau": 1, "trainer.target_update_every": 100, "trainer.plain": True, "gamma": 0.9}

    def first_value(**trainer):
        return fit({"data": data, "trainer": trainer}, slow).q_values(pd.DataFrame({"step": [0]})).item()

    assert first_value(type=RetraceTrainer, trace_decay=1) == pytest.approx(0.9**11, abs=0.02)
    assert abs(first_value(type="dqn") - 0.9**11) > 0.05


@pytest.mark.slow
def test_cal_ql_pushes_an_untried_action_down_to_the_logged_return_and_no_further():
    """The logged action pays 1 in one state and 3 in the other. CQL would sink the other action without end."""
    config = bandit(CalQLTrainer, x=[0, 1], action="a", reward=[1, 3])
    settings = LEARNS | {"data.actions": ["a", "b"], "trainer.alpha": 1, "network.type": "table", "trainer.lr": 0.01}
    settings["run.steps"] = 800
    del settings["network.hidden"]
    q_values = fit(config, settings).q_values(pd.DataFrame({"x": [0, 1]}))
    gap = minimize_scalar(lambda gap: gap**2 + np.logaddexp(gap, 0) - gap).x  # the logged action's, above its return
    assert q_values[:, 0] == pytest.approx(np.array([1, 3]) + gap, abs=0.02)
    assert q_values[:, 1] == pytest.approx([1, 2], abs=0.1)  # which starts at 2, and so already lies below 3


@pytest.mark.slow
def test_the_lagrangian_learner_spends_its_limit_where_that_gains_most():
    """Treating gains x and costs 100, so a limit of 30 buys the x above 0.7, at 0.007 for a unit of cost."""
    x, action = np.linspace(0, 1, 1000), np.arange(1000) % 2
    config = bandit(LagrangianTrainer, x=x, action=action, reward=x * action, cost=100.0 * action)
    prepared, trainer, batch = trained(config, LEARNS | {"trainer.limit": 30, "run.steps": 600})
    is_treated = np.array(prepared.policy(trainer).predict(pd.DataFrame({"x": x}))["action"]) == 1
    assert np.mean(is_treated != (x > 0.7)) < 0.03
    assert (trainer.priced.unit * trainer.priced.log_multiplier.exp()).item() == pytest.approx(0.007, rel=0.1)
    assert trainer.cost.values(batch.state).mean(0).tolist() == pytest.approx([0, 100], abs=2)


@pytest.mark.slow
def test_hl_gauss_learns_the_values_of_a_chain():
    logs = pd.DataFrame({"id": [0, 0, 1], "x": [0, 1, 0], "action": ["on", "on", "off"], "reward": [1, 2, 0.5]})
    config = bandit(HLGaussTrainer, **logs) | {"gamma": 0.5}
    settings = LEARNS | {"data.episode": "id", "data.episode_end": "terminal", "trainer.plain": True}
    q_values = fit(config, settings | {"trainer.v_min": -1, "trainer.v_max": 4}).q_values(logs)
    assert [*q_values[0], q_values[1, 1]] == pytest.approx([0.5, 2, 2], abs=0.03)


@pytest.mark.slow
def test_crrs_actor_is_the_logging_policy_tilted_by_the_advantage():
    """The logs take "a" three times in four, and "b" pays 1 more."""
    config = bandit(CRRTrainer, x=0, action=list("aaab"), reward=[0, 0, 0, 1])
    _, trainer, batch = trained(config, LEARNS | {"trainer.beta": 1, "run.batch_size": 512, "trainer.plain": True})
    odds = np.exp(1 / trainer.scale.spread) / 3
    assert trainer.policy_network.values(batch.state).softmax(1)[0, 1].item() == pytest.approx(
        odds / (1 + odds), abs=0.02
    )


@pytest.mark.slow
def test_a_cnn_reads_a_pattern_in_places_where_it_never_saw_one():
    """A bar of two cells lies across or upright, and the action that matches it pays."""

    def grids(places, rows, seed):
        random, cells = np.random.default_rng(seed), np.zeros((rows, 9, 9))
        (down, right), is_upright = random.choice(places, (2, rows)), random.integers(2, size=rows)
        cells[np.arange(rows), down, right] = cells[np.arange(rows), down + is_upright, right + 1 - is_upright] = 1
        return cells.tolist(), is_upright

    (cells, is_upright), action = grids([0, 1, 2], 400, 0), np.arange(400) % 2
    config = bandit("dqn", grid=cells, action=action, reward=1.0 * (action == is_upright))
    settings = {"data.features": ["grid"], "data.encoding.grid.transform": "none", "network.type": GridCNN}
    settings |= {"run.steps": 150, "run.batch_size": 32, "trainer.lr": 0.01, "trainer.plain": True}
    rlcore.save_policy(fit(config, settings), "policy")
    cells, is_upright = grids([5, 6], 50, 1)
    q_values = rlcore.load_policy("policy", allow_code=True).q_values(pd.DataFrame({"grid": cells}))
    assert q_values == pytest.approx(np.eye(2)[is_upright], abs=0.15)
