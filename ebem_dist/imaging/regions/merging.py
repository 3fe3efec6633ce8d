"""Neighbouring regions joined, the least distinct pair first."""

from typing import NamedTuple

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.imaging.grids import group_sums
from ebem_dist.imaging.regions.descriptors import KINDS, Descriptors

BOUNDARY = np.array([0.15, 0.28, 0.15, 0.45, 0.1, 0.22, 0.6])
"""The weights of `Descriptors.contrasts`."""
INTERIOR = np.array([1.5, 5.0, 4.7])
"""The weights of the distances between two regions' histograms, for each kind."""
POWERS = np.array([0.63, 0.32, -0.19])
"""Of that distance, of the regions' size, and of their border's length for that size."""


class Graph(NamedTuple):
    pairs: Array
    """(e, 2) neighbouring regions, from 0."""
    borders: Array
    """(e, 1 + contrasts): each border's length, and its contrasts summed along it."""
    histograms: Array
    """(regions, bins), as shares of all cells."""

    @classmethod
    def of(cls, labels: Array, seen: Descriptors) -> "Graph":
        """`labels` number the regions from 1, with none missing."""
        flat, count = labels.ravel().astype(np.intp), int(labels.max())
        index = np.arange(flat.size).reshape(labels.shape)
        sides = np.hstack(
            [[index[1:].ravel(), index[:-1].ravel()], [index[:, 1:].ravel(), index[:, :-1].ravel()]]
        )
        sides = sides[:, (flat[sides[0]] != flat[sides[1]]) & flat[sides].all(axis=0)]
        cells, where = np.unique(sides, return_inverse=True)
        contrasts = seen.contrasts(cells)[where.reshape(sides.shape)].max(axis=0)
        ends = np.sort(flat[sides], axis=0) - 1
        codes, border = np.unique(ends[0] * count + ends[1], return_inverse=True)
        borders = group_sums(border, np.c_[np.ones(len(border)), contrasts], len(codes))
        histograms = group_sums(flat, seen.bins.reshape(flat.size, -1), count + 1)[1:]
        cells_in_all = np.count_nonzero(flat)
        pairs = np.column_stack(np.divmod(codes, count))
        return cls(pairs, borders / np.sqrt(cells_in_all), histograms / cells_in_all)

    def distinctness(self, edges: Array) -> Array:
        """Of the two regions at each of these edges."""
        both, borders = self.histograms[self.pairs[edges]], self.borders[edges]
        areas = both[..., : KINDS[1]].sum(axis=2)
        shared = np.add.reduceat(np.sqrt(both[:, 0] * both[:, 1]), KINDS, axis=1)
        distances = np.sqrt(np.maximum(1 - shared / np.sqrt(areas[:, :1] * areas[:, 1:]), 0))
        size = 1 / (1 / areas).sum(axis=1)
        factors = np.array([distances @ INTERIOR + 0.1, size, borders[:, 0] / np.sqrt(size)])
        contrast = borders[:, 1:] @ BOUNDARY / borders[:, 0] + 0.1
        result: Array = contrast * np.exp(POWERS @ np.log(factors))
        return result


def merge(graph: Graph, least: float) -> Array:
    """Each region's leader, once all neighbours are at least so distinct."""
    pairs, borders, histograms = graph = Graph(*(array.copy() for array in graph))
    leaders, costs = np.arange(len(histograms)), graph.distinctness(np.arange(len(pairs)))
    while len(costs) and costs[edge := costs.argmin()] < least:
        kept, gone = pairs[edge]
        leaders[leaders == gone] = kept
        histograms[kept] += histograms[gone]
        costs[edge], pairs[edge] = np.inf, -1
        pairs[pairs == gone] = kept
        edges = np.flatnonzero(pairs == kept) // 2
        edges = edges[np.argsort(pairs[edges].sum(axis=1), kind="stable")]
        # A neighbour of both now has two borders with the union, which lie side by side here.
        twice = np.flatnonzero(np.diff(pairs[edges].sum(axis=1)) == 0)
        borders[edges[twice]] += borders[spare := edges[twice + 1]]
        costs[edges] = graph.distinctness(edges)
        costs[spare], pairs[spare] = np.inf, -1
    return leaders
