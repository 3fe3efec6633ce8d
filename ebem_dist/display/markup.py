"""HTML from templates, in which every value is escaped."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from ebem_dist.display.embedding import figure_url
from ebem_dist.display.plots import plot_history, plot_model
from ebem_dist.display.profiles import Profiles
from ebem_dist.display.text import brief, counted, encodable, percent, printable
from ebem_dist.model.label import Label, distinct_colour
from ebem_dist.model.record import FittedModel

_MOST_CELLS, _MOST_FEATURES = 6000, 200
_TEMPLATES = Environment(
    loader=PackageLoader("ebem_dist", ""),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {"brief": brief, "counted": counted, "percent": percent}
_TEMPLATES.filters |= {"printable": printable}
_TEMPLATES.policies["json.dumps_kwargs"] = {}  # Unsorted: Bokeh defines a model before its uses.


def render(template: str, **values: Any) -> str:
    """Fill a template, given by its path in the package."""
    return encodable(_TEMPLATES.get_template(template).render(values))


def legend_table(
    labels: Sequence[Label], shares: Mapping[int, float], profiles: Profiles | None
) -> dict[str, Any]:
    """What the macro `legend` shows: each label with its share, and its features' mean and σ."""
    names, cells = profiles.names if profiles else [], {}
    count = min(_MOST_FEATURES, _MOST_CELLS // max(len(labels), 1))
    shown = sorted(np.argsort(-profiles.separations())[:count]) if profiles else []
    if profiles:
        parts = np.broadcast_arrays(
            profiles.means, profiles.deviations, profiles.standardised(), profiles.scales
        )
        for number, row in zip(profiles.numbers, np.stack(parts, axis=2), strict=True):
            cells[number] = [_cell(*row[i]) for i in shown]
    rows = [
        {"label": one, "share": shares.get(one.number, 0.0), "cells": cells.get(one.number, [])}
        for one in sorted(labels, key=lambda label: label.number)
    ]
    return {
        "rows": rows,
        "features": [names[i] for i in shown],
        "left_out": len(names) - len(shown),
    }


def _cell(mean: float, σ: float, standardised: float, scale: float) -> dict[str, str]:
    """To the second digit of σ, but no finer than the feature's scale makes sense of."""
    if not np.isfinite(mean + σ):
        return {"mean": "–", "spread": "", "shade": "none"}
    digits = 1 - int(np.floor(np.log10(max(σ, scale / 100) or abs(mean) / 100 or 1)))
    form = f"z,.{max(0, digits)}f" if -9 < digits < 7 else "z.4g"
    texts = [format(round(float(value), digits), form) for value in (mean, σ)]
    colour = "#e8590c" if standardised > 0 else "#1c7ed6"
    opacity = round(150 * min(abs(standardised) / 2, 1))
    return {"mean": texts[0], "spread": texts[1], "shade": f"{colour}{opacity:02x}"}


def model_figures(
    fitted: FittedModel, rows: Any = None, labels: Sequence[Label] = ()
) -> dict[str, Any]:
    """The two figures of a model, and what their captions need to know."""
    return {
        "dimension": len(fitted.names),
        "cloud": figure_url(lambda ax: plot_model(fitted, rows, ax, labels)),
        "history": figure_url(lambda ax: plot_history(fitted, ax)),
    }


def model_html(fitted: FittedModel) -> str:
    """A model for a notebook: its components, its cloud and its growth."""
    mixture, numbers = fitted.mixture, fitted.numbers.tolist()
    labels = [Label(n, f"component {n}", distinct_colour(n), None, [n]) for n in numbers]
    facts = [f"K = {len(numbers)}: {fitted.fit.reason}"]
    if mixture.noise:
        facts.append(f"Noise: {percent(mixture.noise)}")
    shares = dict(zip(numbers, mixture.weights.tolist(), strict=True))
    table = legend_table(labels, shares, Profiles.of_components(fitted))
    return notebook_html("EBEM", facts, table, model_figures(fitted))


def store_html(store: Any) -> str:
    """A `Store` for a notebook: its state and its labels."""
    facts = [f"{store.kind.title()}: {len(store.names):,} done, {len(store.failures):,} failed"]
    facts += filter(None, [store.unfinished])
    if not store.legend():
        return notebook_html(store.url, [*facts, "Each image has a model of its own."], None)
    fitted = store.fitted()
    if not store.names:
        return model_html(fitted)
    valid = max(sum(store.totals[1:]), 1)
    shares = {number: count / valid for number, count in enumerate(store.totals)}
    table = legend_table(store.legend(), shares, Profiles.of_classes(fitted, store.joins))
    return notebook_html(
        store.url, [*facts, f"K = {len(fitted.numbers)}: {fitted.fit.reason}"], table
    )


def notebook_html(
    title: str, facts: Sequence[str], table: Any, figures: dict[str, Any] | None = None
) -> str:
    values = {"title": title, "facts": facts, "table": table, "figures": figures}
    return render("display/templates/notebook.html", **values)
