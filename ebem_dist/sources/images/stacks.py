"""Images stored as one file for each band or slice: which files belong together, and reading them."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from math import prod
from posixpath import join, split, splitext
from typing import Literal

import numpy as np

from ebem_dist.arrays import Window
from ebem_dist.errors import InputError
from ebem_dist.fs import basename
from ebem_dist.sources.images.header import (
    RGB_NAMES,
    Header,
    Pixels,
    Reader,
    check_size,
    describe,
    size_text,
)
from ebem_dist.sources.images.samples import View, join_bands, join_slices, with_nan
from ebem_dist.sources.listing.entry import Entry, merge
from ebem_dist.sources.listing.listing import sorted_by_name

# The greedy start makes the last mark count: in plate_B02_w1 the band is w1. A mark may also stand
# among other numbered fields, as in ch1sk2fk1, or before a dye's name, as in w1DAPI.
_BAND = re.compile(
    r"(?P<scene>(?:.*[-_. ]|)(?:(?:[a-z]+\d+)+(?=ch?\d))?)"
    r"(?P<band>(?:b|band|c|ch|channel|w)_?\d+(?:a(?![a-z\d]))?(?:_vcid_\d)?)"
    r"(?:(?<=w\d)[a-z][^_]*)?(?P<rest>(?:[a-z]+\d+)*(?:[-_. ].*|))",
    re.IGNORECASE,
)
_LAST_WORD = re.compile(r"(?P<scene>.*[-_. ]|)(?P<band>.*)(?P<rest>)", re.DOTALL)


def combine(entries: Sequence[Entry], how: Literal["bands", "slices"]) -> list[Entry]:
    """One entry for each scene stored a band to a file, or for each folder of slices."""
    names = _scene_names(entries) if how == "bands" else volume_names(entries)
    groups: dict[tuple[str, str], list[Entry]] = defaultdict(list)
    for name, entry in zip(names, entries, strict=True):
        groups[name, entry.name.rpartition("/")[0]].append(entry)
    return sorted_by_name(
        merge(name, sorted(parts, key=_natural_order)) for (name, _), parts in groups.items()
    )


def _natural_order(entry: Entry) -> list[str | int]:
    """A sort key that puts B2 before B10."""
    pieces = re.split(r"([0-9]+)", entry.name.lower())
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)]


def volume_names(entries: Sequence[Entry]) -> list[str]:
    """The name of each entry's folder."""
    return [
        split(entry.name)[0] or basename(split(entry.paths[0])[0]) or "root" for entry in entries
    ]


def _scene_names(entries: Sequence[Entry]) -> list[str]:
    """The name of each entry without its band mark.

    In a folder with no marks such as B4, the last word is the band, as in plot7_red.tif.
    Beside marked files, an unmarked one (a quality layer, a preview) stays alone.
    """
    places = [split(splitext(entry.name)[0]) for entry in entries]
    marked = {folder for folder, stem in places if _BAND.fullmatch(stem)}
    names = []
    for entry, (folder, stem), volume in zip(entries, places, volume_names(entries), strict=True):
        match = (_BAND if folder in marked else _LAST_WORD).fullmatch(stem)
        if match is None:
            names.append(entry.name)
        else:
            scene = _without_mark(match["scene"], match["rest"])
            names.append(join(folder, scene) if scene else volume)
    return names


def _band_name(path: str) -> str:
    """The band mark in a file's name, or else its last word."""
    stem = splitext(basename(path))[0]
    match = _BAND.fullmatch(stem) or _LAST_WORD.fullmatch(stem)
    return match["band"] if match else stem


def _without_mark(before: str, after: str) -> str:
    doubled = not before[-1:].isalnum() and not after[:1].isalnum()
    return ((before[:-1] if doubled else before) + after).strip("-_. ")


def joined_bands(paths: Sequence[str], readers: Sequence[Reader]) -> Reader:
    for path, reader in zip(paths, readers, strict=True):
        _require_same(paths[0], _grid(readers[0].header), path, _grid(reader.header))
    return joined_channels([_band_name(path) for path in paths], readers)


def joined_channels(titles: Sequence[str], readers: Sequence[Reader]) -> Reader:
    """The channels of several images on one grid. Where one has no data, its channels are NaN."""
    headers = [reader.header for reader in readers]
    first = headers[0]
    if any(header.shape != first.shape for header in headers):
        raise InputError(f"{' and '.join(titles)} differ in shape; pick those that share a grid")
    names = [
        f"{title}.{name}" if header.channels > 1 else title
        for title, header in zip(titles, headers, strict=True)
        for name in header.channel_names
    ]
    joined = describe(
        first.shape,
        len(names),
        np.result_type(*(header.dtype for header in headers)).name,
        rgb=tuple(name.lower() for name in names) == RGB_NAMES,
        names=names,
        tile=np.max([header.tile for header in headers], axis=0).tolist(),
    )
    header = replace(
        first,
        channels=joined.channels,
        channel_names=joined.channel_names,
        photometric=joined.photometric,
        dtype=joined.dtype,
        tile=joined.tile,
        white=first.white if all(header.white == first.white for header in headers) else None,
        gaps=any(header.gaps or header.has_nodata for header in headers),
    )

    def read(window: Window) -> Pixels:
        parts = [reader.read(window) for reader in readers]
        if not header.gaps:
            return join_bands(parts)
        return Pixels(
            np.concatenate([with_nan(part, header.value_dtype) for part in parts], axis=-1)
        )

    return View(header, read)


class Slices:
    """A volume or time series. Only the files that a window touches are opened, one at a time."""

    def __init__(
        self,
        paths: Sequence[str],
        open_file: Callable[[str], AbstractContextManager[Reader]],
        axis: str,
    ) -> None:
        self._paths, self._open = paths, open_file
        with open_file(paths[0]) as reader:
            self._first = first = reader.header
        if first.axes != "yx":
            raise InputError(f"{basename(paths[0])} is a stack already; read it without stacking")
        # No slice says how far away the next one is.
        spacing = (1.0, *first.spacing) if first.spacing and axis == "t" else None
        shape, tile = (len(paths), *first.shape), (1, *first.tile)
        self.header = replace(
            first,
            shape=shape,
            axes=f"{axis}yx",
            tile=tile,
            spacing=spacing,
            unit=first.unit if spacing else None,
            translation=None,
            scale=None,
            affine=None,
            native={},
        )
        check_size(shape)

    def check(self) -> None:
        """Refuse the volume unless every slice is like the first, and none is missing."""
        if self.header.axes[0] == "z":
            _check_numbering([basename(path) for path in self._paths])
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


def _check_numbering(names: Sequence[str]) -> None:
    """Names that differ only in their numbers must count along one axis, in even steps."""
    if len(names) < 3 or len({re.sub(r"[0-9]+", "#", name) for name in names}) > 1:
        return
    fields = zip(*(map(int, re.findall(r"[0-9]+", name)) for name in names), strict=True)
    varying = [field for field in fields if len(set(field)) > 1]
    if len(varying) > 1 and prod(len(set(field)) for field in varying) == len(names):
        raise InputError(
            f"its files, from {names[0]} to {names[-1]}, are numbered along more than one axis; "
            "put each channel or time point in a folder of its own, or pick one with --include"
        )
    if len(varying) != 1:
        return
    steps = np.diff(varying[0]).tolist()
    usual, count = min(Counter(steps).items(), key=lambda item: (-item[1], item[0]))
    # Positions and times in names have uneven steps, which are no multiples of the usual one.
    if usual and len(steps) / 2 <= count < len(steps) and not any(step % usual for step in steps):
        at = next(index for index, step in enumerate(steps) if step != usual)
        raise InputError(
            f"slices are missing between {names[at]} and {names[at + 1]}; "
            "add them, or number the files without a gap"
        )


def _grid(header: Header) -> str:
    text, place = f"{size_text(header.shape)} pixels", header.georeference
    if place and place.transform:
        width, _, x, _, _, y = place.transform
        text += f" of width {width:.6g} at ({x:.9g}, {y:.9g})"
    return text


def _kind(header: Header) -> str:
    return f"{size_text(header.shape)} pixels of {header.channels} × {header.value_dtype}"


def _require_same(first_path: str, first: str, path: str, other: str) -> None:
    if other != first:
        raise InputError(
            f"{basename(path)} has {other}, but {basename(first_path)} has {first}; "
            "exclude the odd file, or convert it to match"
        )
