"""A block of points in the kernels' layout, and what one pass over it yields."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ebem_dist.accelerate import kernel
from ebem_dist.arrays import Array
from ebem_dist.mixture import kernels
from ebem_dist.mixture.family import Family, Statistics
from ebem_dist.mixture.gaussians import Mixture
from ebem_dist.mixture.kernels import FARTHEST
from ebem_dist.mixture.missing import PartialRows, draw_missing, marginals
from ebem_dist.mixture.preparation import Preparation
from ebem_dist.mixture.projection import Projection
from ebem_dist.simd import LANES

WORST = 1024
"""How many of the worst-explained points a pass keeps."""
_FLOAT32 = np.dtype(np.float32)


@dataclass(frozen=True, eq=False)
class Frame:
    """From rows to standard coordinates, in which values are near 1.

    The steps are the preparation, the choice of columns, any projection, and `(x - centre) / scale`.
    """

    columns: Array
    centre: Array
    scale: Array
    projection: Projection | None = None
    preparation: Preparation = field(default_factory=Preparation)

    @classmethod
    def identity(cls, d: int) -> "Frame":
        return cls(np.arange(d), np.zeros(d), np.ones(d))

    def unscaled(self, rows: Array) -> tuple[Array, Array]:
        """An array, and the columns of it that are to be centred and scaled."""
        rows = self.preparation.apply(rows)
        if self.projection is None:
            return rows, self.columns
        return self.projection.apply(rows[:, self.columns])[0], np.arange(len(self.scale))

    def apply(self, rows: Array) -> Array:
        """The coordinates in float64, with NaN for each value that is not finite."""
        rows, columns = self.unscaled(rows)
        values = rows[:, columns]
        with np.errstate(over="ignore"):
            standard = ((values - self.centre) / self.scale).clip(-FARTHEST, FARTHEST)
        standard[np.isinf(values)] = np.nan
        return np.ascontiguousarray(standard)


class Block(NamedTuple):
    tiles: Array
    weights: Array
    partial: PartialRows | None = None
    """The rows that lack some values. In the tiles they have no weight."""

    def rows(self, points: Array) -> Array:
        return self.tiles[points // LANES, :, points % LANES]


def readable(rows: Array) -> Array:
    """The rows in one of the few layouts for which kernels are compiled."""
    dtype = rows.dtype if rows.dtype in (np.uint8, np.uint16, np.float32) else np.float64
    view = np.ascontiguousarray(rows, dtype).view()
    view.flags.writeable = False
    return view


def pack(rows: Array, weights: Array | None, frame: Frame, dtype: Any) -> Block:
    rows, columns = frame.unscaled(rows)
    count, d, item = -(-len(rows) // LANES), len(columns), np.dtype(dtype).itemsize
    size = count * d * LANES
    space = np.empty(size + count * LANES + 16, dtype)
    space = space[-space.__array_interface__["data"][0] % 64 // item :]
    tiles, masses = space[:size].reshape(count, d, LANES), space[size : size + count * LANES]
    masses[: len(rows)] = 1 if weights is None else weights
    scaling = np.array([frame.centre, 1 / frame.scale])
    if not kernels.pack(readable(rows), columns, scaling, tiles, masses):
        return Block(tiles, masses)
    weights = np.ones(len(rows)) if weights is None else weights.astype(np.float64)
    places = np.flatnonzero((masses[: len(rows)] == 0) & (weights > 0))
    places = places[np.isfinite(rows[places][:, columns]).any(axis=1)]
    if not len(places):
        return Block(tiles, masses)
    values = Frame(columns, frame.centre, frame.scale).apply(rows[places])
    return Block(tiles, masses, PartialRows.of(values, weights[places], places))


class Query(NamedTuple):
    """A mixture as the arguments of `kernels.sweep`."""

    means: Array
    whiteners: Array
    shifts: Array
    offsets: Array
    diagonal: bool

    @classmethod
    def of(cls, mixture: Mixture, family: Family) -> "Query":
        whiteners, shifts, offsets, needs_float64, _ = mixture.factors
        if family.is_blurred:
            _blur(whiteners, family.blur, offsets := offsets.copy())
        means, diagonal = mixture.means, family.covariance.diagonal
        if needs_float64:
            return cls(means, whiteners, shifts, offsets, diagonal)
        f = _FLOAT32
        return cls(
            means.astype(f), whiteners.astype(f), shifts.astype(f), offsets.astype(f), diagonal
        )

    def blank(self) -> Statistics:
        count, d = self.means.shape
        return np.zeros((count + 1, d + 1, d + 1))


@kernel
def _blur(whiteners: Array, blur: Array, offsets: Array) -> None:
    """Subtract ½ tr(Σ⁻¹ diag(blur)): what the blur costs a log-density on average."""
    for k in range(len(whiteners)):
        for i in range(len(blur)):
            for j in range(i + 1):
                offsets[k] -= whiteners[k, i, j] ** 2 * blur[j]


_UNWANTED = {
    np.dtype(t): (np.empty((0, 0, 0), t), np.empty(0, t)) for t in (np.float32, np.float64)
}


def expect(block: Block, _index: int, query: Query) -> Statistics:
    statistics = query.blank()
    masses, nearest = _UNWANTED[block.tiles.dtype]
    kernels.sweep(block.tiles, block.weights, *query, statistics, masses, nearest)
    if block.partial is not None:
        marginals(block.partial, query.means, query.whiteners, query.offsets, statistics)
    return statistics


def add(parts: Sequence[Statistics]) -> Statistics:
    return sum(parts[1:], parts[0])


class Inspection(NamedTuple):
    statistics: Statistics
    drawn: Array
    """Rows drawn by weight times responsibility; repeats of a row follow each other. They may be float32."""
    owners: Array
    """The component for which each row was drawn."""
    worst: Array
    """Rows, each followed by its weight and its largest weighted Gaussian log-density."""

    def members(self) -> list[Array]:
        """For each component, which of the `drawn` rows are its sample."""
        counts = np.bincount(self.owners, minlength=len(self.statistics) - 1)
        return np.split(np.argsort(self.owners, kind="stable"), np.cumsum(counts)[:-1])


def inspect(block: Block, index: int, query: Query, rates: Array, seed: int) -> Inspection:
    """The E-step, a sample for each component, and the worst-explained points."""
    if block.partial is not None:
        whole = _completed(block, block.partial, query, np.random.default_rng([seed, index]))
        found = inspect(whole, index, query, rates, seed)
        return found._replace(statistics=expect(block, index, query))
    statistics, nearest = query.blank(), np.empty_like(block.weights)
    step = max(16, 4096 // len(rates))  # tiles whose masses stay in the cache
    masses = np.empty((min(step, len(block.tiles)), len(rates), LANES), block.tiles.dtype)
    starts = range(0, len(block.tiles), step)
    seeds = np.random.SeedSequence([seed, index]).generate_state(len(starts), np.uint64) >> 1
    drawn: list[Array] = [np.empty((0, 2), np.intp)]
    for start, stream in zip(starts, seeds.tolist(), strict=True):
        tiles, span = (
            block.tiles[start : start + step],
            slice(start * LANES, (start + step) * LANES),
        )
        part, before = masses[: len(tiles)], statistics[:-1, 0, 0].copy()
        kernels.sweep(tiles, block.weights[span], *query, statistics, part, nearest[span])
        expected = rates @ (statistics[:-1, 0, 0] - before)
        room = np.empty((math.ceil(2 * expected) + 64, 2), np.intp)
        drawn.append(room[: kernels.draw(part, rates, stream, room)] + np.array([0, span.start]))
    owners, points = np.concatenate(drawn).T
    nearest[block.weights == 0] = np.inf
    worst = _lowest(nearest)
    table = np.column_stack([block.rows(worst), block.weights[worst], nearest[worst]])
    table = table.astype(np.float64)
    return Inspection(statistics, block.rows(points), owners, table[table[:, -2] > 0])


def _completed(block: Block, partial: PartialRows, query: Query, rng: np.random.Generator) -> Block:
    """A copy of the block in which the missing values are drawn from the mixture."""
    joint, _ = marginals(partial, query.means, query.whiteners, query.offsets)
    tiles, weights, places = block.tiles.copy(), block.weights.copy(), partial.places
    drawn = draw_missing(partial, joint, query.means, query.whiteners, rng)
    tiles[places // LANES, :, places % LANES], weights[places] = drawn, partial.weights
    return Block(tiles, weights)


def merge_inspections(parts: Sequence[Inspection]) -> Inspection:
    drawn, owners, worst = (np.concatenate([part[i] for part in parts]) for i in (1, 2, 3))
    statistics = add([part.statistics for part in parts])
    return Inspection(statistics, drawn, owners, worst[_lowest(worst[:, -1])])


def _lowest(values: Array) -> Array:
    """Indices of the WORST lowest values, lowest first."""
    if len(values) <= WORST:
        return np.argsort(values, kind="stable")
    low = np.flatnonzero(values <= np.partition(values, WORST - 1)[WORST - 1])
    return low[np.argsort(values[low], kind="stable")[:WORST]]
