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
    prior: float = Field(1.0, gt=0, description="Its weight in the mix, before held-out rows have had their say.")


# From one that can fit a world without noise, to one that gives everybody the same action.
_ADVANTAGES = [
    Member(penalty=0.002, prior=0.5),
    Member(penalty=0.1, prior=4),
    Member(penalty=0.28, prior=28),
    Member(penalty=0.09, sharp=True, prior=2),
    Member(penalty=0.17, sharp=True, prior=10),
    Member(penalty=0.3, sharp=True, prior=25),
    Member(penalty=5, prior=30),
]
_VALUES = [Member(penalty=0.002, prior=1), Member(penalty=0.15, prior=30), Member(penalty=0.25, sharp=True, prior=70)]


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
