"""From an image's values to the features that a model sees.

The steps are, in order: the chosen channels, normalisation, a colour space or an extractor, and a
reduction to a few axes. All but the first are optional.
"""

from dataclasses import dataclass
from typing import get_args

import numpy as np

from ebem_dist import windows
from ebem_dist.arrays import Array, Window
from ebem_dist.imaging.channels import Channels, fills_scale
from ebem_dist.imaging.features.colour_spaces import SPACES
from ebem_dist.imaging.features.filters import Filters, Texture
from ebem_dist.imaging.features.learned import Learned
from ebem_dist.imaging.features.reduction import Reduction
from ebem_dist.imaging.grids import pool
from ebem_dist.imaging.normalisation import Levels

__all__ = ["EXTRACTORS", "SPACES", "AnyExtractor", "Features", "fills_scale"]

AnyExtractor = Filters | Texture | Learned
"""An extractor is registered by adding it here."""
EXTRACTORS: dict[str, type[AnyExtractor]] = {
    one.__name__.lower(): one for one in get_args(AnyExtractor)
}
_AT_ONCE = 1 << 15
_LARGEST = 1e18
"""Beyond this a value can only be a fill value, and its square would overflow."""


@dataclass(frozen=True)
class Features(Channels):
    """What a model sees of the chosen channels."""

    space: str = "raw"
    extractor: AnyExtractor | None = None
    reduction: Reduction | None = None
    normalised: bool = False
    """Whether each image is brought to `levels` first."""
    levels: Levels | None = None
    """Those of a typical image. Where the images declare no full scale, they stand in for it."""

    @property
    def names(self) -> tuple[str, ...]:
        if self.reduction:
            return tuple(f"axis {index + 1}" for index in range(self.reduction.axes.shape[1]))
        if self.space in SPACES:
            return SPACES[self.space].names
        return tuple(self.channel_names[index] for index in self.chosen)

    @property
    def resolution(self) -> float | None:
        """None where it is to be found from the values."""
        return SPACES[self.space].resolution if self.space in SPACES else None

    @property
    def key_bits(self) -> int | None:
        """The bits in a pixel's chosen values, if there are few enough for a table of them."""
        if self.normalised or self.extractor or not self.needs_integers:
            return None
        return 8 * np.dtype(self.dtype).itemsize * len(self.chosen)

    @property
    def has_full_scale(self) -> bool:
        return bool(self.white and self.fills_scale)

    def convert(self, selected: Array) -> Array:
        """The features of (n, chosen) values, for a model with no extractor."""
        if self.space not in SPACES:
            return self.reduction.apply(selected) if self.reduction else selected
        space, features = SPACES[self.space], np.empty((len(selected), len(self.names)), np.float32)
        for start in range(0, len(selected), _AT_ONCE):
            part = slice(start, start + _AT_ONCE)
            features[part] = space.convert(selected[part] / np.float64(self.white or 1))
        return features

    def widen(self, window: Window, shape: tuple[int, ...]) -> Window:
        """The pixels on which the features of a window depend."""
        return self.extractor.widen(window, shape) if self.extractor else window

    def blocks(self, window: Window) -> list[Window]:
        """The window in parts whose features fit in memory."""
        if not self.extractor:
            return [window]
        sides = [self.extractor.block(len(window))] * len(window)
        parts = windows.cut([side.stop - side.start for side in window], sides)
        return [windows.placed(part, window) for part in parts]

    def cells(self, selected: Array, valid: Array | None, window: Window) -> Array:
        """(*cells, d) features, before reduction, of the cells that a window touches.

        `selected` is (*pixels, chosen), and holds all that `widen` asks for. Missing cells are NaN.
        """
        outer = self.widen(window, selected.shape[:-1])
        with np.errstate(over="ignore"):
            values = selected[outer].astype(np.float32)
        if selected.dtype.kind == "f":
            values[abs(values) > _LARGEST] = np.nan
        if valid is not None:
            values[~valid[outer]] = np.nan
        if not self.extractor:
            return values
        stride, inner = self.extractor.stride, windows.within(window, outer)
        grid = self.extractor.extract(self._from_0_to_1(values))
        if np.isnan(values).any():
            grid[np.isnan(pool(values, stride)).all(axis=-1)] = np.nan
        return grid[tuple(slice(s.start // stride, -(-s.stop // stride)) for s in inner)]

    def _from_0_to_1(self, values: Array) -> Array:
        if self.levels is None or self.has_full_scale:
            return values / np.float32(self.white or 1)
        return self.levels.scaled(values)

    def colours(self, means: Array, low: Array, high: Array) -> list[str] | None:
        """Each mean as #rrggbb, if the features make a colour. `low` and `high` are the data's."""
        if self.reduction:
            return None
        if self.space in SPACES:
            rgb = SPACES[self.space].to_rgb(means)
        elif len(self.chosen) != 1 and (self.photometric, self.chosen) != ("rgb", (0, 1, 2)):
            return None
        elif self.white and self.fills_scale:
            rgb = means / self.white
        else:
            floor = min(low.min(), 0)
            rgb = (means - floor) / (high.max() - floor or 1)
        levels = np.broadcast_to(np.rint(255 * rgb.clip(0, 1)), (len(means), 3)).astype(np.uint8)
        return [f"#{row.tobytes().hex()}" for row in levels]
