"""Parquet files, read a few row groups at a time."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ebem_dist.arrays import Array
from ebem_dist.errors import InputError
from ebem_dist.fs import open_binary
from ebem_dist.sources.tables.records import EMPTY, NUMBERS, TEXT, Column, block_length

_OTHER_KINDS = (
    (pa.types.is_null, EMPTY),
    (pa.types.is_boolean, "true or false"),
    (pa.types.is_temporal, "dates or times"),
    (pa.types.is_dictionary, "categories"),
    (pa.types.is_nested, "nested values"),
)


@dataclass(frozen=True, slots=True)
class ParquetSource:
    path: str

    def numbers(self, keys: Sequence[str], start: int, stop: int) -> Iterator[Sequence[Array]]:
        for batch in self.batches(keys, start, stop):
            yield [_to_numpy(batch.column(key)) for key in keys]

    def cells(self, key: str, start: int, stop: int) -> Any:
        parts = [batch.column(key) for batch in self.batches([key], start, stop)]
        if pa.types.is_dictionary(parts[0].type):
            parts = [part.dictionary_decode() for part in parts]
        return pa.concat_arrays(parts)

    def batches(self, keys: Sequence[str], start: int, stop: int) -> Iterator[Any]:
        """Record batches that cover the rows, decoded from the row groups that hold them."""
        with open_parquet(self.path) as file:
            edges = [0, *accumulate(group_sizes(file))]
            groups = [i for i, (a, b) in enumerate(pairwise(edges)) if a < stop and b > start]
            if not groups:
                return
            at = edges[groups[0]]
            length = min(block_length(len(keys)), stop - at)
            for batch in file.iter_batches(length, groups, list(keys), use_threads=False):
                if at + len(batch) > start:
                    yield batch[max(0, start - at) : stop - at]
                at += len(batch)
                if at >= stop:
                    return


@contextmanager
def open_parquet(path: str) -> Iterator[Any]:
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


def group_sizes(file: Any) -> list[int]:
    return [file.metadata.row_group(i).num_rows for i in range(file.num_row_groups)]


def describe(file: Any) -> tuple[Column, ...]:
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
            kind=EMPTY if item.name in valueless else _kind(item.type),
            single=_is_single(item.type),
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


def _kind(dtype: Any) -> str:
    if pa.types.is_integer(dtype) or pa.types.is_floating(dtype) or pa.types.is_decimal(dtype):
        return NUMBERS
    return next((kind for test, kind in _OTHER_KINDS if test(dtype)), TEXT)


def _is_single(dtype: Any) -> bool:
    if pa.types.is_floating(dtype):
        return bool(dtype.bit_width <= 32)
    return bool(pa.types.is_integer(dtype) and dtype.bit_width <= 16)


def _to_numpy(column: Any) -> Array:
    """A view where there are no nulls, and otherwise floats with NaN."""
    if not (pa.types.is_floating(column.type) or pa.types.is_integer(column.type)):
        column = column.cast(pa.float64())
    values: Array = column.to_numpy(zero_copy_only=False)
    return values
