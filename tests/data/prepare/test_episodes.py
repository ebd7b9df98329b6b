"""Episodes and transitions, against the rules written out slowly."""

import datetime
import itertools
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import rlcore
from rlcore.data.sorting import SortedRows
from tests.helpers import NO_SPLIT, every_transition, experiment, offers, offers_config, stored

GAMMA = 0.5
FLAG = st.sampled_from([False, False, False, True])
LOGS = st.lists(st.tuples(st.integers(0, 4), st.integers(1, 3), FLAG, FLAG), min_size=2, max_size=30)


def rows_from(drawn):
    times = itertools.accumulate(gap for _, gap, _, _ in drawn)
    return [
        {"id": who, "time": time, "x": at + 2.0, "action": at % 2, "reward": at + 1.0, "done": done, "cut": cut}
        for at, (time, (who, _, done, cut)) in enumerate(zip(times, drawn, strict=True))
    ]


def settings(path, **data):
    columns = {"features": ["x"], "action": "action", "reward": "reward", "encoding": {"x": {"transform": "none"}}}
    return {"data": {"path": path, "split": NO_SPLIT, **columns, **data}, "gamma": GAMMA}


def slow_episodes(rows, data):
    """Each episode's rows, and whether it is terminal."""
    streams = [[row for row in rows if row["id"] == who] for who in range(5)] if "episode" in data else [rows]
    for stream in streams:
        episode = []
        for row in stream:
            episode.append(row)
            done, cut = "terminal" in data and row["done"], "truncated" in data and row["cut"]
            if done or cut or row is stream[-1]:
                unflagged = data.get("episode_end", "truncated" if "terminal" in data else "terminal") == "terminal"
                if "inactive_after" in data:
                    unflagged = rows[-1]["time"] - row["time"] >= data["inactive_after"]
                yield episode, done or (unflagged and not cut)
                episode = []


def slow_transitions(episodes, n_step, timed):
    for episode, terminal in episodes:
        usable = len(episode) - (not terminal)
        for start in range(usable):
            end = min(start + n_step, usable)

            def discount(at, episode=episode, start=start):
                return GAMMA ** (episode[at]["time"] - episode[start]["time"] if timed else at - start)

            reward = sum(discount(at) * episode[at]["reward"] for at in range(start, end))
            yield (episode[start]["x"], reward, *((discount(end), episode[end]["x"]) if end < len(episode) else (0, 0)))


def found_transitions(config, overrides=None):
    batch = every_transition(config, overrides)
    columns = (
        batch.state.features[:, 0],
        batch.reward,
        batch.discount,
        batch.next_state.features[:, 0] * (batch.discount > 0),
    )
    return np.array(sorted(zip(*(each.tolist() for each in columns), strict=True)))


ENDS = [
    {"terminal": "done"},
    {"truncated": "cut"},
    {"terminal": "done", "truncated": "cut"},
    {"terminal": "done", "episode_end": "terminal"},
    {"truncated": "cut", "episode_end": "truncated"},
]
RULES = [*ENDS, *({"episode": "id"} | each for each in [*ENDS, {"episode_end": "truncated"}, {"inactive_after": 4}])]


@pytest.mark.slow
@pytest.mark.parametrize("window", [2, 1000])
@given(LOGS, st.sampled_from(RULES), st.integers(1, 4), st.booleans(), st.randoms(use_true_random=False))
def test_transitions_follow_the_rules(window, drawn, rules, n_step, timed, random):
    rows = rows_from(drawn)
    episodes = list(slow_episodes(rows, rules))
    expected = sorted(slow_transitions(episodes, n_step, timed))
    assume(expected)
    with TemporaryDirectory() as cache, pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            SortedRows,
            "windows",
            lambda rows, *_: ((at, min(at + window, len(rows))) for at in range(0, len(rows), window)),
        )
        config = settings(pa.Table.from_pylist(random.sample(rows, len(rows))), order="time", cache_dir=cache, **rules)
        np.testing.assert_allclose(
            found_transitions(config, {"n_step": n_step, "time_unit": 1 if timed else None}), expected, rtol=1e-5
        )
        summary = rlcore.check(config)
    returns = [sum(GAMMA**at * row["reward"] for at, row in enumerate(episode)) for episode, _ in episodes]
    assert (summary["rows"], summary["episodes"], summary["transitions"]) == (len(rows), len(episodes), len(expected))
    assert summary["mean_return"] == pytest.approx(np.mean(returns))
    assert summary["episode_lengths"]["max"] == max(len(episode) for episode, _ in episodes)
    assert summary["ends"]["terminal"] == sum(terminal for _, terminal in episodes)


@pytest.mark.slow
@given(st.integers(0, 1000), st.integers(1, 5))
def test_row_order_file_boundaries_and_storage_types_change_nothing(seed, files):
    random, logs = np.random.default_rng(seed), offers(40)
    choices = {
        "id": [pa.int16(), pa.uint64(), pa.float64(), pa.string(), pa.decimal128(20, 0)],
        "step": [pa.int8(), pa.float32()],
        "plan": [pa.large_string(), pa.binary(), pa.string_view(), pa.dictionary(pa.int32(), pa.string())],
        "x": [pa.float32(), pa.float64()],
        "allowed": [pa.large_list(pa.large_string()), pa.list_(pa.string())],
        "done": [pa.int8(), pa.bool_(), pa.float32()],
    }
    with TemporaryDirectory() as folder:
        for at, rows in enumerate(np.array_split(random.permutation(len(logs)), files)):
            part = logs.take(rows)
            columns = {
                name: part[name].cast(random.choice(choices.get(name, [part[name].type])))
                for name in random.permutation(logs.column_names)
            }
            pq.write_table(pa.table(columns), Path(folder) / f"{at}.parquet")
        assert stored(offers_config(folder)) == stored(offers_config(logs))


def test_with_no_ids_or_flags_each_row_is_an_episode():
    assert every_transition(
        settings(pa.Table.from_pylist(rows_from([(0, 1, False, False)] * 3)))
    ).discount.tolist() == [0, 0, 0]


def test_logged_next_states_are_chained_only_where_rows_are_consecutive():
    logs = pa.table(
        {
            "x": [2.0, 3, 7, 8],
            "next_x": [3.0, 4, 8, 9],
            "action": [0] * 4,
            "reward": [1.0, 2, 4, 8],
            "done": [False] * 4,
            "gap": [1, 2, 1, 3],
        }
    )
    config = settings(logs, terminal="done", next_features=["next_*"], time_gap="gap")
    assert found_transitions(config, {"n_step": 3}).tolist() == [
        [2, 2, 0.25, 4],
        [3, 2, 0.5, 4],
        [7, 8, 0.25, 9],
        [8, 8, 0.5, 9],
    ]
    assert found_transitions(config, {"time_unit": 1})[:, 2].tolist() == [0.5, 0.25, 0.5, 0.125]
    assert (rlcore.check(config)["rows"], rlcore.check(config)["transitions"]) == (4, 4)
    with pytest.raises(rlcore.DataError, match="next_action"):
        experiment(config, {"trainer.target": "sarsa"})


def test_time_gaps_survive_large_timestamps_and_ties_are_broken():
    start = np.datetime64("2025-01-01T00:00:00", "ns")
    logs = pa.table(
        {
            "id": [1] * 3,
            "time": start + np.array([2, 2, 0]) * 10**9,
            "event": ["b", "a", "c"],
            "x": [4.0, 3, 2],
            "action": [0] * 3,
            "reward": [0] * 3,
        }
    )
    config = settings(logs, episode="id", order=["time", "event"], episode_end="truncated")
    assert found_transitions(config, {"time_unit": "1s"}).tolist() == [[2, 0, 0.25, 3], [3, 0, 1, 4]]
    with pytest.raises(rlcore.ConfigError, match="give it a unit"):
        experiment(config, {"time_unit": 1})


def splits_of(logs, overrides=None, **data):
    store = experiment(
        offers_config(logs, features=["id"], encoding={"id": {"transform": "none"}}, **data), overrides
    )._setup.store
    return {split: set(store.state[store.rows_of(split), 0].tolist()) for split in ("train", "validation", "test")}


def test_a_split_depends_only_on_the_id_and_its_seed():
    every = splits_of(offers(2000))
    assert [len(ids) / 2000 for ids in every.values()] == pytest.approx([0.7, 0.1, 0.2], abs=0.03)
    assert splits_of(offers(50), {"run.seed": 5}) == {split: ids & set(range(50)) for split, ids in every.items()}
    assert splits_of(offers(2000), split={"seed": 1}) != every


def test_a_group_stays_in_one_split():
    logs = offers(300)
    for ids in splits_of(logs.append_column("home", pa.array(logs["id"].to_numpy() // 10)), group="home").values():
        assert len(ids) == 10 * len({each // 10 for each in ids}) > 0


def test_nothing_after_test_from_is_trained_on():
    days = [datetime.date(2025, 1, day) for day in (1, 2, 3, 4, 3, 4)]
    logs = pa.table(
        {"id": [1, 1, 1, 1, 2, 2], "day": days, "x": [2.0, 3, 4, 5, 6, 7], "action": [0] * 6, "reward": [1] * 6}
    )
    config = settings(
        logs,
        episode="id",
        order="day",
        episode_end="terminal",
        split={"validation": 0, "test_from": datetime.date(2025, 1, 3)},
    )
    assert found_transitions(config, {"n_step": 5}).tolist() == [[2, 1, 0.5, 3]]
    assert rlcore.check(config)["transitions_by_split"] == {"train": 1, "validation": 0, "test": 4}


@pytest.mark.parametrize("flags", [pa.bool_(), pa.int64()])
def test_a_mask_equals_a_list_of_labels(flags):
    logs = offers()
    masks = pa.array([[label in row for label in "abc"] for row in logs["allowed"].to_pylist()]).cast(pa.list_(flags))
    assert stored(
        offers_config(logs.append_column("mask", masks), allowed_actions="mask", actions=list("abc"))
    ) == stored(offers_config())
