"""What marks each class: the mean and spread of every feature, and the features that differ most."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.display.plots import feature_names
from ebem_dist.mixture.gaussians import Mixture
from ebem_dist.model.record import FittedModel

_MOST_COMPARED = 64
"""Classes whose pairs are compared to choose the features to plot."""


@dataclass(frozen=True)
class Profiles:
    numbers: list[int]
    """Each class's label number."""
    names: list[str]
    means: Array
    """(classes, features); NaN where a class has no value."""
    deviations: Array

    @classmethod
    def of_rows(cls, names: Sequence[str], rows: Array, labels: Array) -> "Profiles":
        import pandas as pd

        groups = pd.DataFrame(rows, dtype=np.float64).groupby(labels)
        means, deviations = groups.mean(), groups.std(ddof=0)
        return cls(means.index.tolist(), list(names), means.to_numpy(), deviations.to_numpy())

    @classmethod
    def of_components(cls, fitted: FittedModel) -> "Profiles":
        return cls._of_gaussians(fitted, fitted.numbers.tolist(), [fitted.mixture])

    @classmethod
    def of_classes(cls, fitted: FittedModel, joins: Mapping[int, int]) -> "Profiles":
        """As the model has them. The noise, which comes last in a legend, has no Gaussian."""
        assert fitted.legend is not None
        pooled = fitted.legend.pooled
        numbers = [joins.get(number, number) for number in fitted.legend.numbers.tolist()]
        return cls._of_gaussians(fitted, numbers[: len(pooled)], pooled)

    @classmethod
    def _of_gaussians(
        cls, fitted: FittedModel, numbers: list[int], parts: Sequence[Mixture]
    ) -> "Profiles":
        """Gaussians that have one number are pooled."""
        distinct, owners = np.unique(numbers, return_inverse=True)
        weights = np.equal.outer(distinct, numbers) * np.concatenate([p.weights for p in parts])
        weights /= np.maximum(weights.sum(axis=1, keepdims=True), 1e-300)
        centres = np.concatenate([part.means for part in parts])
        variances = np.concatenate([part.covariances.diagonal(0, 1, 2) for part in parts])
        means = weights @ centres
        deviations = np.sqrt(weights @ (variances + (centres - means[owners]) ** 2))
        return cls(distinct.tolist(), feature_names(fitted), means, deviations)

    def completed(self, other: "Profiles") -> "Profiles":
        """With the other's figures for the classes that these lack, as the start of a table may."""
        lacking = [i for i, number in enumerate(other.numbers) if number not in self.numbers]
        numbers = self.numbers + [other.numbers[i] for i in lacking]
        means = np.r_[self.means, other.means[lacking]]
        return Profiles(
            numbers, self.names, means, np.r_[self.deviations, other.deviations[lacking]]
        )

    @cached_property
    def scales(self) -> Array:
        """Each feature's standard deviation if all classes were of one size."""
        means, deviations = map(np.ma.masked_invalid, (self.means, self.deviations))
        scales: Array = np.sqrt((means.var(axis=0) + (deviations**2).mean(axis=0)).filled(0))
        return scales

    def standardised(self) -> Array:
        """(classes, features): each mean's distance from that of all classes, in `scales`."""
        offsets = np.ma.masked_invalid(self.means).anom(axis=0).filled(0)
        distances: Array = offsets / np.where(self.scales > 0, self.scales, 1)
        return distances

    def separations(self) -> Array:
        """The share of each feature's variance that lies between the classes."""
        shares: Array = (self.standardised() ** 2).mean(axis=0)
        return shares

    def separating(self, count: int) -> list[int]:
        """Features in turn, each the one that best parts the classes that the others leave mixed."""
        means = self.standardised()[:_MOST_COMPARED]
        spreads = np.nan_to_num(self.deviations[:_MOST_COMPARED]) / np.where(
            self.scales, self.scales, 1
        )
        a, b = np.triu_indices(len(means), 1)
        # Two Gaussians overlap by about exp(-distance), and features' distances add.
        distances = (means[a] - means[b]) ** 2 / (4 * (spreads[a] ** 2 + spreads[b] ** 2) + 0.01)
        so_far, chosen = np.zeros((len(a), 1)), list[int]()
        for _ in range(min(count, len(self.names))):
            overlaps = np.exp(-(so_far - so_far.min(initial=np.inf) + distances)).sum(axis=0)
            overlaps[chosen] = np.inf
            chosen.append(int(overlaps.argmin()))
            so_far += distances[:, chosen[-1:]]
        return chosen
