"""An object's row in the table, under the names of `skimage.measure.regionprops_table`."""

import math

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.imaging.objects.moments import Moments


def properties(
    moments: Moments, shape: tuple[int, ...], spacing: tuple[float, ...], area: Array | None = None
) -> dict[str, Array]:
    """Columns by name. Boxes are in pixels; other places and sizes are in the unit of `spacing`.

    `area` gives each object's, where pixels differ in size.
    """
    d, pixels, scale = len(shape), moments.pixels, np.array(spacing)
    area = pixels * scale.prod() if area is None else area
    covariance = moments.scatter * np.outer(scale, scale) / pixels[:, None, None]
    columns = {"label": moments.label.astype(np.int32), "pixels": pixels, "area": area}
    columns |= _numbered("centroid", moments.centroid * scale)
    columns |= _numbered("bbox", np.hstack([moments.low, moments.high]))
    columns["equivalent_diameter_area"] = (2 * d * area / np.pi) ** (1 / d)
    columns["extent"] = pixels / (moments.high - moments.low).prod(axis=1)
    if d == 2:
        columns |= _ellipse(covariance) | {"perimeter_crofton": _perimeter(moments, spacing)}
    else:
        lengths = np.sqrt(20 * np.linalg.eigvalsh(covariance).clip(0))
        columns |= {"axis_major_length": lengths[:, -1], "axis_minor_length": lengths[:, 0]}
    with np.errstate(invalid="ignore"):
        means = moments.totals / (pixels[:, None] - moments.missing)
    one_channel = means.shape[1] == 1
    columns |= (
        {"intensity_mean": means[:, 0]} if one_channel else _numbered("intensity_mean", means)
    )
    columns["touches_border"] = ((moments.low == 0) | (moments.high == shape)).any(axis=1)
    return columns


def _numbered(name: str, values: Array) -> dict[str, Array]:
    return {f"{name}-{index}": column for index, column in enumerate(values.T)}


def _ellipse(covariance: Array) -> dict[str, Array]:
    """Of the ellipse that has the object's second moments."""
    rows, columns, both = covariance[:, 0, 0], covariance[:, 1, 1], covariance[:, 0, 1]
    middle = (rows + columns) / 2
    # Rounding must not give a symmetric object a direction that depends on the windows.
    half, both = (np.where(abs(x) > 1e-10 * middle, x, 0) for x in ((rows - columns) / 2, both))
    radius = np.sqrt(half**2 + both**2)
    major, minor = middle + radius, np.maximum(middle - radius, 0)
    return {
        "axis_major_length": 4 * np.sqrt(major),
        "axis_minor_length": 4 * np.sqrt(minor),
        "eccentricity": np.sqrt((major - minor) / np.where(major > 0, major, 1)),
        "orientation": np.where(radius > 0, np.arctan2(both, half) / 2, -np.pi / 4),
    }


def _perimeter(moments: Moments, spacing: tuple[float, ...]) -> Array:
    """Crofton's formula in four directions, which needs pixels that are square to within 1%."""
    square = math.isclose(*spacing, rel_tol=0.01)
    # Along a direction, a line enters the object at each pixel that has no contact behind it.
    straight, diagonal = (2 * moments.pixels[:, None] - moments.contacts).T
    side = math.sqrt(math.prod(spacing)) if square else math.nan
    perimeter: Array = np.pi / 4 * side * (straight + diagonal / math.sqrt(2))
    return perimeter
