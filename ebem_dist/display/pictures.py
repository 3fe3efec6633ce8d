"""Label maps and pixel values as 8-bit RGB."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.model.label import Label
from ebem_dist.sources.images.header import RGB_NAMES, Header

_STRETCH_SAMPLE = 1 << 18


def palette(labels: Sequence[Label], mean: bool = False) -> Array:
    """(n, 3) colours by label number; no data is black. Not every label has a mean colour."""
    colours = np.zeros((max((label.number for label in labels), default=0) + 1, 3), np.uint8)
    for label in labels:
        colour = label.mean_colour if mean and label.mean_colour else label.colour
        colours[label.number] = list(bytes.fromhex(colour[1:]))
    return colours


def has_mean_colours(labels: Sequence[Label]) -> bool:
    return any(label.mean_colour for label in labels)


def overlay(rgb: Array, labels: Array, colours: Array) -> Array:
    """Half the picture and half its labels' colours. Pixels with no label stay as they are."""
    return np.where(labels[..., None] > 0, (rgb >> 1) + (colours >> 1).take(labels, axis=0), rgb)


def label_sums(rgb: Array, labels: Array, count: int) -> Array:
    """(count, 4): the sums of red, green and blue under each label, and its number of pixels."""
    flat = labels.ravel()
    weights = [*rgb.reshape(-1, 3).T, None]
    return np.column_stack([np.bincount(flat, own, count) for own in weights])


def averages(sums: Array) -> Array:
    """The palette of mean colours that `label_sums` gives."""
    colours: Array = np.rint(sums[:, :3] / np.maximum(sums[:, 3:], 1)).astype(np.uint8)
    colours[0] = 0
    return colours


def is_plain(header: Header) -> bool:
    """Whether it is 8-bit grey or colour, which shows as it is."""
    return header.white == 255 and header.photometric != "bands"


@dataclass(frozen=True)
class Shading:
    """Which channels show as red, green and blue, and between which values."""

    channels: tuple[int, ...]
    low: Array
    high: Array

    @classmethod
    def of(cls, header: Header, rows: Array) -> "Shading":
        """Unless the image is plain, its values are stretched over those of the valid `rows`."""
        channels = _shown_channels(header)
        if not len(rows) or is_plain(header):
            return cls(channels, np.zeros(1), np.array([header.white or 1.0]))
        sample = rows[:: len(rows) // _STRETCH_SAMPLE + 1, channels].astype(np.float64)
        axis = 0 if header.photometric == "bands" else None
        low, high = _ends(sample, axis)
        return cls(channels, low, np.where(high > low, high, low + np.maximum(abs(low), 1)))

    def __call__(self, values: Array) -> Array:
        chosen = values[..., self.channels]
        if chosen.dtype == np.uint8 and np.all((self.low == 0) & (self.high == 255)):
            return np.ascontiguousarray(chosen)
        shares = (np.nan_to_num(chosen).clip(self.low, self.high) - self.low) / (
            self.high - self.low
        )
        rgb: Array = np.rint(255 * shares).astype(np.uint8, order="C")
        return rgb


def _ends(sample: Array, axis: int | None) -> Array:
    """Without the missing values. A band that has no other is taken to be 0."""
    sample = np.where(np.isfinite(sample), sample, np.nan)
    sample[:, np.isnan(sample).all(axis=0)] = 0
    ends: Array = np.nanquantile(sample, [0.005, 0.995], axis=axis)
    return ends


def _shown_channels(header: Header) -> tuple[int, ...]:
    """Unnamed bands are taken to run from short waves to long ones, as satellites' do."""
    names = [name.lower() for name in header.channel_names]
    if set(RGB_NAMES) <= set(names):
        return tuple(map(names.index, RGB_NAMES))
    return {1: (0, 0, 0), 2: (0, 1, 0)}.get(header.channels, (2, 1, 0))
