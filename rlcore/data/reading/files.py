"""Which files a path, glob or URI stands for."""

import fnmatch
import glob
import io
import logging
import lzma
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import IO, Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.fs as fs

from rlcore.errors import DataError, listing, suggestion

logger = logging.getLogger(__name__)

_FORMATS = {"parquet": "parquet", "parq": "parquet", "pq": "parquet", "csv": "csv", "tsv": "csv"}
_FORMATS |= {"jsonl": "json", "ndjson": "json", "json": "json"}
_COMPRESSED = re.compile(r"\.(gz|gzip|bz2|zst|zstd|lz4|xz)$")
_CODECS = {b"\x1f\x8b": "gzip", b"BZh9": "bz2", b"\x28\xb5\x2f\xfd": "zstd", b"\x04\x22\x4d\x18": "lz4"}
_BOOKKEEPING = re.compile(r"manifest|^(readme|license|schema\.|metadata\.)|\.(crc|md5|sha\d*)$|\$folder\$$")
_TABLE_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi"}
_URI_OPTIONS = {"endpoint_override", "scheme", "region", "anonymous"}


@dataclass(frozen=True)
class File:
    filesystem: Any
    path: str
    name: str  # for messages: never holds credentials
    size: int
    modified: int | None
    format: str | None

    @property
    def partitions(self) -> dict[str, str | None]:
        """The values in Hive-style `column=value` folders above the file."""
        pairs = (part.split("=", 1) for part in PurePosixPath(self.path).parent.parts if "=" in part)
        return {unquote(key): None if text == "__HIVE_DEFAULT_PARTITION__" else unquote(text) for key, text in pairs}

    def version(self) -> list[Any]:
        """Something that changes whenever the contents do."""
        with self.reading():
            if isinstance(self.filesystem, fs.LocalFileSystem):
                status = os.stat(self.path)  # a program can set mtime back, but not ctime
                return [self.name, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]
            with self.filesystem.open_input_stream(self.path, compression=None) as stream:
                tags = stream.metadata()  # a store's times are in whole seconds
            return [self.name, self.size, self.modified, *(str(tags.get(key)) for key in ("ETag", "generation"))]

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Turn a failure to read this file into a DataError that names it."""
        try:
            yield
        except (OSError, EOFError, lzma.LZMAError, pa.ArrowException) as error:
            fix = "If it was cut short or is still being written, write it again or leave it out."
            if not isinstance(self.filesystem, fs.LocalFileSystem) and isinstance(error, OSError):
                fix = "Check that the store can be reached, and that your credentials allow reading."
            raise DataError(f"Cannot read {self.name}: {str(error)[:500].rstrip('. ')}. {fix}") from None

    def head(self) -> bytes:
        with self.filesystem.open_input_stream(self.path, compression=None) as stream:
            return stream.read(4)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """The file's bytes, decompressed."""
        head = self.head()
        codec = "bz2" if self.path.endswith(".bz2") else _CODECS.get(head, _CODECS.get(head[:2]))
        wrap: Any = lzma.open if head == b"\xfd7zX" else io.BufferedReader  # Arrow has no codec for xz
        with self.filesystem.open_input_stream(self.path, compression=codec) as stream:
            yield wrap(stream)


def is_uri(path: str) -> bool:
    return re.match(r"[a-zA-Z][a-zA-Z0-9+.-]+://", path) is not None


def without_credentials(path: str) -> str:
    """A URI with no user, password or option that could be a secret."""
    if not is_uri(path):
        return path
    scheme, rest = path.split("://", 1)
    location, _, query = rest.partition("?")
    options = [option for option in query.split("&") if option.split("=")[0] in _URI_OPTIONS]
    options = [re.sub(r"(?<=[=/])[^=/]*(@|%40)", "", option) for option in options]
    location = re.sub(r"^[^/@]*:.*@", "", location)
    return f"{scheme}://{location}{'?' if options else ''}{'&'.join(options)}"


def find_files(paths: list[str]) -> list[File]:
    """The files of rows under `paths`, each once, in natural order within a folder or glob."""
    found: dict[str, File] = {}
    for path in paths:
        try:
            files = _under_uri(path) if is_uri(path) else _under_local(path)
        except (OSError, pa.ArrowException) as error:
            detail = "it is not a valid URI" if "@" in str(error) or path in str(error) else str(error)
            raise DataError(f"Cannot list {without_credentials(path)}: {detail}") from None
        if not files:
            raise DataError(f"No Parquet, CSV or JSON Lines file with rows in {without_credentials(path)}.")
        found |= {file.name: file for file in files}
    return list(found.values())


def _under_local(path: str) -> list[File]:
    local, target = fs.LocalFileSystem(), Path(os.path.abspath(os.path.expanduser(path)))
    if target.is_file():
        return _named(_file(local, local.get_file_info(str(target)), ""))
    root = next(each for each in [target, *target.parents] if each.exists())
    if root != target and not glob.has_magic(str(target.relative_to(root))):
        known = os.listdir(root) if root.is_dir() else []
        raise DataError(f"{target} does not exist.{suggestion(target.relative_to(root).parts[0], known)}")
    matches = [root / each for each in glob.glob(str(target.relative_to(root)), root_dir=root, recursive=True)]
    for folder in {parent for match in matches for parent in match.parents} | {root}:
        markers = [name for name in _TABLE_LOGS if (folder / name).is_dir()]
        _refuse_tables(str(folder), markers + [f"metadata/{each.name}" for each in folder.glob("metadata/*.json")])
    infos = []
    for match in matches:
        infos += local.get_file_info(fs.FileSelector(str(match), recursive=True) if match.is_dir() else [str(match)])
    return _select(local, infos, root.as_posix(), "")


def _under_uri(uri: str) -> list[File]:
    filesystem, path = fs.FileSystem.from_uri(uri)
    if isinstance(filesystem, fs.LocalFileSystem):
        return _under_local(path)
    scheme = uri.split("://")[0] + "://"
    pattern = path.rstrip("/").split("/")
    fixed = next((at for at, part in enumerate(pattern) if "*" in part), len(pattern))
    root = "/".join(pattern[:fixed])
    if (info := filesystem.get_file_info(root)).type == fs.FileType.File:
        return _named(_file(filesystem, info, scheme))
    for depth in range(1, fixed):
        folder = "/".join(pattern[:depth])
        if filesystem.get_file_info(f"{folder}/_delta_log").type == fs.FileType.Directory:
            _refuse_tables(scheme + folder, ["_delta_log"])
    infos = filesystem.get_file_info(fs.FileSelector(root, recursive=True, allow_not_found=True))
    _refuse_tables(scheme + root, [info.path for info in infos])
    return _select(filesystem, [info for info in infos if _matches(info.path.split("/"), pattern)], root, scheme)


def _matches(parts: list[str], pattern: list[str]) -> bool:
    """Whether the path, or a folder above it, matches the glob."""
    if not pattern or not parts:
        return not pattern
    if pattern[0] == "**":
        return _matches(parts, pattern[1:]) or _matches(parts[1:], pattern)
    same = fnmatch.fnmatchcase(parts[0], pattern[0]) if "*" in pattern[0] else parts[0] == pattern[0]
    return same and _matches(parts[1:], pattern[1:])


def _refuse_tables(folder: str, paths: list[str]) -> None:
    for path in paths:
        kind = next((kind for marker, kind in _TABLE_LOGS.items() if marker in path.split("/")), None)
        if kind or re.search(r"(^|/)metadata/[^/]*\.metadata\.json$", path):
            raise DataError(
                f"{folder} holds a table in {kind or 'Iceberg'} format, whose files include deleted and replaced rows. "
                "Export its current version to plain Parquet, or pass it from Python as an Arrow table."
            )


def _file(filesystem: Any, info: Any, scheme: str) -> File:
    suffix = _COMPRESSED.sub("", info.base_name.lower()).rpartition(".")[2]
    return File(filesystem, info.path, scheme + info.path, info.size, info.mtime_ns, _FORMATS.get(suffix))


def _sniffed(file: File) -> File:
    with file.reading(), file.open() as stream:
        start = stream.read(64).lstrip(b"\xef\xbb\xbf \r\n\t")
    kind = "parquet" if start.startswith(b"PAR1") else "json" if start.startswith(b"{") else None
    return replace(file, format=kind)


def _named(file: File) -> list[File]:
    """A file that the user named is read whatever it is called."""
    file = file if file.format else _sniffed(file)
    return [replace(file, format=file.format or "csv")] if file.size else []


def _select(filesystem: Any, infos: list[Any], root: str, scheme: str) -> list[File]:
    _refuse_tables(scheme + root, [info.path[len(root) :] for info in infos])
    files = []
    for info in infos:
        hidden = any(part[:1] in ("_", ".") and "=" not in part for part in info.path[len(root) :].split("/"))
        if info.type == fs.FileType.File and info.size and not hidden:
            file = _file(filesystem, info, scheme)
            if file.format == "parquet" or not _BOOKKEEPING.search(info.base_name.lower()):
                files.append(file if "." in info.base_name else _sniffed(file))  # Hive's files have no suffix
    # Beside other formats, a .json file describes the data far more often than it is data.
    other_formats = any(file.format and not file.path.endswith(".json") for file in files)
    strays = {file.name for file in files if not file.format or (other_formats and file.path.endswith(".json"))}
    if strays:
        logger.warning("Left out files that do not look like logs: %s.", listing(sorted(strays)))
    return sorted((file for file in files if file.name not in strays), key=lambda file: natural_key(file.path))


def natural_key(text: str) -> tuple[list[Any], str]:
    """Sorts part-2 before part-10."""
    return [int(piece) if at % 2 else piece for at, piece in enumerate(re.split(r"([0-9]{1,30})", text))], text
