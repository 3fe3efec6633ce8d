"""From a window of pixels to its label map and other layers."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ebem_dist.accelerate import kernel
from ebem_dist.arrays import Array, Window
from ebem_dist.imaging import colours
from ebem_dist.imaging.features import Features
from ebem_dist.imaging.grids import interpolate, repeat
from ebem_dist.imaging.smoothing import cells, drop_small, halo, smooth
from ebem_dist.mixture.block import readable
from ebem_dist.mixture.predictor import Predictor
from ebem_dist.outliers import OutlierRule
from ebem_dist.windows import whole, with_halo, within

_AT_ONCE = 1 << 17

Layers = dict[str, Array]
"""Arrays of one window by name: "labels", and any of "confidence", "unexplained" and "pixels"."""


@dataclass(frozen=True)
class Finish:
    """What is done beyond giving each pixel its likeliest class."""

    strength: float | None = None
    """Of the smoothing; None for none."""
    least: int = 0
    """Regions with fewer pixels are absorbed."""
    confidence: bool = False


@dataclass(frozen=True, eq=False)
class Labeller:
    features: Features
    model: Predictor
    numbers: Array
    """The label of each class, then that of the noise if there is any."""
    finish: Finish
    outliers: OutlierRule | None = None
    """Says which pixels are badly explained. A shared model has one, and caches its colours."""
    extracted: Array | None = None
    """The extractor's features of the whole image, where its own fit has computed them already."""

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_table"}

    def widen(self, window: Window, shape: tuple[int, ...]) -> Window:
        """What must be read to give a window the labels that it has in the whole image."""
        return self.features.widen(self._smoothed(self._tidied(window, shape), shape), shape)

    def _tidied(self, window: Window, shape: tuple[int, ...]) -> Window:
        return with_halo(window, [halo(len(shape), 0, self.finish.least)] * len(shape), shape)

    def _smoothed(self, window: Window, shape: tuple[int, ...]) -> Window:
        extractor, ndim = self.features.extractor, len(shape)
        reach = halo(ndim, self.finish.strength or 0, 0)
        if extractor and extractor.stride > 1:
            reach = extractor.stride * (cells.reach(self._scales(ndim)) + 1)
        wide = with_halo(window, [reach] * ndim, shape)
        return extractor.whole_cells(wide, shape) if extractor else wide

    def _scales(self, ndim: int) -> tuple[float, ...]:
        extractor = self.features.extractor
        return extractor.smoothing(ndim) if extractor and self.finish.strength else ()

    def layers(self, selected: Array, valid: Array | None, window: Window | None = None) -> Layers:
        """Layers for a window, by default all, of (*spatial, chosen) values. Invalid pixels get 0."""
        shape = selected.shape[:-1]
        window = window or whole(shape)
        tidied = self._tidied(window, shape)
        blocks, layers = self.features.blocks(tidied), {}
        for block in blocks:
            wide = self._smoothed(block, shape)
            for name, layer in self._block(selected, valid, wide).items():
                if len(blocks) == 1:
                    layers[name] = layer[within(block, wide)]
                    continue
                if name not in layers:
                    layers[name] = np.empty([s.stop - s.start for s in tidied], layer.dtype)
                layers[name][within(block, tidied)] = layer[within(block, wide)]
        layers["labels"] = drop_small(layers["labels"], self.finish.least)
        return {name: layer[within(window, tidied)] for name, layer in layers.items()}

    def _block(self, selected: Array, valid: Array | None, window: Window) -> Layers:
        features, inside = self.features, None if valid is None else valid[window]
        if not features.extractor:
            return self._pixels(selected[window], inside)
        assert features.reduction is not None
        grid = features.cells(selected, valid, window) if self.extracted is None else self.extracted
        grid, stride = features.reduction.apply(grid), features.extractor.stride
        if stride == 1:
            return self._pixels(grid, inside)
        shape = selected[window].shape[:-1]
        layers = {k: repeat(v, stride, shape) for k, v in self._unsmoothed(grid).items()}
        layers["labels"] = self._numbered(self._between_cells(grid, stride, shape))
        if selected.dtype.kind == "f":
            present = np.asarray(np.isfinite(selected[window]).any(axis=-1))
            inside = present if inside is None else inside & present
        return layers if inside is None else {k: layer * inside for k, layer in layers.items()}

    def _pixels(self, values: Array, valid: Array | None) -> Layers:
        layers = self._unsmoothed(values)
        if valid is not None:
            layers = {name: layer * valid for name, layer in layers.items()}
        if self.finish.strength:
            # Noise is no area that could win its neighbours over: it keeps its label, with no vote.
            plain, voting = layers["labels"], valid
            if len(self.numbers) > self.model.classes:
                voting = (plain > 0) & (plain != self.numbers[-1])
            rows = self._converted(values.reshape(-1, values.shape[-1]))
            grid = rows.reshape(*plain.shape, -1)
            labels = self._numbered(smooth(grid, voting, self.model, self.finish.strength))
            layers["labels"] = labels if voting is valid else np.where(labels > 0, labels, plain)
        return layers

    def _between_cells(self, grid: Array, stride: int, shape: tuple[int, ...]) -> Array:
        """Each pixel's class, from 1: the one whose score, interpolated between cells, is highest."""
        found = self.model.predict(grid.reshape(-1, grid.shape[-1]), probabilities=True)
        posteriors = found.probabilities.reshape(*grid.shape[:-1], -1)
        scores = cells.relax(posteriors, self._scales(len(shape)), self.finish.strength or 0)
        best, classes = np.full(shape, -np.inf, np.float32), np.zeros(shape, np.uint16)
        for index in range(scores.shape[-1]):
            score = interpolate(scores[..., index, None], stride, shape)[..., 0]
            np.copyto(classes, index + 1, where=score > best)
            np.maximum(best, score, out=best)
        return classes

    def _numbered(self, classes: Array) -> Array:
        return np.array([0, *self.numbers], np.min_scalar_type(self.numbers.max())).take(classes)

    def _converted(self, rows: Array) -> Array:
        """What an extractor gave is in the model's units already."""
        return rows if self.features.extractor else self.features.convert(rows)

    def _unsmoothed(self, values: Array) -> Layers:
        shape, rows = values.shape[:-1], values.reshape(-1, values.shape[-1])
        codes = self._codes(rows).reshape(shape)
        labels = (codes >> 1).astype(np.min_scalar_type(self.numbers.max()), copy=False)
        layers = {"labels": labels, "unexplained": (codes & 1).astype(np.uint8, copy=False)}
        if self.finish.confidence:
            layers["confidence"] = self._confidence(rows).reshape(shape)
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
        if self.outliers is None or not cacheable:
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
            features = self._converted(rows[part])
            found = self.model.predict(features, densities=self.outliers is not None)
            codes[part] = self._code_of_class.take(found.labels)
            if self.outliers is not None:
                codes[part] += self.outliers.flags(self.model, features, found.log_densities)
        return codes

    def _confidence(self, rows: Array) -> Array:
        """The posterior of the likeliest class, from 0 to 255."""
        result = np.empty(len(rows), np.uint8)
        for start in range(0, len(rows), _AT_ONCE // 8):
            part = slice(start, start + _AT_ONCE // 8)
            found = self.model.predict(self._converted(rows[part]), probabilities=True)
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
