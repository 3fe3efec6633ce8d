"""Reading one input's result, with the names and joins that its classes were given afterwards."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.model.label import Label
from ebem_dist.settings import IMAGES
from ebem_dist.store import images, tables
from ebem_dist.store.records import Record
from ebem_dist.store.root import Root


@dataclass(frozen=True)
class Edits:
    """What `ebem classes` changed. The stored arrays keep the numbers that the model gave."""

    names: dict[int, str] = field(default_factory=dict)
    joins: dict[int, int] = field(default_factory=dict)
    """The number under which a label is read, where that is not its own."""

    @classmethod
    def of(cls, root: Root, generation: str) -> "Edits":
        own = root.generation(generation).edits if root.state["edits"] and generation else {}
        return cls(**{key: {int(n): v for n, v in own[key].items()} for key in own})

    def joining(self, numbers: Sequence[int]) -> "Edits":
        """With these labels, and all that are joined to them already, read as the first."""
        first, *others = (self.joins.get(number, number) for number in numbers)
        joins = {n: first if to in others else to for n, to in self.joins.items()}
        return replace(self, joins=joins | {n: first for n in others if n != first})

    def labels(self, labels: list[Label]) -> list[Label]:
        joined: dict[int, Label] = {}
        for label in sorted(labels, key=lambda label: label.number in self.joins):
            number = self.joins.get(label.number, label.number)
            first = joined.get(number, replace(label, number=number, components=[]))
            components = sorted({*first.components, *label.components})
            joined[number] = replace(
                first, name=self.names.get(number, first.name), components=components
            )
        return list(joined.values()) if self.names or self.joins else labels

    def record(self, record: Record) -> Record:
        if not self.joins or not record.counts:
            return record

        def joined(values: Sequence[Any]) -> tuple[Any, ...]:
            if not values:
                return ()
            return tuple(
                np.bincount(self.table(len(values)), values).astype(type(values[0])).tolist()
            )

        return replace(record, counts=joined(record.counts), areas=joined(record.areas))

    def table(self, size: int) -> Array:
        """The number that each of the first `size` stored numbers is read as."""
        return np.array([self.joins.get(number, number) for number in range(size)])


@dataclass(frozen=True)
class JoinedLabels:
    """Stored labels, with joined classes under one number. It is sliced as a Zarr array is."""

    stored: Any
    table: Array

    def __getattr__(self, name: str) -> Any:
        if name not in ("shape", "dtype", "ndim", "size", "chunks"):
            raise AttributeError(name)
        return getattr(self.stored, name)

    def __getitem__(self, index: Any) -> Array:
        return np.asarray(self.table.astype(self.stored.dtype).take(self.stored[index]))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self[...], dtype)


def read_layer(root: Root, record: Record, layer: str = "labels", level: int = 0) -> Any:
    """An array-like, which can be sent to a worker."""
    folder, generation = root.folder_of(record), root.generation(record.generation)
    if root.kind == IMAGES:
        values = images.read_layer(folder, record, layer, level)
    else:
        values = tables.read_rows(folder, record, layer)
    if layer != "labels" or not (edits := Edits.of(root, record.generation)).joins:
        return values
    joined = JoinedLabels(values, edits.table(max(one.number for one in generation.labels) + 1))
    return joined[...] if isinstance(values, np.ndarray) else joined
