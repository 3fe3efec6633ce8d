"""Pieces are merged, those with the least evidence of lying apart first.

The evidence has two parts. Each is a difference between the square roots of two counts, divided by
the standard error of such a difference, which is √½ whatever the counts.

- A valley: fewer points lie between the two sides than on the lower of their peaks.
- A neck: less flux crosses the border than crosses the middle of the thinner side.
"""

import math

import numpy as np

from ebem_dist.accelerate import kernel
from ebem_dist.arrays import Array
from ebem_dist.grouping.borders import Borders, Pieces

DOUBTFUL, CLEAR = 1.5, 7.5
"""Less evidence than the first is taken for chance. More than the second keeps classes apart."""
_SIGNIFICANT = 4.0
"""What keeps two classes apart if no other border could have shown as much by chance."""
_NECK = 0.5
"""The weight of a neck beside a valley. Its links share their ends, so their count varies more."""

# The columns of the sums that are kept for each border. The peaks and the floor are roots of counts
# times a weight, so that a joined border averages its parts, the densest counting most.
_LINKS, _FLUX, _FIRST_PEAK, _SECOND_PEAK, _FLOOR, _WEIGHT = range(6)


def merge(pieces: Pieces, borders: Borders) -> Array:
    """Rows of SciPy's linkage matrix, with the evidence as height, until no border is left.

    The heights need not rise.
    """
    # Peaks are kept relative to their piece's density, so that they rise when the piece joins a
    # denser one. Otherwise the mixed pixels in a valley would join the materials on its two sides.
    peaks = np.sqrt(borders.peaks / pieces.densities[borders.pairs])
    roots = np.column_stack([peaks, np.sqrt(borders.valleys)])
    weights = borders.flux + 1e-9 * borders.links
    sums = np.column_stack([borders.links, borders.flux, weights[:, None] * roots, weights])
    groups = np.column_stack([pieces.sizes, pieces.girths, pieces.densities])
    # On a line there are no necks, only chance gaps.
    neck_weight = _NECK if pieces.centres.shape[1] > 1 else 0.0
    return _merge(borders.pairs.copy(), sums, groups, neck_weight)


@kernel
def _merge(pairs: Array, sums: Array, groups: Array, neck_weight: float) -> Array:
    """A merged group lives on in the place of its first part. A border in (a, a) is gone."""
    count = len(groups)
    sizes, girths, densities = groups[:, 0], groups[:, 1], groups[:, 2]
    nodes, leaves = np.arange(count), np.ones(count)
    linkage, twins = np.empty((count - 1, 4)), np.empty(count, np.intp)
    for step in range(count - 1):
        chosen, least, height = -1, np.inf, 0.0
        for border in range(len(pairs)):
            a, b, links = pairs[border, 0], pairs[border, 1], sums[border, _LINKS]
            if a == b:
                continue
            neck = math.sqrt(min(girths[a], girths[b])) - math.sqrt(sums[border, _FLUX])
            neck /= math.sqrt(min(densities[a], densities[b]))  # From flux to a count of links.
            peak = min(
                sums[border, _FIRST_PEAK] * math.sqrt(densities[a]),
                sums[border, _SECOND_PEAK] * math.sqrt(densities[b]),
            )
            valley = max(peak - sums[border, _FLOOR], 0) / sums[border, _WEIGHT]
            evidence = math.sqrt(2) * (valley + neck_weight * neck)
            if sums[border, _FLUX] == 0:  # However few, points beyond a void are apart.
                evidence = max(evidence, CLEAR)
            rank = evidence
            if evidence < DOUBTFUL:
                # These all go first, and among them the normalised cut counts too. So more classes
                # than the data support are large parts of them, and not a few outliers.
                rank -= 1000 + math.log((links + 1) * (1 / sizes[a] + 1 / sizes[b]))
            if rank < least:
                chosen, least, height = border, rank, evidence
        if chosen < 0:
            return linkage[:step]

        a, b = pairs[chosen, 0], pairs[chosen, 1]
        leaves[a] += leaves[b]
        linkage[step, 0], linkage[step, 1] = nodes[a], nodes[b]
        linkage[step, 2], linkage[step, 3] = height, leaves[a]
        nodes[a] = count + step
        sizes[a] += sizes[b]
        share = sizes[b] / sizes[a]
        girths[a] = max(girths[a] + share * (girths[b] - girths[a]), sums[chosen, _FLUX])
        densities[a] += share * (densities[b] - densities[a])
        _join_borders(pairs, sums, a, b, twins)
    return linkage


@kernel
def _join_borders(pairs: Array, sums: Array, a: int, b: int, twins: Array) -> None:
    """Give the borders of b to a, and add up those that then lead to the same neighbour."""
    twins[:] = -1
    for border in range(len(pairs)):
        first, second = pairs[border, 0], pairs[border, 1]
        if second in (a, b):
            first, second = second, first
            peak = sums[border, _FIRST_PEAK]
            sums[border, _FIRST_PEAK], sums[border, _SECOND_PEAK] = sums[border, _SECOND_PEAK], peak
        elif first not in (a, b):
            continue
        pairs[border, 0] = pairs[border, 1] = a
        if second in (a, b):
            continue
        if twins[second] < 0:
            twins[second], pairs[border, 1] = border, second
        else:
            for column in range(sums.shape[1]):
                sums[twins[second], column] += sums[border, column]


def completed(linkage: Array, sizes: Array, centres: Array) -> Array:
    """The linkage with rising heights, continued by Ward's criterion over what nothing links.

    `sizes` (L,) and `centres` (L, d) are those of the leaves.
    """
    count = len(sizes)
    nodes, groups = np.unique(top_nodes(linkage, count), return_inverse=True)
    centres = np.column_stack([np.bincount(groups, sizes * axis) for axis in centres.T])
    leaves, sizes = np.bincount(groups), np.bincount(groups, sizes)
    centres /= sizes[:, None]
    base, rows = linkage[:, 2].max(initial=CLEAR), []

    def costs_of(a: int) -> Array:
        costs: Array = ((centres - centres[a]) ** 2).sum(axis=1) / (1 / sizes + 1 / sizes[a])
        costs[a] = costs[leaves == 0] = np.inf
        return costs

    costs = np.array([costs_of(a) for a in range(len(nodes))])
    for node in range(count + len(linkage), 2 * count - 1):
        a, b = divmod(int(costs.argmin()), len(nodes))
        leaves[a], leaves[b] = leaves[a] + leaves[b], 0
        rows.append([nodes[a], nodes[b], base + math.log(2 + costs[a, b]), leaves[a]])
        sizes[a] += sizes[b]
        centres[a] += sizes[b] / sizes[a] * (centres[b] - centres[a])
        nodes[a] = node
        costs[a] = costs[:, a] = costs_of(a)
        costs[b] = costs[:, b] = np.inf
    whole = np.concatenate([linkage, np.reshape(rows, (-1, 4))])
    whole[:, 2] = np.maximum.accumulate(np.maximum(whole[:, 2], 0))
    return whole


def top_nodes(linkage: Array, count: int) -> Array:
    """For each of `count` leaves, the highest node above it after these merges."""
    tops = list(range(count + len(linkage)))
    for step, (a, b) in reversed(list(enumerate(linkage[:, :2].astype(int).tolist()))):
        tops[a] = tops[b] = tops[count + step]
    return np.array(tops[:count])


def automatic_count(linkage: Array) -> int:
    """The number of classes in the widest gap between heights that might be chance or not.

    The more borders lie inside classes, as along a curve, the more the best of them shows by chance.
    """
    inside = (linkage[:, 2] < DOUBTFUL).sum()
    certain = min(_SIGNIFICANT + math.log(1 + inside), CLEAR)
    heights = np.r_[DOUBTFUL, linkage[:, 2].clip(DOUBTFUL, certain), certain]
    return len(linkage) + 1 - int(np.diff(heights).argmax())
