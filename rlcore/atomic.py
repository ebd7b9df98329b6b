"""Files and folders that appear whole or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rlcore.errors import ConfigError, Error


class WriteError(Error):
    """The disk refused a write."""


@contextmanager
def writing(what: Path) -> Iterator[None]:
    try:
        yield
    except (IsADirectoryError, NotADirectoryError, FileExistsError) as error:
        raise ConfigError(f"Cannot write {what}: {error.strerror} ({error.filename2 or error.filename}).") from None
    except OSError as error:
        raise WriteError(f"Cannot write {what}: {error.strerror or error}.") from None


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yields a path to write a file or folder at, which then takes the place of `target`."""
    partial = target.with_name(f".{target.name}.partial")
    try:
        with writing(target):
            target.parent.mkdir(parents=True, exist_ok=True)
            remove(partial)
            yield partial
            for file in partial.rglob("*") if partial.is_dir() else [partial]:
                if file.is_file():
                    with file.open("ab") as written:
                        os.fsync(written.fileno())
            if partial.is_dir():
                remove(target)
            partial.replace(target)
    finally:
        remove(partial)


def write_text(target: Path, text: str) -> None:
    with replacing(target) as partial:
        partial.write_text(text, encoding="utf-8")


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    elif os.path.lexists(path):
        path.unlink()
