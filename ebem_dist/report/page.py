"""The report: one HTML file, with no script and nothing to fetch."""

import os
from collections.abc import Mapping
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from ebem_dist.arrays import Array
from ebem_dist.display.embedding import figure_url
from ebem_dist.display.markup import legend_table, model_figures, render
from ebem_dist.display.plots import plot_sizes
from ebem_dist.display.previews import Preview
from ebem_dist.engine.decoders import quiet_decoders
from ebem_dist.errors import InputError
from ebem_dist.exports.destination import drafting, local_path, taken
from ebem_dist.model.record import FittedModel
from ebem_dist.report import gallery
from ebem_dist.report.summary import describe, failures_of
from ebem_dist.result import Store, open_store
from ebem_dist.settings import flag

_MARK = b'<meta name="generator" content="ebem-dist">'
_LISTED = 100
_WIDE = (10.8, 2.4)


@quiet_decoders()
def write_report(store: Store | str | os.PathLike[str], path: str | os.PathLike[str]) -> Path:
    """Write a store's report, and return its path. Only an earlier report is replaced."""
    store, target = open_store(store), local_path(path)
    with drafting(target) as draft:
        check_free(target)
        draft.write_text(render("ebem_dist.report", "report.html", **_contents(store)), "utf-8")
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
    facts, records = describe(store), gallery.ranked(store)
    found = gallery.previews(store, records) if store.kind == "images" else {}
    failures = failures_of(facts)
    return (_shared if facts["model"] else _separate)(store, found, facts) | {
        "facts": facts,
        "title": facts["store"].rpartition("/")[2],
        "total": sum(store.totals[1:]),
        "cards": [gallery.card(store, name, seen) for name, seen in found.items()],
        "worst": gallery.WORST,
        "files": records[:_LISTED] if store.kind == "points" else [],
        "failures": dict(islice(failures.items(), _LISTED)),
        "failed": len(failures),
        "flags": [flags for own in facts["settings"].values() for flags in _flags(own)],
        "made": store.generation.attributes,
    }


def _shared(
    store: Store, found: Mapping[str, Preview | str], facts: dict[str, Any]
) -> dict[str, Any]:
    """The sections about a model that all inputs share."""
    fitted, labels = store.fitted(), store.legend()
    shares = {label["number"]: label["share"] for label in facts["labels"]}
    models, usable = gallery.earlier_models(fitted), _with_originals(found)
    name = max(usable, key=lambda name: _variety(store, name), default=None)
    try:
        series = {k: gallery.image_at(one, usable[name]) for k, one in models.items() if name}
    except InputError:  # The values are not in a form that the model takes.
        series = {}
    return {
        "table": legend_table(labels, shares, fitted, store.groups),
        "figures": model_figures(fitted, labels=labels),
        "reason": fitted.fit.reason,
        "example": name if series else None,
        "series": series or {k: gallery.cloud_at(one) for k, one in models.items()},
    }


def _separate(
    store: Store, found: Mapping[str, Preview | str], facts: dict[str, Any]
) -> dict[str, Any]:
    """The same where each image has its own model: the spread of K, and one model as an example."""
    blank: dict[str, Any] = {"table": None, "figures": None, "example": None, "series": {}}
    if regions := facts["per_image_regions"]:
        return blank | {"sizes": figure_url(partial(plot_sizes, regions, "regions"), _WIDE)}
    shown = {name: seen for name, seen in found.items() if isinstance(seen, Preview)}
    if not shown:
        return blank
    name = list(shown)[-len(shown) // 3]
    fitted = store.fitted(name)
    return blank | {
        "sizes": figure_url(partial(plot_sizes, facts["per_image_k"], "components, K"), _WIDE),
        "figures": model_figures(fitted, _features(fitted, shown[name]), store.legend(name)),
        "reason": fitted.fit.reason,
        "example": name,
    }


def _with_originals(found: Mapping[str, Preview | str]) -> dict[str, Preview]:
    return {name: one for name, one in found.items() if isinstance(one, Preview) and one.seen}


def _variety(store: Store, name: str) -> float:
    """Highest for an image that has much of every label, and so shows best what K changes."""
    counts = store.record(name).counts[1:]
    return float(sum((count / max(sum(counts), 1)) ** 0.5 for count in counts))


def _features(fitted: FittedModel, seen: Preview) -> Array | None:
    features, header = fitted.features, seen.header
    if features is None or header is None or not seen.seen:
        return None
    return features.convert(features.select(seen.rows, features.photometric, features.white))


def _flags(settings: Mapping[str, Any]) -> list[str]:
    """As they would be typed."""
    words = []
    for name, value in settings.items():
        if isinstance(value, bool):
            words.append(flag(name if value else f"no_{name}"))
        else:
            words += [
                f"{flag(name)} {one}" for one in (value if isinstance(value, list) else [value])
            ]
    return words
