"""One stored label image as a PNG or TIFF file: its labels, an overlay, or its mean colours."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from PIL import Image

from ebem_dist.arrays import Array
from ebem_dist.display import pictures
from ebem_dist.display.embedding import coloured
from ebem_dist.display.originals import Original, stored_header
from ebem_dist.display.previews import Preview
from ebem_dist.engine.decoders import quiet_decoders
from ebem_dist.exports.run import Export
from ebem_dist.result import Store
from ebem_dist.store.records import Record
from ebem_dist.windows import cut

MOST_PNG_PIXELS = 1 << 26
_BLOCK = 1 << 22
"""Pixels that are read and coloured at once."""
_SLAB = 1 << 27
"""Pixels in a run of planes that is held, so that a volume's chunks are decoded once."""
_TILE = 512
_BIGTIFF = 3 << 30
_OME_UNITS = {"nanometer": "nm", "micrometer": "µm", "millimeter": "mm", "meter": "m"}
_OME_UNITS |= {
    "picometer": "pm",
    "angstrom": "Å",
    "centimeter": "cm",
    "kilometer": "km",
    "foot": "ft",
}


def write(job: Export) -> list[Path]:
    return job.each_input(_write_image)


@quiet_decoders()
def _write_image(job: Export, name: str) -> Path:
    """The input's extension stays in the name, so that a.jpg and a.png give two files."""
    image = _Image(job.store, name, job.store.labels(name))
    what = job.format if job.format in ("overlay", "mean") else "labels"
    fits_png = image.record.axes == "yx" and math.prod(image.record.shape) <= MOST_PNG_PIXELS
    as_png = job.format != "tiff" and fits_png
    target = job.destination.path(name, f".{what}.{'png' if as_png else 'tif'}")
    blocks = {"labels": image.labels, "overlay": image.overlays, "mean": image.means}[what]()
    with job.destination.writing(target) as draft:
        (_write_png if as_png else _write_tiff)(draft, image, blocks, what != "labels")
    return target


def write_tiff(job: Export, name: str, array: Any, suffix: str) -> Path:
    """Another integer image of an input's shape, such as its objects' numbers, placed like it."""
    image, target = _Image(job.store, name, array), job.destination.path(name, suffix)
    with job.destination.writing(target) as draft:
        _write_tiff(draft, image, image.labels(), rgb=False)
    return target


class _Image:
    """An image as blocks, in the order in which a TIFF file holds its tiles."""

    def __init__(self, store: Store, name: str, array: Any) -> None:
        self.store, self.record, self.array = store, store.record(name), array
        self.legend = store.legend(name)
        self.colours = pictures.palette(self.legend)
        *outer, height, width = self.record.shape
        self.tiled = height * width > _BLOCK
        block = (_TILE, _BLOCK // _TILE) if self.tiled else (height, width)
        self.windows = cut(self.record.shape, [1] * len(outer) + list(block))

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
        original = Original.of(self.store, self.record.name)
        plain, shading = pictures.is_plain(original.header), None
        if len(self.windows) > 1 and not plain:
            shading = Preview(self.store, self.record.name).shading
        for values, labels in zip(original.read(self.windows), self.labels(), strict=True):
            rows = values[:0, 0] if shading or plain else values[labels > 0]
            shading = shading or pictures.Shading.of(original.header, rows)
            yield shading(values), labels


def _write_png(path: Path, image: _Image, blocks: Iterator[Array], rgb: bool) -> None:
    """Label numbers over 255 make a 16-bit grey file, since a palette cannot hold them."""
    shape = image.record.shape
    values = np.empty((*shape, 3), np.uint8) if rgb else np.empty(shape, image.array.dtype)
    for window, block in zip(image.windows, blocks, strict=True):
        values[window] = block
    if rgb or len(image.colours) > 256:
        picture = Image.fromarray(values if rgb else values.astype(np.uint16))
    else:
        picture = coloured(values, image.colours)
    picture.save(path, "PNG", compress_level=3)


def _write_tiff(path: Path, image: _Image, blocks: Iterator[Array], rgb: bool) -> None:
    record = image.record
    dtype = np.dtype(np.uint8 if rgb else image.array.dtype)
    place = stored_header(image.store, record.name).georeference
    if place and (record.axes == "yx" or not rgb):
        from ebem_dist.exports.geotiff import write_cog

        colours = image.colours if dtype == np.uint8 and not rgb else None
        pieces = zip(image.windows, blocks, strict=True)
        write_cog(path, pieces, record.shape, dtype, place, colours, rgb=rgb)
        return
    shape, sizes = (*record.shape, 3) if rgb else record.shape, _pixel_sizes(record)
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
        metadata={"axes": record.axes.upper() + ("S" if rgb else "")} | sizes,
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
