"""A window of one TIFF page: the tiles, strips or rows that it touches, and their colours."""

from collections.abc import Iterator
from io import BufferedReader
from itertools import product
from math import ceil
from typing import BinaryIO

import numpy as np
from PIL import Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFrame, TiffPage

from ebem_dist.arrays import Array, Window
from ebem_dist.errors import InputError
from ebem_dist.sources.images.header import Pixels, ReadOptions, cut_off
from ebem_dist.sources.images.samples import all_valid, is_grey, working_dtype

GDAL_NODATA = 42113
_BATCH_BYTES = 1 << 23
_WORTH_A_SEEK = 1 << 14
_JPEG = (COMPRESSION.OJPEG, COMPRESSION.JPEG, COMPRESSION.JPEG_LOSSY, COMPRESSION.ALT_JPEG)
_SUPPORTED = (
    PHOTOMETRIC.MINISWHITE,
    PHOTOMETRIC.MINISBLACK,
    PHOTOMETRIC.RGB,
    PHOTOMETRIC.PALETTE,
    PHOTOMETRIC.SEPARATED,
)
_ALPHA = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)


def segment_shape(page: TiffPage) -> tuple[int, int, int]:
    """The depth, height and width of a tile or strip."""
    if page.is_tiled:
        return page.tiledepth, page.tilelength, page.tilewidth
    return 1, page.rowsperstrip, page.imagewidth


def _allocate(key: TiffPage, window: Window) -> Array:
    """(depth, height, width, planes, samples in a plane): one of the last two is 1."""
    planes, *_, samples = key.shaped
    return np.empty((*(part.stop - part.start for part in window), planes, samples), key.dtype)


def read_segments(file: BinaryIO, page: TiffPage | TiffFrame, window: Window) -> Pixels:
    """Samples of shape (depth, height, width, samples), invalid where a segment was never written."""
    key = page.keyframe
    assert key is not None
    out, valid = _allocate(key, window), None
    for index, data in _fetch(file, page, _touched(key, window)):
        decoded, (plane, *corner, _), shape = key.decode(
            data, index, jpegtables=page.jpegtables, jpegheader=key.jpegheader
        )
        target, source = [], []
        for part, start, size in zip(window, corner, shape, strict=False):
            low, high = max(part.start, start), min(part.stop, start + size)
            target.append(slice(low - part.start, high - part.start))
            source.append(slice(low - start, high - start))
        if decoded is None:
            valid = np.ones(out.shape[:3], bool) if valid is None else valid
            out[..., plane, :][tuple(target)], valid[tuple(target)] = 0, False
            continue
        if key.compression == COMPRESSION.APERIO_JP2000_YCBC and _stays_ycbcr(data or b""):
            picture = Image.frombytes("YCbCr", decoded.shape[2:0:-1], decoded.tobytes())
            decoded = np.asarray(picture.convert("RGB"))[None]
        out[..., plane, :][tuple(target)] = decoded[tuple(source)]
    return Pixels(out.reshape(*out.shape[:3], -1), valid)


def _stays_ycbcr(codestream: bytes) -> bool:
    """OpenJPEG makes RGB only of subsampled chroma, or where the stream has a colour transform."""
    if not codestream.startswith(b"\xff\x4f\xff\x51"):
        return False
    components, chroma_step = codestream[41], codestream[46]
    has_transform = codestream[codestream.index(b"\xff\x52", 42) + 8]
    return components == 3 and chroma_step == 1 and not has_transform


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


class Colour:
    """Converts one page's samples to grey, RGB or bands."""

    def __init__(self, page: TiffPage, options: ReadOptions, *, display_only: bool) -> None:
        """With `display_only`, a palette or an inversion is a viewer's setting, and ignored."""
        space, display_only = _colour_space(page), display_only or options.as_data
        assert page.dtype is not None
        first_extra = page.samplesperpixel - len(page.extrasamples)
        roles = dict(enumerate(page.extrasamples, first_extra))
        self._alpha = next((index for index, role in roles.items() if role in _ALPHA), None)
        if self._alpha is not None and options.keeps_alpha(self._alpha + 1):
            self._alpha = None
        self._premultiplied = EXTRASAMPLE.ASSOCALPHA in page.extrasamples
        self.channels = page.samplesperpixel - (self._alpha is not None)
        self.dtype = working_dtype(page.dtype)
        # tifffile has already widened unequal fields, such as RGB 565, to whole bytes.
        packed = page.bitspersample
        self.bits = packed if isinstance(packed, int) else 8 * page.dtype.itemsize
        unsigned = np.dtype(self.dtype).kind == "u"
        self._white = 2**self.bits - 1 if unsigned else 1
        is_stretched = unsigned and self.bits in (1, 2, 4) and not options.as_data
        self._gain = 255 // self._white if is_stretched else 1
        self._invert = space == PHOTOMETRIC.MINISWHITE and unsigned and not display_only
        self._inks = space == PHOTOMETRIC.SEPARATED and self.channels == 4
        self._palette, self._no_index = None, page.nodata if GDAL_NODATA in page.tags else None
        if space == PHOTOMETRIC.PALETTE and not display_only:
            self._palette = _palette(page)
            self.channels, self.dtype = self._palette.shape[1], self._palette.dtype.name
            self.bits = 8 * self._palette.itemsize
        elif self._gain > 1:
            self.bits = 8
        self.channels -= self._inks
        self.rgb = space == PHOTOMETRIC.RGB or self._inks or self._palette is not None

    def convert(self, samples: Array) -> Pixels:
        values, valid = samples.astype(working_dtype(samples.dtype), copy=False), None
        if self._alpha is not None:
            alpha = values[..., self._alpha, None]
            values, valid = np.delete(values, self._alpha, axis=-1), alpha[..., 0] != 0
            if self._premultiplied and (alpha != self._white).any():
                values = self._scaled(values, self._white / np.where(alpha == 0, 1, alpha))
        if self._palette is not None:
            marked = None if self._no_index is None else values[..., 0] != self._no_index
            return Pixels(self._palette[values[..., 0]], all_valid(valid, marked))
        if self._invert or self._inks:
            values = self._white - values
        if self._inks:
            values = self._scaled(values[..., :3], values[..., 3:] / self._white)
        return Pixels(values * self._gain if self._gain > 1 else values, valid)

    def _scaled(self, values: Array, factor: Array) -> Array:
        scaled: Array = values * factor
        if values.dtype.kind == "u":
            scaled = np.minimum(np.rint(scaled), self._white)
        return scaled.astype(values.dtype)


def _colour_space(page: TiffPage) -> int:
    if page.dtype is None:
        raise InputError(f"{page.bitspersample}-bit samples are not supported; save it with 16")
    space = page.photometric
    codecs = (*_JPEG, COMPRESSION.APERIO_JP2000_YCBC)
    if space == PHOTOMETRIC.YCBCR and page.compression in codecs and page.planarconfig == 1:
        return PHOTOMETRIC.RGB  # The codec converts it.
    if space not in _SUPPORTED:
        name = getattr(space, "name", space)
        raise InputError(f"the TIFF colour space {name} is not supported; convert it to RGB")
    return space


def _palette(page: TiffPage) -> Array:
    """(colours, 1 or 3), in 8 bits where that loses nothing."""
    if page.colormap is None:
        raise InputError("it has indexed colours but no palette; save it again as RGB")
    palette = page.colormap.T
    high, low = np.divmod(palette, 256)
    # TIFF asks for 16 bits. Writers widen 8 by 257, by 256, or not at all.
    if not high.any():
        palette = low.astype(np.uint8)
    elif not low.any() or (low == high).all():
        palette = high.astype(np.uint8)
    return np.ascontiguousarray(palette[:, :1] if is_grey(palette) else palette)
