"""From a window of pixels to its label map and other layers."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ebem_dist.accelerate import kernel
from ebem_dist.arrays import Array
from ebem_dist.imaging import colours
from ebem_dist.imaging.features import Features
from ebem_dist.imaging.smoothing import drop_small, halo, smooth
from ebem_dist.mixture.block import readable
from ebem_dist.mixture.predictor import Predictor

_AT_ONCE = 1 << 17


@dataclass(frozen=True)
class Finish:
    """What is done beyond giving each pixel its likeliest class."""

    strength: float | None = None
    """Of the smoothing; None for none."""
    least: int = 0
    """Regions with fewer pixels are absorbed."""
    confidence: bool = False

    def halo(self, ndim: int) -> int:
        """The overlap with which windows leave no seam."""
        return halo(ndim, self.strength or 0.0, self.least)


@dataclass(frozen=True, eq=False)
class Labeller:
    features: Features
    model: Predictor
    numbers: Array
    """The label of each class, then that of the noise if there is any."""
    finish: Finish
    outlier_log_density: float | None = None
    """The log-density under which a pixel is badly explained. With it, colours are cached."""

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_table"}

    def layers(self, selected: Array, valid: Array | None) -> dict[str, Array]:
        """Layers for (*spatial, chosen) values, all of which are 0 where the pixel is not valid."""
        shape, rows = selected.shape[:-1], selected.reshape(-1, selected.shape[-1])
        codes = self._codes(rows).reshape(shape)
        labels = (codes >> 1).astype(np.min_scalar_type(self.numbers.max()), copy=False)
        layers = {"labels": labels, "unexplained": (codes & 1).astype(np.uint8, copy=False)}
        if self.finish.confidence:
            layers["confidence"] = self._confidence(rows).reshape(shape)
        if valid is not None:
            layers = {name: layer * valid for name, layer in layers.items()}
        if self.finish.strength:
            features = self.features.extract(selected, valid)
            classes = smooth(features, valid, self.model, self.finish.strength)
            layers["labels"] = np.r_[0, self.numbers].astype(labels.dtype).take(classes)
        if self.finish.least > 1:
            layers["labels"] = drop_small(layers["labels"], self.finish.least)
        return layers

    @cached_property
    def _code_of_class(self) -> Array:
        """Twice the label of each class, and then 0 for a missing value."""
        return np.array([*2 * self.numbers, 0], np.min_scalar_type(2 * self.numbers.max() + 1))

    @cached_property
    def _table(self) -> Array:
        """The code of each colour met so far, else 0. Threads that race write the same value."""
        return np.zeros(1 << (self.features.key_bits or 0), self._code_of_class.dtype)

    def _codes(self, rows: Array) -> Array:
        """Twice each row's label, plus one if it is badly explained: one lookup gives both."""
        cacheable = self.features.key_bits and rows.dtype == self.features.dtype
        if self.outlier_log_density is None or not cacheable:
            return self._compute(rows)
        codes = np.empty(len(rows), self._table.dtype)
        for start in range(0, len(rows), _AT_ONCE * 2):
            part, found = rows[start : start + _AT_ONCE * 2], codes[start : start + _AT_ONCE * 2]
            colours.look_up(readable(part), self._table, found)
            if len(new := np.flatnonzero(found == 0)):
                unseen = readable(part.take(new, axis=0))
                found[new] = computed = self._compute(unseen)
                colours.enter(unseen, self._table, computed)
        return codes

    def _compute(self, rows: Array) -> Array:
        codes = np.empty(len(rows), self._code_of_class.dtype)
        for start in range(0, len(rows), _AT_ONCE):
            part = slice(start, start + _AT_ONCE)
            features = self.features.convert(rows[part])
            found = self.model.predict(features, densities=self.outlier_log_density is not None)
            codes[part] = self._code_of_class.take(found.labels)
            if self.outlier_log_density is not None:
                codes[part] += found.log_densities < self.outlier_log_density
        return codes

    def _confidence(self, rows: Array) -> Array:
        """The posterior of the likeliest class, from 0 to 255."""
        result = np.empty(len(rows), np.uint8)
        for start in range(0, len(rows), _AT_ONCE // 8):
            part = slice(start, start + _AT_ONCE // 8)
            found = self.model.predict(self.features.convert(rows[part]), probabilities=True)
            result[part] = np.rint(255 * np.nan_to_num(found.probabilities.max(axis=1)))
        return result


def tally(labels: Array) -> tuple[int, ...]:
    """How many there are of each label, from 0 to the largest present."""
    counts = np.zeros((4, int(labels.max(initial=0)) + 1), np.int64)
    _tally(np.ascontiguousarray(labels).ravel(), counts)
    return tuple(counts.sum(axis=0).tolist())


@kernel
def _tally(labels: Array, counts: Array) -> None:
    # Four rows, since equal neighbours would otherwise each wait for the last one's store.
    for i in range(len(labels)):
        counts[np.uint64(i & 3), labels[i]] += 1
