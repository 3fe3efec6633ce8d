"""What one pass shows of a mixture: a sample and an entropy gap for each component."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.entropy.gap import component_gap
from ebem_dist.mixture.data import Data
from ebem_dist.mixture.family import Family
from ebem_dist.mixture.gaussians import Mixture
from ebem_dist.mixture.predictor import Predictor

GAP_SAMPLE = 1024
"""The most rows in one reading of a gap. The estimators compare all pairs."""
_FAR = 18.0
"""Nats under every peak: six standard deviations."""


class Split(NamedTuple):
    halves: Mixture
    gain: float | None = None
    """Nats per point on the component's sample, where it was measured."""


@dataclass
class Finding:
    """What is known of one component. It outlasts moves that leave the component as it was."""

    gap: float | None = None
    split: Split | None = None


class Survey:
    def __init__(
        self,
        data: Data,
        mixture: Mixture,
        family: Family,
        *,
        estimator: str,
        size: int,
        readings: int = 1,
        rng: np.random.Generator,
        earlier: "Survey | None" = None,
    ) -> None:
        """Draw up to `size` rows for each component, whose gap is the mean of some `readings`."""
        self.mixture, self.family, self.total, self.rng = mixture, family, data.total, rng
        self._estimator, self._readings = estimator, readings
        rates = np.minimum(size / (mixture.weights * data.total), 1.0)
        found = data.inspect(mixture, family, rates, int(rng.integers(1 << 62)))
        self.log_likelihood = float(found.statistics[-1, 1, 0]) / data.total
        self._drawn, self._members, self.worst = found.drawn, found.members(), found.worst
        self.sizes = np.array([len(own) for own in self._members])
        kept = earlier._unchanged(mixture) if earlier else {}
        self.findings = [kept.get(k) or Finding() for k in range(len(mixture))]

    def sample(self, k: int, most: int | None = None) -> Array:
        """Up to `most` of component k's rows. Most samples are never needed in full."""
        own = self._members[k]
        return self._rows(evenly(own, most or len(own)))

    def _rows(self, places: Array) -> Array:
        return self._drawn[places].astype(np.float64, copy=False)

    @cached_property
    def gaps(self) -> Array:
        for finding, own in zip(self.findings, self._members, strict=True):
            if finding.gap is None:
                count = max(min(self._readings, len(own) // GAP_SAMPLE), 1)
                parts = (self._continuous(own[first::count]) for first in range(count))
                finding.gap = sum(component_gap(part, self._estimator) for part in parts) / count
        return np.array([finding.gap for finding in self.findings])

    @property
    def gap_errors(self) -> Array:
        """About the standard error of each gap."""
        result: Array = 1 / np.sqrt(np.minimum(self.sizes, self._readings * GAP_SAMPLE) + 1)
        return result

    @property
    def gaussianity(self) -> float:
        """The weighted gap: the nats per point that any better mixture could still gain."""
        return float(self.mixture.weights @ self.gaps)

    @cached_property
    def ranking(self) -> list[int]:
        """Components by their term of the Gaussianity (thesis 3.63), largest first."""
        return list(np.argsort(-self.mixture.weights * self.gaps, kind="stable").tolist())

    @cached_property
    def strays(self) -> Array:
        """For each component, the share of all the data that falls to it but lies far outside it.

        A small, distant patch may have no point in the sample from which a gap is read.
        """
        mixture, worst = self.mixture, self.worst
        far = worst[worst[:, -1] < mixture.factors.offsets[:-1].min() - _FAR - mixture.dimension]
        owners = Predictor.of(mixture.with_noise(0.0, 0.0)).predict(far[:, :-2]).labels
        return np.bincount(owners, far[:, -2], len(mixture)) / self.total

    def pooled(self, most: int | None = None) -> tuple[Array, Array]:
        """Up to `most` rows of each sample, weighted to stand for the data outside the noise."""
        parts = [self.sample(k, most) for k in range(len(self.mixture))]
        sizes = np.array([len(part) for part in parts])
        return np.concatenate(parts), np.repeat(self.mixture.weights / np.maximum(sizes, 1), sizes)

    def _continuous(self, places: Array) -> Array:
        """Drawn rows as the blur shows them, or without repeats where there is no blur."""
        sample = self._rows(evenly(places, GAP_SAMPLE))
        if not self.family.blur.all() and len(sample):
            sample = sample[np.r_[True, (sample[1:] != sample[:-1]).any(axis=1)]]
        if self.family.is_blurred:
            sample = sample + np.sqrt(self.family.blur) * self.rng.standard_normal(sample.shape)
        return sample

    def _unchanged(self, new: Mixture) -> dict[int, Finding]:
        old = self.mixture
        apart = (old.means**2).sum(axis=1) - 2 * new.means @ old.means.T
        match = apart.argmin(axis=1)
        same = (
            (new.distances(old.means[match]) < 0.1)
            & (abs(np.log(new.weights / old.weights[match])) < 0.05)
            & (abs(new.entropies - old.entropies[match]) < 0.05)
        )
        return {k: self.findings[match[k]] for k in np.flatnonzero(same).tolist()}


def evenly(sample: Array, size: int) -> Array:
    """At most `size` rows from all along the sample, which is in the data's order."""
    return sample if len(sample) <= size else sample[np.arange(size) * len(sample) // size]
