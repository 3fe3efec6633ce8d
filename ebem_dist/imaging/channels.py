"""Bringing an image's channels and scale to those of a model."""

from dataclasses import dataclass, field

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.errors import InputError


@dataclass(frozen=True)
class Channels:
    """The format of the images for which a model is made, and the channels that it uses."""

    channel_names: tuple[str, ...]
    photometric: str
    dtype: str
    white: float | None
    """The value of full scale, where the images declare one."""
    chosen: tuple[int, ...]
    fills_scale: bool = field(default=True, kw_only=True)
    """False if the values stay far under `white`, as 12-bit data do in 16-bit files."""

    def select(self, values: Array, photometric: str, white: float | None) -> Array:
        """The chosen channels of (..., channels) values, on the model's scale."""
        values = self._rescale(self._match_channels(values, photometric), white)
        everything = self.chosen == tuple(range(values.shape[-1]))
        return values if everything else np.ascontiguousarray(values[..., self.chosen])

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
