"""One stored label image as a PNG or TIFF file: its labels, an overlay, or its mean colours."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from PIL import Image

from ebem_dist.arrays import Array, Window
from ebem_dist.display import pictures
from ebem_dist.display.embedding import coloured
from ebem_dist.display.originals import Original
from ebem_dist.display.previews import preview
from ebem_dist.engine.decoders import quiet_decoders
from ebem_dist.exports.run import Export
from ebem_dist.result import Store
from ebem_dist.store.records import Record

MOST_PNG_PIXELS = 1 << 26
_BLOCK = 1 << 22
"""Pixels that are read and coloured at once."""
_SLAB = 1 << 27
"""Pixels in a run of planes that is held, so that a volume's chunks are decoded once."""
_TILE = 512
_BIGTIFF = 3 << 30
_GDAL_NODATA = (42113, "s", 0, "0", True)
_OME_UNITS = {"nanometer": "nm", "micrometer": "µm", "millimeter": "mm", "meter": "m"}


def write(job: Export) -> list[Path]:
    return job.each_input(_write_image)


@quiet_decoders()
def _write_image(job: Export, name: str) -> Path:
    """The input's extension stays in the name, so that a.jpg and a.png give two files."""
    store, destination, format = job.store, job.destination, job.format
    record, what = store.record(name), format if format in ("overlay", "mean") else "labels"
    as_png = format != "tiff" and record.axes == "yx" and math.prod(record.shape) <= MOST_PNG_PIXELS
    target = destination.path(name, f".{what}.{'png' if as_png else 'tif'}")
    image = _Image(store, record)
    blocks = {"labels": image.labels, "overlay": image.overlays, "mean": image.means}[what]()
    with destination.writing(target) as draft:
        (_write_png if as_png else _write_tiff)(draft, image, blocks, what != "labels")
    return target


class _Image:
    """An image as blocks, in the order in which a TIFF file holds its tiles."""

    def __init__(self, store: Store, record: Record) -> None:
        self.store, self.record = store, record
        self.array, self.legend = store.labels(record.name), store.legend(record.name)
        self.colours = pictures.palette(self.legend)
        *outer, height, width = record.shape
        self.tiled = height * width > _BLOCK
        rows, columns = (_TILE, _BLOCK // _TILE) if self.tiled else (height, width)
        self.windows: list[Window] = [
            (*(slice(i, i + 1) for i in plane), slice(y, y + rows), slice(x, x + columns))
            for plane in np.ndindex(*outer)
            for y in range(0, height, rows)
            for x in range(0, width, columns)
        ]

    def labels(self) -> Iterator[Array]:
        shape = self.record.shape
        depth = getattr(self.array, "chunks", shape)[-3] if len(shape) > 2 else 1
        held = depth > 1 and depth * math.prod(shape[-2:]) <= _SLAB

        @lru_cache(1)
        def slab(*start: int) -> Any:
            return self.array[(*start[:-1], slice(start[-1], start[-1] + depth))]

        for window in self.windows:
            plane = [side.start for side in window[:-2]]
            if held:
                inside = plane[-1] % depth
                yield slab(*plane[:-1], plane[-1] - inside)[(inside, *window[-2:])]
            else:
                yield self.array[(*plane, *window[-2:])]

    def overlays(self) -> Iterator[Array]:
        return (pictures.overlay(rgb, labels, self.colours) for rgb, labels in self._pairs())

    def means(self) -> Iterator[Array]:
        """The model's mean colours; where it has none, those of the original under each label."""
        colours = pictures.palette(self.legend, mean=True)
        if not pictures.has_mean_colours(self.legend):
            sums = (pictures.label_sums(*pair, len(colours)) for pair in self._pairs())
            colours = pictures.averages(sum(sums, np.zeros((len(colours), 4))))
        return (colours.take(labels, axis=0) for labels in self.labels())

    def _pairs(self) -> Iterator[tuple[Array, Array]]:
        """Blocks of the original in RGB, all shaded alike, and of the labels."""
        generation = self.store.generation
        original = Original.of(generation, self.record)
        plain, shading = pictures.is_plain(original.header), None
        if len(self.windows) > 1 and not plain:
            shading = preview(generation, self.record, details=3).shading
        for values, labels in zip(original.read(self.windows), self.labels(), strict=True):
            rows = values[:0, 0] if shading or plain else values[labels > 0]
            shading = shading or pictures.Shading.of(original.header, rows)
            yield shading(values), labels


def _write_png(path: Path, image: _Image, blocks: Iterator[Array], rgb: bool) -> None:
    """Label numbers over 255 make a 16-bit grey file, since a palette cannot hold them."""
    values = np.empty(image.record.shape + (3,) * rgb, np.uint8 if rgb else image.array.dtype)
    for window, block in zip(image.windows, blocks, strict=True):
        values[window] = block
    if rgb or len(image.colours) > 256:
        picture = Image.fromarray(values if rgb else values.astype(np.uint16))
    else:
        picture = coloured(values, image.colours)
    picture.save(path, "PNG", compress_level=3)


def _write_tiff(path: Path, image: _Image, blocks: Iterator[Array], rgb: bool) -> None:
    record = image.record
    shape, dtype = record.shape + (3,) * rgb, np.dtype(np.uint8 if rgb else image.array.dtype)
    place = image.store.notes(record.name).get("georeference")
    tags: list[Any] = [(*tag, True) for tag in place["tags"]] if place else []
    if place and not rgb:
        tags.append(_GDAL_NODATA)
    sizes = {} if place else _pixel_sizes(record)
    indexed = not rgb and dtype == np.uint8
    tifffile.imwrite(
        path,
        _tiles(blocks) if image.tiled else blocks,
        shape=shape,
        dtype=dtype,
        photometric="rgb" if rgb else "palette" if indexed else "minisblack",
        colormap=_colormap(image.colours) if indexed else None,
        tile=(_TILE, _TILE) if image.tiled else None,
        compression="zlib",
        compressionargs={"level": 3},
        maxworkers=1,
        bigtiff=math.prod(shape) * dtype.itemsize > _BIGTIFF,
        ome=bool(sizes),
        metadata={"axes": record.axes.upper() + "S" * rgb} | sizes,
        extratags=tags,
    )


def _tiles(blocks: Iterator[Array]) -> Iterator[Array]:
    for block in blocks:
        yield from (block[:, x : x + _TILE] for x in range(0, block.shape[1], _TILE))


def _colormap(colours: Array) -> Array:
    table = np.zeros((3, 256), np.uint16)
    table[:, : len(colours)] = colours[:256].T
    return table * np.uint16(257)


def _pixel_sizes(record: Record) -> dict[str, Any]:
    """As OME-TIFF has them."""
    sizes: dict[str, Any] = {}
    spacing: Sequence[float] = record.spacing or ()
    for axis, step in zip(record.axes.upper(), spacing, strict=False):
        if axis != "T" and record.unit in _OME_UNITS:
            key = f"PhysicalSize{axis}"
            sizes |= {key: step, f"{key}Unit": _OME_UNITS[record.unit]}
    return sizes
