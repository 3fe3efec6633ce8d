"""The tree of classes over a fit's components, and its cuts. docs/classes.md gives the method."""

from dataclasses import dataclass, replace

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.grouping import merging
from ebem_dist.grouping.borders import Borders, Pieces
from ebem_dist.grouping.graph import Graph
from ebem_dist.grouping.intervals import by_intervals
from ebem_dist.grouping.leaves import find_leaves, leaf_gaussians
from ebem_dist.grouping.parts import halves, lifted
from ebem_dist.grouping.sample import Sample, usual_widths
from ebem_dist.mixture.predictor import Predictor

_SLOPE = 2.5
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
    spikes: Array
    """The leaves that are mostly clipped values: zeros, or saturated ones."""

    @classmethod
    def of_classes(cls, predictor: Predictor) -> "ClassTree":
        """For a model each of whose components is a class already. The nearest merge first."""
        mixture, count = predictor.reduced, len(predictor.mixture)
        widths = usual_widths(mixture)
        linkage = merging.completed(np.empty((0, 4)), mixture.weights, mixture.means / widths)
        leaves = replace(predictor, owners=None)
        return cls(
            leaves,
            np.arange(count),
            linkage,
            count,
            np.empty((0, 3), np.intp),
            np.empty(0, np.intp),
        )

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
            return by_intervals(leaves, self.owners(), self.spikes, count)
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
    members, components = find_leaves(graph, sample, predictor.reduced)
    pieces = Pieces.of(graph, members)
    borders = Borders.of(graph, pieces)
    linkage = merging.completed(merging.merge(pieces, borders), pieces.sizes, pieces.centres)
    count = merging.automatic_count(linkage)
    if count == 1 and len(predictor.columns) > np.log2(len(members)):
        # With fewer points than the space has corners, finding no valley proves little, and the
        # components say more than one class does.
        count = len(components)
    mixture = leaf_gaussians(predictor, sample, members, components, blur)
    return ClassTree(
        replace(predictor, mixture=mixture, owners=None),
        components,
        linkage,
        count,
        _bridges(pieces, borders),
        np.flatnonzero(np.bincount(members, sample.clipped) > pieces.sizes / 2),
    )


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
