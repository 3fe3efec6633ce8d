"""Text tables, converted once to Parquet.

Each column is kept both as numbers and as written. Only the whole file shows which columns are
numeric, and any of them may later be asked for as an id, where 007 must stay 007.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TextIO

import pyarrow as pa
import pyarrow.compute as pc

from ebem_dist.arrays import Array
from ebem_dist.errors import InputError
from ebem_dist.sources.listing.entry import Entry
from ebem_dist.sources.tables.cells import Tally
from ebem_dist.sources.tables.layout import Layout, find_layout, find_separator, misfit
from ebem_dist.sources.tables.lines import join_quoted, open_text, parse, read_lines
from ebem_dist.sources.tables.records import Column, Table, TextOptions, shard_length
from ebem_dist.sources.tables.staging import Staged, stem_for

_HEAD_CHARACTERS = 1 << 20
_BLOCK_CHARACTERS = 1 << 21
_SUMMARY = re.compile(r"(?i)((grand |sub)?totals?|sum|summe|gesamt|mean|average):?")


@dataclass(frozen=True, slots=True)
class TextSource:
    staged: Staged
    integers: frozenset[str]
    """The columns that lose nothing as int64."""

    def numbers(self, keys: Sequence[str], start: int, stop: int) -> Iterator[Sequence[Array]]:
        return self.staged.numbers(keys, start, stop)

    def cells(self, key: str, start: int, stop: int) -> Any:
        written = self.staged.cells(_written(key), start, stop)
        return written.cast(pa.int64()) if key in self.integers else written


def convert(entry: Entry, scratch: str, options: TextOptions) -> Table:
    gzipped = entry.name.lower().endswith(".gz")
    with open_text(entry.paths[0], options.encoding, gzipped=gzipped) as stream:
        first = _skip(stream, options.skip_rows or 0)
        head = read_lines(stream, _HEAD_CHARACTERS, first)
        separator = options.delimiter or find_separator(head, options.decimal)
        head = join_quoted(head, first, separator, stream)
        layout = find_layout(head, first, separator, options)
        tallies = [Tally(layout.decimal, options.decimal is not None) for _ in range(layout.width)]
        staged = Staged(stem_for(entry, scratch, options), shard_length(layout.width))
        blocks = _blocks(stream, head[layout.first_line - first :], layout)
        rows = staged.write(_batches(_refuse_summary(blocks), tallies))
    if layout.promise and layout.promise[1] != rows:
        line, count = layout.promise
        raise InputError(
            f"if line {line} is a count, it promises {count:,} rows, but there are {rows:,}. "
            f"Otherwise {misfit(line, layout.first_line)}"
        )
    integers = frozenset(str(at) for at, tally in enumerate(tallies) if tally.integers)
    source = TextSource(staged, integers)
    return Table(entry, rows, _columns(layout, tallies), staged.part_rows, source)


def _skip(stream: TextIO, count: int) -> int:
    """Drop lines, and give the number of the next."""
    for _ in range(count):
        if not stream.readline():
            raise InputError(f"it has fewer than {count:,} lines; lower --skip-rows")
    return count + 1


def _blocks(stream: TextIO, lines: list[str], layout: Layout) -> Iterator[tuple[list[Any], Array]]:
    """Trimmed cells by column, and their lines, from `lines` and then the rest of the stream."""
    first = layout.first_line
    size = _BLOCK_CHARACTERS * min(4, 1 + layout.width // 64)
    while lines:
        columns, numbers = parse(lines, first, layout.separator, layout.width)
        if len(numbers):
            yield [pc.utf8_trim_whitespace(column) for column in columns], numbers
        first += len(lines)
        lines = join_quoted(read_lines(stream, size, first), first, layout.separator, stream)


def _refuse_summary(blocks: Iterable[tuple[list[Any], Array]]) -> Iterator[tuple[list[Any], Array]]:
    """Pass the blocks on. A row of totals at the end would otherwise be taken for a point."""
    columns: list[Any] = []
    for columns, lines in blocks:
        yield columns, lines
    for column in columns:
        last = column[-1].as_py()
        if _SUMMARY.fullmatch(last) and pc.equal(column, last).true_count == 1:
            raise InputError(
                f"line {lines[-1]:,} is marked {last!r}, so it is a summary and not a point; "
                "remove it"
            )


def _batches(blocks: Iterable[tuple[list[Any], Array]], tallies: list[Tally]) -> Iterator[Any]:
    keys = [str(at) for at in range(len(tallies))]
    for columns, lines in blocks:
        values = [t.convert(cells, lines) for t, cells in zip(tallies, columns, strict=True)]
        yield pa.record_batch(values + columns, names=[*keys, *map(_written, keys)])


def _written(key: str) -> str:
    return f"text {key}"


def _columns(layout: Layout, tallies: list[Tally]) -> tuple[Column, ...]:
    columns: dict[str, Column] = {}
    for at, tally in enumerate(tallies):
        heading = layout.header[at] if layout.header else None
        # pandas and R leave the heading of their row names blank.
        is_index = at == 0 and heading == ""
        name = heading or ("index" if is_index else str(at + 1))
        while name in columns:
            name += f" ({at + 1})"
        problem = tally.problem(name, layout.first_line)
        columns[name] = Column(name, str(at), tally.kind, index=is_index, problem=problem)
    return tuple(columns.values())
