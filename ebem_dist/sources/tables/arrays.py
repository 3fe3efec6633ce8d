"""NumPy files and Zarr arrays as tables: a row for each point."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.errors import InputError
from ebem_dist.fs import open_binary
from ebem_dist.sources.listing.entry import Entry
from ebem_dist.sources.tables.sizes import block_length, check_shape, spans
from ebem_dist.sources.tables.table import NESTED, NUMBERS, TEXT, Column, Request, Table

_MAX_CHUNK_BYTES = 1 << 30
_MOST_UNWRITTEN_CHUNKS = 10_000
_BAND_BYTES = 1 << 28
_KINDS = {
    **dict.fromkeys("iuf", NUMBERS),
    **dict.fromkeys("mM", "dates or times"),
    "b": "true or false",
    "c": "complex numbers",
    "V": NESTED,
}


@dataclass(frozen=True, slots=True)
class ArraySource:
    array: Any
    step: int
    """The rows to read at a time."""
    no_data: float | None = None

    def blocks(self, keys: Sequence[str], start: int, stop: int) -> Iterator[Sequence[Array]]:
        for first, last in spans(start, stop, self.step):
            band = self.array[first:last].reshape(last - first, -1)
            if self.no_data is not None:
                band = np.where(band == self.no_data, np.nan, band)
            for at in range(0, len(band), length := block_length(band.shape[1])):
                block = band[at : at + length]
                yield [block[k][:, 0] if band.dtype.names else block[:, int(k) - 1] for k in keys]


@dataclass(frozen=True, slots=True)
class RawArray:
    """Uncompressed values, read by range: a memory map would count against a worker's memory."""

    path: str
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    by_column: bool = False

    def __getitem__(self, rows: slice) -> Array:
        start, stop, width, runs = rows.start, rows.stop, math.prod(self.shape[1:]), []
        firsts = (
            range(start, width * self.shape[0], self.shape[0])
            if self.by_column
            else [start * width]
        )
        with open_binary(self.path) as stream:
            for first in firsts:
                stream.seek(self.offset + first * self.dtype.itemsize)
                count = (stop - start) * width // len(firsts)
                runs.append(
                    np.frombuffer(stream.read(count * self.dtype.itemsize), self.dtype, count)
                )
        return np.stack(runs).T if self.by_column else runs[0]


def open_array(entry: Entry, array: Any, unit: int = 1, no_data: float | None = None) -> Table:
    """The table of an array whose slices of rows are read on demand, `unit` rows at a time."""
    names, width = array.dtype.names, math.prod(array.shape[1:])
    if len(array.shape) not in (1, 2) or (names and width > 1):
        raise InputError(
            f"the array has shape {array.shape}; reshape it to (points, features), "
            "or use `ebem segment` if it is an image"
        )
    check_shape(array.shape[0], len(names) if names else width)
    if names:
        columns = tuple(_column(name, array.dtype[name]) for name in names)
    else:
        columns = tuple(_column(str(at + 1), array.dtype) for at in range(width))
    step = unit * max(1, block_length(width) // unit)
    step = max(1, min(step, _BAND_BYTES // (width * array.dtype.itemsize)))
    return Table(entry, array.shape[0], columns, ArraySource(array, step, no_data), unit)


def open_npy(request: Request) -> Table:
    path, size = request.path, request.entry.size
    with open_binary(path) as stream:
        try:
            is_old = np.lib.format.read_magic(stream) == (1, 0)
            formats = np.lib.format
            read = formats.read_array_header_1_0 if is_old else formats.read_array_header_2_0
            shape, by_column, dtype = read(stream)
        except ValueError as error:
            raise InputError(f"it is not a .npy file ({error}); save it with numpy.save") from None
        offset = stream.tell()
    if dtype.hasobject:
        raise InputError("it holds pickled objects, which are never loaded; save numbers instead")
    needed = offset + math.prod(shape) * dtype.itemsize
    if size < needed:
        raise InputError(f"it is cut off at {size:,} of {needed:,} bytes; write or copy it again")
    if size > needed:
        raise InputError("more data follow its first array; save each array in a file of its own")
    array = RawArray(path, offset, shape, dtype, by_column)
    return open_array(request.entry, array)


def open_zarr(request: Request) -> Table:
    import zarr

    array = zarr.open(request.path, mode="r")
    if isinstance(array, zarr.Group):
        if not isinstance(member := request.variable and array.get(request.variable), zarr.Array):
            inside = ", ".join(sorted(array.array_keys())[:8]) or "none"
            raise InputError(
                f"it is a Zarr group; choose one array with --variable (arrays: {inside})"
            )
        array = member
    if math.prod(array.chunks) * array.dtype.itemsize > _MAX_CHUNK_BYTES:
        raise InputError("its chunks are over the limit of 1 GiB each; write it in smaller chunks")
    if array.nchunks > max(request.entry.size, _MOST_UNWRITTEN_CHUNKS):
        raise InputError(
            f"it declares {array.nchunks:,} chunks and holds almost none; write it in full"
        )
    # xarray's marks for no data. Zarr's own fill value, usually 0, is an ordinary value.
    marks = (array.attrs.get(name) for name in ("_FillValue", "missing_value"))
    no_data = next((mark for mark in marks if isinstance(mark, int | float)), None)
    return open_array(request.entry, array, max(array.chunks[:1], default=1), no_data)


def _column(name: str, dtype: np.dtype[Any]) -> Column:
    kind = _KINDS.get(dtype.kind, TEXT)
    return Column(name, name, kind, fits_float32=kind == NUMBERS and np.can_cast(dtype, np.float32))
