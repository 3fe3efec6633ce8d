"""A fitted model with all that is needed to use it later."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.growth.result import FitResult
from ebem_dist.imaging.features import Features
from ebem_dist.mixture.gaussians import Mixture
from ebem_dist.mixture.predictor import Predictor
from ebem_dist.mixture.summary import Summary, thin
from ebem_dist.model.label import Label
from ebem_dist.outliers import OutlierRule

_CLOUD_BINS = 96
_PARAMETERS = ("weights", "means", "covariances")


@dataclass(frozen=True)
class TrainedClasses:
    """Classes that were learnt from masks, or from a column of known classes."""

    names: list[str]
    numbers: list[int]
    owners: list[int]
    """Each component's class, as an index into `names`."""
    inputs: tuple[str, ...] = ()
    """The names of the inputs that were trained on, which an evaluation sets apart."""
    score: float | None = None
    """The mean IoU on held-out parts of the masks, where that was measured."""


@dataclass(frozen=True, eq=False)
class Legend:
    """The classes that are written as labels."""

    predictor: Predictor
    """Gives a row's class, as an index into `labels`."""
    labels: list[Label]
    """One for each class, then one for the noise if there is any."""
    pooled: list[Mixture]
    """Each class as one Gaussian: its weight, mean and covariance."""

    @property
    def numbers(self) -> Array:
        return np.array([label.number for label in self.labels])


@dataclass(frozen=True, eq=False)
class FittedModel:
    fit: FitResult
    names: tuple[str, ...]
    """The names of the features."""
    numbers: Array
    """Each component's label number. One that an update adds to a known label shares its number."""
    features: Features | None = None
    outliers: OutlierRule | None = None
    classes: TrainedClasses | None = None
    data: dict[str, Array] = field(default_factory=dict)
    """Of the fitted data: each feature's "low" and "high", and a coarse picture of the cloud."""
    shape: str = "auto"
    """The covariance type in whose shape an estimator shows the covariances."""
    legend: Legend | None = None
    """None until the classes have been chosen."""
    total: float | None = None
    """How many pixels or rows it has learnt from. With the mixture, that is all an update needs."""
    retired: int = 0
    """The highest number that the store's earlier models used. None up to it is given out again."""

    @classmethod
    def of(
        cls,
        result: FitResult,
        names: Sequence[str],
        features: Features | None = None,
        summary: Summary | None = None,
    ) -> "FittedModel":
        numbers = np.arange(1, len(result.predictor.mixture) + 1)
        if summary is None:
            return cls(result, tuple(names), numbers, features)
        rows, weights = thin(summary.rows, summary.weights, 1 << 16, np.random.default_rng(0))
        prepared = summary.prepared(result.predictor.preparation)
        data = {"low": prepared.low, "high": prepared.high}
        data |= cloud_histogram(result.predictor.complete(rows), weights, result.predictor.mixture)
        outliers = OutlierRule.of(result.predictor, rows, weights)
        return cls(
            result, tuple(names), numbers, features, outliers, data=data, total=summary.total
        )

    def unexplained(self, rows: Array) -> Array:
        """Whether the model explains each of (n, d) rows badly."""
        rule = self.outliers or OutlierRule.of(self.predictor)
        return rule.flags(self.predictor, rows, self.predictor.log_densities(rows))

    def without_legend(self) -> "FittedModel":
        return replace(self, legend=None)

    @property
    def highest_number(self) -> int:
        """The highest number that a component or label has, or had in an earlier model."""
        labels = self.legend.numbers.tolist() if self.legend else []
        return int(max(self.retired, *self.numbers.tolist(), *labels))

    @property
    def predictor(self) -> Predictor:
        return self.fit.predictor

    @property
    def mixture(self) -> Mixture:
        return self.fit.predictor.mixture

    @property
    def digest(self) -> str:
        mixture = self.mixture
        parts = (self.numbers, *(getattr(mixture, name) for name in _PARAMETERS))
        return hashlib.sha256(b"".join(part.tobytes() for part in parts)).hexdigest()[:16]


def cloud_histogram(rows: Array, weights: Array, mixture: Mixture) -> dict[str, Array]:
    """A histogram of `rows @ axes.T`: the features themselves, or two principal directions."""
    axes = np.eye(rows.shape[1])
    if len(axes) > 2:
        covariance = mixture.pooled(mixture.without()).covariances[0]
        scale = np.sqrt(covariance.diagonal())
        axes = np.linalg.eigh(covariance / np.outer(scale, scale))[1].T[::-1][:2] / scale
        axes *= np.where(axes.sum(axis=1, keepdims=True) < 0, -1, 1)
    flat, centres = rows @ axes.T, mixture.means @ axes.T
    ends = np.quantile(flat, [0.001, 0.999], axis=0)
    low, high = np.minimum(ends[0], centres.min(axis=0)), np.maximum(ends[1], centres.max(axis=0))
    margin = np.maximum((high - low) / 20, 1e-9 * abs(high) + 1e-300)
    extent = np.column_stack([low - margin, high + margin])
    counts = np.histogramdd(flat, _CLOUD_BINS, extent.tolist(), weights=weights)[0]
    return {"cloud": counts / counts.sum(), "cloud_axes": axes, "cloud_extent": extent}
