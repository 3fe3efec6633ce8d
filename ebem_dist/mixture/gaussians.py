"""A mixture's parameters, and the form in which the kernels take them."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ebem_dist.accelerate import kernel
from ebem_dist.arrays import Array

_LUMA = np.array([0.299, 0.587, 0.114])


class Factors(NamedTuple):
    """What `kernels` needs of a mixture; `shifts` is `-whiteners @ means`."""

    whiteners: Array
    shifts: Array
    offsets: Array
    needs_float64: bool
    positive: bool
    """False if a covariance was not positive definite, and had its diagonal raised."""


@dataclass(frozen=True, eq=False)
class Mixture:
    """K Gaussians and a uniform noise component, whose weights together sum to one."""

    weights: Array
    means: Array
    covariances: Array
    noise: float = 0.0
    noise_log_density: float = 0.0

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def dimension(self) -> int:
        return int(self.means.shape[1])

    @cached_property
    def factors(self) -> Factors:
        count, d = self.means.shape
        whiteners, shifts = np.zeros((count, d, d)), np.zeros((count, d))
        offsets = np.empty(count + 1)
        offsets[count] = math.log(self.noise) + self.noise_log_density if self.noise else -np.inf
        covariances = (
            self.covariances if self.covariances.flags.writeable else self.covariances.copy()
        )
        flags = _factorise(self.weights, self.means, covariances, whiteners, shifts, offsets)
        return Factors(whiteners, shifts, offsets, *flags)

    @property
    def entropies(self) -> Array:
        """Each component's entropy, the largest that its covariance allows (thesis 3.12)."""
        result: Array = np.log(self.weights) - self.factors.offsets[:-1] + self.dimension / 2
        return result

    @property
    def levels(self) -> Array:
        """(K,): the key by which components and classes are numbered, low to high (dark to light).

        Unequal weights keep pure colours from tying.
        """
        d = self.dimension
        result: Array = self.means @ (_LUMA if d == 3 else 0.9 ** np.arange(d))
        return result

    @property
    def separations(self) -> Array:
        """(K, K): the squared Mahalanobis distance, under component i, of mean j."""
        apart = self.means.T - self.means[:, :, None]
        result: Array = 2 * ((self.factors.whiteners @ apart) ** 2).sum(axis=1)
        return result

    def replace(self, keep: Array, new: "Mixture | None" = None) -> "Mixture":
        """The components `keep`, then those of `new`, with the weights scaled to sum to one."""
        parts = [self.weights[keep], self.means[keep], self.covariances[keep]]
        if new is not None:
            added = (new.weights, new.means, new.covariances)
            parts = [np.concatenate(pair) for pair in zip(parts, added, strict=True)]
        parts[0] = parts[0] * ((1 - self.noise) / parts[0].sum())
        return Mixture(parts[0], parts[1], parts[2], self.noise, self.noise_log_density)

    def part(self, components: list[int]) -> "Mixture":
        """These components with the weights that they have, and no noise."""
        return Mixture(
            self.weights[components], self.means[components], self.covariances[components]
        )

    def without(self, *components: int) -> Array:
        """The indices of all other components."""
        kept = np.ones(len(self), np.bool_)
        kept[list(components)] = False
        return np.flatnonzero(kept)

    def with_noise(self, weight: float, log_density: float) -> "Mixture":
        weights = self.weights * ((1 - weight) / self.weights.sum())
        return Mixture(weights, self.means, self.covariances, weight, log_density)

    def with_gaussians(self, means: Array, covariances: Array) -> "Mixture":
        """The same weights and noise, as for the same mixture in other coordinates."""
        means, covariances = np.ascontiguousarray(means), np.ascontiguousarray(covariances)
        return Mixture(self.weights, means, covariances, self.noise, self.noise_log_density)

    def marginal(self, columns: Array) -> "Mixture":
        covariances = self.covariances[:, columns][:, :, columns]
        return self.with_gaussians(self.means[:, columns], covariances)

    def pooled(self, components: Array) -> "Mixture":
        """One component with the weight, mean and covariance of these together."""
        weight = self.weights[components].sum()
        shares = self.weights[components] / weight
        mean = shares @ self.means[components]
        apart = self.means[components] - mean
        spread = self.covariances[components] + apart[:, :, None] * apart[:, None, :]
        return Mixture(np.array([weight]), mean[None], np.tensordot(shares, spread, 1)[None])

    def distances(self, others: Array) -> Array:
        """The Mahalanobis distance of each row of `others` (K, d) from its own component."""
        white = np.einsum("kij,kj->ki", self.factors.whiteners, others - self.means)
        result: Array = np.sqrt(2 * (white**2).sum(axis=1))
        return result


@kernel
def _factorise(
    weights: Array,
    means: Array,
    covariances: Array,
    whiteners: Array,
    shifts: Array,
    offsets: Array,
) -> tuple[bool, bool]:
    count, d = means.shape
    root = np.empty((d, d))
    needs_float64, positive = False, True
    for k in range(count):
        offsets[k] = math.log(weights[k]) - 0.5 * d * math.log(2 * math.pi)
        for i in range(d):
            for j in range(i + 1):
                rest = covariances[k, i, j]
                for m in range(j):
                    rest -= root[i, m] * root[j, m]
                if j < i:
                    root[i, j] = rest / root[j, j]
                    continue
                variance = abs(covariances[k, i, i])
                if not rest > 1e-14 * variance:
                    positive = False
                    covariances[k, i, i] += abs(rest) - rest + 1e-13 * variance + 1e-300
                    rest = abs(rest) + 1e-13 * variance + 1e-300
                root[i, i] = math.sqrt(rest)
                # Seven digits must resolve the component where it lies, and across its length.
                needs_float64 |= rest < max(1e-7 * means[k, i] ** 2, 1e-4 * variance, 1e-12)
            offsets[k] -= math.log(root[i, i])
            whiteners[k, i, i] = math.sqrt(0.5) / root[i, i]
            for m in range(i):
                ratio = root[i, m] / root[i, i]
                for j in range(m + 1):
                    whiteners[k, i, j] -= ratio * whiteners[k, m, j]
            for j in range(i + 1):
                shifts[k, i] -= whiteners[k, i, j] * means[k, j]
    return needs_float64, positive


def bhattacharyya(a: Mixture, i: Array, b: Mixture, j: Array) -> Array:
    """The distance between each component `i` of one mixture and the matching `j` of another."""
    middle = Mixture(np.ones(len(i)), a.means[i], (a.covariances[i] + b.covariances[j]) / 2)
    spreads = middle.entropies - (a.entropies[i] + b.entropies[j]) / 2
    result: Array = middle.distances(b.means[j]) ** 2 / 8 + spreads
    return result
