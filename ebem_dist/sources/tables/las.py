"""LAS and LAZ point clouds, read by range through laspy."""

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.errors import InputError
from ebem_dist.extras import require
from ebem_dist.fs import open_binary
from ebem_dist.sources.tables.sizes import check_shape, spans
from ebem_dist.sources.tables.table import NESTED, NUMBERS, Column, Request, Table

POINTS_AT_ONCE = 50_000
"""As in a chunk of a LAZ file."""
_RECORD_BYTES = 54
_MEASURED = {"x", "y", "z", "intensity", "red", "green", "blue", "nir"}


@dataclass(frozen=True, slots=True)
class LasSource:
    path: str

    def blocks(self, keys: Sequence[str], start: int, stop: int) -> Iterator[Sequence[Array]]:
        with opened(self.path) as reader:
            no_data = {item.format_name(): item.no_data for item in extra_bytes(reader.header)}
            reader.seek(start)
            for first, last in spans(start, stop, POINTS_AT_ONCE):
                points = reader.read_points(last - first)
                yield [_values(points, key, no_data.get(key)) for key in keys]


def open_las(request: Request) -> Table:
    _check_header_size(request)
    with opened(request.path) as reader:
        header = reader.header
    rows, dimensions = header.point_count, list(header.point_format.dimensions)
    check_shape(rows, len(dimensions))
    needed = header.offset_to_point_data + rows * header.point_format.size
    if header.are_points_compressed:
        require("lazrs", "lidar", "reading LAZ")
    elif request.entry.size < needed:
        raise InputError(f"it declares {rows:,} points but holds fewer; write or copy it again")
    columns = tuple(map(_column, dimensions))
    return Table(request.entry, rows, columns, LasSource(request.path), POINTS_AT_ONCE)


def _check_header_size(request: Request) -> None:
    """laspy would allocate the header, and each record in it, however large they claim to be."""
    with open_binary(request.path) as stream:
        length, records = struct.unpack_from("<II", stream.read(104).ljust(104, b"\0"), 96)
    if not records * _RECORD_BYTES <= length <= request.entry.size:
        raise InputError("it is cut off, damaged or not LAS; write or copy it again")


@contextmanager
def opened(path: str, *, read_evlrs: bool = False) -> Iterator[Any]:
    laspy = require("laspy", "lidar", "reading LAS and LAZ")
    with open_binary(path) as stream:
        try:
            # The back end with one thread, since the tasks run side by side already.
            yield laspy.open(stream, laz_backend=laspy.LazBackend.Lazrs, read_evlrs=read_evlrs)
        except (laspy.LaspyException, RuntimeError) as error:
            raise InputError(
                f"it is cut off, damaged or not LAS ({error}); write or copy it again"
            ) from None


def extra_bytes(header: Any) -> list[Any]:
    """The file's own description of each dimension that it adds to the standard ones."""
    return [item for vlr in header.vlrs.get("ExtraBytesVlr") for item in vlr.extra_bytes_structs]


def _column(dimension: Any) -> Column:
    # laspy gives X, Y and Z as the stored integers, and x, y and z in the units of the map.
    name = dimension.name.lower() if dimension.is_standard else dimension.name
    is_measured = name in _MEASURED or not dimension.is_standard
    return Column(
        name,
        name,
        NUMBERS if dimension.num_elements == 1 else NESTED,
        aside=None if is_measured else "about the scan, not the surface",
    )


def _values(points: Any, key: str, no_data: Array | None) -> Array:
    """NaN where the file declares no data, and for withheld points, which count as deleted."""
    values, missing = np.asarray(points[key]), np.asarray(points.withheld, bool)
    if no_data is not None:
        missing = missing | (points.array[key] == no_data[0])
    return np.where(missing, np.nan, values) if missing.any() else values
