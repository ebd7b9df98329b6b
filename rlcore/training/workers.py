"""The processes that train together under torchrun; without it, one that has nobody to talk to."""

import datetime
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from rlcore.errors import ConfigError, Error, option

logger = logging.getLogger(__name__)
T = TypeVar("T")


class WorkerError(Error):
    """Another worker failed or died."""


@dataclass(frozen=True)
class Workers:
    rank: int = 0
    count: int = 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def share(self, rows: int) -> slice:
        """This worker's rows of a batch."""
        return slice(rows * self.rank // self.count, rows * (self.rank + 1) // self.count)

    def sum(self, tensor: Tensor) -> Tensor:
        """Replace `tensor` by its sum over the workers."""
        if self.count > 1:
            with _talking():
                dist.all_reduce(tensor)
        return tensor

    def sum_all(self, tensors: list[Any]) -> None:
        """The same for several tensors, in one exchange."""
        if self.count > 1:
            sums = self.sum(torch.cat([tensor.reshape(-1) for tensor in tensors]))
            for tensor, total in zip(tensors, sums.split([tensor.numel() for tensor in tensors]), strict=True):
                tensor.copy_(total.view_as(tensor))

    def broadcast(self, tensor: Tensor) -> None:
        """Replace `tensor` by the leader's."""
        if self.count > 1:
            with _talking():
                dist.broadcast(tensor, 0)

    def from_leader(self, value: T) -> T:
        box = [value]
        if self.count > 1:
            with _talking():
                dist.broadcast_object_list(box)
        return box[0]


@contextmanager
def _talking() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        advice = f"continue with {option('resume')}"
        raise WorkerError(f"Lost contact with another worker; {advice}. ({str(error)[:200]})") from None


def choose_device(name: str) -> torch.device:
    rank = int(os.environ.get("LOCAL_RANK", 0))
    try:
        device = torch.device(("cuda" if torch.cuda.is_available() else "cpu") if name == "auto" else name)
        if device.type == "cuda" and device.index is None:
            device = torch.device("cuda", rank)
        if device.type == "cuda" and device.index < rank:
            raise ConfigError(f"run.device: workers cannot share {name}. Use cuda, which gives each a GPU of its own.")
        torch.ones(1, device=device).add_(1)  # a GPU that this torch has no kernels for still allocates
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).splitlines()[0][:200]
        if name == "auto" and not rank and int(os.environ.get("WORLD_SIZE", 1)) == 1:
            logger.warning("This torch cannot run on the GPU (%s), so the CPU is used.", cause)
            return torch.device("cpu")
        advice = "Start no more workers on a machine than it has GPUs, or use cpu." if rank else "Use cpu."
        raise ConfigError(f"run.device: cannot use {name!r} ({cause}). {advice}") from None
    return device


@contextmanager
def deterministic(device: torch.device) -> Iterator[None]:
    """A GPU otherwise adds floats in any order, and no resume would be exact."""
    if device.type == "cpu" or torch.are_deterministic_algorithms_enabled():
        yield
        return
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


@contextmanager
def join_workers(device: torch.device) -> Iterator[Workers]:
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if "RANK" not in os.environ or int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Workers()
        return
    ours = not dist.is_initialized()
    if ours:
        # Preparing large logs can keep the others waiting for hours. A death is noticed at once regardless.
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=datetime.timedelta(hours=24))
    try:
        yield Workers(dist.get_rank(), dist.get_world_size())
    finally:
        if ours:
            dist.destroy_process_group()
