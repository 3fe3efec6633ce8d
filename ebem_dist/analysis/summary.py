"""Each class's size and the spread of its values, for each input and over all of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ebem_dist.analysis.originals import element, labelled, windows_of
from ebem_dist.analysis.statistics import STATISTICS, statistics
from ebem_dist.arrays import Array, Window
from ebem_dist.errors import InputError
from ebem_dist.jobs.objects import pixel_areas
from ebem_dist.result import Store
from ebem_dist.store.records import Record

_FIELD_UNITS = {
    "meter^2": ("ha", 1e-4),
    "kilometer^2": ("ha", 100.0),
    "foot^2": ("ha", 0.3048**2 * 1e-4),
    "millimeter^3": ("ml", 1e-3),
    "centimeter^3": ("ml", 1.0),
}
_SHORT = {
    "nanometer": "nm",
    "micrometer": "um",
    "millimeter": "mm",
    "centimeter": "cm",
    "meter": "m",
}


def _size_column(record: Record) -> tuple[str, float]:
    """The title of an area or volume in its field's unit, and the factor from `area_unit`."""
    power = record.area_unit[-1]
    plain = f"{_SHORT.get(str(record.unit), record.unit)}{power}", 1.0
    unit, factor = _FIELD_UNITS.get(record.area_unit, plain)
    return f"{'area' if power == '2' else 'volume'}_{unit}", factor


@dataclass(frozen=True, eq=False)
class InputSummary:
    name: str
    sizes: pd.DataFrame
    """A row for each class, or for each time and class."""
    spreads: pd.DataFrame | None = None
    """Further columns for those rows, if the original could be read."""
    features: tuple[str, ...] = ()
    dtype: np.dtype[Any] | None = None
    problem: str | None = None
    """Why it could not."""

    @classmethod
    def of(cls, store: Store, name: str) -> "InputSummary":
        record, sizes = store.record(name), _sizes(store, name)
        numbers = sizes["label"].unique()
        try:
            with labelled(store, name) as source:

                def read() -> Iterator[tuple[Array, Array]]:
                    for window, values, labels in source.blocks():
                        yield values, _rows(record, numbers, window, labels)

                found = statistics(read, len(sizes), sum(record.counts))
        except InputError as error:
            return cls(name, sizes, problem=str(error))
        return cls(name, sizes, _spreads(source.features, found), source.features, source.dtype)


def _places(numbers: Array, labels: Array) -> Array:
    """Each label's index in `numbers`, or -1."""
    lookup = np.full(max(numbers.max(initial=0), labels.max(initial=0)) + 1, -1, np.int32)
    lookup[numbers] = np.arange(len(numbers))
    return lookup.take(labels)


def _rows(record: Record, numbers: Array, window: Window, labels: Array) -> Array:
    """Each pixel's row of the input's summary, or -1."""
    rows = _places(numbers, labels)
    if "t" in record.axes:
        for frame, time in zip(rows, range(window[0].start, window[0].stop), strict=True):
            frame[frame >= 0] += time * len(numbers)
    return rows.ravel()


def _count_by_time(store: Store, name: str, numbers: Array) -> tuple[Array, Array]:
    """The pixels, and their size, for each row of a time series' summary."""
    record, labels, notes = store.record(name), store.labels(name), store.notes(name)
    counts, sizes = np.zeros((2, record.shape[0] * len(numbers) + 1))
    for window in windows_of(labels):
        rows = _rows(record, numbers, window, np.asarray(labels[window])) + 1
        own = np.bincount(rows, minlength=len(counts))
        counts += own
        if (areas := pixel_areas(record, notes, window)) is None:
            sizes += own * record.pixel_size
        else:
            sizes += np.bincount(rows, areas.ravel(), len(sizes))
    return counts[1:].astype(np.int64), sizes[1:]


def _sizes(store: Store, name: str) -> pd.DataFrame:
    record, classes = store.record(name), {one.number: one.name for one in store.legend(name)}
    numbers = np.array(sorted({*classes, *np.flatnonzero(record.counts).tolist()} - {0}))
    if "t" in record.axes:
        counts, sizes = _count_by_time(store, name, numbers)
    else:
        counts = np.pad(record.counts, (0, numbers.max()))[numbers]
        sizes = counts * record.pixel_size
        if record.areas:  # The pixels of a wide map differ in area.
            sizes = np.pad(record.areas, (0, numbers.max()))[numbers]
    by_time = counts.reshape(-1, len(numbers))
    columns: dict[str, Any] = {"name": pd.Series([name] * len(counts), dtype=object)}
    if "t" in record.axes:
        columns["time"] = np.arange(len(by_time)).repeat(len(numbers))
    columns["label"] = np.tile(numbers, len(by_time))
    columns["class"] = [classes.get(number, str(number)) for number in columns["label"]]
    columns[f"{element(store, name)}s"] = counts
    columns["fraction"] = (by_time / by_time.sum(axis=1, keepdims=True).clip(1)).ravel()
    if record.unit and record.spacing:
        title, factor = _size_column(record)
        columns[title] = sizes * factor
    return pd.DataFrame(columns)


def _spreads(features: Sequence[str], found: Array) -> pd.DataFrame:
    distinct = len(set(features)) == len(features)
    names = features if distinct else [f"{own} ({at})" for at, own in enumerate(features, 1)]
    columns = [f"{name}_{statistic}" for name in names for statistic in STATISTICS]
    return pd.DataFrame(found.reshape(len(found), -1), columns=columns)


def by_input(summaries: Sequence[InputSummary]) -> pd.DataFrame:
    sizes = pd.concat([one.sizes for one in summaries], ignore_index=True)
    spreads = (one.sizes[[]] if one.spreads is None else one.spreads for one in summaries)
    return sizes.join(pd.concat(spreads, ignore_index=True))


def by_class(store: Store, summaries: Sequence[InputSummary]) -> pd.DataFrame:
    """Over all inputs and times. Spreads are left out unless all the inputs' values are alike."""
    # After a refit, an archived input's numbers may mean other classes.
    summaries = [one for one in summaries if store.is_current(one.name)] or summaries
    every = pd.concat([one.sizes for one in summaries], ignore_index=True)
    counts = every.filter(["pixels", "voxels", "rows"]).groupby(every["label"]).sum().astype(int)
    fraction = (counts.sum(axis=1) / (total := int(counts.sum().sum()))).rename("fraction")
    # A size that some inputs lack has no total.
    extents = every.filter(regex="^(area|volume)_").dropna(axis=1).groupby(every["label"]).sum()
    names = every.groupby("label")["class"].last()
    sizes = pd.concat([names, counts, fraction, extents], axis=1).reset_index()
    first, numbers = summaries[0], sizes["label"].to_numpy()
    dtypes = {one.dtype for one in summaries}
    # 8-bit and 16-bit pictures have different scales, whereas a table's type says nothing of that.
    same_scale = len(dtypes) == 1 or store.kind == "points"
    if not same_scale or any(one.problem or one.features != first.features for one in summaries):
        return sizes
    if len(summaries) == 1 and "time" not in every:
        return sizes.join(first.spreads)
    dtype = np.result_type(*dtypes)

    def read() -> Iterator[tuple[Array, Array]]:
        for one in summaries:
            with labelled(store, one.name) as source:
                for _, values, labels in source.blocks():
                    yield values.astype(dtype, copy=False), _places(numbers, labels).ravel()

    found = statistics(read, len(numbers), total)
    return sizes.join(_spreads(first.features, found))


def summarise(store: Store, names: Sequence[str] | None = None) -> pd.DataFrame:
    """A row for each input and class, and in a time series for each time.

    It has the class's count, share and physical size, and the median, quartiles, mean and
    standard deviation of each channel or column. Those are blank where the original is gone.
    """
    return by_input([InputSummary.of(store, name) for name in names or store.names])


def summarise_classes(store: Store, names: Sequence[str] | None = None) -> pd.DataFrame:
    """The same with a row for each class, over all these inputs."""
    return by_class(store, [InputSummary.of(store, name) for name in names or store.names])
