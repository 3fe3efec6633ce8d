"""GeoTIFF's coordinate system, transform and pixel size."""

from dataclasses import replace
from math import hypot
from typing import Any

import numpy as np
from tifffile import TiffPage, TiffTag

from ebem_dist.sources.images import header as records
from ebem_dist.sources.images.axes import with_spacing
from ebem_dist.sources.images.header import Georeference, Header

_SCALE, _TIE_POINTS, _MATRIX = 33550, 33922, 34264
_TAGS = (_SCALE, _TIE_POINTS, _MATRIX, 34735, 34736, 34737)
_GEOGRAPHIC, _PIXEL_IS_POINT, _USER_DEFINED = 2, 2, 32767
_METRES = {9001: 1.0, 9002: 0.3048, 9003: 1200 / 3937}
_WEB_MERCATOR = "EPSG:3857"


def with_georeference(header: Header, page: TiffPage) -> Header:
    transform = _transform(page)
    if transform is None:
        return header
    a, b, c, d, e, f = transform
    keys = page.geotiff_tags or {}
    if keys.get("GTRasterTypeGeoKey") == _PIXEL_IS_POINT:
        c, f = c - (a + b) / 2, f - (d + e) / 2
    geographic = keys.get("GTModelTypeGeoKey") == _GEOGRAPHIC
    code = int(keys.get("GeographicTypeGeoKey" if geographic else "ProjectedCSTypeGeoKey", 0))
    crs = f"EPSG:{code}" if 0 < code < _USER_DEFINED else None
    tags = tuple(_plain(page.tags[tag]) for tag in _TAGS if tag in page.tags)
    header = replace(header, georeference=Georeference(crs, (a, b, c, d, e, f), tags))
    metres = _metres_per_unit(keys, code)
    # Web Mercator's metres are true only at the equator.
    if geographic or metres is None or crs == _WEB_MERCATOR:
        return header
    steps = {"y": (hypot(b, e) * metres, "meter"), "x": (hypot(a, d) * metres, "meter")}
    return with_spacing(header, steps)


def _transform(page: TiffPage) -> list[float] | None:
    scale, tie, matrix = (page.tags.valueof(tag) for tag in (_SCALE, _TIE_POINTS, _MATRIX))
    if matrix is not None:
        return [float(matrix[index]) for index in (0, 1, 3, 4, 5, 7)]
    if scale is None or tie is None:
        return None
    column, row, _, x, y = map(float, tie[:5])
    return [scale[0], 0.0, x - column * scale[0], 0.0, -scale[1], y + row * scale[1]]


def _metres_per_unit(keys: dict[str, Any], code: int) -> float | None:
    """GeoTIFF 1.1 leaves the unit to the EPSG code, of which only the UTM zones are known here."""
    is_utm = code // 100 in (326, 327) and 1 <= code % 100 <= 60
    return _METRES.get(keys.get("ProjLinearUnitsGeoKey", 0), 1.0 if is_utm else None)


def _plain(tag: TiffTag) -> records.TiffTag:
    value = tag.value if isinstance(tag.value, str) else tuple(np.ravel(tag.value).tolist())
    return tag.code, int(tag.dtype), tag.count, value
