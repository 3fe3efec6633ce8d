"""The image formats. To add one, write its opener in a new file and add a line to FORMATS."""

import re
from typing import NamedTuple

from ebem_dist.errors import InputError


class ImageFormat(NamedTuple):
    name: str
    suffixes: str
    """Separated by spaces. Folders are searched for these."""
    signature: bytes
    """A regular expression for the file's first bytes, which decide the format."""
    opener: str
    """As module:function in this package, imported on first use: InputFile -> Reader."""
    extra: str = ""
    """The optional dependencies that the opener needs."""


ZARR = ImageFormat("Zarr", ".zarr", rb"(?!)", "zarr_image:open_zarr")
FORMATS = (
    ImageFormat("JPEG", ".jpg .jpeg .jpe .jfif", rb"\xff\xd8\xff", "pictures:open_jpeg"),
    ImageFormat("PNG", ".png", rb"\x89PNG\r\n\x1a\n", "pictures:open_png"),
    ImageFormat("TIFF", ".tif .tiff .btf .tf8 .svs", rb"II[*+]\0|MM\0[*+]", "tiff:open_tiff"),
    ImageFormat("GIF", ".gif", rb"GIF8[79]a", "pictures:open_gif"),
    ImageFormat("BMP", ".bmp", rb"BM", "pictures:open_bmp"),
    ImageFormat("WebP", ".webp", rb"RIFF....WEBP", "pictures:open_webp"),
    ImageFormat("JPEG 2000", ".jp2 .j2k .jpf .jpx", rb"....jP  |\xffO\xffQ", "pictures:open_jpeg2000"),
    ZARR,
)  # fmt: skip
SUFFIXES = tuple(suffix for format in FORMATS for suffix in format.suffixes.split())

_UNREADABLE = {
    rb"\Z": "the file is empty; copy it again, or remove it",
    rb"....ftyp": "it is HEIC, AVIF or a video, which are not supported; convert it to PNG or TIFF",
    rb"version https://git-lfs": "it is a Git LFS pointer, not the image; run git lfs pull",
    rb"\s*<(!doctype|html|\?xml)": "it is a web page or XML, not an image; download it again",
    rb"%pdf": "it is a PDF document; export its pages as PNG or TIFF",
    rb"pk\x03\x04|\x1f\x8b": "it is a compressed archive; unpack it first",
}


def identify(start: bytes) -> ImageFormat:
    """The format of a file that begins with these bytes, or an error that says what it is."""
    for format in FORMATS:
        if re.match(format.signature, start, re.DOTALL):
            return format
    for signature, message in _UNREADABLE.items():
        if re.match(signature, start, re.DOTALL | re.IGNORECASE):
            raise InputError(message)
    names = ", ".join(format.name for format in FORMATS)
    raise InputError(f"its contents are not {names}; convert it to one of those, or exclude it")
