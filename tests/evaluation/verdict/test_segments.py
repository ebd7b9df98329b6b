import json
from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa
import pytest

import rlcore
from benchmarks.calibration.segments import SETTINGS, Customers
from rlcore.evaluation.result import Estimate
from rlcore.evaluation.verdict.grouping import segments_of
from tests.helpers import QUICK, experiment, offers, offers_config, stored, write_config


def sizes(column):
    return {name: int(members.sum()) for name, members in segments_of(column, np.ones(len(column))).items()}


def test_values_are_sorted_into_a_few_named_segments():
    assert sizes(pa.array([10.0, 2.0, 2.0, None, np.nan])) == {"2": 2, "10": 1, "(missing)": 2}
    assert sizes(pa.array(["(missing)", "", None])) == {"(missing)": 1, "((missing))": 2}
    assert sizes(pa.nulls(2)) == {"(missing)": 2}
    assert sizes(pa.array(np.arange(1000) / 10)) == dict.fromkeys(
        ["under 25", "25 to under 50", "50 to under 75", "75 or more"], 250
    )
    assert sizes(pa.array([0] * 900 + list(range(1, 101)))) == {"under 10": 909, "10 or more": 91}
    days = pa.array([datetime(2026, 1, 1) + timedelta(each) for each in range(40)])
    assert next(iter(sizes(days).items())) == ("before 2026-01-11", 10)
    many = sizes(pa.array([f"shop {each}" for each in range(30)] + ["shop 29"] * 5))
    assert len(many) == 12 and many["shop 29"] == 6 and many["(other)"] == 19


@pytest.mark.parametrize("name", ["one step, weighted", "one step, groups", "sequential", "sequential, censored"])
def test_all_intervals_hold_the_truth_also_where_the_column_is_no_feature(name):
    setting = SETTINGS[name]
    found = rlcore.evaluate_policy(setting.config(0), setting.rule)
    assert all(all(setting.covered(found, key)) for key in ("logged", "policy", "lift"))
    kinds = found.segments["kind"]
    assert sum(each.episodes for each in kinds.values()) == found.episodes
    if setting.stays:
        assert kinds["averse"].lift.high < 0 < kinds["keen"].lift.value


@pytest.mark.slow
def test_intervals_widen_with_the_number_of_segments_and_with_the_headline():
    setting = Customers(1000, stays=0)
    config = setting.config(0)

    def keen(*segments, **data):
        changed = config | {"data": config["data"] | data, "evaluation": {"segments": list(segments)}}
        return rlcore.evaluate_policy(changed, setting.rule).segments["kind"]["keen"].lift

    few, many, wrong = keen("kind"), keen("kind", "level", "blur"), keen("kind", propensity=0.25)
    assert few.value == many.value and many.low < few.low and few.high < many.high
    assert wrong is None


def test_segments_that_are_tiny_or_hardly_followed_get_no_estimate():
    setting = replace(SETTINGS["sequential"], episodes=300)
    config = setting.config(0) | {"evaluation": {"segments": "kind"}}
    logs = config["data"]["path"]
    config["data"]["path"] = logs.filter((logs["kind"].to_numpy() != "averse") | (logs["step"].to_numpy() < 3))
    kinds = rlcore.evaluate_policy(config, setting.rule).segments["kind"]
    assert kinds["keen"].lift and kinds["averse"].episodes > 50 and 0 < kinds["rare"].episodes < 25
    assert all(kinds[name].logged is kinds[name].policy is kinds[name].lift is None for name in ("averse", "rare"))


@pytest.mark.parametrize(
    ("column", "message"),
    [("plna", "Did you mean 'plan'"), ("reward", "data.reward"), ("action", "data.action"), ("allowed", "one plain")],
)
def test_a_wrong_column_is_refused_before_training(cli, tmp_path, column, message):
    config = write_config(**{"evaluation.segments": [column]})
    for command in ("check", "train"):
        code, _, errors = cli(command, config)
        assert code == 2 and "evaluation.segments" in errors and message in errors
    assert not (tmp_path / "run" / "checkpoints").exists()


@pytest.mark.slow
def test_segments_change_nothing_that_is_learned_and_reach_every_verdict(cli):
    logs = offers(400).append_column("<zip>", pa.array(np.repeat(np.arange(400) % 2, 3)))
    config = offers_config(logs, features=["plan"])
    config["data"]["split"] = {"validation": 0, "test": 0.5}
    segmented = config | {"evaluation": {"segments": ["<zip>"]}}
    assert stored(segmented) == stored(config)

    rlcore.train(config, QUICK | {"run.evaluate": True})
    run = rlcore.train(segmented, QUICK | {"run.evaluate": True}, resume=True)
    found = run.evaluation
    assert list(found.segments["<zip>"]) == ["0", "1"] and "lift by <zip>" in str(found)
    assert "<zip>" not in (run.dir / "report.html").read_text() + found._repr_html_()
    assert rlcore.evaluate(run).segments == experiment(segmented).evaluate(run.policy).segments == found.segments
    assert rlcore.evaluate(run, logs).segments["<zip>"]["0"].episodes == 200
    assert rlcore.evaluate(run, against=run).segments["<zip>"]["0"].lift == Estimate(0, 0, 0)
    exploring = rlcore.evaluate(run, against=run, epsilon=1).segments["<zip>"]["0"]
    assert exploring.lift.value == pytest.approx(exploring.policy.value - found.segments["<zip>"]["0"].policy.value)

    saved = json.loads(json.dumps(found.to_dict()))
    assert list(saved["segments"]["<zip>"]["0"]) == ["logged", "policy", "lift", "episodes"]
    assert rlcore.Evaluation.from_dict(saved) == found
    del saved["segments"]
    assert rlcore.Evaluation.from_dict(saved).segments == {}
