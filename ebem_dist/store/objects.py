"""The table of one image's objects, in a group of the branch `objects`.

It is stored in parts, each a float64 array (columns, objects): one for each window, with the
objects that lie wholly in it, and a last one for those that were joined across windows. Objects
are numbered from 1 in that order. The group's attributes are written last, and name the parts.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.store.folder import METADATA, Folder, checksum, escape

BRANCH = "objects"
CHUNK = 1 << 17
"""Objects in a chunk."""
Columns = dict[str, Array]


@dataclass(frozen=True)
class Index:
    rules: dict[str, Any]
    """All that decided the objects, besides the stored labels."""
    window: list[int]
    columns: dict[str, str]
    """Each column's name and type."""
    counts: list[int]
    """The objects in each part."""
    seams: list[int]
    """The pieces on each window's seams."""


def group_of(generation: Folder, name: str) -> Folder:
    return generation / BRANCH / escape(name)


def _array(rules: Mapping[str, Any], part: int | str) -> str:
    """Named by the rules, so that a reader never mixes an old table with a new one."""
    return f"{checksum(json.dumps(rules, sort_keys=True).encode())}-{part}"


def write_part(
    group: Folder, rules: Mapping[str, Any], part: int, count: int, rows: Callable[[slice], Columns]
) -> None:
    """Asks for `rows` a chunk at a time, since a noisy window can hold millions of objects."""
    array, step = group / _array(rules, part), min(count, CHUNK) or 1
    for index, start in enumerate(range(0, count, step)):
        values = np.array(list(rows(slice(start, start + step)).values()), np.float64)
        array.write_chunk([0, index], [len(values), step], values)
        if not index:
            array.declare_array([len(values), count], [len(values), step], values.dtype)


def publish(group: Folder, index: Index, on_seams: Sequence[Array]) -> None:
    """`on_seams` has, for each window, the object of each piece on its seams, or 0 for none."""
    arrays = [_array(index.rules, part) for part, count in enumerate(index.counts) if count]
    if any(index.seams):
        arrays.append(_array(index.rules, "seams"))
        (group / arrays[-1]).write_array(np.concatenate(on_seams))
    group.write_group({"table": asdict(index), "arrays": arrays})
    for stale in set(group.children()) - {METADATA, *arrays}:
        (group / stale).remove()


@dataclass(frozen=True)
class ObjectTable:
    group: Folder
    index: Index

    @classmethod
    def open(cls, group: Folder, rules: Mapping[str, Any]) -> "ObjectTable | None":
        """None unless there are objects here that were found by these rules."""
        found = (group.attributes() or {}).get("table")
        return cls(group, Index(**found)) if found and found["rules"] == rules else None

    @property
    def count(self) -> int:
        return sum(self.index.counts)

    @cached_property
    def firsts(self) -> list[int]:
        """The number of each part's first object."""
        return list(accumulate(self.index.counts[:-1], initial=1))

    def part(self, part: int) -> Columns:
        count, types = self.index.counts[part], self.index.columns
        node = self.group / _array(self.index.rules, part)
        values = node.read_array() if count else np.empty((len(types), 0))
        columns = {name: own.astype(types[name]) for name, own in zip(types, values, strict=True)}
        return {"object": self.firsts[part] + np.arange(count)} | columns

    @cached_property
    def on_seams(self) -> list[Array]:
        """As given to `publish`."""
        sizes, node = self.index.seams, self.group / _array(self.index.rules, "seams")
        return np.split(node.read_array() if any(sizes) else np.empty(0), np.cumsum(sizes)[:-1])
