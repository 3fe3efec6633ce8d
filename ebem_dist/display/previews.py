"""Small views of a stored label image and its original, at a cost that its size does not raise."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from skimage.transform import resize

from ebem_dist.arrays import Array, Window
from ebem_dist.display.originals import Original
from ebem_dist.display.pictures import Shading
from ebem_dist.errors import InputError
from ebem_dist.sources.images.header import Header, whole
from ebem_dist.store.images import Grid, read_layer
from ebem_dist.store.records import Record
from ebem_dist.store.root import Generation

SIDE = 480
_MOST_PLANE = 3 << 24
"""Values in a plane that is decoded whole although it could be read in parts."""
_MOST_TILE = 3 << 26
"""Values that may have to be decoded in one piece."""
_CELLS = 6


@dataclass(frozen=True)
class View:
    labels: Array
    """(y, x)"""
    values: Array | None = None
    """(y, x, channels), of the same shape."""
    corner: tuple[int, int] = (0, 0)


@dataclass(frozen=True)
class Preview:
    """The middle plane, with sides under twice SIDE, and windows of it at full resolution."""

    overview: View
    details: list[View] = field(default_factory=list)
    header: Header | None = None
    note: str | None = None
    """Why the overview lacks its original."""

    @property
    def seen(self) -> list[View]:
        """The views that have their original."""
        return [view for view in (self.overview, *self.details) if view.values is not None]

    @property
    def rows(self) -> Array:
        """The valid pixels of the overview, or else of the details."""
        views = self.seen[:1] if self.overview.values is not None else self.details
        return np.concatenate([v.values[v.labels > 0] for v in views if v.values is not None])

    @property
    def shading(self) -> Shading | None:
        return Shading.of(self.header, self.rows) if self.header and self.seen else None


def middle_plane(record: Record) -> Window:
    return tuple(slice(size // 2, size // 2 + 1) for size in record.shape[:-2])


def preview(generation: Generation, record: Record, details: int = 0) -> Preview:
    """An image too large for an overview gets one window even if none is asked for."""
    plane, packed = middle_plane(record), record.offset is not None
    level = 0 if packed else Grid(record.shape, record.shape, record.axes).levels - 1
    labels = read_layer(generation.folder, record, "labels", level)[(*plane, ...)]
    labels = labels.reshape(labels.shape[-2:])
    step = max(1, max(labels.shape) // SIDE)
    labels = labels[::step, ::step]
    try:
        return _with_original(Original.of(generation, record), labels, level, step, details)
    except InputError as error:
        return Preview(View(labels), note=str(error))


def _with_original(original: Original, labels: Array, level: int, step: int, count: int) -> Preview:
    record, header, plane = original.record, original.header, middle_plane(original.record)
    area, tile = math.prod(header.shape[-2:]), math.prod(header.tile)
    if tile * header.channels > _MOST_TILE:
        raise InputError("the original is too large to decode for a preview; save it with tiles")
    at_once = area * header.channels <= _MOST_PLANE or tile >= area
    values = None if at_once else original.reduced(plane, level, 2 * SIDE)
    if max(record.shape[-2:]) <= 4 * SIDE:
        count = 0
    elif not at_once and values is None:
        count = max(count, 1)
    windows = [(*plane, *sides) for sides in _busiest(labels, record.shape[-2:], count)]
    parts = list(original.read(windows + [(*plane, *whole(record.shape[-2:]))] * at_once))
    if at_once:
        values = parts.pop()[:: step << level, :: step << level].copy()
    elif values is not None:
        values = resize(values, labels.shape, 0, preserve_range=True, anti_aliasing=False)
    full = read_layer(original.generation.folder, record, "labels") if windows else labels
    details = [
        View(
            full[window].reshape(part.shape[:2]), part.copy(), (window[-2].start, window[-1].start)
        )
        for window, part in zip(windows, parts, strict=True)
    ]
    note = "the original is too large to show whole" if values is None else None
    return Preview(View(labels, values), details, header, note)


def _busiest(labels: Array, shape: Sequence[int], count: int) -> list[Window]:
    """Windows of the full image, around the cells of its overview with the most mixed labels."""

    def mixing(cell: tuple[int, ...]) -> float:
        """The cell's pixels times their Gini impurity."""
        own = np.array_split(np.array_split(labels, _CELLS)[cell[0]], _CELLS, axis=1)[cell[1]]
        counts = np.bincount(own[own > 0]).astype(np.float64)
        return float(counts.sum() - (counts**2).sum() / (counts.sum() + 1))

    def side(index: int, size: int) -> slice:
        start = max(0, min((2 * index + 1) * size // (2 * _CELLS) - SIDE // 2, size - SIDE))
        return slice(start, min(start + SIDE, size))

    cells = sorted(np.ndindex(_CELLS, _CELLS), key=mixing, reverse=True)[:count] if count else []
    return [tuple(map(side, cell, shape)) for cell in cells]
