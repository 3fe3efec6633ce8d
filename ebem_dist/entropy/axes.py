"""The few directions in which a sample of many dimensions is least Gaussian.

Estimators that rest on distances lose their power as dimensions are added. But the gap of a whole
is at least the sum of the gaps of its uncorrelated parts, and that bound does not fade.
"""

import math
from functools import cache

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.mixture.projection import principal_axes

JOINT_AXES = 4
"""The most dimensions that an estimator reads together."""
_CHANCE = 3.5
"""A single axis's gap counts once it is so many standard deviations above a Gaussian's."""


def least_gaussian(sample: Array) -> tuple[Array, Array]:
    """The least Gaussian JOINT_AXES of a set of uncorrelated axes, and every axis's gap in order.

    The set is the principal axes, which show clusters that differ in many columns, or else the
    decorrelated columns, which show those that differ in a few.
    """
    centred = sample - sample[0]  # A constant column is then exactly zero.
    centred -= centred.mean(axis=0)
    centred /= centred.std(axis=0) + 1e-300
    variances, axes = principal_axes(centred)
    count = max(int((variances > 1e-10 * variances[0]).sum()), 1)
    principal = centred @ axes[:, :count] / np.sqrt(variances[:count] + 1e-20)
    sets = [principal, principal @ axes.T] if count == sample.shape[1] else [principal]
    scored = [(_plain_gaps(one), one) for one in sets]
    gaps, chosen = max(scored, key=lambda pair: pair[0].sum())
    order = np.argsort(-gaps, kind="stable")
    return chosen[:, order[:JOINT_AXES]], gaps[order]


def outstanding_columns(sample: Array) -> Array:
    """The columns that are far less Gaussian than most, the least Gaussian first."""
    sample = sample[:: len(sample) // 4096 + 1].copy()
    rng = np.random.default_rng(0)
    for column in sample.T:  # A missing value is drawn from the column's others.
        if 0 < (missing := np.isnan(column)).sum() < len(column):
            column[missing] = rng.choice(column[~missing], missing.sum())
    gaps = np.nan_to_num(column_gaps(sample))
    gaps -= np.median(gaps)
    spread = max(-1.5 * np.quantile(gaps, 0.25), _on_gaussians(len(sample))[1])
    return np.argsort(-gaps)[: np.count_nonzero(gaps > (_CHANCE + 1) * spread)]


def spacing_entropies(sample: Array) -> Array:
    """Each column's entropy by Vasicek's estimator, from the spacings of its sorted values."""
    n = len(sample)
    reach = max(math.isqrt(n) // 2, 1)
    ordered = np.sort(sample.T, axis=1)
    spacings = np.maximum(ordered[:, reach:] - ordered[:, :-reach], 1e-12)
    result: Array = np.log(spacings).mean(axis=1) + math.log(n / reach)
    return result


def column_gaps(sample: Array) -> Array:
    """The gap of each column by itself."""
    centred = sample - sample.mean(axis=0)
    return _on_gaussians(len(sample))[0] - spacing_entropies(
        centred / (centred.std(axis=0) + 1e-300)
    )


def _plain_gaps(sample: Array) -> Array:
    """Each column's gap, or 0 where chance could give as much."""
    gaps = column_gaps(sample)
    return np.where(gaps > _CHANCE * _on_gaussians(len(sample))[1], gaps, 0)


@cache
def _on_gaussians(n: int) -> tuple[float, float]:
    draws = np.random.default_rng(n).standard_normal((n, 64))
    readings = spacing_entropies(draws / draws.std(axis=0))
    return float(readings.mean()), float(readings.std())
