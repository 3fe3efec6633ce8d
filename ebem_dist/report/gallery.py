"""The report's pictures: chosen images beside their results, and one input at each K."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
from matplotlib.axes import Axes

from ebem_dist.arrays import Array
from ebem_dist.display import pictures
from ebem_dist.display.embedding import figure_url, labels_url, photograph_url
from ebem_dist.display.plots import plot_model, steps_by_size
from ebem_dist.display.previews import SIDE, Preview, View, preview
from ebem_dist.imaging.labelling import Finish, Labeller
from ebem_dist.mixture.predictor import Predictor
from ebem_dist.model.label import Label
from ebem_dist.model.legend import legend_of
from ebem_dist.model.record import FittedModel
from ebem_dist.report.summary import is_regions, regions_in
from ebem_dist.result import Store, damaged
from ebem_dist.sources.images.header import size_text
from ebem_dist.store.records import Record

Item = TypeVar("Item")
WORST, OTHERS = 12, 12
_DETAILED = 3
"""The first images get this many windows each, if they are large."""
_SIZES = 16
_SMALL_SIDE = 320


def spaced(items: Sequence[Item], count: int) -> list[Item]:
    """Up to `count` items at even steps, the first and the last among them."""
    return [items[i] for i in np.linspace(0, len(items) - 1, min(count, len(items)), dtype=int)]


def ranked(store: Store) -> list[Record]:
    """Worst explained first; where each image has its own model, those with most parts."""
    records = map(store.record, store.names)
    if is_regions(store):
        return sorted(records, key=regions_in, reverse=True)
    return sorted(records, key=lambda r: (-r.unexplained_share, -(r.components or 0)))


def previews(store: Store, records: Sequence[Record]) -> dict[str, Preview | str]:
    """Of the worst few and a spread of the rest: a preview, or why there is none."""
    found: dict[str, Preview | str] = {}
    for index, record in enumerate([*records[:WORST], *spaced(records[WORST:], OTHERS)]):
        try:
            found[record.name] = preview(store.generation, record, _DETAILED * (index < _DETAILED))
        except Exception as error:  # A damaged chunk raises whatever its codec does.
            found[record.name] = damaged(store, error)
    return found


def card(store: Store, name: str, seen: Preview | str) -> dict[str, Any]:
    record = store.record(name)
    facts = {"record": record, "size": size_text(record.shape), "regions": regions_in(record)}
    if isinstance(seen, str):
        return facts | {"note": seen, "strips": [], "shares": []}
    legend, shading, valid = store.legend(name), seen.shading, max(sum(record.counts[1:]), 1)
    strips = [
        {"corner": view.corner if index else None, "panels": _panels(view, shading, legend)}
        for index, view in enumerate([seen.overview, *seen.details])
    ]
    counts = dict(enumerate(record.counts))
    shares = [(label, counts[label.number] / valid) for label in legend if counts.get(label.number)]
    largest = sorted(shares, key=lambda pair: -pair[1])[:32]
    return facts | {
        "note": seen.note,
        "strips": strips,
        "shares": [p for p in shares if p in largest],
    }


def panels(
    view: View, shading: pictures.Shading | None, legend: Sequence[Label]
) -> tuple[Array | None, Array, Array | None]:
    """The original in RGB, and the palettes of the labels and of their mean colours."""
    colours = pictures.palette(legend)
    rgb = shading(view.values) if shading and view.values is not None else None
    if pictures.has_mean_colours(legend):
        return rgb, colours, pictures.palette(legend, mean=True)
    if rgb is None:
        return None, colours, None
    return rgb, colours, pictures.averages(pictures.label_sums(rgb, view.labels, len(colours)))


def _panels(
    view: View, shading: pictures.Shading | None, legend: Sequence[Label]
) -> dict[str, str]:
    rgb, colours, means = panels(view, shading, legend)
    urls = {} if rgb is None else {"Original": photograph_url(rgb, SIDE)}
    palettes = {"Labels": colours, "Mean colours": means}
    return urls | {
        name: labels_url(view.labels, own, SIDE)
        for name, own in palettes.items()
        if own is not None
    }


def earlier_models(fitted: FittedModel) -> dict[int, FittedModel]:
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
    return dict(sorted([*spaced(list(models.items()), _SIZES - 1), (final, fitted)]))


def image_at(fitted: FittedModel, seen: Preview) -> str:
    """The first view that has its original, as this model labels it."""
    view, header, features = seen.seen[0], seen.header, fitted.features
    assert features and header and view.values is not None
    legend = legend_of(fitted, ())
    selected = features.select(view.values, header.photometric, header.white)
    labeller = Labeller(features, legend.predictor, legend.numbers, Finish())
    labels = labeller.layers(selected, view.labels > 0)["labels"]
    return labels_url(labels, pictures.palette(legend.labels, mean=True), _SMALL_SIDE)


def cloud_at(fitted: FittedModel) -> str:
    return figure_url(partial(_bare_cloud, fitted), (2.8, 2.3))


def _bare_cloud(fitted: FittedModel, ax: Axes) -> None:
    plot_model(fitted, ax=ax).set_axis_off()
    for text in list(ax.texts):
        text.remove()
