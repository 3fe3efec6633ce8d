"""Blurring, and moving between pixels and a coarser grid of cells, in any number of dimensions.

Arrays are (*spatial, channels) float32, with NaN for what is missing. A result depends only on the
values near it, down to the last bit, so overlapping windows agree with the whole image.
"""

import math
from functools import lru_cache

import numpy as np

from ebem_dist.accelerate import inner, kernel
from ebem_dist.arrays import Array

_RUN = 2048
"""Values that are convolved at a time, so that they stay in the first-level cache."""
_SMALL = 1 << 20
"""For arrays of up to so many values, the weights of a blur are kept for the next one."""


def radius(sigma: float) -> int:
    """How far `blur` looks."""
    return math.ceil(2.5 * sigma)


def blur(values: Array, sigma: float) -> Array:
    """The Gaussian mean of the values around each pixel, or NaN if there is none in reach."""
    if values.size <= _SMALL and not np.isnan(values).any():
        sums, weights = _convolve(values, sigma), _full_weights(values.shape[:-1], sigma)
    else:
        sums, weights = (_convolve(one, sigma) for one in _weighted(values))
    with np.errstate(invalid="ignore"):
        return np.divide(sums, weights, out=sums)


@lru_cache(16)
def _full_weights(shape: tuple[int, ...], sigma: float) -> Array:
    return _convolve(np.ones((*shape, 1), np.float32), sigma)


def pool(values: Array, stride: int) -> Array:
    """The mean of the values in each cell of `stride` pixels along each axis."""
    if stride == 1:
        return values
    sums, counts = (cell_sums(one, stride) for one in _weighted(values))
    with np.errstate(invalid="ignore"):
        return np.divide(sums, counts, out=sums)


def cell_sums(values: Array, stride: int) -> Array:
    for axis in range(values.ndim - 1):
        values = values.swapaxes(0, axis)
        sums = values[::stride].copy(order="K")
        for offset in range(1, stride):
            part = values[offset::stride]
            sums[: len(part)] += part
        values = sums.swapaxes(0, axis)
    return values


def interpolate(cells: Array, stride: int, shape: tuple[int, ...]) -> Array:
    """Values for pixels, linearly between the centres of their cells."""
    for axis, size in reversed(list(enumerate(shape))):
        place = ((np.arange(size) + 0.5) / stride - 0.5).clip(0, cells.shape[axis] - 1)
        share = np.float32(place % 1).reshape(-1, *[1] * (len(shape) - axis))
        before, after = (cells.take(side(place).astype(int), axis) for side in (np.floor, np.ceil))
        cells = before + share * (after - before)
    return cells


def repeat(cells: Array, stride: int, shape: tuple[int, ...]) -> Array:
    """Each cell's value for all of its pixels."""
    for axis, size in enumerate(shape):
        cells = cells.take(np.arange(size) // stride, axis) if stride > 1 else cells
    return cells


def group_sums(groups: Array, rows: Array, count: int) -> Array:
    """The sum of the (n, d) rows in each of `count` groups."""
    from scipy.sparse import csc_array

    members = csc_array((np.ones(len(rows)), groups, np.arange(len(rows) + 1)), (count, len(rows)))
    return np.asarray(members @ rows)


def _weighted(values: Array) -> tuple[Array, Array]:
    """The values with 0 for NaN, and weights of 1 or 0, in one channel if none is missing."""
    missing = np.isnan(values)
    if missing.any():
        return np.where(missing, np.float32(0), values), (~missing).astype(np.float32)
    return values, np.ones((*values.shape[:-1], 1), np.float32)


def _convolve(values: Array, sigma: float) -> Array:
    """With zeros beyond the edges. This takes half the time of `scipy.ndimage` or less."""
    taps = np.exp(-0.5 * (np.arange(-radius(sigma), radius(sigma) + 1) / sigma) ** 2).astype("f4")
    shape, values = values.shape, np.ascontiguousarray(values, np.float32)
    for axis in range(len(shape) - 1):
        lines = values.reshape(math.prod(shape[:axis]), -1)
        values = _convolve_lines(lines, taps, math.prod(shape[axis + 1 :]))
    return values.reshape(shape)


@kernel
def _convolve_lines(lines: Array, taps: Array, jump: int) -> Array:
    """Along each row, in which neighbours lie `jump` elements apart."""
    result, size = np.zeros(lines.shape, np.float32), lines.shape[1]
    for row in range(len(lines)):
        for start in range(0, size, _RUN):
            for t in range(len(taps)):
                shift = (t - len(taps) // 2) * jump
                low, high = max(start, -shift), min(start + _RUN, size, size - shift)
                if low < high:
                    _add_scaled(result[row, low:high], lines[row, low + shift :], taps[t])
    return result


@inner
def _add_scaled(target: Array, source: Array, factor: float) -> None:
    for i in range(len(target)):
        target[i] += factor * source[i]
