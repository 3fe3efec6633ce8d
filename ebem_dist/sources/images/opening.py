"""Opening any image: the choice of reader, no data, and failures."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from io import BytesIO
from math import prod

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
    size_text,
)
from ebem_dist.sources.images.samples import (
    View,
    all_valid,
    reoriented,
    time_as_channels,
    with_nodata,
)
from ebem_dist.sources.images.stacks import Slices, joined_bands
from ebem_dist.sources.listing.entry import Entry, is_served_zarr
from ebem_dist.windows import whole

_PIXELS_A_BYTE = 100_000
"""More than any codec packs, even from a blank image."""
_ALWAYS_PLAUSIBLE = 1_000_000_000
_AS_STORED = ReadOptions()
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
        if values.dtype.kind == "f" and not (present := np.isfinite(values)).all():
            values = np.where(present, values, np.nan)
            valid = all_valid(valid, np.asarray(present.any(axis=-1)))
        return Pixels(values, None if valid is None or valid.all() else np.ascontiguousarray(valid))


def probe(entry: Entry, options: ReadOptions = _AS_STORED) -> Header:
    """Describe an image without decoding it, and refuse it if its parts do not fit together."""
    with ExitStack() as resources:
        reader = _open_entry(entry, options, resources)
        if isinstance(reader, Slices):
            reader.check()
        header = _with_options(reader, options).header
    stored = entry.size + sum(node.size for node in entry.sidecars)
    # A mask may be nearly blank, and a VRT's pixels may lie anywhere.
    exempt = options.as_data or entry.name.lower().endswith(".vrt") or not entry.size
    if not exempt and prod(header.shape) > max(_ALWAYS_PLAUSIBLE, stored * _PIXELS_A_BYTE):
        raise InputError(
            f"it declares {size_text(header.shape)} pixels in only {stored:,} bytes, and the "
            f"limit is {_PIXELS_A_BYTE:,} pixels for each byte; check that it was written in full"
        )
    return header


@contextmanager
def open_image(entry: Entry, options: ReadOptions = _AS_STORED) -> Iterator[Image]:
    with ExitStack() as resources:
        yield Image(_with_options(_open_entry(entry, options, resources), options))


def scenes_in(path: str) -> list[str]:
    """The names of the images in a file, if its format can hold several."""
    with ExitStack() as resources, _explained():
        format, file = _open_file(path, resources)
        return list(format.load(format.scenes)(file)) if format.scenes else []


def _with_options(reader: Reader, options: ReadOptions) -> Reader:
    reader = with_nodata(
        reoriented(reader, *options.turn) if options.turn else reader, options.nodata
    )
    return time_as_channels(reader) if options.time_as_features else reader


def _open_entry(entry: Entry, options: ReadOptions, resources: ExitStack) -> Reader:
    def open_path(path: str, own: ExitStack, series: tuple[str, ...] = ()) -> Reader:
        sidecars = entry.sidecars_of(path, registry.sidecar_names)
        format, file = _open_file(path, own, sidecars)
        file = replace(file, options=options, part=entry.part, series=series)
        reader: Reader = format.load(format.opener)(file)
        return reader

    @contextmanager
    def open_member(path: str) -> Iterator[Reader]:
        """One file of several. Its failures begin with its name."""
        prefix = f"{fs.basename(path)}: "
        with ExitStack() as own:
            with _explained(prefix):
                reader = open_path(path, own)
            yield View(reader.header, _explained(prefix)(reader.read))

    if options.stack == "slices" and not entry.part:
        return Slices(entry.paths, open_member, "t" if options.time_as_features else "z")
    if options.stack == "bands" and len(entry.paths) > 1 and not entry.part:
        members = [resources.enter_context(open_member(path)) for path in entry.paths]
        return joined_bands(entry.paths, members)
    if len(entry.paths) > 1 and not entry.part:
        raise InputError(
            "it consists of several files; say with --stack if they are bands or slices"
        )
    with _explained():
        return open_path(entry.paths[0], resources, entry.paths)


def _open_file(
    path: str, resources: ExitStack, sidecars: tuple[str, ...] = ()
) -> tuple[registry.ImageFormat, InputFile]:
    if is_served_zarr(path) or fs.is_folder(path):
        return registry.ZARR, InputFile(path, BytesIO(), resources)
    stream = resources.enter_context(fs.open_binary(path))
    start = stream.read(registry.SIGNATURE_BYTES)
    stream.seek(0)
    has_header = any(sidecar.lower().endswith(".hdr") for sidecar in sidecars)
    format = registry.ENVI if has_header else registry.identify(start)
    return format, InputFile(path, stream, resources, sidecars=sidecars)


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
