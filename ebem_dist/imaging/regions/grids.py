"""Between a photograph's pixels and the coarser grid on which its regions are found."""

import math

import numpy as np
from scipy.sparse import csc_array

from ebem_dist.accelerate import inner, kernel
from ebem_dist.arrays import Array

_ALIKE = 0.05
"""The difference of colour, with white at 1, at which a cell's vote for a pixel is halved."""


def shrink(values: Array, valid: Array, shape: tuple[int, int]) -> tuple[Array, Array]:
    """The mean of each cell's valid (h, w, c) values, and whether it has any."""
    rows, columns = (np.arange(n) * m // n for n, m in zip(valid.shape, shape, strict=True))
    cells = np.where(valid, rows[:, None] * shape[1] + columns, math.prod(shape)).ravel()
    sums = group_sums(cells, values.reshape(valid.size, -1), math.prod(shape) + 1)[:-1]
    counts = np.bincount(cells, minlength=len(sums) + 1)[:-1].reshape(*shape, 1)
    return (sums.reshape(*shape, -1) / np.maximum(counts, 1)).astype("f4"), counts[..., 0] > 0


def group_sums(groups: Array, rows: Array, count: int) -> Array:
    """The sum of the (n, d) rows in each of `count` groups."""
    members = csc_array((np.ones(len(rows)), groups, np.arange(len(rows) + 1)), (count, len(rows)))
    return np.asarray(members @ rows)


def blur(values: Array, valid: Array, sigma: float) -> Array:
    """The Gaussian mean of the valid (h, w, c) values around each pixel."""
    radius = math.ceil(2.5 * sigma)
    taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2).astype(np.float32)
    weights = valid[..., None].astype(np.float32)
    result = _convolve(np.ascontiguousarray(values if valid.all() else values * weights), taps)
    result *= 1 / np.maximum(_convolve(weights, taps), 1e-6)
    return result


@kernel
def _convolve(values: Array, taps: Array) -> Array:
    """Along both axes, with zeros beyond the edges. Twice as fast as SciPy on many channels."""
    h, w, c = values.shape
    radius, rows = len(taps) // 2, values.reshape(h, w * c)
    result, line = np.zeros((h, w * c), np.float32), np.zeros((w + 2 * radius) * c, np.float32)
    for y in range(h):
        line[:] = 0
        for other in range(max(y - radius, 0), min(y + radius + 1, h)):
            _add_scaled(line[radius * c :], rows[other], taps[other - y + radius], w * c)
        for i in range(len(taps)):
            _add_scaled(result[y], line[i * c :], taps[i], w * c)
    return result.reshape(h, w, c)


@inner
def _add_scaled(target: Array, source: Array, factor: float, count: int) -> None:
    for i in range(count):
        target[i] += factor * source[i]


def enlarge(labels: Array, colours: Array, rgb: Array, valid: Array) -> Array:
    """Label each pixel by a vote of the cells around it, weighed by nearness and likeness."""
    if labels.shape == valid.shape:
        return labels
    result, framed = np.zeros(valid.shape, np.uint16), np.pad(labels, 1)
    around = np.lib.stride_tricks.sliding_window_view(framed, (3, 3)).reshape(*labels.shape, 9)
    disputed = ((around != labels[..., None]) & (around > 0)).any(axis=2)
    _vote(framed, np.pad(colours, ((1, 1), (1, 1), (0, 0))), disputed, rgb, valid, result)
    return result


@kernel
def _vote(
    labels: Array, colours: Array, disputed: Array, rgb: Array, valid: Array, result: Array
) -> None:
    (h, w), (rows, columns) = result.shape, disputed.shape
    votes, cells = np.zeros(1 << 16), np.arange(w) * columns // w
    for y in range(h):
        row = y * rows // h
        for x in range(w):
            if not valid[y, x]:
                continue
            column = cells[x]
            best = labels[row + 1, column + 1]
            if disputed[row, column]:
                v, u = (y + 0.5) * rows / h + 0.5, (x + 0.5) * columns / w + 0.5
                for i in range(row, row + 3):
                    for j in range(column, column + 3):
                        unlike = _ALIKE**2
                        for c in range(3):
                            unlike += (rgb[y, x, c] - colours[i, j, c]) ** 2
                        near = max(1.5 - abs(v - i), 0.0) * max(1.5 - abs(u - j), 0.0)
                        votes[labels[i, j]] += near / unlike
                        if labels[i, j] and votes[labels[i, j]] > votes[best]:
                            best = labels[i, j]
                for i in range(9):
                    votes[labels[row + i // 3, column + i % 3]] = 0
            result[y, x] = best
