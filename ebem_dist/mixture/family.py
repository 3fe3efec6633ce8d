"""The constraints under which a mixture is fitted, and the M-step that obeys them."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ebem_dist.accelerate import kernel
from ebem_dist.arrays import Array
from ebem_dist.mixture.gaussians import Mixture

_IN_CACHE = 1 << 17
"""Values that are worked on at once."""


class Covariance(NamedTuple):
    tied: bool = False
    diagonal: bool = False
    spherical: bool = False

    def parameters(self, d: int) -> int:
        """Free numbers in one covariance matrix."""
        return 1 if self.spherical else d if self.diagonal else d * (d + 1) // 2


COVARIANCES = {
    "full": Covariance(),
    "tied": Covariance(tied=True),
    "diag": Covariance(diagonal=True),
    "spherical": Covariance(diagonal=True, spherical=True),
}

Statistics = Array
"""Sums (K + 1, d + 1, d + 1) that add across blocks.

Slab k holds, in its lower triangle, the sum of `w r [1, x - mean] [1, x - mean]ᵀ` about component
k's current mean. The last slab holds the noise's mass at [0, 0] and the log-likelihood at [1, 0].
"""


@dataclass(frozen=True, eq=False)
class Family:
    covariance: Covariance
    blur: Array
    """Per axis, the variance of the noise through which the data are seen."""
    floor: Array
    """Per axis, a variance that is added to keep covariances positive."""

    @cached_property
    def _added(self) -> Array:
        result: Array = self.blur + self.floor
        return result

    @cached_property
    def is_blurred(self) -> bool:
        return bool(self.blur.any())

    @cached_property
    def component_parameters(self) -> int:
        d = len(self.blur)
        return d + (0 if self.covariance.tied else self.covariance.parameters(d))

    def parameters(self, count: int) -> int:
        """Free numbers in a mixture of `count` Gaussians."""
        shared = self.covariance.parameters(len(self.blur)) if self.covariance.tied else 0
        return count * (self.component_parameters + 1) - 1 + shared

    def maximise(self, statistics: Statistics, old: Mixture) -> Mixture:
        weights, means = np.empty(old.weights.shape), np.empty(old.means.shape)
        covariances = np.empty(old.covariances.shape)
        noise = _maximise(
            statistics, old.means, self._added, *self.covariance, weights, means, covariances
        )
        return Mixture(weights, means, covariances, noise, old.noise_log_density)

    def gaussians(self, rows: Array, shares: Array) -> Mixture:
        """The M-step for (n, d) rows with given (K, n) masses."""
        statistics = np.zeros((len(shares) + 1, rows.shape[1] + 1, rows.shape[1] + 1))
        masses = statistics[:-1, 0, 0] = shares.sum(axis=1)
        means = shares @ rows / masses[:, None]
        step = max(256, _IN_CACHE // means.size)
        for at in range(0, len(rows), step):
            apart = np.ascontiguousarray(rows[at : at + step].T) - means[:, :, None]
            weighted = apart * shares[:, None, at : at + step]
            statistics[:-1, 1:, 1:] += weighted @ apart.transpose(0, 2, 1)
        return self.maximise(statistics, Mixture(masses, means, statistics[:-1, 1:, 1:]))


@kernel
def _maximise(
    statistics: Statistics,
    centres: Array,
    added: Array,
    tied: bool,
    diagonal: bool,
    spherical: bool,
    weights: Array,
    means: Array,
    covariances: Array,
) -> float:
    count, d = centres.shape
    gaussian = 0.0
    for k in range(count):
        weights[k] = max(statistics[k, 0, 0], 1e-30)
        gaussian += weights[k]
    for k in range(count):
        trace = 0.0
        for i in range(d):
            step = statistics[k, i + 1, 0] / weights[k]
            means[k, i] = centres[k, i] + step
            for j in range(i):
                value = statistics[k, i + 1, j + 1] - step * statistics[k, j + 1, 0]
                covariances[k, i, j] = covariances[k, j, i] = 0 if diagonal else value / weights[k]
            variance = statistics[k, i + 1, i + 1] / weights[k] - step * step
            covariances[k, i, i] = abs(variance) + added[i]
            trace += covariances[k, i, i]
        if spherical:
            for i in range(d):
                covariances[k, i, i] = trace / d
    if tied:
        for i in range(d):
            for j in range(d):
                value = 0.0
                for k in range(count):
                    value += weights[k] * covariances[k, i, j]
                for k in range(count):
                    covariances[k, i, j] = value / gaussian
    noise: float = max(statistics[count, 0, 0], 0.0)
    for k in range(count):
        weights[k] /= gaussian + noise
    return noise / (gaussian + noise)
