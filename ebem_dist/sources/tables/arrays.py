"""NumPy files and Zarr arrays as tables: a row for each point."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from ebem_dist.arrays import Array
from ebem_dist.errors import InputError
from ebem_dist.fs import open_binary
from ebem_dist.sources.tables.records import (
    NUMBERS,
    TEXT,
    Column,
    block_length,
    check_shape,
    spans,
)

_MAX_CHUNK_BYTES = 1 << 30
_BAND_BYTES = 1 << 28
_KINDS = {
    **dict.fromkeys("iuf", NUMBERS),
    **dict.fromkeys("mM", "dates or times"),
    "b": "true or false",
    "c": "complex numbers",
    "V": "nested values",
}


@dataclass(frozen=True)
class ArraySource(ABC):
    path: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @abstractmethod
    def _bands(self, start: int, stop: int) -> Iterator[Array]:
        """Successive runs of whole rows."""

    @property
    def width(self) -> int:
        return math.prod(self.shape[1:])

    def describe(self) -> tuple[Column, ...]:
        names = self.dtype.names
        if len(self.shape) not in (1, 2) or (names and self.width > 1):
            raise InputError(
                f"the array has shape {self.shape}; reshape it to (points, features), "
                "or use `ebem segment` if it is an image"
            )
        check_shape(self.shape[0], len(names) if names else self.width)
        if names:
            return tuple(_column(name, self.dtype[name]) for name in names)
        return tuple(_column(str(i + 1), self.dtype) for i in range(self.width))

    def numbers(self, keys: Sequence[str], start: int, stop: int) -> Iterator[Sequence[Array]]:
        for band in self._bands(start, stop):
            for first, last in spans(0, len(band), block_length(self.width)):
                block = band[first:last].reshape(last - first, -1)
                yield [block[k][:, 0] if self.dtype.names else block[:, int(k) - 1] for k in keys]

    def cells(self, key: str, start: int, stop: int) -> Any:
        parts = [batch.column(0) for batch in self.batches([key], start, stop)]
        return pa.concat_arrays(parts)

    def batches(self, keys: Sequence[str], start: int, stop: int) -> Iterator[Any]:
        for block in self.numbers(keys, start, stop):
            yield pa.record_batch([_to_arrow(values) for values in block], names=list(keys))


@dataclass(frozen=True)
class NpySource(ArraySource):
    """Read by ranges: pages of a memory map would count against a worker's memory."""

    offset: int
    by_column: bool

    def _bands(self, start: int, stop: int) -> Iterator[Array]:
        with open_binary(self.path) as stream:
            for first, last in spans(start, stop, block_length(self.width)):
                if self.by_column:
                    origins = range(first, first + math.prod(self.shape), self.shape[0])
                    yield np.stack([self._read(stream, at, last - first) for at in origins]).T
                else:
                    values = self._read(stream, first * self.width, (last - first) * self.width)
                    yield values.reshape(last - first, -1)

    def _read(self, stream: BinaryIO, first: int, count: int) -> Array:
        stream.seek(self.offset + first * self.dtype.itemsize)
        return np.frombuffer(stream.read(count * self.dtype.itemsize), self.dtype, count)


@dataclass(frozen=True)
class ZarrSource(ArraySource):
    chunk_rows: int

    def _bands(self, start: int, stop: int) -> Iterator[Array]:
        import zarr

        array = zarr.open_array(self.path, mode="r")
        step = self.chunk_rows * max(1, 4 * block_length(self.width) // self.chunk_rows)
        if step * self.width * self.dtype.itemsize > _BAND_BYTES:
            step = _BAND_BYTES // (self.width * self.dtype.itemsize)
        for first, last in spans(start, stop, step):
            yield np.asarray(array[first:last])


def open_npy(path: str, size: int) -> NpySource:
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
    return NpySource(path, shape, dtype, offset, by_column)


def open_zarr(path: str) -> ZarrSource:
    import zarr

    array = zarr.open(path, mode="r")
    if isinstance(array, zarr.Group):
        inside = ", ".join(sorted(array.array_keys())[:8]) or "none"
        raise InputError(f"it is a Zarr group; give the path of one array in it (arrays: {inside})")
    if math.prod(array.chunks) * array.dtype.itemsize > _MAX_CHUNK_BYTES:
        raise InputError("its chunks are over the limit of 1 GiB each; write it in smaller chunks")
    return ZarrSource(path, array.shape, array.dtype, max(array.chunks[:1], default=1))


def _column(name: str, dtype: np.dtype[Any]) -> Column:
    kind = _KINDS.get(dtype.kind, TEXT)
    return Column(name, name, kind, single=kind == NUMBERS and np.can_cast(dtype, np.float32))


def _to_arrow(values: Array) -> Any:
    if values.dtype.kind in "SUTV":
        return pa.array(values.tolist())
    return pa.array(values.astype(values.dtype.newbyteorder("="), order="C"))
