"""rlcore removes or replaces only what it made, or what it was plainly told to."""

import csv
import uuid
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rlcore
from rlcore import atomic
from tests.helpers import QUICK, offers, offers_config, write_config


def mine(*paths):
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine\nmine")
    return lambda: all(Path(path).read_text() == "mine\nmine" for path in paths)


def test_clearing_the_cache_spares_folders_with_like_names(cli):
    are_intact = mine(f"cache/{uuid.uuid4().hex}/model.pkl", f"cache/{uuid.uuid4().hex}/store.json")
    rlcore.check(offers_config(cache_dir="cache"))
    Path("cache", f"{uuid.uuid4().hex}.partial").mkdir()
    assert cli("cache", "--clear", "--dir", "cache")[0] == 0
    assert are_intact() and len(list(Path("cache").glob("*/"))) == 2


@pytest.mark.slow
def test_report_replaces_only_pages(cli):
    run, are_intact = rlcore.train(write_config(**{"run.evaluate": True})), mine("notes.txt", "report.html")
    for out in (["--out", "notes.txt"], ["--out", "logs.parquet"], ["--out", "."], [run.dir]):
        assert cli("report", run.dir, *out)[0] == 2
    assert are_intact() and cli("report", run.dir)[0] == 0


@pytest.mark.parametrize("out", ["out.parquet", "out.csv", "out.jsonl"])
def test_predict_replaces_only_predictions_unless_told(cli, out):
    run, is_intact = rlcore.train(write_config()), mine(out)
    pq.write_table(offers(5), "states.parquet")
    for taken in (out, "logs.parquet"):
        assert cli("predict", run.dir, "states.parquet", "--out", taken)[0] == 2
    assert is_intact() and len(pq.read_table("logs.parquet")) == 600
    for told in (["--overwrite"], []):
        assert cli("predict", run.dir, "states.parquet", "--out", out, "--keep", "id", *told)[0] == 0


def test_files_beside_a_policy_outlive_it():
    run = rlcore.train(offers_config(), QUICK)
    rlcore.save_policy(run.policy, "served")
    places = ("served", "served/code", "run/policy", "run/checkpoints", "run/tensorboard", "run/folds/1")
    are_intact = mine(*(f"{place}/server.py" for place in places))
    again = rlcore.train(offers_config(), QUICK | {"run.seed": 1}, overwrite=True)
    rlcore.save_policy(again.policy, "served")
    assert are_intact() and rlcore.load_policy("served").predict(offers()) == again.policy.predict(offers())


def test_another_programs_policy_json_is_not_a_policy():
    is_intact = mine("iam/policy.json")
    with pytest.raises(rlcore.ConfigError, match="other than a policy"):
        rlcore.save_policy(rlcore.train(offers_config(), QUICK).policy, "iam")
    assert is_intact()


def test_logs_from_memory_are_kept_beside_a_users_own():
    is_intact = mine("run/inputs/logs.parquet")
    for episodes in (100, 50):
        rlcore.train(offers_config(offers(episodes)), QUICK, overwrite=True)
    assert is_intact() and len(list(Path("run/inputs").iterdir())) == 2
    assert rlcore.check("run/config.yaml")["episodes"] == 50


def test_two_writers_of_one_file_do_not_share_their_work():
    with atomic.replacing(Path("out")) as first:
        first.write_text("first")
        atomic.write_text(Path("out"), "second")
        assert Path("out").read_text() == "second"
    assert Path("out").read_text() == "first" and list(Path().iterdir()) == [Path("out")]


def test_formulas_stay_text_in_a_spreadsheet(cli):
    formulas = ["=1+1", "@SUM(A1)", "+cmd|' /C calc'!A0", "-2+3", "-A1", "\t=1", " =1"]
    labels = ["-10%", "+5", "-", "-10% off", "-$5", "-1.5e3", "a=b", "me@example.com"]
    notes = pa.array(formulas + labels)
    pq.write_table(offers(5).append_column("=note", notes), "states.parquet")
    run = rlcore.train(write_config())
    code, _, messages = cli("predict", run.dir, "states.parquet", "--out", "out.csv", "--keep", "=note")
    with open("out.csv", newline="") as file:
        assert [row["'=note"] for row in csv.DictReader(file)] == [f"'{each}" for each in formulas] + labels
    assert code == 0 and "apostrophe" in messages
    cli("predict", run.dir, "states.parquet", "--out", "out.parquet", "--keep", "=note")
    assert pq.read_table("out.parquet")["=note"].to_pylist() == formulas + labels
