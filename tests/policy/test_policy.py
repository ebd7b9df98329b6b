import datetime
import json
import random
import shutil
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import numpy as np
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import rlcore
from tests.helpers import QUICK, ROOT, TRAINERS, fit, offers, offers_config

STATES = offers(20).select(["x", "plan", "allowed"])


@pytest.fixture(scope="module")
def policy():
    return fit(offers_config(), QUICK | {"policy.temperature": 0.05})


def test_any_frame_in_and_aligned_lists_out(policy):
    found = policy.predict(STATES)
    assert found.column_names == ["action", "actions", "q_values", "probabilities"]
    assert found["actions"].to_pylist() == STATES["allowed"].to_pylist()
    assert policy.predict(STATES.to_pandas()) == policy.predict(polars.from_arrow(STATES)) == found
    for row in found.to_pylist():
        weights = np.exp(np.array(row["q_values"]) / 0.05)
        assert row["probabilities"] == pytest.approx(weights / weights.sum(), abs=1e-4)
        assert row["action"] == row["actions"][weights.argmax()]
    assert policy.predict(STATES[:0]).schema == found.schema


def test_actions_keep_their_spelling():
    logs = pa.table({"x": [1, 2], "action": [10, 2**60 + 1], "reward": [0, 1]})
    data = {
        "path": logs,
        "features": ["x"],
        "action": "action",
        "reward": "reward",
        "split": {"test": 0, "validation": 0},
    }
    assert fit({"data": data}, QUICK).predict(logs)["actions"][0].as_py() == [10, 2**60 + 1]


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"x": np.inf}, "infinite"),
        ({"x": "high"}, "no number"),
        ({"x": [1.0, 2.0]}, "a single value"),
        ({"allowed": []}, "no allowed action"),
        ({"allowed": ["a", "B"]}, "Did you mean 'b'"),
    ],
)
def test_bad_states_are_refused(policy, state, message):
    state = STATES.to_pylist()[0] | state
    with pytest.raises(rlcore.DataError, match=message):
        policy.predict(pa.Table.from_pylist([state]))
    with pytest.raises(rlcore.DataError, match=message):
        policy.act(state)


def test_an_absent_column_is_refused(policy):
    with pytest.raises(rlcore.DataError, match="no column 'plan'"):
        policy.predict(STATES.drop_columns("plan"))


def test_sampling_follows_the_probabilities_and_reports_them(policy):
    state = {"x": None, "plan": "never seen", "allowed": ["a", "b", "c"]}
    states, rng = pa.Table.from_pylist([state] * 3000), random.Random(0)
    expected = dict(zip("abc", policy.predict(states)["probabilities"][0].as_py(), strict=True))
    sampled = policy.sample(states, seed=0)
    assert sampled == policy.sample(states, seed=0) != policy.sample(states, seed=1)
    for draws in (
        [rlcore.Decision(**row) for row in sampled.to_pylist()],
        [policy.act(state, rng) for _ in range(3000)],
    ):
        assert all(each.propensity == pytest.approx(expected[each.action], abs=1e-5) for each in draws)
        assert {action: np.mean([each.action == action for each in draws]) for action in "abc"} == pytest.approx(
            expected, abs=0.03
        )


@pytest.mark.parametrize("kind", TRAINERS)
def test_a_saved_policy_can_be_moved(kind):
    policy = fit(offers_config(trainer=kind), QUICK | {"trainer.bcq_threshold": 0.9})
    rlcore.save_policy(policy, "here")
    moved = rlcore.load_policy(shutil.move("here", "there"))
    assert moved.predict(STATES) == policy.predict(STATES)
    assert [moved.act(row).action for row in STATES.to_pylist()] == policy.predict(STATES)["action"].to_pylist()


def test_only_distributional_policies_have_a_distribution(policy):
    with pytest.raises(rlcore.ConfigError, match="c51 or qr_dqn"):
        policy.distribution(STATES)


def test_a_newer_or_damaged_policy_is_refused(policy):
    rlcore.save_policy(policy, "policy")
    Path("policy/weights.safetensors").write_bytes(b"cut")
    with pytest.raises(rlcore.ConfigError, match="damaged"):
        rlcore.load_policy("policy")
    Path("policy/policy.json").write_text('{"format_version": 99}')
    with pytest.raises(rlcore.ConfigError, match="newer.*Upgrade"):
        rlcore.load_policy("policy")


@pytest.mark.slow
def test_user_code_runs_only_for_a_custom_network_and_when_allowed():
    for name in ("munchausen.py", "residual_network.py"):
        shutil.copy(ROOT / "examples" / name, name)
    rlcore.train(offers_config(trainer="./munchausen.py:MunchausenTrainer"), QUICK | {"run.dir": "trainer"})
    rlcore.train(
        offers_config(),
        QUICK | {"run.dir": "network", "network": {"type": "./residual_network.py:Residual", "width": 8}},
    )
    for file in Path().glob("*.py"):
        file.unlink()
    with pytest.raises(rlcore.ConfigError, match="allow_code=True"):
        rlcore.load_policy("network")
    script = "import rlcore; rlcore.evaluate('trainer'); print(rlcore.load_policy('network', allow_code=True).actions)"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "['a', 'b', 'c']\n"


@pytest.mark.parametrize("suffix", ["parquet", "csv", "jsonl"])
def test_predict_streams_to_a_file_and_keeps_ids(cli, policy, suffix):
    rlcore.save_policy(policy, "policy")
    states = offers(3000)
    pq.write_table(states, "states.parquet", row_group_size=2500)
    assert cli("predict", "policy", "states.parquet", "--out", f"out.{suffix}", "--keep", "id")[0] == 0
    found = {"parquet": polars.read_parquet, "csv": polars.read_csv, "jsonl": polars.read_ndjson}[suffix](
        f"out.{suffix}"
    )
    expected = policy.predict(states)
    assert (found["id"].to_list(), found["action"].to_list()) == (
        states["id"].to_pylist(),
        expected["action"].to_pylist(),
    )
    last = found["q_values"].to_list()[-1]
    assert (json.loads(last) if suffix == "csv" else last) == pytest.approx(expected["q_values"][-1].as_py(), abs=1e-5)


def test_a_failed_prediction_loses_nothing(cli, policy):
    rlcore.save_policy(policy, "policy")
    Path("states.csv").write_text('x,plan,allowed\n1,basic,"[""a""]"\ninf,basic,"[""a""]"\n')
    Path("out.csv").write_text("earlier")
    code, _, err = cli("predict", "policy", "states.csv", "--out", "out.csv")
    assert code == 2 and "row 2" in err and Path("out.csv").read_text() == "earlier"
    assert "would overwrite" in cli("predict", "policy", "states.csv", "--out", "states.csv")[2]


def test_a_column_spelt_another_way_is_warned_of(caplog):
    logs = offers().append_column("zip", pa.array(["02139", "10001", "94110"] * 200))
    policy, frame = fit(offers_config(logs, features=["plan", "zip"]), QUICK), logs.to_pandas()
    with caplog.at_level("WARNING"):
        policy.predict(frame.assign(notes=[1, "mixed"] * 300))
        assert not caplog.text
        policy.predict(frame.assign(plan=frame["plan"].str.title(), zip=frame["zip"].astype(int)))
    assert "'plan' has a label that the policy does not know in 100%" in caplog.text and "'02139'" in caplog.text


def test_what_pandas_and_numpy_hand_over_is_taken(policy):
    frame = offers(2).to_pandas().convert_dtypes()
    frame.loc[0, "x"] = None
    assert policy.act(frame.iloc[0], np.random.default_rng(0)).action in policy.actions
    assert policy.sample(frame, np.int64(1)) == policy.sample(frame, 1)
    with pytest.raises(rlcore.DataError, match="call act"):
        policy.predict(frame.iloc[0])


def test_a_policy_loads_under_another_default_dtype(policy):
    rlcore.save_policy(policy, "saved")
    torch.set_default_dtype(torch.float64)
    try:
        found = rlcore.load_policy("saved").q_values(offers(5))
    finally:
        torch.set_default_dtype(torch.float32)
    assert found == pytest.approx(policy.q_values(offers(5)))


def test_kept_columns_come_through_unchanged(cli, policy):
    kept = {
        "x": pa.array([1, 2], pa.int8()),
        "key": pa.array([Decimal(10**24 + 1), Decimal(10**24 + 2)], pa.decimal128(38, 0)),
        "amount": pa.array([Decimal("12345678901234567.89"), None]),
        "day": pa.array([datetime.date(2026, 1, 2)] * 2),
        "at": pa.array([0, 1], pa.timestamp("ms", "Asia/Tokyo")),
        "clock": pa.array([datetime.time(9, 30)] * 2),
        "blob": pa.array([b"\xff", b"a"]),
        "tier": pa.array(["a", "b"]).dictionary_encode(),
    }
    pq.write_table(pa.table(kept | {"PLAN": ["plus"] * 2, "allowed": [["a"]] * 2}), "states.parquet")
    rlcore.save_policy(policy, "saved")
    flags = [word for name in kept for word in ("--keep", name)]
    for out in ("out.parquet", "out.jsonl", "out.csv"):
        assert cli("predict", "saved", "states.parquet", "--out", out, *flags)[0] == 0
    assert pq.read_table("out.parquet").select(list(kept)) == pa.table(kept)
    first = json.loads(Path("out.jsonl").read_text().splitlines()[0], parse_float=Decimal)
    assert [first[name] for name in ("key", "amount", "day")] == [10**24 + 1, kept["amount"][0].as_py(), "2026-01-02"]
    assert ",12345678901234567.89,2026-01-02," in Path("out.csv").read_text()
