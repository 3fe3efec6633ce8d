"""A window of one TIFF page, from only the tiles, strips or rows that it touches."""

from collections.abc import Iterator
from io import BufferedReader
from itertools import product
from math import ceil
from typing import BinaryIO

import numpy as np
from tifffile import TiffFrame, TiffPage

from ebem_dist.arrays import Array, Window
from ebem_dist.sources.images.header import cut_off

_BATCH_BYTES = 1 << 23
_WORTH_A_SEEK = 1 << 14


def segment_shape(page: TiffPage) -> tuple[int, int, int]:
    """The depth, height and width of a tile or strip."""
    if page.is_tiled:
        return page.tiledepth, page.tilelength, page.tilewidth
    return 1, page.rowsperstrip, page.imagewidth


def _allocate(key: TiffPage, window: Window) -> Array:
    """(depth, height, width, planes, samples in a plane): one of the last two is 1."""
    planes, *_, samples = key.shaped
    return np.empty((*(part.stop - part.start for part in window), planes, samples), key.dtype)


def read_segments(file: BinaryIO, page: TiffPage | TiffFrame, window: Window, fill: float) -> Array:
    """Samples of shape (depth, height, width, samples). Unwritten segments hold `fill`."""
    key = page.keyframe
    assert key is not None
    out = _allocate(key, window)
    for index, data in _fetch(file, page, _touched(key, window)):
        decoded, (plane, *corner, _), shape = key.decode(
            data, index, jpegtables=page.jpegtables, jpegheader=key.jpegheader
        )
        target, source = [], []
        for part, start, size in zip(window, corner, shape, strict=False):
            low, high = max(part.start, start), min(part.stop, start + size)
            target.append(slice(low - part.start, high - part.start))
            source.append(slice(low - start, high - start))
        out[..., plane, :][tuple(target)] = fill if decoded is None else decoded[tuple(source)]
    return out.reshape(*out.shape[:3], -1)


def _touched(key: TiffPage, window: Window) -> list[int]:
    """The numbers of the segments that overlap the window, in every plane."""
    numbers = np.arange(key.shaped[0])
    for part, size, step in zip(window, key.shaped[1:4], segment_shape(key), strict=True):
        along = np.arange(part.start // step, ceil(part.stop / step))
        numbers = np.add.outer(numbers * ceil(size / step), along)
    return [int(number) for number in numbers.ravel()]


def _fetch(
    file: BinaryIO, page: TiffPage | TiffFrame, numbers: list[int]
) -> Iterator[tuple[int, bytes | None]]:
    for number in numbers:
        offset, count = page.dataoffsets[number], page.databytecounts[number]
        yield number, _read_exactly(file, offset, count) if offset and count else None


def _read_exactly(file: BinaryIO, offset: int, count: int) -> bytes:
    file.seek(offset)
    data = file.read(count)
    if len(data) < count:
        raise cut_off()
    return data


def read_raw(file: BinaryIO, key: TiffPage, offset: int, window: Window) -> Array:
    """Like `read_segments`, for an uncompressed page that lies in one piece at `offset`."""
    planes, depth, height, width, samples = key.shaped
    slices, rows, columns = window
    out = _allocate(key, window)
    stored = out.dtype.newbyteorder(key.parent.byteorder)
    pixel = samples * stored.itemsize
    line, span = width * pixel, out.shape[2] * pixel
    # On a disk it pays to seek over the rest of each row; over a network it does not.
    sparse = line - span > _WORTH_A_SEEK and isinstance(file, BufferedReader)
    step = 1 if sparse else max(1, _BATCH_BYTES // line)
    for plane, z, y in product(range(planes), range(out.shape[0]), range(0, out.shape[1], step)):
        target = out[z, y : y + step, :, plane]
        row = (plane * depth + slices.start + z) * height + rows.start + y
        start = offset + row * line + columns.start * pixel
        data = _read_exactly(file, start, (len(target) - 1) * line + span)
        target[:] = np.ndarray(target.shape, stored, data, strides=(line, pixel, stored.itemsize))
    return out.reshape(*out.shape[:3], -1)
