"""GeoJSON shapes, as QGIS and QuPath save them, drawn onto an image's grid by rasterio."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import rasterio.features
import rasterio.warp
from rasterio import Affine

from ebem_dist import fs
from ebem_dist.arrays import Array, Window
from ebem_dist.errors import InputError
from ebem_dist.sources.images.geo import affine_of
from ebem_dist.sources.images.header import UNMARKED, Header, listed

_CLASS_FIELDS = ("class", "classname", "class_name", "label", "category", "class_id", "name", "id")
_LONGITUDE_LATITUDE = "OGC:CRS84"
_NUDGE = 1e-6
"""In pixels. rasterio takes the identity for a missing transform, and warns."""


class Shape(NamedTuple):
    geometry: dict[str, Any]
    title: str | int | None
    """Its class."""
    plane: dict[str, int]
    """QuPath's z and t. A shape with none lies in every plane."""


@dataclass(frozen=True)
class Drawing:
    """The shapes of one file."""

    shapes: Sequence[Shape]
    crs: str | None
    in_pixels: bool
    """Whether the file says that its coordinates are pixels, as QuPath's are."""
    fields: Sequence[str]

    @classmethod
    def read(cls, path: str) -> "Drawing":
        data = fs.read_bytes(path)
        try:
            document = json.loads(data)
            top = document if isinstance(document, dict) else {"features": document}
            features = [one for one in top.get("features", [top]) if one["geometry"]]
            properties = [one.get("properties") or {} for one in features]
            in_pixels = any("objectType" in one or "object_type" in one for one in properties)
            fields = list(dict.fromkeys(name for one in properties for name in one))
            field = "classification" if in_pixels else _class_field(fields, properties)
            first_plane = {"z": 0, "t": 0} if in_pixels else {}
            shapes = [
                Shape(
                    one["geometry"],
                    _title(own.get(field)),
                    one["geometry"].get("plane", first_plane),
                )
                for one, own in zip(features, properties, strict=True)
                if rasterio.features.is_valid_geom(one["geometry"])
            ]
            crs = (top.get("crs") or {}).get("properties", {}).get("name")
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(
                f"{fs.redact(path)} is not GeoJSON ({error}); export it again"
            ) from None
        return cls(shapes, crs, in_pixels, fields)

    def on_grid(self, header: Header) -> list[Shape]:
        """The shapes that reach into an image, with the coordinates of its pixels."""
        if not self.shapes:
            return []
        geometries = [shape.geometry for shape in self.shapes]
        boxes = np.array([rasterio.features.bounds(one) for one in geometries])
        place = None if self.in_pixels else header.georeference
        if place and (affine := affine_of(place)):
            # GeoJSON is in degrees unless it says otherwise, but some writers just use the map's units.
            crs = self.crs or (
                _LONGITUDE_LATITUDE if (abs(boxes) <= (360, 90, 360, 90)).all() else None
            )
            if crs and place.crs:
                geometries = rasterio.warp.transform_geom(crs, place.crs, geometries)
            to_pixels = ~affine
        else:
            # QGIS shows a picture that has no place below its x axis.
            to_pixels = Affine.scale(1, -1 if boxes[:, 1::2].mean() < 0 else 1)
        moved = (
            s._replace(geometry=_moved(g, to_pixels))
            for s, g in zip(self.shapes, geometries, strict=True)
        )
        height, width = header.shape[-2:]
        return [
            shape
            for shape in moved
            if (box := rasterio.features.bounds(shape.geometry))
            and box[0] < width
            and box[1] < height
            and box[2] > 0
            and box[3] > 0
        ]


def _class_field(fields: Sequence[str], properties: Sequence[Mapping[str, Any]]) -> str | None:
    filled = {
        name.lower(): name
        for name in fields
        if any(one.get(name) is not None for one in properties)
    }
    known = [filled[name] for name in ("classification", *_CLASS_FIELDS) if name in filled]
    others = [name for key, name in filled.items() if key not in ("id", "fid")]
    if len(others) == 1:
        return others[0]
    return known[0] if known and (not others or known[0] in others) else None


def _title(value: Any) -> str | int | None:
    if isinstance(value, dict):
        value = value.get("name") or ": ".join(value.get("names", ())) or None
    if value is None:
        return None
    text = str(value).strip().removesuffix(".0")
    return int(text) if text.isdecimal() else text


def _moved(geometry: dict[str, Any], affine: Any) -> dict[str, Any]:
    def move(part: Any) -> Any:
        if part and isinstance(part[0], int | float):
            x, y = part[:2]
            return affine.a * x + affine.b * y + affine.c, affine.d * x + affine.e * y + affine.f
        return [move(one) for one in part]

    if "geometries" in geometry:
        return geometry | {"geometries": [_moved(one, affine) for one in geometry["geometries"]]}
    return {"type": geometry["type"], "coordinates": move(geometry["coordinates"])}


@dataclass(frozen=True)
class PolygonMask:
    """A drawing as a mask for one image. A pixel is in a polygon if its centre is."""

    name: str
    class_names: Mapping[int, str]
    shapes: Sequence[Shape]
    axes: str
    fields: Sequence[str]

    def read(self, windows: Sequence[Window]) -> Iterator[Array]:
        codes = {name: code for code, name in self.class_names.items()}
        titled = [(s, codes.get(str(s.title), s.title)) for s in self.shapes if s.title is not None]
        if self.shapes and not titled:
            raise InputError(
                f"the shapes in {self.name} have no class, only {listed(self.fields) or 'outlines'}; "
                'classify them, or give them a property named "class"'
            )
        return self._draw(titled, windows)

    def inside(self, windows: Sequence[Window]) -> Iterator[Array]:
        return (codes > 0 for codes in self._draw([(shape, 1) for shape in self.shapes], windows))

    def _draw(self, coded: list[tuple[Shape, Any]], windows: Sequence[Window]) -> Iterator[Array]:
        boxes = np.reshape(
            [rasterio.features.bounds(shape.geometry) for shape, _ in coded], (-1, 4)
        )
        # The largest first, so that a shape that was drawn inside another shows.
        order = np.argsort(-np.prod(boxes[:, 2:] - boxes[:, :2], axis=1), kind="stable")
        for *outer, rows, columns in windows:
            codes = np.full([side.stop - side.start for side in (*outer, rows, columns)], UNMARKED)
            near = (boxes[:, :2] <= (columns.stop, rows.stop)) & (
                boxes[:, 2:] >= (columns.start, rows.start)
            )
            for index in np.ndindex(codes.shape[:-2]):
                place = {
                    axis: side.start + i
                    for axis, side, i in zip(self.axes, outer, index, strict=False)
                }
                drawn = [
                    (shape.geometry, code)
                    for shape, code in (coded[i] for i in order[np.all(near[order], axis=1)])
                    if all(shape.plane.get(axis, at) == at for axis, at in place.items())
                ]
                if drawn:
                    corner = Affine(1, 0, columns.start - _NUDGE, 0, 1, rows.start - _NUDGE)
                    rasterio.features.rasterize(drawn, out=codes[index], transform=corner)
            yield codes
