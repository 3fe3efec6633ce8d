"""Opening any image: the choice of reader, no data, and failures."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from io import BytesIO
from math import prod
from typing import BinaryIO

import numpy as np

from ebem_dist import fs
from ebem_dist.arrays import Window
from ebem_dist.errors import InputError
from ebem_dist.sources.images import registry
from ebem_dist.sources.images.header import (
    Header,
    InputFile,
    Pixels,
    Reader,
    ReadOptions,
)
from ebem_dist.sources.images.samples import (
    View,
    all_valid,
    in_any_channel,
    reoriented,
    time_as_channels,
    with_axes,
    with_nodata,
)
from ebem_dist.sources.images.stacks import Slices, joined_bands
from ebem_dist.sources.listing.entry import Entry, is_served_zarr
from ebem_dist.windows import whole

_VALUES_A_BYTE = 100_000
"""More than any codec packs, even from a blank image."""
_ALWAYS_PLAUSIBLE = 4_000_000_000
_AS_STORED = ReadOptions()
_FILE_SUFFIXES = (".jpg", ".jpeg", ".png")
"""No Zarr folder is named so, which spares the smallest files a look at what they are."""
_UNREACHABLE = (ConnectionError, FileNotFoundError, PermissionError, TimeoutError)


class Image:
    """An open image. It serves one thread, and cannot be pickled."""

    def __init__(self, reader: Reader) -> None:
        self.header, self._reader = reader.header, reader

    def read(self, window: Window | None = None) -> Pixels:
        """The pixels of a window, which is clipped to the image, or all of them.

        A missing value is NaN, and a pixel is valid unless all of its values are missing.
        """
        shape = self.header.shape
        parts = zip(window or whole(shape), shape, strict=True)
        with _explained():
            pixels = self._reader.read(tuple(slice(*part.indices(n)[:2]) for part, n in parts))
        values, valid = np.ascontiguousarray(pixels.values, self.header.value_dtype), pixels.valid
        if pixels.values.dtype.kind == "f" and not (present := np.isfinite(values)).all():
            if np.isinf(values).any():
                values = np.where(present, values, np.nan)
            valid = all_valid(valid, in_any_channel(present))
        return Pixels(values, None if valid is None or valid.all() else np.ascontiguousarray(valid))


def probe(entry: Entry, options: ReadOptions = _AS_STORED) -> Header:
    """Describe an image without decoding it, and refuse it if its parts do not fit together."""
    with ExitStack() as resources:
        reader = _open_entry(entry, options, resources)
        if isinstance(reader, Slices):
            reader.check()
        header = _with_options(reader, options).header
    values = prod(header.shape) * header.channels
    if values <= _ALWAYS_PLAUSIBLE:
        return header
    stored = entry.size + sum(node.size for node in entry.sidecars)
    # A mask may be nearly blank, and a VRT's pixels may lie anywhere.
    exempt = options.as_data or entry.name.lower().endswith(".vrt") or not entry.size
    if not exempt and values > stored * _VALUES_A_BYTE:
        raise InputError(
            f"it declares {values:,} values in only {stored:,} bytes, and the "
            f"limit is {_VALUES_A_BYTE:,} for each byte; check that it was written in full"
        )
    return header


@contextmanager
def open_image(entry: Entry, options: ReadOptions = _AS_STORED) -> Iterator[Image]:
    with ExitStack() as resources:
        yield Image(_with_options(_open_entry(entry, options, resources), options))


def scenes_in(path: str) -> list[str]:
    """The names of the images in a file, if its format can hold several."""
    with ExitStack() as resources, _explained():
        format, stream = _identify(path, resources)
        file = InputFile(path, stream, resources)
        return list(format.load(format.scenes)(file)) if format.scenes else []


def _with_options(reader: Reader, options: ReadOptions) -> Reader:
    if options.turn:
        reader = reoriented(reader, *options.turn)
    if options.nodata is not None:
        reader = with_nodata(reader, options.nodata)
    if options.axes and not options.as_data:
        reader = with_axes(reader, options.axes)
    return time_as_channels(reader) if options.time_as_features else reader


def _open_entry(entry: Entry, options: ReadOptions, resources: ExitStack) -> Reader:
    if entry.part or (len(entry.paths) == 1 and options.stack != "slices"):
        with _explained():
            return _open_path(entry, entry.paths[0], options, resources)
    open_member = partial(_open_member, entry, options)
    if options.stack == "slices":
        return Slices(entry.paths, open_member, "t" if options.time_as_features else "z")
    if options.stack is None:
        raise InputError(
            "it consists of several files; say with --stack if they are bands or slices"
        )
    return joined_bands(entry.paths, [resources.enter_context(open_member(p)) for p in entry.paths])


@contextmanager
def _open_member(entry: Entry, options: ReadOptions, path: str) -> Iterator[Reader]:
    """One file of several. Its failures begin with its name."""
    prefix = f"{fs.basename(path)}: "
    with ExitStack() as resources:
        with _explained(prefix):
            reader = _open_path(entry, path, options, resources)
        yield View(reader.header, _explained(prefix)(reader.read))


def _open_path(entry: Entry, path: str, options: ReadOptions, resources: ExitStack) -> Reader:
    sidecars = entry.sidecars_of(path, registry.sidecar_names)
    format, stream = _identify(path, resources, sidecars)
    series = entry.paths if entry.part else ()
    file = InputFile(path, stream, resources, options, entry.part, sidecars, series)
    reader: Reader = format.load(format.opener)(file)
    return reader


def _identify(
    path: str, resources: ExitStack, sidecars: tuple[str, ...] = ()
) -> tuple[registry.ImageFormat, BinaryIO]:
    """The format of a file, and the file, opened."""
    may_be_folder = not path.lower().endswith(_FILE_SUFFIXES)
    if may_be_folder and (is_served_zarr(path) or fs.is_folder(path)):
        return registry.ZARR, BytesIO()
    stream = resources.enter_context(fs.open_binary(path))
    start = stream.read(registry.SIGNATURE_BYTES)
    stream.seek(0)
    has_header = sidecars and any(sidecar.lower().endswith(".hdr") for sidecar in sidecars)
    return registry.ENVI if has_header else registry.identify(start), stream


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
    if isinstance(error, OSError) and (error.errno or isinstance(error, _UNREACHABLE)):
        return f"reading it failed ({error}); check the storage that holds it"
    detail = str(error.__cause__ or error) or type(error).__name__
    return f"it is damaged, cut off or in an unsupported encoding ({detail}); copy or save it again"
