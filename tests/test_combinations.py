"""Every pair of the options that change data or choices, on tiny logs. A new option of that kind joins OPTIONS.

The first few combinations run with the other tests, and `./run test -m exhaustive` runs the rest.
"""

import json
import random
from itertools import combinations, product

import numpy as np
import onnxruntime
import pandas as pd
import pytest

import rlcore
import trainers
from tests.helpers import weights

OPTIONS = {
    "trainer": ["dqn", "c51", "qr_dqn", "iqn"],
    "network": ["ensemble", "mlp"],
    "source": ["frame", "csv", "jsonl"],
    "history": [False, True],
    "weights": [False, True],
    "masks": [False, True],
    "parts": [False, True],
    "catalogue": [False, True],  # which makes dqn parametric_dqn, and any other trainer parametric too
    "folds": [False, True],
    "limits": ["none", "cap", "budget"],
    "epsilon": [False, True],
    "risk": [False, True],
    "bcq": [False, True],
    "n_step": [1, 2],
    "awkward_labels": [False, True],
    "where": [False, True],
    "late_rewards": [False, True],
    "half_life": [False, True],
    "lookahead": [0, 2],
}
ALWAYS_RUN = 3
EPISODES, STEPS = 240, 3


def is_possible(chosen):
    """Risk needs a distribution, and a catalogue is keyed by one column."""
    return not (chosen.get("risk") and chosen.get("trainer") == "dqn") and not (
        chosen.get("parts") and chosen.get("catalogue")
    )


def pairs_in(chosen):
    return set(combinations(chosen.items(), 2))


def covering_every_pair():
    """Greedily: each combination is the one, of many drawn, that covers the most pairs that are still open."""
    draw, found = random.Random(0), []
    values = [[(name, value) for value in OPTIONS[name]] for name in OPTIONS]
    open_pairs = {pair for two in combinations(values, 2) for pair in product(*two) if is_possible(dict(pair))}
    while open_pairs:
        drawn = filter(is_possible, (dict(map(draw.choice, values)) for _ in range(300)))
        found.append(max(drawn, key=lambda chosen: len(pairs_in(chosen) & open_pairs)))
        open_pairs -= pairs_in(found[-1])
    return found


def as_parameter(at, chosen):
    name = "-".join(name if value is True else f"{name}={value}" for name, value in chosen.items() if value)
    return pytest.param(chosen, id=name, marks=[pytest.mark.exhaustive] * (at >= ALWAYS_RUN))


class ParametricC51(trainers.C51Trainer):
    parametric = True


class ParametricQR(trainers.QRDQNTrainer):
    parametric = True


class ParametricIQN(trainers.IQNTrainer):
    parametric = True


PARAMETRIC = {"dqn": "parametric_dqn", "c51": ParametricC51, "qr_dqn": ParametricQR, "iqn": ParametricIQN}


def logs_for(chosen):
    """With each action's label. The second action is the best where x is positive, and alone has a cost."""
    draw, rows = np.random.default_rng(0), EPISODES * STEPS
    labels = ["none", "NA", "null"] if chosen["awkward_labels"] else ["a", "b", "c"]
    plans = ["N/A", "nan", 'é, "x"', "007"] if chosen["awkward_labels"] else ["basic", "plus"]
    x, offered = (
        draw.normal(size=rows).round(3),
        2 + (draw.random(rows) < 0.5 if chosen["masks"] else np.ones(rows, int)),
    )
    taken = draw.integers(offered)
    logs = pd.DataFrame({"id": np.arange(rows) // STEPS, "step": np.arange(rows) % STEPS, "x": x})
    logs = logs.assign(plan=draw.choice(plans, rows), offer=np.array(labels)[taken], hour=9 + taken % 2)
    logs = logs.assign(reward=((taken == 1) * (0.5 + x) + draw.normal(0, 0.3, rows)).round(3), cost=1.0 * (taken == 1))
    logs = logs.assign(propensity=1 / offered, weight=1.0 + logs["id"] % 3, has_third=offered == 3)
    logs = logs.assign(day=logs["id"] % 20 + logs["step"], logger=np.where(logs["id"] % 5, "new", "old"))
    return logs, [f"{each}|{9 + at % 2}" for at, each in enumerate(labels)] if chosen["parts"] else labels


def config_for(chosen, logs, labels):
    source = {"frame": logs, "csv": "logs.csv", "jsonl": "logs.jsonl"}[chosen["source"]]
    logs.to_csv("logs.csv", index=False)
    logs.to_json("logs.jsonl", orient="records", lines=True)
    data = {"path": source, "episode": "id", "order": "step", "episode_end": "terminal", "features": ["x", "plan"]}
    data |= {"action": ["offer", "hour"] if chosen["parts"] else "offer", "reward": "reward", "metrics": ["cost"]}
    items = pd.DataFrame({"key": labels, "size": [0.0, 1.0, 3.0]})
    optional = {
        "history": {"history": {"steps": 2}},
        "weights": {"weight": "weight"},
        "masks": {"allowed_actions": {labels[2]: "has_third"}},
        "catalogue": {"action_features": {"path": items, "key": "key", "features": ["size"]}},
        "folds": {"split": {"folds": 2}},
        "late_rewards": {"order": "day", "reward_complete_after": 2},
        "half_life": {"order": "day", "half_life": 10},
    }
    for name, keys in optional.items():
        data |= keys if chosen[name] else {}
    limits = {"none": {}, "cap": {"max_share": {labels[1]: 0.3}}, "budget": {"budget": {"cost": 0.8}}}
    kind = PARAMETRIC[chosen["trainer"]] if chosen["catalogue"] else chosen["trainer"]
    return {
        "data": data | {"propensity": "propensity"},
        "gamma": 0.9,
        "n_step": chosen["n_step"],
        "trainer": {"type": kind, "lr": 0.01, "bcq_threshold": 0.2 * chosen["bcq"], "lookahead": chosen["lookahead"]},
        "network": {"type": chosen["network"], "hidden": [8]},
        "policy": limits[chosen["limits"]] | {"epsilon": 0.1 * chosen["epsilon"], "risk": chosen["risk"] * 0.5 or None},
        "evaluation": {"where": {"logger": ["new"]} if chosen["where"] else {}},
        "run": {"dir": "run", "steps": 40, "batch_size": 32, "validate_every": 20, "log_every": 5},
    }


def stop_halfway(step, metrics):
    if step == 25:
        raise ConnectionError


def onnx_answers(session, policy, logs, allowed):
    feed = {"allowed": allowed}
    for each in session.get_inputs():
        column, _, lag = each.name.rstrip("]").partition("[-")
        if column != "allowed":
            cells = logs.assign(has_row=1.0).groupby("id")[column].shift(int(lag or 0))
            missing = "" if each.type == "tensor(string)" else 0 if column == "has_row" else np.nan
            kind = {"tensor(float)": np.float32, "tensor(double)": np.float64, "tensor(string)": object}[each.type]
            feed[each.name] = cells.fillna(missing).to_numpy(kind)
    assert json.loads(session.get_modelmeta().custom_metadata_map["actions"]) == policy.actions
    return session.run(["q_values", "probabilities", "action_index"], feed)


@pytest.mark.slow
@pytest.mark.usefixtures("hasty_evaluator", "hasty_costs")
@pytest.mark.parametrize("chosen", [as_parameter(*each) for each in enumerate(covering_every_pair())])
def test_it_trains_resumes_is_judged_and_serves_one_answer(chosen, cli):
    logs, labels = logs_for(chosen)
    config = config_for(chosen, logs, labels)
    unbroken = rlcore.train(config, {"run.dir": "unbroken"})
    with pytest.raises(ConnectionError):
        rlcore.train(config, observers=[stop_halfway])
    run = rlcore.train(config, resume=True)
    assert weights(run) == weights(unbroken)
    assert run.evaluation == unbroken.evaluation == rlcore.evaluate(run) and run.evaluation.lift

    policy = rlcore.load_policy(run)
    q_values, probabilities = policy.q_values(logs), policy.probabilities(logs)
    best = policy.predict(logs)["action"].to_pylist()
    assert len(policy.actions) == 3 and np.array_equal(probabilities, unbroken.policy.probabilities(logs))
    if chosen["source"] != "frame":
        assert cli("predict", "run", config["data"]["path"], "--out", "choices.parquet")[0] == 0
        assert pd.read_parquet("choices.parquet")["action"].tolist() == best

    assert [ranked[0] for ranked in policy.top(logs, 2)["actions"].to_pylist()] == best
    with_launch = policy.with_epsilon(0.3).with_actions(["new|9" if chosen["parts"] else "new"])
    assert with_launch.predict(logs)["action"].to_pylist() == best and with_launch.probabilities(logs)[:, 3].all()
    assert rlcore.monitor(run, logs).findings[0].code == "serving_differs"

    rows = logs.to_dict("records")
    for at, row in enumerate(rows[:90]):
        action, propensity = policy.act(row, random.Random(at), history=rows[at - row["step"] : at])
        assert propensity == pytest.approx(probabilities[at, policy.actions.index(action)], abs=1e-3) and propensity

    rlcore.export_onnx(policy, "policy.onnx")
    session = onnxruntime.InferenceSession("policy.onnx")
    exported_values, exported_probabilities, index = onnx_answers(session, policy, logs, np.isfinite(q_values))
    np.testing.assert_allclose(exported_values, q_values, atol=1e-4)
    np.testing.assert_allclose(exported_probabilities, probabilities, atol=1e-3)
    assert [policy.actions[each] for each in index] == best
