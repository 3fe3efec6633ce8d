"""Ways to put two components in the place of one."""

from collections.abc import Iterator

import numpy as np

from ebem_dist.accelerate import kernel
from ebem_dist.arrays import Array
from ebem_dist.growth.survey import Split
from ebem_dist.mixture.data import MemoryData
from ebem_dist.mixture.em import Fit, em
from ebem_dist.mixture.family import Family
from ebem_dist.mixture.gaussians import Mixture

_PLAIN_GAIN = 0.15
"""Nats per point from which a split needs no rival."""


def principal_axis(parent: Mixture) -> Split:
    """Thesis 3.55 to 3.57."""
    values, vectors = np.linalg.eigh(parent.covariances[0])
    step = np.sqrt(abs(values[-1])) * vectors[:, -1]
    means = parent.means + np.array([step, -step])
    return Split(Mixture(np.full(2, 0.5), means, np.repeat(parent.covariances / 4, 2, axis=0)))


def spectral(parent: Mixture, rng: np.random.Generator) -> Split:
    """Thesis 3.58 to 3.60, with a true rotation."""
    d = parent.dimension
    values, vectors = (part[..., ::-1] for part in np.linalg.eigh(parent.covariances[0]))
    first = rng.beta(2, 2)
    weights = np.array([first, 1 - first])
    u2 = np.r_[rng.beta(1, 2 * d), rng.uniform(-1, 1, d - 1)]
    u3 = np.r_[rng.beta(1, d), rng.uniform(0, 1, d - 1)]
    step = vectors @ (u2 * np.sqrt(abs(values)))
    means = parent.means + np.outer([-1, 1] * np.sqrt(weights[::-1] / weights), step)
    skew = np.triu(rng.uniform(-0.5, 0.5, (d, d)), 1)
    rotation = np.linalg.solve(np.eye(d) + skew - skew.T, np.eye(d) - skew + skew.T)  # Cayley
    covariances = [
        (axes * (share * (1 - u2**2) * abs(values) / weight)) @ axes.T
        for axes, share, weight in zip(
            (rotation @ vectors, rotation.T @ vectors), (u3, 1 - u3), weights, strict=True
        )
    ]
    return Split(Mixture(weights, means, np.array(covariances)))


def by_likelihood(
    parent: Mixture, sample: Array, family: Family, hasty: bool, without: tuple[str, ...] = ()
) -> Split:
    """Race short two-component fits to the sample, and finish the best.

    `hasty` takes the first that gains much, and is for growth that can undo a poor split.
    """
    n, d = sample.shape
    if n < 4:
        return _untested(parent, sample)
    data = MemoryData(sample)
    whole = family.gaussians(sample, np.ones((1, n)))
    least = 2 if family.covariance.diagonal or family.covariance.tied else d + 1.5
    # A large sample always has d + 2 points in a plane.
    least = max(least, min(3 * least, n / 100))

    def merit(fit: Fit) -> float:
        return fit.log_likelihood if fit.mixture.weights.min() * n >= least else -np.inf

    # Only a large sample shows the faint gain of two components that nearly coincide.
    patient = n > 200 * family.component_parameters
    raced, entropy = [], float(whole.entropies[0])
    for start in _starts(sample, whole, family, without):
        raced.append(em(data, start, family, 1e-3, 3))
        if plain := hasty and "haste" not in without and merit(raced[-1]) + entropy > _PLAIN_GAIN:
            break
    best = max(raced, key=merit)
    finish = (3e-3, 4) if plain else (3e-5, 30) if patient else (3e-4, 12)
    best = max(best, em(data, best.mixture, family, *finish), key=merit)
    if merit(best) == -np.inf:
        return _untested(parent, sample)
    return Split(best.mixture, best.log_likelihood + entropy)


def _untested(parent: Mixture, sample: Array) -> Split:
    """For a sample that no fit can divide. One that is all one point must not be split."""
    halves = principal_axis(parent).halves
    return Split(halves, 0.0 if (sample[1:] != sample[:-1]).any() else -np.inf)


def _starts(
    sample: Array, whole: Mixture, family: Family, without: tuple[str, ...]
) -> Iterator[Mixture]:
    """Cuts across the directions that look most two-humped, and one narrow inside one wide."""
    centred = sample - whole.means
    look = centred[:: len(sample) // 2048 + 1]
    directions = _directions(look, whole)
    scores, cuts = np.empty((2, len(directions)))
    _best_cuts(directions @ look.T, scores, cuts)
    best, *others = np.argsort(-scores)[:6].tolist()
    sides: list[Array] = []
    for index in [best, 0, *others]:
        side = centred @ directions[index] > cuts[index]
        alike = (abs(np.count_nonzero(side == other) / len(side) - 0.5) > 0.4 for other in sides)
        if 0 < np.count_nonzero(side) < len(side) and not any(alike):
            sides.append(side)
            yield family.gaussians(sample, np.array([side, ~side], np.float64))
        if len(sides) == (1 if "more cuts" in without else 3):
            break
    if "nested" not in without:  # A broad phase under a narrow one needs this among grey values.
        covariances = whole.covariances * np.array([0.4, 1.6])[:, None, None]
        yield Mixture(np.full(2, 0.5), np.repeat(whole.means, 2, axis=0), covariances)
    if "core" not in without:
        yield _core(look, whole)


def _core(centred: Array, whole: Mixture) -> Mixture:
    """The whole, and a narrow component where points are most crowded for their place."""
    white = (centred[:: len(centred) // 512 + 1] @ whole.factors.whiteners[0].T).astype(np.float32)
    norms, d = np.einsum("ij,ij->i", white, white), whole.dimension
    width = 0.04 * d
    crowd = np.exp((2 * white[:48] @ white.T - norms[:48, None] - norms) / width).sum(axis=1) - 1
    expected = len(white) * (width / (1 + width)) ** (d / 2) * np.exp(-norms[:48] / (1 + width))
    centre = centred[
        (np.sqrt(crowd + 1) - np.sqrt(expected + 1)).argmax() * (len(centred) // 512 + 1)
    ]
    means = whole.means + np.array([centre, 0 * centre])
    return Mixture(np.array([0.1, 0.9]), means, whole.covariances * [[[width]], [[1.0]]])


def _directions(centred: Array, whole: Mixture) -> Array:
    """Principal axes, longest first; the coordinate axes; and the axes of the kurtosis.

    The last find the short direction across parallel, thin clusters in any orientation.
    """
    if whole.dimension == 1:
        return np.ones((1, 1))
    whitener = whole.factors.whiteners[0]
    white = centred @ whitener.T
    fourth = (white.T * np.einsum("ij,ij->i", white, white)) @ white
    principal, kurtosis = np.linalg.eigh(np.array([whole.covariances[0], fourth]))[1]
    return np.vstack([principal.T[::-1][:8], np.eye(whole.dimension), kurtosis.T[:4] @ whitener])


@kernel
def _best_cuts(projections: Array, scores: Array, cuts: Array) -> None:
    """For each row, Otsu's threshold and the share of the variance that it explains."""
    bins, n = 64, projections.shape[1]
    counts = np.empty(bins)
    for row in range(len(projections)):
        low, high, mean, square = np.inf, -np.inf, 0.0, 0.0
        for i in range(n):
            value = projections[row, i]
            low, high = min(low, value), max(high, value)
            mean, square = mean + value / n, square + value * value / n
        scores[row], cuts[row] = 0.0, mean
        if not square - mean * mean > 1e-12 * square:
            continue
        width, centre = (high - low) / (bins - 0.001), 0.0
        for b in range(bins):
            counts[b] = 0
        for i in range(n):
            counts[int((projections[row, i] - low) / width)] += 1
        for b in range(bins):
            centre += counts[b] * b / n
        below, moment = 0.0, 0.0
        for b in range(bins - 1):
            below, moment = below + counts[b], moment + counts[b] * (b - centre)
            score = (moment * width) ** 2 / (below * (n - below) * (square - mean * mean))
            if score > scores[row]:
                scores[row], cuts[row] = score, low + (b + 1) * width
