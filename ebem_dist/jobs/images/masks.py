"""Masks and polygons: which image each belongs to, and the class that it gives each pixel."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from posixpath import splitext
from typing import Protocol

import numpy as np

from ebem_dist import fs
from ebem_dist.arrays import Array, Window
from ebem_dist.errors import InputError, UsageError
from ebem_dist.jobs.images.inputs import OpenedImage, Region, open_input
from ebem_dist.sources.images import registry
from ebem_dist.sources.images.finding import find_images
from ebem_dist.sources.images.header import UNMARKED, Header, Pixels, ReadOptions, size_text
from ebem_dist.sources.images.stacks import combine
from ebem_dist.sources.listing.entry import Entry

__all__ = ["UNMARKED", "Mask", "Masks", "code_text", "parse_code", "stored_code"]

_COLOURED = 1 << 24
"""Added to a colour's code, to tell it from a number."""
_POLYGONS = (".geojson", ".json")
_ROLES = re.compile(
    r"(^|[-_. /])(images?|img|masks?|labels?|gt|roi|scribbles?|seg|annotations?)(?=$|[-_. /])"
)
_SUFFIXES = "|".join(map(re.escape, (*registry.BY_SUFFIX, *_POLYGONS, ".ome", ".gz")))
_SUFFIX = re.compile(f"({_SUFFIXES})(?=$|[.#])")


class Mask(Region, Protocol):
    """A mask that is ready to be read on one image's grid."""

    @property
    def name(self) -> str: ...

    @property
    def class_names(self) -> Mapping[int, str]:
        """By code, where the mask itself names its classes."""

    def read(self, windows: Sequence[Window]) -> Iterator[Array]:
        """A class code for each pixel of each window, or UNMARKED."""


class Masks:
    """The masks in a folder, or a single one."""

    def __init__(self, entries: list[Entry], is_single: bool) -> None:
        self.entries, self._is_single = entries, is_single
        self._by_key: dict[tuple[str, ...], list[Entry]] = defaultdict(list)
        for entry in entries:
            self._by_key[_key(entry.name)].append(entry)
        self._contested: dict[str, list[str]] = {}
        """By a mask's name, the images that it suits equally well."""
        self._outranked: set[tuple[str, ...]] = set()
        """The keys of images whose mask suits another image better."""
        self._for_all = False
        self._class_names = _number_classes(list(filter(_is_drawing, entries)))

    @classmethod
    def find(cls, path: str, stack: str | None = None) -> "Masks":
        """`stack` is the images' setting: a volume of slices has a folder of slices as its mask."""
        found = list(find_images([path], ReadOptions(as_data=True), _POLYGONS[:1]))
        if not found:
            raise UsageError(f"There are no masks in {fs.redact(path)}. Check the path.")
        if stack == "slices" and len(found) > 1 and not any(map(_is_drawing, found)):
            found = combine(found, "slices")
        is_named = found[0].paths == (fs.absolute(path),) or len(found[0].paths) > 1
        return cls(found, is_single=is_named and len(found) == 1)

    def among(self, names: Iterable[str], *, shared: bool = False) -> "Masks":
        """A copy that knows all the images, so that no mask is given to the wrong one.

        A single file that bears no image's name belongs to the only image; or to all of them, if it
        holds polygons or is `shared`.
        """
        names, known = list(names), copy(self)
        claims: dict[str, dict[tuple[str, ...], str]] = defaultdict(dict)
        for name in names:
            for mask in self.matching(name):
                claims[mask.name][_key(name)] = name
        known._contested, known._outranked = {}, set()
        for mask_name, images in claims.items():
            if _key(mask_name) in images:
                known._outranked |= images.keys() - {_key(mask_name)}
            elif len(images) > 1:
                known._contested[mask_name] = list(images.values())
        serves_all = shared or len(names) == 1 or _is_drawing(self.entries[0])
        known._for_all = self._is_single and not claims and serves_all
        return known

    def matching(self, name: str) -> list[Entry]:
        """The masks whose name is the longest end of the image's."""
        key = _key(name)
        if self._for_all:
            return self.entries
        ends = () if key in self._outranked else (key[start:] for start in range(len(key)))
        found = next(filter(None, map(self._by_key.get, ends)), [])
        if found or _SUFFIX.search(name.lower()):
            return found
        return self._by_key.get(_key(splitext(name)[0]), [])  # A named file may have any suffix.

    def open(self, name: str, header: Header) -> Mask | None:
        """The mask of the image of this name, if it has one."""
        if not (found := self.matching(name)):
            return None
        if len(found) > 1:
            raise InputError(f"both {found[0].name} and {found[1].name} are its mask; keep one")
        [entry] = found
        if rivals := self._contested.get(entry.name):
            raise InputError(
                f"{entry.name} could be the mask of {rivals[0]} or of {rivals[1]}; "
                "put each mask in a folder of the same name as its image's"
            )
        if not _is_drawing(entry):
            return _RasterMask(entry.name, _open_raster(entry, header))
        from ebem_dist.sources.images.polygons import Drawing, PolygonMask

        drawing = Drawing.read(entry.paths[0])
        shapes = drawing.on_grid(header)
        if drawing.shapes and not shapes and not self._for_all:
            raise InputError(
                f"the shapes in {entry.name} lie outside it; check their coordinate system"
            )
        return PolygonMask(entry.name, self._class_names, shapes, header.axes, drawing.fields)

    def pair(self, images: Sequence[OpenedImage]) -> list[tuple[OpenedImage, Mask]]:
        """The images that have a mask, each with it. A mask that has no image is an error."""
        known, pairs = self.among(image.entry.name for image in images), []
        for image in images:
            try:
                if mask := known.open(image.entry.name, image.header):
                    pairs.append((image, mask))
            except InputError as error:
                raise InputError(f"Cannot train on {image.entry.name}: {error}") from None
        used = {mask.name for _, mask in pairs}
        if spare := [mask.name for mask in self.entries if mask.name not in used]:
            raise InputError(
                f"The mask {spare[0]} matches no readable image. Give a mask its image's name, "
                "as in a/07.png or a/07_mask.png for a/07.jpg."
            )
        return pairs

    def restrict(self, image: OpenedImage) -> OpenedImage:
        """The image with no data outside its mask, which it must have."""
        if (mask := self.open(image.entry.name, image.header)) is None:
            raise InputError("it has no mask; give it one of the same name, or with _mask added")
        return replace(image, mask=mask)


def _key(name: str) -> tuple[str, ...]:
    """What an image's name and its mask's have in common: a/07_image.ome.tif and a/07_mask.png."""
    folder, slash, last = name.lower().rpartition("/")
    bare = _ROLES.sub("", folder + slash + _SUFFIX.sub("", last).replace("#", "_"))
    return tuple(part.strip("-_. ") for part in bare.strip("/").split("/"))


def _is_drawing(entry: Entry) -> bool:
    return entry.name.lower().endswith(_POLYGONS)


def _number_classes(entries: Sequence[Entry]) -> dict[int, str]:
    """Codes for the classes that polygons name, in alphabetical order after any numbered ones."""
    if not entries:
        return {}
    from ebem_dist.sources.images.polygons import Drawing

    titles = {shape.title for entry in entries for shape in Drawing.read(entry.paths[0]).shapes}
    first = max((title for title in titles if isinstance(title, int)), default=0) + 1
    return dict(enumerate(sorted(title for title in titles if isinstance(title, str)), first))


def _open_raster(entry: Entry, image: Header) -> OpenedImage:
    stored_order = image.native.get("array", {}).get("axes", image.axes)
    axes = "".join(axis for axis in stored_order if axis in image.axes)
    options = ReadOptions("slices" if len(entry.paths) > 1 else None, axes=axes, as_data=True)
    try:
        mask = open_input(entry, options)
        if turn := _turn(mask.header, image):
            mask = open_input(entry, replace(options, turn=turn))
    except InputError as error:
        raise InputError(f"its mask {entry.name}: {error}") from None
    own = mask.header
    if own.shape != image.shape[-len(own.shape) :]:
        raise InputError(
            f"it is {size_text(image.shape)} and its mask {entry.name} is "
            f"{size_text(own.shape)}; make them the same size"
        )
    here, there = (one.georeference and one.georeference.transform for one in (image, own))
    if here and there:
        corners = np.array([[0, own.shape[-1], 0], [0, 0, own.shape[-2]], [1, 1, 1]])
        apart = np.subtract(here, there).reshape(2, 3) @ corners
        if np.abs(apart).max() > np.hypot(here[0], here[3]):
            raise InputError(
                f"its mask {entry.name} lies elsewhere; bring it onto the image's grid with gdalwarp"
            )
    return mask


def _turn(mask: Header, image: Header) -> tuple[tuple[int, ...], tuple[bool, ...]] | None:
    """How to turn a volume's mask so that its voxels lie where the image's do."""
    if not (mask.affine and image.affine and mask.axes == "zyx" and image.axes.endswith("zyx")):
        return None
    own = np.array(mask.affine)
    if np.array_equal(abs(own), np.eye(4)):
        return None  # It was saved without a place.
    # From the image's (z, y, x) index to the mask's.
    mapping = np.linalg.solve(own, image.affine)[2::-1, [2, 1, 0, 3]]
    order = abs(mapping[:, :3]).argmax(axis=0)
    reverse = mapping[order, range(3)] < 0
    expected = np.zeros((3, 4))
    expected[order, range(3)] = np.where(reverse, -1, 1)
    expected[order, 3] = np.where(reverse, np.array(mask.shape)[order] - 1, 0)
    if (abs(mapping - expected) @ (*image.shape[-3:], 1)).max() > 1:
        raise InputError("its affine puts it elsewhere than the image; resample it onto the image")
    is_turned = reverse.any() or (order != range(3)).any()
    return (tuple(order.tolist()), tuple(reverse.tolist())) if is_turned else None


@dataclass(frozen=True)
class _RasterMask:
    name: str
    image: OpenedImage
    class_names: Mapping[int, str] = field(default_factory=dict)

    def read(self, windows: Sequence[Window]) -> Iterator[Array]:
        own = self.image.read([window[-len(self.image.header.shape) :] for window in windows])
        for pixels, window in zip(own, windows, strict=True):
            yield np.broadcast_to(_codes(pixels), [side.stop - side.start for side in window])

    def inside(self, windows: Sequence[Window]) -> Iterator[Array]:
        return self.image.inside(windows)


def _codes(mask: Pixels) -> Array:
    """One number for each pixel. A grey counts as its level, and a negative number as unmarked."""
    values = mask.values
    if mask.valid is not None:
        values = np.where(mask.valid[..., None], values, np.int8(UNMARKED))
    if values.shape[-1] not in (1, 3):
        raise InputError(
            f"the mask has {values.shape[-1]} channels; save it as one of class numbers"
        )
    if values.dtype.kind == "f" and (values != np.rint(values)).any():
        raise InputError(
            "the mask holds fractions; save whole class numbers, without interpolation"
        )
    values = values.astype(np.int64)
    codes = values[..., 0]
    if values.shape[-1] == 3:
        if mask.values.dtype == np.uint16:
            values >>= 8
        is_grey = (values == values[..., :1]).all(axis=-1)
        codes = np.where(is_grey, codes, values @ (1 << 16, 1 << 8, 1) + _COLOURED)
    return np.maximum(codes, UNMARKED)


def code_text(code: int) -> str:
    return f"#{code - _COLOURED:06x}" if code >= _COLOURED else f"value {code}"


def stored_code(shown: int, masks: Iterable[Mask]) -> int:
    """The code of the pixels that a palette or 1-bit mask shows in this colour; else `shown`."""
    for mask in masks:
        if isinstance(mask, _RasterMask):
            picture = open_input(
                mask.image.entry, replace(mask.image.options, as_data=False, axes=None)
            )
            windows = mask.image.windows()
            if picture.header.shape == mask.image.header.shape:
                for colours, codes in zip(picture.read(windows), mask.read(windows), strict=True):
                    if len(found := codes[_codes(colours) == shown]):
                        return int(found[0])
    return shown


def parse_code(text: str) -> int:
    try:
        if not text.startswith("#"):
            return int(text)
        return int(
            _codes(Pixels(np.frombuffer(bytes.fromhex(text[1:]), np.uint8).reshape(1, 3)))[0]
        )
    except ValueError:
        raise UsageError(
            f"{text!r} is no mask value. Give a number, or a colour as #rrggbb."
        ) from None
