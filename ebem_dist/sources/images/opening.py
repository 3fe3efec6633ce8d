"""Opening any image: the choice of reader, no-data, and failures."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from typing import BinaryIO, Literal, TypeAlias, cast

import numpy as np

from ebem_dist import fs
from ebem_dist.arrays import Window
from ebem_dist.errors import InputError
from ebem_dist.sources.images.header import Georeference, Header, Pixels, Reader, whole
from ebem_dist.sources.images.samples import all_valid, differs_from, finite
from ebem_dist.sources.images.stacks import Bands, Slices
from ebem_dist.sources.listing.entry import Entry

__all__ = ["Georeference", "Header", "Image", "Pixels", "open_image", "probe"]

Stack: TypeAlias = Literal["bands", "slices"] | None

# Readers go by name, so that only the codecs in use are imported.
_READERS = {
    (b"\xff\xd8\xff",): ("pillow", "open_jpeg"),
    (b"\x89PNG\r\n\x1a\n",): ("png", "open_png"),
    (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"): ("tiff", "open_tiff"),
    (b"GIF87a", b"GIF89a"): ("pillow", "open_gif"),
    (b"BM",): ("pillow", "open_bmp"),
    (b"WEBP",): ("pillow", "open_webp"),
    (b"\0\0\0\x0cjP  ",): ("jpeg2000", "open_jp2"),
    (b"\xff\x4f\xff\x51",): ("jpeg2000", "open_codestream"),
}
_IMPOSTORS = {
    (b"version https://git-lfs",): "it is a Git LFS pointer, not the image; run git lfs pull",
    (b"<!doctype", b"<html", b"<?xml"): "it is a web page or XML, not an image; download it again",
    (b"%pdf",): "it is a PDF document; export its pages as PNG or TIFF",
    (b"pk\3\4", b"\x1f\x8b"): "it is a compressed archive; unpack it first",
}


class Image:
    """An open image. It serves one thread, and cannot be pickled."""

    def __init__(self, reader: Reader, nodata: float | None) -> None:
        self.header = reader.header
        self._reader, self._nodata = reader, nodata

    def read(self, window: Window | None = None) -> Pixels:
        """The pixels of a window, which is clipped to the image, or all of them."""
        shape = self.header.shape
        parts = zip(window or whole(shape), shape, strict=True)
        with _explained():
            pixels = self._reader.read(tuple(slice(*part.indices(n)[:2]) for part, n in parts))
        values = np.ascontiguousarray(pixels.values, self.header.dtype)
        valid = all_valid(
            pixels.valid, finite(values), differs_from(values, self._nodata, self.header)
        )
        return Pixels(values, None if valid is None or valid.all() else np.ascontiguousarray(valid))


def probe(entry: Entry, *, stack: Stack = None) -> Header:
    """Describe an image without decoding it."""
    with ExitStack() as resources:
        reader = _open_entry(entry, stack, resources)
        if isinstance(reader, Slices):
            reader.check()
        return reader.header


@contextmanager
def open_image(
    entry: Entry, *, stack: Stack = None, nodata: float | None = None
) -> Iterator[Image]:
    """Open an image. `nodata` marks pixels in addition to those that the file marks."""
    with ExitStack() as resources:
        yield Image(_open_entry(entry, stack, resources), nodata)


def _open_entry(entry: Entry, stack: Stack, resources: ExitStack) -> Reader:
    if stack == "slices":
        return Slices(entry.paths, _open_member)
    if len(entry.paths) == 1:
        with _explained():
            return _open_path(entry.paths[0], resources)
    if stack is None:
        raise InputError("it consists of several files; say whether they are bands or slices")
    return Bands(entry.paths, [_Member(path, resources) for path in entry.paths])


class _Member:
    """One file of several, which its failures name."""

    def __init__(self, path: str, resources: ExitStack) -> None:
        self._prefix = f"{fs.basename(path)}: "
        with _explained(self._prefix):
            self._reader = _open_path(path, resources)
        self.header = self._reader.header

    def read(self, window: Window) -> Pixels:
        with _explained(self._prefix):
            return self._reader.read(window)


@contextmanager
def _open_member(path: str) -> Iterator[Reader]:
    with ExitStack() as resources:
        yield _Member(path, resources)


def _open_path(path: str, resources: ExitStack) -> Reader:
    if fs.is_folder(path):
        from ebem_dist.sources.images.zarr_image import open_zarr

        return open_zarr(path)
    return _open_file(resources.enter_context(fs.open_binary(path)))


def _open_file(file: BinaryIO) -> Reader:
    start = file.read(32)
    file.seek(0)
    signature = start[8:] if start.startswith(b"RIFF") else start
    for signatures, (module, function) in _READERS.items():
        if signature.startswith(signatures):
            return cast(Reader, getattr(import_module(f"{__package__}.{module}"), function)(file))
    raise InputError(_what_else(start))


def _what_else(start: bytes) -> str:
    if not start:
        return "the file is empty; copy it again, or remove it"
    if start[4:8] == b"ftyp":
        return "it is HEIC, AVIF or a video, which are not supported; convert it to PNG or TIFF"
    for signatures, message in _IMPOSTORS.items():
        if start.lstrip().lower().startswith(signatures):
            return message
    return (
        "its contents are not JPEG, PNG, TIFF, GIF, BMP, WebP or JPEG 2000; "
        "convert it to one of those, or exclude it"
    )


@contextmanager
def _explained(prefix: str = "") -> Iterator[None]:
    """Codecs raise errors of every type on bad input. Make each an InputError."""
    try:
        yield
    except Exception as error:
        raise InputError(prefix + fs.redact(_cause(error))) from None


def _cause(error: Exception) -> str:
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, MemoryError):
        return "there is not enough memory to decode it; allow more, or convert it to a tiled TIFF"
    if isinstance(error, OSError) and (error.errno or type(error) is not OSError):
        return f"reading it failed ({error}); check the storage that holds it"
    detail = str(error) or type(error).__name__
    return f"it is damaged, cut off or in an unsupported encoding ({detail}); copy or save it again"
