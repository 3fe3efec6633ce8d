"""PNG through libpng, which keeps all 16 bits of colour."""

import os
from typing import BinaryIO

import numpy as np
from imagecodecs import png_decode

from ebem_dist.arrays import Array
from ebem_dist.errors import InputError
from ebem_dist.sources.images.header import Reader, cut_off, describe
from ebem_dist.sources.images.orientation import upright
from ebem_dist.sources.images.samples import is_grey
from ebem_dist.sources.images.untiled import Untiled, contents, unpack

_COLOUR_BIT = 2
_INDEXED = 3


def open_png(file: BinaryIO) -> Reader:
    width, height, depth, colour_type = unpack(file, ">16xIIBB7x")
    header = describe(
        (height, width),
        3 if colour_type & _COLOUR_BIT else 1,
        "uint16" if depth == 16 else "uint8",
        rgb=True,
    )
    chunks = _leading_chunks(file)
    if b"acTL" in chunks:
        return _open_animation(file, depth)
    palette = np.frombuffer(chunks.get(b"PLTE", b""), np.uint8).reshape(-1, 3)
    grey_palette = colour_type == _INDEXED and is_grey(palette)
    if grey_palette:
        header = describe(header.shape, 1, header.dtype)
    reader = Untiled(header, lambda: _decode(contents(file), grey_palette))
    if b"eXIf" not in chunks:
        return reader
    from ebem_dist.sources.images.pillow import exif_orientation

    return upright(reader, exif_orientation(chunks[b"eXIf"]))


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


def _decode(data: bytes, grey_palette: bool) -> Array:
    if data.rfind(b"IEND\xaeB`\x82") < 0:
        raise cut_off()
    samples = png_decode(data)
    return samples[..., 2:] if grey_palette else samples


def _open_animation(file: BinaryIO, depth: int) -> Reader:
    from PIL.PngImagePlugin import PngImageFile

    from ebem_dist.sources.images.pillow import open_frames

    if depth == 16:
        raise InputError("a 16-bit animated PNG would be cut to 8 bits; save it as a TIFF stack")
    file.seek(0)
    return open_frames(PngImageFile(file))
