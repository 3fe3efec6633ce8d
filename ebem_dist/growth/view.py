"""What is known of a mixture after one pass: each component's sample, gap and best split."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.entropy.gap import component_gap
from ebem_dist.growth.splits import Split, Splitter
from ebem_dist.mixture.data import Data
from ebem_dist.mixture.family import Family
from ebem_dist.mixture.gaussians import Mixture
from ebem_dist.mixture.threads import spread

GAP_SAMPLE = 1024


@dataclass
class _Finding:
    gap: float
    split: Split | None = None


class View:
    def __init__(
        self,
        data: Data,
        mixture: Mixture,
        family: Family,
        *,
        estimator: str,
        size: int,
        rng: np.random.Generator,
        earlier: "View | None" = None,
    ) -> None:
        """Draw up to `size` rows for each component.

        Findings of the `earlier` view are kept for components that have hardly changed since.
        """
        self.mixture, self.family, self.total, self._rng = mixture, family, data.total, rng
        rates = np.minimum(size / (mixture.weights * data.total), 1.0)
        self._pass = data.inspect(mixture, family, rates, int(rng.integers(1 << 62)))
        self.log_likelihood = float(self._pass.statistics[-1, 1, 0]) / data.total
        self.samples = self._pass.samples()
        kept = earlier._unchanged(mixture) if earlier else {}
        self._findings = [
            kept.get(k) or _Finding(component_gap(self._continuous(sample), estimator))
            for k, sample in enumerate(self.samples)
        ]
        self.gaps = np.array([finding.gap for finding in self._findings])

    @property
    def worst(self) -> Array:
        return self._pass.worst

    @cached_property
    def ranking(self) -> list[int]:
        """Components by their term of the Gaussianity (thesis 3.63), largest first."""
        return list(np.argsort(-self.mixture.weights * self.gaps, kind="stable").tolist())

    def splits(
        self, splitter: Splitter, ranking: list[int], fresh: int, threads: int
    ) -> dict[int, Split]:
        """The known splits of these components, after trying the first `fresh` unknown ones."""

        def attempt(k: int) -> None:
            parent = self.mixture.replace(np.array([k]))
            self._findings[k].split = splitter(parent, self.samples[k], self.family, self._rng)

        spread(attempt, [k for k in ranking if not self._findings[k].split][:fresh], threads)
        return {k: split for k in ranking if (split := self._findings[k].split)}

    def forget_split(self, k: int) -> None:
        self._findings[k].split = None

    def _continuous(self, sample: Array) -> Array:
        """The sample as the blur shows it, or without repeats where there is no blur."""
        if len(sample) > GAP_SAMPLE:
            sample = sample[np.arange(GAP_SAMPLE) * len(sample) // GAP_SAMPLE]
        if not self.family.blur.all() and len(sample):
            sample = sample[np.r_[True, (sample[1:] != sample[:-1]).any(axis=1)]]
        if self.family.is_blurred:
            sample = sample + np.sqrt(self.family.blur) * self._rng.standard_normal(sample.shape)
        return sample

    def _unchanged(self, new: Mixture) -> dict[int, _Finding]:
        old = self.mixture
        apart = (new.means**2).sum(axis=1)[:, None] - 2 * new.means @ old.means.T
        match = (apart + (old.means**2).sum(axis=1)).argmin(axis=1)
        same = (
            (new.distances(old.means[match]) < 0.1)
            & (abs(np.log(new.weights / old.weights[match])) < 0.05)
            & (abs(new.entropies - old.entropies[match]) < 0.05)
        )
        return {k: self._findings[match[k]] for k in np.flatnonzero(same).tolist()}

    def pooled(self) -> tuple[Array, Array]:
        """All samples together, weighted to stand for the data outside the noise."""
        sizes = np.array([len(sample) for sample in self.samples])
        weights = np.repeat(self.mixture.weights / np.maximum(sizes, 1), sizes)
        return np.concatenate(self.samples), weights
