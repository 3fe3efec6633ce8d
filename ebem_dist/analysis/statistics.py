"""Exact means and quartiles of each group's columns, over more rows than memory holds.

Quartiles come by radix selection: each pass over the rows counts the next few bits of the values
that can still be the wanted one. One pass settles 8-bit values, and two settle float32.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias

import numpy as np

from ebem_dist.accelerate import kernel
from ebem_dist.arrays import Array

Blocks: TypeAlias = Iterable[tuple[Array, Array]]
"""Values (n, columns), all of one type, and each row's group (n,): negative to leave it out."""
STATISTICS = ("median", "q1", "q3", "mean", "std")
_QUANTILES = np.array([0.5, 0.25, 0.75])
_CELLS = 1 << 23
"""Counters in one pass, if that leaves 4 bits or more to count."""
_HELD_BYTES = 1 << 27
"""Rows up to this size are read only once."""


def statistics(read: Callable[[], Blocks], groups: int, rows: int) -> Array:
    """(groups, columns, STATISTICS), as pandas gives them. Values that are not finite are missing.

    `read` gives the same blocks each time, about `rows` rows in all.
    """
    passes = _Passes(read)
    first = next(passes())[0]
    columns, dtype = first.shape[1], first.dtype
    selection = _Selection(groups, columns, dtype, rows)
    counts, means, squares = np.zeros((3, groups, columns))
    for values, group in passes():
        _add_moments(values, group, counts, means, squares)
        selection.count(values, group)
    places = (counts[..., None] - 1).clip(0) * _QUANTILES
    selection.ranks = np.concatenate([np.floor(places), np.ceil(places)], axis=-1).astype(np.int64)
    while not selection.narrow():
        for values, group in passes():
            selection.count(values, group)
    with np.errstate(all="ignore"):
        below, above = np.split(selection.values().astype(np.float64), 2, axis=-1)
        quantiles = below + (above - below) * (places % 1)
        result = np.dstack([quantiles, means, np.sqrt(squares / (counts - 1))])
    return np.where(counts[..., None] > 0, result, np.nan)


class _Passes:
    """The blocks, again and again; from memory if they are small."""

    def __init__(self, read: Callable[[], Blocks]) -> None:
        self._read, self._held, self._whole = read, [], True
        size = 0
        for values, group in self._fresh():
            self._held.append((values, group))
            if (size := size + values.nbytes + group.nbytes) > _HELD_BYTES:
                self._held, self._whole = self._held[:1], False
                break

    def __call__(self) -> Iterator[tuple[Array, Array]]:
        return iter(self._held) if self._whole else self._fresh()

    def _fresh(self) -> Iterator[tuple[Array, Array]]:
        for values, group in self._read():
            # The kernels take neither booleans, half floats nor a foreign byte order.
            least = np.float32 if values.dtype.kind == "f" else np.uint8
            dtype = (
                values.dtype if values.dtype.kind == "i" else np.promote_types(values.dtype, least)
            )
            yield np.ascontiguousarray(values, dtype.newbyteorder("=")), group


class _Selection:
    """Finds the values at `ranks` (groups, columns, 6), from their highest bits down."""

    def __init__(self, groups: int, columns: int, dtype: np.dtype[np.generic], rows: int) -> None:
        self.ranks = np.zeros((groups, columns, 2 * len(_QUANTILES)), np.int64)
        self._dtype, self._unsigned = dtype, np.dtype(f"u{dtype.itemsize}")
        self._sign = self._unsigned.type(0 if dtype.kind == "u" else 1 << 8 * dtype.itemsize - 1)
        self._prefixes, self._unknown = np.zeros(self.ranks.shape, np.uint64), 8 * dtype.itemsize
        affordable = min(int(np.log2(_CELLS / self.ranks.size)), max(rows.bit_length() - 6, 8))
        self._bits = int(np.clip(affordable, 4, 16))
        self._begin(1)  # With no bit known, one histogram serves all the ranks.

    def _begin(self, histograms: int) -> None:
        self._bits = min(self._bits, self._unknown)
        self._counts = np.zeros((*self.ranks.shape[:2], histograms, 1 << self._bits), np.int64)

    def count(self, values: Array, group: Array) -> None:
        keys = values.view(self._unsigned) ^ self._sign
        if self._dtype.kind == "f":  # Negative floats run backwards.
            keys = np.where(np.signbit(values), keys ^ ~self._sign, keys)
        shift = np.uint64(self._unknown - self._bits)
        _count_digits(
            values, keys, group, self._prefixes, shift, np.uint64(self._bits), self._counts
        )

    def narrow(self) -> bool:
        """Take in a pass, and say whether it was the last."""
        passed = self._counts.cumsum(axis=-1) <= self.ranks[..., None]
        self.ranks -= np.sum(self._counts * passed, axis=-1)
        self._prefixes = self._prefixes << np.uint64(self._bits) | passed.sum(-1).astype(np.uint64)
        self._unknown -= self._bits
        self._begin(self.ranks.shape[-1])
        return not self._unknown

    def values(self) -> Array:
        keys = self._prefixes.astype(self._unsigned)
        if self._dtype.kind == "f":
            keys = np.where(keys & self._sign, keys, keys ^ ~self._sign)
        values: Array = (keys ^ self._sign).view(self._dtype)
        return values


@kernel
def _count_digits(
    values: Array,
    keys: Array,
    group: Array,
    prefixes: Array,
    shift: np.uint64,
    bits: np.uint64,
    counts: Array,
) -> None:
    """Count `bits` bits above `shift`, of the keys whose higher bits are a rank's prefix."""
    for row in range(len(keys)):
        own = group[row]
        if own < 0:
            continue
        for column in range(keys.shape[1]):
            if np.isfinite(values[row, column]):
                upper = np.uint64(keys[row, column]) >> shift
                prefix = upper >> bits
                for rank in range(counts.shape[2]):
                    if prefix == prefixes[own, column, rank]:
                        counts[own, column, rank, upper - (prefix << bits)] += 1


@kernel
def _add_moments(values: Array, group: Array, counts: Array, means: Array, squares: Array) -> None:
    """Welford's update of each group's count, mean and sum of squared deviations."""
    for row in range(len(values)):
        own = group[row]
        if own < 0:
            continue
        for column in range(values.shape[1]):
            value = np.float64(values[row, column])
            if np.isfinite(value):
                counts[own, column] += 1
                step = value - means[own, column]
                means[own, column] += step * (1 / counts[own, column])
                squares[own, column] += step * (value - means[own, column])
