"""The same rows give the same store, however they were saved."""

import csv
import gzip
import io
import json
import lzma
import uuid
from decimal import Decimal
from pathlib import Path

import duckdb
import numpy as np
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rlcore
from tests.helpers import offers, offers_config, stored

LOGS = offers(60)


def with_column(name, values, logs=LOGS):
    return pa.table(dict(zip(logs.column_names, logs.columns, strict=True)) | {name: values})


def csv_text(separator=",", number=str):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator)
    writer.writerow(LOGS.column_names)
    for row in LOGS.to_pylist():
        writer.writerow(
            json.dumps(cell) if isinstance(cell, list) else number(cell) if isinstance(cell, float) else cell
            for cell in row.values()
        )
    return text.getvalue()


JSON_LINES = "\n".join(map(json.dumps, LOGS.to_pylist()))
FILES = {
    "plain.csv": csv_text().encode(),
    "tabs.tsv": csv_text("\t").encode(),
    "pipes.txt": csv_text("|").encode(),
    "german.csv": csv_text(";", lambda number: str(number).replace(".", ",")).encode("utf-8-sig"),
    "utf16.csv": csv_text("\t").encode("utf-16"),
    "titled.csv": ("Export of offers\n\n" + csv_text() + ",,,,,,,,\n\n").encode(),
    "pandas.csv": LOGS.to_pandas().assign(allowed=LOGS["allowed"].to_pylist()).to_csv().encode(),
    "spaced.csv": csv_text("|").replace("|", ", ").encode(),
    "padded.csv": csv_text().replace(",plus,", ", plus ,").encode(),
    "packed.csv.gz": gzip.compress(csv_text().encode()),
    "packed.csv.xz": lzma.compress(csv_text().encode()),
    "plain.jsonl": JSON_LINES.encode(),
    "windows.jsonl": (JSON_LINES.replace("\n", "\r\n") + "\r\n\r\n").encode("utf-8-sig"),
    "packed.jsonl.zst": pa.compress(JSON_LINES.encode(), "zstd", asbytes=True),
    "array.json": json.dumps(LOGS.to_pylist(), indent=1).encode(),
}


@pytest.mark.parametrize("name", FILES)
def test_text_files(name):
    Path(name).write_bytes(FILES[name])
    assert stored(offers_config(name)) == stored(offers_config(LOGS))


def test_frames_and_their_parquet_files():
    frames = [LOGS.to_pandas().astype({"plan": "category"}), LOGS.to_pandas().set_index("id"), polars.from_arrow(LOGS)]
    frames[0].to_parquet("pandas.parquet")
    frames[2].write_parquet("polars.parquet")
    duckdb.from_arrow(LOGS).write_parquet("duckdb.parquet")
    for source in [*frames, "pandas.parquet", "polars.parquet", "duckdb.parquet"]:
        assert stored(offers_config(source)) == stored(offers_config(LOGS))


def test_decimals_and_float16():
    eighths = np.round(LOGS["x"].to_numpy() * 8) / 8
    forms = [eighths, eighths.astype(np.float16), pa.array([Decimal(each) for each in eighths], pa.decimal128(9, 3))]
    assert len({repr(stored(offers_config(with_column("x", each)))) for each in forms}) == 1


def test_uuids_and_large_ids_stay_distinct():
    ids = [uuid.UUID(int=each * 2**100 + 7) for each in LOGS["id"].to_pylist()]
    binary = pa.ExtensionArray.from_storage(pa.uuid(), pa.array([each.bytes for each in ids], pa.binary(16)))
    assert stored(offers_config(with_column("id", binary))) == stored(
        offers_config(with_column("id", list(map(str, ids))))
    )
    large = with_column("id", pa.array([2**63 + each for each in LOGS["id"].to_pylist()], pa.uint64()))
    Path("large.jsonl").write_text("\n".join(map(json.dumps, large.to_pylist())))
    large.to_pandas().assign(allowed=LOGS["allowed"].to_pylist()).to_csv("large.csv")
    assert stored(offers_config("large.jsonl")) == stored(offers_config("large.csv")) == stored(offers_config(large))
    assert rlcore.check(offers_config(large))["episodes"] == 60


def test_times_in_any_form():
    seconds = 1_700_000_000 + LOGS["step"].to_numpy() * 5400 + LOGS["id"].to_numpy()
    naive = pa.array(seconds, pa.timestamp("s"))
    zoned = naive.cast(pa.timestamp("ns", "Asia/Kolkata"))
    pq.write_table(with_column("step", naive), "int96.parquet", use_deprecated_int96_timestamps=True)
    texts = [[each.isoformat() for each in column.to_pylist()] for column in (naive, zoned)]
    sources = ["int96.parquet", *(with_column("step", each) for each in (naive, zoned, *texts))]
    assert len({repr(stored(offers_config(source, features=["x", "step"]))) for source in sources}) == 1


def test_int96_times_past_2262_keep_their_order():
    times = pa.array(np.array(["2024", "2025", "9999"], "datetime64[us]"))
    pq.write_table(with_column("step", times.take(LOGS["step"])), "logs.parquet", use_deprecated_int96_timestamps=True)
    assert rlcore.check(offers_config("logs.parquet"))["transitions"] == len(LOGS)


def test_a_hive_folder_with_clutter():
    logs = with_column("plan", pa.array(["007", "7", "a/b"]).take(LOGS["id"].to_numpy() % 3))
    pq.write_to_dataset(logs, "logs", partition_cols=["plan", "step"])
    pq.write_table(pa.table({"other": pa.array([], pa.int8())}), "logs/empty.parquet")
    for name in (
        "_SUCCESS",
        ".part.crc",
        "part.parquet.crc",
        "manifest.json",
        "notes.json",
        "README.md",
        "_temporary/0.parquet",
    ):
        Path("logs", name).parent.mkdir(exist_ok=True)
        Path("logs", name).write_text("{}")
    assert stored(offers_config("logs")) == stored(offers_config("logs/*/*/*.parquet")) == stored(offers_config(logs))


@pytest.mark.parametrize("early", [None, pa.null(), pa.string()])
def test_a_feature_that_only_later_files_have(early):
    first = LOGS[:90].drop_columns("x")
    pq.write_table(first.append_column("x", pa.nulls(90, early)) if early else first, "a.parquet")
    pq.write_table(LOGS[90:], "b.parquet")
    whole = with_column("x", [None] * 90 + LOGS["x"][90:].to_pylist())
    assert stored(offers_config("*.parquet")) == stored(offers_config(whole))
    assert any("'x' is absent from" in each for each in rlcore.check(offers_config("*.parquet"))["warnings"]) == (
        early is None
    )


def test_parts_are_read_in_natural_order():
    Path("logs").mkdir()
    for at in range(12):
        pq.write_table(LOGS[15 * at : 15 * at + 15], f"logs/part-{at}.parquet")
    assert stored(offers_config("logs", episode=None, order=None)) == stored(
        offers_config(LOGS, episode=None, order=None)
    )


@pytest.mark.parametrize(("marker", "name"), [("_delta_log/0.json", "Delta"), ("metadata/v1.metadata.json", "Iceberg")])
@pytest.mark.parametrize("path", ["table", "table/data", "table/*/*.parquet"])
def test_tables_with_a_log_are_refused_by_name(marker, name, path):
    for file in ("data/0.parquet", marker):
        Path("table", file).parent.mkdir(parents=True)
        pq.write_table(LOGS, Path("table", file))
    with pytest.raises(rlcore.DataError, match=name):
        rlcore.check(offers_config(path))


def test_an_ambiguous_comma_is_not_guessed():
    Path("logs.csv").write_text('x,action,reward\n"1,234",a,1\n"2,500",b,0\n')
    with pytest.raises(rlcore.DataError, match="decimals or thousands"):
        rlcore.check({"data": {"path": "logs.csv", "features": ["x"], "action": "action", "reward": "reward"}})
