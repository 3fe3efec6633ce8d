"""An image as a job's input: listing and opening it, and the windows in which it is read."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ebem_dist.arrays import Array, Window
from ebem_dist.errors import InputError
from ebem_dist.jobs.failures import steady
from ebem_dist.settings import Settings
from ebem_dist.settings.images import ImageReading
from ebem_dist.sources.images.header import Header, Pixels
from ebem_dist.sources.images.opening import open_image, probe
from ebem_dist.sources.listing.entry import Entry
from ebem_dist.sources.listing.search import IMAGE_SUFFIXES, combine, find
from ebem_dist.store.images import LEVELS, Grid
from ebem_dist.windows import cut

WINDOW_VALUES = 3 << 22
"""About how many values are read, labelled and written at once."""
_UNIT = 1 << (LEVELS - 1)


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
        return Grid(
            header.shape,
            _window_shape(header),
            header.axes,
            header.spacing,
            header.unit,
            header.translation,
        )

    def windows(self) -> list[Window]:
        return cut(self.header.shape, _window_shape(self.header))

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


def valid_rows(values: Array, valid: Array | None) -> Array:
    rows = values.reshape(-1, values.shape[-1])
    return rows if valid is None else rows.compress(valid.ravel(), axis=0)


def list_images(inputs: Sequence[str], settings: Settings, output: str) -> list[Entry]:
    reading, running = settings.images, settings.running
    skip = [output, *filter(None, (reading.masks, settings.segmenting.train_masks))]
    found = find(
        inputs, IMAGE_SUFFIXES, include=running.include, exclude=running.exclude, skip=skip
    )
    return combine(found, reading.stack) if reading.stack else found


def open_input(entry: Entry, reading: ImageReading) -> OpenedImage:
    return OpenedImage(entry, probe(entry, stack=reading.stack), reading.stack, reading.nodata)
