"""Connected regions of a label map, and the removal of small ones."""

import math

import numpy as np

from ebem_dist.accelerate import inner, kernel
from ebem_dist.arrays import Array


def speck_reach(least: int) -> int:
    """How far `drop_small` looks: once to see that a region is small, and once to fill it."""
    return 2 * max(least - 1, 0)


def drop_small(labels: Array, least: int) -> Array:
    """Let the larger regions grow over those of under `least` pixels. 0 neither grows nor yields.

    Pixels are connected through their faces. Growth ends after `least - 1` pixels, which covers
    every small region that touches a large one.
    """
    if least <= 1 or not labels.size:
        return labels
    flat, jumps = _framed(labels)
    roots = _roots(flat, jumps)
    waiting = (np.bincount(roots) < least)[roots] & (flat > 0)
    result = np.where(waiting, 0, flat)
    _grow(result, waiting, np.flatnonzero(waiting), np.r_[-jumps, jumps], least - 1)
    return _unframed(np.where(result > 0, result, flat), labels).astype(labels.dtype)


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
