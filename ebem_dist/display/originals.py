"""The image from which stored labels were made: its pixels, and where it lies."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from ebem_dist.arrays import Array, Window
from ebem_dist.errors import InputError
from ebem_dist.jobs.images.inputs import OpenedImage, open_input, read_options
from ebem_dist.settings import Settings
from ebem_dist.sources.images.header import Header, describe
from ebem_dist.sources.images.registry import sidecar_names
from ebem_dist.sources.listing.entry import listed_again, with_sidecars
from ebem_dist.sources.listing.search import sidecars_beside
from ebem_dist.store.records import Record


class Results(Protocol):
    """What is needed here of `result.Store`, which lies in a higher layer."""

    def record(self, name: str) -> Record: ...
    def notes(self, name: str) -> dict[str, Any]: ...
    def levels(self, name: str) -> int: ...
    def settings_of(self, name: str) -> Settings: ...
    def layer(self, layer: str, name: str | None = None, *, level: int = 0) -> Any: ...


def stored_header(store: Results, name: str) -> Header:
    """The shape and place of an image's labels, from the store alone."""
    record, notes, place = store.record(name), store.notes(name), None
    if "georeference" in notes:
        from ebem_dist.sources.images.geo import stored_georeference

        place = stored_georeference(notes)
    return replace(
        describe(record.shape, 1, "uint16", axes=record.axes, tile=[1] * len(record.shape)),
        spacing=record.spacing,
        unit=record.unit,
        georeference=place,
        translation=tuple(notes.get("translation", ())) or None,
        affine=tuple(map(tuple, notes.get("affine", ()))) or None,
        native={
            format: notes[format] for format in ("array", "netcdf", "nifti") if format in notes
        },
    )


@dataclass(frozen=True)
class Original:
    """The input file while it is as it was, or else the store's copy of its pixels."""

    store: Results
    record: Record
    header: Header
    source: OpenedImage | None

    @classmethod
    def of(cls, store: Results, name: str) -> "Original":
        """Raises InputError, with the cause, if there is neither."""
        record, settings = store.record(name), store.settings_of(name)
        try:
            source = _reopen(record, settings)
        except InputError:
            if not settings.labelling.with_pixels:
                raise
            pixels, at = store.layer("pixels", name), _channel_axis(record)
            tile = (*pixels.chunks[:at], *pixels.chunks[at + 1 :])
            facts: Any = {"axes": record.axes, "rgb": True, "tile": tile}
            return cls(
                store,
                record,
                describe(record.shape, pixels.shape[at], pixels.dtype.name, **facts),
                None,
            )
        return cls(store, record, source.header, source)

    def blocks(self, windows: Sequence[Window]) -> Iterator[Array]:
        """(*window, channels) values."""
        if self.source is None:
            return self._copied(windows, 0)
        return (pixels.values for pixels in self.source.read(windows))

    def read(self, windows: Sequence[Window]) -> Iterator[Array]:
        """(y, x, channels) values for windows that each lie in one plane."""
        return (values.reshape(values.shape[-3:]) for values in self.blocks(windows))

    def overview(self, window: Window, step: int) -> Array | None:
        """(y, x, channels) for a window of one plane, from a pyramid level near 1 / step.

        The pyramid is the store's or the file's own. None if there is no such level.
        """
        name = self.record.name
        if self.store.settings_of(name).labelling.with_pixels:
            level = min(step.bit_length(), self.store.levels(name)) - 1
            [values] = self._copied([_shrunk(window, 2**level)], level)
            return values.reshape(values.shape[-3:])
        assert self.source is not None
        small = open_input(self.source.entry, replace(self.source.options, shrink=step))
        factor = self.header.shape[-1] / small.header.shape[-1]
        if factor == 1 or 8 * factor < step or small.header.shape[:-2] != self.header.shape[:-2]:
            return None
        [pixels] = small.read([_shrunk(window, factor)])
        return pixels.values.reshape(pixels.values.shape[-3:])

    def _copied(self, windows: Sequence[Window], level: int) -> Iterator[Array]:
        pixels, at = (
            self.store.layer("pixels", self.record.name, level=level),
            _channel_axis(self.record),
        )
        return (np.moveaxis(pixels[(*w[:at], slice(None), *w[at:])], at, -1) for w in windows)


def _shrunk(window: Window, factor: float) -> Window:
    sides = (slice(int(side.start // factor), -int(-side.stop // factor)) for side in window[-2:])
    return (*window[:-2], *sides)


def _channel_axis(record: Record) -> int:
    return int(record.axes[0] == "t")


def _reopen(record: Record, settings: Settings) -> OpenedImage:
    if (entry := listed_again(record.name, record.paths)) is None:
        raise InputError(f"the original is no longer at {record.paths[0]}; put it back")
    # The fingerprints of its sidecars and its mask follow the image's own.
    if not f"{record.fingerprint}+".startswith(f"{entry.fingerprint}+"):
        raise InputError("the original has changed since it was labelled; run the job again")
    sidecars = (node for path in record.paths for node in sidecars_beside(path, sidecar_names))
    entry = replace(with_sidecars(entry, sidecars), part=record.part)
    return open_input(entry, read_options(settings))
