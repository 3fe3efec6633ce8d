"""The EM loop, and its use on data for which a pass is expensive."""

import math
from typing import NamedTuple, Protocol

import numpy as np

from ebem_dist.mixture.block import Query
from ebem_dist.mixture.data import Data
from ebem_dist.mixture.family import Family, Statistics
from ebem_dist.mixture.gaussians import Mixture


class Expectation(Protocol):
    total: float

    def expect(self, mixture: Mixture, family: Family) -> Statistics: ...


class Fit(NamedTuple):
    mixture: Mixture
    log_likelihood: float
    """Per unit of weight, at the last E-step: a lower bound for `mixture`."""
    iterations: int = 0
    converged: bool = False


def em(
    data: Expectation,
    mixture: Mixture,
    family: Family,
    tol: float,
    max_iter: int,
    squarem: bool = True,
) -> Fit:
    """Iterate until the log-likelihood changes by less than `tol`.

    With `squarem`, every third step is extrapolated, and undone if the likelihood falls.
    """
    previous, trail = -math.inf, []
    retreat: Mixture | None = None
    for iteration in range(1, max_iter + 1):
        statistics = data.expect(mixture, family)
        likelihood = float(statistics[-1, 1, 0]) / data.total
        if retreat is not None and not likelihood >= previous:
            mixture, retreat = retreat, None
            continue
        trail.append(mixture)
        mixture = family.maximise(statistics, mixture)
        if retreat is None and abs(likelihood - previous) < tol:
            return Fit(mixture, likelihood, iteration, True)
        previous, retreat = likelihood, None
        if squarem and len(trail) == 3 and iteration < max_iter:
            retreat, mixture = mixture, _extrapolate(trail[1], trail[2], mixture)
            trail.clear()
    return Fit(mixture, previous, max_iter)


def _extrapolate(a: Mixture, b: Mixture, c: Mixture) -> Mixture:
    """The SQUAREM step (Varadhan and Roland, 2008) from three successive iterates."""
    precision = c.weights[:, None] / np.einsum("kii->ki", c.covariances)
    step, bend = b.means - a.means, c.means - 2 * b.means + a.means
    ratio = np.vdot(step * precision, step) / (np.vdot(bend * precision, bend) + 1e-300)
    length = min(math.sqrt(ratio), 32.0)
    while length > 1.2:
        u, v, w = (1 - length) ** 2, 2 * length * (1 - length), length**2
        weights = u * a.weights + v * b.weights + w * c.weights
        noise = u * a.noise + v * b.noise + w * c.noise
        if (weights > 0.3 * c.weights).all() and noise >= 0.3 * c.noise:
            means = u * a.means + v * b.means + w * c.means
            covariances = u * a.covariances + v * b.covariances + w * c.covariances
            mixture = Mixture(weights, means, covariances, noise, c.noise_log_density)
            if mixture.factors.positive:
                return mixture
        length = (length + 1) / 2
    return c


class _Strayed(Exception):
    """EM has left the neighbourhood in which a correction holds."""


class _Corrected:
    """A sample's statistics plus their known error at one mixture: a control variate.

    Its EM fixed point is far nearer to that of all the data than one EM step on them gets.
    """

    def __init__(
        self, sample: Data, exact: Statistics, total: float, anchor: Mixture, family: Family
    ) -> None:
        self.total, self._sample, self._anchor = total, sample, anchor
        self.last_near = anchor
        self._scale = total / sample.total
        self._error = exact - self._scale * sample.expect(anchor, family)
        slabs = self._error[:-1]
        slabs += np.tril(slabs, -1).transpose(0, 2, 1)
        self._error[-1, 1, 0] -= self._likelihood(self._error, anchor, family)

    def expect(self, mixture: Mixture, family: Family) -> Statistics:
        if not _is_near(mixture, self._anchor):
            raise _Strayed
        self.last_near = mixture
        move = np.tile(np.eye(mixture.dimension + 1), (len(mixture), 1, 1))
        move[:, 1:, 0] = self._anchor.means - mixture.means
        error = self._error.copy()
        error[:-1] = move @ error[:-1] @ move.transpose(0, 2, 1)
        error[-1, 1, 0] += self._likelihood(error, mixture, family)
        return self._scale * self._sample.expect(mixture, family) + error

    @staticmethod
    def _likelihood(statistics: Statistics, mixture: Mixture, family: Family) -> float:
        """The complete-data log-likelihood of statistics taken about the mixture's means."""
        whiteners, offsets = mixture.factors.whiteners, Query.of(mixture, family).offsets
        count = len(mixture) + bool(mixture.noise)
        squares = np.vdot(whiteners @ statistics[:-1, 1:, 1:], whiteners)
        return float(statistics[:count, 0, 0] @ offsets[:count] - squares)


def em_in_few_passes(
    data: Data, sample: Data, mixture: Mixture, family: Family, tol: float, max_passes: int
) -> Fit:
    """EM on all of `data`, with the iterations between passes made on a corrected sample.

    Ends when the next round promises less than `tol` and an EM step moves no mean by √tol σ.
    """
    safe = last = Fit(mixture, -math.inf)
    for passes in range(1, max_passes + 1):
        statistics = data.expect(mixture, family)
        likelihood = float(statistics[-1, 1, 0]) / data.total
        if not likelihood >= safe.log_likelihood - tol / 10:
            mixture, safe = safe.mixture, safe._replace(log_likelihood=-math.inf)
            continue
        before = safe.log_likelihood
        safe = Fit(family.maximise(statistics, mixture), likelihood, passes)
        corrected = _Corrected(sample, statistics, data.total, mixture, family)
        step = mixture.distances(safe.mixture.means).max()
        try:
            fine = tol * family.component_parameters / 10_000  # but above the rounding of a pass
            promise = em(corrected, safe.mixture, family, fine, 40).log_likelihood - likelihood
        except _Strayed:
            promise, step = likelihood - before, math.inf if before == -math.inf else step
        mixture = safe.mixture if corrected.last_near is mixture else corrected.last_near
        if step < math.sqrt(tol) and promise < tol:
            return Fit(mixture, likelihood, passes, True)
        # Components that hardly overlap are settled by one step, however long it is.
        if step < 0.5 and mixture.distances(safe.mixture.means).max() < math.sqrt(tol) / 10:
            return Fit(mixture, likelihood + max(promise, 0), passes, True)
        last = safe
    return last


def _is_near(mixture: Mixture, anchor: Mixture) -> bool:
    """Whether the correction made at `anchor` can still hold for `mixture`."""
    return bool(
        mixture.factors.positive
        and (mixture.weights > anchor.weights / 3).all()
        and (abs(mixture.entropies - anchor.entropies) < 1 + mixture.dimension / 8).all()
        and anchor.distances(mixture.means).max() < 2
    )
