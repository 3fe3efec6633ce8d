"""Starting mixtures that do not come from growth."""

import math

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.mixture.data import MemoryData
from ebem_dist.mixture.em import em
from ebem_dist.mixture.family import Covariance, Family
from ebem_dist.mixture.gaussians import Mixture


def compact(
    rows: Array, weights: Array, count: int, family: Family, rng: np.random.Generator
) -> Mixture:
    """Round components of one size: greedy k-means++ seeds, then a few steps of soft k-means."""
    norms = np.einsum("ij,ij->i", rows, rows)
    nearest, seeds = np.full(len(rows), np.inf), []
    odds = weights
    for _ in range(count):
        running = np.cumsum(odds)
        options = np.searchsorted(running, rng.random(2 + int(math.log(count))) * running[-1])
        squares = np.minimum(norms[options, None] + norms - 2 * rows[options] @ rows.T, nearest)
        best = (squares @ weights).argmin()
        seeds.append(options[best])
        nearest = np.maximum(squares[best], 0)
        odds = weights * nearest
    variance = odds.sum() / weights.sum() / rows.shape[1] / 2 + family.blur + family.floor
    start = Mixture(
        np.full(count, 1 / count), rows[seeds], np.tile(np.diag(variance), (count, 1, 1))
    )
    round_ones = Family(Covariance(True, True, True), family.blur, family.floor)
    return em(MemoryData(rows, weights), start, round_ones, 1e-3, 6, squarem=False).mixture


def at_random(
    rows: Array, weights: Array, count: int, family: Family, rng: np.random.Generator
) -> Mixture:
    """The classical start: random points as means, and the data's covariance for each."""
    whole = family.gaussians(rows, weights[None])
    means = rows[rng.choice(len(rows), count, replace=False, p=weights / weights.sum())]
    return Mixture(np.full(count, 1 / count), means, np.repeat(whole.covariances, count, axis=0))


STARTS = {"random": at_random, "k-means++": compact}
