"""How deep the valley of density between each two components is.

Gaussians that tile a flat or curved cluster leave ripples as deep as real valleys, so a valley in
the model counts only as far as the data bear it out.
"""

import math

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.mixture.gaussians import Mixture
from ebem_dist.mixture.predictor import Predictor

VALLEY = 0.12
"""Nats of confirmed depth that keep two clusters apart."""
_NECK = 1.1
"""Nats of depth, seen across two whole groups, that the bend of one cluster does not give."""
_NEIGHBOURS = 8
_BEYOND_DOUBT = 7.0
"""Nats of depth that no ripple has."""
_DOUBT = 0.9
"""Taken off or added to the root of a count, whose standard error is ½."""
_BINS = 64


def modelled_valleys(mixture: Mixture) -> Array:
    """(K, K): nats from the lower of two means down to the lowest point on the line between."""
    density, means = Predictor.of(mixture.with_noise(0.0, 0.0)).log_densities, mixture.means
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
    """The modelled depths between neighbours, put right by rows with these counts."""
    modelled = modelled_valleys(mixture)
    near = np.zeros(modelled.shape, bool)
    np.put_along_axis(near, np.argsort(mixture.separations, axis=1)[:, :_NEIGHBOURS], True, axis=1)
    pairs = np.argwhere(np.triu(near | near.T, 1) & (modelled < _BEYOND_DOUBT))
    columns, depths = np.ascontiguousarray(rows.T), modelled.copy()
    for i, j in pairs[modelled[*pairs.T] > VALLEY]:
        seen = _depth(_profile(mixture.means[[i, j]], mixture.covariances[[i, j]], columns, counts))
        # The trace of the modelled depth orders the valleys that the data cannot tell apart.
        depths[i, j] = depths[j, i] = min(modelled[i, j], seen + modelled[i, j] / 100)
    if len(level := pairs[depths[*pairs.T] <= VALLEY]):
        _find_necks(mixture, level[np.argsort(modelled[*level.T])], depths, rows, counts)
    return depths


def _find_necks(mixture: Mixture, pairs: Array, depths: Array, rows: Array, counts: Array) -> None:
    """Join the pairs in turn, but deepen the valley where two whole groups only touch."""
    owners = Predictor.of(mixture.with_noise(0.0, 0.0)).predict(rows).labels
    groups = np.arange(len(mixture))
    for i, j in pairs:
        if groups[i] == groups[j] or depths[i, j] > VALLEY:
            continue
        first, second = groups == groups[i], groups == groups[j]
        sides, theirs = [mixture.pooled(first), mixture.pooled(second)], (first | second)[owners]
        means = np.concatenate([side.means for side in sides])
        covariances = np.concatenate([side.covariances for side in sides])
        # A narrow gap shows only from the angle of the side that has a straight edge.
        depth = max(
            _depth(_profile(means, covariances[angle], rows[theirs].T, counts[theirs], tube=False))
            for angle in ([0, 1], [0, 0], [1, 1])
        )
        # With few points for their dimension, any two groups look apart along the line between them.
        chance = mixture.dimension / counts.sum() * sum(1 / side.weights[0] for side in sides)
        if depth > _NECK + chance:
            across = np.outer(first, second) | np.outer(second, first)
            depths[across] = np.maximum(depths[across], depth)
        else:
            groups[second] = groups[i]


def _profile(
    means: Array, covariances: Array, columns: Array, counts: Array, tube: bool = True
) -> Array:
    """Counts along the line between two means and half its length beyond, in a tube or at all."""
    apart = means[1] - means[0]
    if not apart.any():
        return np.zeros(_BINS)
    # The blend of covariances whose planes separate the two best (Anderson and Bahadur, 1962).
    normal = np.linalg.solve(covariances.sum(axis=0), apart)
    blend = (covariances @ normal @ normal) ** -0.5
    covariance = (covariances[0] * blend[0] + covariances[1] * blend[1]) / blend.sum()
    whitener = np.linalg.inv(np.linalg.cholesky(covariance))
    white, axis = whitener @ (columns - means[0][:, None]), whitener @ apart
    along = (axis / (axis @ axis)) @ white
    inside = abs(along - 0.5) < 1
    if tube:
        spare = len(apart) - 1
        across = np.einsum("ij,ij->j", white, white) - along**2 * (axis @ axis)
        inside &= across <= spare + math.sqrt(2 * spare) + 1e-6
    return np.bincount(((along[inside] + 0.5) * _BINS / 2).astype(np.intp), counts[inside], _BINS)


def _depth(histogram: Array) -> float:
    """The depth of the middle's dip, at the width at which it is surest, less its doubt.

    The means lie at the edges 16 and 48.
    """
    running, depth = np.r_[0, np.cumsum(histogram)], 0.0
    broad = math.sqrt(min(histogram[8:24].sum(), histogram[40:56].sum())) - _DOUBT
    for width in (4, 6, 10, 16):
        windows = (running[width:] - running[:-width])[16 - width // 2 : 49 - width // 2]
        roots = np.sqrt(np.maximum(windows, 0))
        peak = min(broad * math.sqrt(width / 16), min(roots[0], roots[-1]) - _DOUBT)
        depth = max(depth, 2 * math.log(max(peak / (roots.min() + _DOUBT), 1)))
    return depth
