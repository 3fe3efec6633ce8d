"""Images as pieces of work: their windows and their masks."""

import itertools
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from posixpath import splitext
from typing import Literal

import numpy as np

from ebem_dist.arrays import Array, Window
from ebem_dist.engine.shards import Weighted
from ebem_dist.errors import InputError
from ebem_dist.imaging.features import Features
from ebem_dist.jobs.work import steady
from ebem_dist.sources.images.header import Header, Pixels, size_text
from ebem_dist.sources.images.opening import open_image, probe
from ebem_dist.sources.listing.entry import Entry
from ebem_dist.store.images import LEVELS, Grid

WINDOW_VALUES = 3 << 22
"""About how many values are read, labelled and written at once."""
_GOLDEN = 0x9E3779B97F4A7C15
_UNIT = 1 << (LEVELS - 1)
_ROLES = re.compile(r"(^|[-_. /])(images?|img|masks?|labels?|gt|roi|scribbles?)(?=$|[-_. /])")


@dataclass(frozen=True, slots=True)
class OpenedImage:
    """An image whose header has been read."""

    entry: Entry
    header: Header
    stack: Literal["bands", "slices"] | None = None
    nodata: float | None = None
    mask: "OpenedImage | None" = None

    @property
    def grid(self) -> Grid:
        header = self.header
        return Grid(header.shape, _window_shape(header), header.axes, header.spacing, header.unit)

    def windows(self) -> list[Window]:
        sides = zip(self.header.shape, _window_shape(self.header), strict=True)
        cuts = ([slice(at, min(at + step, n)) for at in range(0, n, step)] for n, step in sides)
        return list(itertools.product(*cuts))

    def read(self, windows: Sequence[Window]) -> Iterator[Pixels]:
        masks = (
            self.mask.read([w[-len(self.mask.header.shape) :] for w in windows])
            if self.mask
            else None
        )
        with (
            steady(self.entry),
            open_image(self.entry, stack=self.stack, nodata=self.nodata) as image,
        ):
            if image.header.shape != self.header.shape:
                raise InputError("its size is not what its header said; save it again")
            for window in windows:
                pixels = image.read(window)
                yield pixels if masks is None else _masked(pixels, next(masks))
        for _ in masks or ():
            continue  # Lets the mask's own check for changes run.


def _masked(pixels: Pixels, mask: Pixels) -> Pixels:
    valid = np.broadcast_to(mask.values.any(axis=-1), pixels.values.shape[:-1])
    for other in (mask.valid, pixels.valid):
        valid = valid if other is None else valid & other
    return Pixels(pixels.values, np.ascontiguousarray(valid))


def _window_shape(header: Header) -> tuple[int, ...]:
    """Whole tiles where that is possible, and a multiple of what the pyramid halves."""
    budget = WINDOW_VALUES // max(header.channels, 3)
    if math.prod(header.shape) <= budget:
        return header.shape
    *outer, height, width = header.shape
    depth = min(header.shape[-3], max(header.tile[-3], 16)) if "z" in header.axes else 1

    def side(wanted: float, tile: int, size: int) -> int:
        unit = math.lcm(tile, _UNIT) if math.lcm(tile, _UNIT) <= 2 * wanted else _UNIT
        return min(size, unit * max(1, round(wanted / unit)))

    strips = header.tile[-1] == width and header.tile[-2] < height
    columns = width if strips else side(math.sqrt(budget / depth), header.tile[-1], width)
    rows = side(budget / depth / columns, header.tile[-2], height)
    if "z" in header.axes:
        depth = min(header.shape[-3], max(depth, budget // (rows * columns)))
    return (*(depth if axis == "z" else 1 for axis in header.axes[: len(outer)]), rows, columns)


@dataclass(frozen=True, slots=True)
class Patch:
    """Windows of one image that one task reads."""

    source: OpenedImage
    windows: Sequence[Window]
    features: Features | None

    @property
    def name(self) -> str:
        return self.source.entry.name

    @property
    def size(self) -> int:
        return sum(math.prod(side.stop - side.start for side in window) for window in self.windows)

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


def valid_rows(values: Array, valid: Array | None) -> Array:
    rows = values.reshape(-1, values.shape[-1])
    return rows if valid is None else rows.compress(valid.ravel(), axis=0)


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


def mask_key(name: str) -> str:
    """What an image's name and its mask's have in common: 07_image.jpg and 07_mask.png."""
    return _ROLES.sub("", splitext(name)[0].lower()).strip("-_. /")


def open_mask(entry: Entry, image: Header, stack: Literal["bands", "slices"] | None) -> OpenedImage:
    try:
        mask = OpenedImage(entry, probe(entry, stack=stack), stack)
    except InputError as error:
        raise InputError(f"its mask {entry.name}: {error}") from None
    if mask.header.shape != image.shape[-len(mask.header.shape) :]:
        raise InputError(
            f"it is {size_text(image.shape)} and its mask {entry.name} is "
            f"{size_text(mask.header.shape)}; make them the same size"
        )
    return mask
