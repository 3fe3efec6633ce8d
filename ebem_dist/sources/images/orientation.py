"""EXIF and TIFF orientation, for any reader and any window."""

from dataclasses import replace
from typing import TypeVar

from ebem_dist.arrays import Window
from ebem_dist.sources.images.header import Pixels, Reader

ORIENTATION_TAG = 274
# What makes the stored image upright: transpose, then reverse the rows, then the columns.
_TURNS = {
    2: (False, False, True),
    3: (False, True, True),
    4: (False, True, False),
    5: (True, False, False),
    6: (True, False, True),
    7: (True, True, True),
    8: (True, True, False),
}
_Item = TypeVar("_Item")


def upright(reader: Reader, orientation: int | None) -> Reader:
    return _Turned(reader, *_TURNS[orientation]) if orientation in _TURNS else reader


class _Turned:
    def __init__(self, stored: Reader, transposed: bool, *reverse: bool) -> None:
        self._stored, self._transposed = stored, transposed
        header = stored.header
        self._reverse = (False,) * (len(header.shape) - 2) + reverse
        self.header = replace(
            header,
            shape=self._swap(header.shape),
            tile=self._swap(header.tile),
            spacing=header.spacing and self._swap(header.spacing),
        )

    def _swap(self, items: tuple[_Item, ...]) -> tuple[_Item, ...]:
        return (*items[:-2], items[-1], items[-2]) if self._transposed else items

    def read(self, window: Window) -> Pixels:
        mirrored = tuple(
            slice(size - part.stop, size - part.start) if reverse else part
            for part, size, reverse in zip(window, self.header.shape, self._reverse, strict=True)
        )
        pixels = self._stored.read(self._swap(mirrored))
        if self._transposed:
            valid = None if pixels.valid is None else pixels.valid.swapaxes(-1, -2)
            pixels = Pixels(pixels.values.swapaxes(-2, -3), valid)
        return pixels[tuple(slice(None, None, -1 if reverse else 1) for reverse in self._reverse)]
