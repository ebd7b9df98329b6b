"""Retrace(lambda) (Munos et al., 2016): a multi-step target whose traces are cut where the policy leaves the logs.

    target_t = r_t + discount_t * (V(s_t+1) + c_t+1 * (target_t+1 - Q(s_t+1, a_t+1))),    c = lambda * min(1, pi / mu)

Without logged propensities mu counts as 1, which is tree backup (Precup, Sutton and Singh, 2000).
"""

import torch
from pydantic import Field
from torch import Tensor

from rlcore import Batch
from rlcore.functional import action_probabilities
from rlcore.trainers import DQNConfig, DQNTrainer


class RetraceConfig(DQNConfig):
    lookahead: int = 4
    trace_decay: float = Field(0.9, ge=0, le=1)  # the paper's lambda
    softness: float = Field(0.0, ge=0)  # pi's temperature, as a share of the returns' spread; 0 is greedy


class RetraceTrainer(DQNTrainer):
    config: RetraceConfig

    def compute_target(self, batch: Batch) -> Tensor:
        steps, target = [batch, *batch.following], torch.zeros_like(batch.reward)
        for at, step in reversed(list(enumerate(steps))):
            preferences = self.network.values_for_choosing(step.next_state)
            choosable = self.choosable(step.next_state, step.next_allowed)
            pi = action_probabilities(preferences, choosable, self.config.softness * self.scale.spread)
            q, action = self.target_network.values(step.next_state), step.next_action[:, None]
            value = (pi * q).sum(1)
            if at < len(batch.following):
                mu = steps[at + 1].propensity
                trace = (pi.gather(1, action)[:, 0] / (1 if mu is None else mu)).clamp(max=1) * batch.has_following[
                    :, at
                ]
                value += self.config.trace_decay * trace * (target - q.gather(1, action)[:, 0])
            target = step.reward + step.discount * value
        return target

    def mean_of_target(self, target: Tensor) -> Tensor:
        return target
