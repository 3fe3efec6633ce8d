"""From the bytes of a text table to columns of cells, with the line of every row."""

import csv
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ebem_dist.arrays import Array
from ebem_dist.errors import InputError
from ebem_dist.fs import open_binary
from ebem_dist.sources.tables.spelling import is_number, is_value

SPACE = " "
"""As a separator, any run of spaces and tabs."""

_MAX_LINE = 1 << 20
_MAX_QUOTED_LINES = 200


@contextmanager
def open_text(path: str, encoding: str | None, *, gzipped: bool) -> Iterator[TextIO]:
    with open_binary(path) as stream:
        source = gzip.GzipFile(fileobj=stream) if gzipped else stream
        try:
            # Bytes that do not decode are let through, so that read_lines can give their line.
            yield io.TextIOWrapper(source, encoding or "utf-8", "surrogateescape")
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise InputError(
                f"its gzip data are cut off or damaged ({error}); write or copy it again"
            ) from None
        except UnicodeError as error:
            raise InputError(f"it is not {encoding} text ({error}); change --encoding") from None


def read_lines(stream: TextIO, size: int, first: int) -> list[str]:
    """About `size` characters as whole lines, of which the first is line number `first`."""
    text, rest = stream.read(size), stream.readline(_MAX_LINE)
    text += rest
    if len(rest) == _MAX_LINE:
        line = first + text.count("\n", 0, -1)
        raise InputError(f"line {line:,} is over a million characters; put each point on a line")
    if not text.isascii() and (bad := re.search("[\udc80-\udcff]", text)):
        line = first + text.count("\n", 0, bad.start())
        raise InputError(
            f"line {line:,} is not in the expected encoding; if the file is text, "
            "give --encoding, such as cp1252 or utf-16"
        )
    return text.replace("\ufeff", "").removesuffix("\n").split("\n") if text else []


def split(line: str, separator: str) -> list[str]:
    """The cells of one line."""
    if separator == SPACE:
        line = line.strip().replace("\t", SPACE)
    if '"' not in line:
        cells = line.split(None if separator == SPACE else separator)
    else:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def is_comment(line: str, separator: str, width: int) -> bool:
    """A row may begin with # too: #N/A, a colour, a numbered id."""
    if not line.lstrip().startswith("#"):
        return False
    cells = split(line, separator)
    is_row = len(cells) == width and not line.lstrip().startswith("# ")
    return not (is_row and any(map(is_value, cells)))


def join_quoted(lines: list[str], first: int, separator: str, stream: TextIO) -> list[str]:
    """Join the lines of each cell that has line breaks, reading on if the last is unfinished.

    Blank lines take the place of those joined, so that positions still give line numbers.
    """
    mark = r" \t" if separator == SPACE else re.escape(separator)
    padding = "" if separator == SPACE else " *+"
    cell = rf'{padding}(?:"(?:[^"]|"")*+"[^{mark}]*+|[^"{mark}][^{mark}]*+)?+'
    unclosed = re.compile(rf'(?!\s*#)(?:{cell}[{mark}])* *"(?:[^"]|"")*+').fullmatch
    for start in [i for i, line in enumerate(lines) if '"' in line and line.count('"') % 2]:
        end = start
        while unclosed(lines[start]):
            end += 1
            if end == len(lines):
                lines += read_lines(stream, 0, first + end)
            if end == len(lines) or end - start > _MAX_QUOTED_LINES:
                raise _stray_quote(first + start)
            if _look_alike(lines[start], lines[end], separator):
                raise _stray_quote(first + start)
            lines[start], lines[end] = f"{lines[start]}\n{lines[end]}", ""
    return lines


def _look_alike(record: str, line: str, separator: str) -> bool:
    """Whether, quotes aside, these are two rows, which a stray quote would silently merge."""
    first, second = (
        [is_number(cell) for cell in split(text.replace('"', "q"), separator)]
        for text in (record.partition("\n")[0], line)
    )
    return first == second and any(first)


def _stray_quote(line: int) -> InputError:
    return InputError(f"line {line:,} opens a quote and does not close it; close or remove it")


def parse(lines: list[str], first: int, separator: str, width: int) -> tuple[list[Any], Array]:
    """A string array for each column, and each row's line. Drops empty rows and comments."""
    rows = pa.array(lines, pa.string())
    bare = pc.ascii_trim(rows, f" \t\x1a{separator}")
    keep = pc.binary_length(bare).to_numpy() > 0
    for at in pc.indices_nonzero(pc.starts_with(bare, "#")).to_pylist():
        keep[at] = not is_comment(lines[at], separator, width)
    if width > 1:
        for at in pc.indices_nonzero(pc.starts_with(bare, '""')).to_pylist():
            keep[at] = any(split(lines[at], separator))
    numbers = first + np.flatnonzero(keep)
    if not len(numbers):
        return [], numbers
    rows = (bare if separator == SPACE else rows).filter(keep)
    return _read_csv(_tidy(rows, separator), numbers, separator, width), numbers


def _tidy(rows: Any, separator: str) -> Any:
    """Arrow's reader takes neither runs of spaces nor a space before an opening quote."""
    is_quoted = pc.max(pc.find_substring(rows, '"')).as_py() >= 0
    if separator == SPACE and not is_quoted:
        return pc.binary_join(pc.ascii_split_whitespace(rows), SPACE)
    if separator == SPACE:
        rows = pc.replace_substring(rows, "\t", SPACE)
    if not is_quoted:
        return rows
    return pc.replace_substring_regex(rows, rf'("[^"]*")|(\x{ord(separator):02x}) +', r"\1\2")


def _read_csv(rows: Any, numbers: Array, separator: str, width: int) -> list[Any]:
    text = pc.binary_join(pa.ListArray.from_arrays([0, len(rows)], rows), "\n")[0].as_buffer()
    names = [str(i) for i in range(width)]
    ragged: list[Any] = []

    def refuse(row: Any) -> str:
        ragged.append(row)
        return "error"

    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(text.to_pybytes() + b"\n"),
            pyarrow.csv.ReadOptions(
                column_names=names, use_threads=False, block_size=len(text) + 2
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator, newlines_in_values=True, invalid_row_handler=refuse
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        if not ragged:
            raise
        row = ragged[0]
        raise InputError(
            f"line {numbers[row.number - 1]:,} ({row.text[:60]!r}) has {row.actual_columns} "
            f"cell(s) where the table has {width}; repair the line, remove it if it is a footer, "
            f"or give --separator if that is not {separator!r}"
        ) from None
    if len(table) != len(rows):
        raise InputError(
            f"a quote between lines {numbers[0]:,} and {numbers[-1]:,} is not closed; "
            "close or remove it"
        )
    return [column.combine_chunks() for column in table.columns]
