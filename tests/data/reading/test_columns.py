"""A column gives its true values or a refusal that names the cause, whatever its type and however its name is spelt."""

from decimal import Decimal
from pathlib import Path

import duckdb
import numpy as np
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rlcore
from rlcore.data import values
from rlcore.data.config import DataConfig
from rlcore.data.features.actions import LabelledActions
from rlcore.data.hashing import hash_content
from rlcore.data.prepare.pipeline import prepare
from rlcore.data.reading.logs import Logs
from tests.helpers import offers, offers_config

LOGS = offers(40)
IDS = LOGS["id"].to_numpy()
RANDOM = np.random.default_rng(0)


def with_columns(logs=LOGS, **columns):
    return pa.table(dict(zip(logs.column_names, logs.columns, strict=True)) | columns)


def prepared(source, **data):
    return prepare(DataConfig.parse(offers_config(source, **data)["data"]))


def digests(source, **data):
    return prepared(source, **data).description.digests


def warnings(source, **data):
    return " ".join(rlcore.check(offers_config(source, **data))["warnings"])


@pytest.mark.parametrize("first", [10**17, 10**25])
def test_long_ids_in_decimals_with_a_scale_stay_apart(first):
    def logs(scale):
        kind, action = pa.decimal128(38, scale), np.arange(len(LOGS)) % 2
        ids, actions, shops = ([Decimal(first + int(each)) for each in part] for part in (IDS, action, IDS % 3))
        allowed = pa.array([actions[:2]] * len(LOGS), pa.list_(kind))
        return with_columns(
            id=pa.array(ids, kind), action=pa.array(actions, kind), plan=pa.array(shops, kind), allowed=allowed
        )

    pq.write_table(logs(9), "logs.parquet")
    store = prepared("logs.parquet", categorical=["plan"])
    assert (len(store.episode_start), store.codec.labels) == (40, [str(first), str(first + 1)])
    assert (
        store.description.digests == digests(logs(10), categorical=["plan"]) == digests(logs(0), categorical=["plan"])
    )


def test_wide_decimals_with_a_late_fraction_are_floats():
    x = np.append(IDS[:-1], 0.5)
    pq.write_table(with_columns(x=pa.array(map(Decimal, x), pa.decimal128(38, 9))), "logs.parquet", row_group_size=50)
    assert digests("logs.parquet") == digests(with_columns(x=x))


@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        ("to_days(id::int)", "calendar intervals"),
        ("[to_days(id::int)]", "calendar intervals"),
        ("if(id = 7, 'infinity'::date, date '2026-01-01')", "'infinity'"),
        ("{type: 0, size: 6, indices: [step], values: [x]}", "vector_to_array"),
    ],
)
def test_a_warehouse_type_is_refused_only_where_it_is_used(sql, cause):
    query = duckdb.from_arrow(LOGS).select(f"*, {sql} as odd")
    query.write_parquet("logs.parquet")
    for source in ("logs.parquet", query.to_arrow_table()):
        assert digests(source) == digests(LOGS)
        with pytest.raises(rlcore.DataError, match=f"Column 'odd'.*{cause}"):
            prepared(source, features=["x", "od*"])


def test_a_type_that_arrow_lacks_is_refused_only_where_it_is_used():
    wide = polars.from_arrow(LOGS).with_columns(odd=polars.col("id").cast(polars.Int128))
    wide.write_parquet("logs.parquet")
    objects = wide.with_columns(odd=polars.Series([object()] * len(LOGS), dtype=polars.Object))
    frame = LOGS.to_pandas()
    frames = [frame.assign(odd=1j).set_index("id"), frame.assign(odd=[[1], 2] * (len(LOGS) // 2))]
    for source in ["logs.parquet", wide, wide.lazy(), objects, *frames]:
        assert digests(source) == digests(LOGS)
        with pytest.raises(rlcore.DataError, match="Column 'odd'.*cannot be read"):
            prepared(source, features=["x", "od*"])


def test_matrices_are_vectors():
    grids = RANDOM.normal(size=(len(LOGS), 4, 3))
    flat = with_columns(x=[*grids.reshape(-1, 12)[:-1], None])
    for source in (LOGS.to_pandas().assign(x=[*grids[:-1], None]), with_columns(x=[*grids[:-1].tolist(), None])):
        assert digests(source) == digests(flat)
    with pytest.raises(rlcore.DataError, match="'x': an inner list whose length is not 3 in 1 row"):
        prepared(LOGS.to_pandas().assign(x=[*grids[:-1], grids[-1].T]))


def test_text_that_makes_poor_labels_is_pointed_out():
    assert "'plan' holds JSON text" in warnings(with_columns(plan=[f'{{"u": {each}}}' for each in IDS]))
    assert "'plan' is read as labels, but none recurs" in warnings(LOGS, encoding={"plan": {"min_count": 1000}})


@pytest.mark.parametrize("name", ["__row__", "__file__", "__id__", "__id_hash__", "__order_0__"])
def test_no_column_name_is_reserved(name):
    assert digests(LOGS.rename_columns({"reward": name}), reward=name) == digests(LOGS)


def test_names_in_another_letter_case():
    logs = with_columns(x1=IDS % 5, xb=IDS % 7, x_=IDS % 2)
    data = {"features": ["x*", "plan"], "categorical": ["x1"]}
    upper = logs.rename_columns([name.upper() for name in logs.column_names])
    pq.write_table(upper[:50], "a.parquet")
    pq.write_table(logs[50:].rename_columns([name.title() for name in logs.column_names]), "b.parquet")
    assert digests(upper, **data) == digests("*.parquet", **data) == digests(logs, **data)
    assert "REWARD" not in prepared(upper, features=["*"]).codec.encoder.columns


def test_letter_case_counts_where_it_tells_columns_apart():
    assert digests(with_columns(Reward=IDS, X=IDS)) == digests(LOGS)
    with pytest.raises(rlcore.DataError, match="no column 'REWARD'"):
        prepared(with_columns(Reward=IDS), reward="REWARD")
    with pytest.raises(rlcore.DataError, match="no column 'Reward'"):
        prepared(LOGS, features=["Reward"])


def test_dates_that_can_be_read_only_one_way():
    texts = ["2026/03/05", "2026/3/5", "5 Mar 2026", "05-MAR-2026", "5 March 2026", "March 5, 2026", "2026-03-05"]
    midnight = np.datetime64("2026-03-05", "s").astype(int)
    assert set(np.add(*values.as_times(pa.array(texts)))) == {midnight}
    assert set(np.add(*values.as_times(pa.array([f"{each} 01:00:30" for each in texts])))) == {midnight + 3630}
    assert np.isnan(values.as_times(pa.array(["05/03/2026", "30 Feb 2026", "2026/25/03", "5 Mask 2026"]))[1]).all()
    days = (np.datetime64("2026-10-30") + 3 * IDS + LOGS["step"].to_numpy()).tolist()
    iso, written = ([f"{day:{form}}" for day in days] for form in ("%Y-%m-%d", "%d %b %Y"))
    assert digests(with_columns(step=written), features=["step"]) == digests(with_columns(step=iso), features=["step"])


def test_milliseconds_are_not_taken_for_seconds():
    seconds = 1_700_000_000 + IDS * 5000
    store = prepared(with_columns(x=pa.array(seconds, pa.timestamp("s"))))

    def judged(x):
        return prepare(DataConfig.parse(offers_config(with_columns(x=x))["data"]), store.codec).state

    assert np.array_equal(judged(seconds), store.state)
    for x in (1000 * seconds, list(map(str, 1000 * seconds))):
        with pytest.raises(rlcore.DataError, match="(?s)'x'.*past the year 9999.*milliseconds"):
            judged(x)
    assert "milliseconds" in warnings(with_columns(x=1000 * seconds), encoding={"x": {"kind": "timestamp"}})


@pytest.mark.parametrize(
    ("reward", "cause"), [(1e20 + 0 * IDS, "too large"), (1e45 + 0 * IDS, "too large"), (["$1.50"] * len(IDS), "text")]
)
def test_unusable_rewards_are_refused_by_their_cause(reward, cause):
    with pytest.raises(rlcore.DataError, match=cause) as caught:
        rlcore.check(offers_config(with_columns(reward=reward)))
    assert "NaN" not in str(caught.value)


def test_a_stray_reward_is_named_and_a_rare_one_is_not():
    assert "stray reward in 3 rows: -1e+30" in warnings(with_columns(reward=np.where(IDS == 7, -1e30, LOGS["reward"])))
    assert "stray" not in warnings(with_columns(reward=np.where(IDS == 7, 1e9, 0)))


@pytest.mark.parametrize("first", [100_000_001, 2**60])
def test_inline_actions_whose_ids_float32_would_round(first):
    items = [{"id": first}, {"id": first + 1}]
    logs = with_columns(action=[items[each % 2] for each in IDS], allowed=[items] * len(IDS))
    assert prepared(logs).action.mean() == 0.5


def test_an_inline_action_is_the_same_however_it_is_stored():
    numbers = pa.array([0.1, 2.0**30, 123_456_789.5])
    assert np.array_equal(hash_content(numbers), hash_content(numbers.cast(pa.float32())))
    assert hash_content(pa.array([100_000_001])) == hash_content(pa.array([100_000_001.0]))


def test_a_mask_is_not_taken_for_a_list_of_actions():
    found = []
    lists = pa.array([[0, 1, 1], [0, 1], [0, 1, 2], [1, 1, 1], [2, 2, 1]])
    LabelledActions(labels=["0", "1", "2"]).offer(lists, "ok", lambda marks, *_: found.extend(np.flatnonzero(marks)))
    assert found == [0, 3]


def test_an_error_about_duplicates_names_the_id_and_the_order():
    with pytest.raises(rlcore.DataError, match=r"(?s)'step'.*data.episode \('id'\)"):
        prepared(pa.concat_tables([LOGS, LOGS[:1]]))
    with pytest.raises(rlcore.DataError, match="the same id and order"):
        prepared(with_columns(step=pa.array([2**63 - 1] * len(LOGS), pa.timestamp("us"))))


@pytest.mark.parametrize("new", [LOGS[:0], LOGS.drop_columns("x"), offers(40, seed=1)], ids=["none", "fewer", "other"])
def test_logs_that_are_rewritten_while_they_are_read(new):
    pq.write_table(LOGS, "logs.parquet")
    logs = Logs(["logs.parquet"])
    types = logs.types(logs.names)
    pq.write_table(new, "new.parquet")
    Path("new.parquet").replace("logs.parquet")
    with pytest.raises(rlcore.DataError, match="logs.parquet changed while it was being read"):
        list(logs.batches(types))
