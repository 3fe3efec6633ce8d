"""The classes of a model in a store of format 1.

That format stored no class predictor: each run derived it from the model by these rules. They are
therefore part of the format, and no number here may change.
"""

from typing import NamedTuple

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.mixture.gaussians import Mixture
from ebem_dist.mixture.predictor import Predictor

VALLEY = 0.12
"""Nats of depth that keep two clusters apart."""
_RIDGE = 0.4
"""Nats by which the height of one cluster's ridge may vary."""
_REACH = 2.6
"""Standard deviations within which a component lies under the mean of another."""
_NARROW = 2.0
"""How many times narrower than a component a peak on it is."""
_CUTS = np.linspace(-2.8, 2.8, 9)
"""Where a broad component's slices lie, in its standard deviations."""
_SLICE = 0.16
"""A slice's share of the variance. Slices overlap enough to add up to the component."""


class Grouping(NamedTuple):
    classes: Array
    """Each component's class, from 0."""
    model: Predictor
    """Predicts the classes. A component that underlies several has a copy in each."""

    @classmethod
    def of(cls, model: Predictor, classes: Array) -> "Grouping":
        return cls(classes, Predictor(model.mixture, model.columns, classes))


def group(model: Predictor, valleys: Array, count: int | None = None) -> Grouping:
    """Classes numbered in the components' order; `count` of them if it is given."""
    mixture = model.reduced.with_noise(0.0, 0.0)
    leaders = _join(Predictor.of(mixture).log_densities(mixture.means), valleys, count)
    _, first, inverse = np.unique(leaders, return_index=True, return_inverse=True)
    classes = np.argsort(np.argsort(first))[inverse]
    return _shared(model, classes, np.unique(leaders))


def _join(peaks: Array, valleys: Array, count: int | None) -> Array:
    """Each component's leader, the highest of its cluster.

    A cluster drains over its highest saddle into one with a higher peak, shallowest first. Its
    depth is that of the way over the ridge, or of the straight line if that is less.
    """
    everyone = np.arange(len(peaks))
    leaders, saddles = everyone.copy(), np.minimum(peaks, peaks[:, None]) - valleys
    crossings = valleys.copy()
    np.fill_diagonal(saddles, -np.inf)
    for _ in range(len(peaks) - (count or 1)):
        outlets = saddles.argmax(axis=1)
        ridge = np.maximum(peaks - saddles.max(axis=1) - _RIDGE, crossings[everyone, outlets])
        depths = np.minimum(ridge, valleys[everyone, outlets])
        depths[(peaks > peaks[outlets]) | (leaders != everyone)] = np.inf
        low = int(depths.argmin())
        if count is None and depths[low] > VALLEY:
            break
        high = outlets[low]
        leaders[leaders == low] = high
        higher = saddles[low] > saddles[high]
        for table in (saddles, crossings):
            table[high] = table[:, high] = np.where(higher, table[low], table[high])
        saddles[low] = saddles[:, low] = saddles[high, high] = -np.inf
    return leaders


def _shared(model: Predictor, classes: Array, leaders: Array) -> Grouping:
    """Share out each component that lies under the peaks of several other classes."""
    reduced = model.reduced
    squares = reduced.separations[:, leaders]
    heights = Predictor.of(reduced).log_densities(reduced.means[leaders])
    under = (squares < reduced.dimension + 3) & (heights > reduced.factors.offsets[:-1, None] + 0.5)
    shared = under.sum(axis=1) > 1
    if not shared.any():
        return Grouping.of(model, classes)
    under[leaders, np.arange(len(leaders))] = True
    arrays = (reduced.weights, reduced.means, reduced.covariances, classes)
    parts = [tuple(array[~shared] for array in arrays)]
    for k in np.flatnonzero(shared):
        means, shares = reduced.means[leaders[under[k]]], np.exp(-squares[k, under[k]] / 4)
        # The copies are narrower along the directions in which the peaks are spread.
        spread, own = np.atleast_2d(np.cov(means.T, bias=True)), reduced.covariances[k]
        covariance = own @ np.linalg.solve(own + 4 * spread, own)
        weights = reduced.weights[k] * shares / shares.sum()
        copies = np.tile(covariance, (len(means), 1, 1))
        parts.append((weights, means, copies, classes[leaders[under[k]]]))
    weights, means, covariances, owners = map(np.concatenate, zip(*parts, strict=True))
    mixture = Mixture(weights, means, covariances, reduced.noise, reduced.noise_log_density)
    return Grouping(classes, Predictor(mixture, model.columns, owners))


def group_pixels(
    model: Predictor, valleys: Array, count: int | None, low: Array, high: Array
) -> Grouping:
    """One class for each peak of density, or `count` classes, numbered dark to light.

    `low` and `high` are each feature's extremes in the data. A broad component may be shared
    among classes; `Grouping.classes` names the one that has most of it. There are never more
    classes than components.
    """
    mixture = model.reduced.with_noise(0.0, 0.0)
    everyone = np.arange(len(mixture))
    if count is not None and count > len(mixture):
        return Grouping.of(model, everyone)
    under, clipped = _under(mixture), _clipped(mixture, low[model.columns], high[model.columns])
    hosts = _hosts(mixture, under, clipped)
    peaks = _peaks(mixture, valleys, under, hosts)
    pure = (peaks >= 0) & (hosts == everyone)
    parts, parents = _sliced(model, under, peaks < 0)
    sliced, pooled = peaks[parents] < 0, mixture.weights * pure / (mixture.weights @ pure)
    usual = np.tensordot(pooled, mixture.covariances, 1)
    # A spike counts as more of its host, wherever it lies.
    means = Predictor(parts, model.columns).reduced.means
    means = np.where(sliced[:, None], means, mixture.means[hosts[parents]])
    # How wide a clipped material is cannot be seen, so it is taken to be like the others.
    widths = np.where(clipped.any(axis=1).reshape(-1, 1, 1), usual, mixture.covariances)[pure]
    apart = means.T - mixture.means[pure, :, None]
    nearest = (apart * np.linalg.solve(widths, apart)).sum(axis=1).argmin(axis=0)
    owners = np.where(sliced, peaks[pure][nearest], peaks[parents])
    if count is not None:
        places = np.linalg.solve(np.linalg.cholesky(usual), means.T).T
        owners = _exactly(count, places, parts.weights, owners, sliced)
    return _grouping(model, parts, parents, owners)


def _peaks(mixture: Mixture, valleys: Array, under: Array, hosts: Array) -> Array:
    """The peak to which each component belongs, or -1 for a broad one that has none of its own."""
    everyone, valleys = np.arange(len(mixture)), valleys.copy()
    valleys[everyone, hosts] = valleys[hosts, everyone] = 0
    spikes, heights = hosts != everyone, Predictor.of(mixture).log_densities(mixture.means)
    peaks = group(Predictor.of(mixture), valleys).classes
    lesser = ((peaks == peaks[:, None]) & (heights > heights[:, None])).any(axis=1)
    broad = lesser & under[:, ~spikes].any(axis=1) & ~spikes & ~np.isin(everyone, hosts[spikes])
    # Mixed pixels fill the valley between two materials, and must not join them.
    rest, peaks = np.flatnonzero(~broad), np.full(len(mixture), -1)
    peaks[rest] = group(Predictor.of(mixture.replace(rest)), valleys[np.ix_(rest, rest)]).classes
    result: Array = peaks[hosts]
    return result


def _under(mixture: Mixture) -> Array:
    """(K, K): whether component j is a much narrower, higher peak on component i."""
    covariances, heights = mixture.covariances, mixture.factors.offsets[:-1]
    ratios = np.linalg.eigvals(np.linalg.solve(covariances, covariances[:, None])).real.max(axis=2)
    higher = heights > heights[:, None]
    result: Array = (mixture.separations < _REACH**2) & (ratios > _NARROW**2) & higher
    return result


def _widths(mixture: Mixture) -> Array:
    result: Array = np.sqrt(np.einsum("kii->ki", mixture.covariances))
    return result


def _clipped(mixture: Mixture, low: Array, high: Array) -> Array:
    """(K, d): whether a component is centred on the end of a feature's range."""
    result: Array = np.minimum(mixture.means - low, high - mixture.means) < 0.6 * _widths(mixture)
    return result


def _hosts(mixture: Mixture, under: Array, clipped: Array) -> Array:
    """For a spike of clipped values, the component whose tail it is; for others, themselves."""
    means, widths = mixture.means, _widths(mixture)
    hosts = np.arange(len(mixture))
    for spike in np.flatnonzero(clipped.any(axis=1)):
        wider = (widths > _NARROW * widths[spike]) & clipped[spike]
        apart = mixture.separations[:, spike]
        larger = mixture.entropies > mixture.entropies[spike]
        fits = wider.any(axis=1) & larger & (apart < _REACH**2)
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


def _sliced(model: Predictor, under: Array, broad: Array) -> tuple[Mixture, Array]:
    """The mixture with each broad component cut across its length, and each part's parent."""
    whole, mixture, columns = model.mixture, model.reduced, model.columns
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


def _exactly(count: int, places: Array, weights: Array, peaks: Array, sliced: Array) -> Array:
    """Each part's class, of `count`: peaks are joined, or classes are found beside them."""
    if count <= len(np.unique(peaks)):
        return _ward(places, weights, peaks, np.full(len(peaks), -1), count)
    classes = _ward(places, weights, np.arange(len(peaks)), np.where(sliced, -1, peaks), count)
    # A class is where its whole components are, or else in the middle of its slices.
    names = np.unique(classes)
    members = classes == names[:, None]
    whole = members & ~sliced
    members = weights * np.where(whole.any(axis=1)[:, None], whole, members)
    centres = members @ places / members.sum(axis=1)[:, None]
    settled = np.where(sliced, names[_squares(places, centres).argmin(axis=1)], classes)
    return settled if len(np.unique(settled)) == count else classes


def _squares(a: Array, b: Array) -> Array:
    result: Array = ((a[:, None] - b) ** 2).sum(axis=2)
    return result


def _ward(places: Array, weights: Array, classes: Array, peaks: Array, count: int) -> Array:
    """Join the classes whose union adds least to the variance, but never two different peaks."""
    while len(names := np.unique(classes)) > count:
        members = classes == names[:, None]
        masses, theirs = members @ weights, np.where(members, peaks, -1).max(axis=1)
        centres = (members * weights) @ places / masses[:, None]
        costs = _squares(centres, centres) / (1 / masses + 1 / masses[:, None])
        costs[(theirs != theirs[:, None]) & (np.minimum(theirs, theirs[:, None]) >= 0)] = np.inf
        np.fill_diagonal(costs, np.inf)
        first, second = np.unravel_index(costs.argmin(), costs.shape)
        classes = np.where(members[second], names[first], classes)
    return classes


def _grouping(model: Predictor, parts: Mixture, parents: Array, owners: Array) -> Grouping:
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
    return Grouping(classes, Predictor(mixture, model.columns, np.r_[classes[whole], owners[cut]]))
