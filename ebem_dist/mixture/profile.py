"""From a summary to standard coordinates: scale, lattice, and columns that add nothing."""

from dataclasses import dataclass

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.mixture.block import Frame
from ebem_dist.mixture.gaussians import Mixture
from ebem_dist.mixture.summary import Summary, thin

_LOOK = 8192
"""Rows that suffice for quantiles, the lattice and correlations."""


@dataclass(frozen=True, eq=False)
class Profile:
    """Per column of the raw rows."""

    low: Array
    high: Array
    centre: Array
    scale: Array
    span: Array
    """From the 0.5% quantile to the 99.5% one."""
    step: Array
    """The spacing of the lattice on which the values lie, or 0."""
    levels: Array
    """How many distinct values were seen."""

    @classmethod
    def of(cls, summary: Summary) -> "Profile":
        rows, weights = thin(summary.rows, summary.weights, _LOOK, np.random.default_rng(0))
        low, high = (f(summary.extremes, axis=0).astype(np.float64) for f in (np.min, np.max))
        columns = [_describe(column.astype(np.float64), weights) for column in rows.T]
        centre, scale, span, step, levels = np.array(columns).T.copy()
        for fallback in (span, high - low, abs(centre), 1.0):
            scale = np.where(scale > 0, scale, fallback)
        return cls(low, high, centre, scale, span, step, levels)

    def lattice(self, least_levels: int, whole: bool) -> Array:
        """The step where enough levels show it; else 1 for `whole` numbers, or 0."""
        integral = whole & (self.step % 1 == 0) & (self.centre % 1 == 0) & (self.step > 0)
        return np.where(self.levels >= least_levels, self.step, integral.astype(np.float64))


def _describe(column: Array, weights: Array) -> tuple[float, ...]:
    order = np.argsort(column)
    values, running = column[order], np.cumsum(weights[order])
    shares = np.array([0.005, 0.16, 0.5, 0.84, 0.995]) * running[-1]
    least, lower, median, upper, most = values[np.searchsorted(running, shares)]
    gaps = np.diff(values)
    gaps = gaps[gaps > 0]
    scale = max((upper - lower) / 2, (most - least) / 100)
    return median, scale, most - least, _step(gaps, len(values), weights), len(gaps) + 1


def _step(gaps: Array, count: int, weights: Array) -> float:
    """The spacing of which nearly all gaps between values are multiples, if values repeat."""
    if not len(gaps) or (len(gaps) == count - 1 and weights.max() < 2):
        return 0.0
    step = float(np.sort(gaps)[len(gaps) // 10])
    multiples = gaps / step
    return step if np.mean(abs(multiples - np.rint(multiples)) < 0.02) >= 0.8 else 0.0


@dataclass(frozen=True, eq=False)
class Transform:
    """Standard coordinates, and the way back to every column in its own units."""

    frame: Frame
    origin: Array
    axes: Array
    """(all columns, kept columns): `raw = origin + axes @ standard`."""
    spare: Array
    """The variance that a dropped column has of its own."""

    @classmethod
    def of(
        cls,
        summary: Summary,
        frame: Frame,
        wanted: Array | None,
        *,
        drop_constant: bool,
        drop_dependent: bool,
    ) -> "Transform":
        """`frame` covers every column. Redundant columns become functions of the kept ones."""
        d = len(frame.columns)
        kept, origin, axes = frame.columns, frame.centre.copy(), np.eye(d)
        spare = np.full(d, 1e-30)
        if wanted is not None:
            kept, others = wanted, np.setdiff1d(kept, wanted)
            values = summary.rows[:, others]
            origin[others] = np.average(values, axis=0, weights=summary.weights)
            spare[others] += np.average((values - origin[others]) ** 2, 0, summary.weights)
        varies = summary.extremes.max(axis=0) > summary.extremes.min(axis=0)
        if drop_constant:
            kept = kept[varies[kept]] if varies[kept].any() else kept[:1]
        if drop_dependent and len(kept) > 1:
            for column, (intercept, slopes) in _dependent(summary, frame, kept).items():
                kept = kept[kept != column]
                axes[column] = slopes
                origin[column] += intercept * frame.scale[column]
        reduced = Frame(kept, frame.centre[kept], frame.scale[kept])
        return cls(reduced, origin, axes[:, kept] * frame.scale[:, None], spare)

    @property
    def log_volume(self) -> float:
        """Subtract this from a standard log-density to have it in the data's units."""
        return float(np.log(self.frame.scale).sum())

    def restore(self, mixture: Mixture) -> Mixture:
        means = self.origin + mixture.means @ self.axes.T
        covariances = self.axes @ mixture.covariances @ self.axes.T
        dropped = np.setdiff1d(np.arange(len(self.origin)), self.frame.columns)
        # A sliver of variance of their own keeps the whole matrix positive definite.
        covariances[:, dropped, dropped] *= 1 + 1e-6
        covariances[:, dropped, dropped] += self.spare[dropped]
        density = mixture.noise_log_density - self.log_volume
        return Mixture(mixture.weights, means, covariances, mixture.noise, density)

    def standardise(self, mixture: Mixture) -> Mixture:
        scale = self.frame.scale
        covariances = mixture.marginal(self.frame.columns).covariances / np.outer(scale, scale)
        means = self.frame.apply(mixture.means)
        density = mixture.noise_log_density + self.log_volume
        return Mixture(mixture.weights, means, covariances, mixture.noise, density)


def _dependent(summary: Summary, frame: Frame, columns: Array) -> dict[int, tuple[float, Array]]:
    """Columns that are, to rounding, affine in earlier ones, with their intercept and slopes."""
    look = frame.apply(summary.rows[:: -(-len(summary.rows) // _LOOK)])
    mean = look.mean(axis=0)
    gram = (look - mean).T @ (look - mean)
    residual = gram.copy()
    basis: list[int] = []
    found = {}
    for j in columns.tolist():
        if residual[j, j] > 1e-10 * gram[j, j]:
            basis.append(j)
            residual -= np.outer(residual[j], residual[j] / residual[j, j])
        elif basis:
            slopes = np.zeros(len(mean))
            slopes[basis] = np.linalg.solve(gram[np.ix_(basis, basis)], gram[basis, j])
            intercept = mean[j] - slopes @ mean
            rows = frame.apply(np.concatenate([summary.rows, summary.extremes]))
            error = abs(rows[:, j] - rows @ slopes - intercept)
            if (error <= 1e-5 * (1 + abs(rows[:, j]))).all():
                found[j] = intercept, slopes
    return found
