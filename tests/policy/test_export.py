"""ONNX against `predict`, fed as a user would feed it."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pyarrow as pa
import pytest

import rlcore
from rlcore.policy.export import encoding
from tests.helpers import QUICK, TRAINERS, fit, offers, offers_config

ROWS = 600


def every_kind_of_feature():
    """Each column as the logs hold it, and as ONNX takes it."""
    random = np.random.default_rng(0)
    gaps = np.where(random.random(ROWS) < 0.1, np.nan, 0)
    normal, vector, pair = random.normal(size=ROWS) + gaps, random.normal(size=(ROWS, 3)), random.normal(size=(ROWS, 2))
    city, seconds = (
        random.choice([f"città {at}" for at in range(40)] + [""], ROWS),
        1_700_000_000 + random.integers(10**7, size=ROWS),
    )
    tags, flag = random.choice(["x", "y", "z"], (ROWS, 2)), random.random(ROWS) < 0.5
    same = {
        "normal": normal,
        "skewed": np.exp(3 * normal),
        "wild": np.exp(9 * normal),
        "flag": flag,
        "large": 1e12 + normal,
    }
    same |= {
        "zip": random.integers(5, size=ROWS) + gaps,
        "half": random.integers(3, size=ROWS) / 2,
        "big": 2**60 + flag,
        "city": city,
    }
    logged = same | {"vector": vector.tolist(), "time": pa.array(seconds, pa.timestamp("s")), "tags": tags.tolist()}
    logged["map"] = pa.array([[(10, b), (2, a)] for a, b in pair], pa.map_(pa.int64(), pa.float64()))
    logged["user"] = [{"age": age, "tier": tier} for age, tier in zip(pair[:, 0], tags[:, 0], strict=True)]
    return logged, same | {
        "vector": vector,
        "time": seconds,
        "tags": tags,
        "map": pair,
        "user.age": pair[:, 0],
        "user.tier": tags[:, 0],
    }


def assert_agrees(policy, states, raw):
    rlcore.export_onnx(policy, "policy.onnx")
    session = onnxruntime.InferenceSession("policy.onnx")
    types = {"float": np.float32, "double": np.float64, "int64": np.int64, "string": object, "bool": bool}
    assert {each.name for each in session.get_inputs()} == set(raw)
    for size in (1, 7, len(states)):
        feed = {each.name: raw[each.name][:size].astype(types[each.type[7:-1]]) for each in session.get_inputs()}
        q_values, probabilities, index = session.run(["q_values", "probabilities", "action_index"], feed)
        expected, allowed = policy.predict(states[:size]), feed["allowed"]
        np.testing.assert_allclose(q_values[allowed], expected["q_values"].combine_chunks().flatten(), atol=2e-4)
        np.testing.assert_allclose(
            probabilities[allowed], expected["probabilities"].combine_chunks().flatten(), atol=2e-4
        )
        assert not probabilities[~allowed].any() and np.array_equal(index, probabilities.argmax(1))
    return session, probabilities[allowed]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "network"), [*((kind, "mlp") for kind in TRAINERS), ("c51", "ensemble"), ("parametric_dqn", "ensemble")]
)
def test_every_trainer_and_feature_kind(kind, network):
    (logged, raw), logs = every_kind_of_feature(), offers()
    logs = pa.table(dict(zip(logs.column_names, logs.columns, strict=True)) | logged)
    config = offers_config(logs, kind, features=list(logged), categorical=["zip", "half", "big"])
    assert {"power", "quantile"} <= set(
        " ".join(rlcore.check(config)["features"].values()).replace("(", " ").replace(")", " ").split()
    )
    policy = fit(
        config | {"network": {"type": network}},
        QUICK | {"trainer.bcq_threshold": 0.9, "trainer.lr": 0.01, "policy.temperature": 1, "network.dueling": True},
    )
    raw["allowed"] = np.array([[label in row for label in "abc"] for row in logs["allowed"].to_pylist()])
    session, probabilities = assert_agrees(policy, logs, raw)
    assert (probabilities == 0).any()
    assert json.loads(session.get_modelmeta().custom_metadata_map["actions"]) == ["a", "b", "c"]
    assert [policy.act(row).action in row["allowed"] for row in logs[:5].to_pylist()] == [True] * 5


def test_the_quick_encoding_of_one_row_equals_the_general_one():
    logged = {
        name: column
        for name, column in every_kind_of_feature()[0].items()
        if name not in ("time", "tags", "map", "half", "zip")
    }
    logs = pa.table(logged | {"action": np.zeros(ROWS), "reward": np.zeros(ROWS)})
    data = {"path": logs, "features": list(logged), "categorical": ["big"], "action": "action", "reward": "reward"}
    encoder = rlcore.Experiment({"data": data})._setup.store.codec.encoder
    general = encoder.encode(logs.combine_chunks().to_batches()[0], lambda *_: None)
    np.testing.assert_allclose([encoder.encode_one(row) for row in logs.to_pylist()], general, atol=1e-4)


@pytest.mark.slow
def test_inline_candidates():
    random = np.random.default_rng(0)
    candidates, counts, x = random.normal(size=(100, 5, 2)), random.integers(1, 6, 100), random.normal(size=100)
    offered = [[{"p": p, "q": q} for p, q in row[:count]] for row, count in zip(candidates, counts, strict=True)]
    logs = pa.table({"x": x, "offered": offered, "action": [row[0] for row in offered], "reward": x})
    data = {"path": logs, "features": ["x"], "action": "action", "allowed_actions": "offered", "reward": "reward"}
    policy = fit({"data": data, "trainer": {"type": "parametric_dqn"}}, QUICK)
    assert_agrees(policy, logs, {"x": x, "candidates": candidates, "allowed": np.arange(5) < counts[:, None]})


def test_a_model_that_disagrees_is_not_written(monkeypatch):
    monkeypatch.setattr(
        encoding,
        "_label",
        lambda graph, label, value, dtype: graph.lookup(value, 0.0, keys_strings=["?"], values_floats=[1.0]),
    )
    with pytest.raises(rlcore.Error, match="disagrees with predict"):
        rlcore.export_onnx(
            fit(offers_config(features=["plan"]), QUICK | {"network": {"type": "table"}, "trainer.lr": 0.1}),
            "policy.onnx",
        )
    assert not Path("policy.onnx").exists()
