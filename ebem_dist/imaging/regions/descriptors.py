"""What is seen in each cell of a photograph: colour, texture, and how sharply they change."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.errors import InputEmpty
from ebem_dist.imaging.features.colour_spaces import lab
from ebem_dist.imaging.features.extractor import Extractor
from ebem_dist.imaging.features.reduction import Reduction, group_means, k_means, valid_cells
from ebem_dist.imaging.grids import blur, interpolate
from ebem_dist.imaging.regions.grids import Part, shrink
from ebem_dist.windows import whole

CELLS = 40_000
"""A photograph is seen on about so many cells, whatever its size."""
SCALES = (1.75, 4.0)
"""The widths, in cells, over which histograms are compared across a boundary."""
KINDS = (0, 12, 42)
"""Where the bins of lightness, of chroma and of texture start. Each kind sums to one."""
RESOLUTION = np.array([1.5, 1.0, 1.0, 0.15, 7.5, 7.5, 0.03, 0.03, 0.03])
"""Of the features: L, a, b, roughness, row, column, and an extractor's three axes if any."""
_GREY = np.array([30, 59, 11], np.float32)


class Descriptors(NamedTuple):
    valid: Array
    rgb: Array
    lightness: Array
    features: Array
    """(rows, columns, features): what the mixture is fitted to."""
    bins: Array
    """(rows, columns, bins): each cell's share in the bins of KINDS."""

    @classmethod
    def of(
        cls, parts: Iterable[Part], shape: tuple[int, ...], extractor: Extractor | None = None
    ) -> "Descriptors":
        """From the parts of a photograph. An extractor takes the place of the built-in texture."""
        zoom = min(math.sqrt(CELLS / math.prod(shape)), 1.0)
        grids = _grid(shape, min(2 * zoom, 1.0)), _grid(shape, zoom)
        (fine, fine_valid), (colours, cells) = shrink(parts, shape, grids)
        if not cells.any():
            raise InputEmpty
        grid = grids[1]

        def to_cells(values: Array) -> Array:
            return shrink([(whole(grids[0]), values, fine_valid)], grids[0], [grid])[0][0]

        colour = lab(colours.astype(np.float64)).astype(np.float32)
        lightness = _blur(colour[..., :1], cells, 0.6)
        grain = to_cells(_curvatures(fine @ _GREY, fine_valid))
        roughness = np.log(grain.min(axis=2) + 0.7)
        position = np.moveaxis(np.indices(grid, np.float32), 0, 2)
        features = [_blur(colour, cells, 0.5), _blur(roughness[..., None], cells, 1.5), position]
        textures = [grain, _curvatures(lightness[..., 0], cells)]
        bins = [
            _bins(colour[..., 0], 0, 100, 12),
            _bins(colour[..., 1], -35, 45, 14) / 2,
            _bins(colour[..., 2], -40, 60, 16) / 2,
            *(_directions(texture) / 3 for texture in textures),
            _bins(roughness, 0, 3, 6) / 3,
        ]
        if extractor:
            axes, shares = _extracted(extractor, fine, fine_valid)
            features, bins = [*features, to_cells(axes)], [*bins[:3], to_cells(shares)]
        return cls(cells, colours, lightness, np.dstack(features), np.dstack(bins))

    def contrasts(self, cells: Array) -> Array:
        """(n, 7) gradients at flat cell indices: of lightness, then of each kind at each scale."""
        result = [np.sqrt(_squared_gradient(self.lightness, cells))]
        for scale in SCALES:
            # The Euclidean distance between square roots of histograms is the Hellinger distance.
            roots = _blur(self.bins, self.valid, scale)
            np.sqrt(np.add(roots, 0.01, out=roots), out=roots)
            squares = np.add.reduceat(_squared_gradient(roots, cells), KINDS, axis=1)
            result.append(10 * scale * np.sqrt(squares))
        return np.hstack(result)


def _blur(values: Array, valid: Array, sigma: float) -> Array:
    if valid.all():
        return blur(values, sigma)
    return np.asarray(np.nan_to_num(blur(np.where(valid[..., None], values, np.nan), sigma)))


def _extracted(extractor: Extractor, rgb: Array, valid: Array) -> tuple[Array, Array]:
    """At each pixel: the extractor's leading axes, and its share in each cluster of features."""
    grid = extractor.extract(np.where(valid[..., None], rgb, np.nan))
    rows = valid_cells([grid])
    reduction = Reduction.of(rows, extractor.axes([grid])[:, :16])
    rows = reduction.apply(rows)
    spread = np.sqrt(rows.var(axis=0).sum()) + 1e-6
    centres = group_means(rows, k_means(rows, 16, 0))[1]
    grid = np.nan_to_num(reduction.apply(grid))
    distances = np.square((grid[..., None, :] - centres) / spread).sum(axis=-1)
    shares = np.exp(2 * (distances.min(axis=-1, keepdims=True) - distances))
    shares /= shares.sum(axis=-1, keepdims=True)
    axes = grid[..., :3] / spread
    return interpolate(axes, extractor.stride, valid.shape), interpolate(
        shares, extractor.stride, valid.shape
    )


def _grid(shape: tuple[int, ...], zoom: float) -> tuple[int, int]:
    return math.ceil(shape[0] * zoom), math.ceil(shape[1] * zoom)


def _curvatures(grey: Array, valid: Array) -> Array:
    """Absolute second differences in four directions; 0 where one would touch an invalid pixel."""
    padded, grey = np.pad(np.where(valid, grey, np.nan), 1, mode="edge"), 2 * grey
    low, mid, high = slice(-2), slice(1, -1), slice(2, None)
    ends = (
        (low, mid, high, mid),
        (mid, low, mid, high),
        (low, low, high, high),
        (low, high, high, low),
    )
    return np.dstack([np.fmax(abs(padded[a, b] + padded[c, d] - grey), 0) for a, b, c, d in ends])


def _directions(curvatures: Array) -> Array:
    """The share of each direction, and of a fifth bin that stands for flatness."""
    shares = np.dstack([curvatures, np.full(curvatures.shape[:2], 8, np.float32)])
    result: Array = shares / np.einsum("ijk->ij", shares)[..., None]
    return result


def _bins(values: Array, low: float, high: float, count: int) -> Array:
    """Each value, shared between the two nearest of `count` evenly spaced bins."""
    place = np.clip((values.ravel() - low) * ((count - 1) / (high - low)), 0, count - 1.001)
    first, result = place.astype(np.intp), np.zeros(values.size * count, np.float32)
    at = first + np.arange(values.size) * count
    result[at], result[at + 1] = first + 1 - place, place - first
    return result.reshape(*values.shape, count)


def _squared_gradient(values: Array, cells: Array) -> Array:
    h, w, _ = values.shape
    y, x = np.divmod(cells, w)
    down = values[np.minimum(y + 1, h - 1), x] - values[np.maximum(y - 1, 0), x]
    across = values[y, np.minimum(x + 1, w - 1)] - values[y, np.maximum(x - 1, 0)]
    result: Array = down * down + across * across
    return result
