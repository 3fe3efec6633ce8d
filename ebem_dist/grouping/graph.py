"""The nearest-neighbour graph of a sample, and the small connected cells that it falls into."""

from typing import NamedTuple

import numpy as np

from ebem_dist.accelerate import kernel
from ebem_dist.arrays import Array

NEIGHBOURS = 24
LINKS = 10
"""The summed weight of an average point's links, and so about how many neighbours matter."""
_VOID = 4.0
"""A link spans empty space if it is so many times longer than the spacing at both its ends."""


class Graph(NamedTuple):
    points: Array
    """(n, d), in coordinates in which Euclidean distance makes sense."""
    neighbours: Array
    """(n, k), nearest first."""
    weights: Array
    """(n, k). A link is strong only if each of its ends is among the other's nearest."""
    flux: Array
    """(n, k): the weights times the density along each link, which is zero across a void.

    Summed over the links that cross a surface, it grows with the surface's area and density.
    """
    densities: Array
    """(n,): one over the mean distance to the nearest neighbours."""

    @classmethod
    def of(cls, points: Array) -> "Graph":
        """Of two or more points."""
        from scipy.spatial import KDTree

        k = min(NEIGHBOURS, len(points) - 1)
        # Approximate neighbours serve as well, and are several times cheaper in many dimensions.
        distances, neighbours = KDTree(points).query(points, np.arange(2, k + 2), eps=1)
        weights = _mutual_weights(neighbours)
        weights *= LINKS * len(points) / weights.sum()
        spacings = np.maximum(distances[:, :LINKS].mean(axis=1), 1e-6)
        flux = weights / np.sqrt(spacings[:, None] * spacings[neighbours])
        # At the near end the second neighbour gives the spacing, so that three points can be apart.
        near = distances[:, min(1, k - 1), None]
        flux[distances > _VOID * np.maximum(near, spacings[neighbours])] = 0
        return cls(points, neighbours, weights, flux, 1 / spacings)

    def cells(self, components: Array, sizes: Array) -> Array:
        """Each point's cell, from 0. A cell is connected, and lies within one component.

        It has at least that component's number in `sizes` of points, unless it is cut off.
        """
        usable = (components[self.neighbours] == components[:, None]) & (self.flux > 0)
        weights = np.where(usable, self.weights, 0)
        leaders = _grow_cells(self.neighbours, weights, sizes[components], sizes.max())
        return np.unique(leaders, return_inverse=True)[1]


def _mutual_weights(neighbours: Array) -> Array:
    """Falling exponentially with the sum of the two ends' ranks among each other's neighbours."""
    k = neighbours.shape[1]
    ranks = np.r_[np.arange(k), 1.5 * NEIGHBOURS]  # The last is for a link that is not returned.
    factors = np.exp(-0.75 * ranks / LINKS)
    weights: Array = factors[:k] * factors[_ranks_back(neighbours)]
    return weights


@kernel
def _ranks_back(neighbours: Array) -> Array:
    """(n, k): the rank of each point among its neighbour's neighbours, or k."""
    n, k = neighbours.shape
    ranks = np.empty((n, k), np.intp)
    for point in range(n):
        for rank in range(k):
            other, back = neighbours[point, rank], 0
            while back < k and neighbours[other, back] != point:
                back += 1
            ranks[point, rank] = back
    return ranks


@kernel
def _grow_cells(neighbours: Array, weights: Array, wanted: Array, most: int) -> Array:
    """Smallest first, each cell joins the one to which its normalised cut is largest."""
    n, k = neighbours.shape
    leaders, sizes = np.arange(n), np.ones(n, np.intp)
    following = np.arange(n)  # The points of each cell form a ring.
    links, touched = np.zeros(n), np.empty(n, np.intp)
    for size in range(1, most):
        for cell in range(n):
            if sizes[cell] != size or size >= wanted[cell]:
                continue
            count, point = 0, cell
            for _ in range(size):
                for rank in range(k):
                    other = leaders[neighbours[point, rank]]
                    if other != cell and weights[point, rank] > 0:
                        if links[other] == 0:
                            touched[count] = other
                            count += 1
                        links[other] += weights[point, rank]
                point = following[point]
            best, strongest = -1, 0.0
            for index in range(count):
                other = touched[index]
                strength = links[other] * (1 / size + 1 / sizes[other])
                links[other] = 0
                if strength > strongest:
                    best, strongest = other, strength
            if best >= 0:
                for _ in range(size):
                    leaders[point] = best
                    point = following[point]
                following[cell], following[best] = following[best], following[cell]
                sizes[best], sizes[cell] = sizes[best] + size, 0
    return leaders
