"""The report: one HTML file, with no script and nothing to fetch."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from matplotlib.axes import Axes
from PIL import Image

from ebem_dist.display import pictures
from ebem_dist.display.embedding import coloured, figure_url, picture_url
from ebem_dist.display.markup import legend_table, model_figures, render
from ebem_dist.display.pictures import Shading
from ebem_dist.display.plots import plot_model, plot_sizes, steps_by_size
from ebem_dist.display.previews import SIDE, Preview, View, preview
from ebem_dist.engine.decoders import quiet_decoders
from ebem_dist.errors import InputError
from ebem_dist.exports.destination import drafting, local_path, taken
from ebem_dist.imaging.labelling import Finish, Labeller
from ebem_dist.mixture.predictor import Predictor
from ebem_dist.model.label import Label
from ebem_dist.model.legend import legend_of
from ebem_dist.model.record import FittedModel
from ebem_dist.report.summary import describe, failures_of, is_regions, regions_in
from ebem_dist.result import Store, damaged, open_store
from ebem_dist.settings import flag
from ebem_dist.sources.images.header import size_text
from ebem_dist.store.records import Record

_MARK = b'<meta name="generator" content="ebem-dist">'
_LISTED = 100
_WORST, _OTHERS = 12, 12
_DETAILED = 3
"""The first images get this many windows each, if they are large."""
_SIZES, _SMALL_SIDE = 16, 320
Item = TypeVar("Item")


@quiet_decoders()
def write_report(store: Store | str | os.PathLike[str], path: str | os.PathLike[str]) -> Path:
    """Write a store's report, and return its path. Only an earlier report is replaced."""
    store, target = open_store(store), local_path(path)
    with drafting(target) as draft:
        check_free(target)
        draft.write_text(render("report/templates/report.html", **_contents(store)), "utf-8")
    return target


def check_free(target: Path) -> None:
    if target.is_file():
        with target.open("rb") as file:
            start = file.read(256)
        if not start or _MARK in start:
            return
    if target.exists():
        raise taken(target)


def _contents(store: Store) -> dict[str, Any]:
    facts, records = describe(store), _ranked(store)
    cards, previews, failures = [], {}, failures_of(facts)
    chosen = [*records[:_WORST], *_spaced(records[_WORST:], _OTHERS)]
    for index, record in enumerate(chosen if store.kind == "images" else []):
        card = {"record": record, "size": size_text(record.shape), "regions": regions_in(record)}
        try:
            details = _DETAILED if index < _DETAILED else 0
            previews[record.name] = seen = preview(store.generation, record, details)
        except Exception as error:  # A damaged chunk raises whatever its codec does.
            cards.append(card | {"note": damaged(store, error), "strips": [], "shares": []})
        else:
            cards.append(card | _pictures(record, seen, store.legend(record.name)))
    return (_shared_model if facts["model"] else _own_models)(store, previews, facts) | {
        "facts": facts,
        "title": facts["store"].rpartition("/")[2],
        "total": sum(store.totals[1:]),
        "cards": cards,
        "worst": _WORST,
        "files": records[:_LISTED] if store.kind == "points" else [],
        "failures": dict(islice(failures.items(), _LISTED)),
        "failed": len(failures),
        "flags": [flags for own in facts["settings"].values() for flags in _flags(own)],
        "made": store.generation.attributes,
    }


def _spaced(items: Sequence[Item], count: int) -> list[Item]:
    """Up to `count` items at even steps, the first and the last among them."""
    return [items[i] for i in np.linspace(0, len(items) - 1, min(count, len(items)), dtype=int)]


def _ranked(store: Store) -> list[Record]:
    """Worst explained first; where each image has its own model, those with most parts."""
    records = map(store.record, store.names)
    if is_regions(store):
        return sorted(records, key=regions_in, reverse=True)
    return sorted(records, key=lambda r: (-r.unexplained_share, -(r.components or 0)))


def _pictures(record: Record, seen: Preview, legend: Sequence[Label]) -> dict[str, Any]:
    """An image's strips of pictures, and the shares of its largest labels."""
    strips = []
    for index, view in enumerate([seen.overview, *seen.details]):
        shown = panels(view, seen.shading, legend).items()
        urls = {name: picture_url(one, SIDE, exact=name != "Original") for name, one in shown}
        strips.append({"corner": view.corner if index else None, "panels": urls})
    counts, valid = dict(enumerate(record.counts)), max(sum(record.counts[1:]), 1)
    shares = [(label, counts[label.number] / valid) for label in legend if counts.get(label.number)]
    largest = sorted(shares, key=lambda pair: -pair[1])[:32]
    return {"note": seen.note, "strips": strips, "shares": [p for p in shares if p in largest]}


def panels(view: View, shading: Shading | None, legend: Sequence[Label]) -> dict[str, Image.Image]:
    """The original, its labels and their mean colours, as far as each is to be had."""
    colours = pictures.palette(legend)
    found = {"Labels": coloured(view.labels, colours)}
    if shading and view.values is not None:
        rgb = shading(view.values)
        means = pictures.averages(pictures.label_sums(rgb, view.labels, len(colours)))
        found = {"Original": Image.fromarray(rgb), **found}
        found["Mean colours"] = coloured(view.labels, means)
    if pictures.has_mean_colours(legend):
        found["Mean colours"] = coloured(view.labels, pictures.palette(legend, mean=True))
    return found


def _shared_model(store: Store, previews: Mapping[str, Preview], facts: Any) -> dict[str, Any]:
    """The sections about a model that all inputs share."""
    fitted, labels = store.fitted(), store.legend()
    shares = {label["number"]: label["share"] for label in facts["labels"]}
    models, usable = _earlier_models(fitted), [name for name in previews if previews[name].seen]
    name = max(usable, key=lambda name: _variety(store, name), default=None)
    try:
        series = {k: _image_at(one, previews[name]) for k, one in models.items() if name}
    except InputError:  # The values are not in a form that the model takes.
        series = {}
    return {
        "table": legend_table(labels, shares, fitted, store.groups),
        "figures": model_figures(fitted, labels=labels),
        "reason": fitted.fit.reason,
        "example": name if series else None,
        "series": series
        or {k: figure_url(partial(_bare_cloud, one), (2.8, 2.3)) for k, one in models.items()},
    }


def _own_models(store: Store, previews: Mapping[str, Preview], facts: Any) -> dict[str, Any]:
    """The same where each image has its own model: the spread of K, and one model as an example."""
    regions = facts["per_image_regions"]
    what = "regions" if regions else "components, K"
    sizes = partial(plot_sizes, regions or facts["per_image_k"], what)
    sections = {"sizes": figure_url(sizes, (10.8, 2.4))} if regions or previews else {}
    if regions or not previews:
        return sections
    name = list(previews)[-len(previews) // 3]
    fitted, seen, rows = store.fitted(name), previews[name], None
    if (features := fitted.features) and seen.seen:
        rows = features.convert(features.select(seen.rows, features.photometric, features.white))
    figures = model_figures(fitted, rows, store.legend(name))
    return sections | {"figures": figures, "reason": fitted.fit.reason, "example": name}


def _variety(store: Store, name: str) -> float:
    """Highest for an image that has much of every label, and so shows best what K changes."""
    counts = store.record(name).counts[1:]
    return float(sum((count / max(sum(counts), 1)) ** 0.5 for count in counts))


def _earlier_models(fitted: FittedModel) -> dict[int, FittedModel]:
    """The model at up to _SIZES values of K, the final one among them."""
    outcome, final = fitted.fit, len(fitted.numbers)
    models = {
        k: replace(
            fitted,
            fit=replace(outcome, predictor=Predictor(step.mixture, outcome.predictor.columns)),
            numbers=np.arange(1, k + 1),
        )
        for k, step in steps_by_size(fitted).items()
        if step.mixture and k != final and step.mixture.dimension == len(fitted.names)
    }
    if fitted.classes or not models:
        return {}
    return dict(sorted([*_spaced(list(models.items()), _SIZES - 1), (final, fitted)]))


def _image_at(fitted: FittedModel, seen: Preview) -> str:
    """The first view that has its original, as this model labels it."""
    view, header, features = seen.seen[0], seen.header, fitted.features
    assert features and header and view.values is not None
    legend = legend_of(fitted, ())
    selected = features.select(view.values, header.photometric, header.white)
    labeller = Labeller(features, legend.predictor, legend.numbers, Finish())
    labels = labeller.layers(selected, view.labels > 0)["labels"]
    means = pictures.palette(legend.labels, mean=True)
    return picture_url(coloured(labels, means), _SMALL_SIDE, exact=True)


def _bare_cloud(fitted: FittedModel, ax: Axes) -> None:
    plot_model(fitted, ax=ax).set_axis_off()
    for text in list(ax.texts):
        text.remove()


def _flags(settings: Mapping[str, Any]) -> list[str]:
    """As they would be typed."""
    words = []
    for name, value in settings.items():
        for one in value if isinstance(value, list) else [value]:
            switch = flag(name if one else f"no_{name}")
            words.append(switch if isinstance(one, bool) else f"{flag(name)} {one}")
    return words
