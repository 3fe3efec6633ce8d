"""Opening any image: the choice of reader, no-data, and failures."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from io import BytesIO
from pkgutil import resolve_name
from typing import Literal, TypeAlias

import numpy as np

from ebem_dist import fs
from ebem_dist.arrays import Window
from ebem_dist.errors import InputError
from ebem_dist.sources.images import registry
from ebem_dist.sources.images.header import Header, InputFile, Pixels, Reader, whole
from ebem_dist.sources.images.samples import all_valid, differs_from, finite
from ebem_dist.sources.images.stacks import Bands, Slices
from ebem_dist.sources.listing.entry import Entry

Stack: TypeAlias = Literal["bands", "slices"] | None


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
        format, file = registry.ZARR, InputFile(path, BytesIO())
    else:
        file = InputFile(path, resources.enter_context(fs.open_binary(path)))
        format = registry.identify(file.stream.read(32))
        file.stream.seek(0)
    reader: Reader = resolve_name(f"{__package__}.{format.opener}")(file)
    return reader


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
