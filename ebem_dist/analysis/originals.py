"""A stored input's own values beside its labels, a block at a time."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from ebem_dist.arrays import Array, Window
from ebem_dist.display.originals import Original
from ebem_dist.result import Store
from ebem_dist.sources.tables import reading
from ebem_dist.sources.tables.columns import selection_for
from ebem_dist.sources.tables.originals import original, reopened
from ebem_dist.sources.tables.table import Table
from ebem_dist.windows import cut


def element(store: Store, name: str | None = None) -> str:
    """The field's word for what has a label."""
    if store.kind == "points":
        return "row"
    return "voxel" if "z" in store.record(name or store.names[0]).axes else "pixel"


def windows_of(labels: Any) -> list[Window]:
    """The stored chunks of a label array."""
    return cut(labels.shape, getattr(labels, "chunks", labels.shape))


def reopened_table(
    store: Store, name: str, classes: str | None = None
) -> AbstractContextManager[Table]:
    record = store.record(name)
    entry = original(record.name, record.paths, record.fingerprint)
    return reopened(entry, store.settings_of(name), classes)


@dataclass(frozen=True)
class Labelled:
    features: tuple[str, ...]
    """An image's channels, or the columns that were fitted."""
    dtype: np.dtype[Any]
    blocks: Callable[[], Iterator[tuple[Window, Array, Array]]]
    """Each window, its values (n, features) before any transform, and its labels in its shape."""


@contextmanager
def labelled(store: Store, name: str) -> Iterator[Labelled]:
    """Raises InputError if the original is gone or has changed."""
    labels = store.labels(name)
    if store.kind == "images":
        image, windows = Original.of(store, name), windows_of(labels)

        def pixels() -> Iterator[tuple[Window, Array, Array]]:
            for window, values in zip(windows, image.blocks(windows), strict=True):
                yield window, values.reshape(-1, values.shape[-1]), np.asarray(labels[window])

        yield Labelled(image.header.channel_names, np.dtype(image.header.value_dtype), pixels)
        return
    with reopened_table(store, name) as table:
        asked = store.settings_of(name).tables.columns
        selection = selection_for(store.fitted(name).names, [table], asked, None)

        def rows() -> Iterator[tuple[Window, Array, Array]]:
            for [side] in cut([table.rows], [table.shard_rows]):
                values = reading.read_rows(table, selection, side.start, side.stop)[0]
                yield (side,), values, np.asarray(labels[side])

        dtype = reading.read_rows(table, selection, 0, 0)[0].dtype
        yield Labelled(selection.features, dtype, rows)


def labelled_rows(store: Store, name: str) -> Iterator[tuple[Array, Array]]:
    """Blocks of values (n, features), before any transform, and of labels (n,)."""
    with labelled(store, name) as source:
        for _, values, labels in source.blocks():
            yield values, labels.ravel()
