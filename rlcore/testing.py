"""`check_trainer`: the rules that every trainer must keep, for users to run on their own."""

import math
import warnings
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from rlcore.batch import Batch, Extras, Layout, State
from rlcore.code import plugins
from rlcore.errors import ConfigError, suggestion
from rlcore.functional import best_action
from rlcore.networks.bodies import network_class
from rlcore.networks.heads import ValueScale
from rlcore.networks.q_function import QFunction
from rlcore.networks.q_network import Blueprint
from rlcore.networks.regularizer import LogSample
from rlcore.run.config.config import network_section
from rlcore.training.task import Task
from rlcore.training.trainer import Trainer

__all__ = ["RULES", "check_trainer"]

_ROWS, _FEATURES, _ACTIONS, _STEPS = 12, 2, 4, 500
_DRAWS = 100
_SKEWED_ROWS, _SKEWED_STEPS, _SKEWED_SHARES = 256, 200, (0.96, 0.02, 0.02)
_LARGEST_VALUE = 50  # where rewards are about 1 in size, and the discount 0.5
_ANY = ""  # the extra column that gives the others their shape
_FORBIDDEN = _ACTIONS - 1  # in every state of the made-up batches


def check_trainer(
    cls: type[Trainer],
    config: Mapping[str, Any] | None = None,
    *,
    waive: Collection[str] = (),
    extras: Mapping[str, float] | None = None,
    network: Mapping[str, Any] | None = None,
) -> None:
    """Raise an AssertionError that names the first of `RULES` that `cls` breaks.

    It also warns if the network that ships gets no gradient from `compute_loss`.

    Args:
        cls: A subclass of `Trainer`.
        config: Values for the trainer's own fields.
        waive: The names of rules to skip.
        extras: The value in every row of the extra columns that the hooks read; 0 for one that is not given.
        network: The `network` section that it will be trained with; by default the ensemble, as in a run.

    Example:
        >>> rlcore.testing.check_trainer(rlcore.trainers.DQNTrainer, {"loss": "huber"})  # doctest: +SKIP
    """
    waived = {waive} if isinstance(waive, str) else set(waive)
    for name in waived - _RULES.keys():
        raise ConfigError(f"There is no rule {name!r} to waive.{suggestion(name, RULES)}")
    bench = _Bench(cls, config or {}, extras or {}, network or {})
    for name, rule in _RULES.items():
        if name not in waived:
            with torch.random.fork_rng(devices=[]):
                try:
                    rule(bench)
                except Exception as error:
                    found = error if isinstance(error, AssertionError) else repr(error)
                    raise AssertionError(
                        f"{cls.__name__} breaks the rule {name!r} ({rule.__doc__}): {found}"
                    ) from error


class _Bench:
    def __init__(
        self, cls: type[Trainer], config: Mapping[str, Any], extras: Mapping[str, float], network: Mapping[str, Any]
    ) -> None:
        self._cls, self._extras = cls, extras
        self._config: Any = plugins.config_class(cls).parse({"lr": 0.01, "tau": 0.1, **config}, "trainer")
        section = network_section(network, is_plain=dict(self._config)["plain"])
        actions = Layout(_ACTIONS) if cls.parametric else _ACTIONS
        self._blueprint = Blueprint(network_class(section.type), section, Layout(_FEATURES), actions)
        self.items = torch.eye(_ACTIONS) if cls.parametric else None
        self._has_warned = False

    def trainer(self, held_out: Batch | None = None, rows: float = 10_000, steps: int = _STEPS) -> Trainer:
        """For logs of so many `rows`, which are like those `held_out`."""
        held_out = self.batch(100) if held_out is None else held_out
        sample = LogSample(held_out.state.features, held_out.reward, [held_out], True, rows, _FORBIDDEN, (), True)
        return self._cls(self._config, Task(self._blueprint, sample, ValueScale(low=-4, high=4), steps))

    def warmed_up(self) -> Trainer:
        """A trainer whose networks differ from each other, and from state to state."""
        trainer = self.trainer()
        for seed in range(10):
            trainer.step(self.batch(seed))
        if not self._has_warned and (warning := trainer.full_objective.watch.untrained_policy()):
            self._has_warned = True
            warnings.warn(warning, stacklevel=4)
        return trainer

    def batch(self, seed: int) -> Batch:
        random = torch.Generator().manual_seed(seed)
        states, actions = (
            torch.randn(2, _ROWS, _FEATURES, generator=random),
            torch.randint(_FORBIDDEN, (2, _ROWS), generator=random),
        )
        reward, discount = torch.randn(_ROWS, generator=random), torch.full((_ROWS,), 0.9)
        return self.batch_of(states[0], actions[0], reward, discount, states[1], actions[1])

    def skewed_batch(self, seed: int) -> Batch:
        """Noisy logs that nearly always take the first action."""
        random = torch.Generator().manual_seed(seed)
        states = torch.randn(2, _SKEWED_ROWS, _FEATURES, generator=random)
        actions = torch.multinomial(torch.tensor([_SKEWED_SHARES] * 2), _SKEWED_ROWS, True, generator=random)
        reward = states[0, :, 0] * (actions[0] - 1) / 2 + torch.randn(_SKEWED_ROWS, generator=random)
        batch = self.batch_of(states[0], actions[0], reward, torch.full_like(reward, 0.5), states[1], actions[1])
        return replace(batch, propensity=torch.tensor(_SKEWED_SHARES)[actions[0]])

    def batch_of(
        self,
        state: Tensor,
        action: Tensor,
        reward: Tensor,
        discount: Tensor,
        next_state: Tensor,
        next_action: Tensor,
        following_reward: float = 0.0,
    ) -> Batch:
        allowed = (torch.arange(_ACTIONS) != _FORBIDDEN).expand(len(action), -1)
        batch = Batch(
            state=State(state, self.items),
            action=action,
            reward=reward,
            discount=discount,
            next_state=State(next_state, self.items),
            next_action=next_action,
            allowed=allowed,
            next_allowed=allowed,
            index=torch.arange(len(action)),
            propensity=torch.full_like(reward, 1 / _FORBIDDEN),
            extras=_AnyExtra(
                {name: torch.full_like(reward, value) for name, value in {_ANY: 0.0, **self._extras}.items()}
            ),
            returns_at=lambda index: (reward + discount * following_reward)[index],
        )
        return self._with_following(batch, following_reward)

    def _with_following(self, batch: Batch, reward: float) -> Batch:
        """The next transition, where there is one, takes `next_action` and ends the episode with this `reward`."""
        if not (lookahead := self._config.lookahead):
            return batch
        ends = {"reward": torch.full_like(batch.reward, reward), "discount": torch.zeros_like(batch.discount)}
        last = replace(batch, state=batch.next_state, action=batch.next_action, **ends)  # type: ignore[arg-type]
        has_following = (batch.discount > 0)[:, None] & (torch.arange(lookahead) == 0)
        return replace(batch, following=(last,) * lookahead, has_following=has_following)


class _AnyExtra(Extras):
    """A column that was not given holds zeros, which add no cost and no bonus."""

    def __missing__(self, column: str) -> Tensor:
        return torch.zeros_like(self[_ANY])


def _losses(trainer: Trainer, batch: Batch, seed: int = 0) -> Tensor:
    torch.default_generator.manual_seed(seed)
    with torch.no_grad():
        target = trainer.compute_target(batch)
    return trainer.compute_loss(batch, target)


def _weights(trainer: Trainer) -> Tensor:
    return torch.cat([parameter.detach().flatten() for parameter in trainer.modules.parameters()])


def _require(holds: Any, otherwise: str) -> None:
    if not holds:
        raise AssertionError(otherwise)


def _same(a: Tensor, b: Tensor) -> bool:
    return torch.allclose(a, b, rtol=1e-4, atol=1e-6)


def _one_loss_per_row(bench: _Bench) -> None:
    """compute_loss returns one loss for each row"""
    losses = _losses(bench.trainer(), bench.batch(0))
    _require(losses.shape == (_ROWS,), f"for {_ROWS} rows its shape was {list(losses.shape)}, not [{_ROWS}]")
    _require(losses.isfinite().all(), "a loss was not finite. If it divides by an extra, give that in extras=")


def _rows_are_independent(bench: _Bench) -> None:
    """a row's loss does not depend on the other rows"""
    trainer, batch, other = bench.warmed_up(), bench.batch(0), bench.batch(1)
    other = replace(other, discount=other.discount / 2)
    kept = torch.arange(_ROWS) % 2 == 0

    def mixed(ours: Any, theirs: Any) -> Any:
        if isinstance(ours, State):
            return replace(ours, features=mixed(ours.features, theirs.features))
        return torch.where(kept.view(-1, *[1] * (ours.dim() - 1)), ours, theirs)

    names = ("state", "action", "reward", "discount", "next_state", "next_action")
    changed = replace(batch, **{name: mixed(getattr(batch, name), getattr(other, name)) for name in names})
    same = _same(_losses(trainer, batch)[kept], _losses(trainer, changed)[kept])
    _require(same, "changing other rows changed it. Look for [B, 1] broadcast against [B], or a mean over the batch")


def _terminal_ignores_next_state(bench: _Bench) -> None:
    """a terminal row ignores its next state"""
    trainer, other = bench.warmed_up(), bench.batch(1)
    batch = bench.batch(0)
    batch = replace(batch, discount=torch.zeros(_ROWS), has_following=torch.zeros_like(batch.has_following))
    changed = replace(batch, next_state=other.next_state, next_action=other.next_action, following=other.following)
    _require(
        _same(_losses(trainer, batch), _losses(trainer, changed)), "multiply the next state's value by batch.discount"
    )


def _filler_ignored(bench: _Bench) -> None:
    """what batch.following holds past an episode's end has no influence"""
    if not (batch := bench.batch(0)).following:
        return
    trainer, filler = bench.warmed_up(), replace(bench.batch(1), following=(), has_following=None)  # type: ignore[arg-type]
    lookahead = len(batch.following)
    for length in range(min(lookahead, 3)):
        has_following = (torch.arange(lookahead) < length).expand(_ROWS, -1)
        going_on = (replace(filler, discount=torch.full_like(batch.discount, 0.9)),) * length
        losses = [
            _losses(trainer, replace(batch, following=going_on + rest[length:], has_following=has_following))
            for rest in (batch.following, (filler,) * lookahead)
        ]
        _require(_same(*losses), "mask following[i] by has_following[:, i]. After a truncation the discount is not 0")


def _forbidden_next_actions_ignored(bench: _Bench) -> None:
    """forbidden next actions have no influence"""
    trainer, batch = bench.warmed_up(), bench.batch(0)
    before = _losses(trainer, batch)
    for change in (30.0, -60.0):
        for network in trainer.modules.modules():
            if isinstance(network, QFunction):
                _shift_forbidden_action(network, change)
        _require(_same(before, _losses(trainer, batch)), "use self.next_action(batch), or mask by batch.next_allowed")


def _shift_forbidden_action(network: QFunction, change: float) -> None:
    """In every answer that `network` gives from now on."""

    def for_all_actions(method: Callable[..., Tensor], state: State) -> Tensor:
        answer = method(state)
        is_forbidden = torch.arange(answer.shape[1]) == _FORBIDDEN
        return answer + change * is_forbidden.view(-1, *[1] * (answer.dim() - 2))

    def for_one_action(method: Callable[..., Tensor], state: State, action: Tensor, *more: Any, **named: Any) -> Tensor:
        answer = method(state, action, *more, **named)
        return answer + change * (action == _FORBIDDEN).view(-1, *[1] * (answer.dim() - 1))

    for name in ("values", "values_for_choosing", "outputs", "at", "quantiles"):
        shifted = for_one_action if name in ("at", "quantiles") else for_all_actions
        setattr(network, name, partial(shifted, getattr(network, name)))  # type: ignore[arg-type]


def _no_gradient_to_target(bench: _Bench) -> None:
    """no gradient reaches the target network"""
    trainer, batch = bench.warmed_up(), bench.batch(0)
    with torch.no_grad():
        target = trainer.compute_target(batch)
    _require(not getattr(target, "requires_grad", False), "the target carries a gradient")
    trainer.compute_loss(batch, target).sum().backward()
    _require(
        all(parameter.grad is None for parameter in trainer.target_network.parameters()),
        "its parameters have gradients",
    )


def _accumulation_equals_large_batch(bench: _Bench) -> None:
    """accumulation equals one large batch"""
    trainer, batch = bench.warmed_up(), bench.batch(0)
    thirds = [batch[start : start + _ROWS // 3] for start in range(0, _ROWS, _ROWS // 3)]
    with torch.no_grad():
        # A trainer that draws at random is the same only on average.
        draws = 1 if _same(_losses(trainer, batch, 0), _losses(trainer, batch, 1)) else _DRAWS
        whole = torch.stack([_losses(trainer, batch, seed) for seed in range(draws)])
        parts = torch.stack(
            [
                torch.cat([_losses(trainer, third, 3 * seed + at) for at, third in enumerate(thirds)])
                for seed in range(draws)
            ]
        )
    chance = 6 * ((whole.var(0, correction=0) + parts.var(0, correction=0)) / draws).sqrt()
    gaps = (whole.mean(0) - parts.mean(0)).abs()
    _require((gaps <= chance + 1e-3 * whole.abs().mean()).all(), "a row's loss depends on the batch's size")


def _survives_checkpoint(bench: _Bench) -> None:
    """the state survives a checkpoint"""
    unbroken, resumed = bench.warmed_up(), bench.trainer()
    resumed.load_state_dict(safetensors.torch.load(safetensors.torch.save(unbroken.state_dict())))
    for trainer in (unbroken, resumed):
        for seed in range(3):
            trainer.step(bench.batch(seed))
    same = torch.equal(_weights(unbroken), _weights(resumed))
    _require(same, "keep state in a module from build_extras, and count steps by self.steps_done")


def _solves_tiny_mdp(bench: _Bench) -> None:
    """it solves a tiny MDP with a known answer"""
    # In the first state action 1 pays nothing but leads to the second, where action 2 pays 2; all else ends at once.
    # The logs mostly take that best action, so a variant that stays near them has the same answer.
    states, in_second = torch.eye(_FEATURES), torch.tensor([0] * 6 + [1] * 14)
    action = torch.tensor([0, 1, 2] * 2 + [0, 1] + [2] * 12)
    reward = torch.tensor([[1.0, 0.0, -1.0], [0.0, 0.5, 2.0]])[in_second, action]
    discount = 0.8 * ((in_second == 0) & (action == 1))
    following = states[1].expand(len(action), -1)
    batch = bench.batch_of(states[in_second], action, reward, discount, following, torch.full_like(action, 2), 2.0)
    trainer = bench.trainer(batch, rows=math.inf)
    for _ in range(_STEPS):
        trainer.step(batch)
    with trainer.evaluating():
        best = best_action(trainer.policy_network.values_for_choosing(State(states, bench.items)), batch.allowed[:2])
        found = trainer.network.values(State(states, bench.items)).gather(1, best[:, None])[:, 0]
    right = best.tolist() == [1, 2] and torch.allclose(found, torch.tensor([1.6, 2.0]), atol=0.2)
    _require(
        right,
        f"expected actions [1, 2] worth [1.6, 2.0], but it learned {best.tolist()} worth "
        f"{[round(value, 2) for value in found.tolist()]}",
    )


def _stable_on_skewed_logs(bench: _Bench) -> None:
    """its values stay bounded on noisy logs that rarely explore"""
    held_out = bench.skewed_batch(_SKEWED_STEPS)
    trainer = bench.trainer(held_out, steps=_SKEWED_STEPS)
    for seed in range(_SKEWED_STEPS):
        trainer.step(bench.skewed_batch(seed))
    with trainer.evaluating():
        largest = trainer.network.values(held_out.state)[held_out.allowed].abs().max().item()
    _require(largest < _LARGEST_VALUE, f"a Q-value reached {largest:.3g} in size, where no return is likely to pass 5")


_RULES: dict[str, Callable[[_Bench], None]] = {
    rule.__name__.removeprefix("_"): rule
    for rule in (
        _one_loss_per_row,
        _rows_are_independent,
        _terminal_ignores_next_state,
        _filler_ignored,
        _forbidden_next_actions_ignored,
        _no_gradient_to_target,
        _accumulation_equals_large_batch,
        _survives_checkpoint,
        _solves_tiny_mdp,
        _stable_on_skewed_logs,
    )
}
RULES = tuple(_RULES)
