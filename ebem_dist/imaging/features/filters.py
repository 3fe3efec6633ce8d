"""Banks of Gaussian derivative filters: `filters` at every pixel, and `texture` pooled in cells."""

import itertools
from collections.abc import Iterator, Sequence
from typing import ClassVar

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.imaging.features.extractor import Extractor
from ebem_dist.imaging.features.reduction import (
    moments,
    principal_axes,
    signal_axes,
    valid_cells,
)
from ebem_dist.imaging.grids import blur, pool, radius

_SEPARATE_CHANNELS = 3
"""With more channels than this, derivatives are taken of their mean."""


class Filters(Extractor, frozen=True):
    """For thin structures and exact borders: brightness, edges, ridges and blobs at several scales."""

    scales: tuple[float, ...] = (0.7, 1.4, 2.8, 5.6, 11.0)
    """σ in pixels. Volumes use the first three."""
    energy_scales: int = 3
    """Of the first so many, the responses are also averaged over three times that σ."""

    def _scales(self, ndim: int) -> tuple[tuple[float, ...], int]:
        return (self.scales, self.energy_scales) if ndim == 2 else (self.scales[:3], 1)

    def halo(self, ndim: int) -> int:
        scales, energies = self._scales(ndim)
        widest = scales[energies - 1]
        return 1 + max(radius(scales[-1]), radius(widest) + radius(3 * widest))

    def extract(self, values: Array) -> Array:
        (scales, energies), planes = self._scales(values.ndim - 1), [values]
        if values.shape[-1] > _SEPARATE_CHANNELS:
            planes.append(blur(values, scales[1]))
            values = grey(values)
        for index, sigma in enumerate(scales):
            smooth = blur(values, sigma)
            gradient, laplacian, anisotropy = _invariants(smooth)
            planes += [smooth, gradient, laplacian, anisotropy]
            if index < energies:
                planes += [blur(one, 3 * sigma) for one in (gradient, abs(laplacian), anisotropy)]
        return _stack(planes)


class Texture(Extractor, frozen=True):
    """For areas that differ in pattern: the local energy of oriented filters, and the local mean."""

    stride: int = 4
    scales: tuple[float, ...] = (0.6, 1.2, 2.4, 4.8)
    """σ in pixels. Volumes use the first three."""
    pooling: float = 1.0
    """The σ, in cells, over which energies are averaged."""
    floor: float = 2e-4
    """Added to energies before their logarithm is taken."""

    MARGIN: ClassVar[int] = 2

    def _scales(self, ndim: int) -> tuple[float, ...]:
        return self.scales if ndim == 2 else self.scales[:3]

    def halo(self, ndim: int) -> int:
        return radius(self._scales(ndim)[-1]) + 1 + self.stride * (radius(self.pooling) + 1)

    def block(self, ndim: int) -> int:
        return 1024 if ndim == 2 else 128

    def smoothing(self, ndim: int) -> tuple[float, ...]:
        return (6.0, 3.0, 1.5) if ndim == 2 else (2.0, 1.0)

    def extract(self, values: Array) -> Array:
        mean, energies = grey(values), []
        for sigma in self._scales(values.ndim - 1):
            energies += [pool(one, self.stride) * sigma for one in _rectified(blur(mean, sigma))]
        logarithms = np.log(blur(np.concatenate(energies, axis=-1), self.pooling) + self.floor)
        return np.concatenate([blur(pool(values, self.stride), self.pooling), logarithms], axis=-1)

    def axes(self, grids: Sequence[Array]) -> Array:
        """Those that change between textures and not within one, whose pattern blurs away."""
        wide = [np.where(np.isnan(grid), grid, blur(grid, 3.0)) for grid in grids]
        axes = signal_axes(wide, 4, 20, self.SHRINKAGE)
        if axes.shape[1]:
            return axes
        rows = valid_cells(grids)
        spread = np.sqrt(moments(rows)[1].diagonal()) + self.floor
        return np.asarray(principal_axes(rows / spread, 8) / spread[:, None])


def grey(values: Array) -> Array:
    """The mean of the channels that are there."""
    if values.shape[-1] == 1:
        return values
    channels = np.moveaxis(values[..., None], -2, 0)
    with np.errstate(invalid="ignore"):
        present = sum((~np.isnan(one)).astype(np.float32) for one in channels)
        return np.asarray(sum(np.nan_to_num(one) for one in channels) / present)


def _stack(planes: list[Array]) -> Array:
    """Joined along the channels, but stored plane by plane, which is much faster to fill."""
    shape = (sum(one.shape[-1] for one in planes), *planes[0].shape[:-1])
    joined = np.empty(shape, np.result_type(*planes))  # NumPy would copy the inputs' own order.
    np.concatenate([np.moveaxis(one, -1, 0) for one in planes], out=joined)
    return np.moveaxis(joined, 0, -1)


class _Neighbours:
    """Each pixel's neighbours at offsets of up to one pixel. The edge is repeated."""

    def __init__(self, values: Array) -> None:
        self._shape = values.shape[:-1]
        self._padded = np.pad(values, [(1, 1)] * len(self._shape) + [(0, 0)], mode="edge")
        self.axes = list(np.eye(len(self._shape), dtype=int))

    def __getitem__(self, offset: Array) -> Array:
        sides = zip(offset, self._shape, strict=True)
        return self._padded[tuple(slice(1 + step, 1 + step + size) for step, size in sides)]


def _invariants(smooth: Array) -> tuple[Array, Array, Array]:
    """What rotation leaves alone: the gradient's length, the Hessian's trace, and the rest of it."""
    at, twice = _Neighbours(smooth), 2 * smooth
    slopes = sum(np.square(at[axis] - at[-axis]) for axis in at.axes)
    curvatures = [at[axis] + at[-axis] - twice for axis in at.axes]
    uneven = sum(np.square(a - b) for a, b in itertools.combinations(curvatures, 2))
    for a, b in itertools.combinations(at.axes, 2):
        uneven += np.square(at[a + b] + at[-a - b] - at[a - b] - at[b - a]) * (len(at.axes) / 8)
    return np.sqrt(slopes), np.asarray(sum(curvatures)), np.sqrt(uneven)


def _rectified(smooth: Array) -> Iterator[Array]:
    """Absolute first and second differences along axes and diagonals, then bright and dark spots."""
    at, twice, laplacian = _Neighbours(smooth), 2 * smooth, np.zeros_like(smooth)
    pairs = itertools.combinations(at.axes, 2)
    for offset in [*at.axes, *(a + sign * b for a, b in pairs for sign in (1, -1))]:
        curvature = at[offset] + at[-offset] - twice
        laplacian += curvature
        yield abs(at[offset] - at[-offset])
        yield abs(curvature)
    # Squared, since the two signs of the Laplacian itself always balance.
    for sign in (1, -1):
        yield np.square(np.maximum(sign * laplacian, 0)) * 16
