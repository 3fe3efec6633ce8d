"""Stopping rules. Each gives a mixture a cost, and may call one good enough."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.growth.view import View
from ebem_dist.mixture.family import Family
from ebem_dist.mixture.gaussians import Mixture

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


def _mdl(counts: Array, family: Family, n: float) -> float:
    return family.parameters(len(counts)) * math.log(n)  # 3.43


def _mmdl(counts: Array, family: Family, n: float) -> float:
    saving = family.component_parameters * float(np.log(counts / n).sum())
    return _mdl(counts, family, n) + saving  # 3.47


def _mml(counts: Array, family: Family, n: float) -> float:
    own = family.component_parameters
    # No parameter is stated in fewer than zero nats, however few points stand behind it.
    sharpness = own * float(np.log(np.maximum(counts / 12, 1)).sum())
    return sharpness + len(counts) * (math.log(max(n / 12, 1)) + own + 1)  # 3.53


CRITERIA: dict[str, Callable[[Array, Family, float], float]] = {
    "mdl": _mdl,
    "mmdl": _mmdl,
    "mml": _mml,
}
"""Twice the nats that the parameters take."""


def _optimism(counts: Array, family: Family) -> tuple[int, float]:
    """How many components have too few points, and the rest's small-sample excess in nats.

    The excess is that of the corrected AIC over the plain one.
    """
    if family.covariance.tied:
        return int((counts < 1).sum()), 0.0
    needed = 3 if family.covariance.diagonal else len(family.blur) + 2
    spare = counts - needed
    excess = family.component_parameters * needed / np.maximum(spare, 0.5)
    return int((spare < 0.5).sum()), float(excess.sum())


@dataclass(frozen=True)
class Length(Rule):
    """The shortest description, with a toll that keeps K from growing with the data."""

    criterion: str
    factor: float
    least_gain: float
    reason = "no move shortens the description"

    def cost(self, mixture: Mixture, log_likelihood: float, family: Family, n: float) -> Cost:
        counts = mixture.weights * n
        starved, excess = _optimism(counts, family)
        length = CRITERIA[self.criterion](counts, family, n) + 2 * math.log(n) * bool(mixture.noise)
        # Halving a component adds its weight to this entropy, and so pays `least_gain` per point.
        bits = -float(mixture.weights @ np.log2(mixture.weights))
        penalty = (self.factor * length + excess) / n + self.least_gain * bits
        faults = starved * (len(mixture) > 1) + (mixture.noise > 0.5)
        return faults, penalty - log_likelihood


@dataclass(frozen=True)
class Given(Rule):
    count: int
    reason = "the number of components was given"

    def cost(self, mixture: Mixture, log_likelihood: float, family: Family, n: float) -> Cost:
        starved, excess = _optimism(mixture.weights * n, family)
        missed = abs(len(mixture) - self.count) + starved / (len(mixture) + 1)
        return missed, excess / n - log_likelihood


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
        return f"the Gaussianity {value:.3f} is under the threshold {self.threshold:g}"

    def suspects(self, view: View) -> list[int]:
        return view.ranking if self._value(view) >= self.threshold else self._outliers(view)

    def _value(self, view: View) -> float:
        gaps = view.gaps
        if self.log_volume is not None:
            gaps = gaps / (view.mixture.entropies + self.log_volume)
        return float(view.mixture.weights @ gaps)

    def _outliers(self, view: View) -> list[int]:
        plain = (view.gaps > self.outlier) & (view.mixture.weights > 0.01)
        return [k for k in view.ranking if plain[k]]
