"""An image as a job's input: listing and opening it, and the windows in which it is read."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from ebem_dist.arrays import Array, Window
from ebem_dist.columns import Spread
from ebem_dist.engine.decoders import quiet_decoders
from ebem_dist.errors import InputError
from ebem_dist.imaging.channels import Channels
from ebem_dist.jobs.failures import steady
from ebem_dist.settings import Settings
from ebem_dist.sources.images.finding import find_images
from ebem_dist.sources.images.header import Header, Pixels, ReadOptions
from ebem_dist.sources.images.opening import open_image, probe
from ebem_dist.sources.images.samples import all_valid, in_any_channel
from ebem_dist.sources.listing.entry import Entry
from ebem_dist.sources.listing.listing import Listing
from ebem_dist.store.images import LEVELS, Grid
from ebem_dist.windows import cut

WINDOW_VALUES = 3 << 22
"""About how many values are read, labelled and written at once."""
_UNIT = 1 << (LEVELS - 1)


class Region(Protocol):
    """The part of an image that --masks leaves in use."""

    def inside(self, windows: Sequence[Window]) -> Iterator[Array]:
        """Booleans that broadcast to each window's shape."""


@dataclass(frozen=True, slots=True)
class OpenedImage:
    """An image whose header has been read."""

    entry: Entry
    header: Header
    options: ReadOptions
    mask: Region | None = None
    used: Channels | None = None
    """The model's channels. With them, a pixel is valid only if it has values that the model uses."""

    @property
    def grid(self) -> Grid:
        header = self.header
        spacing = header.spacing or header.scale
        return Grid(
            header.shape,
            _window_shape(header),
            header.axes,
            spacing,
            header.unit,
            header.translation,
        )

    def windows(self) -> list[Window]:
        return cut(self.header.shape, _window_shape(self.header))

    def using(self, channels: Channels | None) -> "OpenedImage":
        return replace(self, used=channels)

    def read(self, windows: Sequence[Window]) -> Iterator[Pixels]:
        regions = self.mask.inside(windows) if self.mask else None
        ends = (tuple(side.stop for side in window) for window in windows)
        with (
            steady(self.entry, thorough=self.header.shape in ends),
            open_image(self.entry, self.options) as image,
        ):
            if image.header.shape != self.header.shape:
                raise InputError("its size is not what its header said; save it again")
            for window in windows:
                pixels = image.read(window)
                inside = (
                    np.broadcast_to(next(regions), pixels.values.shape[:-1]) if regions else None
                )
                valid = all_valid(pixels.valid, inside, self._has_used_values(pixels.values))
                yield Pixels(
                    pixels.values, None if valid is None else np.require(valid, None, ["C", "W"])
                )
        for _ in regions or ():
            continue  # Lets the mask's own check for changes run.

    def _has_used_values(self, values: Array) -> Array | None:
        header, used = self.header, self.used
        if used is None or values.dtype.kind != "f" or not (missing := np.isnan(values)).any():
            return None
        missing = missing[
            ..., used.positions(header.channels, header.photometric, header.channel_names)
        ]
        # A colour cannot be converted or looked up from a part of it.
        needs_all = used.needs_integers or used.photometric == "rgb"
        return ~in_any_channel(missing) if needs_all else in_any_channel(~missing)

    def selected(self, pixels: Pixels, channels: Channels) -> Array:
        """The model's channels of these pixels, in its order and on its scale."""
        header = self.header
        return channels.select(
            pixels.values, header.photometric, header.white, header.channel_names, header.dtype
        )

    def label_areas(self, labels: Array, window: Window) -> tuple[float, ...]:
        """The ground area of each label number in a window; nothing if all pixels have one size."""
        header = self.header
        if header.georeference is None or header.georeference.equal_areas or not header.spacing:
            return ()
        from ebem_dist.sources.images.geo import ground_areas

        areas = ground_areas(header, window)
        weights = np.broadcast_to(
            math.prod(header.spacing) if areas is None else areas, labels.shape
        )
        return tuple(np.bincount(labels.ravel(), weights.ravel()).tolist())

    def inside(self, windows: Sequence[Window]) -> Iterator[Array]:
        """Where this image is not 0. As a mask, one plane serves all those of its image."""
        for pixels in self.read([window[-len(self.header.shape) :] for window in windows]):
            marked = np.asarray(pixels.values.any(axis=-1))
            yield marked if pixels.valid is None else marked & pixels.valid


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


def read_options(settings: Settings) -> ReadOptions:
    own = settings.images
    channels = settings.segmenting.channels
    return ReadOptions(
        own.stack, own.nodata, own.variable, own.axes, own.time == "features", channels
    )


@quiet_decoders()
def list_images(
    inputs: Sequence[str], settings: Settings, output: str, notes: list[str], spread: Spread
) -> Listing:
    running = settings.running
    skip = [output, *filter(None, (settings.images.masks, settings.segmenting.train_masks))]
    filters = {"include": running.include, "exclude": running.exclude, "skip": skip, "notes": notes}
    return find_images(inputs, read_options(settings), (), **filters, spread=spread)


def open_input(entry: Entry, options: ReadOptions) -> OpenedImage:
    return OpenedImage(entry, probe(entry, options), options)


def remarks(images: Iterable[OpenedImage]) -> list[str]:
    """Each guess that the readers made, once, with the first image that it concerns."""
    first: dict[str, str] = {}
    for image in images:
        if image.header.remark:
            first.setdefault(image.header.remark, image.entry.name)
    return [f"{name}: {remark}" for remark, name in first.items()]
