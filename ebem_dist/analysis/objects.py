"""Counts and sizes of objects, without holding a slide's whole table."""

from collections import Counter

import numpy as np
import pandas as pd

from ebem_dist.analysis.scores import count_pairs
from ebem_dist.analysis.statistics import STATISTICS, statistics
from ebem_dist.arrays import Array
from ebem_dist.jobs.objects import ImageObjects
from ebem_dist.result import Store

_SIZES = ("area", "equivalent_diameter_area")
_BINS_PER_DOUBLING = 4


def object_counts(objects: ImageObjects) -> pd.DataFrame:
    """A row for each class, and in a time series for each time: its objects' count and sizes."""
    record, table = objects.image.record, objects.table
    numbers = np.array(objects.labels, np.int64)
    times = record.shape[0] if "t" in record.axes else 1
    counts = np.zeros((2, times * len(numbers)), np.int64)

    def read(part: int) -> tuple[Array, Array]:
        own = table.part(part)
        rows = own.get("time", 0) * len(numbers) + numbers.searchsorted(own["label"])
        return np.column_stack([own[name] for name in (*_SIZES, "touches_border")]), rows

    for values, rows in map(read, objects.parts):
        counts += [
            np.bincount(own, minlength=counts.shape[1]) for own in (rows, rows[values[:, -1] > 0])
        ]
    found = statistics(lambda: map(read, objects.parts), counts.shape[1], table.count)
    labels = np.tile(numbers, times)
    columns = {"name": pd.Series([record.name] * len(labels), dtype=object)}
    if "t" in record.axes:
        columns["time"] = np.arange(times).repeat(len(numbers))
    columns |= {"label": labels, "class": list(map(objects.class_name, labels.tolist()))}
    columns |= {"objects": counts[0], "touching_border": counts[1], "unit": record.unit or "pixel"}
    for size, own in zip(_SIZES, found.transpose(1, 2, 0), strict=False):
        columns |= {f"{size}_{name}": values for name, values in zip(STATISTICS, own, strict=True)}
    return pd.DataFrame(columns)


def size_histograms(store: Store) -> pd.DataFrame:
    """How many objects of each class have an equivalent diameter from `low` to `high`.

    It is empty unless the job had --objects.
    """
    counts: Counter[tuple[int, str, str, int]] = Counter()
    for name in store.names if store.settings.objects.objects else ():
        objects, unit = store.objects_of(name), store.record(name).unit or "pixel"
        for own in map(objects.table.part, objects.parts):
            bins = np.floor(np.log2(own["equivalent_diameter_area"]) * _BINS_PER_DOUBLING)
            for (step, label), count in count_pairs(bins, own["label"]).items():
                counts[label, objects.class_name(label), unit, step] += count
    rows = [
        (*key[:3], *np.exp2(np.array([key[3], key[3] + 1]) / _BINS_PER_DOUBLING), count)
        for key, count in sorted(counts.items())
    ]
    return pd.DataFrame(rows, columns=["label", "class", "unit", "low", "high", "objects"])
