"""Other tools' datasets give the transitions that they hold, or a message that says what they are."""

from pathlib import Path
from types import SimpleNamespace

import gymnasium
import h5py
import numpy as np
import pyarrow as pa
import pytest

import rlcore
from rlcore.data.reading.logs import Logs
from tests import peers
from tests.helpers import NO_SPLIT, QUICK, every_transition, fit

UNSCALED = {"encoding": {"observation": {"transform": "none"}}, "split": NO_SPLIT}
LEARN = {"run.steps": 150, "run.batch_size": 64, "network.hidden": [16], "trainer.lr": 0.02}


@pytest.fixture(autouse=True)
def own_minari_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))


def transitions(dataset):
    """Each one's state, action, reward, and next state unless it is terminal."""
    batch = every_transition({"data": rlcore.from_episodes(dataset) | UNSCALED})
    ahead = [
        each if going else None for each, going in zip(batch.next_state.features.tolist(), batch.discount, strict=True)
    ]
    return sorted(zip(batch.state.features.tolist(), batch.action.tolist(), batch.reward.tolist(), ahead, strict=True))


def like_d3rlpy(observations, actions, rewards, terminals, timeouts):
    """As its MDPDataset cuts and shapes the arrays."""
    ends = np.flatnonzero(terminals | timeouts) + 1
    episodes = [
        SimpleNamespace(
            observations=[x[rows] for x in observations] if isinstance(observations, list) else observations[rows],
            actions=actions.reshape(len(actions), -1)[rows],
            rewards=rewards[rows, None],
            terminated=bool(terminals[rows][-1]),
            observation_signature=None,
        )
        for rows in map(slice, [0, *ends], ends)
    ]
    return SimpleNamespace(episodes=episodes)


@pytest.fixture(params=["stand-in", "real"])
def mdp_dataset(request):
    return like_d3rlpy if request.param == "stand-in" else pytest.importorskip("d3rlpy").dataset.MDPDataset


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_d3rlpy(mdp_dataset, dtype):
    arrays = peers.d4rl_arrays(60)
    states, actions, rewards, terminals, timeouts = (each.tolist() for each in arrays.values())
    steps = [at for at in range(60) if not timeouts[at]]
    expected = [(states[at], actions[at], rewards[at], None if terminals[at] else states[at + 1]) for at in steps]
    dataset = mdp_dataset(**arrays | {"actions": arrays["actions"].astype(dtype)})
    assert transitions(dataset) == sorted(expected)
    assert rlcore.from_episodes(dataset)["path"]["action"].type in (pa.int32(), pa.int64())
    with pytest.raises(rlcore.ConfigError, match="from_episodes"):
        rlcore.check({"data": rlcore.from_episodes(dataset) | {"path": dataset}})


def test_the_transitions_are_those_that_d3rlpy_picks():
    dataset = pytest.importorskip("d3rlpy").dataset.MDPDataset(**peers.d4rl_arrays(60))
    picked = [dataset.transition_picker(each, at) for each in dataset.episodes for at in range(each.transition_count)]
    assert transitions(dataset) == sorted(
        (x.observation.tolist(), x.action.item(), x.reward.item(), None if x.terminal else x.next_observation.tolist())
        for x in picked
    )


def test_d3rlpys_tuples_even_with_as_many_parts_as_steps(mdp_dataset):
    parts = [np.arange(8.0).reshape(4, 2), -np.arange(8.0).reshape(4, 2)]
    ends = np.array([False, True] * 2)
    data = rlcore.from_episodes(mdp_dataset(parts, np.arange(4), np.ones(4), ends, np.zeros(4, bool)))
    assert [data["path"][name].to_pylist() for name in data["features"]] == [each.tolist() for each in parts]


def test_continuous_actions_are_refused(mdp_dataset):
    with pytest.raises(rlcore.DataError, match="continuous, such as 0.25"):
        rlcore.from_episodes(mdp_dataset(**peers.d4rl_arrays(20) | {"actions": np.full((20, 2), 0.25)}))


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_minari(data_format):
    dataset, expected = peers.minari_dataset("pole-v0", peers.cartpole(), data_format=data_format), []
    for episode in dataset:
        states = episode.observations.tolist()
        ahead = [None if over else each for over, each in zip(episode.terminations, states[1:], strict=True)]
        expected += zip(states[:-1], episode.actions.tolist(), episode.rewards.tolist(), ahead, strict=True)
    assert {bool(each.terminations[-1]) for each in dataset} == {False, True}
    assert transitions(dataset) == sorted(expected)
    with pytest.raises(rlcore.DataError, match="Minari dataset.*from_episodes"):
        Logs(["minari/pole-v0"])


@pytest.mark.parametrize(
    ("environment", "read_as"),
    [
        (lambda: gymnasium.make("FrozenLake-v1"), {"observation": "label"}),
        (lambda: gymnasium.make("Blackjack-v1"), {"observation_0": "number", "observation_2": "boolean"}),
        (
            lambda: gymnasium.wrappers.TimeAwareObservation(peers.cartpole(), flatten=False),
            {"observation": "obs: vector of 4"},
        ),
    ],
)
def test_minaris_other_observations(environment, read_as):
    dataset = peers.minari_dataset("other-v0", environment())
    found = rlcore.check({"data": rlcore.from_episodes(dataset)})
    assert (found["episodes"], found["transitions"]) == (20, dataset.total_steps)
    assert all(found["features"][name].startswith(kind) for name, kind in read_as.items())


EPISODE = {"observations": list(np.eye(2)), "actions": [0, 1], "rewards": [0.0, 1.0], "terminals": [0, 1]}


def test_a_list_of_dicts():
    assert transitions([EPISODE | {"observations": [np.array([1.0, 2.0]), np.array([3.0, 4.0])]}]) == [
        ([1, 2], 0, 0, [3, 4]),
        ([3, 4], 1, 1, None),
    ]
    unmarked = {key: each for key, each in EPISODE.items() if key != "terminals"}
    with pytest.raises(rlcore.ConfigError, match="episode_end"):
        rlcore.check({"data": rlcore.from_episodes([unmarked])})


def test_an_action_with_several_parts():
    data = rlcore.from_episodes([EPISODE | {"actions": np.array([[0, 5], [1, 7]])}])
    policy = fit({"data": data | {"split": NO_SPLIT}}, QUICK)
    assert policy.actions == [{"action_0": 0, "action_1": 5}, {"action_0": 1, "action_1": 7}]


@pytest.mark.parametrize(
    ("dataset", "cause"),
    [
        ([], "no episodes"),
        ("logs.h5", "a loaded dataset"),
        (peers.d4rl_arrays(20), "already a table"),
        ([EPISODE, {"rewards": [1.0]}], "no 'actions'"),
        ([EPISODE, EPISODE | {"actions": [0]}], "Episode 1 has 2 rewards, 1 actions"),
        ([EPISODE, EPISODE | {"observations": np.zeros((3, 2))}], "Episode 1 .* 3 observations"),
        ([EPISODE, EPISODE | {"observations": np.zeros((2, 3))}], "do not fit together"),
        ([EPISODE | {"rewards": np.zeros((2, 3))}], "one number for each step"),
    ],
)
def test_what_is_wrong_with_episodes_is_named(dataset, cause):
    with pytest.raises(rlcore.DataError, match=cause):
        rlcore.from_episodes(dataset)


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("logs/a.h5", "HDF5.*from_episodes"),
        ("logs", "HDF5"),
        ("renamed.data", "HDF5"),
        ("rllib/output.json", "RLlib's batches"),
        ("train.dat", "Vowpal Wabbit's text"),
        ("shared.txt", "Vowpal Wabbit's text"),
    ],
)
def test_a_format_with_no_reader_is_named(path, cause):
    Path("logs").mkdir()
    for name in ("logs/a.h5", "renamed.data"):
        h5py.File(name, "w").close()
    peers.write_rllib("rllib/output.json")
    Path("train.dat").write_text("1:-1:0.5 | tuesday year:0.3\n2:0:0.5 | million\n")
    Path("shared.txt").write_text("shared |User tom\n0:-1:0.5 |Action tea\n|Action cola\n")
    with pytest.raises(rlcore.DataError, match=cause):
        rlcore.check({"data": {"path": path, "features": ["x"], "action": "a", "reward": "r"}})


def test_vowpal_wabbits_dsjson(caplog):
    data = {"path": "cb.json", "features": ["c"], "action": "_label_Action", "allowed_actions": "a"}
    config = {"data": data | {"reward": {"_label_cost": -1}}}
    peers.write_dsjson("cb.json")
    policy = fit(config, LEARN)
    states = [{"c": {"FromUrl": [{"weather": each}]}, "a": [1, 2]} for each in ("rain", "sun")]
    assert [policy.act(each).action for each in states] == [1, 2]
    assert "candidates" not in caplog.text
    peers.write_dsjson("cb.json", drinks=lambda row: ["tea", f"special {row}"])
    assert rlcore.check(config)["features"] == {"c": "FromUrl.weather: label (2 known)"}
    assert "c._multi lists Vowpal Wabbit's candidates" in caplog.text
