"""From stored samples to pixels: no data, scale and orientation, each as a wrapper for any reader."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from ebem_dist.arrays import Array, Window
from ebem_dist.errors import InputError
from ebem_dist.sources.images.header import Header, Pixels, Reader, check_size

ORIENTATION_TAG = 274
_FLOAT32_EDGE = 3.4028e38
_BY_AXIS = ("shape", "tile", "spacing", "translation", "scale")
"""The fields of a header that have an item for each axis."""
# What makes the stored image upright: transpose, then reverse the rows, then the columns.
_TURNS = {
    2: (False, False, True),
    3: (False, True, True),
    4: (False, True, False),
    5: (True, False, False),
    6: (True, False, True),
    7: (True, True, True),
    8: (True, True, False),
}


@dataclass(frozen=True, slots=True)
class View:
    """A reader made of a header and a function."""

    header: Header
    read: Callable[[Window], Pixels]


def working_dtype(stored: np.dtype[np.generic]) -> str:
    """The type that samples are handed on in. Compiled kernels take no half floats."""
    return {"bool": "uint8", "float16": "float32"}.get(stored.name, stored.name)


def split_alpha(samples: Array, channels: int) -> Pixels:
    """The first channels, valid where the sample after them, if there is one, is not 0."""
    valid = samples[..., channels] != 0 if samples.shape[-1] > channels else None
    return Pixels(samples[..., :channels], valid)


def is_grey(palette: Array) -> bool:
    """Whether a palette of shape (colours, 3) holds only greys."""
    return bool((palette == palette[:, :1]).all())


def all_valid(*masks: Array | None) -> Array | None:
    """Where every mask holds. None stands for everywhere."""
    present = [mask for mask in masks if mask is not None]
    return reduce(np.logical_and, present) if present else None


def with_nodata(reader: Reader, nodata: float | Sequence[float | None] | None) -> Reader:
    """Honour a no-data value, or one for each channel.

    In colour and 8-bit images one channel may truly be 0 or 255, so all must hold the value.
    In others, each band that holds it is missing.
    """
    header = reader.header
    marks = list(nodata) if isinstance(nodata, Sequence) else [nodata] * header.channels
    if all(mark is None or np.isnan(mark) for mark in marks):
        return reader
    by_band = header.channels > 1 and header.photometric != "rgb" and header.dtype != "uint8"
    header = replace(header, has_nodata=True, gaps=header.gaps or by_band)

    def read(window: Window) -> Pixels:
        pixels = reader.read(window)
        if len(set(marks)) == 1:
            present = _differs(pixels.values, marks[0])
        else:
            present = np.stack(list(map(_differs, np.moveaxis(pixels.values, -1, 0), marks)), -1)
        if present.all():
            return pixels
        if not by_band:
            return Pixels(pixels.values, all_valid(pixels.valid, in_any_channel(present)))
        return Pixels(
            np.where(present, pixels.values, np.array(np.nan, header.value_dtype)), pixels.valid
        )

    return View(header, read)


def in_any_channel(flags: Array) -> Array:
    """`flags.any(axis=-1)`, which NumPy is slow at for a few channels."""
    few = flags.shape[-1] <= 16
    return np.asarray(
        reduce(np.logical_or, np.moveaxis(flags, -1, 0)) if few else flags.any(axis=-1)
    )


def _differs(band: Array, nodata: float | None) -> Array:
    if nodata is None:
        return np.ones(band.shape, bool)
    # Writers round the largest float32 to any number of digits, some of them upwards.
    if band.dtype.kind == "f" and band.itemsize < 8 and abs(nodata) >= _FLOAT32_EDGE:
        return np.less(band * np.float32(np.sign(nodata)), np.float32(_FLOAT32_EDGE))
    with np.errstate(over="ignore"):
        is_whole = band.dtype.kind != "f" and float(nodata).is_integer()
        return np.asarray(band != (int(nodata) if is_whole else float(nodata)))


def rescaled(reader: Reader, scales: Any, offsets: Any) -> Reader:
    """Apply a declared scale and offset, each a number or one for each channel."""
    if np.all(np.equal(scales, 1)) and not np.any(offsets):
        return reader
    dtype = np.promote_types(reader.header.dtype, np.float32).name

    def read(window: Window) -> Pixels:
        pixels = reader.read(window)
        # In doubles, so that one quantity stored with two offsets rounds to the same number.
        with np.errstate(over="ignore"):
            values = (pixels.values * np.asarray(scales, float) + offsets).astype(dtype)
        return Pixels(values, pixels.valid)

    return View(replace(reader.header, dtype=dtype, white=None), read)


def with_nan(pixels: Pixels, dtype: str) -> Array:
    """The values as floats, with NaN at the pixels that are not valid."""
    values = pixels.values.astype(dtype)
    if pixels.valid is not None:
        values[~pixels.valid] = np.nan
    return values


def with_axes(reader: Reader, given: str) -> Reader:
    """The user's word on what a stack's planes are, which ImageJ and others often mislabel."""
    header = reader.header
    outer, named = header.axes[:-2], [axis for axis in "tz" if axis in given]
    if set(outer) <= set(named):
        return reader
    if len(outer) > 1 or not (named or "c" in given):
        raise InputError(
            f"its axes are {header.axes}, and --axes {given} does not account for them"
        )
    if named == ["z"]:  # Nothing says how far apart they are.
        unknown: Any = dict.fromkeys(("spacing", "unit", "translation", "scale"))
        return View(replace(header, axes="zyx", native={}, **unknown), reader.read)
    spacing = header.spacing and (1.0, *header.spacing[1:])
    series = View(replace(header, axes="tyx", spacing=spacing, affine=None, native={}), reader.read)
    if named:
        return series
    bands = time_as_channels(series)
    names = tuple(f"band{number + 1}" for number in range(bands.header.channels))
    return View(replace(bands.header, channel_names=names), bands.read)


def time_as_channels(reader: Reader) -> Reader:
    """Each pixel's whole history as its channels: all of the first time point, then the next."""
    stored = reader.header
    if stored.axes[0] != "t":
        raise InputError("it has no time axis for --time features; name its axes with --axes")
    times = range(1, stored.shape[0] + 1)
    check_size(stored.shape[1:], len(times) * stored.channels, stored.tile[1:])
    suffixes = [f".{name}" for name in stored.channel_names] if stored.channels > 1 else [""]
    header = replace(
        stored,
        **{name: _without_time(getattr(stored, name)) for name in _BY_AXIS},
        axes=stored.axes[1:],
        channels=len(times) * stored.channels,
        channel_names=tuple(f"t{time}{suffix}" for time in times for suffix in suffixes),
        photometric="bands",
        gaps=True,
    )

    def read(window: Window) -> Pixels:
        values = with_nan(reader.read((slice(0, len(times)), *window)), header.value_dtype)
        return Pixels(np.moveaxis(values, 0, -2).reshape(*values.shape[1:-1], header.channels))

    return View(header, read)


def _without_time(items: Any) -> Any:
    return items and items[1:]


def join_bands(parts: Sequence[Pixels]) -> Pixels:
    """Pixels with the channels of all the parts, valid where every part is."""
    if len(parts) == 1:
        return parts[0]
    values = np.concatenate([part.values for part in parts], axis=-1)
    return Pixels(values, all_valid(*(part.valid for part in parts)))


def join_slices(parts: Sequence[Pixels]) -> Pixels:
    """The parts, one after another along their first axis."""
    if len(parts) == 1:
        return parts[0]
    values = np.concatenate([part.values for part in parts])
    if all(part.valid is None for part in parts):
        return Pixels(values)
    masks = [np.ones(p.values.shape[:-1], bool) if p.valid is None else p.valid for p in parts]
    return Pixels(values, np.concatenate(masks))


def upright(reader: Reader, orientation: int | None) -> Reader:
    """Apply an EXIF or TIFF orientation."""
    if orientation not in _TURNS:
        return reader
    transposed, *reverse = _TURNS[orientation]
    *outer, y, x = range(len(reader.header.shape))
    order = [*outer, x, y] if transposed else [*outer, y, x]
    return reoriented(reader, order, [False] * len(outer) + reverse)


def reoriented(reader: Reader, order: Sequence[int], reverse: Sequence[bool]) -> Reader:
    """Axis i of the result is the reader's axis order[i], backwards if reverse[i]."""
    own = {name: getattr(reader.header, name) for name in _BY_AXIS}
    moved: Any = {name: items and tuple(items[i] for i in order) for name, items in own.items()}
    header = replace(reader.header, **moved)

    def read(window: Window) -> Pixels:
        mirrored = [
            slice(size - side.stop, size - side.start) if backwards else side
            for side, size, backwards in zip(window, header.shape, reverse, strict=True)
        ]
        pixels = reader.read(tuple(mirrored[i] for i in np.argsort(order)))
        valid = None if pixels.valid is None else pixels.valid.transpose(order)
        turned = Pixels(pixels.values.transpose(*order, -1), valid)
        return turned[tuple(slice(None, None, -1 if backwards else 1) for backwards in reverse)]

    return View(header, read)
