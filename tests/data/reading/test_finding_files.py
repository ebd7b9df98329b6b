"""Every file of rows is read, and every other file is named."""

import gzip
import json
import os
import sys
from pathlib import Path

import pytest

import rlcore
from rlcore.data.reading.files import find_files, without_credentials
from tests.data.reading.test_object_store import only_these_keys, serving  # noqa: F401

ROWS = '{"x": 1}\n'


def found(files, path="logs"):
    for name, body in files.items():
        Path("logs", name).parent.mkdir(parents=True, exist_ok=True)
        Path("logs", name).write_bytes(body.encode() if isinstance(body, str) else body)
    return [Path(file.path).relative_to(Path("logs").absolute()).as_posix() for file in find_files([path])]


@pytest.mark.parametrize("path", ["logs", "logs/*.csv"])
def test_a_word_in_its_name_does_not_lose_a_file(path):
    names = ["cargo_manifest_mar.csv", "license_renewals.csv", "metadata_2026.csv", "readmen.csv"]
    assert found(dict.fromkeys(names, "x\n1\n"), path) == names


def test_every_file_left_out_is_named(caplog):
    left_out = ["_2026.jsonl", "README.md", "schema.csv", "q-manifest.csv", "a.json", *(f"{n}.xlsx" for n in range(9))]
    others = {"empty.jsonl": "", "_old/a.jsonl": ROWS, "_SUCCESS": "", ".a.jsonl.crc": "x"}
    assert found(dict.fromkeys([*left_out, "a.jsonl"], ROWS) | others) == ["a.jsonl"]
    assert [name for name in [*left_out, "empty.jsonl", "_old"] if repr(name) not in caplog.text] == []
    assert "SUCCESS" not in caplog.text and "crc" not in caplog.text


def test_files_without_a_suffix_are_known_by_their_contents():
    files = {"000000_0": ROWS, "20260701_abcde.gz": gzip.compress(ROWS.encode())}
    assert found(files) == list(files)


@pytest.mark.parametrize("path", ["logs", "logs/day=1", "logs/*/*.jsonl"])
def test_a_stream_is_read_as_its_commit_log_says(path, caplog):
    batches = {"9.compact": "a%20b.jsonl", "10": "c.jsonl"}
    files = {f"day=1/{name}.jsonl": ROWS for name in ("a b", "c", "retried")}
    for batch, name in batches.items():
        files[f"_spark_metadata/{batch}"] = "v1\n" + json.dumps({"path": f"s3a://lake/day=1/{name}", "action": "add"})
    assert found(files, path) == ["day=1/a b.jsonl", "day=1/c.jsonl"]
    assert "retried.jsonl" in caplog.text


@pytest.mark.parametrize("path", ["logs", "logs/*.jsonl"])
def test_only_committed_jobs_are_read(path):
    replaced, current, retried, running, vacuumed = (f"part-{n}-tid-{job}-c.jsonl" for n, job in enumerate("12234"))
    files = dict.fromkeys([replaced, current, retried, running, vacuumed], ROWS) | {"_started_2": "", "_started_3": ""}
    files["_committed_1"] = json.dumps({"added": [replaced], "removed": []})
    files["_committed_2"] = json.dumps({"added": [current], "removed": [replaced]})
    assert found(files, path) == [current, vacuumed]
    with pytest.raises(rlcore.DataError, match="commit log.*damaged"):
        found({"_committed_2": '{"added'}, path)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems take no such name")
@pytest.mark.parametrize("path", ["logs", b"logs/caf\xe9", b"logs/caf\xe9/a.jsonl"])
def test_a_name_that_is_not_utf8(path):
    with pytest.raises(rlcore.DataError, match="caf.*not UTF-8"):
        found({os.fsdecode(b"caf\xe9/a.jsonl"): ROWS}, os.fsdecode(path))


def test_a_saved_uri_keeps_how_to_reach_the_store():
    uri = "s3://lake/x?endpoint_override=store:9000&tls_ca_file_path=/ca.pem"
    assert without_credentials(uri.replace("//", "//key:secret@") + "&secret_key=secret") == uri


@pytest.mark.slow
@pytest.mark.parametrize("metadata", ["00001-0a1b.metadata.json", "v1.metadata.json.gz"])
@pytest.mark.parametrize("part", ["", "/data", "/data/*.parquet", "/data/day=1"])
def test_no_part_of_an_iceberg_table_in_a_bucket_is_read(metadata, part):
    with serving() as bucket:
        for key in ("table/data/0.parquet", "table/data/day=1/1.parquet", f"table/metadata/{metadata}"):
            bucket.client.put_object(Bucket="bucket", Key=key, Body=b"PAR1")
        with pytest.raises(rlcore.DataError, match="Iceberg"):
            find_files([bucket.uri(f"table{part}")])
