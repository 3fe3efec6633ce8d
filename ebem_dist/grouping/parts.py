"""Gaussians that stand for parts of a component: pieces, halves, and intervals of one feature."""

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.mixture.gaussians import Mixture
from ebem_dist.mixture.predictor import Predictor

_QUANTILES = 64
"""Points that stand for a component on a line."""


def lifted(predictor: Predictor, parents: Array, parts: Mixture) -> Mixture:
    """Parts of the components `parents`, from the space of the densities to all the columns.

    What that space leaves out follows by regression within each parent.
    """
    whole, reduced = predictor.mixture, predictor.reduced
    if whole.dimension == reduced.dimension:
        return parts
    cross = whole.covariances[parents]
    if whole.dimension > len(predictor.columns):
        cross = cross[:, predictor.columns]
    if (projection := predictor.projection) is not None:
        cross = (projection.axes / projection.scale[:, None]).T @ cross
    slopes = np.linalg.solve(reduced.covariances[parents], cross)  # (P, reduced, all)
    shifts = np.einsum("pi,pij->pj", parts.means - reduced.means[parents], slopes)
    changes = slopes.mT @ (parts.covariances - reduced.covariances[parents]) @ slopes
    return Mixture(
        parts.weights, whole.means[parents] + shifts, whole.covariances[parents] + changes
    )


def halves(mixture: Mixture, components: Array, directions: Array) -> Mixture:
    """Of each component first the half against its direction, then the half along it."""
    white = np.einsum("kij,kj->ki", mixture.factors.whiteners[components], directions)
    # Half a Gaussian has its mean √(2/π) standard deviations from the cut.
    steps = directions / np.sqrt(np.pi * (white**2).sum(axis=1, keepdims=True))
    means = mixture.means[components, None] + np.stack([-steps, steps], axis=1)
    covariances = mixture.covariances[components] - steps[:, :, None] * steps[:, None, :]
    weights = np.repeat(mixture.weights[components] / 2, 2)
    return Mixture(weights, means.reshape(-1, mixture.dimension), covariances.repeat(2, axis=0))


def intervals(mixture: Mixture, owners: Array, count: int) -> Mixture:
    """`count` Gaussians of one width for a mixture on a line, which has fewer classes in `owners`.

    This is k-means, started from those classes: the one whose division gains most is divided,
    and all settle again. Free widths would put a narrow class inside a broad one, whereas
    materials that share one peak of a histogram are intervals of it.
    """
    from scipy.special import ndtri

    steps = ndtri((np.arange(_QUANTILES) + 0.5) / _QUANTILES)
    values = (mixture.means + np.sqrt(mixture.covariances[:, 0]) * steps).ravel()
    masses, classes = mixture.weights.repeat(_QUANTILES) / _QUANTILES, owners.repeat(_QUANTILES)
    origin = np.average(values, weights=masses)
    centres = np.sort(np.bincount(classes, masses * values) / np.bincount(classes, masses)) - origin
    order = np.argsort(values)
    values, masses = values[order] - origin, masses[order]
    mass, moment = np.r_[0, np.cumsum(masses)], np.r_[0, np.cumsum(masses * values)]

    def edges_of(centres: Array) -> Array:
        """Where in `values` the classes begin and end. One that is left empty is dropped."""
        inner = np.searchsorted(values, (centres[:-1] + centres[1:]) / 2)
        return np.unique(np.r_[0, inner, len(values)])

    def centres_of(edges: Array) -> Array:
        result: Array = np.diff(moment[edges]) / np.diff(mass[edges])
        return result

    def divided(edges: Array) -> Array:
        cuts = np.setdiff1d(np.arange(len(values)), edges)
        after = np.searchsorted(edges, cuts)
        ends = np.stack([edges[after - 1], cuts, edges[after]])
        shares = np.maximum(np.diff(mass[ends], axis=0), 1e-300)
        means = np.diff(moment[ends], axis=0) / shares
        gains = (means[1] - means[0]) ** 2 / (1 / shares).sum(axis=0)
        return np.union1d(edges, cuts[gains.argmax()])

    edges = edges_of(centres)
    while len(edges) <= count:
        edges = divided(edges)
        for _ in range(100):
            settled = edges_of(centres_of(edges))
            if len(settled) < len(edges) or (settled == edges).all():
                break
            edges = settled
    centres = centres_of(edges)
    variance = np.average((values - centres.repeat(np.diff(edges))) ** 2, weights=masses)
    return Mixture(
        np.diff(mass[edges]), origin + centres[:, None], np.full((count, 1, 1), variance)
    )
