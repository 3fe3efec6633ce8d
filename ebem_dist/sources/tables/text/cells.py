"""How numbers and missing values are written, and the conversion of text cells to numbers."""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ebem_dist.arrays import Array
from ebem_dist.sources.tables.table import EMPTY, NUMBERS, TEXT, Column

MISSING = ("", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "none", "\\n", "?", "-", ".")
"""In lower case. Any other word in a numeric column is an error."""

_EXPONENT = "([ed][-+]?[0-9]+)?"
_GROUPS = "[0-9]{1,3}([.,'’ \xa0\u202f][0-9]{3})+([.,][0-9]*)?"  # noqa: RUF001
_SYMBOL = " ?[$€£%]? ?"
_NUMBER_LIKE = re.compile(
    rf"(?i)^[-+−(]?{_SYMBOL}"
    rf"({_GROUPS}|([0-9]+[.,]?[0-9]*|[.,][0-9]+){_EXPONENT}|inf|infinity){_SYMBOL}[-)]?$"
)


def is_number(cell: str) -> bool:
    """Whether a person would take it for a number, even if reading it needs a setting."""
    return _NUMBER_LIKE.match(cell) is not None


def is_value(cell: str) -> bool:
    """A number, or a written mark for a missing one."""
    return is_number(cell) or (bool(cell) and cell.lower() in MISSING)


@dataclass(slots=True)
class TextColumn:
    """Converts one column block by block. All its cells together decide what kind it is."""

    name: str
    key: str
    index: bool
    keeps_text: bool
    decimal: str
    grouped: bool
    """Whether thousands marks may be dropped, as the user has named the decimal mark."""
    numbers: int = 0
    """Cells that look like numbers, readable or not."""
    words: int = 0
    stray: tuple[int, str] | None = None
    """The line and text of the first cell that is neither a readable number nor missing."""
    integers: bool = True
    """Whether each cell is written just as an int64 prints."""

    def convert(self, cells: Any, lines: Array) -> dict[str, Any]:
        """The arrays to store, by key: float64 with null for what is no number, and any text."""
        if cells.type == pa.string():
            cells = pc.utf8_trim_whitespace(cells)
        arrays = {self.key: self._to_numbers(cells, lines)}
        if self.keeps_text:
            self.integers = self.integers and _are_integers(cells)
            arrays[f"text {self.key}"] = cells
        return arrays

    def _to_numbers(self, cells: Any, lines: Array) -> Any:
        if cells.type == pa.float64() or (self.decimal == "." and self.stray is None):
            with suppress(pa.ArrowInvalid):
                values = cells.cast(pa.float64())
                self.numbers += pc.is_nan(values).false_count
                return values
        text = pc.replace_substring(pc.ascii_lower(cells), "−", "-")
        if self.grouped:
            text = _ungroup(text, self.decimal)
        digits = f"([0-9]+[{self.decimal}]?[0-9]*|[{self.decimal}][0-9]+)"
        readable = pc.match_substring_regex(text, f"^[-+]?({digits}{_EXPONENT}|inf|infinity)$")
        missing = pc.is_in(text, pa.array([*MISSING, "-nan"]))
        odd = pc.indices_nonzero(pc.invert(pc.or_(readable, missing)))
        words = pc.match_substring_regex(cells.take(odd), _NUMBER_LIKE.pattern).false_count
        self.words += words
        self.numbers += readable.true_count + len(odd) - words
        if len(odd) and self.stray is None:
            self.stray = int(lines[odd[0].as_py()]), cells[odd[0].as_py()].as_py()
        text = pc.replace_substring(pc.if_else(readable, text, None), ",", ".")
        return pc.replace_substring(text, "d", "e").cast(pa.float64())  # Fortran's 1.5D+03

    def describe(self, first_line: int, rows: int) -> Column:
        """The column, once all its cells have been converted."""
        return Column(
            self.name,
            self.key,
            TEXT if self.words > self.numbers else NUMBERS if self.numbers else EMPTY,
            text_key=f"text {self.key}" if self.keeps_text else None,
            written_as_integers=self.keeps_text and self.integers,
            index=self.index,
            filled=(self.numbers + self.words) / rows,
            problem=self._problem(*self.stray, first_line) if self.stray else None,
        )

    def _problem(self, line: int, cell: str, first_line: int) -> str:
        if not self.grouped and re.fullmatch(r"[-+−]?[\d.,'\s]+", cell) and is_number(cell):
            remedy = "say which mark is the decimal one with --decimal , or --decimal ."
        elif is_number(cell):
            remedy = "write plain numbers, such as -1234.5"
        else:
            remedy = "correct it, or leave the cell empty if the value is missing"
            if line == first_line:
                remedy += ", or give --header or --skip-rows if the line is not a point"
        return (
            f"line {line:,} has {cell[:40]!r} in column {self.name!r}, where a number belongs; "
            f"{remedy} (or leave the column out with --columns)"
        )


def _are_integers(cells: Any) -> bool:
    with suppress(pa.ArrowInvalid):
        return bool(cells.cast(pa.int64()).cast(pa.string()).equals(cells))
    return False


def _ungroup(text: Any, decimal: str) -> Any:
    """Drop thousands marks, only where they stand between groups of three digits."""
    mark = "[{}' \xa0\u202f]".format("," if decimal == "." else ".")
    pattern = f"^[-+]?[1-9][0-9]{{0,2}}({mark}[0-9]{{3}})+([{decimal}][0-9]*)?$"
    is_grouped = pc.match_substring_regex(text, pattern)
    return pc.if_else(is_grouped, pc.replace_substring_regex(text, mark, ""), text)
