"""A folder of arrays that are written by appending and read by memory mapping."""

import hashlib
import json
import os
from pathlib import Path
from typing import IO, Any, Self

import numpy as np

INDEX = "arrays.json"


class ArrayWriter:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir(parents=True)
        self._files: dict[str, IO[bytes]] = {}
        self._index: dict[str, dict[str, Any]] = {}
        self._digests: dict[str, Any] = {}

    def append(self, **arrays: np.ndarray) -> None:
        for name, array in arrays.items():
            if name not in self._files:
                self._files[name] = (self.folder / f"{name}.bin").open("wb")
                self._index[name] = {"dtype": array.dtype.str, "shape": [0, *array.shape[1:]]}
                self._digests[name] = hashlib.sha256()
            array = np.ascontiguousarray(array, self._index[name]["dtype"])
            self._files[name].write(array.data)
            self._digests[name].update(array.data)
            self._index[name]["shape"][0] += len(array)

    def count(self, name: str) -> int:
        return self._index[name]["shape"][0] if name in self._index else 0

    def digests(self) -> dict[str, str]:
        """A hash of each array's contents."""
        return {name: digest.hexdigest()[:32] for name, digest in sorted(self._digests.items())}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for file in self._files.values():
            file.close()
        (self.folder / INDEX).write_text(json.dumps(self._index))


def open_arrays(folder: Path) -> dict[str, np.ndarray]:
    """The arrays in `folder`; a ValueError or OSError if one is cut short or absent."""
    arrays = {}
    for name, layout in json.loads((folder / INDEX).read_text()).items():
        path, shape, dtype = folder / f"{name}.bin", tuple(layout["shape"]), np.dtype(layout["dtype"])
        if os.path.getsize(path) != np.prod(shape) * dtype.itemsize:
            raise ValueError(f"{path} has the wrong size")
        arrays[name] = (
            np.asarray(np.memmap(path, dtype, "r", shape=shape)) if np.prod(shape) else np.empty(shape, dtype)
        )
    return arrays


def digest_of(folder: Path, name: str) -> str:
    """As `ArrayWriter.digests` gave it, from what is on the disk now."""
    with (folder / f"{name}.bin").open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]
