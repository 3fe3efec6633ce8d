"""A folder of masks, and which image each belongs to."""

import re
from posixpath import splitext

from ebem_dist.errors import InputError, UsageError
from ebem_dist.jobs.images.inputs import OpenedImage, open_input
from ebem_dist.settings.images import ImageReading
from ebem_dist.sources.images.header import size_text
from ebem_dist.sources.listing.entry import Entry
from ebem_dist.sources.listing.search import IMAGE_SUFFIXES, combine, find

_ROLES = re.compile(r"(^|[-_. /])(images?|img|masks?|labels?|gt|roi|scribbles?)(?=$|[-_. /])")


def _key(name: str) -> str:
    """What an image's name and its mask's have in common: 07_image.jpg and 07_mask.png."""
    return _ROLES.sub("", splitext(name)[0].lower()).strip("-_. /")


class Masks:
    def __init__(self, folder: str, stack: str | None) -> None:
        found = find([folder], IMAGE_SUFFIXES)
        if not found:
            raise UsageError(f"There are no masks in {folder}. Check the path.")
        self.entries = combine(found, "slices") if stack == "slices" and len(found) > 1 else found
        self._by_key: dict[str, list[Entry]] = {}
        for entry in self.entries:
            self._by_key.setdefault(_key(entry.name), []).append(entry)

    def matching(self, image: Entry) -> list[Entry]:
        """Those that bear the image's name. A stack's name has no extension to drop."""
        return self._by_key.get(_key(image.name)) or self._by_key.get(_key(f"{image.name}.x"), [])

    def open_for(self, image: OpenedImage) -> OpenedImage:
        found = self.matching(image.entry)
        if len(found) != 1:
            fault = (
                f"both {found[0].name} and {found[1].name} are its mask"
                if found
                else "it has no mask"
            )
            raise InputError(
                f"{fault}; keep one file of the same name, or with _mask added, for it"
            )
        [entry], shape = found, image.header.shape
        try:
            mask = open_input(entry, ImageReading(stack="slices" if len(entry.paths) > 1 else None))
        except InputError as error:
            raise InputError(f"its mask {entry.name}: {error}") from None
        if mask.header.shape != shape[-len(mask.header.shape) :]:
            raise InputError(
                f"it is {size_text(shape)} and its mask {entry.name} is "
                f"{size_text(mask.header.shape)}; make them the same size"
            )
        return mask
