"""The report's table of inputs, with those that stand out first."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from jinja2.utils import htmlsafe_json_dumps

from ebem_dist.arrays import Array
from ebem_dist.display.embedding import deflated
from ebem_dist.display.text import printable
from ebem_dist.report.summary import is_regions, regions_in
from ebem_dist.result import Store
from ebem_dist.store.records import Record

_WHOLE = 10_000
"""The page gets shares as whole numbers of hundredths of a per cent."""
_MOST_TEXT = 300


@dataclass(frozen=True)
class InputTable:
    """Each list and array has an item for each input, in the order in which they are shown."""

    records: list[Record]
    flags: list[str]
    """What sets an input apart, or ""."""
    columns: dict[str, Array]
    """Counts as integers; shares as floats, which are NaN where they do not apply."""
    shares: Array
    """(inputs, labels), for the labels of `store.legend()` by number."""
    standing_out: int

    @classmethod
    def of(cls, store: Store) -> "InputTable":
        records = [
            record
            for record in store.records.values()
            if record.location or record.status != "removed"
        ]
        done = np.array([bool(record.location) for record in records], bool)
        sizes = np.array([sum(record.counts) for record in records], np.int64)
        columns = {"Pixels" if store.kind == "images" else "Rows": sizes}
        shares = _shares(store, records)
        unusual = np.zeros(len(records), bool)
        if store.legend():
            unexplained = np.where(done, [record.unexplained_share for record in records], np.nan)
            unlike, unusual = unlike_the_rest(shares)
            columns["Unexplained"] = unexplained
            if np.isfinite(unlike).any():
                columns["Unlike the rest"] = unlike
            rank = np.fmax(unexplained, unlike)
        elif is_regions(store):
            rank = columns["Regions"] = np.array(list(map(regions_in, records)), np.int64)
        else:
            rank = columns["K"] = np.array([one.components or 0 for one in records], np.int64)
        apart = unusual | np.array([record.drifts for record in records], bool)
        earlier = done & np.isnan(shares).any(axis=1)
        order = np.lexsort((-rank, ~apart, ~done))
        return cls(
            [records[i] for i in order],
            [_flag(records[i], unusual[i], earlier[i]) for i in order],
            {title: values[order] for title, values in columns.items()},
            shares[order],
            int(apart.sum()),
        )

    def packed(self, budget: float) -> tuple[dict[str, Any], int]:
        """As many of the first rows as fit in `budget` bytes, for the page's script; and their size.

        Names stay plain text, so that a search of the file finds them.
        """
        # The first guess also keeps what the browser unpacks in proportion.
        count = int(min(len(self.records), budget / (16 + self.shares.shape[1])))
        while True:
            names = [printable(record.name) for record in self.records[:count]]
            data = {"names": names, "rest": deflated(json.dumps(self._data(count)).encode())}
            if (size := len(htmlsafe_json_dumps(data))) <= budget or not count:
                return data, size
            count = int(0.95 * count * budget / size)

    def _data(self, count: int) -> dict[str, Any]:
        columns = [
            {"title": title, "share": values.dtype.kind == "f", "values": _numbers(values[:count])}
            for title, values in self.columns.items()
        ]
        return {
            "flags": self.flags[:count],
            "done": sum(bool(record.location) for record in self.records[:count]),
            "columns": columns,
            "shares": [_numbers(column) for column in self.shares[:count].T],
        }


def unlike_the_rest(shares: Array) -> tuple[Array, Array]:
    """How unlike the mean of the others each input's shares are, and whether that is unusual.

    A foreign input can be well explained, since a fit gives it components of its own; but then no
    other input has its labels. The distance is the total variation: the share of its pixels that
    would have to change label. Unusual is over a half, and over 3.5 robust standard deviations
    above the median (Iglewicz and Hoaglin's rule).
    """
    known, distances = ~np.isnan(shares).any(axis=1), np.full(len(shares), np.nan)
    if known.sum() < 3:
        return distances, np.zeros(len(shares), bool)
    own = shares[known]
    distances[known] = abs(own - (own.sum(axis=0) - own) / (len(own) - 1)).sum(axis=1) / 2
    median = np.nanmedian(distances)
    deviation = 1.4826 * np.nanmedian(abs(distances - median))
    return distances, distances > max(0.5, median + 3.5 * deviation)


def _shares(store: Store, records: list[Record]) -> Array:
    """NaN for an input that the current legend does not describe."""
    numbers = sorted(label.number for label in store.legend())
    counts, fits = np.full((len(records), len(numbers)), np.nan), fits_legend(store)
    for row, record in zip(counts, records, strict=True):
        if fits(record):
            row[:] = [record.counts[n] if n < len(record.counts) else 0 for n in numbers]
    shares: Array = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    return shares


def fits_legend(store: Store) -> Callable[[Record], bool]:
    """The test of whether the store's legend describes an input's result.

    An archived result may be from a model with other numbers, or have labels since retired.
    """
    known = {0, *(label.number for label in store.legend())}
    current: dict[str, bool] = {}

    def fits(record: Record) -> bool:
        if not record.location or record.components is not None:
            return False
        if record.generation not in current:
            current[record.generation] = store.is_current(record.name)
        present = (number for number, count in enumerate(record.counts) if count)
        return current[record.generation] and known.issuperset(present)

    return fits


def _flag(record: Record, unusual: bool, earlier: bool) -> str:
    flags = {
        "unusual": unusual,
        f"drift: {record.drift}": record.drifts,
        "archived": record.status == "removed",
        f"{record.status}: {record.cause}": record.status not in ("done", "removed"),
        "labelled by an earlier model": earlier,
    }
    return printable("; ".join(text for text, applies in flags.items() if applies)[:_MOST_TEXT])


def _numbers(values: Array) -> list[int]:
    """Shares are rounded down but never to 0, and are -1 where they do not apply."""
    if values.dtype.kind == "f":
        values = np.nan_to_num(np.maximum(np.floor(values * _WHOLE + 1e-6), values > 0), nan=-1)
    numbers: list[int] = values.astype(np.int64).tolist()
    return numbers
