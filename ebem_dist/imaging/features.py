"""From an image's values to the features that a model sees."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.errors import InputError

_SRGB_TO_XYZ = np.array(
    [[0.412453, 0.357580, 0.180423], [0.212671, 0.715160, 0.072169], [0.019334, 0.119193, 0.950227]]
) / np.array([[0.95047], [1.0], [1.08883]])
"""Relative to the D65 white."""
_AT_ONCE = 1 << 15
_XYZ_TO_LAB = np.array([[0.0, 116, 0], [500, -500, 0], [0, 200, -200]])
_STAINS = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]])
"""Optical densities of haematoxylin, eosin and DAB (Ruifrok and Johnston, 2001)."""


def lab(rgb: Array) -> Array:
    """CIELAB of (n, 3) sRGB values from 0 to 1."""
    linear = np.where(rgb > 0.04045, ((abs(rgb) + 0.055) / 1.055) ** 2.4, rgb / 12.92)
    xyz = linear @ _SRGB_TO_XYZ.T
    root = np.where(xyz > 0.008856, np.cbrt(xyz), 7.787 * xyz + 16 / 116)
    result: Array = root @ _XYZ_TO_LAB.T - (16, 0, 0)
    return result


def chromaticity(rgb: Array) -> Array:
    """The shares of red and green. One level is added to each channel, so black is neutral."""
    lifted = np.maximum(rgb, 0) + 1 / 255
    result: Array = lifted[:, :2] / lifted.sum(axis=1, keepdims=True)
    return result


def stains(rgb: Array) -> Array:
    """Amounts of haematoxylin and eosin, as optical densities."""
    result: Array = -np.log10(np.maximum(rgb, 1 / 255)) @ np.linalg.inv(_STAINS)[:, :2]
    return result


def _from_lab(values: Array) -> Array:
    root = (values[:, :1] + 16) / 116 + values * (0, 1 / 500, -1 / 200) @ np.eye(3)[[1, 0, 2]]
    linear = (
        np.where(root > 6 / 29, root**3, (root - 16 / 116) / 7.787) @ np.linalg.inv(_SRGB_TO_XYZ).T
    )
    curve = 1.055 * abs(linear) ** (1 / 2.4) - 0.055
    result: Array = np.where(linear > 0.0031308, curve, 12.92 * linear)
    return result


def _from_chromaticity(values: Array) -> Array:
    return np.column_stack([1.5 * values, 1.5 * (1 - values.sum(axis=1))])


def _from_stains(values: Array) -> Array:
    result: Array = 10 ** -(values @ _STAINS[:2])
    return result


class _Space(NamedTuple):
    convert: Callable[[Array], Array]
    show: Callable[[Array], Array]
    """Back to an sRGB colour that has these features."""
    names: tuple[str, ...]
    resolution: float
    """About what two of 255 levels amount to."""


SPACES = {
    "lab": _Space(lab, _from_lab, ("L", "a", "b"), 0.8),
    "chromaticity": _Space(chromaticity, _from_chromaticity, ("r", "g"), 0.006),
    "he": _Space(stains, _from_stains, ("haematoxylin", "eosin"), 0.012),
}


@dataclass(frozen=True)
class Features:
    """The images for which a model is made, and what it sees of them."""

    channel_names: tuple[str, ...]
    photometric: str
    dtype: str
    white: float | None
    """The value of full scale, where the images declare one."""
    chosen: tuple[int, ...]
    space: str = "raw"
    fills_scale: bool = True
    """False if the values stay far under `white`, as 12-bit data do in 16-bit files."""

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

    def select(self, values: Array, photometric: str, white: float | None) -> Array:
        """The chosen channels of (..., channels) values, on the model's scale."""
        values = self._rescale(self._match_channels(values, photometric), white)
        everything = self.chosen == tuple(range(values.shape[-1]))
        return values if everything else np.ascontiguousarray(values[..., self.chosen])

    def convert(self, selected: Array) -> Array:
        """The features of (n, chosen) values."""
        if self.space not in SPACES:
            return selected
        space, features = SPACES[self.space], np.empty((len(selected), len(self.names)), np.float32)
        for start in range(0, len(selected), _AT_ONCE):
            part = slice(start, start + _AT_ONCE)
            features[part] = space.convert(selected[part] / np.float64(self.white or 1))
        return features

    def colours(self, means: Array, low: Array, high: Array) -> list[str] | None:
        """Each mean as #rrggbb, if the features make a colour. `low` and `high` are the data's."""
        if self.space in SPACES:
            rgb = SPACES[self.space].show(means)
        elif len(self.chosen) != 1 and (self.photometric, self.chosen) != ("rgb", (0, 1, 2)):
            return None
        elif self.white and self.fills_scale:
            rgb = means / self.white
        else:
            floor = min(low.min(), 0)
            rgb = (means - floor) / (high.max() - floor or 1)
        levels = np.broadcast_to(np.rint(255 * rgb.clip(0, 1)), (len(means), 3)).astype(np.uint8)
        return [f"#{row.tobytes().hex()}" for row in levels]

    def _match_channels(self, values: Array, photometric: str) -> Array:
        have, need = values.shape[-1], len(self.channel_names)
        if have == need:
            return values
        if have == 1 and self.photometric == "rgb":
            return np.repeat(values, 3, axis=-1)
        if need == 1 and photometric == "rgb" and (values == values[..., :1]).all():
            return np.ascontiguousarray(values[..., :1])
        raise InputError(
            f"it has {have} channel{'s' * (have > 1)} and the model is made for {need}; "
            "segment such images in a run of their own"
        )

    def _rescale(self, values: Array, white: float | None) -> Array:
        if white == self.white and (white or values.dtype.kind == np.dtype(self.dtype).kind):
            return values
        if white and self.white and white < self.white and self.fills_scale:
            result: Array = np.rint(values * (self.white / white)).astype(self.dtype)
            return result
        if white and self.white and white > self.white and fills_scale(values, white):
            result = values / (white / self.white)
            return result
        raise InputError(
            f"its values are {_scale(values.dtype.name, white)}, the model's are "
            f"{_scale(self.dtype, self.white)}, and how one maps to the other is not known; "
            "convert it, or segment such images in a run of their own"
        )


def fills_scale(values: Array, white: float) -> bool:
    """Whether the values need the top bits of their type."""
    return bool(white <= 255 or values.max(initial=0) > white / 4)


def _scale(dtype: str, white: float | None) -> str:
    return f"{dtype} up to {white:.0f}" if white else dtype
