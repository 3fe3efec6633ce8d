"""Which pages of a TIFF file make up its image, and in what order."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
from tifffile import TiffFile, TiffFrame, TiffPage, TiffPageSeries

from ebem_dist.arrays import Array
from ebem_dist.errors import InputError
from ebem_dist.sources.images.header import cut_off, size_text

_COMPANIONS = {"thumbnail", "label", "macro", "overview", "map", "probability"}
_ROLES = {"T": "t", "Z": "z", "C": "c", "S": "c", "E": "c"}
_UNNAMED = "IQ"
_SPLIT = "save each image as a file of its own, for example with Fiji or bfconvert"


@dataclass(frozen=True, slots=True)
class Layout:
    key: TiffPage
    """The page whose tags hold for all."""
    pages: Sequence[TiffPage | TiffFrame | None]
    grid: Array
    """Indices into `pages`, of shape (t, z, c)."""
    offset: int | None
    """Where the pixels start, if all pages lie uncompressed in one piece."""
    mask: TiffPage | None
    """GDAL's internal mask."""


def find_layout(tiff: TiffFile) -> Layout:
    _check_complete(tiff)
    found = tiff.series
    images = [series for series in found if not _is_companion(series)] or found[:1]
    first = images[0]
    key = first.keyframe
    if len(images) > 1:
        layout = Layout(key, _single_pages(images), _grid("I", [len(images)]), None, None)
    else:
        grid = _grid(*_outer_axes(first))
        mask = _mask(tiff, key) if grid.size == 1 and len(tiff.pages) > 1 else None
        layout = Layout(key, first, grid, first.dataoffset, mask)
    if tiff.is_ome and first.kind != "ome" and not tiff.is_imagej and layout.grid.size > 1:
        raise InputError(f"it is part of an OME-TIFF set that spans several files; {_SPLIT}")
    if (tiff.imagej_metadata or {}).get("images", 1) > layout.grid.size * key.samplesperpixel:
        raise cut_off()
    return layout


def _check_complete(tiff: TiffFile) -> None:
    """tifffile only logs a chain of pages that leads past the end of the file."""
    if not tiff.pages:
        raise cut_off()
    if (position := tiff.pages.next_page_offset) is None:
        return
    tiff.filehandle.seek(position)
    link = tiff.filehandle.read(tiff.tiff.offsetsize)
    if len(link) < tiff.tiff.offsetsize:
        raise cut_off()
    if struct.unpack(tiff.tiff.offsetformat, link)[0] + tiff.tiff.tagnosize > tiff.filehandle.size:
        raise cut_off()


def _is_companion(series: TiffPageSeries) -> bool:
    """Previews, masks, and the photographs that a slide scanner adds."""
    name = series.name.lower().removesuffix(" image")
    return series.keyframe.is_reduced or series.keyframe.is_mask or name in _COMPANIONS


def _single_pages(images: list[TiffPageSeries]) -> list[TiffPage]:
    """Like pages that were appended one by one are a stack. Other series are unrelated."""
    pages = [series.keyframe for series in images]
    appended = all(s.kind != "ome" and s.size == s.keyframe.size for s in images)
    if appended and len({page.hash for page in pages}) == 1:
        return pages
    sizes = ", ".join(size_text(series.shape) for series in images[:4])
    more = ", ..." if len(images) > 4 else ""
    raise InputError(f"it holds {len(images)} separate images ({sizes}{more}); {_SPLIT}")


def _outer_axes(series: TiffPageSeries) -> tuple[str, tuple[int, ...]]:
    """The axes that run over pages, not inside them."""
    count = series.size // max(series.keyframe.size, 1)
    for length in range(series.ndim):
        if prod(series.shape[:length]) == count:
            return series.axes[:length], series.shape[:length]
    return "I", (count,)


def _grid(axes: str, shape: Sequence[int]) -> Array:
    """An unnamed axis is depth, and a second one time."""
    sizes = [(axis, size) for axis, size in zip(axes, shape, strict=True) if size > 1]
    free = [role for role in "zt" if role.upper() not in dict(sizes)]
    roles = [
        free.pop(0) if axis in _UNNAMED and free else _ROLES.get(axis, "?")
        for axis, _ in reversed(sizes)
    ][::-1]
    if "?" in roles:
        raise InputError(f"its axes {axes} hold more than time, depth and channels; {_SPLIT}")
    order = sorted(range(len(roles)), key=lambda index: "tzc".index(roles[index]))
    numbers = np.arange(prod(shape)).reshape([size for _, size in sizes]).transpose(order)
    merged = [prod(sizes[i][1] for i in order if roles[i] == role) for role in "tzc"]
    return numbers.reshape(merged)


def _mask(tiff: TiffFile, key: TiffPage) -> TiffPage | None:
    pages = (page.aspage() for page in tiff.pages)
    return next((p for p in pages if p.is_mask and p.shaped[1:4] == key.shaped[1:4]), None)
