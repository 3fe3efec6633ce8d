"""What a sample shows of each column: its place and spread, its lattice, piles and fill values."""

import math
import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.mixture.summary import Summary, collapse, thin

LOOK = 8192
"""Rows that suffice for quantiles, the lattice and correlations."""
_FEWEST_LEVELS = 8
"""A column with fewer distinct values holds codes, of which none is out of place."""
_CUSTOMARY_FILL = re.compile(r"-?9{3,}(\.9+)?|-(32767|32768|2147483647|2147483648)")
_OVERFLOWING = 1e150
"""The square of a larger number is no float64, so it is a fill value in any column."""
_QUANTILES = np.array([0.005, 0.16, 0.5, 0.84, 0.995, *np.linspace(0.005, 0.995, 65)])


class _Levels(NamedTuple):
    """A column's distinct values in rising order, and the weight on each."""

    values: Array
    masses: Array

    @classmethod
    def of(cls, column: Array, weights: Array) -> "_Levels":
        present = ~np.isnan(column)
        values, index = np.unique(column[present].astype(np.float64), return_inverse=True)
        return cls(values, np.bincount(index, weights[present], len(values)))

    def ordinary(self) -> "_Levels":
        kept = _ordinary(self.values)
        return _Levels(self.values[kept], self.masses[kept])


def _ordinary(values: Array) -> slice:
    """Of distinct values in order, all but those that lie alone at an end.

    Alone is farther out than the others' whole range: fill values, saturation and gross errors.
    """
    inner = min(3, (len(values) - _FEWEST_LEVELS) // 2)
    if inner < 1:
        return slice(0, len(values))
    ends = (values[np.r_[: inner + 1, -inner - 1 : 0]] / 2).tolist()  # Halves cannot overflow.
    reach = ends[inner + 1] - ends[inner]
    below = max((i for i in range(1, inner + 1) if ends[i] - ends[i - 1] > reach), default=0)
    above = max((i for i in range(1, inner + 1) if ends[-i] - ends[-i - 1] > reach), default=0)
    return slice(below, len(values) - above)


@dataclass(frozen=True, eq=False)
class Profile:
    """Each array has a value for each column. Only `low` and `high` heed values that lie alone."""

    low: Array
    high: Array
    present: Array
    """The share of the rows that have a value."""
    centre: Array
    scale: Array
    span: Array
    """From the 0.5% quantile to the 99.5% one, less any wide stretch that holds next to nothing."""
    step: Array
    """The spacing of the lattice on which the values lie, or 0."""
    common_step: Array
    """The spacing at the commonest values, or 0. Counts keep one after a transform."""
    levels: Array
    """How many distinct values were seen."""
    largest_pile: Array
    """The share of the commonest value."""

    @classmethod
    def of(cls, summary: Summary) -> "Profile":
        rows, weights = look(summary)
        table = [_describe(column, weights) for column in rows.T]
        centre, scale, span, *others = np.array(table).T.copy()
        low, high = summary.low, summary.high
        for fallback in (span, high - low, abs(centre), 1.0):
            scale = np.where(scale > 0, scale, fallback)
        present = weights @ ~np.isnan(rows) / weights.sum()
        return cls(low, high, present, centre, scale, span, *others)

    def lattice(self, least_levels: int, whole: bool) -> Array:
        """The step where enough levels show it; else 1 for `whole` numbers, or 0."""
        integral = whole & (self.step % 1 == 0) & (self.centre % 1 == 0) & (self.step > 0)
        step = np.where(self.step > 0, self.step, self.common_step)
        return np.where(self.levels >= least_levels, step, integral.astype(np.float64))


def look(summary: Summary) -> tuple[Array, Array]:
    return thin(summary.rows, summary.weights, LOOK, np.random.default_rng(0))


def _describe(column: Array, weights: Array) -> tuple[float, ...]:
    """The fields of `Profile` from `centre` on."""
    levels = _Levels.of(column, weights)
    repeats = len(levels.values) < np.count_nonzero(column == column) or weights.max() >= 2
    if not len(levels.values):
        return (0.0,) * 7
    values, masses = levels.ordinary()
    running = np.cumsum(masses)
    quantiles = values[np.searchsorted(running, _QUANTILES * running[-1])]
    least, lower, median, upper, most = quantiles[:5]
    span, spacings = most - least, np.diff(quantiles[5:])
    if (spacings := spacings[spacings > 0]).size:
        # exp(entropy) is the width that the values fill. A few far ones hardly add to it.
        span = min(span, 8 * len(spacings) * math.exp(np.log(spacings).mean()))
    gaps, shares = np.diff(values), masses / running[-1]
    steps = (_step(gaps), _common_step(gaps, shares)) if repeats and len(gaps) else (0.0, 0.0)
    scale = max((upper - lower) / 2, (most - least) / 100)
    return median, scale, span, *steps, len(values), shares.max()


def _step(gaps: Array) -> float:
    """The spacing of which nearly all gaps between values are multiples."""
    step = float(np.sort(gaps)[len(gaps) // 10])
    multiples = np.minimum(gaps, 1e9 * step) / step
    return step if np.mean(abs(multiples - np.rint(multiples)) < 0.02) >= 0.8 else 0.0


def _common_step(gaps: Array, shares: Array) -> float:
    """The gap between the commonest value and its neighbour, if both are common."""
    top = int(shares.argmax())
    sides = [(shares[i], gaps[min(i, top)]) for i in (top - 1, top + 1) if 0 <= i < len(shares)]
    share, gap = max(sides)
    return float(gap) if share > max(0.01, 2 * np.median(shares)) else 0.0


def pile_widths(summary: Summary, profile: Profile) -> Array:
    """For each column, the σ that spreads a pile of equal values as thinly as the values beside it.

    Zeros and clipped values pile up on an axis. Without that width, each set of columns in which a
    row can be zero would take a flat component of boundless likelihood. A repeated row is no pile,
    and the width is at most a quarter of the column's, so that a pile can still be a cluster.
    """
    widths = np.zeros(len(profile.scale))
    piled = np.flatnonzero((profile.largest_pile > 0.02) & (profile.levels > 1))
    if not len(piled):
        return widths
    rows, _ = collapse(*look(summary))
    for j in piled:
        values, counts = _Levels.of(rows[:, j], np.ones(len(rows))).ordinary()
        top = counts.argmax()
        at_an_end = top in (0, len(values) - 1)
        if counts[top] >= max(5, 0.02 * len(rows)) and (at_an_end or not profile.step[j]):
            distances = abs(values - values[top])
            order = np.argsort(distances)[1:]
            beside = np.cumsum(counts[order])
            reach = distances[order[np.searchsorted(beside, min(counts[top], beside[-1] / 2))]]
            widths[j] = min(reach / 2, math.sqrt(np.cov(values, fweights=counts.astype(int))) / 4)
    return widths


def fill_limits(summary: Summary) -> Array:
    """(2, d): each column's innermost fill values below and above its data, or infinities.

    A fill value lies alone at an end. It is a customary one such as -9999, or absurdly far out, or
    it strikes single cells of many columns, as hot pixels do.
    """
    rows = np.concatenate([look(summary)[0], summary.extremes])
    d = rows.shape[1]
    limits = np.tile([[-np.inf], [np.inf]], d)
    for j, column in enumerate(rows.T):
        values = np.unique(column[~np.isnan(column)]).astype(np.float64)
        below, above = _fills(values, rows, j)
        limits[:, j] = max(below, default=-np.inf), min(above, default=np.inf)
    return limits


def _fills(values: Array, rows: Array, column: int) -> tuple[list[float], list[float]]:
    """Of a column's distinct values in order, the fill values below its data and above."""
    usual = values[_ordinary(values)]
    if 1 < len(values) < _FEWEST_LEVELS + 2:  # Among codes, a fill value is far larger than any.
        usual = values[abs(values) <= 100 * max(abs(values).min(), 1)]
    usual = usual[abs(usual) < _OVERFLOWING]
    low, high = usual[[0, -1]] if len(usual) else (0, 0)
    width = high - low if len(usual) >= _FEWEST_LEVELS else max(abs(low), abs(high), 1) * 1e9
    fills = [
        value
        for value in values[(values < low) | (values > high)].tolist()
        if abs(value / 2 - low / 2) > min(1e6 * width, _OVERFLOWING / 2)
        or _CUSTOMARY_FILL.fullmatch(f"{value:.10g}")
        or (len(usual) >= _FEWEST_LEVELS and _is_scattered(rows, column, value))
    ]
    return [value for value in fills if value < low], [value for value in fills if value > high]


def _is_scattered(rows: Array, column: int, value: float) -> bool:
    """Whether most of many columns have this value, but in different rows."""
    if rows.shape[1] <= 4:
        return False
    cells = rows == value
    return bool(cells[cells[:, column]].mean() < 0.5 < cells.any(axis=0).mean())
