"""Label images and their layers: OME-Zarr 0.5 groups, or packs of many small images."""

import math
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ebem_dist.arrays import Array, Window
from ebem_dist.model.label import Label
from ebem_dist.store.folder import Folder, escape, is_sealed
from ebem_dist.store.records import Record

LEVELS = 7
"""The most levels in a pyramid. A window is a multiple of 2^(LEVELS - 1) wide, or all of a side."""
_THUMBNAIL = 1024
_PACK_CHUNK = 1 << 18
_AXES = {"t": "time", "c": "channel", "z": "space", "y": "space", "x": "space"}
_BESIDE_PIXELS = "labels/segmentation"


@dataclass(frozen=True)
class Grid:
    """An image cut into windows. A window is one chunk at each level, so a chunk has one writer."""

    shape: tuple[int, ...]
    window: tuple[int, ...]
    axes: str
    spacing: tuple[float, ...] | None = None
    unit: str | None = None
    translation: tuple[float, ...] | None = None

    @property
    def levels(self) -> int:
        return min(LEVELS, 1 + max(0, math.ceil(math.log2(max(self.shape[-2:]) / _THUMBNAIL))))

    def with_channels(self, count: int) -> "Grid":
        def insert(values: Sequence[Any], value: Any) -> tuple[Any, ...]:
            return (*values[: self.channel_axis], value, *values[self.channel_axis :])

        spacing = self.spacing and insert(self.spacing, 1.0)
        axes = "".join(insert(self.axes, "c"))
        shape, window = insert(self.shape, count), insert(self.window, count)
        return Grid(
            shape,
            window,
            axes,
            spacing,
            self.unit,
            self.translation and insert(self.translation, 0.0),
        )

    @property
    def channel_axis(self) -> int:
        return int(self.axes[0] == "t")


def _shrunk(sizes: Sequence[int], level: int) -> list[int]:
    return [*sizes[:-2], *(-(-size >> level) for size in sizes[-2:])]


def _multiscales(grid: Grid, name: str) -> dict[str, Any]:
    axes = [
        {"name": axis, "type": _AXES[axis]}
        | ({"unit": grid.unit} if grid.unit and _AXES[axis] == "space" else {})
        for axis in grid.axes
    ]
    *outer, y, x = grid.spacing or [1.0] * len(axes)
    scales = ([*outer, y * 2**level, x * 2**level] for level in range(grid.levels))
    shift = [{"type": "translation", "translation": grid.translation}] if grid.translation else []
    datasets = [
        {
            "path": str(level),
            "coordinateTransformations": [{"type": "scale", "scale": scale}, *shift],
        }
        for level, scale in enumerate(scales)
    ]
    return {"version": "0.5", "multiscales": [{"name": name, "axes": axes, "datasets": datasets}]}


def _legend(labels: Sequence[Label]) -> dict[str, Any]:
    colours = [
        {"label-value": label.number, "rgba": [*bytes.fromhex(label.colour[1:]), 255]}
        for label in labels
    ]
    names = [{"label-value": label.number, "name": label.name} for label in labels]
    return {"image-label": {"colors": colours, "properties": names} if labels else {}}


def _write_window(
    group: Folder, grid: Grid, window: Window, values: Array, attributes: dict[str, Any]
) -> None:
    """Write a window's chunk at each level. The first window also writes the metadata."""
    index = [part.start // size for part, size in zip(window, grid.window, strict=True)]
    for level in range(grid.levels):
        array, chunks, step = group / str(level), _shrunk(grid.window, level), 1 << level
        # Every step-th pixel, so that no level holds a value that the image does not.
        array.write_chunk(index, chunks, values[..., ::step, ::step])
        if not any(index):
            array.declare_array(_shrunk(grid.shape, level), chunks, values.dtype, grid.axes)
    if not any(index):
        group.write_group(attributes)


def layer_folder(generation: Folder, location: str, layer: str) -> Folder:
    """Labels and pixels lie at an image's location; another layer has a group of its own."""
    if location.startswith("packs/"):
        return generation / location / layer
    kind, node = location.split("/")
    if layer == "labels" and kind == "overlays":
        return generation / location / _BESIDE_PIXELS
    return generation / location if layer in ("labels", "pixels") else generation / layer / node


def write_layers(
    generation: Folder,
    name: str,
    grid: Grid,
    window: Window,
    layers: dict[str, Array],
    labels: Sequence[Label],
    notes: dict[str, Any],
) -> str:
    """Write one window of an image's layers, and return the image's location.

    The layer "pixels" has a last axis of channels. `notes` go into the labels' attributes.
    """
    location = f"{'overlays' if 'pixels' in layers else 'images'}/{escape(name)}"
    for layer, values in layers.items():
        own, part, group = grid, window, layer_folder(generation, location, layer)
        if layer == "pixels":
            own, at = grid.with_channels(values.shape[-1]), grid.channel_axis
            part = (*window[:at], slice(0, values.shape[-1]), *window[at:])
            values = np.moveaxis(values, -1, at)
            if not any(side.start for side in window):
                listing = {"version": "0.5", "labels": [_BESIDE_PIXELS.split("/")[1]]}
                (group / "labels").write_group({"ome": listing})
        attributes = {"ome": _multiscales(own, name if layer == "pixels" else layer)}
        if layer == "labels":
            attributes = {"ome": attributes["ome"] | _legend(labels), "ebem": notes}
        _write_window(group, own, part, values, attributes)
    return location


def write_pack(
    generation: Folder, images: Sequence[dict[str, Array]], notes: Sequence[dict[str, Any]]
) -> str:
    """Write whole images end to end, one sharded 1-D array for each layer; give the location."""
    location = f"packs/{uuid.uuid4().hex}"
    for layer in images[0]:
        values = np.concatenate([layers[layer].ravel() for layers in images])
        (generation / location / layer).write_shard(values, _PACK_CHUNK)
    offsets = np.cumsum([0] + [layers["labels"].size for layers in images]).tolist()
    kept = {str(offset): note for offset, note in zip(offsets, notes, strict=False) if note}
    (generation / location).write_group({"ebem": kept})
    return location


def read_layer(folder: Folder, record: Record, layer: str, level: int = 0) -> Any:
    """A Zarr array; or a NumPy one for a packed image, which has one level."""
    own = layer_folder(folder, str(record.location), layer)
    if record.offset is None:
        return (own / str(level)).open_array()
    # Where format 1 blanked an image in a pack, a layer that was left all 0 lost its file.
    array = own.open_array(sparse=layer == "unexplained" and not is_sealed(own.required_node()))
    with own.decoding():
        return array[record.offset : record.offset + math.prod(record.shape)].reshape(record.shape)


def read_notes(folder: Folder, record: Record) -> dict[str, Any]:
    location = str(record.location)
    if record.offset is None:
        return dict(layer_folder(folder, location, "labels").required_node()["attributes"]["ebem"])
    return dict(
        (folder / location).required_node()["attributes"]["ebem"].get(str(record.offset), {})
    )
