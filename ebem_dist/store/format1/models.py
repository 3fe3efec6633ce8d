"""A model of format 1 as today's record, with the class predictor that its release would derive."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.growth.result import FitResult, Step
from ebem_dist.imaging.features import Features
from ebem_dist.mixture.gaussians import Mixture
from ebem_dist.mixture.predictor import Predictor
from ebem_dist.model.label import Label
from ebem_dist.model.record import FittedModel, Legend, TrainedClasses
from ebem_dist.outliers import OutlierRule
from ebem_dist.store.bundles import Bundle, read_bundle
from ebem_dist.store.folder import Damaged, Folder
from ebem_dist.store.format1.classes import group, group_pixels

_PARAMETERS = ("weights", "means", "covariances")
_FACTS = ("reason", "covariance_type", "log_likelihood", "iterations", "converged", "passes")


def read_model(folder: Folder, groups: Sequence[str], labels: list[Label]) -> FittedModel:
    if (bundle := read_bundle(folder)) is None:
        raise Damaged(folder.url, "is missing")
    model = _from_bundle(bundle)
    predictor = _class_predictor(model, bundle.arrays["valleys"], groups, labels)
    owners = np.arange(len(predictor.mixture)) if predictor.owners is None else predictor.owners
    if predictor.mixture.dimension == model.mixture.dimension:
        pooled = [predictor.mixture.pooled(owners == index) for index in range(predictor.classes)]
    else:
        members = (
            np.isin(model.numbers, label.components) for label in labels[: predictor.classes]
        )
        pooled = [model.mixture.pooled(own) for own in members]
    rule = OutlierRule.of(model.predictor)
    if (threshold := bundle.attributes["surprise"]) is not None:
        rule = replace(rule, log_density=threshold)
    return replace(model, legend=Legend(predictor, labels, pooled), outliers=rule)


def from_json(data: dict[str, Any]) -> FittedModel:
    """An image's own model."""
    return _from_bundle(Bundle(data, {k: np.array(v) for k, v in data["arrays"].items()}))


def _class_predictor(
    model: FittedModel, valleys: Array, groups: Sequence[str], labels: list[Label]
) -> Predictor:
    predictor = model.predictor
    if model.classes:
        return replace(predictor, owners=np.array(model.classes.owners))
    if not groups:
        return predictor
    if "=" in groups[0]:
        owners = {n: index for index, label in enumerate(labels) for n in label.components}
        return replace(predictor, owners=np.array([owners[n] for n in model.numbers.tolist()]))
    count = None if groups[0] == "auto" else int(groups[0])
    if model.features is None or not model.data:
        return group(predictor, valleys, count).model
    return group_pixels(predictor, valleys, count, model.data["low"], model.data["high"]).model


def _from_bundle(bundle: Bundle) -> FittedModel:
    facts, arrays = bundle
    weights, means, covariances = (arrays[name] for name in _PARAMETERS)
    predictor = Predictor(Mixture(weights, means, covariances, *facts["noise"]), arrays["columns"])
    fields = {name: facts[name] for name in _FACTS} | arrays
    fit = msgspec.convert(
        fields | {"predictor": predictor, "history": []}, FitResult, dec_hook=_as_it_is
    )
    return FittedModel(
        fit=replace(fit, history=_history(bundle)),
        names=tuple(facts["feature_names"]),
        numbers=arrays["numbers"],
        features=facts["features"]
        and msgspec.convert(facts["features"], Features, dec_hook=_as_it_is),
        classes=facts["classes"] and TrainedClasses(**facts["classes"]),
        data={k.removeprefix("data_"): v for k, v in arrays.items() if k.startswith("data_")},
        shape=facts["shape"],
    )


def _as_it_is(_: type, value: Any) -> Any:
    """The arrays are NumPy's already."""
    return value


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
