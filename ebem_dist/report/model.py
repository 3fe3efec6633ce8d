"""The report's sections on the model: its labels, its tree of classes, and how it grew."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.display import pictures
from ebem_dist.display.embedding import coloured, picture_url
from ebem_dist.display.markup import legend_table, model_figures
from ebem_dist.display.plots import extra_lengths, feature_names, growth_steps, steps_by_size
from ebem_dist.display.previews import Preview
from ebem_dist.display.profiles import Profiles
from ebem_dist.errors import EbemError
from ebem_dist.growth.result import Stop
from ebem_dist.model.label import Label
from ebem_dist.model.record import FittedModel
from ebem_dist.report import charts, tree
from ebem_dist.report.gallery import Sample, spaced
from ebem_dist.result import Store
from ebem_dist.store.records import Record

_PAIRS, _SIZES, _SMALL_SIDE = 4, 16, 256


def shared_sections(
    store: Store, fitted: FittedModel, facts: Any, sample: Sample, records: Sequence[Record]
) -> dict[str, Any]:
    """Where all the inputs share a model."""
    labels = sorted(store.legend(), key=lambda label: label.number)
    if borrowed := bool(store.settings.fitting.model and records):
        colours = sample.mean_colours()
        labels = [replace(label, mean_colour=colours.get(label.number)) for label in labels]
    rows = np.concatenate(sample.rows) if sample.rows else None
    model: dict[str, Any] = {"borrowed": borrowed}
    if borrowed:  # The stored cloud and growth are of other data.
        seen = _features(fitted, rows)
        figures = _figures(fitted, seen, labels) if seen is not None else {"cloud": None}
        model |= figures | {"history": None, "series": None}
    else:
        model |= _figures(fitted, None, labels) | _series(store, fitted, records)
    return {
        "labels": _labels(store, labels, facts, sample),
        "tree": tree.section(store, fitted, labels),
        "model": model,
        "sizes": None,
    }


def per_image_sections(store: Store, facts: Any, records: Sequence[Record]) -> dict[str, Any]:
    """Where each image has its own model: the spread of K, and a typical model as an example."""
    sections: dict[str, Any] = dict.fromkeys(("labels", "tree", "model", "sizes"))
    if regions := facts["per_image_regions"]:
        sections["sizes"] = charts.histogram(regions, "regions")
    elif records:
        sections["sizes"] = charts.histogram(facts["per_image_k"], "components, K")
        name = records[len(records) // 2].name
        with suppress(EbemError):  # The viewer says why it cannot be read.
            fitted = store.fitted(name)
            _, rows = _pixel_features(fitted, Preview(store, name)) or (None, None)
            about = {"borrowed": False, "example": name, "series": None}
            sections["model"] = about | _figures(fitted, rows, store.legend(name))
    return sections


def _figures(fitted: FittedModel, rows: Array | None, labels: Sequence[Label]) -> dict[str, Any]:
    """The cloud and the growth, with what is needed to say how the chart led to K."""
    fit, steps = fitted.fit, steps_by_size(fitted).items()
    grown = growth_steps(fitted)
    updated = 0 < len(grown) < len(fit.history)
    under = [k for k, step in steps if fit.threshold and step.gaussianity < fit.threshold]
    return model_figures(fitted, None if rows is None else fit.predictor.prepare(rows), labels) | {
        "k": len(grown[-1].gaps) if updated else len(fitted.numbers),
        "updated": updated,
        "no_gain": fit.stop is Stop.NO_GAIN,
        "reason": fit.reason,
        "by_length": bool(extra_lengths(fitted)),
        "rejected": fit.rejected and len(fit.rejected.gaps),
        "threshold": fit.threshold,
        "under_from": min(under, default=None),
    }


def _labels(store: Store, labels: list[Label], facts: Any, sample: Sample) -> dict[str, Any]:
    """The heat map of labels and features and, for points, the pairs that part them."""
    fitted = store.fitted()
    profiles, pairs = Profiles.of_classes(fitted, store.joins), []
    if sample.rows:
        rows, numbers = np.concatenate(sample.rows), np.concatenate(sample.labels)
        if fitted.features:
            profiles = Profiles.of_rows(feature_names(fitted, channels=True), rows, numbers)
        else:
            rows = fitted.predictor.prepare(rows)
            profiles = Profiles.of_rows(feature_names(fitted), rows, numbers).completed(profiles)
            for columns in _pairs(profiles.separating(2 * _PAIRS)):
                names = [profiles.names[column] for column in columns]
                pairs.append((names, charts.pair(names, rows[:, columns], numbers, labels)))
    shares = {label["number"]: label["share"] for label in facts["labels"]}
    table = legend_table(labels, shares, profiles)
    return {"labels": labels, "table": table, "pairs": pairs, "sampled": sum(map(len, sample.rows))}


def _pairs(columns: list[int]) -> list[list[int]]:
    """Two by two. One that is left over goes with the first."""
    if len(columns) > 1 and len(columns) % 2:
        columns = [*columns, columns[0]]
    return [columns[at : at + 2] for at in range(0, len(columns) - 1, 2)]


def _features(fitted: FittedModel, rows: Array | None) -> Array | None:
    """What the model sees of a sample; None if its features need more than single pixels."""
    if rows is None or fitted.features is None:
        return rows
    if fitted.features.extractor or fitted.features.normalised:
        return None
    return fitted.features.convert(rows)


def _pixel_features(fitted: FittedModel, seen: Preview) -> tuple[Array, Array] | None:
    """Which pixels of a preview are valid, and their (n, d) features."""
    chosen = seen.channels(fitted.features) if fitted.features else None
    if chosen is None or seen.sample is None:
        return None
    valid = seen.sample.labels > 0
    rows = _features(fitted, chosen[valid])
    return None if rows is None else (valid, rows)


def _series(store: Store, fitted: FittedModel, records: Sequence[Record]) -> dict[str, Any]:
    """One image at each K of the growth, or else the cloud."""
    models = _earlier_models(fitted)
    if models and records and fitted.features:
        name = max(records[:1000], key=lambda one: (one.status == "done", _variety(one))).name
        with suppress(EbemError):
            seen = Preview(store, name, _SMALL_SIDE)
            if (found := _pixel_features(fitted, seen)) is not None:
                series = {k: _image_at(one, seen, *found) for k, one in models.items()}
                return {"example": name, "series": series}
    return {"example": None, "series": {k: charts.bare_cloud(one) for k, one in models.items()}}


def _variety(record: Record) -> float:
    """Highest for an image that has much of every label, and so shows best what K changes."""
    counts = np.array(record.counts[1:])
    return float(np.sqrt(counts / max(counts.sum(), 1)).sum())


def _earlier_models(fitted: FittedModel) -> dict[int, FittedModel]:
    """The model at up to _SIZES values of K, the final one among them."""
    fit, final = fitted.fit, len(fitted.numbers)
    models = {
        k: replace(
            fitted,
            fit=replace(fit, predictor=replace(fit.predictor, mixture=step.mixture, owners=None)),
            numbers=np.arange(1, k + 1),
        )
        for k, step in steps_by_size(fitted).items()
        if step.mixture and k != final and step.mixture.dimension == len(fitted.names)
    }
    if fitted.classes or not models:
        return {}
    return dict(sorted([*spaced(list(models.items()), _SIZES - 1), (final, fitted)]))


def _image_at(fitted: FittedModel, seen: Preview, valid: Array, rows: Array) -> str:
    """Each of this model's components in the mean colour of its pixels."""
    assert seen.sample and seen.sample.values is not None and seen.shading
    labels = np.zeros(valid.shape, np.int64)
    labels[valid] = fitted.predictor.predict(rows).labels + 1
    sums = pictures.label_sums(seen.shading(seen.sample.values), labels, int(labels.max()) + 1)
    return picture_url(coloured(labels, pictures.averages(sums)))
