"""The tree of classes over a fit's components, and its cuts. docs/classes.md gives the method."""

from dataclasses import dataclass, replace

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.grouping import merging
from ebem_dist.grouping.borders import Borders, Pieces, moments
from ebem_dist.grouping.graph import LINKS, Graph
from ebem_dist.grouping.intervals import by_intervals
from ebem_dist.grouping.parts import halves, lifted
from ebem_dist.grouping.sample import Sample, usual_widths
from ebem_dist.mixture.gaussians import Mixture
from ebem_dist.mixture.predictor import Predictor

_CELLS = 12
"""A component is taken apart into at most so many cells, to see whether it holds together."""
_DIVISION = 2.5
"""The evidence at which it does not."""
_TOWERING, _REACH = 5.0, 6.0
"""A peak stands on a component if it is so many times higher, and if its squared Mahalanobis
distance exceeds that of the component's average point by less than the reach."""
_GLIMPSE = 0.25
"""A sample with less than this share of the data is a poorer judge of a component than the fit."""
_SLOPE = 1.5
"""How many times denser than a leaf in a valley its two sides are."""


@dataclass(frozen=True, eq=False)
class ClassTree:
    leaves: Predictor
    """Its L components are the fit's, or pieces of those that hold several clusters."""
    components: Array
    """(L,): the fit's component that each leaf is, or is a piece of."""
    linkage: Array
    """(L - 1, 4) in SciPy's form, with rising heights. C classes are its first L - C merges."""
    count: int
    """The number of classes that the data support."""
    bridges: Array
    """(B, 3): a leaf that fills a valley, as mixed pixels do, and the leaves on its two sides."""

    @classmethod
    def of_classes(cls, predictor: Predictor) -> "ClassTree":
        """For a model each of whose components is a class already. The nearest merge first."""
        mixture, count = predictor.reduced, len(predictor.mixture)
        widths = usual_widths(mixture)
        linkage = merging.completed(np.empty((0, 4)), mixture.weights, mixture.means / widths)
        leaves = replace(predictor, owners=None)
        return cls(leaves, np.arange(count), linkage, count, np.empty((0, 3), np.intp))

    @property
    def most(self) -> int:
        """The largest number of classes that a cut can have."""
        return len(self.components)

    def owners(self, count: int | None = None) -> Array:
        """(L,): each leaf's class, of `count` or of the automatic number, from low to high."""
        merges = self.linkage[: max(self.most - (count or self.count), 0)]
        groups = np.unique(merging.top_nodes(merges, self.most), return_inverse=True)[1]
        mixture = self.leaves.mixture
        levels = np.bincount(groups, mixture.weights * mixture.levels)
        order = np.argsort(levels / np.bincount(groups, mixture.weights), kind="stable")
        ranks: Array = np.argsort(order)
        return ranks[groups]

    def component_classes(self, count: int | None = None) -> Array:
        """(K,): for each of the fit's components, the class that has most of it."""
        owners, leaves = self.owners(count), self.leaves.reduced
        if self._by_intervals(count):
            owners = (
                self.cut(count)
                .plain.predict(leaves.means, probabilities=True)
                .probabilities.argmax(axis=1)
            )
        shares = np.zeros((self.components.max() + 1, self.most))
        np.add.at(shares, (self.components, owners), leaves.weights)
        classes: Array = shares.argmax(axis=1)
        return classes

    def _by_intervals(self, count: int | None) -> bool:
        """Whether a single feature is to have more classes than it has peaks."""
        return self.leaves.reduced.dimension == 1 and min(count or 0, self.most) > self.count

    def cut(self, count: int | None = None) -> Predictor:
        """The predictor of `count` classes, or of the automatic number; never of over `most`."""
        leaves, count = self.leaves, min(count or self.count, self.most)
        if self._by_intervals(count):
            return by_intervals(leaves, self.owners(), count)
        # A bridge that went to the class on one of its sides is shared with the other.
        owners = self.owners(count)
        own, first, second = owners[self.bridges].T
        shared = self.bridges[(own == first) != (own == second)]
        if not len(shared):
            return replace(leaves, owners=owners)
        means, kept = leaves.reduced.means, leaves.mixture.without(*shared[:, 0])
        parts = halves(leaves.reduced, shared[:, 0], means[shared[:, 2]] - means[shared[:, 1]])
        mixture = leaves.mixture.replace(kept, lifted(leaves, shared[:, 0].repeat(2), parts))
        return replace(leaves, mixture=mixture, owners=owners[np.r_[kept, shared[:, 1:].ravel()]])


def class_tree(
    predictor: Predictor,
    rows: Array | None = None,
    weights: Array | None = None,
    *,
    resolution: Array | None = None,
    limits: Array | None = None,
    seed: int = 0,
) -> ClassTree:
    """The tree of a fitted mixture, from a sample of its raw rows or else from draws from it.

    `weights` says how many observations each row stands for. `resolution` is the σ below which
    detail is ignored, for each of the predictor's coordinates. Without rows, `limits` (2, d) are
    the least and greatest value of each column, at which the data may have been clipped.
    """
    if len(predictor.mixture) == 1:
        return ClassTree.of_classes(predictor)
    blur = np.zeros(predictor.reduced.dimension) if resolution is None else np.asarray(resolution)
    sample = Sample.of(predictor, rows, weights, blur, limits, np.random.default_rng(seed))
    graph = Graph.of(sample.points)
    trusted = _backgrounds(predictor.reduced) | (sample.share < _GLIMPSE)
    members, components = _leaves(graph, sample.components, trusted)
    pieces = Pieces.of(graph, members)
    borders = Borders.of(graph, pieces)
    linkage = merging.completed(merging.merge(pieces, borders), pieces.sizes, pieces.centres)
    mixture = _gaussians(predictor, sample, members, components, blur)
    return ClassTree(
        replace(predictor, mixture=mixture, owners=None),
        components,
        linkage,
        merging.automatic_count(linkage),
        _bridges(pieces, borders),
    )


def _backgrounds(mixture: Mixture) -> Array:
    """(K,): whether a much higher peak stands on each component, as on one of mixed pixels.

    A ripple on such a background is no cluster.
    """
    heights = mixture.factors.offsets[:-1]
    higher = heights > heights[:, None] + np.log(_TOWERING)
    backgrounds: Array = (higher & (mixture.separations < mixture.dimension + _REACH)).any(axis=1)
    return backgrounds


def _leaves(graph: Graph, components: Array, trusted: Array) -> tuple[Array, Array]:
    """Each point's leaf, and each leaf's component.

    A fit may lay one Gaussian over several clusters, or over the tails on both sides of one. So
    each component's points are taken apart into cells, which are merged again where they can be.
    The components marked in `trusted` (K,) are divided only on evidence that is beyond doubt.
    """
    least = LINKS + graph.points.shape[1]
    wanted = np.maximum(np.bincount(components) // _CELLS, least)
    cells = graph.cells(components, wanted)
    pieces = Pieces.of(graph, cells)
    parents = np.zeros(len(pieces.sizes), np.intp)
    parents[cells] = components
    linkage = merging.merge(pieces, Borders.of(graph, pieces, within=parents))
    heights = np.maximum.accumulate(linkage[:, 2])
    fine, coarse = (
        merging.top_nodes(linkage[heights < limit], len(parents))
        for limit in (_DIVISION, merging.CLEAR)
    )
    tops = np.where(trusted[parents], coarse, fine)
    keys, members = np.unique(components * 2 * len(parents) + tops[cells], return_inverse=True)
    parents, sizes = keys // (2 * len(parents)), np.bincount(members)

    # A scrap is smaller than a cell, or mingled with the points of other leaves. It goes to the
    # leaf that it is linked to most, or else stays with the largest piece of its component.
    largest = np.lexsort((sizes, parents))[np.cumsum(np.bincount(parents)) - 1][parents]
    inside = (graph.weights * (members[graph.neighbours] == members[:, None])).sum(axis=1)
    mingled = np.bincount(members, inside - graph.weights.sum(axis=1) / 2) < 0
    scraps = ((sizes < wanted[parents]) | mingled) & (largest != np.arange(len(sizes)))
    hosts = np.arange(len(sizes))
    for scrap in np.flatnonzero(scraps):
        own = members == scrap
        ends = members[graph.neighbours[own]].ravel()
        links = np.bincount(ends, graph.weights[own].ravel() * ~scraps[ends])
        hosts[scrap] = links.argmax() if links.any() else largest[scrap]
    return (np.cumsum(~scraps) - 1)[hosts[members]], parents[~scraps]


def _gaussians(
    predictor: Predictor, sample: Sample, members: Array, components: Array, blur: Array
) -> Mixture:
    """The leaves: each whole component as it is, and for each piece the moments of its points."""
    whole = predictor.mixture
    divided = np.bincount(components)[components] > 1
    if not divided.any():
        return whole
    own = sample.components == components[members]  # Not the scraps of other components.
    sizes, means, covariances = (a[divided] for a in moments(sample.values[own], members[own]))
    parents = components[divided]
    theirs = predictor.reduced.covariances[parents]
    covariances += np.diag(blur**2)
    # Shrinking towards the parent's shape keeps a piece with few points from being too thin.
    scales = np.einsum("kii->k", np.linalg.solve(theirs, covariances)) + 1e-3
    covariances += theirs * (scales / sizes)[:, None, None]
    weights = sizes / len(own) * (1 - whole.noise)
    parts = lifted(predictor, parents, Mixture(weights, means, covariances))
    order = np.argsort(np.r_[np.flatnonzero(~divided), np.flatnonzero(divided)])
    return whole.replace(components[~divided], parts).replace(order)


def _bridges(pieces: Pieces, borders: Borders) -> Array:
    """(B, 3): each leaf from which the density rises without a dip in two opposite directions."""
    ends = np.concatenate([borders.pairs, borders.pairs[:, ::-1]])
    links = np.tile(borders.links, 2)
    dips = np.tile(np.sqrt(borders.peaks.min(axis=1)) - np.sqrt(borders.valleys), 2)
    densities = pieces.densities[ends]
    rising = (densities[:, 1] > _SLOPE * densities[:, 0]) & (dips < merging.DOUBTFUL)
    ends = ends[rising][np.argsort(-links[rising], kind="stable")]
    found = []
    for leaf in np.flatnonzero(np.bincount(ends[:, 0]) > 1):
        sides = ends[ends[:, 0] == leaf, 1]
        towards = pieces.centres[sides] - pieces.centres[leaf]
        if len(opposite := sides[towards @ towards[0] < 0]):
            found.append((leaf, sides[0], opposite[0]))
    return np.array(found, np.intp).reshape(-1, 3)
