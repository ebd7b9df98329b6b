"""Made-up logs in each of ReAgent's layouts."""

import itertools
import json
from pathlib import Path

import pyarrow as pa
import pytest

import rlcore
from tests.helpers import NO_SPLIT, every_transition

# The first episode ends in a closing row, and the second merely stops.
EXPECTED = [[2, 0, 0.5, 3], [3, 1, 0, 0], [12, 0, 0.5, 13], [13, 1, 0.5, 14]]


def before_timeline(actions, none):
    for episode, step in itertools.product(range(2), range(3)):
        closing = (episode, step) == (0, 2)
        yield {
            "mdp_id": str(episode),
            "sequence_number": step,
            "state_features": {"0": 10.0 * episode + step + 2},
            "action": none if closing else actions[step % 2],
            "possible_actions": [] if closing else actions,
            "action_probability": None,
            "reward": 1.0,
        }


def after_timeline(rows):
    for row, after in itertools.pairwise(rows):
        if row["mdp_id"] == after["mdp_id"]:
            following = {"next_state_features": after["state_features"], "next_action": after["action"], "time_diff": 1}
            yield row | following | {"possible_next_actions": after["possible_actions"]}


def transitions(path, trainer="dqn"):
    data = {"path": path, "format": "reagent", "split": NO_SPLIT, "encoding": {"state_features": {"transform": "none"}}}
    config = {"data": data, "gamma": 0.5, "trainer": {"type": trainer}}
    batch = every_transition(config)
    assert rlcore.check(config)["episodes"] == 2
    columns = (
        batch.state.features[:, 0],
        batch.action,
        batch.discount,
        batch.next_state.features[:, 0] * (batch.discount > 0),
    )
    return sorted(map(list, zip(*(each.tolist() for each in columns), strict=True)))


@pytest.mark.parametrize("paired", [False, True])
@pytest.mark.parametrize(
    ("actions", "none", "trainer"),
    [(["0", "1"], None, "dqn"), (["0", "1"], "", "dqn"), ([{"4": 1.0}, {"5": 1}], {}, "parametric_dqn")],
)
def test_before_and_after_the_timeline_step(actions, none, trainer, paired):
    rows = list(before_timeline(actions, none))
    Path("logs.jsonl").write_text("\n".join(map(json.dumps, reversed(list(after_timeline(rows)) if paired else rows))))
    assert transitions("logs.jsonl", trainer) == EXPECTED


def test_dense_trainer_input():
    rows = list(before_timeline([0, 1], 0))
    last = rows[2] | {"next_state_features": {"0": 0.0}, "next_action": 2, "possible_next_actions": [], "time_diff": 0}
    dense = [
        {key: row[key] for key in ("mdp_id", "sequence_number", "action", "next_action", "reward", "time_diff")}
        | {name: [row[name]["0"]] for name in ("state_features", "next_state_features")}
        | {
            "state_features_presence": [True],
            "next_state_features_presence": [row is not last],
            "not_terminal": row is not last,
        }
        | {f"{name}_mask": [int(bool(row[name]))] * 2 for name in ("possible_actions", "possible_next_actions")}
        for row in [*after_timeline(rows), last]
    ]
    assert transitions(pa.Table.from_pylist(dense)) == EXPECTED
