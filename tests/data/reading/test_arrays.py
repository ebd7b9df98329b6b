"""NumPy arrays as tables, and lists of one entry as that entry."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pandas
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rlcore
from rlcore.data.reading.logs import Logs
from tests.helpers import QUICK, fit, offers, offers_config, stored
from tests.peers import d4rl_arrays

ARRAYS = d4rl_arrays()
D4RL = {"features": ["observations"], "action": "actions", "reward": "rewards"}
D4RL |= {"terminal": "terminals", "truncated": "timeouts"}
LOGS = offers(60)


def d4rl(path, **data):
    return {"data": {"path": path, **D4RL, **data}, "run": {"dir": "run"}}


def as_lists(arrays):
    return pa.table({name: each.tolist() for name, each in arrays.items()})


def wrapped(table, *names):
    columns = {name: [[each] for each in table[name].to_pylist()] for name in names}
    return pa.table({name: columns.get(name, table[name]) for name in table.column_names})


def test_arrays_in_memory_and_in_files():
    notes = {"metadata/algorithm": "SAC", "metadata/iteration": np.array(3), "metadata/fc0": np.zeros((256, 4))}
    np.savez("plain.npz", **notes, **ARRAYS)
    Path("folder").mkdir()
    for at in range(12):
        np.savez_compressed(f"folder/{at}.npz", **{name: each[50 * at : 50 * at + 50] for name, each in ARRAYS.items()})
    by_column = ARRAYS | {"observations": np.asfortranarray(ARRAYS["observations"])}
    for source in (notes | ARRAYS, by_column, "plain.npz", "folder", np.load("plain.npz")):
        assert stored(d4rl(source)) == stored(d4rl(as_lists(ARRAYS)))
    pq.write_table(as_lists(ARRAYS), "folder/logs.parquet")
    assert Logs(["folder"]).rows == 600


@pytest.mark.slow
def test_arrays_are_trained_on_predicted_for_and_judged(cli):
    run = rlcore.train(d4rl(ARRAYS | {"metadata/algorithm": "SAC"}), QUICK)
    states = {"observations": ARRAYS["observations"]}
    expected = run.policy.predict(as_lists(states))
    assert run.policy.predict(states) == expected
    np.savez("states.npz", **states)
    assert cli("predict", run.dir, "states.npz", "--out", "out.parquet")[0] == 0
    assert pq.read_table("out.parquet")["q_values"].to_pylist() == expected["q_values"].to_pylist()
    assert rlcore.evaluate(run, ARRAYS).episodes == 60
    assert stored(run.dir / "config.yaml") == stored(d4rl(ARRAYS))


def test_matrices_however_they_are_held():
    grids = np.random.default_rng(0).normal(size=(600, 4, 3))
    rest = {name: each for name, each in ARRAYS.items() if name != "observations"}
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(grids)
    sources = [
        rest | {"observations": grids},
        pandas.DataFrame(rest | {"observations": list(grids)}),
        pa.table(rest | {"observations": tensors}),
    ]
    for source in sources:
        assert stored(d4rl(source)) == stored(d4rl(as_lists(rest | {"observations": grids.reshape(600, 12)})))
    policy = fit(d4rl(sources[0]), QUICK)
    chosen = policy.predict({"observations": grids[:20]})["action"].to_pylist()
    assert [policy.act({"observations": each}).action for each in grids[:20]] == chosen


def test_the_kinds_of_array():
    arrays = {
        "text": np.array(["a", "b"]),
        "objects": np.array(["a", np.nan], object),
        "masked": np.ma.array([[1, 2], [3, 4]], mask=[[0, 1], [0, 0]]),
        "records": np.array([(1, 0.5), (2, 1.5)], [("n", int), ("x", float)]),
        "nested": {"flag": np.array([True, False])},
        "plain": [7, 8],
        "arrow": pa.chunked_array([[1], [2]]),
    }
    logs = Logs(arrays)
    (rows,) = logs.batches(logs.types(logs.names))
    assert rows.select(logs.names).to_pydict() == {
        "text": ["a", "b"],
        "objects": ["a", None],
        "masked": [[1, None], [3, 4]],
        "records": [{"n": 1, "x": 0.5}, {"n": 2, "x": 1.5}],
        "nested": [{"flag": True}, {"flag": False}],
        "plain": [7, 8],
        "arrow": [1, 2],
    }


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.zeros((601, 4)), "601 rows where others have 600"),
        (np.array(1.0), "a single value"),
        (np.zeros(600, complex), "no one Arrow type"),
        (np.zeros((600, 0)), "its shape is"),
    ],
)
def test_an_array_that_is_no_column_is_named(array, cause):
    with pytest.raises(rlcore.DataError, match=f"'observations' .*{cause}"):
        rlcore.check(d4rl(ARRAYS | {"observations": array}))


class LeavesAMark:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


def test_no_pickle_is_opened_and_a_damaged_file_is_named():
    np.savez("logs.npz", **ARRAYS, infos=np.array([LeavesAMark()] * 600))
    assert rlcore.check(d4rl("logs.npz"))["rows"] == 600
    with pytest.raises(rlcore.DataError, match="'infos' .*Pickles"):
        rlcore.check(d4rl("logs.npz", features=["infos"]))
    assert not Path("unpickled").exists()
    Path("logs.npz").write_bytes(Path("logs.npz").read_bytes()[:5000])
    with pytest.raises(rlcore.DataError, match="Cannot read .*logs.npz.*cut short"):
        rlcore.check(d4rl("logs.npz"))


def test_a_list_of_one_value_is_that_value():
    logs = wrapped(LOGS, "id", "step", "action", "propensity", "reward", "done")
    Path("logs.jsonl").write_text("\n".join(map(json.dumps, logs.to_pylist())))
    pandas.DataFrame(logs.to_pylist()).to_csv("logs.csv")
    features = ["x", "plan", "step"]
    for source in (logs, "logs.jsonl", "logs.csv"):
        assert stored(offers_config(source, features=features)) == stored(offers_config(LOGS, features=features))
    policy = fit(offers_config(logs, features=features), QUICK)
    assert policy.predict(logs) == policy.predict(LOGS)
    columns = {name: each.reshape(600, -1) for name, each in ARRAYS.items()}
    assert stored(d4rl(columns)) == stored(d4rl(ARRAYS))


@pytest.mark.parametrize(("last", "cause"), [([1.0, 2.0], "'rewards'.*list"), ([], "'rewards'.*missing")])
def test_a_list_of_another_length_is_no_reward(last, cause):
    with pytest.raises(rlcore.DataError, match=cause):
        rlcore.check(d4rl(ARRAYS | {"rewards": [[1.0]] * 599 + [last]}))


def test_lists_of_one_that_stay_lists():
    doses = [[0.5], [1.5]] * 30
    logs = pa.table(
        {"x": [[float(at)] for at in range(60)], "dose": doses, "doses": [[x] for x in doses], "r": [1] * 60}
    )
    data = {"path": logs, "features": ["x"], "action": "dose", "allowed_actions": "doses", "reward": "r"}
    config = {"data": data, "trainer": {"type": "parametric_dqn"}}
    assert rlcore.check(config)["features"]["x"].startswith("vector of 1")
    assert fit(config, QUICK).predict(logs)["action"].to_pylist() == doses
    labelled = fit({"data": data | {"allowed_actions": "doses", "path": logs.set_column(2, "doses", [doses])}}, QUICK)
    assert labelled.actions == [0.5, 1.5]


@pytest.mark.slow
def test_a_list_of_one_struct_is_that_struct():
    plain = LOGS.append_column("context", LOGS.select(["x", "plan"]).to_struct_array())
    listed = wrapped(plain, "context")
    assert stored(offers_config(listed, features=["context"])) == stored(offers_config(plain, features=["context"]))
    policy = fit(offers_config(listed, features=["context"]), QUICK)
    assert policy.predict(listed) == policy.predict(plain)
    rlcore.export_onnx(policy, "policy.onnx")
    inputs = {each.name for each in onnxruntime.InferenceSession("policy.onnx").get_inputs()}
    assert inputs == {"context.x", "context.plan", "allowed"}
    with pytest.raises(rlcore.DataError, match="a list of several structs"):
        policy.act({"context": [{"x": 1.0}, {"x": 2.0}], "allowed": ["a"]})
