"""What one pass learns about raw rows: their number, their extremes and a bounded sample."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ebem_dist.accelerate import kernel
from ebem_dist.arrays import Array
from ebem_dist.mixture.block import readable
from ebem_dist.mixture.preparation import Preparation


class Summary(NamedTuple):
    size: int
    """Rows that have a value and a weight."""
    total: float
    extremes: Array
    """Rows that hold each column's least and greatest value."""
    rows: Array
    weights: Array
    """The weight for which each sampled row stands."""

    @property
    def low(self) -> Array:
        """Each column's least value; 0 for a column that has none."""
        return np.asarray(np.nan_to_num(np.fmin.reduce(self.extremes)), np.float64)

    @property
    def high(self) -> Array:
        return np.asarray(np.nan_to_num(np.fmax.reduce(self.extremes)), np.float64)

    def prepared(self, preparation: Preparation) -> "Summary":
        """The summary of the prepared rows. The sample says how many are fill values alone."""
        if not preparation.changes_values:
            return self
        rows = preparation.apply(self.rows)
        kept = ~np.isnan(rows).all(axis=1)
        # A fill value hides the true extreme, for which the sample's then stands.
        extremes = _extremes(np.concatenate([preparation.apply(self.extremes), rows]))
        size = round(self.size * kept.mean())
        total = self.total - float(self.weights[~kept].sum())
        return Summary(size, total, extremes, rows[kept], self.weights[kept])


def sample_size(d: int) -> int:
    """Rows in the sample that stands for data with d columns."""
    return max(1 << 15, min(1 << 19, (1 << 23) // d))


def usable_weights(rows: Array, weights: Array | None) -> Array | None:
    """The weights, with zero for each row that has no value at all."""
    if weights is not None and not np.isfinite(weights).all():
        weights = np.where(np.isfinite(weights), weights, 0.0)
    if rows.dtype.kind != "f" or np.isfinite(rows).all():
        return weights
    return np.where(np.isfinite(rows).any(axis=1), 1.0 if weights is None else weights, 0.0)


def summarise(rows: Array, weights: Array | None, rate: float, seed: Sequence[int]) -> Summary:
    """Summarise one shard, sampling the share `rate` of its rows."""
    weights = usable_weights(rows, weights)
    if weights is not None and not weights.all():
        rows, weights = rows[weights > 0], weights[weights > 0]
    if rows.dtype.kind == "f" and np.isinf(rows).any():
        rows = np.where(np.isinf(rows), np.nan, rows)
    total = len(rows) if weights is None else float(weights.sum())
    kept, masses = thin(rows, weights, int(np.ceil(rate * len(rows))), np.random.default_rng(seed))
    return Summary(len(rows), total, _extremes(rows), kept, masses)


def thin(
    rows: Array, weights: Array | None, size: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """At most `size` rows, drawn by weight, and the weight for which each then stands."""
    if size >= len(rows):
        return rows, np.ones(len(rows)) if weights is None else weights
    # One draw from each of `size` equal strata, so that sorted data are covered evenly.
    if weights is None or weights.min() == weights.max():
        edges = np.arange(size + 1) * len(rows) // size
        chosen = edges[:-1] + (rng.random(size) * np.diff(edges)).astype(np.intp)
        mass = len(rows) / size * (1 if weights is None else weights[0])
        return rows.take(chosen, axis=0), np.full(size, mass)
    running = np.cumsum(weights)
    mass = running[-1] / size
    drawn = np.searchsorted(running, (np.arange(size) + rng.random(size)) * mass)
    chosen, counts = np.unique(np.minimum(drawn, len(rows) - 1), return_counts=True)
    return rows.take(chosen, axis=0), counts * mass


def merge_summaries(parts: Sequence[Summary]) -> Summary:
    return Summary(
        sum(part.size for part in parts),
        sum(part.total for part in parts),
        _extremes(np.concatenate([part.extremes for part in parts])),
        np.concatenate([part.rows for part in parts]),
        np.concatenate([part.weights for part in parts]),
    )


def _extremes(rows: Array) -> Array:
    if not len(rows):
        return rows
    found = np.zeros((2, rows.shape[1]), np.intp)
    _find_extremes(readable(rows), found)
    return rows[found.ravel()]


@kernel
def _find_extremes(rows: Array, found: Array) -> None:
    for start in range(0, len(rows), 512):
        for j in range(rows.shape[1]):
            low, high = rows[found[0, j], j], rows[found[1, j], j]
            for i in range(start, min(start + 512, len(rows))):
                value = rows[np.uint64(i), j]
                if value < low or low != low:  # Anything takes the place of NaN.
                    low, found[0, j] = value, i
                if value > high or high != high:
                    high, found[1, j] = value, i


def collapse(rows: Array, weights: Array) -> tuple[Array, Array]:
    """Distinct rows with their summed weights, in an order that the input's does not affect.

    The order is a shuffle of the sorted rows, so no change of units affects it either.
    """
    order = np.argsort(rows[:, 0])
    first = rows[order, 0]
    rises = np.r_[True, first[1:] > first[:-1], True]
    tied = np.flatnonzero(~(rises[1:] & rises[:-1])[: len(rows)])
    order[tied] = order[tied][np.lexsort(rows[order[tied]].T[::-1])]  # Only ties need all columns.
    rows = rows[order]
    starts = np.flatnonzero(np.r_[True, (rows[1:] != rows[:-1]).any(axis=1)])
    shuffle = np.random.default_rng(0).permutation(len(starts))
    return rows[starts[shuffle]], np.add.reduceat(weights[order], starts)[shuffle]
