"""Ways to keep a policy alive for half a year."""

from pathlib import Path

import numpy as np
import pandas as pd

import rlcore
from benchmarks.live.worlds import ACTIONS, WEEKS, History, Server, Shop, drawing
from benchmarks.noisy.problem import Random
from benchmarks.noisy.rivals import boost, categorical

WATCHED_WEEKS, TRAINED_WEEKS, JUDGED_WEEKS, MONTH = 4, 16, 4, 4
_ROUNDS, _FEWEST_ROWS = 8, 200


def serving(policy: rlcore.Policy) -> Server:
    def serve(states: pd.DataFrame, world: Shop, random: Random) -> pd.DataFrame:
        launched = [action for action in ACTIONS[world.allowed].tolist() if action not in policy.actions]
        live = policy.with_actions(launched) if launched else policy
        return live.sample(states, int(random.integers(2**62)), as_frame=True)

    return serve


def first_run(history: History, folder: Path) -> rlcore.Run:
    config = history.world.config(history.logs(TRAINED_WEEKS))
    return rlcore.train(config, {"run.dir": folder / "first", "run.seed": history.seed}, overwrite=True)


def unchanging(history: History, server: Server) -> History:
    while history.week < WEEKS:
        history = history.next_week(server, shifts=True)
    return history


def documented(history: History, live: rlcore.Run, folder: Path) -> tuple[History, list[int]]:
    """That of docs/rollout.md, with the weeks in which a challenger went live."""
    promotions = [0]
    while history.week < WEEKS:
        history = history.next_week(serving(live.policy), shifts=True)
        found = rlcore.monitor(live, history.logs(min(history.week - promotions[-1], WATCHED_WEEKS)))
        if history.week < WEEKS and (found.status == "alarm" or history.week % MONTH == 0):
            challenger = _challenger(history, folder)
            if rlcore.evaluate(challenger, against=live).verdict == "better":
                live = challenger
                promotions.append(history.week)
    return history, promotions[1:]


def _challenger(history: History, folder: Path) -> rlcore.Run:
    world, week = history.world.in_week(history.week, shifts=False), history.week
    logs = history.logs(TRAINED_WEEKS)
    retired = set(logs.action) - set(ACTIONS[world.allowed])
    settings = {"data.half_life": "14d", "data.split.test": 0.4, "policy.max_share": dict.fromkeys(retired, 0)}
    settings |= {
        "evaluation.where": {"week": list(range(week - JUDGED_WEEKS, week))},
        "run.dir": folder / f"week-{week}",
    }
    return rlcore.train(world.config(logs), settings, overwrite=True)


def monthly_lightgbm(history: History, leaf_rows: int) -> History:
    while history.week < WEEKS:
        if history.week % MONTH == 0:
            server = _fitted_q_iteration(history.logs(2 * MONTH), history.world, leaf_rows)
        history = history.next_week(server, shifts=True)
    return history


def _fitted_q_iteration(logs: pd.DataFrame, world: Shop, leaf_rows: int) -> Server:
    """With a model for each action, which stops early on a tenth of the customers."""
    logs = logs.sort_values(["customer", "week"], ignore_index=True)
    features = [name for name in logs if name.startswith("x")] + ["plan", "level"]
    is_used = (logs.left | (logs.customer == logs.customer.shift(-1))).to_numpy()
    is_held_out, states = logs.customer.to_numpy() % 10 == 0, categorical(logs[features])
    taken = {at: is_used & (logs.action == name).to_numpy() for at, name in enumerate(ACTIONS)}

    def q_values(states: pd.DataFrame) -> np.ndarray:
        found = np.full((len(states), len(ACTIONS)), -1e9)
        for at, model in models.items():
            found[:, at] = model.predict(states)
        return found

    target = logs.reward.to_numpy()
    for done in range(_ROUNDS if world.gamma else 1):
        if done:
            target = (logs.reward + world.gamma * ~logs.left * np.roll(q_values(states).max(1), -1)).to_numpy()
        models = {
            at: boost(states, target, rows & ~is_held_out, rows & is_held_out, leaf_rows)
            for at, rows in taken.items()
            if rows.sum() > _FEWEST_ROWS
        }
    return lambda states, world, random: drawing(world.exploring(q_values(categorical(states[features]))), random)
