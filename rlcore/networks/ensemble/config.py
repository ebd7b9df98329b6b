"""The `network` section for the default ensemble."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from rlcore.networks.bodies import NetworkConfig
from rlcore.settings import Settings


class Member(Settings):
    """One small network of an ensemble."""

    penalty: float = Field(ge=0, le=1000, description="The strength of its lasso, beside the noise in the logs.")
    sharp: bool = Field(
        False, description="Whether it also sees each number in a piecewise-linear encoding, for thresholds."
    )
    linear: bool = Field(False, description="Whether its layers have no activation function.")
    dense: bool = Field(False, description="Whether it shrinks all inputs alike, as ridge does, in place of selecting.")
    pooled: bool = Field(False, description="Whether actions share its weights, by their parts or their order.")
    prior: float = Field(1.0, gt=0, description="Its weight in the mix, before held-out rows have had their say.")


# From lightly penalised ones to one that gives everybody the same action.
_ADVANTAGES = [
    Member(penalty=0.1, prior=4),
    Member(penalty=0.28, prior=24),
    Member(penalty=0.1, sharp=True, prior=8),
    Member(penalty=0.28, sharp=True, prior=24),
    Member(penalty=5, prior=24),
]
_VALUES = [Member(penalty=0.1, prior=15), Member(penalty=0.25, sharp=True, prior=60)]
# Among many inputs, chance lets more pass a lasso, and the signal may be spread over them all.
_ADVANTAGES_OF_MANY_INPUTS = [
    Member(penalty=0.55, prior=12),
    Member(penalty=0.12, dense=True, prior=3),
    Member(penalty=0.3, dense=True, linear=True, prior=8),
]
_VALUES_OF_MANY_INPUTS = [Member(penalty=0.5, dense=True, linear=True, prior=20)]
_POOLED_PENALTIES = (0.2, 0.4)  # the members between them get a pooled twin


def members_for_logs(has_many_inputs: bool, has_related_actions: bool) -> dict[str, list[Member]]:
    """The defaults of `advantages` and `values`."""
    advantages = _ADVANTAGES + _ADVANTAGES_OF_MANY_INPUTS * has_many_inputs
    least, most = _POOLED_PENALTIES
    twins = [member.replacing(pooled=True) for member in advantages if least < member.penalty < most]
    return {
        "advantages": advantages + twins * has_related_actions,
        "values": _VALUES + _VALUES_OF_MANY_INPUTS * has_many_inputs,
    }


class EnsembleConfig(NetworkConfig):
    """Several small networks, mixed by their errors on the validation split."""

    type: str = Field("ensemble", description="The default, unless `trainer.plain` or the logs call for `mlp`.")
    dueling: bool = Field(True, description="Whether the state's value has members of its own.")
    hidden: list[Annotated[int, Field(ge=1, le=2**10)]] = Field(
        [32, 32], min_length=1, max_length=8, description="The widths of each member's layers."
    )
    embedding: int = Field(16, ge=1, le=2**10, description="The most numbers that stand for one of many labels.")
    advantages: list[Member] = Field(
        _ADVANTAGES, min_length=1, max_length=64, description="The members that tell actions apart."
    )
    values: list[Member] = Field(_VALUES, min_length=1, max_length=64, description="The members that value states.")
    pessimism: float = Field(1.0, ge=0, description="A factor on what is taken off rarely logged actions; 0 for none.")
    max_weight: float | None = Field(
        None, ge=1, description="The cap on a row's inverse propensity weight; `null` for no such weights."
    )
    propensity_term: bool = Field(
        False, description="Whether each advantage has a term for how much the logging policy favours the action."
    )

    @property
    def value_members(self) -> list[Member]:
        """Without `dueling`, each advantage member is a whole Q-function."""
        return self.values if self.dueling else []


def prior_shares(members: list[Member]) -> Tensor:
    weights = torch.tensor([member.prior for member in members])
    return weights / weights.sum()


def most_penalised(members: list[Member]) -> int:
    """The place of the most penalised."""
    return max(range(len(members)), key=lambda at: members[at].penalty)
