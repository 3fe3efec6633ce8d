"""Text tables, converted once to a scratch copy that can be read by range."""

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

from ebem_dist import fs
from ebem_dist.errors import InputError
from ebem_dist.sources.listing.entry import Entry
from ebem_dist.sources.tables.columns import is_read_as_text
from ebem_dist.sources.tables.sizes import shard_length
from ebem_dist.sources.tables.staging import Staged
from ebem_dist.sources.tables.table import Request, Table
from ebem_dist.sources.tables.text.blocks import parse_as_text, parse_plain, read_block
from ebem_dist.sources.tables.text.cells import TextColumn, is_value
from ebem_dist.sources.tables.text.layout import Layout, find_layout

_HEAD_CHARACTERS = 1 << 20
_BLOCK_CHARACTERS = 1 << 23
_SUMMARY = re.compile(r"(?i)((grand |sub)?totals?|sum|summe|gesamt|mean|average):?")


def open_text(request: Request) -> Table:
    entry, options = request.entry, request.options
    # Spark writes an empty partition as a file of no bytes. Any other is a copy that failed.
    if entry.size == 0 and not fs.basename(entry.name).startswith("part"):
        raise InputError("it is empty, with no rows; write or copy it again")
    with _decoded(entry, options.encoding) as stream:
        skipped = options.skip_rows or 0
        if not all(stream.readline() for _ in range(skipped)):
            raise InputError(f"it has fewer than {skipped:,} lines; lower --skip-rows")
        head = read_block(stream, _HEAD_CHARACTERS, skipped + 1).split("\n")
        layout = find_layout(head, skipped + 1, options)
        columns = _columns(layout, request)
        body = "\n".join(head[layout.first_line - skipped - 1 :])
        staged = Staged(request, shard_length(len(columns)))
        rows = staged.write(_batches(body, stream, layout, columns))
    layout.check_count(rows)
    described = tuple(column.describe(layout.first_line, rows) for column in columns)
    return Table(entry, rows, described, staged, staged.part_rows)


@contextmanager
def _decoded(entry: Entry, encoding: str | None) -> Iterator[TextIO]:
    with fs.open_binary(entry.paths[0]) as stream:
        is_packed = stream.read(2) == b"\x1f\x8b"
        stream.seek(0)
        source = gzip.GzipFile(fileobj=stream) if is_packed else stream
        try:
            # Bytes that do not decode are let through, so that read_block can give their line.
            yield io.TextIOWrapper(source, encoding or "utf-8", "surrogateescape")
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise InputError(
                f"its gzip data are cut off or damaged ({error}); write or copy it again"
            ) from None
        except (UnicodeError, LookupError) as error:
            raise InputError(f"it is not {encoding} text ({error}); change --encoding") from None


def _columns(layout: Layout, request: Request) -> list[TextColumn]:
    """Name the columns. Any that may serve as an id keeps its text, so that 007 stays 007."""
    columns: dict[str, TextColumn] = {}
    for at, cells in enumerate(layout.samples):
        heading = layout.header[at] if layout.header else None
        is_index = at == 0 and heading == ""  # pandas and R give their row names no heading.
        name = heading or ("index" if is_index else str(at + 1))
        while name in columns:
            name += f" ({at + 1})"
        counts = all(map(str.isdecimal, cells)) and int(cells[-1]) - int(cells[0]) == len(cells) - 1
        keeps_text = counts or is_read_as_text(name, request)
        grouped = request.options.decimal is not None
        columns[name] = TextColumn(name, str(at), is_index, keeps_text, layout.decimal, grouped)
    return list(columns.values())


def _batches(text: str, stream: TextIO, layout: Layout, columns: list[TextColumn]) -> Iterator[Any]:
    """A record batch for `text`, which begins the data, and for each further block of the stream."""
    types = {
        column.key: pa.string()
        if column.keeps_text or not all(map(is_value, filter(None, cells)))
        else pa.float64()
        for column, cells in zip(columns, layout.samples, strict=True)
    }
    first, summary = layout.first_line, None
    while text:
        height = text.count("\n")
        table = parse_plain(text, layout.separator, layout.decimal, types)
        if table is not None and len(table) == height:
            cells = [column.combine_chunks() for column in table.columns]
            lines = np.arange(first, first + height)
        else:
            cells, lines = parse_as_text(text, first, layout.separator, len(columns))
        if len(lines):
            pairs = zip(columns, cells, strict=True)
            yield pa.record_batch(
                {k: v for c, own in pairs for k, v in c.convert(own, lines).items()}
            )
            summary = _summary(cells, lines[-1])
        first += height
        text = read_block(stream, _BLOCK_CHARACTERS, first)
    if summary:
        raise InputError(summary)


def _summary(cells: list[Any], line: int) -> str | None:
    """A message if the last row is one of totals, which would otherwise be taken for a point."""
    for column in cells:
        last = str(column[-1].as_py()).strip()
        if _SUMMARY.fullmatch(last) and pc.equal(column, column[-1]).true_count == 1:
            return (
                f"line {line:,} is marked {last!r}, so it is a summary and not a point; remove it"
            )
    return None
