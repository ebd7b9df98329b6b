"""The folder of prepared stores, each named by a fingerprint of what it was made from."""

import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from rlcore.atomic import writing
from rlcore.data.store.arrays import INDEX

DESCRIPTION, ARRAYS = "store.json", "arrays"
_ENTRY = re.compile(r"([0-9a-f]{32})(\.partial)?")


def cache_folder(configured: str | None = None) -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "rlcore"
    return Path(configured or os.environ.get("RLCORE_CACHE") or default).expanduser()


def entries(cache: Path) -> list[Path]:
    """The stores, whole or half made. Whatever else the folder holds is not ours."""
    return sorted(path for path in cache.glob("*") if _ENTRY.fullmatch(path.name) and _is_store(path))


def _is_store(path: Path) -> bool:
    """The name alone proves nothing: MLflow's runs have such names too."""
    return path.is_dir() and (path.suffix == ".partial" or (path / ARRAYS / INDEX).is_file())


def size_of(entry: Path) -> int:
    return sum(file.stat().st_size for file in entry.rglob("*") if file.is_file())


def sources_of(entry: Path) -> str:
    try:
        return ", ".join(json.loads((entry / DESCRIPTION).read_bytes())["sources"]) or "a table in memory"
    except (OSError, ValueError, KeyError):
        return "not finished"


def lock_of(entry: Path) -> FileLock:
    """Held while a store is made or removed. The system releases it if its holder dies."""
    return FileLock(entry.with_suffix(".lock"))


def clear(cache: Path) -> int:
    """Remove every store that is not being made right now, and return the bytes freed."""
    freed = 0
    for entry in reversed(entries(cache)):
        with writing(cache), suppress(Timeout), lock_of(entry).acquire(timeout=0):
            freed += size_of(entry)
            shutil.rmtree(entry if entry.suffix else _disowned(entry))
    return freed


def _disowned(entry: Path) -> Path:
    """Renamed as half made, so that it is still known for ours if its removal is cut short."""
    shutil.rmtree(entry.with_suffix(".partial"), ignore_errors=True)
    return entry.rename(entry.with_suffix(".partial"))


@contextmanager
def building(entry: Path) -> Iterator[Path]:
    """A scratch folder that becomes `entry` by one rename, or vanishes. The caller holds the entry's lock."""
    partial = entry.with_suffix(".partial")
    for leftover in (partial, entry):
        shutil.rmtree(leftover, ignore_errors=True)
    try:
        partial.mkdir()
        yield partial
        partial.rename(entry)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
