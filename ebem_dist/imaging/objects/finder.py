"""Finding the objects in one window of a label image, by the user's rules."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ebem_dist.arrays import Array, Window
from ebem_dist.imaging.objects import splitting
from ebem_dist.imaging.objects.joining import Seams
from ebem_dist.imaging.objects.moments import Moments
from ebem_dist.imaging.objects.pieces import Pieces, with_overlap
from ebem_dist.windows import whole, with_halo, within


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

    def measure(self, window: Window, values: Array) -> tuple[Moments, Seams, Moments]:
        """The window's whole objects, its seams, and its pieces on them.

        `values` is (*window, channels).
        """
        pieces, moments = self._pieces(window, values)
        seams = Seams.of(pieces, window)
        return moments[seams.whole(moments.pixels, self.least)], seams, moments[seams.pieces]

    def paint(self, window: Window, first: int, on_seams: Array) -> Array:
        """The window with each object in its number.

        Whole objects count up from `first`, and the pieces on its seams take `on_seams`.
        """
        shape = tuple(side.stop - side.start for side in window)
        pieces, moments = self._pieces(window, np.empty((*shape, 0), np.uint8))
        seams = Seams.of(pieces, window)
        kept = seams.whole(moments.pixels, self.least)
        numbers = np.where(kept, first - 1 + kept.cumsum(), 0).astype(np.uint32)
        numbers[seams.pieces] = on_seams
        return pieces.painted(numbers)[whole(shape)]

    def _pieces(self, window: Window, values: Array) -> tuple[Pieces, Moments]:
        seen, ndim = with_overlap(window, self.shape), len(self.shape)
        read = with_halo(seen, [splitting.LONGEST[ndim] if self.split else 0] * ndim, self.shape)
        labels, inner = self.read_labels(read), within(seen, read)
        if self.wanted is not None:
            labels = labels * np.isin(labels, self.wanted)
        pieces = Pieces.of(splitting.split(labels, inner, self.spacing) if self.split else labels)
        return pieces, Moments.of(pieces, labels[inner], values, window)
