"""Rows that lack some values: their marginal densities, and the exact E-step for them.

Under each component, a missing value has a Gaussian distribution given the others. The E-step takes
its mean and covariance (Ghahramani and Jordan, 1994).
"""

import math
from typing import NamedTuple

import numpy as np

from ebem_dist.accelerate import inner, kernel
from ebem_dist.arrays import Array

_NEGLIGIBLE = 1e-9
"""A responsibility under this adds nothing to a component's moments."""


class PartialRows(NamedTuple):
    rows: Array
    """(n, d) in float64, with NaN. Rows that lack the same columns follow each other."""
    weights: Array
    places: Array
    """Each row's number among the rows of its block."""

    @classmethod
    def of(cls, rows: Array, weights: Array, places: Array) -> "PartialRows":
        order = np.lexsort(np.packbits(np.isnan(rows), axis=1).T)
        return cls(np.ascontiguousarray(rows[order]), weights[order], places[order])


def marginals(
    partial: PartialRows,
    means: Array,
    whiteners: Array,
    offsets: Array,
    moments: Array | None = None,
) -> tuple[Array, Array]:
    """Weighted log-densities (n, K + 1), and the rows as their likeliest components fill them in.

    The mixture is in the form that `kernels` describes. The E-step is added to `moments`.
    """
    means, whiteners, offsets = (a.astype(np.float64) for a in (means, whiteners, offsets))
    transposed = np.ascontiguousarray(whiteners.transpose(0, 2, 1))
    joint, filled = np.empty((len(partial.rows), len(offsets))), np.empty_like(partial.rows)
    sums = np.empty((0, 0, 0)) if moments is None else moments
    precisions = 2 * transposed @ whiteners
    _sweep(*partial[:2], means, transposed, precisions, offsets, joint, filled, sums)
    return joint, filled


def draw_missing(
    partial: PartialRows, joint: Array, means: Array, whiteners: Array, rng: np.random.Generator
) -> Array:
    """The rows with each missing value drawn from the mixture, given the row's other values."""
    owners = (joint[:, :-1] + rng.gumbel(size=joint[:, :-1].shape)).argmax(axis=1)
    drawn = np.empty_like(partial.rows)
    for k in np.unique(owners):
        own = PartialRows(*(part[owners == k] for part in partial))
        root = np.linalg.inv(math.sqrt(2) * whiteners[k].astype(np.float64))
        # Fill in a row less a draw, and add the draw again: that is a draw from the conditional.
        noise = rng.standard_normal(own.rows.shape) @ root.T
        one = means[k : k + 1], whiteners[k : k + 1], np.array([0, -np.inf])
        drawn[owners == k] = marginals(own._replace(rows=own.rows - noise), *one)[1] + noise
    return np.where(np.isnan(partial.rows), drawn, partial.rows)


@inner
def _condition(precision: Array, absent: Array, m: int, covariance: Array) -> float:
    """Invert the precisions of the `m` absent columns; give the log of that Gaussian's volume."""
    for a in range(m):
        for b in range(m):
            covariance[a, b] = precision[absent[a], absent[b]]
    log_volume = 0.0
    for p in range(m):  # Gauss-Jordan elimination, in place
        pivot = max(covariance[p, p], 1e-14 * precision[absent[p], absent[p]])
        log_volume += 0.5 * math.log(2 * math.pi / pivot)
        covariance[p, p] = 1.0
        for b in range(m):
            covariance[p, b] /= pivot
        for a in range(m):
            if a != p:
                factor, covariance[a, p] = covariance[a, p], 0.0
                for b in range(m):
                    covariance[a, b] -= factor * covariance[p, b]
    return log_volume


@inner
def _fill_in(
    precision: Array, covariance: Array, absent: Array, m: int, deviation: Array, pull: Array
) -> None:
    """Set the absent columns of `deviation` to their expectation, given the others."""
    for a in range(m):
        deviation[absent[a]] = 0.0
    for a in range(m):
        total = 0.0
        for j in range(len(deviation)):
            total += precision[absent[a], j] * deviation[j]
        pull[a] = total
    for a in range(m):
        for b in range(m):
            deviation[absent[a]] -= covariance[a, b] * pull[b]


@inner
def _add_row(
    mass: float, deviation: Array, covariance: Array, absent: Array, m: int, slab: Array
) -> None:
    slab[0, 0] += mass
    for i in range(len(deviation)):
        weighted = mass * deviation[i]
        slab[i + 1, 0] += weighted
        for j in range(i + 1):
            slab[i + 1, j + 1] += weighted * deviation[j]
    for a in range(m):
        for b in range(a + 1):
            slab[absent[a] + 1, absent[b] + 1] += mass * covariance[a, b]


@kernel
def _sweep(
    rows: Array,
    weights: Array,
    means: Array,
    transposed: Array,
    precisions: Array,
    offsets: Array,
    joint: Array,
    filled: Array,
    moments: Array,
) -> None:
    count, d = means.shape
    absent, m = np.full(d, -1), 0
    covariances, log_volumes = np.empty((count, d, d)), np.zeros(count)
    deviations, scratch = np.empty((count, d)), np.empty(d)
    for r in range(len(rows)):
        before, m, changed = m, 0, False
        for j in range(d):
            if math.isnan(rows[r, j]):
                changed |= absent[m] != j
                absent[m] = j
                m += 1
        best = 0
        for k in range(count):
            if changed or m != before:
                log_volumes[k] = _condition(precisions[k], absent, m, covariances[k])
            for j in range(d):
                deviations[k, j] = rows[r, j] - means[k, j]
            _fill_in(precisions[k], covariances[k], absent, m, deviations[k], scratch)
            for i in range(d):
                scratch[i] = 0.0
            for j in range(d):
                value = deviations[k, j]
                for i in range(d):
                    scratch[i] += transposed[k, j, i] * value
            density = offsets[k] + log_volumes[k]
            for i in range(d):
                density -= scratch[i] * scratch[i]
            joint[r, k] = density
            if density > joint[r, best]:
                best = k
        # The noise is taken to spread alike along each axis of the standard coordinates.
        joint[r, count] = offsets[count] * (d - m) / d
        for j in range(d):
            filled[r, j] = means[best, j] + deviations[best, j]
        if len(moments):
            top, total = max(joint[r, best], joint[r, count]), 0.0
            for k in range(count + 1):
                total += math.exp(joint[r, k] - top)
            density = top + math.log(total)
            moments[count, 1, 0] += weights[r] * density
            moments[count, 0, 0] += weights[r] * math.exp(joint[r, count] - density)
            for k in range(count):
                share = math.exp(joint[r, k] - density)
                if share > _NEGLIGIBLE:
                    mass = weights[r] * share
                    _add_row(mass, deviations[k], covariances[k], absent, m, moments[k])
