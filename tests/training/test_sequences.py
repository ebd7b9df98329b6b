"""`batch.following`, `logged_return`, networks in other units, and the shapes of features."""

from itertools import islice

import numpy as np
import pandas as pd
import pytest
import torch

import rlcore
from examples.retrace import RetraceTrainer
from tests.helpers import NO_SPLIT, QUICK, QUICK_ENSEMBLE, catalogue, experiment, offers, offers_config

GAMMA = 0.9


def episodes(seed=0):
    """Of 1 to 9 rows with uneven gaps, half of them truncated. A row's `serial` tells it from the others."""
    random = np.random.default_rng(seed)
    logs = pd.DataFrame({"id": np.repeat(np.arange(40), random.integers(1, 10, 40))})
    rows, is_last = len(logs), logs.id != logs.id.shift(-1)
    logs = logs.assign(serial=np.arange(rows), time=random.integers(1, 4, rows).cumsum(), x=random.normal(size=rows))
    logs = logs.assign(action=random.choice(["a", "b"], rows), reward=random.normal(size=rows).round(2))
    return logs.assign(done=is_last & (logs.id % 2 == 0), allowed=[["a", "b", "c"][: 2 + at % 2] for at in range(rows)])


def config_of(logs, n_step=1, is_parametric=False, lookahead=3, **data):
    data = {"episode": "id", "order": "time", "terminal": "done", "split": NO_SPLIT, "extras": ["serial"]} | data
    data |= {"path": logs, "features": ["x"], "action": "action", "reward": "reward", "allowed_actions": "allowed"}
    data |= {"action_features": catalogue("abc")} if is_parametric else {}
    trainer = {"type": "parametric_dqn" if is_parametric else "dqn", "lookahead": lookahead, "reward_boost": {"a": 1}}
    return {"data": data, "gamma": GAMMA, "time_unit": 1, "n_step": n_step, "trainer": trainer}


def rest_of_episode(logs, serial):
    rest = logs[(logs.id == logs.id[serial]) & (logs.serial >= serial)]
    return rest.assign(worth=GAMMA ** (rest.time - rest.time.min()) * (rest.reward + (rest.action == "a")))


@pytest.mark.parametrize("is_parametric", [False, True])
@pytest.mark.parametrize("n_step", [1, 2])
def test_following_transitions_and_returns_match_a_walk_through_the_table(n_step, is_parametric, monkeypatch):
    monkeypatch.setattr(
        "rlcore.data.store.transitions.chunks",
        lambda count: (slice(at, min(at + 7, count)) for at in range(0, count, 7)),
    )
    logs = episodes()
    prepared = experiment(config_of(logs, n_step, is_parametric), QUICK | {"run.batch_size": 64})
    drawn = next(islice(prepared.batches(), 1, None))
    for batch in (prepared.batch(prepared.index()), drawn, drawn[5:9].to("cpu")):
        assert len(batch.following) == 3 and batch.has_following.shape == (len(batch), 3)
        for row, serial in enumerate(batch.extras["serial"].long().tolist()):
            rest = rest_of_episode(logs, serial)
            assert batch.logged_return[row] == pytest.approx(rest.worth.sum(), abs=1e-5)
            transitions = rest if rest.done.any() else rest[:-1]
            starts = transitions.serial.tolist()[n_step::n_step][:3]
            assert batch.has_following[row].tolist() == [at < len(starts) for at in range(3)]
            for start, before, later in zip(starts, (batch, *batch.following), batch.following, strict=False):
                window = rest_of_episode(logs, start)[: min(n_step, transitions.serial.max() - start + 1)]
                assert (
                    later.extras["serial"][row] == start
                    and later.state.features[row] == before.next_state.features[row]
                )
                assert later.reward[row] == pytest.approx(window.worth.sum(), abs=1e-5)
                assert later.logged_return[row] == pytest.approx(rest_of_episode(logs, start).worth.sum(), abs=1e-5)
        assert all(later.reward.isfinite().all() and later.next_allowed.any(1).all() for later in batch.following)


def test_neither_reaches_into_a_later_split():
    logs = episodes().assign(id=0, done=False)
    prepared = experiment(config_of(logs, split={"by": "time"}), QUICK)
    batch, end = prepared.batch(prepared.index()), prepared.batch(prepared.index("validation")).extras["serial"].min()
    assert batch.following[-1].extras["serial"].max() < end
    assert batch.logged_return[0] == pytest.approx(rest_of_episode(logs[: int(end)], 0).worth.sum(), abs=1e-5)


def test_unused_they_cost_nothing():
    prepared = experiment(config_of(episodes(), lookahead=0), QUICK)
    batch = next(prepared.batches())
    prepared.trainer().step(batch)
    assert batch.following == () and batch.has_following.shape == (32, 0) and "following" not in repr(batch)
    assert "_returns" not in vars(prepared._setup.transitions)


@pytest.mark.parametrize("lookahead", [-1, 257, 2.5, True])
def test_a_wrong_lookahead_is_refused(lookahead):
    with pytest.raises(rlcore.ConfigError, match=r"trainer\.lookahead"):
        experiment(config_of(episodes(), lookahead=lookahead))


@pytest.mark.parametrize("lookahead", [-1, 257])
def test_a_subclass_with_another_default_keeps_the_limit(lookahead):
    with pytest.raises(rlcore.ConfigError, match=r"trainer\.lookahead: it must be from 0 to 256"):
        experiment(config_of(episodes(), lookahead=lookahead), {"trainer.type": RetraceTrainer})


@pytest.mark.parametrize("quick", [QUICK, QUICK_ENSEMBLE], ids=["mlp", "ensemble"])
def test_a_network_starts_in_the_units_of_its_scale(quick):
    logs = offers().to_pandas().assign(cost=lambda logs: 1000 * logs.reward)
    trainer = experiment(offers_config(logs, extras=["cost"]), quick).trainer()
    state, spread = rlcore.State(torch.zeros(1, trainer.layout.width)), trainer.scale.spread
    by_name = trainer.new_network(rlcore.QuantileHead(size=5), scale="cost")
    assert by_name.scale.spread == pytest.approx(1000 * spread, rel=1e-4)
    assert by_name.values(state).mean().item() == pytest.approx(1000 * trainer.scale.center, abs=300 * spread)
    assert by_name.outputs(state).std() < 2000 * spread
    given = trainer.new_value_network(rlcore.ValueScale(center=-50, spread=0.01))
    assert given(state).item() == pytest.approx(-50, abs=0.01) and trainer.new_network(scale=3).scale.spread == 3
    for wrong in (0, -1.0, "price", [1]):
        with pytest.raises(rlcore.ConfigError, match="scale"):
            trainer.new_network(scale=wrong)


@pytest.mark.parametrize("as_arrays", [False, True])
def test_an_image_comes_back_in_its_shape(as_arrays):
    images = np.random.default_rng(0).random((50, 2, 3, 4), np.float32)
    columns = {"a": np.arange(50) % 2, "r": np.arange(50.0), "x": np.zeros(50)}
    logs = columns | {"image": images} if as_arrays else pd.DataFrame(columns | {"image": images.tolist()})
    data = {"path": logs, "features": ["x", "image"], "action": "a", "reward": "r", "split": NO_SPLIT}
    prepared = experiment({"data": data | {"encoding": {"image": {"transform": "none"}}}}, QUICK)
    layout, batch = prepared.trainer().layout, prepared.batch(prepared.index())
    assert layout.shape("image") == layout.select(layout.places(column="image")).shape("image") == (2, 3, 4)
    found = batch.state.features[:, layout.places(column="image")].view(-1, *layout.shape("image"))
    assert np.array_equal(found, images[batch.reward.long()])
    with pytest.raises(rlcore.ConfigError, match="'x' is no list of numbers"):
        layout.shape("x")
