"""The report's sections on what was measured: scores, objects, and each run's shares and drift."""

from typing import Any

import numpy as np
import pandas as pd

from ebem_dist.analysis.evaluation import Evaluation
from ebem_dist.analysis.objects import size_histograms
from ebem_dist.display.text import percent
from ebem_dist.report import charts
from ebem_dist.result import Store

_MOST_ROWS, _MOST_COLUMNS, _MOST_RUNS = 100, 60, 365
_TITLES = {
    "accuracy": "Accuracy",
    "kappa": "Kappa",
    "mean_iou": "Mean IoU",
    "mean_dice": "Mean Dice",
    "f_measure": "F-measure",
    "ari": "ARI",
    "iou": "IoU",
    "dice": "Dice",
    "trained_on": "trained on",
}


def scores(found: Evaluation) -> dict[str, Any]:
    confusion = found.confusion.rename_axis("true class").reset_index()
    shares = found.confusion.div(found.confusion.sum(axis=1), axis=0).to_numpy()
    return {
        "notes": [*found.notes, *(f"{name}: {why}" for name, why in found.failures.items())][:20],
        "overall": {_TITLES[name]: _text(value) for name, value in found.overall._asdict().items()},
        "tables": {
            "By class": _table(found.classes),
            "True classes and labels": _table(confusion, np.c_[np.zeros(len(shares)), shares]),
            "By input, the worst first": _table(found.inputs.sort_values("accuracy")),
        },
    }


def objects(store: Store) -> dict[str, Any] | None:
    bins = size_histograms(store)
    if bins.empty:
        return None
    rows = []
    for (label, name, unit), own in bins.groupby(["label", "class", "unit"]):
        total = own["objects"].sum()
        middle = own[own["objects"].cumsum() >= total / 2].iloc[0]
        rows.append((label, name, total, f"{middle.low:.3g} to {middle.high:.3g} {unit}"))
    return {
        "figures": [charts.object_sizes(own, store.legend()) for _, own in bins.groupby("unit")],
        "table": _table(
            pd.DataFrame(rows, columns=["label", "name", "objects", "median diameter"])
        ),
    }


def runs(store: Store) -> dict[str, Any] | None:
    """Only where several runs labelled data with one shared model."""
    labels = sorted(store.legend(), key=lambda label: label.number)
    found: list[dict[str, Any]] = []
    for run in store.runs:
        if any(run.get("totals", [])[1:]):
            # Before a new fit or labelling, the numbers may have meant something else.
            found = (
                [run] if run["action"] in ("fit", "relabel") else [*found[1 - _MOST_RUNS :], run]
            )
    if len(found) < 2 or not labels:
        return None
    totals = pd.DataFrame([dict(enumerate(run["totals"])) for run in found]).fillna(0).iloc[:, 1:]
    totals = totals.rename(columns=store.joins).T.groupby(level=0).sum().T
    own = totals.reindex(columns=[label.number for label in labels], fill_value=0)
    shares = own.div(totals.sum(axis=1), axis=0).to_numpy()
    counts = pd.DataFrame([run["counts"] for run in found])[["done", "failed", "drift"]]
    times = [run["started"][:16].replace("T", " ") for run in found]
    names = [label.name for label in labels]
    parts = [
        pd.Series(times, name="started (UTC)"),
        counts,
        pd.DataFrame(shares, columns=names).map(percent),
    ]
    shading = np.c_[np.zeros((len(found), 4)), shares]
    dates = [time[:10] for time in times]
    return {
        "count": len(found),
        "shares": charts.shares_by_run(dates, shares[:, :_MOST_COLUMNS], labels[:_MOST_COLUMNS]),
        "drift": charts.drift_by_run(dates, list(counts["drift"] / counts["done"].clip(1))),
        "table": _table(pd.concat(parts, axis=1)[::-1], shading[::-1]),
    }


def _table(frame: pd.DataFrame, shading: Any = None) -> dict[str, Any]:
    """What the macro `frame` shows. `shading` is an array of the frame's shape, from 0 to 1."""
    shown = frame.iloc[:_MOST_ROWS, :_MOST_COLUMNS]
    shades = np.zeros(frame.shape) if shading is None else np.sqrt(shading).round(2)
    cells = zip(shown.itertuples(index=False), shades.tolist(), strict=False)
    return {
        "titles": [_TITLES.get(title, str(title)) for title in shown.columns],
        "rows": [list(zip(map(_text, row), own, strict=False)) for row, own in cells],
        "whole": None if shown.shape == frame.shape else frame.shape,
    }


def _text(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return "–" if np.isnan(value) else f"{value:.3f}"
    return f"{value:,}" if isinstance(value, int) else str(value)
