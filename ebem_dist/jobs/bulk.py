"""Many small inputs. Workers open, label and record them; the driver sees only their batches.

The driver still opens a sample of them, and every large file, to settle the common format.
"""

import pickle
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, fields
from operator import attrgetter
from typing import Any

from ebem_dist import fs
from ebem_dist.engine.shards import Weighted
from ebem_dist.errors import InputError
from ebem_dist.sources.listing.entry import Entry

MANY = 4096
"""Inputs from which on the small ones are handled in bulk."""
SAMPLE = 1024
_SMALL = 1 << 21
"""Bytes in a file."""
_BATCH_BYTES = 1 << 24
_MOST_IN_BATCH = 2048
Plain = tuple[Any, ...]
"""An entry's fields, which pickle many times faster than the entry."""
plain: Callable[[Entry], Plain] = attrgetter(*(item.name for item in fields(Entry)))


def split(entries: list[Entry]) -> tuple[list[Entry], list[Entry]]:
    """Those that the driver opens, and the others."""
    if len(entries) <= MANY:
        return entries, []
    step = -(-len(entries) // SAMPLE)
    opened: list[Entry] = []
    others: list[Entry] = []
    for index, entry in enumerate(entries):
        (others if index % step and entry.size <= _SMALL else opened).append(entry)
    return opened, others


def reading_once(entries: Iterable[Entry]) -> AbstractContextManager[None]:
    """One fetch then serves a file's header, its digest and its pixels. Size 0 means unknown."""
    return fs.reading_once(path for entry in entries if entry.size for path in entry.paths)


def batches(entries: Sequence[Entry]) -> Iterator[Sequence[Entry]]:
    """They depend on the entries alone, since a fit's shards must."""
    some = entries[:: len(entries) // SAMPLE + 1]
    size = sum(entry.size for entry in some) / max(len(some), 1)
    step = int(max(1, min(_MOST_IN_BATCH, len(entries) / 64, _BATCH_BYTES / (size + 1))))
    return (entries[at : at + step] for at in range(0, len(entries), step))


@dataclass(frozen=True)
class Unopened:
    """A batch of inputs as one piece of a fit. One that cannot be read fails when it is labelled."""

    entries: Sequence[Entry]
    size: int
    """Its pixels, as estimated from the sample."""
    open: Callable[[Entry], Any]
    pieces: Callable[[Any], Sequence[Any]] = list
    """Cuts an opened input into its own pieces. The fit sets it, once it knows its features."""
    name: str = ""

    def __reduce__(self) -> tuple[Any, ...]:
        """Compressed, since the scheduler holds every batch of a fit at once."""
        entries = zlib.compress(pickle.dumps(list(map(plain, self.entries))), 1)
        return _restored, (entries, self.size, self.open, self.pieces)

    def opened(self) -> Iterator[Any]:
        for entry in self.entries:
            with suppress(Exception), reading_once([entry]):
                yield from self.pieces(self.open(entry))

    def read(self) -> Iterator[Weighted]:
        for piece in self.opened():
            with suppress(InputError):
                yield from list(piece.read())


def _restored(entries: bytes, *rest: Any) -> Unopened:
    return Unopened([Entry(*entry) for entry in pickle.loads(zlib.decompress(entries))], *rest)
