"""What every image reader returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Literal, Protocol, TypeAlias

import numpy as np

from ebem_dist.arrays import Array, Window
from ebem_dist.errors import InputError

MAX_UNTILED_PIXELS = 500_000_000
"""The most pixels that may have to be decoded in one piece."""

RGB_NAMES = ("red", "green", "blue")
Photometric: TypeAlias = Literal["grey", "rgb", "bands"]
TiffTag: TypeAlias = tuple[int, int, int, str | tuple[float, ...]]


@dataclass(frozen=True, slots=True)
class Georeference:
    """Where an image lies on the Earth."""

    crs: str | None
    """Such as "EPSG:32618". None for a system that only the tags describe."""
    transform: tuple[float, ...]
    """a to f, for pixel corners: x = a column + b row + c, y = d column + e row + f."""
    tags: tuple[TiffTag, ...]
    """The GeoTIFF tags as (code, dtype, count, value), for tifffile's `extratags`."""


@dataclass(frozen=True, slots=True)
class Header:
    """An image as it will be read: upright, with palettes expanded and without alpha."""

    shape: tuple[int, ...]
    axes: str
    """One of yx, zyx, tyx and tzyx."""
    channels: int
    dtype: str
    white: float | None
    """The full scale that the file declares. None for float and signed samples."""
    photometric: Photometric
    channel_names: tuple[str, ...]
    tile: tuple[int, ...]
    """The smallest piece that can be decoded alone."""
    spacing: tuple[float, ...] | None = None
    """The pixel size along each axis, with 1 for time."""
    unit: str | None = None
    """The OME-Zarr name of the unit of the space axes."""
    georeference: Georeference | None = None


@dataclass(frozen=True, slots=True)
class Pixels:
    """A window of an image."""

    values: Array
    """(*spatial, channels)"""
    valid: Array | None = None
    """(*spatial) booleans, or None when every pixel holds data."""

    def __getitem__(self, index: tuple[slice | None, ...]) -> "Pixels":
        return Pixels(self.values[index], None if self.valid is None else self.valid[index])


class Reader(Protocol):
    """One format's access to one image. Its pixels may be views, in any memory order."""

    @property
    def header(self) -> Header: ...

    def read(self, window: Window) -> Pixels: ...


def describe(
    shape: Sequence[int],
    channels: int,
    dtype: str,
    *,
    axes: str = "yx",
    rgb: bool = False,
    bits: int | None = None,
    names: Sequence[str] = (),
    tile: Sequence[int] | None = None,
) -> Header:
    """A header with the usual names and full scale, refused if its pixels cannot be used."""
    shape = tuple(map(int, shape))
    tile = tuple(map(min, map(int, tile or shape), shape))
    sample = np.dtype(dtype)
    _check(shape, tile, sample.kind, dtype)
    photometric: Photometric = "rgb" if rgb and channels == 3 else "bands"
    if channels == 1:
        photometric = "grey"
    if photometric == "rgb" or len(set(filter(None, names))) != channels or len(names) != channels:
        bands = [f"band{number + 1}" for number in range(channels)]
        names = {"grey": ["grey"], "rgb": list(RGB_NAMES), "bands": bands}[photometric]
    white = 2.0 ** (bits or 8 * sample.itemsize) - 1 if sample.kind == "u" else None
    return Header(shape, axes, channels, dtype, white, photometric, tuple(names), tile)


def _check(shape: tuple[int, ...], tile: tuple[int, ...], kind: str, dtype: str) -> None:
    if kind not in "uif":
        raise InputError(f"its samples are {dtype}; convert them to integers or real numbers")
    if 0 in shape:
        raise InputError("the image has no pixels; replace or remove the file")
    if prod(tile) > MAX_UNTILED_PIXELS:
        raise InputError(
            f"{size_text(tile)} pixels would have to be decoded in one piece, and the limit is "
            f"{MAX_UNTILED_PIXELS:,}; convert it to a tiled TIFF or to OME-Zarr with small chunks"
        )


def size_text(shape: Sequence[int]) -> str:
    return " × ".join(f"{size:,}" for size in shape)


def whole(shape: Sequence[int]) -> Window:
    return tuple(slice(0, size) for size in shape)


def cut_off() -> InputError:
    return InputError("the file is cut off; copy it again, or wait until its copy has finished")
