"""Telling a window's whole objects from the pieces on its seams, and joining those."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import scipy

from ebem_dist.arrays import Array, Window
from ebem_dist.imaging.objects.moments import Moments
from ebem_dist.imaging.objects.pieces import Pieces


@dataclass(frozen=True, eq=False)
class Seams:
    """Where a window's pieces go on into its neighbours."""

    window: Window
    pieces: Array
    """The pieces that lie on a seam, in order."""
    before: Mapping[int, Array]
    """By axis: `Pieces.on_plane` for the window's first plane, as indices into `pieces`."""
    after: Mapping[int, Array]
    """The same for the overlap, which is the next window's first plane."""

    @classmethod
    def of(cls, pieces: Pieces, window: Window) -> "Seams":
        before, after = {}, {}
        for axis, side in enumerate(window):
            if side.start:
                before[axis] = pieces.on_plane(axis, 0)
            if (length := side.stop - side.start) < pieces.classes.shape[axis]:
                after[axis] = pieces.on_plane(axis, length)
        shared = np.unique(np.concatenate([np.empty(0, int), *before.values(), *after.values()]))

        def indices(planes: dict[int, Array]) -> dict[int, Array]:
            return {axis: shared.searchsorted(own).astype(np.int32) for axis, own in planes.items()}

        return cls(window, shared, indices(before), indices(after))


def join(seams: list[Seams], moments: list[Moments], least: int) -> tuple[Moments, list[Array]]:
    """The objects that cross seams, from each window's seams and the moments of its pieces there.

    Also gives, for each window, the object of each such piece: from 1, or 0 if it is too small.
    """
    offsets = np.cumsum([0, *map(len, moments)])
    by_corner = {tuple(s.start for s in one.window): index for index, one in enumerate(seams)}
    links = [np.empty((2, 0), np.int64)]
    for corner, index in by_corner.items():
        for axis, own in seams[index].after.items():
            stop = seams[index].window[axis].stop
            other = by_corner[(*corner[:axis], stop, *corner[axis + 1 :])]
            links.append(
                np.stack([own + offsets[index], seams[other].before[axis] + offsets[other]])
            )
    ends = np.concatenate(links, axis=1)
    graph = scipy.sparse.coo_array((np.ones(ends.shape[1], bool), tuple(ends)), (offsets[-1],) * 2)
    objects = scipy.sparse.csgraph.connected_components(graph, directed=False)[1]
    joined = Moments.concatenate(moments).merged(objects)
    kept = joined.pixels >= least
    return joined[kept], np.split(np.where(kept, kept.cumsum(), 0)[objects], offsets[1:-1])
