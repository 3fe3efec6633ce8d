"""Entropy and the Gaussianity gap, freed of each estimator's bias.

An estimator reads a whitened sample, and what it reads on true Gaussians of the same size and
dimension is subtracted.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ebem_dist.arrays import Array
from ebem_dist.entropy.neighbours import knn_entropy
from ebem_dist.entropy.parzen import parzen_entropy, parzen_rule_entropy
from ebem_dist.entropy.spanning import mst_entropy, trim
from ebem_dist.errors import InputError, UsageError

LARGEST_SAMPLE = 8192
"""The estimators compare all pairs, so larger samples are thinned to this size."""


class Estimator(NamedTuple):
    read: Callable[[Array], float]
    select: Callable[[Array], Array] | None = None


ESTIMATORS = {
    "knn": Estimator(knn_entropy),
    "mst": Estimator(mst_entropy),
    "kmst": Estimator(mst_entropy, trim),
    "parzen": Estimator(parzen_entropy),
    "parzen-rule": Estimator(parzen_rule_entropy),
}


def entropy(x: ArrayLike, estimator: str = "knn") -> float:
    """The Shannon entropy, in nats, of the distribution behind (n, d) or (n,) continuous data."""
    ceiling, gap = _measure(_checked(x, estimator), estimator, np.float64)
    return ceiling - gap


def gaussianity_gap(x: ArrayLike, estimator: str = "knn") -> float:
    """How far, in nats, the entropy lies below that of a Gaussian with the same covariance."""
    return _measure(_checked(x, estimator), estimator, np.float64)[1]


def component_gap(sample: Array, estimator: str) -> float:
    """The gap of a component's sample, or 0 if that is too small to show one."""
    if len(sample) < _least(sample.shape[1]):
        return 0.0
    # Sizes come from a coarse ladder, so that few calibrations are needed.
    size = int(2 ** (math.floor(math.log2(len(sample)) * 3) / 3))
    return _measure(sample[np.arange(size) * len(sample) // size], estimator, np.float32)[1]


def _least(d: int) -> int:
    return 2 * d + 10


def _checked(x: ArrayLike, estimator: str) -> Array:
    if estimator not in ESTIMATORS:
        raise UsageError(f"Unknown estimator {estimator!r}. Use one of {', '.join(ESTIMATORS)}.")
    sample = np.asarray(x, np.float64)
    sample = sample.reshape(len(sample), -1)
    sample = np.unique(sample[np.isfinite(sample).all(axis=1)], axis=0)
    if len(sample) < (least := _least(sample.shape[1])):
        raise InputError(f"Entropy needs {least} distinct, finite points; there are {len(sample)}.")
    return sample[np.random.default_rng(0).permutation(len(sample))[:LARGEST_SAMPLE]]


def _measure(sample: Array, estimator: str, dtype: Any) -> tuple[float, float]:
    """The entropy of the Gaussian with the sample's covariance, and the gap below it."""
    d = sample.shape[1]
    log_volume, reading = _read(sample, estimator, dtype)
    own_volume, own_reading = _on_gaussians(len(sample), d, estimator, dtype)
    ceiling = d / 2 * math.log(2 * math.pi * math.e) + log_volume - own_volume
    return ceiling, own_reading - reading


def _read(sample: Array, estimator: str, dtype: Any) -> tuple[float, float]:
    read, select = ESTIMATORS[estimator]
    white, log_volume = _whiten(sample)
    if select is not None:
        white, more = _whiten(select(white))
        log_volume += more
    return log_volume, read(white.astype(dtype))


def _whiten(sample: Array) -> tuple[Array, float]:
    centred = sample - sample.mean(axis=0)
    covariance = centred.T @ centred / len(sample)
    root = np.linalg.cholesky(covariance + np.diag(covariance.diagonal() * 1e-12 + 1e-300))
    return centred @ np.linalg.inv(root).T, float(np.log(root.diagonal()).sum())


@cache
def _on_gaussians(n: int, d: int, estimator: str, dtype: Any) -> tuple[float, float]:
    rng = np.random.default_rng([n, d])
    repeats = min(16, max(2, 8192 // n))
    readings = [_read(rng.standard_normal((n, d)), estimator, dtype) for _ in range(repeats)]
    log_volume, reading = np.mean(readings, axis=0)
    return float(log_volume), float(reading)
