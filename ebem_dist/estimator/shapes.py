"""Between full covariance matrices and the shapes in which GaussianMixture gives and takes them."""

from typing import Any

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.errors import UsageError
from ebem_dist.mixture.gaussians import Mixture
from ebem_dist.mixture.preparation import Preparation
from ebem_dist.mixture.profile import fill_limits
from ebem_dist.mixture.summary import Summary


def narrow(matrices: Array, covariance_type: str) -> Array:
    diagonals = np.einsum("kii->ki", matrices)
    views = {"tied": matrices[0], "diag": diagonals, "spherical": diagonals[:, 0]}
    return views.get(covariance_type, matrices)  # type: ignore[no-any-return]


def start(estimator: Any, summary: Summary) -> Mixture | None:
    """The mixture that the initial values describe; those not given are taken from the data."""
    if estimator.means_init is None:
        if estimator.weights_init is not None or estimator.precisions_init is not None:
            raise UsageError("weights_init and precisions_init need means_init. Give that too.")
        return None
    d, count = summary.rows.shape[1], estimator.n_components or len(estimator.means_init)
    means = _checked("means_init", estimator.means_init, (count, d))
    weights = np.ones(count)
    if estimator.weights_init is not None:
        weights = _checked("weights_init", estimator.weights_init, (count,))
        if (weights <= 0).any():
            raise UsageError("weights_init must be positive. Leave out components without weight.")
    if estimator.precisions_init is None:
        transform = estimator.get_params()["transform"] or "none"
        rows = summary.rows[:: len(summary.rows) // 8192 + 1]
        rows = Preparation.of(transform, fill_limits(summary)).apply(rows)
        variances = np.nanvar(rows, axis=0, dtype=np.float64) / count ** (2 / d)
        covariances = np.tile(np.diag(np.where(variances > 0, variances, 1)), (count, 1, 1))
    else:
        covariances = _covariances(estimator.precisions_init, estimator.covariance_type, count, d)
    return Mixture(weights / weights.sum(), means, covariances)


def _covariances(precisions: Any, covariance_type: str, count: int, d: int) -> Array:
    identity = np.tile(np.eye(d), (count, 1, 1))
    given = _checked("precisions_init", precisions, narrow(identity, covariance_type).shape)
    diagonal = covariance_type in ("diag", "spherical")
    matrices = identity * given.reshape(count, -1, 1) if diagonal else given + 0 * identity
    if np.linalg.eigvalsh(matrices).min() <= 0:
        raise UsageError("precisions_init must be positive definite. Correct it.")
    return np.linalg.inv(matrices)


def _checked(name: str, value: Any, shape: tuple[int, ...]) -> Array:
    array = np.array(value, np.float64, order="C")
    if array.shape != shape or not np.isfinite(array).all():
        raise UsageError(f"{name} has shape {array.shape}. Give finite numbers of shape {shape}.")
    return array
