"""More classes than peaks on a single feature, such as grey values: thresholds by k-means.

Materials that share one peak of a histogram are intervals of it. The fit's components are no guide
to them, since a narrow one often lies inside a broad one.
"""

from dataclasses import replace

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.grouping.parts import lifted
from ebem_dist.mixture.gaussians import Mixture
from ebem_dist.mixture.predictor import Predictor

_QUANTILES = 256
"""Values that stand for each leaf."""
_SPIKE = 3
"""How many times narrower than its neighbour a spike of clipped values is."""


def by_intervals(leaves: Predictor, peaks: Array, count: int) -> Predictor:
    """`count` classes, each a Gaussian of one shared width. `peaks` (L,) are the fewer classes."""
    from scipy.special import ndtri

    line = leaves.reduced
    means, widths = line.means[:, 0], np.sqrt(line.covariances[:, 0, 0])
    # A spike at either end is the clipped tail of its neighbour, and no interval of its own.
    order = np.argsort(means)
    ends, neighbours = order[[0, -1]], order[[1, -2]]
    spikes = ends[(peaks[ends] == peaks[neighbours]) & (_SPIKE * widths[ends] < widths[neighbours])]
    rest = line.without(*spikes)

    steps = ndtri((np.arange(_QUANTILES) + 0.5) / _QUANTILES)
    values = (means[rest, None] + widths[rest, None] * steps).ravel()
    masses = line.weights[rest].repeat(_QUANTILES) / _QUANTILES
    weights, centres, variance = _k_means(values, masses, peaks[rest].repeat(_QUANTILES), count)
    parts = Mixture(weights, centres[:, None], np.full((count, 1, 1), variance))
    whole = replace(leaves, mixture=leaves.mixture.pooled(rest))
    mixture = leaves.mixture.replace(spikes, lifted(whole, np.zeros(count, np.intp), parts))
    owners = np.r_[np.where(spikes == order[0], 0, count - 1), np.arange(count)]
    return replace(leaves, mixture=mixture, owners=owners)


def _k_means(values: Array, masses: Array, start: Array, count: int) -> tuple[Array, Array, float]:
    """The mass and the mean of each class, ascending, and the variance within classes.

    From the classes `start`, the one whose division gains most is divided, and all settle again.
    """
    origin = np.average(values, weights=masses)
    first = np.sort(np.bincount(start, masses * (values - origin)) / np.bincount(start, masses))
    order = np.argsort(values)
    values, masses = values[order] - origin, masses[order]
    mass, moment = np.r_[0, np.cumsum(masses)], np.r_[0, np.cumsum(masses * values)]

    def edges_of(centres: Array) -> Array:
        """Where in `values` the classes begin and end. One that is left empty is dropped."""
        inner = np.searchsorted(values, (centres[:-1] + centres[1:]) / 2)
        return np.unique(np.r_[0, inner, len(values)])

    def centres_of(edges: Array) -> Array:
        centres: Array = np.diff(moment[edges], axis=0) / np.diff(mass[edges], axis=0)
        return centres

    def divided(edges: Array) -> Array:
        cuts = np.setdiff1d(np.arange(len(values)), edges)
        after = np.searchsorted(edges, cuts)
        halves = np.stack([edges[after - 1], cuts, edges[after]])
        lower, upper = centres_of(halves)
        gains = (upper - lower) ** 2 / (1 / np.diff(mass[halves], axis=0)).sum(axis=0)
        return np.union1d(edges, cuts[gains.argmax()])

    edges = edges_of(first)
    while len(edges) <= count:
        edges = divided(edges)
        for _ in range(100):
            settled = edges_of(centres_of(edges))
            if len(settled) < len(edges) or (settled == edges).all():
                break
            edges = settled
    centres = centres_of(edges)
    variance = np.average((values - centres.repeat(np.diff(edges))) ** 2, weights=masses)
    return np.diff(mass[edges]), origin + centres, float(variance)
