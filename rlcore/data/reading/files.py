"""Which files a path, glob or URI stands for."""

import fnmatch
import glob
import io
import logging
import lzma
import os
import re
import string
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import IO, Any
from urllib.parse import quote, unquote

import pyarrow as pa
import pyarrow.fs as fs

from rlcore.data.reading import commits, delta, foreign
from rlcore.errors import DataError, listing, suggestion

logger = logging.getLogger(__name__)

_FORMATS = {"parquet": "parquet", "parq": "parquet", "pq": "parquet", "csv": "csv", "tsv": "csv"}
_FORMATS |= {"jsonl": "json", "ndjson": "json", "json": "json", "npz": "npz"}
_COMPRESSED = re.compile(r"\.(gz|gzip|bz2|zst|zstd|lz4|xz)$")
_CODECS = {b"\x1f\x8b": "gzip", b"BZh9": "bz2", b"\x28\xb5\x2f\xfd": "zstd", b"\x04\x22\x4d\x18": "lz4"}
_BOOKKEEPING = re.compile(r"^(readme|license|schema|metadata)(\.|$)|manifest(\.|$)")
_MARKERS = re.compile(r"^_(success|started_\d+|committed_\w+)$|\.(crc|md5|sha\d*)$|\$folder\$$")  # never rows
_URI_OPTIONS = {"endpoint_override", "scheme", "region", "anonymous"}
_URI_OPTIONS |= {"tls_ca_file_path", "tls_ca_dir_path", "tls_verify_certificates"}


@dataclass(frozen=True)
class File:
    filesystem: Any
    path: str
    name: str  # for messages: never holds credentials
    size: int
    modified: int | None
    format: str | None
    piece: delta.Piece | None = None  # where it belongs to a Delta table

    @property
    def partitions(self) -> dict[str, str | None]:
        """The values in Hive-style `column=value` folders above the file."""
        if self.piece:  # the table's log has them, with their types
            return {}
        pairs = (part.split("=", 1) for part in PurePosixPath(self.path).parent.parts if "=" in part)
        return {unquote(key): None if text == "__HIVE_DEFAULT_PARTITION__" else unquote(text) for key, text in pairs}

    def version(self) -> list[Any]:
        """Something that changes whenever the contents do."""
        if self.piece:
            return [self.name, *self.piece.version]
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
        except (OSError, EOFError, lzma.LZMAError, zipfile.BadZipFile, zlib.error, pa.ArrowException) as error:
            fix = "If it was cut short or is still being written, write it again or leave it out."
            if not isinstance(self.filesystem, fs.LocalFileSystem) and isinstance(error, OSError):
                fix = "Check that the store can be reached, and that your credentials allow reading."
            raise DataError(f"Cannot read {self.name}: {str(error)[:500].rstrip('. ')}. {fix}") from None

    def start(self) -> bytes:
        """Enough of the contents to tell their format by."""
        with self.reading(), self.open() as stream:
            return stream.read(64).lstrip(b"\xef\xbb\xbf \r\n\t")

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
        except UnicodeError as error:
            name = without_credentials(os.fsdecode(getattr(error, "object", path)))
            raise DataError(f"Cannot read {name!a}: its name is not UTF-8. Rename the file or folder.") from None
        except (OSError, ValueError, pa.ArrowException) as error:
            raise DataError(f"Cannot list {without_credentials(path)}: {error}") from None
        if not files:
            raise DataError(f"No Parquet, CSV or JSON Lines file with rows in {without_credentials(path)}.")
        found |= {file.name: file for file in files}
    return list(found.values())


def _under_local(path: str) -> list[File]:
    local, target = fs.LocalFileSystem(), Path(os.path.abspath(os.path.expanduser(path)))
    if target.is_file():
        return _named(_file(local, local.get_file_info(str(target)), ""))
    root = next(folder for folder in [target, *target.parents] if folder.exists())
    if root != target and not glob.has_magic(str(target.relative_to(root))):
        known = os.listdir(root) if root.is_dir() else []
        raise DataError(f"{target} does not exist.{suggestion(target.relative_to(root).parts[0], known)}")
    matches = [root / name for name in glob.glob(str(target.relative_to(root)), root_dir=root, recursive=True)]
    infos = []
    for match in matches:
        infos += local.get_file_info(fs.FileSelector(str(match), recursive=True) if match.is_dir() else [str(match)])
    if root == target and delta.is_table(root.as_posix(), infos):
        return _delta_files(local, infos, root.as_posix(), "")
    above = {parent for match in matches for parent in match.parents} | {root}
    logs = [log for folder in above for name in commits.LOG_FOLDERS + commits.LOG_FILES for log in folder.glob(name)]
    return _select(local, infos, [log.as_posix() for log in logs], root.as_posix(), "")


def _under_uri(uri: str) -> list[File]:
    try:
        filesystem, path = fs.FileSystem.from_uri(quote(uri, safe=string.punctuation))
    except pa.ArrowException as error:  # Arrow's message may repeat the URI, with its password
        raise ValueError("it is not a valid URI" if "://" in str(error) else str(error)) from None
    if isinstance(filesystem, fs.LocalFileSystem):
        return _under_local(path)
    scheme = uri.split("://")[0] + "://"
    pattern = path.rstrip("/").split("/")
    fixed = next((at for at, part in enumerate(pattern) if "*" in part), len(pattern))
    root = "/".join(pattern[:fixed])
    # Keys that are limited to a prefix may ask about nothing above it, nor about the prefix without its slash.
    with suppress(OSError):
        if (info := filesystem.get_file_info(root)).type == fs.FileType.File:
            return _named(_file(filesystem, info, scheme))
    infos = filesystem.get_file_info(fs.FileSelector(root, recursive=True, allow_not_found=True))
    if fixed == len(pattern) and delta.is_table(root, infos):
        return _delta_files(filesystem, infos, root, scheme)
    around = [info.path for info in infos]
    for folder in ["/".join([*pattern[:depth], name]) for depth in range(1, fixed) for name in commits.LOG_FOLDERS]:
        with suppress(OSError):
            around += [info.path for info in filesystem.get_file_info(fs.FileSelector(folder, allow_not_found=True))]
    matches = [info for info in infos if _matches(info.path.split("/"), pattern)]
    return _select(filesystem, matches, around, root, scheme)


def _matches(parts: list[str], pattern: list[str]) -> bool:
    """Whether the path, or a folder above it, matches the glob."""
    if not pattern or not parts:
        return not pattern
    if pattern[0] == "**":
        return _matches(parts, pattern[1:]) or _matches(parts[1:], pattern)
    same = fnmatch.fnmatchcase(parts[0], pattern[0]) if "*" in pattern[0] else parts[0] == pattern[0]
    return same and _matches(parts[1:], pattern[1:])


def _file(filesystem: Any, info: Any, scheme: str) -> File:
    suffix = _COMPRESSED.sub("", info.base_name.lower()).rpartition(".")[2]
    return File(filesystem, info.path, scheme + info.path, info.size, info.mtime_ns, _FORMATS.get(suffix))


def _delta_files(filesystem: Any, infos: list[Any], root: str, scheme: str) -> list[File]:
    by_path = {info.path: info for info in infos}
    pieces = delta.current_pieces(filesystem, root, infos, scheme + root)
    return [replace(_file(filesystem, by_path[path], scheme), piece=piece) for path, piece in pieces.items()]


def _sniffed(file: File) -> File:
    start = file.start()
    kind = "parquet" if start.startswith(b"PAR1") else "json" if start.startswith(b"{") else None
    return replace(file, format=kind)


def _named(file: File) -> list[File]:
    """A file that the user named is read whatever it is called."""
    file = file if file.format else _sniffed(file)
    return [replace(file, format=file.format or "csv")] if file.size else []


def _select(filesystem: Any, infos: list[Any], around: list[str], root: str, scheme: str) -> list[File]:
    """The logs among `infos`; the rest are named in warnings. `around` are nearby paths that may be commit logs."""

    def read(path: str) -> bytes:
        with filesystem.open_input_stream(path) as stream:
            return stream.read()

    def leave_out(paths: set[str], why: str) -> None:
        if paths:
            names = sorted({_outermost_hidden(path[len(root) :]) or path[len(root) :].lstrip("/") for path in paths})
            logger.warning("Left out of %s%s, %s: %s.", scheme, root, why, listing(names, len(names)))
        for path in paths:
            del files[path]

    around = list({*around, *(info.path for info in infos)})
    commits.refuse_tables([info.path for info in infos], around, scheme)
    infos = [info for info in infos if info.type == fs.FileType.File and not _MARKERS.search(info.base_name.lower())]
    files = {info.path: _file(filesystem, info, scheme) for info in infos}
    leave_out({path for path in files if _outermost_hidden(path[len(root) :])}, "as hidden by a leading _ or dot")
    leave_out({path for path in files if not files[path].size}, "as empty")
    leave_out(commits.uncommitted(list(files), around, read, scheme), "as Spark's commit log disowns them")
    leave_out({path for path in files if _is_bookkeeping(files[path])}, "as named like notes on the logs")
    files |= {path: _sniffed(files[path]) for path in files if not _has_suffix(path)}  # as Hive and Athena name theirs
    if not any(file.format for file in files.values()):
        for file in files.values():
            foreign.refuse_file(file.name)
    leave_out({path for path in files if not files[path].format}, "as not named like Parquet, CSV or JSON Lines")
    if len(archives := {path for path in files if files[path].format == "npz"}) < len(files):
        leave_out(archives, "as .npz beside other formats")
    # Beside other formats, a .json file describes the data far more often than it is data.
    if len(json_files := {path for path in files if path.endswith(".json")}) < len(files):
        leave_out(json_files, "as .json beside other formats")
    return [files[path] for path in sorted(files, key=natural_key)]


def _outermost_hidden(path: str) -> str | None:
    """The path as far as its first hidden folder or file."""
    parts = path.strip("/").split("/")
    hidden = (at for at, part in enumerate(parts) if part[:1] in ("_", ".") and "=" not in part)
    return next(("/".join(parts[: at + 1]) for at in hidden), None)


def _is_bookkeeping(file: File) -> bool:
    return file.format != "parquet" and bool(_BOOKKEEPING.search(PurePosixPath(file.path).name.lower()))


def _has_suffix(path: str) -> bool:
    return "." in _COMPRESSED.sub("", PurePosixPath(path).name.lower())


def natural_key(text: str) -> tuple[list[Any], str]:
    """Sorts part-2 before part-10."""
    return [int(piece) if at % 2 else piece for at, piece in enumerate(re.split(r"([0-9]{1,30})", text))], text
