"""Entropy from the minimum spanning tree (thesis 3.31 to 3.35), and trimming by it."""

import math

import numpy as np

from ebem_dist.accelerate import kernel
from ebem_dist.arrays import Array

TRIMMED = 0.05
"""The share of a sample that the K-MST leaves out."""


def spanning_tree(sample: Array) -> tuple[Array, Array]:
    """For points 1 to n - 1: the neighbour on the way to point 0, and the distance to it."""
    parents, squares = np.zeros(len(sample), np.intp), np.full(len(sample), np.inf)
    _prim(np.ascontiguousarray(sample.T, np.float64), parents, squares)
    return parents[1:], np.sqrt(squares[1:])


@kernel
def _prim(columns: Array, parents: Array, squares: Array) -> None:
    d, n = columns.shape
    outside, apart = np.ones(n, np.bool_), np.empty(n)
    newest = 0
    for _ in range(n - 1):
        outside[newest] = False
        for i in range(n):
            apart[i] = 0
        for j in range(d):
            own = columns[j, newest]
            for i in range(n):
                apart[i] += (columns[j, i] - own) ** 2
        joined, least = newest, np.inf
        for i in range(n):
            if outside[i]:
                if apart[i] < squares[i]:
                    squares[i], parents[i] = apart[i], joined
                if squares[i] < least:
                    least, newest = squares[i], i


def mst_entropy(sample: Array) -> float:
    """Rényi entropy at the order α* (3.35), carried along its tangent to Shannon's (3.34).

    In one dimension the tree's edges are the spacings, and the same formula is used.
    """
    n, d = sample.shape
    lengths = np.maximum(spanning_tree(sample)[1], 1e-300)
    short = (1.271 + 1.3912 * math.exp(-0.2488 * d)) / n  # 1 - α*
    powers = lengths ** (d * short)
    log_beta = d * short / 2 * math.log(d / (2 * math.pi * math.e))  # 3.32
    excess = math.log(powers.sum()) - (1 - short) * math.log(n - 1) - log_beta
    renyi = excess / short  # 3.31
    # d(excess)/dα, from which the quotient rule gives the slope of the Rényi entropy.
    change = (
        -d * float(powers @ np.log(lengths) / powers.sum()) - math.log(n - 1) + log_beta / short
    )
    slope = (change + renyi) / short
    return float(renyi + slope * short)


def trim(sample: Array) -> Array:
    """The points of a greedy K-MST: the leaf on the longest edge goes, again and again."""
    parents, lengths = spanning_tree(sample)
    children = np.arange(1, len(sample))
    degrees = np.bincount(np.r_[parents, children])
    for _ in range(int(TRIMMED * len(sample))):
        edge = np.where((degrees[parents] == 1) | (degrees[children] == 1), lengths, -1).argmax()
        degrees[[parents[edge], children[edge]]] -= 1
        lengths[edge] = -1
    return sample[degrees > 0]
