"""Patches: the windows of one image that one task reads."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ebem_dist.arrays import Array, Window
from ebem_dist.engine.shards import Weighted
from ebem_dist.imaging.features import Features
from ebem_dist.jobs.images.inputs import OpenedImage, valid_rows
from ebem_dist.sources.images.header import Pixels
from ebem_dist.windows import size as window_size

_GOLDEN = 0x9E3779B97F4A7C15
"""2^64 over the golden ratio: multiplying by it scatters consecutive numbers."""


@dataclass(frozen=True, slots=True)
class Patch:
    source: OpenedImage
    windows: Sequence[Window]
    features: Features | None

    @property
    def name(self) -> str:
        return self.source.entry.name

    @property
    def size(self) -> int:
        return sum(map(window_size, self.windows))

    def selected(self, pixels: Pixels) -> Array:
        assert self.features is not None
        header = self.source.header
        return self.features.select(pixels.values, header.photometric, header.white)

    def values(self) -> Iterator[Array]:
        """The chosen channels of the valid pixels."""
        for pixels in self.source.read(self.windows):
            yield valid_rows(self.selected(pixels), pixels.valid)

    def sample(self, read: Iterable[Pixels], size: int, seed: int) -> Array:
        """Valid pixels, the same however the image is cut into windows.

        They are those whose place in the image has the least hash.
        """
        shape, ranks, rows = self.source.header.shape, [], []
        for pixels, window in zip(read, self.windows, strict=True):
            rank = np.array(seed * _GOLDEN**2 % 2**64, np.uint64)
            for side, length in zip(window, shape, strict=True):
                along = np.arange(side.start, side.stop, dtype=np.uint64) * np.uint64(_GOLDEN)
                rank = np.add.outer(np.multiply(rank, np.uint64(length)), along)
            rank = (rank ^ rank >> np.uint64(32)) * np.uint64(_GOLDEN)
            ranks.append(valid_rows(rank[..., None], pixels.valid)[:, 0])
            rows.append(valid_rows(self.selected(pixels), pixels.valid))
            every = np.concatenate(ranks)
            kept = np.argpartition(every, size)[:size] if len(every) > size else slice(None)
            ranks, rows = [every[kept]], [np.concatenate(rows)[kept]]
        return rows[0][np.argsort(ranks[0])]

    def read(self) -> Iterator[Weighted]:
        assert self.features is not None
        return ((self.features.convert(rows), None) for rows in self.values())


def patches(source: OpenedImage, features: Features | None, whole: bool = False) -> list[Patch]:
    """A few windows to a patch, but one patch for all that can only be decoded together."""
    windows, header = source.windows(), source.header
    if whole or len(windows) == 1:
        return [Patch(source, windows, features)]
    units = [max(tile, side) for tile, side in zip(header.tile, source.grid.window, strict=True)]
    together: dict[tuple[int, ...], list[Window]] = {}
    for window in windows:
        place = tuple(side.start // unit for side, unit in zip(window, units, strict=True))
        together.setdefault(place, []).append(window)
    groups = list(together.values())
    step = min(4, len(groups) // 64 + 1)  # Opening a slide's index takes as long as a window.
    runs = (groups[start : start + step] for start in range(0, len(groups), step))
    return [Patch(source, [window for own in run for window in own], features) for run in runs]
