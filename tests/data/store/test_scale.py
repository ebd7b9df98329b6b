"""The cache, and the paths that only large logs take."""

import os
import resource
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rlcore
from rlcore.data import sorting
from rlcore.data.config import DataConfig
from rlcore.data.problems import FILE, ROW
from rlcore.data.reading.logs import Logs
from rlcore.data.store import sampling
from rlcore.data.store.sampling import Shuffler
from tests.helpers import RLCORE, experiment, offers, offers_config, stored, write_config


@pytest.mark.parametrize(
    ("size", "limit"),
    [(0, 2**30), (2**30, 2**30), (0, 2**18), (0, 1)],
    ids=["whole", "partitions", "on disk", "row by row"],
)
def test_every_way_of_sorting_gives_the_same_rows(size, limit, tmp_path):
    count, config = 600, DataConfig.parse(offers_config()["data"])
    nested = {
        'a "map"': pa.array([[("k", float(at))] for at in range(count)], pa.map_(pa.string(), pa.float32())),
        "struct": [{"a": at, "b": None} for at in range(count)],
        "time": pa.array(range(count), pa.timestamp("ns")),
        "gap": pa.array(range(count), pa.duration("us")),
        "gaps": pa.array([[at, 5] for at in range(count)], pa.list_(pa.duration("us"))),
        "twice": pa.array([[("k", at), ("k", 0)] for at in range(count)], pa.map_(pa.string(), pa.duration("us"))),
        "unnamed": [{"": at} for at in range(count)],
        "nothing": pa.nulls(count),
        **{f"number {shift}": [None, *range(shift, shift + count - 1)] for shift in range(70)},
        FILE: np.zeros(count, np.int32),
        ROW: np.arange(count),
    }
    logs = offers()
    logs = pa.table(dict(zip(logs.column_names, logs.columns, strict=True)) | nested).take(
        np.random.default_rng(0).permutation(count)
    )
    batches = [sorting.with_sort_keys(batch, config.episode, config.order) for batch in logs.to_batches(50)]
    expected = pa.Table.from_batches(batches).sort_by([(sorting.ID_HASH, "ascending"), ("step", "ascending")])
    assert pa.Table.from_batches(list(sorting.sort_rows(iter(batches), size, limit, tmp_path))).equals(expected)


def test_many_partitions_need_few_open_files(tmp_path):
    batches = Logs(offers(2000)).batches({"id": pa.int64(), "step": pa.int64()})
    keyed = [sorting.with_sort_keys(rows, ["id"], ["step"]) for rows in batches]
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + 16, before[1]))
    try:
        assert sum(map(len, sorting.sort_rows(iter(keyed), 2**40, 2**30, tmp_path))) == 6000
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)


def wide(rows, columns):
    random = np.random.default_rng(0)
    features = {f"x{at}": random.standard_normal(rows, np.float32) for at in range(columns)}
    return pa.table(features | {"action": np.arange(rows) % 2, "reward": np.ones(rows)})


def test_wide_files_are_read_a_few_columns_at_a_time():
    table, limit = wide(4000, 300), 2**23
    pq.write_table(table, "logs.parquet")
    logs = Logs(["logs.parquet"], memory_limit=limit)
    before, start = pa.total_allocated_bytes(), 0
    for rows in logs.batches(logs.types(logs.names)):
        assert pa.total_allocated_bytes() - before < limit / 4
        assert rows.select(logs.names).equals(table.slice(start, len(rows)).to_batches()[0])
        start += len(rows)
    assert start == len(table)


@pytest.mark.parametrize(
    ("columns", "limit", "message"),
    [(20_001, "1GiB", "20,001 columns; the limit is 20,000"), (2000, "64MiB", "memory_limit.*Raise it to 94MiB")],
)
def test_too_many_columns_are_refused_before_any_is_read(columns, limit, message, monkeypatch):
    monkeypatch.delattr(Logs, "batches")
    data = {"path": wide(2, columns), "features": ["x*"], "action": "action", "reward": "reward", "memory_limit": limit}
    with pytest.raises(rlcore.Error, match=message):
        rlcore.check({"data": data})


@pytest.mark.slow
def test_the_memory_limit_does_not_change_the_store():
    logs = offers(40_000)
    assert stored(offers_config(logs, memory_limit="64MiB", cache_dir="small")) == stored(
        offers_config(logs, cache_dir="large")
    )


def test_blocks_visit_each_row_once_an_epoch_and_read_in_runs(monkeypatch):
    monkeypatch.setattr(sampling, "WINDOW_BYTES", 2**20)
    count = 100_003
    order = Shuffler(count, 64, seed=1).draw(0, 2 * count)
    for epoch in order.reshape(2, count):
        assert np.array_equal(np.sort(epoch), np.arange(count))
    assert not np.array_equal(order[:count], order[count:])
    assert len(np.unique(order[:10_000] // 64)) <= sampling.BLOCKS_IN_A_WINDOW
    assert np.array_equal(Shuffler(count, 64, seed=1).draw(90_000, 120_000), order[90_000:120_000])


def test_a_store_is_reused_until_a_file_changes():
    pq.write_table(offers(seed=0), "logs.parquet", compression="none")
    config, before = offers_config("logs.parquet"), os.stat("logs.parquet")
    folder = experiment(config)._setup.store.folder
    made = folder.stat().st_mtime_ns
    assert experiment(config, {"gamma": 0.1, "n_step": 3})._setup.store.folder.stat().st_mtime_ns == made
    changed = Path("logs.parquet").read_bytes().replace(b"basic", b"BASIC")
    Path("logs.parquet").write_bytes(changed)
    os.utime("logs.parquet", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "BASIC" in experiment(config)._setup.store.codec.encoder.features[-1].labels


def test_a_damaged_store_is_made_again():
    config = offers_config(cache_dir="cache")
    expected, store = stored(config), experiment(config)._setup.store
    (store.folder / "arrays" / "state.bin").unlink()
    assert stored(config) == expected


def test_the_cache_can_be_seen_moved_and_cleared(cli):
    config = write_config(**{"data.cache_dir": "cache"})
    cli("check", config)
    shutil.move("cache", "moved")
    Path("moved/mine").mkdir()
    before = {path: path.stat().st_mtime_ns for path in Path("moved").rglob("*.bin")}
    assert cli("check", config, "data.cache_dir=moved")[0] == 0
    assert {path: path.stat().st_mtime_ns for path in Path("moved").rglob("*.bin")} == before
    assert "1 prepared" in cli("cache", "--dir", "moved")[1]
    cli("cache", "--dir", "moved", "--clear")
    assert [path.name for path in Path("moved").iterdir() if path.is_dir()] == ["mine"]


@pytest.mark.slow
def test_a_full_disk_leaves_nothing_half_made():
    config = write_config(**{"data.cache_dir": "cache"})
    done = subprocess.run(
        [*RLCORE, "check", config],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000)),
    )
    assert done.returncode == 1 and "Cannot prepare the logs" in done.stderr and "Traceback" not in done.stderr
    assert not any(path.is_dir() for path in Path("cache").iterdir())


@pytest.mark.slow
def test_large_logs_are_judged_on_a_sample_and_say_so():
    config = offers_config(offers(60_000), features=["plan"], memory_limit="86MiB")
    found = rlcore.evaluate_policy(config, lambda rows: pa.table({"action": ["a"] * len(rows)}))
    assert 5_000 < found.episodes < 20_000 and "memory_limit" in found.reasons[-1]
    assert found.policy.low < 0.5 * (1 + 0.9 + 0.81) < found.policy.high
