"""Moves that take a component away."""

from collections.abc import Iterator

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.growth.moves.move import Move, Position
from ebem_dist.growth.survey import Survey
from ebem_dist.mixture.block import Query
from ebem_dist.mixture.gaussians import Mixture

_ROWS = 128
"""Of each component's sample, on which a loss is estimated."""


def merge(at: Position) -> Iterator[Move]:
    """Each component with each of its two nearest neighbours."""
    survey, mixture = at.survey, at.survey.mixture
    if len(mixture) < 2:
        return
    apart = mixture.separations
    apart = np.minimum(apart, apart.T)
    np.fill_diagonal(apart, np.inf)
    near = np.argsort(apart, axis=1)[:, : min(2, len(mixture) - 1)].tolist()
    pairs = np.array(sorted({(min(i, j), max(i, j)) for i, own in enumerate(near) for j in own}))
    merged = _merged(mixture, pairs)
    rows = _equal_samples(survey)[pairs].reshape(len(pairs), -1, mixture.dimension)
    before = np.logaddexp(*(_log_densities(survey, mixture, side, rows) for side in pairs.T))
    after = _log_densities(survey, merged, merged.without(), rows)
    gains = ((after - before).reshape(len(pairs), 2, -1).mean(axis=2) * mixture.weights[pairs]).sum(
        1
    )
    for index, pair in enumerate(pairs.tolist()):
        # EM wins back about half of what a merge loses at first.
        yield Move("merge", tuple(pair), merged.part([index]), min(gains[index], 0.0) / 2)


def into_noise(at: Position) -> Iterator[Move]:
    """The flattest component, whose points go to the uniform one."""
    mixture = at.survey.mixture
    if at.noise_log_density is not None and len(mixture) > 1:
        k = int(mixture.factors.offsets[:-1].argmin())
        weight = min(mixture.noise + float(mixture.weights[k]), max(mixture.noise, 0.2))
        yield Move("removal for noise", (k,), measured=False, noise=weight)


def noise_off(at: Position) -> Iterator[Move]:
    if at.survey.mixture.noise and not at.options.noise:
        yield Move("noise off", measured=False, noise=0.0)


def _merged(mixture: Mixture, pairs: Array) -> Mixture:
    """For each of the (P, 2) pairs, one Gaussian with its weight, mean and covariance."""
    weights = mixture.weights[pairs].sum(axis=1)
    shares = mixture.weights[pairs] / weights[:, None]
    means = np.einsum("pi,pij->pj", shares, mixture.means[pairs])
    apart = mixture.means[pairs] - means[:, None]
    spreads = mixture.covariances[pairs] + apart[..., None] * apart[..., None, :]
    return Mixture(weights, means, np.einsum("pi,pijk->pjk", shares, spreads))


def _equal_samples(survey: Survey) -> Array:
    """(K, _ROWS, d): short samples are repeated, and an empty one is its component's mean."""
    pairs = ((survey.sample(k, _ROWS), mean) for k, mean in enumerate(survey.mixture.means))
    samples = [sample if len(sample) else mean[None] for sample, mean in pairs]
    return np.array([sample[np.arange(_ROWS) * len(sample) // _ROWS] for sample in samples])


def _log_densities(survey: Survey, mixture: Mixture, components: Array, rows: Array) -> Array:
    """(P, m): the weighted log-density of each of P components on its own (m, d) rows."""
    whiteners = mixture.factors.whiteners[components].transpose(0, 2, 1)
    white = (rows - mixture.means[components, None]) @ whiteners
    offsets = Query.of(mixture, survey.family).offsets[components, None]
    result: Array = offsets - np.einsum("pmd,pmd->pm", white, white)
    return result
