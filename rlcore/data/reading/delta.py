"""Which files make up a Delta Lake table's current version, as the `deltalake` package reads its log."""

import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.fs as fs

from rlcore.errors import DataError

LOG = "_delta_log"


class Piece(NamedTuple):
    """One of a table's files."""

    fragment: Any  # Arrow's reader for it, which knows its partition
    schema: pa.Schema  # the table's, which may have gained columns since the file was written
    version: list[Any]  # the table's


def is_table(root: str, infos: list[Any]) -> bool:
    """`infos` are all that lies below `root`."""
    return any(info.path.startswith(f"{root}/{LOG}/") for info in infos)


def current_pieces(filesystem: Any, root: str, infos: list[Any], name: str) -> dict[str, Piece]:
    """By path, in the order in which they were written."""
    try:
        from deltalake import DeltaTable
        from deltalake.exceptions import DeltaError, DeltaProtocolError
    except ImportError:
        raise DataError(f"{name} is a Delta Lake table. To read it: pip install 'rlcore[delta]'") from None
    from pyarrow.dataset import ParquetReadOptions

    # As nanoseconds, the default, Spark's INT96 times outside 1677 to 2262 wrap around in silence.
    options = ParquetReadOptions(coerce_int96_timestamp_unit="us")
    # deltalake is shown a copy of the log, so that a store is reached in one way, with one set of credentials.
    with tempfile.TemporaryDirectory() as copy:
        _copy_log(filesystem, root, infos, Path(copy))
        try:
            table = DeltaTable(copy)
            below_root = fs.SubTreeFileSystem(root, filesystem)
            dataset = table.to_pyarrow_dataset(filesystem=below_root, parquet_read_options=options)
            version = [table.metadata().id, table.version()]
        except DeltaProtocolError as error:
            raise DataError(
                f"The Delta Lake table {name} cannot be read file by file. {str(error).partition('. ')[0]}. Pass its "
                "rows from Python, as pyarrow.table(deltalake.DeltaTable(path).scan()), or export them to Parquet."
            ) from None
        except DeltaError as error:
            raise DataError(f"Cannot read the log of the Delta Lake table {name}: {str(error)[:500]}") from None
    pieces = {
        f"{root}/{fragment.path}": Piece(fragment, dataset.schema, version) for fragment in dataset.get_fragments()
    }
    written = {info.path: info.mtime_ns for info in infos}
    if lost := pieces.keys() - written.keys():
        raise DataError(
            f"The Delta Lake table {name} lists {min(lost).removeprefix(f'{root}/')!r}, which is not in its folder. "
            "Restore the file; or if the table is a shallow clone, export it to Parquet."
        )
    return {path: pieces[path] for path in sorted(pieces, key=lambda path: (written[path], path))}


def _copy_log(filesystem: Any, root: str, infos: list[Any], to: Path) -> None:
    """All of it, since which checkpoints, sidecars and commits count is for deltalake to say."""
    for info in infos:
        parts = info.path.removeprefix(f"{root}/").split("/")
        if info.is_file and parts[0] == LOG and ".." not in parts:
            to.joinpath(*parts[:-1]).mkdir(parents=True, exist_ok=True)
            with filesystem.open_input_stream(info.path, compression=None) as stream:
                to.joinpath(*parts).write_bytes(stream.read())
