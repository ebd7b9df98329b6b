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
    states = [generator.get_state() for generator in generators]
    for generator in generators:
        generator.manual_seed((seed * 0x9E3779B1 + step + 1) % 2**32)
    try:
        yield
    finally:
        for generator, state in zip(generators, states, strict=True):
            generator.set_state(state)
