"""Entries in order of name, held as compressed blocks: about 25 bytes for each, and not 450."""

import pickle
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import fields
from itertools import accumulate, pairwise, starmap
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar, overload

import numpy as np
from imagecodecs import zstd_decode, zstd_encode

from ebem_dist.arrays import Array
from ebem_dist.columns import Spread, here, spread_for
from ebem_dist.errors import InputError
from ebem_dist.fs import redact
from ebem_dist.sources.listing.entry import Entry

Result = TypeVar("Result")
BLOCK = 512
"""The most entries in a block, all of which are decoded when one is wanted."""
_IN_TASK = 1 << 14
_name = attrgetter("name")
_as_tuple = attrgetter(*(item.name for item in fields(Entry)))  # Tuples pickle many times faster.


class _Block(NamedTuple):
    data: bytes
    rows: Array
    """Which of the entries in `data` belong to the listing."""
    first: str
    last: str
    """No name lies outside these two."""

    def entries(self) -> list[Entry]:
        everything = pickle.loads(zstd_decode(self.data))
        return list(starmap(Entry, map(everything.__getitem__, self.rows.tolist())))


def _packed(entries: list[Entry]) -> Iterator[_Block]:
    for at in range(0, len(entries), BLOCK):
        own = entries[at : at + BLOCK]
        data = bytes(zstd_encode(pickle.dumps(list(map(_as_tuple, own))), 1))
        yield _Block(data, np.arange(len(own), dtype=np.uint16), own[0].name, own[-1].name)


def sorted_by_name(entries: Iterable[Entry]) -> list[Entry]:
    ordered = sorted(entries, key=_name)
    for first, second in pairwise(ordered):
        if first.name == second.name:
            raise InputError(
                f"{redact(first.paths[0])} and {redact(second.paths[0])} would both "
                f"be named {first.name}; give a folder that holds both, or rename one"
            )
    return ordered


class Listing(Sequence[Entry]):
    """Slicing and selecting decode nothing. In a large one, `map` runs on workers, by `spread`."""

    def __init__(self, blocks: Iterable[_Block] = (), spread: Spread = here) -> None:
        self._blocks, self._spread = [block for block in blocks if len(block.rows)], spread
        self._starts = [0, *accumulate(len(block.rows) for block in self._blocks)]

    @classmethod
    def of(cls, entries: Iterable[Entry], spread: Spread = here) -> "Listing":
        return cls(_packed(sorted_by_name(entries)), spread)

    @classmethod
    def joined(cls, parts: Iterable["Listing"], spread: Spread = here) -> "Listing":
        """The entries of all parts. Only blocks that overlap in their names are decoded."""
        ordered = sorted((b for part in parts for b in part._blocks), key=attrgetter("first"))
        blocks: list[_Block] = []
        loose: list[Entry] = []
        for block, following in pairwise([*ordered, None]):
            assert block is not None
            if (earlier := bisect_left(loose, block.first, key=_name)) > 0:
                blocks += _packed(loose[:earlier])
                del loose[:earlier]
            is_entered = following is not None and following.first <= block.last
            if is_entered or (loose and loose[0].name <= block.last):
                loose = sorted_by_name([*loose, *block.entries()])
            else:
                blocks.append(block)
        return cls([*blocks, *_packed(loose)], spread)

    def __reduce__(self) -> tuple[Any, ...]:
        return Listing, (self._blocks,)

    def __len__(self) -> int:
        return self._starts[-1]

    def __iter__(self) -> Iterator[Entry]:
        for block in self._blocks:
            yield from block.entries()

    @overload
    def __getitem__(self, index: int) -> Entry: ...

    @overload
    def __getitem__(self, index: slice) -> "Listing": ...

    def __getitem__(self, index: int | slice) -> "Entry | Listing":
        """A slice has no step."""
        if not isinstance(index, slice):
            at = range(len(self))[index]
            return next(iter(self[at : at + 1]))
        start, stop, _ = index.indices(len(self))
        own = range(bisect_right(self._starts, start) - 1, bisect_left(self._starts, stop))
        parts = ((self._blocks[number], self._starts[number]) for number in own)
        return Listing(
            (b._replace(rows=b.rows[max(start - at, 0) : stop - at]) for b, at in parts),
            self._spread,
        )

    def where(self, chosen: Array) -> "Listing":
        """`chosen` has a boolean for each entry."""
        parts = zip(self._blocks, pairwise(self._starts), strict=True)
        return Listing(
            (block._replace(rows=block.rows[chosen[at:to]]) for block, (at, to) in parts),
            self._spread,
        )

    def replacing(self, dropped: Array, entries: Iterable[Entry]) -> "Listing":
        """Without those that `dropped` marks, and with these."""
        return Listing.joined([self.where(~dropped), Listing.of(entries)], self._spread)

    def cut(self, size: int) -> list["Listing"]:
        return [self[at : at + size] for at in range(0, len(self), size)]

    def map(self, function: Callable[..., Result], *shared: Any) -> list[Result]:
        """`function(entries, *shared)` for each run of entries. There is at least one run."""
        spread = spread_for(len(self), self._spread)
        return spread(_apply, self.cut(_IN_TASK) or [self], function, *shared)

    def column(self, function: Callable[..., Array], *shared: Any) -> Array:
        """Like `map`, for a function that gives a value for each entry."""
        return np.concatenate(self.map(function, *shared))

    def field(self, name: str) -> Array:
        """Each entry's `size`, or its time `modified`."""
        return self.column(_field, name)


def _apply(part: Listing, function: Callable[..., Result], *shared: Any) -> Result:
    return function(list(part), *shared)


def _field(entries: list[Entry], name: str) -> Array:
    return np.fromiter(map(attrgetter(name), entries), np.float64)
