"""Images stored as one file for each band or each slice."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace

import numpy as np

from ebem_dist.arrays import Window
from ebem_dist.errors import InputError
from ebem_dist.fs import basename
from ebem_dist.sources.images.header import RGB_NAMES, Header, Pixels, Reader, describe, size_text
from ebem_dist.sources.images.samples import join_bands, join_slices
from ebem_dist.sources.listing.scenes import band_name


class Bands:
    """The channels of several images on one grid."""

    def __init__(self, paths: Sequence[str], readers: Sequence[Reader]) -> None:
        self._readers = readers
        headers = [reader.header for reader in readers]
        first = headers[0]
        names: list[str] = []
        for path, header in zip(paths, headers, strict=True):
            _require_same(paths[0], _grid(first), path, _grid(header))
            own = [f"{band_name(path)}.{name}" for name in header.channel_names]
            names += own if header.channels > 1 else [band_name(path)]
        joined = describe(
            first.shape,
            len(names),
            np.result_type(*(header.dtype for header in headers)).name,
            rgb=tuple(name.lower() for name in names) == RGB_NAMES,
            names=names,
            axes=first.axes,
            tile=np.max([header.tile for header in headers], axis=0).tolist(),
        )
        self.header = replace(
            joined,
            white=first.white if all(header.white == first.white for header in headers) else None,
            spacing=first.spacing,
            unit=first.unit,
            georeference=first.georeference,
        )

    def read(self, window: Window) -> Pixels:
        return join_bands([reader.read(window) for reader in self._readers])


class Slices:
    """A volume. Only the files that a window touches are opened, one at a time."""

    def __init__(
        self, paths: Sequence[str], open_file: Callable[[str], AbstractContextManager[Reader]]
    ) -> None:
        self._paths, self._open = paths, open_file
        with open_file(paths[0]) as reader:
            self._first = first = reader.header
        if first.axes != "yx":
            raise InputError(f"{basename(paths[0])} is a stack already; read it without stacking")
        # No slice says how far away the next one is.
        shape, tile = (len(paths), *first.shape), (1, *first.tile)
        self.header = replace(first, shape=shape, axes="zyx", tile=tile, spacing=None, unit=None)

    def check(self) -> None:
        """Refuse the volume unless every slice is like the first."""
        for path in self._paths[1:]:
            with self._open(path) as reader:
                self._compare(path, reader.header)

    def _compare(self, path: str, header: Header) -> None:
        _require_same(self._paths[0], _kind(self._first), path, _kind(header))

    def read(self, window: Window) -> Pixels:
        parts = []
        for path in self._paths[window[0]]:
            with self._open(path) as reader:
                self._compare(path, reader.header)
                pixels = reader.read(window[1:])[None,]
            # A view would keep each whole decoded slice in memory.
            parts.append(Pixels(pixels.values.copy(), pixels.valid))
        return join_slices(parts)


def _grid(header: Header) -> str:
    place = header.georeference
    origin = f" at ({place.transform[2]:.9g}, {place.transform[5]:.9g})" if place else ""
    return f"{size_text(header.shape)} pixels{origin}"


def _kind(header: Header) -> str:
    return f"{size_text(header.shape)} pixels of {header.channels} × {header.dtype}"


def _require_same(first_path: str, first: str, path: str, other: str) -> None:
    if other != first:
        raise InputError(
            f"{basename(path)} has {other}, but {basename(first_path)} has {first}; "
            "exclude the odd file, or convert it to match"
        )
