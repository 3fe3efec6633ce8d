"""What the listing and the manifest need to treat millions of inputs as columns of numbers."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np
from xxhash import xxh3_128_digest

from ebem_dist.arrays import Array

Result = TypeVar("Result")
LARGE = 1 << 16
"""Inputs from which on workers do such work. Fewer take less time than a cluster's start."""


class Spread(Protocol):
    """Calls `function(item, *shared)` for each item, perhaps on workers. Results are in order."""

    def __call__(
        self, function: Callable[..., Result], items: Sequence[Any], *shared: Any
    ) -> list[Result]: ...


def here(function: Callable[..., Result], items: Sequence[Any], *shared: Any) -> list[Result]:
    """The `Spread` that uses no workers."""
    return [function(item, *shared) for item in items]


def spread_for(inputs: int, spread: Spread) -> Spread:
    return spread if inputs > LARGE else here


def keys(values: Iterable[str | tuple[Any, ...]]) -> Array:
    """A 128-bit hash of each text, or tuple of texts, which is the same in every process."""
    digests = map(xxh3_128_digest, map(str.encode, map(ascii, values)))
    return np.frombuffer(b"".join(digests), "S16")


def positions(ordered: Array, wanted: Array) -> Array:
    """Where each wanted key is among sorted ones, or -1."""
    if not len(ordered):
        return np.full(len(wanted), -1)
    found = ordered.searchsorted(wanted).clip(max=len(ordered) - 1)
    return np.where(ordered[found] == wanted, found, -1)
