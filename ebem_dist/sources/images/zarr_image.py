"""OME-Zarr images and plain Zarr arrays. A group that xarray wrote is handed to `cubes`."""

from dataclasses import replace
from typing import Any

import numpy as np
import zarr
from zarr.errors import BaseZarrError

from ebem_dist.errors import InputError
from ebem_dist.extras import require
from ebem_dist.sources.images.arrays import array_reader, axis_of, guess_axes, unnamed_reader
from ebem_dist.sources.images.header import RGB_NAMES, InputFile, Reader, with_spacing
from ebem_dist.sources.images.samples import View, rescaled, with_nodata


def open_zarr(file: InputFile) -> Reader:
    node: Any = zarr.open(file.path, mode="r")
    if isinstance(node, zarr.Array):
        folder, _, name = file.path.rpartition("/")
        if _dimension_names(node) and is_cube(folder):
            return _open_cube(
                replace(file, path=folder, options=replace(file.options, variable=name))
            )
        return _with_attributes(_open_array(node, file), node)
    ome = node.attrs.get("ome", node.attrs)
    if len(ome.get("multiscales", ())) == 1:
        return _open_ome(node, ome, file)
    if is_cube(file.path):
        return _open_cube(file)
    raise InputError("this Zarr group is not one image; name one of the images or arrays inside it")


def is_cube(path: str) -> bool:
    """Whether this is a group of arrays that belong together, with CF's or xarray's conventions."""
    try:
        group = zarr.open_group(path, mode="r")
    except (OSError, BaseZarrError):
        return False
    is_marked, has_arrays = group.metadata.consolidated_metadata is not None, False
    for name, array in group.arrays():
        names, has_arrays = _dimension_names(array), True
        if len(names) != array.ndim:
            return False
        is_marked |= names == [name] or "grid_mapping" in array.attrs
    return is_marked and has_arrays


def _open_cube(file: InputFile) -> Reader:
    require("xarray", "cubes", "reading a Zarr data set with coordinates")
    from ebem_dist.sources.images.cubes import open_cf_zarr

    return open_cf_zarr(file)


def _dimension_names(array: Any) -> list[str]:
    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")
    return [name for name in names or () if name]


def _open_array(array: Any, file: InputFile) -> Reader:
    axes = "".join(map(axis_of, _dimension_names(array)))
    if not axes or (file.options.axes and not file.options.as_data):
        # An array that was handed over in Python is ordered as NumPy's users order it.
        guess = guess_axes if "staged" in array.attrs else _guess_axes
        return unnamed_reader(array, file.options, guess(array.shape), array.chunks)
    is_colour = array.dtype == np.uint8 or axes.endswith("c")
    return array_reader(array, axes, file.options, chunks=array.chunks, rgb=is_colour)


def _guess_axes(shape: tuple[int, ...]) -> str:
    """Zarr mostly holds volumes, so only a short last or first axis is taken for channels."""
    if len(shape) in (3, 4) and shape[-1] <= 16 and shape[-1] < min(shape[-3:-1]):
        return "zyxc"[-len(shape) :]
    if len(shape) == 3:
        return "cyx" if shape[0] <= 4 else "zyx"
    return {2: "yx", 5: "tczyx"}.get(len(shape), "")


def _with_attributes(reader: Reader, array: Any) -> Reader:
    """No data and packing, as CF and GDAL declare them."""
    marks = [array.attrs.get(name) for name in ("_FillValue", "missing_value", "nodata")]
    # Chunks that were never written hold the fill value. In pictures, 0 and 255 are also colours.
    if array.fill_value and array.dtype.itemsize > 1:
        marks.append(array.fill_value.item())
    for mark in {mark for mark in marks if isinstance(mark, int | float)}:
        reader = with_nodata(reader, mark)
    return rescaled(reader, array.attrs.get("scale_factor", 1), array.attrs.get("add_offset", 0))


def _open_ome(group: Any, ome: Any, file: InputFile) -> Reader:
    (pyramid,) = ome["multiscales"]
    levels = pyramid["datasets"][: 1 if file.options.shrink == 1 else None]
    arrays = [group[level["path"]] for level in levels]
    array = arrays[file.options.level([one.shape[-1] for one in arrays])]
    # Before OME-Zarr 0.4, axes were bare names or left out.
    listed = [a if isinstance(a, dict) else {"name": a} for a in pyramid.get("axes", "tczyx")]
    roles = [a["type"] if a.get("type") in ("time", "channel") else a["name"] for a in listed]
    axes = "".join(map(axis_of, roles))
    names = [channel.get("label", "") for channel in ome.get("omero", {}).get("channels", ())]
    says_rgb = [name.lower() for name in names] in (list(RGB_NAMES), list("rgb"))
    is_colour = says_rgb if any(names) else array.dtype == np.uint8 or axes.endswith("c")
    reader = array_reader(
        array, axes, file.options, chunks=array.chunks, names=names, rgb=is_colour
    )
    scale, shift = (dict(zip(axes, part, strict=True)) for part in _placement(pyramid, array.ndim))
    steps = {
        axis: (scale[axis], one.get("unit", "")) for axis, one in zip(axes, listed, strict=True)
    }
    header = with_spacing(reader.header, steps, shift)
    if header.spacing is None:
        scales, shifts = (tuple(part[axis] for axis in header.axes) for part in (scale, shift))
        header = replace(header, scale=scales, translation=shifts if any(shifts) else None)
    return _with_attributes(View(header, reader.read), array)


def _placement(pyramid: dict[str, Any], dimensions: int) -> tuple[list[float], list[float]]:
    """The scale and translation of the finest level, followed by those that apply to all levels."""
    scale, shift = np.ones(dimensions), np.zeros(dimensions)
    for owner in (pyramid["datasets"][0], pyramid):
        for step in owner.get("coordinateTransformations", ()):
            scale *= step.get("scale", 1.0)
            shift = shift * step.get("scale", 1.0) + step.get("translation", 0.0)
    return scale.tolist(), shift.tolist()
