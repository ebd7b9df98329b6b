"""Random draws in hooks, which depend on the run's seed and the step alone."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def seeded_by_step(seed: int, step: int, device: torch.device) -> Iterator[None]:
    """The draws are the same after a resume. The caller's own generators are left as they were."""
    generators = [torch.default_generator]
    if device.type == "cuda":
        generators.append(torch.cuda.default_generators[device.index])
    states = [each.get_state() for each in generators]
    for each in generators:
        each.manual_seed((seed * 0x9E3779B1 + step + 1) % 2**32)
    try:
        yield
    finally:
        for each, state in zip(generators, states, strict=True):
            each.set_state(state)
