"""A fitted model with all that is needed to use it later, and its stored form."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Any

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.growth.options import FitOptions
from ebem_dist.growth.result import FitResult, Step
from ebem_dist.imaging.features import Features
from ebem_dist.jobs.settings import Settings
from ebem_dist.mixture.gaussians import Mixture
from ebem_dist.mixture.predictor import Predictor
from ebem_dist.mixture.summary import Summary, thin
from ebem_dist.store.records import Bundle

_SURPRISING = 0.001
"""The share of the fitted data that counts as badly explained."""
_CLOUD_BINS = 96
_PARAMETERS = ("weights", "means", "covariances")
_FACTS = ("reason", "covariance_type", "log_likelihood", "iterations", "converged", "passes")


def plan_for(settings: Settings, features: Features | None) -> FitOptions:
    """The plan for points, or for pixels with these features."""
    usual: dict[str, Any] = {}
    if features is not None:
        usual = {"pixels": True, "stop": "gap", "max_components": 16}
        usual["resolution"] = features.resolution
    known = {item.name for item in fields(FitOptions)}
    chosen = {name: value for name, value in settings.chosen().items() if name in known}
    return FitOptions(n_components=settings.k, **usual | chosen)


@dataclass(frozen=True, eq=False)
class FittedModel:
    fit: FitResult
    names: tuple[str, ...]
    """Of the features."""
    numbers: Array
    """Each component's label number."""
    features: Features | None = None
    outlier_log_density: float | None = None
    """The log-density under which a point is badly explained."""
    classes: dict[str, Any] | None = None
    """Of a trained model: the "names" and "numbers" of its classes, and components' "owners"."""
    data: dict[str, Array] = field(default_factory=dict)
    """Of the fitted data: each feature's "low" and "high", and a coarse picture of the cloud."""
    shape: str = "auto"
    """The covariance type in whose shape an estimator shows the covariances."""

    @classmethod
    def of(
        cls,
        outcome: FitResult,
        names: Sequence[str],
        features: Features | None = None,
        summary: Summary | None = None,
    ) -> "FittedModel":
        numbers = np.arange(1, len(outcome.predictor.mixture) + 1)
        if summary is None:
            return cls(outcome, tuple(names), numbers, features)
        rows, weights = thin(summary.rows, summary.weights, 1 << 16, np.random.default_rng(0))
        densities = outcome.predictor.log_densities(rows)
        outlier_log_density = np.quantile(
            densities, _SURPRISING, weights=weights, method="inverted_cdf"
        )
        extremes = summary.extremes.astype(np.float64)
        data = {"low": extremes.min(axis=0), "high": extremes.max(axis=0)}
        data |= _cloud(rows, weights, outcome.predictor.mixture)
        return cls(
            outcome, tuple(names), numbers, features, float(outlier_log_density) - 1e-6, None, data
        )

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

    def to_bundle(self) -> Bundle:
        outcome, history = self.fit, self.fit.history
        mixture, kept = outcome.predictor.mixture, [s.mixture for s in history if s.mixture]
        attributes = {name: getattr(outcome, name) for name in _FACTS} | {
            "digest": self.digest,
            "feature_names": list(self.names),
            "features": self.features and asdict(self.features),
            "noise": [mixture.noise, mixture.noise_log_density],
            "surprise": self.outlier_log_density,
            "classes": self.classes,
            "shape": self.shape,
            "history": [step_facts(step) for step in history],
        }
        arrays = {name: getattr(mixture, name) for name in _PARAMETERS} | {
            "numbers": self.numbers,
            "columns": outcome.predictor.columns,
            "valleys": outcome.valleys,
            "feature_gains": outcome.feature_gains,
        }
        for name in _PARAMETERS:
            arrays[f"history_{name}"] = np.concatenate([getattr(one, name) for one in kept])
        return Bundle(attributes, arrays | {f"data_{k}": v for k, v in self.data.items()})

    @classmethod
    def from_bundle(cls, bundle: Bundle) -> "FittedModel":
        facts, arrays = bundle
        weights, means, covariances = (arrays[name] for name in _PARAMETERS)
        outcome = FitResult(
            predictor=Predictor(
                Mixture(weights, means, covariances, *facts["noise"]), arrays["columns"]
            ),
            history=_history(bundle),
            valleys=arrays["valleys"],
            feature_gains=arrays["feature_gains"],
            **{name: facts[name] for name in _FACTS},
        )
        features = facts["features"] and Features(
            **{k: tuple(v) if isinstance(v, list) else v for k, v in facts["features"].items()}  # type: ignore[arg-type]
        )
        data = {k.removeprefix("data_"): v for k, v in arrays.items() if k.startswith("data_")}
        names, numbers = tuple(facts["feature_names"]), arrays["numbers"]
        rest = (facts["surprise"], facts["classes"], data, facts["shape"])
        return cls(outcome, names, numbers, features, *rest)

    def to_json(self) -> dict[str, Any]:
        """The bundle for a single image's model, which keeps no earlier mixtures."""
        facts, arrays = self.to_bundle()
        history = [step | {"noise": None} for step in facts["history"]]
        kept = {k: v.tolist() for k, v in arrays.items() if not k.startswith("history_")}
        return facts | {"history": history, "arrays": kept}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "FittedModel":
        return cls.from_bundle(Bundle(data, {k: np.array(v) for k, v in data["arrays"].items()}))


def step_facts(step: Step) -> dict[str, Any]:
    """A step as JSON. "noise" is None where its mixture was not kept."""
    gaps = [None if math.isnan(gap) else round(gap, 5) for gap in step.gaps.tolist()]
    return {
        "move": step.move,
        "k": len(gaps),
        "log_likelihood": step.log_likelihood,
        "gaussianity": None if math.isnan(step.gaussianity) else step.gaussianity,
        "gaps": gaps,
        "noise": step.mixture and [step.mixture.noise, step.mixture.noise_log_density],
    }


def _history(bundle: Bundle) -> list[Step]:
    steps, start = [], 0
    for facts in bundle.attributes["history"]:
        mixture = None
        if facts["noise"] is not None:
            part = slice(start, start := start + facts["k"])
            weights, means, covariances = (bundle.arrays[f"history_{n}"][part] for n in _PARAMETERS)
            mixture = Mixture(weights, means, covariances, *facts["noise"])
        gaps, value = np.array(facts["gaps"], np.float64), facts["gaussianity"]
        gaussianity = math.nan if value is None else value
        steps.append(Step(facts["move"], facts["log_likelihood"], gaps, mixture, gaussianity))
    return steps


def _cloud(rows: Array, weights: Array, mixture: Mixture) -> dict[str, Array]:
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
