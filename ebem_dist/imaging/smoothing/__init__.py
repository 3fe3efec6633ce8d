"""Labels that agree with their neighbours: an edge-aware Potts model over the class posteriors.

Nothing here depends on a window's statistics or position, so windows that overlap by `halo` give
exactly the labels of the whole image.
"""

import math
from typing import Any

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.imaging.smoothing import potts
from ebem_dist.imaging.smoothing.small_regions import drop_small, reach
from ebem_dist.mixture.predictor import Predictor
from ebem_dist.simd import LANES
from ebem_dist.windows import cut, with_halo, within

__all__ = ["drop_small", "halo", "smooth"]

PULL = 12.0
"""Nats by which a pixel is drawn to a class that it and all its neighbours hold, at strength 1."""
CONTRAST = 3.0
"""The difference, in standard deviations within a class, at which an edge halves the coupling."""
LEVELLING = 0.4
"""The part of a class's log-prior that neighbours replace. With all of it, rare classes erode."""
_BLOCK = 1 << 22
"""Feature values that are worked on at a time."""
_FARTHEST = 1e6
"""Scaled features are clipped here, so that their squares fit a float32."""


def strides(ndim: int, strength: float) -> tuple[int, ...]:
    """How far away a pixel's neighbours are at each step."""
    if strength <= 0:
        return ()
    plain = (1, 2, 1) if ndim > 2 else (1, 2, 2, 1)
    return plain if strength < 2 else (1, 2, 4, *plain[1:])


def halo(ndim: int, strength: float, least: int) -> int:
    """The overlap that makes `drop_small(smooth(...), least)` exact inside a window."""
    return sum(strides(ndim, strength)) + reach(least, ndim)


def smooth(features: Array, valid: Array | None, model: Predictor, strength: float = 1.0) -> Array:
    """The class, from 1, of each pixel of (*spatial, d) features; 0 if invalid or all missing."""
    shape = features.shape[:-1]
    labels = np.empty(shape, np.uint8 if model.classes < 256 else np.uint16)
    converts = not model.is_plain or (
        features.dtype.kind == "f" and not np.isfinite(features).all()
    )
    field = _PottsModel(model.plain if converts else model, len(shape), strength)
    side = max(32, int((_BLOCK / model.reduced.dimension) ** (1 / len(shape))))
    for core in cut(shape, [side] * len(shape)):
        outer = with_halo(core, [sum(field.strides)] * len(shape), shape)
        block = features[outer]
        if converts:  # This also fills in a pixel's missing values, from those that it has.
            rows = model.coordinates(block.reshape(-1, block.shape[-1]))
            block = rows.reshape(*block.shape[:-1], -1)
        found = field.labels(block, None if valid is None else valid[outer])
        labels[core] = found[within(core, outer)]
    return labels


def contrast_scale(model: Predictor) -> Array:
    """Per feature, the unit in which the difference between two pixels is measured."""
    mixture = model.reduced
    variances = mixture.weights @ np.einsum("kii->ki", mixture.covariances) / mixture.weights.sum()
    result: Array = CONTRAST * np.sqrt(variances * mixture.dimension)
    return result


class _PottsModel:
    """A model in the form that `potts.sweep` takes."""

    def __init__(self, model: Predictor, ndim: int, strength: float) -> None:
        frame, (whiteners, shifts, offsets, diagonal) = model.standard
        self.strides = strides(ndim, strength) or (0,)
        self._columns, self._centre = frame.columns, frame.centre
        self._scale = contrast_scale(model)
        self._dtype: Any = np.float32 if abs(shifts).max() < 1e4 else np.float64
        owners = np.arange(len(shifts)) if model.owners is None else model.owners.astype(np.intp)
        priors = np.bincount(owners, model.mixture.weights)[owners]
        offsets = offsets[:-1] - LEVELLING * np.clip(strength, 0, 1) * np.log(priors)
        arrays = (whiteners * (self._scale / frame.scale), shifts, offsets)
        first, second, third = (array.astype(self._dtype) for array in arrays)
        self._mixture = (first, second, third, diagonal, owners)
        self._classes, self._pull = model.classes, PULL * max(strength, 0) / (2 * ndim + 1)

    def labels(self, features: Array, valid: Array | None) -> Array:
        shape, gap = features.shape[:-1], max(self.strides)
        # Rows of a plane are set apart, so that the end of one is no neighbour of the next.
        padded = (*shape[1:2], *(size + gap for size in shape[2:]))
        jumps = [math.prod(padded[axis + 1 :]) for axis in range(len(padded))]
        margin = _round_up_to_lanes(gap * max(jumps, default=0))
        ring, n = sum(self.strides) + gap + 1, 2 * margin + _round_up_to_lanes(math.prod(padded))

        def pixels(slices: Array) -> Array:
            flat = slices[ring // 2 : -(ring // 2) or None, margin : margin + math.prod(padded)]
            return flat.reshape(shape[0], *padded)[tuple(map(slice, shape))]

        count = shape[0] + ring // 2 * 2
        planes, present = self._zeros(count, len(self._columns), n), self._zeros(count, n)
        usable = np.isfinite(features).all(axis=-1) if features.dtype.kind == "f" else True
        usable = usable if valid is None else usable & valid
        pixels(present)[...] = usable
        for j in range(len(self._columns)):
            pixels(planes[:, j])[...] = self._scaled(features, j, usable)
        beliefs = self._zeros(len(self.strides), ring, self._classes, n)
        labels = self._zeros(count, n)
        table = _neighbours(self.strides, jumps)
        potts.sweep(planes, present, self._mixture, table, margin, self._pull, beliefs, labels)
        return pixels(labels)

    def _scaled(self, features: Array, j: int, usable: Any) -> Array:
        values = features[..., self._columns[j]]
        dtype = self._dtype if values.itemsize <= 2 or values.dtype == "f4" else np.float64
        with np.errstate(over="ignore"):
            scaled: Array = np.subtract(values, self._centre[j], dtype=dtype)
            scaled *= dtype(1 / self._scale[j])
        if values.dtype.kind == "f":
            return np.where(usable, scaled.clip(-_FARTHEST, _FARTHEST), 0)
        return scaled

    def _zeros(self, *shape: int) -> Array:
        """An array that starts on a cache line."""
        space = np.zeros(math.prod(shape) + 16, self._dtype)
        start = -space.ctypes.data % 64 // space.itemsize
        return space[start : start + math.prod(shape)].reshape(shape)


def _round_up_to_lanes(size: int) -> int:
    return -(-size // LANES) * LANES


def _neighbours(steps: tuple[int, ...], jumps: list[int]) -> Array:
    """(steps, count, 2) offsets in slices and elements; the last is that to a later slice.

    A pixel is its own neighbour, or parallel updates would flip a chequerboard for ever.
    """
    within = [(0, sign * jump) for jump in jumps for sign in (-1, 1)]
    table: Array = np.multiply.outer(steps, [(0, 0), *within, (-1, 0), (1, 0)])
    return table
