"""The ensemble's layers together with the terms that train them."""

from torch import Tensor

from rlcore.batch import State
from rlcore.networks.ensemble.network import MixedNetwork
from rlcore.networks.ensemble.regularizer import EnsembleRegularizer, MainEnsembleRegularizer
from rlcore.networks.regularizer import TrainingContext


class EnsembleQNetwork(MixedNetwork):
    def build_regularizer(self, context: TrainingContext) -> EnsembleRegularizer:
        is_main = context.name == "network"
        return (MainEnsembleRegularizer if is_main else EnsembleRegularizer)(self, context)


class PessimisticEnsembleQNetwork(EnsembleQNetwork):
    """Within a user's Q-function in a policy of format 2, where `values` had the pessimism taken off."""

    def values(self, state: State) -> Tensor:
        return self.values_for_choosing(state)
