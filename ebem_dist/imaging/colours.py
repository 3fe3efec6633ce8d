"""Integer pixels as keys: exact counts of distinct colours, and tables indexed by colour."""

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from ebem_dist.accelerate import inner, kernel
from ebem_dist.arrays import Array
from ebem_dist.mixture.block import readable


class Histogram(NamedTuple):
    keys: Array
    """Ascending."""
    counts: Array

    def colours(self, channels: int, dtype: str) -> Array:
        if channels == 1:
            return self.keys.astype(dtype)[:, None]
        return (self.keys[:, None] >> np.arange(channels, dtype=np.uint32)[::-1] * 8).astype(dtype)


_RUN = 2048


@inner
def _keys(rows: Array, start: int, keys: Array) -> int:
    """Fill in the keys of a run of rows. Apart from the table, this loop is vectorised."""
    count, channels = min(_RUN, len(rows) - start), rows.shape[1]
    flat = rows.reshape(-1)[start * channels :]
    if channels == 3:
        for i in range(count):
            keys[i] = flat[3 * i] << 16 | flat[3 * i + 1] << 8 | flat[3 * i + 2]
    else:
        for i in range(count):
            keys[i] = flat[i] if channels == 1 else flat[2 * i] << 8 | flat[2 * i + 1]
    return count


@kernel
def _count(rows: Array, table: Array) -> None:
    keys = np.empty(_RUN, np.uint32)
    for start in range(0, len(rows), _RUN):
        for i in range(_keys(rows, start, keys)):
            table[keys[i]] += 1


@kernel
def _collect(table: Array, keys: Array, counts: Array) -> None:
    found = 0
    for key in range(len(table)):
        if table[key]:
            keys[found], counts[found] = key, table[key]
            found += 1


def histogram(parts: Iterable[Array], bits: int) -> Histogram:
    """Count (n, channels) rows, fewer than 2^32 in all."""
    table = np.zeros(1 << bits, np.uint32)
    for rows in parts:
        _count(readable(rows), table)
    size = np.count_nonzero(table)
    found = Histogram(np.empty(size, np.uint32), np.empty(size, np.int64))
    _collect(table, *found)
    return found


@kernel
def _union(a: Array, of_a: Array, b: Array, of_b: Array, keys: Array, counts: Array) -> int:
    i = j = found = 0
    while i < len(a) or j < len(b):
        left = np.int64(a[i]) if i < len(a) else 1 << 40
        right = np.int64(b[j]) if j < len(b) else 1 << 40
        keys[found] = min(left, right)
        counts[found] = (of_a[i] if left <= right else 0) + (of_b[j] if right <= left else 0)
        i, j, found = i + int(left <= right), j + int(right <= left), found + 1
    return found


def merge_histograms(parts: Sequence[Histogram]) -> Histogram:
    def union(a: Histogram, b: Histogram) -> Histogram:
        keys, counts = (np.empty(len(a.keys) + len(b.keys), side.dtype) for side in a)
        size = _union(*a, *b, keys, counts)
        return Histogram(keys[:size], counts[:size])

    return reduce(union, parts)


@kernel
def look_up(rows: Array, table: Array, found: Array) -> None:
    """Fill `found` (n,) with the table's entry for the colour of each of (n, channels) rows."""
    keys = np.empty(_RUN, np.uint32)
    for start in range(0, len(rows), _RUN):
        for i in range(_keys(rows, start, keys)):
            found[np.uint64(start + i)] = table[keys[i]]


@kernel
def enter(rows: Array, table: Array, values: Array) -> None:
    """Set the table's entry for the colour of each of (n, channels) rows to `values` (n,)."""
    keys = np.empty(_RUN, np.uint32)
    for start in range(0, len(rows), _RUN):
        for i in range(_keys(rows, start, keys)):
            table[keys[i]] = values[start + i]
