"""Linear projections of many features onto a few axes, and three ways to choose the axes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.imaging.grids import group_sums

_VALUES = 1 << 16
"""Values that are projected at a time, so that their float64 copy stays in the cache."""
_PAIRS = 1 << 15
_CLUSTERS = 6
_CLASS_AXES = 12
_ABOVE_CHANCE = 1.2
"""An axis holds signal if its variance is this far above what noise alone could give."""


@dataclass(frozen=True, eq=False)
class Reduction:
    centre: Array
    """(d,)"""
    axes: Array
    """(d, k)"""
    loadings: Array
    """(d, k): how each feature follows the axes, from which a missing one is estimated."""
    residuals: Array
    """(d,): the variance of each feature that the axes leave unexplained."""

    @classmethod
    def of(cls, rows: Array, axes: Array) -> "Reduction":
        """Onto these axes, for data like the (n, d) rows."""
        centre, covariance = moments(rows)
        loadings = covariance @ axes @ np.linalg.pinv(axes.T @ covariance @ axes)
        signs = np.where(loadings.sum(axis=0) < 0, -1.0, 1.0)  # Brighter is higher.
        variances = covariance.diagonal()
        residuals = variances - np.einsum("ik,ik->i", loadings, covariance @ axes)
        floor = 1e-6 * variances + np.finfo(np.float32).tiny
        return cls(centre, axes * signs, loadings * signs, np.maximum(residuals, floor))

    def apply(self, values: Array) -> Array:
        """(..., k) for (..., d) values. Only a pixel with no value at all gives NaN."""
        rows = values.reshape(-1, values.shape[-1])
        result, step = (
            np.empty((len(rows), self.axes.shape[1]), np.float32),
            max(_VALUES // rows.shape[1], 64),
        )
        origin = self.centre @ self.axes
        for start in range(0, len(rows), step):
            # In float64, so that BLAS's rounding, which depends on a row's place, is rounded away.
            part = rows[start : start + step].astype(np.float64)
            with np.errstate(invalid="ignore", over="ignore"):
                found = part @ self.axes
                found -= origin
                if len(gaps := np.flatnonzero(~np.isfinite(found[:, 0]))):
                    found[gaps] = self._completed(part[gaps] - self.centre) @ self.axes
                result[start : start + step] = found
        return result.reshape(*values.shape[:-1], -1)

    def _completed(self, rows: Array) -> Array:
        """Centred rows with their missing values estimated from the rest, by least squares."""
        present, (d, k) = np.isfinite(rows), self.axes.shape
        if len(some := np.flatnonzero(present.any(axis=1))):
            weighted = self.loadings / self.residuals[:, None]
            products = np.einsum("ij,ik->ijk", weighted, self.loadings).reshape(d, -1)
            normal = (present[some] @ products).reshape(-1, k, k)
            normal += np.eye(k) * (1e-6 * np.trace(products.sum(axis=0).reshape(k, k)) / k + 1e-30)
            known = np.where(present[some], rows[some], 0)
            places = np.linalg.solve(normal, (known @ weighted)[..., None])[..., 0]
            rows[some] = np.where(present[some], known, places @ self.loadings.T)
        return rows


def valid_cells(grids: Sequence[Array]) -> Array:
    """The (n, d) rows of these (*cells, d) grids that have any value."""
    rows = [grid.reshape(-1, grid.shape[-1]) for grid in grids]
    return np.concatenate([part[np.isfinite(part).any(axis=1)] for part in rows])


def centred(rows: Array) -> tuple[Array, Array]:
    """The mean of the values that are there, and the rows less that, with 0 for the missing."""
    present = np.isfinite(rows)
    centre = rows.sum(axis=0, where=present, dtype=np.float64) / np.maximum(present.sum(axis=0), 1)
    return centre, np.where(present, rows - centre, 0)


def moments(rows: Array) -> tuple[Array, Array]:
    centre, rows = centred(rows[:: rows.size // (1 << 23) + 1])
    return centre, rows.T @ rows / len(rows)


def leading_axes(signal: Array, noise: Array) -> tuple[Array, Array]:
    """The ratios of two covariances, largest first, and their axes, with unit noise along each."""
    scale = np.sqrt(np.maximum(noise.diagonal(), 1e-9 * signal.diagonal()))
    scale[scale == 0] = 1
    variances, directions = np.linalg.eigh(noise / np.outer(scale, scale))
    whitener = directions / np.sqrt(np.maximum(variances, 1e-6)) / scale[:, None]
    ratios, axes = np.linalg.eigh(whitener.T @ signal @ whitener)
    return ratios[::-1], whitener @ axes[:, ::-1]


def principal_axes(rows: Array, count: int) -> Array:
    return np.linalg.eigh(moments(rows)[1])[1][:, ::-1][:, :count]


def signal_axes(grids: Sequence[Array], lag: int, most: int, shrinkage: float = 0.0) -> Array:
    """The minimum noise fraction: axes along which cells vary far more than those `lag` apart.

    There are none if nothing stands out from the noise, or if there are too few cells to tell.
    """
    signal, differences = moments(valid_cells(grids))[1], _differences(grids, lag)
    d, n = len(signal), len(differences)
    if n < 4 * d:
        return np.empty((d, 0))
    # The larger half of the differences holds the borders and the small objects, which are signal.
    spread = np.mean(abs(differences), axis=0)
    sizes = ((differences / np.where(spread > 0, spread, 1)) ** 2).sum(axis=1)
    quiet = differences[sizes <= np.median(sizes)]
    noise = quiet.T @ quiet / (2 * len(quiet))
    noise += np.diag(max(shrinkage, d / len(quiet) / 10) * noise.diagonal())
    ratios, axes = leading_axes(signal, noise)
    # Noise alone reaches this ratio, since it was judged on the quieter half and on a sample.
    chance = (1 + 2 / np.sqrt(d)) / (1 - np.sqrt(d / len(quiet))) ** 2
    return axes[:, ratios > _ABOVE_CHANCE * chance][:, :most]


def autocorrelation(grids: Sequence[Array], axes: Array, lag: int) -> float:
    """Between cells `lag` apart, on all these axes together: near 1 for areas, and 0 for speckle."""
    rows, rng = valid_cells(grids), np.random.default_rng(0)
    first, second = (rows[rng.integers(len(rows), size=_PAIRS // 4)] for _ in range(2))
    near, far = (
        np.square(differences @ axes).sum(axis=1)
        for differences in (_differences(grids, lag), np.nan_to_num(first - second))
    )
    limit = np.quantile(far, 0.99)  # Or a few faulty pixels would hold most of the variance.
    return (
        float(1 - near.clip(max=limit).mean() / far.clip(max=limit).mean())
        if len(near) and limit
        else 0.0
    )


def _differences(grids: Sequence[Array], lag: int) -> Array:
    """Up to about `_PAIRS` differences between cells `lag` apart, with 0 for missing values."""
    found, rng = [], np.random.default_rng(0)
    for grid in grids:
        valid = np.asarray(np.isfinite(grid).any(axis=-1))
        for axis in range(valid.ndim):
            cells, usable = grid.swapaxes(0, axis), valid.swapaxes(0, axis)
            places = np.argwhere(usable[lag:] & usable[:-lag])
            chosen = tuple(rng.permutation(places)[: _PAIRS // len(grids) // valid.ndim + 1].T)
            found.append(cells[lag:][chosen].astype(np.float64) - cells[:-lag][chosen])
    return np.asarray(np.nan_to_num(np.concatenate(found), nan=0, posinf=0, neginf=0))


def group_means(rows: Array, groups: Array) -> tuple[Array, Array]:
    """The size and the mean of each group, numbered from 0 with none empty."""
    sizes = np.bincount(groups)
    return sizes, group_sums(groups, rows, len(sizes)) / sizes[:, None]


def discriminant_axes(sizes: Array, means: Array, total: Array, shrinkage: float) -> Array:
    """Fisher's axes for groups of centred data whose covariance is `total`, the best first.

    `shrinkage` adds that share of the mean variance within groups to every direction.
    """
    between = (means.T * sizes) @ means / sizes.sum()
    within = total - between
    within += (
        np.eye(len(within)) * (shrinkage * np.trace(within) + 1e-9 * np.trace(total)) / len(total)
    )
    return leading_axes(between, within)[1]


def class_axes(classes: Sequence[Array], shrinkage: float, seed: int) -> Array:
    """Axes that tell apart the classes, each given as (n, d) rows, and also clusters within them.

    Two class means span one axis only, though a membrane differs from its surroundings in several.
    """
    rows = centred(np.concatenate(classes))[1]
    spread = np.sqrt(np.mean(rows**2, axis=0))
    spread[spread == 0] = 1
    rows /= spread
    parts = np.split(rows, np.cumsum([len(part) for part in classes])[:-1])
    clusters = [k_means(part, min(_CLUSTERS, len(part) // 20 + 1), seed) for part in parts]
    owners = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    total = rows.T @ rows / len(rows)
    coarse, fine = (
        discriminant_axes(*group_means(rows, groups), total, shrinkage)[:, : groups.max()]
        for groups in (owners, compact(owners * _CLUSTERS + np.concatenate(clusters)))
    )
    axes = np.hstack([coarse, fine])[:, : min(max(_CLASS_AXES, len(parts) - 1), len(total))]
    # The two sets overlap, so they are made uncorrelated, and what is left twice is dropped.
    variances, turn = np.linalg.eigh(axes.T @ total @ axes)
    kept = variances >= 1e-6 * variances.max()
    return np.asarray((axes @ turn[:, kept])[:, ::-1] / spread[:, None])


def k_means(rows: Array, count: int, seed: int) -> Array:
    """Each row's cluster, numbered from 0 with none empty. The centres come from a sample."""
    from scipy.cluster.vq import vq

    rng = np.random.default_rng(seed)
    sample = rows[rng.permutation(len(rows))[:4096]]
    centres, distances = sample[:1], np.full(len(sample), np.inf)
    while len(centres) < count:  # As k-means++, which SciPy's cannot do with few distinct rows.
        distances = np.minimum(distances, ((sample - centres[-1]) ** 2).sum(axis=1))
        if not distances.any():
            break
        drawn = rng.choice(len(sample), p=distances / distances.sum())
        centres = np.vstack([centres, sample[drawn]])
    for _ in range(15):
        centres = group_means(sample, compact(vq(sample, centres, False)[0]))[1]
    return compact(vq(rows, centres, False)[0])


def compact(groups: Array) -> Array:
    """The same groups, numbered from 0 with none empty."""
    return np.asarray((np.cumsum(np.bincount(groups) > 0) - 1)[groups])
