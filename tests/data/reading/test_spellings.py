"""Dates, numbers and labels give the same result however a text file spells them."""

import json
from datetime import datetime
from pathlib import Path

import pytest

import rlcore
from tests.helpers import NO_SPLIT, offers, offers_config, stored

LOGS = offers(30)


def with_step(form):
    days = [datetime(2026, 2 + step, 25).strftime(form) for step in LOGS["step"].to_pylist()]
    return offers_config(LOGS.drop_columns("step").append_column("step", [days]), features=["x", "step"])


def test_dates_that_can_be_read_only_one_way():
    assert stored(with_step("%d %b %Y")) == stored(with_step("%Y-%m-%d"))


def test_an_ambiguous_date_is_refused_as_one():
    with pytest.raises(rlcore.DataError, match="'step': an ambiguous date"):
        rlcore.check(with_step("%d/%m/%Y"))


def test_quoted_numbers_in_json():
    def config(name, number):
        rows = [
            row
            | {"x": number(row["x"]), "more": {"n": number(at * 7)}, "zip": str(10_000 + at % 3), "code": f"0{at % 2}"}
            for at, row in enumerate(LOGS.to_pylist())
        ]
        Path(name).write_text("\n".join(map(json.dumps, rows)))
        return offers_config(name, features=["x", "more", "zip", "code"], categorical=["zip"])

    quoted = config("quoted.jsonl", str)
    assert stored(quoted) == stored(config("plain.jsonl", lambda number: number))
    assert ["label" in how for how in rlcore.check(quoted)["features"].values()] == [False, False, True, True]


def test_labels_that_are_the_same_number_stay_apart():
    Path("logs.csv").write_text("version,a,r\n" + "1.1,2.1,0\n1.10,2.10,1\n1.2,2.1,1\n" * 5)
    data = {"path": "logs.csv", "features": ["version"], "action": "a", "reward": "r", "split": NO_SPLIT}
    found = rlcore.check({"data": data | {"categorical": ["version"]}})
    assert found["features"]["version"] == "label (3 known)"
    assert found["action_counts"] == {"2.1": 10, "2.10": 5}
