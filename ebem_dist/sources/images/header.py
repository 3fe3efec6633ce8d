"""What an image reader is given, and what it returns: a header, and windows of pixels."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field, replace
from math import isfinite, prod
from typing import Any, BinaryIO, Literal, Protocol, TypeAlias

import numpy as np

from ebem_dist.arrays import Array, Window
from ebem_dist.errors import InputError

MAX_UNTILED_PIXELS = 500_000_000
"""The most pixels that may have to be decoded in one piece."""
MAX_UNTILED_VALUES = 4 * MAX_UNTILED_PIXELS
MAX_PIXELS = 1_000_000_000_000
MAX_PLANES = 1_000_000
MAX_CHANNELS = 16_384

UNMARKED = -1
"""The code of a pixel to which a mask gives no class."""
RGB_NAMES = ("red", "green", "blue")
Photometric: TypeAlias = Literal["grey", "rgb", "bands"]
METRES = {
    "angstrom": 1e-10,
    "nanometer": 1e-9,
    "micrometer": 1e-6,
    "millimeter": 1e-3,
    "centimeter": 1e-2,
    "meter": 1.0,
    "kilometer": 1e3,
    "foot": 0.3048,
    "picometer": 1e-12,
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
    """Such as "EPSG:32618", or else WKT."""
    transform: tuple[float, ...] | None
    """a to f, for pixel corners: x = a column + b row + c, y = d column + e row + f."""
    control_points: tuple[tuple[float, ...], ...] = ()
    """(row, column, x, y, z) each, for an image that has no transform."""
    rpcs: dict[str, str] | None = field(default=None, hash=False)
    """A satellite's rational polynomial coefficients, under GDAL's names."""
    equal_areas: bool = True
    """False if pixels differ in ground area by over 1%, as on a wide grid of degrees."""


@dataclass(frozen=True, slots=True)
class Header:
    """An image as it will be read: upright, with palettes expanded and without alpha."""

    shape: tuple[int, ...]
    axes: str
    """One of yx, zyx, tyx and tzyx."""
    channels: int
    dtype: str
    """The type of the samples. See also `value_dtype`."""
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
    scale: tuple[float, ...] | None = None
    """The pixel size in an OME-Zarr image that gives no unit: it places labels, but is no size."""
    affine: tuple[tuple[float, ...], ...] | None = None
    """4 × 4, from a voxel's (x, y, z) index to the scanner's millimetres, as in NIfTI (RAS)."""
    native: dict[str, Any] = field(default_factory=dict, hash=False)
    """What an export in the input's own format needs besides, as JSON under that format's name."""
    has_nodata: bool = False
    """Whether the file declares a no-data value."""
    gaps: bool = False
    """Whether a pixel may lack some of its channels, which are then NaN."""
    remark: str | None = None
    """A guess that the reader made, which the user should know of."""

    @property
    def value_dtype(self) -> str:
        """The type in which pixels are handed on."""
        return np.promote_types(self.dtype, np.float32).name if self.gaps else self.dtype

    @property
    def notes(self) -> dict[str, Any]:
        """What the store keeps beside the labels, so that exports can lie on their input."""
        place = self.georeference and asdict(self.georeference)
        found = {"georeference": place, "affine": self.affine, "translation": self.translation}
        return {name: value for name, value in found.items() if value} | self.native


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
class ReadOptions:
    """How to read an image. Those up to `channels` are the user's settings."""

    stack: Literal["bands", "slices"] | None = None
    nodata: float | None = None
    variable: str | None = None
    axes: str | None = None
    time_as_features: bool = False
    channels: tuple[str, ...] = ()
    """Those that the user asked for. A band that is tagged as alpha is data if it is among them."""
    as_data: bool = False
    """For masks: the stored numbers, with no palette, inversion or stretch to 8 bits."""
    turn: tuple[tuple[int, ...], tuple[bool, ...]] | None = None
    """For a mask that is stored in another orientation than its image: see `reoriented`."""
    shrink: int = 1
    """For previews: the coarsest level of the file's pyramid that is at most this much smaller."""

    def keeps_alpha(self, band_number: int) -> bool:
        return bool({"alpha", str(band_number)} & {name.lower() for name in self.channels})

    def level(self, widths: Sequence[float]) -> int:
        """Which level to read, given the width of each from the finest on."""
        return max(i for i, width in enumerate(widths) if round(widths[0] / width) <= self.shrink)


@dataclass(frozen=True, slots=True)
class InputFile:
    """What a format's opener is given."""

    path: str
    """A local path or an fsspec URL."""
    stream: BinaryIO
    """The open file, at its start. Empty for a folder."""
    resources: ExitStack
    """Closed when the image is."""
    options: ReadOptions = ReadOptions()
    part: str = ""
    """One of the names that the format's `scenes` function gave."""
    sidecars: tuple[str, ...] = ()
    series: tuple[str, ...] = ()
    """All the files of an image in a format that has a file for each slice."""

    def scene_index(self, names: Sequence[str]) -> int:
        if (wanted := self.part or self.options.variable) in names:
            return names.index(wanted)
        if self.part or len(names) != 1:
            raise InputError(f"its scenes are {listed(names)}; pick one with --variable")
        return 0


class Reader(Protocol):
    """One format's access to one image. Its pixels may be views, in any memory order."""

    @property
    def header(self) -> Header: ...

    @property
    def read(self) -> Callable[[Window], Pixels]: ...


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
    check_size(shape, channels, tile)
    photometric: Photometric = "rgb" if rgb and channels == 3 else "bands"
    if channels == 1:
        photometric = "grey"
    if photometric == "rgb" or len(set(filter(None, names))) != channels or len(names) != channels:
        bands = [f"band{number + 1}" for number in range(channels)]
        names = {"grey": ["grey"], "rgb": list(RGB_NAMES), "bands": bands}[photometric]
    white = 2.0 ** (bits or 8 * sample.itemsize) - 1 if sample.kind == "u" else None
    return Header(shape, axes, channels, dtype, white, photometric, tuple(names), tile)


def check_size(shape: Sequence[int], channels: int = 1, tile: Sequence[int] = ()) -> None:
    """Refuse a size that no real image has, before anything is allocated for it."""
    if 0 in shape or not channels:
        raise InputError("the image has no pixels; replace or remove the file")
    limits = (
        (prod(shape), MAX_PIXELS, "pixels"),
        (prod(shape[:-2]), MAX_PLANES, "planes"),
        (channels, MAX_CHANNELS, "channels"),
        (prod(shape) * channels, 4 * MAX_PIXELS, "values"),
    )
    for count, limit, noun in limits:
        if count > limit:
            raise InputError(
                f"it declares {count:,} {noun}, and the limit is {limit:,}; "
                "check the file, or split it into parts"
            )
    if prod(tile) > MAX_UNTILED_PIXELS or prod(tile) * channels > MAX_UNTILED_VALUES:
        raise InputError(
            f"{size_text(tile)} pixels would have to be decoded in one piece, and the limit is "
            f"{min(MAX_UNTILED_PIXELS, MAX_UNTILED_VALUES // channels):,}; "
            "convert it to a tiled TIFF or to OME-Zarr with small chunks"
        )


def scene_names(titles: Sequence[str]) -> list[str]:
    """The scenes' own titles if those tell them apart, or else scene1, scene2 and so on."""
    names = [re.sub(r"[^\w.+-]+", "_", title).strip("_") for title in titles]
    if all(names) and len(set(names)) == len(names):
        return names
    return [f"scene{number}" for number in range(1, len(names) + 1)]


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - 8:,} more" if len(names) > 8 else ""
    return ", ".join(names[:8]) + more


def size_text(shape: Sequence[int]) -> str:
    return " × ".join(f"{size:,}" for size in shape)


def cut_off() -> InputError:
    return InputError("the file is cut off; copy it again, or wait until its copy has finished")


def spatial_axes(sizes: Mapping[str, int]) -> str:
    """Time and depth count only where there is more than one plane."""
    return "".join(axis for axis in "tz" if sizes.get(axis, 1) > 1) + "yx"


def with_spacing(
    header: Header,
    steps: Mapping[str, tuple[float, str]],
    origin: Mapping[str, float] | None = None,
) -> Header:
    """Add pixel sizes, given as (size, unit) by axis, if every space axis has a real one.

    `origin` is the first pixel's position along any of the axes, each in that axis's unit.
    """
    known = {
        axis: (size, name)
        for axis, (size, unit) in steps.items()
        if (name := _SPELLINGS.get(unit, unit)) in METRES and isfinite(size) and size > 0
    }
    if not known.keys() >= set(header.axes) - {"t"}:
        return header
    unit = known["x"][1]
    known["t"] = (1.0, unit)
    factors = {axis: METRES[known[axis][1]] / METRES[unit] for axis in header.axes}
    spacing = tuple(float(known[axis][0]) * factors[axis] for axis in header.axes)
    shift = tuple(float((origin or {}).get(axis, 0)) * factors[axis] for axis in header.axes)
    return replace(header, spacing=spacing, unit=unit, translation=shift if any(shift) else None)


def with_affine(header: Header, affine: Array) -> Header:
    """Add a 4 × 4 affine in millimetres, and the voxel size that it implies."""
    x, y, z = affine[:3, :3].T
    width, area = np.linalg.norm(x), np.linalg.norm(np.cross(x, y))
    # Measured at right angles, so that volumes are true where a tilted gantry sheared the grid.
    depth = abs(np.cross(x, y) @ z) / area
    steps = {"x": (float(width), "mm"), "y": (float(area / width), "mm"), "z": (float(depth), "mm")}
    return replace(with_spacing(header, steps), affine=tuple(map(tuple, affine.tolist())))
