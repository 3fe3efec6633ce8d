"""The criteria that choose among mixtures. Each gives a cost, and names components to split."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.growth.survey import Survey
from ebem_dist.mixture.family import Family
from ebem_dist.mixture.gaussians import Mixture


class Cost(NamedTuple):
    """Lower is better, and the first field goes before the second."""

    flaws: float
    """Components too many or too few, and a fraction for each that has too few points."""
    length: float
    """Nats per point."""


@dataclass(frozen=True)
class Criterion:
    """By itself it takes the likeliest mixture, and so suits a given number of components."""

    fewest: int
    most: int
    reconsiders: ClassVar[bool] = True
    """Whether growth may overshoot and then take components away."""

    def cost(self, mixture: Mixture, log_likelihood: float, family: Family, n: float) -> Cost:
        """`n` is the number of independent observations behind the mean log-likelihood."""
        count = len(mixture)
        flaws = _starved(mixture, family, n) if count > 1 else 0
        flaws += self.fewest < self.most and _noise_is_dense(mixture, log_likelihood)
        outside = max(self.fewest - count, count - self.most, 0)
        return Cost(
            outside + flaws / (count + 2), self.penalty(mixture, family, n) - log_likelihood
        )

    def penalty(self, mixture: Mixture, family: Family, n: float) -> float:
        """Nats per point. It adds up over components, so part of a mixture may be given."""
        # A Dirichlet prior on the weights, against a handful of points that happen to line up.
        prior = -family.component_parameters / 2 * float(np.log(mixture.weights * self.most).sum())
        return (_optimism(mixture, family, n) + prior) / n

    def price(self, family: Family, n: float) -> float:
        """About the least gain, in nats per point, for which a component is worth having."""
        return mdl_price(family, n)

    def is_settled(self, survey: Survey) -> bool:
        """Whether a few points have their given number of components, all Gaussian and of some size."""
        count, d = survey.mixture.means.shape
        if not self.fewest == count == self.most or survey.total > 1000:
            return False
        sizeable = survey.sizes.min() > max(survey.total / (4 * count), 2 * d + 6)
        return bool(sizeable and (survey.gaps < 2 * survey.gap_errors).all())

    def suspects(self, survey: Survey) -> list[int]:
        """The components that may be split, likeliest first."""
        return survey.ranking


def mdl_price(family: Family, n: float) -> float:
    """The nats per point that a component's parameters take, and so the most that chance gains."""
    return (family.component_parameters + 1) * math.log(n) / (2 * n)


def _needed(family: Family) -> int:
    """The fewest points from which a component can be estimated."""
    return (
        1 if family.covariance.tied else 3 if family.covariance.diagonal else len(family.blur) + 2
    )


def _starved(mixture: Mixture, family: Family, n: float) -> int:
    counts = mixture.weights * n
    starved = counts < _needed(family) + 0.5
    if mixture.factors.needs_float64 and n > 60:
        # A few points in one plane have a boundless likelihood, and are no cluster.
        across = 0.5 / np.einsum("kii->ki", mixture.factors.whiteners) ** 2
        least = np.maximum(1e-9 * np.einsum("kii->ki", mixture.covariances), 1e-13)
        starved |= (across < least).any(axis=1) & (counts < 50)
    return int(starved.sum())


def _optimism(mixture: Mixture, family: Family, n: float) -> float:
    """The nats by which few points flatter a fit: the corrected AIC's excess over the plain one."""
    count, d = len(mixture), mixture.dimension
    if family.covariance.tied:
        return family.parameters(count) * (d + 2) / max(n - count - d - 2, 0.5)
    spare = np.maximum(mixture.weights * n - _needed(family), 0.5)
    return family.component_parameters * _needed(family) * float((1 / spare).sum())


def _noise_is_dense(mixture: Mixture, log_likelihood: float) -> bool:
    """Noise is what lies thinly between the clusters. A box-shaped cluster is not noise."""
    return bool(mixture.noise) and bool(
        mixture.factors.offsets[-1] > log_likelihood - 1.5
        or mixture.noise_log_density > log_likelihood - 0.05
    )


_USUAL_NOISE = 0.15
"""Each row left to noise beyond this share costs a nat, or a thin, wide cluster would go there."""
_FEWEST_CHARGED = 200
"""MMDL and MML make small components so cheap that a search would find some in any Gaussian."""


def _mdl(counts: Array, family: Family, n: float) -> float:
    return family.parameters(len(counts)) * math.log(n)  # 3.43


def _mmdl(counts: Array, family: Family, n: float) -> float:
    shares = np.clip(counts, min(_FEWEST_CHARGED, n), n) / n
    saving = family.component_parameters * float(np.log(shares).sum())
    return _mdl(counts, family, n) + saving  # 3.47


def _mml(counts: Array, family: Family, n: float) -> float:
    own = family.component_parameters
    sharpness = own * float(np.log(np.maximum(counts, _FEWEST_CHARGED) / 12).sum())
    return sharpness + len(counts) * (math.log(max(n / 12, 1)) + own + 1)  # 3.53


LENGTHS: dict[str, Callable[[Array, Family, float], float]] = {
    "mdl": _mdl,
    "mmdl": _mmdl,
    "mml": _mml,
}
"""Twice the nats that the parameters take."""


@dataclass(frozen=True)
class Length(Criterion):
    """The shortest description, with two charges that keep K from growing with the data."""

    name: str
    factor: float
    least_gain: float
    most_rows: float
    """A component that overlaps a heavier one is charged as if the data had no more rows.

    A sharp edge or a long tail would otherwise repay ever more such components.
    """

    def penalty(self, mixture: Mixture, family: Family, n: float) -> float:
        length = LENGTHS[self.name](mixture.weights * n, family, n)
        length += 2 * math.log(n) if mixture.noise else 0
        penalty = (self.factor * length + _optimism(mixture, family, n)) / n
        penalty += max(mixture.noise - _USUAL_NOISE, 0)
        # Halving a component adds its weight to this entropy, and so pays `least_gain` per point.
        bits = -float(mixture.weights @ np.log2(mixture.weights))
        penalty += self.least_gain * bits * n / (n + 10_000)
        if n > self.most_rows and len(mixture) > 1:
            plain = 2 * self.factor * mdl_price(family, n)
            penalty += (self.price(family, n) - plain) * _overlapping(mixture)
        return penalty

    def price(self, family: Family, n: float) -> float:
        return 2 * self.factor * mdl_price(family, min(n, self.most_rows))


def _overlapping(mixture: Mixture) -> float:
    """How many components only reshape a heavier one: they overlap it, or reach over its mean."""
    squares, entropies, d = mixture.separations, mixture.entropies, mixture.dimension
    # Near the Bhattacharyya distance times eight, without a factorisation for each pair.
    mutual = 2 * squares * squares.T / (squares + squares.T + 1e-300)
    widths = 4 * d * np.log(np.cosh((entropies - entropies[:, None]) / d))
    apart = np.minimum(squares, mutual + widths)
    rank = np.argsort(np.argsort(mixture.weights))
    apart[rank[:, None] >= rank] = np.inf
    # From about 3σ to 4σ apart, a component passes from a refinement to a cluster.
    return float(np.interp(apart.min(axis=1), [8, 14], [1, 0]).sum())


_LEAST_STRAY = 4e-4
"""The share of the data that may lie far outside every component."""


@dataclass(frozen=True)
class Gaussianity(Criterion):
    """Grow until the weighted gap is under a threshold, and no component stands out."""

    threshold: float
    outlier: float = math.inf
    """The gap at which one component counts as plainly not Gaussian."""
    log_volume: float | None = None
    """Given for the published ratio (3.39), which depends on the data's units."""
    strays_only: bool = False
    """The number has been chosen on a sample, and only small patches that it missed may add to it."""
    reconsiders: ClassVar[bool] = False

    def cost(self, mixture: Mixture, log_likelihood: float, family: Family, n: float) -> Cost:
        return Cost(abs(self.most - len(mixture)), -log_likelihood)

    def penalty(self, mixture: Mixture, family: Family, n: float) -> float:
        return 0.0

    def suspects(self, survey: Survey) -> list[int]:
        if len(survey.mixture) < self.fewest or self._is_over(survey):
            return survey.ranking
        chosen = self._stand_out(survey, self.outlier / 2) | self._have_strays(survey)
        return [k for k in survey.ranking if chosen[k]]

    def needed_gain(self, survey: Survey, k: int, halves: Mixture) -> float:
        """What a split of suspect k must gain, per point of all the data.

        A lattice or a compression artefact has a gap too, but splits do not close it.
        """
        if len(survey.mixture) < self.fewest or self._have_strays(survey)[k]:
            return -math.inf
        usual, plain = self.threshold / 8, self._stand_out(survey, self.outlier)[k]
        # A minor phase is a hump of its own, or among grey values perhaps a mere shoulder.
        if _overlapping(halves) < 0.5 or (plain and halves.dimension == 1):
            return min(usual, self.outlier * float(survey.mixture.weights[k]))
        return usual if plain or self._is_over(survey) else math.inf

    def _is_over(self, survey: Survey) -> bool:
        return not (self.strays_only or self.is_under(survey.mixture, survey.gaps))

    def _stand_out(self, survey: Survey, gap: float) -> Array:
        """Which components have this gap by themselves, beyond chance."""
        plain = survey.gaps > gap + 2 * survey.gap_errors
        result: Array = plain & (survey.mixture.weights > 0.01) & (not self.strays_only)
        return result

    def _have_strays(self, survey: Survey) -> Array:
        heeded = self.outlier < math.inf and not survey.mixture.noise
        result: Array = (survey.strays > _LEAST_STRAY) & heeded
        return result

    def is_under(self, mixture: Mixture, gaps: Array) -> bool:
        terms = gaps if self.log_volume is None else gaps / (mixture.entropies + self.log_volume)
        return bool(mixture.weights @ terms < self.threshold)
