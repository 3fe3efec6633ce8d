"""Taking out what differs between inputs but means nothing: level, contrast and slow shading."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from ebem_dist.arrays import Array, Window

_ENDS = (0.01, 0.99)
"""Far out, so that they stay in the same materials when the materials' shares change."""
_SHOULDERS = (0.15, 0.85)
"""Steadier than the ends, which move with noise, focus and dust, but only while the shares hold."""
_SAME_SHARES = 0.25
"""The shoulders are trusted if they put the ends within this share of the contrast of their places."""
_BLANK = 0.25
"""An input with under this share of the usual relative contrast shows a single material."""
_COST_OF_TERM = 0.008
"""Nats by which each term of the shading must lower the entropy of the values."""
_BINS = 1024


@dataclass(frozen=True, eq=False)
class Levels:
    """The dark and the bright end of each channel or column."""

    low: Array
    high: Array
    shoulders: Array
    """(2, d)"""

    @classmethod
    def of(cls, rows: Array) -> "Levels":
        """From a sample of (n, d) rows, leaving out what is missing or clipped."""
        columns = map(_unclipped, rows.T.astype(np.float64))
        found = np.transpose([np.quantile(column, _ENDS + _SHOULDERS) for column in columns])
        return cls(found[0], found[1], found[2:])

    @classmethod
    def typical(cls, levels: Sequence["Levels"]) -> "Levels":
        found = np.median([(one.low, one.high, *one.shoulders) for one in levels], axis=0)
        return cls(found[0], found[1], found[2:])

    @property
    def contrast(self) -> Array:
        return np.where(self.high > self.low, self.high - self.low, 1.0)

    def scaled(self, values: Array) -> Array:
        """With the dark end at 0 and the bright end at 1."""
        return np.asarray((values - self.low) / self.contrast, np.float32)

    def _relative_contrast(self) -> float:
        return float((self.high - self.low).sum() / (np.maximum(self.high, -self.low).sum() or 1))

    def to(self, usual: "Levels") -> tuple[Array, Array]:
        """The gain and offset that give these levels the usual ones.

        A blank field is left as it is: stretched, its noise would pass for every material.
        """
        if self._relative_contrast() < _BLANK * usual._relative_contrast():
            return np.ones_like(self.low), np.zeros_like(self.low)
        rough = usual.contrast / self.contrast
        with np.errstate(divide="ignore", invalid="ignore"):
            gain = np.ptp(usual.shoulders, axis=0) / np.ptp(self.shoulders, axis=0)
            offset = usual.shoulders[0] - gain * self.shoulders[0]
            misses = gain * (self.low, self.high) + offset - (usual.low, usual.high)
        trusted = (abs(misses) < _SAME_SHARES * usual.contrast).all(axis=0)
        return np.where(trusted, gain, rough), np.where(
            trusted, offset, usual.low - rough * self.low
        )


def _unclipped(values: Array) -> Array:
    values = values[np.isfinite(values)]
    if not len(values):
        return np.zeros(1)
    inside = values[(values > values.min()) & (values < values.max())]
    # With only a few distinct values, the extremes are materials and not clipping.
    return inside if len(np.unique(inside[:512])) > 8 else values


@dataclass(frozen=True, eq=False)
class Exposure:
    """How one image was lit and recorded."""

    shape: tuple[int, ...]
    terms: list[tuple[int, ...]]
    """The axes whose coordinates are multiplied in each term of the shading; () is the constant."""
    coefficients: Array
    lift: float | None
    """Shading multiplies the values plus this. With negative values it is None, and shading adds."""
    levels: Levels
    """After the shading is taken out."""

    @classmethod
    def of(cls, rows: Array, places: Array, shape: tuple[int, ...], axes: list[int]) -> "Exposure":
        """From (n, d) sampled pixels at (n, ndim) places. Shading may vary along `axes`."""
        values = rows.astype(np.float64)
        values[~np.isfinite(values)] = np.nan
        inside = (values > np.fmin.reduce(values)) & (values < np.fmax.reduce(values))
        if rows.dtype.kind != "f":  # Or whole numbers would show as peaks, and round the levels.
            values += inside * np.random.default_rng(0).uniform(-0.5, 0.5, rows.shape)
        usable = inside.any(axis=1) & ~np.isnan(values[:, inside.any(axis=0)]).any(axis=1)
        grey = np.nanmean(values[usable], axis=1)
        lift = 0.02 * np.quantile(grey, 0.99) if len(grey) and grey.min() > 0 else None
        where = list((2 * (places + 0.5) / shape - 1).T)
        signal = grey if lift is None else np.log(grey + lift)
        terms, coefficients = _shading(signal, [one[usable] for one in where], axes)
        unshaded = _unshade(values, _polynomial(terms, coefficients, where), lift)
        levels = Levels.of(np.where(inside | ~inside.any(axis=0), unshaded, values))
        return cls(shape, terms, coefficients, lift, levels)

    def normalised(self, values: Array, window: Window, usual: Levels) -> Array:
        """A window of (*spatial, d) values, evenly lit and at the usual levels, as float32."""
        sides = zip(np.ogrid[window], self.shape, strict=True)
        where = [(2 * (at + 0.5) / size - 1).astype(np.float32) for at, size in sides]
        shading = _polynomial(self.terms, self.coefficients, where)
        gain, offset = (one.astype(np.float32) for one in self.levels.to(usual))
        result = _unshade(values.astype(np.float32), shading, self.lift)
        result *= gain
        result += offset
        return result


def _polynomial(terms: list[tuple[int, ...]], coefficients: Array, where: list[Array]) -> Array:
    pairs = zip(terms, coefficients.tolist(), strict=True)
    parts = (reduce(np.multiply, [where[axis] for axis in term], c) for term, c in pairs)
    return np.asarray(sum(parts))


def _unshade(values: Array, shading: Array, lift: float | None) -> Array:
    if not shading.any():
        return values
    if lift is None:
        return np.asarray(values - shading[..., None])
    return np.asarray((values + float(lift)) * np.exp(-shading)[..., None] - float(lift))


def _shading(
    signal: Array, where: list[Array], axes: list[int]
) -> tuple[list[tuple[int, ...]], Array]:
    """The plane or quadratic whose removal gives the signal the least entropy, if any earns its cost.

    Shading smears each material's peak, so removing it sharpens the histogram. A surface that
    only followed the materials' layout would smear the peaks instead, and is not chosen.
    """
    best: tuple[list[tuple[int, ...]], Array] = [], np.empty(0)
    if len(signal) < 1000 or not (width := np.ptp(np.quantile(signal, (0.1, 0.9))) / 100):
        return best
    signal = (signal - np.median(signal)) / width
    least = _entropy(signal)[0]
    terms: list[tuple[int, ...]] = []
    for degree in (1, 2):
        terms = [*terms, *itertools.combinations_with_replacement(axes, degree)]
        basis = np.array([np.prod([where[axis] for axis in term], axis=0) for term in terms])
        means = basis.mean(axis=1)
        basis -= means[:, None]
        inverse = np.linalg.pinv(basis @ basis.T) @ basis
        # Weak shading is found from none, and shading that hides the peaks from least squares.
        for coefficients in (np.zeros(len(terms)), inverse @ signal):
            before = np.inf
            for _ in range(40):
                entropy, score = _entropy(signal - coefficients @ basis)
                if entropy > before - 2e-4:
                    break
                before = entropy
                coefficients = coefficients + inverse @ score / (np.mean(score**2) + 1e-12)
            if (cost := entropy + _COST_OF_TERM * len(terms)) < least:
                least, best = (
                    cost,
                    ([(), *terms], width * np.r_[-means @ coefficients, coefficients]),
                )
    return best


def _entropy(values: Array) -> tuple[float, Array]:
    """Of a smoothed histogram with bins of 1, and its slope at each value, for Fisher scoring."""
    bins = (values + _BINS / 2).clip(0, _BINS - 1).astype(np.intp)
    kernel = np.exp(-0.5 * (np.arange(-12, 13) / 3) ** 2)
    logarithms = np.log(np.convolve(np.bincount(bins, minlength=_BINS), kernel, "same") + 1e-9)
    return float(-logarithms[bins].mean()), -np.gradient(logarithms)[bins]
