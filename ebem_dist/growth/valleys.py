"""How deep the valley of density between each two components is.

Gaussians that tile a flat or curved cluster leave ripples as deep as real valleys, so a valley in
the model counts only as far as the data bear it out.
"""

import math

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.mixture.gaussians import Mixture
from ebem_dist.mixture.model import Model

_NEIGHBOURS = 8
_BEYOND_DOUBT = 7.0
"""Nats of depth that no ripple has."""
_DOUBT = 0.9
"""Taken off or added to the root of a count, whose standard error is ½."""
_BINS = 32


def modelled_valleys(mixture: Mixture) -> Array:
    """(K, K): nats from the lower of two means down to the lowest point on the line between."""
    density, means = Model.of(mixture.with_noise(0.0, 0.0)).log_densities, mixture.means
    along = np.linspace(0, 1, 25)[:, None, None]
    first, second = np.triu_indices(len(mixture), 1)
    depths = np.zeros((len(mixture), len(mixture)))
    for start in range(0, len(first), 2048):
        i, j = first[start : start + 2048], second[start : start + 2048]
        line = means[i] + along * (means[j] - means[i])
        heights = density(line.reshape(-1, mixture.dimension)).reshape(len(along), -1)
        depths[i, j] = depths[j, i] = np.minimum(heights[0], heights[-1]) - heights.min(axis=0)
    return depths


def confirmed_valleys(mixture: Mixture, rows: Array, counts: Array) -> Array:
    """The modelled depths, lowered to what rows with these counts show between neighbours."""
    depths = modelled_valleys(mixture)
    near = np.zeros(depths.shape, bool)
    np.put_along_axis(near, np.argsort(mixture.separations, axis=1)[:, :_NEIGHBOURS], True, axis=1)
    doubtful = np.triu(near | near.T, 1) & (depths > 0.1) & (depths < _BEYOND_DOUBT)
    columns = np.ascontiguousarray(rows.T)
    for i, j in np.argwhere(doubtful):
        seen = _depth(_corridor(mixture, i, j, columns, counts))
        # The trace of the modelled depth orders the valleys that the data cannot tell apart.
        depths[i, j] = depths[j, i] = min(depths[i, j], seen + depths[i, j] / 100)
    return depths


def _corridor(mixture: Mixture, i: int, j: int, columns: Array, counts: Array) -> Array:
    """Counts along a tube around the line from mean i to mean j, and half its length beyond."""
    pair, apart = mixture.covariances[[i, j]], mixture.means[j] - mixture.means[i]
    # The blend of covariances whose planes separate the two best (Anderson and Bahadur, 1962).
    normal = np.linalg.solve(pair.sum(axis=0), apart)
    blend = (pair @ normal @ normal) ** -0.5
    whitener = np.linalg.inv(np.linalg.cholesky(np.tensordot(blend / blend.sum(), pair, 1)))
    white = whitener @ (columns - mixture.means[i][:, None])
    axis = whitener @ apart
    along = (axis / (axis @ axis)) @ white
    across = np.einsum("ij,ij->j", white, white) - along**2 * (axis @ axis)
    spare = mixture.dimension - 1
    inside = (across <= spare + math.sqrt(2 * spare) + 1e-6) & (abs(along - 0.5) < 1)
    return np.bincount(((along[inside] + 0.5) * _BINS).astype(np.intp), counts[inside], 2 * _BINS)


def _depth(histogram: Array) -> float:
    """The depth of the middle's dip, at the width at which it is surest, less its doubt.

    The means lie at the edges 16 and 48.
    """
    running, depth = np.r_[0, np.cumsum(histogram)], 0.0
    peak = math.sqrt(min(histogram[8:24].sum(), histogram[40:56].sum())) - _DOUBT
    for width in (6, 10, 16):
        lowest = (running[width:] - running[:-width])[16 - width // 2 : 49 - width // 2].min()
        ratio = peak * math.sqrt(width / 16) / (math.sqrt(max(lowest, 0)) + _DOUBT)
        depth = max(depth, 2 * math.log(max(ratio, 1)))
    return depth
