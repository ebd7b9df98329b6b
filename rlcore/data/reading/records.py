"""CSV text cut into whole records, so that a stray quote cannot swallow the rows after it."""

import logging
import re
from collections.abc import Iterator
from typing import IO

from rlcore.errors import DataError

logger = logging.getLogger(__name__)
_BLOCK_CHARACTERS, _LONGEST_CELL = 2**22, 2**26
_QUOTED = re.compile(r'"(?:[^"]++|"")*+"')
_SUSPECT = "%s, line %d: a quoted cell spans lines that look like rows. If its quote is stray, they are lost."


def whole_records(text: IO[str], name: str, separator: str, padded: bool, width: int) -> Iterator[tuple[str, int]]:
    """Blocks of text, with the number of each one's first line."""
    starts = re.escape(separator) + (" " if padded else "")
    # A quote opens a cell only at the cell's start. This stops at one that is not closed on its own line.
    within_lines = re.compile(rf'(?:[^"]++|(?<=[^{starts}\n])"|"(?:[^"\n]++|"")*+")*+')
    cell_end = re.compile(rf" *(?:{re.escape(separator)}|\n|\Z)")
    line, warned = 1, False
    size = max(_BLOCK_CHARACTERS, 2**12 * width)  # each block costs something for each column
    while block := text.read(size) + text.readline():
        if separator != " " and (escaped := _backslash_escape(block, separator)):  # R's are read, in spaces.py
            line += block.count("\n", 0, escaped.start())
            raise DataError(
                f"{name}, line {line}: a quote inside a cell is escaped by a backslash, as Spark writes it, where CSV "
                "doubles the quote. Write the file as Parquet, or in Spark with .option('escape', '\"')."
            )
        at = 0 if '"' in block else len(block)
        while (at := within_lines.match(block, at).end()) < len(block):  # type: ignore[union-attr]
            while not (cell := _QUOTED.match(block, at)) and len(block) - at < _LONGEST_CELL:
                if not (more := text.read(_BLOCK_CHARACTERS) + text.readline()):
                    break
                block += more
            if not cell or not cell_end.match(block, cell.end()):
                raise _stray_quote(name, line + block.count("\n", 0, at), block[at : at + 40].partition("\n")[0])
            if not warned and (warned := _looks_like_rows(block, cell, separator, width)):
                logger.warning(_SUSPECT, name, line + block.count("\n", 0, at))
            at = cell.end()
        yield block, line
        line += block.count("\n")


def _backslash_escape(block: str, separator: str) -> re.Match[str] | None:
    """The first line that is no valid CSV, but would be if a backslash escaped a quote."""

    def line_of(quoted: str) -> str:
        cell = rf'(?: *"(?:{quoted})*+"|[^"{re.escape(separator)}\n]*+)'
        return rf"{cell}(?:{re.escape(separator)}{cell})*+$"

    standard, escaped = line_of(r'[^"\n]|""'), line_of(r'[^"\\\n]|\\.')
    return re.search(rf"(?m)^(?!{standard}){escaped}", block) if '\\"' in block else None


def _looks_like_rows(block: str, cell: re.Match[str], separator: str, width: int) -> bool:
    """Two stray quotes can make valid CSV, such as one that opens a remark and one that stands for inches."""
    start, stop = block.rfind("\n", 0, cell.start()) + 1, block.find("\n", cell.end())
    lines = block[start : stop if stop >= 0 else None].split("\n")
    return width > 1 and all(line.count(separator) >= width - 1 for line in lines if line)


def _stray_quote(name: str, line: int, start: str) -> DataError:
    return DataError(
        f"{name}, line {line}: the quote that opens {start!r} does not close at the end of a cell, so the rows after "
        "it would be lost. Remove it, or quote the whole cell and double the quotes inside. If the file was cut "
        "short, write it again."
    )
