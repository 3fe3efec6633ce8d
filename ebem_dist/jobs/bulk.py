"""Many small inputs. Workers open, label and record them; the driver sees only their batches.

The driver still opens a sample of them, and every large file, to settle the common format.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from typing import Any

from ebem_dist import fs
from ebem_dist.engine.shards import Weighted
from ebem_dist.errors import InputError
from ebem_dist.sources.listing.entry import Entry
from ebem_dist.sources.listing.listing import Listing

MANY = 4096
"""Inputs from which on the small ones are handled in bulk."""
SAMPLE = 1024
_SMALL = 1 << 21
"""Bytes in a file."""
_BATCH_BYTES = 1 << 24
_MOST_IN_BATCH = 2048


def split(entries: Listing) -> tuple[list[Entry], Listing]:
    """Those that the driver opens, and the others."""
    if len(entries) <= MANY:
        return list(entries), Listing()
    opened = entries.field("size") > _SMALL
    opened[:: -(-len(entries) // SAMPLE)] = True
    return list(entries.where(opened)), entries.where(~opened)


def reading_once(entries: Iterable[Entry]) -> AbstractContextManager[None]:
    """One fetch then serves a file's header, its digest and its pixels. Size 0 means unknown."""
    return fs.reading_once(path for entry in entries if entry.size for path in entry.paths)


def batches(entries: Listing) -> list[Listing]:
    """They depend on the entries alone, since a fit's shards must."""
    if not entries:
        return []
    by_bytes = _BATCH_BYTES / (entries.field("size").mean() + 1)
    return entries.cut(int(max(1, min(_MOST_IN_BATCH, len(entries) / 64, by_bytes))))


@dataclass(frozen=True)
class Unopened:
    """A batch of inputs as one piece of a fit. One that cannot be read fails when it is labelled."""

    entries: Listing
    size: int
    """Its pixels, as estimated from the sample."""
    open: Callable[[Entry], Any]
    pieces: Callable[[Any], Sequence[Any]] = list
    """Cuts an opened input into its own pieces. The fit sets it, once it knows its features."""
    name: str = ""

    def opened(self) -> Iterator[Any]:
        for entry in self.entries:
            with suppress(Exception), reading_once([entry]):
                yield from self.pieces(self.open(entry))

    def read(self) -> Iterator[Weighted]:
        for piece in self.opened():
            with suppress(InputError):
                yield from list(piece.read())
