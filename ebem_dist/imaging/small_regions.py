"""Connected regions of a label map, and the removal of small ones."""

import math

import numpy as np

from ebem_dist.accelerate import inner, kernel
from ebem_dist.arrays import Array

_WIDEST = {2: 256, 3: 16}
"""By the number of axes: a longer region is never small, which bounds the overlap of windows."""


def speck_reach(least: int, ndim: int = 2) -> int:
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
    (flat, jumps), (side, steps) = _framed(labels), _limits(least, labels.ndim)
    roots = _roots(flat, jumps)
    sizes = np.bincount(roots)
    small = sizes < least
    if least - 1 > side:
        pixels = np.flatnonzero((small & (sizes > side))[roots])
        small[_longer(pixels, roots[pixels], labels.shape, side)] = False
    waiting = small[roots] & (flat > 0)
    del roots, sizes, small
    result = np.where(waiting, 0, flat)
    _grow(result, waiting, np.flatnonzero(waiting), np.r_[-jumps, jumps], steps)
    return _unframed(np.where(result > 0, result, flat), labels).astype(labels.dtype)


def _longer(pixels: Array, roots: Array, shape: tuple[int, ...], side: int) -> Array:
    """Those of these framed pixels' roots whose regions are longer than `side` along an axis."""
    order = roots.argsort()
    names, starts = np.unique(roots[order], return_index=True)
    places = np.array(np.unravel_index(pixels[order], [size + 2 for size in shape]))
    spans = np.maximum.reduceat(places, starts, 1) - np.minimum.reduceat(places, starts, 1)
    result: Array = names[(spans >= side).any(axis=0)]
    return result


def connected(labels: Array) -> Array:
    """Each connected region under a number of its own, from 1, with 0 left as it is."""
    flat, jumps = _framed(labels)
    roots = _roots(flat, jumps)
    numbers = np.cumsum((roots == np.arange(len(roots))) & (flat > 0), dtype=np.int32)
    return _unframed(numbers[roots], labels)


def _framed(labels: Array) -> tuple[Array, Array]:
    """The labels, flat, in a frame of zeros, and the offset to the next pixel along each axis."""
    framed = np.zeros([size + 2 for size in labels.shape], np.int32)
    framed[(slice(1, -1),) * labels.ndim] = labels
    jumps = [math.prod(framed.shape[axis + 1 :]) for axis in range(labels.ndim)]
    return framed.ravel(), np.array(jumps)


def _unframed(flat: Array, like: Array) -> Array:
    return flat.reshape([size + 2 for size in like.shape])[(slice(1, -1),) * like.ndim]


@inner
def _find(parents: Array, at: int) -> int:
    while parents[at] != at:
        parents[at] = parents[parents[at]]
        at = parents[at]
    return at


@kernel
def _roots(flat: Array, jumps: Array) -> Array:
    """The first pixel of each pixel's region, or 0 where the label is 0."""
    parents = np.empty(len(flat), np.intp)
    for at in range(len(flat)):
        root = at if flat[at] else 0
        parents[at] = root
        for jump in jumps:
            if flat[at] and flat[at - jump] == flat[at]:
                other = _find(parents, at - jump)
                parents[max(root, other)] = min(root, other)
                root = min(root, other)
    for at in range(len(flat)):
        parents[at] = parents[parents[at]]
    return parents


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
