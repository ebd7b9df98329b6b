"""`data.reward_complete_after`."""

import numpy as np
import pandas as pd
import pytest

import rlcore
from benchmarks.calibration.production import SETTINGS
from tests.evaluation.verdict.test_traps import always
from tests.helpers import NO_SPLIT, every_transition, stored


def daily(days=10, customers=30):
    """Each customer has a row on each day, whose reward is the day's number."""
    day, customer = np.tile(np.arange(days), customers), np.repeat(np.arange(customers), days)
    logs = pd.DataFrame(
        {"id": customer, "x": day + customer / 100, "action": (day + customer) % 2, "reward": 1.0 * day}
    )
    return logs.assign(date=pd.Timestamp("2026-03-01") + pd.to_timedelta(day, "D"))


def config(logs, **data):
    roles = {"order": "date", "features": ["x"], "action": "action", "reward": "reward", "propensity": 0.5}
    return {"data": {"path": logs, **roles, "split": NO_SPLIT, **data}}


def test_young_rows_are_counted_and_leave_no_trace_even_if_their_rewards_are_missing():
    logs = daily()
    waiting = config(logs.assign(reward=logs.reward.mask(logs.reward > 6)), reward_complete_after="3d")
    assert stored(waiting) == stored(config(logs[logs.reward <= 6]))
    summary = rlcore.check(waiting)
    assert (summary["rows"], summary["unfinished_rows"]) == (210, 90)
    found = rlcore.evaluate_policy(waiting, always(1))
    assert found.logged.value == pytest.approx(3) and "left out the latest 90 rows" in found.reasons[-1]


def test_an_episode_that_goes_on_into_the_young_rows_is_truncated_and_not_ended():
    batch = every_transition(config(daily(), episode="id", episode_end="terminal", reward_complete_after="3d"))
    assert batch.reward.max() <= 6 and (batch.discount > 0).all()


def test_check_gives_a_wait_that_mends_the_logs():
    settings = SETTINGS["late_rewards"].draw(0).config
    [warning] = rlcore.check(settings)["warnings"]
    wait = warning.removesuffix(".").rpartition("data.reward_complete_after to at least ")[2]
    settings["data"]["reward_complete_after"] = wait
    assert rlcore.check(settings)["warnings"] == []


@pytest.mark.parametrize(
    ("data", "error"),
    [
        ({"reward_complete_after": "30d"}, "longer than the logs"),
        ({"reward_complete_after": "3d", "order": None}, "needs order"),
        ({"reward_complete_after": "3d", "order": "id"}, "data.order"),
    ],
)
def test_a_wait_that_cannot_be_met_is_refused(data, error):
    with pytest.raises(rlcore.Error, match=error):
        rlcore.check(config(daily(), **data))
