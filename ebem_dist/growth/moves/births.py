"""Components for the points that the mixture explains worst."""

import math
from collections.abc import Iterator

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.growth.moves.move import Move, Position
from ebem_dist.growth.survey import Survey
from ebem_dist.mixture.gaussians import Mixture
from ebem_dist.mixture.predictor import Predictor

DISTANT = 3.0
"""Nats that a newborn component must gain per point over the others. Less is a tail, not a cluster."""


def birth(at: Position) -> Iterator[Move]:
    """A component for the densest group among the worst-explained points."""
    survey = at.survey
    # Points of nearly the usual density leave no room for the gain that a newborn needs.
    if survey.worst[:, -1].min(initial=np.inf) > survey.log_likelihood - 2 * DISTANT:
        return
    rows, weights, background = _worst(survey, 0.05)
    least = rows.shape[1] + 3
    if weights.sum() >= least:
        # Large data have points far down every tail, so there it must lie twice as far out.
        nearest = survey.worst[: len(rows), -1]
        nearest = nearest if at.stage.thorough else np.maximum(nearest + DISTANT, background)
        groups = (weights * members for members in _groups(rows, least))
        found = (_newborn(survey, rows, weights, background, nearest, group) for group in groups)
        yield from sorted(filter(None, found), key=lambda move: move.gain)[-1:]


def noise_on(at: Position) -> Iterator[Move]:
    """The uniform component, at the weight that serves the worst-explained points best."""
    survey = at.survey
    if at.noise_log_density is None or survey.mixture.noise:
        return
    _, weights, background = _worst(survey, 0.25)
    shares = np.geomspace(0.2, 0.5 / max(survey.total, 3), 8)
    odds = np.log(shares / (1 - shares))[:, None] + at.noise_log_density - background
    gains = np.logaddexp(0, odds) @ weights / survey.total + np.log1p(-shares)
    if gains.max() * at.stage.observations > math.log(at.stage.observations):
        yield Move("noise on", gain=float(gains.max()), noise=float(shares[gains.argmax()]))


def addition(at: Position) -> Iterator[Move]:
    """Pavlov's step: a component for the points whose density is under the largest over R.

    Those often ring the whole cloud, so the ones at an end of one component are offered too.
    """
    survey, mixture = at.survey, at.survey.mixture
    rows, weights = survey.pooled()
    densities = Predictor.of(mixture).log_densities(rows)
    weights = weights * (densities < densities.max(initial=-np.inf) - math.log(at.options.R))
    if not at.options.m0 <= weights.sum() * survey.total < survey.total:
        return
    owners, choices = np.repeat(mixture.without(), survey.sizes), [weights]
    for k in survey.ranking[:2]:
        axis = np.linalg.eigh(mixture.covariances[k])[1][:, -1]
        choices.append(weights * (owners == k) * ((rows - mixture.means[k]) @ axis > 0))
    for chosen in filter(np.any, choices):
        newborn = _weighted(survey.family.gaussians(rows, chosen[None]), float(chosen.sum()))
        yield Move("addition", added=newborn, measured=False)


def _weighted(newborn: Mixture, share: float) -> Mixture:
    """With the weight that gives it this share once all weights are scaled to sum to one."""
    return Mixture(np.array([share / (1 - share)]), newborn.means, newborn.covariances)


def _worst(survey: Survey, share: float) -> tuple[Array, Array, Array]:
    """Rows, weights and log-densities of the worst-explained points, up to a share of all."""
    count = np.searchsorted(np.cumsum(survey.worst[:, -2]), share * survey.total) + 1
    rows = np.ascontiguousarray(survey.worst[:count, :-2])
    return rows, survey.worst[:count, -2], Predictor.of(survey.mixture).log_densities(rows)


def _groups(rows: Array, least: int) -> Iterator[Array]:
    """The neighbourhoods of the very worst point, and of the most crowded among the worst."""
    seeds = np.unique(np.geomspace(1, len(rows), 24).astype(np.intp) - 1)
    centred = rows - rows[0]
    norms = np.einsum("ij,ij->i", centred, centred)
    squares = norms[seeds, None] + norms - 2 * centred[seeds] @ centred.T
    size = min(2 * least, len(rows)) - 1
    radii = np.partition(squares, size, axis=1)[:, size]
    for index in {0, int(radii.argmin())}:
        yield squares[index] <= radii[index]


def _newborn(
    survey: Survey, rows: Array, weights: Array, background: Array, nearest: Array, masses: Array
) -> Move | None:
    """EM for one component against a fixed background, for as long as it stays distant."""
    for step in range(6):
        mass = float(masses.sum())
        if not rows.shape[1] + 1 < mass < survey.total / 2:
            return None
        newborn = survey.family.gaussians(rows, masses[None])
        own = Predictor.of(newborn).log_densities(rows) + math.log(mass / survey.total)
        lift = np.logaddexp(0, own - background)
        masses = weights * np.exp(own - background - lift)
        if masses @ (own - nearest) < (DISTANT if step else DISTANT / 2) * mass:
            return None
    gain = (float(weights @ lift) - mass) / survey.total
    return Move("birth", added=_weighted(newborn, mass / survey.total), gain=gain)
