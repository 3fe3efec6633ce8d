"""A fitted model as the store holds it."""

import math
from dataclasses import asdict
from typing import Any

import numpy as np

from ebem_dist.growth.result import FitResult, Step
from ebem_dist.imaging.features import Features
from ebem_dist.mixture.gaussians import Mixture
from ebem_dist.mixture.predictor import Predictor
from ebem_dist.model.record import FittedModel, TrainedClasses
from ebem_dist.store.records import Bundle

_PARAMETERS = ("weights", "means", "covariances")
_FACTS = ("reason", "covariance_type", "log_likelihood", "iterations", "converged", "passes")


def to_bundle(model: FittedModel) -> Bundle:
    outcome, history = model.fit, model.fit.history
    mixture, kept = outcome.predictor.mixture, [s.mixture for s in history if s.mixture]
    attributes = {name: getattr(outcome, name) for name in _FACTS} | {
        "digest": model.digest,
        "feature_names": list(model.names),
        "features": model.features and asdict(model.features),
        "noise": [mixture.noise, mixture.noise_log_density],
        "surprise": model.outlier_log_density,
        "classes": model.classes and asdict(model.classes),
        "shape": model.shape,
        "history": [step_facts(step) for step in history],
    }
    arrays = {name: getattr(mixture, name) for name in _PARAMETERS} | {
        "numbers": model.numbers,
        "columns": outcome.predictor.columns,
        "valleys": outcome.valleys,
        "feature_gains": outcome.feature_gains,
    }
    for name in _PARAMETERS:
        arrays[f"history_{name}"] = np.concatenate([getattr(one, name) for one in kept])
    return Bundle(attributes, arrays | {f"data_{k}": v for k, v in model.data.items()})


def from_bundle(bundle: Bundle) -> FittedModel:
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
    rest = (
        facts["surprise"],
        facts["classes"] and TrainedClasses(**facts["classes"]),
        data,
        facts["shape"],
    )
    return FittedModel(outcome, names, numbers, features, *rest)


def to_json(model: FittedModel) -> dict[str, Any]:
    """The bundle for a single image's model, which keeps no earlier mixtures."""
    facts, arrays = to_bundle(model)
    history = [step | {"noise": None} for step in facts["history"]]
    kept = {k: v.tolist() for k, v in arrays.items() if not k.startswith("history_")}
    return facts | {"history": history, "arrays": kept}


def from_json(data: dict[str, Any]) -> FittedModel:
    return from_bundle(Bundle(data, {k: np.array(v) for k, v in data["arrays"].items()}))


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
