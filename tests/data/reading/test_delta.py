"""A Delta table gives the rows of its current version, or a refusal that names the cause."""

import datetime
import json
import shutil
import sys
import uuid
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

import rlcore
from rlcore.data.reading.logs import Logs
from tests.data.reading.test_object_store import only_these_keys, serving  # noqa: F401
from tests.helpers import offers, offers_config, stored

LOGS = offers(60)


def rows_of(path):
    logs = Logs([path])
    return pa.Table.from_batches(logs.batches(logs.types(logs.names))).select(logs.names).to_pylist()


@pytest.mark.slow
def test_only_the_current_version_is_read():
    write_deltalake("my table", offers(60, seed=1), partition_by=["plan"])
    assert stored(offers_config("my table")) == stored(offers_config(offers(60, seed=1)))
    write_deltalake("my table", LOGS[:90], mode="overwrite")
    DeltaTable("my table").create_checkpoint()
    write_deltalake("my table", LOGS[90:], mode="append")
    assert stored(offers_config("my table")) == stored(offers_config(LOGS))
    DeltaTable("my table").delete("id >= 50")
    assert stored(offers_config("my table/")) == stored(offers_config(LOGS[:150]))
    DeltaTable("my table").restore(2)
    assert stored(offers_config("my table")) == stored(offers_config(LOGS))


def test_an_empty_checkpoint_that_a_failed_write_left_is_passed_over():
    for at in range(4):
        write_deltalake("table", pa.table({"x": [at]}), mode="append")
    Path(f"table/_delta_log/{2:020}.checkpoint.parquet").touch()
    assert rows_of("table") == [{"x": at} for at in range(4)]


def test_a_checkpoint_whose_files_are_listed_in_a_sidecar():
    write_deltalake("table", pa.table({"x": [0, 1]}))
    log = Path("table/_delta_log")
    (metadata,) = (each for each in (log / f"{0:020}.json").read_text().splitlines() if "metaData" in each)
    DeltaTable("table").create_checkpoint()
    actions = pq.read_table(log / f"{0:020}.checkpoint.parquet")
    shutil.rmtree(log)
    (log / "_sidecars").mkdir(parents=True)
    sidecar = log / "_sidecars" / "files.parquet"
    pq.write_table(actions.filter(actions["add"].is_valid()).select(["add", "remove"]), sidecar)
    features = {"readerFeatures": ["v2Checkpoint"], "writerFeatures": ["v2Checkpoint"]}
    entries = [
        {"checkpointMetadata": {"version": 0}},
        {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}},
        {"sidecar": {"path": sidecar.name, "sizeInBytes": sidecar.stat().st_size, "modificationTime": 1}},
        json.loads(metadata),
    ]
    (log / f"{0:020}.checkpoint.{uuid.UUID(int=1)}.json").write_text("\n".join(map(json.dumps, entries)))
    (log / f"{0:020}.json").write_text(json.dumps({"commitInfo": {}}))
    assert rows_of("table") == [{"x": 0}, {"x": 1}]


def test_partitions_keep_their_types():
    codes = ["1", "007", "a/b c%20=é", None]
    table = pa.table({"x": range(4), "code": codes, "day": [datetime.date(2026, 1, 1 + at) for at in range(4)]})
    write_deltalake("table", table, partition_by=["code", "day"])
    rows = sorted(rows_of("table"), key=lambda row: row["x"])
    assert [(row["code"], row["day"].day) for row in rows] == list(zip(codes, [1, 2, 3, 4], strict=True))


def test_rows_come_as_they_were_written_with_columns_that_were_added_since():
    for at in range(4):
        write_deltalake("table", pa.table({"x": [2 * at, 2 * at + 1]}), mode="append")
    write_deltalake("table", pa.table({"x": [8], "y": ["new"]}), mode="append", schema_mode="merge")
    assert rows_of("table") == [{"x": at, "y": "new" if at == 8 else None} for at in range(9)]


def test_prepared_logs_are_kept_until_the_version_changes():
    def stores():
        rlcore.check(offers_config("table", cache_dir="cache"))
        return sum(each.is_dir() for each in Path("cache").iterdir())

    write_deltalake("table", LOGS)
    assert stores() == 1
    next(Path("table").glob("*.parquet")).touch()
    assert stores() == 1
    DeltaTable("table").update({"reward": "reward + 1"})
    assert stores() == 2
    shutil.rmtree("table")
    write_deltalake("table", LOGS[:90])  # another table, at a version that was seen before
    assert stores() == 3


@pytest.mark.slow
def test_a_table_in_a_bucket():
    write_deltalake("table", LOGS, partition_by=["plan"])
    DeltaTable("table").delete("id >= 50")
    with serving() as bucket:
        for file in filter(Path.is_file, Path("table").rglob("*")):
            bucket.client.put_object(Bucket="bucket", Key=file.as_posix(), Body=file.read_bytes())
        assert stored(offers_config(bucket.uri("table"))) == stored(offers_config(LOGS.filter(pc.field("id") < 50)))


@pytest.mark.parametrize(
    ("setting", "value", "name"),
    [("enableDeletionVectors", "true", "deletionVectors"), ("columnMapping.mode", "name", "columnMapping")],
)
def test_a_feature_that_files_alone_do_not_show_is_refused_by_name(setting, value, name):
    write_deltalake("table", LOGS, configuration={f"delta.{setting}": value})
    with pytest.raises(rlcore.DataError, match=f"{name}.*scan"):
        rows_of("table")
    assert stored(offers_config(pa.table(DeltaTable("table").scan()))) == stored(offers_config(LOGS))


def test_what_else_is_refused(monkeypatch):
    write_deltalake("table", LOGS, partition_by=["plan"])
    for part in ("table/plan=plus", "table/*/*.parquet"):
        with pytest.raises(rlcore.DataError, match="name that folder itself"):
            rows_of(part)
    shutil.rmtree("table/plan=plus")
    with pytest.raises(rlcore.DataError, match="lists 'plan=plus/.*not in its folder"):
        rows_of("table")
    Path(f"table/_delta_log/{1:020}.json").write_text(json.dumps({"add": {}})[:-2])
    with pytest.raises(rlcore.DataError, match="Cannot read the log"):
        rows_of("table")
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(rlcore.DataError, match=r"pip install 'rlcore\[delta\]'"):
        rows_of("table")
