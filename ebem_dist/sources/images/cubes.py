"""NetCDF, HDF5 and CF Zarr through xarray, which applies fill values, scales and offsets."""

import re
import warnings
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
import xarray as xr

from ebem_dist.arrays import Array, Window
from ebem_dist.errors import InputError
from ebem_dist.extras import require
from ebem_dist.sources.images.arrays import (
    Planes,
    array_reader,
    axis_of,
    guess_axes,
    local_path,
    only_variable,
    unnamed_reader,
)
from ebem_dist.sources.images.header import (
    RGB_NAMES,
    Georeference,
    Header,
    InputFile,
    Reader,
    check_size,
    listed,
    with_spacing,
)
from ebem_dist.sources.images.samples import View, with_nodata
from ebem_dist.sources.images.stacks import joined_channels

_MOST_COORDINATES = 1 << 18
"""Values in a coordinate that is kept for exports."""
_STANDARD_AXES = {
    "y": r"(grid_)?latitude|projection_y_coordinate|degrees?_?n(orth)?",
    "x": r"(grid_)?longitude|projection_x_coordinate|degrees?_?e(ast)?",
    "t": r"time|.* since .*",
}
# Nothing is loaded on opening, and times keep their numbers, so that an export has the same ones.
_LAZILY: Any = dict.fromkeys(
    ("cache", "create_default_indexes", "decode_times", "decode_timedelta"), False
)


def open_netcdf(file: InputFile) -> Reader:
    is_classic = file.stream.read(3) == b"CDF"
    file.stream.seek(0)
    if is_classic:
        return _open_groups(file, local_path(file), engine="scipy")
    require("h5netcdf", "cubes", "reading NetCDF 4 and HDF5")
    return _open_groups(file, file.stream, engine="h5netcdf", phony_dims="sort")


def open_cf_zarr(file: InputFile) -> Reader:
    return _open_groups(file, file.path, engine="zarr")


def _open_groups(file: InputFile, source: Any, **engine: Any) -> Reader:
    with warnings.catch_warnings():
        # They are about metadata, much of it in variables that are not read.
        warnings.simplefilter("ignore")
        if engine["engine"] == "h5netcdf":
            groups = xr.open_groups(source, **_LAZILY, **engine)
        else:
            groups = {"/": xr.open_dataset(source, **_LAZILY, **engine)}
    found = {}
    for path, dataset in groups.items():
        file.resources.callback(dataset.close)
        bounds = {one.attrs.get("bounds") for one in dataset.variables.values()}
        for name, array in sorted(dataset.data_vars.items()):  # Zarr lists them in any order.
            if array.ndim > 1 and array.dtype.kind in "buif" and name not in bounds:
                found[f"{path}/{name}".lstrip("/")] = (array, dataset)
    names = _choose({name: array for name, (array, _) in found.items()}, file.options.variable)
    readers = [_open_variable(*found[name], file) for name in names]
    if len(readers) == 1:
        return readers[0]
    reader = joined_channels([name.rpartition("/")[2] for name in names], readers)
    if file.options.variable:
        return reader
    remark = f"Its variables {listed(names)} were taken as channels. To pick, give --variable."
    return View(replace(reader.header, remark=remark), reader.read)


def _choose(arrays: dict[str, Any], wanted: str | None) -> list[str]:
    """Those that the user names; or else all the measurements, if they share named dimensions."""
    if wanted:
        return [only_variable(list(arrays), name.strip("/ ")) for name in wanted.split(",")]
    measured = [name for name, one in arrays.items() if "flag_meanings" not in one.attrs]
    dimensions = {arrays[name].dims for name in measured}
    if len(dimensions) == 1 and not _is_unnamed(arrays[measured[0]]):
        return measured
    return [only_variable(list(arrays), None)]


def _is_unnamed(array: Any) -> bool:
    return all(re.fullmatch(r"(phony_)?dim_\d+", str(name)) for name in array.dims)


def _open_variable(array: Any, dataset: Any, file: InputFile) -> Reader:
    chunks = array.encoding.get("chunksizes") or array.encoding.get("chunks") or [1] * array.ndim
    # xarray unpacks into doubles, which for 16-bit data only doubles the memory.
    is_short = np.dtype(array.encoding.get("dtype", array.dtype)).itemsize <= 2
    dtype = np.dtype("float32") if is_short and array.dtype.kind == "f" else array.dtype
    low, high = _valid_range(array)
    is_bounded = (low, high) != (-np.inf, np.inf)
    if is_bounded:
        dtype = np.promote_types(dtype, np.float32)

    def read(_: tuple[int, ...], window: Window) -> Array:
        found: Array = array.variable[window].values
        return np.where((found < low) | (found > high), np.nan, found) if is_bounded else found

    values = Planes(array.shape, dtype, 0, read)
    if _is_unnamed(array):
        return unnamed_reader(values, file.options, guess_axes(array.shape), chunks)
    axes = file.options.axes if not file.options.as_data else None
    axes = axes or _axes(array)
    check_size([1], prod(n for n, axis in zip(array.shape, axes, strict=False) if axis == "c"))
    bands = [name for name, axis in zip(array.dims, axes, strict=False) if axis == "c"]
    names = (
        list(map(str, array[bands[0]].values))
        if len(bands) == 1 and bands[0] in array.coords
        else []
    )
    names = [f"band{name}" if name.isdigit() else name for name in names]
    is_colour = tuple(names) == RGB_NAMES or (
        dtype == np.uint8 and (names or ["band1"])[0] == "band1"
    )
    reader = array_reader(values, axes, file.options, chunks=chunks, names=names, rgb=is_colour)
    dimensions = {axis: str(array.dims[axes.index(axis)]) for axis in reader.header.axes}
    header = _placed(reader.header, array, dataset, dimensions)
    if file.options.time_as_features:
        dimensions.pop("t", None)
    header = replace(
        header, native={"netcdf": _coordinates(array, dataset, [*dimensions.values()])}
    )
    return with_nodata(View(header, reader.read), _undeclared_fill(array))


def _valid_range(array: Any) -> tuple[float, float]:
    """CF's limits, which xarray does not apply. Whole numbers refer to the values before unpacking."""
    own = array.attrs
    limits = own.get("valid_range", (own.get("valid_min", -np.inf), own.get("valid_max", np.inf)))
    given = [own[name] for name in ("valid_range", "valid_min", "valid_max") if name in own]
    kinds = {np.asarray(one).dtype.kind for one in given}
    if not given or not kinds <= set("uif") or np.size(limits) != 2 or not limits[0] <= limits[1]:
        return -np.inf, np.inf
    limits = np.array(limits, float)
    if "f" not in kinds:
        widened = np.add(limits, (-0.5, 0.5))  # So that rounding loses no value at a limit.
        limits = widened * array.encoding.get("scale_factor", 1) + array.encoding.get(
            "add_offset", 0
        )
    return float(limits.min()), float(limits.max())


def _undeclared_fill(array: Any) -> float | None:
    """NetCDF's default for floats that were never written, or the attribute that odc-geo sets."""
    is_netcdf = "chunks" not in array.encoding and array.dtype.kind == "f"
    mark = array.attrs.get("nodata", 9.969209968386869e36 if is_netcdf else None)
    return None if mark is None else float(mark)


def _axes(array: Any) -> str:
    """By name or CF attributes. Of the rest, the last are rows and columns, and others channels."""
    axes = [_axis(name, array[name].attrs if name in array.coords else {}) for name in array.dims]
    for missing in "xy":
        if missing not in axes and "?" in axes:
            axes[len(axes) - 1 - axes[::-1].index("?")] = missing
    if any(axes.count(axis) > 1 for axis in "tzyx"):
        raise InputError(
            f"its dimensions {listed(array.dims)} are ambiguous; name them with --axes"
        )
    return "".join(axes).replace("?", "c")


def _axis(name: str, attributes: dict[str, Any]) -> str:
    if (declared := str(attributes.get("axis", "")).lower()) in ("t", "z", "y", "x"):
        return declared
    for axis, pattern in _STANDARD_AXES.items():
        texts = (str(attributes.get(key, "")).lower() for key in ("standard_name", "units"))
        if any(re.fullmatch(pattern, text) for text in texts):
            return axis
    return "z" if "positive" in attributes else axis_of(name)


def _grid_mapping(array: Any, dataset: Any) -> str | None:
    name = array.attrs.get("grid_mapping") or array.encoding.get("grid_mapping") or "spatial_ref"
    return name if name in dataset.variables else None


def _placed(header: Header, array: Any, dataset: Any, dimensions: dict[str, str]) -> Header:
    """The place and pixel size, from evenly spaced coordinates and the grid mapping."""
    steps, origin = {}, {}
    for axis, name in dimensions.items():
        if axis != "t" and name in array.coords and (step := _step(array[name].values)):
            steps[axis] = (step, str(array[name].attrs.get("units", "")))
            origin[axis] = float(array[name].values[0])
    mapping = _grid_mapping(array, dataset)
    facts = dataset[mapping].attrs if mapping else {}
    crs = facts.get("crs_wkt") or facts.get("spatial_ref") or array.attrs.get("crs")
    rows = dimensions["y"]
    is_latitude = rows.lower() in ("lat", "latitude") or re.match(
        r"degrees?_?[Nn]", steps.get("y", (0, ""))[1]
    )
    if not crs and is_latitude:
        crs = "EPSG:4326"
    transform: tuple[float, ...] | None = None
    if steps.keys() >= {"y", "x"}:
        (dy, _), (dx, unit) = steps["y"], steps["x"]
        corners = (dx, 0.0, origin["x"] - dx / 2, 0.0, dy, origin["y"] - dy / 2)
        transform = tuple(value * (1000 if unit == "km" else 1) for value in corners)
    elif "GeoTransform" in facts and rows not in array.coords:
        c, a, b, f, d, e = map(float, str(facts["GeoTransform"]).split())
        transform = (a, b, c, d, e, f)
    if crs and transform:
        from ebem_dist.sources.images.geo import crs_text, placed

        return placed(header, Georeference(crs_text(crs), transform))
    ascending = {axis: origin[axis] for axis, (step, _) in steps.items() if step > 0}
    return with_spacing(
        header, {axis: (abs(s), unit) for axis, (s, unit) in steps.items()}, ascending
    )


def _step(values: Any) -> float | None:
    if values.dtype.kind not in "uif" or len(values) < 2:
        return None
    step = (float(values[-1]) - float(values[0])) / (len(values) - 1)
    even = float(values[0]) + step * np.arange(len(values))
    return step if np.abs(values - even).max() <= 0.1 * abs(step) else None


def _coordinates(array: Any, dataset: Any, dimensions: list[str]) -> dict[str, Any]:
    """What lets an export lie on this array: its dimensions, coordinates and grid mapping."""
    mapping = _grid_mapping(array, dataset)
    candidates = {str(name): one.variable for name, one in array.coords.items()}
    if mapping:
        candidates[mapping] = xr.Variable((), 0, dataset[mapping].attrs)
    kept = {
        name: one.to_dict(data="list") | {"dtype": one.dtype.str, "attrs": _plain(one.attrs)}
        for name, one in candidates.items()
        if set(one.dims) <= set(dimensions)
        and one.size <= _MOST_COORDINATES
        and (one.dtype.kind in "U" or (one.dtype.kind in "uif" and np.isfinite(one.values).all()))
    }
    order = [str(name) for name in array.dims if name in dimensions]
    return {"dims": dimensions, "order": order, "coords": kept, "grid_mapping": mapping}


def _plain(attributes: dict[str, Any]) -> dict[str, Any]:
    """Those that JSON can hold, without references to variables that are not kept."""
    values = {name: np.asarray(value) for name, value in attributes.items() if name != "bounds"}
    return {
        name: value.tolist()
        for name, value in values.items()
        if value.dtype.kind == "U" or (value.dtype.kind in "uif" and np.isfinite(value).all())
    }


def as_xarray(labels: Any, header: Header) -> Any:
    """Labels as a DataArray with their input's dimensions and coordinates. Times stay encoded."""
    if own := header.native.get("netcdf"):
        coords = {
            name: xr.Variable(one["dims"], np.array(one["data"], one["dtype"]), one["attrs"])
            for name, one in own["coords"].items()
        }
        attrs = {"grid_mapping": own["grid_mapping"]} if own["grid_mapping"] else {}
        return xr.DataArray(labels, coords, own["dims"], "labels", attrs).transpose(*own["order"])
    dims = ["time" if axis == "t" else axis for axis in header.axes]
    array = xr.DataArray(labels, dims=dims, name="labels")
    if header.georeference and header.georeference.transform:
        return _on_map(array, header.georeference.crs, header.georeference.transform)
    starts = header.translation or [0.0] * len(dims)
    for name, step, start in zip(dims, header.spacing or (), starts, strict=False):
        if name != "time":
            array.coords[name] = (
                name,
                start + step * np.arange(array.sizes[name]),
                {"units": header.unit},
            )
    return array


def _on_map(array: Any, crs: str | None, transform: tuple[float, ...]) -> Any:
    """CF's coordinates and grid mapping, as GDAL and rioxarray read them."""
    import rasterio

    a, b, c, d, e, f = transform
    system = rasterio.CRS.from_user_input(crs) if crs else rasterio.CRS()
    facts = {"crs_wkt": system.to_wkt(), "GeoTransform": " ".join(map(repr, (c, a, b, f, d, e)))}
    array = array.assign_coords(spatial_ref=xr.Variable((), 0, facts)).assign_attrs(
        grid_mapping="spatial_ref"
    )
    if b or d:  # A rotated grid has no coordinate for a whole row or column.
        return array
    for name, start, step, angle, side in (
        ("y", f, e, "latitude", "north"),
        ("x", c, a, "longitude", "east"),
    ):
        attrs = {"axis": name.upper(), "standard_name": f"projection_{name}_coordinate"}
        if system.is_geographic:
            attrs |= {"standard_name": angle, "units": f"degrees_{side}"}
        array.coords[name] = (name, start + step * (np.arange(array.sizes[name]) + 0.5), attrs)
    return array
