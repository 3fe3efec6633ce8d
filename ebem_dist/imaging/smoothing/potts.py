"""Mean-field steps of a Potts model, slice by slice: rows of an image, or planes of a volume.

A slice is flat, (channels, n), with a margin of absent pixels wide enough that no neighbour lies
outside it. Every pixel is computed by the same instructions, wherever it lies in a window.
"""

from typing import Any

import numpy as np

from ebem_dist.accelerate import inner, kernel
from ebem_dist.arrays import Array
from ebem_dist.mixture.kernels import posteriors
from ebem_dist.simd import LANES, exp, fill, if_greater, load, maximum, store

POSTERIOR_FLOOR = 0.02
"""Added to every posterior, so that enough neighbours can outvote even a certain pixel."""
ACROSS_EDGES = 0.4
"""The share of the coupling that is left across the sharpest edge."""


@inner
def _coupling(features: Array, here: int, there: int) -> Any:
    """From ACROSS_EDGES to 1, as the features of two pixels are unlike or alike."""
    _, d, n = features.shape
    square = fill(features, 1.0)
    for j in range(d):
        apart = load(features, here + j * n) - load(features, there + j * n)
        square += apart * apart
    return ACROSS_EDGES + (1 - ACROSS_EDGES) / square


@kernel
def _relax(
    features: Array,
    present: Array,
    evidence: Array,
    beliefs: Array,
    neighbours: Array,
    z: int,
    margin: int,
    pull: float,
    result: Array,
    labels: Array,
) -> None:
    """Update slice z of `beliefs`, a ring of (C, n) slices, into `result`, or into `labels` if any.

    `neighbours` holds (slices, elements) offsets, and `evidence` the slice's posteriors.
    """
    (_, d, n), (ring, classes, _) = features.shape, beliefs.shape
    weights = np.empty(len(neighbours) * LANES, features.dtype)
    votes = np.empty(classes * LANES, features.dtype)
    starts = np.empty(len(neighbours), np.intp)
    for i in range(len(neighbours)):
        starts[i] = (z + neighbours[i, 0]) % ring * classes * n + neighbours[i, 1]
    for at in range(margin, n - margin, LANES):
        for i in range(len(neighbours)):
            other, shifted = z + neighbours[i, 0], at + neighbours[i, 1]
            weight = _coupling(features, z * d * n + at, other * d * n + shifted)
            store(weights, i * LANES, weight * pull * load(present, other * n + shifted))
        top = fill(features, 0.0)
        for c in range(classes):
            vote = fill(features, 0.0)
            for i in range(len(neighbours)):
                vote += load(weights, i * LANES) * load(beliefs, starts[i] + c * n + at)
            store(votes, c * LANES, vote)
            top = maximum(vote, top)
        mass = fill(features, 0.0)
        for c in range(classes):
            share = exp(load(votes, c * LANES) - top) * (
                load(evidence, c * n + at) + POSTERIOR_FLOOR
            )
            store(votes, c * LANES, share)
            mass += share
        if len(labels):
            store(labels, at, _winner(votes, classes) * load(present, z * n + at))
            continue
        factor = 1.0 / mass
        for c in range(classes):
            store(result, c * n + at, load(votes, c * LANES) * factor)


@inner
def _winner(votes: Array, classes: int) -> Any:
    """The class with the most votes, from 1."""
    top, best = load(votes, 0), fill(votes, 1.0)
    for c in range(1, classes):
        best = if_greater(load(votes, c * LANES), top, c + 1, best)
        top = maximum(load(votes, c * LANES), top)
    return best


@kernel
def sweep(
    features: Array,
    present: Array,
    mixture: tuple[Array, Array, Array, bool, Array],
    neighbours: Array,
    margin: int,
    pull: float,
    beliefs: Array,
    labels: Array,
) -> None:
    """All steps in one pass, each trailing the last, so that only a few slices are ever held.

    `features` is (slices, d, n); `present` and `labels` are (slices, n); `neighbours` is (steps,
    count, 2). `beliefs` (steps, ring, C, n) is scratch space, whose first ring holds posteriors.
    """
    steps, ring = beliefs.shape[:2]
    whiteners, shifts, offsets, diagonal, owners = mixture
    reaches = neighbours[:, -1, 0]
    edge = ring // 2
    for front in range(edge, len(features) + ring):
        if front < len(features) - edge:
            posteriors(
                features[front], whiteners, shifts, offsets, diagonal, owners,
                beliefs[0, front % ring],
            )  # fmt: skip
        z = front
        for step in range(steps):
            z -= reaches[step]
            if edge <= z < len(features) - edge:
                _relax(
                    features, present, beliefs[0, z % ring], beliefs[step], neighbours[step], z,
                    margin, pull, beliefs[(step + 1) % steps, z % ring],
                    labels[z][: labels.shape[1] * (step == steps - 1)],
                )  # fmt: skip
