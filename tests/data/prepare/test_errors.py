"""Bad logs are refused before training, with the file, the column, the rows and the fix."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import rlcore
from tests.helpers import offers, offers_config, stored, write_config


def spoilt(**changes):
    """Rows 8 and 101, counted from 1, get these values."""
    rows = offers().to_pylist()
    for at in (7, 100):
        rows[at] |= changes
    return pa.Table.from_pylist(rows)


FAULTS = [
    ({"reward": np.nan}, "'reward': a reward that is NaN"),
    ({"reward": -np.inf}, "'reward': a reward that is NaN, missing or infinite"),
    ({"x": np.inf}, "'x': an infinite value"),
    ({"propensity": 0.0}, "'propensity': a propensity outside (0, 1]"),
    ({"propensity": 1.5}, "'propensity': a propensity outside (0, 1]"),
    ({"action": None}, "'action': a null action"),
    ({"action": "c", "allowed": ["a"]}, "'action': an action that is not among the row's allowed"),
    ({"allowed": []}, "'allowed': no allowed action"),
    ({"done": None}, "'done': a flag that is neither"),
    ({"step": None}, "'step': no number or time"),
]


@pytest.mark.parametrize(("changes", "message"), [*FAULTS, ({"id": None}, "'id': a null id")])
def test_bad_rows_are_named(cli, changes, message):
    code, out, err = cli("train", write_config(logs=spoilt(**changes)))
    assert (code, out) == (2, "")
    for part in (message, "logs.parquet: 2 rows, first row 8", "row 101", "Fix:"):
        assert part in err
    assert not Path("run").exists()


@pytest.mark.parametrize("changes", [changes for changes, _ in FAULTS] + [{"step": 0}, {"action": "typo"}])
def test_dropping_equals_logs_without_those_episodes(changes):
    config = offers_config(spoilt(**changes), on_bad_rows="drop")
    assert stored(config) == stored(offers_config(offers().filter(~pc.field("id").isin([2, 33]))))
    assert "Dropped 2 episodes" in rlcore.check(config)["warnings"][0]


def test_one_pass_reports_everything():
    with pytest.raises(rlcore.DataError) as caught:
        rlcore.check(offers_config(spoilt(reward=np.nan, x=np.inf, propensity=2.0, step=0)))
    for part in ("NaN", "infinite value", "propensity outside", "the same id and order as another row in 4 rows"):
        assert part in str(caught.value)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"reward": "rewrad"}, "no column 'rewrad'.*Did you mean 'reward'"),
        ({"features": ["x", "pln"]}, "Did you mean 'plan'"),
        ({"features": ["x", "reward"]}, "'reward' is also data.reward"),
        ({"categorical": ["step"]}, "not among data.features"),
        ({"encoding": {"plna": {"min_count": 2}}}, "Did you mean 'plan'"),
        ({"terminal": None}, "mark no end"),
        ({"actions": ["a", "b"]}, "'c' is not in the known actions"),
        ({"path": offers()[:0]}, "no rows"),
        ({"path": "absent"}, "does not exist"),
    ],
)
def test_configs_that_do_not_fit_the_logs(data, message):
    with pytest.raises(rlcore.Error, match=message):
        rlcore.check(offers_config(**data))


def test_a_glob_never_brings_in_the_reward():
    assert list(rlcore.check(offers_config(features=["*"]))["features"]) == ["plan", "x"]


def test_a_misspelt_boost_suggests_the_action():
    with pytest.raises(rlcore.ConfigError, match="no action 'B'. Did you mean 'b'"):
        rlcore.check(offers_config(), {"trainer.reward_boost": {"B": 1}})


def test_faults_of_one_file_name_it():
    pq.write_table(offers()[:301], "a.parquet")
    pq.write_table(offers()[301:], "b.parquet")
    with pytest.raises(rlcore.DataError, match="several files.*data.order"):
        rlcore.check(offers_config("*.parquet", order=None))
    pq.write_table(offers()[301:].drop_columns("reward"), "b.parquet")
    with pytest.raises(rlcore.DataError, match="'reward' is absent from .*b.parquet"):
        rlcore.check(offers_config("*.parquet"))
    Path("b.parquet").write_bytes(Path("a.parquet").read_bytes()[:-50])
    with pytest.raises(rlcore.DataError, match="b.parquet.*cut short"):
        rlcore.check(offers_config("*.parquet"))


@pytest.mark.parametrize(
    ("name", "text"), [("logs.csv", "x,a,r\n1,u,1\n2,v,0\n3,u"), ("logs.jsonl", '{"x":1,"a":"u","r":1}\n{"x":2,"a')]
)
def test_a_text_file_cut_short(name, text):
    Path(name).write_text(text)
    with pytest.raises(rlcore.DataError, match=f"{name}.*cut short"):
        rlcore.check({"data": {"path": name, "features": ["x"], "action": "a", "reward": "r"}})


def test_an_id_mistaken_for_the_action_is_refused():
    logs = pa.table({"x": np.zeros(20_000), "user": np.arange(20_000), "reward": np.zeros(20_000)})
    with pytest.raises(rlcore.DataError, match="'user' holds more than 10,000 different actions"):
        rlcore.check({"data": {"path": logs, "features": ["x"], "action": "user", "reward": "reward"}})


def test_labels_that_look_alike_are_pointed_out():
    cities = ["New York"] * 20 + ["New\xa0York"] * 20
    logs = pa.table({"city": cities, "action": ["Call", "call"] * 20, "reward": [1] * 40})
    warnings = rlcore.check({"data": {"path": logs, "features": ["city"], "action": "action", "reward": "reward"}})
    assert [each.partition(" has labels that differ")[0] for each in warnings["warnings"]] == [
        "The action",
        "Feature 'city'",
    ]


def test_check_warns():
    logs = pa.table(
        {"x": np.ones(1000), "action": ["rare"] + ["usual"] * 999, "reward": np.ones(1000), "p": np.ones(1000)}
    )
    summary = rlcore.check(
        {"data": {"path": logs, "features": ["x"], "action": "action", "reward": "reward", "propensity": "p"}}
    )
    assert summary["action_counts"] == {"rare": 1, "usual": 999}
    for warning, part in zip(
        summary["warnings"], ("hardly ever logged.*'rare'", "constant.*'x'", "deterministic"), strict=True
    ):
        assert pc.match_substring_regex(warning, part).as_py()
    assert rlcore.check(offers_config(terminal=None, episode_end="truncated"))[
        "untrained_reward_share"
    ] == pytest.approx(1 / 3, abs=0.06)
