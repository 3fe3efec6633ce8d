"""Classes that cover areas: a fit into which smoothing feeds back.

Textures, embeddings and spectra vary as much within a class as between two, so their density alone
gives poor classes. What sets a class apart is that its cells lie together. So the fit starts with
too many classes, and then alternates three steps:

1. Fit one Gaussian to each class, on the axes that best tell the classes apart.
2. Label the cells again, with smoothing.
3. Merge the two classes that lose the least likelihood for the border that they remove.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.imaging.features.reduction import (
    Reduction,
    compact,
    discriminant_axes,
    group_means,
    k_means,
    valid_cells,
)
from ebem_dist.imaging.grids import blur
from ebem_dist.imaging.smoothing.cells import FLOOR, TEMPER, relax
from ebem_dist.mixture.gaussians import Mixture
from ebem_dist.mixture.predictor import Predictor

_START = 16
"""The fewest classes to start from; otherwise twice as many as were asked for."""
_AXES = 16
_OWN_COVARIANCE = 0.5
"""The share of a class's covariance that is its own. The rest is that of all classes together."""
_UNSEEN_BORDER = 0.02
"""Border counted for each cell of two classes, so that those that never touch can merge too."""
_THINNEST = 3.0
"""Unless a count is given, a class with less area for its outline is merged first, at no cost. It
is a strip along which the filters see both sides of a border, or a few scattered blemishes."""
_NEARLY = 0.6
"""If no merge costs `distinct`, the costliest is undone, provided that it costs this share of it."""
_SETTLING = 4
"""Rounds of steps 1 and 2 before the first merge and after the last."""


@dataclass(frozen=True)
class AreaOptions:
    count: int | None
    """The number of classes, or None to merge until the cost reaches `distinct`."""
    most: int
    distinct: float
    scales: Sequence[float]
    """Of the smoothing, in cells."""
    shrinkage: float
    margin: int = 0
    """Cells along a border that the last fits leave out. A class that learnt them would spread."""
    temper: float = TEMPER
    floor: float = FLOOR
    seed: int = 0


class Areas(NamedTuple):
    reduction: Reduction
    mixture: Mixture
    """One component for each class."""
    rows: Array
    """The projected cells."""


def fit_areas(grids: Sequence[Array], axes: Array, options: AreaOptions) -> Areas:
    """Find classes in (*cells, d) features, with NaN for missing cells, along (d, k) axes."""
    features = valid_cells(grids)
    first = Reduction.of(features, axes)
    cells = _Cells([first.apply(grid) for grid in grids], options)
    labels, count = cells.start(), options.count or 1
    for _ in range(_SETTLING):
        labels = cells.relabelled(labels, count)
    fallback, highest = None, _NEARLY * options.distinct
    while labels.max() >= count:
        kept, gone, cost = cells.cheapest_merge(labels)
        if not options.count and labels.max() < options.most and cost > highest:
            fallback, highest = labels, cost
            if cost > options.distinct:
                break
        labels = compact(np.where(labels == gone, kept, labels))
        # Far from the goal, one merge changes little, so the cells are labelled less often.
        if labels.max() < max(count, 8) + 3 or labels.max() % 3 == 0:
            labels = cells.relabelled(labels, count)
    labels = labels if fallback is None else fallback
    for _ in range(_SETTLING):
        labels = cells.relabelled(labels, count, options.margin)
    discriminants = cells.model(labels, options.margin)[0]
    reduction = Reduction.of(features, first.axes @ discriminants)
    rows = reduction.apply(features)
    inside = cells.interior(labels, options.margin)
    mixture = _gaussians(rows[inside], labels[inside])
    brightness = mixture.means @ reduction.loadings.sum(axis=0)
    return Areas(reduction, mixture.replace(np.argsort(brightness, kind="stable")), rows)


def _gaussians(rows: Array, labels: Array) -> Mixture:
    """On discriminant axes, along which the classes' pooled covariance is about the identity."""
    sizes, means = group_means(rows, labels)
    parts = np.split((rows - means[labels])[np.argsort(labels, kind="stable")], sizes.cumsum()[:-1])
    own = np.array([part.T @ part / len(part) for part in parts])
    covariances = _OWN_COVARIANCE * own + (1 - _OWN_COVARIANCE) * np.eye(rows.shape[1])
    return Mixture(sizes / sizes.sum(), means, covariances)


class _Cells:
    """The valid cells of all grids as rows. Labels are one for each row, from 0."""

    def __init__(self, grids: list[Array], options: AreaOptions) -> None:
        self._grids, self._options = grids, options
        self._valid = [~np.isnan(grid[..., 0]) for grid in grids]
        rows = valid_cells(grids).astype(np.float64)
        self._rows = rows - rows.mean(axis=0)
        self._covariance = self._rows.T @ self._rows / len(rows)
        pairs = []
        for places in self._on_grids(np.arange(len(rows))[:, None], -1):
            for axis in range(places.ndim - 1):
                along = places.swapaxes(0, axis)
                pairs.append(np.array([along[1:].ravel(), along[:-1].ravel()]))
        self._neighbours = (both := np.hstack(pairs))[:, both.min(axis=0) >= 0]

    def _on_grids(self, rows: Array, missing: float) -> list[Array]:
        grids, ends = [], np.cumsum([valid.sum() for valid in self._valid])
        for valid, part in zip(self._valid, np.split(rows, ends[:-1]), strict=True):
            grids.append(np.full((*valid.shape, rows.shape[1]), missing, rows.dtype))
            grids[-1][valid] = part
        return grids

    def _as_rows(self, grids: Sequence[Array]) -> Array:
        return np.concatenate([g[valid] for g, valid in zip(grids, self._valid, strict=True)])

    def start(self) -> Array:
        options = self._options
        rows = self._as_rows([blur(grid, options.scales[-1]) for grid in self._grids])
        return k_means(rows, max(_START, 2 * (options.count or 0), options.most), options.seed)

    def interior(self, labels: Array, margin: int) -> Array | slice:
        """The cells beyond a margin from any border, and all those of a class that is mostly margin."""
        if not margin:
            return slice(None)
        near, pairs = np.zeros(len(labels), bool), self._neighbours
        near[pairs[:, labels[pairs[0]] != labels[pairs[1]]]] = True
        for _ in range(margin - 1):
            near[pairs[:, near[pairs].any(axis=0)]] = True
        return np.asarray(~near | (np.bincount(labels, near) > np.bincount(labels) / 2)[labels])

    def model(self, labels: Array, margin: int = 0) -> tuple[Array, Mixture]:
        """The axes that best tell these classes apart, and the classes on them."""
        inside = self.interior(labels, margin)
        rows, labels = self._rows[inside], labels[inside]
        sizes, means = group_means(rows, labels)
        covariance = rows.T @ rows / len(rows) if margin else self._covariance
        axes = discriminant_axes(sizes, means, covariance, self._options.shrinkage)
        axes = axes[:, : np.clip(len(sizes) - 1, 1, _AXES)]
        return axes, _gaussians(rows @ axes, labels)

    def relabelled(self, labels: Array, fewest: int, margin: int = 0) -> Array:
        """Classes may vanish here, but the labels stay if fewer than `fewest` would be left."""
        (axes, mixture), options = self.model(labels, margin), self._options
        posteriors = Predictor.of(mixture).predict(self._rows @ axes, probabilities=True)
        grids = self._on_grids(posteriors.probabilities, np.nan)
        scores = (relax(grid, options.scales, 1, options.temper, options.floor) for grid in grids)
        found = compact(self._as_rows([one.argmax(axis=-1) for one in scores]))
        return found if found.max() + 1 >= fewest else labels

    def cheapest_merge(self, labels: Array) -> tuple[int, int, float]:
        """Two classes, and the nats that their merge loses for each cell's side of their border."""
        mixture = self.model(labels)[1]
        count, sizes = len(mixture), mixture.weights * len(labels)
        a, b = np.triu_indices(count, 1)
        together, apart = sizes[a] + sizes[b], mixture.means[a] - mixture.means[b]
        lesser = sizes[a] * sizes[b] / together
        scatters = sizes[:, None, None] * mixture.covariances
        joint = scatters[a] + scatters[b] + np.einsum("p,pi,pj->pij", lesser, apart, apart)
        entropies = sizes * np.linalg.slogdet(mixture.covariances)[1] / 2
        joined = together * np.linalg.slogdet(joint / together[:, None, None])[1] / 2
        first, second = labels[self._neighbours]
        touching = np.bincount(first * count + second, minlength=count**2).reshape(count, count)
        borders = touching[a, b] + touching[b, a] + _UNSEEN_BORDER * lesser
        losses = joined - entropies[a] - entropies[b]
        if not self._options.count:
            outlines = touching.sum(axis=0) + touching.sum(axis=1) - 2 * touching.diagonal()
            thin = sizes < _THINNEST * outlines
            losses[thin[a] | thin[b]] *= 1e-6
        # Dividing by the whole border would join any two neighbours before a stray small class.
        best = np.argmin(losses / np.sqrt(borders))
        return a[best], b[best], losses[best] / borders[best]
