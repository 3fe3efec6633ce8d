"""Blocks of text through Arrow's CSV reader, with the line of every row for messages."""

import csv
import re
from collections.abc import Iterator
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.csv import ConvertOptions, ParseOptions, ReadOptions, read_csv

from ebem_dist.arrays import Array
from ebem_dist.errors import InputError
from ebem_dist.sources.tables.text.cells import MISSING, is_number, is_value

SPACE = " "
"""As a separator, any run of spaces and tabs."""

_MAX_QUOTED_LINES = 200
_MAX_LINE = 1 << 20
_NULLS = [*MISSING, *map(str.upper, MISSING), "NaN", "None"]


def read_block(stream: TextIO, size: int, first: int) -> str:
    """About `size` characters, from line `first` to the end of a line outside any quotes."""
    lines = [stream.read(size)]
    quotes = lines[0].count('"') if '"' in lines[0] else 0
    while len(lines) == 1 or (quotes % 2 and len(lines) <= _MAX_QUOTED_LINES):
        lines.append(stream.readline(_MAX_LINE))
        quotes += lines[-1].count('"')
        if len(lines[-1]) == _MAX_LINE:
            line = first + "".join(lines[:-1]).count("\n")
            raise InputError(f"line {line:,} is over a million characters; give each point a line")
    text = "".join(lines).replace("\ufeff", "")
    if not text.isascii() and (bad := re.search("[\udc80-\udcff]", text)):
        line = first + text.count("\n", 0, bad.start())
        raise InputError(
            f"line {line:,} is not in the expected encoding; if the file is text, "
            "give --encoding, such as cp1252 or utf-16"
        )
    return text if text.endswith("\n") or not text else text + "\n"


def split(line: str, separator: str) -> list[str]:
    """The cells of one line."""
    if separator == SPACE:
        line = line.strip().replace("\t", SPACE)
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def is_comment(line: str, separator: str, width: int) -> bool:
    """A row may begin with # too: #N/A, a colour, a numbered id."""
    if not line.lstrip().startswith("#"):
        return False
    cells = split(line, separator)
    is_row = len(cells) == width and not line.lstrip().startswith("# ")
    return not (is_row and any(map(is_value, cells)))


def records(lines: list[str], first: int, separator: str) -> Iterator[tuple[int, str]]:
    """The line number and text of each record, which has several lines if a quoted cell has."""
    end, blank = 0, f' \t\x1a"{separator}'
    for at, line in enumerate(lines):
        # pandas writes "" for a missing value in a table of one column.
        if at < end or not (line.strip(blank) or line == '""'):
            continue
        if line.count('"') % 2 and not line.lstrip().startswith("# "):
            rest = [*lines[at : at + _MAX_QUOTED_LINES], ""]
            reader = csv.reader(rest, delimiter=separator, skipinitialspace=True)
            next(reader)
            end, line = at + reader.line_num, "\n".join(rest[: reader.line_num])
            # If the lines would be rows of one kind but for the quote, it has swallowed them.
            plain = line.replace('"', "q").split("\n")
            top, *others = (list(map(is_number, split(text, separator))) for text in plain)
            if reader.line_num == len(rest) or (any(top) and top in others):
                raise InputError(
                    f"line {first + at:,} opens a quote and does not close it; close or remove it"
                )
        yield first + at, line


def parse_plain(text: str, separator: str, decimal: str, types: dict[str, Any]) -> Any | None:
    """The block as an Arrow table of these types, or None if it needs `parse_as_text`."""
    if "#" in text or ('"' in text and (text.count('"') % 2 or f'{separator} "' in text)):
        return None
    try:
        table = read_csv(
            pa.py_buffer(_tidy(text, SPACE) if separator == SPACE else text.encode()),
            ReadOptions(column_names=list(types)),
            ParseOptions(delimiter=separator),
            ConvertOptions(column_types=types, null_values=_NULLS, decimal_point=decimal),
        )
    except pa.ArrowInvalid:
        return None
    # A row with no number may be a blank one. As text, it can be told from a row of NA.
    filled = np.zeros(len(table), bool)
    for column in table.columns:
        if column.type == pa.float64() and not filled.all():
            filled |= column.is_valid().to_numpy()
    return table if filled.all() else None


def parse_as_text(text: str, first: int, separator: str, width: int) -> tuple[list[Any], Array]:
    """Trimmed cells for each column, and each row's line. Blank rows and comments are dropped."""
    found = records(text.split("\n"), first, separator)
    rows = {line: row for line, row in found if not is_comment(row, separator, width)}
    lines, names, ragged = np.array(list(rows)), [str(at) for at in range(width)], []
    if not rows:
        return [], lines

    def set_aside(row: Any) -> str:
        ragged.append(row)
        return "skip"

    data = _tidy("\n".join([*rows.values(), ""]), separator)
    table = read_csv(
        pa.py_buffer(data),
        ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
        ParseOptions(delimiter=separator, newlines_in_values=True, invalid_row_handler=set_aside),
        ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    if ragged:
        row = ragged[0]
        raise InputError(
            f"line {lines[row.number - 1]:,} ({row.text[:60]!r}) has {row.actual_columns} cell(s) "
            f"where the table has {width}; repair the line, remove it if it is a footer, "
            f"or give --separator if that is not {separator!r}"
        )
    if len(table) != len(rows):
        raise InputError(f"a quote after line {first - 1:,} is not closed; close or remove it")
    return [column.combine_chunks() for column in table.columns], lines


def _tidy(text: str, separator: str) -> Any:
    """The text as bytes, without what Arrow does not take: runs of spaces, or one before a quote."""
    is_quoted = '"' in text
    if separator != SPACE and not is_quoted:
        return text.encode()
    lines = pc.split_pattern(pa.scalar(text), "\n").values
    if separator == SPACE:
        lines = pc.ascii_trim_whitespace(pc.replace_substring(lines, "\t", SPACE))
    if is_quoted:
        lines = pc.replace_substring_regex(lines, rf'("[^"]*")|(\x{ord(separator):02x}) +', r"\1\2")
    else:
        lines = pc.binary_join(pc.ascii_split_whitespace(lines), SPACE)
    return (
        pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")[0].as_py().encode()
    )
