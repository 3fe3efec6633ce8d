"""Changes to a mixture other than splits: births, noise, merges and removals."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.growth.view import View
from ebem_dist.mixture.gaussians import Mixture, bhattacharyya
from ebem_dist.mixture.predictor import Predictor

DISTANT = 3.0
"""Nats that a newborn component must gain per point over the others. Less is a tail, not a cluster."""
_LADDER = np.linspace(0, 1, 8)[:, None]


class Move(NamedTuple):
    name: str
    mixture: Mixture
    gain: float = 0.0
    """The expected rise of the log-likelihood, per unit of all the weight."""
    tested: bool = True
    """Whether the gain is more than chance gives on the points on which it was measured."""


def added(mixture: Mixture, newborn: Mixture, weight: float) -> Mixture:
    share = weight / (1 - weight) * mixture.weights.sum()
    one = Mixture(np.array([share]), newborn.means, newborn.covariances)
    return mixture.replace(mixture.without(), one)


def _worst(view: View, share: float) -> tuple[Array, Array, Array]:
    """Rows, weights and log-densities of the worst-explained points, up to a share of all."""
    worst = view.worst[: np.searchsorted(np.cumsum(view.worst[:, -2]), share * view.total) + 1]
    rows = np.ascontiguousarray(worst[:, :-2])
    return rows, worst[:, -2], Predictor.of(view.mixture).log_densities(rows)


def birth(view: View, strict: bool) -> Iterator[Move]:
    """A component for the densest group among the worst-explained points.

    If `strict`, it must lie twice as far out: large data have points far down every tail.
    """
    # Points of nearly the usual density leave no room for the gain that a newborn needs.
    if view.worst[:, -1].min(initial=np.inf) > view.log_likelihood - 2 * DISTANT:
        return
    rows, weights, background = _worst(view, 0.05)
    d = rows.shape[1]
    least = d + 3
    if weights.sum() < least:
        return
    best = None
    for members in _groups(rows, least):
        found = _newborn(view, rows, weights, background, weights * members, strict)
        if found is not None and (best is None or found[0] > best[0]):
            best = found
    if best is not None:
        gain, newborn, mass = best
        yield Move("birth", added(view.mixture, newborn, mass / view.total), gain / view.total)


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
    view: View, rows: Array, weights: Array, background: Array, masses: Array, strict: bool
) -> tuple[float, Mixture, float] | None:
    """EM for one component against a fixed background: its gain in nats, itself, and its mass."""
    nearest = view.worst[: len(rows), -1]
    if strict:
        nearest = np.maximum(nearest + DISTANT, background)
    for step in range(6):
        mass = float(masses.sum())
        if not rows.shape[1] + 1 < mass < view.total / 2:
            return None
        newborn = view.family.gaussians(rows, masses[None])
        own = Predictor.of(newborn).log_densities(rows) + math.log(mass / view.total)
        lift = np.logaddexp(0, own - background)
        masses = weights * np.exp(own - background - lift)
        if masses @ (own - nearest) < (DISTANT if step else DISTANT / 2) * mass:
            return None
    return float(weights @ lift) - mass, newborn, mass


def noise_on(view: View, log_density: float) -> Iterator[Move]:
    """The uniform component, at the weight that serves the worst-explained points best."""
    _, weights, background = _worst(view, 0.25)
    shares = 0.2 * (2.5 / view.total) ** _LADDER
    odds = np.exp(np.minimum(log_density - background, 600))
    gains = np.log1p(shares / (1 - shares) * odds) @ weights
    gains += np.maximum(log_density - background - 600, 0) @ weights
    gains = gains / view.total + np.log1p(-shares[:, 0])
    share = float(shares[gains.argmax(), 0])
    if gains.max() > 0:
        yield Move("noise on", view.mixture.with_noise(share, log_density), float(gains.max()))


def addition(view: View, ratio: float, least: int, retries: int) -> Iterator[Move]:
    """Pavlov's step: a component for the points whose density is under the largest over R.

    Those often ring the whole cloud, so a retry takes them from one end of one component.
    """
    rows, weights = view.pooled()
    densities = Predictor.of(view.mixture).log_densities(rows)
    weights = weights * (densities < densities.max(initial=-np.inf) - math.log(ratio))
    if not least <= weights.sum() * view.total < view.total:
        return
    if retries:
        k = view.ranking[(retries - 1) % len(view.ranking)]
        axis = np.linalg.eigh(view.mixture.covariances[k])[1][:, -1]
        owners = np.repeat(view.mixture.without(), [len(sample) for sample in view.samples])
        weights = weights * (owners == k) * ((rows - view.mixture.means[k]) @ axis > 0)
    if weights.any():
        newborn = view.family.gaussians(rows, weights[None])
        yield Move("addition", added(view.mixture, newborn, float(weights.sum())), math.inf)


def overlaps(mixture: Mixture) -> tuple[Array, Array]:
    """Pairs (i, j) of neighbouring components, and their Bhattacharyya distances."""
    apart = mixture.separations
    apart = np.minimum(apart, apart.T)
    np.fill_diagonal(apart, np.inf)
    near = np.argsort(apart, axis=1)[:, : min(4, len(mixture) - 1)]
    owners = np.broadcast_to(np.arange(len(mixture))[:, None], near.shape)
    codes = np.unique(np.minimum(owners, near) * len(mixture) + np.maximum(owners, near))
    i, j = np.divmod(codes, len(mixture))
    return np.column_stack([i, j]), bhattacharyya(mixture, i, mixture, j)


def reductions(mixture: Mixture, noise_log_density: float | None) -> Iterator[Move]:
    """Merges of the closest pairs, removals of the faintest components, and switches of noise."""
    if mixture.noise:
        yield Move("noise off", mixture.with_noise(0.0, mixture.noise_log_density))
    if len(mixture) < 2:
        return
    pairs, distances = overlaps(mixture)
    closest = np.argsort(distances)[:6]
    cheapest = np.argsort(distances * mixture.weights[pairs].min(axis=1))[:4]
    chosen = np.union1d(closest, cheapest)
    for pair in pairs[chosen[distances[chosen] < 2 * distances.min() + 2]]:
        yield Move("merge", mixture.replace(mixture.without(*pair), mixture.pooled(pair)))
    lightest, flattest = np.argsort(mixture.weights), np.argsort(mixture.factors.offsets[:-1])
    for k in np.union1d(lightest[:2], flattest[:2]):
        yield Move("removal", mixture.replace(mixture.without(k)))
    if noise_log_density is not None and not mixture.noise:
        rest = mixture.replace(mixture.without(flattest[0]))
        weight = min(float(mixture.weights[flattest[0]]), 0.2)
        yield Move("removal for noise", rest.with_noise(weight, noise_log_density))
