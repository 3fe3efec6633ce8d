"""The passes in plain PyTorch, for any width and precision.

They compute in float64, which PyTorch's switch for faster, coarser float32 products cannot reach.
Points are `planes` (d, n), and a mixture is in the form that `mixture.kernels` describes.
"""

from typing import NamedTuple

import torch
from torch import Tensor

SCRATCH = 1 << 24
"""The values in the largest array that a step makes."""


class Terms(NamedTuple):
    means: Tensor
    whiteners: Tensor
    offsets: Tensor
    rates: Tensor
    """(K,): the rows to draw for each unit of a component's mass."""


class Sweep(NamedTuple):
    statistics: Tensor
    """As `Statistics`, but anything may stand above the diagonals."""
    nearest: Tensor
    """(n,): each point's largest weighted log-density under a Gaussian."""
    expected: Tensor
    """(n,): how often each point is to be drawn, for all components together."""


def step(terms: Terms) -> int:
    """The most points to give `joint` or `sweep` at once."""
    return max(1, SCRATCH // int(terms.means.numel()))


def joint(planes: Tensor, terms: Terms) -> tuple[Tensor, Tensor]:
    """The Gaussians' weighted log-densities (K, n), and the deviations (K, d, n)."""
    deviations = planes.double() - terms.means[:, :, None]
    white = terms.whiteners.double() @ deviations
    return terms.offsets[:-1, None] - white.square_().sum(1), deviations


def sweep(planes: Tensor, weights: Tensor, terms: Terms) -> Sweep:
    (count, d), weights = terms.means.shape, weights.double()
    gaussians, deviations = joint(planes, terms)
    densities = torch.cat([gaussians, terms.offsets[-1].expand(1, len(weights))])
    masses = densities.softmax(0) * weights
    weighted = deviations * masses[:-1, None]
    statistics = masses.new_zeros(count + 1, d + 1, d + 1)
    statistics[:, 0, 0] = masses.sum(1)
    statistics[:-1, 1:, 0] = weighted.sum(2)
    statistics[:-1, 1:, 1:] = weighted @ deviations.mT
    statistics[-1, 1, 0] = densities.logsumexp(0) @ weights
    return Sweep(statistics, gaussians.amax(0), terms.rates.double() @ masses[:-1])


def classify(planes: Tensor, terms: Terms, members: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Labels, log-densities and (n, C) probabilities. `members` (K, C) is one for each owner."""
    gaussians, noise = joint(planes, terms)[0], terms.offsets[-1]
    probabilities = gaussians.softmax(0).T @ members
    labels = torch.where(noise > gaussians.amax(0), members.shape[1], probabilities.argmax(1))
    return labels, torch.logaddexp(gaussians.logsumexp(0), noise), probabilities
