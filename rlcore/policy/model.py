"""All that a policy consists of. `Policy` is its public face."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from rlcore.data.features.codec import Codec
from rlcore.networks.heads import ValueScale
from rlcore.policy.chooser import Chooser


@dataclass(frozen=True)
class PolicyModel:
    codec: Codec
    items: Tensor | None  # a catalogue's encoded features
    chooser: Chooser
    scale: ValueScale
    trained_on: np.ndarray | None = None  # hashes of the episodes, as evaluation/sample/overlap.py makes them
