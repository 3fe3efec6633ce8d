"""TIFF and its dialects: BigTIFF, OME-TIFF, ImageJ, Aperio SVS and GeoTIFF."""

import re
import struct
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import hypot, prod
from typing import BinaryIO
from xml.etree import ElementTree

import numpy as np
from tifffile import TiffFile, TiffFrame, TiffPage, TiffPageSeries

from ebem_dist import fs
from ebem_dist.arrays import Array, Window
from ebem_dist.errors import InputError
from ebem_dist.sources.images.header import (
    Georeference,
    Header,
    InputFile,
    Pixels,
    Reader,
    cut_off,
    describe,
    size_text,
    spatial_axes,
    with_spacing,
)
from ebem_dist.sources.images.samples import (
    ORIENTATION_TAG,
    all_valid,
    differs_from,
    join_bands,
    join_slices,
    upright,
)
from ebem_dist.sources.images.tiff_pages import Colour, read_raw, read_segments, segment_shape

_GDAL_NODATA = 42113
_FIRST = slice(0, 1)
_COMPANIONS = {"thumbnail", "label", "macro", "overview", "map", "probability"}
_ROLES = {"T": "t", "Z": "z", "C": "c", "S": "c", "E": "c"}
_UNNAMED = "IQ"
_SPLIT = "save each image as a file of its own, for example with Fiji or bfconvert"
_GDAL_METADATA = 42112
_SCALE, _TIE_POINTS, _MATRIX = 33550, 33922, 34264
_GEO_TAGS = (_SCALE, _TIE_POINTS, _MATRIX, 34735, 34736, 34737)
_WEB_MERCATOR = 3857


def open_tiff(file: InputFile) -> Reader:
    # Files that an OME set refers to are inputs of their own, with their own fingerprints.
    tiff = TiffFile(file.stream, _multifile=False)
    reader = _Tiff(file, tiff)
    if reader.header.georeference:
        return reader  # The transform refers to the pixels as they are stored.
    return upright(reader, tiff.pages.first.tags.valueof(ORIENTATION_TAG))


class _Tiff:
    def __init__(self, file: InputFile, tiff: TiffFile) -> None:
        self._file = file.stream
        self._layout = layout = _find_layout(tiff)
        self._colour = Colour(layout.key, display_only=tiff.is_imagej or layout.grid.shape[2] > 1)
        self._nodata = _nodata(layout.key)
        self.header = _with_georeference(self._describe(tiff), layout.key, file.path)

    def _describe(self, tiff: TiffFile) -> Header:
        key, colour = self._layout.key, self._colour
        times, slices, channels = self._layout.grid.shape
        _, depth, height, width, _ = key.shaped
        if slices > 1 and depth > 1:
            raise InputError("it holds several volumes; save each as a file of its own")
        sizes = {"t": times, "z": slices * depth, "y": height, "x": width}
        tile = (1, 1, 1, 1) if key.is_final else (1, *segment_shape(key))
        axes = spatial_axes(sizes)
        names, steps = _annotations(tiff, key)
        header = describe(
            [sizes[axis] for axis in axes],
            channels * colour.channels,
            colour.dtype,
            axes=axes,
            rgb=colour.rgb,
            bits=colour.bits,
            names=names,
            tile=[tile["tzyx".index(axis)] for axis in axes],
        )
        return with_spacing(header, steps)

    def read(self, window: Window) -> Pixels:
        parts = {"t": _FIRST, "z": _FIRST, **dict(zip(self.header.axes, window, strict=True))}
        across, inside = parts["z"], _FIRST
        if self._layout.key.imagedepth > 1:
            across, inside = inside, across
        grid = self._layout.grid[parts["t"], across]
        box = (inside, parts["y"], parts["x"])
        planes = grid.reshape(-1, grid.shape[2]).tolist()
        pixels = join_slices([join_bands([self._page(n, box) for n in row]) for row in planes])
        shape = [part.stop - part.start for part in window]
        valid = None if pixels.valid is None else pixels.valid.reshape(shape)
        return Pixels(pixels.values.reshape(*shape, -1), valid)

    def _page(self, number: int, box: Window) -> Pixels:
        samples = self._samples(number, box)
        pixels = self._colour.convert(samples)
        # The no-data value is a stored sample, such as a palette index.
        stored = samples if pixels.valid is None else samples[..., :-1]
        valid = all_valid(pixels.valid, differs_from(stored, self._nodata, self.header))
        if mask := self._layout.mask:
            valid = all_valid(valid, read_segments(self._file, mask, box, 0)[..., 0] != 0)
        return Pixels(pixels.values, valid)

    def _samples(self, number: int, box: Window) -> Array:
        layout, key = self._layout, self._layout.key
        if layout.offset is not None:
            return read_raw(self._file, key, layout.offset + number * key.nbytes, box)
        page = layout.pages[number]
        if page is None:
            raise InputError(f"plane {number + 1} was never written; export the stack again")
        if page.is_final and page.dataoffsets[0]:
            return read_raw(self._file, key, page.dataoffsets[0], box)
        with np.errstate(over="ignore", invalid="ignore"):
            fill = np.array(self._nodata or 0).astype(key.dtype).item()
        return read_segments(self._file, page, box, fill)


def _nodata(page: TiffPage) -> float | None:
    """Read from the tag, since `page.nodata` is 0 both when it is absent and when it is odd."""
    text = page.tags.valueof(_GDAL_NODATA)
    try:
        return float(str(text).replace(",", "."))
    except ValueError:
        return None


@dataclass(frozen=True, slots=True)
class _PageLayout:
    """Which pages make up the image, and in what order."""

    key: TiffPage
    """The page whose tags hold for all."""
    pages: Sequence[TiffPage | TiffFrame | None]
    grid: Array
    """Indices into `pages`, of shape (t, z, c)."""
    offset: int | None
    """Where the pixels start, if all pages lie uncompressed in one piece."""
    mask: TiffPage | None
    """GDAL's internal mask."""


def _find_layout(tiff: TiffFile) -> _PageLayout:
    _check_complete(tiff)
    found = tiff.series
    images = [series for series in found if not _is_companion(series)] or found[:1]
    first = images[0]
    key = first.keyframe
    if len(images) > 1:
        layout = _PageLayout(key, _single_pages(images), _grid("I", [len(images)]), None, None)
    else:
        grid = _grid(*_outer_axes(first))
        mask = _mask(tiff, key) if grid.size == 1 and len(tiff.pages) > 1 else None
        layout = _PageLayout(key, first, grid, first.dataoffset, mask)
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


def _annotations(tiff: TiffFile, key: TiffPage) -> tuple[list[str], dict[str, tuple[float, str]]]:
    """The channels' names, and (size, unit) by axis. Either may be empty."""
    try:
        if tiff.ome_metadata:
            return _ome(tiff.ome_metadata)
        if tiff.imagej_metadata:
            return [], _imagej(tiff, key)
        if match := re.search(r"^Aperio.*\|\s*MPP = ([0-9.]+)", key.description, re.DOTALL):
            return [], dict.fromkeys("yx", (float(match[1]), "micrometer"))
        return _gdal_names(key.tags.valueof(_GDAL_METADATA, "<none/>")), {}
    except (ElementTree.ParseError, ValueError, ZeroDivisionError):
        return [], {}  # The pixels are good without them.


def _ome(xml: str) -> tuple[list[str], dict[str, tuple[float, str]]]:
    pixels = ElementTree.fromstring(xml).find("{*}Image/{*}Pixels")
    if pixels is None:
        return [], {}
    steps = {
        axis.lower(): (float(size), pixels.get(f"PhysicalSize{axis}Unit", "micrometer"))
        for axis in "ZYX"
        if (size := pixels.get(f"PhysicalSize{axis}"))
    }
    return [channel.get("Name", "") for channel in pixels.findall("{*}Channel")], steps


def _imagej(tiff: TiffFile, key: TiffPage) -> dict[str, tuple[float, str]]:
    """ImageJ leaves out a slice spacing of 1, and units that equal that of x."""
    notes = tiff.imagej_metadata or {}
    unit = str(notes.get("unit", ""))
    across, down = key.resolution
    return {
        "z": (abs(float(notes.get("spacing", 1))), str(notes.get("zunit", unit))),
        "y": (1 / down, str(notes.get("yunit", unit))),
        "x": (1 / across, unit),
    }


def _gdal_names(xml: str) -> list[str]:
    """Band descriptions, or else colour interpretations."""
    root = ElementTree.fromstring(xml)
    for role in ("description", "colorinterp"):
        items = root.findall(f"Item[@role='{role}']")
        if names := [item.text or "" for item in items if item.text != "Alpha"]:
            return names
    return []


def _with_georeference(header: Header, page: TiffPage, path: str) -> Header:
    found = [page.tags[code] for code in _GEO_TAGS if code in page.tags]
    if _MATRIX not in page.tags and not (_SCALE in page.tags and _TIE_POINTS in page.tags):
        return header
    import rasterio

    with rasterio.open("a.tif", opener=lambda name, mode="rb": _only(path, name)) as dataset:
        crs, (a, b, c, d, e, f) = dataset.crs, dataset.transform[:6]
    code = crs and crs.to_epsg(confidence_threshold=100)
    tags = tuple((tag.code, int(tag.dtype), tag.count, tag.value) for tag in found)
    header = replace(
        header, georeference=Georeference(code and f"EPSG:{code}", (a, b, c, d, e, f), tags)
    )
    # Web Mercator's metres are true only at the equator.
    if not crs or not crs.is_projected or code == _WEB_MERCATOR:
        return header
    metres = crs.linear_units_factor[1]
    return with_spacing(
        header, {"y": (hypot(b, e) * metres, "m"), "x": (hypot(a, d) * metres, "m")}
    )


def _only(path: str, name: str) -> BinaryIO:
    """GDAL also asks for sidecar files, which are not part of the input."""
    if name != "a.tif":
        raise FileNotFoundError(name)
    return fs.open_binary(path)
