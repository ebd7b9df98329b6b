"""Caps and budgets, on worlds whose shares, costs and best policies can be worked out by hand."""

import json

import numpy as np
import onnxruntime
import pyarrow as pa
import pytest
from scipy.stats import norm

import rlcore
from tests.helpers import NO_SPLIT, QUICK, catalogue, fit, offers, offers_config, weights

SHORT = {"run.steps": 300, "run.validate_every": 300}
FRESH = pa.table({name: np.random.default_rng(at + 50).normal(size=40_000) for at, name in enumerate("xz")})


def cost_of_gift(states):
    return np.where(np.asarray(states["z"]) > 0, 3.0, 1.0)


def gifts(rows=12_000, seed=0, **policy):
    """A gift earns 1 + x and a note 0.9 + x, where nothing earns 0. Only the gift costs."""
    random = np.random.default_rng(seed)
    logs = {name: random.normal(size=rows) for name in "xz"} | {"action": random.choice(["none", "gift", "note"], rows)}
    mean = np.select([logs["action"] == "gift", logs["action"] == "note"], [1 + logs["x"], 0.9 + logs["x"]], 0)
    logs |= {"reward": random.normal(mean, 0.3), "cost": (logs["action"] == "gift") * cost_of_gift(logs)}
    data = {"features": ["x", "z"], "action": "action", "reward": "reward", "metrics": ["cost"], "propensity": 1 / 3}
    return {"data": data | {"path": pa.table(logs)}, "policy": policy, "run": {"dir": "run"}}


def chances(policy, states=FRESH):
    return dict(zip(policy.actions, policy.probabilities(states).T, strict=True))


def value(policy):
    found, x = chances(policy), FRESH["x"].to_numpy()
    return np.mean(found["gift"] * (1 + x) + found["note"] * (0.9 + x))


@pytest.mark.slow
@pytest.mark.renders
def test_caps_on_substitutes_both_bind_and_go_to_those_who_gain_most():
    run = rlcore.train(gifts(max_share={"gift": 0.1, "note": 0.15}), SHORT)
    found = chances(run.policy)
    assert (found["gift"].mean(), found["note"].mean()) == pytest.approx((0.1, 0.15), abs=0.01)
    best = norm.pdf(norm.ppf(0.75)) + 0.1 * 1 + 0.15 * 0.9  # the top quarter by x
    assert value(run.policy) == pytest.approx(best, abs=0.03)
    assert set(np.unique(found["gift"])) == {0, 1}

    later = gifts(2000, seed=1)["data"]["path"]
    judged = rlcore.evaluate(run, later)
    for each in judged.constraints:
        share = chances(run.policy, later)[each.name].mean()
        assert (each.kind, each.verdict) == ("max_share", "at_limit")
        assert each.value.value == pytest.approx(share) == judged.action_shares[each.name]
        width = 2 * 1.96 * np.sqrt(share * (1 - share) / 2000)
        assert each.value.high - each.value.low == pytest.approx(width, rel=0.05)
    assert run.validation_value.low < best < run.validation_value.high < 0.7
    assert rlcore.evaluate(run) == run.evaluation

    page = (run.dir / "report.html").read_text()
    assert "<td>gift&#39;s share</td><td>10" in page and 'alt="Value against the limit on note"' in page
    curve = json.loads((run.dir / "details.json").read_text())["budget_curves"][0]
    assert curve["name"] == "gift" and len(curve["points"]) == 7
    for point in curve["points"][:4]:
        truth = norm.pdf(norm.ppf(0.85 - point["used"])) + point["used"] + 0.15 * 0.9
        assert point["value"] == pytest.approx(truth, abs=0.08)


@pytest.mark.slow
def test_a_budget_buys_the_most_reward_for_its_cost_however_it_is_served():
    run = rlcore.train(gifts(budget={"cost": 0.3}, max_share={"note": 0}, epsilon=0.02), SHORT)
    policy = rlcore.load_policy(run)
    found, cost = chances(policy), cost_of_gift(FRESH)
    assert np.mean(found["gift"] * cost) == pytest.approx(0.3, rel=0.05)
    assert not found["note"].any() and found["gift"].min() == pytest.approx(0.01)
    gain = 1 + FRESH["x"].to_numpy()
    order = np.argsort(-gain / cost)
    best = gain[order][np.cumsum(cost[order]) < 0.28 * len(cost)].sum() / len(cost)
    assert value(policy) == pytest.approx(best + 0.01, abs=0.03)

    rlcore.export_onnx(policy, "policy.onnx")
    some = FRESH.slice(0, 200)
    feed = {name: some[name].to_numpy().astype(np.float32) for name in "xz"} | {"allowed": np.ones((200, 3), bool)}
    served = onnxruntime.InferenceSession("policy.onnx").run(["probabilities"], feed)[0]
    assert served == pytest.approx(policy.probabilities(some), abs=1e-6)
    for at, row in enumerate(some.to_pylist()):
        action, propensity = policy.act(row)
        assert propensity == pytest.approx(found[action][at])


@pytest.mark.slow
def test_limits_change_on_resuming_without_training_again(hasty_evaluator):
    config = gifts(4000)
    free = rlcore.train(config, SHORT)
    q_values = free.policy.q_values(FRESH)
    with pytest.raises(rlcore.ConfigError, match=r"policy.max_share.note cannot be met.*while.*gift.* is 0\.(29|3)"):
        rlcore.train(config, {"policy.max_share": {"none": 0.5, "gift": 0.2, "note": 0.1}}, resume=True)

    capped = rlcore.train(config, {"policy.max_share": {"gift": 0.2}, "run.evaluate": False}, resume=True)
    assert chances(capped.policy)["gift"].mean() == pytest.approx(0.2, abs=0.02)
    assert np.array_equal(capped.policy.q_values(FRESH), q_values)
    written = (capped.dir / "policy" / "policy.json").stat().st_mtime_ns
    kept = rlcore.train(config, {"run.evaluate": False}, resume=True)
    assert (kept.dir / "policy" / "policy.json").stat().st_mtime_ns == written

    lifted = rlcore.train(config, {"policy.max_share": None}, resume=True)
    assert lifted.evaluation == free.evaluation


@pytest.mark.slow
def test_the_logged_budget_is_what_the_logs_spent():
    run = rlcore.train(gifts(budget={"cost": "logged"}, max_share={"note": 0}), SHORT)
    assert np.mean(chances(run.policy)["gift"] * cost_of_gift(FRESH)) == pytest.approx(2 / 3, rel=0.05)
    _, budget = run.evaluation.constraints
    cost = run.evaluation.metrics["cost"]
    assert (budget.limit, budget.value) == (cost.logged.value, cost.policy)

    shifted = gifts(seed=1)["data"]["path"].filter(pa.compute.field("x") > 0)
    later = rlcore.evaluate(run, shifted)
    assert later.constraints[1].verdict == "broken" and "constraint_broken" in [each.code for each in later.findings]


@pytest.mark.slow
def test_a_budget_of_nothing_leaves_the_free_actions_to_their_merits():
    policy = fit(gifts(6000, budget={"cost": 0}), SHORT)
    assert chances(policy)["gift"].mean() < 0.002
    assert value(policy) == pytest.approx(np.maximum(0.9 + FRESH["x"].to_numpy(), 0).mean(), abs=0.03)


@pytest.mark.slow
def test_a_budget_that_cannot_be_met_names_the_least():
    with pytest.raises(
        rlcore.ConfigError, match=r"budget.cost cannot be met: it is 0.1, and the least .* is 0\.(19|20)"
    ):
        fit(gifts(6000, budget={"cost": 0.1}, epsilon=0.3), SHORT)


@pytest.mark.slow
def test_states_that_tie_share_a_cap_by_drawing(hasty_evaluator):
    config = gifts(3000, max_share={"gift": 0.3, "note": 0.2})
    config["data"]["features"] = []
    run = rlcore.train(config, SHORT)
    assert {name: each[0] for name, each in chances(run.policy).items()} == pytest.approx(
        {"gift": 0.3, "note": 0.2, "none": 0.5}, abs=0.004
    )
    assert "drawing among them" in run.warnings[-1]


@pytest.mark.slow
@pytest.mark.parametrize("blur", [0, 1])
def test_a_cap_binds_on_the_states_that_the_policy_leads_to(blur):
    """A nudge keeps a customer for another step, so the policy's episodes are the longer the more it nudges."""
    random, episodes, steps = np.random.default_rng(0), 6000, 4
    action = random.integers(2, size=(episodes, steps))
    level = random.integers(10, size=(episodes, 1)) + blur * random.random((episodes, 1))
    seen = np.cumsum(1 - action, 1) - (1 - action) == 0
    who, step = np.nonzero(seen)
    logs = {"id": who, "step": step, "x": level[who, 0], "action": action[seen]}
    logs |= {"reward": action[seen] * (1 + level[who, 0]), "done": (action[seen] == 0) | (step == steps - 1)}
    data = {"episode": "id", "order": "step", "terminal": "done", "features": ["x"], "propensity": 0.5}
    config = {"data": data | {"path": pa.table(logs), "action": "action", "reward": "reward"}, "gamma": 0.5}
    run = rlcore.train(config | {"policy": {"max_share": {1: 0.5}}}, SHORT | {"run.dir": "run"})

    nudged = run.policy.probabilities(pa.table({"x": np.arange(10_000) // 1000 + blur * random.random(10_000)}))[:, 1]
    decisions = sum(nudged**at for at in range(steps))
    share = (nudged * decisions).sum() / decisions.sum()
    assert share == pytest.approx(0.5, abs=0.02) and nudged.mean() < 0.25
    assert run.evaluation.constraints[0].value.low < share < run.evaluation.constraints[0].value.high


@pytest.mark.slow
def test_deployed_shares_are_those_of_the_policys_own_episodes():
    """Messages tire the reader, so a rule that rests the tired meets far fewer of them than the logs did."""

    def episodes(count, chooses, random):
        keen, tired, steps = random.normal(size=count), np.zeros(count), []
        for step in range(12):
            seen = {"id": np.arange(count), "step": np.full(count, step), "keen": keen}
            seen["tired"] = tired + random.uniform(-0.4, 0.4, count)
            action = chooses(seen).astype(int)
            steps.append(pa.table(seen | {"action": action, "reward": random.normal(action)}))
            tired = np.clip(tired + np.where(action, 1, -1.0 * (random.random(count) < 0.4)), 0, 6)
        return pa.concat_tables(steps)

    def rests_the_tired(seen):
        return (np.asarray(seen["tired"]) < 1.5) & (np.asarray(seen["keen"]) > -0.5)

    random = np.random.default_rng(0)
    logs = episodes(3000, lambda seen: random.random(3000) < 0.5, random)
    truth = episodes(50_000, rests_the_tired, random)["action"].to_numpy().mean()
    data = {"path": logs, "episode": "id", "order": "step", "features": ["keen", "tired"], "episode_end": "truncated"}
    config = {"data": data | {"action": "action", "reward": "reward", "propensity": 0.5}, "gamma": 0.5}
    found = rlcore.evaluate_policy(config, lambda rows: pa.table({"action": rests_the_tired(rows).astype(int)}))
    assert found.action_shares["1"] == pytest.approx(truth, abs=0.012)
    assert abs(rests_the_tired(logs).mean() - truth) > 0.025


@pytest.mark.parametrize("trainer", ["parametric_dqn", "qr_dqn"])
def test_a_cap_holds_for_other_trainers_under_masks(trainer):
    config = offers_config(offers(1500), trainer, split=NO_SPLIT) | {"policy": {"max_share": {"b": 0.2}}}
    if trainer == "parametric_dqn":  # so large that each batch numbers its own candidates
        config["data"]["action_features"] = catalogue([*(f"item {at}" for at in range(3000)), *"abc"])
    policy, states = fit(config, QUICK | {"run.steps": 100}), offers(1500, seed=1)
    assert np.mean(policy.predict(states)["action"].to_numpy(False) == "b") == pytest.approx(0.2, abs=0.025)
    assert [policy.act(row).action for row in states.slice(0, 30).to_pylist()] == (
        policy.predict(states.slice(0, 30))["action"].to_pylist()
    )


@pytest.mark.slow
def test_each_fold_is_judged_under_its_own_limits(hasty_evaluator):
    config = gifts(1500, max_share={"gift": 0.1})
    run = rlcore.train(config, QUICK | {"run.evaluate": True, "data.split": {"folds": 2}})
    assert run.evaluation.episodes == 1500 and run.evaluation.action_shares["gift"] <= 0.13
    assert rlcore.evaluate(run, against=run).lift.high == 0


def test_a_cap_that_does_not_bind_changes_nothing():
    free = rlcore.train(gifts(600), QUICK)
    capped = rlcore.train(gifts(600, max_share={"gift": 1}), QUICK | {"run.dir": "capped"})
    assert weights(capped) == weights(free) and capped.policy.predict(FRESH) == free.policy.predict(FRESH)


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ({"max_share": {"gifts": 0.1}}, "policy.max_share: there is no action 'gifts'. Did you mean 'gift'"),
        ({"max_share": {"gift": 10}}, "policy.max_share.gift: .* less than or equal to 1"),
        ({"budget": {"costs": 1}}, "no metric 'costs'. Did you mean 'cost'"),
        ({"budget": {"cost": "today"}}, "a number or the word logged"),
        ({"epsilon": 1.5}, "policy.epsilon"),
    ],
)
def test_mistakes_are_refused_before_training(policy, message):
    with pytest.raises(rlcore.ConfigError, match=message):
        rlcore.check(gifts(100, **policy))
