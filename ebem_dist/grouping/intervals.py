"""More classes than peaks on a single feature, such as grey values: thresholds by k-means.

A material without a peak of its own is an interval of the histogram. The fit's components are no
guide to it, since a narrow one often lies inside a broad one.
"""

from dataclasses import replace

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.grouping.parts import lifted
from ebem_dist.mixture.gaussians import Mixture
from ebem_dist.mixture.predictor import Predictor

_VALUES = 2048
"""So many values, at even quantiles of each leaf, stand for the mixture."""
_CANDIDATES = 64
_DIVIDED = 0.25
"""The share of its mass that a peak must lose to new classes to count as divided."""


def by_intervals(leaves: Predictor, peaks: Array, spikes: Array, count: int) -> Predictor:
    """`count` classes, each a Gaussian of one shared width. `peaks` (L,) are the fewer classes."""
    from scipy.special import ndtri

    line = leaves.reduced
    means, widths = line.means[:, 0], np.sqrt(line.covariances[:, 0, 0])
    # A spike is the clipped tail of its class and no interval of its own, unless it is the class.
    spikes = spikes[np.isin(peaks[spikes], np.delete(peaks, spikes))]
    rest = line.without(*spikes)

    each = max(_VALUES // len(rest), 8)
    steps = ndtri((np.arange(each) + 0.5) / each)
    values = (means[rest, None] + widths[rest, None] * steps).ravel()
    masses = line.weights[rest].repeat(each) / each
    centres = np.sort(_centres(values, masses, peaks[rest].repeat(each), count))
    classes = _nearest(values, centres)
    variance = np.average((values - centres[classes]) ** 2, weights=masses)
    weights = np.bincount(classes, masses, count) + 1e-9
    parts = Mixture(weights, centres[:, None], np.full((count, 1, 1), variance))
    whole = replace(leaves, mixture=leaves.mixture.pooled(rest))
    mixture = leaves.mixture.replace(spikes, lifted(whole, np.zeros(count, np.intp), parts))
    owners = np.r_[_nearest(means[spikes], centres), np.arange(count)]
    return replace(leaves, mixture=mixture, owners=owners)


def _centres(values: Array, masses: Array, start: Array, count: int) -> Array:
    """k-means from the classes `start`, with each further centre added where it gains most.

    The first centres stay on their peaks, or a new class in a valley would creep up one side. A
    peak is let go once it has been divided, since it was then no single material.
    """
    centres = np.array(
        [
            np.quantile(values[own], 0.5, weights=masses[own], method="inverted_cdf")
            for own in start == np.arange(start.max() + 1)[:, None]
        ]
    )
    peaks, tolerance = len(centres), 1e-5 * np.ptp(values)
    free = np.r_[np.full(peaks, peaks == 1), np.ones(count - peaks, bool)]
    candidates = np.sort(values)[:: -(-len(values) // (_CANDIDATES + count))]
    for size in range(peaks + 1, count + 1):
        distances = abs(values - centres[_nearest(values, centres)])
        # By distances and not their squares, which would spend a class on a thin, long tail.
        gains = np.maximum(distances - abs(values - candidates[:, None]), 0) @ masses
        centres = np.r_[centres, candidates[gains.argmax()]]
        for _ in range(100):
            classes = _nearest(values, centres)
            free[:peaks] |= np.bincount(start, masses * ((classes >= peaks) - _DIVIDED)) > 0
            shares = np.bincount(classes, masses, size)
            shifts = np.bincount(classes, masses * (values - centres[classes]), size)
            shifts = np.where(free[:size], shifts / np.maximum(shares, 1e-300), 0)
            centres = centres + shifts
            if abs(shifts).max() < tolerance:
                break
    return centres


def _nearest(values: Array, centres: Array) -> Array:
    order = np.argsort(centres)
    return order[np.searchsorted((centres[order[:-1]] + centres[order[1:]]) / 2, values)]
