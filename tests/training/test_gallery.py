"""Losses whose minimisers are known, on the default network: what the hooks minimise is what is learned."""

from functools import cache
from itertools import islice

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy import optimize, special, stats

import rlcore
from examples.munchausen import MunchausenTrainer
from rlcore.functional import cql_penalty, masked_cross_entropy
from trainers import C51Trainer, DQNTrainer, IQNTrainer, QRDQNTrainer

ROWS, STEPS = 20_000, 300
LOGGING = {"uniform": np.full(3, 1 / 3), "skewed": np.array([0.9, 0.05, 0.05])}
TOLERANCE = {"uniform": 0.06, "skewed": 0.15}  # a rare action has a seventh of the rows
GRID = np.linspace(-0.8, 0.8, 9)
pytestmark = pytest.mark.parametrize("logging", LOGGING)


def means(x):
    return np.stack([x, np.full_like(x, 0.3), -x], 1)


@cache
def logs(logging):
    """The reward is its mean plus Exp(1) / 2 - 1 / 2, whose quantiles, expectiles and mean all differ."""
    random = np.random.default_rng(0)
    x, action = random.uniform(-1, 1, ROWS), random.choice(3, ROWS, p=LOGGING[logging])
    mean, rewards = means(x)[np.arange(ROWS), action], means(x) + (random.exponential(size=(ROWS, 3)) - 1) / 2
    reward, is_spoilt = rewards[np.arange(ROWS), action], random.random(ROWS) < 0.3
    return {
        "x": x,
        "idle": random.normal(size=ROWS),
        "action": action,
        "propensity": LOGGING[logging][action],
        "reward": reward,
        **{f"reward_{at}": rewards[:, at] for at in range(3)},
        "count": random.poisson(4 * np.exp(mean)),
        "click": 1.0 * (random.random(ROWS) < special.expit(2 * mean)),
        "is_sound": 1.0 - is_spoilt,
        "spoilt_reward": np.where(is_spoilt, 5, reward),
        "bimodal": mean / 2 + np.where(random.random(ROWS) < 0.3, 2, -1) + 0.1 * random.normal(size=ROWS),
    }


def train(logging, trainer, reward="reward", gamma=0.0, **settings):
    table = logs(logging)
    extras = [name for name in table if name not in ("x", "idle", "action", "propensity", "reward", reward)]
    data = {"path": table, "features": ["x", "idle"], "action": "action", "reward": reward, "extras": extras}
    data |= {"propensity": "propensity"} | ({"episode_end": "truncated"} if gamma else {})
    config = {"data": data, "gamma": gamma, "trainer": {"type": trainer, **settings}, "run": {"steps": STEPS}}
    experiment = rlcore.Experiment(config)
    assert experiment.config.network.type == "ensemble"
    trainer = experiment.trainer()
    for batch in islice(experiment.batches(), STEPS):
        trainer.step(batch)
    features = torch.zeros(len(GRID), 2)
    features[:, trainer.layout.places(column="x")[0]] = torch.tensor((GRID - table["x"].mean()) / table["x"].std())
    return trainer, rlcore.State(features)


def values(logging, trainer, **settings):
    trainer, state = train(logging, trainer, **settings)
    with trainer.evaluating():
        return trainer.network.values(state).numpy()


def assert_near(found, expected, tolerance):
    """In the root mean square over the grid, for each action. The means' own is 0.5."""
    errors = np.sqrt(np.square(found - expected).mean(0))
    assert errors.max() < tolerance


def minimising(loss):
    """A trainer for `loss(q, batch)`, where q is the logged action's value."""

    class Own(rlcore.Trainer):
        def compute_target(self, batch):
            return batch.reward

        def compute_loss(self, batch, target):
            return loss(self.network.at(batch.state, batch.action), batch)

    return Own


def asymmetric(error, level):
    return (level - (error < 0).float()).abs()


NOISE = stats.expon(-0.5, 0.5)
# The 0.8 expectile e of Exp(1) has 0.8 * E[(X - e)+] = 0.2 * E[(e - X)+].
EXPECTILE = (optimize.brentq(lambda e: 0.8 * np.exp(-e) - 0.2 * (e - 1 + np.exp(-e)), 0, 5) - 1) / 2
MEANS = means(GRID)
ON_THE_LOGGED_ACTION = {
    "squared": (lambda q, batch: (q - batch.reward).square(), MEANS),
    "tiny_scale": (lambda q, batch: 1e-3 * (q - batch.reward).square(), MEANS),
    "large_scale": (lambda q, batch: 1e3 * (q - batch.reward).square(), MEANS),
    "absolute": (lambda q, batch: (q - batch.reward).abs(), MEANS + NOISE.median()),
    "pinball": (lambda q, batch: asymmetric(batch.reward - q, 0.8) * (batch.reward - q).abs(), MEANS + NOISE.ppf(0.8)),
    "expectile": (lambda q, batch: asymmetric(batch.reward - q, 0.8) * (batch.reward - q).square(), MEANS + EXPECTILE),
    # The certainty equivalent -log(E[exp(-2r)]) / 2.
    "entropic_risk": (lambda q, batch: (2 * (q - batch.reward)).exp() - 2 * q, MEANS + (np.log(2) - 1) / 2),
    "poisson": (lambda q, batch: q.exp() - q * batch.extras["count"], MEANS + np.log(4)),
    "logistic": (
        lambda q, batch: F.binary_cross_entropy_with_logits(2 * q, batch.extras["click"], reduction="none"),
        MEANS,
    ),
    "masked": (lambda q, batch: batch.extras["is_sound"] * (q - batch.extras["spoilt_reward"]).square(), MEANS),
    "inverse_propensity": (lambda q, batch: (q - batch.reward).square() / batch.propensity, MEANS),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", ON_THE_LOGGED_ACTION)
def test_a_loss_on_the_logged_action(logging, name):
    loss, minimiser = ON_THE_LOGGED_ACTION[name]
    assert_near(values(logging, minimising(loss)), minimiser, TOLERANCE[logging])


@pytest.mark.slow
def test_a_loss_on_all_actions(logging):
    class AllActions(rlcore.Trainer):
        def compute_target(self, batch):
            return torch.stack([batch.extras[f"reward_{at}"] for at in range(3)], 1)

        def compute_loss(self, batch, target):
            return (self.network.values(batch.state) - target).square().mean(1)

    assert_near(values(logging, AllActions), MEANS, TOLERANCE["uniform"])


@pytest.mark.slow
def test_textbook_cql(logging):
    class Conservative(DQNTrainer):
        def compute_loss(self, batch, target):
            gap = cql_penalty(self.network.values(batch.state), batch.action, batch.allowed)
            return super().compute_loss(batch, target) + 0.5 * gap

    def minimiser(mean, chances=LOGGING[logging]):
        return optimize.minimize(
            lambda q: chances @ (q - mean) ** 2 + 0.5 * (special.logsumexp(q) - chances @ q), mean
        ).x

    assert_near(values(logging, Conservative), [minimiser(each) for each in MEANS], TOLERANCE[logging])


@pytest.mark.slow
def test_a_softmax_loss_that_ignores_the_values_level(logging):
    class RewardWeighted(DQNTrainer):
        def compute_loss(self, batch, target):
            imitation = masked_cross_entropy(self.network.values(batch.state), batch.action, batch.allowed)
            return batch.extras["count"] * imitation

    found, expected = values(logging, RewardWeighted), MEANS + np.log(LOGGING[logging])
    assert_near(*(special.log_softmax(each, 1) for each in (found, expected)), TOLERANCE[logging])


@pytest.mark.slow
def test_an_auxiliary_loss_is_not_reweighted(logging):
    """The counts are noisier where they are larger, so weights against the noise would lower their mean."""

    class WithMean(DQNTrainer):
        def build_extras(self):
            return {"mean": torch.nn.ParameterList([torch.zeros(())])}

        def compute_loss(self, batch, target):
            return super().compute_loss(batch, target) + (self.extras["mean"][0] - batch.reward / 10).square()

    trainer, _ = train(logging, WithMean, reward="count")
    assert trainer.extras["mean"][0].item() == pytest.approx(logs(logging)["count"].mean() / 10, abs=0.01)


@pytest.mark.slow
def test_munchausens_fixed_point(logging):
    """The next state is drawn afresh, whatever the action, so its soft value is one number."""
    trainer, state = train(logging, MunchausenTrainer, gamma=0.5, alpha=0.3, softness=0.5)
    spread = trainer.scale.spread
    tau, rewards = 0.5 * spread, means(np.concatenate([GRID, np.linspace(-1, 1, 1001)]))
    q = rewards
    for _ in range(100):
        bonus = 0.3 * np.maximum(tau * special.log_softmax(q / tau, 1), -spread)
        q = rewards + bonus + 0.5 * tau * special.logsumexp(q[len(GRID) :] / tau, 1).mean()
    with trainer.evaluating():
        assert_near(trainer.network.values(state).numpy(), q[: len(GRID)], TOLERANCE[logging])


def with_its_own_loss(trainer):
    """The same loss, without the terms that the built-in trainer opts into."""
    return type("Own", (trainer,), {"compute_loss": lambda *arguments: trainer.compute_loss(*arguments)})


@pytest.mark.slow
@pytest.mark.parametrize("is_built_in", [True, False])
@pytest.mark.parametrize("kind", [C51Trainer, QRDQNTrainer, IQNTrainer])
def test_a_bimodal_return(logging, kind, is_built_in):
    """It lies 1 below half the mean with probability 0.7, and 2 above it otherwise."""
    settings = {} if kind is C51Trainer else {"huber_delta": 0.02}
    trainer, state = train(logging, kind if is_built_in else with_its_own_loss(kind), reward="bimodal", **settings)
    with trainer.evaluating():
        found, outputs = trainer.network.values(state).numpy(), trainer.network.outputs(state)
    returns, chances = (each.numpy() for each in trainer.network.head.distribution(outputs))
    offsets = returns - MEANS[:, :, None] / 2
    assert_near((chances * (np.abs(offsets + 1) < 0.75)).sum(2), 0.7, 0.07)
    assert_near((chances * (np.abs(offsets - 2) < 0.75)).sum(2), 0.3, 0.07)
    assert_near(found, (returns * chances).sum(2), 1e-3)
    assert_near(found, MEANS / 2 - 0.1, 0.17)  # the returns' own spread is 1.4
