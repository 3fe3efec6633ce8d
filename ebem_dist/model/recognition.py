"""Whether the components that an update adds are new materials, or known ones that look different.

A new camera or exposure moves every material, so each known class vanishes from the inputs and a
component appears near it. A new material appears beside the known ones.
"""

from dataclasses import replace
from itertools import combinations

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from ebem_dist.arrays import Array
from ebem_dist.mixture.gaussians import Mixture, bhattacharyya
from ebem_dist.mixture.predictor import Predictor

_OVERLAP = 1.5
"""The Bhattacharyya distance of two equal Gaussians 3.5 σ apart, under which two are one class."""
_VANISHED = 0.25
"""A class has made way for a new one if, where that occurs, it has under this share of its rows."""
_MOST_GAIN = 4.0
_MOST_PAIRS = 100
"""Of a new and a known material, nearest first, from which gains and offsets are tried."""


def recognise(classes: Predictor, added: int, rows: Array, weights: Array, inputs: Array) -> Array:
    """Each component's class. The last `added` get a known one, or the next free ones."""
    assert classes.owners is not None
    if not added:
        return classes.owners
    mixture, known = classes.reduced, len(classes.owners) - added
    everyone, owners = np.arange(len(mixture)), np.r_[classes.owners[:known], np.full(added, -1)]
    distances = np.array(
        [bhattacharyya(mixture, np.full(len(mixture), k), mixture, everyone) for k in everyone]
    )
    # A material is a chain of overlapping components that are all new, or all of one known class.
    count, materials = connected_components((distances < _OVERLAP) & (owners == owners[:, None]))
    old = materials[:known].max() + 1
    hosts = np.full(count, -1)
    hosts[materials] = owners
    labels = replace(classes, owners=materials).predict(rows).labels
    masses = np.zeros((inputs.max() + 1, count + 1))  # The last column takes noise and empty rows.
    np.add.at(masses, (inputs, labels), weights)
    new = masses[:, old:count]
    vanished = new.T @ masses[:, :old] < _VANISHED * (new**2).sum(axis=0)[:, None]
    moved, origins = _moves(_centres(mixture, materials), hosts[:old], vanished)
    hosts[old + moved] = hosts[origins]
    for material in np.flatnonzero(hosts < 0):
        to_known = distances[materials == material, :known].min(axis=0)
        hosts[material] = (
            owners[to_known.argmin()] if to_known.min() < _OVERLAP else hosts.max() + 1
        )
    return np.asarray(hosts[materials])


def _centres(mixture: Mixture, materials: Array) -> Array:
    """Each material's mean, on axes along which a usual component has unit variance."""
    means = np.concatenate([mixture.pooled(materials == one).means for one in np.unique(materials)])
    variances = np.average(
        np.einsum("kii->ki", mixture.covariances), axis=0, weights=mixture.weights
    )
    return np.asarray(means / np.sqrt(variances))


def _moves(centres: Array, classes: Array, vanished: Array) -> tuple[Array, Array]:
    """The new materials that have taken the place of known ones, and those known ones.

    `vanished` is (new, known). A material must lie within half the way from the known one to the
    next class: as it is, or after one gain and offset that carry three or more into their places.
    """
    old, new = centres[: len(classes)], centres[len(classes) :]
    spacing = np.where(classes != classes[:, None], cdist(old, old), np.inf).min(axis=1)
    reach = np.where(np.isfinite(spacing), spacing / 2, 0)

    def matched(places: Array, limits: Array) -> tuple[Array, Array]:
        distances = np.where(vanished, cdist(new, places), np.inf)
        close = distances < limits
        moved, origins = linear_sum_assignment(
            np.where(close, (distances / limits.clip(1e-300)).clip(0, 1), len(new))
        )
        return moved[close[moved, origins]], origins[close[moved, origins]]

    best = matched(old, reach)
    pairs = np.argwhere(vanished)
    pairs = pairs[np.argsort(cdist(new, old)[vanished])[:_MOST_PAIRS]]
    for (a, i), (b, j) in combinations(pairs.tolist(), 2):
        before, after = old[j] - old[i], new[b] - new[a]
        gain = np.linalg.norm(after) / (np.linalg.norm(before) + 1e-300)
        if a != b and i != j and 1 / _MOST_GAIN < gain < _MOST_GAIN:
            offset = (new[a] + new[b] - gain * (old[i] + old[j])) / 2
            # Half the reach, since so many gains and offsets are tried.
            found = matched(gain * old + offset, gain * reach / 2)
            best = found if len(found[0]) > max(len(best[0]), 2) else best
    return best
