"""d3rlpy's side of the benchmarks. It runs in the peer's environment, so it imports nothing of rlcore."""

import json
import sys
import time
from typing import Any

import d3rlpy
import gymnasium
import numpy as np
import torch


def _fit(algorithm: Any, dataset: Any, steps: int, callback: Any = None) -> None:
    quiet = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
    algorithm.fit(dataset, n_steps=steps, n_steps_per_epoch=steps, callback=callback, **quiet)


def _dataset(logs: Any, observations: np.ndarray, actions: int) -> Any:
    kinds = {"action_space": d3rlpy.ActionSpace.DISCRETE, "action_size": actions}
    columns = (logs["action"], logs["reward"].astype(np.float32), logs["terminal"], logs["truncated"])
    return d3rlpy.dataset.MDPDataset(observations, *columns, **kinds)


def step_time(logs: str, batch: int, width: int, quantiles: int, steps: int) -> float:
    """Seconds for a step of DoubleDQN, after a fifth of the steps as warm-up."""
    loaded, models = np.load(logs), d3rlpy.models
    config = d3rlpy.algos.DoubleDQNConfig(
        batch_size=batch,
        encoder_factory=models.VectorEncoderFactory([width, width]),
        q_func_factory=models.QRQFunctionFactory(n_quantiles=quantiles) if quantiles else models.MeanQFunctionFactory(),
    )
    times: list[float] = []
    _fit(config.create(), _dataset(loaded, loaded["features"], 8), steps, lambda *_: times.append(time.perf_counter()))
    return (times[-1] - times[steps // 5]) / (steps - 1 - steps // 5)


def cql(logs: str, gamma: float, actions: int, steps: int) -> str:
    """The path of DiscreteCQL's Q-values for the fresh states, [rows, actions]."""
    loaded = np.load(logs)
    config = d3rlpy.algos.DiscreteCQLConfig(gamma=gamma, batch_size=256, learning_rate=3e-4, target_update_interval=100)
    algorithm = config.create()
    _fit(algorithm, _dataset(loaded, loaded["features"], actions), steps)
    with torch.no_grad():
        np.save(logs + ".npy", algorithm.impl.q_function[0](torch.tensor(loaded["fresh"])).q_value.numpy())
    return logs + ".npy"


def control(
    logs: str,
    environment: str,
    most_steps: int,
    algorithm: str,
    steps: int,
    batch: int,
    episodes: int,
    seeds: list[int],
) -> list[tuple[float, float]]:
    """For each seed, the mean online return and the seconds of training, with settings like those of rlcore's `mlp`."""
    loaded = np.load(logs)
    world: Any = gymnasium.make(environment, max_episode_steps=most_steps)
    dataset = _dataset(loaded, loaded["state"].astype(np.float32), int(world.action_space.n))

    def online_return(learner: Any, seed: int) -> float:
        state, total, is_over = world.reset(seed=seed)[0], 0.0, False
        while not is_over:
            state, reward, ended, timed_out, _ = world.step(int(learner.predict(state[None])[0]))
            total, is_over = total + reward, ended or timed_out
        return total

    def result(seed: int) -> tuple[float, float]:
        d3rlpy.seed(seed)
        learner = getattr(d3rlpy.algos, f"{algorithm}Config")(
            batch_size=batch,
            learning_rate=1e-3,
            target_update_interval=50,
            encoder_factory=d3rlpy.models.VectorEncoderFactory([128, 128]),
            observation_scaler=d3rlpy.preprocessing.StandardObservationScaler(),
        ).create()
        began = time.perf_counter()
        _fit(learner, dataset, steps)
        seconds = time.perf_counter() - began
        return float(np.mean([online_return(learner, at) for at in range(episodes)])), seconds

    return list(map(result, seeds))


if __name__ == "__main__":
    request = json.loads(sys.argv[2])
    torch.set_num_threads(request.pop("threads"))
    d3rlpy.seed(0)
    tasks: dict[str, Any] = {"step_time": step_time, "cql": cql, "control": control}
    print(json.dumps(tasks[sys.argv[1]](**request)))
