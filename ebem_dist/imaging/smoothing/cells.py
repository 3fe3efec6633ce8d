"""Smoothing for features on a grid of cells, whose classes cover areas of many cells.

It is the mean field of a Potts model with Gaussian weights, which narrow from step to step: first
the areas are settled, and then their borders.
"""

from collections.abc import Sequence

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.imaging.grids import blur, radius

PULL = 8.0
"""Nats by which a cell is drawn to a class that all its neighbours hold, at strength 1."""
TEMPER = 0.4
"""The weight of a cell's own evidence. Neighbours share pixels, so theirs is not independent."""
FLOOR = 0.02
"""Added to a cell's posteriors, so that a blemish in a texture can be outvoted."""


def reach(scales: Sequence[float]) -> int:
    """How many cells away `relax` looks."""
    return sum(map(radius, scales))


def relax(
    posteriors: Array,
    scales: Sequence[float],
    strength: float = 1.0,
    temper: float = TEMPER,
    floor: float = FLOOR,
) -> Array:
    """Each class's score, a log-probability up to a constant, for (*cells, classes) posteriors.

    Cells whose posteriors are NaN have no vote, and take their neighbours' scores.
    """
    absent = np.isnan(posteriors[..., :1])
    beliefs = _softmax(temper * np.log(posteriors + 1e-300).astype(np.float32))
    scores = evidence = np.where(absent, 0, np.log(beliefs + np.float32(floor + 1e-30)))
    for sigma in scales:
        scores = evidence + np.float32(PULL * strength) * np.nan_to_num(blur(beliefs, sigma))
        beliefs = np.where(absent, np.nan, _softmax(scores))
    return scores


def _softmax(scores: Array) -> Array:
    shares = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return np.asarray(shares / shares.sum(axis=-1, keepdims=True))
