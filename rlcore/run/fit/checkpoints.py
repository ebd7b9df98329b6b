"""Checkpoints: tensors and JSON in one safetensors file, with a format version and a checksum."""

import hashlib
import json
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from rlcore.atomic import replacing
from rlcore.errors import ConfigError, FolderError, option

logger = logging.getLogger(__name__)
FORMAT_VERSION = 3


@dataclass(frozen=True)
class Checkpoint:
    step: int
    tensors: dict[str, Tensor]
    facts: dict[str, Any]

    def part(self, prefix: str) -> dict[str, Tensor]:
        return {name.removeprefix(prefix): tensor for name, tensor in self.tensors.items() if name.startswith(prefix)}


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def _paths(self) -> list[Path]:
        return sorted(self._folder.glob("step-*.safetensors"))

    def exist(self) -> bool:
        return bool(self._paths())

    def save(self, checkpoint: Checkpoint, keep: int) -> None:
        facts = json.dumps({"step": checkpoint.step, **checkpoint.facts})
        metadata = {
            "format_version": str(FORMAT_VERSION),
            "facts": facts,
            "sha256": _checksum(checkpoint.tensors, facts),
        }
        path = self._folder / f"step-{checkpoint.step:010d}.safetensors"
        with replacing(path) as partial:
            partial.write_bytes(safetensors.torch.save(checkpoint.tensors, metadata))
        # A damaged later one must not count among those kept.
        for old in [other for other in self._paths() if other <= path][:-keep]:
            old.unlink()

    def remove(self) -> None:
        for path in self._paths():
            path.unlink()

    def newest(self) -> Checkpoint | None:
        """The newest that is whole; None if there are none at all."""
        for path in reversed(self._paths()):
            try:
                return _load(path)
            except (OSError, ValueError, KeyError, TypeError, safetensors.SafetensorError) as error:
                logger.warning("Checkpoint %s is damaged (%s); trying the one before.", path.name, error)
        if self._paths():
            raise FolderError(f"Every checkpoint in {self._folder} is damaged. Start again with {option('overwrite')}.")
        return None


def _load(path: Path) -> Checkpoint:
    with safetensors.safe_open(path, "pt") as file:
        metadata = file.metadata()
    if int(metadata["format_version"]) > FORMAT_VERSION:
        raise ConfigError(
            f"{path} has format version {metadata['format_version']}, newer than this rlcore reads. Upgrade rlcore."
        )
    tensors = safetensors.torch.load(path.read_bytes())
    if _checksum(tensors, metadata["facts"]) != metadata["sha256"]:
        raise ValueError("its checksum does not match")
    facts = json.loads(metadata["facts"])
    return Checkpoint(facts.pop("step"), tensors, facts)


def _checksum(tensors: dict[str, Tensor], facts: str) -> str:
    digest = hashlib.sha256(facts.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
