"""Parquet files, read a few row groups at a time."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ebem_dist.errors import InputError
from ebem_dist.fs import open_binary
from ebem_dist.sources.tables.sizes import block_length, check_shape, shard_length
from ebem_dist.sources.tables.table import EMPTY, NUMBERS, TEXT, Column, Request, Table

_KINDS = (
    (pa.types.is_integer, NUMBERS),
    (pa.types.is_floating, NUMBERS),
    (pa.types.is_decimal, NUMBERS),
    (pa.types.is_null, EMPTY),
    (pa.types.is_boolean, "true or false"),
    (pa.types.is_temporal, "dates or times"),
    (pa.types.is_dictionary, "categories"),
    (pa.types.is_nested, "nested values"),
)
_FIT_FLOAT32 = {"halffloat", "float", "int8", "uint8", "int16", "uint16"}


@dataclass(frozen=True, slots=True)
class ParquetSource:
    path: str

    def blocks(self, keys: Sequence[str], start: int, stop: int) -> Iterator[Sequence[Any]]:
        with _opened(self.path) as file:
            edges = [0, *accumulate(_group_sizes(file))]
            groups = [i for i, (a, b) in enumerate(pairwise(edges)) if a < stop and b > start]
            if not groups:
                return
            at = edges[groups[0]]
            length = min(block_length(len(keys)), stop - at)
            for batch in file.iter_batches(length, groups, list(keys), use_threads=False):
                if at + len(batch) > start:
                    yield batch[max(0, start - at) : stop - at].select(keys).columns
                at += len(batch)
                if at >= stop:
                    return


def open_parquet(request: Request) -> Table:
    with _opened(request.path) as file:
        check_shape(file.metadata.num_rows, len(file.schema_arrow))
        columns, sizes = _describe(file), _group_sizes(file)
    unit = largest = max(sizes)
    if any(size != largest for size in sizes[:-1]):
        # Uneven row groups straddle shards and are decoded twice. That is cheap for small groups.
        is_small = 4 * largest <= shard_length(sum(column.numeric for column in columns))
        unit = 1 if is_small else sum(sizes)
    return Table(request.entry, sum(sizes), columns, ParquetSource(request.path), unit)


@contextmanager
def _opened(path: str) -> Iterator[Any]:
    # Without a buffer size, or with pre-buffering, Arrow loads whole column chunks.
    with open_binary(path) as stream:
        try:
            yield pq.ParquetFile(
                stream, pre_buffer=False, buffer_size=1 << 16, page_checksum_verification=True
            )
        except pa.ArrowInvalid as error:
            raise InputError(
                f"it is cut off, damaged or not Parquet ({error}); write or copy it again"
            ) from None
        finally:
            pa.default_memory_pool().release_unused()


def _group_sizes(file: Any) -> list[int]:
    return [file.metadata.row_group(i).num_rows for i in range(file.num_row_groups)]


def _describe(file: Any) -> tuple[Column, ...]:
    schema = file.schema_arrow
    if len(set(schema.names)) < len(schema.names):
        twice = max(schema.names, key=schema.names.count)
        raise InputError(f"two columns are named {twice!r}; rename one")
    indexes = (schema.pandas_metadata or {}).get("index_columns", ())
    valueless = _all_null(file.metadata)
    return tuple(
        Column(
            name=item.name,
            key=item.name,
            kind=EMPTY
            if item.name in valueless
            else next((kind for test, kind in _KINDS if test(item.type)), TEXT),
            fits_float32=str(item.type) in _FIT_FLOAT32,
            index=item.name in indexes,
        )
        for item in schema
    )


def _all_null(metadata: Any) -> set[str]:
    """The columns that the file's statistics show to hold no value."""

    def is_null(group: int, column: int) -> bool:
        counts = metadata.row_group(group).column(column).statistics
        return bool(counts is not None and counts.has_null_count and not counts.num_values)

    return {
        metadata.schema.column(column).path
        for column in range(metadata.num_columns)
        if all(is_null(group, column) for group in range(metadata.num_row_groups))
    }
