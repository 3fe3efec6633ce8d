"""Between a photograph's pixels and the coarser grid on which its regions are found."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from ebem_dist.accelerate import kernel
from ebem_dist.arrays import Array, Window
from ebem_dist.imaging.grids import group_sums

_ALIKE = 0.05
"""The difference of colour, with white at 1, at which a cell's vote for a pixel is halved."""

Part = tuple[Window, Array, Array]
"""A window of a photograph, its (h, w, channels) float32 values, and which of them are valid."""


def shrink(
    parts: Iterable[Part], shape: Sequence[int], grids: Sequence[tuple[int, int]]
) -> list[tuple[Array, Array]]:
    """For each grid, the mean of each cell's valid values and whether it has any."""
    totals: list[Array | float] = [0.0] * len(grids)
    for window, values, valid in parts:
        rows = np.dstack([values, np.ones_like(valid)]).reshape(valid.size, -1)
        for index, grid in enumerate(grids):
            y, x = (at * m // n for at, m, n in zip(np.ogrid[window], grid, shape, strict=True))
            cells = np.where(valid, y * grid[1] + x, math.prod(grid)).ravel()
            totals[index] += group_sums(cells, rows, math.prod(grid) + 1)[:-1]
    sums = (np.reshape(total, (*grid, -1)) for total, grid in zip(totals, grids, strict=True))
    return [((s[..., :-1] / np.maximum(s[..., -1:], 1)).astype("f4"), s[..., -1] > 0) for s in sums]


class Enlarger:
    """Labels each pixel by a vote of the cells around it, weighed by nearness and likeness."""

    def __init__(self, labels: Array, colours: Array, shape: Sequence[int]) -> None:
        self._labels, self._shape = np.pad(labels, 1), np.array(shape)
        self._colours = np.pad(colours, ((1, 1), (1, 1), (0, 0)))
        around = np.lib.stride_tricks.sliding_window_view(self._labels, (3, 3))
        self._disputed = ((around != labels[..., None, None]) & (around > 0)).any(axis=(2, 3))
        self._disputed &= labels.shape != tuple(shape)

    def __call__(self, window: Window, rgb: Array, valid: Array) -> Array:
        result, corner = np.zeros(valid.shape, np.uint16), np.array([side.start for side in window])
        _vote(self._labels, self._colours, self._disputed, self._shape, corner, rgb, valid, result)
        return result


@kernel
def _vote(
    labels: Array,
    colours: Array,
    disputed: Array,
    shape: Array,
    corner: Array,
    rgb: Array,
    valid: Array,
    result: Array,
) -> None:
    (h, w), (rows, columns) = shape, disputed.shape
    votes, (top, left) = np.zeros(1 << 16), corner
    cells = (left + np.arange(result.shape[1])) * columns // w
    for y in range(len(result)):
        row = (top + y) * rows // h
        for x in range(result.shape[1]):
            if not valid[y, x]:
                continue
            column = cells[x]
            best = labels[row + 1, column + 1]
            if disputed[row, column]:
                v, u = (top + y + 0.5) * rows / h + 0.5, (left + x + 0.5) * columns / w + 0.5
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
