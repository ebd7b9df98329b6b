"""Arrays, frames, narrowing the choice when serving, and risk."""

import numpy as np
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import rlcore
from rlcore.functional import tail_mean
from tests.helpers import QUICK, fit, offers, offers_config, q_table

STATES = offers(10).select(["x", "plan", "allowed"])


@pytest.fixture(scope="module", params=["dqn", "parametric_dqn"])
def policy(request):
    return fit(offers_config(trainer=request.param), QUICK | {"policy.temperature": 0.1})


def test_arrays_are_in_the_order_of_the_actions(policy):
    expected = [[row.get(action, -np.inf) for action in policy.actions] for row in q_table(policy, STATES)]
    assert policy.q_values(STATES).tolist() == expected
    weights = np.exp(np.array(expected) / 0.1)
    assert policy.probabilities(STATES) == pytest.approx(weights / weights.sum(1, keepdims=True), abs=1e-4)
    assert policy.q_values(STATES[:0]).shape == (0, 3)


def test_a_frame_comes_back_as_that_kind_with_its_index(policy):
    shuffled = STATES.to_pandas().sample(frac=1, random_state=0)
    shuffled["choice"] = policy.predict(shuffled, as_frame=True)["action"]
    assert shuffled.sort_index()["choice"].tolist() == policy.predict(STATES)["action"].to_pylist()
    for frame in (polars.from_arrow(STATES), polars.from_arrow(STATES).lazy()):
        assert policy.predict(frame, as_frame=True).equals(polars.from_arrow(policy.predict(STATES)))
    assert policy.predict(STATES, as_frame=True) == policy.predict(STATES)


def test_allowed_narrows_the_logs_own_column_or_stands_in_for_it(policy):
    states = pa.table(
        {"x": [0.0] * 2, "plan": ["plus"] * 2, "allowed": [["a", "b"], ["a", "c"]], "now": [["b", "c"]] * 2}
    )
    assert policy.predict(states, allowed="now")["actions"].to_pylist() == [["b"], ["c"]]
    assert policy.predict(states.drop_columns("allowed"), allowed="now")["actions"].to_pylist() == [["b", "c"]] * 2
    assert [policy.act(row, allowed=("b", "c")) for row in states.to_pylist()] == [("b", 1), ("c", 1)]
    assert policy.act({"x": 0, "plan": "plus"}, allowed=["c"]) == ("c", 1)
    for allowed, message in [
        (["c"], "no action that 'allowed' allows too"),
        (["B"], "Did you mean 'b'"),
        ([], "no allowed"),
    ]:
        with pytest.raises(rlcore.DataError, match=message):
            policy.act(states.to_pylist()[0], allowed=allowed)
    with pytest.raises(rlcore.DataError, match="no column 'nwo'"):
        policy.predict(states, allowed="nwo")


@pytest.mark.parametrize("kind", ["dqn", "parametric_dqn"])
def test_logs_that_allowed_everything_can_be_narrowed_too(kind, cli):
    rlcore.save_policy(fit(offers_config(trainer=kind, allowed_actions=None), QUICK), "policy")
    pq.write_table(STATES[:3].append_column("now", pa.array([["c"], ["b"], ["a"]])), "states.parquet")
    assert cli("predict", "policy", "states.parquet", "--out", "out.parquet", "--allowed", "now")[0] == 0
    assert pq.read_table("out.parquet")["action"].to_pylist() == ["c", "b", "a"]


def test_inline_candidates_are_narrowed_by_their_features():
    sizes = [[1.0], [2.0], [3.0]]
    logs = pa.table({"x": [0, 1, 2], "action": sizes, "allowed": [sizes] * 3, "reward": [1, 2, 3]})
    data = {"path": logs, "features": ["x"], "action": "action", "reward": "reward", "allowed_actions": "allowed"}
    policy = fit({"data": data | {"split": {"test": 0, "validation": 0}}, "trainer": "parametric_dqn"}, QUICK)
    states = logs.append_column("now", pa.array([[[2.0], [9.0]], sizes, [[3.0]]]))
    assert policy.predict(states, allowed="now")["actions"].to_pylist() == [[[2.0]], sizes, [[3.0]]]
    assert np.isfinite(policy.q_values(states, allowed="now")).tolist() == [[0, 1, 0], [1, 1, 1], [0, 0, 1]]


def test_the_tails_mean_by_hand():
    returns, chances = torch.tensor([-10.0, 0, 5]), torch.tensor([0.1, 0.4, 0.5])
    assert [tail_mean(returns, chances, share).item() for share in (0.05, 0.2, 1)] == pytest.approx([-10, -5, 1.5])


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "network"), [("c51", "ensemble"), ("qr_dqn", "ensemble"), ("iqn", "mlp")])
def test_risk_changes_the_choice_and_not_the_values(kind, network):
    """Safe pays 1. Risky pays 4 or -1, which is 1.5 on average."""
    random = np.random.default_rng(0)
    is_risky = random.random(12_000) < 0.5
    reward = np.where(is_risky, random.choice([4.0, -1.0], 12_000), 1.0)
    logs = pa.table(
        {
            "x": random.integers(2, size=12_000),
            "a": np.where(is_risky, "risky", "safe"),
            "r": reward,
            "p": [0.5] * 12_000,
        }
    )
    config = {
        "data": {
            "path": logs,
            "features": ["x"],
            "action": "a",
            "reward": "r",
            "propensity": "p",
            "split": {"test": 0.05, "validation": 0.05},
        }
    }
    settings = {"trainer.type": kind, "network.type": network, "trainer.lr": 0.01, "policy.risk": 0.2}
    settings |= {"run.evaluate": kind == "iqn"}
    run = rlcore.train(config, settings | {"run.steps": 300, "run.batch_size": 128, "run.validate_every": 300})
    wary, states = rlcore.load_policy(run), logs[:10]
    bold = wary.with_risk(None)
    assert set(wary.predict(states)["action"].to_pylist()) == {"safe"} == {wary.act({"x": 0}).action}
    assert set(bold.predict(states)["action"].to_pylist()) == {"risky"}
    assert np.array_equal(wary.q_values(states), bold.q_values(states))
    assert wary.q_values(states).mean(0) == pytest.approx([1.5, 1], abs=0.2)
    if kind == "iqn":
        assert run.evaluation.policy.value == pytest.approx(1, abs=0.01)
        assert "about the mean" in run.evaluation.reasons[-1]
    if kind != "qr_dqn":  # whose quantiles export as IQN's do
        rlcore.export_onnx(wary, "policy.onnx")  # which checks that the two agree


def test_risk_needs_a_distribution_and_a_share(policy):
    with pytest.raises(rlcore.ConfigError, match="needs the return's distribution"):
        policy.with_risk(0.2)
    with pytest.raises(rlcore.ConfigError, match="needs the return's distribution"):
        rlcore.train(offers_config(), QUICK | {"policy.risk": 0.2})
    with pytest.raises(rlcore.ConfigError, match="policy.risk: .*greater than 0"):
        policy.with_risk(0)
