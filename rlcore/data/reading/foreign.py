"""Other tools' formats that have no reader here, named with what to do instead."""

import re

from rlcore.errors import DataError

_MINARI_PATH = re.compile(r"/data/(main_data\.hdf5|\d+/part-\d+\.arrow)$")
_HDF5_START = b"\x89HDF\r\n\x1a\n"
_VOWPAL_WABBIT_START = re.compile(rb"(\d+:-?[\d.]+(e[+-]?\d+)?:[\d.]+[^|\n]*|shared )\|")
_SPREADSHEETS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".numbers")
_ZIP_START, _OLD_EXCEL_START = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_OTHER_TABLES = {
    b"ARROW1\0": "an Arrow or Feather file",
    b"Obj\x01": "an Avro file",
    b"SQLite format 3\0": "an SQLite database",
    b"<stata_dta>": "a Stata file",
    b"$FL2": "an SPSS file",
    b"\x80\x04\x95": "a pickle",
    b"\x80\x05\x95": "a pickle",
}
_RLLIB_START = re.compile(r'\s*\{\s*"type":\s*"(SampleBatch|MultiAgentBatch)"')


def refuse_file(name: str, start: bytes = b"") -> None:
    """By its name, or by its first bytes."""
    if _MINARI_PATH.search(name):
        raise DataError(
            f"{name} is part of a Minari dataset. In Python, use rlcore.from_episodes(minari.load_dataset(id)) as the "
            "config's data section. See docs/migrating.md, Minari."
        )
    if name.endswith((".h5", ".hdf5")) or start.startswith(_HDF5_START):
        raise DataError(
            f"{name} is an HDF5 file, which rlcore does not read. If d3rlpy or Minari wrote it, load it with that "
            "library and pass the dataset to rlcore.from_episodes. If it holds plain arrays, as D4RL's files do, "
            "load them with h5py and give data.path a dict of them. See docs/migrating.md."
        )
    if name.lower().endswith(_SPREADSHEETS) or start.startswith(_OLD_EXCEL_START):
        raise DataError(
            f"{name} is a spreadsheet, such as Excel's, which rlcore does not read. Open it, and save the sheet with "
            "the logs as CSV UTF-8. In Python, data.path also takes the frame that pandas.read_excel gives."
        )
    if start.startswith(_ZIP_START):
        raise DataError(
            f"{name} is a ZIP archive, or a spreadsheet such as Excel's, and rlcore reads neither. Unpack the archive, "
            "or open the spreadsheet and save its sheet as CSV UTF-8."
        )
    for magic, kind in _OTHER_TABLES.items():
        if start.startswith(magic):
            raise DataError(
                f"{name} is {kind}, which rlcore does not read. Save its table as Parquet, or load it in Python and "
                "give data.path the frame."
            )
    if name.endswith(".vw") or _VOWPAL_WABBIT_START.match(start):
        raise DataError(
            f"{name} is in Vowpal Wabbit's text format, which rlcore does not read. Use its dsjson logs, or write a "
            "table with a column for each of action, cost, probability and the features. See docs/migrating.md, "
            "Vowpal Wabbit."
        )


def refuse_json(name: str, start: str) -> None:
    if _RLLIB_START.match(start):
        raise DataError(
            f"{name} holds RLlib's batches: each line has many steps, where rlcore needs one. Unnest them into a "
            "table with the query in docs/migrating.md, RLlib."
        )
