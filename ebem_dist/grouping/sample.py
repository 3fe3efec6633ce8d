"""The points from which a tree of classes is built."""

from typing import NamedTuple

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.mixture.gaussians import Mixture
from ebem_dist.mixture.predictor import Predictor
from ebem_dist.mixture.summary import collapse, thin

SIZE = 4096
"""The evidence for a valley grows with the sample. Of more rows, only so many are looked at, so
that millions of rows do not make a class of every ripple."""
_PER_COMPONENT = 150
"""The sample is larger if that is needed to give the average component so many points."""
_RARE = 16
"""A component that thinning leaves with fewer points is filled up with draws from itself."""
_MOST_AXES = 16


class Sample(NamedTuple):
    values: Array
    """(n, d), in the space of the predictor's densities. Noise is left out."""
    components: Array
    """(n,): the likeliest component of each. Every component has at least one."""
    points: Array
    """(n, at most d): the same rows, with ties broken, in units of the components' usual width."""
    clipped: Array
    """(n,): whether a row has the least or the greatest value of some axis."""
    share: float
    """Of the observations that the fit saw. It is 0 for draws from the mixture."""

    @classmethod
    def of(
        cls,
        predictor: Predictor,
        rows: Array | None,
        weights: Array | None,
        resolution: Array,
        limits: Array | None,
        rng: np.random.Generator,
    ) -> "Sample":
        mixture = predictor.reduced
        count, size = len(mixture), max(SIZE, _PER_COMPONENT * len(mixture))
        if mixture.dimension == 1:
            size *= 4  # A line has no necks, so valleys must give twice the evidence.
        if rows is None:
            drawn = rng.choice(count, size, p=mixture.weights / mixture.weights.sum())
            # The components' covariances include the resolution already.
            values, share, resolution = _draw(mixture, drawn, rng), 0.0, 0 * resolution
            if limits is not None and predictor.projection is None:
                values = _clipped(values, drawn, mixture, limits[:, predictor.columns])
        else:
            rows, share = _observations(rows, weights, size, rng)
            values = predictor.coordinates(rows).astype(np.float64)
        components = Predictor.of(mixture).predict(values).labels
        kept = (components >= 0) & (components < count)
        values, components = values[kept], components[kept]

        widths = usual_widths(mixture)
        blur = np.maximum(_tie_widths(values, widths), resolution)
        points = values + blur * rng.standard_normal(values.shape)
        ends = values.min(axis=0, initial=np.inf), values.max(axis=0, initial=-np.inf)
        clipped = ((values == ends[0]) | (values == ends[1])).any(axis=1)
        lacking = (_RARE if share < 1 else 1) - np.bincount(components, minlength=count)
        added = np.repeat(np.arange(count), np.maximum(lacking, 0))
        draws = _draw(mixture, added, rng)
        centre = mixture.weights @ mixture.means / mixture.weights.sum()
        points = (np.concatenate([points, draws]) - centre) / widths
        if mixture.dimension > _MOST_AXES:
            points = points @ _leading_axes(points, (mixture.means - centre) / widths)
        values, components = np.concatenate([values, draws]), np.concatenate([components, added])
        return cls(values, components, points, np.pad(clipped, (0, len(added))), share)


def usual_widths(mixture: Mixture) -> Array:
    """(d,): the components' mean σ on each axis, which a few very broad ones do not sway."""
    variances, weights = np.einsum("kii->ki", mixture.covariances), mixture.weights
    most = np.quantile(variances, 0.9, axis=0, weights=weights, method="inverted_cdf")
    widths: Array = np.sqrt(np.average(np.minimum(variances, 4 * most), axis=0, weights=weights))
    return widths


def _observations(
    rows: Array, weights: Array | None, size: int, rng: np.random.Generator
) -> tuple[Array, float]:
    """At most `size` rows, each as often as its weight says; and their share of all."""
    rows, weights = thin(rows, weights, 4 * size, rng)
    # Distinct rows, in an order of their own, so that the input's order changes nothing.
    rows, weights = collapse(rows[weights > 0], weights[weights > 0])
    total = max(round(weights.sum()), len(rows))
    size = min(size, total)
    marks = (np.arange(size) + 0.5) * (weights.sum() / size)
    return rows[np.searchsorted(np.cumsum(weights), marks)], size / total


def _draw(mixture: Mixture, components: Array, rng: np.random.Generator) -> Array:
    """One point from each of these components."""
    points = rng.standard_normal((len(components), mixture.dimension))
    for k in np.unique(components):
        own = components == k
        root = np.linalg.inv(mixture.factors.whiteners[k] * np.sqrt(2))
        points[own] = mixture.means[k] + points[own] @ root.T
    return points


def _clipped(values: Array, components: Array, mixture: Mixture, limits: Array) -> Array:
    """Draws clipped as the data were. A component that is centred on a limit is a pile on it."""
    widths = np.sqrt(np.einsum("kii->ki", mixture.covariances))
    for limit in limits:
        values = np.where((abs(mixture.means - limit) < widths / 2)[components], limit, values)
    return values.clip(limits[0], limits[1])


def _tie_widths(values: Array, widths: Array) -> Array:
    """(n, d): how far to scatter each value that several rows share, or else zero.

    Otherwise each level of a count would be a peak. A level is spread half way to the next. The
    least and the greatest value may be clipped ones (zeros, saturation), which stand for a whole
    tail, so they are spread by the components' usual width.
    """
    result = np.zeros(values.shape)
    for axis, column in enumerate(values.T if len(values) else ()):
        levels, which, counts = np.unique(column, return_inverse=True, return_counts=True)
        steps, spreads = np.diff(levels), np.full(len(levels), widths[axis])
        spreads[1:-1] = np.minimum(np.minimum(steps[:-1], steps[1:]) / 2, widths[axis])
        result[:, axis] = np.where(counts > 1, spreads, 0)[which]
    return result


def _leading_axes(points: Array, means: Array) -> Array:
    """(d, _MOST_AXES): where centred points and means spread most. Rare components count too."""
    scatter = points.T @ points / len(points) + means.T @ means / len(means)
    axes: Array = np.linalg.eigh(scatter)[1][:, -_MOST_AXES:]
    return axes
