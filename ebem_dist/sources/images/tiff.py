"""TIFF and its dialects: BigTIFF, OME-TIFF, ImageJ, Aperio SVS and GeoTIFF."""

from typing import BinaryIO

import numpy as np
from tifffile import TiffFile, TiffPage

from ebem_dist.arrays import Array, Window
from ebem_dist.errors import InputError
from ebem_dist.sources.images.axes import spatial_axes, with_spacing
from ebem_dist.sources.images.geotiff import with_georeference
from ebem_dist.sources.images.header import Header, Pixels, Reader, describe
from ebem_dist.sources.images.orientation import ORIENTATION_TAG, upright
from ebem_dist.sources.images.samples import all_valid, differs_from, join_bands, join_slices
from ebem_dist.sources.images.tiff_colour import Colour
from ebem_dist.sources.images.tiff_layout import find_layout
from ebem_dist.sources.images.tiff_metadata import annotations
from ebem_dist.sources.images.tiff_segments import read_raw, read_segments, segment_shape

_GDAL_NODATA = 42113
_FIRST = slice(0, 1)


def open_tiff(file: BinaryIO) -> Reader:
    # Files that an OME set refers to are inputs of their own, with their own fingerprints.
    tiff = TiffFile(file, _multifile=False)
    reader = _Tiff(file, tiff)
    if reader.header.georeference:
        return reader  # The transform refers to the pixels as they are stored.
    return upright(reader, tiff.pages.first.tags.valueof(ORIENTATION_TAG))


class _Tiff:
    def __init__(self, file: BinaryIO, tiff: TiffFile) -> None:
        self._file = file
        self._layout = layout = find_layout(tiff)
        self._colour = Colour(layout.key, display_only=tiff.is_imagej or layout.grid.shape[2] > 1)
        self._nodata = _nodata(layout.key)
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
        names, steps = annotations(tiff, key)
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
        return with_georeference(with_spacing(header, steps), key)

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
