"""From a column of text cells to numbers, with a tally of whatever is not one."""

import re
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ebem_dist.arrays import Array
from ebem_dist.sources.tables.records import EMPTY, NUMBERS, TEXT
from ebem_dist.sources.tables.spelling import MISSING, NUMBER_LIKE, is_number, number_pattern

_PLAIN_INTEGER = "^(0|-?[1-9][0-9]*)$"


@dataclass(slots=True)
class Tally:
    """Converts one column block by block. Its kind is decided by all its cells, at the end."""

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

    def convert(self, cells: Any, lines: Array) -> Any:
        """Trimmed cells as float64, with null for any that is not a number."""
        self.integers = self.integers and _are_integers(cells)
        if self.decimal == "." and self.stray is None:
            try:
                values = cells.cast(pa.float64())
            except pa.ArrowInvalid:
                pass
            else:
                self.numbers += len(values) - pc.is_nan(values).true_count
                return values
        return self._convert_mixed(cells, lines)

    def _convert_mixed(self, cells: Any, lines: Array) -> Any:
        text = pc.replace_substring(pc.ascii_lower(cells), "−", "-")
        if self.grouped:
            text = _ungroup(text, self.decimal)
        readable = pc.match_substring_regex(text, number_pattern(self.decimal))
        missing = pc.is_in(text, pa.array([*MISSING, "-nan"]))
        odd = pc.indices_nonzero(pc.invert(pc.or_(readable, missing)))
        words = len(odd) - pc.match_substring_regex(cells.take(odd), NUMBER_LIKE).true_count
        self.words += words
        self.numbers += readable.true_count + len(odd) - words
        if len(odd) and self.stray is None:
            self.stray = int(lines[odd[0].as_py()]), cells[odd[0].as_py()].as_py()
        text = pc.replace_substring(pc.if_else(readable, text, None), ",", ".")
        return pc.replace_substring(text, "d", "e").cast(pa.float64())  # Fortran's 1.5D+03

    @property
    def kind(self) -> str:
        if self.words > self.numbers:
            return TEXT
        return NUMBERS if self.numbers else EMPTY

    def problem(self, name: str, first_line: int) -> str | None:
        if self.stray is None:
            return None
        line, cell = self.stray
        if not self.grouped and re.fullmatch(r"[-+−]?[\d.,'\s]+", cell) and is_number(cell):
            remedy = "say which mark is the decimal one with --decimal , or --decimal ."
        elif is_number(cell):
            remedy = "write plain numbers, such as -1234.5"
        else:
            remedy = "correct it, or leave the cell empty if the value is missing"
            if line == first_line:
                remedy += ", or give --header or --skip-rows if the line is not a point"
        return (
            f"line {line:,} has {cell[:40]!r} in column {name!r}, where a number belongs; "
            f"{remedy} (or leave the column out with --columns)"
        )


def _are_integers(cells: Any) -> bool:
    if pc.match_substring_regex(cells, _PLAIN_INTEGER).false_count:
        return False
    try:
        cells.cast(pa.int64())
    except pa.ArrowInvalid:
        return False
    return True


def _ungroup(text: Any, decimal: str) -> Any:
    """Drop thousands marks, only where they stand between groups of three digits."""
    mark = "[{}' \xa0\u202f]".format("," if decimal == "." else ".")
    pattern = f"^[-+]?[1-9][0-9]{{0,2}}({mark}[0-9]{{3}})+([{decimal}][0-9]*)?$"
    is_grouped = pc.match_substring_regex(text, pattern)
    if not is_grouped.true_count:
        return text
    return pc.if_else(is_grouped, pc.replace_substring_regex(text, mark, ""), text)
