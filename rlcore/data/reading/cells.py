"""Types for untyped text: the cells of a CSV file, and the values of Hive partitions."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlcore.data import values
from rlcore.data.reading.json_lines import parse_lines
from rlcore.data.reading.types import TypeConflict, conform, merge_types, plain_type
from rlcore.errors import DataError

# A leading zero marks a code, such as 007, and never a number.
_WHOLE, _EXPONENT, _INFINITY = r"(0|[1-9]\d{0,18})", r"([eE][+-]?\d+)?", r"|(?i:inf|infinity)"
_SPELLINGS = {
    "bool": r"(?i:true|false)",
    "integer": rf"[+-]?{_WHOLE}",
    "point": rf"[+-]?(({_WHOLE}|(0|[1-9]\d*)\.\d*|\.\d+){_EXPONENT}{_INFINITY})",
    "comma": rf"[+-]?(({_WHOLE}|[1-9]\d{{0,2}}([. \x{{a0}}\x{{202f}}]\d{{3}})+)(,\d+)?{_EXPONENT}{_INFINITY})",
    "grouped": rf"[+-]?({_WHOLE}|[1-9]\d{{0,2}}([,' \x{{a0}}\x{{202f}}]\d{{3}})+)(\.\d+)?{_EXPONENT}",
    "json": r"(?s:\[.*\]|\{.*\})",
}


def _tidy(cells: pa.Array) -> pa.Array:
    """Trimmed, with each spelling of a missing number as null."""
    trimmed = pc.replace_substring(pc.utf8_trim_whitespace(cells), "\N{MINUS SIGN}", "-")
    return pc.if_else(values.has_value(cells), trimmed, None)


@dataclass
class CellType:
    """What a column of text could be, narrowed by every cell seen."""

    where: str
    decimal_comma: bool = False  # the reading of 1,234 where no cell settles it
    spellings: list[str] = field(default_factory=lambda: list(_SPELLINGS))
    nested: pa.DataType = field(default_factory=pa.null)
    example: str | None = None
    has_text: bool = False

    def observe(self, cells: pa.Array) -> None:
        self.has_text |= cells.null_count < len(cells)
        if not self.spellings or not len(cells := _tidy(cells).drop_null()):
            return
        self.example = self.example or cells[0].as_py()
        self.spellings = [each for each in self.spellings if self._fits(cells, each)]

    def _fits(self, cells: pa.Array, spelling: str) -> bool:
        pattern = f"^({_SPELLINGS[spelling]})$"
        if not all(pc.all(pc.match_substring_regex(some, pattern)).as_py() for some in (cells[:16], cells)):
            return False
        try:
            if spelling == "json":
                self.nested = merge_types(self.nested, plain_type(_parse_json(cells).type))
            elif spelling != "bool":  # an id past int64 stays text, rather than being rounded
                long = cells.filter(pc.greater(pc.binary_length(cells), 18))
                long.filter(pc.utf8_is_digit(long)).cast(pa.int64())
        except (pa.ArrowInvalid, TypeConflict):
            return False
        return True

    @property
    def spelling(self) -> str:
        if self.example is None or not self.spellings:
            return "text"
        if self.spellings == ["comma", "grouped"] and not self.decimal_comma:
            raise DataError(
                f"{self.where}: in numbers such as {self.example!r} a comma could mark decimals or thousands. "
                "Write them with a decimal point and no thousands separator."
            )
        return self.spellings[0]

    @property
    def type(self) -> pa.DataType:
        if not self.has_text:
            return pa.null()
        types = {"text": pa.string(), "bool": pa.bool_(), "integer": pa.int64(), "json": self.nested}
        return types.get(self.spelling, pa.float64())

    @property
    def only_missing(self) -> bool:
        """Nothing but NA and the like: labels beside other files' text, and missing beside their numbers."""
        return self.example is None

    def convert(self, cells: pa.Array, target: pa.DataType) -> pa.Array:
        if pa.types.is_string(target):
            trimmed = pc.utf8_trim(cells, " ")
            cells = pc.if_else(pc.equal(trimmed, ""), cells, trimmed)
            # pandas writes 7 as 7.0 in a column with gaps.
            return pc.replace_substring_regex(cells, r"^(-?\d+)\.0+$", r"\1") if self.spelling == "point" else cells
        cells = _tidy(cells)
        if cells.null_count == len(cells):
            return pa.nulls(len(cells), target)
        if self.spelling == "json":
            return conform(_parse_json(cells), target)
        if self.spelling == "comma":
            cells = pc.replace_substring(pc.replace_substring_regex(cells, r"[. \x{a0}\x{202f}]", ""), ",", ".")
        elif self.spelling == "grouped":
            cells = pc.replace_substring_regex(cells, r"[,' \x{a0}\x{202f}]", "")
        return conform(pc.utf8_ltrim(cells, "+").cast(self.type), target)


def _parse_json(cells: pa.Array) -> pa.Array:
    def parse(texts: pa.Array) -> pa.Array:
        lines = pc.binary_join_element_wise('{"v":', texts.fill_null("null"), "}\n", "")
        table = parse_lines(pc.binary_join(values.lists(np.array([len(lines)]), lines), "")[0].as_buffer())
        if table.shape != (len(cells), 1):
            raise pa.ArrowInvalid("a cell holds more than one value")
        return values.whole(table["v"])

    try:
        return parse(cells)
    except pa.ArrowInvalid:  # pandas writes lists as Python spells them
        for python, json in {"True": "true", "False": "false", "None": "null", "nan": "null"}.items():
            cells = pc.replace_substring_regex(cells, rf"([\[ ]){python}\b", rf"\1{json}")
        return parse(pc.replace_substring(cells, "'", '"'))
