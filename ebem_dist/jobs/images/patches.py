"""Patches: the windows of one image that one task reads."""

import hashlib
import math
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from ebem_dist.arrays import Array, Window
from ebem_dist.engine.shards import Weighted
from ebem_dist.errors import InputEmpty
from ebem_dist.imaging.channels import Channels
from ebem_dist.imaging.features import Features
from ebem_dist.imaging.features.reduction import valid_cells
from ebem_dist.imaging.normalisation import Exposure
from ebem_dist.jobs.images.inputs import OpenedImage, valid_rows
from ebem_dist.sources.images.header import Pixels
from ebem_dist.windows import cut, whole, within
from ebem_dist.windows import size as window_size

_GOLDEN = 0x9E3779B97F4A7C15
"""2^64 over the golden ratio: multiplying by it scatters consecutive numbers."""
_EXPOSURE_SAMPLE = 1 << 14
_SURVEYED = 1 << 25
"""The most pixels that are read to measure an image's exposure."""
_EXPOSURES: dict[str, Exposure] = {}
"""Of the images that this process has met in windows. Threads that race store the same value."""

Frame = tuple[Array, Array | None, Window]
"""(*spatial, chosen) values, which of them are valid, and the window of them that is wanted."""


@dataclass(frozen=True, slots=True)
class Patch:
    source: OpenedImage
    windows: Sequence[Window]
    features: Features | None

    def __post_init__(self) -> None:
        object.__setattr__(self, "source", self.source.using(self.features))

    @property
    def name(self) -> str:
        return self.source.entry.name

    @property
    def size(self) -> int:
        return sum(map(window_size, self.windows))

    @property
    def timed(self) -> bool:
        return self.source.header.axes[0] == "t"

    def selected(self, pixels: Pixels) -> Array:
        """The chosen channels, on the model's scale."""
        assert self.features is not None
        return self.source.selected(pixels, self.features)

    def prepared(self, pixels: Pixels, window: Window) -> Array:
        """The chosen channels of a window's pixels, normalised if the model asks for that."""
        features = self.features
        if not features or not features.normalised:
            return self.selected(pixels)
        assert features.levels is not None
        exposure = self.exposure(pixels if window == whole(self.source.header.shape) else None)
        return exposure.normalised(self.selected(pixels), window, features.levels)

    def exposure(self, everything: Pixels | None = None) -> Exposure:
        """Of the whole image, whose pixels may be at hand. Otherwise a worker measures it once."""
        features, header = self.features, self.source.header
        assert features is not None
        if everything is not None:
            return replace(self, windows=[whole(header.shape)])._measured([everything])
        channels = [getattr(features, field.name) for field in fields(Channels)]
        key = hashlib.sha256(pickle.dumps((self.source.using(None), channels))).hexdigest()
        if (found := _EXPOSURES.get(key)) is None:
            surveyed = replace(self, windows=_survey_windows(self.source))
            found = surveyed._measured(self.source.read(surveyed.windows))
            if len(_EXPOSURES) > 256:
                _EXPOSURES.clear()
            _EXPOSURES[key] = found
        return found

    def _measured(self, read: Iterable[Pixels]) -> Exposure:
        shape, axes = self.source.header.shape, self.source.header.axes
        rows, places = self._drawn(
            read, _EXPOSURE_SAMPLE, 0, lambda pixels, _: self.selected(pixels)
        )
        if not len(rows):
            raise InputEmpty
        spatial = [index for index, axis in enumerate(axes) if axis != "t" and shape[index] > 2]
        return Exposure.of(rows, np.transpose(np.unravel_index(places, shape)), shape, spatial)

    def widen(self, window: Window, rule: Callable[[Window, tuple[int, ...]], Window]) -> Window:
        """The window, widened in space by a rule that knows nothing of time."""
        time = int(self.timed)
        return window[:time] + rule(window[time:], self.source.header.shape[time:])

    def frames(self, pixels: Pixels, outer: Window, inner: Window) -> Iterator[Frame]:
        """The time points of `outer` one by one, so that filters and smoothing stay in space."""
        values, valid = self.prepared(pixels, outer), pixels.valid
        if not self.timed:
            yield values, valid, inner
            return
        for time, frame in enumerate(values):
            yield frame, None if valid is None else valid[time], inner[1:]

    def values(self) -> Iterator[Array]:
        """The prepared values of the valid pixels."""
        for pixels, window in zip(self.source.read(self.windows), self.windows, strict=True):
            yield valid_rows(self.prepared(pixels, window), pixels.valid)

    def grids(self) -> Iterator[tuple[int, Array]]:
        """Each window's number with its `Features.cells`, block by block. Empty ones are left out."""
        assert self.features is not None
        wide = [self.widen(window, self.features.widen) for window in self.windows]
        for index, pixels in enumerate(self.source.read(wide)):
            inner = within(self.windows[index], wide[index])
            for values, valid, window in self.frames(pixels, wide[index], inner):
                for block in self.features.blocks(window):
                    if valid is None or valid[block].any():
                        yield index, self.features.cells(values, valid, block)

    def sample(self, read: Iterable[Pixels], size: int, seed: int) -> Array:
        """The prepared values of `size` valid pixels."""
        return self._drawn(read, size, seed, self.prepared)[0]

    def _drawn(
        self, read: Iterable[Pixels], size: int, seed: int, take: Callable[[Pixels, Window], Array]
    ) -> tuple[Array, Array]:
        """Valid pixels and their flat indices, the same however the image is cut into windows.

        They are those whose index has the least hash.
        """
        shape, kept = self.source.header.shape, []
        for pixels, window in zip(read, self.windows, strict=True):
            places = np.zeros((), np.uint64)
            for side, length in zip(window, shape, strict=True):
                along = np.arange(side.start, side.stop, dtype=np.uint64)
                places = np.add.outer(places * np.uint64(length), along)
            places = valid_rows(places[..., None], pixels.valid)[:, 0]
            ranks = (places + np.uint64(seed * _GOLDEN % 2**64)) * np.uint64(_GOLDEN)
            ranks = (ranks ^ ranks >> np.uint64(32)) * np.uint64(_GOLDEN)
            own = _least(ranks, size)
            rows = valid_rows(take(pixels, window), pixels.valid)
            kept.append((ranks[own], rows[own], places[own]))
            ranks, rows, places = map(np.concatenate, zip(*kept, strict=True))
            own = _least(ranks, size)
            kept = [(ranks[own], rows[own], places[own])]
        return kept[0][1], kept[0][2].astype(np.intp)

    def read(self) -> Iterator[Weighted]:
        """Rows as the model sees them: one for each pixel, or for each cell of an extractor."""
        features = self.features
        assert features is not None
        if features.extractor and features.reduction:
            return ((features.reduction.apply(valid_cells([g])), None) for _, g in self.grids())
        return ((features.convert(rows), None) for rows in self.values())


def _least(ranks: Array, count: int) -> Array:
    """The places of the least ranks, in their order."""
    places = np.argpartition(ranks, count)[:count] if len(ranks) > count else np.arange(len(ranks))
    return places[np.argsort(ranks[places])]


def _survey_windows(source: OpenedImage) -> list[Window]:
    """All of an image, or of a very large one a fixed random choice of blocks."""
    shape, axes = source.header.shape, source.header.axes
    if math.prod(shape) <= _SURVEYED:
        return source.windows()
    side = 64 if "z" in axes else 256
    blocks = cut(shape, [1 if axis == "t" else side for axis in axes])
    chosen = np.random.default_rng(0).permutation(len(blocks))
    return [blocks[index] for index in sorted(chosen[: _SURVEYED // window_size(blocks[0])])]


def patches(source: OpenedImage, features: Features | None, entire: bool = False) -> list[Patch]:
    """A few windows to a patch, but one patch for all that can only be decoded together."""
    windows, header = source.windows(), source.header
    if entire or len(windows) == 1:
        return [Patch(source, windows, features)]
    units = [max(tile, side) for tile, side in zip(header.tile, source.grid.window, strict=True)]
    together: dict[tuple[int, ...], list[Window]] = {}
    for window in windows:
        place = tuple(side.start // unit for side, unit in zip(window, units, strict=True))
        together.setdefault(place, []).append(window)
    groups = list(together.values())
    step = min(4, len(groups) // 64 + 1)  # Opening a slide's index takes as long as a window.
    runs = (groups[start : start + step] for start in range(0, len(groups), step))
    return [Patch(source, [window for own in run for window in own], features) for run in runs]
