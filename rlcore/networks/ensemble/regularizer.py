"""What the ensemble adds to the objective.

The hooks see only the mix q = sum_j w_j m_j. On its loss alone the members would make up for each other, and the least
penalised one would fit whatever noise the others leave. So their weighted variance joins the objective:

    loss(q) + h/2 * sum_j w_j (m_j - q)^2 + sum_j w_j penalty_j

If h is the loss's curvature, the first two terms are the members' own mean loss, to second order (Krogh and Vedelsby,
1995). The shares w are positive in every step, so both added terms are too, and training descends one objective that is
bounded below. Both follow the size of the loss's gradient, so they shrink a fit only while a loss is fitting it.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce

import numpy as np
import torch
from torch import Tensor

from rlcore.batch import Batch
from rlcore.functional import best_action
from rlcore.networks.ensemble.config import most_penalised, prior_shares
from rlcore.networks.ensemble.held_out import Expansion, expand_objective
from rlcore.networks.ensemble.network import MixedNetwork, Mixing
from rlcore.networks.ensemble.shrinkage import lasso_strength
from rlcore.networks.ensemble.stacking import stack
from rlcore.networks.regularizer import Regularizer, TrainingContext

_REFITS, _LEAST_STEPS_BETWEEN_REFITS = 12, 10
_BATCHES_IN_A_QUICK_REFIT = 4
_STEPS_BETWEEN_PENALTY_POINTS = 10  # its value costs as much as its gradient
_LEAST_SHARE = 1e-4
# In units of the returns' spread. Smaller errors all count alike, and a loss with no curvature counts as the largest.
_LEAST_ERROR, _LARGEST_ERROR = 0.03, 4.0
_SECANT_STEP = 0.2  # of a typical error. A longer one takes C51's mean past the edge of its atoms.
_MEAN_WEIGHT = 2.0  # beside a distribution's own loss
# Inverse variances would take 2. The MLP predicts the errors' mean size, which for rare events is itself a variance.
_WEIGHT_POWER = 1.5
# On fewer, the maximum over actions feeds fitted noise back into the targets, as benchmarks/census.py shows.
_FEW_BOOTSTRAPPED_ROWS = 8000
_ONE_ACTION_SHARE = 0.9  # of the states that allow it
_CAUTIOUS_SHARE = 0.1  # of the choices
_LEAST_EVIDENCE = 1.0  # standard errors


class EnsembleRegularizer(Regularizer):
    """The members' variance, the penalties on their weights, and the refit of their shares."""

    def __init__(self, network: MixedNetwork, context: TrainingContext) -> None:
        self._network, self._context = network, context
        device = network.start.device
        # These start at a squared error's, and are then measured on held-out rows.
        self._curvature = torch.full((), 2.0, device=device)
        self._noise = torch.ones((), device=device)  # the root mean square of gradient / curvature
        self._error = torch.full((), 0.5, device=device)  # its mean absolute value
        is_value = torch.arange(len(network.shares), device=device) >= network.counts[0]
        self._is_same_kind = is_value[:, None] == is_value

    def state(self) -> dict[str, Tensor]:
        return self._named({"curvature": self._curvature, "noise": self._noise, "error": self._error})

    def _named(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        return {f"ensembling.{self._context.name}.{name}": tensor for name, tensor in tensors.items()}

    @contextmanager
    def around_loss(self) -> Iterator[None]:
        network, used = self._network, {}

        def note(mixing: Mixing) -> Tensor:
            used[id(mixing.members)] = mixing.members
            return mixing.mixed

        self._make_shares_positive()  # a run may go on from one that had ended
        network.mixing_hook = note
        try:
            yield
        finally:
            network.mixing_hook = None
        self._penalise_variance(list(used.values()))

    def _make_shares_positive(self) -> None:
        for shares in (self._network.advantage_shares, self._network.value_shares):
            shares.clamp_(min=_LEAST_SHARE)
            shares /= shares.sum()

    def _penalise_variance(self, used: list[Tensor]) -> None:
        """In the coming backward pass, for these outputs of the members.

        At each output, h is taken as the size of the loss's gradient there over that of a typical error. So it follows
        the hooks' own weights, and is 0 wherever their loss ignores or masks an output.
        """
        shares = self._network.shares
        to_mix, variances = self._is_same_kind * shares, []
        unit = self._error * shares.sum()

        def watch(members: Tensor) -> None:
            deviations = members.detach() - to_mix @ members.detach()

            def add_gradient(gradient: Tensor) -> Tensor:
                curvature = gradient.sum(0).abs_() / unit
                pull = deviations * torch.outer(shares, curvature)
                variances.append(torch.vdot(pull.flatten(), deviations.flatten()) / 2)
                self._context.log("member_variance", reduce(torch.add, variances))
                return pull.add_(gradient)

            members.register_hook(add_gradient)

        for members in used:
            watch(members)

    @torch.no_grad()
    def add_gradients(self, steps_done: int) -> None:
        """As in the square-root lasso (Belloni et al., 2011), penalties scale with the noise, and vanish without it."""
        network, sample = self._network, self._context.sample
        strength = lasso_strength(sample.training_rows, steps_done / self._context.steps)
        if sample.bootstraps:
            strength *= max(1, _FEW_BOOTSTRAPPED_ROWS / sample.training_rows) ** 0.5
        penalties = network.penalties(self._curvature * self._noise * (strength / 2), strength)
        for penalty in penalties:
            penalty.add_gradient()
        network.divide_gradients_by_shares()
        if penalties and steps_done % _STEPS_BETWEEN_PENALTY_POINTS == 0:
            self._context.log("weight_penalty", torch.stack([penalty.value() for penalty in penalties]).sum())

    def after_step(self, steps_done: int) -> None:
        network, context = self._network, self._context
        may_be_last = steps_done % context.steps == 0
        every = max(context.steps // _REFITS, _LEAST_STEPS_BETWEEN_REFITS)
        if not may_be_last and (steps_done % every or steps_done > context.steps):
            return
        self._refit(context.sample.batches[: None if may_be_last else _BATCHES_IN_A_QUICK_REFIT])
        # Shares past 0 and 1 undo the penalties' shrinkage, but magnify errors. No step or target may ever see them.
        if not may_be_last or context.sample.bootstraps:
            self._make_shares_positive()
        for tensor in (*network.buffers(recurse=False), *self.state().values()):
            context.broadcast(tensor)

    def _refit(self, batches: Sequence[Batch]) -> Expansion:
        found = expand_objective(self._network, self._context, batches, step=_SECANT_STEP * self._error.item())
        if not found.is_informative:
            return found
        curvature = max(found.curvature, found.gradient_size / _LARGEST_ERROR)
        self._curvature.fill_(curvature)
        self._noise.fill_(found.gradient_noise / curvature)
        self._error.fill_(max(found.gradient_size / curvature, _LEAST_ERROR))
        if self._context.sample.is_held_out:
            self._restack(found, temperature=found.gradient_noise**2 / curvature)
        return found

    def _restack(self, found: Expansion, temperature: float) -> None:
        network, config = self._network, self._network.config
        kinds = [members for members in (config.advantages, config.value_members) if members]
        priors = [prior_shares(members).double().numpy() for members in kinds]
        gradient, hessian = found.by_shares()
        stacked = stack(
            found.shares, gradient / temperature, hessian / temperature, priors, list(map(most_penalised, kinds))
        )
        advantages, values = torch.tensor(stacked, dtype=torch.float32).split(network.counts[:2])
        network.advantage_shares.copy_(advantages)
        network.value_shares.copy_(values)
        network.evidence.fill_(found.evidence_for_personalising(stacked))


class MainEnsembleRegularizer(EnsembleRegularizer):
    """For `Trainer.network`, which also learns the logging policy and the noise."""

    def __init__(self, network: MixedNetwork, context: TrainingContext) -> None:
        super().__init__(network, context)
        self._mean_weight = torch.ones_like(self._noise)

    def state(self) -> dict[str, Tensor]:
        return super().state() | self._named({"mean_weight": self._mean_weight})

    def row_weights(self, batch: Batch, target_mean: Tensor | None) -> Tensor | None:
        """A distribution's loss already counts a wide one for less, so there only `mean_error` is weighted by noise."""
        if target_mean is None:
            return None
        return self._propensity_weights(batch) if self._network.head.size > 1 else self._weights_of_mean(batch)

    def _weights_of_mean(self, batch: Batch) -> Tensor:
        by_noise, by_propensity = self._noise_weights(batch), self._propensity_weights(batch)
        return by_noise if by_propensity is None else by_noise * by_propensity

    def _propensity_weights(self, batch: Batch) -> Tensor | None:
        """Stabilised weights (Robins et al., 2000), under which the action depends on the features alone."""
        network = self._network
        if batch.propensity is None or not network.config.max_weight:
            return None
        by_features = network.log_ratios(batch.state)[0].detach().masked_fill(~batch.allowed, -torch.inf).softmax(1)
        weights = by_features.gather(1, batch.action[:, None])[:, 0] / batch.propensity
        return weights.clamp(max=network.config.max_weight)

    def _noise_weights(self, batch: Batch) -> Tensor:
        """Noisy rows count for less. A weight depends on the state alone, so it biases no action's mean."""
        return self._precision(self._network.log_noise(batch.state).detach()) / self._mean_weight

    def _precision(self, log_noise: Tensor) -> Tensor:
        return (-_WEIGHT_POWER * self._network.relative_log_noise(log_noise)).exp()

    def penalty(self, batch: Batch, target_mean: Tensor | None) -> Tensor | None:
        network, terms = self._network, {}
        if network.config.pessimism or network.config.max_weight or network.config.propensity_term:
            terms["behaviour_loss"] = self._behaviour_loss(batch)
        if target_mean is not None:
            errors = network.mix_at(batch.state, batch.action) - network.centring.standardised(target_mean)
            terms["noise_loss"] = self._noise_loss(batch, errors.detach())
            # A distribution's loss hardly sees its mean where rewards are rare or skewed, yet the mean decides.
            if network.head.size > 1:
                weights = batch.weight * self._weights_of_mean(batch)
                terms["mean_error"] = _MEAN_WEIGHT * (weights * errors.square()).mean()
        for name, term in terms.items():
            self._context.log(name, term)
        return reduce(torch.add, terms.values()) if terms else None

    def _noise_loss(self, batch: Batch, errors: Tensor) -> Tensor:
        """The negative log-likelihood of the errors' sizes, were they exponential."""
        size = errors.abs() + _LEAST_ERROR
        log_noise = self._network.log_noise(batch.state).clamp(min=-8)
        return (batch.weight * (size * (-log_noise).exp() + log_noise)).mean()

    def _behaviour_loss(self, batch: Batch) -> Tensor:
        """A Poisson likelihood, whose optimum needs no softmax to say how likely one action is to be logged."""
        log_ratios = torch.stack(self._network.log_ratios(batch.state)).clamp(-10, 10)
        uniform = batch.allowed / batch.allowed.sum(1, keepdim=True)
        logged = log_ratios.gather(2, batch.action[None, :, None].expand(2, -1, 1))
        weight = batch.weight[:, None]
        return ((weight * uniform * log_ratios.exp()).sum() - (weight * logged).sum()) / len(batch)

    def _refit(self, batches: Sequence[Batch]) -> Expansion:
        network, sample, found = self._network, self._context.sample, super()._refit(batches)
        network.standard_error.copy_(self._noise * (sample.mean_actions / sample.training_rows) ** 0.5)
        weight = found.weight / found.weight.sum()
        network.usual_log_noise.copy_(weight @ found.log_noise)
        self._mean_weight.copy_(weight @ self._precision(found.log_noise))
        return found

    def curves(self) -> dict[str, float]:
        network = self._network
        found = {"noise": self._noise.item(), "evidence": network.evidence.item()}
        found |= {f"advantage_{at}": share for at, share in enumerate(network.advantage_shares.tolist())}
        found |= {f"value_{at}": share for at, share in enumerate(network.value_shares.tolist())}
        return {f"ensemble/{name}": value for name, value in found.items()}

    def warnings(self, chosen: Mapping[str, float], allowed: Mapping[str, float]) -> list[str]:
        return [*self._simple_rule(chosen, allowed), *self._follows_the_logs()]

    def _simple_rule(self, chosen: Mapping[str, float], allowed: Mapping[str, float]) -> Iterator[str]:
        if len(chosen) < 2:
            return
        favourite = max(chosen, key=chosen.__getitem__)
        share = chosen[favourite] / allowed[favourite]
        takes = f"takes {favourite!r} in {share:.0%} of the states that allow it"
        if share >= _ONE_ACTION_SHARE and chosen[favourite] > 0.5:
            yield f"The logs give little support for personalising, so the policy falls back on one action: it {takes}."
        elif self._context.sample.is_held_out and self._network.evidence < _LEAST_EVIDENCE:
            yield (
                "The validation split shows no clear gain from personalising, so the policy leans toward the best "
                f"single action and may be no better than it. It {takes}."
            )

    def _follows_the_logs(self) -> Iterator[str]:
        network, batch = self._network, self._context.sample.batches[0]
        hopeful = best_action(network.values(batch.state), batch.allowed)
        cautious = best_action(network.values_for_choosing(batch.state), batch.allowed)
        changed = np.average((hopeful != cautious).cpu(), weights=batch.weight.cpu())
        if changed > _CAUTIOUS_SHARE:
            yield (
                f"The logs explore too little to support {changed:.0%} of the choices that looked best, so there the "
                "policy falls back toward what the logging policy mostly did. More exploration would let it do more."
            )
