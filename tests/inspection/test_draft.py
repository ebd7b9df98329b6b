import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

import rlcore
from tests.helpers import QUICK, offers
from tests.inspection.studies import partly_explored, schools, trial, visits


@pytest.fixture
def draft(cli):
    """Drafts config.yaml from a frame, and returns its `data` section and the questions asked."""

    def run(logs, *options):
        logs.to_csv("logs.csv", index=False)
        status, text, messages = cli("init", "logs.csv", *options)
        assert status == 0, messages
        Path("config.yaml").write_text(text)
        return yaml.safe_load(text)["data"], messages.partition("Answer these questions:")[2]

    return run


def accept(key):
    """Says yes to the draft's question about this key."""
    Path("config.yaml").write_text(Path("config.yaml").read_text().replace(f"# {key}:", f"{key}:"))


def test_a_draft_trains_as_it_is_and_says_what_it_left_out(cli):
    logs = offers().rename_columns(
        {"id": "customer_id", "action": "offer", "allowed": "eligible", "plan": "no: #plan\n"}
    )
    extra = {
        "event_id": np.arange(600),
        "next_x": logs["x"],
        "clicked": logs["done"],
        "past_clicks": logs["x"],
        "zip": logs["step"],
    }
    pq.write_table(pa.table(dict(zip(logs.column_names, logs.columns, strict=True)) | extra), "logs.parquet")
    assert cli("init", "logs.parquet", "--out", "drafts/config.yaml")[0] == 0
    data, text = rlcore.Config.load("drafts/config.yaml").data, Path("drafts/config.yaml").read_text()
    roles = (data.episode, data.order, data.action, data.reward, data.terminal, data.allowed_actions, data.propensity)
    assert roles == (["customer_id"], ["step"], "offer", "reward", "done", "eligible", "propensity")
    assert (data.features, data.categorical) == (["x", "no: #plan\n", "past_clicks", "zip"], ["zip"])
    for reason in (
        "event_id: it looks like an id",
        "next_x: it describes what came next",
        "clicked: it looks like an outcome",
        "# GUESS",
    ):
        assert reason in text
    assert rlcore.train("drafts/config.yaml", QUICK).dir == Path("drafts/runs/config").absolute()
    assert cli("init", "logs.parquet", "--out", "drafts/config.yaml")[0] == 2


def test_reagent_logs_are_recognised(cli):
    row = {"mdp_id": "0", "sequence_number": 0, "state_features": {"0": 1}, "action": {"4": 1}, "reward": 1}
    Path("logs.jsonl").write_text(json.dumps(row))
    Path("config.yaml").write_text(cli("init", "logs.jsonl")[1])
    config = rlcore.Config.load("config.yaml")
    assert (config.data.format, config.trainer.type) == ("reagent", "parametric_dqn")


def test_weak_evidence_leaves_a_role_open_until_an_option_settles_it(draft, cli):
    logs = trial().rename(columns={"treatment": "grp", "reward": "bp"})
    data, questions = draft(logs)
    assert data["action"] is data["reward"] is None
    assert "Candidates: grp" in questions and "bp" in questions
    assert cli("check", "config.yaml")[0] == 2

    data, questions = draft(logs, "--action", "grp", "--reward", "bp")
    assert (data["action"], data["reward"], data["features"], questions) == ("grp", "bp", ["age", "score"], "")


def test_two_likely_actions_are_not_chosen_between(draft):
    data, questions = draft(trial().assign(arm=lambda logs: logs.age % 3))
    assert data["action"] is None and "Candidates: treatment, arm" in questions


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--action", "tretment"], "'treatment'"), (["--action", "age", "--reward", "age"], "already given as --action")],
)
def test_mistaken_options(cli, options, message):
    trial(50).to_csv("logs.csv", index=False)
    status, _, messages = cli("init", "logs.csv", *options)
    assert status == 2 and message in messages


@pytest.mark.parametrize(
    ("renamed", "roles"),
    [
        ({"treatment": "w", "reward": "y"}, ("w", "y")),
        ({"treatment": "_label_Action", "reward": "_label_cost"}, ("_label_Action", {"_label_cost": -1})),
        ({"age": "decision_point", "reward": "outcome.test.score"}, ("treatment", "outcome.test.score")),
    ],
)
def test_published_names(draft, renamed, roles):
    data, _ = draft(trial(500).rename(columns=renamed))
    assert (data["action"], data["reward"]) == roles


def test_a_trial_with_missing_outcomes_needs_two_answers_to_give_its_true_effect(draft):
    logs = trial(6000, treated=0.25).drop(columns="propensity")
    logs.loc[::10, "reward"] = np.nan
    assert not {"propensity", "on_bad_rows"} & set(draft(logs)[0])
    accept("propensity")
    accept("on_bad_rows")
    result = rlcore.evaluate_policy("config.yaml", lambda rows: pa.table({"action": [1] * len(rows)}))
    assert 0 < result.lift.low < 0.3 * 0.75 < result.lift.high


def test_columns_that_may_have_followed_the_decision_are_left_out_or_asked_about(draft):
    logs = trial().rename(columns={"reward": "bp_6"})
    noise = np.random.default_rng(1).normal(size=(3, len(logs)))
    logs.insert(0, "visit", noise[0] > 0)
    logs.insert(0, "fee", 2.5 * logs.treatment)
    logs = logs.assign(bp_0=noise[1], bp_12=noise[2], pulse=noise[0] + logs.treatment, grade=logs.bp_6.round(1))
    data, questions = draft(logs, "--reward", "bp_6")
    assert data["features"] == ["age", "score", "bp_0"]
    assert all(f"features: {name} " in questions for name in ("visit", "bp_12", "pulse", "grade"))
    assert "fee: it follows from the action" in Path("config.yaml").read_text()


def test_a_weight_is_no_feature_unless_it_is_a_bodys(draft):
    data, _ = draft(trial().assign(sampling_weight=lambda logs: 1 + logs.index % 2, weight=lambda logs: 40 + logs.age))
    assert (data["weight"], data["features"]) == ("sampling_weight", ["age", "score", "weight"])


def test_the_unit_that_was_randomised_is_the_group(draft):
    data, _ = draft(schools())
    assert (data["group"], data["features"]) == ("unit", ["age", "score"])


def test_an_age_that_decided_the_action_is_no_group(draft):
    assert "group" not in draft(trial().assign(treatment=lambda logs: logs.age > 40).drop(columns="propensity"))[0]


def test_a_micro_randomised_trial(draft):
    logs, random = visits().drop(columns=["done", "propensity"]), np.random.default_rng(1)
    logs = logs.assign(avail=random.random(len(logs)) < 0.8, rand_prob=0.7)
    data, _ = draft(logs.assign(treatment=(random.random(len(logs)) < 0.7) * logs.avail * 1))
    assert (data["episode"], data["order"], data["features"]) == ("user", "step", ["age", "score"])
    assert (data["propensity"], data["allowed_actions"]) == ({1: "rand_prob"}, {1: "avail"})
    assert rlcore.check("config.yaml")["warnings"] == []


def test_an_id_is_found_by_the_steps_that_it_counts(draft):
    data, _ = draft(visits().rename(columns={"user": "who"}).sample(frac=1, random_state=0))
    assert (data["episode"], data["order"], data["terminal"]) == ("who", "step", "done")


def test_an_id_is_found_by_the_weeks_that_it_counts(draft):
    data, _ = draft(visits().rename(columns={"user": "reader_id", "step": "week"}))
    assert (data["episode"], data["order"]) == ("reader_id", "week")


def test_a_recurring_id_that_counts_nothing_is_asked_about(draft):
    data, questions = draft(visits().rename(columns={"user": "reader_id"}).drop(columns=["step", "done"]))
    assert "episode" not in data and "Candidates: reader_id" in questions


def test_rows_that_all_end_need_no_order(draft):
    data, questions = draft(visits().assign(done=True))
    assert "episode" not in data and questions == ""


def test_an_outcome_may_be_yes_or_no(draft):
    logs = trial(500)
    data, questions = draft(logs.assign(converted=np.where(logs.reward > 0, "Yes", "No")).drop(columns="reward"))
    assert (data["reward"], questions) == ("converted", "")
    assert rlcore.check("config.yaml")["mean_return"] == pytest.approx((logs.reward > 0).mean())


def test_in_a_table_that_begins_with_the_action_a_telling_column_is_kept_but_asked_about(draft):
    data, questions = draft(trial()[["treatment", "propensity", "age", "score", "reward"]])
    assert data["features"] == ["age", "score"] and "Candidates: score\n" in questions


def test_a_column_that_mostly_follows_the_action_is_asked_about(draft):
    logs = trial()[["treatment", "reward"]].assign(page=lambda logs: logs.treatment ^ (logs.index % 20 == 0))
    data, questions = draft(logs)
    assert data["features"] == [] and "features: page " in questions


def test_rows_that_were_not_explored_get_evaluation_where(draft):
    data, _ = draft(partly_explored())
    assert rlcore.Config.load("config.yaml").evaluation.where == {"logger": ["uniform"]}
    assert data["features"] == ["age", "score"] and rlcore.check("config.yaml")["warnings"] == []


def test_folds_are_drafted_only_where_one_test_split_is_too_small(draft):
    assert draft(trial(600))[0]["split"] == {"folds": 5} and "split" not in draft(trial(8000))[0]


def test_no_fixed_propensity_is_offered_where_the_shares_follow_a_feature(draft):
    logs = trial().drop(columns="propensity")
    _, questions = draft(logs.assign(treatment=(logs.score + logs.age / 20 - 2.2 > 0) * 1))
    assert "shares differ by" in questions and "# propensity: 0.5" not in Path("config.yaml").read_text()


def test_a_number_that_says_when_the_decision_was_made_is_the_order(draft):
    data, _ = draft(trial().assign(decision_time=1_767_000_000 + 60 * np.arange(2000)))
    assert data["order"] == "decision_time" and data["features"] == ["age", "score"]


def test_stages_with_their_own_actions(draft):
    people = trial().drop(columns=["propensity", "age"]).assign(id=range(2000))
    first = people.assign(stage=1, treatment=np.array(["text", "app"])[people.treatment])
    second = people.assign(stage=2, treatment=np.array(["stay", "coach"])[people.id % 2])[people.score < 0]
    data, questions = draft(pd.concat([first, second]).sort_values(["id", "stage"]))
    assert (data["episode"], data["order"], data["episode_end"]) == ("id", "stage", "terminal")
    assert data["features"] == ["stage", "score"] and "has actions of its own" in questions
    assert "# propensity: 0.5 " in Path("config.yaml").read_text()


def test_a_row_for_each_person_is_sent_to_the_recipe_and_no_glob_matches_another_feature(draft):
    random = np.random.default_rng(0)
    scores = pd.DataFrame({f"read{grade}": random.normal(size=500) for grade in "k123"})
    logs = scores.assign(A1=random.integers(2, size=500), A2=random.integers(2, size=500), Y=random.normal(size=500))
    data, questions = draft(logs, "--action", "A1", "--action", "A2", "--reward", "Y")
    assert "Trials in stages" in questions and data["features"] == list(scores)
