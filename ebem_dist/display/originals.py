"""The pixels from which a stored label image was made."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from ebem_dist import fs
from ebem_dist.arrays import Array, Window
from ebem_dist.errors import InputError
from ebem_dist.jobs.images.inputs import OpenedImage
from ebem_dist.sources.images.header import Header, describe
from ebem_dist.sources.images.opening import probe
from ebem_dist.sources.images.samples import ORIENTATION_TAG
from ebem_dist.sources.listing.entry import Entry
from ebem_dist.sources.listing.search import unchanged
from ebem_dist.store.images import read_layer
from ebem_dist.store.records import Record
from ebem_dist.store.root import Generation

_MOST_REDUCED = 1 << 26
"""Values in a pyramid level that is read whole."""


@dataclass(frozen=True)
class Original:
    """The input file while it is as it was, or else the store's copy of its pixels."""

    generation: Generation
    record: Record
    header: Header
    source: OpenedImage | None

    @classmethod
    def of(cls, generation: Generation, record: Record) -> "Original":
        """Raises InputError, with the cause, if there is neither."""
        try:
            source = _source(record, generation.settings["model"].get("stack"))
        except InputError:
            if not _has_copy(generation):
                raise
            pixels, at = read_layer(generation.folder, record, "pixels"), _channel_axis(record)
            tile = (*pixels.chunks[:at], *pixels.chunks[at + 1 :])
            header = describe(
                record.shape,
                pixels.shape[at],
                pixels.dtype.name,
                axes=record.axes,
                rgb=True,
                tile=tile,
            )
            return cls(generation, record, header, None)
        return cls(generation, record, source.header, source)

    def read(self, windows: Sequence[Window]) -> Iterator[Array]:
        """(y, x, channels) values for windows that each lie in one plane."""
        if self.source is None:
            pixels = self._copy(0)
            return (self._cut(pixels, window) for window in windows)
        found = self.source.read(windows)
        return (one.values.reshape(one.values.shape[-3:]) for one in found)

    def reduced(self, plane: Window, level: int, side: int) -> Array | None:
        """A plane from the store's pyramid at `level`, or from the file's own near `side`."""
        if _has_copy(self.generation):
            return self._cut(self._copy(level), (*plane, slice(None), slice(None)))
        if len(self.record.paths) == 1 and self.header.axes == "yx":
            # Codecs raise errors of every type, and a picture can do without its overview.
            with suppress(Exception):
                return _tiff_level(self.record.paths[0], self.header, side)
        return None

    def _copy(self, level: int) -> Any:
        return read_layer(self.generation.folder, self.record, "pixels", level)

    def _cut(self, pixels: Any, window: Window) -> Array:
        at = _channel_axis(self.record)
        values: Array = np.moveaxis(pixels[(*window[:at], slice(None), *window[at:])], at, -1)
        return values.reshape(values.shape[-3:])


def _has_copy(generation: Generation) -> bool:
    return "with_pixels" in generation.settings["labelling"]


def _channel_axis(record: Record) -> int:
    return int(record.axes[0] == "t")


def _source(record: Record, stack: Any) -> OpenedImage:
    if not all(map(fs.look_up, record.paths)):
        raise InputError(f"the original is no longer at {record.paths[0]}; put it back")
    # The fingerprint of a masked image ends with that of its mask.
    for fingerprint in {record.fingerprint, record.fingerprint.rpartition("+")[0]}:
        if unchanged(entry := Entry(record.name, record.paths, 0, 0.0, fingerprint)):
            return OpenedImage(entry, probe(entry, stack=stack), stack)
    raise InputError("the original has changed since it was labelled; run the job again")


def _tiff_level(path: str, header: Header, side: int) -> Array | None:
    """Only where the stored samples are the pixels, with no palette, inversion or turn."""
    from tifffile import PHOTOMETRIC, TiffFile

    with fs.open_binary(path) as file, TiffFile(file, _multifile=False) as tiff:
        series = tiff.series[0]
        page = series.keyframe
        plain = page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR)
        if not plain or page.tags.valueof(ORIENTATION_TAG, 1) != 1:
            return None
        small = [one for one in series.levels[1:] if math.prod(one.shape) <= _MOST_REDUCED]
        if not small:
            return None
        level = min(small, key=lambda one: abs(math.log(max(one.shape) / side)))
        values = np.moveaxis(level.asarray(), [level.axes.index(a) for a in "YX"], [0, 1])
    values = values.reshape(*values.shape[:2], -1)[..., : header.channels]
    return values if values.shape[-1] == header.channels else None
