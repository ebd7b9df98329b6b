"""The ensemble as a function.

    Q(s, a) = sum_i u_i V_i(s) + sum_j w_j A_j(s, a)

Values and advantages have members of their own, because most of what predicts a reward has no bearing on the choice.
Further MLPs predict the logging policy, the noise, and for a head of several outputs their shape around the value.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rlcore.batch import Layout, State
from rlcore.networks.bodies import Network
from rlcore.networks.ensemble.batched_mlp import BatchedMLP
from rlcore.networks.ensemble.centring import centring_for
from rlcore.networks.ensemble.config import EnsembleConfig, Member, prior_shares
from rlcore.networks.ensemble.pessimism import limit_of_support, standard_errors_off
from rlcore.networks.ensemble.readouts import ActionMembers, CandidateMembers, members_for
from rlcore.networks.ensemble.shrinkage import Penalty, Ridge, scale_gradient
from rlcore.networks.q_function import check_action
from rlcore.networks.q_network import QNetwork
from rlcore.networks.regularizer import LogSample
from rlcore.networks.reuse import reused

_SHAPE, _BEHAVIOUR, _NOISE = Member(penalty=0.2), Member(penalty=0.5, sharp=True), Member(penalty=0.2)
NOISE_RANGE = 1.0  # how far a state's log noise may count as lying from the usual


class Ensemble(Network):
    """Every MLP's activations, side by side."""

    config: EnsembleConfig

    def __init__(self, config: EnsembleConfig, layout: Layout, shapes: bool = False) -> None:
        super().__init__(config, layout)
        self.kinds = [config.advantages, config.value_members, [_SHAPE] * shapes, [_BEHAVIOUR], [_NOISE]]
        members = [member for kind in self.kinds for member in kind]
        flags = {name: [getattr(member, name) for member in members] for name in ("sharp", "dense", "linear")}
        self.towers = BatchedMLP(layout, hidden=config.hidden, embedding=config.embedding, **flags)  # a saved name

    def forward(self, features: Tensor) -> Tensor:
        return self.towers(features).flatten(0, 1).T


class Activations(NamedTuple):
    """Each is [MLPs, H, B]."""

    advantages: Tensor
    values: Tensor
    shape: Tensor
    behaviour: Tensor
    noise: Tensor


class Mixing(NamedTuple):
    """One use of the mix: for an action in each row, or for all of them."""

    state: State
    action: Tensor | None
    members: Tensor  # [advantages + values, B], or [advantages + values, A * B]
    mixed: Tensor  # [B], or [A * B]


class MixedNetwork(QNetwork):
    """The ensemble's layers. Members, the mix and its shares are in units of the returns' spread."""

    body: Ensemble
    strengths: Tensor
    advantage_shares: Tensor
    value_shares: Tensor
    start: Tensor
    usual_log_noise: Tensor
    standard_error: Tensor
    evidence: Tensor

    def _build_layers(self) -> None:
        assert isinstance(self.blueprint.config, EnsembleConfig)
        self.config = config = self.blueprint.config
        actions, width, size = self.blueprint.actions, config.hidden[-1], self.head.size
        self.body = Ensemble(config, self.blueprint.layout, shapes=size > 1)
        self.centring = centring_for(self.head, self.scale)
        self.counts = [len(kind) for kind in self.body.kinds]
        pooled = [member.pooled for member in config.advantages]
        self.advantage = members_for(actions, len(pooled), width, 1, centred=config.dueling, pooled=pooled)
        self.value = ActionMembers(len(config.values), width, 1, 1, centred=False) if config.dueling else None
        self.shape = members_for(actions, 1, width, size, centred=False) if size > 1 else None
        self.behaviour = members_for(actions, 1, width, 1, centred=False)
        self.noise = ActionMembers(1, width, 1, 1, centred=False)
        self.propensity_weight = nn.Parameter(torch.zeros(len(pooled), 1, 1)) if config.propensity_term else None

        strengths = torch.tensor([member.penalty for kind in self.body.kinds for member in kind])
        self.register_buffer("strengths", strengths[:, None, None], persistent=False)
        self.register_buffer("advantage_shares", prior_shares(config.advantages))
        self.register_buffer("value_shares", prior_shares(config.value_members))
        self.register_buffer("start", torch.zeros(size))  # what the shape's MLP adds to
        self.register_buffer("usual_log_noise", torch.zeros(()))
        self.register_buffer("standard_error", torch.zeros(()))  # of one action's mean, had all been logged alike
        self.register_buffer("evidence", torch.zeros(()))  # for personalising, in standard errors
        # Like a forward hook, it is shown each mix that carries a gradient, and returns the one to use.
        self.mixing_hook: Callable[[Mixing], Tensor] | None = None

    # What hooks and policies call.

    def values(self, state: State) -> Tensor:
        hidden = self._activations(state)
        mixed = self._mix(hidden, state)
        if self.centring.is_exact:
            return self._values_around(mixed, hidden, state)
        return self.head.value(self._raw(mixed, self._shapes(hidden, state)), self.scale)

    def at(self, state: State, action: Tensor) -> Tensor:
        check_action(state, action)
        shape = self.shape.at(self._activations(state).shape, state, action)[0].T if self.shape else None
        return self.head.output(self._raw(self.mix_at(state, action), shape), self.scale).squeeze(1)

    def outputs(self, state: State) -> Tensor:
        hidden = self._activations(state)
        return self.head.output(self._raw(self._mix(hidden, state), self._shapes(hidden, state)), self.scale)

    def values_for_choosing(self, state: State) -> Tensor:
        hidden = self._activations(state)
        mixed = self._mix(hidden, state)
        cautious = mixed - self._pessimism(hidden, state) if self.config.pessimism else mixed
        return self._values_around(cautious, hidden, state)

    def init_from_data(self, sample: LogSample) -> None:
        self.body.towers.place_bins(sample.features)
        self.body.towers.ignore(sample.id_columns)
        if isinstance(self.advantage, ActionMembers):
            self.advantage.describe_actions(sample.action_features)
        self.start.copy_(self.centring.start(sample.returns))

    # What its regularizer calls.

    @property
    def shares(self) -> Tensor:
        """[advantages + values]"""
        return torch.cat([self.advantage_shares, self.value_shares])

    def mix_at(self, state: State, action: Tensor) -> Tensor:
        """[B]"""
        return self._mixed(state, action, self._members_at(state, action))

    def average_advantages(self, state: State, action: Tensor | None) -> Tensor:
        """Each advantage member's mean for the same action over these states, laid out as `Mixing.members`."""
        hidden = self._activations(state).advantages
        average = hidden.mean(2, keepdim=True).expand_as(hidden)  # the last layer is linear
        if action is None:
            return self.advantage.each(average, state).flatten(1)
        return self.advantage.at(average, state, action).squeeze(1)

    @reused
    def log_noise(self, state: State) -> Tensor:
        """[B]"""
        return self.noise.each(self._activations(state).noise, state).view(-1)

    def relative_log_noise(self, log_noise: Tensor) -> Tensor:
        return (log_noise - self.usual_log_noise).clamp(-NOISE_RANGE, NOISE_RANGE)

    @reused
    def log_ratios(self, state: State) -> tuple[Tensor, Tensor]:
        """How much likelier than a uniform choice each action is to be logged: in this state, and in any. [B, A]"""
        return self._log_ratios(self._activations(state).behaviour, state)

    def penalties(self, for_members: Tensor, for_helpers: float) -> list[Penalty]:
        """Each MLP's penalty is at its own strength times one of these. A member's is also times its share.

        An MLP that no loss has reached in this step has none, or it would be erased while a hook leaves it alone.
        """
        units = for_members * self._share_by_mlp()
        units[-2:] = for_helpers  # the MLPs for the logging policy and the noise
        strengths = self.strengths * units * self.body.towers.have_gradients()
        found = self.body.towers.penalties(strengths)
        for layer, own in zip(self._readouts, strengths.split(self.counts), strict=True):
            found += layer.penalties(own) if layer else []
        found += [] if self.propensity_weight is None else [Ridge(self.propensity_weight, strengths[: self.counts[0]])]
        return [penalty for penalty in found if penalty.weight.requires_grad]

    def divide_gradients_by_shares(self) -> None:
        """A preconditioner: a member with a small share learns as fast as any, and is ready when its share grows."""
        factors = self._share_by_mlp().reciprocal()
        self.body.towers.scale_gradients(factors)
        if self.propensity_weight is not None:
            scale_gradient(self.propensity_weight, factors[: self.counts[0]])
        for layer, own in zip((self.advantage, self.value), factors.split(self.counts), strict=False):
            if layer:
                layer.scale_gradients(own)

    def last_layers(self, hidden: Tensor, state: State) -> tuple[Tensor, Tensor, Tensor]:
        """From any activations [MLPs, H, B]: the mix and the log ratios [B, A], and the log noise [B, 1]."""
        own = Activations(*hidden.split(self.counts))
        log_noise = self.noise.each(own.noise, state).view(-1, 1)
        return self._mix(own, state), self._log_ratios(own.behaviour, state)[0], log_noise

    def _share_by_mlp(self) -> Tensor:
        """[MLPs, 1, 1], with 1 for each MLP that is no member."""
        return F.pad(self.shares, (0, sum(self.counts[2:])), value=1.0).view(-1, 1, 1)

    @property
    def _readouts(self) -> list[ActionMembers | CandidateMembers | None]:
        return [self.advantage, self.value, self.shape, self.behaviour, self.noise]

    def _activations(self, state: State) -> Activations:
        return Activations(*self._mlp_outputs(state))

    @reused
    def _mlp_outputs(self, state: State) -> tuple[Tensor, ...]:
        return self._in_precision(self.body.towers, state.features).split(self.counts)

    @reused
    def _members_at(self, state: State, action: Tensor) -> Tensor:
        """[advantages + values, B]"""
        hidden = self._activations(state)
        advantages = self.advantage.at(hidden.advantages, state, action)
        if self.propensity_weight is not None:
            favour = torch.sub(*self.log_ratios(state)).gather(1, action[:, None])
            advantages = advantages.addcmul(self.propensity_weight, favour.T)
        return self._with_values(advantages, hidden, state).squeeze(1)

    @reused
    def _members(self, state: State) -> Tensor:
        """[advantages + values, A * B]"""
        hidden = self._activations(state)
        advantages = self.advantage.each(hidden.advantages, state)
        if self.propensity_weight is not None:
            advantages = advantages.addcmul(self.propensity_weight, torch.sub(*self.log_ratios(state)).T)
        return self._with_values(advantages, hidden, state).flatten(1)

    def _with_values(self, advantages: Tensor, hidden: Activations, state: State) -> Tensor:
        if not self.value:
            return advantages
        values = self.value.each(hidden.values, state)
        return torch.cat([advantages, values.expand(-1, advantages.shape[1], -1)])

    def _mixed(self, state: State, action: Tensor | None, members: Tensor) -> Tensor:
        mixed = self.shares @ members
        if self.mixing_hook and mixed.requires_grad and len(state):
            return self.mixing_hook(Mixing(state, action, members, mixed))
        return mixed

    def _mix(self, hidden: Activations, state: State) -> Tensor:
        """[B, A]"""
        if self.mixing_hook and torch.is_grad_enabled() and len(state):
            return self._mixed(state, None, self._members(state)).view(-1, len(state)).T.contiguous()
        # The same sum, with the shares folded into the last layers, so that no member's outputs are built.
        mixed = self.advantage.every(hidden.advantages, state, self.advantage_shares)[..., 0]
        if self.propensity_weight is not None:
            favour = torch.sub(*self._log_ratios(hidden.behaviour, state))
            mixed = mixed.addcmul(self.advantage_shares @ self.propensity_weight[:, 0], favour)
        return mixed + self.value.every(hidden.values, state, self.value_shares)[..., 0] if self.value else mixed

    def _log_ratios(self, hidden: Tensor, state: State) -> tuple[Tensor, Tensor]:
        here = self.behaviour.every(hidden, state)[..., 0]
        nothing = torch.zeros_like(hidden[..., :1] if state.candidates is None else hidden)
        return here, self.behaviour.every(nothing, state)[..., 0].expand_as(here)

    def _shapes(self, hidden: Activations, state: State) -> Tensor | None:
        """[B, A, size]"""
        return self.shape.every(hidden.shape, state) if self.shape else None

    def _pessimism(self, hidden: Activations, state: State) -> Tensor:
        """[B, A]"""
        here, anywhere = self._log_ratios(hidden.behaviour, state)
        errors = standard_errors_off(here, limit_of_support(anywhere, self.config.max_weight))
        noise = self.relative_log_noise(self.noise.each(hidden.noise, state).view(-1, 1)).exp()
        return errors * (self.config.pessimism * self.standard_error * noise)

    def _raw(self, mixed: Tensor, shape: Tensor | None) -> Tensor:
        """[..., size]. The shape cannot move the mean, which is the members' alone."""
        return mixed[..., None] if shape is None else self.centring.centred(self.start + shape, mixed)

    def _values_around(self, mixed: Tensor, hidden: Activations, state: State) -> Tensor:
        if self.centring.value_is_mean:
            return self.centring.value(mixed)
        return self.head.value(self._raw(mixed, self._shapes(hidden, state)), self.scale)
