"""Whether the components that an update adds are new materials, or known ones that look different.

A new camera or exposure moves every material, so each known class vanishes from the inputs and a
component appears near it. A new material appears beside the known ones.
"""

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.sparse.csgraph import connected_components

from ebem_dist.arrays import Array
from ebem_dist.mixture.gaussians import Mixture, bhattacharyya
from ebem_dist.mixture.predictor import Predictor

_OVERLAP = 1.5
"""The Bhattacharyya distance of two equal Gaussians 3.5 σ apart, under which two are one class."""
_VANISHED = 0.25
"""A class has made way for a new one if, where that occurs, it has under this share of its rows."""


def recognise(
    classes: Predictor, known: int, added: int, rows: Array, weights: Array, inputs: Array
) -> Array:
    """Each component's class. The last `added` get one of the `known`, or the next free ones."""
    assert classes.owners is not None
    mixture, owners = classes.reduced, classes.owners.copy()
    if not added:
        return owners
    everyone, new = np.arange(len(mixture)), np.arange(len(mixture) - added, len(mixture))
    distances = np.array(
        [bhattacharyya(mixture, np.full(len(mixture), k), mixture, everyone) for k in new]
    )
    count, groups = connected_components(distances[:, new] < _OVERLAP)
    owners[new] = known + groups
    labels = classes.predict(rows).labels
    labels = np.where(
        (labels >= known) & (labels < known + added),
        known + groups[(labels - known).clip(0, added - 1)],
        np.where(labels < known, labels, -1),
    )
    masses = np.zeros((inputs.max() + 1, known + count + 1))
    np.add.at(masses, (inputs, labels), weights)
    # (count, known): the mass of each known class in the inputs where a group is, against the group's.
    beside = (
        masses[:, known:-1].T
        @ masses[:, :known]
        / ((masses[:, known:-1] ** 2).sum(axis=0)[:, None] + 1e-300)
    )
    hosts = _moved_from(_centres(mixture, owners), known, beside < _VANISHED)
    for group in np.flatnonzero(hosts < 0):
        to_old = distances[groups == group][:, : new[0]].min(axis=0)
        if to_old.min() < _OVERLAP:
            hosts[group] = owners[to_old.argmin()]
    _, first = np.unique(groups, return_index=True)
    for rank, group in enumerate(g for g in np.argsort(first) if hosts[g] < 0):
        hosts[group] = known + rank
    owners[new] = hosts[groups]
    return owners


def _centres(mixture: Mixture, owners: Array) -> Array:
    """Each class's mean, on axes along which a usual component has unit variance."""
    means = np.concatenate(
        [mixture.pooled(owners == index).means for index in range(owners.max() + 1)]
    )
    variances = np.average(
        np.einsum("kii->ki", mixture.covariances), axis=0, weights=mixture.weights
    )
    return np.asarray(means / np.sqrt(variances))


def _moved_from(centres: Array, known: int, vanished: Array) -> Array:
    """For each new group, the known class whose place it has taken, or -1.

    It must lie within half the way from that class to the next one: as it is, or after the one
    gain and offset that carry three or more vanished classes onto new groups.
    """
    old, new = centres[:known], centres[known:]
    spacing = np.linalg.norm(old[:, None] - old, axis=2) + np.diag(np.full(known, np.inf))
    reach = spacing.min(axis=1) / 2 if known > 1 else np.zeros(1)

    def matched(places: Array) -> tuple[Array, Array, Array]:
        distances = np.linalg.norm(new[:, None] - places, axis=2)
        groups, classes = linear_sum_assignment(np.where(vanished, distances**2, 1e30))
        groups, classes = groups[vanished[groups, classes]], classes[vanished[groups, classes]]
        return groups, classes, distances[groups, classes]

    groups, classes, distances = matched(old)
    close = distances < reach[classes]
    if len(groups) >= 3 and not close.all():
        before, after = (own - own.mean(axis=0) for own in (old[classes], new[groups]))
        gain = np.vdot(before, after) / np.vdot(before, before)
        residuals = np.linalg.norm(after - gain * before, axis=1)
        # Half the reach, since the gain and offset were fitted to these very pairs.
        if (residuals < gain * reach[classes] / 2).all():
            close[:] = True
    hosts = np.full(len(new), -1)
    hosts[groups[close]] = classes[close]
    return hosts
