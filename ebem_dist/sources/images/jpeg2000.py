"""JPEG 2000 through OpenJPEG, at the file's own depth and number of bands."""

from typing import BinaryIO

from imagecodecs import jpeg2k_decode

from ebem_dist.errors import InputError
from ebem_dist.sources.images.header import Reader, describe
from ebem_dist.sources.images.untiled import Untiled, contents, unpack

_OPACITY = (1, 2)
_GREY_SPACE, _CMYK_SPACE = 17, 12


def open_codestream(file: BinaryIO, *, alpha: bool = False, rgb: bool = True) -> Reader:
    """Start at the SOC marker, which the size segment always follows."""
    right, bottom, left, top, components, depth = unpack(file, ">8x4I16xHB")
    bits = (depth & 0x7F) + 1
    dtype = f"{'int' if depth & 0x80 else 'uint'}{8 if bits <= 8 else 16 if bits <= 16 else 32}"
    header = describe((bottom - top, right - left), components - alpha, dtype, rgb=rgb, bits=bits)
    return Untiled(header, lambda: jpeg2k_decode(contents(file), planar=False))


def open_jp2(file: BinaryIO) -> Reader:
    """Walk the boxes up to the codestream."""
    alpha, space = False, None
    while True:
        length, kind = unpack(file, ">I4s")
        length = unpack(file, ">Q")[0] - 16 if length == 1 else length - 8
        if kind == b"jp2c":
            return open_codestream(file, alpha=alpha, rgb=space != _GREY_SPACE)
        if kind == b"jp2h":
            continue  # It holds further boxes.
        start = file.tell()
        if kind == b"cdef":
            roles = [unpack(file, ">2xH2x")[0] for _ in range(unpack(file, ">H")[0])]
            alpha = any(role in _OPACITY for role in roles)
        if kind == b"colr":
            method, number = unpack(file, ">B2xI")
            space = number if method == 1 else None
        if kind == b"pclr" or space == _CMYK_SPACE:
            raise InputError("palette and CMYK JPEG 2000 are not supported; convert it to RGB")
        file.seek(start + max(length, 0))
