"""Gaussians that stand for parts of a component: its pieces, or its halves."""

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.mixture.gaussians import Mixture
from ebem_dist.mixture.predictor import Predictor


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
