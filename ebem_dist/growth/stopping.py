"""Stopping rules. Each gives a mixture a cost, and may call one good enough."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.growth.view import View
from ebem_dist.mixture.family import Family
from ebem_dist.mixture.gaussians import Mixture
from ebem_dist.mixture.predictor import Predictor

Cost = tuple[float, float]
"""Compared in order: how far a mixture is from admissible, then its length per point."""


class Rule(ABC):
    reconsiders = True
    """Whether growth may overshoot and then take components away."""
    reason = "no move improves the fit"

    @abstractmethod
    def cost(self, mixture: Mixture, log_likelihood: float, family: Family, n: float) -> Cost:
        """`n` is the number of independent observations behind the mean log-likelihood."""

    def satisfied(self, view: View) -> str | None:
        """The reason to stop at this mixture without looking further, if there is one."""
        return None

    def suspects(self, view: View) -> list[int]:
        """The components that may be split, likeliest first."""
        return view.ranking

    def coarser(self) -> "Rule":
        """The rule once the first sample has shown the clusters, and more data show only shape."""
        return self


_FEWEST = 200
"""MMDL and MML charge no component as if it had fewer points than this.

They make small components so cheap that a thorough search finds some in any Gaussian.
"""
_TOLL_FROM = 10_000
"""The number of points from which the least gain matters beside the criterion."""
_APART = (8.0, 14.0)
"""Squared distances, in σ, over which a component passes from a refinement to a cluster."""


def _mdl(counts: Array, family: Family, n: float) -> float:
    return family.parameters(len(counts)) * math.log(n)  # 3.43


def _mmdl(counts: Array, family: Family, n: float) -> float:
    saving = family.component_parameters * float(
        np.log(np.clip(counts, min(_FEWEST, n), n) / n).sum()
    )
    return _mdl(counts, family, n) + saving  # 3.47


def _mml(counts: Array, family: Family, n: float) -> float:
    own = family.component_parameters
    sharpness = own * float(np.log(np.maximum(counts, _FEWEST) / 12).sum())
    return sharpness + len(counts) * (math.log(max(n / 12, 1)) + own + 1)  # 3.53


CRITERIA: dict[str, Callable[[Array, Family, float], float]] = {
    "mdl": _mdl,
    "mmdl": _mmdl,
    "mml": _mml,
}
"""Twice the nats that the parameters take."""


def _optimism(mixture: Mixture, family: Family, n: float) -> tuple[int, float]:
    """How many components have too few points, and the small-sample excess in nats.

    The excess is that of the corrected AIC over the plain one.
    """
    counts, d = mixture.weights * n, mixture.dimension
    if family.covariance.tied:
        own = family.parameters(len(counts))
        return int((counts < 2).sum()), own * (d + 2) / max(n - len(counts) - d - 2, 0.5)
    needed = 3 if family.covariance.diagonal else d + 2
    starved = counts < needed + 0.5
    if mixture.factors.needs_float64 and n > 60:
        # A few points in one plane have a boundless likelihood, and are no cluster.
        across = 0.5 / np.einsum("kii->ki", mixture.factors.whiteners) ** 2
        least = np.maximum(1e-9 * np.einsum("kii->ki", mixture.covariances), 1e-13)
        starved |= (across < least).any(axis=1) & (counts < 50)
    excess = family.component_parameters * needed / np.maximum(counts - needed, 0.5)
    return int(starved.sum()), float(excess.sum())


def _refinements(mixture: Mixture) -> float:
    """How many components only reshape a heavier one: they overlap it, or reach over its mean."""
    squares, entropies = mixture.separations, mixture.entropies
    # Near the Bhattacharyya distance times eight, without a factorisation for each pair.
    mutual = 2 * squares * squares.T / (squares + squares.T + 1e-300)
    widths = (
        4
        * mixture.dimension
        * np.log(np.cosh((entropies - entropies[:, None]) / mixture.dimension))
    )
    apart = np.minimum(squares, mutual + widths)
    apart[mixture.weights[:, None] >= mixture.weights] = np.inf
    return float(np.interp(apart.min(axis=1), _APART, [1, 0]).sum())


@dataclass(frozen=True)
class Length(Rule):
    """The shortest description, with a toll that keeps K from growing with the data."""

    criterion: str
    factor: float
    least_gain: float
    refinement: float = 0.0
    """The share of the least gain that a refinement must make for each point of all the data.

    A sharp edge or a long tail would repay ever more of them as the data grow.
    """
    reason = "no move shortens the description"

    def cost(self, mixture: Mixture, log_likelihood: float, family: Family, n: float) -> Cost:
        counts = mixture.weights * n
        starved, excess = _optimism(mixture, family, n)
        length = CRITERIA[self.criterion](counts, family, n) + 2 * math.log(n) * bool(mixture.noise)
        # Halving a component adds its weight to this entropy, and so pays `least_gain` per point.
        bits = -float(mixture.weights @ np.log2(mixture.weights))
        penalty = (self.factor * length + excess) / n + self.least_gain * bits * n / (
            n + _TOLL_FROM
        )
        surcharge = self.refinement * self.least_gain - self.factor * length / len(counts) / n
        if surcharge > 0:
            penalty += surcharge * _refinements(mixture)
        # Noise is what lies thinly between the clusters. A box-shaped cluster is not noise.
        dense = mixture.noise and (
            mixture.factors.offsets[-1] > log_likelihood - 1.5
            or mixture.noise_log_density > log_likelihood - 0.05
        )
        return starved * (len(mixture) > 1) + int(dense), penalty - log_likelihood

    def coarser(self) -> Rule:
        return replace(self, refinement=0.8)


_FEW = 1000


@dataclass(frozen=True)
class Given(Rule):
    count: int
    reason = "the number of components was given"

    def cost(self, mixture: Mixture, log_likelihood: float, family: Family, n: float) -> Cost:
        starved, excess = _optimism(mixture, family, n)
        missed = abs(len(mixture) - self.count) + starved / (len(mixture) + 1)
        # A Dirichlet prior on the weights, against a handful of points that happen to line up.
        excess -= (
            family.component_parameters / 2 * float(np.log(mixture.weights * len(mixture)).sum())
        )
        return missed, excess / n - log_likelihood

    def satisfied(self, view: View) -> str | None:
        """A few points are not searched further where every component looks Gaussian and whole."""
        mixture, counts = view.mixture, view.mixture.weights * view.total
        if len(mixture) != self.count or view.total > _FEW:
            return None
        whole = counts.min() > max(view.total / (4 * self.count), 2 * mixture.dimension + 6)
        return self.reason if whole and (view.gaps < 2 / np.sqrt(counts)).all() else None


_FAR, _LEAST_STRAY = 18.0, 4e-4
"""Nats under every peak (six standard deviations), and the share of the data that may lie there."""


@dataclass(frozen=True)
class Gaussianity(Rule):
    """Grow until the weighted gap is under a threshold, and no component stands out."""

    threshold: float
    outlier: float = math.inf
    """The gap at which one component counts as plainly not Gaussian."""
    log_volume: float | None = None
    """Given for the published ratio (3.39), which depends on the data's units."""
    reconsiders = False

    def cost(self, mixture: Mixture, log_likelihood: float, family: Family, n: float) -> Cost:
        return -len(mixture), -log_likelihood

    def satisfied(self, view: View) -> str | None:
        value = self._value(view)
        if value >= self.threshold or self._outliers(view):
            return None
        return f"the Gaussianity {value:.3f} is under the threshold {self.threshold:.3g}"

    def suspects(self, view: View) -> list[int]:
        return view.ranking if self._value(view) >= self.threshold else self._outliers(view)

    def _value(self, view: View) -> float:
        gaps = view.gaps
        if self.log_volume is not None:
            gaps = gaps / (view.mixture.entropies + self.log_volume)
        return float(view.mixture.weights @ gaps)

    def _outliers(self, view: View) -> list[int]:
        doubt = 2 / np.sqrt([len(sample) + 1 for sample in view.samples])
        plain = (view.gaps > self.outlier + doubt) & (view.mixture.weights > 0.01)
        if not plain.any() and self.outlier < math.inf:
            plain = _strays(view) > _LEAST_STRAY
        return [k for k in view.ranking if plain[k]]


def _strays(view: View) -> Array:
    """For each component, the share of all the data that falls to it but lies far outside it.

    A small, distant patch may have no point in the sample from which a gap is read.
    """
    mixture, worst = view.mixture, view.worst
    far = worst[worst[:, -1] < mixture.factors.offsets[:-1].min() - _FAR - mixture.dimension]
    owners = Predictor.of(mixture.with_noise(0.0, 0.0)).predict(far[:, :-2]).labels
    return np.bincount(owners, far[:, -2], len(mixture)) / view.total
