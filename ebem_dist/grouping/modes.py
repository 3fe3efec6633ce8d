"""Components into clusters: those with no valley of density between them belong together."""

from typing import NamedTuple

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.grouping.valleys import VALLEY
from ebem_dist.mixture.gaussians import Mixture
from ebem_dist.mixture.predictor import Predictor

_RIDGE = 0.4
"""Nats by which the height of one cluster's ridge may vary."""


class Grouping(NamedTuple):
    classes: Array
    """Each component's class, from 0."""
    model: Predictor
    """Predicts the classes. A component that underlies several has a copy in each."""

    @classmethod
    def of(cls, model: Predictor, classes: Array) -> "Grouping":
        return cls(classes, Predictor(model.mixture, model.columns, classes))


def group(model: Predictor, valleys: Array, count: int | None = None) -> Grouping:
    """Classes numbered in the components' order; `count` of them if it is given."""
    mixture = model.reduced.with_noise(0.0, 0.0)
    leaders = _join(Predictor.of(mixture).log_densities(mixture.means), valleys, count)
    _, first, inverse = np.unique(leaders, return_index=True, return_inverse=True)
    classes = np.argsort(np.argsort(first))[inverse]
    return _shared(model, classes, np.unique(leaders))


def _join(peaks: Array, valleys: Array, count: int | None) -> Array:
    """Each component's leader, the highest of its cluster.

    A cluster drains over its highest saddle into one with a higher peak, shallowest first. Its
    depth is that of the way over the ridge, or of the straight line if that is less.
    """
    everyone = np.arange(len(peaks))
    leaders, saddles = everyone.copy(), np.minimum(peaks, peaks[:, None]) - valleys
    crossings = valleys.copy()
    np.fill_diagonal(saddles, -np.inf)
    for _ in range(len(peaks) - (count or 1)):
        outlets = saddles.argmax(axis=1)
        ridge = np.maximum(peaks - saddles.max(axis=1) - _RIDGE, crossings[everyone, outlets])
        depths = np.minimum(ridge, valleys[everyone, outlets])
        depths[(peaks > peaks[outlets]) | (leaders != everyone)] = np.inf
        low = int(depths.argmin())
        if count is None and depths[low] > VALLEY:
            break
        high = outlets[low]
        leaders[leaders == low] = high
        higher = saddles[low] > saddles[high]
        for table in (saddles, crossings):
            table[high] = table[:, high] = np.where(higher, table[low], table[high])
        saddles[low] = saddles[:, low] = saddles[high, high] = -np.inf
    return leaders


def _shared(model: Predictor, classes: Array, leaders: Array) -> Grouping:
    """Share out each component that lies under the peaks of several other classes."""
    reduced = model.reduced
    squares = reduced.separations[:, leaders]
    heights = Predictor.of(reduced).log_densities(reduced.means[leaders])
    under = (squares < reduced.dimension + 3) & (heights > reduced.factors.offsets[:-1, None] + 0.5)
    shared = under.sum(axis=1) > 1
    if not shared.any():
        return Grouping.of(model, classes)
    under[leaders, np.arange(len(leaders))] = True
    arrays = (reduced.weights, reduced.means, reduced.covariances, classes)
    parts = [tuple(array[~shared] for array in arrays)]
    for k in np.flatnonzero(shared):
        means, shares = reduced.means[leaders[under[k]]], np.exp(-squares[k, under[k]] / 4)
        # The copies are narrower along the directions in which the peaks are spread.
        spread, own = np.atleast_2d(np.cov(means.T, bias=True)), reduced.covariances[k]
        covariance = own @ np.linalg.solve(own + 4 * spread, own)
        weights = reduced.weights[k] * shares / shares.sum()
        copies = np.tile(covariance, (len(means), 1, 1))
        parts.append((weights, means, copies, classes[leaders[under[k]]]))
    weights, means, covariances, owners = map(np.concatenate, zip(*parts, strict=True))
    mixture = Mixture(weights, means, covariances, reduced.noise, reduced.noise_log_density)
    return Grouping(classes, Predictor(mixture, model.columns, owners))
