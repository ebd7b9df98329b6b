"""`data.history`: training, predict, act and ONNX see the same earlier rows, and never a later one."""

import numpy as np
import onnxruntime
import pandas as pd
import pyarrow as pa
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import rlcore
from tests.helpers import NO_SPLIT, QUICK, ROOT, every_transition, experiment, offers_config, weights

STEPS = 2


def visits(lengths, seed=0):
    """Each id has two episodes. Features of several kinds have gaps."""
    random, rows = np.random.default_rng(seed), sum(lengths)
    episode = np.repeat(np.arange(len(lengths)), lengths)
    return pd.DataFrame(
        {
            "id": episode // 2,
            "at": np.arange(rows),
            "x": np.where(random.random(rows) < 0.2, np.nan, random.normal(size=rows)),
            "plan": random.choice(np.array(["basic", "plus", None]), rows),
            "pair": list(random.normal(size=(rows, 2))),
            "offer": random.choice(["a", "b", "c"], rows),
            "revenue": random.exponential(size=rows) ** 3,
            "mood": random.choice(["glad", "sad"], rows),
            "done": np.append(episode[1:] != episode[:-1], True),
        }
    )


def config_of(logs, **data):
    columns = {"episode": "id", "order": "at", "features": ["x", "plan", "pair"], "action": "offer"}
    columns |= {"reward": "revenue", "terminal": "done", "history": {"steps": STEPS}, "split": NO_SPLIT}
    return {"data": {"path": logs, **columns, **data}, "gamma": 0.9, "run": {"dir": "run"}}


def with_earlier_rows(logs):
    """The slow twin: each row, and the rows before it in its episode."""
    so_far = []
    for row in logs.to_dict("records"):
        yield row, so_far
        so_far = [] if row["done"] else [*so_far, row]


def test_a_state_holds_the_last_rows_of_its_own_episode():
    logs = pd.DataFrame({"x": [1.0, 2, 3, 4, 5], "offer": list("abbab"), "revenue": [10.0, 20, 30, 40, 50]})
    logs["done"] = [False, False, False, True, True]
    unscaled = {name: {"transform": "none"} for name in ("x", "revenue")}
    config = config_of(logs, episode=None, order=None, features=["x"], encoding=unscaled)
    batch, layout = every_transition(config), experiment(config).trainer().network.blueprint.layout

    def seen(state, column):
        return state.features[:, layout.places(column=column)].tolist()

    assert seen(batch.state, "x") == [[1, 0, 0], [2, 1, 0], [3, 2, 1], [4, 3, 2], [5, 0, 0]]
    assert seen(batch.state, "revenue") == [[0, 0], [10, 0], [20, 10], [30, 20], [0, 0]]
    assert seen(batch.state, "offer") == [[1, 1], [2, 1], [3, 2], [3, 3], [1, 1]]  # 1 is missing, and 2 is "a"
    assert seen(batch.state, "has_row") == [[0, 0], [1, 0], [1, 1], [1, 1], [0, 0]]
    assert seen(batch.next_state, "revenue")[:3] == [[10, 0], [20, 10], [30, 20]]
    assert [layout.columns[at] for at in layout.places(lag=2)] == ["x", "revenue", "has_row", "offer"]


def test_a_logged_next_state_is_no_earlier_row():
    logs = pd.DataFrame({"x": [1.0, 2, 3], "next_x": [7.0, 8, 9], "offer": list("aba"), "revenue": 0.0, "done": False})
    changes = {"features": ["x"], "next_features": ["next_x"], "encoding": {"x": {"transform": "none"}}}
    batch = every_transition(config_of(logs, episode=None, order=None, history={"steps": 2, "columns": "x"}, **changes))
    assert batch.state.features[:, [0, 1, 3]].tolist() == [[1, 0, 0], [2, 1, 0], [3, 2, 1]]
    assert batch.next_state.features[:, [0, 1, 3]].tolist() == [[7, 1, 0], [8, 2, 1], [9, 3, 2]]


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    history = {"steps": STEPS, "columns": ["p*", "x", "offer", "revenue", "mood"]}
    config, folder = config_of(visits([4] * 50), history=history), tmp_path_factory.mktemp("served")
    rlcore.train(config, QUICK | {"run.dir": folder / "run"})
    policy = rlcore.load_policy(folder / "run")
    rlcore.export_onnx(policy, folder / "policy.onnx")
    return policy, onnxruntime.InferenceSession(folder / "policy.onnx"), folder / "run"


def onnx_feed(session, row, earlier):
    values = dict(row)
    for lag, before in enumerate(earlier[::-1], 1):
        values |= {f"{name}[-{lag}]": value for name, value in (before | {"has_row": 1}).items()}
    feed = {"allowed": np.ones((1, 3), bool)}
    for each in session.get_inputs()[:-1]:
        value = values.get(each.name)
        if each.type == "tensor(string)":
            feed[each.name] = np.array([value if isinstance(value, str) else ""], object)
        else:
            feed[each.name] = np.full([1, *each.shape[1:]], np.nan if value is None else value, np.float32)
    return feed


@pytest.mark.slow
@settings(max_examples=15)
@given(st.lists(st.integers(1, 5), min_size=1, max_size=6), st.integers(0, 999))
def test_training_predict_act_and_onnx_build_the_same_input(served, lengths, seed):
    policy, session, run = served
    logs = visits(lengths, seed)
    shuffled = logs.sample(frac=1, random_state=seed)
    predicted = policy.q_values(shuffled)[np.argsort(shuffled["at"].to_numpy())]

    config = config_of(logs, history=None) | {"run": {"init_from": run}}
    prepared = experiment(config)
    states = every_transition(config).state
    in_training = prepared.trainer().network.values(states).detach()
    assert torch.allclose(in_training.sort(0).values, torch.tensor(predicted).sort(0).values, atol=1e-4)
    for (row, earlier), expected in zip(with_earlier_rows(logs), predicted, strict=True):
        state = {name: row[name] for name in ("x", "plan", "pair")}
        assert policy.act(state, history=earlier).action == policy.actions[expected.argmax()]
        assert session.run(["q_values"], onnx_feed(session, state, earlier))[0][0] == pytest.approx(expected, abs=1e-3)


def test_a_last_row_needs_no_outcome_and_later_rows_change_nothing(served):
    policy, logs = served[0], visits([3])
    asked = logs.assign(offer=[*logs.offer[:2], None], revenue=[*logs.revenue[:2], None]).drop(columns="done")
    assert policy.q_values(asked) == pytest.approx(policy.q_values(logs))
    first = logs[["id", "at", "x", "plan", "pair"]][:1]
    assert policy.q_values(first) == pytest.approx(policy.q_values(logs)[:1], abs=1e-6)


def test_serving_names_what_the_history_lacks(served, caplog):
    policy, logs = served[0], visits([3])
    row = logs.iloc[0].to_dict()
    faults = {
        "need 'id' to tell its episodes apart": lambda: policy.predict(logs.drop(columns="id")),
        "need 'offer' for the rows that others follow": lambda: policy.predict(logs.drop(columns="offer")),
        "'revenue': no value, though the episode goes on, in 2": lambda: policy.predict(logs.assign(revenue=None)),
        "the same id and order as another row": lambda: policy.predict(logs.assign(at=0)),
        "Row 2 of the history has no value for 'offer'": lambda: policy.act(row, history=[row, row | {"offer": None}]),
        "history must be a list": lambda: policy.act(row, history=row),
    }
    for message, call in faults.items():
        with pytest.raises(rlcore.DataError, match=message):
            call()
    policy.act(row)
    assert "pass history=[]" in caplog.text


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"history": {"steps": 0}}, "data.history.steps"),
        ({"history": {"steps": 101}}, "less than or equal to 100"),
        ({"history": {"step": 2}}, "Did you mean 'steps'"),
        ({"history": {"steps": 2, "columns": ["ofer"]}}, "data.history.columns: .* Did you mean 'offer'"),
        ({"episode": None, "terminal": None}, "history needs episodes"),
    ],
)
def test_a_mistake_in_the_key_is_named(data, message):
    with pytest.raises(rlcore.Error, match=message):
        rlcore.check(config_of(visits([3] * 5), **data))


def test_four_steps_add_nothing_to_the_stores_arrays():
    stores = [experiment(offers_config(history=history))._setup.store for history in (None, 4)]
    assert stores[0].description.digests == stores[1].description.digests


@pytest.mark.slow
@pytest.mark.parametrize("trainer", ["dqn", "parametric_dqn"])
def test_a_run_with_history_resumes_exactly(trainer):
    config = offers_config(trainer=trainer, history=2)
    settings = QUICK | {"trainer.schedule": "constant"}
    rlcore.train(config, settings | {"run.dir": "whole"})
    rlcore.train(config, settings | {"run.steps": 10})
    rlcore.train(config, settings, resume=True)
    assert weights("run") == weights("whole")
    with pytest.raises(rlcore.Error, match="data.history.steps was 2"):
        rlcore.train(offers_config(trainer=trainer, history=3), settings, resume=True)


def hidden_cue(episodes, seed):
    """The cue shows in the first of four rows, and the last decision pays if it matches. Without memory: 0.5."""
    random, step = np.random.default_rng(seed), np.tile(np.arange(4), episodes)
    cue, action = np.repeat(random.integers(2, size=episodes), 4), random.integers(2, size=4 * episodes)
    columns = {"id": np.arange(len(step)) // 4, "at": step, "left": 3 - step, "seen": np.where(step, 0, 2 * cue - 1)}
    columns |= {"noise": random.normal(size=len(step)), "offer": action, "done": step == 3}
    return pa.table(columns | {"revenue": (step == 3) * (action == cue) + random.normal(0, 0.3, len(step))}), cue


@pytest.mark.slow
@pytest.mark.parametrize("network", [{}, {"type": f"{ROOT / 'examples' / 'recurrent_network.py'}:Recurrent"}])
def test_a_problem_that_needs_memory_is_solved(network):
    data = {"features": ["left", "seen", "noise"], "history": 3, "propensity": 0.5, "split": {}}
    config = config_of(hidden_cue(1000, 0)[0], **data) | {"gamma": 1, "network": network, "trainer": {"lr": 0.01}}
    run = rlcore.train(config, {"run.steps": 200, "run.batch_size": 128, "run.evaluate": not network})
    fresh, cue = hidden_cue(200, 1)
    assert (run.policy.predict(fresh)["action"].to_numpy() == cue)[3::4].mean() >= 0.95
    if network:
        rlcore.export_onnx(run.policy, "policy.onnx")
        return
    judged = rlcore.evaluate_policy(config_of(fresh, **data) | {"gamma": 1}, run.policy)
    assert run.evaluation.verdict == "better"
    assert judged.policy.low < 1 < judged.policy.high
