"""Entropy from Parzen windows (thesis 3.23): one half of a sample explains the other."""

import math

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.mixture.data import MemoryData
from ebem_dist.mixture.family import COVARIANCES, Family
from ebem_dist.mixture.gaussians import Mixture


class _Windows:
    """Windows are a mixture with a component for each point, so the E-step evaluates them."""

    def __init__(self, sample: Array) -> None:
        # Alternate points along one axis, so that the sample's own order cannot bias the halves.
        ordered = sample[np.argsort(sample[:, 0])].astype(np.float64)
        self._centres, self._others = ordered[::2].copy(), MemoryData(ordered[1::2])
        half = len(self._centres)
        d = sample.shape[1]
        self._family = Family(COVARIANCES["diag"], np.zeros(d), np.zeros(d))
        self.reference = ordered.std(axis=0) * (4 / ((d + 2) * half)) ** (1 / (d + 4))

    def entropy(self, widths: Array) -> tuple[float, Array]:
        """The estimate, and its gradient (3.26) with respect to the logarithms of the widths."""
        count = len(self._centres)
        covariances = np.tile(np.diag(widths**2), (count, 1, 1))
        windows = Mixture(np.full(count, 1 / count), self._centres, covariances)
        means = self._others.expect(windows, self._family) / self._others.total
        return -float(means[-1, 1, 0]), 1 - np.einsum("kii->i", means[:-1, 1:, 1:]) / widths**2


def parzen_rule_entropy(sample: Array) -> float:
    """With the widths of Silverman's normal reference rule, and no descent."""
    windows = _Windows(sample)
    return windows.entropy(windows.reference)[0]


def parzen_entropy(sample: Array) -> float:
    """With a width per axis found by gradient descent, from the reference rule's."""
    windows = _Windows(sample)
    widths, rate = windows.reference, 1.0
    least, gradient = windows.entropy(widths)
    for _ in range(30):
        trial = widths * np.exp(-np.clip(rate * gradient, -1, 1))
        value, slope = windows.entropy(trial)
        if math.isclose(value, least, abs_tol=1e-3):
            break
        if value < least:
            widths, least, gradient, rate = trial, value, slope, rate * 1.5
        else:
            rate /= 3
    return least
