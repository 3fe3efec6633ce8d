"""Which rows a model explains badly."""

from dataclasses import dataclass

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.mixture.predictor import Predictor

OUTLIER_SHARE = 0.001
"""The share of the fitted data that counts as badly explained."""
_DRAWN = 1 << 14
_SLACK = 0.05
"""The share of a left-out column's spread by which it may always stray, as rounding makes it."""


@dataclass(frozen=True, eq=False)
class OutlierRule:
    log_density: float
    """Rows under this are badly explained."""
    regression: Array | None = None
    """(1 + r, d). Where the density sees only r coordinates, all d columns as a function of those.

    A row can lie far from this plane and still have a high density: a colour image does, under a
    model of grey ones.
    """
    limits: Array | None = None
    """(d,) how far each column may lie from the plane."""

    @classmethod
    def of(
        cls, predictor: Predictor, rows: Array | None = None, weights: Array | None = None
    ) -> "OutlierRule":
        """From a weighted sample of the fitted rows, or else from rows that the model would give."""
        if rows is None:
            rows, weights, _ = draw(predictor, _DRAWN)
        densities = predictor.log_densities(rows)
        known = np.isfinite(densities)
        if not known.any():
            return cls.of(predictor)
        weights = None if weights is None else weights[known]
        least = np.quantile(densities[known], OUTLIER_SHARE, weights=weights, method="inverted_cdf")
        if len(predictor.columns) == rows.shape[1]:
            return cls(float(least) - 1e-6)
        rows = rows[known][:: known.sum() * len(predictor.columns) // (8 * _DRAWN) + 1]
        basis, values = _sides(predictor, rows)[0], predictor.complete(rows)
        values = np.where(np.isnan(prepared := predictor.prepare(rows)), values, prepared)
        centre, spread = basis[:, 1:].mean(axis=0), basis[:, 1:].std(axis=0) + 1e-300
        standard = np.column_stack([basis[:, 0], (basis[:, 1:] - centre) / spread])
        regression = np.linalg.lstsq(standard, values)[0]
        regression[1:] /= spread[:, None]
        regression[0] -= centre @ regression[1:]
        usual = np.quantile(abs(values - basis @ regression), 1 - OUTLIER_SHARE, axis=0)
        floor = _SLACK * values.std(axis=0) + 1e-6 * abs(values).max(axis=0)
        # Of a column that had no values, nothing is known.
        limits = np.where(np.isnan(prepared).all(axis=0), np.inf, 2 * usual + floor)
        return cls(float(least) - 1e-6, regression, limits)

    def flags(self, predictor: Predictor, rows: Array, log_densities: Array) -> Array:
        """Whether each of (n, d) rows, whose log-densities these are, is badly explained."""
        return (log_densities < self.log_density) | self.off_plane(predictor, rows)

    def off_plane(self, predictor: Predictor, rows: Array) -> Array:
        if self.regression is None:
            return np.zeros(len(rows), bool)
        basis, values = _sides(predictor, rows)
        return np.asarray((abs(values - basis @ self.regression) > self.limits).any(axis=1))


def _sides(predictor: Predictor, rows: Array) -> tuple[Array, Array]:
    """The regression's inputs, after a column of ones, and its outputs."""
    basis = np.column_stack([np.ones(len(rows)), predictor.coordinates(rows)])
    return basis, predictor.prepare(rows).astype(np.float64)


def draw(predictor: Predictor, size: int) -> tuple[Array, Array, Array]:
    """About `size` rows, equally many from each Gaussian: the rows, weights and components."""
    mixture, rng = predictor.mixture, np.random.default_rng(0)
    each, parts = max(64, size // len(mixture)), []
    for mean, covariance in zip(mixture.means, mixture.covariances, strict=True):
        scale = np.sqrt(covariance.diagonal()).clip(1e-150)
        # Taken over all columns, a covariance may be singular.
        root = np.linalg.cholesky(covariance / np.outer(scale, scale) + 1e-9 * np.eye(len(mean)))
        parts.append(mean + rng.standard_normal((each, len(mean))) @ root.T * scale)
    components = np.repeat(np.arange(len(mixture)), each)
    return predictor.original(np.concatenate(parts)), mixture.weights[components] / each, components
