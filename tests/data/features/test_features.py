import numpy as np
import pyarrow as pa
import pytest

import rlcore
from rlcore.data.config import Encoding
from rlcore.data.features.encoder import Encoder
from rlcore.data.features.fitting import ignore
from tests.helpers import experiment, offers, offers_config

RANDOM = np.random.default_rng(0)
NORMAL = RANDOM.normal(5, 2, 2000)


def fitted(values, **rule):
    column = values if isinstance(values, pa.Array) else pa.array(values)
    encoder = Encoder.fit(["x"], lambda _: column, {"x": Encoding(**rule)}, Encoding())
    return encoder.describe()["x"], lambda other=column: encoder.encode({"x": pa.array(other)}, ignore)


def test_numbers_are_standardised():
    how, encode = fitted(NORMAL)
    assert how == "number (standard)"
    np.testing.assert_allclose(encode()[:, 0], (NORMAL - NORMAL.mean()) / NORMAL.std(), atol=1e-4)


@pytest.mark.parametrize("stray", [1e30, -1e300])
@pytest.mark.parametrize("rows", [30, 2000])
def test_a_stray_value_does_not_wreck_the_rest(stray, rows):
    encoded = fitted(np.append(NORMAL[:rows], stray))[1]()[:, 0]
    assert encoded[:-1].std() == pytest.approx(1, abs=0.05)
    assert abs(encoded[-1]) < 30


@pytest.mark.parametrize(("power", "transform"), [(1, "power"), (4, "quantile")])
def test_heavy_tails_are_tamed_and_keep_their_order(power, transform):
    how, encode = fitted(np.sort(np.exp(power * NORMAL)))
    assert transform in how
    assert np.abs(encode()).max() < 10 and (np.diff(encode()[:, 0]) >= 0).all()
    assert np.subtract(*np.quantile(encode(), [0.75, 0.25])) > 0.5


def test_small_differences_in_large_numbers_survive():
    np.testing.assert_allclose(fitted(1e12 + NORMAL)[1](), fitted(NORMAL)[1](), atol=1e-3)


def test_missing_values_get_an_indicator():
    assert fitted([1.0, None, 3.0, np.nan])[1]().tolist() == [[-1, 0], [0, 1], [1, 0], [0, 1]]
    assert fitted([True, None, False])[1]().tolist() == fitted([1, None, 0])[1]().tolist() == [[1, 0], [0, 1], [-1, 0]]


def test_rare_and_unseen_labels_share_a_bucket():
    labels = ["b"] * 1000 + ["a"] * 999 + ["rare"]
    probe = ["a", "b", "rare", "new", None, ""]
    assert fitted(labels)[1](probe)[:, 0].tolist() == [2, 3, 0, 0, 1, 1]
    assert fitted(labels, min_count=1)[1](probe)[:, 0].tolist() == [2, 3, 4, 0, 1, 1]
    assert fitted(labels, max_labels=1)[1](probe)[:, 0].tolist() == [0, 2, 0, 0, 1, 1]


def test_each_choice_can_be_overridden():
    assert fitted([7, 8], kind="label")[1](["7", "007"]).tolist() == [[2], [0]]
    assert fitted(["1.5", "NA"], kind="number", transform="none", missing_indicator=False)[1]().tolist() == [[1.5], [0]]
    assert (
        fitted(NORMAL, transform="quantile", missing_indicator=True)[0] == "number (quantile), with a missing indicator"
    )


def test_timestamps_have_daily_and_weekly_cycles():
    encoded = fitted(np.datetime64("2025-03-03T06", "s") + np.array([0, 86400, 7 * 86400]))[1]()
    np.testing.assert_allclose(encoded[:, 1:3], [[1, 0]] * 3, atol=1e-5)
    assert encoded[0, 3:].tolist() == pytest.approx(encoded[2, 3:].tolist()) != encoded[1, 3:].tolist()
    assert encoded[0, 0] < encoded[1, 0] < encoded[2, 0]


def test_vectors_bags_structs_and_maps():
    assert fitted([[0.0, 10.0], [2.0, 30.0], None])[1]().tolist() == [[-1, -1, 0, 0], [1, 1, 0, 0], [0, 0, 1, 1]]
    assert fitted([["a", "b"], ["b"]])[1]([["b", "new"], []]).tolist() == [[0, 1, 1], [0, 0, 0]]
    rows = [{"p": 2.0, "q": 5.0}, {"p": 4.0}]
    as_map = pa.array([list(row.items())[::-1] for row in rows], pa.map_(pa.string(), pa.float64()))
    assert fitted(rows)[1]().tolist() == fitted(as_map)[1]().tolist() == [[-1, 0, 0], [1, 0, 1]]
    assert fitted(as_map, max_keys=1)[1]().tolist() == [[-1], [1]]


def test_spoilt_numbers_are_not_read_as_labels():
    with pytest.raises(rlcore.DataError, match="looks like numbers.*'oops'"):
        fitted([*map(str, NORMAL), "oops"])
    assert fitted([f"{zip_code:05d}" for zip_code in range(100)] + ["K1A 0B1"])[0].startswith("label")


def test_statistics_come_from_the_training_split_alone():
    store = experiment(offers_config(features=["x"]))._setup.store
    assert store.state[store.train].mean() == pytest.approx(0, abs=1e-6)
    assert store.state[store.train].std() == pytest.approx(1, abs=1e-5)


def test_a_vector_of_another_length_is_an_error():
    logs = offers().append_column("v", pa.array([[1.0, 2.0]] * 599 + [[1.0]]))
    with pytest.raises(rlcore.DataError, match="length is not 2 in 1 row"):
        rlcore.check(offers_config(logs, features=["v"]))
