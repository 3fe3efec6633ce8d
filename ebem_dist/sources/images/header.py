"""What an image reader is given, and what it returns: a header, and windows of pixels."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from math import isfinite, prod
from typing import Any, BinaryIO, Literal, Protocol, TypeAlias

import numpy as np

from ebem_dist.arrays import Array, Window
from ebem_dist.errors import InputError

MAX_UNTILED_PIXELS = 500_000_000
"""The most pixels that may have to be decoded in one piece."""

RGB_NAMES = ("red", "green", "blue")
Photometric: TypeAlias = Literal["grey", "rgb", "bands"]
TiffTag: TypeAlias = tuple[int, int, int, str | tuple[float, ...]]
_METRES = {
    "angstrom": 1e-10,
    "nanometer": 1e-9,
    "micrometer": 1e-6,
    "millimeter": 1e-3,
    "centimeter": 1e-2,
    "meter": 1.0,
    "kilometer": 1e3,
    "foot": 0.3048,
}
# ImageJ labels print resolution as inches, so those are left out.
_SPELLINGS = {
    "\u00c5": "angstrom",
    "\u212b": "angstrom",
    "nm": "nanometer",
    **dict.fromkeys(("\u00b5m", "\u03bcm", "\\u00B5m", "um", "micron", "microns"), "micrometer"),
    "mm": "millimeter",
    "cm": "centimeter",
    "m": "meter",
    "km": "kilometer",
}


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
    translation: tuple[float, ...] | None = None
    """The position of the first pixel's centre along each axis, in `unit`."""

    @property
    def notes(self) -> dict[str, Any]:
        """What the store keeps beside the labels, so that exports can lie on their input."""
        return {"georeference": asdict(self.georeference)} if self.georeference else {}


@dataclass(frozen=True, slots=True)
class Pixels:
    """A window of an image."""

    values: Array
    """(*spatial, channels)"""
    valid: Array | None = None
    """(*spatial) booleans, or None when every pixel holds data."""

    def __getitem__(self, index: tuple[slice | None, ...]) -> "Pixels":
        return Pixels(self.values[index], None if self.valid is None else self.valid[index])


@dataclass(frozen=True, slots=True)
class InputFile:
    """What a format's opener is given."""

    path: str
    """A local path or an fsspec URL."""
    stream: BinaryIO
    """The open file, at its start. Empty for a folder."""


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
    if sample.kind not in "uif":
        raise InputError(f"its samples are {dtype}; convert them to integers or real numbers")
    if 0 in shape:
        raise InputError("the image has no pixels; replace or remove the file")
    if prod(tile) > MAX_UNTILED_PIXELS:
        raise InputError(
            f"{size_text(tile)} pixels would have to be decoded in one piece, and the limit is "
            f"{MAX_UNTILED_PIXELS:,}; convert it to a tiled TIFF or to OME-Zarr with small chunks"
        )
    photometric: Photometric = "rgb" if rgb and channels == 3 else "bands"
    if channels == 1:
        photometric = "grey"
    if photometric == "rgb" or len(set(filter(None, names))) != channels or len(names) != channels:
        bands = [f"band{number + 1}" for number in range(channels)]
        names = {"grey": ["grey"], "rgb": list(RGB_NAMES), "bands": bands}[photometric]
    white = 2.0 ** (bits or 8 * sample.itemsize) - 1 if sample.kind == "u" else None
    return Header(shape, axes, channels, dtype, white, photometric, tuple(names), tile)


def size_text(shape: Sequence[int]) -> str:
    return " × ".join(f"{size:,}" for size in shape)


def whole(shape: Sequence[int]) -> Window:
    return tuple(slice(0, size) for size in shape)


def cut_off() -> InputError:
    return InputError("the file is cut off; copy it again, or wait until its copy has finished")


def spatial_axes(sizes: Mapping[str, int]) -> str:
    """Time and depth count only where there is more than one plane."""
    return "".join(axis for axis in "tz" if sizes.get(axis, 1) > 1) + "yx"


def with_spacing(header: Header, steps: Mapping[str, tuple[float, str]]) -> Header:
    """Add pixel sizes, given as (size, unit) by axis, if every space axis has a real one."""
    known = {
        axis: (size, name)
        for axis, (size, unit) in steps.items()
        if (name := _SPELLINGS.get(unit, unit)) in _METRES and isfinite(size) and size > 0
    }
    if not known.keys() >= set(header.axes) - {"t"}:
        return header
    unit = known["x"][1]
    known["t"] = (1.0, unit)
    spacing = tuple(
        float(size) * (_METRES[name] / _METRES[unit])
        for size, name in (known[axis] for axis in header.axes)
    )
    return replace(header, spacing=spacing, unit=unit)
