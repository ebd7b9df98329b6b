"""All that a policy consists of. `Policy` is its public face."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from rlcore.data.features.codec import Codec
from rlcore.data.features.new_labels import changed, with_actions
from rlcore.networks.heads import ValueScale
from rlcore.policy.chooser import Chooser


@dataclass(frozen=True)
class PolicyModel:
    codec: Codec
    items: Tensor | None  # a catalogue's encoded features
    chooser: Chooser
    scale: ValueScale
    trained_on: np.ndarray | None = None  # hashes of the episodes, as evaluation/sample/overlap.py makes them

    @property
    def known_labels(self) -> list[str]:
        """The actions that it has learned about."""
        return self.codec.labels[: self.chooser.known_actions]

    def exploring(self, labels: Sequence[str]) -> "PolicyModel":
        """With these further actions, which it only explores. In a mask of flags, theirs come last."""
        codec, items = with_actions(self.codec, None if self.items is None else self.items.numpy(), labels)
        if order := getattr(codec.actions, "flag_order", None):
            codec = changed(codec, actions=changed(codec.actions, flag_order=list(dict.fromkeys([*order, *labels]))))
        chooser = self.chooser.replacing(known_actions=len(self.known_labels))
        return replace(self, codec=codec, items=None if items is None else torch.from_numpy(items), chooser=chooser)
