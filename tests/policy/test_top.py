"""The best few actions, and logs whose action is a slate."""

import numpy as np
import pandas as pd
import pytest

import rlcore
from tests.helpers import QUICK, fit, offers, offers_config, q_table, write_config

STATES = offers(20, seed=1)


@pytest.mark.parametrize("trainer", ["dqn", "parametric_dqn"])
@pytest.mark.parametrize("k", [1, 2, np.int64(3), 10**30])
def test_top_sorts_the_allowed_actions_by_their_q_values(trainer, k):
    policy = fit(offers_config(trainer=trainer), QUICK | {"run.steps": 2, "policy.epsilon": 0.5})
    for row, values in zip(policy.top(STATES, k).to_pylist(), q_table(policy, STATES), strict=True):
        best = sorted(values, key=values.get, reverse=True)[:k]
        assert row == {"actions": best, "q_values": [values[action] for action in best]}
    assert policy.top(STATES[:0], k).schema == policy.top(STATES, k).schema


def test_it_keeps_to_the_policys_limits_and_to_a_frames_index(hasty_evaluator):
    policy = fit(offers_config(), QUICK | {"policy.max_share": {"c": 0, "b": 0.1}})
    frame = STATES.to_pandas().set_axis(range(100, 160))
    found = policy.top(frame, 3, as_frame=True)
    assert found.actions.str[0].equals(policy.predict(frame, as_frame=True).action.astype(object))
    assert set(found.actions.explode()) == {"a", "b"}


@pytest.mark.parametrize("k", [0, -1, 1.5, "2", True, None])
def test_a_wrong_k_is_refused(k):
    with pytest.raises(rlcore.ConfigError, match="whole number of at least 1"):
        fit(offers_config(), QUICK | {"run.steps": 1}).top(STATES, k)


def test_the_command_line(cli):
    run = rlcore.train(write_config())
    arguments = ["predict", "run", "logs.parquet", "--out", "top.parquet", "--keep", "id", "--top"]
    assert cli(*arguments, 1)[0] == cli(*arguments, 2)[0] == 0
    found = pd.read_parquet("top.parquet")
    assert list(found) == ["id", "actions", "q_values"]
    assert found.actions.map(list).tolist() == run.policy.top(offers(), 2)["actions"].to_pylist()
    assert cli(*arguments, 0)[0] == cli(*arguments, 2, "--sample")[0] == 2


def test_check_tells_a_slate_from_a_vector_of_settings():
    random = np.random.default_rng(0)

    def warnings(actions):
        logs = pd.DataFrame({"shown": actions.tolist(), "clicks": random.poisson(0.3, len(actions))})
        data = {"path": logs, "features": [], "action": "shown", "reward": "clicks"}
        return [each for each in rlcore.check({"data": data})["warnings"] if "slate" in each]

    (warning,) = warnings(random.random((2000, 30)).argsort(1)[:, :3])
    assert "3 of 30 items" in warning and "docs/ranking.md" in warning
    assert not warnings(random.integers(4, size=(2000, 3)))
    with pytest.raises(rlcore.DataError, match="slate"):
        warnings(random.random((12_000, 100)).argsort(1)[:, :4])
