"""Views of a stored label image and its original, at a cost that its size does not raise."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ebem_dist.arrays import Array, Window
from ebem_dist.display.originals import Original, Results
from ebem_dist.display.pictures import Shading
from ebem_dist.errors import InputError
from ebem_dist.imaging.features import Features
from ebem_dist.windows import whole

SIDE = 768
_AT_ONCE, _MOST_THINNED = 3 << 24, 3 << 27
"""Values that are decoded at full resolution and then thinned: in one band, and in a whole window."""
_MOST_TILE = 3 << 26
"""Values that may have to be decoded in one piece."""
_CELLS = 6


@dataclass(frozen=True)
class PlaneView:
    window: Window
    """What it covers, in pixels of the full image. It lies in one plane."""
    labels: Array
    """(y, x), at some step through the window."""
    values: Array | None = None
    """(y, x, channels) of the original, at the same step."""


class Preview:
    """One image. Its overview is the middle plane, with no side over `side`."""

    def __init__(self, store: Results, name: str, side: int = SIDE) -> None:
        self._store, self.record, self._side = store, store.record(name), side
        self.original: Original | None = None
        self.note: str | None = None
        """Why there is no original."""
        try:
            original = Original.of(store, name)
            if math.prod(original.header.tile) * original.header.channels > _MOST_TILE:
                raise InputError("the original is too large to decode here; save it with tiles")
            self.original = original
        except InputError as error:
            self.note = str(error)
        shape = self.record.shape
        middle = tuple(slice(size // 2, size // 2 + 1) for size in shape[:-2])
        self.overview = self.view((*middle, *whole(shape[-2:])), side)

    def view(self, window: Window, side: int) -> PlaneView:
        """A window with no side over `side`, from the coarsest level that is fine enough."""
        name, (*plane, rows, columns) = self.record.name, window
        step = math.ceil(max(rows.stop - rows.start, columns.stop - columns.start) / side)
        level = min(step.bit_length() - 1, self._store.levels(name) - 1)
        stride = math.ceil(step / 2**level)
        # A level holds every 2^level-th pixel, so the window starts on one of those.
        sides = [slice(one.start >> level << level, one.stop) for one in (rows, columns)]
        coarse = [slice(one.start >> level, -(-one.stop >> level), stride) for one in sides]
        labels = self._store.layer("labels", name, level=level)[(*plane, *coarse)]
        labels, window = labels.reshape(labels.shape[-2:]), (*plane, *sides)
        try:
            return PlaneView(window, labels, self._values(window, stride << level, labels.shape))
        except InputError as error:
            self.original, self.note = None, str(error)
            return PlaneView(window, labels)

    def _values(self, window: Window, step: int, shape: tuple[int, ...]) -> Array | None:
        """None for a very large window of an original that has no pyramid."""
        if (original := self.original) is None:
            return None
        *plane, rows, columns = window
        per_row = (columns.stop - columns.start) * original.header.channels
        size = (rows.stop - rows.start) * per_row
        if step > 1 and size > _AT_ONCE and (small := original.overview(window, step)) is not None:
            picks = (np.arange(n) * old // n for n, old in zip(shape, small.shape, strict=False))
            return small[np.ix_(*picks)]
        if size > _MOST_THINNED:
            return None
        height = step * max(_AT_ONCE // (step * per_row), 1)
        tops = range(rows.start, rows.stop, height)
        bands = [(*plane, slice(top, min(top + height, rows.stop)), columns) for top in tops]
        return np.concatenate([band[::step, ::step].copy() for band in original.read(bands)])

    def details(self, count: int) -> list[PlaneView]:
        """Windows at full resolution, around the cells of the overview that are the most mixed."""
        labels, side = self.overview.labels, min(self._side, SIDE)

        def mixing(cell: tuple[int, ...]) -> float:
            """The cell's pixels times their Gini impurity."""
            own = np.array_split(np.array_split(labels, _CELLS)[cell[0]], _CELLS, axis=1)[cell[1]]
            counts = np.bincount(own[own > 0]).astype(np.float64)
            return float(counts.sum() - (counts**2).sum() / (counts.sum() + 1))

        def around(index: int, size: int) -> slice:
            start = max(0, min((2 * index + 1) * size // (2 * _CELLS) - side // 2, size - side))
            return slice(start, min(start + side, size))

        cells = sorted(np.ndindex(_CELLS, _CELLS), key=mixing, reverse=True)[:count]
        plane, shape = self.overview.window[:-2], self.record.shape[-2:]
        return [self.view((*plane, *map(around, cell, shape)), side) for cell in cells]

    @cached_property
    def sample(self) -> PlaneView | None:
        """A view that has its original: the overview, or else the most mixed window."""
        lacking = self.original and self.overview.values is None
        view = self.details(1)[0] if lacking else self.overview
        return None if view.values is None else view

    def channels(self, features: Features) -> Array | None:
        """(y, x, chosen): the `sample` in a model's channels. None if it does not have them."""
        if self.sample is None or self.sample.values is None or self.original is None:
            return None
        own = self.original.header
        try:
            return features.select(
                self.sample.values, own.photometric, own.white, own.channel_names, own.dtype
            )
        except InputError:
            return None

    @cached_property
    def shading(self) -> Shading | None:
        """The same for every window and plane, so that they can be compared."""
        view = self.sample
        if view is None or view.values is None or self.original is None:
            return None
        return Shading.of(self.original.header, view.values[view.labels > 0])
