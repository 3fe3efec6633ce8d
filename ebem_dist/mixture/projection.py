"""Wide data: the few directions in which clusters can differ.

Components share one round Gaussian in all other directions, as in probabilistic PCA. So a mixture
in the projection is exactly a mixture in all the columns, with low-rank covariances.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.mixture.gaussians import Mixture
from ebem_dist.mixture.kernels import FARTHEST

MOST_AXES = 24
_RIDGE = 0.01
"""Keeps a regression on columns that are nearly alike, or mostly missing, from running wild."""


@dataclass(frozen=True, eq=False)
class Projection:
    """Coordinates are `(values - centre) / scale @ axes`."""

    centre: Array
    scale: Array
    axes: Array
    """(d, q), with orthonormal columns."""
    residual: float
    """The variance in each direction that is left out."""

    @classmethod
    def of(cls, sample: Array, blur: Array, telling: Callable[[Array], Array]) -> "Projection":
        """The principal axes that stand out from noise, in a sample (n, d) with values near 1.

        Each column is first divided by its noise, the part of it that the others do not predict, so
        that neither units nor order matter. Clusters in a single column make no principal axis, so
        `telling` names, best first, the columns of what is left that are wanted too.
        """
        missing = np.isnan(sample)
        filled = np.where(missing, np.nansum(sample, 0) / (~missing).sum(0).clip(1), sample)
        for _ in range(3 if missing.any() else 0):  # Fill in from the axes, and find them again.
            rough = cls._of_whole(filled, blur, lambda _: np.empty(0, np.intp))
            guess = np.nan_to_num(rough.apply(sample)[0]) @ rough.axes.T
            guess += math.sqrt(rough.residual) * np.random.default_rng(0).normal(size=guess.shape)
            filled = np.where(missing, rough.centre + guess * rough.scale, sample)
        return cls._of_whole(filled, blur, lambda left: telling(np.where(missing, np.nan, left)))

    @classmethod
    def _of_whole(
        cls, sample: Array, blur: Array, telling: Callable[[Array], Array]
    ) -> "Projection":
        mean = sample.mean(axis=0)
        centred = sample - mean
        n, d = centred.shape
        variances, axes = principal_axes(centred)
        ridge = _RIDGE + d / n
        noise = np.sqrt(ridge / (1 - axes**2 @ (variances / (variances + ridge))) + blur**2)
        centred /= noise
        variances, axes = principal_axes(centred)
        # Noise alone reaches the upper edge of the Marchenko-Pastur law, which its median fixes.
        aspect = min(n, d) / max(n, d)
        edge = 1.1 * np.median(variances) * (1 + math.sqrt(aspect)) ** 2 / (1 - aspect / 3)
        most = max(min(MOST_AXES, math.isqrt(n) // 2, d - 1), 2)
        chosen = axes[:, : min(int((variances > edge).sum()), most)]
        left = centred - centred @ chosen @ chosen.T
        left += blur / noise * np.random.default_rng(1).standard_normal(left.shape)
        columns = np.arange(d)[:, None] == telling(left)[: most - chosen.shape[1]]
        count = max(chosen.shape[1] + columns.shape[1], 2)
        axes = np.linalg.qr(np.c_[chosen, columns, axes[:, chosen.shape[1] : 2]][:, :count])[0]
        axes *= np.where(axes.sum(axis=0) < 0, -1, 1)
        residual = (variances.sum() - (centred @ axes).var(axis=0).sum()) / (d - count)
        residual = (residual + np.mean((blur / noise) ** 2)) / variances[0]
        return cls(mean, noise * math.sqrt(variances[0]), axes, max(residual, 1e-12))

    def apply(self, values: Array) -> tuple[Array, Array]:
        """The coordinates (n, q) of (n, d) values, and the log-density of what they leave out.

        Missing values are passed over, by least squares on the others.
        """
        with np.errstate(over="ignore"):
            standard = ((values - self.centre) / self.scale).clip(-FARTHEST, FARTHEST)
        (d, q), present = self.axes.shape, np.isfinite(values)
        partial = np.flatnonzero(~present.all(axis=1))
        standard[partial] = np.where(present[partial], standard[partial], 0)
        along = standard @ self.axes
        coordinates, seen = along.copy(), present[partial].astype(np.float64)
        free, log_scale = (
            np.full(len(values), d - q),
            np.full(len(values), np.log(self.scale).sum()),
        )
        if len(partial):
            outer = (self.axes[:, :, None] * self.axes[:, None, :]).reshape(d, -1)
            gram = ((seen + _RIDGE * (1 - seen) / d) @ outer).reshape(-1, q, q)
            coordinates[partial] = np.linalg.solve(gram, along[partial, :, None])[..., 0]
            coordinates[partial[~seen.any(axis=1)]] = np.nan
            free[partial], log_scale[partial] = seen.sum(axis=1) - q, seen @ np.log(self.scale)
        squares = np.einsum("ij,ij->i", standard, standard) - (along * coordinates).sum(axis=1)
        spread = np.maximum(free, 0) * math.log(2 * math.pi * self.residual)
        return coordinates, -(np.maximum(squares, 0) / self.residual + spread) / 2 - log_scale

    def project(self, mixture: Mixture) -> Mixture:
        """From all the columns to the coordinates."""
        matrix = self.axes / self.scale[:, None]
        means = (mixture.means - self.centre) @ matrix
        return mixture.with_gaussians(means, matrix.T @ mixture.covariances @ matrix)

    def lift(self, mixture: Mixture) -> Mixture:
        """From the coordinates to all the columns."""
        matrix = self.axes * self.scale[:, None]
        inside = mixture.covariances - self.residual * np.eye(mixture.dimension)
        covariances = matrix @ inside @ matrix.T + np.diag(self.residual * self.scale**2)
        return mixture.with_gaussians(self.centre + mixture.means @ matrix.T, covariances)


def principal_axes(centred: Array) -> tuple[Array, Array]:
    """The variances (r,), largest first, and the axes (d, r) of (n, d) rows; r = min(n - 1, d)."""
    n, d = centred.shape
    if n > d:
        variances, axes = np.linalg.eigh(centred.T @ centred / n)
        return np.maximum(variances[::-1], 0), axes[:, ::-1]
    variances, scores = np.linalg.eigh(centred @ centred.T / n)
    axes = centred.T @ scores[:, :0:-1]
    return np.maximum(variances[:0:-1], 0), axes / (np.linalg.norm(axes, axis=0) + 1e-300)
