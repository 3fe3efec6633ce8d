"""JPEG, GIF, BMP, WebP and animated PNG, as Pillow sees them.

The format classes are called directly, because `Image.open` applies a lower pixel limit than
ours, which only a process-wide setting could lift.
"""

import struct
from contextlib import suppress
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageFile, ImageSequence

from ebem_dist.arrays import Array
from ebem_dist.sources.images.header import Reader, cut_off, describe
from ebem_dist.sources.images.orientation import ORIENTATION_TAG, upright
from ebem_dist.sources.images.samples import is_grey
from ebem_dist.sources.images.untiled import Untiled, contents


def open_jpeg(file: BinaryIO) -> Reader:
    from PIL.JpegImagePlugin import JpegImageFile

    image = JpegImageFile(file)
    if image.mode == "CMYK":
        return open_frames(image)
    scan = file.tell()
    header = describe(image.size[::-1], len(image.mode), "uint8", rgb=True)
    return upright(Untiled(header, lambda: _decode_jpeg(contents(file), scan)), _turn(image))


def _decode_jpeg(data: bytes, scan: int) -> Array:
    """Pillow's pixels, from the same libjpeg-turbo but straight into the array."""
    from imagecodecs import jpeg8_decode

    # The decoder would fill a cut-off file with grey. Compressed data never hold the end
    # marker, and a thumbnail's comes before the scan.
    if data.rfind(b"\xff\xd9", scan) < 0:
        raise cut_off()
    return jpeg8_decode(data)


def open_gif(file: BinaryIO) -> Reader:
    from PIL.GifImagePlugin import GifImageFile

    return open_frames(GifImageFile(file))


def open_bmp(file: BinaryIO) -> Reader:
    from PIL.BmpImagePlugin import BmpImageFile

    return open_frames(BmpImageFile(file))


def open_webp(file: BinaryIO) -> Reader:
    from PIL.WebPImagePlugin import WebPImageFile

    return open_frames(WebPImageFile(file))


def open_frames(image: ImageFile.ImageFile) -> Reader:
    """One picture, or an animation as a time series."""
    frames = getattr(image, "n_frames", 1)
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

    return upright(Untiled(header, decode), _turn(image))


def _shows_grey(image: Image.Image) -> bool:
    if image.mode != "P" or image.palette is None:
        return image.mode in ("1", "L", "LA")
    layout, data = image.palette.getdata()
    return is_grey(np.frombuffer(bytes(data), np.uint8).reshape(-1, len(layout))[:, :3])


def _turn(image: Image.Image) -> int | None:
    return exif_orientation(image.info["exif"]) if "exif" in image.info else None


def exif_orientation(data: bytes) -> int | None:
    exif = Image.Exif()
    with suppress(SyntaxError, struct.error):  # Viewers show such an image as it is stored.
        exif.load(data)
    return exif.get(ORIENTATION_TAG)
