"""TIFF and its dialects: BigTIFF, OME-TIFF, ImageJ and Aperio SVS. GeoTIFF is handed to rasterio."""

import os
import re
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from xml.etree import ElementTree

import numpy as np
from tifffile import (
    COMPRESSION,
    EXTRASAMPLE,
    PHOTOMETRIC,
    RESUNIT,
    TiffFile,
    TiffFrame,
    TiffPage,
    TiffPageSeries,
)

from ebem_dist.arrays import Array, Window
from ebem_dist.errors import InputError
from ebem_dist.sources.images.header import (
    Header,
    InputFile,
    Pixels,
    Reader,
    ReadOptions,
    check_size,
    cut_off,
    describe,
    scene_names,
    spatial_axes,
    with_spacing,
)
from ebem_dist.sources.images.samples import (
    ORIENTATION_TAG,
    all_valid,
    join_bands,
    join_slices,
    upright,
)
from ebem_dist.sources.images.tiff_pages import (
    GDAL_NODATA,
    Colour,
    read_raw,
    read_segments,
    segment_shape,
)
from ebem_dist.sources.listing.walk import SLIDE_PHOTOGRAPHS

_GDAL_TAGS = (33550, 33922, 34264, 34735, 42112, 42113, 50844)
"""GeoTIFF's place, and GDAL's own metadata, no-data value and RPCs."""
_FIRST = slice(0, 1)
_ROLES = {"T": "t", "Z": "z", "C": "c", "S": "c", "E": "c"}
_UNNAMED = "IQ"
_SPLIT = "save each image as a file of its own, for example with Fiji or bfconvert"
_PRINT_RESOLUTIONS = (72, 75, 90, 96, 100, 120, 144, 150, 180, 200, 240, 300, 350, 400, 600, 1200)
_FINEST_PRINT = 2400

Steps = dict[str, tuple[float, str]]
"""The pixel size and its unit, by axis."""


def open_tiff(file: InputFile) -> Reader:
    tiff = _open(file)
    images = _images(tiff)
    layout = _find_layout(tiff, images[file.scene_index(_names(images))], file.options)
    key, plain = layout.key, len(images) == layout.grid.size == 1
    is_gdal = any(code in key.tags for code in _GDAL_TAGS) or file.sidecars
    reader: Reader
    if not is_gdal and not (plain and key.compression == COMPRESSION.LERC):
        reader = _Tiff(file, tiff, layout)
    else:
        from ebem_dist.sources.images import geo

        if plain and _is_ordinary(key) and not (tiff.is_ome or tiff.is_imagej):
            reader = geo.open_raster(file)
        else:
            reader = geo.with_gdal_metadata(_Tiff(file, tiff, layout), file)
    if reader.header.georeference:
        return reader  # The transform refers to the pixels as they are stored.
    return upright(reader, key.tags.valueof(ORIENTATION_TAG))


def scenes(file: InputFile) -> list[str]:
    return [] if _has_one_page(file) else _names(_images(_open(file)))


def _has_one_page(file: InputFile) -> bool:
    """The listing asks this of every TIFF file, and tifffile takes ten times as long to tell."""
    order, version, first = struct.unpack("2s2s4s", file.stream.read(8))
    if b"+" in version:
        return False
    endian = "<" if order == b"II" else ">"
    file.stream.seek(struct.unpack(f"{endian}I", first)[0])
    (tags,) = struct.unpack(f"{endian}H", file.stream.read(2))
    file.stream.seek(12 * tags, os.SEEK_CUR)
    return not any(file.stream.read(4))


def _open(file: InputFile) -> TiffFile:
    file.stream.seek(0)
    # Files that an OME set refers to are inputs of their own, with their own fingerprints.
    tiff = TiffFile(file.stream, _multifile=False)
    _check_complete(tiff)
    # tifffile makes an item for every plane that the description declares.
    for pixels in re.findall(r"<(?:\w+:)?Pixels [^>]*>", tiff.ome_metadata or ""):
        check_size([*map(int, re.findall(r'Size[ZTC]="(\d+)"', pixels)), 1, 1])
    return tiff


def _is_ordinary(page: TiffPage) -> bool:
    """Whether the stored samples are the values, so that GDAL and we would read them alike."""
    spaces = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR)
    premultiplied = EXTRASAMPLE.ASSOCALPHA in page.extrasamples
    return page.photometric in spaces and page.bitspersample not in (1, 2, 4) and not premultiplied


class _Tiff:
    def __init__(self, file: InputFile, tiff: TiffFile, layout: "_PageLayout") -> None:
        self._file, self._layout, self._options = file.stream, layout, file.options
        is_display = tiff.is_imagej or layout.grid.shape[2] > 1
        self._colour = Colour(layout.key, file.options, display_only=is_display)
        self.header = self._describe(tiff)

    def _describe(self, tiff: TiffFile) -> Header:
        key, colour = self._layout.key, self._colour
        times, slices, channels = self._layout.grid.shape
        _, depth, height, width, _ = key.shaped
        if slices > 1 and depth > 1:
            raise InputError("it holds several volumes; save each as a file of its own")
        sizes = {"t": times, "z": slices * depth, "y": height, "x": width}
        tile = (1, 1, 1, 1) if key.is_final else (1, *segment_shape(key))
        axes = spatial_axes(sizes)
        names, steps = _annotations(tiff, self._layout)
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
        stored = self._samples(number, box)
        pixels = self._colour.convert(stored.values)
        valid = all_valid(pixels.valid, stored.valid)
        if mask := self._layout.mask:
            valid = all_valid(valid, read_segments(self._file, mask, box).values[..., 0] != 0)
        return Pixels(pixels.values, valid)

    def _samples(self, number: int, box: Window) -> Pixels:
        layout, key = self._layout, self._layout.key
        if layout.offset is not None:
            return Pixels(read_raw(self._file, key, layout.offset + number * key.nbytes, box))
        page = layout.pages[number]
        if page is None:
            raise InputError(f"plane {number + 1} was never written; export the stack again")
        if page.is_final and page.dataoffsets[0]:
            return Pixels(read_raw(self._file, key, page.dataoffsets[0], box))
        stored = read_segments(self._file, page, box)
        # GDAL leaves out blocks of zeros, unless there is a no-data value. So may a mask's writer.
        is_gdal = any(code in key.tags for code in _GDAL_TAGS)
        means_zero = GDAL_NODATA not in key.tags and (is_gdal or self._options.as_data)
        return Pixels(stored.values) if means_zero else stored


@dataclass(frozen=True, slots=True)
class _PageLayout:
    """Which pages make up the image, and in what order."""

    series: TiffPageSeries
    key: TiffPage
    """The page whose tags hold for all."""
    pages: Sequence[TiffPage | TiffFrame | None]
    grid: Array
    """Indices into `pages`, of shape (t, z, c)."""
    offset: int | None = None
    """Where the pixels start, if all pages lie uncompressed in one piece."""
    mask: TiffPage | None = None
    """GDAL's internal mask."""


def _images(tiff: TiffFile) -> list[list[TiffPageSeries]]:
    """The series of each image. Like pages that were appended one by one make a single stack."""
    found = [series for series in tiff.series if not _is_companion(series)] or tiff.series[:1]
    appended = all(one.kind != "ome" and one.size == one.keyframe.size for one in found)
    if appended and len({one.keyframe.hash for one in found}) == 1:
        return [found]
    return [[series] for series in found]


def _names(images: list[list[TiffPageSeries]]) -> list[str]:
    return scene_names([image[0].name for image in images])


def _find_layout(tiff: TiffFile, image: list[TiffPageSeries], options: ReadOptions) -> _PageLayout:
    first = image[0]
    if len(image) > 1:
        pages = [series.keyframe for series in image]
        return _PageLayout(first, pages[0], pages, _grid("I", [len(pages)], options))
    level = first.levels[options.level([one.keyframe.imagewidth for one in first.levels])]
    key, grid = level.keyframe, _grid(*_outer_axes(level), options)
    if tiff.is_ome and first.kind != "ome" and not tiff.is_imagej and grid.size > 1:
        raise InputError(f"it is part of an OME-TIFF set that spans several files; {_SPLIT}")
    if (tiff.imagej_metadata or {}).get("images", 1) > grid.size * key.samplesperpixel:
        raise cut_off()
    mask = _mask(tiff, key) if grid.size == 1 and len(tiff.pages) > 1 else None
    return _PageLayout(first, key, level, grid, level.dataoffset, mask)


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
    return series.keyframe.is_reduced or series.keyframe.is_mask or name in SLIDE_PHOTOGRAPHS


def _outer_axes(series: TiffPageSeries) -> tuple[str, tuple[int, ...]]:
    """The axes that run over pages, not inside them."""
    count = series.size // max(series.keyframe.size, 1)
    for length in range(series.ndim):
        if prod(series.shape[:length]) == count:
            return series.axes[:length], series.shape[:length]
    return "I", (count,)


def _grid(axes: str, shape: Sequence[int], options: ReadOptions) -> Array:
    """The last unnamed axis is depth and the one before it time, unless the user names them."""
    check_size([*shape, 1, 1])
    sizes = [(axis, size) for axis, size in zip(axes, shape, strict=True) if size > 1]
    named = (options.axes or "").partition("y")[0][::-1]
    guesses = named or ("tz" if options.time_as_features else "zt")
    free = [role for role in guesses if role.upper() not in dict(sizes)]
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


def _annotations(tiff: TiffFile, layout: _PageLayout) -> tuple[list[str], Steps]:
    """The channels' names and the pixel size. Either may be empty."""
    key = layout.series.keyframe
    try:
        if tiff.ome_metadata:
            return _ome(tiff, layout.series)
        if tiff.imagej_metadata:
            return [], _imagej(tiff, key)
        if match := re.search(r"^Aperio.*\|\s*MPP = ([0-9.]+)", key.description, re.DOTALL):
            return [], dict.fromkeys("yx", (float(match[1]), "micrometer"))
        return [], _resolution(key)
    except (ElementTree.ParseError, ValueError, ZeroDivisionError):
        return [], {}  # The pixels are good without them.


def _ome(tiff: TiffFile, series: TiffPageSeries) -> tuple[list[str], Steps]:
    """From the series' own Image element. Others describe further scenes, or an overview."""

    def size(one: TiffPageSeries) -> tuple[str, str]:
        return str(one.keyframe.imagewidth), str(one.keyframe.imagelength)

    every = ElementTree.fromstring(tiff.ome_metadata or "").findall("{*}Image/{*}Pixels")
    alike = [one for one in every if (one.get("SizeX"), one.get("SizeY")) == size(series)]
    rank = [id(one) for one in tiff.series if size(one) == size(series)].index(id(series))
    if rank >= len(alike):
        return [], {}
    pixels = alike[rank]
    steps = {
        axis.lower(): (float(step), pixels.get(f"PhysicalSize{axis}Unit", "micrometer"))
        for axis in "ZYX"
        if (step := pixels.get(f"PhysicalSize{axis}"))
    }
    return [channel.get("Name", "") for channel in pixels.findall("{*}Channel")], steps


def _resolution(key: TiffPage) -> Steps:
    """TIFF's own tags, unless they hold a resolution for printing, or a writer's default of 1."""
    centimetres = {RESUNIT.INCH: 2.54, RESUNIT.CENTIMETER: 1.0}.get(RESUNIT(key.resolutionunit))
    across, down = key.resolution
    if centimetres is None or across == 1:
        return {}
    dpi = across * 2.54 / centimetres
    is_usual = any(abs(dpi - usual) < 0.01 * usual for usual in _PRINT_RESOLUTIONS)
    if dpi <= _FINEST_PRINT and (is_usual or key.resolutionunit == RESUNIT.INCH):
        return {}
    factor, unit = (1e4, "micrometer") if dpi > _FINEST_PRINT else (10, "millimeter")
    return {"y": (factor * centimetres / down, unit), "x": (factor * centimetres / across, unit)}


def _imagej(tiff: TiffFile, key: TiffPage) -> Steps:
    """ImageJ leaves out a slice spacing of 1, and units that equal that of x."""
    notes = tiff.imagej_metadata or {}
    unit = str(notes.get("unit", ""))
    across, down = key.resolution
    return {
        "z": (abs(float(notes.get("spacing", 1))), str(notes.get("zunit", unit))),
        "y": (1 / down, str(notes.get("yunit", unit))),
        "x": (1 / across, unit),
    }
