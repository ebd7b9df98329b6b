"""A trained ensemble with its shares, last layers and constants folded into one matrix, to answer for one state."""

import torch
import torch.nn.functional as F
from torch import Tensor

from rlcore.batch import State
from rlcore.networks.ensemble.network import NOISE_RANGE, MixedNetwork
from rlcore.networks.ensemble.pessimism import limit_of_support, standard_errors_off
from rlcore.networks.q_function import QFunction

_MOST_ACTIONS = 2048  # past them, the matrix has more products than a catalogue's own layers


def folded(network: QFunction, items: Tensor | None) -> QFunction:
    """For states that offer these `items`, or plain labels. Any other network stays as it is."""
    if not (isinstance(network, MixedNetwork) and network.centring.value_is_mean):
        return network
    actions = network.blueprint.actions if items is None else len(items)
    return _Folded(network, items) if isinstance(actions, int) and actions <= _MOST_ACTIONS else network


class _Folded(QFunction):
    @torch.no_grad()
    def __init__(self, network: MixedNetwork, items: Tensor | None) -> None:
        super().__init__()
        self.network, self.head, config = network, network.head, network.config
        # The last layers are linear, so their outputs at 0 and at each unit vector give their bias and weights.
        mlps, width = sum(network.counts), config.hidden[-1]
        probes = F.pad(torch.eye(mlps * width, dtype=torch.float32), (1, 0)).view(mlps, width, -1)
        mix, log_ratio, log_noise = network.last_layers(probes, State(torch.empty(probes.shape[2], 0), items))
        outputs = torch.cat([mix, log_ratio, log_noise - network.usual_log_noise], 1)
        self._weight, self._bias = outputs[1:] - outputs[0], outputs[0]
        self._sizes = [mix.shape[1], mix.shape[1], 1]
        self._limit = limit_of_support(log_ratio[0], config.max_weight)
        self._standard_error = config.pessimism * network.standard_error.item()
        self._activations, self._value = network.body.towers.forward, network.centring.value

    def values_for_choosing(self, state: State) -> Tensor:
        hidden = self._activations(state.features).flatten(0, 1).T
        mix, log_ratio, log_noise = torch.addmm(self._bias, hidden, self._weight).split_with_sizes(self._sizes, 1)
        noise = log_noise.clamp(-NOISE_RANGE, NOISE_RANGE).exp()
        return self._value(mix.addcmul(standard_errors_off(log_ratio, self._limit), noise, value=-self._standard_error))

    def outputs(self, state: State) -> Tensor:
        return self.network.outputs(state)
