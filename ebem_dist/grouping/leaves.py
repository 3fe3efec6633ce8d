"""The leaves of the tree: the fit's components, divided where they hold several clusters."""

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.grouping import merging
from ebem_dist.grouping.borders import Borders, Pieces, moments
from ebem_dist.grouping.graph import LINKS, Graph
from ebem_dist.grouping.parts import lifted
from ebem_dist.grouping.sample import Sample
from ebem_dist.mixture.gaussians import Mixture
from ebem_dist.mixture.predictor import Predictor

_CELLS = 12
"""A component is taken apart into at most so many cells, to see whether it holds together."""
_DIVISION = 2.5
"""The evidence at which it is divided. A trusted component needs evidence beyond doubt."""
_TOWERING, _REACH = 5.0, 6.0
"""A peak stands on a component if it is so many times higher, and if its squared Mahalanobis
distance exceeds that of the component's average point by less than the reach."""
_GLIMPSE = 0.25
"""A sample with less than this share of the data is a poorer judge of a component than the fit."""


def find_leaves(graph: Graph, sample: Sample, mixture: Mixture) -> tuple[Array, Array]:
    """Each point's leaf, and each leaf's component.

    A fit may lay one Gaussian over several clusters, or over the tails on both sides of one. So
    each component's points are taken apart into cells, which are merged again where they can be.
    """
    components, least = sample.components, LINKS + graph.points.shape[1]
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
    trusted = _backgrounds(mixture) | (sample.share < _GLIMPSE)
    tops = np.where(trusted[parents], coarse, fine)
    keys, members = np.unique(components * 2 * len(parents) + tops[cells], return_inverse=True)
    return _without_scraps(graph, members, keys // (2 * len(parents)), wanted)


def _without_scraps(
    graph: Graph, members: Array, parents: Array, wanted: Array
) -> tuple[Array, Array]:
    """A scrap is a piece that is smaller than a cell, or mingled with the points of others.

    It goes to the leaf that it is linked to most, or else to the largest piece of its component.
    """
    sizes = np.bincount(members)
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


def _backgrounds(mixture: Mixture) -> Array:
    """(K,): whether a much higher peak stands on each component, as on one of mixed pixels.

    A ripple on such a background is no cluster.
    """
    heights = mixture.factors.offsets[:-1]
    higher = heights > heights[:, None] + np.log(_TOWERING)
    backgrounds: Array = (higher & (mixture.separations < mixture.dimension + _REACH)).any(axis=1)
    return backgrounds


def leaf_gaussians(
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
