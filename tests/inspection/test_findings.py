import numpy as np
import pandas as pd
import pytest

import rlcore
from rlcore.demo.run import write_demo
from tests.helpers import QUICK, offers_config
from tests.inspection.studies import schools, trial, visits

EPISODES = {"episode": "user", "order": "step", "terminal": "done"}


def config(logs, **data):
    roles = {"features": ["age", "score"], "action": "treatment", "reward": "reward", "propensity": "propensity"}
    return {"data": {"path": logs, **roles, **data}, "run": {"dir": "run"}}


def warnings(logs, **data):
    return rlcore.check(config(logs, **data))["warnings"]


def only_warning(logs, **data):
    [warning] = warnings(logs, **data)
    return warning


def targeted():
    """The old policy mostly treated those with a high score."""
    logs = trial()
    chance = np.where(logs.score > 0, 0.8, 0.2)
    action = np.random.default_rng(1).random(len(logs)) < chance
    return logs.assign(treatment=action * 1, propensity=np.where(action, chance, 1 - chance), chance=chance)


@pytest.mark.parametrize(("rows", "treated"), [(30, 0.5), (300, 0.3), (5000, 0.05)])
def test_clean_trials_raise_no_alarm(rows, treated):
    assert warnings(trial(rows, treated, seed=rows)) == []


def test_other_clean_logs_raise_no_alarm(tmp_path):
    assert warnings(targeted()) == warnings(visits(), **EPISODES) == warnings(schools(), group="unit") == []
    assert rlcore.check(offers_config())["warnings"] == rlcore.check(write_demo(tmp_path, 500))["warnings"] == []


@pytest.mark.parametrize(
    ("leak", "sign"),
    [
        (lambda logs: 2.5 * logs.treatment, "follows from the action"),
        (lambda logs: logs.treatment * logs.age, "follows from the action"),
        (lambda logs: np.where(logs.treatment, "sent", "held"), "follows from the action"),
        (lambda logs: np.exp(logs.reward), "gives away the reward"),
        (lambda logs: logs.score + 0.5 * logs.treatment, "differs between the actions"),
    ],
)
def test_a_leak_is_named(leak, sign):
    assert only_warning(trial().assign(leak=leak), features=["age", "leak"]).startswith(f"Feature 'leak' {sign}")


def test_a_leak_among_the_adjustments_is_named():
    assert "data.adjust_for" in only_warning(trial().assign(leak=lambda logs: logs.reward), adjust_for=["leak"])


def test_a_feature_that_settled_the_action_is_no_leak():
    logs = trial().assign(is_member=lambda logs: logs.treatment, propensity=1.0)
    assert "deterministic" in only_warning(logs, features=["is_member"])


def test_a_greedy_policy_that_happened_never_to_explore_is_believed():
    assert warnings(trial(200).assign(treatment=lambda logs: logs.score > 0, propensity=0.99)) == []


def test_training_warns_of_a_leak_too(caplog):
    rlcore.train(config(trial(300).assign(cost=lambda logs: logs.treatment), features=["cost"]), QUICK)
    assert "'cost' follows from the action" in caplog.text


@pytest.mark.parametrize("treated", [0.2, 0.7])
def test_a_probability_of_treatment_is_recognised_and_the_remedy_works(treated):
    logs = trial(treated=treated).assign(propensity=treated)
    assert f"set data.propensity to {{'1': {treated}}}" in only_warning(logs)
    assert warnings(logs, propensity={"1": treated}) == []


def test_so_is_one_that_varies():
    assert "{'1': COLUMN}" in only_warning(targeted(), propensity="chance")
    assert warnings(targeted(), propensity={"1": "chance"}) == []


def test_propensities_of_many_actions_are_held_to_their_counts():
    logs = trial().assign(treatment=np.random.default_rng(1).choice(list("abc"), 2000, p=[0.6, 0.2, 0.2]))
    assert "'a' always has the propensity 0.333" in only_warning(logs, propensity=1 / 3)


def test_a_fixed_propensity_is_doubted_where_the_old_policy_used_a_feature():
    assert "'score' differs between the actions" in only_warning(targeted(), propensity=0.5)


def test_subsampled_logs_are_read_by_their_weights():
    logs = trial(8000)
    logs = logs[(logs.treatment == 1) | (logs.index % 4 == 0)].assign(weight=lambda logs: 4 - 3 * logs.treatment)
    assert "data.weight" in only_warning(logs)
    summary = rlcore.check(config(logs, weight="weight"))
    assert summary["warnings"] == []
    assert summary["mean_return"] == pytest.approx(np.average(logs.reward, weights=logs.weight), rel=1e-5)


def test_randomised_clusters_are_found():
    assert "set data.group to 'unit'" in only_warning(schools())


def test_an_action_that_was_drawn_once_for_each_episode():
    logs = visits()
    logs["treatment"] = logs.groupby("user").treatment.transform("first")
    assert "hardly ever changes within an episode" in only_warning(logs, **EPISODES)
    assert warnings(logs.assign(propensity=np.where(logs.step, 1, 0.5)), **EPISODES) == []


@pytest.mark.parametrize(("levels", "is_continuous"), [(10**6, True), (8, False)])
def test_a_continuous_action(levels, is_continuous):
    logs = trial(500).assign(treatment=np.random.default_rng(1).integers(levels, size=500) / levels)
    assert any("looks continuous" in each for each in warnings(logs, propensity=None)) == is_continuous


@pytest.mark.parametrize(("column", "name"), [("treatment", "the action"), ("score", "'score'")])
def test_an_earlier_row_that_predicts_the_reward_is_found_until_history_shows_it(column, name):
    logs = visits()
    logs["reward"] += 2 * logs.groupby("user")[column].shift(2).fillna(0)
    warning = only_warning(logs, **EPISODES)
    assert f"{name}, up to 2 steps back" in warning and "{steps: 2}" in warning
    assert warnings(logs, **EPISODES, history={"steps": 2}) == []


def test_a_cue_in_the_first_row_is_found():
    logs = visits(1000)
    cue = logs.groupby("user").score.transform("first") > 0
    logs = logs.assign(score=np.sign(logs.score) * (logs.step == 0), reward=logs.done & (logs.treatment == cue))
    assert "not Markov: 'score'" in only_warning(logs, **EPISODES, features=["score", "step"])


def test_a_past_that_only_resembles_the_present_is_no_memory():
    logs = visits()
    logs["score"] = logs.groupby("user").score.cumsum()
    logs["reward"] = pd.Series(np.sin(2 * logs.score)) * logs.treatment
    assert warnings(logs, **EPISODES) == []


def test_flags_that_together_give_away_the_reward():
    logs = trial(4000).assign(reward=lambda logs: (logs.reward > 1) * 1)
    channels = {f"by{at}": logs.reward * (logs.index % 5 == at) for at in range(5)}
    warning = only_warning(logs.assign(**channels), features=["age", "score", "by*"])
    assert "Together" in warning and "by0" in warning and "age" not in warning


def test_free_text_is_not_left_as_labels():
    random, words = (
        np.random.default_rng(0),
        ["the", "parcel", "was", "late", "broken", "and", "I", "want", "my", "money", "back"],
    )
    notes = [" ".join(random.choice(words, 5)) if at % 4 else "all is well" for at in range(2000)]
    assert "list of words" in only_warning(trial().assign(note=notes), features=["score", "note"])


def test_a_fee_that_is_paid_at_every_step_is_no_repeated_outcome():
    logs = visits().assign(age=lambda logs: logs.user % 7, reward=lambda logs: 5 + logs.age)
    assert not any("same in every row" in warning for warning in warnings(logs, **EPISODES))
    copied = logs.assign(reward=logs.groupby("user").score.transform("last"))
    assert "Keep it on the last row only" in only_warning(copied, **EPISODES)


def test_ids_that_come_back_are_no_padding():
    logs = visits(steps=6).assign(done=lambda logs: logs.step % 3 == 2)
    assert warnings(logs, **EPISODES) == []
    assert "look like padding" in only_warning(logs.assign(done=logs.step >= 2), **EPISODES)


def test_a_time_limit_that_no_feature_counts():
    logs = trial()[:2000].assign(user=np.arange(2000) // 40, step=np.arange(2000) % 40)
    logs = logs.assign(done=logs.step == 39, reward=logs.reward + 5)
    assert "exactly 40 steps" in only_warning(logs, **EPISODES)
    assert not warnings(logs, **EPISODES, features=["age", "score", "step"])
    assert not warnings(logs.assign(done=False), **EPISODES)
    assert not warnings(logs.assign(reward=logs.reward - logs.reward.mean()), **EPISODES)
