"""Pieces of a sample, and what the sample shows at the border between each two that touch."""

from typing import NamedTuple

import numpy as np

from ebem_dist.accelerate import kernel
from ebem_dist.arrays import Array
from ebem_dist.grouping.graph import Graph

_WINDOW = 0.13
"""The σ of the window in which points are counted, as a share of the way between two centres."""
_BINS = 40
_STATIONS = np.linspace(0, 1, 9)
"""Where on that way the window is placed."""


class Pieces(NamedTuple):
    """P disjoint sets of the graph's points."""

    members: Array
    """(n,): each point's piece."""
    sizes: Array
    centres: Array
    covariances: Array
    girths: Array
    """The flux between a piece's two halves, when it is cut across its longest axis."""
    densities: Array
    """The mean density on that cut."""

    @classmethod
    def of(cls, graph: Graph, members: Array) -> "Pieces":
        sizes, centres, covariances = moments(graph.points, members)
        longest = np.linalg.eigh(covariances)[1][:, :, -1]
        sides = np.einsum("ij,ij->i", graph.points - centres[members], longest[members]) > 0
        halves = 2 * members + sides
        crossing = halves[graph.neighbours] == (halves ^ 1)[:, None]
        links, flux = (
            np.bincount(members, np.einsum("ij,ij->i", crossing, values)) / 2
            for values in (graph.weights, graph.flux)
        )
        # One link of the piece's average density keeps a cut without links from giving 0 / 0.
        average = np.bincount(members, graph.densities) / sizes
        return cls(members, sizes, centres, covariances, flux, (flux + average) / (links + 1))


class Borders(NamedTuple):
    """B pairs of pieces that the graph links."""

    pairs: Array
    """(B, 2)."""
    links: Array
    """The summed weight of the links that cross."""
    flux: Array
    peaks: Array
    """(B, 2): the most points in a window on either side, on the way between the two centres."""
    valleys: Array
    """The fewest points in a window between the two peaks."""

    @classmethod
    def of(cls, graph: Graph, pieces: Pieces, within: Array | None = None) -> "Borders":
        """If `within` is given, only between pieces that have the same value in it."""
        count, members = len(pieces.sizes), pieces.members
        starts, ranks = np.nonzero(members[graph.neighbours] != members[:, None])
        ends = graph.neighbours[starts, ranks]
        first, second = members[starts], members[ends]
        touching = np.eye(count, dtype=bool)
        touching[first, second] = touching[second, first] = True
        if within is not None:
            kept = within[first] == within[second]
            starts, ranks, ends, first, second = (
                array[kept] for array in (starts, ranks, ends, first, second)
            )
        keys = np.minimum(first, second) * count + np.maximum(first, second)
        keys, borders = np.unique(keys, return_inverse=True)
        pairs = np.column_stack(np.divmod(keys, count))

        def summed(values: Array) -> Array:
            """Over each border's links, most of which are listed from both ends."""
            return np.bincount(borders, values).astype(np.float64) / 2

        weights = graph.weights[starts, ranks]
        links, middles = summed(weights), (graph.points[starts] + graph.points[ends]) / 2
        places = np.column_stack([summed(weights * axis) / links for axis in middles.T])
        counts = _counts_between(graph.points, pieces, pairs, places, touching)
        lowest = 2 + counts[:, 2:-2].argmin(axis=1)[:, None]
        stations = np.arange(len(_STATIONS))
        peaks = [(counts * side).max(axis=1) for side in (stations < lowest, stations > lowest)]
        flux = summed(graph.flux[starts, ranks])
        return cls(pairs, links, flux, np.column_stack(peaks), counts[:, 2:-2].min(axis=1))


def moments(points: Array, members: Array) -> tuple[Array, Array, Array]:
    """The size (P,), mean (P, d) and covariance (P, d, d) of each set. None may be empty."""
    sizes = np.bincount(members).astype(np.float64)
    means = np.column_stack([np.bincount(members, axis) / sizes for axis in points.T])
    scatters = _scatters(points - means[members], members, len(sizes))
    return sizes, means, scatters / sizes[:, None, None]


@kernel
def _scatters(apart: Array, members: Array, count: int) -> Array:
    n, d = apart.shape
    scatters = np.zeros((count, d, d))
    for i in range(n):
        for a in range(d):
            for b in range(d):
                scatters[members[i], a, b] += apart[i, a] * apart[i, b]
    return scatters


def _counts_between(
    points: Array, pieces: Pieces, pairs: Array, places: Array, touching: Array
) -> Array:
    """(B, stations): the points in a window that slides down a tube from centre to centre.

    The tube is as wide as the two pieces. Where they meet at an angle, as on a curve, it is
    widened towards the border's place, so that the bend is not taken for a valley.
    """
    d, centres = points.shape[1], pieces.centres[pairs]
    steps, aside = centres[:, 1] - centres[:, 0], places - centres.mean(axis=1)
    aside -= steps * ((aside * steps).sum(axis=1) / ((steps**2).sum(axis=1) + 1e-300))[:, None]
    shapes = pieces.covariances[pairs].mean(axis=1) + aside[:, :, None] * aside[:, None, :]
    # With few points for their dimension, any two pieces look apart along some thin direction.
    floors = np.einsum("bii->b", shapes) / pieces.sizes[pairs].sum(axis=1) + 1e-9
    precisions = np.linalg.inv(shapes + floors[:, None, None] * np.eye(d))
    normals = np.einsum("bij,bj->bi", precisions, steps)
    lengths = np.einsum("bi,bi->b", normals, steps) + 1e-300
    # What is left of the precision measures the distance from the tube's axis.
    across = precisions - normals[:, :, None] * normals[:, None, :] / lengths[:, None, None]
    histograms = _histograms(
        points[np.argsort(pieces.members, kind="stable")],
        np.r_[0, np.cumsum(pieces.sizes)].astype(np.intp),
        pairs,
        touching,
        centres.mean(axis=1),
        normals / lengths[:, None],
        across,
    )
    bins = (np.arange(_BINS) + 0.5) * 2 / _BINS - 0.5
    # With the factor √2, such a count has a variance equal to its mean, as a plain count has.
    windows = np.sqrt(2) * np.exp(-(((bins[:, None] - _STATIONS) / _WINDOW) ** 2) / 2)
    counts: Array = histograms @ windows
    return counts


@kernel
def _histograms(
    points: Array,
    starts: Array,
    pairs: Array,
    touching: Array,
    middles: Array,
    along: Array,
    across: Array,
) -> Array:
    """(B, bins) along each tube, to half the way beyond either centre.

    The points of piece p are `points[starts[p] : starts[p + 1]]`, and a tube may pass through
    any piece that touches one of its pair.
    """
    d = points.shape[1]
    radius = d - 1 + 2 * np.sqrt(2 * (d - 1)) + 1e-6  # Squared: two σ above the mean of a χ².
    histograms, apart = np.zeros((len(pairs), _BINS)), np.empty(d)
    for border in range(len(pairs)):
        for piece in range(len(touching)):
            if not (touching[pairs[border, 0], piece] or touching[pairs[border, 1], piece]):
                continue
            for i in range(starts[piece], starts[piece + 1]):
                place = square = 0.0
                for a in range(d):
                    apart[a] = points[i, a] - middles[border, a]
                    place += apart[a] * along[border, a]
                if not abs(place) < 0.999:
                    continue
                for a in range(d):
                    row = 0.0
                    for b in range(d):
                        row += across[border, a, b] * apart[b]
                    square += row * apart[a]
                if square <= radius:
                    histograms[border, int((place + 1) * _BINS / 2)] += 1
    return histograms
