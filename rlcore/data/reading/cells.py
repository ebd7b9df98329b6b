"""Types for untyped text: the cells of a CSV file, and the values of Hive partitions."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlcore.data import values
from rlcore.data.reading.json_values import Shape, Unreadable, parse_lines, pieces, spell_out_half_characters
from rlcore.data.reading.types import TypeConflict, conform
from rlcore.errors import DataError

# A leading zero marks a code, such as 007, and never a number.
_WHOLE, _EXPONENT, _INFINITY = r"(0|[1-9]\d{0,18})", r"([eE][+-]?\d+)?", r"|(?i:inf|infinity)"
_SPACES = "\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"
_SPELLINGS = {
    "bool": r"(?i:true|false)",
    "integer": rf"[+-]?{_WHOLE}",
    "point": rf"[+-]?(({_WHOLE}|(0|[1-9]\d*)\.\d*|\.\d+){_EXPONENT}{_INFINITY})",
    "comma": rf"[+-]?(({_WHOLE}|[1-9]\d{{0,2}}([. {_SPACES}]\d{{3}})+)(,\d+)?{_EXPONENT}{_INFINITY})",
    "grouped": rf"[+-]?({_WHOLE}|[1-9]\d{{0,2}}([,' {_SPACES}]\d{{3}})+)(\.\d+)?{_EXPONENT}",
    "json": r"(?s:\[.*\]|\{.*\})",
}
_PATTERNS = {name: re.compile(pattern, re.ASCII) for name, pattern in _SPELLINGS.items()}
_JSON_WORDS = {"True": "true", "False": "false", "None": "null", "nan": "null"}
_PYTHON_WORDS = re.compile(rf"(?<=[\[ ])({'|'.join(_JSON_WORDS)})\b")
_FIRST_CELLS = 64  # matched in Python: Arrow compiles a pattern at every call, and a few cells rule most of them out


def _tidy(cells: pa.Array) -> pa.Array:
    """Trimmed, with each spelling of a missing number as null."""
    trimmed = pc.replace_substring(pc.utf8_trim_whitespace(cells), "\N{MINUS SIGN}", "-")
    ends_in_digit = pc.ascii_is_decimal(pc.utf8_slice_codeunits(trimmed, -1))  # far cheaper than the pattern
    return pc.if_else(values.has_number(cells), trimmed, None) if ends_in_digit.false_count else trimmed


@dataclass
class CellType:
    """What a column of text could be, narrowed by every cell seen."""

    where: str
    # For numbers that all read both ways, such as 1,250 or 1.250: by their mark, the decimal mark to assume.
    assumed_marks: dict[str, str] = field(default_factory=lambda: {".": "."})
    spellings: list[str] = field(default_factory=lambda: list(_SPELLINGS))
    nested: Shape = field(default_factory=lambda: Shape(text_wins=False))
    fault: str | None = None
    has_text: bool = False
    only_missing: bool = True  # nothing but NA and the like: labels beside other files' text, missing beside numbers
    missing_words: set[str] = field(default_factory=set)  # NA and the like, which were taken for missing numbers
    marked: str | None = None  # a cell with a point or a comma
    _rows: int = 0
    _characters: int = 0

    def observe(self, cells: pa.Array) -> None:
        self.has_text |= cells.null_count < len(cells)
        self._rows += len(cells)
        if not self.spellings:
            return
        tidy = _tidy(cells)
        if tidy.null_count > cells.null_count:
            self.missing_words.update(
                pc.utf8_trim_whitespace(cells.filter(tidy.is_null()).drop_null().unique()).to_pylist()
            )
        if not len(cells := tidy.drop_null()):
            return
        self.only_missing = False
        first, rest = cells[:_FIRST_CELLS].to_pylist(), cells[_FIRST_CELLS:]
        self.spellings = [spelling for spelling in self.spellings if _fit(spelling, first, rest)]
        if self.spellings == ["json"]:
            self._observe_json(cells)
        elif self.spellings and _holds_huge_integers(cells):  # an id past int64 stays text, rather than being rounded
            self.spellings = []
        elif self.spellings and not self.marked and "integer" not in self.spellings:
            marked = cells.filter(pc.or_(pc.match_substring(cells, "."), pc.match_substring(cells, ",")))
            self.marked = marked[0].as_py() if len(marked) else None

    def _observe_json(self, cells: pa.Array) -> None:
        self._characters += cells.nbytes
        try:
            for piece in () if self.fault else _parse_json(cells):
                self.nested.widen(piece.type, self._rows, self._characters)
        except (pa.ArrowException, TypeConflict):
            self.spellings = []
        except Unreadable as fault:
            self.fault = str(fault)

    @property
    def could_be_plain_numbers(self) -> bool:
        return "point" in self.spellings

    @property
    def doubtful_mark(self) -> str | None:
        """The point or comma in numbers that all read both ways."""
        if self.marked and "comma" in self.spellings and len(self.spellings) > 1:
            return "," if "," in self.marked else "."
        return None

    @property
    def shown_decimal_mark(self) -> str | None:
        """The decimal mark of numbers that read only one way."""
        if not self.marked or not self.spellings or self.doubtful_mark:
            return None
        return "," if self.spellings == ["comma"] else "."

    @property
    def spelling(self) -> str:
        if self.only_missing or not self.spellings:
            return "text"
        if self.fault:
            raise DataError(f"{self.where} {self.fault}")
        if not self.doubtful_mark:
            return self.spellings[0]
        if not (mark := self.assumed_marks.get(self.doubtful_mark)):
            raise DataError(
                f"{self.where}: in numbers such as {self.marked!r} the {self.doubtful_mark!r} could mark decimals or "
                "thousands. Save the file with decimal points, commas between cells, and no thousands separator."
            )
        return "comma" if mark == "," else next(spelling for spelling in self.spellings if spelling != "comma")

    @property
    def type(self) -> pa.DataType:
        if not self.has_text:
            return pa.null()
        types = {"text": pa.string(), "bool": pa.bool_(), "integer": pa.int64(), "json": self.nested.type}
        return types.get(self.spelling, pa.float64())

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
            return pa.concat_arrays([conform(piece, target) for piece in _parse_json(cells)])
        if self.spelling == "comma":
            cells = pc.replace_substring(pc.replace_substring_regex(cells, f"[. {_SPACES}]", ""), ",", ".")
        elif self.spelling == "grouped":
            cells = pc.replace_substring_regex(cells, f"[,' {_SPACES}]", "")
        return conform(pc.utf8_ltrim(cells, "+").cast(self.type), target)


def _fit(spelling: str, first: list[str], rest: pa.Array) -> bool:
    if not all(map(_PATTERNS[spelling].fullmatch, first)):
        return False
    return not len(rest) or pc.all(pc.match_substring_regex(rest, f"^({_SPELLINGS[spelling]})$")).as_py()


def _holds_huge_integers(cells: pa.Array) -> bool:
    if not (is_long := pc.binary_length(cells).to_numpy() > 18).any():
        return False
    long = cells.filter(is_long)
    try:
        pc.utf8_ltrim(long.filter(pc.utf8_is_digit(pc.utf8_ltrim(long, "+-"))), "+").cast(pa.int64())
    except pa.ArrowInvalid:
        return True
    return False


def _parse_json(cells: pa.Array) -> Iterator[pa.Array]:
    """The cells' values, a few at a time."""
    lines = pc.binary_join_element_wise('{"v":', pc.replace_substring(cells, "\n", " ").fill_null("null"), "}\n", "")
    text = pc.binary_join(values.lists(np.array([len(lines)]), lines), "")[0].as_py()
    for piece in pieces(spell_out_half_characters(text)):
        try:
            table = parse_lines(piece)
        except pa.ArrowInvalid:  # pandas writes lists as Python spells them
            table = parse_lines(_PYTHON_WORDS.sub(lambda word: _JSON_WORDS[word[0]], piece).replace("'", '"'))
        if table.shape != (piece.count("\n"), 1):
            raise pa.ArrowInvalid("a cell holds more than one value")
        yield values.whole(table["v"])
