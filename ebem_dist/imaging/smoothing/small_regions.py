"""Connected regions of a label map, and the removal of small ones."""

import numpy as np

from ebem_dist.accelerate import inner, kernel
from ebem_dist.arrays import Array

_WIDEST = {2: 256, 3: 16}
"""By the number of axes: a longer region is never small, which bounds the overlap of windows."""


def reach(least: int, ndim: int = 2) -> int:
    """How far `drop_small` looks: once to see that a region is small, and once to fill it."""
    return sum(_limits(least, ndim))


def _limits(least: int, ndim: int) -> tuple[int, int]:
    """The longest side of a small region, and the most layers that grow over it."""
    most, widest = max(least - 1, 0), _WIDEST[max(ndim, 2)]
    return min(most, widest), min(most, widest // 2)


def drop_small(labels: Array, least: int) -> Array:
    """Let the larger regions grow over those of under `least` pixels. 0 neither grows nor yields.

    Pixels are connected through their faces. A region that is longer than `_WIDEST` counts as large.
    """
    if least <= 1 or not labels.size:
        return labels
    side, steps = _limits(least, labels.ndim)
    # A frame of zeros lets the kernel reach any neighbour by a fixed jump in the flat array.
    framed = np.ascontiguousarray(np.pad(labels, 1), np.int32)
    jumps = np.array(framed.strides) // framed.itemsize
    regions = connected(framed)
    small = np.bincount(regions.ravel()) < least
    small[0] = False
    if least - 1 > side:
        from scipy.ndimage import find_objects

        for region, box in enumerate(find_objects(regions * small[regions]), 1):
            small[region] = box and all(along.stop - along.start <= side for along in box)
    waiting = small[regions].ravel()
    grown = np.where(waiting, 0, framed.ravel())
    _grow(grown, waiting, np.flatnonzero(waiting), np.r_[-jumps, jumps], steps)
    np.copyto(framed.ravel(), grown, where=grown > 0)
    return framed[(slice(1, -1),) * labels.ndim].astype(labels.dtype)


def connected(labels: Array) -> Array:
    """Each connected region under a number of its own, from 1, with 0 left as it is."""
    from skimage.measure import label

    return np.asarray(label(labels, connectivity=1))


@inner
def _commonest(flat: Array, at: int, jumps: Array) -> int:
    """The commonest label other than 0 around a pixel; the first of equals; 0 if there is none."""
    best, most = 0, 0
    for jump in jumps:
        label, count = flat[at + jump], 0
        for other in jumps:
            count += flat[at + other] == label
        if label and count > most:
            best, most = label, count
    return best


@kernel
def _grow(flat: Array, waiting: Array, queue: Array, jumps: Array, steps: int) -> None:
    """Fill the waiting pixels, which `queue` lists, one layer at a step."""
    start, end, chosen = 0, 0, np.empty(len(queue), flat.dtype)
    for at in queue:
        if _commonest(flat, at, jumps):
            queue[end], waiting[at] = at, False
            end += 1
    for _ in range(steps):
        stop = end
        for i in range(start, stop):
            chosen[i] = _commonest(flat, queue[i], jumps)
        for i in range(start, stop):
            flat[queue[i]] = chosen[i]
            for jump in jumps:
                if waiting[queue[i] + jump]:
                    queue[end], waiting[queue[i] + jump] = queue[i] + jump, False
                    end += 1
        start = stop
