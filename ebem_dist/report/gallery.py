"""The one pass that the report makes over the inputs: pictures, and a sample of labelled data."""

import json
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, TypeVar

import numpy as np

from ebem_dist.analysis.originals import labelled_rows
from ebem_dist.arrays import Array
from ebem_dist.display import pictures
from ebem_dist.display.previews import SIDE, PlaneView, Preview
from ebem_dist.errors import InputError
from ebem_dist.imaging.features import Features
from ebem_dist.report import viewer
from ebem_dist.report.inputs import fits_legend
from ebem_dist.result import Store, damaged
from ebem_dist.store.records import Record

Item = TypeVar("Item")
_FEWEST_PICTURES, _MOST_PICTURES, _MOST_PIXELS = 24, 200, 400e6
_FEW = 4
"""This many of the first images get details, or more planes."""
_DETAILS, _PLANES = 3, 9
_MOST_FILES, _MOST_ROWS_OPENED, _BLOCKS = 25, 20e6, 8
_SAMPLED_VALUES, _SAMPLED_ROWS = 1 << 22, 1 << 17
_RARE = 50
"""An input gives at least this many rows of each label that has them."""


@dataclass
class Sample:
    """Parts of the data that were labelled, which may differ from those that were fitted."""

    rows: list[Array] = field(default_factory=list)
    """Each (n, features) of points, or (n, chosen channels) of pixels."""
    labels: list[Array] = field(default_factory=list)
    rgb: list[Array] = field(default_factory=list)
    """(n, 3): how pixels look."""

    def add(self, rows: Array, labels: Array, inputs: int, rgb: Array | None = None) -> None:
        """Take one of so many `inputs`' parts at random, but keep enough of its rare labels."""
        wanted = min(_SAMPLED_ROWS, _SAMPLED_VALUES / rows.shape[1]) / inputs
        counts = np.maximum(np.bincount(labels, minlength=1), 1)
        chances = np.maximum(wanted / counts.sum(), min(_RARE, wanted / len(counts)) / counts)
        draws = np.random.default_rng(0).random(len(labels))
        if (kept := (draws < chances[labels]) & (labels > 0)).any():
            self.rows.append(rows[kept])
            self.labels.append(labels[kept])
            if rgb is not None:
                self.rgb.append(rgb[kept])

    def mean_colours(self) -> dict[int, str]:
        if not self.rgb:
            return {}
        rgb, labels = np.concatenate(self.rgb), np.concatenate(self.labels)
        colours = pictures.averages(pictures.label_sums(rgb, labels, int(labels.max()) + 1))
        return {int(n): f"#{colours[n].tobytes().hex()}" for n in np.unique(labels)}


def spaced(items: Sequence[Item], count: int) -> list[Item]:
    """Up to `count` items at even steps, the first and the last among them."""
    return [items[i] for i in np.linspace(0, len(items) - 1, min(count, len(items)), dtype=int)]


def sample_points(store: Store, records: Sequence[Record]) -> Sample:
    """From the first blocks of files at even steps: the report must not read all of a large set."""
    sample = Sample()
    rows = sum(sum(record.counts) for record in records) / max(len(records), 1)
    count = int(np.clip(_MOST_ROWS_OPENED / max(rows, 1), 1, _MOST_FILES))
    chosen = spaced(list(filter(fits_legend(store), records)), count)
    blocks = max(1, _BLOCKS // max(len(chosen), 1))
    for record in chosen:
        with suppress(InputError):
            parts = list(islice(labelled_rows(store, record.name), blocks))
            for values, labels in parts:
                sample.add(values, labels, len(chosen) * len(parts))
    return sample


def survey_images(
    store: Store, records: Sequence[Record], features: Features | None, budget: float
) -> tuple[dict[int, Any], Sample]:
    """Pictures by their place in `records`, in `budget` bytes; and a sample, given `features`."""
    pixels = np.mean([min(math.prod(record.shape), 1 << 24) for record in records])
    count = int(np.clip(_MOST_PIXELS / pixels, _FEWEST_PICTURES, _MOST_PICTURES))
    # The first rows stand out, so they are shown; but only even steps make a fair sample.
    first = range(min(count // 2, len(records)))
    fair = set(spaced(range(len(records)), count if len(records) <= count else count - len(first)))
    chosen, found, sample = sorted({*first, *fair} if budget else fair), {}, Sample()
    side = 2 * SIDE if len(chosen) <= _FEWEST_PICTURES // 2 else SIDE
    for index, row in enumerate(chosen):
        record = records[row]
        try:
            seen = Preview(store, record.name, side)
            if budget > 0:
                views = [seen.overview, *(_further_views(seen) if row < _FEW else [])]
                share = budget * len(views) / (len(views) + len(chosen) - index - 1)
                found[row] = viewer.picture(store, seen, views, share)
                budget -= len(json.dumps(found[row]))
        except Exception as error:  # A damaged chunk raises whatever its codec does.
            found[row] = viewer.unreadable(damaged(store, error))
            continue
        if features and row in fair and fits_legend(store)(record):
            _add_pixels(sample, seen, features, len(fair))
    return found, sample


def _further_views(seen: Preview) -> list[PlaneView]:
    """More planes of a volume or series, or details of a large picture."""
    record = seen.record
    if (planes := math.prod(record.shape[:-2])) > 1:
        windows = [viewer.window_of(record, plane) for plane in spaced(range(planes), _PLANES)]
        return [seen.view(one, SIDE) for one in windows if one != seen.overview.window]
    return seen.details(_DETAILS) if max(record.shape) > 2 * SIDE else []


def _add_pixels(sample: Sample, seen: Preview, features: Features, inputs: int) -> None:
    view, chosen = seen.sample, seen.channels(features)
    if view and view.values is not None and chosen is not None and seen.shading:
        rgb = seen.shading(view.values).reshape(-1, 3)
        sample.add(chosen.reshape(len(rgb), -1), view.labels.ravel(), inputs, rgb)
