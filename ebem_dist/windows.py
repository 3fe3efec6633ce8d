"""Windows: the rectangular parts of an image that are read, labelled and written at once."""

import itertools
import math
from collections.abc import Sequence

from ebem_dist.arrays import Window


def whole(shape: Sequence[int]) -> Window:
    return tuple(slice(0, size) for size in shape)


def cut(shape: Sequence[int], steps: Sequence[int]) -> list[Window]:
    """Windows of shape `steps` that cover `shape`, in C order. Those at the far edges are smaller."""
    sides = zip(shape, steps, strict=True)
    cuts = ([slice(at, min(at + step, n)) for at in range(0, n, step)] for n, step in sides)
    return list(itertools.product(*cuts))


def with_halo(window: Window, halos: Sequence[int], shape: Sequence[int]) -> Window:
    """The window widened along each axis, as far as the image reaches."""
    sides = zip(window, halos, shape, strict=True)
    return tuple(slice(max(s.start - halo, 0), min(s.stop + halo, n)) for s, halo, n in sides)


def within(inner: Window, outer: Window) -> Window:
    """Where `inner` lies in an array that holds `outer`."""
    sides = zip(inner, outer, strict=True)
    return tuple(slice(a.start - b.start, a.stop - b.start) for a, b in sides)


def placed(part: Window, window: Window) -> Window:
    """Where `part` of an array that holds `window` lies in the image: the inverse of `within`."""
    sides = zip(part, window, strict=True)
    return tuple(slice(a.start + b.start, a.stop + b.start) for a, b in sides)


def size(window: Window) -> int:
    return math.prod(side.stop - side.start for side in window)
