"""What the page's viewer draws, and the Bokeh figure that it draws on."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from ebem_dist.arrays import Window
from ebem_dist.display.embedding import deflated, picture_url
from ebem_dist.display.previews import PlaneView, Preview
from ebem_dist.display.text import printable
from ebem_dist.model.label import Label
from ebem_dist.report.inputs import fits_legend
from ebem_dist.result import Store
from ebem_dist.sources.images.header import size_text
from ebem_dist.store.records import Record

_MOST_LISTED = 64
"""Labels in the legend of one image. The viewer colours the others, but does not name them."""


def picture(
    store: Store, seen: Preview, views: Sequence[PlaneView], budget: float
) -> dict[str, Any]:
    """An image's facts, and its views as patches of no more than `budget` bytes together."""
    record, note = seen.record, seen.note
    if seen.original and any(view.values is None for view in views):
        note = "the original has no pyramid, so it shows only from close by"
    height, width = record.spacing[-2:] if record.spacing else (1, 1)
    return {
        "size": size_text(record.shape),
        "shape": record.shape[-2:],
        "aspect": height / width,
        "planes": math.prod(record.shape[:-2]),
        "note": note and printable(note),
        "legend": None if fits_legend(store)(record) else _legend(store, record),
        "patches": [_patch(seen, view, budget / len(views)) for view in views],
    }


def unreadable(note: str) -> dict[str, Any]:
    return {"note": printable(note), "patches": []}


def _legend(store: Store, record: Record) -> list[dict[str, Any]]:
    """The labels of an image that has a model of its own, or an earlier one; the largest first."""
    counts = dict(enumerate(record.counts))
    labels = sorted(store.legend(record.name), key=lambda label: -counts.get(label.number, 0))
    valid = max(sum(record.counts[1:]), 1)
    shares = [1e4 * counts.get(label.number, 0) / valid for label in labels[:_MOST_LISTED]]
    return [label_data(one) | {"share": share} for one, share in zip(labels, shares, strict=False)]


def label_data(label: Label) -> dict[str, Any]:
    colours = {"colour": label.colour, "mean": label.mean_colour}
    return {"number": label.number, "name": printable(label.name), **colours}


def _patch(seen: Preview, view: PlaneView, budget: float) -> dict[str, Any]:
    """Labels go as numbers, so that the page can join and outline them."""
    *plane, rows, columns = view.window
    index = [part.start for part in plane]
    rgb = seen.shading(view.values) if seen.shading and view.values is not None else None
    step = 1
    while True:
        labels = view.labels[::step, ::step]
        photo = None if rgb is None else Image.fromarray(rgb[::step, ::step])
        numbers, original = deflated(labels.astype("<u4").tobytes()), photo and picture_url(photo)
        excess = (len(numbers) + len(original or "")) / budget
        if excess <= 1 or labels.size == 1:
            break
        step = math.ceil(step * math.sqrt(excess))
    return {
        "plane": int(np.ravel_multi_index(index, seen.record.shape[:-2])) if index else 0,
        "where": ", ".join(f"{a} = {i}" for a, i in zip(seen.record.axes, index, strict=False)),
        "box": [rows.start, columns.start, rows.stop, columns.stop],
        "shape": labels.shape,
        "labels": numbers,
        "original": original,
    }


def window_of(record: Record, plane: int, box: Sequence[int] = ()) -> Window:
    """Planes are numbered through all the leading axes. `box` is top, left, bottom and right."""
    *leading, height, width = record.shape
    top, left, bottom, right = box or (0, 0, height, width)
    inside = 0 <= top < bottom <= height and 0 <= left < right <= width
    if not (inside and 0 <= plane < math.prod(leading)):
        raise ValueError("the window is not inside the image")
    index = map(int, np.unravel_index(plane, leading))
    return (*(slice(i, i + 1) for i in index), slice(top, bottom), slice(left, right))


def canvas() -> tuple[str, Any]:
    """BokehJS from the installed package, and a bare figure that pans and zooms."""
    from bokeh.embed import json_item
    from bokeh.models import ColumnDataSource, Range1d, WheelZoomTool
    from bokeh.plotting import figure
    from bokeh.resources import Resources

    zoom = WheelZoomTool()
    source = ColumnDataSource({key: [] for key in ("image", "x", "y", "dw", "dh")}, name="patches")
    plot: Any = figure(
        name="plot",
        x_range=Range1d(start=0, end=1),
        y_range=Range1d(start=1, end=0),
        tools=["pan", zoom],
    )
    plot.update(sizing_mode="stretch_both", min_border=0, toolbar_location=None)
    plot.update(background_fill_color=None, border_fill_color=None, outline_line_color=None)
    plot.axis.visible = plot.grid.visible = False
    plot.toolbar.active_scroll = zoom
    plot.image_rgba(source=source)
    return Resources("inline", components=["bokeh"]).js_raw[0], json_item(plot)
