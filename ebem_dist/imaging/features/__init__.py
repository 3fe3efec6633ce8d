"""From an image's values to the features that a model sees."""

from dataclasses import dataclass

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.imaging.channels import Channels, fills_scale
from ebem_dist.imaging.features.colour_spaces import SPACES
from ebem_dist.imaging.features.extractor import Extractor

__all__ = ["SPACES", "Features", "fills_scale"]

_AT_ONCE = 1 << 15


@dataclass(frozen=True)
class Features(Channels):
    """What a model sees of the chosen channels: a colour space, then an extractor if any."""

    space: str = "raw"
    extractor: Extractor | None = None

    @property
    def names(self) -> tuple[str, ...]:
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
        bits = 8 * np.dtype(self.dtype).itemsize * len(self.chosen)
        return bits if self.dtype in ("uint8", "uint16") and bits <= 24 else None

    def convert(self, selected: Array) -> Array:
        """The features of (n, chosen) values."""
        if self.space not in SPACES:
            return selected
        space, features = SPACES[self.space], np.empty((len(selected), len(self.names)), np.float32)
        for start in range(0, len(selected), _AT_ONCE):
            part = slice(start, start + _AT_ONCE)
            features[part] = space.convert(selected[part] / np.float64(self.white or 1))
        return features

    def extract(self, selected: Array, valid: Array | None) -> Array:
        """The (*cells, d) features of a window of (*pixels, chosen) values."""
        rows = self.convert(selected.reshape(-1, selected.shape[-1]))
        values = rows.reshape(*selected.shape[:-1], -1)
        return self.extractor.extract(values, valid) if self.extractor else values

    def colours(self, means: Array, low: Array, high: Array) -> list[str] | None:
        """Each mean as #rrggbb, if the features make a colour. `low` and `high` are the data's."""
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
