"""--format geojson: each object's outline, for QGIS if the image lies on the Earth, else QuPath."""

import math
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any, TypeAlias

import msgspec
import numpy as np
import rasterio.features
import rasterio.transform
import rasterio.warp
import shapely

from ebem_dist.arrays import Array
from ebem_dist.display.text import encodable
from ebem_dist.exports.run import Export
from ebem_dist.jobs.objects import ImageObjects
from ebem_dist.result import Store
from ebem_dist.sources.images.geo import affine_of, stored_georeference
from ebem_dist.sources.images.header import Georeference

Polygons: TypeAlias = dict[tuple[int, ...], list[Any]]
"""By the object's number, followed by the time and slice if the image has those axes."""
_LONGEST_EDGE = 64
"""In pixels: a longer straight edge would be a curve in longitude and latitude."""
_tracing = threading.Lock()
"""rasterio hides a warning of its own while it traces, which fails if two threads do so at once."""


def write(job: Export) -> list[Path]:
    return job.each_input(_write_outlines)


def _write_outlines(job: Export, name: str) -> Path:
    target = job.destination.path(name, ".objects.geojson")
    with job.destination.writing(target) as draft, draft.open("wb") as file:
        file.write(b'{"type":"FeatureCollection","features":[')
        for index, feature in enumerate(_features(job.store, name)):
            file.write((b",\n" if index else b"\n") + msgspec.json.encode(feature))
        file.write(b"\n]}\n")
    return target


def _features(store: Store, name: str) -> Iterator[dict[str, Any]]:
    objects, to_map = store.objects_of(name), _to_map(stored_georeference(store.notes(name)))
    colours = {label.number: list(bytes.fromhex(label.colour[1:])) for label in store.legend(name)}
    outer_axes = store.record(name).axes[:-2]
    for part, polygons in _polygons(objects):
        frame = objects.frame(part).drop(columns="name").set_index("object", drop=False)
        frame["class"] = frame["class"].map(encodable)
        rows, outlines = frame.to_dict("index"), _outlines(polygons, to_map)
        for (number, *indices), outline in zip(polygons, outlines, strict=True):
            geometry, row = msgspec.Raw(outline), rows[number]
            plane = dict(zip(outer_axes, indices, strict=True))
            if to_map is None:
                row = _for_qupath(row, colours[row["label"]])
            if to_map is None and plane:
                geometry = msgspec.json.decode(outline) | {"plane": {"z": 0, "t": 0} | plane}
            yield {"type": "Feature", "geometry": geometry, "properties": row | plane}


def _polygons(objects: ImageObjects) -> Iterator[tuple[int, Polygons]]:
    """For each part of the table, the polygons that make up its objects, along pixels' edges."""
    crossing: Polygons = defaultdict(list)
    for part, window in enumerate(objects.image.windows):
        whole: Polygons = defaultdict(list)
        numbers = objects.instances(part).astype(np.int32)
        corner = rasterio.transform.Affine.translation(window[-1].start, window[-2].start)
        for index in np.ndindex(numbers.shape[:-2]):
            plane = [side.start + at for side, at in zip(window, index, strict=False)]
            for polygon, number in _traced(numbers[index], corner):
                own = whole if number < objects.table.firsts[-1] else crossing
                own[(number, *plane)].append(polygon)
        yield part, dict(sorted(whole.items()))
    united = {key: shapely.union_all(own) for key, own in sorted(crossing.items())}
    yield objects.parts[-1], {key: list(shapely.get_parts(one)) for key, one in united.items()}


def _traced(numbers: Array, corner: Any) -> list[tuple[Any, int]]:
    """A polygon for each connected run of one number in a plane, with that number."""
    with _tracing:
        shapes = list(rasterio.features.shapes(numbers, numbers > 0, transform=corner))
    if not shapes:
        return []

    def flattened(parts: list[Any]) -> tuple[list[Any], Array]:
        owners = np.repeat(np.arange(len(parts)), list(map(len, parts)))
        return list(chain.from_iterable(parts)), owners

    rings, of_polygon = flattened([shape["coordinates"] for shape, _ in shapes])
    points, of_ring = flattened(rings)
    closed = shapely.linearrings(np.fromiter(points, (float, 2)), indices=of_ring)
    polygons = shapely.polygons(closed, indices=of_polygon)
    return [(one, int(number)) for one, (_, number) in zip(polygons, shapes, strict=True)]


def _outlines(polygons: Polygons, to_map: Callable[[Array], Array] | None) -> list[str]:
    """One geometry for each. Pixels that touch only by a corner make a MultiPolygon."""
    outlines = np.array(
        [own[0] if len(own) == 1 else shapely.multipolygons(own) for own in polygons.values()],
        object,
    )
    if to_map is not None and len(outlines):
        outlines = shapely.transform(shapely.segmentize(outlines, _LONGEST_EDGE), to_map)
    return list(shapely.to_geojson(shapely.orient_polygons(outlines)))


def _to_map(place: Georeference | None) -> Callable[[Array], Array] | None:
    """From (n, 2) pixel corners to longitude and latitude, as the standard asks (RFC 7946)."""
    if place is None or (affine := affine_of(place)) is None:
        return None
    crs = rasterio.CRS.from_user_input(place.crs) if place.crs else rasterio.CRS()

    def placed(corners: Array) -> Array:
        x, y = rasterio.transform.xy(affine, corners[:, 1], corners[:, 0], offset="ul")
        if crs.is_projected or crs.is_geographic:
            x, y = rasterio.warp.transform(crs, "EPSG:4326", x, y)
        return np.column_stack([x, y])

    return placed


def _for_qupath(row: dict[str, Any], colour: list[int]) -> dict[str, Any]:
    numbers = {k: float(v) for k, v in row.items() if not isinstance(v, str) and math.isfinite(v)}
    return {name: row[name] for name in ("object", "label", "class", "unit")} | {
        "objectType": "detection",
        "classification": {"name": row["class"], "color": colour},
        "measurements": numbers,
    }
