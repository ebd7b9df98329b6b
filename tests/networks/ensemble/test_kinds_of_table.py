"""The default learner on dense inputs, related actions, long-tailed lists and confounded logs."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

import rlcore
from benchmarks.noisy import families
from rlcore.data.features.action_parts import shared_features
from rlcore.networks.ensemble.config import members_for_logs
from tests.helpers import QUICK_ENSEMBLE, experiment, fit, offers, offers_config

SHORT = {"run.steps": 250, "run.batch_size": 256}
SPARSE_MEMBERS = {f"network.{kind}": members for kind, members in members_for_logs(False, False).items()}


def gap_closed(problem, overrides):
    return problem.score_policy(fit(problem.config(problem.logs(0), "dqn"), SHORT | overrides))


@pytest.mark.slow
def test_the_validation_rows_turn_to_the_dense_members_on_an_embedding():
    problem, seen = families.Embedding(10_000, signal=1.5), {}
    config = problem.config(problem.logs(0), "dqn")
    run = rlcore.train(config, SHORT | {"run.evaluate": False}, observers=[seen.__setitem__])
    members = members_for_logs(True, False)["advantages"]
    share = sum(seen[250][f"ensemble/advantage_{at}"] for at, member in enumerate(members) if member.dense)
    prior = sum(member.prior for member in members if member.dense) / sum(member.prior for member in members)
    assert problem.score_policy(run.policy) > 0.7 and share > 3 * prior


@pytest.mark.slow
def test_pooled_members_beat_the_others_on_actions_in_parts():
    problem = families.Parts(6000, signal=2, sizes=(5, 5, 4))
    found = gap_closed(problem, {})
    assert found > 0.65 and found > gap_closed(problem, SPARSE_MEMBERS) + 0.1


@pytest.mark.slow
def test_propensities_undo_a_ramp_in_a_falling_season():
    problem = families.Ramp(6000)
    assert gap_closed(problem, {}) > 0.8 and gap_closed(problem, {"network.max_weight": None}) < 0.2


def features_of(**columns):
    logs = pd.DataFrame(columns).assign(reward=0.0)
    action = list(columns) if len(columns) > 1 else next(iter(columns))
    config = {"data": {"path": logs, "features": [], "action": action, "reward": "reward"}}
    return shared_features(experiment(config)._setup.store.codec.actions)


def test_what_actions_have_in_common():
    assert features_of(name=list("abcdefgh")) is features_of(price=[1, 2, 3]) is None
    prices = features_of(price=[1, 2, 5, 10, 20, 50, 100, 200])
    assert (np.diff(np.linalg.norm(prices - prices[0], axis=1)[:4]) > 0).all()
    parts = features_of(channel=list("aaabbb"), tone=[*"xy", None] * 2)
    assert parts.shape == (6, 5) and (parts.sum(1) == 2).all() and sorted(parts.sum(0)) == [2, 2, 2, 3, 3]


def test_a_pooled_member_needs_related_actions():
    with pytest.raises(rlcore.ConfigError, match="pooled member needs actions"):
        experiment(offers_config(), {"network.advantages": [{"penalty": 1, "pooled": True}]}).trainer()


def baskets(rows=4000, seed=0):
    """The offer suits those who viewed mostly even items, of 200."""
    random = np.random.default_rng(seed)
    parity, action = random.integers(2, size=(2, rows))
    viewed = [[f"i{2 * item + at}" for item in random.integers(100, size=random.integers(1, 6))] for at in parity]
    return pa.table(
        {"viewed": viewed, "parity": parity, "action": action, "reward": random.normal(action == parity, 0.5)}
    )


def baskets_config(logs=None):
    roles = {"features": ["viewed"], "action": "action", "reward": "reward", "propensity": 0.5}
    return {"data": {"path": logs or baskets(), **roles}, "run": {"dir": "run"}}


def test_a_long_tailed_list_is_stored_as_indices_for_the_ensemble_alone():
    def layout(overrides):
        return experiment(baskets_config(), overrides)._setup.store.codec.encoder.layout

    sparse = layout({})
    assert (sparse.numbers, sparse.vocabularies, sparse.lengths) == (0, (202,) * 5, (5,) * 5)
    assert layout({"network.type": "mlp"}).numbers == layout({"data.sparse_lists": False}).numbers == 201


def test_a_lists_embedding_is_the_sum_of_its_entries():
    embed = rlcore.Embed(rlcore.Layout(1, (3, 9, 9, 9, 40), lengths=(1, 3, 3, 3, 1)), size=4)
    found = embed(torch.tensor([[0.5, 2, 5, 7, 1, 3], [0.5, 0, 1, 1, 1, 1]]))
    assert embed.width == 1 + 3 + 4 + 4 and found[0, :4].tolist() == [0.5, 0, 0, 1] and not found[1, 4:8].any()
    assert torch.allclose(found[0, 4:], torch.cat([embed.table[5] + embed.table[7], embed.table[9 + 3]]))


@pytest.mark.slow
@pytest.mark.usefixtures("hasty_evaluator")
def test_a_sparse_list_is_learned_explained_served_and_exported():
    run, fresh = rlcore.train(baskets_config(), SHORT | {"run.validate_every": 250}), baskets(300, seed=1)
    policy = rlcore.load_policy(run)
    chosen = policy.predict(fresh)["action"].to_numpy()
    assert np.mean(chosen == fresh["parity"].to_numpy()) > 0.95 and run.evaluation.verdict == "better"
    assert "viewed has i" in (run.dir / "report.html").read_text()
    assert [policy.act(row).action for row in fresh.to_pylist()[:20]] == chosen[:20].tolist()
    same = policy.q_values(pa.table({"viewed": [["i1", "i4"], ["i4", None, "i1"], [], None]}))
    assert same[0] == pytest.approx(same[1], abs=1e-6) and same[2] == pytest.approx(same[3], abs=1e-6)
    rlcore.export_onnx(policy, "policy.onnx")  # which checks that the two agree


@pytest.mark.parametrize("kind", ["dqn", "parametric_dqn", "qr_dqn"])
def test_act_folds_the_network_without_changing_its_values(kind):
    logs = offers()
    skewed = np.where(logs["x"].to_numpy() > 0, "b", logs["action"].to_numpy())
    config = offers_config(logs.set_column(5, "action", pa.array(skewed)), kind)
    policy = fit(config, QUICK_ENSEMBLE | {"run.steps": 60, "network.propensity_term": True, "network.pessimism": 9})
    model, folded = policy._model, policy._folded_chooser.network
    state = rlcore.State(torch.cat([torch.randn(50, 1), torch.randint(5, (50, 1))], 1), model.items)
    own = model.chooser.network
    assert folded is not own and not torch.allclose(own.values_for_choosing(state), own.values(state))
    torch.testing.assert_close(folded.values_for_choosing(state), own.values_for_choosing(state), atol=1e-4, rtol=0)
