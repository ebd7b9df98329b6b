"""A last row that holds only the final state, as in Minari's layout."""

from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rlcore
from rlcore.data.sorting import SortedRows
from tests.data.prepare.test_episodes import GAMMA, found_transitions, settings
from tests.helpers import offers, offers_config

# An episode's decisions, its flag, and whether that stands on its last decision, its final state or both.
EPISODES = st.lists(
    st.tuples(st.integers(1, 3), st.sampled_from(["done", "cut", None]), st.sampled_from([[-2], [-1], [-2, -1]])),
    min_size=1,
    max_size=6,
)


@pytest.mark.slow
@pytest.mark.parametrize("window", [2, 1000])
@given(EPISODES, st.sampled_from(["terminal", "truncated"]), st.sampled_from([None, 0.0]))
def test_a_final_state_is_the_next_state_of_the_row_before(window, drawn, episode_end, no_reward):
    rows, expected, who = [], [], 0
    for decisions, flag, places in drawn:
        xs = len(rows) + 2.0 + np.arange(decisions + 1)
        rows += [{"id": who, "x": x, "action": 1, "reward": x, "done": False, "cut": False} for x in xs]
        rows[-1] |= {"action": None, "reward": no_reward, "done": None, "cut": None}
        for place in places if flag else []:
            rows[place][flag] = True
        who += flag is None  # after a flag, the same id begins another episode
        expected += [[x, x, GAMMA, x + 1] for x in xs[:-1]]
        if flag == "done" or (flag is None and episode_end == "terminal"):
            expected[-1][2:] = [0, 0]
    with TemporaryDirectory() as cache, pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            SortedRows,
            "windows",
            lambda rows, *_: ((at, min(at + window, len(rows))) for at in range(0, len(rows), window)),
        )
        roles = {"episode": "id", "terminal": "done", "truncated": "cut", "episode_end": episode_end}
        config = settings(pa.Table.from_pylist(rows), cache_dir=cache, **roles)
        assert found_transitions(config).tolist() == expected
        summary = rlcore.check(config)
    assert (summary["episodes"], summary["action_counts"]) == (len(drawn), {"1": len(expected)})


@pytest.mark.parametrize(
    ("action", "reward"),
    [([1, None, 1], [1, None, 1]), ([1, 1, None], [1, 1, 5]), ([1, None, None], [1, None, None]), ([None], [None])],
)
def test_a_missing_action_elsewhere_is_an_error(action, reward):
    columns = {"id": [0, 0] + [1] * len(action), "action": [1, 1, *action], "reward": [1, 1, *reward]}
    logs = pa.table(columns | {"x": np.arange(2.0 + len(action))})
    with pytest.raises(rlcore.DataError, match="a null action"):
        rlcore.check(settings(logs, episode="id", episode_end="truncated"))


def test_final_states_are_no_decisions_to_the_verdict():
    logs = offers(300).drop_columns("x").append_column("x", pa.array(np.tile([1.0, -1, 1], 300)))
    final = logs.filter(logs["done"]).select(["id", "x", "plan"]).append_column("step", pa.array([3] * 300))

    def verdict(table):
        return rlcore.evaluate_policy(offers_config(table), lambda rows: pa.table({"action": ["a"] * len(rows)}))

    assert verdict(pa.concat_tables([logs, final], promote_options="default")) == verdict(logs)


def test_a_final_state_that_is_bootstrapped_from_needs_an_allowed_action():
    logs = pa.table({"id": [0, 0], "x": [2.0, 3], "action": ["a", None], "reward": [1, None], "may": [["a"], None]})
    assert rlcore.check(settings(logs, episode="id", allowed_actions="may", episode_end="terminal"))["transitions"] == 1
    with pytest.raises(rlcore.DataError, match="no allowed action in a final state"):
        rlcore.check(settings(logs, episode="id", allowed_actions="may", episode_end="truncated"))


def test_rows_padded_with_zeros_are_episodes_and_are_warned_of():
    def summary(rows):
        step = np.arange(rows) % 4
        columns = {"id": np.arange(rows) // 4, "x": step, "action": step % 3, "reward": step < 3, "done": step == 2}
        logs = pa.table(columns)
        return rlcore.check(settings(logs, episode="id", terminal="done"))

    assert summary(40)["episodes"] == 20 and "make its action null" in summary(40)["warnings"][0]
    assert not summary(7)["warnings"]
