"""Entropy and the Gaussianity gap, freed of each estimator's bias.

An estimator reads a whitened sample, and what it reads on true Gaussians of the same size and
dimension is subtracted. Of more than a few dimensions, it reads the least Gaussian ones.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ebem_dist.arrays import Array
from ebem_dist.entropy.axes import JOINT_AXES, least_gaussian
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
    sample = _checked(x, estimator)
    n, d = sample.shape
    if n <= d + 1:
        raise InputError(
            f"Entropy in {d} dimensions needs more than {d + 1} points; there are {n}."
        )
    # The sample's log-determinant reads low by the mean logs of these chi-squared variables.
    freedom = n - 1 - np.arange(d)
    shortfall = float((np.log(freedom / n) - 1 / freedom).sum()) / 2
    ceiling = d / 2 * math.log(2 * math.pi * math.e) + _whiten(sample)[1] - shortfall
    return float(ceiling - _gap(sample, estimator, np.float64))


def gaussianity_gap(x: ArrayLike, estimator: str = "knn") -> float:
    """How far, in nats, the entropy lies below that of a Gaussian with the same covariance."""
    return _gap(_checked(x, estimator), estimator, np.float64)


def component_gap(sample: Array, estimator: str) -> float:
    """The gap of a component's sample, or 0 if that is too small to show one."""
    if len(sample) < _least(sample.shape[1]):
        return 0.0
    # Sizes come from a coarse ladder, so that few calibrations are needed.
    size = int(2 ** (math.floor(math.log2(len(sample)) * 3) / 3))
    return _gap(sample[np.arange(size) * len(sample) // size], estimator, np.float32)


def _least(d: int) -> int:
    return 2 * min(d, JOINT_AXES) + 10


def _checked(x: ArrayLike, estimator: str) -> Array:
    if estimator not in ESTIMATORS:
        raise UsageError(f"Unknown estimator {estimator!r}. Use one of {', '.join(ESTIMATORS)}.")
    sample = np.asarray(x, np.float64)
    sample = sample.reshape(len(sample), -1)
    sample = np.unique(sample[np.isfinite(sample).all(axis=1)], axis=0)
    if len(sample) < (least := _least(sample.shape[1])):
        raise InputError(f"Entropy needs {least} distinct, finite points; there are {len(sample)}.")
    return sample[np.random.default_rng(0).permutation(len(sample))[:LARGEST_SAMPLE]]


def _gap(sample: Array, estimator: str, dtype: Any) -> float:
    own = np.empty(0)
    if sample.shape[1] >= JOINT_AXES:
        sample, own = least_gaussian(sample)
    joint = _on_gaussians(*sample.shape, estimator, dtype) - _read(sample, estimator, dtype)
    if not own.any():
        return joint
    # Both are lower bounds. Few points show thin humps along one axis better than in several.
    return float(max(joint + own[JOINT_AXES:].sum(), own.sum()))


def _read(sample: Array, estimator: str, dtype: Any) -> float:
    read, select = ESTIMATORS[estimator]
    white = _whiten(sample)[0]
    return read((white if select is None else _whiten(select(white))[0]).astype(dtype))


def _whiten(sample: Array) -> tuple[Array, float]:
    centred = sample - sample.mean(axis=0)
    covariance = centred.T @ centred / len(sample)
    root = np.linalg.cholesky(covariance + np.diag(covariance.diagonal() * 1e-12 + 1e-300))
    return centred @ np.linalg.inv(root).T, float(np.log(root.diagonal()).sum())


@cache
def _on_gaussians(n: int, d: int, estimator: str, dtype: Any) -> float:
    rng = np.random.default_rng([n, d])
    repeats = min(16, max(2, 8192 // n))
    readings = [_read(rng.standard_normal((n, d)), estimator, dtype) for _ in range(repeats)]
    return float(np.mean(readings))
