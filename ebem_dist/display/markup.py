"""HTML from templates, in which every value is escaped."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from ebem_dist.display.embedding import figure_url
from ebem_dist.display.plots import feature_names, plot_history, plot_model
from ebem_dist.display.text import brief, counted, encodable, percent
from ebem_dist.mixture.gaussians import Mixture
from ebem_dist.model.label import Label, distinct_colour
from ebem_dist.model.legend import legend_of
from ebem_dist.model.record import FittedModel

_MOST_FEATURES = 7
_TEMPLATES = Environment(
    loader=PackageLoader("ebem_dist", ""),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {"brief": brief, "counted": counted, "percent": percent}


def render(template: str, **values: Any) -> str:
    """Fill a template, given by its path in the package."""
    return encodable(_TEMPLATES.get_template(template).render(values))


def legend_table(
    labels: Sequence[Label],
    shares: Mapping[int, float],
    fitted: FittedModel | None,
    groups: Sequence[str] = (),
) -> dict[str, Any]:
    """What the macro `legend` shows: each label with its share, and its features' mean and σ."""
    names = feature_names(fitted) if fitted else []
    pooled = legend_of(fitted, groups).pooled if fitted else []
    cells = {label.number: _moments(one) for label, one in zip(labels, pooled, strict=False)}
    rows = [
        {"label": one, "share": shares.get(one.number, 0.0), "cells": cells.get(one.number, [])}
        for one in sorted(labels, key=lambda label: label.number)
    ]
    return {"rows": rows, "features": names[:_MOST_FEATURES], "more": len(names) > _MOST_FEATURES}


def _moments(pooled: Mixture) -> list[tuple[str, str]]:
    pairs = zip(pooled.means[0], np.sqrt(pooled.covariances[0].diagonal()), strict=True)
    return [(_rounded(mean, σ), _rounded(σ, σ)) for mean, σ in list(pairs)[:_MOST_FEATURES]]


def _rounded(value: float, σ: float) -> str:
    """To the second digit of σ."""
    if not 1e-4 < σ < 1e9:
        return f"{value:.4g}"
    return f"{value:z,.{max(0, 1 - int(np.floor(np.log10(σ))))}f}"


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
    table = legend_table(labels, shares, replace(fitted, classes=None))
    return notebook_html("EBEM", facts, table, model_figures(fitted))


def notebook_html(
    title: str, facts: Sequence[str], table: dict[str, Any], figures: dict[str, Any] | None = None
) -> str:
    values = {"title": title, "facts": facts, "table": table, "figures": figures}
    return render("display/templates/notebook.html", **values)
