"""The default learner, where rewards are mostly chance and the truth is known."""

import numpy as np
import pyarrow as pa
import pytest

import rlcore
from benchmarks.noisy.drawn import Drawn
from tests.helpers import NO_SPLIT, TRAINERS, catalogue, fit, q_table
from trainers import DQNTrainer

SHORT = {"run.steps": 300, "run.batch_size": 256, "run.evaluate": False}


def states(rows, columns=10, seed=1):
    return pa.table(
        {f"x{at}": each for at, each in enumerate(np.random.default_rng(seed).normal(size=(columns, rows)))}
    )


def trial(rows, mean, chance_of_b=lambda x: 0.5, noise=1.0, kind="dqn", **data):
    """`mean(x0, is_b)` is the mean reward; the other nine columns are idle."""
    random, seen = np.random.default_rng(0), states(rows, seed=2)
    x = seen["x0"].to_numpy()
    is_b = random.random(rows) < chance_of_b(x)
    logs = seen.append_column("action", pa.array(np.where(is_b, "b", "a")))
    logs = logs.append_column("reward", pa.array(mean(x, is_b) + noise * random.normal(size=rows)))
    data |= {"action_features": catalogue("ab")} if kind == "parametric_dqn" else {}
    return {
        "data": {"path": logs, "features": ["x*"], "action": "action", "reward": "reward", **data},
        "trainer": {"type": kind},
        "run": {"dir": "run"},
    }


def chooses_b(run):
    fresh = states(2000)
    return fresh["x0"].to_numpy(), np.array(rlcore.load_policy(run.dir).predict(fresh)["action"]) == "b"


class Doubled(DQNTrainer):
    """Its loss is not the one that the base trainer expects, and it keeps something from one hook for the other."""

    def compute_target(self, batch):
        self.ones = batch.reward * 0 + 1
        return super().compute_target(batch)

    def compute_loss(self, batch, target):
        values = self.network.values(batch.state).gather(1, batch.action[:, None])[:, 0]
        return 2 * self.ones * (values - target).square()


@pytest.mark.slow
@pytest.mark.parametrize("kind", [*TRAINERS, Doubled])
def test_one_feature_in_ten_is_found_beneath_the_noise(kind):
    x, is_b = chooses_b(rlcore.train(trial(6000, lambda x, is_b: 0.4 * (is_b == (x > 0)), kind=kind), SHORT))
    assert (is_b == (x > 0)).mean() > 0.88


@pytest.mark.slow
def test_where_one_action_is_best_for_all_the_policy_takes_it_and_says_so():
    run = rlcore.train(trial(4000, lambda x, is_b: 0.25 * is_b + 0.5 * x), SHORT)
    assert chooses_b(run)[1].mean() > 0.97
    assert [each for each in run.warnings if "falls back on one action: it takes 'b'" in each] == run.warnings != []


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "split"), [(300, {}), (300, NO_SPLIT), (2000, NO_SPLIT)])
def test_few_rows_or_no_validation_split_are_trained_on_cautiously(rows, split):
    run = rlcore.train(trial(rows, lambda x, is_b: 0.6 * is_b, split=split), SHORT)
    assert chooses_b(run)[1].mean() > 0.9


@pytest.mark.slow
def test_an_action_that_is_rare_everywhere_is_still_taken_when_it_is_best():
    run = rlcore.train(trial(8000, lambda x, is_b: 0.3 * is_b, chance_of_b=lambda x: 0.08), SHORT)
    assert chooses_b(run)[1].mean() > 0.9


@pytest.mark.slow
def test_where_the_logs_hardly_explore_the_policy_follows_them():
    """The old rule gives b to the right and a to the left. The actions differ too little for 2% of the rows to show."""
    config = trial(6000, lambda x, is_b: 0.05 * (is_b == (x > 0)), chance_of_b=lambda x: np.where(x > 0, 0.98, 0.02))
    run = rlcore.train(config, SHORT)
    x, is_b = chooses_b(run)
    assert (is_b == (x > 0)).mean() > 0.85 and any(
        "what the logging policy mostly did" in each for each in run.warnings
    )
    x, is_b = chooses_b(rlcore.train(config, SHORT | {"network.pessimism": 0}, overwrite=True))
    assert (is_b == (x > 0)).mean() < 0.8


@pytest.mark.slow
def test_without_noise_nothing_is_shrunk():
    run = rlcore.train(trial(3000, lambda x, is_b: np.where(is_b, np.abs(x), 1.0), noise=0), SHORT | {"run.steps": 500})
    fresh = states(200)
    found = q_table(rlcore.load_policy(run.dir), fresh)
    assert np.median([abs(row["b"] - abs(x)) for row, x in zip(found, fresh["x0"].to_numpy(), strict=True)]) < 0.02
    assert np.median([abs(row["a"] - 1) for row in found]) < 0.01 and not run.warnings


@pytest.mark.slow
@pytest.mark.parametrize("kind", TRAINERS)
def test_a_small_world_reaches_its_exact_values_with_no_validation_split(kind):
    """From "start", a pays 1 and leads to "end", where b pays 0 or 8. With gamma 0.5, Q(start, a) = 1 + 4 / 2."""
    rows = [("start", "a", 1, False), ("end", "b", 0, True), ("start", "a", 1, False), ("end", "b", 8, True)]
    rows += [("start", "b", 2, True), ("start", "a", 1, False), ("end", "a", 3, True)]
    logs = pa.table(list(zip(*rows, strict=True)), names=["state", "action", "reward", "done"])
    data = {"path": logs, "features": ["state"], "action": "action", "reward": "reward", "terminal": "done"}
    data |= {"split": NO_SPLIT} | ({"action_features": catalogue("ab")} if kind == "parametric_dqn" else {})
    config = {"data": data, "gamma": 0.5, "trainer": {"type": kind}, "network": {"type": "ensemble"}}
    run = rlcore.train(config, SHORT | {"run.batch_size": 140, "run.steps": 400})
    start, end = q_table(rlcore.load_policy(run.dir), pa.table({"state": ["start", "end"]}))
    assert (start, end) == (pytest.approx({"a": 3, "b": 2}, abs=0.15), pytest.approx({"a": 3, "b": 4}, abs=0.15))


@pytest.mark.slow
def test_one_network_that_memorises_noise_is_said_to_overfit():
    config = trial(1000, lambda x, is_b: 0 * x)
    plain = rlcore.train(config, SHORT | {"trainer.plain": True, "trainer.lr": 0.01})
    assert len(plain.warnings) == 1 and "overfitting" in plain.warnings[0]
    assert not any("overfitting" in each for each in rlcore.train(config, SHORT, overwrite=True).warnings)


@pytest.mark.slow
def test_values_do_not_run_away_on_a_few_noisy_episodes():
    """Forty episodes with heavy tails, in which each customer's traits are fixed, and so can be learned by heart."""
    problem = Drawn.at_random(156, has_catalogue=True)
    policy = fit(problem.config(problem.logs(156), "parametric_dqn"), {"run.seed": 156})
    promised = policy.q_values(problem.fresh_states)[:: problem.levels].max(1).mean()
    assert promised < 1.5 * problem.best_value
