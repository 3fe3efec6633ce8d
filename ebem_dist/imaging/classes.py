"""The components of a pixel model, grouped into classes.

Pixels differ from other points in two ways. Clipping piles a tail into a spike, which has a peak of
its own but is no material. And pixels on boundaries mix materials, so that one broad component
lies under several peaks and belongs in part to each.
"""

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.growth.grouping import Grouping, group
from ebem_dist.mixture.gaussians import Mixture
from ebem_dist.mixture.model import Model

_REACH = 2.6
"""Standard deviations within which a component lies under the mean of another."""
_NARROW = 2.0
"""How many times narrower than a component a peak on it is."""
_CUTS = np.linspace(-2.8, 2.8, 9)
"""Where a broad component's slices lie, in its standard deviations."""
_SLICE = 0.16
"""A slice's share of the variance. Slices overlap enough to add up to the component."""


def group_pixels(
    model: Model, valleys: Array, count: int | None, low: Array, high: Array
) -> Grouping:
    """One class for each peak of density, or `count` classes, numbered dark to light.

    `low` and `high` are each feature's extremes in the data. A broad component may be shared
    among classes; `Grouping.classes` names the one that has most of it. There are never more
    classes than components.
    """
    mixture = model.reduced.with_noise(0.0, 0.0)
    if count is not None and count >= len(mixture):
        return Grouping.of(model, np.arange(len(mixture)))
    under = _under(mixture)
    hosts = _hosts(mixture, under, low[model.columns], high[model.columns])
    everyone, valleys = np.arange(len(mixture)), valleys.copy()
    valleys[everyone, hosts] = valleys[hosts, everyone] = 0
    peaks = group(Model.of(mixture), valleys).classes[hosts]
    heights = Model.of(mixture).log_densities(mixture.means)
    lesser = ((peaks == peaks[:, None]) & (heights > heights[:, None])).any(axis=1)
    broad = lesser & under[:, hosts == everyone].any(axis=1) & (hosts == everyone)
    broad[hosts[hosts != everyone]] = False
    parts, parents = _sliced(model.mixture, mixture, under, broad, model.columns)
    # A spike counts as more of its host, wherever it lies.
    places = np.where(
        broad[parents, None], parts.means[:, model.columns], mixture.means[hosts[parents]]
    )
    places = places @ _whitener(mixture, ~broad & (hosts == everyone)).T
    owners = _classes(places, parts.weights, np.where(broad, -1, peaks)[parents], count)
    return _grouping(model, parts, parents, owners)


def _under(mixture: Mixture) -> Array:
    """(K, K): whether component j is a much narrower, higher peak on component i."""
    covariances, heights = mixture.covariances, mixture.factors.offsets[:-1]
    ratios = np.linalg.eigvals(np.linalg.solve(covariances, covariances[:, None])).real.max(axis=2)
    higher = heights > heights[:, None]
    result: Array = (mixture.separations < _REACH**2) & (ratios > _NARROW**2) & higher
    return result


def _hosts(mixture: Mixture, under: Array, low: Array, high: Array) -> Array:
    """For a spike of clipped values, the component whose tail it is; for others, themselves."""
    means, widths = mixture.means, np.sqrt(np.einsum("kii->ki", mixture.covariances))
    at_limit = np.minimum(means - low, high - means) < 0.6 * widths
    hosts = np.arange(len(mixture))
    for spike in np.flatnonzero(at_limit.any(axis=1)):
        wider = (widths > _NARROW * widths[spike]) & at_limit[spike]
        apart = mixture.separations[:, spike]
        fits = wider.any(axis=1) & (apart < _REACH**2)
        # What leads on to a peak on its far side is a boundary between two pure colours.
        for k in np.flatnonzero(fits):
            towards = np.linalg.solve(mixture.covariances[k], means[spike] - means[k])
            fits[k] = not ((means[under[k]] - means[k]) @ towards < -0.5 * apart[k]).any()
        if fits.any():
            hosts[spike] = np.where(
                fits, mixture.factors.offsets[:-1] - apart / 2, -np.inf
            ).argmax()
    for _ in hosts:
        hosts = hosts[hosts]
    return hosts


def _sliced(
    whole: Mixture, mixture: Mixture, under: Array, broad: Array, columns: Array
) -> tuple[Mixture, Array]:
    """The mixture with each broad component cut across its length, and each part's parent."""
    parents = np.repeat(np.arange(len(whole)), np.where(broad, len(_CUTS), 1))
    weights, means, covariances = (
        a[parents] for a in (whole.weights, whole.means, whole.covariances)
    )
    shares = np.exp(-(_CUTS**2) / (2 * (1 - _SLICE)))
    for k in np.flatnonzero(broad):
        own = mixture.factors.whiteners[k] * np.sqrt(2)
        peaks = np.tensordot(mixture.weights * under[k], mixture.covariances, 1)
        direction = own.T @ np.linalg.eigh(own @ peaks @ own.T)[1][:, 0]
        covariance = whole.covariances[k]
        step = (
            covariance[:, columns] if len(covariance) > len(columns) else covariance
        ) @ direction
        weights[parents == k] *= shares / shares.sum()
        means[parents == k] += np.outer(_CUTS, step)
        covariances[parents == k] -= (1 - _SLICE) * np.outer(step, step)
    return Mixture(weights, means, covariances, whole.noise, whole.noise_log_density), parents


def _whitener(mixture: Mixture, chosen: Array) -> Array:
    """Makes the chosen components round on average."""
    pooled = np.tensordot(mixture.weights * chosen, mixture.covariances, 1)
    return np.linalg.inv(np.linalg.cholesky(pooled))


def _classes(places: Array, weights: Array, peaks: Array, count: int | None) -> Array:
    """A number for each part's class. `peaks` are those that parts belong to, or -1 for slices."""
    squares = ((places - places[:, None]) ** 2).sum(axis=2)
    nearest = peaks[np.where(peaks >= 0, squares, np.inf).argmin(axis=1)]
    nearest = np.where(peaks >= 0, peaks, nearest)
    if count is None:
        return nearest
    if count <= len(np.unique(nearest)):
        return _ward(places, weights, nearest, np.full(len(peaks), -1), count)
    return _ward(places, weights, np.arange(len(peaks)), peaks, count)


def _ward(places: Array, weights: Array, classes: Array, peaks: Array, count: int) -> Array:
    """Join the classes whose union adds least to the variance, but never two different peaks."""
    while len(names := np.unique(classes)) > count:
        members = classes == names[:, None]
        masses, theirs = members @ weights, np.where(members, peaks, -1).max(axis=1)
        centres = (members * weights) @ places / masses[:, None]
        costs = ((centres - centres[:, None]) ** 2).sum(axis=2) / (1 / masses + 1 / masses[:, None])
        costs[(theirs != theirs[:, None]) & (np.minimum(theirs, theirs[:, None]) >= 0)] = np.inf
        np.fill_diagonal(costs, np.inf)
        first, second = np.unravel_index(costs.argmin(), costs.shape)
        classes = np.where(members[second], names[first], classes)
    return classes


def _grouping(model: Model, parts: Mixture, parents: Array, owners: Array) -> Grouping:
    """Number the classes, and put together again each component whose slices agree."""
    names, owners = np.unique(owners, return_inverse=True)
    levels = np.bincount(owners, parts.weights * parts.means.sum(axis=1))
    owners = np.argsort(np.argsort(levels / np.bincount(owners, parts.weights)))[owners]
    shares = np.zeros((len(model.mixture), len(names)))
    np.add.at(shares, (parents, owners), parts.weights)
    classes, whole = shares.argmax(axis=1), np.count_nonzero(shares, axis=1) == 1
    cut = ~whole[parents]
    slices = Mixture(parts.weights[cut], parts.means[cut], parts.covariances[cut])
    mixture = model.mixture.replace(np.flatnonzero(whole), slices)
    return Grouping(classes, Model(mixture, model.columns, np.r_[classes[whole], owners[cut]]))
