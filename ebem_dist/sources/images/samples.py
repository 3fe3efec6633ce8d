"""From stored samples to pixels: their type, validity and orientation, and joining parts."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import TypeVar

import numpy as np

from ebem_dist.arrays import Array, Window
from ebem_dist.sources.images.header import Header, Pixels, Reader

_FLOAT32_EDGE = 3.4028e38
ORIENTATION_TAG = 274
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
_Item = TypeVar("_Item")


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


def differs_from(values: Array, nodata: float | None, header: Header) -> Array | None:
    """Where pixels are not the no-data value.

    In colour and 8-bit images one channel may truly be 0 or 255, so all must hold the value.
    In others a single band that holds it spoils the pixel.
    """
    if nodata is None:
        return None
    bands = (_differs(band, nodata) for band in np.moveaxis(values, -1, 0))
    lenient = header.photometric == "rgb" or header.dtype == "uint8"
    return reduce(np.logical_or if lenient else np.logical_and, bands)


def _differs(band: Array, nodata: float) -> Array:
    # Writers round the largest float32 to any number of digits, some of them upwards.
    if band.dtype.kind == "f" and band.itemsize < 8 and abs(nodata) >= _FLOAT32_EDGE:
        return np.less(band * np.float32(np.sign(nodata)), np.float32(_FLOAT32_EDGE))
    with np.errstate(over="ignore"):
        return np.asarray(band != float(nodata))


def finite(values: Array) -> Array | None:
    if values.dtype.kind != "f":
        return None
    good = np.isfinite(values)
    return None if good.all() else np.asarray(good.all(axis=-1))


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
    return _Turned(reader, *_TURNS[orientation]) if orientation in _TURNS else reader


class _Turned:
    def __init__(self, stored: Reader, transposed: bool, *reverse: bool) -> None:
        self._stored, self._transposed = stored, transposed
        header = stored.header
        self._reverse = (False,) * (len(header.shape) - 2) + reverse
        self.header = replace(
            header,
            shape=self._swap(header.shape),
            tile=self._swap(header.tile),
            spacing=header.spacing and self._swap(header.spacing),
        )

    def _swap(self, items: tuple[_Item, ...]) -> tuple[_Item, ...]:
        return (*items[:-2], items[-1], items[-2]) if self._transposed else items

    def read(self, window: Window) -> Pixels:
        mirrored = tuple(
            slice(size - part.stop, size - part.start) if reverse else part
            for part, size, reverse in zip(window, self.header.shape, self._reverse, strict=True)
        )
        pixels = self._stored.read(self._swap(mirrored))
        if self._transposed:
            valid = None if pixels.valid is None else pixels.valid.swapaxes(-1, -2)
            pixels = Pixels(pixels.values.swapaxes(-2, -3), valid)
        return pixels[tuple(slice(None, None, -1 if reverse else 1) for reverse in self._reverse)]
