"""Bringing an image's channels and scale to those of a model."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.errors import InputError

_NUMBERED = re.compile(
    r"grey|(band|layer)[ _]?\d+|channel:\d+:\d+|(?-i:t\d+(\..+)?)", re.IGNORECASE
)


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
    by_position: bool = field(default=False, kw_only=True)
    """True if the user chose the channels by number, so that their names do not count."""

    def select(
        self,
        values: Array,
        photometric: str,
        white: float | None,
        names: Sequence[str] = (),
        dtype: str | None = None,
    ) -> Array:
        """The chosen channels of (..., channels) values, on the model's scale.

        `names` are the image's channels, and `dtype` is the type in which it stores them.
        """
        positions = self.positions(values.shape[-1], photometric, names)
        is_reduced = len(self.channel_names) == 1 < values.shape[-1] and photometric == "rgb"
        if is_reduced and not (values == values[..., :1]).all():
            raise self._wrong_count(values.shape[-1])
        if positions != tuple(range(values.shape[-1])):
            values = np.ascontiguousarray(values[..., positions])
        values = self._rescale(values, white, dtype or self.dtype)
        if not self.needs_integers or values.dtype == self.dtype:
            return values
        # Pixels with NaN are not valid for such a model, so what stands in for it is never used.
        return np.asarray(np.rint(np.nan_to_num(values)), self.dtype)

    @property
    def needs_integers(self) -> bool:
        """Whether a pixel has so few possible values that they are counted and looked up."""
        return (
            self.dtype in ("uint8", "uint16")
            and np.dtype(self.dtype).itemsize * len(self.chosen) <= 3
        )

    def positions(self, count: int, photometric: str, names: Sequence[str] = ()) -> tuple[int, ...]:
        """Where an image has the chosen channels: by name if both sides have names."""
        need = len(self.channel_names)
        is_grey = (count, self.photometric) == (1, "rgb") or (need, photometric) == (1, "rgb")
        if is_grey:
            return (0,) * len(self.chosen)
        if self.by_position or not (_are_names(names) and _are_names(self.channel_names)):
            if count != need:
                raise self._wrong_count(count)
            return self.chosen
        wanted = [self.channel_names[index] for index in self.chosen]
        found = {name.casefold(): index for index, name in enumerate(names)}
        found |= {name: index for index, name in enumerate(names)}
        positions = [found.get(name, found.get(name.casefold(), -1)) for name in wanted]
        if -1 in positions:
            raise InputError(
                f"it has no channel {wanted[positions.index(-1)]}, only {', '.join(names[:12])}; "
                "rename its channels, or match them by position with --channels and their numbers"
            )
        return tuple(positions)

    def _wrong_count(self, count: int) -> InputError:
        return InputError(
            f"it has {count} channel{'s' if count > 1 else ''} and the model is made for "
            f"{len(self.channel_names)}; segment such images in a run of their own"
        )

    def _rescale(self, values: Array, white: float | None, dtype: str) -> Array:
        if white == self.white and (white or np.dtype(dtype).kind == np.dtype(self.dtype).kind):
            return values
        if white and self.white and white < self.white and self.fills_scale:
            return np.asarray(np.rint(values * (self.white / white)), np.float32)
        if white and self.white and white > self.white and fills_scale(values, white):
            return np.asarray(values / (white / self.white), np.float32)
        raise InputError(
            f"its values are {_scale(dtype, white)}, the model's are "
            f"{_scale(self.dtype, self.white)}, and how one maps to the other is not known; "
            "convert it, or segment such images in a run of their own"
        )


def _are_names(names: Sequence[str]) -> bool:
    """Readers and writers number the channels that have no name, and time points."""
    return bool(names) and not any(_NUMBERED.fullmatch(name) for name in names)


def fills_scale(values: Array, white: float) -> bool:
    """Whether the values need the top bits of their type."""
    return bool(white <= 255 or np.fmax.reduce(values, None, initial=0) > white / 4)


def _scale(dtype: str, white: float | None) -> str:
    return f"{dtype} up to {white:.0f}" if white else dtype
