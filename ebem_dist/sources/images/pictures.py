"""Formats that can only be decoded whole: JPEG, PNG, GIF, BMP and WebP.

Pillow's format classes are called directly, because `Image.open` applies a lower pixel limit than
ours, which only a process-wide setting could lift.
"""

import os
import struct
from collections.abc import Callable
from contextlib import suppress
from typing import Any, BinaryIO

import imagecodecs
import numpy as np
from PIL import Image, ImageFile, ImageSequence
from PIL.BmpImagePlugin import BmpImageFile
from PIL.GifImagePlugin import GifImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile
from PIL.WebPImagePlugin import WebPImageFile

from ebem_dist.arrays import Array, Window
from ebem_dist.errors import InputError
from ebem_dist.sources.images.header import Header, InputFile, Pixels, Reader, cut_off, describe
from ebem_dist.sources.images.samples import ORIENTATION_TAG, is_grey, split_alpha, upright

_COLOUR_BIT = 2
_INDEXED = 3


class Untiled:
    """Decodes at the first read, and cuts every window from that result."""

    def __init__(self, header: Header, decode: Callable[[], Array]) -> None:
        """`decode` returns the header's channels, and then alpha if there is any."""
        self.header = header
        self._decode = decode
        self._samples: Array | None = None

    def read(self, window: Window) -> Pixels:
        if self._samples is None:
            samples = self._decode().reshape(*self.header.shape, -1)
            extra = samples.shape[-1] - self.header.channels
            if extra not in (0, 1) or samples.dtype != self.header.dtype:
                raise InputError("its pixels do not match its header; save it again as TIFF")
            self._samples = samples
        return split_alpha(self._samples[window], self.header.channels)


def contents(file: BinaryIO) -> bytes:
    file.seek(0)
    return file.read()


def unpack(file: BinaryIO, layout: str) -> tuple[Any, ...]:
    """The next fields of a file, in `struct` notation."""
    size = struct.calcsize(layout)
    data = file.read(size)
    if len(data) < size:
        raise cut_off()
    return struct.unpack(layout, data)


def open_jpeg(file: InputFile) -> Reader:
    image = JpegImageFile(file.stream)
    if image.mode == "CMYK":
        return _open_frames(image, file)
    scan = file.stream.tell()
    header = describe(image.size[::-1], len(image.mode), "uint8", rgb=True)
    reader = Untiled(header, lambda: _decode_jpeg(contents(file.stream), scan))
    return _placed(reader, file, image.info.get("exif"))


def _decode_jpeg(data: bytes, scan: int) -> Array:
    """Pillow's pixels, from the same libjpeg-turbo but straight into the array."""
    # The decoder would fill a cut-off file with grey. Compressed data never hold the end
    # marker, and a thumbnail's comes before the scan.
    if data.rfind(b"\xff\xd9", scan) < 0:
        raise cut_off()
    return imagecodecs.jpeg8_decode(data)


def open_gif(file: InputFile) -> Reader:
    return _open_frames(GifImageFile(file.stream), file)


def open_bmp(file: InputFile) -> Reader:
    return _open_frames(BmpImageFile(file.stream), file)


def open_webp(file: InputFile) -> Reader:
    return _open_frames(WebPImageFile(file.stream), file)


def _open_frames(image: ImageFile.ImageFile, file: InputFile) -> Reader:
    """One picture, or an animation as a time series."""
    frames = getattr(image, "n_frames", 1)
    if file.options.as_data and frames == 1 and _holds_numbers(image):
        return _placed(_numbers(image), file, image.info.get("exif"))
    # Each later frame of a GIF may bring a palette of its own.
    grey = _shows_grey(image) and (frames == 1 or image.format != "GIF")
    mode = ("L" if grey else "RGB") + ("A" if image.has_transparency_data else "")
    shape, axes = (frames, image.height, image.width), "tyx" if frames > 1 else "yx"
    header = describe(shape[-len(axes) :], 1 if grey else 3, "uint8", axes=axes, rgb=True)

    def decode() -> Array:
        samples = np.empty((*shape, len(mode)), np.uint8)
        for plane, frame in zip(samples, ImageSequence.Iterator(image), strict=False):
            converted = frame if frame.mode == mode else frame.convert(mode)
            plane[:] = np.asarray(converted).reshape(plane.shape)
        return samples

    return _placed(Untiled(header, decode), file, image.info.get("exif"))


def _holds_numbers(image: Image.Image) -> bool:
    """A palette of greys that does not start with black is an encoder's way to store grey."""
    if image.mode == "P" and image.palette is not None and _shows_grey(image):
        return not any(bytes(image.palette.getdata()[1])[:3])
    return image.mode in ("1", "P")


def _numbers(image: Image.Image) -> Reader:
    """A mask's bits or palette indices."""

    def decode() -> Array:
        values = np.asarray(image).astype(np.uint8)
        if not image.has_transparency_data:
            return values
        return np.dstack([values, np.asarray(image.convert("RGBA"))[..., 3]])

    return Untiled(describe((image.height, image.width), 1, "uint8"), decode)


def _shows_grey(image: Image.Image) -> bool:
    if image.mode != "P" or image.palette is None:
        return image.mode in ("1", "L", "LA")
    layout, data = image.palette.getdata()
    return is_grey(np.frombuffer(bytes(data), np.uint8).reshape(-1, len(layout))[:, :3])


def _placed(reader: Reader, file: InputFile, data: bytes | None) -> Reader:
    """Turn the picture as its EXIF data say, unless a world file places it as it is stored."""
    if file.sidecars:
        from ebem_dist.sources.images.geo import with_gdal_metadata

        reader = with_gdal_metadata(reader, file)
    if not data or reader.header.georeference:
        return reader
    exif = Image.Exif()
    with suppress(SyntaxError, struct.error):  # Viewers show such an image as it is stored.
        exif.load(data)
    return upright(reader, exif.get(ORIENTATION_TAG))


def open_png(file: InputFile) -> Reader:
    """Through libpng, since Pillow cuts 16-bit colour to 8 bits."""
    width, height, depth, colour_type = unpack(file.stream, ">16xIIBB7x")
    chunks = _leading_chunks(file.stream)
    if b"acTL" in chunks or (file.options.as_data and (colour_type == _INDEXED or depth == 1)):
        if depth == 16:
            raise InputError(
                "a 16-bit animated PNG would be cut to 8 bits; save it as a TIFF stack"
            )
        file.stream.seek(0)
        return _open_frames(PngImageFile(file.stream), file)
    palette = np.frombuffer(chunks.get(b"PLTE", b""), np.uint8).reshape(-1, 3)
    grey_palette = colour_type == _INDEXED and is_grey(palette)
    channels = 3 if colour_type & _COLOUR_BIT and not grey_palette else 1
    header = describe((height, width), channels, "uint16" if depth == 16 else "uint8", rgb=True)
    reader = Untiled(header, lambda: _decode_png(contents(file.stream), grey_palette))
    return _placed(reader, file, chunks.get(b"eXIf"))


def _leading_chunks(file: BinaryIO) -> dict[bytes, bytes]:
    """The chunks that bear on the header, all of which come before the pixels."""
    chunks: dict[bytes, bytes] = {}
    while True:
        length, kind = unpack(file, ">I4s")
        if kind == b"IDAT":
            return chunks
        if kind in (b"PLTE", b"eXIf", b"acTL"):
            (chunks[kind],) = unpack(file, f"{length}s4x")
        else:
            file.seek(length + 4, os.SEEK_CUR)


def _decode_png(data: bytes, grey_palette: bool) -> Array:
    if data.rfind(b"IEND\xaeB`\x82") < 0:
        raise cut_off()
    samples = imagecodecs.png_decode(data)
    return samples[..., 2:] if grey_palette else samples
