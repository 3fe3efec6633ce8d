"""Rasters through rasterio: GeoTIFF, JPEG 2000, ENVI and VRT, and their place on the ground."""

import posixpath
import warnings
from dataclasses import replace
from functools import lru_cache
from io import BytesIO, RawIOBase
from typing import Any, BinaryIO

import numpy as np
import rasterio
import rasterio.warp
from rasterio.control import GroundControlPoint
from rasterio.enums import ColorInterp, MaskFlags

from ebem_dist import fs
from ebem_dist.arrays import Array, Window
from ebem_dist.errors import InputError
from ebem_dist.sources.images.header import (
    RGB_NAMES,
    Georeference,
    Header,
    InputFile,
    Pixels,
    Reader,
    cut_off,
    describe,
    with_spacing,
)
from ebem_dist.sources.images.samples import View, all_valid, rescaled, with_nodata

_GEOCENTRIC = "EPSG:4978"
_TOLERANCE = 0.01
"""A map's own metres are kept, and its pixels count as equal, if their areas are this near the truth."""
_NODES = 65
"""Along each side of a window, the places at which ground areas are measured."""


def open_raster(file: InputFile) -> Reader:
    dataset = open_dataset(file)
    if dataset.driver == "ENVI":
        _check_length(dataset, file.path)
    widths = [dataset.width / factor for factor in (1, *dataset.overviews(1))]
    if level := file.options.level(widths):
        dataset = open_dataset(file, overview_level=level - 1)
    bands, alpha = list(dataset.indexes), None
    if dataset.colorinterp[-1] == ColorInterp.alpha and not file.options.keeps_alpha(bands[-1]):
        alpha = bands.pop()
    header = _describe(dataset, len(bands))
    flags = set(dataset.mask_flag_enums[0])
    has_mask = flags in (set(), {MaskFlags.per_dataset}, {MaskFlags.per_dataset, MaskFlags.nodata})

    def read(window: Window) -> Pixels:
        box = tuple((side.start, side.stop) for side in window)
        values = np.empty((*(stop - start for start, stop in box), len(bands)), header.dtype)
        if len(set(dataset.dtypes)) == 1:
            dataset.read(bands, window=box, out=np.moveaxis(values, -1, 0))
        else:
            for index, band in enumerate(bands):
                values[..., index] = dataset.read(band, window=box)
        opaque = dataset.read(alpha, window=box) != 0 if alpha else None
        inside = dataset.read_masks(bands, window=box).any(axis=0) if has_mask else None
        return Pixels(values, all_valid(opaque, inside))

    reader = with_nodata(View(header, read), dataset.nodatavals[: len(bands)])
    # The user's value is a stored one, as the file's own is, so it comes before the scale.
    if set(dataset.scales) != {1} or any(dataset.offsets):
        reader = with_nodata(reader, file.options.nodata)
    return rescaled(reader, dataset.scales[: len(bands)], dataset.offsets[: len(bands)])


def open_envi(file: InputFile) -> Reader:
    """From either the header or the data."""
    if not file.path.lower().endswith(".hdr"):
        return open_raster(file)
    if not file.sidecars:
        raise InputError("it is an ENVI header with no data file beside it; name the data file")
    return open_raster(replace(file, path=file.sidecars[0], sidecars=(file.path,)))


def _check_length(dataset: Any, path: str) -> None:
    """GDAL reads what is missing from an ENVI file as zeros."""
    facts, node = dataset.tags(ns="ENVI"), fs.look_up(path)
    length = dataset.width * dataset.height * dataset.count * np.dtype(dataset.dtypes[0]).itemsize
    is_packed = facts.get("file_compression", "0") != "0"
    if node and not is_packed and node.size < length + int(facts.get("header_offset", 0)):
        raise cut_off()


def with_gdal_metadata(reader: Reader, file: InputFile) -> Reader:
    """Give pixels that another library decodes the place, no data and scale that GDAL finds."""
    dataset = open_dataset(file)
    header = placed(reader.header, _georeference(dataset))
    reader = View(header, reader.read)
    if dataset.colorinterp[0] == ColorInterp.palette and not file.options.as_data:
        return reader  # Its no-data value is an index, and these pixels are colours.
    return rescaled(with_nodata(reader, dataset.nodata), dataset.scales[0], dataset.offsets[0])


def open_dataset(file: InputFile, **options: Any) -> Any:
    """GDAL sees other files only if they are known to matter, as they are then fingerprinted."""
    is_vrt = file.path.lower().endswith(".vrt")
    alone = not (file.sidecars or is_vrt)
    name = file.path
    # GDAL takes only names that are UTF-8, which a surrogate in a Python string is not.
    if fs.is_url(name) or not name.isprintable():
        # Through our own file layer, so that every URL and credential works as it does elsewhere.
        folder, name = (
            name.rpartition("/")[0],
            f"here/{fs.basename(name).encode(errors='replace').decode()}",
        )

        def opener(asked: str, mode: str = "rb") -> _Handle:
            path = file.path if asked == name else f"{folder}/{posixpath.relpath(asked, 'here')}"
            if asked != name and (alone or not (node := fs.look_up(path)) or node.is_folder):
                raise FileNotFoundError(asked)
            return _Handle(fs.open_binary(path))

        options["opener"] = opener
    listing = "EMPTY_DIR" if alone else "TRUE"
    with rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN=listing), warnings.catch_warnings():
        warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
        dataset = rasterio.open(name, **options)
    file.resources.callback(dataset.close)
    return dataset


class _Handle(RawIOBase):
    """An open file with an identity and a position of its own.

    fsspec's files for one path compare equal. rasterio keeps them in a dict, so it would free one
    that GDAL still uses, and crash.
    """

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._position = file, 0

    def read(self, size: int = -1) -> bytes:
        self._file.seek(self._position)
        data = self._file.read(size)
        self._position += len(data)
        return data

    def seek(self, offset: int, whence: int = 0) -> int:
        self._file.seek(self._position)
        self._position = self._file.seek(offset, whence)
        return self._position

    def close(self) -> None:
        self._file.close()


def _describe(dataset: Any, count: int) -> Header:
    colours = [colour.name for colour in dataset.colorinterp[:count]]
    if "palette" in colours and dataset.driver == "JP2OpenJPEG":
        raise InputError("JPEG 2000 with a palette is not supported; convert it to RGB")
    names = [name or "" for name in dataset.descriptions[:count]]
    if not all(names) and not {"undefined", "gray", "palette"} & set(colours):
        names = colours
    bits = dataset.tags(1, "IMAGE_STRUCTURE").get("NBITS")
    header = describe(
        dataset.shape,
        count,
        np.result_type(*dataset.dtypes).name,
        rgb=tuple(name.lower() for name in names) == RGB_NAMES,
        bits=int(bits) if bits else None,
        names=names,
        tile=dataset.block_shapes[0],
    )
    return placed(header, _georeference(dataset))


def _georeference(dataset: Any) -> Georeference | None:
    points, crs = dataset.gcps
    rpcs = dataset.tags(ns="RPC") or None
    if not dataset.transform.is_identity:
        return Georeference(crs_text(dataset.crs), tuple(dataset.transform[:6]), rpcs=rpcs)
    control = tuple((p.row, p.col, p.x, p.y, p.z or 0.0) for p in points)
    return Georeference(crs_text(crs), None, control, rpcs) if control or rpcs else None


def crs_text(crs: Any) -> str | None:
    return _shortest(rasterio.CRS.from_user_input(crs).to_wkt()) if crs else None


@lru_cache(64)
def _shortest(wkt: str) -> str:
    code = rasterio.CRS.from_wkt(wkt).to_epsg(confidence_threshold=100)
    return f"EPSG:{code}" if code else wkt


def stored_georeference(notes: dict[str, Any]) -> Georeference | None:
    """From an image's notes in the store. Format 1 kept GeoTIFF tags, for GDAL to interpret."""
    place = dict(notes.get("georeference") or {})
    if not place:
        return None
    if (tags := place.pop("tags", None)) and not place["crs"]:
        import tifffile

        tifffile.imwrite(file := BytesIO(), np.zeros((1, 1), np.uint8), extratags=tags)
        with rasterio.MemoryFile(file.getvalue()) as memory, memory.open() as dataset:
            place["crs"] = crs_text(dataset.crs)
    place["transform"] = place["transform"] and tuple(place["transform"])
    return Georeference(**place)


def control_points(place: Georeference) -> list[Any]:
    return [GroundControlPoint(*point) for point in place.control_points]


def affine_of(place: Georeference) -> Any:
    """The transform, or the one that fits the control points best; None if there is neither."""
    if place.transform:
        return rasterio.Affine(*place.transform)
    enough = len(place.control_points) > 2
    return rasterio.transform.from_gcps(control_points(place)) if enough else None


def placed(header: Header, place: Georeference | None) -> Header:
    """Add the place, and the pixel size in metres on the ground at the image's centre."""
    if place is None:
        return header
    header, affine = replace(header, georeference=place), affine_of(place)
    if place.crs is None or affine is None:
        return header
    crs, sides = rasterio.CRS.from_user_input(place.crs), None
    if crs.is_projected:
        sides = np.hypot((affine.b, affine.a), (affine.e, affine.d)) * crs.linear_units_factor[1]
    rows, columns = (np.linspace(0, size - 1, 3) for size in header.shape[-2:])
    if (measured := _measure(place, rows, columns, header.shape)) is not None:
        heights, areas = measured
        if sides is None or abs(sides.prod() / areas[1, 1] - 1) > _TOLERANCE:
            sides = np.array([heights[1, 1], areas[1, 1] / heights[1, 1]])
        is_even = np.abs(areas / sides.prod() - 1).max() <= _TOLERANCE
        header = replace(header, georeference=replace(place, equal_areas=bool(is_even)))
    if sides is None:
        return header
    return with_spacing(header, {"y": (sides[0], "meter"), "x": (sides[1], "meter")})


def ground_areas(header: Header, window: Window) -> Array | None:
    """(y, x) square metres for each pixel of a window, interpolated between measured ones."""
    from scipy.ndimage import zoom

    assert header.georeference is not None
    sizes = [side.stop - side.start for side in window[-2:]]
    rows, columns = (
        np.linspace(side.start, side.stop - 1, min(size, _NODES))
        for side, size in zip(window[-2:], sizes, strict=True)
    )
    if (measured := _measure(header.georeference, rows, columns, header.shape)) is None:
        return None
    return np.asarray(
        zoom(measured[1], np.divide(sizes, measured[1].shape), order=1, mode="nearest")
    )


def _measure(
    place: Georeference, rows: Array, columns: Array, shape: tuple[int, ...]
) -> tuple[Array, Array] | None:
    """The (rows, columns) heights and areas of these pixels, or None if some are not on Earth."""
    column: Array
    row: Array
    column, row = np.meshgrid(columns + 0.5, rows + 0.5)
    # Half a pixel towards the middle, since a step outwards could pass a pole.
    down, across = (
        np.where(row < shape[-2] / 2, 0.5, -0.5),
        np.where(column < shape[-1] / 2, 0.5, -0.5),
    )
    affine = affine_of(place)
    column, row = np.ravel([column, column, column + across]), np.ravel([row, row + down, row])
    x, y = (
        affine.a * column + affine.b * row + affine.c,
        affine.d * column + affine.e * row + affine.f,
    )
    if rasterio.CRS.from_user_input(place.crs).is_geographic:
        y = np.where(np.isclose(abs(y), 90), 90 * np.sign(y), y)  # A row on the pole, as rounded.
    try:
        points = rasterio.warp.transform(place.crs, _GEOCENTRIC, x, y, np.zeros(len(x)))
    except Exception:  # GDAL's error classes are private.
        return None
    if not np.isfinite(points).all():
        return None
    here, below, beside = np.transpose(points).reshape(3, len(rows), len(columns), 3)
    areas = 4 * np.linalg.norm(np.cross(below - here, beside - here), axis=-1)
    return (2 * np.linalg.norm(below - here, axis=-1), areas) if areas.max() > 0 else None
