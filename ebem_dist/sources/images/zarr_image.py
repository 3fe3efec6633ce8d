"""OME-Zarr images and plain Zarr arrays."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import zarr

from ebem_dist.arrays import Window
from ebem_dist.errors import InputError
from ebem_dist.sources.images.header import (
    RGB_NAMES,
    Header,
    InputFile,
    Pixels,
    Reader,
    describe,
    spatial_axes,
    with_spacing,
)
from ebem_dist.sources.images.samples import working_dtype

_AXIS_NAMES = {
    **dict.fromkeys(("c", "s", "band", "bands", "channel", "channels", "rgb"), "c"),
    **dict.fromkeys(("t", "time"), "t"),
    **dict.fromkeys(("z", "depth"), "z"),
    **dict.fromkeys(("y", "row", "lat", "latitude"), "y"),
    **dict.fromkeys(("x", "column", "lon", "longitude"), "x"),
}


@dataclass(frozen=True, slots=True)
class NamedArray:
    """Reads any array that can be sliced, whatever the order of its axes."""

    header: Header
    array: Any
    axes: str
    """The array's own axes, from t, c, z, y and x."""

    def read(self, window: Window) -> Pixels:
        parts = {"c": slice(None), **dict(zip(self.header.axes, window, strict=True))}
        values = self.array[tuple(parts.get(axis, 0) for axis in self.axes)]
        kept = [axis for axis in self.axes if axis in parts]
        if "c" not in kept:
            values, kept = values[..., None], [*kept, "c"]
        if values.dtype == bool:
            values = values * np.uint8(255)
        return Pixels(values.transpose([kept.index(axis) for axis in self.header.axes + "c"]))


def open_zarr(file: InputFile) -> Reader:
    node: Any = zarr.open(file.path, mode="r")
    if isinstance(node, zarr.Array):
        declared = getattr(node.metadata, "dimension_names", None)
        axes = _axes(declared or node.attrs.get("_ARRAY_DIMENSIONS"), node.shape)
        return NamedArray(_describe(node, axes, []), node, axes)
    ome = node.attrs.get("ome", node.attrs)
    if len(ome.get("multiscales", ())) != 1:
        raise InputError("this Zarr group is not one image; name one of the arrays inside it")
    (pyramid,) = ome["multiscales"]
    array = node[pyramid["datasets"][0]["path"]]
    # Before OME-Zarr 0.4, axes were bare names or left out.
    listed = [a if isinstance(a, dict) else {"name": a} for a in pyramid.get("axes", "tczyx")]
    roles = [a["type"] if a.get("type") in ("time", "channel") else a["name"] for a in listed]
    axes = _axes(roles, array.shape)
    names = [channel.get("label", "") for channel in ome.get("omero", {}).get("channels", ())]
    steps = zip(_scale(pyramid, array.ndim), (a.get("unit", "") for a in listed), strict=True)
    header = with_spacing(_describe(array, axes, names), dict(zip(axes, steps, strict=True)))
    return NamedArray(header, array, axes)


def _scale(pyramid: dict[str, Any], dimensions: int) -> list[float]:
    """The finest level's scale, times the one that applies to all levels."""
    scale = np.ones(dimensions)
    for owner in (pyramid["datasets"][0], pyramid):
        for transform in owner.get("coordinateTransformations", ()):
            scale *= transform.get("scale", 1.0)
    return [float(step) for step in scale]


def _axes(names: Any, shape: tuple[int, ...]) -> str:
    if names and any(names):
        axes = "".join(_AXIS_NAMES.get(str(name).lower(), "?") for name in names)
    else:
        axes = _unnamed_axes(shape)
    if "?" in axes or not len(set(axes)) == len(axes) == len(shape) or not {"y", "x"} <= set(axes):
        raise InputError(
            f"an array of shape {shape} with axes {names or 'unnamed'} is not clearly an image; "
            "give it dimension_names from t, c, z, y and x"
        )
    return axes


def _unnamed_axes(shape: tuple[int, ...]) -> str:
    """A short last or first axis holds channels."""
    if len(shape) in (3, 4) and shape[-1] <= 16 and shape[-1] < min(shape[-3:-1]):
        return "zyxc"[-len(shape) :]
    if len(shape) == 3:
        return "cyx" if shape[0] <= 4 else "zyx"
    return {2: "yx", 5: "tczyx"}.get(len(shape), "?")


def _describe(array: Any, stored: str, names: list[str]) -> Header:
    sizes = dict(zip(stored, array.shape, strict=True))
    axes = spatial_axes(sizes)
    initials = [name.lower() for name in names] in (list(RGB_NAMES), list("rgb"))
    return describe(
        [sizes[axis] for axis in axes],
        sizes.get("c", 1),
        working_dtype(array.dtype),
        axes=axes,
        rgb=initials if any(names) else array.dtype == np.uint8 or stored.endswith("c"),
        names=names,
        tile=[array.chunks[stored.index(axis)] for axis in axes],
    )
