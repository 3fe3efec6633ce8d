"""Parquet files, read a few row groups at a time."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ebem_dist.arrays import Array
from ebem_dist.errors import InputError
from ebem_dist.fs import is_url, open_binary
from ebem_dist.sources.tables.sizes import (
    MAX_COLUMNS,
    block_length,
    check_shape,
    check_volume,
    shard_length,
)
from ebem_dist.sources.tables.staging import is_plain_number
from ebem_dist.sources.tables.table import EMPTY, NESTED, NUMBERS, TEXT, Column, Request, Table

_KINDS = (
    (pa.types.is_integer, NUMBERS),
    (pa.types.is_floating, NUMBERS),
    (pa.types.is_decimal, NUMBERS),
    (pa.types.is_null, EMPTY),
    (pa.types.is_boolean, "true or false"),
    (pa.types.is_temporal, "dates or times"),
    (pa.types.is_dictionary, "categories"),
    (pa.types.is_nested, NESTED),
)
_FIT_FLOAT32 = {"halffloat", "float", "int8", "uint8", "int16", "uint16"}


@dataclass(frozen=True, slots=True)
class ParquetSource:
    """A key is a column's name, or that of a list column followed by a zero byte and a position."""

    path: str
    lengths: dict[str, int]
    """The length of each list column whose elements are columns of the table."""

    def blocks(self, keys: Sequence[str], start: int, stop: int) -> Iterator[Sequence[Any]]:
        places = [key.partition("\0") for key in keys]
        names = list(dict.fromkeys(name for name, _, _ in places))
        with _opened(self.path) as file:
            edges = [0, *accumulate(_group_sizes(file))]
            groups = [i for i, (a, b) in enumerate(pairwise(edges)) if a < stop and b > start]
            if not groups:
                return
            at, width = edges[groups[0]], sum(self.lengths.get(name, 1) for name in names)
            length = min(block_length(width), stop - at)
            for batch in file.iter_batches(length, groups, names, use_threads=False):
                if at + len(batch) > start:
                    rows, first = batch[max(0, start - at) : stop - at], max(at, start)
                    read = {name: self._unpacked(rows[name], name, first) for name in names}
                    yield [read[name][:, int(i)] if i else read[name] for name, _, i in places]
                at += len(batch)
                if at >= stop:
                    return

    def _unpacked(self, column: Any, name: str, first: int) -> Any:
        """A list column as an array (rows, length), with NaN for a row that has no list."""
        if name not in self.lengths:
            return column
        width, lengths = self.lengths[name], _lengths(column)
        if len(odd := np.flatnonzero((lengths != width) & (lengths > 0))):
            raise InputError(
                f"row {first + odd[0] + 1:,} has {lengths[odd[0]]} values in column {name!r}, where "
                f"others have {width}; correct it, or leave the column out with --columns"
            )
        values = column.flatten().to_numpy(zero_copy_only=False).reshape(-1, width)
        if lengths.all():
            return values
        padded = np.full((len(column), width), np.nan, np.result_type(values, np.float32))
        padded[lengths > 0] = values
        return padded


def open_parquet(request: Request) -> Table:
    with _opened(request.path) as file:
        check_shape(file.metadata.num_rows, len(file.schema_arrow))
        sizes = _group_sizes(file)
        check_volume(sum(_leaf_values(file.metadata)), request.entry.size)
        lengths = {item.name: n for item in file.schema_arrow if (n := _list_length(file, item))}
        columns = tuple(_describe(file, lengths, request.variable))
    unit = largest = max(sizes)
    if any(size != largest for size in sizes[:-1]):
        # Uneven row groups straddle shards and are decoded twice. That is cheap for small groups.
        is_small = 4 * largest <= shard_length(sum(column.numeric for column in columns))
        unit = 1 if is_small else sum(sizes)
    return Table(request.entry, sum(sizes), columns, ParquetSource(request.path, lengths), unit)


@contextmanager
def _opened(path: str) -> Iterator[Any]:
    # Without a buffer size, or with pre-buffering, Arrow loads whole column chunks.
    with open_binary(path) as stream:
        # For a Python file, Arrow would wait for the GIL at each read.
        source = stream if is_url(path) else pa.OSFile(os.fsencode(path))
        try:
            yield pq.ParquetFile(
                source, pre_buffer=False, buffer_size=1 << 16, page_checksum_verification=True
            )
        except pa.ArrowInvalid as error:
            raise InputError(
                f"it is cut off, damaged or not Parquet ({error}); write or copy it again"
            ) from None
        finally:
            source.close()
            pa.default_memory_pool().release_unused()


def _group_sizes(file: Any) -> list[int]:
    return [file.metadata.row_group(i).num_rows for i in range(file.num_row_groups)]


def _leaf_values(metadata: Any) -> Iterator[int]:
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        yield from (group.column(at).num_values for at in range(group.num_columns))


def _lengths(lists: Any) -> Array:
    return np.asarray(pc.list_value_length(lists).fill_null(0))


def _list_length(file: Any, item: Any) -> int:
    """The length that the opening lists of a column of numbers share, or 0 if there is none."""
    if _kind(item.type) != NESTED or not is_plain_number(
        getattr(item.type, "value_type", item.type)
    ):
        return 0
    for batch in file.iter_batches(256, columns=[item.name], use_threads=False):
        if found := set(_lengths(batch[item.name]).tolist()) - {0}:
            return found.pop() if len(found) == 1 and max(found) <= MAX_COLUMNS else 0
    return 0


def _describe(file: Any, lengths: dict[str, int], variable: str | None) -> Iterator[Column]:
    schema = file.schema_arrow
    if len(set(schema.names)) < len(schema.names):
        twice = max(schema.names, key=schema.names.count)
        raise InputError(f"two columns are named {twice!r}; rename one")
    indexes = (schema.pandas_metadata or {}).get("index_columns", ())
    if variable is not None and variable not in lengths:
        raise InputError(
            f"it has no list column {variable!r} (list columns: {', '.join(lengths) or 'none'}); "
            "change --variable, or choose plain columns with --columns"
        )
    filled = _filled_shares(file.metadata)
    for item in schema:
        name, share = item.name, filled.get(item.name, 1.0)
        stored = item.type.value_type if name in lengths else item.type
        kind, aside = _kind(stored) if share else EMPTY, None
        if kind == NUMBERS and variable not in (None, name):
            aside = f"--variable is {variable}"
        elif name in lengths and variable is None and pa.types.is_integer(stored):
            aside = "a list of whole numbers, which may be codes"
        column = Column(name, name, kind, fits_float32=str(stored) in _FIT_FLOAT32, aside=aside)
        if name not in lengths:
            yield replace(column, index=name in indexes, filled=share)
        for at in range(lengths.get(name, 0)):
            yield replace(column, name=f"{name}_{at + 1}", key=f"{name}\0{at}", group=name)


def _kind(stored: Any) -> str:
    return next((kind for test, kind in _KINDS if test(stored)), TEXT)


def _filled_shares(metadata: Any) -> dict[str, float]:
    """The share of each column's rows that are not null, as far as the file's statistics say."""

    def nulls(group: int, column: int) -> int:
        counts = metadata.row_group(group).column(column).statistics
        return int(counts.null_count) if counts is not None and counts.has_null_count else 0

    groups, columns = range(metadata.num_row_groups), range(metadata.num_columns)
    totals = {metadata.schema.column(at).path: sum(nulls(g, at) for g in groups) for at in columns}
    return {name: 1 - total / metadata.num_rows for name, total in totals.items()}
