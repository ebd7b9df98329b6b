"""Folders with a commit log, in which not every file holds current rows."""

import json
import re
from collections.abc import Callable, Iterable
from pathlib import PurePosixPath
from urllib.parse import unquote

from rlcore.errors import DataError

_TABLES = {"_delta_log": "Delta Lake", ".hoodie": "Hudi", "metadata": "Iceberg"}
_TABLE_LOG = re.compile(r"(.*?/)(_delta_log|\.hoodie|metadata(?=/[^/]*\.metadata\.json(?:\.gz)?$))(?:/|$)")
_STREAM_LOG = re.compile(r"(.*/)_spark_metadata/\d+(?:\.compact)?")
_JOB_LOG = re.compile(r"(.*/)_(started|committed)_(\d+)")
_JOB_FILE = re.compile(r"(.*/)[^/]*-tid-(\d+)\b[^/]*")

# Where, in a folder above a file, a log that speaks of the file could be.
LOG_FOLDERS = [*_TABLES, "_spark_metadata"]
LOG_FILES = ["metadata/*.metadata.json*", "_spark_metadata/*", "_started_*", "_committed_*"]


def refuse_tables(paths: list[str], around: Iterable[str], scheme: str) -> None:
    """`around` are the paths near `paths`, among which are any logs."""
    for folder, marker in {match.groups() for match in map(_TABLE_LOG.match, around) if match}:
        if any(path.startswith(folder) for path in paths):
            fix = "Export its current version to plain Parquet, or pass it from Python as an Arrow table."
            if marker == "_delta_log":
                fix = "To read its current version, name that folder itself, with no glob."
            raise DataError(
                f"{scheme}{folder[:-1]} holds a table in {_TABLES[marker]} format, whose files include deleted and "
                f"replaced rows. {fix}"
            )


def uncommitted(paths: list[str], around: list[str], read: Callable[[str], bytes], scheme: str) -> set[str]:
    """Those of `paths` that Spark itself would not read: what failed tasks left, and what later jobs replaced."""
    try:
        return _not_in_streams(paths, around, read) | _not_in_jobs(paths, around, read)
    except (ValueError, LookupError, TypeError):
        raise DataError(
            f"Spark's commit log for {scheme}{PurePosixPath(paths[0]).parent} is damaged, so it is unknown which files "
            "hold current rows. Export the rows to a new folder."
        ) from None


def _not_in_streams(paths: list[str], around: list[str], read: Callable[[str], bytes]) -> set[str]:
    """Structured Streaming lists each batch's files, a line for each after a version."""
    added: dict[str, set[str]] = {}
    for log in filter(None, map(_STREAM_LOG.fullmatch, around)):
        entries = map(json.loads, read(log[0]).splitlines()[1:])
        added.setdefault(log[1], set()).update(_name(unquote(entry["path"])) for entry in entries)
    streamed = ((path, names) for folder, names in added.items() for path in paths if path.startswith(folder))
    return {path for path, names in streamed if _name(path) not in names}


def _not_in_jobs(paths: list[str], around: list[str], read: Callable[[str], bytes]) -> set[str]:
    """Databricks marks each job in each folder that it writes to, and puts the job's id in its files' names."""
    jobs, added, removed = set(), set[str](), set[str]()
    for log in filter(None, map(_JOB_LOG.fullmatch, around)):
        folder, stage, job = log.groups()
        jobs.add((folder, job))
        if stage == "committed":
            changes = json.loads(read(log[0]))
            added.update(folder + name for name in changes["added"])
            removed.update(folder + name for name in changes["removed"])
    begun = {file[0] for file in map(_JOB_FILE.fullmatch, paths) if file and file.groups() in jobs}
    return (begun - added) | removed.intersection(paths)


def _name(path: str) -> str:
    return path.rpartition("/")[2]
