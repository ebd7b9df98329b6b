"""`epsilon`: its probabilities, its price, and the logs that it leaves for the next policy."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rlcore
from rlcore.demo.retention import retention_world
from tests.helpers import QUICK, fit, offers, offers_config

STATES = offers(2000, seed=1)


@pytest.mark.slow
def test_exploration_is_uniform_over_what_masks_and_bcq_leave():
    logs = offers(1500)
    is_rare = (logs["action"].to_numpy(False) == "c") & (logs["plan"].to_numpy(False) == "plus")
    settings = QUICK | {"run.steps": 300, "trainer.lr": 0.01, "trainer.bcq_threshold": 0.3, "policy.temperature": 100.0}
    soft = fit(offers_config(logs.filter(~is_rare)), settings)
    choosable = soft.probabilities(STATES) > 0
    has_c = np.array([len(each) == 3 for each in STATES["allowed"].to_pylist()])
    assert np.array_equal(choosable[:, 2], has_c & (STATES["plan"].to_numpy(False) != "plus"))
    expected = 0.7 * soft.probabilities(STATES) + 0.3 * choosable / choosable.sum(1, keepdims=True)
    assert soft.with_epsilon(0.3).probabilities(STATES) == pytest.approx(expected, abs=1e-6)
    assert soft.with_epsilon(0.3).predict(STATES)["action"] == soft.predict(STATES)["action"]


@pytest.mark.slow
def test_draws_follow_the_propensities_that_are_written(cli):
    run = rlcore.train(offers_config(), QUICK)
    pq.write_table(STATES, "states.parquet")
    command = [
        "predict",
        "run",
        "states.parquet",
        "--keep",
        "id",
        "--sample",
        "--epsilon",
        0.4,
        "--out",
        "drawn.parquet",
    ]
    draws = []
    for seed in (1, 1, 2):
        assert cli(*command, "--seed", seed)[0] == 0
        draws.append(pq.read_table("drawn.parquet"))
    assert draws[0] == draws[1] != draws[2] and draws[0].column_names == ["id", "action", "propensity"]

    policy, random = run.policy.with_epsilon(0.4), np.random.default_rng(0)
    chances = policy.probabilities(STATES)
    acted = pa.Table.from_pylist([policy.act(row, random)._asdict() for row in STATES.slice(0, 1500).to_pylist()])
    for drawn in (draws[0], acted):
        own = chances[: len(drawn)]
        taken = drawn["action"].to_numpy(False)[:, None] == np.array(policy.actions)
        assert drawn["propensity"].to_numpy() == pytest.approx(own[taken], abs=1e-6)
        for chance in np.unique(own[own > 0].round(4)).tolist():
            among = taken[own.round(4) == chance]
            assert among.mean() == pytest.approx(chance, abs=4 * np.sqrt(chance * (1 - chance) / len(among)))


def test_draws_replace_no_logs_and_a_seed_needs_them(cli):
    rlcore.train(offers_config(), QUICK)
    pq.write_table(STATES, "states.parquet")
    pq.write_table(STATES.select(["reward", "action", "propensity"]), "logs.parquet")
    code, _, message = cli("predict", "run", "states.parquet", "--sample", "--out", "logs.parquet")
    assert code == 2 and "no prediction" in message
    code, _, message = cli("predict", "run", "states.parquet", "--seed", 1, "--out", "out.parquet")
    assert code == 2 and "--sample" in message


@pytest.mark.slow
def test_the_verdict_gives_the_price_of_exploring(cli):
    config = offers_config(offers(3000))
    run = rlcore.train(config, QUICK | {"run.steps": 200})
    right = np.where(STATES["x"].to_numpy() > 0, "b", "a")[:, None] == np.array(run.policy.actions)
    exploring = run.policy.with_epsilon(0.2)
    truth = 2.71 * (run.policy.probabilities(STATES) - exploring.probabilities(STATES))[right].mean()

    found = rlcore.Evaluation.from_dict(json.loads(cli("evaluate", "run", "--epsilon", 0.2, "--json")[1]))
    for each in (found, rlcore.evaluate_policy(offers_config(offers(1000, seed=5)), exploring)):
        assert 0.7 * truth < each.exploration_cost.low < truth < each.exploration_cost.high < 1.3 * truth
    greedy = rlcore.evaluate(run)
    assert greedy.exploration_cost is None and "cost of exploring" in str(found)
    assert found.exploration_cost.value == pytest.approx(greedy.policy.value - found.policy.value)


def test_changing_epsilon_under_a_cap_warns(caplog):
    policy = fit(offers_config() | {"policy": {"max_share": {"c": 0.05}}}, QUICK)
    policy.with_epsilon(0.5)
    assert "calibrated with another epsilon" in caplog.text


def served(world, policy, customers, seed):
    """A round in the world, in which `sample` decides and its answers are the logs."""
    random, rounds = np.random.default_rng(seed), []
    who, state = np.arange(customers), random.choice(len(world.start), customers, p=world.start)
    while len(who) and len(rounds) < 40:
        seen = world.states.take(state)
        drawn = policy.sample(seen, seed=100 * seed + len(rounds))
        action = pa.compute.index_in(drawn["action"], pa.array(world.actions)).to_numpy()
        outcome = (world.probability[state, action].cumsum(1) < random.random((len(who), 1))).sum(1).clip(max=6)
        following, reward = (each[state, action, outcome] for each in (world.next_state, world.reward))
        rest = {"episode": who + seed * customers, "step": np.full(len(who), len(rounds)), "reward": reward}
        answers = dict(zip(seen.column_names + drawn.column_names, seen.columns + drawn.columns, strict=True))
        rounds.append(pa.table(answers | rest | {"terminal": following < 0}))
        who, state = who[following >= 0], following[following >= 0]
    return pa.concat_tables(rounds)


@pytest.mark.slow
def test_three_rounds_of_exploring_train_and_judge_their_successors():
    world = retention_world()
    data = {"episode": "episode", "order": "step", "features": world.features.column_names}
    data |= {role: role for role in ("action", "reward", "terminal", "propensity")} | {"allowed_actions": "allowed"}
    settings = {"run.steps": 400, "run.validate_every": 400, "policy.epsilon": 0.3}
    logs, live = world.logs(2500, seed=0), None
    for at in range(3):
        run = rlcore.train({"data": data | {"path": logs}, "gamma": 0.9}, settings | {"run.dir": f"round-{at}"})
        found, table = run.evaluation, world.table_of(run.policy)
        assert found.policy.low < world.value(table, found.horizon) < found.policy.high
        assert not {"wrong_propensities", "unsupported_choices"} & {each.code for each in found.findings}
        assert world.value(table) > world.value(world.logging_policy) + 3
        if live:
            lift = rlcore.evaluate(run, against=live).lift
            assert (
                lift.low
                < world.value(table, found.horizon) - world.value(world.table_of(live.policy), found.horizon)
                < lift.high
            )
        logs, live = served(world, run.policy, 2500, seed=at + 1), run
