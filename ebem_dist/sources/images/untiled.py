"""The reader for formats that can only be decoded whole."""

import struct
from collections.abc import Callable
from typing import Any, BinaryIO

from ebem_dist.arrays import Array, Window
from ebem_dist.errors import InputError
from ebem_dist.sources.images.header import Header, Pixels, cut_off
from ebem_dist.sources.images.samples import split_alpha


class Untiled:
    """Decodes at the first read, and cuts every window from that result."""

    def __init__(self, header: Header, decode: Callable[[], Array]) -> None:
        """`decode` returns the header's channels, and then alpha if there is any."""
        self.header = header
        self._decode = decode
        self._samples: Array | None = None

    def read(self, window: Window) -> Pixels:
        if self._samples is None:
            samples = self._decode().reshape(*self.header.shape, -1)
            extra = samples.shape[-1] - self.header.channels
            if extra not in (0, 1) or samples.dtype != self.header.dtype:
                raise InputError("its pixels do not match its header; save it again as TIFF")
            self._samples = samples
        return split_alpha(self._samples[window], self.header.channels)


def contents(file: BinaryIO) -> bytes:
    file.seek(0)
    return file.read()


def unpack(file: BinaryIO, layout: str) -> tuple[Any, ...]:
    """The next fields of a file, in `struct` notation."""
    size = struct.calcsize(layout)
    data = file.read(size)
    if len(data) < size:
        raise cut_off()
    return struct.unpack(layout, data)
