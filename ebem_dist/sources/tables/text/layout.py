"""The separator, header and first row of a text table, from its opening lines."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import NamedTuple

from ebem_dist.errors import InputError, InputSkipped
from ebem_dist.settings.tables import TableReading
from ebem_dist.sources.tables.columns import PLAIN_ID
from ebem_dist.sources.tables.sizes import check_shape
from ebem_dist.sources.tables.text.blocks import SPACE, is_comment, records, split
from ebem_dist.sources.tables.text.cells import is_number, is_value

_SEPARATORS = ("\t", ";", "|", ",", SPACE)
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": SPACE, "whitespace": SPACE}
_SAMPLE_LINES = 400
_SAMPLE_CHARACTERS = 1 << 17
# 1,234 is left out: it may as well be a thousand and more.
_DECIMAL_COMMA = re.compile(r"[-+−]?(?![1-9]\d{0,2},\d{3}$)\d*,\d+([eE][-+]?\d+)?")
_DECIMAL_POINT = re.compile(r"[-+−]?\d*\.\d+([eE][-+]?\d+)?")


class _Row(NamedTuple):
    line: int
    text: str
    cells: list[str]

    @property
    def has_value(self) -> bool:
        return any(map(is_value, self.cells))


@dataclass(frozen=True, slots=True)
class Layout:
    separator: str
    decimal: str
    header: list[str] | None
    samples: list[tuple[str, ...]]
    """The opening cells of each column."""
    first_line: int
    """Where the data begin, counting from 1."""
    stated_count: tuple[int, int] | None
    """The line and the value of a count of rows that stands above the data."""

    def check_count(self, rows: int) -> None:
        if self.stated_count and self.stated_count[1] != rows:
            line, count = self.stated_count
            raise InputError(
                f"if line {line} is a count, it promises {count:,} rows, but there are {rows:,}. "
                f"Otherwise {_misfit(line, self.first_line)}"
            )


def find_layout(lines: list[str], first: int, options: TableReading) -> Layout:
    """`lines` begin at line number `first`, below any that the options skip."""
    separator = _SEPARATOR_NAMES.get(options.separator or "", options.separator)
    separator = separator or _find_separator(_sample(lines), options.decimal)
    sample = _sample(text for _, text in records(lines, first, separator))
    width, _ = _usual_width(sample, separator)
    check_shape(1, width)
    comments = sum(line.split(maxsplit=1)[:1] == ["#"] for line in lines if "#" in line)
    texts = islice(records(lines, first, separator), len(sample) + comments)
    opening = [_Row(line, text, split(text, separator)) for line, text in texts]
    rows = [row for row in opening if not is_comment(row.text, separator, width)]
    numeric = _numeric_positions(rows, width)
    header, start = _header(rows, numeric, width, options)
    above, body = rows[: start - (header is not None)], rows[start:]
    check_shape(len(body), width)
    stated_count = None if header else _check_titles(above, body, separator, options)
    if header is None and options.header is not False:
        header = _commented_header(opening, body[0], separator, width)
    samples = list(zip(*(row.cells for row in body if len(row.cells) == width), strict=True))
    check_shape(len(samples), width)
    decimal = options.decimal or _decimal(body)
    return Layout(separator, decimal, header, samples, body[0].line, stated_count)


def _sample(lines: Iterable[str]) -> list[str]:
    """The first lines that are neither empty nor plainly comments."""
    filled = (line for line in lines if line.strip(' \t,;|"') and line.split()[:1] != ["#"])
    rows = list(islice(filled, _SAMPLE_LINES))
    check_shape(len(rows), 1)
    return rows[: max(40, _SAMPLE_CHARACTERS // len(rows[-1]))]


def _usual_width(lines: list[str], separator: str) -> tuple[int, int]:
    """The commonest number of cells in lines that hold values, and how many lines have it."""
    rows = [split(line, separator) for line in reversed(lines)]
    widths = Counter(len(cells) for cells in rows if any(map(is_value, cells)))
    return widths.most_common(1)[0] if widths else (len(rows[0]), 0)


def _find_separator(lines: list[str], decimal: str | None) -> str:
    """The first candidate that cuts most lines into the same number of cells."""
    fits = {mark: _usual_width(lines, mark) for mark in _SEPARATORS}
    spaced = split(lines[-1], SPACE)
    is_spaced = len(spaced) > 1 and all(is_value(cell) and cell[-1] != "," for cell in spaced)
    if is_spaced or (decimal == "," and '"' not in lines[-1]):
        del fits[","]  # The commas are inside the numbers.
    most = max(count for _, count in fits.values())
    usable = (mark for mark, (width, count) in fits.items() if width > 1 and 2 * count > most)
    return next(usable, SPACE)


def _numeric_positions(rows: list[_Row], width: int) -> list[int]:
    full = [row.cells for row in rows if len(row.cells) == width and row.has_value]
    late = full[len(full) // 2 :]
    positions = [
        at
        for at in range(width)
        if (cells := [row[at] for row in late if row[at]])
        and 2 * sum(map(is_value, cells)) >= len(cells)
    ]
    if not positions and len(rows) == 1:
        raise InputSkipped("it holds no rows of data")
    if not positions and 4 * len({row.text for row in rows}) <= len(rows):
        raise InputSkipped("it holds a few repeated words, such as labels, and no numbers")
    if not positions:
        raise InputError(
            "no rows of numbers were found in its opening lines; if it has some, "
            "give --separator, --skip-rows or --encoding"
        )
    return positions


def _header(
    rows: list[_Row], numeric: list[int], width: int, options: TableReading
) -> tuple[list[str] | None, int]:
    """The column names, if any, and the position in `rows` at which the data begin."""

    def holds_data(row: _Row) -> bool:
        if len(row.cells) != width:
            return False
        cells = [row.cells[at] for at in numeric if row.cells[at]]
        return any(map(is_number, cells)) or all(map(is_value, cells))

    start = next((at for at, row in enumerate(rows) if holds_data(row) and row.has_value), 0)
    if options.skip_rows is not None:
        start = 0 if holds_data(rows[0]) or options.header is not None else 1
    if options.header is False:
        return None, start
    top = start
    while top and holds_data(rows[top - 1]):  # Rows whose numbers are all left blank.
        top -= 1
    names = _fit_names(rows[top - 1], rows[top:], width) if top else None
    if names and _are_names(names, numeric):
        _check_single_header(rows, top, width)
        return names, top
    if options.header:
        start = top  # The names above the numbers may all be blank, as pandas leaves its index.
    if options.header or _is_numbered_header(rows[start:], numeric):
        names = _fit_names(rows[start], rows[start + 1 :], width)
        return (names, start + 1) if names else (None, start)
    return None, start


def _are_names(cells: list[str], numeric: list[int]) -> bool:
    """Words above the numbers, other than a title that a spreadsheet has padded with blanks."""
    is_title = numeric != [0] and not any(cells[1:])
    return not is_title and any(cells[at] and not is_value(cells[at]) for at in numeric)


def _fit_names(row: _Row, body: list[_Row], width: int) -> list[str] | None:
    """The row as one name for each column, allowing for a separator at the end of lines."""
    names = row.cells
    if len(names) >= width and not any(names[width:]):
        return names[:width]
    if len(names) == width - 1 and not any(other.cells[-1] for other in body):
        return [*names, ""]
    if len(names) == width - 1 and body and _has_row_names(row, body):
        return ["", *names]
    return None


def _has_row_names(header: _Row, body: list[_Row]) -> bool:
    """Whether the rows begin with names or numbers of their own, to which R gives no heading."""
    if header.text.startswith('"') and body[0].text.startswith('"'):
        return True
    firsts = [row.cells[0] for row in body]
    are_words = len(set(firsts)) == len(firsts) and not any(map(is_number, firsts))
    # Under a single name, "1,5" and "2,25" may as well have decimal commas.
    are_counted = len(header.cells) > 1 and firsts == [
        str(at + 1) for at in range(max(2, len(body)))
    ]
    return (are_words or are_counted) and not PLAIN_ID.fullmatch(header.cells[0])


def _check_single_header(rows: list[_Row], top: int, width: int) -> None:
    """Refuse a second row of names or a row of units beside the names, which are row `top - 1`."""
    upper, lower = rows[max(0, top - 2)], rows[top - 1]
    is_full = len(upper.cells) == width and sum(map(bool, upper.cells)) >= min(2, width)
    if is_full and upper.line == lower.line - 1:
        raise InputError(
            f"lines {upper.line} and {lower.line} both look like column names; give --skip-rows "
            f"{upper.line} to use the second, or --skip-rows {lower.line} --no-header for neither"
        )
    if top < len(rows) and set(rows[top].cells) - {""} == {"-"}:
        raise InputError(
            f"line {rows[top].line} holds only dashes; remove it if it is a row of units, "
            "or write NA if it is a point with missing values"
        )


def _is_numbered_header(rows: list[_Row], numeric: list[int]) -> bool:
    """Whether a first row of numbers names the columns. Asks where it may."""
    cells = rows[0].cells
    if len(cells) > 2 and cells == ["", *map(str, range(len(cells) - 1))]:
        return True  # pandas writes this for a frame made from an array.
    top = [cells[at] for at in numeric if at < len(cells)]
    if len(top) < 2 or not all(map(str.isdecimal, top)):
        return False
    below = [row.cells[at] for row in rows[1:] if len(row.cells) == len(cells) for at in numeric]
    stands_out = len(below) >= 10 and sum(map(str.isdecimal, below)) < len(below) / 10
    is_rising = all(int(a) < int(b) for a, b in pairwise(top))
    if is_rising and (stands_out or PLAIN_ID.fullmatch(cells[0]) or cells[0].lower() == "name"):
        raise InputError(
            f"line {rows[0].line} ({rows[0].text[:60]!r}) may be column names or a point; "
            "give --header or --no-header"
        )
    return False


def _check_titles(
    above: list[_Row], body: list[_Row], separator: str, options: TableReading
) -> tuple[int, int] | None:
    """Above data with no header, pass over only what cannot be a row or a header.

    Returns the line and value of a row count, which must yet be compared with the rows read.
    """
    # "x" over "1,5" is more likely one column with decimal commas than a title over two.
    may_be_decimal = separator == "," and all(c.lstrip("-").isdecimal() for c in body[0].cells)
    stated_count = None
    for row in above:
        counts = [int(cell) for cell in row.cells if cell.isdecimal()]
        if len(counts) == len(row.cells) and counts[1:2] in ([], [len(body[0].cells)]):
            stated_count = row.line, counts[0]
            if len(above) == 1:
                continue
        is_short = sum(map(bool, row.cells)) == 1 and not may_be_decimal
        is_apart = separator == SPACE and above[-1].line < body[0].line - 1
        is_title = (is_short or is_apart) and not all(map(is_value, row.cells))
        if not is_title or options.skip_rows is not None:
            raise _misfit(row.line, body[0].line)
    return stated_count


def _misfit(line: int, first_line: int) -> InputError:
    return InputError(
        f"line {line} does not have the same columns as the rows from line {first_line} on; "
        f"repair it, give --skip-rows {first_line - 1} to leave it out, "
        "or give --separator or --decimal if the rows are cut in the wrong places"
    )


def _commented_header(rows: list[_Row], top: _Row, separator: str, width: int) -> list[str] | None:
    """numpy.savetxt writes the names as a comment just above the data."""
    for row in rows:
        if row.line == top.line - 1 and row.text.startswith("#"):
            names = split(row.text.lstrip("# "), separator)
            return names if len(names) == width and not any(map(is_number, names)) else None
    return None


def _decimal(rows: list[_Row]) -> str:
    cells = [cell for row in rows for cell in row.cells]
    commas = sum(_DECIMAL_COMMA.fullmatch(cell) is not None for cell in cells)
    return "," if commas and not any(map(_DECIMAL_POINT.fullmatch, cells)) else "."
