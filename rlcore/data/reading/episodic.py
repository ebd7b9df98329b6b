"""Other libraries' episodes, such as d3rlpy's and Minari's, as logs."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from rlcore.data.reading.ndarrays import NOT_CONVERTED, as_column, holds_arrays
from rlcore.errors import DataError

_TERMINAL_NAMES = ("terminated", "terminations", "terminals")


def from_episodes(dataset: Any) -> dict[str, Any]:
    """The config's `data` section for a d3rlpy or Minari dataset, or any episodes like theirs.

    Its `path` is an Arrow table with a row for each step. The policy's feature is `observation`, or for a tuple,
    `observation_0`, `observation_1` and so on.

    Args:
        dataset: Has `episodes` or `iterate_episodes()`, or is itself a list of episodes. Each has, as attributes or
            keys, `actions` and `rewards` for its T steps, and `observations` for T steps or, with the final one,
            T + 1. Observations may be a tuple or dict of arrays. A true end is marked by `terminated`, one flag, or
            by `terminations` or `terminals`, T flags; any other episode is truncated.

    Example:
        >>> episode = {"observations": [[0.1, 0.2], [0.3, 0.4]], "actions": [1, 0], "rewards": [0.0, 1.0]}
        >>> data = rlcore.from_episodes([episode | {"terminated": True}])
        >>> data["features"], data["path"]["terminal"].to_pylist()
        (['observation'], [False, True])
    """
    episodes = _episodes_of(dataset)
    try:
        return _section(episodes, getattr(dataset, "observation_space", None))
    except (*NOT_CONVERTED, LookupError) as error:
        raise DataError(f"The episodes' arrays do not fit together as a table: {error}") from None


def _episodes_of(dataset: Any) -> list[Any]:
    if holds_arrays(dataset):
        raise DataError("A dict of arrays is already a table: give it as data.path. See docs/migrating.md, D4RL.")
    episodes = dataset.iterate_episodes() if hasattr(dataset, "iterate_episodes") else dataset
    episodes = getattr(episodes, "episodes", episodes)
    if isinstance(episodes, str) or not isinstance(episodes, Iterable):
        raise DataError(f"from_episodes takes a loaded dataset or a list of episodes, not a {type(dataset).__name__}.")
    if not (found := list(episodes)):
        raise DataError("The dataset has no episodes.")
    return found


def _section(episodes: list[Any], observation_space: Any) -> dict[str, Any]:
    rewards, steps = _joined(_gathered(episodes, "rewards"))
    actions, action_counts = _joined(_gathered(episodes, "actions"))
    observations, observation_counts = _joined(_observations(episodes, steps))
    has_final = observation_counts[0] == steps[0] + 1
    if (uneven := (action_counts != steps) | (observation_counts != steps + has_final)).any():
        at = uneven.argmax()
        raise DataError(
            f"Episode {at} has {steps[at]} rewards, {action_counts[at]} actions and {observation_counts[at]} "
            "observations. Each step needs one of each, and a final observation may follow in all episodes or none."
        )
    if np.size(rewards) != steps.sum():
        raise DataError("The rewards must be one number for each step. Add their parts up, with weights of your own.")
    episode = np.repeat(np.arange(len(steps)), steps)
    step = np.arange(len(episode)) - (np.cumsum(steps) - steps)[episode]
    observed = {name: as_column(array) for name, array in _observation_columns(observations).items()}
    chosen = _action_columns("action", actions)
    columns = {"episode": episode, "step": step, **observed, **chosen, "reward": rewards.reshape(len(step))}
    section: dict[str, Any] = {"episode": "episode", "order": "step", "features": list(observed), "reward": "reward"}
    section["action"] = "action" if "action" in chosen else list(chosen)
    if has_final:
        place = np.arange(len(episode)) + episode
        columns |= {name: column.take(place) for name, column in observed.items()}
        columns |= {f"next_{name}": column.take(place + 1) for name, column in observed.items()}
        section["next_features"] = [f"next_{name}" for name in observed]
    if type(observation_space).__name__ == "Discrete":  # its numbers name states, and have no order
        section["categorical"] = ["observation"]
    # Where no end is marked, the config asks for episode_end.
    if name := next((name for name in _TERMINAL_NAMES if name in _fields(episodes[0])), None):
        columns["terminal"] = np.concatenate(list(map(_terminal_flags, _gathered(episodes, name), steps)))
        section["terminal"] = "terminal"
    return {"path": pa.table(columns), **section}


def _fields(episode: Any) -> Iterable[str]:
    return episode if isinstance(episode, Mapping) else dir(episode)


def _gathered(episodes: list[Any], name: str) -> list[Any]:
    try:
        return [episode[name] if isinstance(episode, Mapping) else getattr(episode, name) for episode in episodes]
    except (KeyError, AttributeError):
        raise DataError(f"An episode has no {name!r}. Each needs observations, actions and rewards.") from None


def _observations(episodes: list[Any], steps: np.ndarray) -> list[Any]:
    """A list of arrays has one for each step; but d3rlpy's, and any of another length, are the parts of a tuple."""
    found = _gathered(episodes, "observations")
    if not isinstance(found[0], list) or not isinstance(found[0][0], np.ndarray):
        return found
    one_for_each_step = np.isin(list(map(len, found)) - steps, (0, 1)).all()
    if one_for_each_step and "observation_signature" not in _fields(episodes[0]):
        return found
    return list(map(tuple, found))


def _joined(pieces: list[Any]) -> tuple[Any, np.ndarray]:
    """The episodes' arrays end to end, and each one's length. Tuples and dicts give a dict, by place or by key."""
    first = pieces[0]
    if not isinstance(first, Mapping | tuple):
        return np.concatenate(pieces), np.array(list(map(len, pieces)))
    keys = list(first) if isinstance(first, Mapping) else range(len(first))
    parts = {key: _joined([piece[key] for piece in pieces]) for key in keys}
    lengths = parts[keys[0]][1]
    if any((other != lengths).any() for _, other in parts.values()):
        raise ValueError(f"the parts {list(keys)} differ in length")
    return {key: joined for key, (joined, _) in parts.items()}, lengths


def _terminal_flags(flags: Any, steps: int) -> np.ndarray:
    if np.ndim(flags) == 0:
        return (np.arange(steps) == steps - 1) & bool(flags)
    return np.reshape(flags, steps).astype(bool)


def _observation_columns(observations: Any) -> dict[str, Any]:
    if isinstance(observations, dict) and 0 in observations:
        return {f"observation_{at}": array for at, array in observations.items()}
    return {"observation": observations}


def _action_columns(name: str, actions: Any) -> dict[str, np.ndarray]:
    """One for each part of an action."""
    if isinstance(actions, np.ndarray):
        parts = actions.reshape(len(actions), -1).T
        if len(parts) == 1:
            return {name: _discrete(parts[0])}
        actions = dict(enumerate(parts))
    columns: dict[str, np.ndarray] = {}
    for key, part in actions.items():
        columns |= _action_columns(f"{name}_{key}", part)
    return columns


def _discrete(actions: np.ndarray) -> np.ndarray:
    """d3rlpy's own datasets store their actions' numbers as floats."""
    if actions.dtype.kind != "f":
        return actions
    if (fractional := actions % 1 != 0).any():
        raise DataError(
            f"The actions are continuous, such as {actions[fractional][0]:g}, and rlcore chooses among discrete ones. "
            "Round them to a few numbered levels, or use a library for continuous control."
        )
    return actions.astype(np.int64)
