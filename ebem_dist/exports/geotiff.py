"""Cloud-optimised GeoTIFF, through rasterio."""

import math
import warnings
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import rasterio
import rasterio.shutil

from ebem_dist.arrays import Array, Window
from ebem_dist.sources.images.geo import control_points
from ebem_dist.sources.images.header import Georeference

_OPTIONS = {"compress": "deflate", "bigtiff": "if_safer"}


def write_cog(
    path: Path,
    blocks: Iterable[tuple[Window, Array]],
    shape: tuple[int, ...],
    dtype: Any,
    place: Georeference,
    colours: Array | None,
    *,
    rgb: bool,
) -> None:
    """Each block lies in one plane, and each plane becomes a band. 0 is no data, except in RGB.

    GDAL makes this layout only as a copy, so the blocks first go into an ordinary tiled file.
    """
    *outer, height, width = shape
    profile: dict[str, Any] = {"count": 3} if rgb else {"count": math.prod(outer), "nodata": 0}
    if place.transform:
        profile["transform"] = rasterio.Affine(*place.transform)
    elif place.control_points:
        profile["gcps"] = control_points(place)
    profile |= _OPTIONS | {"crs": place.crs or rasterio.CRS(), "dtype": dtype, "tiled": True}
    with (
        TemporaryDirectory(prefix=".", dir=path.parent) as folder,
        rasterio.Env(GDAL_PAM_ENABLED="NO"),
        warnings.catch_warnings(action="ignore", category=rasterio.errors.NotGeoreferencedWarning),
    ):
        plain = f"{folder}/plain.tif"
        with rasterio.open(
            plain, "w", "GTiff", width, height, interleave="band", zlevel=1, **profile
        ) as file:
            file.update_tags(ns="RPC", **place.rpcs or {})
            if colours is not None and file.count == 1:
                file.write_colormap(1, dict(enumerate(map(tuple, colours[:256].tolist()))))
            for (*plane, rows, columns), values in blocks:
                box = ((rows.start, rows.stop), (columns.start, columns.stop))
                if rgb:
                    file.write(np.moveaxis(values, -1, 0), window=box)
                else:
                    index = (
                        np.ravel_multi_index([side.start for side in plane], outer) if outer else 0
                    )
                    file.write(values, int(index) + 1, window=box)
        # The overviews of labels must not blend their numbers.
        resampling = "average" if rgb else "nearest"
        rasterio.shutil.copy(plain, path, driver="COG", resampling=resampling, **_OPTIONS)
