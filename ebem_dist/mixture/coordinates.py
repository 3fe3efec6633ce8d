"""The coordinates in which a mixture is fitted, and the way back to the data's columns."""

from dataclasses import dataclass, replace

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.mixture.block import Frame
from ebem_dist.mixture.gaussians import Mixture
from ebem_dist.mixture.profile import LOOK
from ebem_dist.mixture.projection import Projection
from ebem_dist.mixture.summary import Summary


@dataclass(frozen=True, eq=False)
class Coordinates:
    frame: Frame
    origin: Array
    """(d,): where a column that is left out lies."""
    spare: Array
    """(d,): the variance that such a column has of its own."""
    slopes: dict[int, Array]
    """For a column that is a function of the kept ones: it is `origin + slopes @ kept`."""

    @classmethod
    def of(cls, summary: Summary, frame: Frame, kept: Array, drop_dependent: bool) -> "Coordinates":
        """Standard coordinates for the `kept` columns of a `frame` that covers them all."""
        origin, spare = frame.centre.copy(), (1e-15 * frame.scale) ** 2
        for j in np.setdiff1d(frame.columns, kept):
            column = summary.rows[:, j].astype(np.float64)
            if (present := ~np.isnan(column)).any():
                apart, weights = column[present] - origin[j], summary.weights[present]
                shift = np.average(apart, weights=weights)
                origin[j] += shift
                spare[j] += np.average((apart - shift) ** 2, weights=weights)
        dependent = _dependent(summary, frame, kept) if drop_dependent and len(kept) > 1 else {}
        kept, slopes = np.setdiff1d(kept, list(dependent)).astype(np.intp), {}
        for j, (intercept, standard) in dependent.items():
            slopes[j] = standard[kept] * frame.scale[j] / frame.scale[kept]
            origin[j] += intercept * frame.scale[j] - slopes[j] @ frame.centre[kept]
        return cls(Frame(kept, frame.centre[kept], frame.scale[kept]), origin, spare, slopes)

    def projected(self, projection: Projection) -> "Coordinates":
        q = projection.axes.shape[1]
        return replace(self, frame=Frame(self.frame.columns, np.zeros(q), np.ones(q), projection))

    def variances(self, sigmas: Array) -> Array:
        """The variances along the axes of independent noise with this σ in each column."""
        own, projection = sigmas[self.frame.columns], self.frame.projection
        if projection is not None:
            result: Array = (own / projection.scale) ** 2 @ projection.axes**2
            return result
        result = (own / self.frame.scale) ** 2
        return result

    @property
    def log_volume(self) -> float:
        """Subtract this from a mean log-density in the coordinates to have it in the data's units."""
        if (projection := self.frame.projection) is None:
            return float(np.log(self.frame.scale).sum())
        d, q = projection.axes.shape
        left_out = (d - q) / 2 * (np.log(2 * np.pi * projection.residual) + 1)
        return float(np.log(projection.scale).sum() + left_out)

    def restore(self, mixture: Mixture) -> Mixture:
        """From the coordinates to all the columns, in their own units."""
        frame, kept, d = self.frame, self.frame.columns, len(self.origin)
        own = Mixture(
            mixture.weights,
            frame.centre + mixture.means * frame.scale,
            mixture.covariances * np.outer(frame.scale, frame.scale),
            mixture.noise,
            mixture.noise_log_density - float(np.log(frame.scale).sum()),
        )
        own = own if frame.projection is None else frame.projection.lift(own)
        if len(kept) == d:
            return own
        means = np.tile(self.origin, (len(own), 1))
        covariances = np.tile(np.diag(self.spare), (len(own), 1, 1))
        means[:, kept], covariances[:, kept[:, None], kept] = own.means, own.covariances
        for j, slopes in self.slopes.items():
            means[:, j] += own.means @ slopes
            covariances[:, j] = covariances[:, :, j] = covariances[:, :, kept] @ slopes
            # A sliver of variance of its own keeps the whole matrix positive definite.
            covariances[:, j, j] = covariances[:, j, kept] @ slopes * (1 + 1e-6) + self.spare[j]
        return own.with_gaussians(means, covariances)

    def standardise(self, mixture: Mixture) -> Mixture:
        """The inverse of `restore`."""
        frame, own = self.frame, mixture.marginal(self.frame.columns)
        own = own if frame.projection is None else frame.projection.project(own)
        return Mixture(
            own.weights,
            (own.means - frame.centre) / frame.scale,
            own.covariances / np.outer(frame.scale, frame.scale),
            own.noise,
            own.noise_log_density + float(np.log(frame.scale).sum()),
        )


def _dependent(summary: Summary, frame: Frame, columns: Array) -> dict[int, tuple[float, Array]]:
    """Columns that are, to rounding, affine in earlier ones, with their intercept and slopes."""

    def whole(rows: Array) -> Array:
        standard = frame.apply(rows)
        result: Array = np.nan_to_num(standard[~np.isnan(standard[:, columns]).any(axis=1)])
        return result

    sample = whole(summary.rows[:: -(-len(summary.rows) // LOOK)])
    if len(sample) <= len(columns) + 1:
        return {}  # So few rows lie in a plane whatever the columns are.
    mean = sample.mean(axis=0)
    gram = (sample - mean).T @ (sample - mean)
    residual = gram.copy()
    basis: list[int] = []
    found, rows = {}, None
    for j in columns.tolist():
        if residual[j, j] > 1e-10 * gram[j, j]:
            basis.append(j)
            residual -= np.outer(residual[j], residual[j] / residual[j, j])
        elif basis:
            slopes = np.zeros(len(mean))
            slopes[basis] = np.linalg.solve(gram[np.ix_(basis, basis)], gram[basis, j])
            intercept = mean[j] - slopes @ mean
            rows = whole(np.concatenate([summary.rows, summary.extremes])) if rows is None else rows
            error = abs(rows[:, j] - rows @ slopes - intercept)
            if (error <= 1e-5 * (1 + abs(rows[:, j]))).all():
                found[j] = intercept, slopes
    return found
