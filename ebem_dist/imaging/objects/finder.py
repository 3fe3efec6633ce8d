"""Finding the objects in one window of a label image, by the user's rules."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ebem_dist.arrays import Array, Window
from ebem_dist.imaging.objects import splitting
from ebem_dist.imaging.objects.joining import Seams
from ebem_dist.imaging.objects.moments import Moments
from ebem_dist.imaging.objects.pieces import Pieces, with_overlap
from ebem_dist.windows import with_halo, within


@dataclass(frozen=True)
class Finder:
    """For one image or volume, at one time."""

    read_labels: Callable[[Window], Array]
    shape: tuple[int, ...]
    spacing: tuple[float, ...]
    least: int = 1
    """The pixels in the smallest object that is kept."""
    wanted: Sequence[int] | None = None
    """The labels whose objects are wanted, if not all."""
    split: bool = False

    def find(self, window: Window) -> "Found":
        seen, ndim = with_overlap(window, self.shape), len(self.shape)
        read = with_halo(seen, [splitting.LONGEST[ndim] if self.split else 0] * ndim, self.shape)
        labels, inner = self.read_labels(read), within(seen, read)
        if self.wanted is not None:
            labels = labels * np.isin(labels, self.wanted)
        pieces = Pieces.of(splitting.split(labels, inner, self.spacing) if self.split else labels)
        seams, kept = Seams.of(pieces, window), pieces.sizes() >= self.least
        kept[seams.pieces] = False
        return Found(labels[inner], pieces, seams, np.flatnonzero(kept))


@dataclass(frozen=True, eq=False)
class Found:
    """The pieces in one window."""

    labels: Array
    """With the overlap."""
    pieces: Pieces
    seams: Seams
    whole: Array
    """The pieces that lie on no seam, and are large enough to keep."""

    def measure(self, chosen: Array, values: Array) -> Moments:
        """Of some of the pieces, in order. `values` is (*window, channels)."""
        return Moments.of(self.pieces.only(chosen), self.labels, values, self.seams.window)

    def paint(self, first: int, on_seams: Array) -> Array:
        """The window with each object in its number.

        Whole objects count up from `first`, and the pieces on its seams take `on_seams`.
        """
        numbers = np.zeros(self.pieces.count, np.uint32)
        numbers[self.whole] = first + np.arange(len(self.whole))
        numbers[self.seams.pieces] = on_seams
        return self.pieces.painted(numbers)[within(self.seams.window, self.seams.window)]
