"""Wide data: the few directions in which clusters can differ.

Components share one round Gaussian in all other directions, as in probabilistic PCA. So a mixture
in the projection is exactly a mixture in all the columns, with low-rank covariances.
"""

import math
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
    def of(cls, sample: Array, blur: Array, gaps: Array) -> "Projection":
        """The principal axes that stand out from noise, in a sample (n, d) with values near 1.

        Each column is first divided by its noise, so that neither units nor order matter. That is
        the part of it that the other columns do not predict, or the width of its humps if that is
        less: its entropy gap, in `gaps`, says how much narrower they are than the whole column.
        """
        mean = np.nansum(sample, axis=0) / np.maximum((sample == sample).sum(axis=0), 1)
        standard = np.nan_to_num(sample - mean)
        n, d = standard.shape
        variances, axes = principal_axes(standard)
        ridge = _RIDGE + d / n
        unpredicted = ridge / (1 - axes**2 @ (variances / (variances + ridge)))
        in_humps = (standard.var(axis=0) + ridge) * np.exp(-2 * gaps)
        noise = np.sqrt(np.minimum(unpredicted, in_humps) + blur**2)
        variances, axes = principal_axes(standard / noise)
        # Noise alone reaches the upper edge of the Marchenko-Pastur law, which its median fixes.
        aspect = min(n, d) / max(n, d)
        edge = 1.1 * np.median(variances) * (1 + math.sqrt(aspect)) ** 2 / (1 - aspect / 3)
        count = max(min(int((variances > edge).sum()), MOST_AXES, math.isqrt(n) // 2), 2)
        unit = math.sqrt(variances[0])
        residual = variances[count:].sum() / (d - count) + np.mean((blur / noise) ** 2)
        axes = axes[:, :count] * np.where(axes[:, :count].sum(axis=0) < 0, -1, 1)
        return cls(mean, noise * unit, axes, residual / unit**2 + 1e-12)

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
    _, singular, transposed = np.linalg.svd(centred, full_matrices=False)
    return singular[:-1] ** 2 / n, transposed[:-1].T
