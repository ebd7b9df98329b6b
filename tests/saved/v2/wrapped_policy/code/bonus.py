import torch

import rlcore


class WithBonus(rlcore.QFunction):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def values(self, state):
        return self.inner.values(state) + torch.tensor([0.0, 0.1])
