"""Components into clusters: those with no valley of density between them belong together."""

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.mixture.gaussians import Mixture
from ebem_dist.mixture.model import Model

VALLEY = 0.75
"""Clusters are apart if the density between them falls under this share of the lower peak."""
DISSOLVED = -1
"""The class of a component that underlies several clusters; its points go to the others."""


def group(model: Model, count: int | None = None) -> Array:
    """Each component's class, numbered in the components' order; `count` classes if given."""
    mixture = model.reduced.with_noise(0.0, 0.0)
    peaks, saddles = _landscape(mixture)
    solid = _solid(mixture, peaks, count or 1)
    owners = np.full(len(mixture), DISSOLVED)
    owners[solid] = _join(peaks[solid], saddles[np.ix_(solid, solid)], count)
    _, first, inverse = np.unique(owners[solid], return_index=True, return_inverse=True)
    owners[solid] = np.argsort(np.argsort(first))[inverse]
    return owners


def _landscape(mixture: Mixture) -> tuple[Array, Array]:
    """The log-density at each mean, and its least on the line between each two."""
    density, means = Model.of(mixture).log_densities, mixture.means
    along = np.linspace(0, 1, 25)[:, None, None]
    saddles = np.full((len(mixture), len(mixture)), -np.inf)
    for k in range(1, len(mixture)):
        line = means[k] + along * (means[:k] - means[k])
        lowest = density(line.reshape(-1, mixture.dimension)).reshape(len(along), k).min(axis=0)
        saddles[k, :k] = saddles[:k, k] = lowest
    return density(means), saddles


def _solid(mixture: Mixture, peaks: Array, least: int) -> Array:
    """The components that are not a faint background to several others."""
    whiteners, shifts, offsets = mixture.factors[:3]
    squares = 2 * ((whiteners @ mixture.means.T + shifts[:, :, None]) ** 2).sum(axis=1)
    covered = (squares < mixture.dimension + 3) & (offsets[None, :-1] > offsets[:-1, None] + 2)
    solid = np.flatnonzero(covered.sum(axis=1) < 2)
    return solid if len(solid) >= least else np.arange(len(mixture))


def _join(peaks: Array, saddles: Array, count: int | None) -> Array:
    """Join clusters across their shallowest valley, the lowest peak over its highest saddle."""
    owners, peaks, saddles = np.arange(len(peaks)), peaks.copy(), saddles.copy()
    for _ in range(len(peaks) - (count or 1)):
        # A cluster can only drain over its highest saddle, and only into a higher peak.
        outlets = saddles.argmax(axis=1)
        depths = peaks - saddles.max(axis=1)
        depths[(peaks > peaks[outlets]) | (owners != np.arange(len(peaks)))] = np.inf
        low = int(depths.argmin())
        if count is None and depths[low] > -np.log(VALLEY):
            break
        high = outlets[low]
        owners[owners == low] = high
        saddles[high] = saddles[:, high] = np.maximum(saddles[high], saddles[low])
        saddles[low] = saddles[:, low] = saddles[high, high] = -np.inf
    return owners
