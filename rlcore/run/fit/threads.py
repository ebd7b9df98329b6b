"""How many CPU threads to use.

Threads that share out a small operation spin while they wait for each other. That gains little on idle cores, and on
busy ones each wait lasts a time slice: a default step then takes up to forty times as long as on one thread.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from threadpoolctl import threadpool_limits

from rlcore.run.config.config import RunConfig
from rlcore.training.trainer import Trainer

_PRODUCTS_FOR_A_THREAD = 100_000_000  # weights times rows


def threads_for(trainer: Trainer, run: RunConfig) -> int:
    """It never depends on the machine's load, since another count would round sums differently."""
    if run.threads:
        return run.threads
    rows = run.batch_size // trainer.task.workers.count
    weights = sum(parameter.numel() for parameter in trainer.modules.parameters() if parameter.requires_grad)
    wanted = min(torch.get_num_threads(), 1 + weights * rows // _PRODUCTS_FOR_A_THREAD)
    return wanted if wanted == 1 else min(wanted, cores())


def cores() -> int:
    """Unlike torch's count, this one knows of a container's quota."""
    from joblib import cpu_count  # slow to import

    return cpu_count()


@contextmanager
def threads(count: int) -> Iterator[None]:
    """For torch and NumPy alike."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        with threadpool_limits(count, "blas"):
            yield
    finally:
        torch.set_num_threads(before)
